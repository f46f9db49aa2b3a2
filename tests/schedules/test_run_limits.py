"""A scheduled run has at most its chat's permissions, and stops when its schedule is deleted."""

import re

import psutil
import pytest

from bridge.core.tools import Caller
from bridge.features.wakes import job_editing, job_grants, schedule_tools
from bridge.features.wakes.needs import Need
from stores import cards, inbox, jobs
from tests.bridge.features.wakes.test_wakes import (
    HOUR_SECONDS,
    add_deferred_run,
    add_job,
    build_tool_call,
    get_job,
    mark_job_due,
)
from tests.bridge.web.dashboard_client import DashboardClient, start_dashboard
from tests.fakes.model import Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until


@pytest.fixture
async def ana(ana, harness):
    await wait_until(lambda: get_job(harness, "review"))
    return ana


def write_file(path):
    return ToolCall("Write", file_path=str(path), content="text")


async def test_a_run_in_plan_mode_edits_only_after_its_plan_is_approved(harness, ana):
    def write_plan(request):
        return write_file(re.search(r"/[\w/.-]+/plans/[\w-]+\.md", request.text)[0])

    output_file = harness.project / "output.txt"
    await ana.send_and_wait("/mode plan")
    edit = write_file(output_file)
    harness.model.add_script("Edit it", edit, write_plan, ToolCall("ExitPlanMode"), edit, "Done!")
    add_job(harness, "planned", "Edit it")
    mark_job_due(harness, "planned")
    card = await ana.wait_for_card()
    assert "Write a file?" in card.text
    assert "plan mode" in harness.model.last_request.prompt
    card = await ana.decide_card(card, "Deny")
    assert "From planned" in card.text
    assert not output_file.exists()
    assert "Done!" in (await ana.decide_card(card, "Go ahead")).text
    assert output_file.exists()
    chat = job_editing.find_owner_conversation(
        harness.db, harness.bridge.settings, "me", get_job(harness, "planned").address
    )
    assert chat.planning, "the approval applies to that run only"


@pytest.mark.parametrize("mode", ["plan", "careful"])
async def test_a_stricter_mode_applies_to_an_active_run(harness, ana, mode):
    output_file = harness.project / "output.txt"
    harness.model.add_script("Edit later", [pause := Pause(), write_file(output_file)], "Finished.")
    add_job(harness, "later", "Edit later")
    mark_job_due(harness, "later")
    await wait_until(lambda: pause.reached)
    await ana.send_and_wait(f"/mode {mode}")
    await ana.send_and_wait("/mode edits")  # a run's permissions are never relaxed
    pause.release_waiters()
    assert "Write a file?" in (await ana.wait_for_message()).text
    assert not output_file.exists()


async def test_deleting_a_schedule_in_the_terminal_stops_its_run(harness, ana):
    command, pid_file = "echo $$ > pid.new; mv pid.new pid; exec sleep 300", harness.project / "pid"
    edit = write_file(harness.project / "output.txt")
    harness.model.add_script("Work slowly", make_bash_call(command), edit, "Finished.")
    job = add_job(harness, "slow", "Work slowly")
    needs = [Need("command", command, harness.project)]
    job_grants.set_granted_needs(harness.db, harness.bridge.settings, job, needs, "Ana", None)
    mark_job_due(harness, "slow")
    await wait_until(pid_file.exists)
    pid, run_id = int(pid_file.read_text()), jobs.find_active_run(harness.db, job.id)
    result = await harness.run_cli("schedule", "remove", "slow")
    assert job_editing.RUN_STOPPED_NOTICE in result.stdout
    assert not inbox.list_unfinished_prompts(harness.db, run_id)
    await wait_until(lambda: not psutil.pid_exists(pid))
    await wait_until(lambda: run_id not in harness.bridge.pool.processes)
    assert not (harness.project / "output.txt").exists()
    assert "Finished." not in str(ana.texts)


async def test_the_chat_the_dashboard_and_the_tool_also_stop_a_deleted_schedules_run(harness, logs):
    dashboard = await DashboardClient(await start_dashboard(harness, logs)).log_in(harness)
    bridge = harness.bridge

    async def delete_job_in_chat(job):
        return (await harness.owner.send_and_wait(f"/job {job.id} delete")).text

    async def delete_job_in_dashboard(job):
        return (await dashboard.post(f"/schedules/{job.id}/delete")).text

    async def delete_job_with_tool(job):
        chat = job_editing.find_owner_conversation(bridge.db, bridge.settings, "me", job.address)
        arguments = schedule_tools.Name(name=job.name)
        return await schedule_tools.delete_schedule.handler(Caller(bridge, chat, "me"), arguments)

    for delete_job in (delete_job_in_chat, delete_job_in_dashboard, delete_job_with_tool):
        job = add_job(harness, "slow", "Work slowly")
        prompt = await add_deferred_run(harness, "slow")
        assert job_editing.RUN_STOPPED_NOTICE in await delete_job(job)
        assert inbox.get_prompt_state(harness.db, prompt.id) == "dropped", delete_job.__name__


async def test_deleting_a_schedule_closes_its_cards_while_the_bridge_is_stopped(harness, ana):
    harness.model.add_script("Ask first", make_bash_call("touch output.txt"), "Finished.")
    add_job(harness, "asking", "Ask first")
    add_job(harness, "missed", "Ask first")
    mark_job_due(harness, "asking")
    call_card = await ana.wait_for_card()
    mark_job_due(harness, "missed", seconds_ago=30 * HOUR_SECONDS)
    missed_card = await ana.wait_for_card()
    await harness.stop_bridge()
    for name in ("asking", "missed"):
        await harness.run_cli("schedule", "remove", name)
    assert not cards.list_open_cards(harness.db)
    await harness.start_bridge()
    await wait_until(lambda: not (call_card.buttons or missed_card.buttons))
    assert "its schedule was deleted" in call_card.text
    await harness.wait_until_idle()
    assert len(harness.model.requests) == 1


async def test_a_run_that_deletes_its_own_schedule_still_delivers(harness, ana):
    harness.model.add_script(
        "Watch the release", build_tool_call("unschedule", name="watch"), "It is released."
    )
    add_job(harness, "watch", "Watch the release")
    mark_job_due(harness, "watch")
    assert "It is released." in (await ana.decide_card(await ana.wait_for_card(), "Approve")).text
    assert not get_job(harness, "watch")
