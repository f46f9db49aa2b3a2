"""Continue here: ends a session in its terminal, and gives the same session to the chat."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import TypedDict

import anyio
import psutil

from adapters.contract import Incoming
from bridge.claude import live_sessions, transcript
from bridge.core import access, intake, prompt_content
from bridge.core.cards import card_lifecycle
from bridge.core.commands import Request, declare_command, parse_id
from bridge.core.router import Router
from bridge.core.runtime import Bridge
from bridge.domain.cards import Card
from bridge.domain.conversations import Conversation
from bridge.features.projects import audience, project_commands, session_commands
from bridge.features.terminal.relay import chat_requests, posts, wakeup_pipe
from bridge.markup import format_count, join_markdown
from bridge.project_labels import get_project_label
from config import redaction
from config.errors import UserError
from stores import conversation_locks, conversations, inbox, projects, terminal_relay
from stores.terminal_relay import RELEASE_TIMEOUT_SECONDS, TerminalRequest, TerminalSession

POLL_INTERVAL_SECONDS = 0.05
TRUST_CARD_KIND = "terminal_project"


class ContinuationPayload(TypedDict):
    argument: str  # of the command that runs again after the approval


@declare_command(posts.CONTINUE_COMMAND, None)
async def continue_session(request: Request) -> None:
    bridge, db = request.bridge, request.db
    session_id, _, kept_id = request.argument.partition(" ")
    session = chat_requests.get_own_session(request, session_id)
    if not await anyio.to_thread.run_sync(transcript.find_transcript, session.session):
        raise UserError("Claude Code no longer has that session.")
    target = replace(request.conversation, project=session.directory)
    if not session.directory.is_dir():
        raise UserError(f"The folder {session.directory} is missing. Put it back first.")
    if not access.is_trusted(db, bridge.settings, target):
        project_commands.post_trust_card(
            request, str(session.directory), TRUST_CARD_KIND, argument=request.argument
        )
        return
    _check_conversations(request, session)  # before anything ends in the terminal
    redaction.register_project_secrets(session.directory)
    release = None
    if wakeup_pipe.is_relay_running(db.home, session.relay):
        if any(
            each.is_active_release
            and each.session == session.session
            and each.prompt != chat_requests.get_prompt_id(request)
            for each in terminal_relay.list_unfinished_requests(db)
        ):
            return  # a double tap
        release = chat_requests.add_request(request, session, "release")
    try:
        if release and not await _wait_for_release(bridge, session, release):
            return  # the relay has posted why
        processes = live_sessions.list_session_processes(session.session)
        if not all(process.is_sdk_process for process in processes):
            raise UserError(
                "That session is open in a terminal that is not connected to me. Close it there "
                "first, or resume a copy from /sessions."
            )
        with db.open_transaction():
            included_id = parse_id(kept_id)
            _move_to_chat(request, session, included_id, was_open=bool(release))
    finally:
        if release:
            terminal_relay.transition_request(db, release.id, "done")


@card_lifecycle.declare_decision_handler(TRUST_CARD_KIND)
def _continue_in_trusted_project(bridge: Bridge, card: Card) -> None:
    if project_commands.add_trusted_project(bridge, card) and card.decided_by_sender:
        text = f"/{posts.CONTINUE_COMMAND} {card.get_payload(ContinuationPayload)['argument']}"
        origin = (f"card:{card.token}", card.address, card.decided_by_sender, card.decided_by or "")
        Router(bridge).receive_message(Incoming(*origin, text, time.time()))


def _check_conversations(request: Request, session: TerminalSession) -> None:
    """Raise UserError if the session could not be given to this chat."""
    bridge, current = request.bridge, request.conversation
    holder = projects.find_session_conversation(request.db, session.session)
    if holder and not audience.is_visible_from(current, holder):
        raise UserError("Another chat has that session now.")
    for chat in conversations.list_sibling_chats(request.db, current, session.directory):
        if chat.session != session.session:
            session_commands.require_idle(bridge, chat, "Claude is working here")


async def _wait_for_release(
    bridge: Bridge, session: TerminalSession, release: TerminalRequest
) -> bool:
    """Wait until the terminal's Claude Code has exited. Return False if its relay refuses."""
    db, process = bridge.db, None
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(session.process_id)
    with anyio.move_on_after(RELEASE_TIMEOUT_SECONDS):
        while True:
            is_connected = wakeup_pipe.is_relay_running(db.home, session.relay)
            current = terminal_relay.find_request(db, release.id)
            if not current or current.state == "done":
                if not release.is_active_release:  # the relay found it expired
                    break
                return False
            if current.state == "submitted":
                holder = projects.find_session_conversation(db, session.session)
                if not (_is_running(process) or _is_locked(bridge, holder)):
                    return True
            elif not is_connected:
                return True  # it was closed or cleared at the keyboard
            await anyio.sleep(POLL_INTERVAL_SECONDS)
    raise UserError(
        f"The terminal did not release that session within {RELEASE_TIMEOUT_SECONDS} s. It may "
        "have background agents, or be suspended. Try again later."
    )


def _is_running(process: psutil.Process | None) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process and process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _is_locked(bridge: Bridge, chat: Conversation | None) -> bool:
    return bool(chat and chat.id in conversation_locks.get_active_locks(bridge.db))


def _move_to_chat(
    request: Request, session: TerminalSession, included_id: int, *, was_open: bool
) -> None:
    bridge, db, previous = request.bridge, request.db, request.conversation
    chat = conversations.switch_project(
        db, previous.address, previous.session_scope, previous.owner, session.directory
    )
    lines = [t"This chat continues the session in **{get_project_label(db, chat.project)}**."]
    if was_open:
        lines.append(t"It is closed in the terminal, where `turnbridge attach` takes it back.")
    if chat.session != session.session:
        if chat.session and chat.turns:
            lines.append(t"/sessions has the session that was here.")
        lines += session_commands.move_session(bridge, chat, session.session)
    unsent = terminal_relay.list_unsent_messages(db, session.session, included_id)
    if sent_count := sum(_enqueue_message(request, chat, message) for message in unsent):
        lines.append(t"Claude now has your {format_count(sent_count, 'waiting message')}.")
    request.send_reply(join_markdown(" ", lines))


def _enqueue_message(request: Request, chat: Conversation, unsent: TerminalRequest) -> bool:
    """Enqueue a message that the terminal did not take, with its files and quotes."""
    db, prompt = request.db, inbox.get_prompt(request.db, unsent.prompt)
    if not all(part.data for part in (prompt, *inbox.list_fragments(db, prompt.id))):
        posts.report_erased_message(db, unsent)
        return False
    terminal_relay.transition_request(db, unsent.id, "done")
    posts.close_status(db, unsent, "Sent to this chat's session instead.")
    for message in prompt_content.load_messages(db, prompt):
        resent = replace(request, message=replace(message, ref=f"{message.ref}:continued"))
        resent.conversation = chat
        intake.enqueue_request(resent)
    return True
