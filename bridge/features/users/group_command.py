"""The /group command."""

from typing import cast

from adapters.contract import Button, Buttons
from bridge.core.commands import Request, declare_command
from bridge.features.users import group_access
from config.errors import UserError
from stores import bindings, groups
from stores.bindings import Visibility

VISIBILITY_DESCRIPTIONS = {
    "public": "I'm on here. I answer paired people who mention me or reply to me.",
    "private": "I'm on here as in a private chat. Everyone in this group can read it all.",
    "off": "I'm off here.",
}
TRIGGER_DESCRIPTIONS = {
    "mentions": "I answer only mentions of me, replies to me and commands.",
    "all": "I answer every message from a paired person.",
}


@declare_command("group", "Access", "public|private|off|mentions|all", turns_on=True)
def configure_group(request: Request) -> None:
    """Turn the bot on or off in this group, or choose what it answers in a private one."""
    choice = request.argument.lower()
    if request.chat_access == "direct":
        raise UserError("Send that in the group.")
    if choice in TRIGGER_DESCRIPTIONS:
        if request.chat_access != "private":
            raise UserError("That choice is for a private group. Send /group private first.")
        groups.set_mention_only(request.db, request.message.address.chat, choice == "mentions")
        request.reply_in_place(*_describe_group(request, "private"))
    elif not choice and request.chat_access != "off":
        description, buttons = _describe_group(request, request.chat_access)
        request.send_reply(f"This group is {request.chat_access}. {description}", buttons)
    else:
        _set_visibility(request, choice or "public")


def _describe_group(request: Request, visibility: str) -> tuple[str, Buttons]:
    description = VISIBILITY_DESCRIPTIONS[visibility]
    if visibility != "private":
        return description, ()
    if groups.is_mention_only(request.db, request.message.address.chat):
        trigger, button = "mentions", Button("Answer every message", "/group all")
    else:
        trigger, button = "all", Button("Answer only mentions", "/group mentions")
    return f"{description} {TRIGGER_DESCRIPTIONS[trigger]}", [[button]]


def _set_visibility(request: Request, choice: str) -> None:
    bridge, chat = request.bridge, request.message.address.chat
    if choice not in VISIBILITY_DESCRIPTIONS:
        raise UserError("Choose /group public, private, off, mentions or all.")
    configured_visibility = bridge.settings.get_chat_policy(request.message.address).visibility
    if configured_visibility or (choice == "off" and chat in bridge.settings.allowlisted_groups):
        raise UserError("The settings decide that for this group. Change it there.")
    bindings.set_group_visibility(
        request.db, chat, None if choice == "off" else cast(Visibility, choice)
    )
    group_access.enforce_group_access(bridge, request.actor)
    description, buttons = _describe_group(request, choice)
    hint = "" if choice == "off" else bridge.channels[chat.channel].group_setup_hint
    request.send_reply(f"{description}\n\n{hint}".strip(), buttons)
    if hint:
        bridge.spawn_task(bridge.channels[chat.channel].enable_group_messages)
