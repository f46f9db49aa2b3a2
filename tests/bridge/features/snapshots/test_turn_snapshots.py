"""When a snapshot is taken, and what other features are told about it."""

import pytest

from bridge.domain import calls
from bridge.features.snapshots import capture, change_sets
from bridge.features.snapshots.state import get_store
from bridge.features.snapshots.trees import compute_digest
from bridge.features.snapshots.turn_snapshots import SnapshotError, ensure_snapshot, prepare_write
from stores import conversations, snapshots
from tests.bridge.core.support import grant_command
from tests.fakes.model import Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until


async def test_coverage_names_what_is_too_large(harness, ana, monkeypatch):
    monkeypatch.setattr(capture, "MAX_FILE_BYTES", 2**21)
    (harness.project / "data.bin").write_bytes(bytes(2**22))
    (harness.project / "small.txt").write_text("small")
    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    coverage = await ensure_snapshot(harness.bridge, conversation)
    assert coverage.unsaved_paths == (harness.project / "data.bin",)
    assert len(snapshots.list_open_intervals(harness.db)) == 1
    store = harness.home.state / "snapshots"
    assert {path.stat().st_mode & 0o077 for path in (store, *store.iterdir())} == {0}


async def test_a_full_disk_is_an_error_and_an_authorized_call_still_runs(harness, ana, monkeypatch):
    monkeypatch.setattr(capture, "MIN_FREE_BYTES", 2**60)
    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    with pytest.raises(SnapshotError, match="MB free"):
        await ensure_snapshot(harness.bridge, conversation)
    writes = [
        ToolCall("Write", file_path=str(harness.project / name), content="x") for name in "ab"
    ]
    harness.model.add_script("go", *writes, "Done.")
    await ana.send_and_wait("go")
    assert sum("/undo cannot take back" in text for text in ana.texts) == 1
    assert (harness.project / "b").exists()


async def test_a_call_that_relied_on_a_snapshot_is_denied_if_that_lapses(harness, ana, monkeypatch):
    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    await ensure_snapshot(harness.bridge, conversation)
    await change_sets.close_intervals(harness.bridge, conversation.id)
    (harness.project / "unsaved.txt").write_text("unsaved")
    monkeypatch.setattr(capture, "MIN_FREE_BYTES", 2**60)
    call = calls.ToolCall("1", "Bash", {"command": "rm unsaved.txt"}, harness.project)
    with pytest.raises(SnapshotError):
        await prepare_write(harness.bridge, conversation, call)


async def test_a_snapshot_starts_with_a_tool_call_and_reading_leaves_nothing_to_undo(harness, ana):
    harness.make_repository()
    (harness.project / "file.txt").write_text("content")
    await ana.send_and_wait("hello")
    await harness.wait_until_idle()
    assert not list(harness.home.state.glob("snapshots/*"))

    pause = Pause()
    harness.model.add_script("go", [ToolCall("Glob", pattern="*"), pause], "Done.")
    ana.send_message("go")
    objects = get_store(harness.bridge).trees.objects
    await wait_until(lambda: objects.has_object(compute_digest(b"content")))
    assert ana.texts == ["echo: hello"]
    pause.release_waiters()
    await ana.wait_for_text("Done.")

    (harness.project / "README.md").touch()  # so that `git status` rewrites the index
    grant_command(harness, command := "git status; mkdir -p .claude/.cc-writes")
    harness.model.add_script("look", make_bash_call(command), "Ok.")
    assert (await ana.send_and_wait("look")).text == "Ok."
    await wait_until(lambda: not snapshots.list_unreported_change_sets(harness.db))
    assert "changed no file" in (await ana.send_and_wait("/undo")).text
    assert not any("Diff" in message.buttons for message in ana.messages)
