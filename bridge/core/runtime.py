"""The shared state of a running bridge, and its extension points.

SQLite is the source of truth. One component commits a row, and the others observe it through
`Bridge.watch_changes`, so a restart or a write by another process needs no special handling.
"""

import math
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import anyio
import structlog
from anyio.abc import TaskGroup

from adapters.contract import Channel, compute_backoff_seconds
from bridge.claude.connection import AgentConnection
from bridge.core.malformed_rows import quarantine_malformed_rows
from bridge.domain.calls import ToolCall
from bridge.domain.conversations import Conversation
from bridge.domain.events import Event, Result
from bridge.domain.prompts import Prompt
from bridge.registry import Extension, Registry
from config.address import Address
from config.errors import SettingsError
from config.paths import Home
from config.redaction import redact_secrets
from config.settings import Settings
from stores import failures
from stores.database import Database

MAX_POLL_INTERVAL_SECONDS = 30.0  # timers stop while a laptop sleeps, so no wait is longer
MIN_DEBOUNCE_SECONDS = 0.05  # longer than a warm reply takes
STORAGE_ERRORS = (sqlite3.OperationalError, OSError)
log = structlog.get_logger()


class Signal:
    def __init__(self) -> None:
        self.next_event = anyio.Event()

    def notify_waiters(self) -> None:
        fired, self.next_event = self.next_event, anyio.Event()
        fired.set()

    async def wait_for_notification(self, seconds: float = MAX_POLL_INTERVAL_SECONDS) -> None:
        with anyio.move_on_after(seconds):
            await self.next_event.wait()


class ProcessPool(Protocol):
    """The Claude processes. `pool.Pool` implements and documents it."""

    @property
    def processes(self) -> Mapping[int, AgentConnection]: ...  # by conversation
    @property
    def is_full(self) -> bool: ...
    async def acquire_process(self, conversation: Conversation) -> AgentConnection: ...
    async def drop_process(self, process: AgentConnection) -> None: ...
    def evict_process(self, conversation: int) -> None: ...
    def invalidate_process(self, conversation: int) -> None: ...
    def has_conflict(self, conversation: Conversation) -> bool: ...


@dataclass
class Bridge:
    settings: Settings
    db: Database
    channels: dict[str, Channel]
    tasks: TaskGroup
    registry: Registry
    pool: ProcessPool = field(init=False)
    changed: Signal = field(default_factory=Signal)  # fires on a commit, or the end of a turn
    # Follows `changed` by MIN_DEBOUNCE_SECONDS, so that a commit wakes one timer, not every loop.
    _debounced: Signal = field(default_factory=Signal, init=False)
    turns: dict[int, Turn] = field(default_factory=dict)  # by conversation
    awaited_cards: set[int] = field(default_factory=set)  # cards that a live call is waiting for
    executing_cards: set[int] = field(default_factory=set)  # cards whose call is running
    sending_addresses: set[Address] = field(default_factory=set)  # addresses with a send in flight
    last_contact_times: dict[str, float] = field(default_factory=dict)  # by channel name
    last_group_messages: dict[Address, str] = field(default_factory=dict)
    # Monotonic times, by conversation.
    overflow_refusals: dict[int, float] = field(default_factory=dict)

    @property
    def home(self) -> Home:
        return self.db.home

    def spawn_task[*Arguments](
        self, job: Callable[[*Arguments], Awaitable[object]], *arguments: *Arguments
    ) -> None:
        """Start a task whose exception is logged, and does not stop the bridge."""

        async def run_guarded() -> None:
            try:
                await job(*arguments)
            except Exception:
                log.exception("A task failed.", task=getattr(job, "__qualname__", ""))
                with suppress(*STORAGE_ERRORS):
                    quarantine_malformed_rows(self.db)

        self.tasks.start_soon(run_guarded)

    async def supervise_service(self, part: str, run: Callable[[], Awaitable[object]]) -> None:
        """Call `run` until it returns, with backoff. Only a SettingsError stops the bridge."""
        failure_count = 0
        while True:
            started = time.monotonic()
            try:
                await run()
            except Exception as caught:
                errors = ExceptionGroup("", [caught])
                if errors.subgroup(SettingsError):
                    raise
                has_recovered = time.monotonic() - started > failures.RECOVERY_SECONDS
                failure_count = 1 if has_recovered else failure_count + 1
                await self.recover_from_failure(
                    part, caught, compute_backoff_seconds(failure_count)
                )
            else:
                return

    async def recover_from_failure(
        self, part: str, error: BaseException, retry_delay_seconds: float
    ) -> None:
        """Wait until `part` may try again, after reporting `error` or removing its cause."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        with suppress(*STORAGE_ERRORS):
            if quarantine_malformed_rows(self.db):
                return
        description = redact_secrets(f"{type(error).__name__}: {error}")
        log.error(f"{part} failed, and will be restarted: {description}", exc_info=error)
        with suppress(*STORAGE_ERRORS):
            failures.record_failure(self.db, part, description, retry_delay_seconds)
        await anyio.sleep(retry_delay_seconds)

    async def debounce_changes(self) -> None:
        while True:
            change = self.changed.next_event
            self._debounced.notify_waiters()
            await change.wait()
            await anyio.sleep(MIN_DEBOUNCE_SECONDS)

    async def iterate_changes(
        self, debounce_seconds: float, timeout_seconds: float = MAX_POLL_INTERVAL_SECONDS
    ) -> AsyncIterator[None]:
        """Yield now, and `debounce_seconds` after each change, so as not to delay its reply."""
        while True:
            wait_for_change = self._subscribe_to_change(debounce_seconds)
            yield
            await wait_for_change(timeout_seconds)

    async def watch_changes(
        self, poll: Callable[[], float | None], debounce_seconds: float = 0
    ) -> None:
        """Call `poll` after every change, and when the delay in seconds that it returns ends."""
        failure_count = 0
        while True:
            wait_for_change = self._subscribe_to_change(debounce_seconds)
            try:
                delay, failure_count = poll(), 0
            except Exception as error:
                failure_count += 1
                await self.recover_from_failure(
                    poll.__module__, error, compute_backoff_seconds(failure_count)
                )
                continue
            await wait_for_change(
                min(math.inf if delay is None else delay, MAX_POLL_INTERVAL_SECONDS)
            )

    def _subscribe_to_change(self, debounce_seconds: float) -> Callable[[float], Awaitable[None]]:
        """Return a function that waits, with a timeout, for the first change from now on."""
        change = (self._debounced if debounce_seconds else self.changed).next_event

        async def wait_for_change(timeout_seconds: float) -> None:
            with anyio.move_on_after(timeout_seconds):
                await change.wait()
                if debounce_seconds > MIN_DEBOUNCE_SECONDS:
                    await anyio.sleep(debounce_seconds - MIN_DEBOUNCE_SECONDS)

        return wait_for_change

    async def flush_commits(self) -> None:
        """Flush commits to the disk within a second, off the critical path of any reply."""
        async for _ in self.iterate_changes(0.5, math.inf):
            with suppress(*STORAGE_ERRORS):  # a full disk is reported by the write that it fails
                await anyio.to_thread.run_sync(self.db.sync_to_disk)
                await anyio.to_thread.run_sync(self.db.checkpoint_log)

    async def commit_with_retry[Value](self, write: Callable[[], Value]) -> Value:
        """Commit `write`, and retry for as long as the disk is full or the database is locked."""
        failure_count = 0
        while True:
            try:
                with self.db.open_transaction():
                    return write()
            except STORAGE_ERRORS as error:
                failure_count += 1
                await wait_for_storage(error, failure_count)


class Turn:
    """A running turn's state, as its observers see it. `turn_runner.TurnRunner` runs it."""

    def __init__(self, bridge: Bridge, conversation: Conversation, prompt: Prompt) -> None:
        self.bridge, self.db = bridge, bridge.db
        self.conversation, self.prompt = conversation, prompt
        self.started = time.time()
        self.process: AgentConnection | None = None
        # Claude has received this prompt, so its calls are expected.
        self.in_session = bool(prompt.uuid)
        self.listeners: list[Callable[[Event], None]] = []
        self.ended = anyio.Event()
        self.result: Result | None = None  # set at the end, unless the turn crashed
        self.stop_reason = ""  # Markdown; see `request_stop`

    def request_stop(self, reason: str) -> None:
        """End the turn early, or before it starts, and answer with `reason`."""
        self.stop_reason = reason
        self.bridge.changed.notify_waiters()

    @property
    def is_attended(self) -> bool:
        """Whether a user requested it, and is waiting for the answer."""
        return self.prompt.kind in ("message", "card") and self.conversation.is_chat

    @property
    def is_waiting_for_process(self) -> bool:
        pool = self.bridge.pool
        return pool.is_full and not (self.process or self.conversation.id in pool.processes)

    @property
    def is_awaiting_approval(self) -> bool:
        """Whether one of its calls is blocked in the authorizer on a card."""
        return bool(self.process and self.process.awaiting_approval_count)


@dataclass(frozen=True)
class Service(Extension):
    """Runs for as long as the bridge does, and is restarted if it raises."""

    run: Callable[[Bridge], Awaitable[object]]


@dataclass(frozen=True)
class StartupHook(Extension):
    """Runs once, before any service or channel."""

    run: Callable[[Bridge], object]


@dataclass(frozen=True)
class TurnObserver(Extension):
    """Is called as each turn starts, and may add to its `listeners`."""

    observe: Callable[[Turn], None]


@dataclass(frozen=True)
class CallGuard(Extension):
    """Is awaited before each call is authorized. It returns why Claude must stop, or ""."""

    check: Callable[[Bridge, AgentConnection, ToolCall], Awaitable[str]]


@dataclass(frozen=True)
class WriteHook(Extension):
    """Is awaited before each authorized call that can change files, subagents' calls included."""

    prepare: Callable[[Bridge, Conversation, ToolCall], Awaitable[object]]


async def wait_for_storage(error: Exception, failure_count: int) -> None:
    log.error(f"Database write failed; retrying: {error}", attempt=failure_count)
    await anyio.sleep(compute_backoff_seconds(failure_count))
