"""/diff and its buttons, on real git."""

from urllib.parse import parse_qs, urlsplit

import pytest

from config.address import Address
from stores import conversations, projects
from tests.bridge.web.dashboard_client import PUBLIC_URL, DashboardClient, start_dashboard
from tests.fakes.server import wait_until
from tests.harness import OWNER_ID


@pytest.fixture(autouse=True)
def repository(harness):
    harness.make_repository()


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


def commit_all(harness, message, cwd=None):
    harness.run_git("add", "-A", cwd=cwd)
    harness.run_git("commit", "-m", message, cwd=cwd)


async def tap_button(chat, label):
    """Tap `label` on the last message, and return its text once it has been replaced."""
    previous_text, message_count = chat.texts[-1], len(chat.messages)
    chat.tap_button(chat.messages[-1], label)
    await wait_until(lambda: chat.texts[-1] != previous_text)
    assert len(chat.messages) == message_count, chat.texts[-1]
    return chat.texts[-1]


async def test_the_list_folds_lock_files_and_pages_through_files(harness, ana):
    long_name = "src/" + "é" * 100 + ".js"
    write_files(harness.project, {f"docs/page {n:02}.md": f"text {n}\n" for n in range(11)})
    source = "".join(f"source line {n}\n" for n in range(250))
    write_files(harness.project, {"uv.lock": "pin\n" * 7000, long_name: source, ".env": "A=hush\n"})
    listing = await ana.send_and_wait("/diff")
    assert "14 files, +7,261 −0" in listing.text
    assert ".env added, left out: it may hold secrets" in listing.text
    assert "Folded: uv.lock (+7,000 −0)" in listing.text
    assert "Dashboard" not in listing.buttons

    assert "Page 2 of 2" in await tap_button(ana, "More")
    assert "+text 10" in await tap_button(ana, "12. page 10.md")
    parts = [await tap_button(ana, "Next file"), await tap_button(ana, "More")]
    assert "Part 2 of 2" in parts[1]
    shown_lines = [line[1:] for part in parts for line in part.split("\n") if line[:2] == "+s"]
    assert shown_lines == source.splitlines()
    assert "Page 2 of 2" in await tap_button(ana, "All files")
    await tap_button(ana, "1 generated file")
    assert "+pin" in await tap_button(ana, "1. uv.lock")

    ana.tap_button(await ana.send_and_wait("/diff"), "As a file")
    patch = (await ana.wait_for_message()).file[1].decode()
    assert patch.startswith("Not in this patch: .env") and "hush" not in patch
    assert patch.count("\n+pin") == 7000 and "+text 0" in patch


async def test_an_old_button_never_opens_another_file(harness, ana):
    write_files(harness.project, {"b.txt": "bee\n", "c.txt": "sea\n"})
    listing = await ana.send_and_wait("/diff")
    assert "+bee" in listing.text, "a small change needs no tap"
    (harness.project / "b.txt").unlink()
    write_files(harness.project, {"a.txt": "first\n", "aa.txt": "second\n"})
    button = listing.buttons["2. c.txt"]
    ana.tap_button(listing, "1. b.txt")
    await ana.wait_for_text("no longer among the changes")
    ana.send_callback(listing, button)
    await wait_until(lambda: "b.txt" not in ana.texts[0])
    assert "+sea" in ana.texts[0] and "second" not in ana.texts[0]


async def test_a_path_a_commit_and_the_branch(harness, ana):
    async def get_text(argument):
        return (await ana.send_and_wait(f"/diff {argument}")).text

    harness.run_git("switch", "-c", "topic")
    write_files(harness.project, {"plan b/notes.txt": "planned\n", "other.txt": "other\n"})
    commit_all(harness, "Add *notes*\n\nThe reason.")
    assert await get_text("") == "Nothing has changed since the last commit."
    commit = await tap_button(ana, "Last commit: Add *notes*")
    assert "The reason." in commit and "+planned" in commit

    write_files(harness.project, {"plan b/new.txt": "uncommitted\n"})
    (harness.project / "README.md").unlink()
    assert "4 files" in await get_text("branch")
    assert "2 files" in await get_text("branch plan b")
    assert "1 file," in await get_text("./plan b/")
    assert "-A project." in await get_text("README.md")
    assert "+A project." in await get_text("HEAD~1")
    assert "+other" not in await get_text("HEAD plan b/notes.txt")
    assert "Nothing has changed in other.txt" in await get_text("other.txt")
    assert "outside this project" in await get_text("../user")
    for argument in ("missing", "--output=x", "x" * 3000):
        assert "neither a path in this project nor a commit" in await get_text(argument)


async def test_another_conversation_is_shown_only_to_a_chat_that_may_see_it(harness, ana):
    worktree = harness.directory / "worktree"
    harness.run_git("worktree", "add", "-b", "task", str(worktree))
    write_files(worktree, {"done.txt": "the task's work\n"})
    commit_all(harness, "Do the task", worktree)
    topic = Address("telegram", str(OWNER_ID), "7")
    task = conversations.switch_project(harness.db, topic, "owner:me", "me", worktree)
    command = f"/diff branch {task.id}"
    assert "no longer a project" in (await ana.send_and_wait(command)).text
    projects.add_project(harness.db, projects.Project("task", worktree))

    card = await ana.send_and_wait("/status")
    ana.send_callback(card, command)
    listing = await ana.wait_for_text("+the task's work")
    assert listing.id != card.id, "the message with the button stays"
    file_button = listing.buttons["1. done.txt"]

    group = harness.create_chat(OWNER_ID, "Ana", chat=-100)
    await group.send_and_wait("/group private")
    for chat in (group, await harness.pair_user(2002)):
        for text in (command, file_button, "/diff branch 99999999999999999999999"):
            assert "no conversation with that id" in (await chat.send_and_wait(text)).text


async def test_a_numeric_directory_takes_precedence_over_a_conversation_id(harness, ana):
    write_files(harness.project, {"2024/post.md": "a post\n", "other.md": "x\n"})
    listing = await ana.send_and_wait("/diff branch 2024")
    assert "+a post" in listing.text
    assert "other.md" not in listing.text


async def test_a_button_opens_the_same_diff_in_the_dashboard(harness, logs):
    write_files(harness.project, {"a.txt": "first file\n", "uv.lock": "pin\n" * 2000})
    url = await start_dashboard(harness, logs, TURNBRIDGE_WEB_URL=PUBLIC_URL)
    ana, browser = harness.owner, await DashboardClient(url).log_in(harness)
    await ana.send_and_wait("/diff uv.lock")
    markup = harness.telegram.get_calls("sendMessage")[-1]["reply_markup"]
    app_url = markup["inline_keyboard"][-1][-1]["web_app"]["url"]
    assert app_url.startswith(f"{PUBLIC_URL}/login?")
    [path] = parse_qs(urlsplit(app_url).query)["next"]
    page = await browser.get_text(path)
    later_parts = [await browser.get_text(f"{path}&part={index}") for index in (1, 2)]
    assert "".join([page, *later_parts]).count("+pin") == 2000 and "a.txt" not in page
    overview = await browser.get_text(path.partition("?")[0])
    assert "+first file" in overview and "generated" in overview and "+pin" not in overview

    await harness.pair_user(2002)
    other_browser = await DashboardClient(url).log_in(harness, 2002)
    assert (await other_browser.get(path)).status == 404

    # Without a public URL, the button replies with a link.
    await harness.stop_bridge()
    url = await start_dashboard(harness, logs, TURNBRIDGE_WEB_URL="")
    link = await ana.decide_card(await ana.send_and_wait("/diff uv.lock"), "Dashboard")
    assert link.text.split()[0] == url + path
