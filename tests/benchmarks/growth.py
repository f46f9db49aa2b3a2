"""Times what a user waits for, and the daily jobs, on an empty home and after ten years."""

import random
import time
from functools import partial

import anyio

from bridge.operations import backup
from config.address import Address
from stores import conversations, search
from tests.benchmarks.briefing import DAY_SECONDS, fill_history
from tests.benchmarks.features import (
    CHAT_INTERVAL_SECONDS,
    log_in_to_dashboard,
    run_command,
    send_command,
)
from tests.benchmarks.stalls import (
    measure_operations,
    print_comparison,
    run_monitored_turnbridge,
)
from tests.bridge.web.dashboard_client import find_free_port
from tests.harness import OWNER_ID

DAY_COUNT = 3650
DAILY_REQUEST_COUNT, DAILY_AUDIT_COUNT = 60, 100
VECTOR_BYTES, BINARY_VECTOR_BYTES = 768, 52  # of a model with 384 dimensions


def index_journal(db):
    """Index all entries in bulk, with random vectors. The bridge would take minutes."""
    search.index_new_entries(db)
    db.execute_write(
        """INSERT INTO search (rowid, words, tags)
           SELECT id, text, (SELECT tags FROM search LIMIT 1) || iif(source = 'note', ' note', '')
           FROM journal WHERE id > (SELECT max(id) FROM vectors)"""
    )
    db.execute_write(
        """INSERT OR REPLACE INTO vectors
           SELECT id, owner, conversation, 1, at, randomblob(?), randomblob(?) FROM journal""",
        *(BINARY_VECTOR_BYTES, VECTOR_BYTES),
    )


def fill_usage_and_audit(db, chat):
    rng, now = random.Random(1), time.time()

    def iterate_times(daily_count):
        row_count = DAY_COUNT * daily_count
        return (now - age * DAY_SECONDS / daily_count for age in range(row_count, 0, -1))

    db.connection.executemany(
        f"""INSERT INTO spending (at, conversation, project, unattended, model, input_tokens,
                cached_tokens, output_tokens, cost, chat, owner, user_name)
            VALUES (?, {chat.id}, ?, 0, ?, 500, 20000, 800, 0.05, '{chat.address}', 'me', 'me')""",
        (
            (at, str(chat.project), rng.choice(("opus", "sonnet", "haiku")))
            for at in iterate_times(DAILY_REQUEST_COUNT)
        ),
    )
    db.connection.executemany(
        f"""INSERT INTO audit (at, event, actor, owner, conversation, call_id, tool, input)
            VALUES (?, 'ran', 'Ana', 'me', {chat.id}, hex(randomblob(12)), 'Bash', ?)""",
        (
            (at, f'{{"command": "pytest -q tests/test_{rng.randrange(1000)}.py"}}')
            for at in iterate_times(DAILY_AUDIT_COUNT)
        ),
    )


def prepare_harness(harness, has_history):
    harness.environment["TURNBRIDGE_WEB_PORT"] = str(find_free_port())
    db, address = harness.db, Address.parse(str(OWNER_ID))
    chat = conversations.switch_project(db, address, "owner:me", "me", harness.project)
    if has_history:
        with db.open_transaction():
            fill_history(db, chat, DAY_COUNT)
            index_journal(db)
            fill_usage_and_audit(db, chat)
        db.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


async def measure_daily_copy(home):
    cpu_started = time.process_time()
    await anyio.to_thread.run_sync(backup.ensure_daily_copy, home)
    return time.process_time() - cpu_started


async def measure_home(has_history):
    """Return each operation's duration and longest stall, and the database's size in bytes."""
    async with run_monitored_turnbridge(partial(prepare_harness, has_history=has_history)) as bot:
        harness = bot.harness
        await bot.stop_process()
        started = time.perf_counter()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(bot.start_process)
            await bot.time_ping()
            startup_seconds = time.perf_counter() - started
        results = {"From starting `run` to an answer": (startup_seconds, None)}
        dashboard = await log_in_to_dashboard(harness)
        commands = (
            "/status",
            "/usage 90",
            "/recall the release",
            "/memories",
            "/projects",
            "/tasks",
            "/remember The staging server is in Frankfurt",
        )
        chat_operations = {"A message": bot.time_ping} | {
            f"`{text}`": partial(send_command, harness, text) for text in commands
        }
        paths = ("/", "/conversations", "/conversations/1", "/conversations?q=middlemarch")
        paths += ("/usage", "/audit", "/memory", "/tasks")
        other_operations = {
            f"Dashboard: `{path}`": partial(dashboard.get_text, path) for path in paths
        } | {
            f"`turnbridge {name}`": partial(run_command, harness, name)
            for name in ("status", "cleanup")
        }
        results |= await measure_operations(harness, chat_operations, CHAT_INTERVAL_SECONDS)
        results |= await measure_operations(harness, other_operations)
        results["The daily copy: CPU time"] = (await measure_daily_copy(harness.home), None)
        return results, harness.home.database.stat().st_size


async def benchmark_growth(_peers_directory):
    (empty, _), (full, size_bytes) = await measure_home(False), await measure_home(True)
    print_comparison(("Measure", "Empty", f"Ten years ({size_bytes / 1e6:,.0f} MB)"), empty, full)
