"""Times a briefing's context on a journal of one year and of ten."""

import random
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from statistics import median

import anyio

from bridge import clock
from bridge.core.prompt_content import build_session_blocks
from bridge.core.runtime import Bridge
from bridge.features import setup_features
from bridge.features.wakes import job_editing, wake_context
from bridge.registry import Registry
from config.address import Address
from config.paths import Home
from config.settings import Settings
from stores import conversations, jobs, projects, summaries, threads
from stores.database import Database
from stores.memories import Scope
from tests.benchmarks.recall import build_vocabulary

DAY_SECONDS = 86400
ROUND_COUNT = 21
# Each day has 5 summarised chats of 10 turns, 5 turns that are not, 4 wakes and a note.
TURN = [("message", "Ana", 80), ("answer", "assistant", 450)]
DAILY_ENTRIES = [
    *[*TURN * 10, ("summary", "assistant", 1000)] * 5,
    *TURN * 5,
    *[("wake", "Sweep", 300)] * 4,
    ("note", "Ana", 80),
]


def fill_history(db, chat, day_count):
    """Add `day_count` days of entries up to now, each with one finished task."""
    now, rng = time.time(), random.Random(1)
    words, weights = build_vocabulary(rng)
    corpus = " ".join(rng.choices(words, cum_weights=weights, k=1_000_000))

    def sample_text(size):
        start = corpus.index(" ", rng.randrange(len(corpus) - 2 * size)) + 1
        return corpus[start : start + size]

    entry_count = day_count * len(DAILY_ENTRIES)
    rows = (
        (
            now - (entry_count - index) * DAY_SECONDS / len(DAILY_ENTRIES),
            source,
            actor,
            sample_text(size),
        )
        for index, (source, actor, size) in enumerate(DAILY_ENTRIES * day_count)
    )
    with db.open_transaction():
        db.connection.executemany(
            f"""INSERT INTO journal (at, owner, conversation, source, actor, text)
                VALUES (?, 'me', {chat.id}, ?, ?, ?)""",
            rows,
        )
        last_summary = db.fetch_value("SELECT max(id) FROM journal WHERE source = 'summary'")
        summaries.set_cursor(db, chat.id, last_summary - 1)
        for day in range(day_count):
            directory = chat.project.with_name(f"task-{day}")
            child = conversations.create_child(
                db, chat, "chat", f"Task {day}", chat.policy, project=directory
            )
            created = now - (day_count - day) * DAY_SECONDS
            conversations.update_conversation(db, child.id, active=created)
            projects.set_worktree_origin(db, directory, chat.project, is_temporary=True)
            location = {"project": chat.project, "directory": directory, "branch": f"task-{day}"}
            state = {"state": "merged", "has_worktree": day >= day_count - 7, "created": created}
            db.insert_row("tasks", conversation=child.id, **location, **state)
    return entry_count


def add_open_items(db, chat):
    """Add 20 threads and 20 reminders, and return the briefing's job."""
    today = clock.get_local_time(db, "me").date()
    for day in range(20):
        threads.add_thread(db, Scope("me"), f"Thread {day}", "", today + timedelta(days=day))
        at = time.time() + (day + 0.5) * DAY_SECONDS
        job_editing.add_job(db, chat, "me", "reminder", f"r{day}", "Call", {"cron": None, "at": at})
    location = {"address": chat.address, "session_scope": chat.session_scope}
    return jobs.add_job(
        db, owner="me", name="briefing", kind="briefing", cron="57 7 * * *", **location
    )


async def measure_cpu_seconds(operation):
    """Return the median CPU time of all threads, and of the event loop's thread."""
    samples = []
    for _ in range(ROUND_COUNT):
        process_start, thread_start = time.process_time(), time.thread_time()
        await operation()
        samples.append((time.process_time() - process_start, time.thread_time() - thread_start))
    return [median(column) for column in zip(*samples, strict=True)]


async def measure_history(directory, year_count):
    registry, project = Registry(), directory / "project"
    setup_features(registry)
    project.mkdir()
    with closing(Database(Home(directory / "home"))) as db:
        bridge = Bridge(Settings(root=project), db, {}, None, registry)
        chat = conversations.switch_project(db, Address.parse("1001"), "owner:me", "me", project)
        entry_count = fill_history(db, chat, 365 * year_count)
        job_id = add_open_items(db, chat).id

        async def build_context():
            sections = await wake_context.collect_context(bridge, jobs.get_job(db, job_id))
            return "\n\n".join(map(str, sections))

        async def build_notes():
            assert build_session_blocks(bridge, chat)

        results = {}
        for name, day_count in (("A briefing's context", 1), ("The same, after 31 days", 31)):
            jobs.update_job(db, job_id, last_run=time.time() - day_count * DAY_SECONDS)
            results[name] = await measure_cpu_seconds(build_context)
        results["A new session's notes"] = await measure_cpu_seconds(build_notes)
        jobs.update_job(db, job_id, last_run=time.time() - DAY_SECONDS)
        return entry_count, len(await build_context()), results


async def benchmark_briefing(_peers_directory):
    columns = []
    for year_count in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            columns.append(await measure_history(Path(directory), year_count))
    entry_counts, character_counts, results = zip(*columns, strict=True)
    print("\n| CPU time (of which on the event loop) | 1 year | 10 years |\n|---|---|---|")
    for name in results[0]:
        cells = (f"{1000 * each[name][0]:.1f} ms ({1000 * each[name][1]:.1f})" for each in results)
        print(f"| {name} | {' | '.join(cells)} |")
    for name, counts in (("Entries", entry_counts), ("Characters of context", character_counts)):
        print(f"| {name} | {counts[0]:,} | {counts[1]:,} |")


if __name__ == "__main__":
    anyio.run(benchmark_briefing, None)
