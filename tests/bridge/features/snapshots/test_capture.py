"""What a snapshot saves and omits, and what a restore refuses to touch."""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from bridge.features.snapshots import capture, restoration
from bridge.features.snapshots.trees import SnapshotError, TreeStore
from config.paths import Home
from tests.bridge.features.snapshots.workspace import Workspace, assert_restored, read_tree

CACHE_TAG = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >"


def list_unsaved_names(workspace):
    return workspace.get_names(
        capture.list_unsaved_paths(workspace.store, workspace.take_snapshot())
    )


def test_only_a_marker_makes_a_directory_rebuildable(workspace):
    workspace.run_script(
        "for d in .venv/lib target a/node_modules build b/node_modules app fake; "
        "do mkdir -p $d; echo x > $d/file; done; echo no > fake/CACHEDIR.TAG;"
        f"touch .venv/pyvenv.cfg app/pyvenv.cfg a/node_modules/.package-lock.json;"
        f"{CACHE_TAG} target/CACHEDIR.TAG"
    )
    assert not list_unsaved_names(workspace)
    plan, _ = workspace.undo_turns(workspace.run_turn("rm -rf .venv *"))
    assert workspace.get_names(plan.unsaved_paths) == [".venv", "a/node_modules", "target"]
    restored = workspace.run_script("find . -name file | sort").split()
    assert restored == ["./app/file", "./b/node_modules/file", "./build/file", "./fake/file"]


@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_planted_marker_does_not_take_a_directory_out_of_snapshots(workspace, is_tracked):
    workspace.run_script("mkdir -p src/deep; echo code > src/deep/main.py")
    if is_tracked:
        workspace.run_script(f"git init; git add .; {CACHE_TAG} src/CACHEDIR.TAG")
    else:
        workspace.run_turn(f"{CACHE_TAG} src/CACHEDIR.TAG")
        workspace.store.objects.expire_latest_trees(float("inf"))
    workspace.undo_turns(workspace.run_turn("rm -rf src"))
    assert workspace.run_script("cat src/deep/main.py") == "code"


def test_what_is_too_large_or_unreadable_is_reported_and_never_deleted(workspace, monkeypatch):
    monkeypatch.setattr(capture, "MAX_FILE_BYTES", 2**22)
    monkeypatch.setattr(capture, "MAX_BYTES_WITH_LARGE_FILES", 2**22)
    workspace.run_script("truncate -s 3M first; mkdir -m 0 closed; echo x > small; mkfifo pipe")
    workspace.run_script("touch secret; chmod 0 secret; truncate -s 5M huge")
    assert list_unsaved_names(workspace) == ["closed", "huge", "secret"]
    span = workspace.run_turn("truncate -s 3M second; truncate -s 9M small")
    assert list_unsaved_names(workspace) == ["closed", "huge", "second", "secret", "small"]
    plan, _ = workspace.undo_turns(span)
    assert workspace.get_names(plan.unsaved_paths) == ["second"]
    sizes = {path.name: path.stat().st_size for path in workspace.project.glob("s[em][ca]*")}
    assert sizes == {"second": 3 * 2**20, "secret": 0, "small": 2, "small.before-undo": 9 * 2**20}


def test_a_fifo_comes_back_and_a_directory_with_unsaved_content_is_moved_aside(workspace):
    workspace.run_script("mkfifo pipe; echo old > name")
    script = "rm pipe name; mkdir name; echo new > name/closed; chmod 0 name/closed"
    workspace.undo_turns(workspace.run_turn(script))
    assert (workspace.project / "pipe").is_fifo()
    assert workspace.run_script("cat name; ls name.before-undo") == "old\nclosed"


def test_unsaved_paths_are_bounded_by_naming_their_directories(workspace):
    workspace.run_script("mkdir many; touch many/{1..150}; chmod 0 many/*")
    assert list_unsaved_names(workspace) == ["many"]
    workspace.run_script("mv many/* .")
    with pytest.raises(SnapshotError, match="unreadable or too large"):
        list_unsaved_names(workspace)


@pytest.mark.parametrize("limit", ["MAX_ENTRY_COUNT", "MAX_ROOT_BYTES", "MAX_STORE_BYTES"])
def test_past_a_cap_there_is_an_error_and_no_older_snapshot(workspace, monkeypatch, limit):
    workspace.take_snapshot()
    workspace.run_script("echo text > a; echo text > b")
    monkeypatch.setattr(capture, limit, 1)
    with pytest.raises(SnapshotError):
        workspace.take_snapshot()


def test_the_bridges_state_and_the_sandboxs_placeholders_are_left_out(workspace):
    home = Home(workspace.project / "bridge")
    home.create_private_directories()
    workspace.store = TreeStore(home)
    span = workspace.run_turn("echo x > bridge/state/log; install -m 444 /dev/null .bashrc")
    assert not workspace.plan_undo(span).reverts


def test_worktrees_share_content(workspace):
    workspace.run_script("head -c 3M /dev/urandom > data; mkdir ../copy; cp data ../copy")
    workspace.take_snapshot()
    size = workspace.store.objects.get_size_bytes()
    workspace.take_snapshot([str(workspace.directory / "copy")])
    assert workspace.store.objects.get_size_bytes() - size < 2**16


@pytest.mark.parametrize("is_after_planning", [False, True])
def test_a_restore_writes_through_no_link(workspace, is_after_planning):
    workspace.run_script("mkdir dir ../outside; echo a > dir/a; echo b > b; echo c > c")
    span = workspace.run_turn("rm dir/a b; echo theirs > ../outside/c; ln -f ../outside/c c")
    reverts = workspace.plan_undo(span).reverts
    workspace.run_script("rmdir dir; ln -s ../outside dir; ln -s ../outside/b b")
    expected = read_tree(workspace.directory / "outside")
    plan = workspace.plan_undo(span)
    outcome = restoration.apply_reverts(
        workspace.store, reverts if is_after_planning else plan.reverts
    )
    named_paths = outcome.failures if is_after_planning else plan.contested_paths
    assert workspace.get_names(named_paths) == ["b", "dir/a" if is_after_planning else "dir"]
    assert read_tree(workspace.directory / "outside") == expected
    assert workspace.run_script("cat c") == "c"


def test_an_edit_after_planning_is_not_overwritten(workspace):
    workspace.run_script("echo old > changed")
    reverts = workspace.plan_undo(workspace.run_turn("echo new | tee changed > added")).reverts
    workspace.run_script("echo own | tee changed > added")
    assert len(restoration.apply_reverts(workspace.store, reverts).failures) == 2
    assert workspace.run_script("cat *") == "own\nown"


def test_damaged_content_is_never_written(workspace):
    workspace.run_script("echo original > file")
    reverts = workspace.plan_undo(workspace.run_turn("echo changed > file")).reverts
    with closing(sqlite3.connect(workspace.store.objects.path)) as connection, connection:
        connection.execute("UPDATE objects SET data = x'00' WHERE data = ?", [b"original\n"])
    assert restoration.apply_reverts(workspace.store, reverts).failures
    assert workspace.run_script("ls -A; cat file") == "file\nchanged"


def test_a_walk_survives_a_command_that_keeps_replacing_the_tree(workspace):
    workspace.run_script("mkdir ../outside; echo elsewhere > ../outside/file")
    script = (
        "mkdir -p d/e; echo x > d/file; mkfifo f; rm -r d f; ln -s ../outside d; touch f; rm d f"
    )
    command = threading.Thread(
        target=workspace.run_script, args=[f"for i in {{1..30}}; do {script}; done"]
    )
    command.start()
    while command.is_alive():
        workspace.take_snapshot()
    objects = workspace.store.objects
    assert b"elsewhere\n" not in map(objects.find_object, objects.list_digests())


KILLED_SNAPSHOT = """
import os, sys
from pathlib import Path
from bridge.features.snapshots import capture, trees
from config.paths import Home

def kill_before_commit(statement):
    if statement == "COMMIT":
        os.kill(os.getpid(), 9)

store = trees.TreeStore(Home(Path(sys.argv[1])))
store.objects.list_digests()
store.objects._connection.set_trace_callback(kill_before_commit)
capture.capture_snapshot(store, [sys.argv[2]])
"""


def test_a_kill_in_mid_snapshot_harms_no_repository_and_leaves_no_stale_lock(tmp_path):
    os.environ["HOME"] = str(tmp_path / "user")
    with closing(Workspace(tmp_path)) as workspace:
        workspace.run_script(
            "git init; git commit --allow-empty -m one; git clone . ../library;"
            "git submodule add ../library vendor; head -c 5M /dev/urandom > data"
        )
        expected = read_tree(workspace.project)
        arguments = (KILLED_SNAPSHOT, workspace.store.home.root, workspace.project)
        assert subprocess.run([sys.executable, "-c", *arguments]).returncode == -signal.SIGKILL
        assert read_tree(workspace.project) == expected
        workspace.undo_turns(workspace.run_turn("rm -rf .git *"))
        assert_restored(workspace.project, expected)


@pytest.mark.parametrize("change", ["echo new > src/new", "mv src/old src/new"])
def test_a_cached_listing_does_not_hide_a_new_name(workspace, monkeypatch, change):
    monkeypatch.setattr(capture, "TIMESTAMP_RESOLUTION_NS", 20_000_000)
    workspace.run_script("mkdir src; echo old > src/old; touch -t 202001010000 src; sleep 0.05")
    workspace.take_snapshot()
    assert (workspace.project / "src").stat().st_ino in workspace.store.name_cache
    workspace.run_script(f"{change}; touch -t 202001010000 src")
    expected = read_tree(workspace.project)
    workspace.undo_turns(workspace.run_turn("rm -r src"))
    assert_restored(workspace.project, expected)
