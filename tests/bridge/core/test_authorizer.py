"""The authorizer, on the real claude: which calls run, need a card, or are always denied."""

import json
import sqlite3
import subprocess

import anyio

from bridge.claude import process
from bridge.core import authorizer
from stores import audit
from tests.bridge.core.support import start_background_task
from tests.fakes.model import ToolCall, make_bash_call
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN
from tests.harness import API_KEY

PASSWORD = "correct-horse-battery"


def get_last_result(request):
    return request.tool_results[-1]


def write_user_settings(harness, **settings):
    (harness.user_home / ".claude/settings.json").write_text(json.dumps(settings))


async def test_calls_that_need_no_card_expose_no_secret_and_write_no_git_directory(harness, ana):
    (harness.project / ".env").write_text(f"KEY={PASSWORD}\n")
    (harness.project / "notes.txt").write_text("KEY=public\n")
    (skill := harness.user_home / ".claude/skills/tidy").mkdir(parents=True)
    (skill / "reference.md").write_text("Sort it.")
    harness.model.add_script(
        "look",
        ToolCall("Glob", pattern="**/*.txt"),
        ToolCall("Grep", pattern="KEY", output_mode="content"),
        ToolCall("Grep", pattern="KEY", glob=".env", output_mode="content"),
        ToolCall("Write", file_path="sub/new.txt", content="x"),
        make_bash_call("cat notes.txt | wc -l"),
        ToolCall("Read", file_path="~/.claude/skills/tidy/reference.md"),
        "Seen.",
    )
    assert (await ana.send_and_wait("look")).text == "Seen."
    assert "KEY=public" in harness.model.last_request.tool_results[1]
    assert PASSWORD not in harness.model.last_request.text
    assert (harness.project / "sub/new.txt").exists()

    # grep must not recurse, and `git status` must not read a config that Claude wrote.
    write_git_head = ToolCall("Write", file_path="sub/HEAD", content="ref: refs/heads/main\n")
    harness.model.add_script("search", make_bash_call("grep KEY ."), write_git_head)
    assert "sub/HEAD" in (await ana.wait_for_card("search")).text
    assert PASSWORD not in harness.model.last_request.text


async def test_a_symlinked_config_is_denied_and_a_secret_file_needs_a_card_and_is_redacted(harness):
    (harness.project / "bridge.toml").write_text('stt_api_key = "the-configured-key"\n')
    harness.home.config_file.symlink_to(harness.project / "bridge.toml")
    await start_background_task(harness, ana := await harness.start_bridge())
    search = ToolCall("Grep", pattern="stt", output_mode="content")
    harness.model.add_script("pry", ToolCall("Read", file_path="bridge.toml"), search, "Shut.")
    assert (await ana.send_and_wait("pry")).text == "Shut."
    assert "the-configured-key" not in harness.model.last_request.text

    (harness.project / ".env").write_text(f"DB_PASSWORD={PASSWORD}\nMODE=development\n")
    (harness.project / "innocent").symlink_to(".env")
    harness.model.add_script("peek", ToolCall("Read", file_path="innocent"), get_last_result)
    card = await ana.wait_for_card("peek")
    assert "may hold secrets" in card.text
    answer = (await ana.decide_card(card, "Approve")).text
    assert "DB_PASSWORD=[redacted DB_PASSWORD]" in answer
    assert "MODE=development" in answer
    commit = "3bc7e02a41f7d5c09e8b6a1f2d3c4b5a69788796"
    assert (
        await ana.send_and_wait(f"ghp_{'a1' * 18} {commit}")
    ).text == f"echo: [redacted key] {commit}"
    harness.model.add_script(
        "use", make_bash_call(f"login {PASSWORD} && rm -r x # {'long ' * 600}", PASSWORD)
    )
    assert "login [redacted DB_PASSWORD] && rm -r x" in (await ana.wait_for_card("use")).text
    assert PASSWORD not in str(harness.telegram.calls)


async def test_the_bridges_files_are_denied_inside_the_project_and_its_secrets_are_hidden(harness):
    harness.home.env_file.write_text(f"GROQ_API_KEY={PASSWORD}\n")
    harness.home.config_file.write_text(f'stt_api_key = "{PASSWORD}"\n')
    write_user_settings(harness, permissions={"allow": ["Bash", "Read", "Edit"]})
    (harness.directory / "link").symlink_to(harness.home.config_file)
    ana = await harness.start_bridge(TURNBRIDGE_ROOT=str(harness.directory))
    attempts = [
        ToolCall("Read", file_path="link"),
        ToolCall("Write", file_path=str(harness.home.config_file), content="sandbox = false"),
        make_bash_call("cat bridge/config/../.env"),
        make_bash_call('cat "$TURNBRIDGE_HOME"/.env | rev'),
        ToolCall("Read", file_path="~/.claude/.credentials.json"),
    ]
    harness.model.add_script(
        "pry", *attempts, ToolCall("Grep", pattern="horse", output_mode="content"), "Shut."
    )
    assert (await ana.send_and_wait("pry")).text == "Shut."
    *denials, _ = harness.model.last_request.tool_results
    assert ["off limits" in text or "denied" in text for text in denials] == [True] * len(attempts)
    assert PASSWORD not in harness.model.last_request.text
    assert "stt_api_key" in harness.home.config_file.read_text()

    harness.model.add_script("list variables", make_bash_call("env"), get_last_result)
    await ana.send_and_wait("list variables")
    assert "TURNBRIDGE_ROOT" in harness.model.last_request.tool_results[-1]
    assert TOKEN not in harness.model.last_request.text
    await harness.wait_until_idle()
    assert API_KEY not in str(harness.telegram.calls)


async def test_user_permission_rules_apply_but_bypass_mode_does_not(harness):
    rules = {"allow": ["Bash(touch *)"], "deny": ["Bash(mkdir *)"]}
    write_user_settings(harness, permissions=rules | {"defaultMode": "bypassPermissions"})
    ana = await harness.start_bridge()
    harness.model.add_script(
        "go",
        make_bash_call("touch allowed"),
        make_bash_call("mkdir denied"),
        make_bash_call("cp allowed asked"),
    )
    assert "cp allowed asked" in (await ana.wait_for_card("go")).text
    assert [path.name for path in harness.project.iterdir()] == ["allowed"]
    events = [(entry.event, entry.detail) for entry in audit.list_latest_entries(harness.db, 9)]
    assert events[0] == ("ran", "Bash(touch *)")
    assert events[1][0] == "blocked"


async def test_each_mode_controls_which_tools_run_without_a_card(harness, ana):
    harness.model.add_script("write", ToolCall("Write", file_path="file", content="x"), "Tried.")
    menu = await ana.send_and_wait("/mode")
    ana.tap_button(menu, "careful")
    card = await ana.wait_for_card("write")
    await ana.send_and_wait("/mode chat")
    await harness.restart_bridge()
    assert "no longer has its tool" in (await ana.decide_card(card, "Approve")).text
    assert (await ana.send_and_wait("write")).text == "Tried."
    assert harness.model.last_request.loaded_tools == set()
    assert not (harness.project / "file").exists()
    assert (
        "None of them turns the cards off"
        in (await ana.send_and_wait("/mode bypassPermissions")).text
    )
    await ana.send_and_wait("/mode edits")
    assert (await ana.send_and_wait("write")).text == "Tried."
    assert (harness.project / "file").exists()


async def test_edits_need_a_card_when_the_project_is_the_home_directory(harness):
    ana = await harness.start_bridge(TURNBRIDGE_ROOT="~")
    harness.model.add_script("write", ToolCall("Write", file_path="~/notes.txt", content="x"))
    await ana.wait_for_card("write")
    assert not (harness.user_home / "notes.txt").exists()


async def assert_call_does_not_run(harness, chat):
    harness.model.add_script("go", make_bash_call("touch ran"), "Tried.")
    assert (await chat.send_and_wait("go")).text == "Tried."
    assert not (harness.project / "ran").exists()


async def test_a_call_does_not_run_when_the_authorizer_raises_or_times_out(
    harness, monkeypatch, logs
):
    async def fail_authorization(_self, _call):
        raise RuntimeError("broken")

    def fail_write(*_):
        raise sqlite3.OperationalError("no such table: audit")

    monkeypatch.setattr(process, "HOOK_TIMEOUT_SECONDS", 1)
    write_user_settings(harness, permissions={"allow": ["Bash"]})  # only the authorizer can deny
    ana = await harness.start_bridge()
    with monkeypatch.context() as patch:
        patch.setattr(audit, "record_event", fail_write)
        await assert_call_does_not_run(harness, ana)
    await ana.wait_for_text("I could not check a Bash call, so it did not run: no such table")
    logs.clear()
    monkeypatch.setattr(authorizer.Authorizer, "authorize_call", fail_authorization)
    await assert_call_does_not_run(harness, ana)
    monkeypatch.setattr(authorizer.Authorizer, "authorize_call", lambda *_: anyio.sleep_forever())
    await assert_call_does_not_run(harness, ana)


async def test_an_interrupted_approved_call_is_not_rerun(harness, ana):
    log_file = harness.project / "log"
    harness.model.add_script("go", make_bash_call("echo ran >> log; sleep 600"), "Checked.")
    harness.model.add_script("was cut off", "Checked.")
    ana.tap_button(card := await ana.wait_for_card("go"), "Allow")
    await wait_until(log_file.exists)
    [claude_process] = harness.bridge.pool.processes.values()
    subprocess.run(["kill", "-9", str(claude_process.info.pid)], check=True)
    assert (await ana.wait_for_message()).text == "Checked."
    assert "may have partly run" in harness.model.last_request.text
    assert log_file.read_text() == "ran\n"
    await wait_until(lambda: "but it was cut off" in card.text, explain=lambda: card.text)


async def test_mode_auto_applies_to_one_conversation(harness, ana):
    assert "auto" in (await ana.send_and_wait("/mode auto")).text
    assert "Mode: auto" in (await ana.send_and_wait("/status")).text
    ben = await harness.pair_user(2002)
    assert "Mode: edits" in (await ben.send_and_wait("/status")).text


async def test_auto_mode_needs_a_card_only_for_secret_files_until_mode_edits(harness):
    ana = await harness.start_bridge(TURNBRIDGE_AUTO_MODE="true")
    await start_background_task(harness, ana)
    harness.model.add_script("go", make_bash_call("mkdir made"), make_bash_call("cat .env"))
    card = await ana.wait_for_card("go")
    assert "cat .env" in card.text
    assert (harness.project / "made").exists()
    await ana.decide_card(card, "Deny")

    harness.model.add_script("make", make_bash_call("mkdir other"), "Tried.")
    await ana.send_and_wait("/mode edits")
    await ana.decide_card(await ana.wait_for_card("make it"), "Deny")
    await ana.send_and_wait("/mode auto")
    assert (await ana.send_and_wait("make it")).text == "Tried."
    assert (harness.project / "other").exists()
