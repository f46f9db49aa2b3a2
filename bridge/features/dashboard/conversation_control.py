"""Sends a message to a conversation, or stops it, through the functions that the chat uses."""

import time
import uuid

from adapters.contract import Incoming
from bridge.core import access, commands, intake, turn_results
from bridge.core.outbound import enqueue_message
from bridge.core.router import Router
from bridge.core.work_snapshot import get_conversation_status
from bridge.domain.conversations import GROUP, Conversation
from bridge.features.chat.session_commands import stop_conversations
from bridge.markup import Markdown, truncate_text
from bridge.web.routing import RequestContext
from config.errors import UserError

MAX_ECHO_CHARACTERS = 3000


def find_send_refusal(context: RequestContext, conversation: Conversation) -> str | None:
    """Return why `conversation` takes no message from the dashboard, or None if it does."""
    db, settings, address = context.db, context.bridge.settings, conversation.address
    if conversation.guest:
        return "This is a guest's conversation, so you can only read or stop it."
    if not conversation.is_chat:
        return "This is not an open chat, so it takes no messages."
    if address.channel not in context.bridge.channels:
        return f"The channel {address.channel} is not running, so it takes no messages."
    if (
        conversation.session_scope == GROUP
        and access.get_group_access(db, settings, address) != "private"
    ):
        return "This group is no longer private, so it takes no messages."
    if not access.is_trusted(db, settings, conversation):
        return "Its directory is no longer a project, so it takes no messages."
    return None


async def send_message(context: RequestContext, conversation: Conversation, text: str) -> None:
    """Queue `text` for Claude, and show it in the chat, which also gets the answer."""
    bridge, user = context.bridge, context.current_user
    if refusal := find_send_refusal(context, conversation):
        raise UserError(refusal)
    if not text:
        raise UserError("Type a message first.")
    if command := commands.parse_command(bridge.registry, text)[0]:
        raise UserError(f"/{command.name} is a command, so send it in the chat.")
    is_direct = conversation.session_scope != GROUP
    message = Incoming(
        ref=f"dashboard:{uuid.uuid4()}",
        address=conversation.address,
        sender=user.sender,
        sender_name=context.actor,
        text=text,
        sent_at=time.time(),
        private=is_direct,
        addressed=False,  # so it waits behind an open card, which the user may not have seen
    )
    request = commands.Request(
        bridge, message, user, "direct" if is_direct else "private", None, ""
    )
    request.conversation = conversation
    with context.db.open_transaction():
        _notify_chat(context, conversation, truncate_text(text, MAX_ECHO_CHARACTERS))
        if not intake.enqueue_request(request):
            raise UserError(
                f"{intake.MAX_QUEUED_MESSAGES} messages are waiting already. Send it later."
            )
    await Router(bridge).flush_messages()


def stop_conversation(context: RequestContext, conversation: Conversation) -> str:
    """Do what /stop does, and return its Markdown report."""
    with context.db.open_transaction():
        was_idle = get_conversation_status(context.db, conversation.id) == "idle"
        report = stop_conversations(context.bridge, [conversation.id], context.actor)
        if not was_idle:
            _notify_chat(context, conversation, Markdown(report))
    return report


def _notify_chat(context: RequestContext, conversation: Conversation, text: str) -> None:
    heading = Markdown(turn_results.format_heading(context.db, conversation))
    line = t"{heading}**{context.actor}:** {text}"
    enqueue_message(
        context.db, conversation.address, line, silent=True, conversation=conversation.id
    )
