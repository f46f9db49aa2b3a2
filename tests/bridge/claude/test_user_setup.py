"""The user's own hooks and MCP servers, when they block, hang or fail."""

import json
import os
import signal
import sys
from pathlib import Path

from bridge.claude import transcript
from bridge.core import mcp_servers, watchdog
from stores import conversations
from tests.fakes import server
from tests.fakes.model import ToolCall, make_bash_call
from tests.fakes.server import wait_until

COUNTER_SERVER = {
    "command": sys.executable,
    "args": [str(Path(server.__file__).parent / "mcp_counter.py")],
}


def install_hooks(harness, **commands_by_event):
    harness.write_claude_settings(
        hooks={
            event: [{"hooks": [{"type": "command", "command": command}]}]
            for event, command in commands_by_event.items()
        }
    )


def install_servers(harness, **servers):
    (harness.user_home / ".claude.json").write_text(json.dumps({"mcpServers": servers}))


async def test_a_hung_session_start_hook_and_a_blocked_prompts_reason_are_reported(
    harness, monkeypatch
):
    monkeypatch.setattr(watchdog, "SLOW_HOOK_SECONDS", 0.5)
    install_hooks(
        harness,
        SessionStart="until [ -e ~/finish ]; do sleep 0.05; done",
        UserPromptSubmit="if grep -q deploy; then echo 'No deploys on Friday' >&2; exit 2; fi",
    )
    ana = await harness.start_bridge()
    ana.send_message("hello")
    notice = await ana.wait_for_text("Your SessionStart hook is still running")
    assert "until [ -e ~/finish ]" in notice.text
    (harness.user_home / "finish").touch()
    await harness.wait_until_idle()
    assert [message.text for message in ana.messages if not message.silent] == ["echo: hello"]
    await ana.wait_for_text("echo: hello")
    answer = await ana.send_and_wait("deploy")
    assert answer.text == "Your hook blocked that message: No deploys on Friday"


async def test_each_answer_is_sent_while_a_stop_hook_with_feedback_runs(harness, monkeypatch):
    monkeypatch.setattr(watchdog, "SLOW_HOOK_SECONDS", 0.5)
    wait = "until [ -e ~/{} ]; do sleep 0.05; done".format
    feedback = f"{wait('block')}; echo 'run the linter' >&2; exit 2"
    install_hooks(harness, Stop=f"if [ ! -e ~/block ]; then {feedback}; fi; {wait('finish')}")
    harness.model.add_script("edit it", "Edited.", "Linted.")
    ana = await harness.start_bridge()
    assert (await ana.send_and_wait("edit it")).text == "Edited."
    (harness.user_home / "block").touch()
    await ana.wait_for_text("Linted.")
    (harness.user_home / "finish").touch()
    await harness.wait_until_idle()
    assert [each.text for each in ana.messages if not each.silent] == ["Edited.", "Linted."]
    assert "run the linter" in harness.model.last_request.text
    [notice] = [text for text in ana.texts if "Your Stop hook is still running" in text]
    assert "~/block" in notice


async def test_an_answer_is_not_repeated_when_a_stop_hook_is_interrupted(harness, monkeypatch):
    async def send_and_wait_for_hook(text):
        assert (await ana.send_and_wait(text)).text == f"echo: {text}"
        [process] = harness.bridge.pool.processes.values()
        await wait_until(
            lambda: f"echo: {text}" in transcript.find_transcript(process.session).read_text()
        )
        await wait_until(marker_file.exists)
        marker_file.unlink()
        return process

    monkeypatch.setattr(watchdog, "SLOW_HOOK_SECONDS", 0.5)
    marker_file = harness.user_home / "started"
    install_hooks(harness, Stop=f"touch {marker_file}; sleep 600")
    ana = await harness.start_bridge()
    process = await send_and_wait_for_hook("before the kill")
    os.kill(process.info.pid, signal.SIGKILL)
    await send_and_wait_for_hook("before the restart")
    await harness.restart_bridge()
    assert (await ana.send_and_wait("last")).text == "echo: last"
    assert len(harness.model.requests) == 3


async def test_an_mcp_server_that_exits_is_reported_once_until_it_recovers(harness):
    install_servers(harness, broken={"command": "/bin/false"}, tally=COUNTER_SERVER)
    ana = await harness.start_bridge()
    await ana.send_and_wait("hello")
    await ana.wait_for_text("The MCP server broken does not start")
    assert "The MCP server broken" in (await ana.send_and_wait("/status")).text
    assert "The MCP server broken" in (await harness.run_cli("doctor")).stdout
    await harness.stop_bridge()  # Claude Code rewrites .claude.json just after its first answer

    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    states = [{"name": "broken", "status": "failed"}]  # as the next process would report them
    mcp_servers.record_states(harness.db, conversation, states, is_overdue=False)
    assert mcp_servers.list_failures(harness.db)
    install_servers(harness, broken=COUNTER_SERVER)
    await harness.start_bridge()
    await ana.send_and_wait("hello")
    await wait_until(lambda: not mcp_servers.list_failures(harness.db))
    assert sum("Claude works without it" in text for text in ana.texts) == 1


async def test_a_hung_server_delays_no_reply_and_no_approval(harness, monkeypatch):
    monkeypatch.setattr(mcp_servers, "MAX_PENDING_SECONDS", 3)
    install_servers(harness, hung={"command": "sleep", "args": ["400"]}, tally=COUNTER_SERVER)
    # With this timeout, a start that waited for the server would outlast the test.
    ana = await harness.start_bridge(MCP_TIMEOUT="400000")
    monkeypatch.setattr(mcp_servers, "FULL_WAIT_MS", 400_000)
    await ana.send_and_wait("hello")
    await ana.wait_for_text("The MCP server hung does not start")
    harness.model.add_script("make", make_bash_call("touch made"), "Made.")
    assert (await ana.decide_card(await ana.wait_for_card("make"), "Approve")).text == "Made."
    harness.model.add_script(
        "count", ToolCall("mcp__tally__count"), lambda request: request.tool_results[-1]
    )
    card = await ana.wait_for_card("count")
    await harness.wait_until_awaiting_approval()
    await harness.restart_bridge()
    assert (await ana.decide_card(card, "Approve")).text == "call number 1"
