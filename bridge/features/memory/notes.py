"""Creation and reversible replacement of notes."""

import time
from collections.abc import Sequence
from pathlib import Path

from bridge.domain.conversations import GROUP, Conversation
from config.errors import UserError
from config.redaction import redact_secrets
from stores import conversations, memories
from stores.database import Database
from stores.journal import JournalEntry
from stores.memories import Scope

CLAUDE_ACTOR = "assistant"
MAX_NOTE_CHARACTERS = 2000
MAX_REPLACEMENTS_PER_DAY = 20  # limits Claude's replacements, in case of prompt injection


def get_scope(conversation: Conversation, owner: str, *, all_projects: bool = False) -> Scope:
    """Return the memory scope that `owner` can access in `conversation`."""
    if conversation.guest:
        raise UserError("There is no memory in this chat.")
    project = None if all_projects else conversation.project
    if conversation.session_scope == GROUP:
        return Scope(owner, project, conversation.address, conversation.id)
    return Scope(owner, project)


def save_note(
    db: Database,
    scope: Scope,
    text: str,
    actor: str,
    *,
    project: Path | None = None,
    replaces: Sequence[int] = (),
) -> JournalEntry:
    """Store `text` as a note and return it. Return the existing note if it is a duplicate."""
    text = redact_secrets(text).strip()
    if not text:
        raise UserError("There is nothing in that note.")
    if len(text) > MAX_NOTE_CHARACTERS:
        raise UserError(
            f"A note holds {MAX_NOTE_CHARACTERS:,} characters at most. Split it, or cut it."
        )
    with db.open_transaction():
        tokens = _tokenize_note(text)
        longest_token = max(tokens, key=len, default="")
        duplicates = (
            existing
            for existing in memories.list_notes_containing(db, scope, longest_token)
            if _tokenize_note(existing.text) == tokens
        )
        note = next(
            (existing for existing in duplicates if existing.project in (None, project)), None
        )
        if outdated_ids := set(replaces) - {note and note.id}:
            _check_replacement_quota(db, scope, len(outdated_ids))
            replace_notes(db, scope, list(outdated_ids))
        if actor != CLAUDE_ACTOR:  # no running session has seen it
            conversations.invalidate_session_context(db, f"owner:{scope.owner}")
        return note or memories.add_note(db, scope, actor, text, project)


def replace_notes(db: Database, scope: Scope, ids: Sequence[int]) -> None:
    """Exclude the notes in `ids` from search. They are retained until restored or erased."""
    _change_note_kind(db, scope, ids, "note", "replaced")


def restore_notes(db: Database, scope: Scope, ids: Sequence[int]) -> None:
    _change_note_kind(db, scope, ids, "replaced", "note")


def _change_note_kind(
    db: Database,
    scope: Scope,
    ids: Sequence[int],
    old_kind: memories.NoteKind,
    new_kind: memories.NoteKind,
) -> None:
    with db.open_transaction():
        matching_ids = {
            entry.id
            for entry in memories.list_entries_by_id(db, scope, ids)
            if entry.source == old_kind
        }
        if missing_ids := set(ids) - matching_ids:
            noun = "note" if old_kind == "note" else "replaced note"
            raise UserError(f"There is no {noun} #{min(missing_ids)}.")
        for note_id in matching_ids:
            memories.set_note_kind(db, note_id, new_kind)


def _check_replacement_quota(db: Database, scope: Scope, additional_count: int) -> None:
    all_projects = Scope(scope.owner, group=scope.group)
    recent_count = memories.count_notes(db, all_projects, "replaced", time.time() - 86400)
    if recent_count + additional_count > MAX_REPLACEMENTS_PER_DAY:
        raise UserError(
            f"Nothing was saved: at most {MAX_REPLACEMENTS_PER_DAY} notes can be "
            f"replaced in a day. "
            "Save it without `replaces`, and use `forget` for the old ones, which asks the owner."
        )


def _tokenize_note(text: str) -> list[str]:
    return text.casefold().rstrip(".。").split()
