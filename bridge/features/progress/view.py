"""Live view of one turn: the 👀 reaction, typing indicator, draft text and progress message.

Event handlers only update state. A task polls that state and renders it, so a turn that ends
before the first poll sends no request, and a slow channel never blocks the turn.
"""

import re
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import anyio

from adapters.contract import Button, Outgoing, RejectedError, TransientError
from bridge import clock
from bridge.core import turn_results
from bridge.core.delivery import acknowledge_prompt
from bridge.core.runtime import Bridge, Turn
from bridge.domain.events import Event, ProgressNote, TextDelta, ToolEnded, ToolStarted
from bridge.features.progress.steps import REDACTION_MARGIN_CHARACTERS, StepTracker
from bridge.markup import Markdown, format_count, format_markdown, join_markdown, truncate_text
from config.redaction import redact_partial_text, redact_secrets
from stores import conversations, inbox, progress

POLL_INTERVAL_SECONDS = 0.3
DRAFT_INTERVAL_SECONDS = 0.8
TYPING_INTERVAL_SECONDS = 4  # the typing action lasts 5 s
ELAPSED_REFRESH_SECONDS = 10  # applies when only the elapsed time has changed
# Delay before the progress message is posted, for a turn with text, with steps, or with neither.
TEXT_DELAY_SECONDS = 0.5
STEPS_DELAY_SECONDS = 2.0
NO_OUTPUT_DELAY_SECONDS = 10.0
MAX_LIVE_NOTES, MAX_FINAL_NOTES = 2, 12
MAX_DRAFT_CHARACTERS, MAX_MESSAGE_CHARACTERS = 3500, 1200


def observe_turn(turn: Turn) -> None:
    if turn.is_attended or turn.prompt.kind == "skill" or turn.prompt.data.get("shows_progress"):
        turn.bridge.spawn_task(ProgressView(turn).run_update_loop)


async def delete_stale_messages(bridge: Bridge) -> None:
    """Delete the previous bridge process's progress messages, which still show "Working"."""
    for stale_message in progress.list_messages(bridge.db):
        if channel := bridge.channels.get(stale_message.address.channel):
            with suppress(TransientError):
                with suppress(RejectedError):
                    await channel.delete_message(stale_message.address, stale_message.message)
                await bridge.commit_with_retry(
                    partial(progress.delete_message, bridge.db, stale_message)
                )


class ProgressView:
    def __init__(self, turn: Turn) -> None:
        self.turn, self.db = turn, turn.db
        self.address = turn.conversation.address
        self.channel = turn.bridge.channels[self.address.channel]
        # Guests get no steps or drafts, which would expose the owner's paths.
        self._is_guest_chat = turn.conversation.guest
        self._steps = StepTracker(turn.conversation.project)
        self._notes: deque[str] = deque(maxlen=MAX_LIVE_NOTES)
        self._active_seconds = 0.0  # excludes time spent awaiting approval
        self._first_text_at: float | None = None
        self._is_writing = False
        self._has_drafts = turn.conversation.current  # a draft has no conversation label
        self._last_draft = ""  # empty after a typing indicator
        self._indicator_sent_at = -float("inf")
        self._last_text_at = 0.0
        self._message: progress.ProgressMessageRef | None = None
        self._rendered_blocks: list[Markdown] = []
        self._rendered_at = 0.0
        self._is_message_rejected = False
        if not self._is_guest_chat:
            turn.listeners.append(self._handle_event)

    def _handle_event(self, event: Event) -> None:
        match event:
            case TextDelta():
                self._is_writing = True
                self._last_text_at = time.monotonic()
                self._first_text_at = self._first_text_at or self._last_text_at
            case ProgressNote():
                self._notes.append(event.text)
            case ToolStarted():
                self._is_writing &= bool(event.parent)
                self._steps.start_step(event)
            case ToolEnded():
                self._steps.end_step(event)

    async def run_update_loop(self) -> None:
        if await self._wait_for_turn_end():
            return
        if self.turn.prompt.message_id and not self.turn.prompt.uuid:
            self.turn.bridge.spawn_task(acknowledge_prompt, self.turn, self.turn.prompt)
        await self._refresh_view()
        while not await self._wait_for_turn_end():
            await self._refresh_view()
        if self._message:
            await self._finalize_message(self._message)

    async def _wait_for_turn_end(self) -> bool:
        with anyio.move_on_after(POLL_INTERVAL_SECONDS):
            await self.turn.ended.wait()
        return self.turn.ended.is_set()

    async def _refresh_view(self) -> None:
        state = inbox.get_prompt_state(self.db, self.turn.prompt.id)
        if state == "dropped":
            return
        is_waiting = state == "paused" or self.turn.is_awaiting_approval
        if not is_waiting:
            self._active_seconds += POLL_INTERVAL_SECONDS
            with suppress(TransientError, RejectedError):
                await self._send_draft_or_typing()
        if self._message or (not is_waiting and self._is_message_due()):
            with suppress(TransientError):
                await self._show_progress(is_waiting)

    def _get_draft_tail(self, limit: int) -> str:
        """Return the last `limit` characters of Claude's text since its last tool call."""
        draft = self.turn.process.draft if self.turn.process and self._first_text_at else ""
        text = (redact_partial_text if self._is_writing else redact_secrets)(
            draft[-limit - REDACTION_MARGIN_CHARACTERS :]
        )
        if len(text) <= limit:
            return text.strip()
        fences = re.findall(r"\n *```", f"\n{draft[:-limit]}")  # `^` would be tried at each index
        return ("```\n…" if len(fences) % 2 else "…") + text[-limit:]

    async def _send_draft_or_typing(self) -> None:
        age = time.monotonic() - self._indicator_sent_at
        if self._last_draft and age < DRAFT_INTERVAL_SECONDS:
            return
        text = self._get_draft_tail(MAX_DRAFT_CHARACTERS) if self._has_drafts else ""
        if time.monotonic() - self._last_text_at > 2 * TYPING_INTERVAL_SECONDS:
            text = ""  # a draft that is kept alive blocks Send on Android
        if age < TYPING_INTERVAL_SECONDS and text in (self._last_draft, ""):
            return
        if text:
            try:
                self._has_drafts = await self.channel.send_draft(
                    self.address, self.turn.prompt.id, text
                )
            except RejectedError:
                self._has_drafts = False
        else:
            await self.channel.send_typing_indicator(self.address)
        self._last_draft, self._indicator_sent_at = text, time.monotonic()

    def _is_message_due(self) -> bool:
        if self._is_guest_chat:
            return False
        if not self._has_drafts and self._first_text_at:
            return time.monotonic() - self._first_text_at >= TEXT_DELAY_SECONDS
        if self._steps.step_count or self._steps.has_tasks or self._notes:
            return self._active_seconds >= STEPS_DELAY_SECONDS
        return self._active_seconds >= NO_OUTPUT_DELAY_SECONDS and not self._first_text_at

    async def _show_progress(self, is_waiting: bool) -> None:
        if self._is_message_rejected or self.turn.ended.is_set():
            return
        conversation = conversations.get_conversation(self.db, self.turn.conversation.id)
        body = self._steps.render_blocks(conversation.session, mirror=conversation.mirror)
        body.append(_quote_notes(self._notes))
        body.append(
            Markdown("" if self._has_drafts else self._get_draft_tail(MAX_MESSAGE_CHARACTERS))
        )
        state = Markdown("**Waiting for a card**" if is_waiting else "**Working**")
        is_fresh = is_waiting or time.monotonic() - self._rendered_at < ELAPSED_REFRESH_SECONDS
        if [state, *body] == self._rendered_blocks and is_fresh:
            return
        label = Markdown(turn_results.format_heading(self.db, conversation))
        header = (
            t"{label}{state}" if is_waiting else t"{label}{state} · {self._format_statistics()}"
        )
        buttons = [] if is_waiting else [[Button("Stop", f"/stop {conversation.id}")]]
        outgoing = Outgoing(join_markdown("\n\n", [header, *body]), buttons, silent=True)
        existing_message_id = self._message.message if self._message else None
        try:
            message_id = await self.channel.send_live_update(
                self.address, outgoing, existing_message_id
            )
        except RejectedError:  # for example, the user deleted the message; do not repost it
            self._is_message_rejected = True
            return
        if message_id:
            self._rendered_blocks, self._rendered_at = [state, *body], time.monotonic()
        if message_id and not self._message:
            self._message = progress.ProgressMessageRef(self.address, message_id)
            self._indicator_sent_at -= TYPING_INTERVAL_SECONDS
            await self.turn.bridge.commit_with_retry(
                partial(progress.add_message, self.db, self._message)
            )

    def _format_statistics(self) -> str:
        elapsed = clock.format_duration(time.time() - self.turn.started)
        return (
            f"{format_count(self._steps.step_count, 'step')} · {elapsed}"
            if self._steps.step_count
            else elapsed
        )

    async def _finalize_message(self, progress_message: progress.ProgressMessageRef) -> None:
        """Replace the message with a summary and notes, or delete it if the turn had no steps."""
        result, state = self.turn.result, inbox.get_prompt_state(self.db, self.turn.prompt.id)
        outcome = {"done": "Done", "dropped": "Stopped"}.get(state or "dropped", "Paused")
        if state == "done" and result and result.error_text:
            outcome = "Failed"
        notes = turn_results.partition_notes(result.texts)[1] if result and state == "done" else []
        quoted_notes = _quote_notes(notes[-MAX_FINAL_NOTES:])
        summary = format_markdown(t"_{outcome} · {self._format_statistics()}_\n\n{quoted_notes}")
        outgoing = Outgoing(summary.strip(), silent=True)
        for _ in range(200):  # after that, `delete_stale_messages` handles it at startup
            await anyio.sleep(POLL_INTERVAL_SECONDS)  # let the answer be delivered first
            with suppress(TransientError):
                with suppress(RejectedError):
                    if not self._steps.step_count:
                        await self.channel.delete_message(self.address, progress_message.message)
                    elif not await self.channel.send_live_update(
                        self.address, outgoing, progress_message.message
                    ):
                        continue
                await self.turn.bridge.commit_with_retry(
                    partial(progress.delete_message, self.db, progress_message)
                )
                return


def _quote_notes(notes: Iterable[str]) -> Markdown:
    limit = turn_results.MAX_NOTE_CHARACTERS
    excerpts = (
        Markdown(truncate_text(redact_secrets(note[: limit + REDACTION_MARGIN_CHARACTERS]), limit))
        for note in notes
    )
    return join_markdown("\n", (t"> {excerpt}" for excerpt in excerpts))
