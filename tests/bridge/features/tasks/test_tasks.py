"""Starting a task, its worktree, its card, and writing to it."""

import json
import re

from bridge.features.memory import notes
from bridge.features.tasks import included_files
from stores import conversations, grants, journal, memories, tasks
from stores.memories import Scope
from tests.bridge.core.support import grant_command
from tests.bridge.features.sandbox.support import (
    needs_sandbox,
    start_sandboxed,
    write_files,
)
from tests.bridge.features.tasks.support import (
    commit_files,
    create_task,
    get_latest_task,
    make_write,
    read_pull_requests,
    request_report,
    resolve_revision,
    run_task,
    wait_for_task_card,
)
from tests.bridge.web.dashboard_client import DashboardClient, start_dashboard
from tests.fakes import gh
from tests.fakes.forum import FakeForum
from tests.fakes.model import Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until


def run_setup_command(request):
    return make_bash_call(re.search(r"set-up command with Bash:\n(.+)", request.prompt)[1])


@needs_sandbox
async def test_two_sandboxed_tasks_reach_a_merge_and_a_pull_request_in_four_taps(harness):
    remote, gh_state = harness.make_repository(), gh.install_fake(harness)
    npm = harness.directory / "gh/npm"
    npm.write_text("#!/bin/sh\nmkdir node_modules && echo $SANDBOX_RUNTIME > node_modules/ready\n")
    npm.chmod(0o755)
    files = {
        "package-lock.json": "{}\n",
        ".gitignore": "node_modules\n.env\nlocal.cfg\n",
        ".worktreeinclude": ".env\nlocal.cfg\n",
        "test.sh": "grep -q 1 node_modules/ready && test -s local.cfg && ! grep -q KEY .env\n",
    }
    commit_files(harness, files)
    write_files(harness.project, {".env": "KEY=hidden-value\n", "local.cfg": "port=1\n"})
    harness.run_git("push", "origin", "main")
    base, pauses = resolve_revision(harness, "main"), [Pause(), Pause()]
    scripts = {
        "add a cart": "echo cart > cart.txt && git add -A && git commit -qm 'Add a cart'",
        "add a footer": "printf 'a\\nb\\n' > footer.txt",
    }
    for (text, command), pause in zip(scripts.items(), pauses, strict=True):
        calls = (run_setup_command, make_bash_call(command), make_bash_call("sh test.sh"))
        harness.model.add_script(text, *calls, [pause, f"I did this: {text}."])
    ana = await start_sandboxed(harness)

    ana.send_message("/task add a cart")
    ana.send_message("/task add a footer")
    setup_card = await ana.wait_for_card()
    assert "npm ci" in setup_card.text
    ana.tap_button(setup_card, "Always run it")
    await wait_until(lambda: all(pause.reached for pause in pauses), timeout=60)
    assert (await ana.send_and_wait("are you free")).text == "echo: are you free"
    assert (await ana.send_and_wait("/tasks")).text.count("working") == 2
    for pause in pauses:
        pause.release_waiters()
    cart, footer = [await wait_for_task_card(ana, text) for text in scripts]
    assert list(cart.buttons) == ["Diff", "Merge", "Open PR", "Discard"]
    assert "1 file, +2 −0" in footer.text
    assert all("✅ sh test.sh exited with 0." in card.text for card in (cart, footer))

    assert "Merged" in (await ana.decide_card(cart, "Merge")).text
    confirmation = await ana.decide_card(footer, "Open PR")
    assert str(remote) in confirmation.text
    assert "add a footer\n\nI did this: add a footer." in confirmation.text
    assert "/pull/1" in (await ana.decide_card(confirmation, "Push")).text

    await harness.wait_until_idle()
    assert len(harness.telegram.get_calls("answerCallbackQuery")) == 4
    assert (harness.project / "cart.txt").read_text() == "cart\n"
    assert harness.run_git("status", "--short", "--", "*.txt") == ""
    assert harness.run_git("log", "--format=%s", f"{base}..main") == "Add a cart\n"
    [pull_request] = read_pull_requests(gh_state)
    assert (pull_request["title"], pull_request["base"]) == ("add a footer", "main")
    assert harness.run_git("diff", "--name-only", "main", pull_request["head"], cwd=remote) == (
        "footer.txt\n"
    )
    assert resolve_revision(harness, "main", remote) == base
    assert not [message for message in ana.messages if "Undo" in message.buttons]
    assert sum("I did this: add a cart" in text for text in ana.texts) == 1


async def test_a_proposed_task_and_a_worktree_start_from_the_default_branch(harness, ana):
    harness.make_repository()
    base = resolve_revision(harness, "main")
    await ana.send_and_wait("/worktree first")
    commit_files(harness, {"first.txt": "x"}, harness.home.root / "worktrees/project@first")
    proposal = ToolCall("mcp__turnbridge__propose_task", text="write the docs")
    harness.model.add_script("what next", proposal, "I proposed one.")
    harness.model.add_script("write the docs", make_write(harness, "docs.md", "x\n"), "Written.")
    card = await ana.wait_for_card("what next")
    await ana.wait_for_text("I proposed one.")
    assert not tasks.list_tasks(harness.db)

    ana.tap_button(card, "Start it")
    card = await wait_for_task_card(ana, "Task 1: write the docs")
    assert "1 file, +1 −0" in card.text and "docs.md" in card.text
    task = get_latest_task(harness)
    assert (task.project, resolve_revision(harness, f"{task.branch}^")) == (harness.project, base)
    await ana.send_and_wait("/worktree second")
    assert resolve_revision(harness, "second") == base


async def test_a_task_that_cannot_start_says_why(harness, ana):
    assert "Say what to do" in (await ana.send_and_wait("/task")).text
    assert "needs a git repository" in (await ana.send_and_wait("/task go")).text
    harness.run_git("init")
    assert "no default branch" in (await ana.send_and_wait("/task go")).text
    assert "There are no tasks" in (await ana.send_and_wait("/tasks")).text
    assert "no such task" in (await ana.send_and_wait("/taskmerge 99 abc")).text
    assert not harness.model.requests


async def test_a_swipe_reply_to_a_card_file_or_answer_continues_the_task(harness, ana):
    harness.make_repository()
    _, first = await create_task(harness)
    old_merge = first.buttons["Merge"]
    call = ToolCall("mcp__turnbridge__send_file", path="README.md", caption="The file.")
    harness.model.add_script("send it", call, "Sent.")
    ana.reply_to(first, "send it")
    file_message = await ana.wait_for_text("Task 1: add a note\n\nThe file.")
    await ana.wait_for_text("Sent.")
    harness.model.add_script("continue", "Nothing is left.")
    ana.reply_to(file_message, "continue")
    answer = await ana.wait_for_message()
    assert answer.text == "Task 1: add a note\n\nNothing is left."
    assert first.buttons

    harness.model.add_script("another", make_write(harness, "two.txt", "2\n"), "Both exist.")
    ana.reply_to(answer, "another")
    second = await wait_for_task_card(ana, "2 files")
    assert "Both exist." in second.text
    assert not first.buttons
    assert "out of date" in (await ana.send_and_wait(old_merge)).text
    assert not (harness.project / "note.txt").exists()


async def test_the_card_has_the_real_exit_status_and_names_what_is_left_out(harness, ana):
    harness.make_repository()
    commit_files(harness, {"test.sh": "exit 3\n", ".gitattributes": "*.enc filter=crypt\n"})
    for command in ("sh test.sh", "sh test.sh | tail -1"):
        grant_command(harness, command)
    files = {"a.txt": "a\n", "b.enc": "plain\n"}
    writes = [make_write(harness, name, content) for name, content in files.items()]
    harness.model.add_script("try", *writes, make_bash_call("sh test.sh"), "All tests pass.")
    ana.send_message("/task try")
    card = await wait_for_task_card(ana)
    assert "❌ sh test.sh exited with 3." in card.text
    assert "Left uncommitted: b.enc." in card.text
    assert "Files have changed" not in card.text

    task = get_latest_task(harness)
    (task.directory / ".env").write_text("TOKEN=abc\n")
    harness.run_git("add", "--intent-to-add", ".env", cwd=task.directory)
    calls = (make_bash_call("sh test.sh | tail -1"), make_write(harness, "c.txt", "c\n"))
    harness.model.add_script("again", *calls, "Fine.")
    ana.reply_to(card, "again")
    card = await wait_for_task_card(ana)
    assert "with 0, but that need not be the tests' own status. Files have changed" in card.text
    assert "Left uncommitted: .env, b.enc." in card.text
    assert harness.run_git("diff", "--name-only", "main", task.branch) == "a.txt\nc.txt\n"
    assert harness.run_git("status", "--short", cwd=task.directory) == " A .env\n?? b.enc\n"


async def test_a_task_shares_rules_and_notes_and_an_ordinary_worktree_does_not(harness, ana):
    harness.make_repository()
    notes.save_note(harness.db, Scope("me"), "Port is 8123", "Ana", project=harness.project)
    await ana.send_and_wait("/task_setup mkdir deps")
    recall = ToolCall("mcp__turnbridge__recall", query="port")
    remember = ToolCall("mcp__turnbridge__remember", text="Use tabs", this_project_only=True)
    calls = (run_setup_command, recall, remember, make_bash_call("git add -A"))
    harness.model.add_script("look", *calls, lambda request: request.tool_results[1])
    card = await ana.wait_for_card("/task look")
    assert "git add -A" in card.text
    assert (get_latest_task(harness).directory / "deps").is_dir()
    assert "Port is 8123" in (await ana.decide_card(card, "Always:")).text
    assert {note.project for note in memories.list_notes(harness.db, Scope("me"))} == {
        harness.project
    }

    def has_rule(directory):
        applicable = grants.list_applicable_grants(harness.db, directory)
        return any("git add" in grant.label for grant in applicable)

    second, _ = await create_task(harness)
    await ana.send_and_wait("/worktree other")
    assert has_rule(harness.project) and has_rule(second.directory)
    assert (worktree := harness.home.root / "worktrees/project@other").is_dir()
    assert not has_rule(worktree)


async def test_worktreeinclude_copies_only_ignored_files_of_the_project(harness):
    harness.make_repository()
    outside = harness.directory / "outside"
    write_files(outside, {"key": "private"})
    patterns = ".env\nlink\nlinked/key\ncerts/\n!certs/b\nloose\nREADME.md\n../outside/key\n:odd\n"
    ignored = ".env\nlink*\ncerts\nother\n:odd\n"
    commit_files(harness, {".worktreeinclude": patterns, ".gitignore": ignored})
    names = (".env", "app/.env", "certs/a", "loose", "other", "README.md", ":odd")
    write_files(harness.project, dict.fromkeys(names, "local"))
    (harness.project / ".env").chmod(0o600)
    (harness.project / "link").symlink_to(outside / "key")
    (harness.project / "linked").symlink_to(outside)
    worktree = harness.directory / "worktree"
    harness.run_git("worktree", "add", worktree)
    skipped = await included_files.copy_included_files(harness.home, harness.project, worktree)
    copies = {p for p in worktree.rglob("*") if p.is_file() and p.read_text() == "local"}
    assert copies == {worktree / name for name in (".env", "app/.env", "certs/a", ":odd")}
    assert (worktree / ".env").stat().st_mode & 0o777 == 0o600
    assert not list(worktree.glob("link*"))
    assert skipped == ["link"]


async def test_settings_that_only_the_default_branch_has_need_a_card(harness, ana):
    harness.make_repository()
    harness.run_git("branch", "side")
    marker = harness.directory / "ran"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {marker}"}]}]}
    commit_files(harness, {".claude/settings.json": json.dumps({"hooks": hooks})})
    harness.run_git("switch", "side")
    card = await ana.wait_for_card("/task go")
    assert "Hook on SessionStart" in card.text
    assert "did not start" in (await ana.decide_card(card, "Cancel")).text
    await wait_until(lambda: not get_latest_task(harness).directory.exists())
    assert not marker.exists()
    card = await ana.wait_for_card("/task go")
    assert "echo: go" in (await ana.decide_card(card, "Trust")).text
    assert marker.exists()


async def test_a_task_gets_a_topic_and_a_new_thread_does_not_inherit_it(harness, ana):
    harness.make_repository()
    forum = FakeForum(harness.telegram)
    first, topic, other = (harness.create_chat(ana.id, "Ana", topic=n) for n in (7, 100, 8))
    harness.model.add_script("add a note", make_write(harness, "note.txt", "x\n"), "Added.")
    first.send_message("/task add a note")
    await wait_for_task_card(topic, "Added.")
    assert forum.names == {100: "Task 1: add a note"}
    assert str(get_latest_task(harness).directory) in (await topic.send_and_wait("/status")).text
    assert (await topic.send_and_wait("hello")).text == "echo: hello"
    assert f"Project: {harness.project}\n" in (await other.send_and_wait("/status")).text


async def test_a_swipe_reply_stops_only_its_task_and_the_work_so_far_gets_a_card(harness, ana):
    harness.make_repository()
    pauses = [Pause(), Pause()]
    for text, pause in zip(("one", "two"), pauses, strict=True):
        harness.model.add_script(text, make_write(harness, f"{text}.txt", "x\n"), [pause, "Done."])
        ana.send_message(f"/task {text}")
        await wait_until(lambda pause=pause: pause.reached)
    ana.reply_to(await ana.wait_for_text("Task 1: one\n\nStarted"), "/stop")
    assert "one.txt" in (await wait_for_task_card(ana)).text
    listing = await ana.send_and_wait("/tasks")
    listing = listing if listing.buttons else await ana.wait_for_message()
    assert "Task 2: two · working" in listing.text
    assert "Task 1: one · ready" in listing.text


async def test_a_split_task_resumes_whole_after_a_restart_and_is_shown_with_no_changes(
    harness, logs
):
    harness.make_repository()
    commit_files(harness, {"uv.lock": ""})
    ana = await harness.start_bridge()
    ana.send_message("/task <b>bold</b> " + "long " * 815)
    card = await ana.wait_for_card("the end")
    await harness.stop_bridge()
    client = await DashboardClient(await start_dashboard(harness, logs)).log_in(harness)
    assert "waiting for a card" in await client.get_text("/tasks")
    ana.tap_button(card, "No set-up")
    answer = await ana.wait_for_text("echo: the end")
    assert answer.text.startswith("Task 1: <b>bold</b> long")
    assert len(harness.model.requests) == 1
    page = await client.get_text("/tasks")
    assert "no changes" in page
    assert "Task 1: <b>bold</b>" in page
    assert "set-up command" not in harness.model.last_request.prompt

    listing = await ana.send_and_wait("/tasks")
    assert not any("It has no changes" in text for text in ana.texts)
    ana.tap_button(listing, "Show 1")
    await ana.wait_for_text("It has no changes for main.")


async def test_forget_erases_a_tasks_title(harness, ana):
    harness.make_repository()
    task, _ = await create_task(harness, text := "call the quokka vet")
    conversation = conversations.get_conversation(harness.db, task.conversation)
    journal.add_entry(harness.db, "me", conversation, "message", "Ana", text)
    await ana.decide_card(await ana.wait_for_card("/forget the quokka vet"), "Forget")
    listing = await ana.send_and_wait("/tasks")
    assert "Task 1: [forgotten]" in listing.text
    ana.tap_button(listing, "Show 1")
    assert "quokka" not in (await wait_for_task_card(ana)).text


async def test_a_subdirectory_project_has_tasks_until_it_is_removed(harness, ana):
    repository = harness.directory / "monorepo"
    harness.run_git("init", str(repository))
    files = {"app/main.py": "", ".gitignore": ".env\nlink\n", ".worktreeinclude": ".env\nlink\n"}
    commit_files(harness, files, repository)
    write_files(repository, {".env": "OUTSIDE=1\n", "app/.env": "INSIDE=1\n"})
    (repository / "app/link").symlink_to("main.py")
    await ana.decide_card(await ana.wait_for_card(f"/project_add {repository}/app"), "Trust")
    await ana.send_and_wait("/switch app")
    task, card = await run_task(harness, ana)
    assert list(task.directory.parent.rglob(".env")) == [task.directory / ".env"]
    assert any("so not copied: link" in text for text in ana.texts)
    assert "Merged" in (await ana.decide_card(card, "Merge")).text
    assert (repository / "app/note.txt").exists()
    request_report(harness, task, {"second.txt": "x"})
    card = await wait_for_task_card(ana, "second.txt")
    assert (await harness.run_cli("project", "remove", "app")).returncode == 0
    assert "no longer a project" in (await ana.send_and_wait(card.buttons["Merge"])).text
