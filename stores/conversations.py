"""Conversations. Each has one project, one Claude session and one prompt queue."""

import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from bridge.domain.conversations import ContextNote, Conversation
from bridge.domain.run_policy import RunPolicy
from config.address import Address
from stores.database import Database

_INHERITED_COLUMNS = ("mode", "model", "effort", "mirror", "voice")


def get_conversation(db: Database, conversation_id: int) -> Conversation:
    return db.fetch_by_id(Conversation, "conversations", conversation_id)


def find_conversation(db: Database, conversation_id: int) -> Conversation | None:
    return db.fetch_one(Conversation, "SELECT * FROM conversations WHERE id = ?", conversation_id)


def find_current_conversation(
    db: Database, address: Address, session_scope: str
) -> Conversation | None:
    sql = "SELECT * FROM conversations WHERE address = ? AND session_scope = ? AND current"
    return db.fetch_one(Conversation, sql, address, session_scope)


def list_ids_by_address(
    db: Database, address: Address, session_scope: str | None = None
) -> list[int]:
    """Return the ids in ascending order. Each task adds one, so there can be thousands."""
    sql = """SELECT id FROM conversations
             WHERE address = ? AND session_scope = coalesce(?, session_scope) ORDER BY id"""
    return db.fetch_column(sql, address, session_scope)


def list_sibling_chats(db: Database, chat: Conversation, project: Path) -> list[Conversation]:
    """Return the chats in `project` that have the address and session scope of `chat`."""
    sql = """SELECT * FROM conversations INDEXED BY conversations_project
             WHERE project = ? AND address = ? AND session_scope = ? AND kind = 'chat'"""
    return db.fetch_all(Conversation, sql, project, chat.address, chat.session_scope)


def has_session(db: Database, address: Address) -> bool:
    sql = "SELECT 1 FROM conversations WHERE address = ? AND session IS NOT NULL LIMIT 1"
    return bool(db.fetch_value(sql, address))


def list_recent_conversations(db: Database, limit: int) -> list[Conversation]:
    sql = "SELECT * FROM conversations WHERE current ORDER BY active DESC LIMIT ?"
    return db.fetch_all(Conversation, sql, limit)


def create_conversation(
    db: Database,
    address: Address,
    session_scope: str,
    owner: str,
    project: Path,
    **extra_columns: object,
) -> Conversation:
    columns = {
        "address": address,
        "session_scope": session_scope,
        "owner": owner,
        "project": project,
        **extra_columns,
    }
    return get_conversation(db, db.insert_row("conversations", active=time.time(), **columns))


def create_child(
    db: Database,
    parent: Conversation,
    kind: str,
    title: str,
    policy: RunPolicy,
    **overrides: Any,
) -> Conversation:
    """Create a child run in its parent's chat. `policy` comes from `RunPolicy.derive_child`."""
    inherited = {
        name: getattr(parent, name) for name in ("address", "session_scope", "owner", "project")
    }
    return create_conversation(db, **inherited | vars(policy) | overrides, kind=kind, title=title)


def switch_project(
    db: Database,
    address: Address,
    session_scope: str,
    owner: str,
    project: Path,
    *,
    guest: bool = False,
) -> Conversation:
    """Make the conversation of `project` current. The previous one keeps its session and queue."""
    with db.open_transaction():
        if previous := find_current_conversation(db, address, session_scope):
            update_conversation(db, previous.id, current=False)
        target = db.fetch_one(
            Conversation,
            """SELECT * FROM conversations
               WHERE address = ? AND session_scope = ? AND project = ? AND kind = 'chat'
               ORDER BY active DESC""",
            *(address, session_scope, project),
        )
        if not target:
            inherited = (
                {name: getattr(previous, name) for name in _INHERITED_COLUMNS} if previous else {}
            )
            target = create_conversation(
                db, address, session_scope, owner, project, guest=guest, **inherited
            )
        defaults = previous.defaults if previous else {}
        update_conversation(db, target.id, current=True, active=time.time(), defaults=defaults)
    return get_conversation(db, target.id)


def update_conversation(db: Database, conversation_id: int, **columns: object) -> None:
    db.update_row("conversations", conversation_id, **columns)


def set_mode(db: Database, conversation_id: int, mode: str) -> None:
    """Set the mode. `plan` is a separate flag, so that `careful` still applies after planning."""
    if mode == "plan":
        update_conversation(db, conversation_id, planning=True)
        db.execute_write(
            "UPDATE conversations SET mode = 'edits' WHERE id = ? AND mode = 'chat'",
            conversation_id,
        )
    else:
        update_conversation(db, conversation_id, planning=False, mode=mode)


def set_session(db: Database, conversation_id: int, session: str | None, *, turns: int = 0) -> None:
    update_conversation(db, conversation_id, session=session, turns=turns, context_used=0)


def invalidate_session_context(db: Database, session_scope: str) -> None:
    """Make the next prompt of each chat in `session_scope` carry the session context again."""
    sql = (
        "UPDATE conversations SET context_session = NULL WHERE session_scope = ? AND kind = 'chat'"
    )
    db.execute_write(sql, session_scope)


def record_turn(
    db: Database, conversation_id: int, session: str, context_used: int, context_window: int
) -> None:
    db.execute_write(
        """UPDATE conversations SET turns = turns + 1, active = ?,
               context_used = coalesce(nullif(?, 0), context_used),
               context_window = coalesce(nullif(?, 0), context_window)
           WHERE id = ? AND session = ?""",
        *(time.time(), context_used, context_window, conversation_id, session),
    )


def add_context_note(db: Database, conversation_id: int, text: str) -> None:
    db.insert_row("context_notes", conversation=conversation_id, text=text)


def list_context_notes(db: Database, conversation_id: int) -> list[ContextNote]:
    sql = "SELECT id, text FROM context_notes WHERE conversation = ? ORDER BY id"
    return db.fetch_all(ContextNote, sql, conversation_id)


def delete_context_notes(db: Database, notes: list[ContextNote]) -> None:
    for note in notes:
        db.execute_write("DELETE FROM context_notes WHERE id = ?", note.id)


def migrate_chat_address(db: Database, old_address: Address, new_address: Address) -> None:
    """Replace `old_address` with `new_address` in every table, including its topics' addresses."""
    columns = db.fetch_column(
        """SELECT t.name || ' ' || c.name FROM sqlite_master t, pragma_table_info(t.name) c
           WHERE t.type = 'table' AND c.name IN ('address', 'chat')"""
    )
    with db.open_transaction():
        for table, column in map(str.split, columns):
            db.execute_write(
                f"""UPDATE OR IGNORE {table} SET {column} = ? || substr({column}, length(?) + 1)
                    WHERE instr({column} || ':', ? || ':') = 1""",
                *(new_address, old_address, old_address),
            )


def list_ids_by_model(db: Database, models: Collection[str]) -> set[int]:
    sql = "SELECT id FROM conversations WHERE model IN (SELECT value FROM json_each(?))"
    return set(db.fetch_column(sql, list(models)))
