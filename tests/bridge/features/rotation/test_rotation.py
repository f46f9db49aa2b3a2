import pytest

from bridge.claude import transcript
from bridge.features.rotation import session_rotation
from stores import conversations
from tests.bridge.core.support import grant_command
from tests.fakes.model import ErrorResponse, make_bash_call
from tests.fakes.server import wait_until

SUMMARY_TRIGGER = "about to be replaced"


@pytest.fixture(autouse=True)
def shorten_rotation_delay(monkeypatch):
    monkeypatch.setattr(session_rotation, "IDLE_DELAY_SECONDS", 0.01)


def count_summary_requests(harness):
    return sum(SUMMARY_TRIGGER in request.prompt for request in harness.model.requests)


async def test_rotation_preserves_context_and_waits_for_background_tasks(harness, monkeypatch):
    idle_checks, is_idle = [], session_rotation._is_idle_since

    def record_idle_check(*arguments):
        idle_checks.append(is_idle(*arguments))
        return idle_checks[-1]

    monkeypatch.setattr(session_rotation, "_is_idle_since", record_idle_check)
    ana = await harness.start_bridge(TURNBRIDGE_ROTATE_AT="0.05")
    await ana.send_and_wait("My cat is Miso")
    old_session = conversations.list_recent_conversations(harness.db, 1)[0].session
    harness.model.input_tokens = 60_000
    harness.model.add_script(
        SUMMARY_TRIGGER, make_bash_call("touch no"), "The owner's cat is Miso."
    )
    wait_command = "until [ -e go ]; do sleep 0.05; done"
    harness.model.add_script(
        "begin", make_bash_call(wait_command, run_in_background=True), "Started."
    )
    grant_command(harness, wait_command)
    assert (await ana.send_and_wait("begin")).text == "Started."
    await wait_until(lambda: idle_checks)
    assert not any(idle_checks)
    assert count_summary_requests(harness) == 0
    (harness.project / "go").touch()
    await ana.wait_for_message()
    await ana.send_and_wait("and now?")
    assert (await ana.wait_for_text("fresh one")).silent
    harness.model.input_tokens = 100
    await ana.send_and_wait("What is my cat called?")
    [prompt] = harness.model.last_request.prompts
    assert "The owner's cat is Miso." in prompt
    assert not any("cat is Miso." in text for text in ana.texts)
    assert transcript.find_transcript(old_session)
    assert not (harness.project / "no").exists()


async def test_the_old_session_continues_when_the_rotation_summary_fails(harness, ana):
    await ana.send_and_wait("Hello")
    harness.model.input_tokens = 360_000  # under 40% of the window, near Claude Code's compaction
    harness.model.add_script(
        SUMMARY_TRIGGER,
        ErrorResponse(400, "invalid_request_error", "Your credit balance is too low"),
    )
    await ana.send_and_wait("My cat is Miso")
    await wait_until(lambda: count_summary_requests(harness))
    await ana.send_and_wait("Still there?")
    assert "My cat is Miso" in harness.model.last_request.prompts[1]
    assert ana.texts == ["echo: Hello", "echo: My cat is Miso", "echo: Still there?"]
