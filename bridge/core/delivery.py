"""Sends the outbox: in order for each address, and concurrently across addresses."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
import structlog

from adapters.contract import (
    Button,
    Channel,
    MessagePart,
    Outgoing,
    RateLimitError,
    RejectedError,
    TransientError,
    compute_backoff_seconds,
)
from bridge.core import quiet_hours
from bridge.core.cards import card_lifecycle
from bridge.core.malformed_rows import quarantine_malformed_rows
from bridge.core.outbound import OUTGOING_ADAPTER, enqueue_message
from bridge.core.runtime import Bridge, Turn
from bridge.domain.prompts import Prompt
from bridge.markup import escape_markdown, truncate_text
from stores import cards, outbox
from stores.database import Database
from stores.outbox import OutboxMessage

UNDELIVERED_PREFIX = "I could not send you a message"
SHUTDOWN_GRACE_SECONDS = 3
PROBE_AFTER_FAILURES = 5
PROBE_AFTER_DELAY_SECONDS = 600  # a channel asks for such a delay when it is forbidden to send
MAX_INLINE_RENDER_CHARACTERS = 1000  # dense markup takes up to 8 ms for each 1,000
log = structlog.get_logger()


async def run_delivery(bridge: Bridge) -> None:
    async def deliver_message(outbox_message: OutboxMessage) -> None:
        try:
            await _deliver_message(bridge, outbox_message)
        finally:
            bridge.sending_addresses.discard(outbox_message.address)
            bridge.changed.notify_waiters()

    def poll_outbox() -> float | None:
        waits = []
        for outbox_message in outbox.list_queue_heads(bridge.db):
            if (
                outbox_message.address in bridge.sending_addresses
                or outbox_message.address.channel not in bridge.channels
            ):
                continue
            if (wait := outbox_message.not_before - time.time()) > 0:
                waits.append(wait)
            else:
                bridge.sending_addresses.add(outbox_message.address)
                bridge.spawn_task(deliver_message, outbox_message)
        return min(waits, default=None)

    await bridge.watch_changes(poll_outbox)


async def wait_for_pending_sends(bridge: Bridge) -> None:
    """Wait for in-flight sends before a stop: an interrupted one may arrive, and be repeated."""
    with anyio.move_on_after(SHUTDOWN_GRACE_SECONDS):
        while bridge.sending_addresses:
            await bridge.changed.wait_for_notification()


async def _deliver_message(bridge: Bridge, outbox_message: OutboxMessage) -> None:
    try:
        await _send_parts(bridge, outbox_message)
    except TransientError as error:
        if not outbox_message.failures:
            log.warning(f"Send failed; retrying: {error}", to=str(outbox_message.address))
        failures = outbox.get_message(bridge.db, outbox_message.id).failures + 1
        is_persistent = (
            failures >= PROBE_AFTER_FAILURES
            or (error.retry_after_seconds or 0) >= PROBE_AFTER_DELAY_SECONDS
        )
        should_probe = is_persistent and not isinstance(error, RateLimitError)
        if not (should_probe and await _probe_chat(bridge, outbox_message, error)):
            delay = (
                compute_backoff_seconds(failures)
                if error.retry_after_seconds is None
                else error.retry_after_seconds
            )
            await _update_message(
                bridge, outbox_message, failures=failures, not_before=time.time() + delay
            )
    except Exception as error:
        if not isinstance(error, RejectedError) and quarantine_malformed_rows(bridge.db):
            return
        log.error(
            f"A message was refused: {error}",
            exc_info=not isinstance(error, RejectedError),
            to=str(outbox_message.address),
        )
        await bridge.commit_with_retry(partial(_handle_refusal, bridge.db, outbox_message, error))


async def _render_parts(channel: Channel, outgoing: Outgoing) -> list[MessagePart]:
    if len(outgoing.text) <= MAX_INLINE_RENDER_CHARACTERS:
        return channel.render_parts(outgoing)
    return await anyio.to_thread.run_sync(channel.render_parts, outgoing)


async def _send_parts(bridge: Bridge, outbox_message: OutboxMessage) -> None:
    db, channel = bridge.db, bridge.channels[outbox_message.address.channel]
    parts = outbox_message.parts or await _render_parts(channel, _load_outgoing(db, outbox_message))
    replacing = None if outbox_message.parts_sent else outbox_message.message
    if outbox_message.replaces and not outbox_message.parts_sent:
        original = outbox.find_message(db, outbox_message.replaces)
        if not (original and (replacing := original.message)):  # it was never shown
            return await _update_message(bridge, outbox_message, state="refused")

    def record_part(sent_count: int, message: str, is_edit: bool) -> None:
        progress = (
            {"state": "sent", "parts": None} if sent_count == len(parts) else {"parts": parts}
        )
        outbox.update_message(
            db, outbox_message.id, parts_sent=sent_count, message=message, failures=0, **progress
        )
        if not is_edit:
            outbox.record_sent_message(db, outbox_message, message)

    for sent_count, part in enumerate(
        parts[outbox_message.parts_sent :], outbox_message.parts_sent + 1
    ):
        message = await channel.send_part(outbox_message.address, part, replacing)
        await bridge.commit_with_retry(partial(record_part, sent_count, message, bool(replacing)))
        replacing = None
    return None


def _load_outgoing(db: Database, outbox_message: OutboxMessage) -> Outgoing:
    outgoing = OUTGOING_ADAPTER.validate_python(outbox_message.content)
    user_name = outbox_message.unprompted_for
    is_quiet = user_name and quiet_hours.is_quiet_time(db, user_name)
    return replace(outgoing, silent=True) if is_quiet else outgoing


async def _update_message(bridge: Bridge, outbox_message: OutboxMessage, **columns: object) -> None:
    await bridge.commit_with_retry(
        partial(outbox.update_message, bridge.db, outbox_message.id, **columns)
    )


async def _probe_chat(bridge: Bridge, outbox_message: OutboxMessage, error: TransientError) -> bool:
    """Send the failure notice ahead of the queue. If it arrives, the message itself is at fault.

    Return whether the message has left the queue.
    """
    channel = bridge.channels[outbox_message.address.channel]
    [part] = channel.render_parts(_build_notice(outbox_message, error))
    try:
        notice = await channel.send_part(outbox_message.address, part)
    except TransientError, RejectedError:
        return False
    try:  # an outage may have ended just before the notice
        await _send_parts(bridge, outbox.get_message(bridge.db, outbox_message.id))
    except TransientError, RejectedError:
        log.error(
            f"A message keeps failing, and was set aside: {error}", to=str(outbox_message.address)
        )
        await bridge.commit_with_retry(partial(_mark_failed, bridge.db, outbox_message))
    else:
        with suppress(TransientError, RejectedError):
            await channel.delete_message(outbox_message.address, notice)
    return True


def _handle_refusal(db: Database, outbox_message: OutboxMessage, error: Exception) -> None:
    if _is_edit(outbox_message) or outbox_message.content.get("text", "").startswith(
        UNDELIVERED_PREFIX
    ):
        outbox.update_message(db, outbox_message.id, state="refused")
        return
    notice = _build_notice(outbox_message, error)
    enqueue_message(db, outbox_message.address, notice.text, buttons=notice.buttons, urgent=True)
    _mark_failed(db, outbox_message)


def _mark_failed(db: Database, outbox_message: OutboxMessage) -> None:
    """Keep the message for a retry. Drop an unseen card, or it would block its conversation."""
    outbox.update_message(
        db,
        outbox_message.id,
        state="refused" if outbox_message.card or _is_edit(outbox_message) else "failed",
    )
    if outbox_message.card and not any(
        each.message for each in outbox.list_card_messages(db, outbox_message.card)
    ):
        card_lifecycle.drop_card(
            db,
            cards.get_card(db, outbox_message.card),
            "turnbridge",
            "Not run, since it was not shown",
        )


def _build_notice(outbox_message: OutboxMessage, error: Exception) -> Outgoing:
    reason = (
        escape_markdown(truncate_text(str(error), 200))
        if isinstance(error, RejectedError | TransientError)
        else "a bug"
    )
    if outbox_message.card:
        return Outgoing(
            f"{UNDELIVERED_PREFIX} ({reason}). It was a card, and nothing on it has run."
        )
    if _is_edit(outbox_message):
        return Outgoing(f"I could not update an earlier message ({reason}), so it is out of date.")
    retry = Button("Try again", f"/resend {outbox_message.id}")
    return Outgoing(
        f"{UNDELIVERED_PREFIX} ({reason}). I have kept it, and later ones go on.", [[retry]]
    )


def _is_edit(outbox_message: OutboxMessage) -> bool:
    return bool(
        outbox_message.replaces or (outbox_message.message and not outbox_message.parts_sent)
    )


async def acknowledge_prompt(turn: Turn, prompt: Prompt) -> None:
    address = turn.conversation.address
    with suppress(TransientError, RejectedError):
        await turn.bridge.channels[address.channel].acknowledge_message(address, prompt.message_id)
