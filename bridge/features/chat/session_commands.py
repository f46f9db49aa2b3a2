"""The /stop, /new and /status commands."""

import time
from string.templatelib import Template

from bridge import clock
from bridge.core import background_work, dispatcher, intake, mcp_servers
from bridge.core.commands import Request, declare_command, parse_id
from bridge.core.runtime import Bridge
from bridge.core.work_snapshot import get_conversation_status
from bridge.features.chat import background_commands
from bridge.markup import Markdown, format_count, join_markdown
from bridge.project_labels import get_conversation_label
from stores import background_tasks, cards, conversation_locks, conversations, inbox, journal


@declare_command("stop", "Conversation", audience="anyone")
def stop_turn(request: Request) -> None:
    """Stop the turn, and drop what waits behind it."""
    bridge, current = request.bridge, request.conversation
    target_ids = [current.id]
    if request.user.is_owner:
        chat_ids = conversations.list_ids_by_address(request.db, request.message.address)
        if request.argument.isdecimal():  # from a Stop button
            target = conversations.find_conversation(request.db, parse_id(request.argument))
            target_ids = (
                [target.id]
                if target and (target.id in chat_ids or current.can_manage(target))
                else []
            )
        elif not conversation_locks.is_in_use(request.db, current.id):
            active_ids = {prompt.conversation for prompt in inbox.list_queue_heads(request.db)}
            target_ids += [
                conversation_id for conversation_id in chat_ids if conversation_id in active_ids
            ]
            # As /status lists them.
            if target_ids == [current.id] and not _has_background_work(bridge, current.id):
                sibling_ids = conversations.list_ids_by_address(
                    request.db, current.address, current.session_scope
                )
                target_ids += [
                    conversation_id
                    for conversation_id in sibling_ids
                    if _has_background_work(bridge, conversation_id)
                ]
    request.send_reply(stop_conversations(bridge, target_ids, request.actor))


def stop_conversations(bridge: Bridge, conversation_ids: list[int], actor: str) -> str:
    """Stop the turns, queues and background work, and return a Markdown report."""
    stopped_count, was_busy = 0, False
    for conversation_id in conversation_ids:
        prompt_count = dispatcher.stop_conversation(bridge, conversation_id, actor)
        stopped_count += prompt_count
        if prompt_count or _has_background_work(bridge, conversation_id):
            was_busy = True
            conversation = conversations.get_conversation(bridge.db, conversation_id)
            journal.add_event(bridge.db, conversation, actor, "Stopped")
    text = "Stopped." if was_busy else "Nothing is running."
    if stopped_count > 1:
        text = f"Stopped, and dropped {format_count(stopped_count - 1, 'waiting message')}."
    return text + _end_background_work(bridge, conversation_ids)


@declare_command("new", "Conversation", "[TEXT]", audience="anyone", forwards_input=True)
def start_new_session(request: Request) -> None:
    """Start a new session, with TEXT as its first message."""
    conversation_id = request.conversation.id
    stopped_count = dispatcher.stop_conversation(request.bridge, conversation_id, request.actor)
    background_notice = _end_background_work(request.bridge, [conversation_id])
    conversations.set_session(request.db, conversation_id, None)
    conversations.delete_context_notes(
        request.db, conversations.list_context_notes(request.db, conversation_id)
    )
    conversations.update_conversation(request.db, conversation_id, active=time.time())
    journal.add_event(request.db, request.conversation, request.actor, "New session")
    dropped_notice = (
        f" I dropped {format_count(stopped_count, 'unfinished message')}." if stopped_count else ""
    )
    request.send_reply(f"New session.{dropped_notice}{background_notice}")
    intake.enqueue_argument(request)


def _end_background_work(bridge: Bridge, conversation_ids: list[int]) -> str:
    """End the conversations' background tasks. Return a sentence that lists them, or ""."""
    descriptions = []
    for conversation_id in conversation_ids:
        if _has_background_work(bridge, conversation_id):
            descriptions += background_tasks.pop_descriptions(bridge.db, conversation_id)
            bridge.pool.evict_process(conversation_id)
    tasks = background_work.format_tasks(descriptions)
    return tasks and f" That ends the background work: {tasks}."


@declare_command("status", "Conversation", audience="anyone")
def show_status(request: Request) -> None:
    """Show the project, model, mode, context, queue, open cards and other running work."""
    db, conversation = request.db, request.conversation
    prompts = inbox.list_unfinished_prompts(db, conversation.id)
    open_cards = [
        card
        for card in cards.list_open_cards(db)
        if card.conversation == conversation.id or card.address == conversation.address
    ]
    task_lines, buttons = background_commands.describe_tasks(request)
    other_work = [*_list_other_work(request), *task_lines]
    state, stored_status = "Idle", get_conversation_status(db, conversation.id)
    if stored_status == "waiting_for_card":
        state = "Waiting for a card"
    elif stored_status == "held":
        state = f"Held until {clock.format_time(db, conversation.owner, prompts[0].not_before)}"
    elif turn := request.bridge.turns.get(conversation.id):
        state = f"Working for {clock.format_duration(time.time() - turn.started)}"
        if turn.is_waiting_for_process:
            state = "Waiting until another chat's work ends"
    elif other_work or _has_background_work(request.bridge, conversation.id):
        state = "Working in the background"
    context_window = conversation.context_window
    context = (
        f"{conversation.context_used / context_window:.0%} of {context_window:,} tokens"
        if context_window
        else "empty"
    )
    effort = t", {conversation.effort} effort" if conversation.effort else t""
    project = conversation.project.name if conversation.guest else conversation.project
    lines: list[Template | Markdown] = [
        t"**{state}**",
        t"Project: {project:code}",
        t"Model: {conversation.model or 'default'}{effort}",
        t"Mode: {conversation.shown_mode}",
        t"Context: {context}",
        t"Queue: {max(0, len(prompts) - 1)}",
        t"Open cards: {len(open_cards)}",
        *other_work,
    ]
    if not conversation.guest:
        failed_servers = mcp_servers.list_failures(db, conversation.project)
        lines += (Markdown(mcp_servers.format_failure(server)) for server in failed_servers)
    request.send_reply(join_markdown("\n", lines), buttons)


def _list_other_work(request: Request) -> list[Template]:
    """Return a line for each other conversation's turn in this chat."""
    current, lines = request.conversation, []
    sibling_ids = conversations.list_ids_by_address(
        request.db, current.address, current.session_scope
    )
    for sibling_id in sibling_ids:
        if sibling_id != current.id and (turn := request.bridge.turns.get(sibling_id)):
            sibling = conversations.get_conversation(request.db, sibling_id)
            elapsed = clock.format_duration(time.time() - turn.started)
            lines.append(t"Running: {get_conversation_label(request.db, sibling)}, for {elapsed}")
    return lines


def _has_background_work(bridge: Bridge, conversation_id: int) -> bool:
    process = bridge.pool.processes.get(conversation_id)
    return bool(process and process.has_unprompted_work)
