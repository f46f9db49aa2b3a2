"""A schedule's own grants, and what a run does about a card that nobody answers."""

import time
from pathlib import Path

import pytest

from bridge.domain.calls import ToolCall as Call
from bridge.features.wakes import (
    card_timeouts,
    job_editing,
    job_grants,
    needs,
    pauses,
    triggered_runs,
)
from config.errors import UserError
from config.paths import Home
from stores import cards, conversations, grants, inbox, jobs, journal, pending_runs
from tests.bridge.core.support import start_background_task
from tests.bridge.features.projects.conftest import disable_pacing  # noqa: F401
from tests.bridge.features.wakes.test_wakes import (
    HOUR_SECONDS,
    add_deferred_run,
    add_job,
    build_tool_call,
    get_job,
    mark_job_due,
)
from tests.bridge.web.dashboard_client import find_free_port
from tests.fakes.model import Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until


def make_read_call(path):
    return ToolCall("Read", file_path=str(path))


def report_results(request):
    return "Results: " + " | ".join(request.tool_results)


def backdate_open_card(harness):
    [card] = cards.list_open_cards(harness.db)
    created = time.time() - card_timeouts.CARD_TIMEOUT_SECONDS
    cards.update_card(harness.db, card.id, created=created)


async def test_one_tap_grants_the_needs_to_that_schedule_alone(harness, ana):
    model, notes = harness.model, harness.directory / "notes"
    notes.mkdir()
    (notes / "plan.md").write_text("fly on Friday")
    (notes / ".env").write_text("KEY=hunter2")
    schedule = build_tool_call(
        "schedule",
        name="Digest",
        cron="0 9 29 2 *",
        prompt="Digest the notes",
        needs=[f"Read({notes}/**)", "WebFetch(domain:news.invalid)"],
    )
    await start_background_task(harness, ana)
    model.add_script("Every leap day", schedule, "Scheduled.")
    card = await ana.wait_for_card("Every leap day")
    assert f"- read {notes}\n- connect to news.invalid" in card.text
    assert "Digest the notes" in card.text
    assert "at 09:00 on February 29" in card.text
    assert card.text.count("09:00 UTC") == 3
    assert not get_job(harness, "Digest")
    await ana.decide_card(card, "Approve")

    calls = [make_read_call(notes / "plan.md"), make_bash_call("echo ran >> log")]
    model.add_script("Digest the notes", *calls, make_read_call(notes / ".env"), report_results)
    ana.tap_button(await ana.wait_for_text("Digest is scheduled"), "Try it now")
    card = await ana.wait_for_card()
    assert "echo ran >> log" in card.text
    ana.tap_button(card, "Approve")
    card = await ana.wait_for_card()
    assert "may hold secrets" in card.text
    ana.tap_button(card, "Approve")
    assert "fly on Friday" in (await ana.wait_for_text("Results:")).text
    offer = await ana.wait_for_text("Keep what you approved")
    assert "run: echo ran >> log" in offer.text
    assert ".env" not in offer.text
    ana.tap_button(offer, "Keep")
    await wait_until(lambda: "may now" in offer.text)
    kept_need = needs.Need("command", "echo ran >> log", harness.project)
    assert kept_need in job_grants.list_granted_needs(harness.db, get_job(harness, "Digest"))

    model.add_script("The same", calls[1])
    assert "echo ran" in (await ana.wait_for_card("The same in the chat")).text
    ana.send_message("/grants")
    listing = await ana.wait_for_text("2. Digest only: connect to news.invalid")
    ana.tap_button(listing, "Revoke 2")
    await wait_until(lambda: "news.invalid" not in listing.text)
    ana.send_message(f"/job {get_job(harness, 'Digest').id} delete")
    await wait_until(lambda: not grants.list_active_grants(harness.db))


async def test_a_briefing_waits_once_then_delivers_and_can_be_allowed_and_rerun(harness, ana):
    calls = [make_bash_call("touch first"), make_bash_call("touch second")]
    harness.model.add_script("morning briefing", *calls, "Good morning.")
    mark_job_due(harness, "briefing")
    card = await ana.wait_for_card()
    await harness.wait_until_awaiting_approval()
    backdate_open_card(harness)
    await ana.wait_for_text("Good morning.")
    offer = await ana.wait_for_text("Briefing skipped this")
    assert "• touch first\n• touch second" in offer.text
    assert not list(harness.project.iterdir())
    await wait_until(lambda: card.text.startswith("Skipped after 10 minutes"))
    assert sum("touch second" in text for text in ana.texts) == 1, "it had no card"

    job = get_job(harness, "briefing")
    former_grant = {"kind": "command", "rule": "make", "label": "make", "actor": "Ana"}
    grants.add_grant(harness.db, job=job.id, project=harness.directory / "former", **former_grant)
    command = ana.tap_button(offer, "Allow and rerun")
    await ana.wait_for_text("Good morning.")
    granted_commands = [grant.rule for grant in grants.list_job_grants(harness.db, job.id)]
    assert granted_commands == ["touch first", "touch second"]
    assert {file.name for file in harness.project.iterdir()} == {"first", "second"}
    assert "what the last briefing said" not in harness.model.last_request.prompt
    ana.send_message(command)
    await ana.wait_for_text("That button was used")


async def test_an_own_schedule_waits_until_its_next_run_and_a_stuck_run_is_replaced(harness, ana):
    db, model = harness.db, harness.model
    model.add_script("Tidy up", make_bash_call("rm -r build"), "Tidied what I could.")
    add_job(harness, "tidy", "Tidy up")
    mark_job_due(harness, "tidy")
    first_card = await ana.wait_for_card()
    await harness.wait_until_awaiting_approval()
    backdate_open_card(harness)
    card_timeouts.skip_overdue_cards(harness.bridge)
    assert cards.list_open_cards(db)

    model.add_script("Tidy up", "The next run is done.", "Tidied what I could.")
    mark_job_due(harness, "tidy")
    await ana.wait_for_text("Tidied what I could.")
    assert list((await ana.wait_for_text("tidy skipped this")).buttons) == ["Run again"]
    await ana.wait_for_text("The next run is done.")
    await wait_until(lambda: first_card.text.startswith("Skipped, since the next run is due"))

    prompt = await add_deferred_run(harness, "briefing")
    inbox.update_prompt(db, prompt.id, created=time.time() - 24 * HOUR_SECONDS)
    model.add_script("morning briefing", "Today's news.")
    mark_job_due(harness, "briefing")
    await ana.wait_for_text("Today's news.")
    assert inbox.get_prompt_state(db, prompt.id) == "dropped"


async def test_a_rerun_of_a_triggered_run_has_its_payload(harness, ana):
    harness.model.add_script("Triage it", make_bash_call("touch ticket"), "Triaged.")
    job = add_job(harness, "triage", "Triage it")
    jobs.update_job(harness.db, job.id, on_card="deliver")
    triggered_runs.enqueue_job_run(harness.db, job, "disk full", origin="hook:1")
    await ana.wait_for_card()
    await harness.wait_until_awaiting_approval()
    backdate_open_card(harness)
    await ana.wait_for_text("Triaged.")
    offer = await ana.wait_for_text("triage skipped this")
    assert "This run had third-party text" in offer.text
    pauses.set_pause_end(harness.db, "me", time.time() + HOUR_SECONDS)  # the rerun stays pending
    ana.tap_button(offer, "Allow and rerun")
    [rerun] = await wait_until(lambda: pending_runs.list_pending_runs(harness.db))
    assert (rerun.job, rerun.payload) == (job.id, "disk full")
    assert [grant.rule for grant in grants.list_job_grants(harness.db, job.id)] == ["touch ticket"]
    assert get_job(harness, "triage").last_run is None, "a run with a payload covers no period"


def grant_command(harness, job, command):
    granted_needs = [needs.Need("command", command, harness.project)]
    job_grants.set_granted_needs(
        harness.db, harness.bridge.settings, job, granted_needs, "Ana", None
    )


async def test_grants_apply_only_with_the_prompt_that_was_shown_with_them(harness):
    ana = await harness.start_bridge(TURNBRIDGE_WEBHOOK_PORT=str(find_free_port()))
    db, model = harness.db, harness.model
    job = add_job(harness, "triage", "Triage it")
    await start_background_task(harness, ana)
    model.add_script("Triage it", [pause := Pause(), make_bash_call("touch ticket")], "Triaged.")
    triggered_runs.enqueue_job_run(db, job, "disk full", origin="hook:1")
    await wait_until(lambda: pause.reached)
    jobs.update_job(db, job.id, offer={"token": "earlier"})
    job_editing.update_job(db, job, "File a ticket", None)
    assert get_job(harness, "triage").offer is None
    grant_command(harness, job, "touch ticket")
    run = conversations.get_conversation(db, jobs.find_active_run(db, job.id))
    assert not grants.list_run_grants(db, run), "the sandbox's proxy reads these"
    pause.release_waiters()
    assert "touch ticket" in (await ana.wait_for_card()).text
    await harness.wait_until_awaiting_approval()

    model.add_script("File a ticket", make_bash_call("touch ticket"), "Filed.")
    mark_job_due(harness, "triage")
    assert list((await ana.wait_for_text("triage skipped this")).buttons) == ["Run again"]
    await ana.wait_for_text("Filed.")
    assert (harness.project / "ticket").exists()

    reword = build_tool_call("schedule", name="triage", prompt="Other")
    model.add_script("Reword it", reword, report_results)
    added = await harness.run_cli("webhook", "add", "alerts", "--schedule", "triage")
    assert "run: touch ticket" in added.stdout, added.stderr
    card = await ana.wait_for_card("Reword it")
    assert "A webhook also starts it" in card.text
    grant_command(harness, job, "touch unseen")
    ana.tap_button(card, "Approve")
    assert "changed after its card" in (await ana.wait_for_text("Results:")).text
    assert get_job(harness, "triage").text == "File a ticket"


async def test_a_run_with_a_payload_delays_the_briefing_and_does_not_replace_it(harness, ana):
    db, briefing = harness.db, get_job(harness, "briefing")
    harness.model.add_script("morning briefing", [pause := Pause(), "The disk is full."])
    triggered_runs.enqueue_job_run(db, briefing, "disk full", origin="hook:1")
    await wait_until(lambda: pause.reached)
    harness.model.add_script("morning briefing", "Good morning.")
    add_job(harness, "tea", "Make tea", "reminder")
    with db.open_transaction():  # due jobs are processed in order
        jobs.update_job(db, briefing.id, due=time.time() - 1)
        mark_job_due(harness, "tea")
    await ana.wait_for_text("Make tea")
    pause.release_waiters()
    await ana.wait_for_text("The disk is full.")
    await ana.wait_for_text("Good morning.")


async def test_a_one_off_run_delivers_without_its_card_and_can_be_rerun_once(harness, ana):
    harness.model.add_script("Triage it", make_bash_call("touch ticket"), "Triaged.")
    location = get_job(harness, "briefing")
    triggered_runs.enqueue_prompt_run(
        harness.db, location, "Alert", "Triage it", "disk full", origin="hook:1"
    )
    await ana.wait_for_card()
    await harness.wait_until_awaiting_approval()
    backdate_open_card(harness)
    await ana.wait_for_text("Alert\n\nTriaged.")
    pauses.set_pause_end(harness.db, "me", time.time() + HOUR_SECONDS)  # the rerun stays pending
    command = ana.tap_button(await ana.wait_for_text("Alert skipped this"), "Run again")
    [rerun] = await wait_until(lambda: pending_runs.list_pending_runs(harness.db))
    assert (rerun.text, rerun.payload) == ("Triage it", "disk full")
    assert not (harness.project / "ticket").exists()
    ana.send_message(command)
    await ana.wait_for_text("That button was used")


async def test_a_schedule_reads_the_download_that_it_names_and_no_other(harness, ana):
    job = add_job(harness, "trip", "Remind me of what Ticket.txt says")
    [chat] = conversations.list_recent_conversations(harness.db, 1)
    directory = harness.home.get_downloads_directory(chat.id)
    directory.mkdir(parents=True)
    for name, text in (("7-1.txt", "seat 12A"), ("8-1.txt", "my diary")):
        (directory / name).write_text(text)
    entry_id = journal.add_entry(harness.db, "me", chat, "shared", "Ana", "file\nticket.txt")
    harness.db.update_row("journal", entry_id, path=directory / "7-1.txt")
    calls = [make_read_call(directory / name) for name in ("7-1.txt", "8-1.txt")]
    harness.model.add_script("Remind me of what", *calls)
    mark_job_due(harness, job.name)
    assert "8-1.txt" in (await ana.wait_for_card()).text
    assert "seat 12A" in harness.model.last_request.tool_results[0]


@pytest.mark.parametrize(
    ("rule", "error"),
    [
        ("Read(~/.ssh)", "may hold secrets"),
        ("Read(.env)", "may hold secrets"),
        ("Read(~/.claude)", "contains credentials"),
        ("Read(~)", "contains credentials"),
        ("Read(//)", "contains credentials"),
        ("Read(link)", "real path"),
        ("Read(*.md)", "no pattern"),
        ("Bash(cat .env)", "may hold secrets"),
        ("Bash(git push)", "a card each time"),
        ("Bash(curl:*)", "exact commands"),
        ("Bash(ls\nid)", "one line"),
        ("Bash", "none of these"),
        ("WebFetch(domain:*)", "none of these"),
        ("mcp__calendar", "none of these"),
        ("mcp__turnbridge__schedule", "none of these"),
    ],
)
def test_a_wide_or_secret_need_is_refused(tmp_path, rule, error):
    project = tmp_path.resolve() / "project"
    project.mkdir()
    (project / "link").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(UserError, match=error):
        needs.parse_rules([rule], project, Home(tmp_path / "bridge"))


@pytest.mark.parametrize(
    ("rule", "tool", "arguments", "expected"),
    [
        ("WebFetch(domain:News.test)", "WebFetch", {"url": "https://www.news.test/a"}, True),
        ("WebFetch(domain:news.test)", "WebFetch", {"url": "https://news.test.b.test/"}, False),
        ("WebFetch(domain:news.test)", "WebFetch", {"url": "https://news.test@b.test/"}, False),
        ("mcp__mail__list", "mcp__mail__list_and_delete", {}, False),
        ("Read(notes)", "Grep", {"pattern": "x", "path": "notes/2027"}, True),
        ("Read(notes)", "Read", {"file_path": "notes/../other"}, False),
        ("Read(notes)", "Read", {"file_path": "notes/link"}, False),
        ("Read(notes)", "Glob", {"pattern": "../*", "path": "notes"}, False),
        ("Read(notes)", "Write", {"file_path": "notes/a"}, False),
        ("Edit(notes)", "Write", {"file_path": "notes/a"}, True),
        ("Edit(notes)", "Write", {"file_path": "notes/.bashrc"}, False),
        ("Bash(make)", "Bash", {"command": "make; id"}, False),
    ],
)
def test_a_need_covers_only_its_own_calls(tmp_path, rule, tool, arguments, expected):
    project = tmp_path.resolve() / "project"
    (project / "notes").mkdir(parents=True)
    (project / "notes/link").symlink_to(Path("../other"))
    [need] = needs.parse_rules([rule], project, Home(tmp_path / "bridge"))
    assert need.covers_call(Call("", tool, arguments, project)) == expected
