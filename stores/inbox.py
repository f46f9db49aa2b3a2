"""The persistent queue of prompts and their states."""

import time

from bridge.domain.prompts import Prompt, PromptState, list_source_states
from config.address import Address
from stores import conversations, journal
from stores.database import Database

IS_UNFINISHED = "state IN ('queued', 'running', 'paused')"


def add_prompt(db: Database, kind: str, conversation_id: int | None, **columns: object) -> Prompt:
    prompt_id = db.insert_row(
        "inbox", kind=kind, conversation=conversation_id, created=time.time(), **columns
    )
    return get_prompt(db, prompt_id)


def requeue_prompt(db: Database, prompt: Prompt) -> None:
    """Enqueue a copy of a finished prompt, which takes over its fragments."""
    columns = {name: getattr(prompt, name) for name in ("text", "data", "sender", "actor", "owner")}
    with db.open_transaction():
        copy = add_prompt(db, prompt.kind, prompt.conversation, **columns)
        sql = "UPDATE inbox SET merged_into = ? WHERE merged_into = ?"
        db.execute_write(sql, copy.id, prompt.id)


def get_prompt(db: Database, prompt_id: int) -> Prompt:
    return db.fetch_by_id(Prompt, "inbox", prompt_id)


def get_prompt_state(db: Database, prompt_id: int) -> PromptState | None:
    sql = "SELECT state FROM inbox WHERE id = ?"
    prompt_state: PromptState | None = db.fetch_value(sql, prompt_id)
    return prompt_state


def is_unfinished(db: Database, prompt_id: int | None) -> bool:
    return bool(db.fetch_value(f"SELECT 1 FROM inbox WHERE id = ? AND {IS_UNFINISHED}", prompt_id))


def find_prompt(db: Database, prompt_id: int) -> Prompt | None:
    return db.fetch_one(Prompt, "SELECT * FROM inbox WHERE id = ?", prompt_id)


def find_prompt_by_ref(db: Database, ref: str) -> Prompt | None:
    return db.fetch_one(Prompt, "SELECT * FROM inbox WHERE ref = ?", ref)


def find_last_started_prompt(db: Database, conversation_id: int) -> Prompt | None:
    sql = "SELECT * FROM inbox WHERE conversation = ? AND uuid IS NOT NULL ORDER BY id DESC LIMIT 1"
    return db.fetch_one(Prompt, sql, conversation_id)


def find_last_request(db: Database, conversation_id: int) -> Prompt | None:
    """Return the newest started prompt that a user sent, or that continues one."""
    sql = """SELECT * FROM inbox WHERE conversation = ? AND uuid NOT NULL AND sender NOT NULL
             ORDER BY id DESC LIMIT 1"""
    return db.fetch_one(Prompt, sql, conversation_id)


def list_fragments(db: Database, prompt_id: int) -> list[Prompt]:
    """Return the prompts that were merged into `prompt_id`."""
    return db.fetch_all(Prompt, "SELECT * FROM inbox WHERE merged_into = ? ORDER BY id", prompt_id)


def list_typed_texts(db: Database, sender: Address, limit: int) -> list[str]:
    """Return the last `limit` messages and commands that `sender` typed, oldest first."""
    sql = """SELECT * FROM inbox WHERE sender = ? AND text != '' AND ref NOT LIKE '%:argument'
        AND json_extract(data, '$.tapped') = 0 ORDER BY id DESC LIMIT ?"""
    return [prompt.text for prompt in reversed(db.fetch_all(Prompt, sql, sender, limit))]


def update_prompt(db: Database, prompt_id: int, **columns: object) -> None:
    db.update_row("inbox", prompt_id, **columns)


def transition_prompt(
    db: Database, prompt_id: int, target_state: PromptState, *, started: float | None = None
) -> bool:
    """Change a prompt's state if `TRANSITIONS` allows it. No other function changes it."""
    sql = """UPDATE inbox SET state = ?, started = coalesce(?, started)
             WHERE id = ? AND state IN (SELECT value FROM json_each(?))"""
    source_states = list_source_states(target_state)
    with db.open_transaction():
        changed = db.execute_write(sql, target_state, started, prompt_id, source_states)
        if changed and target_state == "dropped":
            journal_if_unsent(db, prompt_id)
    return bool(changed)


def journal_if_unsent(db: Database, prompt_id: int) -> None:
    """Journal a finished message that Claude never received, so that the history has it."""
    prompt = get_prompt(db, prompt_id)
    if prompt.kind == "message" and not prompt.uuid:
        conversation = conversations.get_conversation(db, prompt.conversation)
        journal.add_dropped_message(db, conversation, [prompt, *list_fragments(db, prompt_id)])


def list_unfinished_prompts(db: Database, conversation_id: int | None) -> list[Prompt]:
    sql = f"SELECT * FROM inbox WHERE conversation IS ? AND {IS_UNFINISHED} ORDER BY id"
    return db.fetch_all(Prompt, sql, conversation_id)


def list_all_unfinished_prompts(db: Database) -> list[Prompt]:
    sql = f"SELECT * FROM inbox WHERE conversation IS NOT NULL AND {IS_UNFINISHED}"
    return db.fetch_all(Prompt, sql)


def list_queue_heads(db: Database) -> list[Prompt]:
    """Return each conversation's oldest unfinished prompt, unless an open card blocks it.

    A card with a tool and no call is about a command that has already started, and does not block.
    """
    return db.fetch_all(
        Prompt,
        f"""SELECT * FROM inbox WHERE id IN (
                SELECT min(id) FROM inbox WHERE conversation IS NOT NULL AND {IS_UNFINISHED}
                GROUP BY conversation)
            AND NOT EXISTS (
                SELECT 1 FROM cards WHERE prompt = inbox.id AND cards.state = 'open'
                AND (call_id IS NOT NULL OR tool = ''))""",
    )


def delete_prompts_before(db: Database, cutoff: float) -> int:
    return db.execute_write(
        f"""DELETE FROM inbox WHERE created < ? AND NOT {IS_UNFINISHED}
            AND coalesce(merged_into, 0) NOT IN (SELECT id FROM inbox WHERE {IS_UNFINISHED})""",
        cutoff,
    )
