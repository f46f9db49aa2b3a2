"""Merge, Open PR and Discard, and the removal of a task's worktree."""

import json
import os
import signal
import time

from stores import tasks
from tests.bridge.features.sandbox.support import (
    needs_sandbox,
    run_commands,
    start_sandboxed,
    write_files,
)
from tests.bridge.features.tasks.support import (
    commit_files,
    create_task,
    make_write,
    read_pull_requests,
    request_report,
    resolve_revision,
    run_next_check,
    run_task,
    wait_for_task_card,
)
from tests.fakes import gh
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until

# In the order in which a merge runs them: a function, and an argument of its call.
MERGE_STEPS = (
    ("git_writes:create_commit", ""),
    ("checkout:_select_updated", ""),
    ("checkout:read_line", "read-tree"),
    ("git_writes:publish_index", ""),
    ("git_writes:move_branch", ""),
    ("merging:merge_commit", ""),
)
HOOK_NAMES = ("pre-push", "post-merge", "pre-commit", "post-checkout", "reference-transaction")
# Makes the bridge kill itself after the first call of `function` that has `argument`.
CRASH_SCRIPT = """
import importlib, os, signal

module_name, _, names = {function!r}.partition(":")
*parents, name = names.split(".")
owner = importlib.import_module(f"bridge.features.tasks.{{module_name}}")
for parent in parents:
    owner = getattr(owner, parent)
original = getattr(owner, name)

async def call_and_kill(*arguments, **options):
    result = await original(*arguments, **options)
    if {argument!r} in repr(arguments[1:]):
        os.kill(os.getpid(), signal.SIGKILL)
    return result

setattr(owner, name, call_and_kill)
"""


def install_hooks(harness):
    """Configure programs in the project that the bridge must never run, and return their marker."""
    marker, script = harness.directory / "ran", harness.project / ".git/script"
    script.write_text(f"#!/bin/sh\necho $0 >> {marker}\n")
    script.chmod(0o755)
    for name in HOOK_NAMES:
        (harness.project / ".git/hooks" / name).symlink_to(script)
    for key in ("credential.helper", "remote.origin.receivepack", "merge.custom.driver"):
        harness.run_git("config", key, str(script))
    return marker


async def run_until_killed(harness, function, argument=""):
    child = harness.fork_bridge(CRASH_SCRIPT.format(function=function, argument=argument))
    await wait_until(lambda: child.exitcode is not None, timeout=60, explain=lambda: harness.log)
    assert child.exitcode == -signal.SIGKILL, harness.log


async def test_merge_waits_for_uncommitted_work_then_takes_the_shown_commit_once_with_no_hook(
    harness, ana
):
    harness.make_repository()
    task, card = await create_task(harness)
    commit_files(harness, {"later.txt": "not shown"}, task.directory)
    commit_files(harness, {"main.txt": "x"})
    old, marker = resolve_revision(harness, "main"), install_hooks(harness)
    (harness.project / "note.txt").write_text("Mine.\n")
    assert "uncommitted work" in (await ana.decide_card(card, "Merge")).text

    (harness.project / "note.txt").rename(harness.project / "mine.txt")
    ana.send_callback(card, ana.tap_button(card, "Merge"))
    assert "Merged" in (await ana.wait_for_message()).text
    await harness.wait_until_idle()
    assert sum("Merged" in text for text in ana.texts) == 1
    assert harness.run_git("log", "-1", "--format=%P").split() == [old, task.card_commit]
    assert not (harness.project / "later.txt").exists()
    assert not marker.exists()
    assert not card.buttons


async def test_a_checkout_on_another_branch_is_left_alone_and_never_removed(harness, ana):
    harness.make_repository()
    harness.run_git("switch", "-c", "side")
    commit_files(harness, {"side.txt": "x"})
    write_files(harness.project, {"README.md": "Edited.\n", "note.txt": "Mine.\n"})
    status = harness.run_git("status", "--short", "--branch")
    task, card = await run_task(harness, ana)
    assert "Merged" in (await ana.decide_card(card, "Merge")).text
    assert resolve_revision(harness, "main") == task.card_commit
    assert tasks.get_task(harness.db, task.id).next_check > time.time() + 6.9 * 86400
    await run_next_check(harness, task)
    assert not task.directory.exists()
    assert task.conversation not in harness.bridge.pool.processes
    assert harness.run_git("worktree", "list").count("\n") == 1
    assert harness.run_git("status", "--short", "--branch") == status
    assert (harness.project / "note.txt").read_text() == "Mine.\n"
    ana.reply_to(card, "/status")
    reply = await ana.wait_for_message()
    assert f"Project: {harness.project}\n" in reply.text and "Task 1" not in reply.text


async def test_a_kill_at_each_step_of_merge_loses_nothing(harness, ana):
    harness.make_repository()
    task, card = await create_task(harness, files={"a.txt": "a\n", "lib/b.txt": "b\n"})
    commit_files(harness, {"main.txt": "x"})
    write_files(harness.project, {"main.txt": "staged", "README.md": "edited", "new": "untracked"})
    harness.run_git("add", "main.txt")
    old, status = resolve_revision(harness, "main"), harness.run_git("status", "--short")
    await harness.stop_bridge()
    ana.tap_button(card, "Merge")
    for function, argument in MERGE_STEPS:  # each bridge resumes what the previous kill left
        await run_until_killed(harness, function, argument)
    await harness.start_bridge()
    await ana.wait_for_text("Merged")
    assert harness.run_git("log", "-1", "--format=%P").split() == [old, task.card_commit]
    assert harness.run_git("status", "--short") == status
    assert harness.run_git("show", ":main.txt") == "staged"
    assert (harness.project / "README.md").read_text() == "edited"
    assert (harness.project / "lib/b.txt").read_text() == "b\n"
    assert not os.path.lexists(harness.project / ".git/index.lock")
    harness.run_git("fsck", "--strict")


async def test_a_kill_at_each_step_of_open_pr_leaves_one_pull_request(harness):
    remote, gh_state = harness.make_repository(), gh.install_fake(harness)
    ana = await harness.start_bridge()
    task, card = await create_task(harness)
    confirmation = await ana.decide_card(card, "Open PR")
    await harness.stop_bridge()
    ana.tap_button(confirmation, "Push")
    for method in ("push_commit", "create_pull_request"):
        await run_until_killed(harness, f"remotes:Remote.{method}")
    await harness.start_bridge()
    await ana.wait_for_text("Opened https://github.example/acme/shop/pull/1")
    assert len(read_pull_requests(gh_state)) == 1
    assert resolve_revision(harness, task.branch, remote) == task.card_commit


async def test_a_task_from_a_tracking_branch_has_no_upstream_and_pushes_only_itself(harness):
    remote, gh_state = harness.make_repository(), gh.install_fake(harness)
    for step in (
        *("switch -c dev", "push -u origin dev", "remote set-head origin dev"),
        *("config branch.autoSetupMerge inherit", "config push.default upstream"),
        "config remote.origin.push refs/heads/*:refs/heads/other/*",
    ):
        harness.run_git(*step.split())
    pushed = resolve_revision(harness, "dev")
    commit_files(harness, {"unpushed.txt": "x"})
    marker = install_hooks(harness)
    ana = await harness.start_bridge()
    task, card = await run_task(harness, ana)
    assert task.branch not in harness.run_git("config", "--list")
    ana.send_callback(card, ana.tap_button(card, "Open PR"))
    confirmation = await ana.wait_for_card()
    assert "1 unpushed commit" in confirmation.text
    await harness.wait_until_idle()
    ana.send_callback(confirmation, ana.tap_button(confirmation, "Push"))
    await ana.wait_for_text("Opened")
    assert sum("ush " in text for text in ana.texts) == 1
    assert harness.run_git("for-each-ref", "--format=%(objectname)", cwd=remote).split() == [
        pushed,
        task.card_commit,
    ]
    assert [each["base"] for each in read_pull_requests(gh_state)] == ["dev"]
    assert not marker.exists()


async def test_a_pull_request_is_updated_and_its_end_starts_the_week(harness):
    remote, gh_state = harness.make_repository(), gh.install_fake(harness)
    ana = await harness.start_bridge()
    task, card = await create_task(harness)
    gh_state.write_text('{"pull_requests": [], "is_logged_in": false}')
    confirmation = await ana.decide_card(card, "Open PR")
    assert "gh auth login" in (await ana.decide_card(confirmation, "Push")).text
    confirmation = await ana.decide_card(card, "Open PR")
    harness.run_git("config", "remote.origin.pushurl", str(harness.directory / "other.git"))
    assert "remote has changed" in (await ana.decide_card(confirmation, "Push")).text
    assert harness.run_git("for-each-ref", cwd=remote) == ""
    harness.run_git("config", "--unset", "remote.origin.pushurl")
    gh_state.write_text('{"pull_requests": []}')
    await ana.decide_card(await ana.decide_card(card, "Open PR"), "Push")

    harness.run_git("commit", "--amend", "-m", "Reworded", cwd=task.directory)
    request_report(harness, task, {"more.txt": "x\n"})
    confirmation = await ana.decide_card(await wait_for_task_card(ana), "Update PR")
    assert "Updated" in (await ana.decide_card(confirmation, "Push")).text
    assert resolve_revision(harness, task.branch, remote) == resolve_revision(harness, task.branch)
    await run_next_check(harness, task)
    assert "pull request open" in (await ana.send_and_wait("/tasks")).text
    [pull_request] = read_pull_requests(gh_state)
    gh_state.write_text(json.dumps({"pull_requests": [pull_request | {"state": "MERGED"}]}))
    await run_next_check(harness, task)
    assert "· merged" in (await ana.send_and_wait("/tasks")).text
    assert task.directory.exists()
    await run_next_check(harness, task)
    assert not task.directory.exists()


async def test_discard_is_undone_and_a_file_that_exists_nowhere_else_keeps_the_worktree(
    harness, ana
):
    harness.make_repository()
    commit_files(harness, {".gitignore": ".env\n*.db\nnode_modules\n", ".worktreeinclude": ".env"})
    (harness.project / ".env").write_text("A=1\n")
    task, card = await create_task(harness, files={"note.txt": "A note.\n", ".env": "A=1\n"})
    merge_command = card.buttons["Merge"]
    discarded = await ana.decide_card(card, "Discard")
    assert "already discarded" in (await ana.send_and_wait(merge_command)).text
    ana.tap_button(discarded, "Undo")
    card = await wait_for_task_card(ana, "I added it.")
    assert tasks.get_task(harness.db, task.id).next_check is None

    await ana.decide_card(card, "Discard")
    files = {"node_modules/.package-lock.json": "{}", "data.db": "rows", "draft.txt": "x"}
    write_files(task.directory, files)
    for _ in range(2):
        await run_next_check(harness, task)
    [notice] = [text for text in ana.texts if "I keep its worktree" in text]
    assert "nowhere else: draft.txt, data.db. Reply to have Claude commit or delete" in notice
    for name in ("data.db", "draft.txt"):
        (task.directory / name).unlink()
    await run_next_check(harness, task)
    assert not task.directory.exists()
    assert resolve_revision(harness, task.branch) == task.card_commit
    assert task.branch in (await ana.send_and_wait(f"/taskshow {task.id}")).text


async def test_a_pull_request_survives_an_undone_discard_and_keeps_another_persons_commit(harness):
    remote, _ = harness.make_repository(), gh.install_fake(harness)
    ana = await harness.start_bridge()
    task, card = await create_task(harness)
    await ana.decide_card(await ana.decide_card(card, "Open PR"), "Push")
    discarded = await ana.decide_card(await ana.send_and_wait("/tasks"), "Discard 1")
    assert "All its commits are in https://" in (await ana.decide_card(discarded, "Undo")).text
    assert "pull request open" in (await ana.send_and_wait("/tasks")).text
    assert tasks.get_task(harness.db, task.id).next_check, "polling has resumed"

    commit_files(harness, {"review.txt": "x"})
    harness.run_git("push", "--force", "origin", f"main:{task.branch}")
    request_report(harness, task, {"more.txt": "x\n"})
    card = await wait_for_task_card(ana)
    confirmation = await ana.decide_card(card, "Update PR")
    assert "rejected" in (await ana.decide_card(confirmation, "Push")).text
    assert resolve_revision(harness, task.branch, remote) == resolve_revision(harness, "main")
    harness.run_git("push", "origin", f":{task.branch}")
    confirmation = await ana.decide_card(card, "Update PR")
    assert "Updated" in (await ana.decide_card(confirmation, "Push")).text


async def test_a_kill_while_the_worktree_or_the_card_is_made_loses_nothing(harness):
    harness.make_repository()
    harness.model.add_script("add a note", make_write(harness, "note.txt", "x\n"), "I added it.")
    harness.owner.send_message("/task add a note")
    await run_until_killed(harness, "creation:worktrees.add_worktree")
    await run_until_killed(harness, "git_writes:publish_index")
    ana = await harness.start_bridge()
    card = await wait_for_task_card(ana, "I added it.")
    assert "Merged" in (await ana.decide_card(card, "Merge")).text
    assert harness.run_git("log", "--format=%s") == "add a note\nfirst\n"
    assert harness.run_git("worktree", "list").count("\n") == 2


@needs_sandbox
async def test_a_task_starts_resolves_a_conflict_with_no_card_and_merges_beside_a_server(harness):
    harness.make_repository()
    ana = await start_sandboxed(harness)
    server = "touch started; until rm stop; do sleep 0.2; done"
    await run_commands(harness, ana, make_bash_call(server, run_in_background=True))
    await wait_until((harness.project / "started").exists)
    task, card = await run_task(harness, ana)
    commit_files(harness, {"note.txt": "Another note.\n"})
    old = resolve_revision(harness, "main")
    script = "git merge main; echo Both. > note.txt && git commit -qam Resolve"
    harness.model.add_script("conflicts with", make_bash_call(script), "Resolved.")
    assert "conflicts with main in note.txt" in (await ana.decide_card(card, "Merge")).text
    second = await wait_for_task_card(ana, "Resolved.")
    assert "Left uncommitted" not in second.text
    assert resolve_revision(harness, "main") == old
    assert "Merged" in (await ana.decide_card(second, "Merge")).text
    assert (harness.project / "note.txt").read_text() == "Both.\n"

    (harness.project / "stop").touch()
    await ana.wait_for_message()  # Claude's report, after the sandbox has removed its mount points
    assert harness.run_git("branch", "--show-current", cwd=task.directory) == f"{task.branch}\n"
