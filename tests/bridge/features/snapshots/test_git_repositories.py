"""Undo in repositories that the owner, git's maintenance or another worktree changes too."""

import os
from dataclasses import replace

import pytest

from bridge.features.snapshots import git_formats
from tests.bridge.features.snapshots.workspace import assert_restored, read_tree

SETUP = """
git init; echo one > file; git add .; git commit -m one
git checkout -b topic; echo topic > topic.txt; git add .; git commit -m topic; git checkout main
"""


@pytest.fixture
def repository(workspace):
    workspace.run_script(SETUP)
    return workspace


@pytest.mark.parametrize("before", ["true", "git gc"])
@pytest.mark.parametrize(
    "after", ["git status", "git reflog expire --expire=now --all; git gc --prune=now"]
)
def test_the_owners_git_status_or_gc_does_not_spoil_an_undo(repository, before, after):
    expected = repository.run_script(f"{before}; git for-each-ref")
    span = repository.run_turn(
        "git branch -D topic; echo two > file; git commit -am two; git tag v"
    )
    repository.run_script(f"touch file; {after}")
    plan, _ = repository.undo_turns(span)
    assert not plan.contested_paths
    assert (
        repository.run_script("git fsck >&2; git status --porcelain; git for-each-ref") == expected
    )


def test_a_later_commit_is_named_and_keeps_its_objects(repository):
    span = repository.run_turn(
        "git branch -D topic; echo two > file; git commit -am two; git tag v"
    )
    head = repository.run_script(
        "echo mine > mine; git add .; git commit -qm mine; git branch own; git gc; git rev-parse @"
    )
    plan, _ = repository.undo_turns(span)
    assert repository.get_names(plan.contested_paths) == [".git/index", ".git/refs/heads/main"]
    assert repository.run_script("git fsck >&2; git rev-parse main") == head
    assert repository.run_script("git tag; git show topic:topic.txt") == "topic"

    repository.undo_turns(span, overwrite=True)
    assert repository.run_script("git log --format=%s main") == "one"
    assert repository.run_script("git fsck >&2; git log --format=%s own") == "mine\ntwo\none"


def test_a_branch_that_the_owner_has_checked_out_or_committed_on_stays(repository):
    span = repository.run_turn("git branch made")
    repository.run_script("git checkout made")
    plan, _ = repository.undo_turns(span)
    assert repository.get_names(plan.contested_paths) == [".git/refs/heads/made"]
    span = repository.run_turn("git checkout -b second")
    repository.run_script("git commit --allow-empty -m mine")
    repository.undo_turns(span)
    assert (
        repository.run_script("git branch --show-current; git log --format=%s")
        == "second\nmine\none"
    )


@pytest.mark.parametrize("is_used", [False, True])
def test_a_new_repository_is_removed_unless_someone_has_used_it(workspace, is_used):
    span = workspace.run_turn("git init; git commit --allow-empty -m first")
    workspace.run_script("git commit --allow-empty -m mine" if is_used else "git status")
    plan, _ = workspace.undo_turns(span)
    assert workspace.get_names(plan.contested_paths) == [".git"] * is_used
    assert workspace.run_script("git log --format=%s", check=False) == "mine\nfirst" * is_used


def test_a_linked_worktree_is_restored_with_its_common_directory(repository):
    main = repository.project
    repository.run_script("git worktree add -b linked ../linked; git worktree add ../other")
    repository.project = repository.directory / "linked"
    repository.run_script("echo staged > staged; git add staged")
    span = repository.run_turn("git commit -m turn; git branch -D topic; rm -rf .git *")
    repository.run_script("cd ../other; git commit --allow-empty -m other")
    plan, _ = repository.undo_turns(span)
    assert not plan.contested_paths
    assert repository.run_script("git fsck >&2; git status --porcelain") == "A  staged"
    assert repository.run_script("git log --format=%s other topic | sort") == "one\nother\ntopic"
    assert (main / "file").exists()


def test_submodules_and_a_nested_repository_with_no_commit_are_restored(repository):
    repository.run_script(
        "git clone . ../library; git submodule add ../library vendor; git commit -m vendor;"
        "echo edit >> vendor/file; git init nested; echo draft > nested/draft"
    )
    expected = read_tree(repository.project)
    repository.undo_turns(
        repository.run_turn("git submodule deinit -f --all; rm -rf .git/modules *")
    )
    assert_restored(repository.project, expected)


def test_a_project_in_a_subdirectory_covers_its_work_tree(repository):
    repository.run_script("mkdir package; echo uncommitted > file")
    repository.project /= "package"
    repository.undo_turns(repository.run_turn("git reset --hard"))
    assert repository.run_script("cat ../file") == "uncommitted"


def test_what_a_concurrent_conversation_may_have_changed_is_contested(repository):
    before = repository.take_snapshot()
    repository.run_script("echo own > own")
    other = repository.run_turn("echo other > other; git branch other")
    plan, _ = repository.undo_turns(replace(other, before=before, concurrent=[other]))
    assert repository.get_names(plan.contested_paths) == [".git/refs/heads/other", "other"]
    assert repository.run_script("ls; git branch --list other") == "file\nother\n  other"


def test_data_that_an_uncommitted_gitignore_line_covers_survives(repository):
    repository.run_script("mkdir data; echo old > data/old")
    span = repository.run_turn("echo data/ > .gitignore")
    repository.run_script("echo new > data/new")
    repository.undo_turns(span)
    assert repository.run_script("cat data/new data/old; ls -A") == "new\nold\n.git\ndata\nfile"


def test_no_git_setting_is_run_and_only_the_store_is_written(repository, monkeypatch):
    marker = repository.directory / "ran"
    repository.run_script(
        f"git clone . ../other; mkdir .git/hooks .venv; touch .venv/pyvenv.cfg;"
        f"printf '#!/bin/sh\\ntouch {marker}' > .git/hooks/pre-commit; chmod +x .git/hooks/*;"
        "echo '* filter=x' > .gitattributes; git config commit.gpgsign true;"
        "for key in filter.x.clean filter.x.smudge core.fsmonitor gpg.program;"
        "do git config --global $key $PWD/.git/hooks/pre-commit; done"
    )
    other = repository.directory / "other"
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    expected = read_tree(repository.project), read_tree(other)
    repository.undo_turns(repository.run_turn("rm file .git/index"))
    assert (read_tree(repository.project), read_tree(other)) == expected
    assert not marker.exists()


def test_a_crafted_packed_ref_cannot_name_a_path_elsewhere(repository):
    repository.run_script("echo $(git rev-parse @) refs/../../../escaped > .git/packed-refs")
    span = repository.run_turn("rm .git/packed-refs")
    repository.run_script("git branch own")
    repository.undo_turns(span)
    assert not (repository.directory / "escaped").exists()


@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_the_index_parser_agrees_with_git(workspace, version, object_format):
    workspace.run_script(
        f"git init --object-format={object_format}; mkdir -p a/b; touch a/b/c a/d é {'n' * 200} z;"
        f"git add .; {'touch later; git add -N later;' * (version > 2)}"
        f"git update-index --index-version {version}"
    )
    entries = git_formats.reduce_index((workspace.project / ".git" / "index").read_bytes(), list)
    expected = workspace.run_script("git ls-files -z").split("\0")[:-1]
    assert [os.fsdecode(path) for path, _ in entries] == expected


def test_a_commondir_file_that_the_sandbox_deleted_is_not_restored(workspace):
    workspace.run_script("git init -q; touch a; echo ../other > .git/commondir")
    workspace.undo_turns(workspace.run_turn("rm a .git/commondir"))
    assert (workspace.project / "a").exists()
    assert not (workspace.project / ".git/commondir").exists()
