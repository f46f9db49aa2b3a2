"""Handles a turn's result: its messages, its journal entry and its usage."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from string.templatelib import Template

from bridge.core import access, unattended_output
from bridge.core.outbound import enqueue_message
from bridge.core.runtime import Bridge, Turn
from bridge.domain.conversations import PUBLIC, Conversation
from bridge.domain.events import Result
from bridge.domain.prompts import Prompt
from bridge.markup import format_markdown, to_markdown
from bridge.project_labels import get_conversation_label
from bridge.registry import Extension
from config import redaction
from stores import bindings, conversations, inbox, journal, key_values, spending
from stores.database import Database

ResultHandler = Callable[[Bridge, Conversation, Prompt, Result], None]
NO_ANSWER = "Claude finished without saying anything. Ask again, or in other words."
MAX_NOTE_CHARACTERS = 240


def dispatch_result(bridge: Bridge, prompt: Prompt, result: Result) -> None:
    conversation = conversations.get_conversation(bridge.db, prompt.conversation)
    kind = bridge.registry.find_extension(PromptKind, prompt.kind)
    assert kind, "the dispatcher starts only registered kinds"
    kind.handle_result(bridge, conversation, prompt, result)


def send_result(bridge: Bridge, conversation: Conversation, prompt: Prompt, result: Result) -> None:
    """Send the answer, or a one-line error. This is the default result handler."""
    texts = result.texts
    if _claim_answer(bridge, conversation, result):
        return
    if not (texts or result.error_text or result.answer_sent):
        texts = ("Compacted.",) if prompt.text.startswith("/compact") else (NO_ANSWER,)
    enqueue_output(bridge.db, conversation, texts, final=True, from_claude=True, prompt=prompt)
    if result.error_text:
        enqueue_output(bridge.db, conversation, [result.error_text], final=True)


@dataclass(frozen=True)
class AnswerHandler(Extension):
    """`claim_answer` returns whether it will journal and send a successful turn's texts itself.

    It runs inside the turn's final transaction.
    """

    claim_answer: Callable[[Bridge, Conversation, Sequence[str]], bool]


def _claim_answer(bridge: Bridge, conversation: Conversation, result: Result) -> bool:
    if not result.texts or result.error_text or result.outage:
        return False
    handlers = bridge.registry.get_all(AnswerHandler)
    return any(each.claim_answer(bridge, conversation, result.texts) for each in handlers)


@dataclass(frozen=True)
class PromptKind(Extension):
    """`handle_result` runs inside the turn's final transaction."""

    handle_result: ResultHandler = send_result


def declare_result_handler(kind: str) -> Callable[[ResultHandler], PromptKind]:
    return partial(PromptKind, kind)


def send_notice(turn: Turn, line: Template | str) -> None:
    enqueue_output(turn.db, turn.conversation, [to_markdown(line)], silent=True)


def send_early_answer(turn: Turn, texts: Sequence[str]) -> None:
    """Send a finished answer before `turn` ends, and record that for a later attempt."""
    enqueue_output(
        turn.db, turn.conversation, texts, final=True, from_claude=True, prompt=turn.prompt
    )
    key_values.set_value(
        turn.db, f"early answer:{turn.conversation.id}", _hash_answer(turn, texts[-1])
    )


def was_answer_sent(turn: Turn, answer: str) -> bool:
    stored_hash = key_values.get_value(turn.db, f"early answer:{turn.conversation.id}")
    return bool(stored_hash == _hash_answer(turn, answer))


def _hash_answer(turn: Turn, answer: str) -> str:
    return f"{turn.prompt.id}:{zlib.crc32(answer.encode(errors='replace'))}"


def send_stopped_result(db: Database, prompt: Prompt, result: Result) -> None:
    """Send the text that Claude completed before a stop, unless its sender has been unpaired."""
    if prompt.sender and bindings.find_binding(db, prompt.sender):
        enqueue_output(
            db,
            conversations.get_conversation(db, prompt.conversation),
            result.texts,
            silent=True,
            from_claude=True,
        )


def send_unprompted_result(bridge: Bridge, conversation: Conversation, result: Result) -> None:
    """Handle a result that no prompt is waiting for, such as a background task's report."""
    db = bridge.db
    record_usage(db, conversation, result)
    if _claim_answer(bridge, conversation, result):
        return
    enqueue_output(db, conversation, result.texts, final=True, from_claude=True)
    if result.outage:
        line = 'A background task ended while Claude was unavailable. Say "continue" to hear of it.'
        enqueue_output(db, conversation, [line])
    elif result.error_text and not result.interrupted:
        enqueue_output(db, conversation, [result.error_text])


def enqueue_output(
    db: Database,
    conversation: Conversation,
    texts: Sequence[str],
    *,
    final: bool = False,
    silent: bool = False,
    urgent: bool = False,
    from_claude: bool = False,
    prompt: Prompt | None = None,
) -> None:
    """Enqueue `texts` for a conversation's chat, and add them to the journal."""
    if conversation.is_unattended:
        texts = unattended_output.remove_silence_marker(texts)
    if conversation.session_scope == PUBLIC:
        texts = texts[-1:] if final else ()
    if not texts:
        return
    redaction.register_project_secrets(conversation.project)
    if conversation.guest:
        texts = [access.mask_for_guests(conversation, chunk) for chunk in texts]
    text = "\n\n".join(texts)
    owner = prompt.owner if prompt else conversation.owner
    in_group = prompt and not prompt.data.get("private", True)
    with db.open_transaction():
        if conversation.is_unattended:
            journal.add_entry(db, owner, conversation, "wake", conversation.title, text)
            unattended_output.add_context_for_next_turn(db, conversation, conversation.title, text)
        else:
            journal.add_entry(db, owner, conversation, "answer", "assistant", text)
        reply_to = prompt.message_id if prompt and in_group else ""
        heading = format_heading(db, conversations.get_conversation(db, conversation.id))
        send = partial(
            enqueue_message,
            db,
            conversation.address,
            conversation=conversation.id,
            unprompted_for=conversation.unprompted_for,
            urgent=urgent,
            from_claude=from_claude,
        )
        if final:  # the message that notifies the user begins with the result
            if notes := partition_notes(texts)[0]:
                send(heading + "\n\n".join(notes), silent=True)
            text = texts[-1]
        send(heading + text, silent=silent, reply_to=reply_to)


def partition_notes(texts: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split the texts before a turn's result into substantial notes and brief progress notes."""
    substantial: list[str] = []
    brief: list[str] = []
    for index, note in enumerate(texts[:-1], 1):
        # An answer can come before one last call, such as saving a note, and a "Done."
        outweighs_result = index == len(texts) - 1 and len(note) > len(texts[-1])
        is_substantial = len(note) > MAX_NOTE_CHARACTERS or "\n" in note.strip()
        (substantial if is_substantial or outweighs_result else brief).append(note)
    return substantial, brief


def format_heading(db: Database, conversation: Conversation) -> str:
    """Return a heading for output that is not from the chat's current conversation."""
    if conversation.current:
        return ""
    return format_markdown(t"**{get_conversation_label(db, conversation)}**\n\n")


def record_usage(db: Database, conversation: Conversation, result: Result) -> None:
    for usage in result.usage:
        spending.record_usage(db, conversation, usage)
    if result.session:
        used, window = result.context_used, result.context_window
        conversations.record_turn(db, conversation.id, result.session, used, window)


def enqueue_bridge_prompt(
    db: Database, conversation: Conversation, kind: str, text: str, **data: object
) -> Prompt:
    """Enqueue a prompt from the bridge. Its result goes to the handler of its `PromptKind`."""
    author = {"actor": "turnbridge", "owner": conversation.owner}
    return inbox.add_prompt(db, kind, conversation.id, text=text, data=data, **author)
