"""Background tasks: changed settings apply, and each terminated task is reported."""

import pytest

from bridge.core import pool, watchdog
from stores import background_tasks
from tests.bridge.core.support import add_project, start_background_task
from tests.bridge.features.wakes.test_wakes import add_job, mark_job_due
from tests.fakes.model import FakeModel, Pause, ToolCall
from tests.fakes.server import wait_until


@pytest.fixture
async def provider(harness):
    async with FakeModel().run_server() as model:
        harness.home.config_file.write_text(
            f'[providers.local]\nurl = "{model.url}"\nmodel = "m"\n'
        )
        yield model


async def test_model_effort_plan_mode_and_stop_apply_while_a_task_runs(harness, ana):
    await start_background_task(harness, ana)
    [process] = harness.bridge.pool.processes.values()
    for command in ("/model sonnet", "/effort low", "/mode plan"):
        await ana.send_and_wait(command)
    await ana.send_and_wait("hello")
    request = harness.model.last_request
    assert "sonnet" in request.body["model"]
    assert '"effort": "low"' in request.text
    assert "Plan mode is active" in request.text
    assert process.background_descriptions
    assert not process.closed.is_set()
    await ana.send_and_wait("/mode edits")
    harness.model.add_script(
        "write", ToolCall("Write", file_path=str(harness.project / "a"), content=""), "Wrote."
    )
    assert (await ana.send_and_wait("write")).text == "Wrote."
    assert (harness.project / "a").exists()
    assert "ends the background work: Dev server" in (await ana.send_and_wait("/stop")).text
    await process.closed.wait()


@pytest.mark.parametrize("ending", ["tap", "task finishes"])
async def test_a_message_for_another_provider_waits_for_the_task(harness, provider, ending):
    ana = await harness.start_bridge()
    await start_background_task(harness, ana)
    await ana.send_and_wait("/model local")
    card = await ana.wait_for_card("private words")
    assert "Dev server" in card.text
    if ending == "tap":
        ana.tap_button(card, "End it now")
    else:
        (harness.directory / "finish").touch()
    await ana.wait_for_text("echo: private words")
    await wait_until(lambda: not card.buttons)
    assert "private words" in provider.last_request.prompt
    assert not [request for request in harness.model.requests if "private words" in request.text]


async def test_stop_and_new_list_the_tasks_that_they_terminate_in_any_project(harness, ana):
    add_project(harness, "other")
    for *earlier_commands, command in (["/new"], ["/switch other", "/stop"]):
        await start_background_task(harness, ana)
        [process] = harness.bridge.pool.processes.values()
        for earlier_command in earlier_commands:
            await ana.send_and_wait(earlier_command)
        assert "Background command 1: Dev server" in (await ana.send_and_wait("/status")).text
        assert "ends the background work: Dev server" in (await ana.send_and_wait(command)).text
        await process.closed.wait()
    assert len(harness.model.last_request.prompts) == 1, "/new has reset the session"
    await harness.wait_until_idle()
    assert not [text for text in ana.texts if "cut off" in text]


async def test_a_killed_bridge_reports_lost_tasks_at_its_next_start(harness):
    bridge = harness.fork_bridge()
    await wait_until(lambda: "Connected" in harness.log, timeout=90)
    await start_background_task(harness, harness.owner)
    await wait_until(lambda: background_tasks.list_conversation_ids(harness.db))
    bridge.kill()
    bridge.join()
    await (await harness.start_bridge()).wait_for_text("Background work was cut off: Dev server")


async def test_a_full_pool_lists_its_conversations_with_stop_buttons(harness, monkeypatch):
    monkeypatch.setattr(pool, "MAX_PROCESSES", 2)
    monkeypatch.setattr(watchdog, "CAPACITY_NOTICE_DELAY_SECONDS", 0.5)
    await harness.start_bridge(ALLOWED_CHAT_IDS="1001,2002")
    await start_background_task(harness, harness.create_chat(1001, topic=7), "Own server")
    await start_background_task(harness, harness.create_chat(2002), "Server of another owner")
    waiting_chat = harness.create_chat(1001, topic=8)
    waiting_chat.send_message("hello")
    notice = await waiting_chat.wait_for_message(lambda message: "Stop 1" in message.buttons)
    assert "Own server" in notice.text
    assert "another owner" not in notice.text
    assert len(notice.buttons) == 1
    assert "Waiting until another chat" in (await waiting_chat.send_and_wait("/status")).text
    waiting_chat.tap_button(notice, "Stop 1")
    await waiting_chat.wait_for_text("echo: hello")


async def test_status_lists_a_scheduled_run(harness, ana):
    harness.model.add_script("nightly job", [pause := Pause()])
    add_job(harness, "Nightly", "nightly job")
    mark_job_due(harness, "Nightly")
    await wait_until(lambda: pause.reached)
    status = (await ana.send_and_wait("/status")).text
    assert "Idle" not in status
    assert "Running: Nightly" in status
