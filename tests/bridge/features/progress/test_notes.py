"""Progress notes: the text that Claude writes between tool calls."""

from bridge.features.progress import view
from tests.bridge.features.progress.test_view import shorten_progress_intervals, wait_for_progress
from tests.bridge.features.projects.conftest import disable_pacing  # noqa: F401
from tests.fakes.model import Pause, Thinking, ToolCall
from tests.fakes.server import wait_until

GLOB_CALL = ToolCall("Glob", pattern="*")


async def test_answers_are_sent_and_notes_and_thinking_stay_in_the_progress_message(
    harness, ana, monkeypatch
):
    shorten_progress_intervals(monkeypatch)
    finding = "The cause:\n- a stale lock\n- a missing index"
    notes = [[f"Step {number}.", GLOB_CALL] for number in range(3)]
    thinking = [Thinking("Checking the config."), GLOB_CALL]
    harness.model.add_script(
        "work", [finding, GLOB_CALL], *notes, thinking, [pause := Pause(), "It is fixed now."]
    )
    ana.send_message("work")
    progress = await wait_for_progress(ana, "Checking the config.")
    assert "Step 2." in progress.text
    pause.release_waiters()
    assert (await ana.wait_for_message()).text == "It is fixed now."
    assert (await ana.wait_for_text("a stale lock")).silent
    assert len(ana.messages) == 2
    await wait_until(lambda: progress.text.startswith("Done"))
    assert all(f"Step {number}." in progress.text for number in range(3))

    harness.model.add_script("how many", ["There are 42 of them.", GLOB_CALL], "Saved.")
    assert (await ana.send_and_wait("how many")).text == "Saved."
    assert ana.texts[2:] == ["There are 42 of them.", "Saved."], "an answer before one last call"

    # A draft is not renewed without new text.
    await harness.wait_until_idle()
    telegram = harness.telegram
    harness.model.add_script("search", ["Let me look. ", pause := Pause(), GLOB_CALL], [Pause()])
    ana.send_message("search")
    await wait_until(lambda: "Let me look" in str(telegram.drafts))
    monkeypatch.setattr(view, "TYPING_INTERVAL_SECONDS", 0.5)
    pause.release_waiters()
    await wait_until(lambda: any("Looking for" in m.text for m in ana.progress if m.buttons))
    draft_count = len(telegram.get_calls("sendMessageDraft"))
    typing_count = len(telegram.get_calls("sendChatAction"))
    await wait_until(lambda: len(telegram.get_calls("sendChatAction")) > typing_count + 3)
    assert len(telegram.get_calls("sendMessageDraft")) == draft_count
