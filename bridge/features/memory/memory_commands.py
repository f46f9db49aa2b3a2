"""Chat commands for notes, search, erasure and threads."""

import re
from dataclasses import replace

from adapters.contract import Button, arrange_buttons
from bridge.core import intake
from bridge.core.commands import Request, declare_command
from bridge.core.prompt_content import build_content
from bridge.domain.prompts import SharedItem
from bridge.features.memory import erasure_execution, forget_card, notes, recall, threads
from bridge.markup import Markdown, format_count, join_markdown, truncate_text
from config.errors import UserError
from stores import journal, memories, search
from stores.journal import JournalEntry
from stores.memories import Scope
from stores.threads import list_open_threads

PAGE_SIZE = 10
MAX_ERASED_ENTRIES = 20
MAX_EXCERPT_CHARACTERS = 160  # per entry in a list


def _get_scope(request: Request) -> Scope:
    return notes.get_scope(request.conversation, request.user.user_name, all_projects=True)


def _format_entries(
    request: Request,
    entries: list[JournalEntry],
    query: str = "",
    excerpt_length: int = MAX_EXCERPT_CHARACTERS,
) -> Markdown:
    return recall.format_entries(request.db, entries, query, excerpt_length)


def _parse_id_argument(request: Request) -> list[int]:
    if ids := recall.parse_entry_ids(request.argument):
        return ids
    raise UserError("Name it by its number, such as #12.")


@declare_command("remember", "Memory", "[here:] TEXT", forwards_input=True)
async def save_note(request: Request) -> None:
    """Keep a note. With `here:` it holds only in this project."""
    text = re.sub("(?i)^here:", "", request.argument)  # mobile keyboards auto-capitalise
    project = request.conversation.project if text != request.argument else None
    if not text.strip():
        raise UserError("Say what to keep, such as: /remember I take the 08:10 train")
    db, scope = request.db, _get_scope(request)
    for reference in await _store_shared_items(request):
        text += f" ({reference})"
    note = notes.save_note(db, scope, text, request.actor, project=project)
    candidates = await recall.find_similar_notes(db, request.bridge.settings, scope, note)
    similar_notes = [
        candidate for candidate in candidates if _compute_term_overlap(note, candidate) >= 0.4
    ][:3]
    project_suffix = t", for {project.name}" if project else t""
    reply = t"Kept as #{note.id}{project_suffix}."
    if similar_notes:
        reply += t" Does it replace an older note?\n\n{_format_entries(request, similar_notes)}"
    buttons = [
        Button(f"Replace #{candidate.id}", f"/outdated #{candidate.id}")
        for candidate in similar_notes
    ]
    request.send_reply(reply, arrange_buttons(buttons, 3))


async def _store_shared_items(request: Request) -> list[str]:
    """Journal what the command is a caption of, or a reply to. Return a reference to each item.

    A note holds only the references, so third-party text never counts as the owner's own.
    """
    db, conversation, message = request.db, request.conversation, request.message
    prompt = intake.find_stored_prompt(request)
    if not (prompt and (message.attachments or message.quotes)):
        return []
    content = await build_content(request.bridge, conversation, replace(prompt, kind="message"), [])
    file_names = ", ".join(file.name or file.kind for file in message.attachments)
    replied_items = [
        SharedItem("quoted message", quote.text)
        for quote in message.quotes
        if quote.is_from_chat and quote.text != file_names  # a file with no caption has no text
    ]
    references = []
    for item in (*replied_items, *content.shared_items):
        entry_id = journal.add_shared_item(db, conversation, prompt, item)
        # Retention keeps a file whose path is in a note.
        references.append(f"file: {item.path}" if item.path else f"{item.label}: #{entry_id}")
    return references


def _compute_term_overlap(first: JournalEntry, second: JournalEntry) -> float:
    """Return the overlap coefficient of the two entries' search terms, from 0 to 1."""
    first_terms, second_terms = (
        set(search.extract_terms(first.text)),
        set(search.extract_terms(second.text)),
    )
    return len(first_terms & second_terms) / max(1, min(len(first_terms), len(second_terms)))


@declare_command("outdated", None)
def replace_note(request: Request) -> None:
    notes.replace_notes(request.db, _get_scope(request), _parse_id_argument(request))
    request.send_reply(t"Replaced {request.argument}. `/memories replaced` can bring it back.")


@declare_command("reinstate", None)
def restore_note(request: Request) -> None:
    notes.restore_notes(request.db, _get_scope(request), _parse_id_argument(request))
    request.send_reply(t"Restored {request.argument}.")


@declare_command("recall", "Memory", "WORDS|#ID")
async def search_memory(request: Request) -> None:
    """Search your notes and past conversations, or show one entry in full."""
    if not (query := request.argument):
        raise UserError("Say what to look for, such as: /recall train times")
    entries = await recall.search_entries(
        request.db, request.bridge.settings, _get_scope(request), query, 6
    )
    excerpt_length = 10_000 if recall.parse_entry_ids(query) else 2 * MAX_EXCERPT_CHARACTERS
    request.send_reply(
        _format_entries(request, entries, query, excerpt_length)
        or "I found nothing. Try other words."
    )


@declare_command("memories", "Memory", "[replaced]")
def list_notes(request: Request) -> None:
    """List your notes, or those that newer ones have replaced."""
    arguments = request.argument.lower().split()
    kind: memories.NoteKind = "replaced" if "replaced" in arguments else "note"
    db, scope = request.db, _get_scope(request)
    note_count = memories.count_notes(db, scope, kind)
    page_offsets = {
        str(page): offset for page, offset in enumerate(range(0, note_count, PAGE_SIZE), 1)
    }
    offset = page_offsets.get(arguments[-1], 0) if arguments else 0
    page_notes = memories.list_notes(db, scope, kind, PAGE_SIZE, offset)
    if not page_notes:
        empty_reply = "No notes yet. Keep one with /remember, or tell me to remember something."
        return request.reply_in_place(
            empty_reply if kind == "note" else "No note has been replaced."
        )
    buttons = [
        Button(f"Restore #{note.id}", f"/reinstate #{note.id}")
        for note in page_notes
        if kind != "note"
    ]
    for label, target_offset in (("Newer", offset - PAGE_SIZE), ("Older", offset + PAGE_SIZE)):
        if 0 <= target_offset < note_count:
            buttons.append(Button(label, f"/memories {kind} {target_offset // PAGE_SIZE + 1}"))
    heading = format_count(note_count, "note" if kind == "note" else "replaced note")
    if kind == "note" and (replaced_count := memories.count_notes(db, scope, "replaced")):
        buttons.append(Button(f"{replaced_count} replaced", "/memories replaced"))
    return request.reply_in_place(
        t"**{heading}**\n\n{_format_entries(request, page_notes)}", arrange_buttons(buttons, 3)
    )


@declare_command("forget", "Memory", "WORDS|#ID")
async def request_erasure(request: Request) -> None:
    """Delete, for good, the notes and messages that have all of these words. It asks first."""
    if not (query := request.argument):
        raise UserError("Say what to forget, such as: /forget door code, or /forget #12")
    scope = _get_scope(request)
    entries = await erasure_execution.find_matching_entries(
        request.db, scope, query, MAX_ERASED_ENTRIES + 1
    )
    await forget_card.post_card(
        request.db,
        request.conversation,
        scope,
        entries[:MAX_ERASED_ENTRIES],
        "" if recall.parse_entry_ids(query) else query,
        has_more=len(entries) > MAX_ERASED_ENTRIES,
    )


@declare_command("threads", "Memory")
def list_threads(request: Request) -> None:
    """List what is unfinished, and close it."""
    thread_list = list_open_threads(request.db, _get_scope(request))
    lines = [
        t"{number}. **{thread.title}** {truncate_text(thread.detail, 100)} "
        t"_({threads.describe_timing(request.db, request.user.user_name, thread)})_"
        for number, thread in enumerate(thread_list, 1)
    ]
    buttons = [
        Button(f"Close {number}", f"/closethread #{thread.id}")
        for number, thread in enumerate(thread_list, 1)
    ]
    request.reply_in_place(
        join_markdown("\n", lines) or "No thread is open.", arrange_buttons(buttons, 3)
    )


@declare_command("closethread", None)
def close_thread(request: Request) -> None:
    threads.close_open_thread(
        request.db, _get_scope(request), _parse_id_argument(request)[0], request.actor
    )
    list_threads.handler(request)
