"""Gives Claude the recent messages of a group's paired senders, as third-party text."""

import json

from adapters.contract import Incoming
from bridge.core.commands import Request
from bridge.core.runtime import Bridge
from bridge.domain.conversations import Conversation
from bridge.domain.prompts import Prompt
from bridge.markup import truncate_text, wrap_untrusted
from stores import group_messages

MAX_MESSAGE_CHARACTERS = 4096
MAX_CONTEXT_CHARACTERS = 12_000  # the newest messages are kept
CONTEXT_LABEL = "earlier messages in this group, oldest first"


def record_message(request: Request, ref: str) -> None:
    message = request.message
    if request.command or not (text := _extract_text(message)):
        return
    if message.edited:
        group_messages.update_text(request.db, ref, text)
    else:
        author = (message.sender, request.user.user_name, request.actor)
        group_messages.add_message(request.db, ref, message.address, *author, text)


def _extract_text(message: Incoming) -> str:
    """Omit the replied-to message and its files, whose sender may not be paired."""
    quotes = [f"[{quote.label}] {quote.text}" for quote in message.quotes if not quote.is_from_chat]
    files = [
        f"[{file.name or file.kind}, which you get if someone replies to this message]"
        for file in message.attachments
        if not file.quoted
    ]
    text = "\n".join(filter(None, [message.text, *quotes, *files]))
    return truncate_text(text, MAX_MESSAGE_CHARACTERS)


def build_context(bridge: Bridge, conversation: Conversation, prompt: Prompt) -> str:
    messages = group_messages.list_unseen_messages(
        bridge.db, conversation.address, prompt, is_new_session=not conversation.turns
    )
    lines: list[str] = []
    remaining_characters = MAX_CONTEXT_CHARACTERS
    for message in reversed(messages):
        # One JSON object a line, so that a message cannot pass for another sender's.
        line = json.dumps({"from": message.actor, "text": message.text}, ensure_ascii=False)
        if (remaining_characters := remaining_characters - len(line)) < 0:
            break
        lines.append(line)
    return wrap_untrusted(CONTEXT_LABEL, "\n".join(reversed(lines))) if lines else ""
