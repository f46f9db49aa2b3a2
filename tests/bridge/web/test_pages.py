"""Dashboard pages: content, actions and access control."""

import json
import os
import re
import time

import pytest

from bridge.core.cards import card_lifecycle
from bridge.features.memory import notes
from bridge.features.usage.pages import compute_axis_max
from bridge.features.wakes import job_editing
from config.address import Address
from stores import audit, cards, conversations, grants, jobs, journal, projects, spending, threads
from stores.memories import Scope
from tests.bridge.core.support import start_background_task
from tests.bridge.features.media.test_attachments import add_photo
from tests.bridge.web.dashboard_client import DashboardClient, start_dashboard
from tests.fakes.model import Pause, make_bash_call
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN


@pytest.fixture
async def ana(harness, logs):
    return await DashboardClient(await start_dashboard(harness, logs)).log_in(harness)


def create_conversation(harness, name="me", sender=1001, **options):
    address = Address.parse(str(sender))
    return conversations.switch_project(
        harness.db, address, f"owner:{name}", name, harness.project, **options
    )


async def test_cards_are_decided_as_in_the_chat(harness, ana):
    command = "echo ran >> log" + "\n# filler" * 50 + "\n# the middle" + "\n# filler" * 50
    pause = Pause()
    harness.model.add_script("do it", make_bash_call(command), ["Thinking", pause])
    await start_background_task(harness, harness.owner)
    message = await harness.owner.wait_for_card("do it")
    [card] = cards.list_open_cards(harness.db)
    url_path = f"/cards/{card.token}"
    assert "echo ran >> log" in (page := await ana.get_text("/"))
    assert "the middle" not in page
    assert "the middle" in await ana.get_text(url_path)
    assert "out of date" in (await ana.post(url_path, choice="maybe")).text
    assert (await ana.post(url_path, choice="hours")).text.startswith("Allowed for 8h “")
    assert "already approved" in (await ana.post(url_path, choice="yes")).text

    await wait_until(lambda: pause.reached and "(dashboard)" in message.text)
    assert (harness.project / "log").read_text() == "ran\n"
    assert re.search(
        r"Running1.*do it\s+Private chat · project · Ana\s+running", await ana.get_text("/"), re.S
    )

    assert re.search(r"approved\s+echo ran", await ana.get_text("/audit"))
    assert "echo ran" in await ana.get_text("/audit/grants")
    await ana.post(f"/audit/grants/{grants.list_active_grants(harness.db)[0].id}/revoke")
    assert not grants.list_active_grants(harness.db)
    assert "Nothing is granted" in await ana.get_text("/audit/grants")


async def test_an_answer_applies_only_to_the_current_question(harness, ana):
    db, chat = harness.db, create_conversation(harness)
    card = card_lifecycle.post_card(db, "question", chat, "Colour?", "Colour?")
    questions = [{"question": "Colour?", "options": [{"label": "Red"}], "multiSelect": False}]
    cards.update_card(db, card.id, input={"questions": questions}, data={"step": 0, "ticked": []})
    response = await ana.post(f"/cards/{card.token}/answer", step=1, **{"text-1": "Green"})
    assert "just answered" in response.text
    assert cards.get_card(db, card.id).state == "open"


async def test_an_owner_can_read_and_modify_only_their_own_data(harness, ana):
    db = harness.db
    await harness.pair_user(2002)
    ben = await DashboardClient(ana.url).log_in(harness, 2002)
    ben_conversation, guest_conversation = (
        create_conversation(harness, "ben", 2002),
        create_conversation(harness, "ben", 3003, guest=True),
    )
    journal.add_entry(db, "ben", guest_conversation, "message", "Cy", "from a guest")
    journal.add_entry(db, "ben", ben_conversation, "message", "Ben", "classified words")
    card = card_lifecycle.post_card(
        db, "terminal", ben_conversation, "classified summary", "classified card"
    )
    card_lifecycle.post_card(
        db,
        "terminal",
        ("ben", ben_conversation.address),
        "classified loose summary",
        "classified loose card",
    )
    note = notes.save_note(db, Scope("ben"), "classified note", "Ben")
    thread = threads.add_thread(db, Scope("ben"), "classified thread", "")
    job = job_editing.add_job(
        db,
        ben_conversation,
        "ben",
        "reminder",
        "r",
        "classified job",
        {"cron": "0 0 1 1 *", "at": None},
    )

    list_paths = ("/", "/conversations", "/audit", "/memory", "/memory/threads", "/schedules")
    for path in list_paths:
        assert "classified" in await ben.get_text(path), path
        assert "classified" not in await ana.get_text(path), path
    assert "classified loose summary" in await ben.get_text("/audit")
    assert "classified words" in await ben.get_text("/memory?q=classified")
    assert "Nothing found" in await ana.get_text("/memory?q=classified")
    assert "from a guest" in await ana.get_text(f"/conversations/{guest_conversation.id}")
    entry = journal.list_conversation_entries(db, ben_conversation.id, 1)[0].id
    for path in (
        f"{ben_conversation.id}",
        f"{ben_conversation.id}/{entry}",
        f"{guest_conversation.id}/{entry}",
        "x",
        "9" * 30,
    ):
        assert (await ana.get(f"/conversations/{path}")).status == 404
    action_paths = (f"/cards/{card.token}", f"/memory/{note.id}/forget")
    action_paths += (f"/memory/threads/{thread}/close", f"/schedules/{job.id}/delete")
    for path in action_paths:
        assert (await ana.post(path, choice="yes")).status == 404, path
        assert (await ben.post(path, choice="yes")).status == 200, path
    for path in list_paths[3:]:
        assert "classified" not in await ben.get_text(path), path


async def test_the_history_schedule_memory_and_usage_pages(harness, ana):
    db, chat = harness.db, create_conversation(harness)
    with db.open_transaction():
        for number in range(60):
            journal.add_entry(db, "me", chat, "message", "Ana", f"<line {number}>")
        journal.add_entry(db, "me", chat, "answer", "assistant", "word " * 2000 + "**THE END**")
        audit.record_event(db, "revoked", "Ana", None, None, f"curl {TOKEN}")
    newest = await ana.get(url_path := f"/conversations/{chat.id}")
    assert re.findall(r"<line (\d+)>", newest.text) == [str(n) for n in range(11, 60)]
    older = await ana.get_text(
        url_path + re.search(r'href="(\?[^"#]+)[^"]*">Older', newest.body)[1]
    )
    assert re.findall(r"<line (\d+)>", older) == [str(n) for n in range(12)]
    assert "<strong>THE END</strong>" in (await ana.follow_link(newest, "Read it all")).body
    assert "No recent problems" in await ana.get_text("/audit/errors")
    problem = {"at": time.time(), "level": "error", "text": "The disk is full."}
    (harness.home.state / "problems.log").write_text(json.dumps(problem))
    assert "The disk is full." in await ana.get_text("/audit/errors")
    assert "curl [redacted TELEGRAM_BOT_TOKEN]" in await ana.get_text("/audit")

    job = job_editing.add_job(
        db, chat, "me", "reminder", "r", "Stretch", {"cron": "0 0 1 1 *", "at": None}
    )
    await ana.post(f"/schedules/{job.id}/pause")
    assert jobs.find_job(db, job.id).is_paused
    assert "paused" in await ana.get_text("/schedules?q=stretch")
    assert "No schedule found" in await ana.get_text("/schedules?q=absent")
    await ana.post(f"/schedules/{job.id}/resume")
    assert not jobs.find_job(db, job.id).is_paused
    await ana.post(f"/schedules/{job.id}/run")
    await harness.owner.wait_for_text("Stretch")

    assert "nothing in that note" in (await ana.post("/memory", note=" ")).text
    old = notes.save_note(db, Scope("me"), "Likes tea", "Ana")
    notes.replace_notes(db, Scope("me"), [old.id])
    assert "Likes tea" in await ana.get_text("/memory?replaced=1")
    assert "Likes tea" not in await ana.get_text("/memory")
    restore_path = f"/memory/{old.id}/restore"
    assert f'action="{restore_path}"' in (await ana.get("/memory?replaced=1")).body
    assert (await ana.post(restore_path)).text == "Restored “Likes tea”."
    assert "Likes tea" in await ana.get_text("/memory")
    thread = threads.add_thread(db, Scope("me"), "Visa", "Waiting for the embassy")
    await ana.post(f"/memory/threads/{thread}/close")
    assert "Closed: Visa\nWaiting for the embassy" in await ana.get_text("/memory?q=visa")

    for days_ago, model, cost in ((0, "big", 1.5), (2, "small", 0.25), (20, "big", 3)):
        spending.record_usage(db, chat, spending.Usage(model, 1000, 0, 500, cost))
        db.execute_write(
            "UPDATE spending SET at = ? WHERE cost = ?", time.time() - days_ago * 86400, cost
        )
    assert re.search(
        r"Cost\$1.75.*project\$1.75.*big\$1.50", await ana.get_text("/usage?days=7"), re.S
    )
    month = await ana.get("/usage")
    bars = re.findall(r'height="([\d.]+)" rx="2"', month.body)
    assert (len(bars), bars[9], bars[-1]) == (30, "170.0", "85.0")
    assert (await ana.get("/usage?days=99999")).status == 404
    assert [compute_axis_max(cost) for cost in (0, 0.15, 4.2, 100)] == [0.1, 0.2, 6, 100]


async def test_a_forward_a_file_and_a_photo_are_in_the_history(harness, ana):
    chat, origin = harness.owner, {"type": "hidden_user", "date": 1, "sender_user_name": "Eve"}
    await chat.send_and_wait("**not bold**", forward_origin=origin)
    await chat.send_and_wait(document=harness.telegram.add_file(b"1,2", file_name="report.csv"))
    await chat.send_and_wait(photo=add_photo(harness, "a"))
    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    body = (await ana.get(f"/conversations/{conversation.id}")).body
    forward, document, photo = re.findall(r'"bubble theirs"(.*?)</article>', body, re.S)
    assert re.search(r'"tag">Forward.*shared">[^<]*\*\*not bold\*\*', forward, re.S)
    assert re.search(r'"tag">Document.*shared">[^<]*report.csv', document, re.S)
    assert '"tag">Photo' in photo


async def test_projects_show_git_and_files_but_no_secret(harness, ana):
    project, url_path = harness.project, "/projects/project"
    assert "not a git repository" in await ana.get_text(url_path)
    (project / ".env").write_text("API_KEY=first-hidden-value\n")
    (project / "deploy.pem").write_text("hidden pem\n")
    harness.make_repository()
    harness.run_git("config", "color.ui", "always")
    harness.run_git("config", "diff.noprefix", "true")
    (project / "README.md").write_text("A project.\n<b>Its key is first-hidden-value</b>\n")
    (project / "deploy.pem").write_text("hidden pem, changed\n")
    (project / "a b#?.txt").write_text("odd name\n")
    (project / "big.log").write_text("a long line of a log\n" * 1_000_000)
    (project / "photo.png").write_bytes(b"\x89PNG\0\0")
    (harness.directory / "outside").write_text("hidden outside\n")
    links = {"to-env": ".env", "out": "../outside", "db": harness.home.database, "loop": "loop"}
    for name, target in links.items():
        (project / name).symlink_to(target)

    changes = await ana.get_text(url_path)
    assert re.search(r"README.md\s+\+1 −0", changes)
    assert "2+<b>Its key is [redacted API_KEY]</b>" in changes
    assert "too large to compare" in changes
    commit = re.search(r'"(/projects/project/log/\w+)"', (await ana.get(f"{url_path}/log")).body)[1]
    assert "+A project." in (first := await ana.get_text(commit))
    os.mkfifo(project / "pipe")
    listing = await ana.get(f"{url_path}/files/")
    listed_names = re.findall(r'class="row slim" href="[^"]*/files/([^"]+)"', listing.body)
    assert listed_names == ["a%20b%23%3F.txt", "big.log", "photo.png", "README.md"]
    assert "odd name" in await ana.get_text(f"{url_path}/files/{listed_names[0]}")
    assert "too long to show" in (big_page := await ana.get_text(f"{url_path}/files/big.log"))
    assert len(big_page) < 500_000
    assert "not text" in await ana.get_text(f"{url_path}/files/photo.png")
    assert "hidden" not in changes + first + await ana.get_text(f"{url_path}/files/README.md")
    for name in (".env", "deploy.pem", ".git/config", "..%2Foutside", "pipe", "%00", *links):
        assert (await ana.get(f"{url_path}/files/{name}")).status in (400, 404), name

    # A project directory that contains the bridge's home.
    harness.home.config_file.write_text("# hidden settings\n")
    harness.run_git("init", cwd=harness.home.root)
    projects.add_project(harness.db, projects.Project("home", harness.home.root))
    assert "adapters.toml" not in await ana.get_text("/projects/home")
    assert (await ana.get("/projects/home/files/config/adapters.toml")).status == 404
