import asyncio
import os
import resource
import shutil
import time
import zipfile
from contextlib import suppress

import anyio
import pytest
from click.testing import CliRunner

from bridge import database_archives
from bridge.core import outbound
from bridge.main import main
from bridge.operations import maintenance_jobs
from config.address import Address
from config.paths import Home
from stores import archives, audit, bindings, key_values, logins, maintenance, outbox
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until
from tests.stores.released_home import write_released_backup, write_released_home

CHAT = Address("telegram", "1001")


async def test_a_restore_on_another_machine_continues_a_conversation_and_a_card(
    harness, turnbridge
):
    del harness.environment["TURNBRIDGE_ROOT"]
    old_user_home, archive = harness.user_home, harness.directory / "saved.zip"
    harness.home.config_file.write_text(f'root = "{old_user_home}/work"  # mine\n')
    ana = await harness.start_bridge()
    await ana.send_and_wait("My cat is Miso")
    harness.model.add_script("note it", make_bash_call("date >> ran; sync"), "Noted.")
    card = await ana.wait_for_card("note it")
    await harness.wait_until_awaiting_approval()
    unrelated = old_user_home / ".claude/projects/other/someone-elses.jsonl"
    unrelated.parent.mkdir()
    unrelated.write_text("{}\n")
    logins.add_login(harness.db, "session", "ended since", CHAT, 3600)
    result = await turnbridge("backup", archive)
    assert "only this shell has them: TELEGRAM_BOT_TOKEN" in result.stdout
    assert archive.stat().st_mode & 0o777 == 0o600
    assert "already running" in (await turnbridge("restore", "--force", archive)).stderr
    await harness.stop_bridge()
    shutil.rmtree(old_user_home), shutil.rmtree(harness.home.root)

    new_user_home = harness.directory / "Zoë"
    harness.home = Home(new_user_home / "state")
    harness.environment |= {"HOME": str(new_user_home), "TURNBRIDGE_HOME": str(harness.home.root)}
    await turnbridge("status")  # an empty database needs no --force
    result = await turnbridge("restore", archive)
    assert f"Put this folder back: {new_user_home}/work" in result.stdout
    assert harness.home.config_file.read_text() == f'root = "{new_user_home}/work"  # mine\n'

    await turnbridge("confirm-restore", "--yes")
    await harness.start_bridge()
    await wait_until(lambda: card.text.startswith("Restored from a backup."))
    assert not logins.find_login_binding(harness.bridge.db, "session", "ended since")
    assert (await ana.decide_card(card, "Approve")).text == "Noted."
    assert len((new_user_home / "work/ran").read_text().splitlines()) == 1
    await ana.send_and_wait("What is my cat called?")
    assert "My cat is Miso" in harness.model.last_request.prompts[0]
    assert len(list(new_user_home.glob(".claude/projects/*/*.jsonl"))) == 1


async def test_restore_overwrites_nothing_without_force_or_from_a_truncated_backup(
    harness, turnbridge
):
    archive, truncated = harness.directory / "saved.zip", harness.directory / "cut.zip"
    harness.home.env_file.write_text("ASSISTANT_NAME=Before\n")
    bindings.upsert_binding(harness.db, CHAT, "paired", "me", "owner", name="Ana", chat=CHAT)
    outbound.enqueue_message(
        harness.db, CHAT, "Here", file=outbound.spool_file(harness.home, "a.txt", b"unsent")
    )
    await turnbridge("backup", archive)
    assert "--force" in (await turnbridge("backup", archive)).stderr

    result = await turnbridge("backup", f"{harness.directory}/new folder/", TURNBRIDGE_WEB_PORT="x")
    assert result.exit_code == 0
    assert len(list(harness.directory.glob("new folder/turnbridge-*.zip"))) == 1

    other_home = Home(harness.directory / "other")
    await turnbridge("restore", archive, TURNBRIDGE_HOME=str(other_home.root))
    original_home, harness.home = harness.home, other_home
    harness.db.close()
    del harness.db
    [message] = outbox.list_queue_heads(harness.db)
    [file] = outbound.get_spool_directory(other_home).iterdir()
    assert (message.content["file"]["path"], file.read_bytes()) == (str(file), b"unsent")

    original_home.env_file.write_text("ASSISTANT_NAME=After\n")
    truncated.write_bytes(archive.read_bytes()[:-200])
    assert "--force" in (await turnbridge("restore", archive)).stderr
    assert (
        "not a whole turnbridge backup"
        in (await turnbridge("restore", "--force", truncated)).stderr
    )
    assert "After" in original_home.env_file.read_text()
    assert (await turnbridge("restore", "--force", archive)).exit_code == 0
    assert "Before" in original_home.env_file.read_text()
    [replaced_directory] = original_home.state.glob("replaced-*")
    assert "After" in (replaced_directory / ".env").read_text()
    assert (replaced_directory / "turnbridge.db").exists()


async def test_daily_copies_are_pruned_and_restore_a_corrupt_database(
    harness, turnbridge, monkeypatch
):
    harness.home.env_file.write_text("ASSISTANT_NAME=Ada\n")
    key_values.set_value(harness.db, "kept", "yes")
    harness.db.close()
    del harness.db
    (harness.home.state / "daily").mkdir()
    for day in (1, 2, 3):
        (harness.home.state / f"daily/2020-01-0{day}.zip").touch()
    oldest, *newer = database_archives.list_daily_copies(harness.home)
    monkeypatch.setattr(maintenance_jobs, "DAILY_COPY_DELAY_SECONDS", 0)
    await harness.start_bridge()
    await wait_until(lambda: not oldest.exists())
    await harness.stop_bridge()
    *kept, today = database_archives.list_daily_copies(harness.home)
    assert kept == newer
    assert zipfile.ZipFile(today).namelist() == ["turnbridge.json", "home/state/turnbridge.db"]

    harness.home.database.write_bytes(b"damaged" * 1000)
    assert f"turnbridge restore --force {today}" in (await turnbridge("doctor")).stdout
    content, damaged_copy = today.read_bytes(), harness.directory / "damaged.zip"
    damaged_copy.write_bytes(content[:300] + bytes(1000) + content[1300:])
    refusal = await harness.run_cli("restore", "--force", damaged_copy)
    assert "is not a whole turnbridge backup" in refusal.stderr
    await turnbridge("restore", "--force", today)
    assert key_values.get_value(harness.db, "kept") == "yes"
    assert harness.home.env_file.exists()


async def test_a_dry_run_shows_what_cleanup_then_deletes(harness, turnbridge):
    old_timestamp = time.time() - 31 * 86400
    for text in ("old", "unsent"):
        outbound.enqueue_message(harness.db, CHAT, text)
    outbox.update_message(harness.db, 1, created=old_timestamp, state="sent")
    audit.record_event(harness.db, "approved", "Ana", None, None)
    harness.db.execute_write("UPDATE audit SET at = ?", old_timestamp)
    old, new = (outbound.spool_file(harness.home, "a.txt", b"x").path for _ in range(2))
    os.utime(old, (old_timestamp, old_timestamp))

    expected_listing = f"\n  1 row of outbox\n  {old} (1 byte)\n"
    assert (await turnbridge("cleanup", "--dry-run")).stdout == f"Would delete:{expected_listing}"
    assert (await turnbridge("cleanup")).stdout == f"Deleted:{expected_listing}"
    assert "Nothing to delete" in (await turnbridge("cleanup")).stdout
    assert (
        new.exists()
        and audit.list_latest_entries(harness.db, 1)
        and outbox.list_queue_heads(harness.db)
    )


async def test_startup_removes_stale_temporary_files_but_not_a_copy_in_progress(harness):
    state = harness.home.state
    leftovers = [
        state / name
        for name in ("tmp4k_2x9ab", "temporary/a", "daily/.saving-a", "before-migration/.saving-a")
    ]
    for directory in leftovers:
        directory.mkdir(parents=True)
        (directory / "database").write_text("partial")
    with archives.create_temporary_directory(harness.home) as in_progress:
        archives.remove_temporary_files(harness.home)
        assert in_progress.exists()
    await harness.start_bridge()
    await wait_until(lambda: not any(directory.exists() for directory in leftovers))


@pytest.mark.parametrize("step", ["find_integrity_error", "_copy_database", "_add_file"])
async def test_a_stop_interrupts_each_step_of_the_daily_copy(harness, monkeypatch, logs, step):
    for index in range(3000):
        harness.db.connection.execute("INSERT INTO key_values VALUES (?, 1)", [index])
    module = maintenance if step == "find_integrity_error" else archives
    run_step, events = getattr(module, step), []

    def run_step_after_stop(*arguments):
        events.append("started")
        with suppress(asyncio.CancelledError):
            anyio.from_thread.run(anyio.sleep_forever)
        result = run_step(*arguments)
        events.append("finished")
        return result

    monkeypatch.setattr(module, step, run_step_after_stop)
    monkeypatch.setattr(maintenance_jobs, "DAILY_COPY_DELAY_SECONDS", 0)
    await harness.start_bridge()
    await wait_until(lambda: events)
    await harness.stop_bridge()
    assert events == ["started"]
    assert not [*harness.home.state.glob("daily/*"), *harness.home.state.glob("temporary/*")]
    assert not [entry for entry in logs if entry["level"] == "warning"]


@pytest.mark.parametrize(
    "name", ["bridge/downloads", "bridge/guests", "user/.claude/projects/-work", "bridge/.env"]
)
async def test_a_backup_fails_when_it_cannot_read_a_directory(harness, turnbridge, name):
    key_values.set_value(harness.db, "kept", "yes")
    (unreadable := harness.directory / name).parent.mkdir(exist_ok=True)
    unreadable.symlink_to(unreadable.name)
    result = await turnbridge("backup", harness.directory / "backup.zip")
    assert result.exit_code == 1 and str(unreadable) in result.stderr
    assert not (harness.directory / "backup.zip").exists()


async def test_a_restore_changes_nothing_when_it_cannot_read_a_destination(harness, turnbridge):
    archive = harness.directory / "backup.zip"
    write_released_backup(archive, harness.directory / "old-user")
    harness.home.config_file.write_text('assistant_name = "Current"\n')
    (unreadable := harness.user_home / ".claude/projects").symlink_to("projects")
    result = await turnbridge("restore", "--force", archive)
    assert result.exit_code == 1 and str(unreadable) in result.stderr
    assert "Current" in harness.home.config_file.read_text()
    assert not list(harness.home.state.glob("replaced-*"))


def run_with_free_descriptors(free_count, *arguments):
    """Run a command that can open only `free_count` files at once."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    descriptors = [os.open(os.devnull, os.O_RDONLY) for _ in range(free_count + 1)]
    for descriptor in descriptors:
        os.close(descriptor)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors[-1], limits[1]))
    try:
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_with_exhausted_descriptors_backup_and_restore_are_complete_or_fail(tmp_path):
    def list_members(archive):
        with zipfile.ZipFile(archive) as reader:
            return sorted(reader.namelist())

    def list_transcripts(user_home):
        return sorted(file.name for file in user_home.rglob(".claude/projects/*/*.jsonl"))

    os.environ["TURNBRIDGE_HOME"] = str(tmp_path / "bridge")
    write_released_home(Home.from_environment(), tmp_path, tmp_path / "project")
    expected_transcripts, complete = list_transcripts(tmp_path), tmp_path / "complete.zip"
    for arguments in (["backup", complete], ["restore", "--force", complete]):  # for the imports
        assert run_with_free_descriptors(100, *arguments).exit_code == 0

    outcomes = set()
    for free_count in range(14):
        os.environ.update(HOME=str(tmp_path), TURNBRIDGE_HOME=str(tmp_path / "bridge"))
        archive, user_home = tmp_path / f"{free_count}.zip", tmp_path / f"user-{free_count}"
        saved = run_with_free_descriptors(free_count, "backup", archive)
        if saved.exit_code == 0:
            assert list_members(archive) == list_members(complete)
        os.environ.update(HOME=str(user_home), TURNBRIDGE_HOME=str(user_home / "bridge"))
        restored = run_with_free_descriptors(free_count, "restore", complete)
        if restored.exit_code == 0:
            assert list_transcripts(user_home) == expected_transcripts
        for command, result in (("backup", saved), ("restore", restored)):
            assert result.exit_code == 0 or result.stderr.startswith("Error:")
            assert "not a whole" not in result.stderr
            outcomes.add((command, result.exit_code))
        if saved.exit_code == restored.exit_code == 0:
            break
    assert outcomes == {("backup", 0), ("backup", 1), ("restore", 0), ("restore", 1)}
