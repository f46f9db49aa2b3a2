"""/restart. The service manager is a fake script, and the test starts the next process."""

import os
import signal
import sys

import pytest

from bridge.operations import autostart, restart_command
from tests.fakes.server import wait_until

PID_QUERIES = {
    autostart.Systemd: ("systemctl", "echo {pid}"),
    autostart.Launchd: ("launchctl", """echo '{{\n\t"PID" = {pid};\n}};'"""),
}


@pytest.fixture
def install_service(harness, install_script):
    def install_fake_service(supervisor_class, pid):
        os.environ.update(harness.environment)
        program, script = PID_QUERIES[supervisor_class]
        install_script(program, script.format(pid=pid))
        service_file = supervisor_class(harness.home).file
        service_file.parent.mkdir(parents=True, exist_ok=True)
        service_file.touch()

    return install_fake_service


async def test_the_bridge_exits_once_and_reports_its_return(harness, install_service):
    supervisor_class = autostart.Launchd if sys.platform == "darwin" else autostart.Systemd
    process = harness.fork_bridge("import sys; sys.argv.append('--launchd')")
    install_service(supervisor_class, process.pid)
    assert "Restarting" in (await harness.owner.send_and_wait("/restart")).text
    await wait_until(lambda: process.poll() is not None)
    assert process.exitcode == 1, "launchd restarts only a job that fails"

    ana = await harness.start_bridge()
    assert (await ana.wait_for_message()).text.startswith("I'm back, on turnbridge 0.")
    await harness.wait_until_idle()
    await harness.restart_bridge()
    await ana.send_and_wait("/status")
    assert len(ana.texts) == 3


@pytest.mark.parametrize("supervisor_class", PID_QUERIES)
async def test_a_restart_is_refused_unless_the_bridge_would_return(
    harness, install_service, monkeypatch, supervisor_class
):
    signals = []
    monkeypatch.setattr(signal, "raise_signal", signals.append)
    monkeypatch.setattr(autostart, "create_supervisor", supervisor_class)
    ana = await harness.start_bridge()
    assert "not running as the service" in (await ana.send_and_wait("/restart")).text
    install_service(supervisor_class, os.getpid() + 1)
    assert "not running as the service" in (await ana.send_and_wait("/restart")).text

    install_service(supervisor_class, os.getpid())
    harness.home.config_file.write_text('web_port = "eighty"\n')
    assert "web_port: expected a whole number" in (await ana.send_and_wait("/restart")).text
    harness.home.config_file.unlink()

    monkeypatch.setattr(restart_command.background_tasks, "list_conversation_ids", lambda _: [1])
    warning = await ana.send_and_wait("/restart")
    assert "ends its background tasks" in warning.text
    assert not signals
    ana.tap_button(warning, "Restart now")
    assert await wait_until(lambda: signals) == [signal.SIGTERM]
