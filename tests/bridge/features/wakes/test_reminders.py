"""Reminders' buttons and changes, the time tools, and schedules in a group."""

import time
from datetime import UTC, datetime

from bridge import clock
from bridge.core import quiet_hours, unattended_output
from bridge.core.unattended_output import MAX_CONTEXT_NOTES, MAX_NOTE_CHARACTERS
from bridge.features.wakes import job_editing, pauses
from config.address import Address
from stores import cards, conversations, jobs
from tests.bridge.features.wakes.test_wakes import (
    HOUR_SECONDS,
    add_job,
    assert_schedule_tool_is_not_offered,
    build_tool_call,
    get_job,
    mark_job_due,
)
from tests.fakes.server import wait_until
from tests.fakes.telegram import Rejected


def list_reminders(harness):
    return [job for job in jobs.list_jobs(harness.db) if job.kind == "reminder"]


async def test_a_reminder_is_changed_with_no_card_snoozed_done_and_in_context(harness, ana):
    def build_change(tool_name, **arguments):
        return lambda _: build_tool_call(
            tool_name, name=list_reminders(harness)[0].name, **arguments
        )

    harness.model.add_script(
        "Remind me",
        build_tool_call("remind", text="Call the bank", in_minutes=60),
        build_change("remind", text="Call the dentist"),
        build_change("schedule", at="2100-01-01T09:00"),
        "OK.",
    )
    assert (await ana.send_and_wait("Remind me")).text == "OK."
    [job] = list_reminders(harness)
    confirmation = await ana.wait_for_text("Reminder set")
    [time_entity] = (each for each in confirmation.entities if each["type"] == "date_time")
    assert time_entity["unix_time"] - time.time() > HOUR_SECONDS / 2
    await ana.wait_for_text("Call the dentist\n\nIt said: Call the bank")
    await ana.wait_for_text("Reminder changed: Friday 1 January 2100, 09:00 UTC")

    hour = datetime.now(UTC).hour
    hours = quiet_hours.parse_quiet_hours(f"{(hour - 3) % 24}-{(hour + 3) % 24}")
    quiet_hours.set_quiet_hours(harness.db, "me", hours)
    mark_job_due(harness, job.name)
    reminder = await ana.wait_for_text("Reminder\n\nCall the dentist")
    assert not reminder.silent, "it was set for a time in quiet hours"
    command = ana.tap_button(reminder, "Snooze")
    ana.send_callback(reminder, command)
    await wait_until(lambda: "Snoozed until" in reminder.text)
    await harness.wait_until_idle()
    [snoozed_job] = list_reminders(harness)
    assert 0 < snoozed_job.next_run - time.time() <= 15 * 60

    [chat] = conversations.list_recent_conversations(harness.db, 1)
    for _ in range(MAX_CONTEXT_NOTES + 1):
        unattended_output.add_context_for_next_turn(harness.db, chat, "Chatty", "word " * 5000)
    mark_job_due(harness, snoozed_job.name, seconds_ago=HOUR_SECONDS)
    reminder = await ana.wait_for_text("Reminder (late")
    assert reminder.silent
    ana.tap_button(reminder, "Done")
    await wait_until(lambda: reminder.text == "✅ Done\n\nCall the dentist")
    assert not (reminder.buttons or list_reminders(harness))
    assert "reminder-" not in str(ana.texts)

    ana.send_message("Which one?")
    await ana.wait_for_text("echo: Which one?")
    prompt = harness.model.last_request.prompt
    assert "Call the dentist" in prompt
    assert prompt.count("A schedule sent this") == MAX_CONTEXT_NOTES
    assert len(prompt) < MAX_CONTEXT_NOTES * (MAX_NOTE_CHARACTERS + 300)


async def test_claude_changes_the_zone_sets_a_reminder_in_it_and_pauses_everything(harness, ana):
    def reject_time_entities(_method, fields):
        if any(each["type"] == "date_time" for each in fields.get("entities") or ()):
            return Rejected("Unsupported type specified")  # as an older server does
        return None

    await wait_until(lambda: get_job(harness, "review"))
    harness.telegram.fault = reject_time_entities
    end_date = datetime.fromtimestamp(time.time() + 10 * 86400, UTC).date()
    harness.model.add_script(
        "I'm in Tokyo",
        build_tool_call("set_time_zone", location="Asia/Tokyo"),
        build_tool_call("remind", text="Call the bank", at="2020-01-01T09:00"),
        build_tool_call("remind", text="Call the bank", at="2100-01-01T09:00"),
        build_tool_call("pause_schedules", until=str(end_date)),
        "Enjoy.",
    )
    await ana.send_and_wait("I'm in Tokyo, so pause everything")
    assert "Back to UTC" in (await ana.wait_for_text("Your time zone is Asia/Tokyo")).buttons
    assert any("That time has passed" in each for each in harness.model.last_request.tool_results)
    confirmation = await ana.wait_for_text("Reminder set: Friday 1 January 2100, 09:00 JST")
    ana.tap_button(confirmation, "Cancel")
    await wait_until(lambda: confirmation.text.startswith("Cancelled"))
    assert not list_reminders(harness)

    notice = await ana.wait_for_text("are paused until")
    assert "00:00 JST" in notice.text
    next_briefing = clock.get_local_time(harness.db, "me", get_job(harness, "briefing").next_run)
    assert f"{next_briefing:%F %R}" == f"{end_date} 07:57"
    ana.tap_button(notice, "Resume now")
    await wait_until(lambda: notice.text.startswith("Your schedules are running"))
    assert not pauses.get_pause_end(harness.db, "me")
    assert get_job(harness, "briefing").next_run <= time.time() + 24 * HOUR_SECONDS


async def test_a_group_gets_mentions_and_an_owners_stand_up(harness, ana):
    await harness.pair_user(2002, role="member")
    await ana.send_and_wait("/remember My salary is 12345")
    owner, member = (harness.create_chat(*user, chat=-500) for user in ((1001, "Ana"), (2002,)))
    await owner.send_and_wait("/group public")
    chat = job_editing.find_owner_conversation(
        harness.db, harness.bridge.settings, "ben", Address.parse("-500")
    )
    timing = {"cron": None, "at": time.time()}
    job_editing.add_job(harness.db, chat, "ben", "reminder", "demo", "Give the demo", timing)
    reminder = await member.wait_for_text("Give the demo")
    assert reminder.get_styled_texts("text_mention") == ["Ben"]
    assert reminder.entities[0]["user"]["id"] == 2002

    private_job = add_job(harness, "doctor", "See the doctor", "reminder")
    mark_job_due(harness, private_job.name)
    private_reminder = await ana.wait_for_text("See the doctor")
    assert not private_reminder.get_styled_texts("text_mention")
    member.send_message(private_reminder.buttons["Done"])
    await member.wait_for_text("I no longer have that reminder.")

    stand_up = build_tool_call("schedule", name="Stand-up", cron="0 0 29 2 *", prompt="Ask us all")
    harness.model.add_script("a stand-up", stand_up, lambda request: request.tool_results[-1])
    member.reply_to(reminder, "Schedule a stand-up")
    await member.wait_for_text("Only an owner can schedule")
    assert not cards.list_open_cards(harness.db)
    owner.reply_to(reminder, "Schedule a stand-up")
    ana.tap_button(await ana.wait_for_card(), "Approve")
    await owner.wait_for_text("Saved:")
    harness.model.add_script("Ask us all", "What did you do yesterday?")
    mark_job_due(harness, "Stand-up")
    await member.wait_for_text("Stand-up\n\nWhat did you do yesterday?")
    assert "salary" not in harness.model.last_request.text
    assert "mcp__turnbridge__recall" not in harness.model.last_request.tools
    assert str(harness.home.root / "guests") in harness.model.last_request.text
    assert_schedule_tool_is_not_offered(harness.model.last_request)
