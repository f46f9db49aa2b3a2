"""Stores an authenticated message in the inbox: as a prompt, as a part of one, or as an edit."""

import math
import time
import zlib
from dataclasses import replace

from adapters.contract import Button, Incoming
from bridge.core import outage_retry
from bridge.core.cards import typed_answers
from bridge.core.commands import Request
from bridge.core.outbound import enqueue_message
from bridge.core.prompt_content import INCOMING_ADAPTER, load_messages
from bridge.domain.prompts import Prompt
from stores import conversations, inbox, journal
from stores.database import Database

MAX_QUEUED_MESSAGES = 100
BURST_GAP_SECONDS = 3
FRAGMENT_TIMEOUT_SECONDS = 0.8  # how long a fragment waits for the next
MAX_FRAGMENT_GAP_SECONDS = 2  # between the timestamps of one message's fragments


def enqueue_request(request: Request) -> Prompt | None:
    """Return the prompt that the message became or joined, or None if it was refused."""
    incoming, conversation = request.message, request.conversation
    waiting = inbox.list_unfinished_prompts(request.db, conversation.id)
    not_before = time.time() + FRAGMENT_TIMEOUT_SECONDS if incoming.fragment else 0
    if waiting and is_continuation(request.db, waiting[-1], incoming):
        store_prompt(request, "message", conversation.id, state="done", merged_into=waiting[-1].id)
        inbox.update_prompt(request.db, waiting[-1].id, not_before=not_before)
        return waiting[-1]
    if _refuse_overflow(request, len(waiting)):
        return None
    typed_answers.drop_superseded_cards(request)
    if waiting and waiting[0].retry_reason and not outage_retry.is_stale(waiting[0]):
        # Retry now: the user may have logged in, added credit, or changed the model.
        inbox.update_prompt(request.db, waiting[0].id, not_before=0)
    conversations.update_conversation(request.db, conversation.id, active=time.time())
    return store_prompt(request, "message", conversation.id, not_before=not_before)


def _refuse_overflow(request: Request, waiting_count: int) -> bool:
    """Refuse a message past MAX_QUEUED_MESSAGES, and the rest of its burst, with one reply."""
    conversation, now = request.conversation.id, time.monotonic()
    refused_at = request.bridge.overflow_refusals.pop(conversation, -math.inf)
    is_same_burst = waiting_count and now - refused_at < BURST_GAP_SECONDS
    if waiting_count < MAX_QUEUED_MESSAGES and not is_same_burst:
        return False
    refused = store_prompt(request, "command", None, state="dropped")
    journal.add_dropped_message(request.db, request.conversation, [refused])
    if not is_same_burst:
        line = (
            f"{MAX_QUEUED_MESSAGES} messages are waiting here already, so I did not take that one, "
            "nor any sent right after it. Send them again later, or /stop to drop the queue."
        )
        message = request.message
        enqueue_message(request.db, message.address, line, reply_to=message.message, urgent=True)
    request.bridge.overflow_refusals[conversation] = now
    return True


def apply_edit(request: Request, stored: Prompt | None) -> None:
    """Update a queued message.

    Otherwise offer the edit on a button, since it must not run unasked.
    """
    edit = request.message
    if edit.text == (stored.text if stored else "") or not (edit.text or stored):
        return  # a reaction, a link preview or a live location also arrives as an edit
    is_waiting = (
        stored and inbox.get_prompt_state(request.db, stored.merged_into or stored.id) == "queued"
    )
    if stored and stored.kind == "message" and is_waiting:
        data = INCOMING_ADAPTER.dump_python(replace(edit, edited=False), mode="json")
        inbox.update_prompt(request.db, stored.id, text=edit.text, data=data)
        return
    version = replace(edit, ref=f"{edit.ref}:edit:{zlib.crc32(edit.text.encode())}")
    line = "That message was already handled, so your edit has changed nothing."
    if stored and not stored.data:  # erased by /forget: an offer would store its text again
        enqueue_message(request.db, edit.address, line, reply_to=edit.message, urgent=True)
    elif not inbox.find_prompt_by_ref(request.db, build_ref(version)):
        offer = store_prompt(replace(request, message=version), "edit", None, state="dropped")
        send = Button("Send the edited text", f"/sendedit {offer.id}")
        enqueue_message(
            request.db, edit.address, line, buttons=[[send]], reply_to=edit.message, urgent=True
        )


def store_prompt(
    request: Request, kind: str, conversation_id: int | None, **columns: object
) -> Prompt:
    incoming = request.message
    return inbox.add_prompt(
        request.db,
        kind,
        conversation_id,
        ref=build_ref(incoming),
        text=incoming.text,
        data=INCOMING_ADAPTER.dump_python(incoming, mode="json"),
        sender=incoming.sender,
        actor=incoming.sender_name,
        owner=request.user.user_name,
        **columns,
    )


def is_continuation(db: Database, earlier: Prompt, incoming: Incoming) -> bool:
    """Return whether `incoming` is a further part of the queued message `earlier`."""
    if (earlier.state, earlier.kind, earlier.sender) != ("queued", "message", incoming.sender):
        return False
    last = load_messages(db, earlier)[-1]
    is_forward = incoming.fragment and not incoming.text  # it follows its comment
    is_recent = incoming.sent_at - last.sent_at <= MAX_FRAGMENT_GAP_SECONDS
    return (last.fragment or is_forward) and is_recent


def enqueue_argument(request: Request) -> Prompt | None:
    """Enqueue a command's argument and attachments, if any, as a message for Claude."""
    if not (request.argument or request.message.attachments):
        return None
    message = replace(request.message, ref=f"{request.message.ref}:argument", text=request.argument)
    return enqueue_request(replace(request, message=message))


def find_stored_prompt(request: Request) -> Prompt | None:
    return inbox.find_prompt_by_ref(request.db, build_ref(request.message))


def build_ref(incoming: Incoming) -> str:
    return f"{incoming.address.channel}:{incoming.ref}"
