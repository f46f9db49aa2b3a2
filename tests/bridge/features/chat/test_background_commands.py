"""The background work in /status."""

from tests.fakes.model import ToolCall, make_bash_call
from tests.fakes.server import wait_until

SERVER = r"seq 5000; printf '10%%\r\033[32mready\033[0m %s\n' $KEY; touch started; sleep 600"


async def test_status_lists_shows_and_stops_each_background_command_and_subagent(harness):
    harness.write_claude_settings(permissions={"allow": ["Bash"]})
    (harness.project / ".env").write_text("API_KEY=classified-value\n")
    (harness.project / "serve.sh").write_text(SERVER)
    ana = await harness.start_bridge(KEY="classified-value")
    server = ToolCall("Bash", command="sh serve.sh", description="Serve", run_in_background=True)
    harness.model.add_script(
        "start", server, make_bash_call("sleep 600", run_in_background=True), "Started."
    )
    await ana.send_and_wait("start")
    await wait_until((harness.project / "started").exists)
    status = await ana.send_and_wait("/status")
    assert "Background command 1: Serve, for " in status.text
    assert list(status.buttons) == ["Output 1", "Stop 1", "Output 2", "Stop 2"]
    output = await ana.decide_card(status, "Output 1")
    assert output.text.endswith("5000\nready [redacted API_KEY]") and "4900" not in output.text
    assert "no output yet" in (await ana.decide_card(status, "Output 2")).text

    ben = await harness.pair_user(2002)
    assert "ended already" in (await ben.send_and_wait(status.buttons["Stop 1"])).text
    assert (await ana.decide_card(status, "Stop 1")).text == "Stopped Serve."
    ana.tap_button(status, "Stop 1")
    await ana.wait_for_text("ended already")
    ana.send_message("/status")
    assert "Serve" not in (await ana.wait_for_text("Background command 1: Run it")).text

    ana.tap_button(status, "Stop 2")
    await ana.wait_for_text("Stopped Run it.")
    processes = harness.bridge.pool.processes.values()
    await wait_until(lambda: not any(process.has_pending_work for process in processes))

    agent = ToolCall("Agent", description="Audit", prompt="subtask", run_in_background=True)
    harness.model.add_script("delegate", agent, "Delegated.")
    command = make_bash_call("touch running; tail -f /dev/null")
    harness.model.add_script("subtask", ["Checking the logs.", command])
    ana.send_message("delegate")
    await ana.wait_for_text("Delegated.")
    await wait_until((harness.project / "running").exists)
    ana.send_message("/status")
    status = await ana.wait_for_text("Background subagent 1: Audit")
    output = await ana.decide_card(status, "Output 1")
    assert "Bash: touch running; tail -f /dev/null" in output.text
    ana.tap_button(output, "Stop")
    await ana.wait_for_text("Stopped Audit.")
    ana.send_message("/status")
    assert not (await ana.wait_for_text("Project:")).buttons
