"""The list of schedules in the chat, the terminal and the dashboard, to which a feature adds rows.

Define `list_rows` in the feature's `schedule_rows.py`, which `turnbridge schedule list` imports, so
keep its imports light. Register it in a `ScheduleSource`. Its rows then appear in `/schedules`, the
dashboard and the tool `list_schedules`, and the tool `unschedule` deletes them by name. A user sees
their own rows in a direct chat, and a group sees only its own. A button for a row of your own is
`Button("Stop", f"/job {source.name}:{row.id} delete")`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bridge.core.commands import parse_id
from bridge.domain.conversations import Conversation
from bridge.registry import Extension, Registry
from config.address import Address
from stores import bindings
from stores.database import Database
from stores.row_filter import ALL_ROWS, RowFilter

Action = Literal["pause", "resume", "run", "delete"]
JOB_SOURCE_NAME = "job"
BUILT_IN_KIND = "built in"
ACTION_OUTCOMES: dict[Action, str] = {
    "pause": "Paused",
    "resume": "Resumed",
    "run": "Started",
    "delete": "Deleted",
}


@dataclass(frozen=True, kw_only=True)
class ScheduleRow:
    """One row. All of its text is plain, and is escaped where it is shown."""

    id: int  # unique within its source
    name: str  # as subcommands and tools take it
    label: str  # as messages show it
    kind: str  # a short tag, such as `watcher`
    text: str  # its prompt, message or check
    describe_timing: Callable[[], str]  # such as `every 5 minutes; until 18:00`; called if shown
    owner: str
    address: Address
    session_scope: str
    project: Path | None = None
    list_permissions: Callable[[], Sequence[str]] = tuple  # what it may do with no card
    is_paused: bool = False
    failure_count: int = 0
    find_active_run: Callable[[], int | None] = lambda: None  # its conversation; called if shown
    actions: Sequence[Action] = ("delete",)  # its buttons, in order


@dataclass(frozen=True)
class ScheduleSource(Extension):
    """`name` has up to 8 letters, since it is part of a button's command.

    `list_rows` also runs in a subcommand and in a dashboard thread, so it only reads its database.
    It is a generator, so that the event loop can run other tasks between its rows.
    `apply_action` gets a row's id, an action and the actor's name, after the actor's permission was
    checked. It runs in a transaction, may raise UserError, and may return a sentence for the user.
    A stale button or a typed command can name an action that the row does not list.
    """

    list_rows: Callable[[Database, RowFilter], Iterable[ScheduleRow]]
    apply_action: Callable[[Database, int, Action, str], str | None]


@dataclass(frozen=True)
class ListEntry:
    source: ScheduleSource
    row: ScheduleRow

    @property
    def key(self) -> str:
        """Its id in a button's command or a dashboard URL."""
        prefix = "" if self.source.name == JOB_SOURCE_NAME else f"{self.source.name}:"
        return f"{prefix}{self.row.id}"

    def matches_search(self, search: str) -> bool:
        return search.casefold() in f"{self.row.name} {self.row.label} {self.row.text}".casefold()

    def apply_action(self, db: Database, action: Action, actor: str) -> str:
        with db.open_transaction():
            return self.source.apply_action(db, self.row.id, action, actor) or ""


def parse_action(name: str) -> Action | None:
    return next((action for action in ACTION_OUTCOMES if action == name), None)


def iterate_entries(
    db: Database, sources: Iterable[ScheduleSource], row_filter: RowFilter = ALL_ROWS
) -> Iterator[ListEntry]:
    for source in sources:
        yield from (ListEntry(source, row) for row in source.list_rows(db, row_filter))


def find_entry(db: Database, registry: Registry, key: str) -> ListEntry | None:
    """Return the entry whose `key` this is. The caller checks who may see it."""
    source_name, _, row_id = key.rpartition(":")
    source = registry.find_extension(ScheduleSource, source_name or JOB_SOURCE_NAME)
    if not source:
        return None
    return next(iterate_entries(db, [source], RowFilter(id=parse_id(row_id))), None)


def build_visibility_check(
    db: Database, chat: Conversation, user_name: str
) -> Callable[[ListEntry], bool]:
    """Return a predicate for the user's entries in a direct chat, and the group's in a group."""
    if any(binding.chat == chat.address.chat for binding in bindings.list_bindings(db)):
        return lambda entry: entry.row.owner == user_name
    audience = (chat.address.chat, chat.session_scope)
    return lambda entry: (entry.row.address.chat, entry.row.session_scope) == audience
