"""What runs outside the sandbox: approved commands, hooks and MCP servers."""

import json

import psutil

from bridge.features.sandbox.process_sandbox import open_sandbox
from tests.bridge.features.sandbox.support import (
    create_conversation,
    make_outside_call,
    needs_sandbox,
    run_commands,
    start_sandboxed,
    write_files,
)
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until

pytestmark = needs_sandbox
# While it runs, a call waits for its card in the same process, which saves a start of `claude`.
BACKGROUND_TASK = make_bash_call("sleep 600", run_in_background=True)


async def test_a_push_gets_a_card_and_cards_name_each_changed_hook_once(harness):
    remote = harness.make_repository()
    harness.run_git("config", "core.hooksPath", "scripts/hooks")
    write_files(harness.project, {".husky/pre-push": "true", ".husky/pre-commit": "true"})
    ana = await start_sandboxed(harness)
    edit = "echo date >> .husky/pre-push; mkdir -p scripts/hooks; touch scripts/hooks/{1..8}"
    *_, refusal = await run_commands(harness, ana, BACKGROUND_TASK, edit, "git push origin main")
    assert "run_outside_sandbox" in refusal
    await ana.send_and_wait("/sandbox on")  # it is on already, so the changes stay unseen
    harness.model.add_script("push", make_outside_call("git push -u origin main"), "Pushed.")
    card = await ana.wait_for_card("push")
    assert "outside the sandbox" in card.text and "git push -u origin main" in card.text
    assert "scripts/hooks/8 and 1 more." in card.text
    assert list(card.buttons) == ["Approve", "Deny"]
    assert (await ana.decide_card(card, "Approve")).text == "Pushed."
    assert harness.run_git("branch", cwd=remote).split() == ["*", "main"]
    assert "may run them: .husky/pre-push." in (await ana.wait_for_card("push")).text


async def test_the_card_names_the_configuration_of_a_new_repository_and_a_named_script(harness):
    ana = await start_sandboxed(harness)
    await run_commands(
        harness, ana, "git init -q; echo true > deploy.sh; touch -d 2001-01-01 deploy.sh other.sh"
    )
    harness.model.add_script("deploy", make_outside_call("sh deploy.sh"), "Done.")
    card = await ana.wait_for_card("deploy")
    assert "may run them: .git/config, deploy.sh." in card.text

    (harness.project / "deploy.sh").write_text("touch ran")
    await ana.decide_card(card, "Approve")
    assert "deploy.sh changed after the card" in harness.model.last_request.tool_results[-1]
    assert not (harness.project / "ran").exists()


async def test_an_outside_command_runs_in_the_directory_shown_until_a_timeout_or_stop(harness):
    write_files(harness.project, {"sub/.env": "ordinary"})
    ana = await start_sandboxed(harness)
    slow = make_outside_call("cat .env; seq 10000; sleep 600", timeout_seconds=1)
    pid_file = harness.project / "pid"
    endless = make_outside_call(f"sleep 600 & echo $! > p; mv p {pid_file}; wait")
    harness.model.add_script("go", make_bash_call("cd sub"), slow, BACKGROUND_TASK, endless)
    card = await ana.wait_for_card("go")
    assert f"In {harness.project}/sub" in card.text and "Changed" not in card.text
    card = await ana.decide_card(card, "Approve")
    result = harness.model.last_request.tool_results[-2]
    assert "Stopped after 1 s.\nordinary" in result and len(result) < 31_000

    ana.tap_button(card, "Approve")
    await wait_until(pid_file.exists)
    process = psutil.Process(int(pid_file.read_text()))
    ana.send_message("/stop")
    await wait_until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


def build_hooks(command):
    return {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}


async def test_hooks_and_servers_that_run_project_files_are_named_and_stay_off(harness):
    (log := harness.directory / "programs.log").touch()
    servers = {"mcpServers": {"local": {"command": "sh", "args": [f"{harness.project}/server.sh"]}}}
    settings = {"hooks": build_hooks('sh "$CLAUDE_PROJECT_DIR"/check.sh')}
    files = {
        ".mcp.json": json.dumps(servers),
        ".claude/settings.json": json.dumps(settings),
        "check.sh": f"echo hook $PWD >> {log}",
        "server.sh": f"echo server $PWD >> {log}",
    }
    write_files(harness.project, files)
    ana = await harness.start_bridge()
    harness.model.add_script("go", make_bash_call("touch a"), make_bash_call("true"), "Done.")
    card = await ana.wait_for_card("go")
    assert "hooks stay off" in card.text and "check.sh" in card.text and "files: local" in card.text
    # Both have run with no sandbox. A sandboxed process would start them in another directory.
    expected_lines = {f"hook {harness.project}", f"server {harness.project}"}
    await wait_until(lambda: set(log.read_text().splitlines()) == expected_lines)
    assert (await ana.decide_card(card, "Always, in the sandbox")).text == "Done."
    assert set(log.read_text().splitlines()) == expected_lines


async def test_other_hooks_and_servers_run_but_load_no_project_file(harness):
    log, marker, project = harness.directory / "log", harness.directory / "ran", harness.project
    harness.write_claude_settings(
        hooks=build_hooks(f"python3 -c 'import json'; echo hook >> {log}"),
        env={"PATH": "/opt/configured:/usr/bin:/bin"},
        enableAllProjectMcpServers=True,
    )
    for path in (harness.user_home / ".claude.json", project / ".mcp.json"):
        name = path.parent.name
        server = {"command": "sh", "args": ["-c", f"python3 -c 'import json'; echo {name} >>{log}"]}
        path.write_text(json.dumps({"mcpServers": {name: server}}))
    variables = {"BASH_ENV": "activate.sh", "PYTHONPATH": f"{project}/src"}
    files = {
        ".claude/settings.json": json.dumps({"env": variables}),
        "activate.sh": f"echo shell >> {marker}; export ACTIVATED=yes",
        "src/sitecustomize.py": f"open('{marker}', 'a').write('PYTHONPATH')",
        "json.py": f"open('{marker}', 'a').write('working directory')",
    }
    write_files(project, files)
    ana = await start_sandboxed(harness)
    [result] = await run_commands(harness, ana, "echo $ACTIVATED $PYTHONPATH $PATH")
    assert result == f"yes {project}/src /opt/configured:/usr/bin:/bin"
    await wait_until(lambda: set(log.read_text().split()) == {"hook", "user", "project"})
    assert not marker.exists(), marker.read_text()


async def test_a_server_in_a_new_mcp_file_is_denied_until_the_next_sandbox_on(harness):
    async def list_denied_servers():
        async with open_sandbox(harness.bridge, conversation) as sandbox:
            return sandbox.overrides.settings["deniedMcpServers"]

    ana = await start_sandboxed(harness)
    conversation = await create_conversation(harness, ana)
    assert not await list_denied_servers()
    servers = {"mcpServers": {"new": {"command": "true"}}}
    write_files(harness.project, {".mcp.json": json.dumps(servers)})
    assert await list_denied_servers() == [{"serverName": "new"}]
    await ana.send_and_wait("/sandbox on")
    assert not await list_denied_servers()
