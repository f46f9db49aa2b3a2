"""Erasure, checked against every byte in the bridge's home and in Claude's directory."""

import json
import re
import sqlite3
import time
import uuid
import zipfile
from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest

from bridge import database_archives
from bridge.core.malformed_rows import quarantine_malformed_rows
from bridge.features.memory import forget_card, inventory
from bridge.features.wakes import job_editing
from bridge.operations import backup
from config.address import Address
from stores import (
    archives,
    background_tasks,
    conversations,
    erasure,
    jobs,
    journal,
    memories,
    outbox,
    polls,
    threads,
    versions,
)
from stores.memories import Scope
from tests.bridge.web import dashboard_client
from tests.fakes.model import ToolCall
from tests.fakes.server import wait_until
from tests.fakes.speech import SPEECH_API_KEY, FakeSpeechService

YEARLY = {"cron": "0 0 1 1 *", "at": None}


def read_bytes(file):
    with suppress(FileNotFoundError):  # a temporary file
        if not zipfile.is_zipfile(file):
            return file.read_bytes()
        with zipfile.ZipFile(file) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return b""


def find_files(text, *directories, pattern="*"):
    files = (file for each in directories for file in each.rglob(pattern) if file.is_file())
    return [file for file in files if text.encode() in read_bytes(file).lower()]


async def wait_until_erased(text, *directories):
    await wait_until(
        lambda: not find_files(text, *directories),
        explain=lambda: find_files(text, *directories),
        poll_interval=0.2,
    )


def get_conversation(harness, chat):
    ids = conversations.list_ids_by_address(harness.db, Address.parse(str(chat.id)))
    return conversations.get_conversation(harness.db, ids[0])


def get_notes(harness, owner="me"):
    return [note.text for note in memories.list_notes(harness.db, Scope(owner))]


def copy_database(harness, path):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as target:
        harness.db.connection.backup(target)
    return path


def call_tool(tool, **arguments):
    return ToolCall(f"mcp__turnbridge__{tool}", **arguments)


async def test_the_card_lists_every_location_and_no_byte_remains(harness):
    db, state = harness.db, harness.home.state
    unrelated_copy = copy_database(harness, state / "replaced-2026-01-01-a" / "turnbridge.db")
    async with FakeSpeechService().run_server() as speech:
        ana = await harness.start_bridge(
            TURNBRIDGE_STT_URL=speech.url, TURNBRIDGE_STT_API_KEY=SPEECH_API_KEY
        )
        await ana.send_and_wait("/remember likes tea")
        recording = harness.telegram.add_file(b"Bo likes tea, I think", mime_type="audio/ogg")
        await ana.send_and_wait(voice=recording)
    await ana.send_and_wait("/new")
    document = harness.telegram.add_file(b'Guest list: "Bo" LIKES\ntea', file_name="guests.txt")
    await ana.send_and_wait("a list", document=document)
    write = ToolCall("Write", file_path=str(harness.project / "bo.md"), content="new")
    (harness.project / "bo.md").write_text("Bo likes tea")  # a snapshot keeps it
    steps = ToolCall("Read", file_path=str(harness.project / "bo.md")), write
    harness.model.add_script("essay", *steps, "He likes tea. " + "So it goes. " * 1500)
    await ana.send_and_wait("essay")
    await harness.wait_until_idle()
    chat = get_conversation(harness, ana)
    conversations.add_context_note(db, chat.id, "Hand-off: Bo likes tea.")
    threads.add_thread(db, Scope("me"), "Gift", "He likes tea, so a pot")
    polls.add_poll(db, chat.id, "1", "Who likes tea?", time.time() + 9999)
    job = job_editing.add_job(db, chat, "me", "prompt", "pot", "Ask who likes tea", YEARLY)
    named_job = job_editing.add_job(db, chat, "me", "prompt", "who likes tea", "Ask around", YEARLY)
    jobs.update_job(db, named_job.id, due=time.time(), is_manual=True)
    await ana.wait_for_text("Ask around")
    await harness.wait_until_idle()
    versions.add_version(
        db, harness.user_home / ".claude/CLAUDE.md", b"\xff Bo likes tea\nUse tabs\n"
    )
    replaced = copy_database(harness, state / "replaced-2026-02-02-b" / "turnbridge.db")
    (replaced.parent / ".env").write_text("A=1")
    harness.home.migration_copies.mkdir()
    database_archives.write_archive(harness.home, harness.home.migration_copies / "009_media.zip")
    backup.ensure_daily_copy(harness.home)
    database_archives.write_archive(harness.home, state / "daily" / "2020-01-01.zip")

    card = await ana.wait_for_card("/forget #1")
    expected = ["4 entries", "1 transcription", "2 downloaded files", "2 context notes", "1 thread"]
    expected += ["1 poll", "2 schedules", "1 version", "2 daily copies", "replaced-2026-02-02-b"]
    expected += ["before-migration", "audit", "downloads/1/", "1 scheduled run", "Snapshots"]
    assert not [each for each in expected if each not in card.text], card.text
    assert "replaced-2026-01-01-a" not in card.text
    assert (await ana.decide_card(card, "Also delete")).text.startswith("Forgotten.")
    await ana.decide_card(await ana.wait_for_card("/snapshots delete"), "Delete")
    await wait_until_erased("likes tea", harness.home.root, harness.user_home)

    assert not find_files("likes\ntea", harness.home.root)
    assert unrelated_copy.exists() and (replaced.parent / ".env").exists()
    await wait_until(lambda: len(database_archives.list_daily_copies(harness.home)) == 1)
    assert jobs.find_job(db, job.id).is_paused
    assert versions.get_content(db, 1) == b"\xff Bo [forgotten]\nUse tabs\n"
    assert "likes tea" not in (await ana.send_and_wait("/recall tea Bo")).text


async def test_only_what_the_card_listed_changes(harness, ana):
    db, ben = harness.db, await harness.pair_user(2002)
    old, new = "My dentist is Dr Lee", "My dentist is Dr Lee, on 555-0101"
    await ben.send_and_wait(f"/remember {old}")
    await ana.send_and_wait(f"/remember {old}")
    offer = await ana.send_and_wait(f"/remember {new}")
    old_id = re.search(r"Replace (#\d+)", str(offer.buttons))[1]
    await ana.decide_card(offer, "Replace")
    await ana.send_and_wait(f"Call: {new}")
    await harness.wait_until_idle()
    thread = threads.add_thread(db, Scope("me"), "Teeth", old)
    address = get_conversation(harness, ana).address
    undelivered = outbox.add_message(db, address, {"text": old}, state="failed")
    discarded = outbox.add_message(db, address, {"text": old}, state="refused")

    def dump_bens_rows():
        queries = ("inbox WHERE owner = 'ben'", "journal WHERE owner = 'ben'")
        queries += ("outbox WHERE address = 'telegram:2002'",)
        return [db.connection.execute(f"SELECT * FROM {each}").fetchall() for each in queries]

    bens_rows = dump_bens_rows()
    card = await ana.wait_for_card(f"/forget {old_id}")
    assert "1 undelivered message" in card.text and "Claude session" not in card.text
    await ana.send_and_wait(f"Later: {old}")
    threads.update_thread(db, thread, f"{old}, again", None)
    assert "1 item changed" in (await ana.decide_card(card, "Forget")).text
    own_commands = "SELECT 1 FROM inbox WHERE owner = 'me' AND text LIKE '/remember%'"
    await wait_until(lambda: not db.fetch_value(own_commands))
    await wait_until(lambda: outbox.get_message(db, discarded).content == {"text": ""})

    assert get_notes(harness) == [new]
    assert not memories.list_notes(db, Scope("me"), "replaced")
    assert not db.fetch_value("SELECT 1 FROM journal WHERE text LIKE '%[forgotten]%'")
    assert db.fetch_value("SELECT 1 FROM inbox WHERE text = ?", f"Later: {old}")
    assert dump_bens_rows() == bens_rows
    assert outbox.get_message(db, undelivered).content == {"text": old}
    outbox.update_message(db, undelivered, state="sent", message="77")
    await wait_until(lambda: outbox.get_message(db, undelivered).content == {"text": ""})
    assert outbox.get_message(db, undelivered).message == "77"


async def test_quotes_and_sessions_are_kept_unless_selected_and_stay_searchable(harness, ana):
    await ana.send_and_wait("/remember ok")
    await ana.send_and_wait("that is ok, says the book")
    await ana.decide_card(await ana.wait_for_card("/forget #1"), "Keep the quotes")
    assert not get_notes(harness)
    assert "that is ok" in (await ana.send_and_wait("/recall book")).text

    await ana.decide_card(await ana.wait_for_card("/forget says the book"), "Forget")
    await wait_until_erased("says the book", harness.home.root)
    assert find_files("says the book", harness.user_home)
    await ana.decide_card(await ana.wait_for_card("/forget says the book"), "Also delete 1 session")
    await wait_until_erased("says the book", harness.home.root, harness.user_home)


async def test_the_tool_and_the_dashboard_show_the_same_list(harness, logs):
    browser = await dashboard_client.DashboardClient(
        await dashboard_client.start_dashboard(harness, logs)
    ).log_in(harness)
    ana, directories = harness.owner, (harness.home.root, harness.user_home)
    await ana.send_and_wait("/remember pin 4711x")
    harness.model.add_script(
        "wipe", call_tool("recall", query="pin"), call_tool("forget", ids=[1]), "Asked."
    )
    card = await ana.wait_for_card("wipe")
    await ana.wait_for_text("Asked.")
    assert "pin 4711x" in card.text and get_notes(harness)
    assert "1 Claude session" in card.text
    await ana.decide_card(card, "Forget")
    await wait_until_erased("4711x", harness.home.root)

    await ana.send_and_wait("/remember gate 0815y")
    await ana.send_and_wait("is gate 0815y open?")
    [note] = memories.list_notes(harness.db, Scope("me"))
    page = await browser.get(f"/memory?forget={note.id}")
    assert "2 entries" in page.text and "1 Claude session" in page.text
    fields = {"erasure": re.search(r'name="erasure" value="(\d+)"', page.body)[1]}
    await harness.pair_user(2002)
    ben = await dashboard_client.DashboardClient(browser.url).log_in(harness, 2002)
    path = f"/memory/{note.id}/forget"
    assert "0815y" not in await ben.get_text(f"/memory?forget={note.id}")
    assert (await ben.post(path, choice="sessions", **fields)).status == 404
    assert (await browser.post(path, choice="sessions", **fields)).status == 200
    await wait_until_erased("0815y", *directories)
    await wait_until_erased("4711x", *directories)


async def test_a_failure_at_any_step_only_postpones_the_erasure(harness, ana):
    steps = (
        "stores.erasure.apply_edit",
        "stores.erasure.blank_rows",
        "stores.erasure.rewrite_database",
        "bridge.database_archives.write_archive",
        "bridge.features.memory.session_erasure._delete_session_files",
    )
    failed_steps, patches = set(), {step: pytest.MonkeyPatch() for step in steps}

    def raise_error(step, *_arguments, **_options):
        failed_steps.add(step)
        raise OSError("injected failure")

    await ana.send_and_wait("/remember likes tea")
    await ana.send_and_wait("Bo likes tea")
    backup.ensure_daily_copy(harness.home)
    with ExitStack() as stack:
        for step, patch in patches.items():
            patch.setattr(step, partial(raise_error, step))
            stack.callback(patch.undo)
        ana.tap_button(await ana.wait_for_card("/forget #1"), "Also delete")
        for step, patch in patches.items():  # each restart gets one step further
            await wait_until(lambda step=step: step in failed_steps)
            await harness.stop_bridge()
            directory = harness.user_home if "session" in step else harness.home.root
            assert find_files("likes tea", directory), step
            assert database_archives.list_daily_copies(harness.home)
            patch.undo()
            await harness.start_bridge()
    await wait_until_erased("likes tea", harness.home.root, harness.user_home)


async def test_a_daily_copy_that_is_in_progress_is_replaced_too(harness, ana):
    await ana.send_and_wait("/remember likes tea")
    harness.home.daily_copies.mkdir(exist_ok=True)
    with archives.create_temporary_directory(harness.home) as directory:
        database_archives.write_archive(harness.home, directory / "copy.zip")
        copy_database(harness, directory.with_name("left-by-a-kill") / "database")
        await ana.decide_card(await ana.wait_for_card("/forget #1"), "Forget")
        await wait_until(
            lambda: not find_files("likes tea", harness.home.state, pattern="turnbridge.db*")
        )
        await ana.send_and_wait("/memories")
        (directory / "copy.zip").rename(harness.home.daily_copies / "2020-01-01.zip")
    await wait_until_erased("likes tea", harness.home.root)


async def test_erasure_covers_quarantined_rows_edits_and_background_tasks(harness, ana):
    db, ben, text = harness.db, await harness.pair_user(2002), "Zoë's pin 4711x"
    await ben.send_and_wait("/status")
    message = ana.send_message(f"/remember {text}")
    await ana.wait_for_message()
    ana.edit_message(message, f"/remember {text}!")
    offer = await ana.wait_for_text("your edit")
    chat, bens_chat = get_conversation(harness, ana), get_conversation(harness, ben)
    background_tasks.set_descriptions(db, chat.id, [f"Check {text}"])
    for address, content in (
        (chat.address, json.dumps({"text": text})[:-2]),
        (chat.address, text.encode() + b"\xff"),
        (chat.address, "unrelated"),
        (bens_chat.address, text),
    ):
        outbox.add_message(db, address, content, state="sent")
    assert quarantine_malformed_rows(db)
    await ana.wait_for_text("damaged")

    card = await ana.wait_for_card(f"/forget #{memories.list_notes(db, Scope('me'))[0].id}")
    assert "2 malformed rows" in card.text and "1 background task" in card.text
    await ana.decide_card(card, "Forget")
    await wait_until(lambda: not db.fetch_value("SELECT 1 FROM inbox WHERE data LIKE '%4711x%'"))
    assert db.fetch_column("SELECT id FROM quarantine") == [3, 4]
    assert not quarantine_malformed_rows(db), "a blanked row is not malformed"
    ana.tap_button(offer, "Send")
    await wait_until(
        lambda: "edit is gone" in str(harness.telegram.get_calls("answerCallbackQuery"))
    )

    # Telegram also sends an edit for a reaction, with the whole text.
    ana.edit_message(message, message["text"])
    assert not (await ana.wait_for_text("your edit")).buttons
    assert not db.fetch_value("SELECT 1 FROM inbox WHERE text LIKE '/remember%'")


async def test_an_unreadable_location_is_reported_and_a_legacy_card_still_works(harness, ana):
    await ana.send_and_wait("/remember likes tea")
    journal.add_entry(
        harness.db, "me", get_conversation(harness, ana), "message", "Ana", "Bo likes tea"
    )
    (harness.home.state / "before-migration").symlink_to("before-migration")
    card = await ana.wait_for_card("/forget #1")
    assert re.search("could not search.*before-migration", card.text)
    unlisted_copy = copy_database(harness, harness.home.state / "replaced-2026" / "turnbridge.db")
    harness.db.execute_write("""UPDATE cards SET data = '{"ids": [1]}'""")
    await ana.decide_card(card, "Forget")
    await wait_until(lambda: not erasure.list_approved_erasures(harness.db))
    assert not get_notes(harness) and unlisted_copy.exists()
    assert "Bo likes tea" in (await ana.send_and_wait("/recall Bo")).text, (
        "that card listed no quotes"
    )


async def test_each_listing_shows_only_what_all_chat_members_may_read(harness, ana):
    ben = await harness.pair_user(2002)
    group, bens_group = (
        harness.create_chat(1001, "Ana", chat=-500),
        harness.create_chat(2002, "Ben", chat=-500),
    )
    await group.send_and_wait("/group private")
    harness.model.add_script(
        "track here", call_tool("open_thread", title="Trip", detail="by train"), "Ok."
    )
    harness.model.add_script(
        "track mine", call_tool("open_thread", title="Trip", detail="walrus"), "Ok."
    )
    await group.send_and_wait("track here")
    await ana.send_and_wait("track mine")
    await ana.send_and_wait("/remember plum jam walrus")
    await ana.send_and_wait("plum jam walrus")
    await ana.send_and_wait("/new")
    await ben.send_and_wait("/remember plum jam narwhal")
    await group.send_and_wait("/remember plum jam")
    await group.send_and_wait("we have plum jam")
    (memory_directory := harness.user_home / ".claude/projects/-walrus/memory").mkdir(parents=True)
    (memory_directory / "MEMORY.md").write_text("plum jam")
    all_ids = "#1 #2 #3 #4 #5 #6 #7 #8"
    recalls = (call_tool("recall", query=query) for query in ("plum", all_ids, "walrus"))
    harness.model.add_script("dig", [call_tool("list_threads"), *recalls], "Dug.")
    for chat, private_pattern in ((group, "walrus|narwhal"), (ben, "jam walrus|train")):
        commands = ("/memories", "/recall plum", f"/recall {all_ids}", "/threads")
        replies = [(await chat.send_and_wait(text)).text for text in commands]
        await chat.send_and_wait("dig")
        assert "Nothing was found." in harness.model.last_request.tool_results
        assert "jam walrus" not in harness.model.last_request.text
        card = await chat.wait_for_card("/forget plum jam")
        assert "plum" in card.text
        assert not re.search(
            private_pattern, str([*replies, card.text, harness.model.last_request.tool_results])
        )
        assert "1 Claude session" in card.text
        if chat is group:
            group_card = card

    bens_group.tap_button(group_card, "Also delete")
    await group.wait_for_text("Forgotten.")
    await wait_until_erased("we have plum", harness.home.root, harness.user_home)
    assert get_notes(harness) == ["plum jam walrus"]
    assert get_notes(harness, "ben") == ["plum jam narwhal"]
    assert find_files("plum jam walrus", harness.user_home)
    # As retention does after 30 days.
    harness.db.execute_write("DELETE FROM inbox WHERE state = 'done'")
    card = await ana.wait_for_card("/forget plum jam")
    assert "1 Claude session" in card.text, "Ana's earlier session, and not Ben's"

    terminal_transcript = memory_directory.with_name(f"{uuid.uuid4()}.jsonl")
    terminal_transcript.write_text('{"entrypoint":"cli","text":"plum jam"}\n')
    assert "2 Claude sessions" in (await ana.wait_for_card("/forget plum jam")).text
    assert "1 Claude session," in (await ben.wait_for_card("/forget plum jam")).text


async def test_the_card_lists_a_table_that_has_no_format_string(harness, ana):
    await ana.send_and_wait("/status")
    phrase, scope = "pytest --token=swordfish", Scope("me")
    harness.db.insert_row(
        "tasks",
        conversation=get_conversation(harness, ana).id,
        **dict.fromkeys(("project", "directory"), harness.project),
        branch="task",
        state="merged",
        test_command=phrase,
        created=time.time(),
    )
    matches = inventory.build_inventory(harness.home, scope, [], phrase)
    assert "Its quotes in 1 task" in forget_card.describe_inventory(harness.db, scope, matches)
