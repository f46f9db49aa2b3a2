"""The /sessions command, which lists a project's sessions and resumes one."""

from pathlib import Path
from string.templatelib import Template

from anyio.to_thread import run_sync

from adapters.contract import Button, arrange_buttons
from bridge import clock
from bridge.claude import sessions
from bridge.core.commands import Request, declare_command
from bridge.core.outbound import enqueue_message
from bridge.core.runtime import Bridge
from bridge.domain.conversations import Conversation
from bridge.features.projects import audience
from bridge.markup import join_markdown, truncate_text
from config import redaction
from config.errors import UserError
from stores import conversation_locks, conversations, projects

MAX_LISTED_SESSIONS = 8


@declare_command("sessions", "Conversation", "[NUMBER]")
async def list_sessions(request: Request) -> None:
    """Resume one of this project's recent sessions, the terminal's too."""
    db, conversation = request.db, request.conversation
    redaction.register_project_secrets(conversation.project)
    selector = request.argument
    if selector and not selector.isdecimal():
        await _resume_session(request, await _list_visible_sessions(request, selector))
        return
    recent_sessions = await _list_visible_sessions(request)
    if selector:
        numbered = enumerate(recent_sessions, 1)
        await _resume_session(
            request, [session for number, session in numbered if str(number) == selector]
        )
        return
    lines, buttons = [], []
    for number, session in enumerate(recent_sessions, 1):
        holder = projects.find_session_conversation(db, session.id)
        notes = [clock.format_time(db, request.user.user_name, session.modified_at)]
        notes += ["this chat" if holder.id == conversation.id else "another chat"] if holder else []
        notes += ["open in a terminal"] if session.is_open_in_terminal else []
        lines.append(t"{number}. {truncate_text(session.title, 80)} ({', '.join(notes)})")
        if session.id != conversation.session:
            buttons.append(Button(f"Resume {number}", f"/sessions {session.id}"))
    request.send_reply(
        join_markdown("\n", lines) or "This project has no sessions yet that I can show here.",
        arrange_buttons(buttons, 3),
    )


async def _list_visible_sessions(
    request: Request, session_id: str | None = None
) -> list[sessions.Session]:
    """List the recent sessions that this chat's whole audience may see, or only `session_id`."""
    db, conversation = request.db, request.conversation
    is_visible = audience.build_transcript_filter(db, conversation)

    def is_selected(transcript: Path) -> bool:
        return session_id in (None, transcript.stem) and is_visible(transcript)

    locations = projects.list_locations(db, conversation.project)
    return await run_sync(
        sessions.list_recent_sessions, locations, MAX_LISTED_SESSIONS, is_selected
    )


async def _resume_session(request: Request, matches: list[sessions.Session]) -> None:
    bridge, db, conversation = request.bridge, request.db, request.conversation
    if not matches:
        raise UserError("This project has no such session for this chat. /sessions lists them.")
    session = matches[0]
    if session.id == conversation.session:
        raise UserError("This chat is already on that session.")
    require_idle(bridge, conversation, "Claude is working here")
    lines = [t"Resumed **{truncate_text(session.title, 80)}**."]
    if answer := await run_sync(sessions.get_last_answer, session.id):
        lines.append(t"Claude last said: {truncate_text(answer, 400)}")
    session_id = session.id
    if session.is_open_in_terminal:  # concurrent writers would not see each other's turns
        session_id = await run_sync(sessions.fork_session, session)
        lines.append(t"It is still open in a terminal, so this chat goes on with a copy.")
    with db.open_transaction():
        lines += move_session(bridge, conversation, session_id)
        request.send_reply(join_markdown("\n", lines))


def move_session(bridge: Bridge, conversation: Conversation, session_id: str) -> list[Template]:
    """Give `session_id` to `conversation`, and return the notices for its chat.

    Call it in a transaction, once no terminal has the session open.
    """
    db, lines = bridge.db, []
    require_idle(bridge, conversation, "Claude is working here")
    if (
        holder := projects.find_session_conversation(db, session_id)
    ) and holder.id != conversation.id:
        if not audience.is_visible_from(conversation, holder):
            raise UserError("Another chat has just resumed that session.")
        require_idle(bridge, holder, "Another chat is working in that session")
        conversations.set_session(db, holder.id, None)
        bridge.pool.evict_process(holder.id)
        if holder.model in bridge.settings.providers and holder.model != conversation.model:
            # Keep the provider, so that the session's history is not sent to a different one.
            conversations.update_conversation(db, conversation.id, model=holder.model)
            lines.append(t"It stays with the provider {holder.model}.")
        if holder.current:
            notice = "This session has moved to another chat. Your next message starts a new one."
            enqueue_message(db, holder.address, notice, silent=True)
    conversations.set_session(db, conversation.id, session_id, turns=1)
    # The pending context notes belong to the previous session.
    conversations.delete_context_notes(db, conversations.list_context_notes(db, conversation.id))
    return lines


def require_idle(bridge: Bridge, conversation: Conversation, error_message: str) -> None:
    process = bridge.pool.processes.get(conversation.id)
    is_busy = conversation.id in bridge.turns or conversation_locks.is_in_use(
        bridge.db, conversation.id
    )
    if is_busy or (process and process.has_pending_work):
        raise UserError(f"{error_message}. Let it end, or /stop it first.")
