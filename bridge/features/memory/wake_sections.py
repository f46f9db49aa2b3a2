"""The threads and the journal, as sections of a built-in wake's context."""

from bridge import clock
from bridge.concurrency import read_in_thread
from bridge.core.context_sections import (
    MAX_SECTION_LINES,
    ContextQuery,
    ContextSection,
    ContextSource,
)
from bridge.core.runtime import Bridge
from bridge.features.memory.threads import describe_timing
from bridge.markup import truncate_text
from stores import recent_entries, threads
from stores.database import Database
from stores.journal import JournalEntry

MAX_SUMMARIES = 20
MAX_SUMMARY_CHARACTERS = 1500
MAX_MESSAGE_CHARACTERS = 300
MAX_LONG_MESSAGES = 10  # the newest long ones get MAX_SUMMARY_CHARACTERS each
MAX_WAKE_ENTRIES = 12
MAX_WAKE_CHARACTERS = 1000
MAX_LINE_CHARACTERS = 2000  # an entry's text, its origin and the hint about `recall`


async def _collect_thread_sections(bridge: Bridge, query: ContextQuery) -> list[ContextSection]:
    """A thread that is not yet due is no activity, so it starts no run."""
    due_lines: list[str] = []
    upcoming_lines: list[str] = []
    undated_lines: list[str] = []
    open_threads = threads.list_open_threads(bridge.db, query.owner)
    for thread in sorted(open_threads, key=lambda each: each.due_date or query.today):
        timing = describe_timing(bridge.db, query.owner, thread)
        line = f"{thread.title} ({timing}): {thread.detail}"
        if not thread.due_date:
            undated_lines.append(line)
        elif thread.due_date <= query.today:
            due_lines.append(line)
        elif thread.due_date <= query.last_upcoming_day and query.kind == "briefing":
            upcoming_lines.append(line)
    return [
        ContextSection("threads that are due", 11, due_lines),
        ContextSection("threads due in the next days", 31, upcoming_lines, is_activity=False),
        ContextSection("open threads with no due date", 35, undated_lines),
    ]


async def _collect_journal_sections(bridge: Bridge, query: ContextQuery) -> list[ContextSection]:
    return await read_in_thread(bridge.home, lambda db: _read_journal_sections(db, query))


def _read_journal_sections(db: Database, query: ContextQuery) -> list[ContextSection]:
    """Scan the period's entries, which can be many thousands. It blocks: call it in a thread."""
    period = recent_entries.Period(query.owner, query.since, list(query.excluded_providers))
    is_activity, limit = query.kind != "sweep", MAX_SECTION_LINES + 1
    summaries = recent_entries.list_summaries(db, period, MAX_SUMMARIES)
    wakes = recent_entries.list_wake_output(db, period, query.title, MAX_WAKE_ENTRIES)
    if query.kind == "review":  # a repeated correction shows only in the exact words
        label, chat = "journal", recent_entries.list_chat_entries(db, period, limit)
    else:
        label, chat = "not in a summary", recent_entries.list_unsummarised(db, period, limit)
    summary_lines = [_format_entry(db, entry, MAX_SUMMARY_CHARACTERS) for entry in summaries]
    wake_lines = [_format_entry(db, entry, MAX_WAKE_CHARACTERS) for entry in wakes]
    chat_lines = _format_messages(db, chat)
    return [
        ContextSection(
            "summaries, newest first", 50, summary_lines, is_activity, MAX_LINE_CHARACTERS
        ),
        ContextSection(f"{label}, newest first", 55, chat_lines, is_activity, MAX_LINE_CHARACTERS),
        # Not activity, or each wake would trigger the next.
        ContextSection(
            "what schedules have sent, newest first", 80, wake_lines, False, MAX_LINE_CHARACTERS
        ),
    ]


def _format_messages(db: Database, entries: list[JournalEntry]) -> list[str]:
    """A forwarded booking often has its date and its code after several lines of greeting."""
    long_ids = [entry.id for entry in entries if len(entry.text) > MAX_MESSAGE_CHARACTERS]
    text_limits = dict.fromkeys(long_ids[:MAX_LONG_MESSAGES], MAX_SUMMARY_CHARACTERS)
    return [
        _format_entry(db, entry, text_limits.get(entry.id, MAX_MESSAGE_CHARACTERS))
        for entry in entries
    ]


def _format_entry(db: Database, entry: JournalEntry, max_text_characters: int) -> str:
    local_time = clock.get_local_time(db, entry.owner, entry.at)
    location = f" in {entry.project.name}" if entry.project else ""
    text = truncate_text(entry.text[: 2 * MAX_SUMMARY_CHARACTERS], max_text_characters)
    if len(entry.text) > max_text_characters:
        text += f" (`recall` #{entry.id} has the rest)"
    return f"{local_time:%a %d %b, %R}{location}, {entry.attribution}: {text}"


THREAD_SOURCE = ContextSource("threads", ("briefing", "sweep"), _collect_thread_sections)
JOURNAL_SOURCE = ContextSource(
    "journal", ("briefing", "sweep", "review"), _collect_journal_sections
)
