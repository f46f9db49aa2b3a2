"""The classification table. test_authorizer.py runs its cases on the real claude."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bridge
from bridge.claude import permission_rules, shell
from bridge.core import classification
from bridge.domain.calls import ToolCall
from config.address import Address
from config.paths import Home
from stores import conversations
from stores.database import Database


@pytest.fixture
def classify(tmp_path):
    home, project = Home(tmp_path / "bridge"), tmp_path / "project"
    (project / "sub").mkdir(parents=True)
    (project / ".env").touch()
    (project / "link").symlink_to(".env")
    (project / "out").symlink_to(tmp_path)
    (project / "hooks").symlink_to(".git/hooks")
    db = Database(home)
    conversation = conversations.create_conversation(
        db, Address("telegram", "1"), "owner:me", "me", project
    )
    db.close()

    def classify_call(tool, **tool_input):
        call = ToolCall("id", tool, tool_input, project)
        return classification.classify_input(call, conversation, home, careful=False).kind

    return classify_call


COMMANDS = {
    "auto_allowed": """ls -la; git status; git log --oneline -5 | head -3; cat .env.example
        grep -n 'a b' x.py; cd sub && ls; git branch -a; wc -l x 2>&1
        find . -name '*.py' -mtime -1; sed -n 1,9p x; grep process.env x; ls x || true; date""",
    "ask": """rm x; echo x > y; head ./.en?; grep -r KEY .; grep -nR KEY .; grep --recur KEY .
        grep -d recurse KEY .; cat $(echo x); echo $HOME; cat `x`; ls & rm x; sort -o x y
        git diff --output=x; git branch -D main; git -c a=b status; git push; find . -delete; env
        X=1 ls; cat <x; ls {a,b}; git diff --no-index a b; ./ls; cat "$X"; ls \\x
        find . -exec rm x +; find . -fprint x; sed -i 1p x; sed -n 1p x '-e w y'; uniq x y
        date 0101; git commit -m 'Ignore .env'""",
    "always_ask": """cat .env; cat ./sub/../.env; cat .e"n"v; cat link; cat .ENV; git show HEAD:.env
        cd sub && cat ../link; source .env; cat ~/.ssh/config; tail a.pem | rev
        x --file=.env.local; grep KEY .env; cd nowhere || grep KEY .env; grep KEY link""",
    "denied": """cat ../bridge/.env; ls out/bridge/state; cat ~/.claude/.credentials.json
        cd ../bridge && cat config/adapters.toml; cat /proc/1/environ; x "$HOME/.claude.json" """,
}


def test_shell_commands_are_classified(classify):
    expected = {
        command.strip(): kind
        for kind, text in COMMANDS.items()
        for command in text.replace("\n", ";").split(";")
    }
    expected["ls\nrm x"] = expected["ls; rm x"] = "ask"
    assert {command: classify("Bash", command=command) for command in expected} == expected


def test_file_paths_and_other_tools_are_classified(classify):
    writes = {"a.py": "auto_allowed", "../a": "ask", "out/a": "ask", "../bridge/state/a": "denied"}
    writes |= dict.fromkeys(
        [".env", "link", ".git/config", "hooks/pre-push", ".mcp.json"], "always_ask"
    )
    writes |= dict.fromkeys(
        ["sub/CLAUDE.md", "claude.md", ".claude/x", bridge.__file__], "always_ask"
    )
    assert {path: classify("Write", file_path=path) for path in writes} == writes
    assert classify("Read", file_path="CLAUDE.md") == "auto_allowed"
    assert classify("Read", file_path="../bridge/downloads/1/a.pdf") == "auto_allowed"
    assert classify("Read", file_path="../bridge/downloads/2/a.pdf") == "ask"
    assert classify("Grep", pattern="x", path="out") == "always_ask"
    assert {classify("Glob", pattern=each) for each in ("/etc/*", "../*", "~/*", "out/*")} == {
        "always_ask"
    }
    assert (
        classify("Glob", pattern="sub/**/*.py")
        == classify("WebSearch", query="x")
        == "auto_allowed"
    )
    assert classify("Glob", pattern="app/[...slug]/*") == "auto_allowed"
    assert classify("Monitor", command="tail -f .env") == "always_ask"
    assert classify("BrandNewTool") == classify("Agent", isolation="worktree") == "ask"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("uv run pytest -x", ["Bash(uv run pytest *)"]),
        ("python -m pytest | tail -3", ["Bash(python -m pytest *)"]),
        ("git add . && git commit -m 'rm push'", ["Bash(git add *)", "Bash(git commit *)"]),
        ("git commit -m \"$(cat <<'EOF'\nrm `x`\nEOF\n)\"", ["Bash(git commit *)"]),
        ("git commit -m \"$(cat <<'EOF'\na\nEOF\nx\nEOF\n)\"", []),
        ('git commit -m "$(cat <<EOF\n`x`\nEOF\n)"', []),
        ("uv run python x.py", []),
        ("pytest-evil", []),
        ("pytest && curl x", []),
        ("git push", None),
        ("git -C x pu'sh'", None),
        ("pytest; /bin/rm x", None),
        ("sudo make test", None),
    ],
)
def test_the_always_button_offers_only_safe_rules(command, expected):
    offer = permission_rules.propose_grant(
        ToolCall("id", "Bash", {"command": command}, Path()), exact_only=False
    )
    assert (offer and offer.rules) == expected


@given(st.text(alphabet="ab '\"\\$*?;|&<>()`#={}[]!\n\t-", max_size=12))
def test_parsed_arguments_match_those_of_bash(text):
    command = f"printf '<%s>' x {text}"
    parsed = shell.parse_command(command)
    if parsed and len(parsed) == 1:
        bash_output = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
        assert bash_output == "".join(f"<{word}>" for word in parsed[0][2:]), shlex.join(parsed[0])


@pytest.mark.parametrize(("platform", "parent"), [("darwin", "/tmp"), ("linux", "/var/scratch")])
def test_claudes_temporary_directory_follows_tmpdir_except_on_macos(
    classify, tmp_path, monkeypatch, platform, parent
):
    monkeypatch.setenv("TMPDIR", "/var/scratch")
    monkeypatch.setattr(classification.sys, "platform", platform)
    key = re.sub("[^a-zA-Z0-9]", "-", str(tmp_path / "project"))
    for each in ("/tmp", "/var/scratch"):
        file = f"{each}/claude-{os.getuid()}/{key}/session/scratchpad/a.txt"
        assert classify("Write", file_path=file) == ("auto_allowed" if each == parent else "ask")


async def test_an_edit_needs_a_card_when_the_project_is_the_root_directory(harness, monkeypatch):
    monkeypatch.setenv("HOME", str(harness.user_home))
    conversation = conversations.create_conversation(
        harness.db, Address("telegram", "1"), "owner:me", "me", Path("/")
    )
    call = ToolCall("id", "Write", {"file_path": str(harness.user_home / "notes.txt")}, Path("/"))
    result = classification.classify_input(call, conversation, harness.home, careful=False)
    assert result.kind == "ask"
