"""How an owner turns the sandbox on and off, and when it is not offered."""

import json
import re
from dataclasses import replace

from bridge.features.sandbox import choice, offers
from bridge.features.sandbox.process_sandbox import open_sandbox
from config.paths import Home
from tests.bridge.core.support import grant_command
from tests.bridge.features.sandbox.support import (
    create_conversation,
    make_outside_call,
    needs_sandbox,
    run_commands,
    start_sandboxed,
    write_files,
)
from tests.fakes.model import ToolCall, make_bash_call
from tests.fakes.server import wait_until

pytestmark = needs_sandbox
BUTTON = "Always, in the sandbox"
PROBE = 'echo "in=$SANDBOX_RUNTIME" >> runs'


async def test_one_tap_moves_the_work_into_the_sandbox_until_revoked_also_for_a_subagent(
    harness, ana
):
    harness.model.add_script("probe", make_bash_call(PROBE), make_bash_call(PROBE), "Done.")
    card = await ana.wait_for_card("probe")
    assert "can change only this project" in card.text
    assert (await ana.decide_card(card, BUTTON)).text == "Done."
    assert (harness.project / "runs").read_text() == "in=1\nin=1\n"

    listing = await ana.send_and_wait("/grants")
    assert "any command, in the sandbox" in listing.text
    ana.tap_button(listing, "Revoke")
    await wait_until(lambda: "Nothing is granted" in listing.text)

    agent = ToolCall("Agent", description="Run", prompt="subtask", run_in_background=False)
    harness.model.add_script("delegate", agent, "Done.")
    harness.model.add_script("subtask", make_bash_call(PROBE), "Ran.")
    harness.model.add_script("has now approved", make_bash_call(PROBE), "Repeated.")
    card = await ana.wait_for_card("delegate")
    assert "full rights" in card.text
    ana.tap_button(card, BUTTON)
    await ana.wait_for_text("Repeated.")
    assert (harness.project / "runs").read_text() == "in=1\n" * 3


async def test_an_older_grant_and_the_users_rules_apply_once_the_process_is_replaced(harness, ana):
    harness.write_claude_settings(permissions={"deny": ["Bash(touch *)"], "ask": ["Bash(mkdir *)"]})
    grant_command(harness, PROBE)
    task = make_bash_call("sleep 600", run_in_background=True)  # it prevents the replacement
    _, task_result = await run_commands(harness, ana, PROBE, task)
    await ana.send_and_wait("/sandbox on")
    stop_task = ToolCall("TaskStop", task_id=re.search(r"ID: (\w+)", task_result)[1])
    harness.model.add_script("probe", make_bash_call(PROBE), stop_task, "Stopped.")
    card = await ana.wait_for_card("probe")
    assert "It runs outside the sandbox" in card.text
    assert (await ana.decide_card(card, "Deny")).text == "Stopped."

    denied = ("touch a", "for f in a; do touch $f; done", make_outside_call("touch a"))
    await run_commands(harness, ana, PROBE, *denied)
    assert (harness.project / "runs").read_text() == "in=\nin=1\n"
    assert not (harness.project / "a").exists()
    harness.model.add_script("probe", make_bash_call("mkdir b"))
    assert "mkdir b" in (await ana.wait_for_card("probe")).text


async def test_an_approval_for_the_sandbox_is_never_used_outside_it(harness):
    ana = await start_sandboxed(harness)
    await ana.send_and_wait("/mode careful")
    harness.model.add_script("probe", make_bash_call(PROBE), "Done.")
    card = await ana.wait_for_card("probe")
    assert "It runs in the sandbox" in card.text
    await harness.restart_bridge(TURNBRIDGE_SANDBOX="false")
    await ana.decide_card(card, "Approve")
    assert not (harness.project / "runs").exists()
    await wait_until(lambda: "may not have run" in card.text)


async def test_the_setting_is_a_default_that_a_project_can_override(harness):
    ana = await start_sandboxed(harness)
    assert "is on" in (await ana.send_and_wait("/sandbox")).text
    await ana.send_and_wait("/sandbox off")
    await harness.restart_bridge()
    assert "is off" in (await ana.send_and_wait("/sandbox")).text


async def test_it_is_not_offered_in_careful_mode_at_home_or_for_a_guest(harness, ana):
    conversation = await create_conversation(harness, ana)
    assert await offers.CARD_OFFER.propose(harness.bridge, conversation)
    for change in ({"mode": "careful"}, {"project": harness.user_home}, {"guest": True}):
        assert not await offers.CARD_OFFER.propose(harness.bridge, replace(conversation, **change))


async def test_the_setting_does_not_apply_to_the_home_directory(harness):
    await start_sandboxed(harness)
    assert choice.is_enabled_in(harness.db, harness.bridge.settings, harness.project)
    assert not choice.is_enabled_in(harness.db, harness.bridge.settings, harness.user_home)


async def test_the_offer_names_committed_secret_files_also_deleted_ones(harness, ana):
    harness.make_repository()
    write_files(harness.project, {"old/.env": "KEY=1", "test.pem": "fixture"})
    for step in ("add -A", "commit -m keys", "rm old/.env", "commit -m remove"):
        harness.run_git(*step.split())
    assert "were committed: test.pem, old/.env" in (await ana.send_and_wait("/sandbox")).text


async def test_malformed_claude_settings_are_named_instead_of_the_offer(harness, ana):
    harness.write_claude_settings(permissions=[1])
    harness.model.add_script("probe", make_bash_call(PROBE))
    card = await ana.wait_for_card("probe")
    assert "wrong type" in card.text and BUTTON not in card.buttons
    (harness.user_home / ".claude/settings.json").write_text('{\n"env": {},\n}')
    assert "(line " in (await ana.send_and_wait("/sandbox on")).text


def break_bubblewrap(harness):
    script = "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1"
    write_files(directory := harness.directory / "bin", {"bwrap": script})
    (directory / "bwrap").chmod(0o755)
    harness.environment["PATH"] = f"{directory}:/usr/bin:/bin"


async def test_where_it_cannot_run_the_command_and_doctor_give_the_fix(harness):
    break_bubblewrap(harness)
    ana = await harness.start_bridge()
    refusal = await ana.send_and_wait("/sandbox on")
    assert "No permissions" in refusal.text and "sysctl" in refusal.text
    findings = json.loads((await harness.run_cli("doctor", "--json")).stdout)["checks"]
    assert "sysctl" in next(each for each in findings if each["check"] == "sandbox")["fix"]


async def test_a_sandbox_that_cannot_run_lets_no_command_run_unasked(harness):
    break_bubblewrap(harness)
    harness.write_claude_settings(permissions={"allow": ["Bash"]})
    ana = await start_sandboxed(harness)
    harness.model.add_script("probe", make_bash_call(PROBE), make_outside_call(PROBE), "Done.")
    card = await ana.wait_for_card("probe")
    assert "outside the sandbox" in card.text and "No permissions" in card.text
    assert not (harness.project / "runs").exists()
    await ana.decide_card(card, "Approve")
    assert (harness.project / "runs").read_text() == "in=\n"


async def test_user_settings_that_widen_it_bring_the_cards_back(harness, ana):
    await ana.send_and_wait("/sandbox on")
    harness.write_claude_settings(
        sandbox={"excludedCommands": ["docker"]},
        permissions={"allow": ["Edit(src/**)", "Edit(~/notes/**)"]},
    )
    await harness.restart_bridge()
    harness.model.add_script("probe", make_bash_call(PROBE))
    fix = "Remove sandbox.excludedCommands, Edit(~/notes/**) from"
    card = await ana.wait_for_card("probe")
    assert "It runs in the sandbox" in card.text and fix in card.text
    await ana.send_and_wait("/sandbox off")
    assert fix in (await ana.send_and_wait("/sandbox on")).text


async def start_with_home(harness, home_name, **environment):
    harness.home = Home(harness.directory / home_name)
    harness.home.config_file.parent.mkdir(parents=True)
    return await start_sandboxed(harness, TURNBRIDGE_HOME=str(harness.home.root), **environment)


async def test_paths_with_spaces_and_temporary_files_need_no_card(harness):
    write_files(project := harness.directory / "my app [v2]", {".env": "classified"})
    ana = await start_with_home(harness, "my home", TURNBRIDGE_ROOT=str(project))
    [path] = await run_commands(harness, ana, f"{PROBE}; echo kept > $TMPDIR/a; echo $TMPDIR/a")
    assert not path.startswith(harness.environment["TMPDIR"])  # which other sessions share
    write = ToolCall("Write", file_path=f"{path}.sh", content="cat $TMPDIR/a runs .env")
    content, _, output = await run_commands(
        harness, ana, ToolCall("Read", file_path=path), write, f"sh {path}.sh"
    )
    assert "kept" in content
    assert "kept\nin=1" in output and "classified" not in output


async def test_a_home_with_a_space_before_a_hyphen_makes_bash_unavailable(harness):
    conversation = await create_conversation(harness, await start_with_home(harness, "my - home"))
    async with open_sandbox(harness.bridge, conversation) as sandbox:
        instructions = sandbox.overrides.instructions
    assert "Bash is unavailable" in instructions and "TURNBRIDGE_HOME" in instructions
