"""Wakes, reminders and scheduled prompts, on the real claude."""

import time
from dataclasses import replace

import pytest

from bridge.claude import transcript
from bridge.core import pairing, turn_results, unattended_budget, unattended_output
from bridge.core.unattended_output import SILENCE_MARKER
from bridge.features.wakes import job_editing, runs, scheduler, wake_context
from config.address import Address
from config.errors import UserError
from stores import conversations, inbox, jobs, journal, spending, threads
from stores.memories import Scope
from tests.fakes.model import ErrorResponse, Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until

HOUR_SECONDS = 3600
YEARLY = {"cron": "0 0 29 2 *", "at": None}  # never fires during a test
GLOB_CALL = ToolCall("Glob", pattern="*")


def build_tool_call(tool_name, **arguments):
    return ToolCall(f"mcp__turnbridge__{tool_name}", **arguments)


def add_job(harness, name, text, kind="prompt", when=YEARLY, at="1001"):
    chat = job_editing.find_owner_conversation(
        harness.db, harness.bridge.settings, "me", Address.parse(at)
    )
    return job_editing.add_job(harness.db, chat, "me", kind, name, text, when)


def get_job(harness, name):
    return jobs.find_job_by_name(harness.db, "me", name)


def list_conversations(harness, address):
    ids = conversations.list_ids_by_address(harness.db, address)
    return [conversations.get_conversation(harness.db, each) for each in ids]


def mark_job_due(harness, name, seconds_ago=0):
    """Set the job's only pending fire time to `seconds_ago` seconds in the past."""
    stored_job, fire_time = get_job(harness, name), time.time() - seconds_ago
    timing = YEARLY if stored_job.cron else {"at": fire_time}
    jobs.update_job(harness.db, stored_job.id, next_run=fire_time, **timing)
    return stored_job.id, fire_time


async def run_job(harness, name, seconds_ago=0):
    """Mark the job as due, and wait until its run and its deliveries finish."""
    job_id, fire_time = mark_job_due(harness, name, seconds_ago)
    await wait_until(
        lambda: (
            not (j := jobs.find_job(harness.db, job_id)) or not (j.due or j.next_run == fire_time)
        )
    )
    await harness.wait_until_idle()


async def add_deferred_run(harness, name):
    """Add an active run of the job that starts no process for an hour, and return its prompt."""
    bridge, job = harness.bridge, get_job(harness, name)
    chat = job_editing.find_owner_conversation(bridge.db, bridge.settings, "me", job.address)
    sections = await wake_context.collect_context(bridge, job)
    with bridge.db.open_transaction():
        runs.start_run(bridge, job, chat, sections, bridge.settings.wake_budget)
        [prompt] = inbox.list_unfinished_prompts(bridge.db, jobs.find_active_run(bridge.db, job.id))
        inbox.update_prompt(bridge.db, prompt.id, not_before=time.time() + HOUR_SECONDS)
    return prompt


def assert_schedule_tool_is_not_offered(request):
    # A deferred tool is not in `request.tools`: it is only named in the text.
    assert "mcp__turnbridge__list_schedules" in request.text
    assert "mcp__turnbridge__schedule" not in request.text


async def test_a_wake_waits_at_a_card_across_a_restart_and_never_blocks_the_chat(harness, ana):
    model = harness.model
    model.add_script(
        "Look at the build", make_bash_call("echo ran >> log"), "1. Green.\n2. The cache is stale."
    )
    job = add_job(harness, "CI", "Look at the build")
    mark_job_due(harness, "CI")
    card = await ana.wait_for_card()
    assert card.text.startswith("From CI")
    # The card is shown before Claude Code has stored its deferred call.
    await harness.wait_until_awaiting_approval()
    await harness.restart_bridge()

    assert "running already" in (await ana.send_and_wait(f"/job {job.id} run")).text
    assert (await ana.send_and_wait("hello")).text == "echo: hello"
    assert (await ana.send_and_wait("yes")).text == "echo: yes", (
        "a typed yes must not decide the wake's card"
    )
    assert "2. The cache is stale." in (await ana.decide_card(card, "Approve")).text
    assert (harness.project / "log").read_text() == "ran\n"
    [child_run] = [c for c in list_conversations(harness, Address.parse("1001")) if c.title]
    await wait_until(lambda: child_run.id not in harness.bridge.pool.processes)
    await ana.send_and_wait("Tell me more about the second item")
    assert "The cache is stale.\n</untrusted-" in model.last_request.prompt

    assert transcript.find_transcript(child_run.session)
    conversations.update_conversation(
        harness.db, child_run.id, active=time.time() - 25 * HOUR_SECONDS
    )
    await harness.restart_bridge()
    await wait_until(lambda: not transcript.find_transcript(child_run.session))
    assert not [c for c in list_conversations(harness, child_run.address) if c.title]


async def test_built_in_wakes_send_a_message_only_when_there_is_new_activity(harness):
    ana = await harness.start_bridge(TURNBRIDGE_BRIEFING_ALWAYS="false")
    await wait_until(lambda: get_job(harness, "review"))
    model = harness.model
    model.add_script("morning briefing", "Good morning.")
    model.add_script("Most sweeps", ["Nothing is urgent. ", f"**{SILENCE_MARKER}**"])
    for name in ("sweep", "review"):
        await run_job(harness, name)
    assert not model.requests

    await run_job(harness, "briefing", seconds_ago=2 * HOUR_SECONDS)
    assert "Briefing\n\nGood morning.\n\n(late: it was due " in (await ana.wait_for_message()).text
    assert "what they would like" in model.last_request.prompt
    await run_job(harness, "briefing")
    assert len(model.requests) == 1, "its own last message is not new activity"

    harness.make_repository()
    (harness.project / "draft.txt").touch()
    threads.add_thread(harness.db, Scope("me"), "Renew the domain", "It lapses on Friday")
    journal.add_entry(
        harness.db, "me", None, "summary", "assistant", "We talked. " * 90 + "Bo owes a key."
    )
    with harness.db.open_transaction():
        for number in range(600):
            journal.add_entry(harness.db, "me", None, "message", "Ana", f"Small talk {number}")
    briefing = replace(get_job(harness, "briefing"), last_run=time.time() - HOUR_SECONDS)
    sections = await wake_context.collect_context(harness.bridge, briefing)
    for fact in (
        "Renew the domain",
        "Bo owes a key",
        "Test: first",
        "main, 1 uncommitted; ?? draft.txt",
    ):
        assert any(fact in str(section) for section in sections), fact

    await run_job(harness, "sweep")
    assert "Renew the domain" in model.last_request.prompt
    assert len(ana.messages) == 1
    job_editing.trigger_job(harness.db, get_job(harness, "sweep"))
    assert (await ana.wait_for_message()).text == "Sweep\n\nNothing to report."

    skill = harness.project / ".claude/skills/old/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: old\ndescription: Deploys by FTP\n---\n")
    await ana.send_and_wait("/remember We deploy by pushing")
    model.add_script("past week", [SILENCE_MARKER, GLOB_CALL], "Tidied.")
    mark_job_due(harness, "review")
    await ana.wait_for_text("Tidied.")
    assert "old (uses: 0): Deploys by FTP" in model.last_request.prompt
    assert "mcp__turnbridge__archive_skill" in model.last_request.tools
    assert "REPORT" not in str(
        [harness.telegram.sent, harness.telegram.get_calls("sendMessageDraft")]
    )


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Checking.", f"`{SILENCE_MARKER}`."], []),
        ([f"{SILENCE_MARKER} on CI, but the disk is full."], ["on CI, but the disk is full."]),
        (["A long report. " * 20 + SILENCE_MARKER], [("A long report. " * 20).strip()]),
    ],
)
def test_the_silence_marker_never_suppresses_a_report(texts, expected):
    assert unattended_output.remove_silence_marker(texts) == expected


async def test_reminders_need_no_model_and_missed_runs_are_offered(harness, ana):
    model = harness.model
    once = {"cron": None, "at": time.time() + HOUR_SECONDS}
    add_job(harness, "bank", "Call the bank", "reminder", once)
    add_job(harness, "pills", "Take the pills", "reminder")
    add_job(harness, "backup", "Check the backup", when=once)
    await harness.stop_bridge()
    for name in ("bank", "pills", "backup"):
        mark_job_due(harness, name, seconds_ago=30 * HOUR_SECONDS)
    await harness.start_bridge()
    assert "Reminder (late: it was due on " in (await ana.wait_for_text("Call the bank")).text
    card = await ana.wait_for_card()
    assert "Take the pills, due on" in card.text
    assert "backup, due on" in card.text
    assert not model.requests
    model.add_script("Check the backup", "It is whole.")
    ana.tap_button(card, "Run now")
    await ana.wait_for_text("Reminder\n\nTake the pills")
    await ana.wait_for_text("It is whole.")
    assert [each.name for each in jobs.list_jobs(harness.db) if not each.is_built_in] == ["pills"]


async def test_spending_stops_at_the_run_and_daily_budgets(harness, ana):
    model = harness.model
    for _ in range(3):  # runs of a removed channel reserve neither budget nor capacity
        location = (Address.parse("slack:D1"), "owner:me", "me", harness.project)
        stuck_run = conversations.create_conversation(harness.db, *location, kind="wake", budget=1)
        turn_results.enqueue_bridge_prompt(harness.db, stuck_run, "wake", "Stuck")
    assert unattended_budget.get_next_run_budget(harness.bridge, "me") == 1
    harness.db.execute_write("DELETE FROM inbox")
    model.input_tokens = 50_000  # about $0.20 a request
    model.add_script("Dig", GLOB_CALL, GLOB_CALL, make_bash_call("touch found"), *[GLOB_CALL] * 20)
    add_job(harness, "dig", "Dig")
    mark_job_due(harness, "dig")
    assert "its cap of $1.00" in (await ana.decide_card(await ana.wait_for_card(), "Approve")).text
    assert 1 <= spending.get_unattended_cost(harness.db, 0) < 1.2, (
        "the budget is not reset by the card's new process"
    )
    await ana.wait_for_text("1 file")  # the change line

    spending.record_usage(harness.db, stuck_run, spending.Usage("model", 1, 0, 1, 0.6))
    model.input_tokens = 200_000  # about $0.80
    model.add_script("Watch", SILENCE_MARKER)
    message_count = len(ana.messages)
    watchers = [add_job(harness, f"watch {number}", "Watch") for number in range(6)]
    with harness.db.open_transaction():
        for each in watchers:
            mark_job_due(harness, each.name)
    await ana.wait_for_text("today's $3.00")
    await run_job(harness, "watch 0")
    assert 3 <= spending.get_unattended_cost(harness.db, 0) < 3.9, "over by one request at most"
    assert len(ana.messages) == message_count + 1
    add_job(harness, "tea", "Tea", "reminder")
    await run_job(harness, "tea")
    await ana.wait_for_text("Tea")

    model.add_script("Brief me", "Good morning.")
    job_editing.update_job(harness.db, get_job(harness, "briefing"), "Brief me", None)
    for _ in range(2):  # only the day's first is exempt from the daily budget
        await run_job(harness, "briefing")
    assert sum("Good morning." in text for text in ana.texts) == 1


async def test_three_failures_pause_a_job_and_a_usage_limit_does_not_count(harness, ana):
    add_job(harness, "CI", "Look at the build")
    for _ in range(2):
        runs.record_run_failure(harness.db, get_job(harness, "CI"))
    limit = {"status": "rejected", "reset": str(int(time.time()) + HOUR_SECONDS)}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    harness.model.forced_error = ErrorResponse(429, "rate_limit_error", "limit", headers)
    assert not get_job(harness, "CI").is_paused
    mark_job_due(harness, "CI")
    await ana.wait_for_text("I'll")
    assert get_job(harness, "CI").failures == 2
    harness.model.forced_error = ErrorResponse(400, "invalid_request_error", "broken")
    [deferred] = inbox.list_all_unfinished_prompts(harness.db)
    inbox.update_prompt(harness.db, deferred.id, not_before=0)
    await ana.wait_for_text("Claude could not finish")
    paused = await ana.wait_for_text("CI failed 3 times in a row, so I paused it.")
    assert get_job(harness, "CI").is_paused
    ana.tap_button(paused, "Resume")
    await wait_until(
        lambda: not get_job(harness, "CI").is_paused and not get_job(harness, "CI").failures
    )


async def test_a_job_runs_in_its_own_project_with_its_chats_permissions(harness, ana):
    model, ben = harness.model, await harness.pair_user(2002, role="member")
    private_job = add_job(harness, "doctor", "See the doctor", "reminder")
    stretch = build_tool_call("remind", text=f"Stretch in {harness.user_home}", in_minutes=0.001)
    model.add_script("Remind me", stretch, "OK.")
    ben.send_message("Remind me")
    await ben.wait_for_text("Reminder\n\nStretch in ~")
    await ben.wait_for_text("OK.")
    assert_schedule_tool_is_not_offered(model.last_request)
    assert "Nothing is scheduled" in (await ben.send_and_wait("/schedules")).text
    assert "over, or deleted" in (await ben.send_and_wait(f"/job {private_job.id} delete")).text
    add_arguments = ("schedule", "add", "x", "--cron", "@daily", "--prompt", "Say hi", "--chat")
    assert "no scheduled prompts" in (await harness.run_cli(*add_arguments, 2002)).stderr

    topic = harness.create_chat(1001, "Ana", chat=-500, topic=7)
    await topic.send_and_wait("/group private")
    assert "Nothing is scheduled" in (await topic.send_and_wait("/schedules")).text
    (other_project := harness.directory / "other").mkdir()
    conversations.switch_project(harness.db, Address.parse("-500:7"), "group", "me", other_project)
    add_job(harness, "standup", "Sum it up", at="-500:7")
    conversations.switch_project(
        harness.db, Address.parse("-500:7"), "group", "me", harness.project
    )
    model.add_script("Sum it up", "Summed.")
    await run_job(harness, "standup")
    await topic.wait_for_text("Summed.")
    assert str(other_project) in model.last_request.text

    await topic.send_and_wait("/group public")
    await run_job(harness, "standup")
    await ana.wait_for_text("I paused standup")

    model.add_script("Sum it up", [pause := Pause(), "Private."])
    add_job(harness, "slow", "Sum it up")
    mark_job_due(harness, "slow")
    await wait_until(lambda: pause.reached)
    pairing.revoke_binding(harness.db, Address.parse("1001"), "listed")
    pause.release_waiters()
    await harness.wait_until_idle()
    assert "Private." not in str(ana.texts)


async def test_a_subagent_cannot_outlive_its_run(harness, ana):
    subagent = ToolCall(
        "Agent", description="Look", prompt="Count the files", run_in_background=True
    )
    harness.model.add_script(
        "Delegate", subagent, lambda request: f"Heard: {request.tool_results[-1]}"
    )
    harness.model.add_script("Count the files", "There are nine.")
    add_job(harness, "count", "Delegate")
    mark_job_due(harness, "count")
    assert "There are nine." in (await ana.wait_for_text("Heard:")).text


async def test_the_cli_edits_schedules_and_a_long_list_is_paginated(harness):
    async def run_schedule_command(*arguments):
        result = await harness.run_cli("schedule", *arguments)
        return result.stdout + result.stderr

    added = await run_schedule_command(
        "add", "CI", "--cron", "0 9 * * 1-5", "--prompt", "Look at the build"
    )
    assert added.startswith("Added CI: at 09:00 on Monday through Friday; next ")
    assert "at 06:30 every day" in await run_schedule_command(
        "edit", "briefing", "--cron", "30 6 * * *"
    )
    assert await run_schedule_command("remove", "sweep") == "Turned off sweep.\n"
    listed = await harness.run_executable("schedule", "list", PYTHONPROFILEIMPORTTIME="1")
    assert "sweep: at 13:03 every day; paused" in listed.stdout
    imported = {line.rpartition("|")[2].strip() for line in listed.stderr.splitlines()}
    assert "stores.watchers" in imported
    assert not imported & {"claude_agent_sdk", "aiohttp"}, "they take seconds to import"

    ana = await harness.start_bridge()
    with pytest.raises(UserError, match="already"):
        add_job(harness, "ci", "Again")
    with harness.db.open_transaction():
        for number in range(scheduler.MAX_TIMER_JOBS + 1):
            add_job(harness, f"job {number}", f"Task number {number}")
        offline_job = add_job(harness, "away", "Elsewhere", "reminder")
        jobs.update_job(harness.db, offline_job.id, address="slack:D1", next_run=time.time())
    page = await ana.send_and_wait("/schedules")
    assert f"{jobs.count_jobs(harness.db, 'me')} in all" in page.text
    ana.tap_button(page, "Next")
    await wait_until(lambda: page.text.startswith("9. "))
    page = await ana.send_and_wait("/schedules NUMBER 37")
    ana.tap_button(page, "Pause 1")
    await wait_until(lambda: "Resume 1" in page.buttons)
    assert page.buttons["Run 1"].startswith(f"/job {get_job(harness, 'job 37').id} run")
    ana.tap_button(page, "Show 1")
    await wait_until(lambda: "Task number 37" in page.text)
    ana.tap_button(page, "Delete")
    await wait_until(lambda: page.text.startswith("Deleted job 37"))
    assert not get_job(harness, "job 37")
    assert get_job(harness, "away").due, "the job stays due until its channel is configured"
    assert get_job(harness, "sweep").is_paused
