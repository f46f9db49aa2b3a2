"""/undo of commands that ran with no card, in the real sandbox."""

from bridge.features.snapshots import capture, change_sets
from stores import conversations
from tests.bridge.features.sandbox.support import (
    needs_sandbox,
    run_commands,
    start_sandboxed,
    write_files,
)
from tests.bridge.features.snapshots.support import record_command
from tests.bridge.features.snapshots.workspace import assert_restored, read_tree
from tests.fakes.model import Pause, make_bash_call
from tests.fakes.server import wait_until

pytestmark = needs_sandbox
START_SERVER = (
    make_bash_call("touch started; sleep 600", run_in_background=True),
    "until [ -e started ]; do sleep 0.1; done",
)


async def change_files(harness, chat, *commands):
    """Run `commands` in one turn, and return its change line."""
    await run_commands(harness, chat, *commands)
    return await chat.wait_for_message(lambda message: "Diff" in message.buttons)


async def undo_change(chat, message, label="Undo"):
    chat.tap_button(message, label)
    return await chat.decide_card(await chat.wait_for_card(), "Undo")


async def test_destructive_commands_spare_an_unsaved_file_and_are_undone_redone_and_rewound(
    harness, monkeypatch
):
    monkeypatch.setattr(capture, "MAX_FILE_BYTES", 2**21)
    harness.make_repository()
    harness.run_git("branch", "topic")
    write_files(harness.project, {"README.md": "Edited.\n", "new/a": "a\n", ".env": "A=1\n"})
    write_files(harness.project, {"data/big [1].bin": "0" * 2**22})
    ana = await start_sandboxed(harness)
    await run_commands(harness, ana, "true")
    expected = read_tree(harness.project)
    command = "git reset --hard; git clean -fdx; git branch -D topic; rm -rf .git *"
    line = await change_files(harness, ana, "truncate -s0 data/*; mv data moved", command)
    assert line.text.startswith("2 files, +0 −2, 2 deleted · git: ")
    destroyed = read_tree(harness.project)
    for name in (".env", "data/big [1].bin"):
        assert destroyed[name] == expected[name]

    result = await undo_change(ana, line)
    assert read_tree(harness.project) == expected
    await undo_change(ana, result, "Redo")
    assert_restored(harness.project, destroyed)
    await ana.decide_card(await ana.wait_for_card("/rewind 1"), "Both")
    assert read_tree(harness.project) == expected


async def test_the_sandboxs_leftovers_and_mount_points_are_no_change_and_are_not_undone(harness):
    ana = await start_sandboxed(harness)
    line = await change_files(harness, ana, "git init -q; mkdir src; cd src; touch a", "ls")
    await run_commands(harness, ana, "cd ..; git status")
    assert (harness.project / ".git/config.worktree").exists()
    card = await ana.wait_for_card("/undo")
    assert list(card.buttons) == ["Undo", "Keep"]
    await ana.decide_card(card, "Undo")
    assert set(read_tree(harness.project)) == {".", ".claude", ".claude/.cc-writes"}
    assert [message for message in ana.messages if "Diff" in message.buttons] == [line]

    # A running server keeps its placeholders and mount points.
    harness.make_repository()
    await record_command(harness, "echo 'Be brief.' > CLAUDE.md")
    first_line = await ana.wait_for_message(lambda message: "Diff" in message.buttons)
    line = await change_files(harness, ana, *START_SERVER, "rm README.md")
    assert line.text == "2 files, +0 −1, 1 deleted"
    running = read_tree(harness.project)
    assert ".bashrc" in running
    await undo_change(ana, line)
    restored = read_tree(harness.project)
    assert running.keys() ^ restored.keys() == {"README.md", "started"}

    refusal = await ana.decide_card(first_line, "Undo")
    assert "CLAUDE.md" in refusal.text and "/stop" in refusal.text and not refusal.buttons
    await ana.send_and_wait("/stop")
    await undo_change(ana, first_line)
    assert not (harness.project / "CLAUDE.md").exists()


async def test_a_broken_common_directory_stays_covered_and_a_failed_snapshot_needs_a_card(
    harness, monkeypatch
):
    harness.make_repository()
    harness.run_git("branch", "topic")
    main = harness.project.rename(harness.directory / "main")
    harness.project.mkdir()
    harness.run_git("-C", main, "worktree", "add", "-q", harness.project, "topic")
    ana = await start_sandboxed(harness)
    await run_commands(harness, ana, "true")
    expected, pause = read_tree(main), Pause()
    first, second = (make_bash_call(f"rm -r {main}/.git/{name}") for name in ("HEAD", "refs/*"))
    harness.model.add_script("go", first, [pause, second], "Done.")
    ana.send_message("go")
    await wait_until(lambda: not (main / ".git/HEAD").exists())
    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    await change_sets.close_intervals(harness.bridge, conversation.id)  # as a pause does
    pause.release_waiters()
    await ana.wait_for_text("Done.")
    line = await ana.wait_for_message(lambda message: "Diff" in message.buttons)
    await undo_change(ana, line)
    assert_restored(main, expected)

    monkeypatch.setattr(capture, "MIN_FREE_BYTES", 2**60)
    (harness.project / "small").write_text("2\n")
    harness.model.add_script("remove", make_bash_call("rm small"), "Removed.")
    assert "/undo could not take this back" in (await ana.wait_for_card("remove")).text
    assert (harness.project / "small").exists()
