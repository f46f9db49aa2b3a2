"""The quiet line after a turn that changed files, and the diff behind its button."""

from functools import partial

import anyio
import structlog

from adapters.contract import Button
from bridge.core.commands import Request, declare_command, parse_id
from bridge.core.outbound import enqueue_message, spool_file
from bridge.core.runtime import Bridge
from bridge.domain.conversations import Conversation
from bridge.features.snapshots import change_sets, patches, secret_search, wording
from bridge.features.snapshots.recorder import get_recorders
from bridge.features.snapshots.state import get_store
from bridge.features.snapshots.trees import SnapshotError
from bridge.markup import Markdown, format_code_block
from bridge.project_labels import get_conversation_label
from config import redaction
from config.errors import UserError
from stores import conversations, inbox, projects, snapshots
from stores.snapshots import ChangeSet

MAX_INLINE_PATCH_LENGTH = 3000
DEBOUNCE_SECONDS = 0.05  # lets the answer go first
log = structlog.get_logger()


async def report_changes(bridge: Bridge) -> None:
    """Send the line of each change set whose turn has ended, also one that ended before a crash."""
    async for _ in bridge.iterate_changes(DEBOUNCE_SECONDS):
        for change_set in snapshots.list_unreported_change_sets(bridge.db):
            turn = bridge.turns.get(change_set.conversation)
            is_running = turn and turn.prompt.id == change_set.prompt
            if not (is_running or inbox.is_unfinished(bridge.db, change_set.prompt)):
                await _report_change_set(bridge, change_set)


async def _report_change_set(bridge: Bridge, change_set: ChangeSet) -> None:
    conversation = conversations.get_conversation(bridge.db, change_set.conversation)
    if recorder := get_recorders(bridge).get(conversation.id):
        await recorder.close_interval(change_set.id)
    line = ""
    try:
        changes = await change_sets.load_changes(bridge, change_set.id)
        async with (store := get_store(bridge)).lock_shared():
            counts = await anyio.to_thread.run_sync(patches.count_lines, store.trees, changes.files)
        line = await anyio.to_thread.run_sync(
            wording.format_change_line, changes, counts, conversation.project
        )
    except SnapshotError as error:
        log.warning(f"No change line: {error}", conversation=conversation.id)
    await bridge.commit_with_retry(partial(_enqueue_line, bridge, conversation, change_set, line))


def _enqueue_line(
    bridge: Bridge, conversation: Conversation, change_set: ChangeSet, line: str
) -> None:
    snapshots.update_change_set(bridge.db, change_set.id, needs_report=False)
    # A temporary worktree's changes are reported together, by the feature that created it.
    if (
        not line
        or projects.get_scope_project(bridge.db, conversation.project) != conversation.project
    ):
        return
    name = get_conversation_label(bridge.db, conversation)
    text = Markdown(line) if conversation.current else t"{name}: {Markdown(line)}"
    buttons = [
        Button("Diff", f"/turndiff {change_set.id}"),
        Button("Undo", f"/undo {change_set.id}"),
    ]
    enqueue_message(
        bridge.db,
        conversation.address,
        text,
        buttons=[buttons],
        silent=True,
        conversation=conversation.id,
    )


@declare_command("turndiff", None)
async def show_turn_diff(request: Request) -> None:
    await send_diff(request, get_requested_change_set(request))


def get_requested_change_set(request: Request) -> ChangeSet:
    """Return the change set whose id a button has, if all who read this chat may see it."""
    change_set = snapshots.find_change_set(request.db, parse_id(request.argument))
    source = change_set and conversations.get_conversation(request.db, change_set.conversation)
    if not (change_set and source and request.conversation.can_manage(source)):
        raise UserError("I no longer have that turn's snapshots.")
    return change_set


async def send_diff(request: Request, change_set: ChangeSet) -> None:
    bridge, store = request.bridge, get_store(request.bridge)
    project = conversations.get_conversation(request.db, change_set.conversation).project
    redaction.register_project_secrets(project)
    changes = await change_sets.load_changes(bridge, change_set.id)
    shown = changes.files + [each for each in changes.git_files if not _is_sample(each.path)]
    async with store.lock_shared():
        secrets = await anyio.to_thread.run_sync(
            secret_search.find_secret_files, store.trees, changes.last_snapshot, shown
        )
        patch = await anyio.to_thread.run_sync(
            patches.format_patch, store.trees, shown, project, secrets
        )
    if patch and len(patch) <= MAX_INLINE_PATCH_LENGTH:
        request.send_reply(format_code_block(patch.rstrip("\n"), "diff"))
        return
    file = None
    if patch:
        file = await anyio.to_thread.run_sync(spool_file, bridge.home, "turn.diff", patch.encode())
    line = await anyio.to_thread.run_sync(wording.format_change_line, changes, None, project)
    request.send_reply(line or "That turn's own calls changed no file.", file=file)


def _is_sample(path: str) -> bool:
    return path.endswith(".sample")  # `git init` creates a dozen inactive hooks
