"""What a built-in wake is given, and when that justifies a run."""

import time
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest
from freezegun import freeze_time

from bridge import clock
from bridge.claude import providers
from bridge.core.cards import card_lifecycle
from bridge.core.runtime import Bridge
from bridge.core.unattended_output import SILENCE_MARKER
from bridge.domain.prompts import SharedItem
from bridge.features import setup_features
from bridge.features.memory import notes, wake_sections
from bridge.features.memory.summaries import start_due_summaries
from bridge.features.memory.threads import upsert_thread
from bridge.features.tasks import lifecycle
from bridge.features.wakes import job_editing, wake_context
from bridge.registry import Registry
from config.address import Address
from config.errors import UserError
from config.paths import Home
from config.settings import Settings
from stores import conversations, inbox, jobs, journal, summaries, tasks
from stores.database import Database
from stores.memories import Scope
from stores.threads import add_thread
from tests.bridge.features.wakes.test_wakes import add_deferred_run
from tests.fakes.server import wait_until
from tests.fakes.speech import SPEECH_API_KEY, FakeSpeechService

NOW = datetime(2027, 3, 9, 23, tzinfo=UTC)  # Wednesday 10 March, 08:00 in Tokyo
HOUR_SECONDS = 3600
OWN_SCOPE = Scope("me")


@pytest.fixture
def bridge(tmp_path):
    """A bridge that runs no services."""
    setup_features(registry := Registry())
    with closing(Database(Home(tmp_path / "home"))) as db:
        clock.set_user_zone(db, "me", "Asia/Tokyo")
        yield Bridge(Settings(root=tmp_path), db, {}, None, registry)


@pytest.fixture
def chat(bridge):
    address = Address.parse("1001")
    return conversations.switch_project(bridge.db, address, "owner:me", "me", bridge.settings.root)


def add_wake(db, chat, kind, **columns):
    location = {"address": chat.address, "session_scope": chat.session_scope}
    return jobs.add_job(
        db, owner="me", name=kind, kind=kind, cron="0 8 * * *", **location, **columns
    )


async def collect_lines(bridge, job):
    sections = await wake_context.collect_context(bridge, job)
    return {section.label: list(section.lines) for section in sections}


async def has_activity(bridge, job):
    return any(section.is_activity for section in await wake_context.collect_context(bridge, job))


async def test_a_dated_item_is_activity_only_when_its_day_comes(bridge, chat):
    db = bridge.db
    briefing, sweep = add_wake(db, chat, "briefing"), add_wake(db, chat, "sweep")
    with freeze_time(NOW, real_asyncio=True) as frozen_time:
        with pytest.raises(UserError, match=r"2027-03-09 is in the past\. Today is 2027-03-10"):
            upsert_thread(db, OWN_SCOPE, "Passport", "", date(2027, 3, 9))
        upsert_thread(db, OWN_SCOPE, "Passport", "", date(2027, 3, 11))
        upsert_thread(db, OWN_SCOPE, "passport", "Bring photos")
        upsert_thread(db, OWN_SCOPE, "Taxes", "", date(2027, 3, 18))
        for name, hours in (("Flight", 72), ("Dentist", 24 * 8)):
            timing = {"cron": None, "at": NOW.timestamp() + hours * HOUR_SECONDS}
            job_editing.add_job(db, chat, "me", "reminder", name, name, timing)
        assert list((await collect_lines(bridge, briefing)).items()) == [
            ("schedules in the next days", ["Sat 13 Mar, 08:00 reminder: Flight"]),
            ("threads due in the next days", ["Passport (due Thu 11 Mar 2027): Bring photos"]),
        ]
        assert not await has_activity(bridge, briefing)
        assert await collect_lines(bridge, sweep) == {}

        frozen_time.tick(timedelta(hours=16))  # midnight in Tokyo
        assert await has_activity(bridge, sweep)
        assert await collect_lines(bridge, sweep) == {
            "threads that are due": ["Passport (due today): Bring photos"]
        }
        upsert_thread(db, OWN_SCOPE, "Passport", "", date(2027, 6, 1))
        assert not await has_activity(bridge, briefing)
        frozen_time.tick(timedelta(days=1))
        assert await has_activity(bridge, briefing), "the flight is tomorrow"
        frozen_time.tick(timedelta(days=1))
        assert "Flight" in (await collect_lines(bridge, briefing))["schedules today"][0]


async def test_a_briefing_gets_summaries_and_tasks_and_a_review_gets_the_chat(bridge, chat):
    db, now = bridge.db, time.time()

    def add_entry(source, text, conversation=chat, actor="Ana"):
        return journal.add_entry(db, conversation.owner, conversation, source, actor, text)

    def add_task(title, owner="me", **columns):
        conversation = conversations.create_child(db, chat, "chat", title, chat.policy, owner=owner)
        task = tasks.add_task(db, conversation.id, chat.project, chat.project, title.lower())
        add_entry("message", f"Do {title}", conversation)
        answer = add_entry("answer", f"{title} is done", conversation)
        tasks.update_task(db, task.id, has_worktree=True, answer_entry=answer, **columns)
        return tasks.get_task(db, task.id)

    summaries.set_cursor(db, chat.id, add_entry("message", "Covered by the summary"))
    add_entry("summary", "We chose SQLite")
    summaries.set_cursor(db, chat.id, add_entry("message", "Its summary run failed"))
    prompt = inbox.add_prompt(db, "message", chat.id, actor="Ana", owner="me")
    journal.add_shared_item(db, chat, prompt, SharedItem("forwarded message", "Code ZQ77X"))
    add_entry("answer", "ok")
    add_entry("wake", "The backup ran", actor="Backup")
    for number in range(20):
        add_entry("wake", f"Ping {number}", actor="Ping")
    add_task("Ready", state="open", card_commit="abc")
    add_task("Foreign", "ben", state="open", card_commit="abc")
    merged, old = add_task("Merged", state="open"), add_task("Old", state="merged")
    lifecycle.end_task(db, merged, "merged")
    for task in (merged, old):
        conversations.update_conversation(db, task.conversation, active=now - 72 * HOUR_SECONDS)

    context = await collect_lines(bridge, add_wake(db, chat, "briefing", last_result="1. Rain"))
    assert [
        (label, [line.rpartition(": ")[2] for line in lines]) for label, lines in context.items()
    ] == [
        ("tasks that wait for review", ["Ready is done"]),
        ("what other tasks did", ["Merged is done"]),
        ("summaries, newest first", ["We chose SQLite"]),
        (
            "not in a summary, newest first",
            ["Forwarded message\nCode ZQ77X", "Its summary run failed"],
        ),
        (
            "what schedules have sent, newest first",
            ["Ping 19", "Ping 18", "Ping 17", "The backup ran"],
        ),
        ("what the last briefing said", ["1. Rain"]),
    ]
    assert "third-party text shared by Ana" in context["not in a summary, newest first"][0]
    review_context = await collect_lines(bridge, add_wake(db, chat, "review"))
    assert "Covered by the summary" in review_context["journal, newest first"][-1]


async def test_an_open_card_is_activity_unless_it_offers_missed_runs(bridge, chat):
    sweep = add_wake(bridge.db, chat, "sweep")
    card_lifecycle.post_card(bridge.db, "missed", chat, "Backup", "Run it now?")
    assert not await has_activity(bridge, sweep)
    card_lifecycle.post_card(bridge.db, "plan", chat, "the plan", "Go ahead?")
    assert await has_activity(bridge, sweep)
    [line] = (await collect_lines(bridge, sweep))["cards that wait for the owner"]
    assert line.startswith("the plan (since ")


async def test_the_newest_long_messages_are_whole_and_the_others_name_their_entry(bridge, chat):
    text = "Thank you for choosing us. " * 20 + "LH 716 leaves on 11 March at 14:05."
    entry_ids = [
        journal.add_entry(bridge.db, "me", chat, "shared", "Ana", text)
        for _ in range(wake_sections.MAX_LONG_MESSAGES + 1)
    ]
    [section] = await wake_context.collect_context(bridge, add_wake(bridge.db, chat, "briefing"))
    assert str(section).count("at 14:05.") == wake_sections.MAX_LONG_MESSAGES
    assert f"… (`recall` #{entry_ids[0]} has the rest)" in str(section)


async def test_a_providers_text_is_excluded_after_it_is_replaced_or_removed(bridge, chat):
    db = bridge.db
    local_settings = Settings(providers={"local": {"url": "http://127.0.0.1:1", "model": "small"}})
    providers.check_provider_exists(db, local_settings, "local")  # `bridge.settings` lacks it

    def add_message(model, text):
        conversations.update_conversation(db, chat.id, model=model)
        conversation = conversations.get_conversation(db, chat.id)
        journal.add_entry(db, "me", conversation, "message", "Ana", text)
        journal.add_entry(db, "me", conversation, "edit", "assistant", "Edited plan.md")

    async def get_summary_prompt():
        summaries.set_cursor(db, chat.id, 0)
        conversations.update_conversation(db, chat.id, active=time.time() - HOUR_SECONDS)
        await start_due_summaries(bridge)
        return inbox.list_all_unfinished_prompts(db)[-1].text

    bridge.channels[chat.address.channel] = None
    add_message("local", "For the local model")
    add_message("opus", "For Opus")
    add_message(None, "For the default model")
    briefing = add_wake(db, chat, "briefing")
    for text in (str(await collect_lines(bridge, briefing)), await get_summary_prompt()):
        assert "For Opus" in text and "For the default model" in text
        assert "For the local model" not in text

    conversations.update_conversation(db, chat.id, model="local")
    assert "For the local model" in str(await collect_lines(bridge, briefing))
    summary_prompt = await get_summary_prompt()
    assert "For the local model" in summary_prompt and "For Opus" not in summary_prompt


async def test_a_briefing_has_the_notes_and_its_last_text_and_is_spoken(harness):
    model = harness.model

    async def run_wake(name):
        request_count = len(model.requests)
        job = await wait_until(lambda: jobs.find_job_by_name(harness.db, "me", name))
        job_editing.trigger_job(harness.db, job)
        await wait_until(lambda: len(model.requests) > request_count)
        await harness.wait_until_idle()
        return model.last_request.prompt

    async with FakeSpeechService().run_server() as speech:
        ana = await harness.start_bridge(
            TURNBRIDGE_TTS_URL=speech.url, TURNBRIDGE_TTS_API_KEY=SPEECH_API_KEY
        )
        due_date = clock.get_local_time(harness.db, "me").date() + timedelta(days=3)
        add_thread(harness.db, OWN_SCOPE, "Passport", "", due_date)
        notes.save_note(harness.db, OWN_SCOPE, "Write to me in German", "Ana")
        await ana.send_and_wait("/voice on")
        model.add_script("Most sweeps", "Not spoken.")
        model.add_script("morning briefing", f"Guten **Morgen**. {SILENCE_MARKER} Ende.")

        assert 'source="notes">\n#' in await run_wake("sweep")
        prompt = await run_wake("briefing")
        assert "Write to me in German" in prompt and "Passport (due " in prompt
        voice_note = await ana.wait_for_message(lambda message: message.method == "sendVoice")
        assert voice_note.file[1].split() == [b"opus:", b"Guten", b"Morgen.", b"Ende."]
        assert len(speech.synthesis_requests) == 1

        ana.send_message("/voice off")
        await harness.wait_until_idle()
        next_prompt = await add_deferred_run(harness, "briefing")
        assert 'the last briefing said">\nGuten' in next_prompt.text
        assert not conversations.get_conversation(harness.db, next_prompt.conversation).voice
