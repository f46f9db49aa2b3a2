"""Aliases from Claude Code's command names to the bridge's, and suggestions for typos."""

import difflib
import re
from dataclasses import replace

from bridge.claude.connection import BUILT_IN_COMMANDS
from bridge.core import commands
from bridge.core.commands import Request
from config.errors import UserError
from config.paths import get_claude_home

ALIASES = {
    "clear": "new",
    "reset": "new",
    "cost": "usage",
    "resume": "sessions",
    "continue": "sessions",
    "plan": "planning",
    "permissions": "grants",
    "memory": "memories",
}
MIN_SIMILARITY = 0.75  # matches one transposition in a four-letter name


def resolve_alias(request: Request) -> Request:
    """Return `request` with its alias resolved. Raise UserError for a probable typo."""
    match = re.fullmatch(r"\s*/([A-Za-z_-]+)(\s.*)?", request.message.text, re.DOTALL)
    if request.command or not match or _is_claude_command(request, match[1]):
        return request
    name = match[1].lower()
    registry = request.bridge.registry
    if command := registry.find_extension(commands.Command, ALIASES.get(name, "")):
        return replace(request, command=command, argument=(match[2] or "").strip())
    available_names = [
        candidate.name
        for candidate in commands.list_commands(registry)
        if candidate.is_available_to(request.user, request.chat_access)
    ]
    known_names = [*available_names, *ALIASES, *BUILT_IN_COMMANDS]
    if suggestions := difflib.get_close_matches(name, known_names, 1, MIN_SIMILARITY):
        raise UserError(
            f"There is no /{name}. Did you mean /{suggestions[0]}? "
            "If that was for Claude, start it with another word."
        )
    return request


def _is_claude_command(request: Request, name: str) -> bool:
    """Return whether `name` is a built-in or user-defined command, which overrides an alias."""
    conversation = request.conversation
    if name in BUILT_IN_COMMANDS or conversation.guest:
        return name in BUILT_IN_COMMANDS
    process = request.bridge.pool.processes.get(conversation.id)
    if process and name in process.info.user_commands:
        return True
    directories = (get_claude_home(), conversation.project / ".claude")
    definitions = (f"commands/{name}.md", f"skills/{name}/SKILL.md")
    return any((directory / file).exists() for directory in directories for file in definitions)
