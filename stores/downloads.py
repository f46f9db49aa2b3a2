"""Finds the downloads that notes, threads and schedules refer to. Call it in a thread."""

import re
from collections import defaultdict
from collections.abc import Collection
from itertools import chain
from pathlib import Path

from stores.database import Database
from stores.journal import JournalEntry
from stores.memories import IS_NOTE


def list_referenced_files(db: Database, files: Collection[Path]) -> set[Path]:
    """Return those of `files` that a text names, as stored or as its owner sent them.

    The directory is not compared, since a restore changes it. A stored name is unique.
    """
    sql = f"""SELECT owner, text FROM journal INDEXED BY journal_notes WHERE {IS_NOTE}
              UNION ALL SELECT owner, title || ' ' || detail FROM threads
              UNION ALL SELECT owner, text FROM jobs"""
    texts_by_owner: dict[str, list[str]] = defaultdict(list)
    for owner, text in db.connection.execute(sql):
        texts_by_owner[owner].append(str(text).casefold())
    text_by_owner = {owner: "\n".join(texts) for owner, texts in texts_by_owner.items()}
    all_texts = chain(*texts_by_owner.values())  # one search of them all would hold the GIL
    names = {name for text in all_texts for name in re.findall(r"\w[\w.-]*\w", text)}
    sql = "SELECT * FROM journal WHERE path IN (SELECT value FROM json_each(?))"
    for entry in db.fetch_all(JournalEntry, sql, list(map(str, files))):
        sent_name, text = entry.unlabelled_text.casefold(), text_by_owner.get(entry.owner, "")
        if entry.path and sent_name and _contains_name(text, sent_name):
            names.add(entry.path.name)
    # A converted picture has its original's name, and a second suffix.
    return {
        file for file in files if file.name in names or (file.stem in names and "." in file.stem)
    }


def is_file_named(db: Database, file: Path, text: str) -> bool:
    """Return whether `text` names `file`, as stored or as it was sent. It needs no thread."""
    entries = db.fetch_all(JournalEntry, "SELECT * FROM journal WHERE path = ?", file)
    names = [file.name, *(entry.unlabelled_text for entry in entries)]
    return any(name and _contains_name(text.casefold(), name.casefold()) for name in names)


def _contains_name(text: str, name: str) -> bool:
    pattern = rf"(?<![a-z0-9_-]){re.escape(name)}(?![a-z0-9_-])"
    return name in text and bool(re.search(pattern, text))  # `in` is far faster
