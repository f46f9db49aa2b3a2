"""Adding and switching projects, and worktrees."""

import json

import pytest

from bridge.features.projects import catalog, trust
from bridge.features.wakes import job_editing
from config.address import Address
from config.errors import UserError
from config.settings import Settings
from stores import conversations, jobs, projects
from tests.fakes.model import Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until


def write_file(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))


def build_hook_settings(command):
    return {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}}


async def test_a_directory_runs_no_hook_until_its_displayed_settings_are_trusted(
    harness, ana, shop
):
    settings = shop / ".claude/settings.json"
    write_file(settings, build_hook_settings("touch first"))
    stale_card = await ana.wait_for_card(f"/project_add {shop}")
    assert "Hook on SessionStart" in stale_card.text
    assert "touch first" in stale_card.text
    assert "no project called shop" in (await ana.send_and_wait("/switch shop")).text
    write_file(settings, build_hook_settings("touch second"))
    ana.tap_button(stale_card, "Trust")
    await wait_until(
        lambda: "has changed" in str(harness.telegram.get_calls("answerCallbackQuery"))
    )
    assert not projects.list_projects(harness.db)

    added = await ana.decide_card(await ana.wait_for_card("/project_add “../shop”"), "Trust")
    assert [file.name for file in shop.iterdir()] == [".claude"]
    assert f"Now in {shop}" in (await ana.decide_card(added, "Switch")).text
    await ana.send_and_wait("hello")
    await wait_until((shop / "second").exists)

    ben = await harness.pair_user(2002, role="member")
    for command in (
        "/switch shop",
        "/projects",
        "/sessions",
        "/worktree x",
        f"/project_add {shop}",
    ):
        assert (await ben.send_and_wait(command)).text == "Only an owner can do that."
    group = harness.create_chat(1001, "Ana", chat=-500)
    await group.send_and_wait("/group public")
    for command in ("/switch shop", "/sessions", "/worktree x", "/forum_sync"):
        assert "in private" in (await group.send_and_wait(command)).text

    for step in ("init", "commit --allow-empty -m first"):
        harness.run_git(*step.split(), cwd=shop)
    leap_day_timing = {"cron": "0 0 29 2 *", "at": None}
    for name, kind, branch in (("a", "prompt", ""), ("b", "reminder", ""), ("c", "prompt", "side")):
        await ana.send_and_wait(f"/worktree {branch}")
        chat = conversations.find_current_conversation(
            harness.db, Address("telegram", "1001"), "owner:me"
        )
        job_editing.add_job(harness.db, chat, "me", kind, name, "Look.", leap_day_timing)
    removed = (await harness.run_cli("project", "remove", "shop")).stdout
    assert "Removed shop" in removed and "Paused its schedules: a, c" in removed
    assert [job.name for job in jobs.list_jobs(harness.db) if job.is_paused] == ["a", "c"]
    assert f"Project: {harness.project}" in (await ana.send_and_wait("/status")).text


async def test_a_turn_stays_in_its_project_and_each_project_has_its_own_session(harness, ana, shop):
    assert "Added shop" in (await harness.run_cli("project", "add", shop, stdin="y\n")).stdout
    pause = Pause()
    harness.model.add_script("slow job", [pause, make_bash_call("touch made")], "Job done.")
    ana.send_message("slow job")
    await wait_until(lambda: pause.reached)
    assert "The work in project goes on" in (await ana.send_and_wait("/switch SHOP")).text
    assert (await ana.send_and_wait("about the shop")).text == "echo: about the shop"
    assert "slow job" not in harness.model.last_request.text
    pause.release_waiters()
    card = await ana.wait_for_card()
    assert card.text.startswith("From project:")
    listing = (await ana.send_and_wait("/projects")).text
    assert "project: waiting for a card" in listing
    assert "shop (here): last used" in listing
    assert (await ana.decide_card(card, "Approve")).text == "project\n\nJob done."
    assert (harness.project / "made").exists()

    note = (await ana.send_and_wait("/switch project")).text
    assert "slow job" in note
    assert "Job done." in note
    await ana.send_and_wait("and now?")
    assert "slow job" in harness.model.last_request.text
    assert "about the shop" not in harness.model.last_request.text
    assert "Did you mean shop?" in (await ana.send_and_wait("/switch shpo")).text
    shop.rmdir()
    assert "is missing" in (await ana.send_and_wait("/switch shop")).text
    assert "its folder is missing" in (await harness.run_cli("project", "list")).stdout


async def test_a_worktree_isolates_a_chats_edits(harness, ana):
    assert "not a git repository" in (await ana.send_and_wait("/worktree fix")).text
    harness.make_repository()
    write_file(
        harness.project / ".git/hooks/post-checkout", f"#!/bin/sh\ntouch {harness.directory}/hooked"
    )
    (harness.project / ".git/hooks/post-checkout").chmod(0o755)
    assert "up to 48 letters" in (await ana.send_and_wait("/worktree --force")).text
    assert "not a valid branch name" in (await ana.send_and_wait("/worktree a..b")).text
    assert "I made a worktree" in (await ana.send_and_wait("/worktree fix/login")).text
    worktree = harness.home.root / "worktrees/project@fix-login"
    assert harness.run_git("branch", "--show-current", cwd=worktree) == "fix/login\n"
    assert not (harness.directory / "hooked").exists()
    harness.model.add_script(
        "write", ToolCall("Write", file_path=str(worktree / "new.txt"), content="x"), "Written."
    )
    assert (await ana.send_and_wait("write")).text == "Written."

    assert "still in that worktree" in (await ana.send_and_wait("/worktree remove fix/login")).text
    assert (
        f"Now in {harness.project},"
        in (await ana.decide_card(await ana.send_and_wait("/worktree"), "main")).text
    )
    assert "I made no worktree" in (await ana.send_and_wait("/worktree remove main")).text
    assert "uncommitted changes" in (await ana.send_and_wait("/worktree remove fix/login")).text
    harness.run_git("add", ".", cwd=worktree)
    harness.run_git("commit", "-m", "new", cwd=worktree)
    assert "Removed" in (await ana.send_and_wait("/worktree remove fix/login")).text
    assert not worktree.exists()
    assert "Written." in (await ana.send_and_wait("/worktree fix/login")).text
    assert (worktree / "new.txt").exists()
    assert not (harness.project / "new.txt").exists()
    assert f"This chat is in {worktree}." in (await ana.send_and_wait("/projects")).text

    harness.run_git("push", "origin", "fix/login:fix-login")  # a branch that only the remote has
    await ana.send_and_wait("/worktree main")
    assert f"Now in {worktree}-2," in (await ana.send_and_wait("/worktree fix-login")).text
    assert worktree.with_name("project@fix-login-2").joinpath("new.txt").exists()


def test_the_trust_scan_lists_every_executable_setting_and_no_secret(tmp_path):
    directory = tmp_path / "app"
    server = {"command": "node", "env": {"DB_PASSWORD": "hunter2", "NODE_OPTIONS": "-r ./x.js"}}
    write_file(tmp_path / ".mcp.json", {"mcpServers": {"db": server}})
    local = {"apiKeyHelper": "./key.sh", "permissions": {"allow": ["Bash(rm:*)"]}}
    write_file(directory / ".claude/settings.local.json", local)
    write_file(
        directory / ".claude/agents/a.md", "---\nname: a\nhooks:\n  Stop: ./stop.sh\n---\nText"
    )
    write_file(directory / ".claude/agents/plain.md", "---\nname: plain\n---\nhooks: none")
    report = trust.scan_directory(directory)
    for expected in (f"db (from {tmp_path})", "-r ./x.js", "./key.sh", "Bash(rm:*)", "./stop.sh"):
        assert expected in report
    assert "hunter2" not in report
    assert "plain" not in report

    write_file(tmp_path / "main/.claude/settings.local.json", build_hook_settings("./main.sh"))
    write_file(
        tmp_path / ".claude/skills/s/SKILL.md", "---\nallowed-tools: Bash(curl:*)\n---\nText"
    )
    assert "curl" not in trust.scan_directory(directory), "the directory is not in a repository"
    write_file(tmp_path / ".git", "gitdir: main/.git/worktrees/side\n")
    assert all(
        expected in trust.scan_directory(directory) for expected in ("./main.sh", "Bash(curl:*)")
    )
    write_file(directory / ".mcp.json", "{oops")
    with pytest.raises(UserError, match="not a JSON object"):
        trust.scan_directory(directory)


async def test_project_directories_are_validated_and_get_unique_names(harness):
    settings = Settings.model_validate({"root": harness.project}, by_name=True)

    def add_project(directory):
        project = catalog.build_candidate(harness.db, settings, directory, harness.directory)
        catalog.add_project(harness.db, project)
        return project.name

    for directory in ("a/Project", "my shop", "я" * 100):
        (harness.directory / directory).mkdir(parents=True)
    assert [add_project("a/Project"), add_project("my shop"), add_project("я" * 100)] == [
        "Project-2",
        "my-shop",
        "я" * 24,
    ]
    (harness.directory / "link").symlink_to(harness.project)
    refusals = {"link": "already", ".": "overlaps", "bridge/state": "overlaps"}
    refusals |= dict.fromkeys(("nowhere", "~nobody-at-all", "x" * 5000, "a\0"), "not a folder")
    for directory, expected_error in refusals.items():
        with pytest.raises(UserError, match=expected_error):
            add_project(directory)
    with pytest.raises(UserError, match="is the root"):
        catalog.remove_project(harness.db, settings, catalog.list_projects(harness.db, settings)[0])


async def test_an_unreadable_entry_fails_the_trust_scan(harness, ana, shop):
    for name in ("settings.json", "agents", "commands/sub", "skills/a/SKILL.md"):
        (entry := shop / ".claude" / name).parent.mkdir(parents=True, exist_ok=True)
        entry.symlink_to(entry.name)
        assert f"{entry} cannot be read" in (await ana.send_and_wait(f"/project_add {shop}")).text
        entry.unlink()
