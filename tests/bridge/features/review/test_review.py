"""/review: Codex if it is available, and otherwise a new Claude session."""

import json
import sqlite3
import sys
import time
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from bridge.features.review import review_commands
from bridge.features.review.codex import run_prompt
from bridge.operations import maintenance_jobs
from config.errors import UserError
from stores import conversation_locks
from stores.database import MIGRATION_FILES
from tests.fakes import codex
from tests.fakes.server import wait_until
from tests.harness import API_KEY


async def test_a_review_uses_codex_falls_back_to_claude_and_expires(harness, monkeypatch):
    harness.make_repository()
    program, call_file = harness.directory / "bin" / "codex", harness.user_home / "call.json"
    program.parent.mkdir()
    ana = await harness.start_bridge(PATH=f"{program.parent}:/usr/bin:/bin")
    harness.model.add_script("Review the uncommitted", "Claude's finding.")

    async def start_review(text="/review", **script):
        call_file.unlink(missing_ok=True)
        (harness.user_home / "codex.json").write_text(json.dumps(script))
        return (await ana.send_and_wait(text)).text

    assert "nothing to review" in await start_review()
    (harness.project / ".env").write_text("MOOD=hidden-from-reviewers\n")
    assert "No changed file has a patch" in await start_review()
    (harness.project / "new.py").write_text("total = 1 / 0\n")
    await ana.send_and_wait("my earlier words")
    assert "fresh Claude session" in await start_review()
    assert (await ana.wait_for_message()).text == "Review\n\nClaude's finding."
    assert (
        "1 / 0" in harness.model.last_request.prompt
        and "earlier words" not in harness.model.last_request.text
    )

    program.write_text(f'#!/bin/sh\nexec {sys.executable} -I -S {codex.__file__} "$@"\n')
    program.chmod(0o755)
    assert "Codex is reviewing" in await start_review(
        "/review --the maths", says="It divides by zero."
    )
    assert (await ana.wait_for_message()).text == "Review\n\nIt divides by zero."
    invocation = json.loads(call_file.read_text())
    assert not invocation["cwd"].startswith(str(harness.project))  # Codex runs git there
    assert str(harness.project) in invocation["prompt"]
    assert "1 / 0" in invocation["prompt"] and "--the maths" in invocation["prompt"]
    assert '--config=sandbox_mode="read-only"' in invocation["arguments"]
    assert '--config=mcp_servers={"tracker"={enabled=false}}' in invocation["arguments"]
    assert f'"{harness.home.state}"="none"' in " ".join(invocation["arguments"])
    assert not any(word in str(invocation) for word in (API_KEY, "ANTHROPIC", "hidden-from"))
    await ana.send_and_wait("fix it")
    assert "It divides by zero." in harness.model.last_request.prompt

    await start_review(error="You’ve hit your usage limit. Try again later.")
    await ana.wait_for_text("usage limit")
    await ana.wait_for_text("Claude's finding.")
    call_file.unlink()
    (harness.user_home / "codex.json").write_text(json.dumps({"logged_in": False}))
    with pytest.raises(UserError, match="not logged in"):
        await run_prompt(harness.home, harness.project, "Review it.")
    assert not call_file.exists()

    await start_review(seconds=600)
    await wait_until(call_file.exists)
    [(child_id, lock)] = conversation_locks.get_active_locks(harness.db).items()
    assert lock.expires < time.time() + 91, "the fallback deadline after a crash"
    conversation_locks.set_lock(harness.db, replace(lock, expires=time.time() + 50))
    await wait_until(
        lambda: conversation_locks.get_active_locks(harness.db)[child_id].expires >= lock.expires
    )
    assert "already" in (await ana.send_and_wait("/review")).text
    assert (await ana.send_and_wait("/stop")).text == "Stopped."
    await wait_until(lambda: not psutil.pid_exists(json.loads(call_file.read_text())["pid"]))

    monkeypatch.setattr(review_commands, "MAX_PATCH_CHARACTERS", 10)
    assert "Commit or stash" in await start_review()

    # Retention deletes each review with its session, like other child runs.
    def count_transcripts():
        return len(list(harness.user_home.glob(".claude/projects/*/*.jsonl")))

    await harness.stop_bridge()
    assert count_transcripts() == 3
    monkeypatch.setattr(maintenance_jobs, "RUN_RETENTION_SECONDS", 0)
    await harness.start_bridge()
    await wait_until(lambda: count_transcripts() == 1)
    assert "Review" not in harness.db.fetch_column("SELECT title FROM conversations")


def test_the_migration_registers_reviews_of_an_earlier_release_as_child_runs():
    with closing(sqlite3.connect(":memory:")) as connection:
        for migration in MIGRATION_FILES:
            if migration.stem == "012_erasures":
                connection.execute(
                    """INSERT INTO conversations (address, party, owner, project, title, active)
                       VALUES ('a:1', '', '', '', '', 0), ('a:1', '', '', '', 'Review', 0)"""
                )
            connection.executescript(migration.read_text())
        assert connection.execute("SELECT conversation FROM runs").fetchall() == [(2,)]
