"""The /help command."""

from collections.abc import Iterable
from string.templatelib import Template

from adapters.contract import Button, arrange_buttons
from bridge.core import commands
from bridge.core.commands import Command, Request, declare_command
from bridge.features.chat import menu
from bridge.markup import Markdown, join_markdown
from config.errors import UserError


@declare_command("help", "Access", "[GROUP|COMMAND]", audience="anyone")
def show_help(request: Request) -> None:
    """List the commands, or explain a group of them."""
    available_commands = [
        command
        for command in commands.list_commands(request.bridge.registry)
        if command.is_available_to(request.user, request.chat_access)
    ]
    sections: dict[str, list[Command]] = {}
    for command in available_commands:
        sections.setdefault(command.section or "", []).append(command)
    if query := request.argument.lower():
        for section, members in sections.items():
            if query == section.lower():
                text = t"**{section}**\n{_describe_commands(members)}"
                request.reply_in_place(text, [[Button("All groups", "/help")]])
                return
        matches = [each for each in available_commands if each.name == query.removeprefix("/")]
        if not matches:
            raise UserError(f"Name a command, or one of these groups: {', '.join(sections)}.")
        request.send_reply(_describe_commands(matches))
        return
    approver = t"" if request.user.is_owner else t" an owner"
    daily_commands = menu.select_menu_commands(available_commands)
    blocks: list[Template] = [
        t"Write to me as you would to Claude Code. I ask{approver} before anything risky.",
        t"**Every day**\n{_describe_commands(daily_commands)}",
    ]
    for section, members in sections.items():
        if names := [f"/{each.name}" for each in members if each not in daily_commands]:
            blocks.append(t"**{section}**\n{' '.join(names)}")
    buttons = [Button(section, f"/help {section}") for section in sections]
    request.reply_in_place(join_markdown("\n\n", blocks), arrange_buttons(buttons, 3))


def _describe_commands(entries: Iterable[Command]) -> Markdown:
    return join_markdown(
        "\n", (t"/{f'{entry.name} {entry.usage}'}: {Markdown(entry.summary)}" for entry in entries)
    )
