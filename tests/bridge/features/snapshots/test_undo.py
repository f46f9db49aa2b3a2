"""/undo, the change line and its diff, on the real `claude`."""

import anyio
import pytest

from bridge.features.snapshots import restoration
from stores import snapshots
from tests.bridge.core.support import grant_command
from tests.bridge.features.snapshots.support import record_command
from tests.bridge.features.snapshots.workspace import assert_restored, read_tree
from tests.fakes.model import Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until


async def run_command(harness, chat, command, trigger="go"):
    """Run `command` in a turn of its own, and return the change line."""
    grant_command(harness, command)
    harness.model.add_script(trigger, make_bash_call(command), "Done.")
    assert (await chat.send_and_wait(trigger)).text == "Done."
    return await wait_for_change_line(chat)


async def wait_for_change_line(chat):
    return await chat.wait_for_message(lambda message: "Diff" in message.buttons)


def make_write_call(path, content="new\n"):
    return ToolCall("Write", file_path=str(path), content=content)


async def test_a_wiped_or_removed_project_comes_back_and_the_undo_is_undone(harness, ana):
    harness.make_repository()
    harness.run_git("branch", "topic")
    (harness.project / ".gitignore").write_text("data/\n")
    (harness.project / "data").mkdir()
    (harness.project / "data" / "rows.csv").write_text("1\n2\n")
    (harness.project / "README.md").write_text("Uncommitted.\n")
    expected = read_tree(harness.project)
    command = "git reset --hard; git clean -fdx; git branch -D topic; rm -rf .git; rm -rf *"
    line = await run_command(harness, ana, command)
    assert line.silent
    assert line.text == "3 files, +0 −4, 3 deleted · git: .git/"

    ana.tap_button(line, "Undo")
    card = await ana.wait_for_card()
    assert all(name in card.text for name in ("README.md", "data/rows.csv", ".git/", "“go”"))
    assert not list(harness.project.iterdir())
    assert (await ana.decide_card(card, "Undo")).text == "Put 3 files and git's state back."
    assert read_tree(harness.project) == expected
    await ana.send_and_wait("hello")
    assert "took back changes" in harness.model.last_request.prompt
    assert "data/rows.csv" in harness.model.last_request.prompt

    card = await ana.wait_for_card("/undo")
    assert "the undo of" in card.text
    await ana.decide_card(card, "Undo")
    assert not list(harness.project.iterdir())

    (harness.project / "file.txt").write_text("text\n")
    expected = read_tree(harness.project)
    grant_command(harness, command := f"rm -r {harness.project}")
    harness.model.add_script("remove it", make_bash_call(command), "Done.")
    ana.send_message("remove it")
    ana.tap_button(await ana.wait_for_text("1 file, +0 −1, 1 deleted"), "Undo")
    ana.tap_button(await ana.wait_for_card(), "Undo")
    await ana.wait_for_text("Put 1 file back.")
    assert read_tree(harness.project) == expected


async def test_the_line_and_the_diff_name_what_runs_later_and_hide_secrets(harness, ana):
    (harness.project / "notes.txt").write_text("one\ntwo\n")
    (harness.project / "deploy.key").write_text("private material\n")
    (harness.directory / "script").write_text(
        "mv deploy.key renamed.txt; echo 'export A=unlisted' > .envrc; echo three >> notes.txt\n"
        "mkdir .lefthook; echo 'make check' > .lefthook/push"
    )
    await record_command(harness, "sh ../script")
    line = await wait_for_change_line(ana)
    assert line.text == "5 files, +4 −1, 1 deleted · runs by itself later: .envrc, .lefthook/push"
    diff = (await ana.decide_card(line, "Diff")).text
    assert " two\n+three" in diff and "+make check" in diff and "renamed.txt" in diff
    assert "private material" not in diff and "unlisted" not in diff
    assert (await ana.send_and_wait("/diff")).text == diff  # the project has no git


async def test_what_the_owner_edits_while_a_card_waits_is_not_the_turns(harness, ana):
    project = harness.project
    (project / "draft.txt").write_text("old draft\n")
    steps = (make_write_call(project / "new.txt"), make_bash_call("rm draft.txt"), "Done.")
    harness.model.add_script("go", *steps)
    card = await ana.wait_for_card("go")
    await wait_until(lambda: not snapshots.list_open_intervals(harness.db))
    (project / "draft.txt").write_text("edited at the card\n")
    (project / "mine.txt").write_text("mine\n")
    await ana.decide_card(card, "Approve")
    assert (await wait_for_change_line(ana)).text == "2 files, +1 −1, 1 deleted"
    await ana.decide_card(await ana.wait_for_card("/undo"), "Undo")
    assert {path.name: path.read_text() for path in project.iterdir()} == {
        "draft.txt": "edited at the card\n",
        "mine.txt": "mine\n",
    }


async def test_a_later_edit_is_named_and_overwritten_only_on_request(harness, ana):
    first, second, third = (harness.project / name for name in ("first", "second", "third"))
    await record_command(harness, "echo new | tee first second > third")
    line = await wait_for_change_line(ana)
    first.write_text("mine\n")
    card = await ana.wait_for_card("/undo")
    assert "that version stays: first" in card.text
    second.write_text("mine, after the card\n")
    assert "more has changed" in (await ana.decide_card(card, "Overwrite")).text

    result = await ana.decide_card(await ana.wait_for_card("/undo"), "Undo")
    assert "kept the other changes to first, second" in result.text
    assert (first.read_text(), second.exists(), third.exists()) == ("mine\n", True, False)

    ana.tap_button(line, "Undo")
    result = await ana.decide_card(await ana.wait_for_card(), "Overwrite")
    assert not list(harness.project.iterdir())
    ana.tap_button(result, "Redo")
    await ana.decide_card(await ana.wait_for_card(), "Undo")
    assert first.read_text() == "mine\n"


async def test_two_conversations_in_one_directory_keep_each_others_work(harness, ana):
    await record_command(harness, "touch ana.txt")
    line = await wait_for_change_line(ana)
    ben = await harness.pair_user(2002)
    pause = Pause()
    harness.model.add_script("ben", make_write_call(harness.project / "ben.txt"), [pause, "Done."])
    ben.send_message("ben")
    await wait_until(lambda: pause.reached)
    assert "Another conversation" in (await ana.send_and_wait("/undo")).text
    assert "middle of a turn" in (await ben.send_and_wait("/undo")).text
    pause.release_waiters()
    await ben.wait_for_text("Done.")
    assert "no longer have" in (await ben.send_and_wait(line.buttons["Diff"])).text
    await ana.decide_card(await ana.wait_for_card("/undo"), "Undo")
    assert [path.name for path in harness.project.iterdir()] == ["ben.txt"]


@pytest.mark.parametrize("is_home", [False, True])
async def test_an_authorized_edit_outside_a_snapshot_is_taken_back(harness, is_home):
    root = harness.user_home if is_home else harness.project
    edit_rule = "Edit(~/**)" if is_home else "Edit(~/new/**)"
    harness.write_claude_settings(permissions={"allow": [edit_rule, "Read(~/**)"]})
    ana = await harness.start_bridge(TURNBRIDGE_ROOT=str(root))
    (existing := harness.user_home / "notes.txt").write_text("mine\n")
    created = harness.user_home / "new" / "deep" / "file.txt"
    read = ToolCall("Read", file_path=str(existing))
    harness.model.add_script(
        "go", make_write_call(created), read, make_write_call(existing), "Done."
    )
    ana.send_message("go")
    if not is_home:
        card = await ana.wait_for_card()
        assert "-mine\n+new" in card.text
        ana.tap_button(card, "Approve")
    await ana.wait_for_text("Done.")
    assert (existing.read_text(), created.exists()) == ("new\n", True)
    await ana.decide_card(await ana.wait_for_card("/undo"), "Undo")
    assert (existing.read_text(), (harness.user_home / "new").exists()) == ("mine\n", False)


async def test_an_undo_that_a_stop_interrupts_is_finished_at_the_restart(harness, ana, monkeypatch):
    for number in range(6):
        (harness.project / f"file{number}").write_text(f"{number}\n")
    expected = read_tree(harness.project)
    await record_command(harness, "rm file*; mkdir file5; touch file5/inner")
    replace_file = restoration._Restoration._replace_file

    def replace_until_stopped(self, parent, name, *arguments):
        while name == "file3":
            anyio.from_thread.run(anyio.sleep, 0.01)
            anyio.from_thread.check_cancelled()
        replace_file(self, parent, name, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(restoration._Restoration, "_replace_file", replace_until_stopped)
        ana.tap_button(await ana.wait_for_card("/undo"), "Undo")
        await wait_until((harness.project / "file2").exists)
        await harness.stop_bridge()
    assert not (harness.project / "file5").exists()
    await harness.start_bridge()
    await ana.wait_for_text("Put 7 files back.")
    assert_restored(harness.project, expected)


async def test_a_command_that_a_kill_cut_off_can_be_taken_back(harness):
    (precious := harness.project / "precious.txt").write_text("precious\n")
    grant_command(harness, command := "rm precious.txt; sleep 100")
    harness.model.add_script("go", make_bash_call(command), "Done.")
    process, ana = harness.fork_bridge(), harness.owner
    ana.send_message("go")
    await wait_until(lambda: not precious.exists())
    process.kill()
    process.join()
    await harness.start_bridge()
    await ana.wait_for_message()
    ana.tap_button(await ana.wait_for_card("/undo"), "Overwrite")
    await ana.wait_for_text("Put 1 file back.")
    assert precious.read_text() == "precious\n"


async def test_a_member_gets_no_line_and_no_snapshot(harness, ana):
    ben = await harness.pair_user(2002, role="member")
    harness.model.add_script("go", make_bash_call("touch made"), "Done.")
    ben.send_message("go")
    ana.tap_button(await ana.wait_for_card(), "Approve")
    await ben.wait_for_text("Done.")
    assert "Only an owner" in (await ben.send_and_wait("/turndiff 1")).text
    assert not list(harness.home.state.glob("snapshots/*"))


async def test_what_background_work_or_its_report_deletes_can_be_brought_back(harness, ana):
    (precious := harness.project / "precious.txt").write_text("precious\n")
    waiting = make_bash_call("until [ -e ../trigger ]; do sleep 0.05; done", run_in_background=True)
    deletion = make_bash_call("sleep 2; rm precious.txt")
    harness.model.add_script("go", waiting, "Started.", deletion, "Deleted.")
    grant_command(harness, waiting.arguments["command"])
    assert (await ana.send_and_wait("go")).text == "Started."
    (harness.directory / "trigger").touch()
    assert (await ana.decide_card(await ana.wait_for_card(), "Approve")).text == "Deleted."
    ana.tap_button(await wait_for_change_line(ana), "Undo")
    await ana.decide_card(await ana.wait_for_card(), "Undo")
    assert precious.read_text() == "precious\n"

    command = "until [ -e ../second ]; do sleep 0.05; done; rm precious.txt; sleep 100"
    harness.model.add_script(
        "again", make_bash_call(command, run_in_background=True), "Started again."
    )
    grant_command(harness, command)
    ana.send_message("again")
    await ana.wait_for_text("Started again.")
    await wait_until(lambda: not snapshots.list_unreported_change_sets(harness.db))
    (harness.directory / "second").touch()
    await wait_until(lambda: not precious.exists())
    card = await ana.wait_for_card("/undo")
    assert "background work" in card.text and "precious.txt" in card.text
    await ana.decide_card(card, "Overwrite")
    assert precious.read_text() == "precious\n"


async def test_a_long_list_comes_whole_as_a_file(harness, ana):
    await record_command(harness, "touch file{10..40}")
    assert "and 16 more" in (await ana.wait_for_card("/undo")).text
    attachment = await ana.wait_for_text("In full")
    assert attachment.file[1].decode().split() == ["Delete:", *(f"file{n}" for n in range(10, 41))]
