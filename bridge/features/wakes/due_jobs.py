"""Handles due jobs: each is run, deferred, skipped or offered on a card."""

import math
import time
from string.templatelib import Template

import structlog

from bridge import clock
from bridge.concurrency import iterate_in_batches
from bridge.core import access, unattended_budget
from bridge.core.cards import card_lifecycle
from bridge.core.context_sections import ContextSection
from bridge.core.outbound import enqueue_message
from bridge.core.runtime import Bridge
from bridge.domain.cards import Card
from bridge.domain.conversations import Conversation
from bridge.features.wakes import card_timeouts, job_editing, reminders, runs, validation
from bridge.features.wakes.job_editing import MISFIRE_GRACE_SECONDS, MissedJobsPayload
from bridge.markup import join_markdown, truncate_text
from config.address import Address
from schedules import recurrence
from stores import bindings, jobs
from stores.database import Database
from stores.jobs import Job

MAX_CONCURRENT_RUNS = 3
MAX_LISTED_JOBS = 8
MissedJobs = dict[tuple[str, Address], list[Job]]  # by owner and address; one card per key
log = structlog.get_logger()


def mark_job_due(db: Database, job_id: int, fire_time: float) -> None:
    """Mark the job due for `fire_time`. Fire times that have passed since are coalesced."""
    job = jobs.find_job(db, job_id)
    if not job or job.next_run != fire_time or validation.find_error(job):
        return
    if not job.cron:
        jobs.update_job(db, job.id, due=fire_time, next_run=None)
    elif fire_time > (ends_at := job.ends_at or math.inf):  # its last runs fell into a pause
        job_editing.end_job(db, job)
    else:
        zone = clock.get_user_zone(db, job.owner)
        latest = recurrence.get_previous_fire_time(job.cron, min(time.time(), ends_at), zone)
        next_run = job_editing.get_next_fire_time(db, job)
        remaining_runs = job.remaining_runs and job.remaining_runs - 1
        is_last = remaining_runs == 0 or next_run > ends_at
        jobs.update_job(
            db,
            job.id,
            due=max(fire_time, latest),
            next_run=None if is_last else next_run,
            remaining_runs=0 if is_last else remaining_runs,
        )


def is_job_deferred(bridge: Bridge, job: Job) -> bool:
    """Return whether `job` waits for a concurrency slot, or for budget reserved by other runs."""
    is_exempt = job.kind in ("reminder", "briefing") or job.is_manual
    return not is_exempt and is_at_capacity(bridge, job.owner)


def is_at_capacity(bridge: Bridge, owner: str) -> bool:
    reserved_budgets, remaining_usd = (
        unattended_budget.list_reserved_budgets(bridge),
        unattended_budget.get_remaining_daily_budget(bridge, owner),
    )
    is_budget_reserved = (
        remaining_usd
        and reserved_budgets
        and remaining_usd - sum(reserved_budgets) < bridge.settings.wake_budget
    )
    return len(reserved_budgets) >= MAX_CONCURRENT_RUNS or bool(is_budget_reserved)


def process_due_job(
    bridge: Bridge, job: Job, sections: list[ContextSection], missed: MissedJobs
) -> None:
    """Run or skip the due `job`, or add it to `missed`. The caller holds a transaction."""
    db, settings = bridge.db, bridge.settings
    chat = job_editing.find_owner_conversation(db, settings, job.owner, job.address)
    is_too_late = not job.is_manual and time.time() - (job.due or 0) > MISFIRE_GRACE_SECONDS
    run_id = jobs.find_active_run(db, job.id)
    has_new_activity = any(section.is_activity for section in sections)
    has_purpose = job.text or has_new_activity or runs.is_output_required(job)
    if not chat or chat.session_scope != job.session_scope:
        _pause_unauthorized_job(db, job)
    elif job.kind == "reminder" and (job.at or chat.guest or not is_too_late):
        reminders.send_reminder(db, job, chat)
    elif run_id and card_timeouts.must_wait_for_run(bridge, job, run_id):
        return None  # it stays due
    elif run_id and not card_timeouts.stop_stale_run(db, run_id):
        pass
    elif not is_too_late and _claim_daily_briefing(bridge, job):
        if has_purpose:  # whatever other runs have spent
            budget_usd = min(settings.wake_budget, settings.daily_budget)
            runs.start_run(bridge, job, chat, sections, budget_usd, must_speak=True)
        else:
            runs.send_empty_briefing(db, job)
    elif not has_purpose:
        pass
    elif is_too_late:
        return _record_missed_job(db, job, chat, missed)  # it stays due until its card is posted
    elif job.is_manual:
        runs.start_run(bridge, job, chat, sections, settings.wake_budget)
    elif budget_usd := _get_run_budget(bridge, job):
        runs.start_run(bridge, job, chat, sections, budget_usd)
    else:
        runs.report_daily_budget_exhausted(bridge, chat)
        if job.has_no_later_run:
            return _record_missed_job(db, job, chat, missed)
    return jobs.update_job(db, job.id, due=None, is_manual=False)


def _claim_daily_briefing(bridge: Bridge, job: Job) -> bool:
    """Return whether the due `job` is the day's first scheduled briefing, which always comes."""
    is_eligible = bridge.settings.briefing_always and job.kind == "briefing" and not job.is_manual
    return is_eligible and runs.claim_once_per_day(bridge.db, "daily briefing", job.owner)


def _get_run_budget(bridge: Bridge, job: Job) -> float:
    if job.kind != "briefing":
        return unattended_budget.get_next_run_budget(bridge, job.owner)
    # What other runs have only reserved must not cost the briefing, since they may be stuck.
    remaining_usd = unattended_budget.get_remaining_daily_budget(bridge, job.owner)
    return min(bridge.settings.wake_budget, remaining_usd)


def _record_missed_job(db: Database, job: Job, chat: Conversation, missed: MissedJobs) -> None:
    missed.setdefault((job.owner, access.get_card_address(db, chat)), []).append(job)


def _pause_unauthorized_job(db: Database, job: Job) -> None:
    """Pause `job`: its owner was unpaired, or its group is off or has another session scope."""
    if job.is_built_in:
        return
    jobs.pause_job(db, job)
    notice = (
        t"I paused **{job_editing.format_job_label(job)}**, since its chat is off or "
        t"has other readers. "
        t"See /schedules."
    )
    notify_user(db, job.owner, notice)


async def pause_invalid_jobs(db: Database) -> None:
    """Pause each active job that cannot be scheduled, and send each user one report."""
    invalid = [
        (job, error)
        async for job in iterate_in_batches(jobs.iterate_jobs(db))
        if not job.is_paused and (error := validation.find_error(job))
    ]
    # Another task may have corrected a job since it was read.
    if not (
        invalid := [(job, error) for job, error in invalid if jobs.find_job(db, job.id) == job]
    ):
        return
    lines_by_user: dict[str, list[Template]] = {}
    with db.open_transaction():
        for job, error in invalid:
            log.warning(f"Paused the invalid job {job.id}: {error}", user=job.owner)
            jobs.pause_job(db, job)
            jobs.update_job(db, job.id, last_run=None, failures=0)  # no command could correct these
            line = t"- {job.title}: {truncate_text(error, 200)}"
            lines_by_user.setdefault(job.owner, []).append(line)
        for user_name, lines in lines_by_user.items():
            if (omitted_count := len(lines) - MAX_LISTED_JOBS) > 0:
                lines[MAX_LISTED_JOBS:] = [t"- and {omitted_count:,} more"]
            heading = t"I paused what cannot be scheduled. Change or delete it: /schedules"
            notify_user(db, user_name, join_markdown("\n", [heading, *lines]))


def reset_invalid_zones(db: Database) -> None:
    """Reset each stored time zone that does not load to the system's, and notify its user."""
    for user_name in {binding.user_name for binding in bindings.list_bindings(db)}:
        if zone_name := clock.get_invalid_zone_name(db, user_name):
            text = (
                t"Your time zone, {truncate_text(zone_name, 60):code}, is unknown on "
                t"this machine, so "
                t"your schedules use {clock.get_system_zone()}. To set it: /timezone"
            )
            with db.open_transaction():
                clock.set_user_zone(db, user_name, None)
                job_editing.recompute_fire_times(db, user_name)
                notify_user(db, user_name, text)


def notify_user(db: Database, user_name: str, text: Template | str) -> None:
    if binding := next(
        (each for each in bindings.list_bindings(db) if each.user_name == user_name), None
    ):
        enqueue_message(db, binding.chat, text, unprompted_for=user_name)


def post_missed_jobs_card(
    db: Database, recipient: tuple[str, Address], missed_jobs: list[Job]
) -> None:
    lines = [
        t"- {job_editing.format_job_label(job)}, due "
        t"{clock.format_time_phrase(db, job.owner, job.due or 0)}"
        for job in missed_jobs[:MAX_LISTED_JOBS]
    ]
    if len(missed_jobs) > MAX_LISTED_JOBS:
        lines.append(t"- and {len(missed_jobs) - MAX_LISTED_JOBS:,} more")
    first_label = job_editing.format_job_label(missed_jobs[0])
    summary = t"{len(missed_jobs):,} schedules" if missed_jobs[1:] else t"{first_label}"
    body = join_markdown("\n", [t"**This did not run in time. Do you still want it?**", *lines])
    choices = [("yes", "Run now", "Started"), ("no", "Skip", "Skipped")]
    with db.open_transaction():
        card_lifecycle.post_card(
            db,
            "missed",
            recipient,
            summary,
            body,
            choices,
            is_unprompted=True,
            data=MissedJobsPayload(jobs=[j.id for j in missed_jobs]),
        )
        for job in missed_jobs:
            jobs.update_job(db, job.id, due=None)


@card_lifecycle.declare_decision_handler("missed")
def _handle_missed_jobs_decision(bridge: Bridge, card: Card) -> None:
    db, job_ids = bridge.db, card.get_payload(MissedJobsPayload)["jobs"]
    for job in filter(None, (jobs.find_job(db, job_id) for job_id in job_ids)):
        if card.state == "approved" and (job.cron or job.is_paused):
            # If the card could not list every job, the daily budget and concurrency limit apply.
            jobs.update_job(db, job.id, due=time.time(), is_manual=len(job_ids) <= MAX_LISTED_JOBS)
        elif job.has_no_later_run and job.is_paused:
            job_editing.end_job(db, job)
