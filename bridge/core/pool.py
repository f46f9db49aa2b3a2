"""The pool of Claude processes. They are a cache: any may be dropped between turns."""

import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import structlog

from bridge import processes, system_memory
from bridge.claude import toolbox
from bridge.claude.connection import AgentConnection, LaunchConfig, LaunchOverrides
from bridge.claude.launch import (
    ProcessOptions,
    build_launch_config,
    build_options,
    ensure_project_directory,
)
from bridge.claude.process import Process
from bridge.core import background_work, guest_access, mcp_servers, sandboxing, tools, turn_results
from bridge.core.authorizer import Authorizer
from bridge.core.runtime import MIN_DEBOUNCE_SECONDS, Bridge
from bridge.domain.conversations import Conversation
from bridge.domain.events import BackgroundTasksChanged, Event, Result, ToolEnded, Usage
from bridge.registry import Extension
from config import redaction
from stores import background_tasks, conversation_locks, conversations, spending

MAX_PROCESSES = 12
MAX_IDLE_PROCESSES = 10
IDLE_TIMEOUT_SECONDS = 24 * 3600
log = structlog.get_logger()


@dataclass(frozen=True)
class ClaudeSettings(Extension):
    """Top-level keys of Claude Code's settings, which every process starts with."""

    settings: Mapping[str, Any]


class Pool:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self.processes: dict[int, Process] = {}  # by conversation
        self._last_warmed: tuple[int, LaunchConfig, str | None, float] | None = None

    @property
    def is_full(self) -> bool:
        return len(self.processes) >= MAX_PROCESSES

    async def acquire_process(self, conversation: Conversation) -> Process:
        """Return the conversation's process, and start it if necessary.

        Raises UserError if it cannot start, and BackgroundConflict.
        """
        while True:
            process = self.processes.get(conversation.id)
            launch = self._build_launch_config(conversation)
            if process and not self._is_reusable(process, conversation, launch):
                await self.drop_process(process)
            elif process and self.is_on_old_model(process, conversation):
                if process.background_descriptions:
                    raise background_work.BackgroundConflict(process.background_descriptions)
                # The process is about to report a task's result.
                await self.bridge.changed.wait_for_notification(0.1)
            elif process or not self.is_full:
                process = process or self._start_process(conversation, launch)
                process.last_used_at = time.monotonic()
                await process.wait_until_ready()
                if conversation.guest:
                    guest_access.check_account(self.bridge.db, process.info.account_email)
                if not (process.has_requested_work or process.is_resuming_call):
                    await mcp_servers.wait_for_working_servers(
                        self.bridge.db, conversation, process
                    )
                if process.launch != launch or process.is_outdated:
                    await process.apply_launch_config(launch)
                return process
            else:
                if not any(each.is_marked_for_eviction for each in self.processes.values()):
                    self._evict_excess(len(self._list_evictable()) - 1)
                await self.bridge.changed.wait_for_notification(1)

    async def drop_process(self, process: AgentConnection) -> None:
        await process.close_process()
        if self.processes.get(process.conversation) is process:
            del self.processes[process.conversation]
            self.bridge.changed.notify_waiters()

    def evict_process(self, conversation: int) -> None:
        """Evict a conversation's process as soon as its turn ends."""
        if process := self.processes.get(conversation):
            process.is_marked_for_eviction = True
            self.bridge.changed.notify_waiters()

    def invalidate_process(self, conversation: int) -> None:
        """Replace a conversation's process once its turn and its background tasks have ended."""
        if process := self.processes.get(conversation):
            process.is_outdated = True

    def is_on_old_model(self, process: Process, conversation: Conversation) -> bool:
        """Return whether a change of model needs a new process: a provider's or the default."""
        old, new, providers = (
            process.launch.model,
            conversation.model,
            self.bridge.settings.providers,
        )
        return old != new and (new is None or old in providers or new in providers)

    def has_conflict(self, conversation: Conversation) -> bool:
        """Return whether `acquire_process` would raise BackgroundConflict."""
        process = self.processes.get(conversation.id)
        if not (process and process.background_descriptions):
            return False
        is_reusable = self._is_reusable(
            process, conversation, self._build_launch_config(conversation)
        )
        return is_reusable and self.is_on_old_model(process, conversation)

    async def run_maintenance(self) -> None:
        async for _ in self.bridge.iterate_changes(MIN_DEBOUNCE_SECONDS):
            self._evict_excess(self._get_idle_limit())
            self._prewarm_latest()

    def _get_idle_limit(self) -> int:
        """Under memory pressure, release one process at a time, until only the latest is left."""
        idle_count = len(self._list_evictable())
        if idle_count > 1 and system_memory.is_under_pressure():
            return idle_count - 1
        return MAX_IDLE_PROCESSES

    def _build_launch_config(self, conversation: Conversation) -> LaunchConfig:
        is_sandboxed = bool(sandboxing.find_provider(self.bridge, conversation))
        return build_launch_config(self.bridge.settings, conversation, is_sandboxed=is_sandboxed)

    def _is_reusable(
        self, process: Process, conversation: Conversation, launch: LaunchConfig
    ) -> bool:
        same_session = conversation.session == (None if process.is_new_session else process.session)
        is_current = process.launch == launch and not process.is_outdated
        is_busy = process.has_pending_work or process.has_unprompted_work
        return same_session and (is_current or is_busy) and process.is_usable

    def _list_evictable(self) -> list[Process]:
        """Return the evictable processes (idle, with no background work) in LRU order."""

        def is_evictable(process: Process) -> bool:
            busy = process.is_in_turn or process.conversation in self.bridge.turns
            return (
                bool(process.awaiting_approval_count) or not busy
            ) and not process.has_pending_work

        return sorted(
            filter(is_evictable, self.processes.values()), key=lambda each: each.last_used_at
        )

    def _evict_excess(self, keep: int) -> None:
        latest = [each.id for each in conversations.list_recent_conversations(self.bridge.db, 1)]
        evictable = [
            process for process in self._list_evictable() if not process.is_marked_for_eviction
        ]
        evictable.sort(key=lambda process: process.conversation in latest)
        for index, process in enumerate(evictable):
            is_old = time.monotonic() - process.last_used_at > IDLE_TIMEOUT_SECONDS
            # A child run has one turn.
            is_over = process.launch.budget is not None and not process.awaiting_approval_count
            is_spare = is_over or (is_old and process.conversation not in latest)
            if index < len(evictable) - keep or is_spare:
                self.evict_process(process.conversation)
        for process in self.processes.values():
            if process.has_pending_work:
                conversation = conversations.get_conversation(self.bridge.db, process.conversation)
                process.is_marked_for_eviction |= background_work.is_unpaired(
                    self.bridge.db, conversation
                )
            if process.is_marked_for_eviction and process.conversation not in self.bridge.turns:
                self.bridge.spawn_task(self.drop_process, process)

    def _prewarm_latest(self) -> None:
        for conversation in conversations.list_recent_conversations(self.bridge.db, 1):
            process = self.processes.get(conversation.id)
            if (
                conversation.id in self.bridge.turns
                or conversation.address.channel not in self.bridge.channels
                or conversation_locks.is_in_use(self.bridge.db, conversation.id)
            ):
                return
            launch = self._build_launch_config(conversation)
            if process and not self._is_reusable(process, conversation, launch):
                self.bridge.spawn_task(self.drop_process, process)
            elif not (process or self.is_full):
                launch_key = (conversation.id, launch, conversation.session, conversation.active)
                if launch_key != self._last_warmed:  # do not retry a failed start indefinitely
                    self._last_warmed = launch_key
                    self._start_process(conversation, launch)

    def _start_process(self, conversation: Conversation, launch: LaunchConfig) -> Process:
        bridge = self.bridge
        process = Process(
            conversation.id, launch, conversation.session, processes.get_home_tag(bridge.home)
        )
        process.call_authorizer = authorizer = Authorizer(bridge, process)
        process.on_event = partial(self._dispatch_event, conversation, authorizer)
        process.on_unprompted_result = partial(self._handle_unprompted_result, conversation)
        self.processes[conversation.id] = process

        provider = sandboxing.find_provider(bridge, conversation)

        async def prepare_options(resources: AsyncExitStack) -> ProcessOptions:
            ensure_project_directory(bridge.home, bridge.settings, conversation)
            overrides = LaunchOverrides()
            if provider:
                sandbox = provider.open_sandbox(bridge, conversation)
                authorizer.context.sandbox = await resources.enter_async_context(sandbox)
                overrides = authorizer.context.sandbox.overrides
            variables = mcp_servers.build_wait_environment(bridge.db, conversation)
            settings = dict(overrides.settings)
            for extension in bridge.registry.get_all(ClaudeSettings):
                settings |= extension.settings
            overrides = replace(
                overrides, settings=settings, environment={**overrides.environment, **variables}
            )
            bound_tools = tools.bind_tools(bridge, conversation, is_sandboxed=bool(provider))
            return build_options(
                bridge.db, bridge.settings, conversation, launch, bound_tools, overrides
            )

        async def run_process() -> None:
            async with AsyncExitStack() as resources:
                try:
                    options = await prepare_options(resources)
                except Exception as error:
                    process.abort_start(error)
                else:
                    bridge.spawn_task(toolbox.preload_protocol)  # while claude starts
                    await process.run_until_closed(options)
            authorizer.approvals.abandon_calls()
            if process.unreported_cost:  # it ended with no result, as after /stop on a subagent
                usage = Usage("interrupted work", 0, 0, 0, process.unreported_cost)
                process.unreported_cost = 0
                await bridge.commit_with_retry(
                    partial(spending.record_usage, bridge.db, conversation, usage)
                )
            await self.drop_process(process)
            if process.background_descriptions:
                await bridge.commit_with_retry(
                    partial(background_work.report_interrupted_tasks, bridge.db, conversation.id)
                )

        async def monitor_servers() -> None:
            await process.ready.wait()
            await mcp_servers.monitor_startup(bridge, conversation, process)

        bridge.spawn_task(run_process)
        if launch.has_tools and not launch.guest:
            bridge.spawn_task(monitor_servers)
        return process

    def _dispatch_event(
        self, conversation: Conversation, authorizer: Authorizer, event: Event
    ) -> None:
        if isinstance(event, BackgroundTasksChanged):
            self.bridge.spawn_task(
                self.bridge.commit_with_retry, partial(self._store_tasks, authorizer.process)
            )
        if isinstance(event, ToolEnded):
            authorizer.approvals.record_result(event)
            # The tool may have written a secret.
            redaction.register_project_secrets(conversation.project)
        if turn := self.bridge.turns.get(conversation.id):
            for listener in tuple(turn.listeners):
                listener(event)

    def _store_tasks(self, process: AgentConnection) -> None:
        # /stop has reported them already.
        if not (process.is_marked_for_eviction and process.background_descriptions):
            db = self.bridge.db
            background_tasks.set_descriptions(
                db, process.conversation, list(process.background_descriptions)
            )

    async def _handle_unprompted_result(self, conversation: Conversation, result: Result) -> None:
        await self.bridge.commit_with_retry(
            partial(turn_results.send_unprompted_result, self.bridge, conversation, result)
        )
