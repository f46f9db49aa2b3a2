"""Watchers. A row changes only when a check's result does, so it has no time of the next check."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from config.address import Address
from stores.database import Database
from stores.row_filter import ALL_ROWS, RowFilter

WatcherState = Literal["active", "paused", "ended"]
# What ends a watcher before its time is up. `present` and `absent` refer to its `end_text`.
EndCondition = Literal["none", "change", "present", "absent"]


@dataclass(frozen=True, kw_only=True)
class WatcherDefinition:
    """What the owner approved. It is never updated."""

    owner: str
    name: str
    address: Address
    session_scope: str
    project: Path
    command: str  # empty if it has a `url`
    url: str
    selector: str  # CSS, for the part of the page to compare
    hosts: list[str]  # each as `host` or `host:port`
    is_outside: bool  # of the sandbox
    interval_seconds: float
    duration_seconds: float
    end_condition: EndCondition
    end_text: str
    prompt: str  # for Claude, after a change
    message: str  # sent in place of a turn


@dataclass(frozen=True, kw_only=True)
class Watcher(WatcherDefinition):
    id: int
    script_digest: str  # of the files that its command executes, when it was approved
    expires: float  # once it has ended: when it did
    state: WatcherState
    revision: int  # incremented to request a check
    output: str  # the first or the last reported one, redacted
    output_digest: str  # of that output before redaction; empty until a check has succeeded
    change_times: list[float]  # of the latest reported changes
    is_flapping: bool
    failure_count: int  # consecutive
    failing_since: float
    failure_notice_time: float
    flap_notice_time: float
    error: str  # of the last check


def add_watcher(db: Database, definition: WatcherDefinition, **columns: object) -> Watcher:
    values = {field.name: getattr(definition, field.name) for field in fields(WatcherDefinition)}
    return db.fetch_by_id(Watcher, "watchers", db.insert_row("watchers", **values, **columns))


def find_watcher(db: Database, watcher_id: int) -> Watcher | None:
    return db.fetch_one(Watcher, "SELECT * FROM watchers WHERE id = ?", watcher_id)


def find_watcher_by_name(db: Database, owner: str, name: str) -> Watcher | None:
    return db.fetch_one(Watcher, "SELECT * FROM watchers WHERE owner = ? AND name = ?", owner, name)


def list_watchers(db: Database) -> list[Watcher]:
    return list(iterate_watchers(db))


def iterate_watchers(db: Database, row_filter: RowFilter = ALL_ROWS) -> Iterator[Watcher]:
    """Yield those that have not ended. Their `output`, which can be large, is left empty."""
    names = ", ".join(field.name for field in fields(Watcher) if field.name != "output")
    condition, arguments = row_filter.condition
    sql = f"""SELECT {names}, '' AS output FROM watchers
              WHERE state != 'ended' AND {condition} ORDER BY id"""
    return db.iterate_rows(Watcher, sql, *arguments)


def count_watchers(db: Database, owner: str) -> int:
    sql = "SELECT count(*) FROM watchers WHERE owner = ? AND state != 'ended'"
    return int(db.fetch_value(sql, owner))


def get_active_revisions(db: Database) -> dict[int, int]:
    """Return each active watcher's revision by id. This reads only an index."""
    return dict(db.connection.execute("SELECT id, revision FROM watchers WHERE state = 'active'"))


def update_watcher(db: Database, watcher_id: int, **columns: object) -> None:
    db.update_row("watchers", watcher_id, **columns)


def delete_watcher(db: Database, watcher_id: int) -> None:
    db.execute_write("DELETE FROM watchers WHERE id = ?", watcher_id)


def delete_ended_watchers(db: Database, cutoff: float) -> None:
    db.execute_write("DELETE FROM watchers WHERE state = 'ended' AND expires < ?", cutoff)
