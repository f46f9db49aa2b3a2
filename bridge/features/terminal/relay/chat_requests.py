"""Routes an owner's replies and Stop taps to a terminal session, and handles undelivered ones."""

import time
from dataclasses import replace
from functools import partial

from adapters.contract import Incoming
from bridge.core import access, intake
from bridge.core.commands import Request, declare_command
from bridge.core.runtime import Bridge
from bridge.features.terminal.relay import posts, wakeup_pipe
from config.errors import UserError
from stores import conversations, inbox, projects, terminal_relay
from stores.database import Database
from stores.terminal_relay import RequestKind, TerminalRequest, TerminalSession

POLL_INTERVAL_SECONDS = 0.5  # while a request is unfinished
CLOSED_REASON = "That session is closed in the terminal, or is no longer connected."


def resolve_request(request: Request) -> Request:
    """Turn a reply to a terminal session's message into a command for that session."""
    if request.chat_access != "direct" or not request.user.is_owner or request.message.tapped:
        return request
    first = terminal_relay.find_incomplete_message(request.db, request.message.address)
    if first and not request.command:  # only the first fragment of a split message is a reply
        return _replace_handler(request, partial(_append_fragment, first))
    if not (session := _find_addressed_session(request)):
        return request
    is_connected = wakeup_pipe.is_relay_running(request.db.home, session.relay)
    if request.command:
        is_stop = is_connected and request.command.name == "stop"
        return replace(request, command=stop_turn, argument=session.session) if is_stop else request
    chat = projects.find_session_conversation(request.db, session.session)
    if (
        not is_connected
        and chat
        and chat.is_chat
        and (chat.address, chat.session_scope)
        == (request.message.address, request.conversation.session_scope)
        and access.is_trusted(request.db, request.bridge.settings, chat)
    ):
        request.conversation = chat  # this chat has continued the session
        return request
    return _replace_handler(request, partial(_send_message, session))


def get_own_session(request: Request, session_id: str) -> TerminalSession:
    """Return the session, if the sender is its owner in a private chat. Else raise UserError."""
    session = terminal_relay.find_session(request.db, session_id)
    if not session or session.owner != request.user.user_name or request.chat_access != "direct":
        raise UserError("You have no such terminal session here. /sessions lists the recent ones.")
    return session


def add_request(
    request: Request, session: TerminalSession, kind: RequestKind, **columns: object
) -> TerminalRequest:
    return terminal_relay.add_request(
        request.db,
        prompt=get_prompt_id(request),
        session=session.session,
        relay=session.relay,
        kind=kind,
        sender=request.message.sender,
        address=request.message.address,
        message=request.message.message,
        **columns,
    )


@declare_command(posts.STOP_COMMAND, None)
def stop_turn(request: Request) -> None:
    session_id, _, turn_prefix = request.argument.partition(" ")
    add_request(request, get_own_session(request, session_id), "stop", turn=turn_prefix)


async def watch_requests(bridge: Bridge) -> None:
    """Wake the relay of each new request, and answer the requests whose relay has exited."""

    def poll_requests() -> float | None:
        requests = terminal_relay.list_unfinished_requests(bridge.db)
        # Continue here sends the waiting messages of the session that it is releasing.
        releasing_sessions = {request.session for request in requests if request.is_active_release}
        for request in requests:
            is_new = request.state == "queued"
            is_running = wakeup_pipe.is_relay_running(bridge.home, request.relay, wake=is_new)
            is_complete = request.not_before <= time.time()
            if is_complete and not is_running and request.session not in releasing_sessions:
                with bridge.db.open_transaction():
                    _handle_closed_session(bridge.db, request)
        return POLL_INTERVAL_SECONDS if requests else None

    await bridge.watch_changes(poll_requests, 0.05)


def _handle_closed_session(db: Database, listed: TerminalRequest) -> None:
    request = terminal_relay.find_request(db, listed.id)
    if request != listed:  # the relay advanced it just before its exit
        return
    buttons = [[posts.build_continue_button(listed.session)]]
    if listed.kind == "release":
        terminal_relay.transition_request(db, listed.id, "done")
    elif listed.kind == "stop":
        posts.finish_request(db, listed, CLOSED_REASON, buttons)
    elif listed.state == "running":
        text = "That session closed in the terminal before Claude answered."
        posts.finish_request(db, listed, text, buttons)
    else:
        posts.keep_message(db, listed, CLOSED_REASON)


def _find_addressed_session(request: Request) -> TerminalSession | None:
    db, message = request.db, request.message
    # A Slack reply is a message in a thread, whose id is that of the message that it is under.
    if not (message_id := message.reply_to or message.address.topic):
        return None
    session = terminal_relay.find_session_by_post(db, message.address.chat, message_id)
    if not session or session.owner != request.user.user_name:
        return None
    if message.reply_to or wakeup_pipe.is_relay_running(db.home, session.relay):
        return session
    return None if conversations.has_session(db, message.address) else session


def _replace_handler(request: Request, handler: partial[None]) -> Request:
    """Return `request` with an unregistered command, which no user can type."""
    return replace(request, command=declare_command("terminal_reply", None)(handler))


def _send_message(session: TerminalSession, request: Request) -> None:
    message = request.message
    waiting_count = sum(
        each.session == session.session
        for each in terminal_relay.list_unfinished_requests(request.db)
    )
    if waiting_count >= intake.MAX_QUEUED_MESSAGES:
        raise UserError(
            f"{waiting_count} messages are waiting for that terminal already, so I did not take "
            "that one. Send it again later."
        )
    stored = add_request(request, session, "message", not_before=_get_not_before(message))
    if message.text.lstrip().startswith("/"):
        posts.keep_message(request.db, stored, "A terminal takes no text that begins with a slash.")
    _keep_unless_typed(request, stored)


def _append_fragment(first: TerminalRequest, request: Request) -> None:
    inbox.update_prompt(request.db, get_prompt_id(request), merged_into=first.prompt)
    terminal_relay.set_not_before(request.db, first.id, _get_not_before(request.message))
    _keep_unless_typed(request, first)


def _keep_unless_typed(request: Request, stored: TerminalRequest) -> None:
    """Refuse all but the owner's own text. The quote of the replied-to message is left out."""
    message = request.message
    has_other_quote = any(not quote.is_from_chat for quote in message.quotes)
    if message.attachments or has_other_quote or not message.text.strip():
        posts.keep_message(request.db, stored, "A terminal takes only text that you typed.")


def _get_not_before(message: Incoming) -> float:
    return time.time() + intake.FRAGMENT_TIMEOUT_SECONDS if message.fragment else 0


def get_prompt_id(request: Request) -> int:
    prompt = intake.find_stored_prompt(request)
    assert prompt  # the router stores a command before it runs it
    return prompt.id
