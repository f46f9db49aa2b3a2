"""Worktrees that are removed, projects that are moved, and threads in a private chat."""

import shutil
import uuid

import pytest

from config.address import Address
from stores import conversations, grants, inbox, projects
from tests.bridge.core.support import add_project, grant_command
from tests.fakes.model import Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until


def replace_with_symlink(directory):
    target = directory.rename(directory.with_name(f"{directory.name}-moved"))
    directory.symlink_to(target)
    return target


async def test_removing_a_worktree_asks_before_it_deletes_ignored_files(harness, ana):
    (harness.project / ".gitignore").write_text("*.db\n.env\n")
    harness.make_repository()
    await ana.send_and_wait("/worktree fix")
    await ana.send_and_wait("/worktree main")
    worktree = harness.home.root / "worktrees/project@fix"
    (worktree / "local.db").write_text("rows")
    harness.run_git("update-index", "--assume-unchanged", "README.md", cwd=worktree)
    card = await ana.wait_for_card("/worktree remove fix")
    assert "local.db" in card.text and "README.md" in card.text
    ana.tap_button(card, "Keep")

    card = await ana.wait_for_card("/worktree remove fix")
    (worktree / ".env").write_text("A=1")
    assert "Nothing was deleted" in (await ana.decide_card(card, "Delete")).text
    assert (worktree / "local.db").exists()
    assert (
        "Removed"
        in (await ana.decide_card(await ana.wait_for_card("/worktree remove fix"), "Delete")).text
    )
    assert not worktree.exists()


async def test_a_chat_returns_to_its_project_when_its_worktree_is_deleted(harness, ana, shop):
    for step in ("init", "commit --allow-empty -m first"):
        harness.run_git(*step.split(), cwd=shop)
    add_project(harness, "shop")
    await ana.send_and_wait("/switch shop")
    await ana.send_and_wait("about the shop")
    for branch, text, expected in (
        ("a", "hello", "echo: hello"),
        ("b", "/worktree main", "Now in"),
    ):
        await ana.send_and_wait("/worktree first")
        await ana.send_and_wait(f"/worktree {branch}")
        shutil.rmtree(harness.home.root / f"worktrees/shop@{branch}")
        assert expected in (await ana.send_and_wait(text)).text
        await ana.wait_for_text(f"shop@{branch} was removed, so this chat is back in {shop}")
    assert "about the shop" in harness.model.last_request.text


async def test_queued_messages_move_to_the_project_when_claude_removes_the_worktree(harness, ana):
    harness.make_repository()
    await ana.send_and_wait("/worktree fix")
    command, pause = "git worktree remove .", Pause()
    grant_command(harness, command, harness.home.root / "worktrees/project@fix")
    harness.model.add_script("clean up", [pause, make_bash_call(command)], "Cleaned.")
    ana.send_message("clean up")
    ana.send_message("next job")
    await wait_until(lambda: len(inbox.list_all_unfinished_prompts(harness.db)) == 2)
    pause.release_waiters()
    for expected in ("was removed", "Cleaned.", "echo: next job"):
        await ana.wait_for_text(expected)


async def test_a_session_continues_in_a_moved_project(harness, ana):
    await ana.send_and_wait("apples")
    await ana.send_and_wait("/new")
    await ana.send_and_wait("bricks")
    grant_command(harness, "touch built")
    target = replace_with_symlink(harness.project)

    write_call = ToolCall("Write", file_path="a.txt", content="x")
    harness.model.add_script("edit", write_call, make_bash_call("touch built"), "OK")
    assert (await ana.send_and_wait("edit")).text == "OK", "neither call needs a card"
    assert "echo: bricks" in harness.model.last_request.text
    assert (target / "a.txt").exists()
    assert "apples" in (await ana.send_and_wait("/sessions")).text


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize("name", ["project", "shop"])
async def test_a_conversation_and_its_grants_follow_a_moved_project(
    harness, ana, name, is_restarted
):
    add_project(harness, "shop")
    await ana.send_and_wait(f"/switch {name}")
    location = (harness.db, Address.parse("1001"), "owner:me")
    before = conversations.find_current_conversation(*location)
    conversations.set_session(harness.db, before.id, session := str(uuid.uuid4()))
    grant_command(harness, "touch built", before.project)
    await harness.stop_bridge() if is_restarted else None
    target = replace_with_symlink(before.project)
    await harness.start_bridge() if is_restarted else None

    assert "This chat is in" not in (await ana.send_and_wait("/projects")).text
    after = conversations.find_current_conversation(*location)
    assert (after.id, after.session, after.project) == (before.id, session, target)
    assert [each.directory for each in grants.list_applicable_grants(harness.db, target)] == [
        target
    ]
    assert harness.directory / name in projects.list_locations(harness.db, target)


async def test_a_symlink_does_not_turn_a_project_into_the_home_directory(harness, ana, shop):
    add_project(harness, "shop")
    shop.rmdir()
    shop.symlink_to(harness.user_home)
    await ana.send_and_wait("/projects")
    assert [project.path for project in projects.list_projects(harness.db)] == [shop]


async def test_a_new_private_thread_is_announced_and_inherits_project_and_mode(harness, ana):
    add_project(harness, "shop")
    first, second = (harness.create_chat(1001, "Ana", topic=topic) for topic in (7, 8))
    for text in ("/switch shop", "/mode careful", "apples"):
        await first.send_and_wait(text)
    assert (await second.send_and_wait("bricks")).text == "echo: bricks"
    assert "apples" not in harness.model.last_request.text
    notice = await second.wait_for_text("This thread has a new session, in shop and careful mode")
    await harness.wait_until_idle()
    assert "Resumed" in (await second.decide_card(notice, "Continue the last session")).text
    await second.send_and_wait("and then?")
    assert "apples" in harness.model.last_request.text
    assert sum("has a new session" in text for text in second.texts) == 1
