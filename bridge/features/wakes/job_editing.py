"""Creates, edits and describes jobs, for the chat, the CLI and the dashboard. Text is plain."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NotRequired, TypedDict

from bridge import clock
from bridge.concurrency import iterate_in_batches
from bridge.core import access
from bridge.core.cards import card_lifecycle
from bridge.domain.conversations import PUBLIC, Conversation
from bridge.features.wakes import pauses, validation
from bridge.features.wakes.triggered_runs import RunLocation
from bridge.markup import format_count, truncate_text
from config.address import Address
from config.errors import UserError
from config.settings import Settings
from schedules import built_in, cron, recurrence
from stores import bindings, cards, inbox, jobs, watchers
from stores.database import Database
from stores.jobs import Job, JobKind

MAX_JOBS_PER_USER = 2000
MAX_JOBS_PER_GUEST = 50
MAX_TEXT_CHARACTERS = 8000
MISFIRE_GRACE_SECONDS = 6 * 3600
MAX_SAME_DAY_SHIFT_SECONDS = 12 * 3600  # a larger change of zone crosses into another day
RUN_STOPPED_NOTICE = "Its active run was stopped."


class MissedJobsPayload(TypedDict):
    jobs: list[int]


class Timing(TypedDict):
    cron: str | None
    at: float | None
    ends_at: NotRequired[float | None]
    remaining_runs: NotRequired[int | None]


def parse_timing(db: Database, owner: str, expression: str | None, at: str | None) -> Timing:
    """Parse a cron `expression` or the ISO time `at`, by default in `owner`'s time zone."""
    if expression and not at:
        return {"cron": cron.parse_expression(expression), "at": None}
    if expression or not at:
        raise UserError("Give either a cron expression or a time.")
    return {"cron": None, "at": parse_future_time(db, owner, at)}


def parse_future_time(db: Database, owner: str, at: str) -> float:
    try:
        parsed_time = datetime.fromisoformat(at.strip())
        fire_time = parsed_time.replace(
            tzinfo=parsed_time.tzinfo or clock.get_user_zone(db, owner)
        ).timestamp()
        formatted_time = clock.format_time(db, owner, fire_time)
    except ValueError, OverflowError:
        raise UserError("Write the time as in 2030-01-31T09:00.") from None
    if fire_time > jobs.MAX_TIMESTAMP:
        raise UserError(f"That time is too far in the future ({formatted_time}).")
    if fire_time <= time.time():
        raise UserError(
            f"That time has passed ({formatted_time}). It is "
            f"{clock.get_local_time(db, owner):%F %R %Z}."
        )
    return fire_time


def inherit_limits(job: Job, timing: Timing) -> Timing:
    """Give a repeating `timing` the limits of `job` that it does not set, unless they are spent."""
    has_ended = job.remaining_runs == 0 or (job.ends_at and job.ends_at < time.time())
    keeps_limits = timing["cron"] and not has_ended
    return Timing(
        cron=timing["cron"],
        at=timing["at"],
        ends_at=timing.get("ends_at", job.ends_at if keeps_limits else None),
        remaining_runs=timing.get("remaining_runs", job.remaining_runs if keeps_limits else None),
    )


def list_next_fire_times(db: Database, owner: str, timing: Timing, count: int = 1) -> list[float]:
    if not timing["cron"]:
        return [timing["at"] or 0]
    after = max(time.time(), (pauses.get_pause_end(db, owner) or 0) - 1)
    zone = clock.get_user_zone(db, owner)
    return list(islice(recurrence.iterate_fire_times(timing["cron"], after, zone), count))


def get_next_fire_time(db: Database, job: Job) -> float:
    return list_next_fire_times(db, job.owner, {"cron": job.cron, "at": job.at})[0]


def validate_new_name(db: Database, owner: str, name: str) -> None:
    """Schedules and watchers share their names, since `unschedule` deletes either by name."""
    if not re.fullmatch(r"\w[\w .-]{0,39}", name):
        raise UserError("A name is up to 40 letters, digits, spaces, dots and dashes.")
    if name.lower() in built_in.WAKES or jobs.find_job_by_name(db, owner, name):
        raise UserError(
            f"There is a schedule called {name} already. Change it, or pick a new name."
        )
    if (watcher := watchers.find_watcher_by_name(db, owner, name)) and watcher.state != "ended":
        raise UserError(f"There is a watcher called {name} already. Delete it, or pick a new name.")


def validate_new_job(db: Database, chat: Conversation, owner: str, name: str, text: str) -> None:
    validate_new_name(db, owner, name)
    if jobs.count_jobs(db, owner) >= (
        max_jobs := MAX_JOBS_PER_GUEST if chat.guest else MAX_JOBS_PER_USER
    ):
        raise UserError(f"{max_jobs:,} schedules is the limit. Delete some first.")
    validate_job_text(text)


def validate_grant_scope(session_scope: str, rules: Sequence[str]) -> None:
    if rules and session_scope == PUBLIC:
        raise UserError("A public group's schedule is granted nothing: each call needs its card.")


def validate_job_text(text: str) -> None:
    if not text.strip() or len(text) > MAX_TEXT_CHARACTERS:
        raise UserError(f"A schedule needs a text of 1 to {MAX_TEXT_CHARACTERS:,} characters.")


def add_job(
    db: Database,
    chat: Conversation,
    owner: str,
    kind: JobKind,
    name: str,
    text: str,
    timing: Timing,
) -> Job:
    """Create a job that is bound to `chat`'s address, project and session scope."""
    if kind != "reminder" and owner not in bindings.get_home_chats(db):
        raise UserError("A member can have reminders, but no scheduled prompts.")
    location = {
        "address": chat.address,
        "session_scope": chat.session_scope,
        "project": chat.project,
    }
    with db.open_transaction():
        validate_new_job(db, chat, owner, name, text)
        if kind != "reminder" and jobs.is_generated_name(name):
            raise UserError("That name is reserved for a reminder.")
        [fire_time] = list_next_fire_times(db, owner, timing)
        columns = {"owner": owner, "name": name, "kind": kind, "text": text}
        return jobs.add_job(
            db, **columns, **location, **timing, next_run=fire_time, text_updated=time.time()
        )


def ensure_built_in_jobs(db: Database) -> None:
    """Create each owner's missing built-in wakes, and move existing ones to the home chat."""
    with db.open_transaction():
        for owner, home_chat in bindings.get_home_chats(db).items():
            for name, (kind, expression) in built_in.WAKES.items():
                if not (job := jobs.find_job_by_name(db, owner, name)):
                    [fire_time] = list_next_fire_times(db, owner, {"cron": expression, "at": None})
                    columns = {"owner": owner, "name": name, "kind": kind, "cron": expression}
                    jobs.add_job(
                        db,
                        **columns,
                        address=home_chat,
                        session_scope=f"owner:{owner}",
                        next_run=fire_time,
                    )
                elif job.is_built_in and job.address != home_chat:
                    jobs.update_job(db, job.id, address=home_chat)


def validate_job_update(job: Job, text: str | None, timing: Timing | None) -> None:
    if job.is_built_in and timing and timing["at"]:
        raise UserError("A built-in wake repeats, so it needs a cron expression.")
    if text or (text is not None and not job.is_built_in):
        validate_job_text(text)
    changed = replace(job, text=job.text if text is None else text)
    if timing:
        changed = replace(changed, **inherit_limits(job, timing), next_run=None, failures=0)
    validation.require_valid_job(changed)


def update_job(db: Database, job: Job, text: str | None, timing: Timing | None) -> None:
    """Update `job`. An empty `text` restores a built-in prompt, and a new `timing` resumes it."""
    validate_job_update(job, text, timing)
    with db.open_transaction():
        if text is not None and text != job.text:
            jobs.update_job(db, job.id, text=text, text_updated=time.time())
        if timing:
            jobs.update_job(
                db,
                job.id,
                **inherit_limits(job, timing),
                next_run=list_next_fire_times(db, job.owner, timing)[0],
                failures=0,
            )


def resume_job(db: Database, job: Job) -> None:
    validation.require_valid_job(job)
    if job.is_paused:
        timing = inherit_limits(job, Timing(cron=job.cron, at=job.at))
        jobs.update_job(db, job.id, **timing, next_run=get_next_fire_time(db, job), failures=0)


def trigger_job(db: Database, job: Job) -> None:
    validation.require_valid_job(job)
    if jobs.find_active_run(db, job.id):
        raise UserError(f"{job.title} is running already, or waits for a card.")
    jobs.update_job(db, job.id, due=time.time(), is_manual=True)


def delete_job(db: Database, job: Job, actor: str, *, caller: int | None = None) -> bool:
    """Delete `job`, or turn a built-in wake off. Return whether an active run was stopped.

    The run continues if it is the conversation `caller`: it has yet to deliver its result.
    """
    with db.open_transaction():
        run_id = jobs.find_active_run(db, job.id)
        if run_id == caller:
            run_id = None
        end_job(db, job)
        outcome = "Not run: its schedule was deleted"
        if run_id:
            stop_run(db, run_id, actor, outcome)
        for card in cards.list_open_cards(db):
            if card.kind == "missed" and not any(
                job_id != job.id and jobs.find_job(db, job_id)
                for job_id in card.get_payload(MissedJobsPayload)["jobs"]
            ):
                card_lifecycle.drop_card(db, card, actor, outcome)
    return run_id is not None


def end_job(db: Database, job: Job) -> None:
    """Delete `job`, or turn a built-in wake off."""
    if job.is_built_in:
        jobs.pause_job(db, job)
    else:
        jobs.delete_job(db, job.id)


def stop_run(db: Database, run_id: int, actor: str, outcome: str) -> None:
    """Drop the run's prompts and cards. A running bridge then interrupts its turn."""
    with db.open_transaction():
        for prompt in inbox.list_unfinished_prompts(db, run_id):
            inbox.transition_prompt(db, prompt.id, "dropped")
        for card in cards.list_open_cards(db, run_id):
            card_lifecycle.drop_card(db, card, actor, outcome)


def set_pause_end(db: Database, owner: str, end: float | None) -> None:
    """Pause all of `owner`'s repeating jobs until `end`, or resume them."""
    with db.open_transaction():
        pauses.set_pause_end(db, owner, end)
        recompute_fire_times(db, owner)


def set_time_zone(db: Database, owner: str, zone_name: str) -> None:
    """Change the zone. A job that is in use neither repeats nor loses that day's run."""
    old_zone, now = clock.get_user_zone(db, owner), time.time()

    def keep_local_time(timestamp: float) -> float:
        local_time = datetime.fromtimestamp(timestamp, old_zone)
        return local_time.replace(tzinfo=clock.get_user_zone(db, owner)).timestamp()

    with db.open_transaction():
        valid_jobs = [job for job in jobs.list_jobs(db, owner) if not validation.find_error(job)]
        clock.set_user_zone(db, owner, zone_name)
        pause_end = pauses.get_pause_end(db, owner)
        set_pause_end(db, owner, pause_end and keep_local_time(pause_end))
        for job in valid_jobs:
            if job.ends_at:
                jobs.update_job(db, job.id, ends_at=keep_local_time(job.ends_at))
            if job.last_run and job.next_run and job.cron and recurrence.has_fixed_time(job.cron):
                next_run = keep_local_time(job.next_run)
                is_same_day = abs(next_run - job.next_run) <= MAX_SAME_DAY_SHIFT_SECONDS
                if is_same_day and next_run > now - MISFIRE_GRACE_SECONDS:
                    jobs.update_job(db, job.id, next_run=next_run)


def recompute_fire_times(
    db: Database, owner: str | None = None, *, intervals_only: bool = False
) -> None:
    """Recompute future fire times after a time zone or clock change. Missed ones still run."""
    compute_fire_time = _build_fire_time_function(db)
    with db.open_transaction():
        for job in jobs.iterate_jobs(db, owner):
            if (fire_time := compute_fire_time(job)) != job.next_run and not (
                intervals_only and recurrence.has_fixed_time(job.cron or "")
            ):
                jobs.update_job(db, job.id, next_run=fire_time)


async def apply_system_zone(db: Database) -> None:
    """Recompute future fire times at startup, since the system time zone may have changed.

    A job that has just run keeps a valid fire time, as `set_time_zone` chose it.
    """
    compute_fire_time = _build_fire_time_function(db)
    async for job in iterate_in_batches(jobs.iterate_jobs(db)):
        is_outdated = (fire_time := compute_fire_time(job)) != job.next_run
        # Another task may have changed the job since it was read.
        if is_outdated and not _is_recently_scheduled(db, job) and jobs.find_job(db, job.id) == job:
            jobs.update_job(db, job.id, next_run=fire_time)


def _build_fire_time_function(db: Database) -> Callable[[Job], float | None]:
    """Return a function that computes a job's correct `next_run`, once for each expression."""

    @cache
    def compute_next_time(owner: str, expression: str) -> float:
        return list_next_fire_times(db, owner, {"cron": expression, "at": None})[0]

    def compute_fire_time(job: Job) -> float | None:
        if validation.find_error(job) or not job.cron or (job.next_run or 0) <= time.time():
            return job.next_run
        return compute_next_time(job.owner, job.cron)

    return compute_fire_time


def _is_recently_scheduled(db: Database, job: Job) -> bool:
    has_just_run = 0 <= time.time() - (job.last_run or 0) <= MAX_SAME_DAY_SHIFT_SECONDS
    if not (has_just_run and job.cron and job.next_run and recurrence.has_fixed_time(job.cron)):
        return False
    zone = clock.get_user_zone(db, job.owner)
    return next(recurrence.iterate_fire_times(job.cron, job.next_run - 1, zone)) == job.next_run


def get_job_by_name(db: Database, owner: str, name: str) -> Job:
    if job := jobs.find_job_by_name(db, owner, name):
        return job
    raise UserError(
        f"The owner “{owner}” has no schedule called {name}. See: turnbridge schedule list"
    )


def find_owner_conversation(
    db: Database, settings: Settings, owner: str, address: Address
) -> Conversation | None:
    """Return `owner`'s current conversation at `address`, or None if they have no access."""
    for binding in bindings.list_bindings(db):
        chat_access = (
            "direct"
            if binding.chat == address.chat
            else access.get_group_access(db, settings, address)
        )
        if binding.user_name == owner and chat_access != "off":
            return access.get_or_create_conversation(db, settings, address, binding, chat_access)
    return None


def get_job_directory(settings: Settings, job: RunLocation) -> Path:
    return job.project or settings.get_chat_policy(job.address).project or settings.root


def get_job_text(job: Job) -> str:
    return job.text or built_in.PROMPTS.get(job.kind, "")


def format_job_label(job: Job) -> str:
    return (job.kind == "reminder" and truncate_text(" ".join(job.text.split()), 60)) or job.title


def describe_schedule(db: Database, job: Job) -> str:
    """Format `job`'s schedule, as in `at 07:57 every day; next Tue 5 Jan, 07:57`."""
    if error := validation.find_error(job):
        return f"invalid: {truncate_text(error, 200)}"
    if job.at:
        state = "running; " if jobs.find_active_run(db, job.id) else "paused; " * job.is_paused
        return f"{state}once, {clock.format_time(db, job.owner, job.at)}"
    if job.remaining_runs == 0:
        return f"{recurrence.describe_expression(job.cron or '')}; ended"
    state = f"next {clock.format_time(db, job.owner, job.next_run)}" if job.next_run else "paused"
    timing = inherit_limits(job, Timing(cron=job.cron, at=None))
    return f"{describe_recurrence(db, job.owner, timing)}; {state}"


def describe_recurrence(db: Database, owner: str, timing: Timing) -> str:
    parts = [recurrence.describe_expression(timing["cron"] or "")]
    if ends_at := timing.get("ends_at"):
        last_day = clock.get_local_time(db, owner, ends_at)
        parts.append(f"through {last_day.day} {last_day:%b %Y}")
    if remaining_runs := timing.get("remaining_runs"):
        parts.append(format_count(remaining_runs, "more time"))
    return ", ".join(parts)
