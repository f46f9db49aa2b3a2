"""The bridge's git calls agree with git, and run or read nothing that a repository's files name."""

import hashlib
import os
import subprocess
from itertools import chain

import pytest

from bridge import git, git_changes, git_layout
from bridge.claude import git_output
from bridge.features.projects import worktrees
from bridge.git_layout import Repository
from config.errors import UserError
from config.paths import Home


def run_shell(directory, script, *, check=True):
    result = subprocess.run(
        ["bash", "-ec", script], cwd=directory, input="", capture_output=True, text=True
    )
    assert not (check and result.returncode), result.stderr
    return result.stdout


def create_repository(directory, options=""):
    directory.mkdir(parents=True, exist_ok=True)
    run_shell(
        directory,
        f"git init {options}; echo {directory.name}-text > a.txt; git add .; git commit -m first",
    )
    return directory


@pytest.fixture(autouse=True)
def user_config(tmp_path, empty_environment):
    (tmp_path / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
        '[protocol "file"]\nallow = always\n'
    )


@pytest.fixture
def project(tmp_path):
    return create_repository(tmp_path / "project")


@pytest.fixture
def other(tmp_path):
    return create_repository(tmp_path / "other")


async def read_patch(directory, scope=git_changes.UNCOMMITTED):
    async with git_changes.open_diff(directory, scope) as diff:
        return await diff.read_annotated_patch(diff.files)


async def use_every_interface(project):
    """Return all that the bridge's interfaces show for `project`, their errors included."""
    home = Home.from_environment()

    async def add_and_remove_worktree():
        directory, _ = await worktrees.ensure_worktree(home, project, "topic")
        text = (directory / "a.txt").read_text(), await worktrees.list_filters(directory)
        os.utime(directory / "a.txt", (0, 0))  # makes git compare the content
        root = await worktrees.find_removable_worktree(home, project, "topic", [])
        assert not await worktrees.list_unrecoverable_files(root)
        await worktrees.remove_worktree(project, root)
        return text

    outputs = []
    for call in (
        git.get_status(project),
        read_patch(project),
        read_patch(project, git_changes.BRANCH),
        read_patch(project, "HEAD"),
        git.run_git(project, "log", "-p", "--format=%s %G?"),
        git.list_names(project, "ls-files", "-z", "--modified"),
        git_output.describe_exposure("git diff; git show --textconv; git grep x", project),
        add_and_remove_worktree(),
    ):
        try:
            outputs.append(str(await call))
        except UserError as error:
            outputs.append(f"refused: {error}")
    return "\n".join(outputs)


FILTER = "echo '* filter=x' > .gitattributes; git config {0} filter.x.clean {1}"
SIGNED_COMMIT = """git cat-file commit HEAD |
    sed '/^committer/a\\
gpgsig -----BEGIN PGP SIGNATURE-----\\
 -----END PGP SIGNATURE-----' | git hash-object -t commit -w --stdin | xargs git update-ref HEAD"""
NESTED = "git init sub; cd sub; echo a > a.txt; git add .; git commit -m a; cd ..; git add sub"
# By name: the script that plants the files, and a plain git command that then runs `MARK`.
PLANTED_PROGRAMS = {
    "clean filter": (FILTER.format("", "./MARK"), "git diff"),
    "user's filter": (FILTER.format("--global", "./MARK"), "git diff"),
    "smudge filter": (
        "echo '* filter=x' > .git/info/attributes; git config filter.x.smudge $PWD/MARK",
        "git worktree add ../plain",
    ),
    "textconv": (
        "echo '* diff=x' > .gitattributes; git config --global diff.x.textconv ./MARK",
        "git log -p",
    ),
    "external diff": ("git config diff.external ./MARK", "git diff"),
    "fsmonitor": ("git config core.fsmonitor ./MARK", "git status"),
    "gpg": (f"{SIGNED_COMMIT}; git config gpg.program ./MARK", "git log --format=%G?"),
    "hooks": (
        "for h in post-checkout post-index-change reference-transaction; "
        "do cp MARK .git/hooks/$h; done",
        "git worktree add ../plain",
    ),
    "hooksPath": (
        "mkdir .husky; cp MARK .husky/reference-transaction; git config core.hooksPath .husky",
        "git branch plain",
    ),
    "include": (
        "git config include.path ../extra; git config -f extra core.fsmonitor ./MARK",
        "git status",
    ),
    "commondir": (
        "cp -r .git common; git config -f common/config core.fsmonitor ./MARK; "
        "echo ../common > .git/commondir",
        "git status",
    ),
    "nested repository": (
        f"{NESTED}; git -C sub config core.fsmonitor $PWD/MARK",
        "git status",
    ),
    "submodule": (
        "git submodule add ../project sub; git config -f .gitmodules submodule.sub.ignore none; "
        f"cd sub; touch -t 200001010000 a.txt; {FILTER.format('', '../MARK')}",
        "git diff",
    ),
    "lazy fetch": (
        "git config remote.origin.url .; git config remote.origin.promisor true; "
        "git config remote.origin.uploadpack $PWD/MARK; "
        "rm -f .git/objects/$(git rev-parse HEAD:a.txt | sed 's|..|&/|')",
        "git diff",
    ),
}
# Those in a group share a repository, since none of them hides another from a plain git command.
PLANTED_GROUPS = (
    ("nested repository", "textconv", "external diff", "fsmonitor", "gpg", "hooks"),
    ("submodule", "include", "hooksPath"),
    ("clean filter", "smudge filter"),
    ("user's filter", "commondir"),
    ("lazy fetch",),
)


@pytest.mark.parametrize("names", PLANTED_GROUPS, ids=", ".join)
async def test_no_planted_program_runs(project, tmp_path, names):
    assert sorted(chain(*PLANTED_GROUPS)) == sorted(PLANTED_PROGRAMS)
    run_shell(project, "echo edited >> a.txt")
    for index, name in enumerate(names):
        program = project / f"mark{index}"
        program.write_text(f"#!/bin/sh\n: > {tmp_path}/marker{index}\nexit 1\n")
        program.chmod(0o755)
        run_shell(project, PLANTED_PROGRAMS[name][0].replace("MARK", program.name))
    run_shell(tmp_path, "rm -f marker*")
    output = await use_every_interface(project)
    assert not list(tmp_path.glob("marker*"))
    expected = "a.txt (it has the git filter" if names[0].endswith("filter") else "+edited"
    assert "lazy fetch" in names or ("refused: " not in output and expected in output)
    for index, name in enumerate(names):
        run_shell(project, PLANTED_PROGRAMS[name][1], check=False)
        assert (tmp_path / f"marker{index}").exists(), name


async def test_a_git_program_in_the_project_does_not_run(project, monkeypatch):
    run_shell(project, "mkdir bin; printf '#!/bin/sh\\necho planted' > bin/git; chmod +x bin/git")
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    assert run_shell(project, "git log") == "planted\n"
    assert await git.run_git(project, "log", "--format=%s") == "first\n"


BORROWED_HEAD = "git -C ../other rev-parse HEAD > .git/refs/heads/main"
REDIRECTIONS = {
    "core.worktree": "git config core.worktree $PWD/../other",
    ".git file": "rm -rf .git; echo 'gitdir: ../other/.git' > .git",
    ".git symlink": "rm -rf .git; ln -s ../other/.git .git",
    "commondir": "echo ../../other/.git > .git/commondir",
    "alternates": f"echo ~/other/.git/objects > .git/objects/info/alternates; {BORROWED_HEAD}",
    "objects": f"rm -rf .git/objects; ln -s ../../other/.git/objects .git; {BORROWED_HEAD}",
    "pack": "git -C ../other gc; ln -s $PWD/../other/.git/objects/pack/* .git/objects/pack; "
    + BORROWED_HEAD,
    "packed-refs": "rm .git/refs/heads/main; ln -s ../../other/a.txt .git/packed-refs",
}


@pytest.mark.parametrize("name", REDIRECTIONS)
async def test_no_planted_file_shows_another_directory(project, other, name):
    run_shell(project, REDIRECTIONS[name])
    assert "other-text" not in await use_every_interface(project)
    assert "other-text" in run_shell(project, "git log -p 2>&1 || true; git diff 2>&1 || true")


async def test_inherited_variables_do_not_redirect_git(project, other, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(other))
    assert "other-text" in run_shell(project, "git log -p")
    output = await use_every_interface(project)
    assert "project-text" in output and "other-text" not in output


async def test_a_forged_worktree_entry_is_not_listed(project, other):
    run_shell(
        project, f"git worktree add ../topic; echo {other}/.git > .git/worktrees/topic/gitdir"
    )
    assert str(other) in run_shell(project, "git worktree list")
    assert await worktrees.get_paths_by_branch(project) == {"main": project}


async def test_a_repository_that_is_refused_needs_a_card(project, other):
    run_shell(project, REDIRECTIONS[".git file"])
    assert "could not check" in await git_output.describe_exposure("git show", project)
    assert "could not check" in await git_output.describe_exposure("git show", other / ".git")
    assert await git_output.describe_exposure("git show", project.parent) is None


# By name: the options of `git init`, and a script that changes the repository.
LAYOUTS = {
    "rename and excludes": (
        "",
        "git mv a.txt 'b\"c.txt'; echo x > 'new file'; git rm --cached d/e.txt; "
        "mkdir -p ~/.config/git; echo one > ~/.config/git/ignore; echo two > .git/info/exclude; "
        "touch one two three",
    ),
    "sha256 and split index": (
        "--object-format=sha256",
        "git gc; git update-index --split-index; echo x >> a.txt",
    ),
    "reftable": ("--ref-format=reftable", "echo x >> a.txt"),
    "autocrlf": (
        "",
        "git config --global core.autocrlf true; rm a.txt d/e.txt; git checkout .; "
        "touch -t 200001010000 a.txt; printf 'x\\r\\n' >> d/e.txt",
    ),
    "sparse": (
        "",
        "git sparse-checkout set --sparse-index nothing; echo x >> a.txt; git add a.txt",
    ),
    "conflict": (
        "",
        "git switch -c b; echo b > a.txt; git commit -am b; git switch main; echo c > a.txt; "
        "git commit -am c; git merge b || true",
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
async def test_results_agree_with_git(tmp_path, name):
    options, script = LAYOUTS[name]
    if name == "reftable" and "--ref-format" not in run_shell(tmp_path, "git init -h 2>&1 || :"):
        pytest.skip("reftable needs git 2.45")
    project = create_repository(tmp_path / "project", options)
    run_shell(project, f"mkdir d; echo e > d/e.txt; git add .; git commit -m second; {script}")
    linked, _ = await worktrees.ensure_worktree(Home.from_environment(), project, "topic")
    run_shell(project, "git worktree add ../expected")
    assert run_shell(linked, "ls -R") == run_shell(tmp_path / "expected", "ls -R")
    assert (
        run_shell(linked, "git status -sb; git fsck 2>&1 >/dev/null | grep error || :")
        == "## topic\n"
    )
    run_shell(linked, "echo y >> a.txt; git commit -am third; echo z >> a.txt")
    for directory in (project, linked):
        changes = (await git.get_status(directory)).changes
        patch = await read_patch(directory)
        expected = run_shell(directory, "git status --porcelain -z --no-renames").split("\0")[:-1]
        assert sorted(map(str, changes)) == sorted(expected) != []
        run_shell(directory, "git ls-files -z -o --exclude-standard | xargs -0 git add -N --")
        assert patch[patch.index("diff --git") :] == run_shell(directory, "git diff HEAD")
        paths = await worktrees.get_paths_by_branch(directory)
        assert paths == {"main": project, "topic": linked, "expected": tmp_path / "expected"}
    assert not list((Home.from_environment().state / "git").glob("tmp*"))


async def test_a_submodule_is_read_as_its_own_repository(project, other):
    run_shell(project, "git submodule add ../other sub; git commit -m sub")
    assert not (await git.get_status(project)).changes
    (project / "sub/a.txt").write_text("edited\n")
    assert list(map(str, (await git.get_status(project)).changes)) == [" M sub"]
    assert "+edited" in await read_patch(project / "sub")


async def test_a_worktree_tracks_its_remote_branch(other, tmp_path):
    run_shell(tmp_path, "git -C other branch dev; git clone other clone")
    directory, _ = await worktrees.ensure_worktree(
        Home.from_environment(), tmp_path / "clone", "dev"
    )
    assert run_shell(directory, "git status -sb") == "## dev...origin/dev\n"
    run_shell(directory, "git commit --allow-empty -m second")
    assert (await git.get_status(directory)).branch == "dev → origin/dev [ahead 1]"


async def test_a_file_with_a_filter_is_named_and_not_shown(project):
    digest = hashlib.sha256(b"large\n").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 6\n"
    (project / ".gitattributes").write_text("*.bin filter=lfs\n")
    (project / "a.bin").write_text(pointer)
    run_shell(project, "git add .; git commit -m lfs; echo large > a.bin")
    assert not (await git.get_status(project)).changes
    assert not await read_patch(project)
    (project / "a.bin").write_text("larger\n")
    expected = "Not in this patch: a.bin (it has the git filter lfs)\n"
    assert await read_patch(project) == expected
    assert await worktrees.list_filters(project) == ["lfs"]


async def test_a_sandbox_placeholder_is_not_a_change(project):
    (project / ".bashrc").touch(0o444)
    assert not (await git.get_status(project)).changes


def test_a_repository_is_found_by_its_layout(project, other, tmp_path):
    run_shell(project, "mkdir d; git worktree add ../linked; git submodule add ../other sub")
    common, module = project / ".git", project / ".git/modules/sub"
    assert git_layout.find_repository(project / "d") == Repository(project, common, common)
    assert git_layout.find_repository(project / "sub") == Repository(
        project / "sub", module, module
    )
    assert git_layout.find_repository(tmp_path / "linked") == Repository(
        tmp_path / "linked", common / "worktrees/linked", common
    )


@pytest.mark.parametrize(
    "script",
    [
        "echo 'gitdir: ../../other/.git' > .git",
        "echo 'gitdir: ../../other/.git/worktrees/linked' > .git",
        "echo 'gitdir: .' > .git; echo $PWD/.git > gitdir",  # its parent is named `worktrees`
        "ln -s ../../other/.git .git",
        "ln -s .git .git",
        "mkfifo .git",
        "git init ~",
    ],
)
def test_a_repository_that_does_not_refer_back_is_not_found(other, tmp_path, script):
    (project := tmp_path / "worktrees/project").mkdir(parents=True)
    run_shell(project, f"git -C {other} worktree add ../linked; {script}")
    assert git_layout.find_repository(project) is None
