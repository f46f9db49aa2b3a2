"""Classifies a tool call, before any approval, grant or rule is applied."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import anyio

from bridge import protected_paths
from bridge.claude import command_reads, git_output, sessions, shell
from bridge.claude.call_paths import extract_paths
from bridge.core.tools import Tool
from bridge.domain.calls import ToolCall
from bridge.domain.conversations import Conversation
from config import secret_files
from config.errors import UserError
from config.filesystem import is_inside
from config.paths import Home, get_claude_home, get_user_home

BOOKKEEPING_TOOLS = {"Agent", "Skill", "ToolSearch", "TodoWrite", "ListAgents", "ReportFindings"}
BOOKKEEPING_TOOLS |= {"TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TaskOutput", "TaskStop"}
BOOKKEEPING_TOOLS |= {"EnterPlanMode", "StructuredOutput", "WebSearch"}
_SECRET_EXCLUSIONS = " ".join(secret_files.build_ripgrep_exclusions())


@dataclass(frozen=True)
class Classification:
    """`always_ask` needs a card regardless of the rules, and `ask` unless a rule matches."""

    kind: Literal["denied", "always_ask", "ask", "auto_allowed", "sandboxed"]
    reason: str = ""


AUTO_ALLOWED, ASK, ALWAYS_ASK = (
    Classification("auto_allowed"),
    Classification("ask"),
    Classification("always_ask"),
)
SECRET = Classification("always_ask", "It names a file that may hold secrets.")
PROTECTED = Classification(
    "always_ask", "That file decides what runs, or what Claude is told, from now on."
)
OUTSIDE_GUEST_DIRECTORY = Classification(
    "always_ask", "It reaches outside the folder that this chat may see."
)
OTHER_SESSION = Classification("always_ask", "It reaches the transcripts of other sessions.")
DENIED = Classification("denied", "The bridge's own files and Claude's credentials are off limits.")


async def classify_call(
    call: ToolCall,
    conversation: Conversation,
    home: Home,
    *,
    careful: bool,
    own_tool: Tool | None = None,
) -> Classification:
    """Apply `classify_input`, then check which files a command would reach without naming them."""
    classification = classify_input(call, conversation, home, careful=careful, own_tool=own_tool)
    is_restricted = conversation.guest or conversation.mode == "careful"
    if call.tool == "Bash" and classification == ASK and not is_restricted:
        classification = await anyio.to_thread.run_sync(
            _classify_command_reads, call, conversation, home, abandon_on_cancel=True
        )
    if call.kind == "shell" and classification.kind in ("auto_allowed", "ask"):
        reason = await git_output.describe_exposure(call.command, call.directory)
        return Classification("always_ask", reason) if reason else classification
    return classification


def classify_input(
    call: ToolCall,
    conversation: Conversation,
    home: Home,
    *,
    careful: bool,
    own_tool: Tool | None = None,
) -> Classification:
    if denial := classify_denial(call, conversation, home):
        return denial
    paths = list(extract_paths(call))
    if own_tool:
        needs_card = call.kind == "shell" or own_tool.needs_card(call.input)
        return ALWAYS_ASK if needs_card else AUTO_ALLOWED
    if any(map(protected_paths.is_secret, paths)):
        return SECRET
    if conversation.guest and not all(
        _is_accessible_to_guest(path, call, conversation, home) for path in paths
    ):
        return OUTSIDE_GUEST_DIRECTORY
    if any(protected_paths.is_other_session(path, conversation.session) for path in paths):
        return OTHER_SESSION
    if call.tool == "Bash":
        commands = shell.parse_command(call.command)
        return AUTO_ALLOWED if commands and all(map(shell.is_read_only, commands)) else ASK
    if call.kind == "edit" and paths:
        return _classify_edit(paths[0], conversation, careful)
    if call.kind in ("read", "search"):
        return _classify_read(call, paths, conversation, home)
    if call.tool in ("AskUserQuestion", "ExitPlanMode"):
        return ALWAYS_ASK
    return (
        AUTO_ALLOWED if call.tool in BOOKKEEPING_TOOLS and not call.input.get("isolation") else ASK
    )


def classify_denial(
    call: ToolCall, conversation: Conversation, home: Home
) -> Classification | None:
    """Return the denial of a call that no approval can allow."""
    if conversation.mode == "chat":
        return Classification("denied", "This chat is in chat mode, which has no tools.")
    names_denied_path = any(protected_paths.is_denied(path, home) for path in extract_paths(call))
    return DENIED if names_denied_path or _mentions_denied_path(call, home) else None


def exclude_secret_files(call: ToolCall) -> dict[str, Any] | None:
    """Return a Grep's input with secret files excluded. An ask rule would not filter them."""
    if call.tool != "Grep" or any(map(protected_paths.is_secret, extract_paths(call))):
        return None
    return call.input | {"glob": f"{call.input.get('glob') or ''} {_SECRET_EXCLUSIONS}".strip()}


def _classify_command_reads(
    call: ToolCall, conversation: Conversation, home: Home
) -> Classification:
    directories = _list_readable_directories(conversation, home)
    scope = command_reads.ReadScope(directories, home, conversation.session)
    try:
        is_allowed = command_reads.is_within_scope(call.command, call.directory, scope)
    except UserError as error:
        return Classification("ask", str(error))
    except OSError, ValueError:  # such as an unreadable directory, or a NUL in a path
        return ASK
    return AUTO_ALLOWED if is_allowed else ASK


def _list_readable_directories(conversation: Conversation, home: Home) -> list[Path]:
    downloads = home.get_downloads_directory(conversation.id)
    return [conversation.project, downloads, *_list_claude_directories(conversation)]


def _classify_edit(path: Path, conversation: Conversation, careful: bool) -> Classification:
    real, claude = path.resolve(), get_claude_home()
    if real.parent == claude / "plans" or any(
        is_inside(real, directory)
        and {"memory", "scratchpad"} & set(real.relative_to(directory).parts)
        for directory in _list_claude_directories(conversation)
    ):
        return AUTO_ALLOWED
    if protected_paths.is_protected(path, conversation.project):
        return PROTECTED
    if careful:
        return ALWAYS_ASK
    inside = is_inside(real, conversation.project) and not protected_paths.is_home_or_ancestor(
        conversation.project
    )
    return AUTO_ALLOWED if inside else ASK


def _classify_read(
    call: ToolCall, paths: list[Path], conversation: Conversation, home: Home
) -> Classification:
    readable = _list_readable_directories(conversation, home)
    if call.tool == "Read":  # Claude Code allows its own files there, and asks for others
        readable.append(get_claude_home())
    real_paths = map(Path.resolve, paths)
    if all(any(is_inside(real, directory) for directory in readable) for real in real_paths):
        return AUTO_ALLOWED
    return ALWAYS_ASK if call.kind == "search" else ASK  # Claude Code would allow any search


def _is_accessible_to_guest(
    path: Path, call: ToolCall, conversation: Conversation, home: Home
) -> bool:
    """Return whether a guest may access `path`. Claude's directories hold the owner's data too."""
    real = path.resolve()
    if conversation.planning and call.kind == "edit" and real.parent == get_claude_home() / "plans":
        return True
    own_sessions = [
        directory / str(conversation.session)
        for directory in _list_claude_directories(conversation)
    ]
    accessible = [
        conversation.project,
        home.get_downloads_directory(conversation.id),
        *own_sessions,
    ]
    return any(is_inside(real, directory) for directory in accessible)


def _list_claude_directories(conversation: Conversation) -> list[Path]:
    """Return the directories of this project's Claude memory and tool output."""
    parents = (get_claude_home() / "projects", _get_temporary_directory())
    keys = sessions.get_project_keys(conversation.project)
    return [parent / key for parent in parents for key in keys]


def _get_temporary_directory() -> Path:
    """Return Claude Code's temporary directory. On macOS it ignores `TMPDIR`."""
    inherited = None if sys.platform == "darwin" else os.environ.get("TMPDIR")
    parent = os.environ.get("CLAUDE_CODE_TMPDIR") or inherited or "/tmp"
    return Path(parent).resolve() / f"claude-{os.getuid()}"


def _mentions_denied_path(call: ToolCall, home: Home) -> bool:
    """Return whether a command, even an unparsable one, literally contains a denied path."""
    if not (command := re.sub("['\"\\\\]", "", str(call.input.get("command", "")))):
        return False
    command = re.sub(r"\$\{?HOME\b\}?|~(?=/)", lambda _: str(get_user_home()), command)
    command = re.sub(r"\$\{?TURNBRIDGE_HOME\b\}?", lambda _: str(home.root), command)
    return any(
        str(path) in command and re.search(rf"{re.escape(str(path))}(?![\w.-])", command)
        for path in protected_paths.list_denied_paths(home)
    )
