"""Sends a reminder, and handles its Done and Snooze buttons."""

import time

from adapters.contract import Button, Mention
from bridge import clock
from bridge.core import quiet_hours, unattended_output
from bridge.core.commands import Request, declare_command, parse_id
from bridge.core.outbound import enqueue_message
from bridge.domain.conversations import Conversation
from bridge.features.wakes import job_editing, runs
from bridge.markup import Markdown, format_time_link, truncate_text
from config.errors import UserError
from stores import bindings, conversations, jobs, journal
from stores.database import Database
from stores.jobs import Job
from stores.journal import JournalEntry

JOURNAL_ACTOR = "reminder"
SNOOZE_MINUTES = {"Snooze 15 min": 15, "1 hour": 60, "1 day": 24 * 60}  # by button label
MAX_PUNCTUAL_DELAY_SECONDS = 15 * 60  # a later reminder does not ring in quiet hours
MAX_QUOTED_CHARACTERS = 3000


def send_reminder(db: Database, job: Job, chat: Conversation) -> None:
    """Send the reminder's stored text, without a Claude turn."""
    # The buttons refer to the journal, since a one-time job is deleted once it is sent.
    entry_id = journal.add_entry(db, job.owner, chat, "wake", JOURNAL_ACTOR, job.text)
    buttons = [
        [Button("Done", f"/reminder {entry_id} done")],
        [Button(label, f"/reminder {entry_id} {count}") for label, count in SNOOZE_MINUTES.items()],
    ]
    if job.cron and job.next_run:
        buttons[0].append(Button("Pause", f"/job {job.id} pause"))
    due = job.due or time.time()
    was_set_for_now = time.time() - due < MAX_PUNCTUAL_DELAY_SECONDS
    rings_at_night = was_set_for_now and quiet_hours.is_quiet_time(db, job.owner, due)
    enqueue_message(
        db,
        job.address,
        t"⏰ **Reminder**{Markdown(runs.format_delay_note(db, job))}\n\n{Markdown(job.text)}",
        buttons=buttons,
        from_claude=True,
        mention=_find_mention(db, job),
        unprompted_for=None if rings_at_night else job.owner,
    )
    unattended_output.add_context_for_next_turn(db, chat, "Reminder", job.text)
    runs.record_run_success(db, job, time.time())


def _find_mention(db: Database, job: Job) -> Mention | None:
    """Return the mention of the job's user, if the job is in a group."""
    accounts = [
        binding
        for binding in bindings.list_bindings(db)
        if (binding.user_name, binding.sender.channel) == (job.owner, job.address.channel)
    ]
    if not accounts or any(account.chat == job.address.chat for account in accounts):
        return None
    account = accounts[0]
    # The account name of an allowlisted user is only their id.
    name = job.owner if account.name.strip() in ("", account.sender.id) else account.name
    return Mention(account.sender.id, name)


def format_local_time(db: Database, owner: str, timestamp: float) -> str:
    local_time = clock.get_local_time(db, owner, timestamp)
    return f"{local_time:%A} {local_time.day} {local_time:%B %Y, %R %Z}"


def format_linked_time(db: Database, owner: str, timestamp: float) -> Markdown:
    return format_time_link(format_local_time(db, owner, timestamp), timestamp)


@declare_command("reminder", None, audience="anyone")
def answer_reminder(request: Request) -> None:
    """Apply the argument `ENTRY_ID done` or `ENTRY_ID MINUTES`."""
    db, (entry_id, _, choice) = request.db, request.argument.partition(" ")
    entry, chat = _get_sent_reminder(request, entry_id)
    if not (entry.owner == request.user.user_name or request.user.is_owner):
        raise UserError("That reminder is not yours.")
    text = Markdown(truncate_text(entry.text, MAX_QUOTED_CHARACTERS))
    if choice not in map(str, SNOOZE_MINUTES.values()):
        request.reply_in_place(t"✅ **Done**\n\n{text}")
        return
    fire_time = time.time() + 60 * int(choice)
    name = jobs.build_reminder_name(entry.id)  # so that a second tap moves the same job
    timing = job_editing.Timing(cron=None, at=fire_time)
    if job := jobs.find_job_by_name(db, entry.owner, name):
        job_editing.update_job(db, job, None, timing)
    else:
        job = job_editing.add_job(db, chat, entry.owner, "reminder", name, entry.text, timing)
    request.reply_in_place(
        t"⏰ **Snoozed** until {format_linked_time(db, entry.owner, fire_time)}\n\n{text}",
        [[Button("Cancel", f"/job {job.id} delete")]],
    )


def _get_sent_reminder(request: Request, entry_id: str) -> tuple[JournalEntry, Conversation]:
    """Return the reminder's entry and conversation, if it was sent to the request's chat."""
    entry = journal.find_entry(request.db, parse_id(entry_id))
    if entry and (entry.source, entry.actor) == ("wake", JOURNAL_ACTOR):
        chat = conversations.find_conversation(request.db, entry.conversation or 0)
        # A private group's earlier text is not for the readers that it has since it went public.
        is_visible = chat and (chat.guest or request.chat_access != "public")
        if chat and is_visible and chat.address.chat == request.message.address.chat:
            return entry, chat
    raise UserError("I no longer have that reminder.")
