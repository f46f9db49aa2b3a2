import subprocess

import psutil

from bridge import processes
from tests.crashes import crash_test
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until


async def test_no_message_is_lost_across_kills_and_network_faults(harness):
    counts = await crash_test.run_crash_test(harness, kill_count=4, seed=1)
    assert counts["kills"] == 4
    assert 1 <= counts["ran"] <= counts["approved"] <= counts["cards"]


async def test_startup_after_sigkill_terminates_only_the_orphaned_tools(harness):
    log = harness.project / "log"
    harness.model.add_script("go", make_bash_call("echo ran >> log; sleep 600"))
    harness.model.add_script("was cut off", "Picked up.")
    bridge_process = harness.fork_bridge()
    harness.owner.send_message("go")
    await wait_until(lambda: harness.owner.messages, timeout=90)
    harness.owner.tap_button(await harness.owner.wait_for_card(), "Allow")
    await wait_until(log.exists)
    orphans = processes.find_tagged_processes(processes.get_home_tag(harness.home))
    bridge_process.kill()
    bridge_process.join()
    unrelated_process = subprocess.Popen(
        ["sleep", "600"], env={processes.PROCESS_TAG_VARIABLE: "another home"}
    )
    harness.children.append(unrelated_process)

    await harness.start_bridge()
    assert len(orphans) >= 2
    assert not [p for p in orphans if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert unrelated_process.poll() is None
    await harness.owner.wait_for_text("picking it up again")
    await harness.wait_until_idle()
    assert "may have partly run" in harness.model.last_request.text
    assert log.read_text() == "ran\n"
