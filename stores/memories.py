"""Notes, and the scope that controls access to journal entries."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bridge.domain.conversations import GROUP
from config.address import Address
from stores.database import Database
from stores.journal import JournalEntry

NoteKind = Literal["note", "replaced"]
IS_NOTE = "source IN ('note', 'replaced')"  # must match the partial index for SQLite to use it
_FROM_NOTES = f"FROM journal INDEXED BY journal_notes WHERE {IS_NOTE} AND source = ?"


@dataclass(frozen=True)
class Scope:
    """A filter on memory. `Scope(owner)` selects all of that owner's memory."""

    owner: str
    project: Path | None = None  # excludes the notes of other projects
    group: Address | None = None  # restricts the scope to this private group's entries
    conversation: int | None = None  # in a group, the conversation of new notes and threads

    @property
    def row_filter(self) -> tuple[str, object]:
        """Return an SQL condition on the columns `owner` and `conversation`, and its argument."""
        if not self.group:
            return "owner = ?", self.owner
        group_conversations = (
            f"SELECT id FROM conversations WHERE address = ? AND session_scope = '{GROUP}'"
        )
        return f"conversation IN ({group_conversations})", self.group

    @property
    def entry_filter(self) -> tuple[str, tuple[object, ...]]:
        """Return an SQL condition on the journal, and its arguments. Guests are excluded."""
        condition, argument = self.row_filter
        is_foreign_note = f"{IS_NOTE} AND ifnull(project != ?, 0)"
        return f"{condition} AND NOT guest AND NOT ({is_foreign_note})", (argument, self.project)


def list_entries_by_id(db: Database, scope: Scope, ids: Sequence[int]) -> list[JournalEntry]:
    """Return the entries among `ids` that are in `scope`, in the order of `ids`."""
    condition, arguments = scope.entry_filter
    sql = f"""SELECT journal.* FROM json_each(?) AS requested
              CROSS JOIN journal ON journal.id = requested.value WHERE {condition}"""
    return db.fetch_all(JournalEntry, sql, list(dict.fromkeys(ids)), *arguments)


def list_notes(
    db: Database, scope: Scope, kind: NoteKind = "note", limit: int = -1, offset: int = 0
) -> list[JournalEntry]:
    """Return the notes of `kind` in `scope`, newest first. A negative `limit` means no limit."""
    condition, arguments = scope.entry_filter
    sql = f"SELECT * {_FROM_NOTES} AND {condition} ORDER BY at DESC LIMIT ? OFFSET ?"
    return db.fetch_all(JournalEntry, sql, kind, *arguments, limit, offset)


def count_notes(db: Database, scope: Scope, kind: NoteKind, since: float = 0) -> int:
    condition, arguments = scope.entry_filter
    sql = f"SELECT count(*) {_FROM_NOTES} AND {condition} AND at > ?"
    return int(db.fetch_value(sql, kind, *arguments, since))


def list_notes_containing(db: Database, scope: Scope, text: str) -> list[JournalEntry]:
    """Return the current notes in `scope` that contain `text` in any case, newest first."""
    condition, arguments = scope.entry_filter
    sql = f"SELECT * {_FROM_NOTES} AND {condition} AND instr(casefold(text), ?) ORDER BY at DESC"
    return db.fetch_all(JournalEntry, sql, "note", *arguments, text.casefold())


def list_session_notes(
    db: Database, owner: str, project: Path | None, limit: int
) -> list[JournalEntry]:
    """Return the notes for only `project`, or for all: a user's before Claude's, newest first."""
    sql = """SELECT * FROM journal INDEXED BY journal_session_notes
             WHERE source = 'note' AND owner = ? AND project IS ?
             ORDER BY actor = 'assistant', at DESC LIMIT ?"""
    return db.fetch_all(JournalEntry, sql, owner, project, limit)


def add_note(
    db: Database, scope: Scope, actor: str, text: str, project: Path | None
) -> JournalEntry:
    scope_columns = {"owner": scope.owner, "conversation": scope.conversation, "project": project}
    entry_id = db.insert_row(
        "journal", at=time.time(), source="note", actor=actor, text=text, **scope_columns
    )
    return db.fetch_by_id(JournalEntry, "journal", entry_id)


def set_note_kind(db: Database, note_id: int, kind: NoteKind) -> None:
    db.update_row("journal", note_id, source=kind, at=time.time())
