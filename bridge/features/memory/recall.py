"""Memory search: full-text search, fused with vector search if an embedding model is configured."""

import re
from collections import defaultdict

import anyio
import structlog

from bridge import clock, markup
from bridge.concurrency import preload_module, read_in_thread
from bridge.features.memory import embedding
from bridge.markup import Markdown, join_markdown, wrap_untrusted
from config.settings import Settings
from stores import memories, search, vectors
from stores.database import Database
from stores.journal import JournalEntry
from stores.memories import Scope

MAX_QUERY_CHARACTERS = 1000
EMBEDDING_TIMEOUT_SECONDS = 5  # on timeout, fall back to full-text search
RANK_FUSION_CONSTANT = 10  # k in reciprocal rank fusion; a higher value weights top ranks less
log = structlog.get_logger()


async def search_entries(
    db: Database,
    settings: Settings,
    scope: Scope,
    query: str,
    limit: int = 10,
    *,
    only_notes: bool = False,
) -> list[JournalEntry]:
    """Return notes and journal entries by relevance, or by id if `query` is like `#12 #15`."""
    if ids := parse_entry_ids(query):
        return memories.list_entries_by_id(db, scope, ids)[:limit]
    query = query[:MAX_QUERY_CHARACTERS]
    await index_new_entries(db)
    vector_ranking = await _search_by_vector(db, settings, scope, query, only_notes)
    word_ranking = await read_in_thread(
        db.home, lambda db: search.search_any_term(db, scope, query, only_notes=only_notes)
    )
    scores: dict[int, float] = defaultdict(float)
    for ranking in (vector_ranking, word_ranking):
        for rank, entry_id in enumerate(ranking):
            scores[entry_id] += 1 / (RANK_FUSION_CONSTANT + rank)
    distinct_entries: dict[object, JournalEntry] = {}
    for entry in memories.list_entries_by_id(
        db, scope, sorted(scores, key=lambda entry_id: -scores[entry_id])
    ):
        # Files with one name differ, and so do the sender's own words and a third party's.
        key = (entry.text, entry.path, entry.is_third_party)
        if entry.source == "note" or key not in distinct_entries:
            distinct_entries[key] = entry
    return list(distinct_entries.values())[:limit]


async def find_similar_notes(
    db: Database, settings: Settings, scope: Scope, note: JournalEntry
) -> list[JournalEntry]:
    """Return the notes that `note` is most likely to duplicate or contradict."""
    entries = await search_entries(db, settings, scope, note.text, 6, only_notes=True)
    return [entry for entry in entries if entry.id != note.id][:5]


async def index_new_entries(db: Database) -> None:
    while search.index_new_entries(db):
        await anyio.sleep(0.001)


def parse_entry_ids(query: str) -> list[int]:
    is_id_list = re.fullmatch(r"(#[0-9]{1,15}[\s,]*)+", query.strip())
    return [int(number) for number in re.findall("[0-9]+", query)] if is_id_list else []


def format_excerpt(entry: JournalEntry, query: str, limit: int) -> str:
    """Return `entry` as one line of up to `limit` characters, around `query`'s longest match."""
    terms = search.extract_terms(query[:MAX_QUERY_CHARACTERS])
    return markup.format_excerpt(entry.text, terms, limit)


def describe_origin(db: Database, entry: JournalEntry) -> str:
    """Return the kind, author, project and time of `entry`."""
    project_suffix = f" in {entry.project.name}" if entry.project else ""
    return f"{entry.attribution}{project_suffix}, {clock.format_time(db, entry.owner, entry.at)}"


def format_entries(
    db: Database, entries: list[JournalEntry], query: str, excerpt_length: int
) -> Markdown:
    blocks = (
        t"**#{entry.id}** {format_excerpt(entry, query, excerpt_length)}\n"
        t"_{describe_origin(db, entry)}_"
        for entry in entries
    )
    return join_markdown("\n\n", blocks)


def format_tool_result(db: Database, entries: list[JournalEntry], query: str = "") -> str:
    """Return `entries` as untrusted data, one per line, so that no text can forge another entry."""
    excerpt_length = 20_000 // max(1, len(entries)) if parse_entry_ids(query) else 600
    lines = (
        f"#{entry.id} ({describe_origin(db, entry)}{_describe_file(entry)}): "
        f"{format_excerpt(entry, query, excerpt_length)}"
        for entry in entries
    )
    return wrap_untrusted("memory", "\n".join(lines))


def _describe_file(entry: JournalEntry) -> str:
    if not entry.path:
        return ""
    return f", file at {entry.path}" if entry.path.is_file() else ", file deleted"


async def _search_by_vector(
    db: Database, settings: Settings, scope: Scope, query: str, only_notes: bool
) -> list[int]:
    model = embedding.get_configured_model(settings, db.home)
    if not (model and query.strip() and vectors.has_vectors(db, model.model_id)):
        return []
    try:
        await preload_module(f"{__package__}.vector_search")
        from bridge.features.memory import vector_search

        with anyio.fail_after(EMBEDDING_TIMEOUT_SECONDS):
            [query_vector] = await model.embed_texts([query], is_query=True)
        return await read_in_thread(
            db.home,
            lambda db: vector_search.find_nearest_entries(
                db, scope, model, query_vector, only_notes=only_notes
            ),
        )
    except Exception as error:
        log.warning("Vector search failed; using full-text search", error=str(error) or "timeout")
        return []
