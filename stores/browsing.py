"""Paginated queries over the data that an owner may read: their own, their groups' and guests'."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.domain.conversations import GROUP, Conversation
from config.address import Address
from stores import audit, journal
from stores.database import Database

_IS_SHARED = f"""(conversations.guest OR conversations.session_scope = '{GROUP}'
    AND conversations.address IN (SELECT address FROM group_owners WHERE owner = ?1))"""
_IS_VISIBLE = f"(conversations.owner = ?1 OR {_IS_SHARED})"
_SELECT_VISIBLE_AUDIT = f"""SELECT audit.* FROM audit
    LEFT JOIN conversations ON conversations.id = conversation
    WHERE (coalesce(audit.owner, ?1) = ?1 OR grantor = ?1 OR {_IS_SHARED})"""
_IS_IN_HISTORY = f"conversation = ?1 AND source NOT IN {journal.INTERNAL_SOURCES}"


@dataclass(frozen=True)
class ConversationPreview(Conversation):
    last_words: str | None


def find_conversation(db: Database, owner: str, conversation_id: int) -> Conversation | None:
    sql = f"SELECT * FROM conversations WHERE {_IS_VISIBLE} AND id = ?2"
    return db.fetch_one(Conversation, sql, owner, conversation_id)


def list_conversations(
    db: Database, owner: str, child_runs: bool, limit: int, offset: int
) -> list[ConversationPreview]:
    """Return a page of chats, or of child runs if `child_runs`, most recently active first."""
    return db.fetch_all(
        ConversationPreview,
        f"""SELECT *, (SELECT substr(text, 1, 400) FROM journal WHERE conversation = page.id
                       AND source NOT IN {journal.INTERNAL_SOURCES}
                       ORDER BY id DESC LIMIT 1) AS last_words
            FROM (SELECT * FROM conversations WHERE {_IS_VISIBLE} AND (kind != 'chat') = ?2
                  ORDER BY active DESC LIMIT ?3 OFFSET ?4) AS page""",
        *(owner, child_runs, limit, offset),
    )


def can_read_chat(db: Database, owner: str, address: Address) -> bool:
    sql = f"""SELECT 1 FROM bindings WHERE user_name = ?1 AND chat = ?3
              UNION ALL SELECT 1 FROM conversations WHERE address = ?2 AND {_IS_VISIBLE} LIMIT 1"""
    return bool(db.fetch_value(sql, owner, address, address.chat))


def list_entries_until(
    db: Database, conversation_id: int, last_id: int, limit: int
) -> list[journal.JournalEntry]:
    """Return the newest `limit` history entries up to `last_id` inclusive, oldest first."""
    sql = f"SELECT * FROM journal WHERE {_IS_IN_HISTORY} AND id <= ?2 ORDER BY id DESC LIMIT ?3"
    return db.fetch_all(journal.JournalEntry, sql, conversation_id, last_id, limit)[::-1]


def list_entries_from(
    db: Database, conversation_id: int, first_id: int, limit: int
) -> list[journal.JournalEntry]:
    sql = f"SELECT * FROM journal WHERE {_IS_IN_HISTORY} AND id >= ?2 ORDER BY id LIMIT ?3"
    return db.fetch_all(journal.JournalEntry, sql, conversation_id, first_id, limit)


def search_entries(
    db: Database, owner: str, terms: Sequence[str], limit: int, offset: int
) -> list[journal.JournalEntry]:
    """Return a page of the history entries that contain all `terms`, newest first.

    This is a scan, since the full-text index omits guests and is scoped to one owner's memory.
    """
    conditions, patterns = zip(*map(_build_term_condition, terms), strict=True)
    matches_terms = " AND ".join(each.format(index + 4) for index, each in enumerate(conditions))
    return db.fetch_all(
        journal.JournalEntry,
        f"""SELECT * FROM journal WHERE {matches_terms} AND source NOT IN {journal.INTERNAL_SOURCES}
                AND +conversation IN (SELECT id FROM conversations WHERE {_IS_VISIBLE})
            ORDER BY id DESC LIMIT ?2 OFFSET ?3""",
        *(owner, limit, offset, *patterns),
    )


def _build_term_condition(term: str) -> tuple[str, str]:
    """Return SQL that finds `term` in either case, with `{}` for its argument's number, and that.

    LIKE is ten times faster than a GLOB with sets, but it folds only the case of ASCII.
    """
    term = term.replace("\0", "")
    if all(character.isascii() or character.lower() == character.upper() for character in term):
        return "text LIKE ?{} ESCAPE '!'", f"%{re.sub('[!%_]', r'!\g<0>', term)}%"
    return "text GLOB ?{}", _build_glob_pattern(term)


def _build_glob_pattern(term: str) -> str:
    parts = []
    for character in term:
        cases = {
            case for case in (character, character.lower(), character.upper()) if len(case) == 1
        }
        is_literal = len(cases) == 1 and character not in "*?["
        parts.append(character if is_literal else f"[{''.join(cases)}]")
    return f"*{''.join(parts)}*"


def find_journal_entry(
    db: Database, conversation_id: int, entry_id: int
) -> journal.JournalEntry | None:
    sql = f"SELECT * FROM journal WHERE {_IS_IN_HISTORY} AND id = ?2"
    return db.fetch_one(journal.JournalEntry, sql, conversation_id, entry_id)


def list_audit_entries(db: Database, owner: str, limit: int, offset: int) -> list[audit.AuditEntry]:
    """Return a page of the entries that `owner` may read, newest first."""
    sql = f"{_SELECT_VISIBLE_AUDIT} ORDER BY audit.id DESC LIMIT ?2 OFFSET ?3"
    return db.fetch_all(audit.AuditEntry, sql, owner, limit, offset)


def find_audit_entry(db: Database, owner: str, entry_id: int) -> audit.AuditEntry | None:
    return db.fetch_one(
        audit.AuditEntry, f"{_SELECT_VISIBLE_AUDIT} AND audit.id = ?2", owner, entry_id
    )
