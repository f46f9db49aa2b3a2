"""Synchronizes the timer with the jobs, starts due jobs, and deletes expired runs."""

import sqlite3
import time
from functools import partial

import anyio
import structlog

from adapters.contract import compute_backoff_seconds
from bridge.core.runtime import Bridge
from bridge.features.wakes import (
    card_timeouts,
    due_jobs,
    job_editing,
    pending_run_dispatch,
    runs,
    validation,
    wake_context,
)
from config.address import Address
from schedules.timer import Timer
from stores import bindings, jobs
from stores.database import Database

MAX_TIMER_JOBS = 50  # the timer is refilled as these fire
# A smaller backward step of the clock changes no job, so that no fire time repeats.
MIN_CLOCK_STEP_SECONDS = 60
# As in Debian's cron, only a larger step makes a job with a fixed time of day run again.
CLOCK_CORRECTION_SECONDS = 3 * 3600
log = structlog.get_logger()


async def run_scheduler(bridge: Bridge) -> None:
    """Run the scheduler. All state is in SQLite or local, so it is safe to restart."""
    db, homes = bridge.db, dict[str, Address]()
    validated_version, last_wall_time = None, time.time()
    timer_lock = anyio.Lock()  # serializes simultaneous fire times, so replies are not starved

    async def handle_fire_time(job_id: int, fire_time: float) -> None:
        async with timer_lock:
            await bridge.commit_with_retry(partial(due_jobs.mark_job_due, db, job_id, fire_time))

    await job_editing.apply_system_zone(db)
    timer, failure_count = Timer(handle_fire_time), 0
    with timer.run_scheduler():
        async for _ in bridge.iterate_changes(0.1):
            try:
                # The bridge validates what it writes. Another process, such as sqlite3, may not.
                if validated_version != (version := db.get_data_version()):
                    await due_jobs.pause_invalid_jobs(db)
                    due_jobs.reset_invalid_zones(db)
                    validated_version = version
                _handle_clock_step(db, last_wall_time - (wall_time := time.time()))
                last_wall_time = wall_time
                if homes != (current_homes := bindings.get_home_chats(db)):
                    job_editing.ensure_built_in_jobs(db)
                    homes = current_homes
                async with timer_lock:
                    is_catching_up = timer.sync_fire_times(
                        jobs.get_next_fire_times(db, MAX_TIMER_JOBS)
                    )
                if not is_catching_up:  # wait, so that all missed jobs share one card
                    await _start_due_jobs(bridge)
                    # After the due jobs, which replace a run that is too old to deliver.
                    card_timeouts.skip_overdue_cards(bridge)
                    await pending_run_dispatch.start_pending_runs(bridge)
                failure_count = 0
            except (sqlite3.OperationalError, OSError) as error:
                failure_count += 1
                log.error(f"Scheduler iteration failed; retrying: {error}")
                await anyio.sleep(compute_backoff_seconds(failure_count))


def _handle_clock_step(db: Database, backward_seconds: float) -> None:
    """Recompute the fire times that were derived from a clock that has since been set back."""
    if backward_seconds > MIN_CLOCK_STEP_SECONDS:
        job_editing.recompute_fire_times(
            db, intervals_only=backward_seconds < CLOCK_CORRECTION_SECONDS
        )


async def _start_due_jobs(bridge: Bridge) -> None:
    """Process the due jobs. A job stays due while its channel is not running."""
    db, missed = bridge.db, due_jobs.MissedJobs()
    for job_id in jobs.list_due_job_ids(db, bridge.channels):
        await anyio.lowlevel.checkpoint()
        if not (job := jobs.find_job(db, job_id)) or not job.due or validation.find_error(job):
            continue
        if due_jobs.is_job_deferred(bridge, job):
            break
        try:
            sections = await wake_context.collect_context(bridge, job)
            with db.open_transaction():
                # A modified job is left for the next iteration.
                if jobs.find_job(db, job_id) == job:
                    due_jobs.process_due_job(bridge, job, sections, missed)
        except sqlite3.OperationalError:
            raise
        except Exception:
            log.exception("A schedule could not start.", schedule=job.name, user=job.owner)
            jobs.update_job(db, job.id, due=None, is_manual=False)
            runs.record_run_failure(db, job)
    for recipient, missed_jobs in missed.items():
        due_jobs.post_missed_jobs_card(db, recipient, missed_jobs)
