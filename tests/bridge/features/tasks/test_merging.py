"""What a merge does to each kind of uncommitted work, on real git."""

import os
import shutil
import subprocess

import pytest

from bridge.features.tasks import checkout, git_writes, merging, verification
from config.errors import UserError

TASK_SCRIPT = """
git init -qb main --template= .
git config user.name Test && git config user.email test@example.invalid
mkdir directory && for name in edited deleted file directory/a other; do seq 9 > $name; done
echo '*.log' > .gitignore && git add . && git commit -qm first && git switch -qc task
echo task >> edited && git rm -qr deleted file directory && mkdir file new && echo task > file/a
echo task > directory && echo task > new/a && echo task > b.log && git add -f .
git commit -qm task
git switch -q main && echo main > main && git add main && git commit -qm main
"""


def run_script(directory, script):
    return subprocess.check_output(["bash", "-ec", script], cwd=directory, text=True)


def read_state(directory):
    return run_script(
        directory, "git ls-files -s; git rev-parse main; grep -r --exclude-dir=.git ."
    )


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    environment = {"HOME": str(directory), "PATH": "/usr/bin:/bin"}
    subprocess.run(["bash", "-ec", TASK_SCRIPT], cwd=directory, env=environment, check=True)
    return directory


@pytest.fixture
def project(tmp_path, template):
    os.environ["TURNBRIDGE_HOME"] = str(tmp_path / "home")
    directory = shutil.copytree(template, tmp_path / "project")
    run_script(directory, "git update-index --refresh")
    return directory


async def merge_task(project, *, is_resumed=False):
    async def ignore_checkout():
        pass

    commit = run_script(project, "git rev-parse task").strip()
    return await merging.merge_commit(
        project, commit, "main", "Merge", ignore_checkout, is_resumed=is_resumed
    )


@pytest.mark.parametrize(
    "scripts_by_name",
    [
        {
            "b.log": "echo mine > b.log",
            "deleted": "echo mine > deleted",
            "directory/ignored.log": "echo mine > directory/ignored.log",
            "edited": "echo mine > edited",
            "new": "echo mine > new",
        },
        {
            "b.log/a": "mkdir b.log; echo mine > b.log/a",
            "edited": "echo mine > edited; git add edited; seq 9 > edited",
            "new": "ln -s directory new",
        },
        {"edited": "rm edited"},
    ],
)
async def test_uncommitted_work_in_the_way_stops_the_merge(project, scripts_by_name):
    run_script(project, "\n".join(scripts_by_name.values()))
    state = read_state(project)
    with pytest.raises(checkout.UncommittedWorkError) as raised:
        await merge_task(project)
    assert raised.value.names == list(scripts_by_name)
    assert read_state(project) == state


@pytest.mark.parametrize(
    "script",
    [
        "git update-index --assume-unchanged edited; echo mine > edited",
        "git update-index --skip-worktree edited; echo mine > edited",
        "git switch -qc side HEAD^; echo side > s; git add s; git commit -qm s; git switch -q main;"
        "git merge -q --no-commit side",
        "GIT_SEQUENCE_EDITOR='sed -i s/pick/edit/' git rebase -qi HEAD^",
        "touch .git/index.lock",
    ],
)
async def test_a_hidden_edit_or_a_running_operation_stops_the_merge(project, monkeypatch, script):
    monkeypatch.setattr(git_writes, "LOCK_TIMEOUT_SECONDS", 0.1)
    run_script(project, script)
    state = read_state(project)
    with pytest.raises(UserError):
        await merge_task(project)
    assert read_state(project) == state


@pytest.mark.parametrize(
    "script",
    [
        "git update-index --split-index; git gc -q",
        "rm -r deleted directory edited; echo task > directory; mkdir new; touch new/a",
        "git read-tree -mu HEAD $(git merge-tree main task); git read-tree HEAD",
    ],
    ids=["packed", "partly written", "written"],
)
async def test_an_interrupted_checkout_is_completed(project, script):
    run_script(project, f"{script}; echo mine > other")
    await merge_task(project, is_resumed=True)
    assert run_script(project, "git status --short; git fsck --no-dangling") == " M other\n"
    assert run_script(project, "cat file/a directory new/a b.log main") == "task\n" * 4 + "main\n"


@pytest.mark.parametrize(
    ("command", "is_masked"),
    [
        ("pytest", False),
        ("cd app && CI=1 uv run --with x pytest -q 2>&1", False),
        (".venv/bin/python -m pytest -k 'a|b' > log && echo ok", False),
        ("source .venv/bin/activate\npython3 -m unittest\n", False),
        ("set -o pipefail; timeout 60 npm run test:unit | tail", False),
        ("(cd server && go test ./...)", False),
        ("pnpm --filter web test", False),
        ("./gradlew :app:test", False),
        ("cargo test 2>&1 | tail -20", True),
        ("make test; echo $?", True),
        ("pytest || true", True),
        ("true || pytest", True),
        ("pytest &", True),
        ("echo $(pytest)", True),
        ("if npx vitest run; then echo ok; fi", True),
        ("pip install pytest", None),
        ("pytest --version", None),
        ("git commit -m 'run pytest; npm test'", None),
        ("cat > ci.sh <<'EOF'\npytest\nEOF", None),
        ("grep -r test src && test -f x", None),
        ("", None),
    ],
)
def test_a_test_command_and_a_masked_status_are_recognized(command, is_masked):
    assert verification.find_test_masking(command) is is_masked
