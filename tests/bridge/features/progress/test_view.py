import time
from types import SimpleNamespace

from adapters.telegram import rate_limits
from bridge.core import turn_results
from bridge.features.progress import view
from config import redaction
from stores import conversations, progress
from tests.fakes.model import Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until
from tests.fakes.telegram import make_rate_limit_error
from tests.harness import OWNER_ID

LIVE_METHODS = {"setMessageReaction", "sendChatAction", "sendMessageDraft", "editMessageText"}
KEY = "ghp_" + "a1B2" * 9


def shorten_progress_intervals(monkeypatch):
    for name in (
        "POLL_INTERVAL_SECONDS",
        "DRAFT_INTERVAL_SECONDS",
        "TEXT_DELAY_SECONDS",
        "STEPS_DELAY_SECONDS",
    ):
        monkeypatch.setattr(view, name, 0.03)
    monkeypatch.setattr(rate_limits, "GROUP_LIVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(rate_limits, "LIVE_INTERVAL_SECONDS", 0)


async def wait_for_progress(chat, text):
    def find_message():
        return next((message for message in chat.progress if text in message.text), None)

    return await wait_until(
        find_message, explain=lambda: [message.text for message in chat.progress]
    )


def count_peak_calls(seconds, get_call_times):
    return max(
        sum(start <= at < start + seconds for at in get_call_times) for start in get_call_times
    )


async def test_a_quick_answer_is_one_message_and_a_slow_one_streams(harness, ana, monkeypatch):
    telegram = harness.telegram
    monkeypatch.setattr(view, "POLL_INTERVAL_SECONDS", 60)  # the turn ends before the first refresh
    await ana.send_and_wait("quick")
    assert len(telegram.sent) == 1
    assert not LIVE_METHODS & {call.method for call in telegram.calls}

    shorten_progress_intervals(monkeypatch)
    (harness.project / ".env").write_text("PASSWORD='correct horse battery'\n")
    redaction.register_project_secrets(harness.project)
    pauses = [Pause() for _ in range(4)]
    chunks = [
        f"**Keys**: {KEY[:20]}",
        f"{KEY[20:]} and correct horse ",
        "battery. That ",
        "is all.",
    ]
    harness.model.add_script(
        "slowly", [part for pair in zip(pauses, chunks, strict=True) for part in pair]
    )
    user_message = ana.send_message("slowly")
    await wait_until(
        lambda: telegram.get_calls("sendChatAction") and telegram.get_calls("setMessageReaction")
    )
    [reaction] = telegram.get_calls("setMessageReaction")
    assert (reaction["message_id"], reaction["reaction"][0]["emoji"]) == (
        user_message["message_id"],
        "👀",
    )
    full_text = "Keys: [redacted key] and [redacted PASSWORD]. That"
    for pause, draft in zip(pauses, ["Keys:", "Keys: [redacted key] and", full_text], strict=False):
        pause.release_waiters()
        await wait_until(
            lambda d=draft: telegram.drafts.get(OWNER_ID) == d, explain=lambda: telegram.drafts
        )
    assert all(draft["can_stop"] for draft in telegram.get_calls("sendMessageDraft"))
    pauses[-1].release_waiters()
    assert (await ana.wait_for_message()).text == f"{full_text} is all."
    assert not telegram.drafts
    assert not [call for call in telegram.calls if "ghp_" in str(call) or "horse" in str(call)]


async def test_a_slow_or_rejected_draft_neither_delays_nor_outlasts_the_answer(
    harness, ana, monkeypatch
):
    shorten_progress_intervals(monkeypatch)
    telegram, draft_pause, send_draft = harness.telegram, Pause(), harness.telegram.sendMessageDraft

    async def send_delayed_draft(fields):
        await draft_pause.wait_for_release()
        return send_draft(fields)

    telegram.sendMessageDraft = send_delayed_draft
    harness.model.add_script("race", ["Some words ", write_pause := Pause(), "and more."])
    ana.send_message("race")
    await wait_until(lambda: draft_pause.reached)
    write_pause.release_waiters()
    await ana.wait_for_message()
    await harness.wait_until_idle()
    draft_pause.release_waiters()
    await wait_until(lambda: ana.progress and ana.progress[0].deleted)
    assert not telegram.drafts

    harness.model.add_script("endless", ["On and on " * 1000, Pause()])
    ana.send_message("endless")
    assert (await wait_until(lambda: telegram.drafts))[OWNER_ID].startswith("…")  # its tail
    telegram.push_update(
        stopped_message_generation={"chat": telegram._build_chat(OWNER_ID), "draft_id": 1}
    )
    assert (await ana.wait_for_message()).text == "Stopped."

    telegram.inject_faults("sendMessageDraft", make_rate_limit_error(3600))
    call_count = len(telegram.get_calls("sendMessageDraft"))
    harness.model.add_script("flood", ["Other words ", write_pause := Pause(), "and more."])
    ana.send_message("flood")
    await wait_until(lambda: len(telegram.get_calls("sendMessageDraft")) > call_count)
    attempts, acquire_slot = [], rate_limits.RateLimiter.try_acquire_action_slot

    def record_attempt(pacer, chat):
        attempts.append(chat)
        return acquire_slot(pacer, chat)

    monkeypatch.setattr(rate_limits.RateLimiter, "try_acquire_action_slot", record_attempt)
    await wait_until(lambda: len(attempts) >= 10)
    write_pause.release_waiters()
    assert (await ana.wait_for_message()).text == "Other words and more."
    assert len(telegram.get_calls("sendMessageDraft")) == call_count + 1


async def test_progress_is_edited_in_one_silent_message_and_then_collapsed(
    harness, ana, monkeypatch
):
    shorten_progress_intervals(monkeypatch)
    (harness.project / "log.txt").write_text(f"\x1b[31mred\x1b[0m {KEY[:9]}\x1b[1m{KEY[9:]}\x07\n")
    assert "Mirror: on" in (await ana.send_and_wait("/mirror on")).text
    subagent = {"description": "Survey", "prompt": "look around", "run_in_background": False}
    harness.model.add_script(
        "look around", ToolCall("Glob", pattern="*.txt"), [subagent_pause := Pause(), "Seen."]
    )
    harness.model.add_script(
        "tidy up",
        ToolCall("TaskCreate", subject="Read the log", description="All of it"),
        ToolCall("TaskCreate", subject="Fix it", description="Well"),
        ToolCall("Read", file_path=str(harness.project / "missing.md")),
        make_bash_call("cat log.txt"),
        [read_pause := Pause(), ToolCall("TaskUpdate", taskId="1", status="completed")],
        ToolCall("Agent", **subagent),
        make_bash_call("touch made"),
        "Tidy.",
    )
    ana.send_message("tidy up")
    progress_message = await wait_for_progress(ana, "red [redacted key]")
    assert progress_message.text.split("\n\n")[1:] == [
        "☐ Read the log\n☐ Fix it",
        "✗ Reading missing.md\n✓ Running cat log.txt",
        "red [redacted key]",
    ]
    await ana.send_and_wait("/mirror off")
    read_pause.release_waiters()
    await wait_for_progress(ana, "▸ Asking a subagent Survey\n↳ Survey: ✓ Looking for *.txt")
    assert "☑ Read the log\n☐ Fix it" in progress_message.text
    assert not progress_message.get_styled_texts("pre")
    subagent_pause.release_waiters()
    card = await ana.wait_for_card()
    await wait_for_progress(ana, "Waiting for a card")
    assert (await ana.decide_card(card, "Approve")).text == "Tidy."
    await wait_for_progress(ana, "Done · 5 steps · ")
    assert (ana.progress, progress_message.silent, progress_message.buttons) == (
        [progress_message],
        True,
        {},
    )
    assert "\n" not in progress_message.text
    await wait_until(lambda: not progress.list_messages(harness.db))


async def test_only_attended_turns_in_private_groups_get_progress_edits(harness, monkeypatch):
    shorten_progress_intervals(monkeypatch)
    await harness.start_bridge(ALLOWED_CHAT_IDS=f"{OWNER_ID},-200")
    team, public = (
        harness.create_chat(OWNER_ID, chat=-100, topic=7),
        harness.create_chat(OWNER_ID, chat=-200),
    )
    await team.send_and_wait("/group private")
    harness.model.add_script("ponder", ToolCall("Glob", pattern="*"), ["So far so good ", Pause()])
    public.send_message("@pocket_bot ponder")
    child_run = conversations.create_conversation(
        harness.db,
        harness.bridge.settings.allowlisted_owners[0],
        "owner:me",
        "me",
        harness.project,
        kind="review",
        title="x",
    )
    turn_results.enqueue_bridge_prompt(harness.bridge.db, child_run, "wake", "ponder")
    await wait_until(lambda: sum("No files found" in r.text for r in harness.model.requests) == 2)
    team.send_message("ponder")
    progress_message = await wait_for_progress(team, "So far so good")
    team.tap_button(progress_message, "Stop")
    await wait_for_progress(team, "Stopped · 1 step")
    assert len(harness.bridge.turns) == 2
    assert {message.chat for message in harness.telegram.sent} == {-100}
    live_calls = {
        (c.method, c.fields["chat_id"]) for c in harness.telegram.calls if c.method in LIVE_METHODS
    }
    assert {each for each in live_calls if each[1] != -100} == {
        ("setMessageReaction", -200),
        ("sendChatAction", -200),
    }


async def test_progress_falls_back_to_edits_and_a_restart_deletes_the_stale_message(
    harness, ana, monkeypatch
):
    shorten_progress_intervals(monkeypatch)
    harness.telegram.sendMessageDraft = None
    harness.model.add_script("write", ["Once upon ", Pause()])
    harness.model.add_script("was cut off", ["A time ", write_pause := Pause(), "long ago."])
    ana.send_message("write")
    first = await wait_for_progress(ana, "Once upon")
    await wait_until(lambda: progress.list_messages(harness.db))
    await harness.restart_bridge()
    second = await wait_for_progress(ana, "A time")
    write_pause.release_waiters()
    assert (await ana.wait_for_message()).text == "A time long ago."
    await wait_until(lambda: first.deleted and second.deleted)


async def test_half_a_minute_of_tool_calls_stays_within_the_rate_limits(harness, ana, monkeypatch):
    """Use the real intervals on a faster clock, in a private chat and a group concurrently."""
    speed = 10
    fast_clock = SimpleNamespace(monotonic=lambda: speed * time.monotonic(), time=time.time)
    monkeypatch.setattr(rate_limits, "time", fast_clock)
    monkeypatch.setattr(view, "time", fast_clock)
    # Sleep durations, which the clock does not scale.
    for name in (
        "POLL_INTERVAL_SECONDS",
        "STEPS_DELAY_SECONDS",
    ):
        monkeypatch.setattr(view, name, getattr(view, name) / speed)
    team = harness.create_chat(OWNER_ID, chat=-100)
    await team.send_and_wait("/group private")

    def build_step(number, seconds):
        call = ToolCall("Read", file_path=str(harness.project / str(number)))
        return [f"Step {number}. ", Pause(seconds / speed), call]

    durations = [0.5] * 24 + [2.5] * 8  # at first, more steps than a private chat may have edits
    steps = [part for step in enumerate(durations) for part in build_step(*step)]
    harness.model.add_script("busy", steps, "Finished.")
    call_count = len(harness.telegram.calls)
    ana.send_message("busy")
    team.send_message("busy")
    for chat in (ana, team):
        assert (await chat.wait_for_message()).text.endswith("Finished.")
        progress_message = await wait_for_progress(chat, "Done · 32 steps")
        assert len(progress_message.versions) >= 2
        assert [message.silent for message in chat.progress if not message.deleted] == [True]

    def get_call_times(chat, *methods):
        calls = (call for call in harness.telegram.calls[call_count:] if call.method in methods)
        return [speed * call.at for call in calls if call.fields["chat_id"] == chat.id]

    # Telegram allows 40 in 30 s, one a second, and 20 a minute. The answer is one more.
    assert count_peak_calls(30, get_call_times(ana, "sendMessageDraft", "sendChatAction")) <= 40
    assert count_peak_calls(10, get_call_times(ana, "sendMessage", "editMessageText")) <= 10 + 1
    assert count_peak_calls(30, get_call_times(team, "sendMessage", "editMessageText")) <= 10 + 1


def test_a_private_chat_gets_at_most_one_live_update_a_second(monkeypatch):
    """Poll on a simulated clock, since on a busy machine the view is slower than the limit."""
    limiter, update_times = rate_limits.RateLimiter(), []
    for now in (1000 + tick / 10 for tick in range(300)):
        monkeypatch.setattr(rate_limits, "time", SimpleNamespace(monotonic=lambda now=now: now))
        if limiter.try_acquire_live_slot(str(OWNER_ID)):
            update_times.append(now)
    assert 0 < count_peak_calls(10, update_times) <= 10
