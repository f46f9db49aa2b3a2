"""The changed files and their patches agree with git."""

import random
import shutil
import subprocess
from contextlib import suppress

import pytest

from bridge.git_changes import BRANCH, UNCOMMITTED, UnknownRevisionError, open_diff
from tests.bridge.test_git import create_repository, run_shell, user_config  # noqa: F401

NAMES = (
    *("a", "a/b", "a/b/c", "plan b/notes.txt", "notes.txt", ":colon", "*", "[a]", "-", "é ü.md"),
    *('quo"te', "tab\tname", "new\nline", "1\t2\t", "x b/y", "back\\slash", "uv.lock"),
)
LINES = ("diff --git a/x b/x", "@@ -1 +1 @@", "-- a/x", "++ b/x", "", "crlf\r", "form\x0cfeed")


def run_git(directory, *arguments):
    command = ["git", "--literal-pathspecs", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout.decode()


async def describe_files(directory, scope=UNCOMMITTED):
    async with open_diff(directory, scope) as diff:
        return {
            file.title: (file.status, *file.notes, await diff.read_hunks(file))
            for file in diff.files
        }


def clear_path(root, name):
    """Return the path of `name`, after removing what prevents a file there."""
    path = root / name
    for each in (*reversed(path.parents), path):
        if each.is_relative_to(root) and (each.is_symlink() or each.is_file()):
            each.unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def mutate_tree(generator, root, step_count):
    for _ in range(step_count):
        files = sorted(p for p in root.rglob("*") if ".git" not in p.parts and p.is_file())
        action = generator.choice(
            ["write"] * 4 + ["edit", "edit", "move", "delete", "mode", "link"]
        )
        name = generator.choice(("", "sub dir/")) + generator.choice(NAMES)
        if action == "write" or not files:
            lines = [generator.choice((*LINES, *[str(generator.random())] * 9)) for _ in range(9)]
            content = "\n".join(lines) + generator.choice(("", "\n", "\n", "\n", "\0"))
            clear_path(root, name).write_text(content)
            continue
        source = generator.choice(files)
        content = source.read_bytes()
        if action == "edit":
            source.write_bytes(content + f"{generator.random()}\n".encode())
        elif action == "mode":
            source.chmod(0o755)
        elif action == "link":
            clear_path(root, name).symlink_to("nowhere")
        else:
            source.unlink()
            if action == "move":
                clear_path(root, name).write_bytes(content)


def strip_headers(patch):
    """Return the hunks' lines, except for a file with a binary side, such as before a symlink."""
    sections = {}
    for line in patch.split("\n")[:-1]:
        if line.startswith("diff --git"):
            section, is_in_hunk = sections.setdefault(line, []), False
        is_in_hunk = is_in_hunk or line.startswith("@@")
        if is_in_hunk or line.startswith("Binary files"):
            section.append(f"{line}\n" if is_in_hunk else None)
    return [line for section in sections.values() if None not in section for line in section]


@pytest.mark.parametrize("seed", range(4))
async def test_a_random_change_agrees_with_what_git_would_commit(tmp_path, seed):
    generator, root = random.Random(seed), create_repository(tmp_path / "project")
    for command in ("git commit -m base; git switch -c topic", "git commit -m topic", ":"):
        mutate_tree(generator, root, 8)
        run_shell(root, f"git add -A; {command}")
    mutate_tree(generator, root, 6)
    subdirectory = generator.choice(("", "sub dir"))
    (root / subdirectory).mkdir(exist_ok=True)
    copy = shutil.copytree(root, tmp_path / "copy", symlinks=True) / subdirectory
    run_git(copy, "add", "-A")
    repository_state = run_shell(root, "find .git -type f | sort | xargs cksum")

    for scope, revisions in {
        UNCOMMITTED: ("--cached", "HEAD"),
        BRANCH: ("--cached", "main"),
        "HEAD": ("HEAD~", "HEAD"),
    }.items():
        command = ("diff", "--relative", "-M", *revisions)
        async with open_diff(root / subdirectory, scope) as diff:
            files = [file for file in diff.files if not file.is_staged_only]
            hunks = {file.name: await diff.read_hunks(file) for file in files}
            whole_patch = await diff.read_patch(files)
            for file in files:
                assert await diff.find_path(diff.get_path_key(file.name)) == file.name
                assert diff.select_files(file.name) == [file]
        numstat = "".join(
            "{}\t{}\t".format(*file.line_counts or "--")
            + (f"\0{file.old_name}\0" if file.status == "renamed" else "")
            + f"{file.name}\0"
            for file in sorted(files, key=lambda file: file.name.encode())
        )
        assert numstat == run_git(copy, *command, "--numstat", "-z")
        expected_lines = strip_headers(run_git(copy, *command))
        assert "".join(hunks[name] for name in sorted(hunks)) == "".join(expected_lines)
        assert strip_headers(whole_patch) == expected_lines
    assert run_shell(root, "find .git -type f | sort | xargs cksum") == repository_state


@pytest.mark.parametrize("seed", range(4))
async def test_the_staging_and_conflicts_of_a_random_merge_agree_with_git_status(tmp_path, seed):
    generator, root = random.Random(seed), create_repository(tmp_path / "project")
    for command in ("git switch -c other", "git switch main", "git merge --no-commit other || :"):
        mutate_tree(generator, root, 10)
        run_shell(root, f"git add -A; git commit --allow-empty -m step; {command}")
    for _ in range(2):
        mutate_tree(generator, root, 8)
        names = run_git(root, "ls-files", "-z", "--modified", "--others").split("\0")[:-1]
        for name in sorted(set(names)):
            if generator.random() < 0.3:
                with suppress(subprocess.CalledProcessError):  # it is below a symlink
                    run_git(root, "add", "--", name)
    mutate_tree(generator, root, 8)

    def list_names(*arguments):
        return set(run_git(root, *arguments, "-z").split("\0")[:-1])

    records = run_git(root, "status", "--porcelain", "-z", "--no-renames", "-uall").split("\0")[:-1]
    conflicts = list_names("diff", "--name-only", "--diff-filter=U")
    staged = list_names("diff", "--cached", "--name-only", "--no-renames") - conflicts
    unstaged = list_names("diff", "--name-only", "--no-renames")
    async with open_diff(root) as diff:
        assert {name for file in diff.files for name in (file.name, file.old_name)} == {
            record[3:] for record in records
        }
        for file in diff.files:
            assert (file.status == "conflict") == (file.name in conflicts), file
            assert bool(file.staging) == (file.name in staged), file
            if file.staging == "staged":
                assert file.name not in unstaged, file
            if file.is_partly_staged and file.status == "modified" and file.line_counts:
                expected = tuple(
                    "".join(strip_headers(run_git(root, "diff", *options, "--", file.name)))
                    for options in (["--cached"], [])
                )
                assert await diff.read_hunks_by_stage(file) == expected


async def test_conflicts_and_staged_changes_are_labelled(tmp_path):
    project = create_repository(tmp_path / "project")
    run_shell(
        project,
        """for name in moved staged partly undone gone; do echo $name > $name; done
        git add .; git commit -m files
        git switch -c other; echo 1 > both; git rm gone; git add .; git commit -m other
        git switch main; echo 2 > both; echo kept >> gone; git add .; git commit -m main
        git merge other || :
        git mv moved 'new name'; echo 1 | tee -a staged partly undone; git add staged partly undone
        echo 2 >> partly; echo undone > undone; git init nested""",
    )
    files = await describe_files(project)
    assert files.pop("undone") == (
        "modified",
        "staged, and undone in the working tree",
        "@@ -1 +1,2 @@\n undone\n+1\n",
    )
    assert "+<<<<<<< HEAD" in files["both"][-1]
    assert {title: description[:-1] for title, description in files.items()} == {
        "both": ("conflict",),
        "gone": ("conflict", "left out: git has no patch for it"),
        "moved → new name": ("renamed", "staged"),
        "nested": ("added", "left out: it is a repository of its own"),
        "partly": ("modified", "partly staged"),
        "staged": ("modified", "staged"),
    }


@pytest.mark.parametrize(
    "script",
    [
        "mv config/.env notes.txt",
        "git mv config/.env notes.txt; rm notes.txt",
        "git mv config/.env notes.txt; echo rewritten > notes.txt",
        "rm -r config; echo plain > config",
        "echo classified >> config/.env; for n in $(seq 120); do echo $n > $n; done",
    ],
)
async def test_a_secret_file_is_named_and_has_no_patch(tmp_path, script):
    project = create_repository(tmp_path / "project")
    run_shell(project, "mkdir config; echo classified > config/.env; git add .; git commit -m env")
    run_shell(project, f"echo example > .env.example; {script}")
    async with open_diff(project) as diff:
        patch = await diff.read_annotated_patch(diff.files)
        files = [file for file in diff.files if not file.name.isdecimal()]
        hunks = [await diff.read_hunks(file) for file in files]
        hunks += [text for file in files for text in await diff.read_hunks_by_stage(file)]
    assert "Not in this patch: config/.env" in patch and "+example" in patch
    assert "classified" not in "".join([patch, *hunks])


async def test_transcripts_in_a_home_repository_are_counted_and_not_named(tmp_path):
    run_shell(tmp_path, "git init; echo '/*' > .git/info/exclude; mkdir -p .claude/projects")
    run_shell(tmp_path, "echo words > .claude/projects/a.jsonl; git add -f .claude")
    async with open_diff(tmp_path) as diff:
        assert (diff.files, diff.denied_count) == ([], 1)


async def test_the_attribute_overrides_the_name_of_a_generated_file(tmp_path):
    project = create_repository(tmp_path / "project")
    (project / ".gitattributes").write_text(
        "api/* linguist-generated\nCargo.lock linguist-generated=false\n"
    )
    run_shell(project, "mkdir api web; touch api/client.ts Cargo.lock web/package-lock.json z.py")
    async with open_diff(project) as diff:
        assert [(file.name, file.is_generated) for file in diff.files] == [
            (".gitattributes", False),
            ("Cargo.lock", False),
            ("z.py", False),
            ("api/client.ts", True),
            ("web/package-lock.json", True),
        ]


async def test_the_first_commit_and_a_repository_with_none(tmp_path):
    run_shell(tmp_path, "git init project; echo one > project/a")
    expected = {"a": ("added", "@@ -0,0 +1 @@\n+one\n")}
    assert await describe_files(tmp_path / "project") == expected
    run_shell(tmp_path / "project", "git add .; git commit -m first")
    assert await describe_files(tmp_path / "project", "HEAD") == expected
    for revision in ("HEAD~", "--output=x", "^HEAD", "@{u}", "HEAD:a", "HEAD..HEAD", "a\0"):
        with pytest.raises(UnknownRevisionError):
            await describe_files(tmp_path / "project", revision)
