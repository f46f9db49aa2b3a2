"""The /diff command, and the command behind its buttons."""

import os
import re
from pathlib import Path

from bridge import git_changes
from bridge.core import access
from bridge.core.commands import Request, declare_command, parse_id
from bridge.domain.conversations import Conversation
from bridge.features.diff.views import DiffView
from bridge.features.snapshots import change_line, change_sets
from bridge.git_changes import BRANCH, BRANCH_AT, UNCOMMITTED, UnknownRevisionError
from bridge.git_layout import NotARepositoryError
from bridge.git_process import open_repository
from config import redaction
from config.errors import UserError
from stores import conversations

_BRANCH_ARGUMENT = re.compile(rf"{BRANCH} ([0-9]+)(?: ([0-9a-f]+))?")  # conversation id, commit
_BUTTON_ARGUMENT = re.compile(r"([0-9]+) (\w+) (list|folded|patch|link) (\S+) ([0-9]{1,9})")


@declare_command("diff", "Approvals", "[COMMIT|branch] [PATH]")
async def show_diff(request: Request) -> None:
    """Show the uncommitted changes, a commit, or the whole branch, file by file."""
    conversation, argument = request.conversation, request.argument
    if "\0" in argument:
        raise UserError("A path or a commit cannot contain a NUL character.")
    scope = typed_path = ""
    match = _BRANCH_ARGUMENT.fullmatch(argument)
    if match and (match[2] or not os.path.lexists(conversation.project / match[1])):
        conversation = _get_visible_conversation(request, match[1])
        scope = BRANCH_AT + match[2] if match[2] else BRANCH
    redaction.register_project_secrets(conversation.project)
    try:
        if not scope:
            scope, typed_path = await _parse_argument(conversation.project, argument)
        async with git_changes.open_diff(conversation.project, scope) as diff:
            path = _normalize_path(conversation.project, typed_path)
            if path and not diff.select_files(path):
                path += "/"
            is_known = diff.select_files(path) or os.path.lexists(conversation.project / path)
            if not is_known and scope == UNCOMMITTED:
                raise UserError(
                    f"{argument[:100]} is neither a path in this project nor a commit. "
                    "Try /diff, /diff branch or /diff HEAD."
                )
            await DiffView(request, conversation, diff, replaces_message=False).show_path(path)
    except NotARepositoryError as error:
        if argument:
            raise
        change_set = await change_sets.find_last_change_set(request.bridge, conversation.id)
        if not change_set:
            raise UserError(f"{error} So there is no diff to show.") from None
        await change_line.send_diff(request, change_set)


@declare_command("diffview", None)
async def show_diff_view(request: Request) -> None:
    """Show `CONVERSATION_ID SCOPE ACTION PATH_KEY INDEX`, as the files are now."""
    if not (match := _BUTTON_ARGUMENT.fullmatch(request.argument)):
        raise UserError("That button no longer works. Send /diff again.")
    conversation_id, scope, action, path_key, index = match.groups()
    conversation = _get_visible_conversation(request, conversation_id)
    redaction.register_project_secrets(conversation.project)
    try:
        async with git_changes.open_diff(conversation.project, scope) as diff:
            path = "" if path_key == diff.get_path_key("") else await diff.find_path(path_key)
            if path is None:
                raise UserError("That path is no longer among the changes. Send /diff again.")
            view = DiffView(request, conversation, diff, replaces_message=True)
            if action == "patch":
                await view.send_patch(path)
            elif action == "link":
                view.send_dashboard_link(path)
            else:
                await view.show_path(path, int(index), shows_folded=action == "folded")
    except UnknownRevisionError:
        raise UserError("That commit is no longer in the repository.") from None


def _get_visible_conversation(request: Request, conversation_id: str) -> Conversation:
    current = request.conversation
    source = conversations.find_conversation(request.db, parse_id(conversation_id))
    if source and source.id == current.id:
        return current
    if not (source and current.can_manage(source)):
        raise UserError("This chat has no conversation with that id.")
    if not access.is_trusted(request.db, request.bridge.settings, source):
        raise UserError("That conversation's folder is no longer a project.")
    return source


async def _parse_argument(project: Path, argument: str) -> tuple[str, str]:
    """Return the scope and the path. An existing path takes precedence over a commit's name."""
    first_word, rest, *_ = [*argument.split(maxsplit=1), "", ""]
    if first_word == BRANCH:
        return BRANCH, rest
    if argument and not os.path.lexists(project / argument):
        async with open_repository(project) as git:
            if commit := await git_changes.find_commit(git, first_word):
                return commit.id, rest
    return UNCOMMITTED, argument


def _normalize_path(project: Path, typed_path: str) -> str:
    path = Path(os.path.normpath(project / typed_path))
    if not path.is_relative_to(project):
        raise UserError(f"{typed_path[:100]} is outside this project.")
    return "" if path == project else str(path.relative_to(project))
