"""Claude's tools for scheduled prompts, and for the list of schedules."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, Field

from adapters.contract import Button
from bridge.core.outbound import enqueue_message
from bridge.core.runtime import Bridge
from bridge.core.tools import Caller, declare_tool, get_requesting_user
from bridge.domain.cards import Card
from bridge.domain.conversations import Conversation
from bridge.features.wakes import (
    card_timeouts,
    job_editing,
    job_grants,
    job_lookup,
    listing,
    needs,
    reminder_tool,
    reminders,
    timing_input,
)
from bridge.features.wakes.job_editing import Timing
from bridge.features.wakes.listing import ListEntry
from bridge.features.wakes.needs import Need
from bridge.features.wakes.timing_input import When
from bridge.markup import truncate_text, wrap_untrusted
from config.errors import UserError
from stores import bindings, cards, grants, jobs, webhooks
from stores.database import Database
from stores.jobs import CardPolicy, Job

MAX_LISTED_JOBS = 40


class Schedule(When):
    name: str = Field(description="A short name. An existing one changes that schedule.")
    prompt: str | None = Field(None, description="The task. It must stand without this chat.")
    needs: list[str] | None = Field(
        None, description=f"All that its runs need a card for, as: {needs.RULE_SYNTAX}."
    )
    on_card: CardPolicy | None = Field(
        None, description="At any other card: wait until its next run, or deliver after 10 min."
    )


class Search(BaseModel):
    search: str = Field("", description="Words in the name or text.")


class Name(BaseModel):
    name: str


@dataclass(frozen=True)
class _ScheduleChange:
    owner: str
    job: Job | None  # None for a new one
    timing: Timing | None  # None if it is unchanged
    directory: Path
    needs: list[Need]  # all that it will be granted


def _validate_change(bridge: Bridge, chat: Conversation, arguments: Schedule) -> _ScheduleChange:
    db, owner = bridge.db, get_requesting_user(bridge, chat)
    if owner not in bindings.get_home_chats(db):
        raise UserError("Only an owner can schedule a prompt. A member can set a reminder.")
    if job := job_lookup.find_visible_job(bridge, chat, arguments.name):
        if job.kind == "reminder":
            raise UserError("That is a reminder. Change it with `remind`, giving its name.")
        owner = job.owner
    timing = timing_input.parse_timing_change(db, owner, arguments, job)
    if job:
        job_editing.validate_job_update(job, arguments.prompt, timing)
    else:
        job_editing.validate_new_job(db, chat, owner, arguments.name, arguments.prompt or "")
    directory = job_editing.get_job_directory(bridge.settings, job or chat)
    if arguments.needs is None:
        granted_needs = job_grants.list_granted_needs(db, job) if job else []
    else:
        job_editing.validate_grant_scope((job or chat).session_scope, arguments.needs)
        granted_needs = needs.parse_rules(arguments.needs, directory, db.home)
    return _ScheduleChange(owner, job, timing, directory, granted_needs)


def _build_schedule_card(
    bridge: Bridge, chat: Conversation, arguments: Schedule
) -> tuple[str, str]:
    db, change = bridge.db, _validate_change(bridge, chat, arguments)
    job, timing, text = change.job, change.timing, arguments.prompt or ""
    if job:
        timing = job_editing.inherit_limits(job, timing or Timing(cron=job.cron, at=job.at))
        text = job_editing.get_job_text(
            job if arguments.prompt is None else replace(job, text=text)
        )
    assert timing
    lines = []
    if change.needs:  # first, so that the prompt can neither imitate nor displace them
        lines += ["This schedule alone may, with no card:", *(f"- {n}" for n in change.needs), ""]
        if job and any(webhook.job == job.id for webhook in webhooks.list_webhooks(db)):
            lines += ["A webhook also starts it, with third-party text.", ""]
    lines += [text, ""]
    if timing["cron"]:
        lines.append(f"Runs {job_editing.describe_recurrence(db, change.owner, timing)}. Next:")
    count = min(3, timing.get("remaining_runs") or 3)
    lines += [
        reminders.format_local_time(db, change.owner, fire_time)
        for fire_time in job_editing.list_next_fire_times(db, change.owner, timing, count)
        if fire_time <= (timing.get("ends_at") or fire_time)
    ]
    location = "" if change.directory == chat.project else f" in {change.directory}"
    if arguments.on_card == "deliver" or (
        job and job.skips_unanswered_cards and not arguments.on_card
    ):
        wait = f"{card_timeouts.CARD_TIMEOUT_SECONDS // 60} minutes, then sends what it has"
    else:
        wait = "until its next run" if timing["cron"] else "for your answer"
    lines += [
        "",
        f"It runs unattended{location}, for up to ${bridge.settings.wake_budget:.2f} a time. "
        f"At a card it waits {wait}.",
    ]
    title = f"Change “{job.title}”?" if job else f"Schedule “{arguments.name}”?"
    return title, "\n".join(lines)


def _is_scheduled_prompt(arguments: Schedule) -> bool:
    return not jobs.is_generated_name(arguments.name)


@declare_tool(
    "schedule", card=_build_schedule_card, card_condition=_is_scheduled_prompt, public_groups=True
)
async def save_schedule(caller: Caller, arguments: Schedule) -> str:
    """Run a prompt later or repeatedly, in a fresh session, with the result sent to this chat.

    It also moves, resumes or rewords an existing schedule: give only what changes. The built-in
    ones are briefing, sweep, evening-sweep and review. A new prompt replaces the whole of the old
    one, which list_schedules shows. An empty one gives a built-in its usual prompt back.
    """
    if not _is_scheduled_prompt(arguments):
        reminder = reminder_tool.Reminder(**arguments.model_dump(), text=arguments.prompt)
        return reminder_tool.save_reminder(caller, reminder)
    bridge, db, chat = caller.bridge, caller.bridge.db, caller.conversation
    change, card = _validate_change(bridge, chat, arguments), _get_approval(caller, arguments)
    with db.open_transaction():
        if job := change.job:
            _require_current_card(db, job, card)
            job_editing.update_job(db, job, arguments.prompt, change.timing)
        else:
            assert change.timing, "a new job has a timing"
            name, text = arguments.name, arguments.prompt or ""
            job = job_editing.add_job(db, chat, change.owner, "prompt", name, text, change.timing)
        jobs.update_job(db, job.id, on_card=arguments.on_card or job.on_card)
        if arguments.needs is not None:
            grantor = (card.decided_by or "", card.decided_by_sender)
            job_grants.set_granted_needs(db, bridge.settings, job, change.needs, *grantor)
        description = job_editing.describe_schedule(db, jobs.get_job(db, job.id))
        buttons = [[Button("Try it now", f"/job {job.id} run")]]
        line = t"**{job.title}** is scheduled: {description}"
        enqueue_message(db, chat.address, line, buttons=buttons, silent=True)
    return f"Saved: {description}. They see that with a Try it now button, so answer in a word."


def _require_current_card(db: Database, job: Job, card: Card) -> None:
    """Refuse to combine a prompt and grants that `card` did not show together."""
    update_times = [job.text_updated or 0, *(g.created for g in grants.list_job_grants(db, job.id))]
    # A time in the future is from before a backward clock step.
    if any(card.created < update_time <= time.time() for update_time in update_times):
        raise UserError("Not saved: the schedule changed after its card was posted. Call again.")


def _get_approval(caller: Caller, arguments: Schedule) -> Card:
    for card_id in caller.bridge.executing_cards:
        card = cards.get_card(caller.bridge.db, card_id)
        is_own = card.conversation == caller.conversation.id and card.tool.endswith("__schedule")
        if is_own and save_schedule.parse_arguments(card.input) == arguments:
            return card
    raise UserError("Not saved: no approved card shows this schedule.")


@declare_tool("list_schedules", guests=True)
async def list_schedules(caller: Caller, arguments: Search) -> str:
    """List the schedules, reminders and watchers, with their names, times and texts."""
    matches = await job_lookup.search_visible_entries(
        caller.bridge, caller.conversation, caller.owner, arguments.search
    )
    lines = [_describe_entry(entry) for entry in matches[:MAX_LISTED_JOBS]]
    heading = f"{len(lines)} of {len(matches)}. Call a reminder by its text, never by its name:\n"
    return heading + wrap_untrusted("schedules", "\n".join(lines))


def _describe_entry(entry: ListEntry) -> str:
    row = entry.row
    line = f"{row.name} ({row.describe_timing()}): {truncate_text(row.text, 1000)}"
    permissions = "; ".join(row.list_permissions())
    return f"{line}\n  It may: {permissions}" if permissions else line


def _build_unschedule_card(bridge: Bridge, chat: Conversation, arguments: Name) -> tuple[str, str]:
    row = _get_visible_entry(bridge, chat, arguments.name).row
    verb = "Turn off" if row.kind == listing.BUILT_IN_KIND else "Delete"
    return f"{verb} “{row.label}”?", f"{row.text}\n\n{row.describe_timing()}"


@declare_tool("unschedule", card=_build_unschedule_card)
async def delete_schedule(caller: Caller, arguments: Name) -> str:
    """Delete anything that list_schedules shows, or turn a built-in wake off."""
    db, chat = caller.bridge.db, caller.conversation
    entry = _get_visible_entry(caller.bridge, chat, arguments.name)
    if entry.source.name == listing.JOB_SOURCE_NAME:
        job = jobs.get_job(db, entry.row.id)
        stopped_run = job_editing.delete_job(db, job, "assistant", caller=chat.id)
        notice = job_editing.RUN_STOPPED_NOTICE if stopped_run else ""
    else:
        notice = entry.apply_action(db, "delete", "assistant")
    return f"It will not run again. {notice}".strip()


def _get_visible_entry(bridge: Bridge, chat: Conversation, name: str) -> ListEntry:
    if entries := job_lookup.list_named_entries(bridge, chat, name):
        return entries[0]
    raise UserError("There is no schedule of that name here. See list_schedules.")
