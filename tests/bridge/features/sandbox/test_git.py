"""Everyday git in the sandbox, and its placeholder files."""

import os

from tests.bridge.features.sandbox.support import (
    make_outside_call,
    needs_sandbox,
    run_commands,
    start_sandboxed,
    write_files,
)
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until

pytestmark = needs_sandbox
WORKFLOW_STEPS = (
    "echo more >> README.md && echo new > test.pem && git stash -q && git stash pop -q",
    "git checkout -qb topic && echo new > added && /usr/bin/git add -A && git commit -qm second",
    "git checkout -qb other HEAD~ && touch other && git add -A && git commit -qam third",
    "git rebase -q topic && git status --porcelain && git ls-files && git log -1 --format=%an",
)
WORKFLOW = " && ".join(WORKFLOW_STEPS)
EXPECTED = [".env.example", "README.md", "added", "other", "test.pem", "Test"]


def commit_fixtures(harness):
    harness.make_repository()
    write_files(harness.project, {".env.example": "KEY=", "test.pem": "fixture"})
    harness.run_git("add", "-A")
    harness.run_git("commit", "-m", "fixtures")


async def test_git_works_with_a_remote_branch_and_tracked_and_untracked_secret_files(harness):
    commit_fixtures(harness)
    write_files(harness.project, {".env": "KEY=classified", "scratch.swp": ""})
    write_files(harness.user_home, {".config/git/ignore": "*.swp"})
    harness.run_git("push", "origin", "main:remote-topic")
    ana = await start_sandboxed(harness)
    checkout = "git checkout -q remote-topic && git branch --show-current"
    branch, output = await run_commands(harness, ana, checkout, WORKFLOW)
    assert (branch, output.split()) == ("remote-topic", EXPECTED)


async def test_git_works_in_a_worktree_with_the_choice_of_its_project(harness):
    commit_fixtures(harness)
    ana = await harness.start_bridge()
    await ana.send_and_wait("/sandbox on")
    await ana.send_and_wait("/worktree fix")
    [output] = await run_commands(harness, ana, WORKFLOW)
    assert output.split() == EXPECTED, output
    assert not (harness.project / "added").exists()


async def test_in_a_subdirectory_git_sees_the_whole_repository_and_only_it_is_writable(harness):
    harness.make_repository()
    (directory := harness.project / "service").mkdir()
    ana = await start_sandboxed(harness, TURNBRIDGE_ROOT=str(directory))
    commit = "touch a && git add -A && git commit -qm a && git ls-files :/"
    [output] = await run_commands(harness, ana, f"touch ../b 2>/dev/null; {commit}")
    assert output.split() == ["../README.md", "a"]
    assert not (harness.project / "b").exists()


async def test_placeholders_reach_no_diff_or_commit_and_are_removed_after_a_kill(harness):
    harness.make_repository()
    server = make_bash_call("touch started; sleep 600", run_in_background=True)
    wait = make_bash_call("until [ -e started ]; do sleep 0.1; done")
    harness.model.add_script("serve", server, wait, make_outside_call("git add -A"), "Added.")
    child, ana = harness.fork_bridge(TURNBRIDGE_SANDBOX="true"), harness.owner
    card = await ana.wait_for_card("serve")
    assert (harness.project / ".bashrc").exists()
    diff = await ana.send_and_wait("/diff")
    assert "started" in diff.text and "bashrc" not in diff.text
    assert (await ana.decide_card(card, "Approve")).text == "Added."
    assert harness.run_git("ls-files").split() == ["README.md", "started"]
    os.killpg(child.pid, 9)
    child.join()
    await harness.start_bridge()
    await wait_until(lambda: harness.run_git("status", "--porcelain") == "A  started\n")
    git_directory = harness.project / ".git"
    assert not [path for path in git_directory.iterdir() if not path.stat().st_mode & 0o200]
