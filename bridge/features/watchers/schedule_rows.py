"""The watchers' rows in the list of schedules."""

from collections.abc import Iterator
from functools import partial

from bridge.features.wakes.listing import ScheduleRow
from bridge.features.watchers import descriptions
from stores import watchers
from stores.database import Database
from stores.row_filter import RowFilter


def list_rows(db: Database, row_filter: RowFilter) -> Iterator[ScheduleRow]:
    for watcher in watchers.iterate_watchers(db, row_filter):
        is_paused = watcher.state == "paused"
        lines = (
            watcher.command or watcher.url,
            "\nRuns outside the sandbox." if watcher.is_outside else "",
            f"\nPrompt: {watcher.prompt}" if watcher.prompt else "",
            f"\nMessage: {watcher.message}" if watcher.message else "",
            f"\nLast error: {watcher.error}" if watcher.error else "",
        )
        yield ScheduleRow(
            id=watcher.id,
            name=watcher.name,
            label=watcher.name,
            kind="watcher",
            text="\n".join(filter(None, lines)),
            describe_timing=partial(descriptions.describe_timing, db, watcher),
            owner=watcher.owner,
            address=watcher.address,
            session_scope=watcher.session_scope,
            project=watcher.project,
            is_paused=is_paused,
            failure_count=watcher.failure_count,
            actions=("resume", "delete") if is_paused else ("pause", "run", "delete"),
        )
