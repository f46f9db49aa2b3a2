"""Takes a tool call through its card: posts it, waits for the decision, and uses that once."""

import shlex
import time
from dataclasses import replace
from functools import partial

import anyio

from bridge.core import mcp_servers, turn_results
from bridge.core.cards import card_lifecycle, tool_cards
from bridge.core.cards.question_cards import QuestionPayload
from bridge.core.process_context import DEFER, ProcessContext
from bridge.domain.calls import UNSANDBOXED_TOOL, Authorization, ToolCall
from bridge.domain.cards import Card
from bridge.domain.conversations import Conversation
from bridge.domain.events import ToolEnded
from config import redaction
from config.errors import UserError
from stores import cards, conversations, inbox

APPROVAL_WAIT_SECONDS = 600.0
NOT_RUN = Authorization("halt", "Not run: the owner moved on before deciding. You may ask again.")
POSTPONED = Authorization("halt", "Not run yet: you will be told when an owner has decided.")
ALREADY_STARTED = Authorization(
    "deny", "This call was cut off and may have partly run. Check what it did before any retry."
)
UNANSWERED = Authorization(
    "deny", "The owner has not answered yet. Stop here: you will be told when they decide."
)
GUEST_APPROVAL_NOTICE = "That needs approval, so I have asked an owner."
GROUP_APPROVAL_NOTICE = f"{GUEST_APPROVAL_NOTICE} I'll answer here once it is decided."
MESSAGE_QUEUED_NOTICE = "Your message waits until the card below is decided."


class CallApprovals:
    def __init__(self, context: ProcessContext) -> None:
        self.context, self.process = context, context.process
        self.bridge, self.db = context.bridge, context.db
        self._executing: dict[str, Card] = {}  # the approved calls with no result yet, by call id

    async def post_card(self, call: ToolCall, conversation: Conversation, reason: str) -> Card:
        for veto in self.bridge.registry.get_all(tool_cards.CardVeto):
            if denial := veto.find_denial(self.db, conversation, call, reason):
                self.context.permissions.deny_call(call, denial)
                raise UserError(denial)
        # Wait for the frame reader, so that the text before this call is sent before the card.
        with anyio.move_on_after(0.1):
            while not call.agent and call.call_id not in self.process.running_call_ids:
                await anyio.sleep(0.001)
        redaction.register_project_secrets(conversation.project)
        has_offers = call.tool == "Bash" and not self.context.sandbox
        details = tool_cards.CallContext(
            reason,
            is_sandboxed=bool(self.context.sandbox),
            is_read_only=await mcp_servers.is_read_only(self.process, call),
            offers=await tool_cards.collect_offers(self.bridge, conversation) if has_offers else (),
        )
        turn = self.context.find_turn(call)
        with self.db.open_transaction():
            if turn and not inbox.transition_prompt(self.db, turn.prompt.id, "paused"):
                raise UserError("The owner has stopped this turn.")
            enqueue = partial(
                turn_results.enqueue_output, self.db, conversation, silent=True, urgent=True
            )
            if not call.agent:
                enqueue(self.process.texts, from_claude=True)
            if not (turn or call.agent) and conversation.id in self.bridge.turns:
                enqueue([MESSAGE_QUEUED_NOTICE])
            prompt_id = turn.prompt.id if turn else None
            if conversation.guest and not conversation.is_shared:  # the card goes to another chat
                enqueue([GUEST_APPROVAL_NOTICE])
            elif conversation.guest and not cards.list_cards_by_prompt(self.db, prompt_id or 0):
                enqueue([GROUP_APPROVAL_NOTICE], final=True, prompt=turn.prompt if turn else None)
            card = tool_cards.post_call_card(self.bridge, conversation, call, details, prompt_id)
        if not call.agent:
            self.process.pop_texts()  # only after the commit, which can fail
        return card

    async def await_decision(self, card: Card, call: ToolCall, *, can_defer: bool) -> Authorization:
        """Block until the card is decided, so that a tap needs no new process."""
        process, deadline = self.process, time.monotonic() + APPROVAL_WAIT_SECONDS
        if card.state == "open" and card.prompt:
            inbox.transition_prompt(self.db, card.prompt, "paused")
        turn = self.context.find_turn(call) if can_defer else None
        prompt_id = card.prompt or (turn and turn.prompt.id)
        process.awaiting_approval_count += 1
        self.bridge.awaited_cards.add(card.id)
        self.bridge.changed.notify_waiters()  # notify the pool: this process is now evictable
        try:
            while True:
                card = cards.get_card(self.db, card.id)
                if prompt_id and card.prompt != prompt_id:  # see `card_lifecycle.detach_cards`
                    return POSTPONED
                if card.state != "open":
                    break
                remaining_seconds = deadline - time.monotonic()
                if (
                    process.is_marked_for_eviction
                    or self._blocks_other_users(call)
                    or (remaining_seconds <= 0 and not (can_defer and process.has_pending_work))
                ):
                    return self._stop_waiting(card, can_defer)
                await self.bridge.changed.wait_for_notification(
                    remaining_seconds if remaining_seconds > 0 else 5
                )
            if tool_cards.requires_sandbox(self.bridge, card) and self.context.needs_sandbox(
                call, conversations.get_conversation(self.db, process.conversation)
            ):
                return self.context.restart_in_sandbox(can_defer=can_defer)
            return self._apply_decision(card, call)
        finally:
            process.awaiting_approval_count -= 1
            self.bridge.awaited_cards.discard(card.id)

    def _blocks_other_users(self, call: ToolCall) -> bool:
        """Return whether `call` is a foreground subagent's, in a turn that others wait behind."""
        if not call.agent or any(task.id == call.agent for task in self.process.background_tasks):
            return False
        queue = inbox.list_unfinished_prompts(self.db, self.process.conversation)
        return card_lifecycle.blocks_other_users(queue)

    def _stop_waiting(self, card: Card, can_defer: bool) -> Authorization:
        """Stop waiting in this process. The card stays open."""
        if can_defer:
            return replace(DEFER, resumes=False)
        with self.db.open_transaction():
            inbox.transition_prompt(self.db, card.prompt or 0, "running")
            cards.update_card(self.db, card.id, prompt=None)
        return UNANSWERED

    def _apply_decision(self, card: Card, call: ToolCall) -> Authorization:
        with self.db.open_transaction():
            cards.update_card(self.db, card.id, handled=True)
            is_expected = not card.prompt or inbox.transition_prompt(
                self.db, card.prompt, "running"
            )
            if card.state == "dropped" or not is_expected:
                return replace(NOT_RUN, decision="deny") if call.agent else NOT_RUN
            if card.state != "approved":
                return Authorization("deny", tool_cards.describe_denial(card))
            return ALREADY_STARTED if card.used else self.consume_approval(card, call)

    def consume_approval(self, card: Card, call: ToolCall) -> Authorization:
        """Consume an approval, and commit that before Claude Code receives the authorization."""
        if not self.context.sandbox and tool_cards.requires_sandbox(self.bridge, card):
            cards.update_card(self.db, card.id, used=True, handled=True, executing=True)
            return Authorization("deny", "Not run: it was approved for a sandbox that is now off.")
        with self.db.open_transaction():
            cards.update_card(
                self.db, card.id, used=True, handled=True, executing=card.kind == "call"
            )
            self._executing[call.call_id] = card
            self.bridge.executing_cards.add(card.id)
            as_shown = replace(call, directory=card.directory or call.directory)
            self.context.permissions.audit_authorization(
                as_shown, "allow", card.decided_by or "", "card"
            )
            if card.kind == "plan":
                conversations.update_conversation(
                    self.db, self.process.conversation, planning=False
                )
                self.bridge.pool.invalidate_process(self.process.conversation)
        if card.kind == "question":
            return Authorization(
                "allow",
                input=call.input | {"answers": card.get_payload(QuestionPayload)["answers"]},
            )
        if call.kind == "shell" and (
            card.directory != call.directory or call.tool == UNSANDBOXED_TOOL
        ):
            # Enter the directory that the card showed. A resume resets the shell's.
            command = f"cd {shlex.quote(str(card.directory))} || exit\n{call.input['command']}"
            return Authorization("allow", input=call.input | {"command": command})
        return Authorization("allow", input=call.input if card.kind == "plan" else None)

    def find_unused_approval(self, call: ToolCall, conversation: Conversation) -> Card | None:
        """Find an unused approval for the same input, given after the original call was lost."""

        def normalize_input(tool_input: dict[str, object]) -> dict[str, object]:
            return tool_input | {"description": ""} if call.tool == "Bash" else tool_input

        unused = cards.list_unused_approvals(self.db, conversation.id)
        if conversation.is_shared:  # an approval for one user's request excludes another's turn
            turn = self.bridge.turns.get(conversation.id)
            prompt_id = turn and turn.prompt.id
            unused = [card for card in unused if not card.origin_prompt or card.prompt == prompt_id]
        same = (
            c
            for c in unused
            if (c.tool, normalize_input(c.input)) == (call.tool, normalize_input(call.input))
        )
        return next((card for card in same if card.id not in self.bridge.awaited_cards), None)

    def record_result(self, event: ToolEnded) -> None:
        """Record the end of an approved call. One that a stop interrupted stays unconfirmed."""
        if not (card := self._executing.get(event.call_id)):
            return
        is_cut_off = event.failed and card.prompt and not inbox.is_unfinished(self.db, card.prompt)

        async def record_end() -> None:
            await self.bridge.commit_with_retry(
                partial(cards.update_card, self.db, card.id, executing=bool(is_cut_off))
            )
            self.bridge.executing_cards.discard(card.id)

        del self._executing[event.call_id]
        self.bridge.spawn_task(record_end)

    def abandon_calls(self) -> None:
        """Stop tracking the executing calls: the process has exited, so no result will come."""
        self.bridge.executing_cards -= {card.id for card in self._executing.values()}
        self.bridge.changed.notify_waiters()
