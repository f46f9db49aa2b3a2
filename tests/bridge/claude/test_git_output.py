"""A git command that would print a secret file needs a card."""

import subprocess

import pytest

from bridge.claude import git_output
from bridge.core import classification
from bridge.domain.calls import ToolCall
from config.address import Address
from stores import conversations
from tests.bridge.core.support import start_background_task
from tests.fakes.model import make_bash_call

LEAKING_COMMANDS = """git log -p
git log --oneline --graph --patch | head -500
git log -wp -n 5 --format=%s
git log -U1 -S classified
git log --stat -p -- deploy
git show HEAD~1
git show --pretty=raw HEAD~1 -- deploy
git diff
git diff HEAD~2 HEAD~1
git diff --word-diff HEAD -- deploy
git diff --relative=deploy/. HEAD~2
git show {blob}
git status -vv
git -C deploy --no-pager diff
cd deploy && git log -p .
git cat-file -p {blob}
git grep classified
git grep -n classified HEAD~1
git grep -e classified -- deploy
git grep --untracked classified
git diff -- de*
git format-patch --stdout -2
git whatchanged -p
git diff-tree -p HEAD~1
git stash show -p
git add -p
git commit --dry-run -av
git -c color.ui=never show HEAD~1
git show $(git rev-parse HEAD~1)
env git log -p""".splitlines()
HARMLESS_COMMANDS = """git log --oneline
git log --stat
git log -p -1
git log -p -- README.md
git log -p README.md
git log -n 1 -p --pretty=oneline
git show
git show --stat HEAD~1
git show HEAD~1:README.md
git diff --name-only
git diff --cached
git diff HEAD~2 README.md
git diff no-such-revision
git status --short
git grep -e classified -- '*.md'
git stash list
git blame README.md""".splitlines()


@pytest.fixture
def repository(harness):
    """A secret file is committed in `HEAD~1`, and changed in a stash and in the working tree."""
    harness.make_repository()
    (secret := harness.project / "deploy/.htpasswd").parent.mkdir()
    for file, text in ((secret, "classified\n"), (harness.project / "README.md", "Changed.\n")):
        file.write_text(text)
        harness.run_git("add", ".")
        harness.run_git("commit", "-m", "Change a file")
    secret.write_text("classified, changed\n")
    harness.run_git("stash")
    harness.run_git("stash", "apply")


async def classify_command(harness, command):
    chat = conversations.create_conversation(
        harness.db, Address("telegram", "1"), "owner:me", "me", harness.project
    )
    call = ToolCall("id", "Bash", {"command": command}, harness.project)
    return await classification.classify_call(call, chat, harness.home, careful=False)


async def test_exactly_the_commands_that_print_a_secret_file_need_a_card(harness, repository):
    blob = harness.run_git("rev-parse", "--short", "HEAD:deploy/.htpasswd").strip()
    for template in (*LEAKING_COMMANDS, *HARMLESS_COMMANDS):
        command, is_leaking = template.format(blob=blob), template in LEAKING_COMMANDS
        output = subprocess.run(
            ["bash", "-c", command],
            cwd=harness.project,
            env=harness.environment,
            input=b"",
            capture_output=True,
        ).stdout
        assert (b"classified" in output) == is_leaking, command
        result = await classify_command(harness, command)
        assert result.kind == ("always_ask" if is_leaking else "auto_allowed"), (command, result)
        assert ("deploy/.htpasswd" in result.reason) == is_leaking, (command, result)


async def test_a_committed_secret_file_reaches_claude_only_after_a_card(harness, repository, ana):
    await start_background_task(harness, ana)
    harness.model.add_script(
        "history", make_bash_call("git show"), make_bash_call("git log -p"), "Seen."
    )
    card = await ana.wait_for_card("history")
    assert "git log -p" in card.text and "deploy/.htpasswd" in card.text
    assert "classified" not in harness.model.last_request.text
    await ana.decide_card(card, "Approve")
    assert "classified" in harness.model.last_request.text


async def test_a_repository_with_no_secret_file_gets_no_extra_card(harness):
    assert (await classify_command(harness, "git log -p")).kind == "auto_allowed"
    (harness.project / ".env.example").write_text("KEY=\n")
    harness.make_repository()
    (harness.project / ".env").write_text("KEY=untracked\n")
    for command in ("git log -p", "git show", "git diff HEAD"):
        assert (await classify_command(harness, command)).kind == "auto_allowed"
    assert (await classify_command(harness, "git grep KEY")).kind == "auto_allowed"


async def test_the_check_runs_no_git_filter_and_writes_no_file(harness, repository):
    marker = harness.directory / "started"
    (harness.project / ".gitattributes").write_text("* filter=mark diff=mark\n")
    for key in ("filter.mark.clean", "diff.mark.textconv", "core.fsmonitor"):
        harness.run_git("config", key, f"touch {marker}; cat")
    (harness.project / "README.md").write_text("Altered.\n")
    for command in ("git diff", "git show --textconv HEAD~1", f"git diff --output={marker}"):
        assert "deploy/.htpasswd" in (await classify_command(harness, command)).reason
    assert not marker.exists()


async def test_a_check_that_times_out_needs_a_card(harness, repository, monkeypatch):
    monkeypatch.setattr(git_output, "TIMEOUT_SECONDS", 0)
    result = await classify_command(harness, "git show")
    assert result.kind == "always_ask" and "could not check" in result.reason
