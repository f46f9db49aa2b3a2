"""Dashboard routes for an owner's notes, open threads and memory search."""

from functools import partial

from anyio import from_thread

from bridge.features.memory import erasure_execution, erasure_plan, forget_card, notes, recall
from bridge.features.memory.threads import close_open_thread
from bridge.markup import format_excerpt
from bridge.web.routing import (
    RequestContext,
    TemplateValues,
    declare_action,
    declare_page,
    format_outcome,
    require_found,
)
from stores import erasure, memories, search, threads
from stores.memories import Scope

MAX_SEARCH_RESULTS = 30


@declare_page("/memory", "memory")
def load_memory_page(request: RequestContext) -> TemplateValues:
    bridge, scope, query = (
        request.bridge,
        Scope(request.current_user_name),
        request.get_parameter("q"),
    )
    context: TemplateValues = {"query": query, "terms": search.extract_terms(query), "tab": "Notes"}
    context["confirmation"] = _prepare_confirmation(request)
    if query:  # use the bridge's connection, since a search first updates the index
        results = from_thread.run(
            recall.search_entries, bridge.db, bridge.settings, scope, query, MAX_SEARCH_RESULTS
        )
        return context | {"tab": "", "rows": results}
    kind: memories.NoteKind = "replaced" if request.get_parameter("replaced") else "note"
    fetch_notes = partial(memories.list_notes, request.db, scope, kind)
    tab = {"tab": "Replaced"} if kind == "replaced" else {}
    return context | tab | request.paginate_query(fetch_notes, "replaced")


def _prepare_confirmation(request: RequestContext) -> TemplateValues | None:
    """Return the erasure confirmation for the `forget` parameter's entry id, if it exists."""
    scope = Scope(request.current_user_name)
    if not (
        entries := memories.list_entries_by_id(
            request.db, scope, [request.get_int_parameter("forget")]
        )
    ):
        return None
    erasure_id, inventory = from_thread.run(
        erasure_execution.create_draft, request.bridge.db, scope, entries
    )
    return {
        "entry_id": entries[0].id,
        "erasure_id": erasure_id,
        "body": forget_card.describe_inventory(request.db, scope, inventory),
        "choices": forget_card.list_choices(inventory.plan, "Really forget"),
    }


@declare_page("/memory/threads", "memory")
def load_threads_page(request: RequestContext) -> TemplateValues:
    return {"query": "", "tab": "Threads", "confirmation": None} | request.paginate_list(
        threads.list_open_threads(request.db, request.current_user_name)
    )


@declare_action("/memory")
async def save_note(request: RequestContext) -> str:
    scope, text = Scope(request.current_user_name), request.get_parameter("note")
    return format_outcome("Noted", notes.save_note(request.db, scope, text, request.actor).text)


@declare_action("/memory/{id}/forget")
async def erase_entry(request: RequestContext) -> str:
    db, scope, choice = (
        request.db,
        Scope(request.current_user_name),
        request.get_parameter("choice"),
    )
    entries = require_found(
        memories.list_entries_by_id(db, scope, [request.get_int_parameter("id")])
    )
    if not (erasure_id := request.get_int_parameter("erasure")):
        erasure_id = erasure_execution.create_entries_draft(db, scope, entries)
        choice = erasure_plan.CHOICE_FORGET
    draft = require_found(erasure.find_erasure(db, erasure_id))
    require_found(
        draft.owner == request.current_user_name and draft.plan.get("entries") == [entries[0].id]
    )
    report = await forget_card.execute_choice(request.bridge, erasure_id, choice)
    return f"“{format_excerpt(entries[0].text, (), 80)}”: {report}"


@declare_action("/memory/{id}/restore")
async def restore_note(request: RequestContext) -> str:
    scope, note_ids = Scope(request.current_user_name), [request.get_int_parameter("id")]
    [note] = require_found(memories.list_entries_by_id(request.db, scope, note_ids))
    require_found(note.source == "replaced")
    notes.restore_notes(request.db, scope, note_ids)
    return format_outcome("Restored", note.text)


@declare_action("/memory/threads/{id}/close")
async def close_thread(request: RequestContext) -> str:
    thread_id = request.get_int_parameter("id")
    require_found(
        thread_id
        in (
            thread.id for thread in threads.list_open_threads(request.db, request.current_user_name)
        )
    )
    scope = Scope(request.current_user_name)
    thread = close_open_thread(request.db, scope, thread_id, request.actor)
    return format_outcome("Closed", thread.title)
