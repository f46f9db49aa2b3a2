"""Authorizes one process's tool calls. If it raises, the call does not run.

It never classifies a call as safe. It posts a card, or delegates to Claude Code's permission check,
and posts the same card if that check asks.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

import anyio
import structlog

from bridge.claude.connection import AgentConnection
from bridge.core import classification, session_instructions, tools, turn_results
from bridge.core.call_approvals import ALREADY_STARTED, NOT_RUN, CallApprovals
from bridge.core.classification import ASK, Classification
from bridge.core.process_context import DEFER, ProcessContext
from bridge.core.runtime import Bridge, CallGuard, WriteHook, wait_for_storage
from bridge.domain.calls import Authorization, ToolCall
from bridge.domain.conversations import Conversation
from bridge.markup import format_markdown, truncate_text
from config.errors import UserError
from stores import audit, bindings, cards, conversations

OUTSIDE_NEW_SANDBOX = Classification(
    "always_ask", "It runs outside the sandbox, which starts when Claude's current work has ended."
)
MAX_TRACKED_CALLS = 200
TRANSIENT_SQLITE_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")
log = structlog.get_logger()


class Authorizer:
    def __init__(self, bridge: Bridge, process: AgentConnection) -> None:
        self.bridge, self.db, self.process = bridge, bridge.db, process
        self.context = ProcessContext(bridge, process)
        self.approvals = CallApprovals(self.context)
        # By call id: the call, and whether it is approved.
        self._authorized_calls: dict[str, tuple[ToolCall, bool]] = {}
        self._uses_mcp = self._has_deferred_call = False
        self._agent_locks: dict[str | None, anyio.Lock] = defaultdict(anyio.Lock)  # by agent

    async def authorize_call(self, call: ToolCall) -> Authorization:
        """Handle the PreToolUse hook, which parallel calls reach concurrently.

        They are serialized: only one can be deferred, and an Always rule may cover the next.
        """
        async with self._agent_locks[call.agent]:
            return await self._authorize_and_prepare(self._authorize_call, call)

    async def authorize_permission_request(self, call: ToolCall) -> Authorization:
        """Handle Claude Code's own permission prompt, which cannot be deferred."""
        return await self._authorize_and_prepare(self._authorize_permission_request, call)

    def explain_output(self, call: ToolCall, output: str) -> str:
        """Return context for a sandboxed command's result. The sandbox may be new in this turn."""
        hints = self.context.sandbox.explain_output(call, output) if self.context.sandbox else ""
        conversation = conversations.get_conversation(self.db, self.process.conversation)
        if call.agent or not (
            update := session_instructions.find_update(conversation, self.process)
        ):
            return hints
        session_instructions.record_delivery(self.db, self.process)
        return f"{update}\n{hints}"

    async def _authorize_and_prepare(
        self, authorize: Callable[[ToolCall], Awaitable[Authorization]], call: ToolCall
    ) -> Authorization:
        """Run the write hooks last, since the authorization may have waited at a card."""
        authorization = await self._fail_closed(authorize, call)
        if authorization.is_permitted and call.can_write:
            return await self._fail_closed(partial(self._run_write_hooks, authorization), call)
        return authorization

    async def _fail_closed(
        self, authorize: Callable[[ToolCall], Awaitable[Authorization]], call: ToolCall
    ) -> Authorization:
        """Retry while the database is locked or the disk is full. Deny after any other error."""
        failure_count = 0
        while True:
            try:
                return await authorize(call)
            except UserError as error:
                return Authorization("deny", str(error))
            except Exception as error:
                name = getattr(error, "sqlite_errorname", "")
                if not name.startswith(TRANSIENT_SQLITE_ERRORS):
                    log.exception("A tool call could not be authorized.", tool=call.tool)
                    self.bridge.spawn_task(
                        self.bridge.commit_with_retry, partial(self._report_error, call, error)
                    )
                    return Authorization("deny", "Not run: the bridge failed to check this call.")
                failure_count += 1
                await wait_for_storage(error, failure_count)

    def _report_error(self, call: ToolCall, error: Exception) -> None:
        conversation = conversations.get_conversation(self.db, self.process.conversation)
        cause = "" if conversation.guest else f": {truncate_text(str(error), 200)}"
        line = format_markdown(t"I could not check a {call.tool} call, so it did not run{cause}")
        turn_results.enqueue_output(self.db, conversation, [line], silent=True)

    async def _authorize_call(self, call: ToolCall) -> Authorization:
        turn = self.bridge.turns.get(self.process.conversation)
        self.process.has_requested_work |= bool(turn and turn.in_session)
        if not self.process.has_requested_work:
            return NOT_RUN  # deferred in a turn that has since been stopped
        if (own := self.context.find_turn(call)) and own.prompt.is_internal:
            return Authorization("deny", "Use no tools for this. Answer from what you know.")
        if self._has_deferred_call and not call.agent:
            return DEFER  # parallel to a deferred call: Claude is told to repeat it
        for guard in self.bridge.registry.get_all(CallGuard):
            if reason := await guard.check(self.bridge, self.process, call):
                return Authorization("halt", reason)
        authorization = await self._evaluate_call(call)
        self._has_deferred_call |= authorization.decision == "defer"
        if authorization.is_permitted:
            if self.process.is_resuming_call and not self._authorized_calls:
                self.db.sync_to_disk()  # a resumed call would be offered again after a power cut
            self._authorized_calls[call.call_id] = (call, authorization.decision == "allow")
            if len(self._authorized_calls) > MAX_TRACKED_CALLS:
                del self._authorized_calls[next(iter(self._authorized_calls))]
            return replace(
                authorization,
                input=authorization.input or classification.exclude_secret_files(call),
            )
        return authorization

    async def _run_write_hooks(self, authorization: Authorization, call: ToolCall) -> Authorization:
        conversation = conversations.get_conversation(self.db, self.process.conversation)
        for hook in self.bridge.registry.get_all(WriteHook):
            await hook.prepare(self.bridge, conversation, call)
        return authorization

    async def _authorize_permission_request(self, call: ToolCall) -> Authorization:
        hook_call, approved = self._authorized_calls.get(call.call_id, (call, False))
        # Such as the sandbox asking for a host on a command's behalf.
        if hook_call.tool != call.tool:
            hook_call, approved = call, False
        if approved:
            return Authorization("allow")
        conversation = conversations.get_conversation(self.db, self.process.conversation)
        if approval := self.approvals.find_unused_approval(hook_call, conversation):
            return self.approvals.consume_approval(approval, hook_call)
        if granted := self.context.permissions.apply_grant(hook_call, conversation):
            return granted
        # An attempt that a storage error interrupted may have posted it.
        card = cards.find_card_by_call_id(self.db, hook_call.call_id)
        if not card or card.handled or (card.tool, card.input) != (hook_call.tool, hook_call.input):
            card = await self.approvals.post_card(hook_call, conversation, "")
        return await self.approvals.await_decision(card, hook_call, can_defer=False)

    async def _evaluate_call(self, call: ToolCall) -> Authorization:
        if audit.has_run(self.db, call.call_id):
            return ALREADY_STARTED
        conversation = conversations.get_conversation(self.db, self.process.conversation)
        careful = (
            conversation.mode == "careful"
            or conversation.planning
            or self._may_be_from_member(call)
        )
        own_tool = tools.find_tool(self.bridge.registry, call.tool)
        call_class = await self._classify_call(call, conversation, careful, own_tool)
        if call_class.kind == "denied":
            return self.context.permissions.deny_call(call, call_class.reason)
        if call_class is OUTSIDE_NEW_SANDBOX and not (call.agent or self.process.has_pending_work):
            return self.context.restart_in_sandbox(can_defer=bool(self.context.find_turn(call)))
        self._uses_mcp |= call.kind == "mcp" and not own_tool
        if (card := cards.find_card_by_call_id(self.db, call.call_id)) and card.input == call.input:
            return await self.approvals.await_decision(
                card, call, can_defer=bool(self.context.find_turn(call))
            )
        if call_class.kind == "auto_allowed" or call.input.get(
            "to"
        ) in self._list_addressable_agents(call):
            if call.tool == "EnterPlanMode":
                conversations.set_mode(self.db, conversation.id, "plan")
                self.bridge.pool.invalidate_process(self.process.conversation)  # its mode changed
            return Authorization("allow" if own_tool else "delegate")
        if approval := self.approvals.find_unused_approval(call, conversation):
            return self.approvals.consume_approval(approval, call)
        if not (conversation.guest or call_class is OUTSIDE_NEW_SANDBOX) and (
            permission := await self.context.permissions.authorize_call(
                call, conversation, call_class, careful
            )
        ):
            return permission
        card = await self.approvals.post_card(call, conversation, call_class.reason)
        if card.prompt and not self._has_unrecoverable_state():
            return DEFER
        return await self.approvals.await_decision(card, call, can_defer=bool(card.prompt))

    async def _classify_call(
        self, call: ToolCall, conversation: Conversation, careful: bool, own_tool: tools.Tool | None
    ) -> Classification:
        home = self.bridge.home
        if self.context.sandbox and call.kind == "shell" and not (careful or conversation.guest):
            # The sandbox hides the secret files, so the command's arguments need no analysis.
            call_class = classification.classify_denial(call, conversation, home) or ASK
        else:
            call_class = await classification.classify_call(
                call, conversation, home, careful=careful, own_tool=own_tool
            )
        if call_class.kind == "denied":
            return call_class
        if self.context.sandbox:
            return await self.context.sandbox.classify_call(
                call, conversation, self.process, call_class, careful=careful
            )
        return OUTSIDE_NEW_SANDBOX if self.context.needs_sandbox(call, conversation) else call_class

    def _has_unrecoverable_state(self) -> bool:
        """Return whether deferring, which replaces the process, would lose in-process state."""
        process = self.process
        running = (
            call
            for call, _ in self._authorized_calls.values()
            if call.call_id in process.running_call_ids
        )
        starts_agent = any(call.tool == "Agent" for call in running)
        return bool(
            process.has_pending_work
            or process.awaiting_approval_count
            or self._uses_mcp
            or starts_agent
        )

    def _list_addressable_agents(self, call: ToolCall) -> list[str]:
        return list(self.process.agent_ids) if call.tool == "SendMessage" else []

    def _may_be_from_member(self, call: ToolCall) -> bool:
        if not self.process.launch.guest:
            return False
        # A subagent can outlive the member's turn that started it, and run during an owner's.
        turn = self.context.find_turn(call)
        user = turn and turn.prompt.sender and bindings.find_binding(self.db, turn.prompt.sender)
        return not (user and user.is_owner)
