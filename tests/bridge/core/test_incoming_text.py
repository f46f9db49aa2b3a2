"""No incoming text is silently dropped, or routed to the wrong conversation."""

from bridge.core import intake
from config.address import Address
from stores import conversations, inbox
from tests.bridge.core.support import add_project
from tests.fakes.model import Pause
from tests.fakes.server import wait_until


async def start_long_turn(harness, chat):
    harness.model.add_script("think hard", [pause := Pause(), "Thought."])
    chat.send_message("think hard")
    await wait_until(lambda: pause.reached)
    return pause


async def test_a_command_reports_its_unused_argument(harness, ana):
    ana.send_message("/stop and then deploy")
    await ana.wait_for_text("/stop does not use and then deploy")


async def test_claude_codes_commands_and_typos_never_reach_the_model(harness, ana):
    assert (await ana.send_and_wait("/clear")).text == "New session."
    assert "Last 7 days" in (await ana.send_and_wait("/cost")).text
    assert (await ana.send_and_wait("/resume")).text == (await ana.send_and_wait("/sessions")).text
    assert "Did you mean /stop?" in (await ana.send_and_wait("/stpo")).text
    assert not harness.model.requests
    assert "Mode: plan" in (await ana.send_and_wait("/plan the migration")).text
    assert (await ana.wait_for_message()).text == "echo: the migration"


async def test_an_edit_is_applied_or_offered_for_resending_and_a_burst_gets_one_refusal(
    harness, ana, monkeypatch
):
    pause = await start_long_turn(harness, ana)
    message = ana.send_message("deploy to prod")
    ana.edit_message(message, "deploy to staging")
    await wait_until(lambda: not harness.telegram.updates)
    pause.release_waiters()
    await ana.wait_for_text("echo: deploy to staging")
    ana.edit_message(message, "deploy to qa")
    offer = await ana.wait_for_text("your edit has changed nothing")
    ana.send_callback(offer, ana.tap_button(offer, "Send the edited text"))
    await ana.wait_for_text("echo: deploy to qa")
    await harness.wait_until_idle()
    prompts = [prompt.splitlines()[-1] for prompt in harness.model.last_request.prompts]
    assert prompts == ["think hard", "deploy to staging", "deploy to qa"]

    monkeypatch.setattr(intake, "MAX_QUEUED_MESSAGES", 3)
    await start_long_turn(harness, ana)
    for number in range(20):
        ana.send_message(f"message {number}")
    ana.send_message("/stop")
    await ana.wait_for_text(f"dropped {intake.MAX_QUEUED_MESSAGES - 1} waiting messages")
    assert sum("I did not take that one" in text for text in ana.texts) == 1
    assert not inbox.list_all_unfinished_prompts(harness.db)


async def test_a_reply_is_routed_to_the_messages_conversation_unless_its_project_is_removed(
    harness, ana
):
    other_project = add_project(harness, "other")
    first_answer = await ana.send_and_wait("in the first project")
    assert "other" in (await ana.send_and_wait("/switch other")).text
    second_answer = await ana.send_and_wait("in the second project")
    ana.reply_to(first_answer, "go on with that")
    answer = await ana.wait_for_message()
    assert answer.text.startswith(harness.project.name)
    assert "in the first project" in harness.model.last_request.prompts[0]
    assert "in the second project" not in harness.model.last_request.text
    assert (
        conversations.find_current_conversation(
            harness.db, Address.parse("1001"), "owner:me"
        ).project
        == other_project
    )

    assert (await harness.run_cli("project", "remove", "other")).returncode == 0
    ana.reply_to(second_answer, "and with this")
    await ana.wait_for_text("echo: and with this")
    assert str(other_project) not in harness.model.last_request.text
    assert "in the first project" in harness.model.last_request.prompts[0]


async def test_a_guests_reply_does_not_run_in_a_project_removed_from_the_settings(harness):
    (shared_project := harness.directory / "shared").mkdir()
    harness.home.config_file.write_text(f'[chats.2002]\nproject = "{shared_project}"\n')
    await harness.start_bridge()
    ben = await harness.pair_user(2002, role="member")
    old_answer = await ben.send_and_wait("in the shared project")
    assert str(shared_project) in harness.model.last_request.text
    harness.home.config_file.write_text("")
    await harness.restart_bridge()
    ben.reply_to(old_answer, "go on with that")
    await ben.wait_for_text("echo: go on with that")
    assert str(shared_project) not in harness.model.last_request.text
