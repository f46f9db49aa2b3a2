"""Orphaned processes exit before the bridge continues, even if their environment is unreadable."""

import json
import subprocess
import sys

import anyio
import psutil
import pytest

from bridge import process_tracker, processes
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def start_process(harness, *command, **options):
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    harness.children.append(process)
    return process


@pytest.fixture
def hidden_environments(monkeypatch):
    """Simulate macOS, where psutil returns an empty environment for system programs."""
    monkeypatch.setattr(psutil.Process, "environ", lambda _: {})
    monkeypatch.setattr(process_tracker, "IS_ENABLED", True)
    monkeypatch.setattr(process_tracker, "POLL_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(process_tracker, "_process_tags", {})


async def test_a_process_that_survives_sigterm_and_its_late_child_are_awaited(harness):
    script = (
        "import signal, subprocess, time\n"
        "start_child = lambda *_: print(subprocess.Popen(['sleep', '600']).pid, flush=True)\n"
        "signal.signal(signal.SIGTERM, start_child)\n"
        "memory = b'x' * 200_000_000  # freeing it delays the exit after SIGKILL\n"
        "print(flush=True)\n"
        "time.sleep(600)\n"
    )
    tag = processes.get_home_tag(harness.home)
    orphan = start_process(
        harness, sys.executable, "-c", script, env={processes.PROCESS_TAG_VARIABLE: tag}
    )
    orphan.stdout.readline()
    await processes.terminate_processes(tag)
    assert orphan.poll() == -9
    assert int(orphan.stdout.readline()) not in {
        process.pid for process in processes.find_tagged_processes(tag)
    }


async def test_tracked_processes_are_found_after_a_restart(harness, hidden_environments):
    harness.home.create_private_directories()
    tag, records_path = processes.get_home_tag(harness.home), harness.home.state / "processes.json"
    unrelated_process = start_process(harness, "sleep", "600")
    script = "read line; sleep 600 & echo $!"
    shell = start_process(harness, "sh", "-c", script, start_new_session=True)
    process_tracker.track_process(shell.pid, f"{tag}:1")
    shell.stdin.close()
    orphan = psutil.Process(int(shell.stdout.readline()))
    shell.wait()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(process_tracker.poll_processes, harness.home)
        await wait_until(records_path.exists)
        tasks.cancel_scope.cancel()

    process_tracker._process_tags.clear()
    reused_pid_record = [
        unrelated_process.pid,
        psutil.Process(unrelated_process.pid).create_time() - 1,
        tag,
    ]
    records_path.write_text(json.dumps([*json.loads(records_path.read_text()), reused_pid_record]))
    process_tracker.load_records(harness.home)
    await processes.terminate_processes(f"{tag}:2")
    assert is_alive(orphan)
    await processes.terminate_processes(tag)
    assert not is_alive(orphan)
    assert unrelated_process.poll() is None


async def test_orphaned_tools_are_terminated_when_environments_are_unreadable(
    harness, hidden_environments
):
    script = "from bridge import process_tracker; process_tracker.IS_ENABLED = True"
    pid_path, records_path = harness.project / "pid", harness.home.state / "processes.json"
    (harness.project / "start.sh").write_text("sleep 600 & echo $! > pid; wait")
    harness.write_claude_settings(permissions={"allow": ["Bash"]})
    harness.model.add_script("go", make_bash_call("sh start.sh"))
    bridge = harness.fork_bridge(script)
    harness.owner.send_message("go")
    tool = psutil.Process(int(await wait_until(lambda: pid_path.exists() and pid_path.read_text())))
    await wait_until(lambda: records_path.exists() and f"[{tool.pid}," in records_path.read_text())
    bridge.kill()
    bridge.join()
    assert is_alive(tool)
    await harness.start_bridge()
    assert not is_alive(tool)
