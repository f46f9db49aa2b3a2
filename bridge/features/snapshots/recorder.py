"""Records one conversation's changes, as intervals that have a snapshot at each end.

An interval opens before a call that can write. It closes when the turn ends, waits at a card or
pauses, so what changes between intervals is known to be someone else's work.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio
import structlog

from bridge import protected_paths
from bridge.core.runtime import Bridge
from bridge.domain.conversations import Conversation
from bridge.features.snapshots import capture
from bridge.features.snapshots.comparison import TreeReader, find_root
from bridge.features.snapshots.state import SharedStore, get_store
from bridge.features.snapshots.trees import Directory, Snapshot, SnapshotError
from bridge.git_layout import find_repository
from bridge.registry import Extension
from config import filesystem
from config.filesystem import is_inside
from stores import cards, snapshots
from stores.snapshots import Interval

# A pause ends an interval once it is this long, so rescanning adds at most 5% to a turn.
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS, PAUSE_TO_WALK_RATIO = 1.0, 30.0, 20
log = structlog.get_logger()


@dataclass(frozen=True)
class _Prefetch:
    snapshot: Snapshot
    generation: int
    started: float
    finished: float


class Recorder:
    def __init__(self, bridge: Bridge, conversation_id: int) -> None:
        self._bridge, self._db, self._conversation_id = bridge, bridge.db, conversation_id
        self._store = get_store(bridge)
        self._lock = anyio.Lock(fast_acquire=True)
        self._prefetch: _Prefetch | None = None
        self._roots_by_project: dict[Path, list[str]] = {}
        self._pause_seconds = MIN_PAUSE_SECONDS
        self._last_activity = 0.0
        self._is_watching = self._has_unreported_changes = False
        self._running_call_ids: set[str] = set()
        self._unprompted_call_ids: set[str] = set()  # outside a turn, no event reports their end
        self.interval: Interval | None = None
        self.unsaved_paths: tuple[Path, ...] = ()
        self.reported_failure = ""
        self.is_snapshot_required = False  # the next call was authorized because there was one

    @property
    def is_idle(self) -> bool:
        return not (self.interval or self._lock.locked())

    def start_call(self, call_id: str) -> None:
        is_in_turn = self._conversation_id in self._bridge.turns
        (self._running_call_ids if is_in_turn else self._unprompted_call_ids).add(call_id)

    def end_call(self, call_id: str) -> None:
        if call_id in self._running_call_ids:
            self._running_call_ids.remove(call_id)
            self._last_activity = time.time()

    def end_turn(self) -> None:
        self._running_call_ids.clear()
        self._prefetch = None

    async def prefetch_snapshot(self, project: Path) -> None:
        """Take the snapshot that `open_interval` is about to need. That reports any failure."""
        if self.interval or self._lock.locked() or not (roots := self._update_roots(project)):
            return
        if self._prefetch and self._is_fresh(self._prefetch):
            return
        async with self._lock, self._store.lock_shared():
            with suppress(SnapshotError, OSError):
                started = time.time()
                snapshot = await self._capture_snapshot(roots)
                self._prefetch = _Prefetch(snapshot, self._store.generation, started, time.time())

    async def open_interval(self, project: Path, edited_path: Path | None = None) -> None:
        """Return once the present state of the project, and of `edited_path`, can be restored."""
        async with self._lock, self._store.lock_shared():
            change_set_id = self._get_change_set_id()
            interval, roots = self.interval, self._update_roots(project)
            if (
                not interval
                or not interval.before.keys() >= set(roots)
                or interval.is_uncertain
                or interval.change_set != change_set_id
                or self._has_card_since(self._last_activity, must_be_open=False)
            ):
                await self._replace_interval(change_set_id, roots)
            if edited_path:
                await self._add_edited_path(edited_path)
            self._last_activity = time.time()
        if not self._is_watching:
            self._is_watching = True
            self._bridge.spawn_task(self._watch_interval)

    async def close_interval(self, change_set_id: int | None = None) -> None:
        """Close the open interval, if it is that of `change_set_id` or that is None."""
        async with self._lock, self._store.lock_shared():
            if self.interval and change_set_id in (None, self.interval.change_set):
                await self._close_interval(self.interval)

    def _update_roots(self, project: Path) -> list[str]:
        """Keep earlier roots: a command that breaks the repository can still write to them."""
        roots = {*self._roots_by_project.get(project, ()), *list_roots(project)}
        self._roots_by_project[project] = sorted(
            root for root in roots if not any(is_inside(root, other) for other in roots - {root})
        )
        return self._roots_by_project[project]

    def _get_change_set_id(self) -> int:
        if turn := self._bridge.turns.get(self._conversation_id):
            return snapshots.get_or_add_turn(self._db, self._conversation_id, turn.prompt.id).id
        latest = snapshots.find_latest_change_set(self._db, self._conversation_id)
        if not latest or latest.card:
            latest = snapshots.add_change_set(self._db, self._conversation_id)
        return latest.id

    async def _replace_interval(self, change_set_id: int, roots: list[str]) -> None:
        previous, prefetch, self._prefetch = self.interval, self._prefetch, None
        started = time.time()
        if previous:
            after = await self._capture_snapshot(list({*previous.before, *roots}))
            await end_interval(self._bridge, self._store, previous, after)
            self.interval, before = None, {root: after[root] for root in roots}
        elif prefetch and list(prefetch.snapshot) == roots and self._is_fresh(prefetch):
            before, started = prefetch.snapshot, prefetch.started
        else:
            before = await self._capture_snapshot(roots)
        unsaved_paths = await anyio.to_thread.run_sync(
            capture.list_unsaved_paths, self._store.trees, before
        )
        with self._db.open_transaction():
            interval = snapshots.add_interval(self._db, change_set_id, before, started)
            if self._conversation_id in self._bridge.turns:
                snapshots.update_change_set(self._db, change_set_id, needs_report=True)
        self.interval, self.unsaved_paths = interval, tuple(unsaved_paths)
        await anyio.to_thread.run_sync(self._db.sync_to_disk)

    def _is_fresh(self, prefetch: _Prefetch) -> bool:
        return (
            prefetch.generation == self._store.generation
            and time.time() - prefetch.finished < self._pause_seconds
            and not self._has_card_since(prefetch.started - MIN_PAUSE_SECONDS, must_be_open=False)
        )

    async def _add_edited_path(self, path: Path) -> None:
        """Add a root for a file that is outside the project, or in a rebuildable directory."""
        assert self.interval
        before = self.interval.before

        def find_new_root() -> str | None:
            root = path.resolve()
            if find_root(before, str(root)):
                node = TreeReader(self._store.trees).find_node(before, str(root))
                if not (isinstance(node, Directory) and node.omission):
                    return None
            while not filesystem.path_exists(root.parent):
                root = root.parent
            return None if filesystem.is_directory(root) else str(root)

        if root := await anyio.to_thread.run_sync(find_new_root):
            before = before | await self._store.capture_snapshot([root])
            snapshots.update_interval(self._db, self.interval.id, before=before)
            self.interval = replace(self.interval, before=before)
            await anyio.to_thread.run_sync(self._db.sync_to_disk)

    async def _close_interval(self, interval: Interval) -> None:
        has_background_work = self._has_background_work()
        try:
            after = await self._capture_snapshot(list(interval.before))
        except SnapshotError as error:  # the row stays open, and /undo compares with the present
            log.warning(f"No snapshot after a change: {error}", conversation=self._conversation_id)
            self.interval = None
            snapshots.update_interval(self._db, interval.id, is_uncertain=True)
            return
        has_changes = await end_interval(self._bridge, self._store, interval, after)
        self.interval = None
        self._has_unreported_changes |= bool(has_changes and self._unprompted_call_ids)
        self._unprompted_call_ids.clear()
        if self._has_unreported_changes and not has_background_work:
            self._has_unreported_changes = False
            snapshots.update_change_set(self._db, interval.change_set, needs_report=True)
        if has_background_work:
            self.interval = snapshots.add_interval(
                self._db, interval.change_set, after, time.time(), is_uncertain=True
            )

    async def _watch_interval(self) -> None:
        try:
            while interval := self.interval:
                if (delay_seconds := self._get_close_delay(interval)) > 0:
                    await self._bridge.changed.wait_for_notification(delay_seconds)
                    continue
                async with self._lock, self._store.lock_shared():
                    if self.interval and self._get_close_delay(self.interval) <= 0:
                        await self._close_interval(self.interval)
        finally:
            self._is_watching = False

    def _get_close_delay(self, interval: Interval) -> float:
        if interval.is_uncertain:
            return MAX_PAUSE_SECONDS if self._has_background_work() else 0
        waiting_ids = {
            card.call_id for card in cards.list_open_cards(self._db, self._conversation_id)
        }
        process = self._bridge.pool.processes.get(self._conversation_id)
        unprompted_ids = self._unprompted_call_ids & set(
            process.running_call_ids if process else ()
        )
        if (self._running_call_ids | unprompted_ids) - waiting_ids:
            return self._pause_seconds
        if self._has_card_since(self._last_activity, must_be_open=True):
            return 0
        return self._last_activity + self._pause_seconds - time.time()

    def _has_card_since(self, since: float, *, must_be_open: bool) -> bool:
        return snapshots.has_card_since(self._db, self._conversation_id, since, must_be_open)

    def _has_background_work(self) -> bool:
        process = self._bridge.pool.processes.get(self._conversation_id)
        return bool(process and (process.background_descriptions or process.has_unprompted_work))

    async def _capture_snapshot(self, roots: list[str]) -> Snapshot:
        started = time.monotonic()
        snapshot = await self._store.capture_snapshot(roots)
        pause_seconds = (time.monotonic() - started) * PAUSE_TO_WALK_RATIO
        self._pause_seconds = min(max(pause_seconds, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS)
        return snapshot


@dataclass(frozen=True)
class Recorders(Extension):
    by_conversation: dict[int, Recorder] = field(default_factory=dict)


def get_recorders(bridge: Bridge) -> dict[int, Recorder]:
    [recorders] = bridge.registry.get_all(Recorders)
    return recorders.by_conversation


def get_recorder(bridge: Bridge, conversation: Conversation) -> Recorder:
    recorders = get_recorders(bridge)
    if conversation.id not in recorders:
        recorders[conversation.id] = Recorder(bridge, conversation.id)
    return recorders[conversation.id]


def list_roots(project: Path) -> list[str]:
    """Return the directories that a command in `project` changes: git acts on a whole work tree."""
    if protected_paths.is_home_or_ancestor(project := project.resolve()):
        return []
    if not (repository := find_repository(project)):
        return [str(project)]
    work_tree, common_directory = str(repository.work_tree), str(repository.common_directory)
    return [work_tree] if is_inside(common_directory, work_tree) else [work_tree, common_directory]


async def end_interval(
    bridge: Bridge, store: SharedStore, interval: Interval, after: Snapshot
) -> bool:
    """Store an interval's second snapshot. If nothing changed, delete it and return False."""
    ended, after = time.time(), {root: after[root] for root in interval.before}
    changes = TreeReader(store.trees).iterate_changes(interval.before, after)
    if after != interval.before and await anyio.to_thread.run_sync(any, changes):
        snapshots.update_interval(bridge.db, interval.id, after=after, ended=ended)
        return True
    snapshots.delete_interval(bridge.db, interval.id)
    return False
