"""Background jobs of the memory feature. They never block a reply, and failed jobs are retried."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio
import structlog

from bridge.concurrency import preload_module
from bridge.core.runtime import Bridge
from bridge.features.memory import (
    embedding,
    erasure_execution,
    files,
    recall,
    session_erasure,
    summaries,
)
from stores import vectors

DEBOUNCE_SECONDS = 2.0  # delay between a database change and the next job run
MAX_POLL_INTERVAL_SECONDS = 300.0
INITIAL_RETRY_DELAY_SECONDS = 10.0
EMBEDDING_BATCH_SIZE = 16
log = structlog.get_logger()


async def run_background_jobs(bridge: Bridge) -> None:
    db = bridge.db
    jobs: dict[str, Callable[[], Awaitable[None]]] = {
        "index the journal": partial(recall.index_new_entries, db),
        "embed the journal": partial(_embed_pending_entries, bridge),
        "erase database rows": partial(erasure_execution.erase_database_content, db),
        "delete files pending erasure": partial(erasure_execution.delete_files, db),
        "delete sessions pending erasure": partial(session_erasure.delete_pending_sessions, bridge),
        "start summary runs": partial(summaries.start_due_summaries, bridge),
        "snapshot Claude's memory files": partial(files.snapshot_changed_files, db, {}),
    }
    async with anyio.create_task_group() as task_group:
        for name, run_job in jobs.items():
            task_group.start_soon(_run_job_loop, bridge, name, run_job)


async def _run_job_loop(bridge: Bridge, name: str, run_job: Callable[[], Awaitable[None]]) -> None:
    await anyio.sleep(DEBOUNCE_SECONDS)  # keeps the first run from competing with startup
    async for _ in bridge.iterate_changes(DEBOUNCE_SECONDS, MAX_POLL_INTERVAL_SECONDS):
        await _retry_job(name, run_job)


async def _retry_job(name: str, run_job: Callable[[], Awaitable[None]]) -> None:
    retry_delay = INITIAL_RETRY_DELAY_SECONDS
    while True:
        try:
            return await run_job()
        except Exception as error:
            log.warning(
                f"Background job could not {name}; retrying",
                delay_seconds=retry_delay,
                error=str(error),
            )
        await anyio.sleep(retry_delay)
        retry_delay = min(2 * retry_delay, 3600)


async def _embed_pending_entries(bridge: Bridge) -> None:
    model = embedding.get_configured_model(bridge.settings, bridge.home)
    while model and not _has_active_turn(bridge):
        if not (
            entries := vectors.list_pending_entries(bridge.db, model.model_id, EMBEDDING_BATCH_SIZE)
        ):
            return
        await preload_module(f"{__package__}.vector_search")
        from bridge.features.memory import vector_search

        await vector_search.embed_entries(bridge.db, model, entries)


def _has_active_turn(bridge: Bridge) -> bool:
    return any(not turn.is_awaiting_approval for turn in bridge.turns.values())
