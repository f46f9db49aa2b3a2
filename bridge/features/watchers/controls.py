"""Watchers in the list of schedules and in `confirm-restore`, and their messages' buttons."""

from collections.abc import Iterator
from functools import partial

from bridge.core.commands import Request, declare_command, parse_id
from bridge.core.restore_sections import RestoreItem, RestoreSection
from bridge.features.wakes import listing
from bridge.features.wakes.listing import Action, ScheduleSource
from bridge.features.watchers import descriptions, lifecycle, schedule_rows
from bridge.markup import format_code_block, join_markdown
from config.errors import UserError
from config.settings import Settings
from stores import watchers
from stores.database import Database
from stores.watchers import Watcher

_OUTCOMES = listing.ACTION_OUTCOMES | {"run": "Checking", "delete": "Stopped"}


def apply_action(db: Database, watcher_id: int, action: Action, actor: str) -> None:
    watcher = _get_watcher(db, watcher_id)
    if action == "delete":
        lifecycle.delete_watcher(db, watcher, actor)
    elif action == "resume":
        if watcher.state != "active":
            lifecycle.resume_watcher(db, watcher, actor)
    elif watcher.state != "active":
        raise UserError(f"{watcher.name} is {watcher.state}.")
    elif action == "pause":
        lifecycle.pause_watcher(db, watcher)
    else:
        watchers.update_watcher(db, watcher.id, revision=watcher.revision + 1)


@declare_command("watcher", None)
def apply_button(request: Request) -> None:
    """Apply the argument `ID ACTION`. Unlike `/job`, it keeps the tapped message's text."""
    number, _, name = request.argument.partition(" ")
    watcher = _get_watcher(request.db, parse_id(number))
    chat, action = request.conversation, listing.parse_action(name)
    is_own = request.chat_access == "direct" and watcher.owner == request.user.user_name
    is_here = (watcher.address.chat, watcher.session_scope) == (
        chat.address.chat,
        chat.session_scope,
    )
    if not (action and (is_own or is_here)):
        raise UserError("There is no such watcher here. /schedules lists them.")
    apply_action(request.db, watcher.id, action, request.actor)
    request.acknowledgement = _OUTCOMES[action]
    if action == "delete":  # with its check, so that an accidental tap is recoverable
        check = format_code_block(watcher.command or watcher.url)
        request.send_reply(join_markdown("\n", [t"Stopped watching **{watcher.name}**:", check]))
    elif action == "resume":
        timing = descriptions.describe_timing(request.db, _get_watcher(request.db, watcher.id))
        request.send_reply(t"**{watcher.name}**: {timing}.")


def _get_watcher(db: Database, watcher_id: int) -> Watcher:
    if watcher := watchers.find_watcher(db, watcher_id):
        return watcher
    raise UserError("That watcher was deleted.")


def _list_restored_watchers(db: Database, _settings: Settings) -> Iterator[RestoreItem]:
    for watcher in watchers.list_watchers(db):
        if watcher.state == "active":
            location = ", outside the sandbox" if watcher.is_outside else ""
            description = (
                f"{watcher.name} in {watcher.address}{location}: {watcher.command or watcher.url}"
            )
            yield RestoreItem(
                watcher.id, description, partial(lifecycle.pause_watcher, db, watcher)
            )


SCHEDULE_SOURCE = ScheduleSource("watcher", schedule_rows.list_rows, apply_action)
RESTORE_SECTION = RestoreSection(
    "watcher", 65, "Active watchers. A rejected one is paused.", _list_restored_watchers
)
