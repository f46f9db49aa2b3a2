"""What a task's card, its diff and its screenshots show, and how /tasks brings a card back."""

import anyio

from bridge.features.tasks import commits
from stores import tasks
from tests.bridge.features.preview.support import GREEN, HEAD, get_uploaded_image, needs_browser
from tests.bridge.features.sandbox.support import write_files
from tests.bridge.features.tasks.support import (
    commit_files,
    create_task,
    request_report,
    wait_for_task_card,
)
from tests.bridge.web.dashboard_client import DashboardClient, start_dashboard
from tests.fakes.server import wait_until


async def test_diff_shows_the_commit_that_merge_would_take_and_a_swipe_reply_the_worktree(
    harness, logs
):
    harness.make_repository()
    dashboard = await DashboardClient(await start_dashboard(harness, logs)).log_in(harness)
    ana = harness.owner
    task, card = await create_task(harness, files={"note.txt": "merged text\n"})
    commit_files(harness, {"note.txt": "later text\n"}, task.directory)
    harness.run_git("replace", task.card_commit, f"{task.branch}^{{}}", cwd=task.directory)
    listing = await ana.decide_card(card, "Diff")
    assert f"since main up to {task.card_commit[:8]}" in listing.text
    assert "1 file, +1 −0" in listing.text and "+merged text" in listing.text
    assert "Merge" in card.buttons
    link = await ana.decide_card(listing, "Dashboard")
    path = "/" + link.text.split()[0].split("/", 3)[3]
    assert "merged text" in await dashboard.get_text(path)
    ana.tap_button(listing, "1. note.txt")
    await wait_until(lambda: "All files" in listing.buttons)
    assert "+merged text" in listing.text

    ana.reply_to(card, "/diff branch")
    assert "+later text" in (await ana.wait_for_message()).text
    assert "No file has changed" in (await ana.send_and_wait("/diff branch")).text


@needs_browser
async def test_a_screenshot_and_its_buttons_belong_to_the_task(harness, ana):
    harness.make_repository()
    page = f"{HEAD}<style>html {{ background: green }}</style>"
    _, card = await create_task(harness, files={"index.html": page})
    ana.reply_to(card, "/shot")
    photo = await ana.wait_for_message()
    assert photo.text.startswith("Task 1: add a note\n\nindex.html at phone width")
    assert get_uploaded_image(photo).getpixel((100, 300)) == GREEN
    assert photo.buttons["Desktop"].startswith("/shot ")
    # The bridge routes a tap on /diff like one on /shot, which would launch a second browser.
    ana.send_callback(photo, "/diff branch")
    await ana.wait_for_text("background: green")


async def test_the_card_counts_a_rename_once_and_warns_of_its_old_name(harness, ana):
    harness.make_repository()
    commit_files(harness, {".husky/pre-commit": "line\n" * 50})
    task, _ = await create_task(harness)
    (task.directory / ".husky/pre-commit").rename(task.directory / "script")
    write_files(task.directory, {"logo.png": "\0"})
    ana.send_message(f"/taskshow {task.id}")
    card = await wait_for_task_card(ana, "3 files, +1 −0")
    assert "note.txt +1 −0\nlogo.png binary\nscript renamed\n" in card.text
    assert "hooks or Claude's settings: .husky/pre-commit" in card.text


async def test_only_its_owner_sees_a_task_and_it_ends_if_its_worktree_was_removed(harness, ana):
    harness.make_repository()
    task, card = await create_task(harness)
    ben = await harness.pair_user(2002)
    assert "There are no tasks" in (await ben.send_and_wait("/tasks")).text
    assert "no such task" in (await ben.send_and_wait(card.buttons["Merge"])).text

    assert "Removed" in (await ana.send_and_wait(f"/worktree remove {task.branch}")).text
    assert "it has ended" in (await ana.send_and_wait(f"/taskshow {task.id}")).text
    await wait_until(lambda: not (tasks.list_tasks(harness.db) or card.buttons))
    assert harness.run_git("show", f"{task.branch}:note.txt") == "A note.\n"


async def test_a_merge_during_a_report_leaves_a_card_for_the_newer_work(harness, ana, monkeypatch):
    harness.make_repository()
    task, first = await create_task(harness)
    commit_work, is_reporting = commits.commit_work, anyio.Event()

    async def commit_after_tap(*arguments):
        monkeypatch.setattr(commits, "commit_work", commit_work)
        is_reporting.set()
        await wait_until(lambda: tasks.get_task(harness.db, task.id).operation)
        return await commit_work(*arguments)

    monkeypatch.setattr(commits, "commit_work", commit_after_tap)
    request_report(harness, task, {"more.txt": "x\n"}, "Added more.")
    await is_reporting.wait()
    assert "Merged" in (await ana.decide_card(first, "Merge")).text
    second = await wait_for_task_card(ana, "Added more.")
    assert "1 file" in second.text
    assert "Merged" in (await ana.decide_card(second, "Merge")).text
    assert (harness.project / "more.txt").exists()
