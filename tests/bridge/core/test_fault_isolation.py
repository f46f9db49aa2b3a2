"""A fault in one service, row or write is isolated and reported."""

import json
from itertools import chain, repeat
from unittest import mock

import pytest

from bridge.core import authorizer, runtime
from bridge.core.pool import Pool
from bridge.features.projects import topics
from stores import cards, quarantine
from tests.bridge.features.wakes.test_wakes import add_job
from tests.fakes.model import Pause, make_bash_call
from tests.fakes.server import wait_until


async def test_a_failing_service_restarts_and_is_reported(harness, monkeypatch, logs):
    attempts = []

    async def fail_always(_bridge):
        attempts.append(1)
        raise RuntimeError("no luck")

    monkeypatch.setattr(topics, "run_topic_service", fail_always)
    monkeypatch.setattr(runtime, "compute_backoff_seconds", lambda count: 0.01 if count < 3 else 60)
    ana = await harness.start_bridge()
    await wait_until(lambda: len(attempts) == 3)
    assert (await ana.send_and_wait("/stop")).text == "Nothing is running."
    assert "topics has failed 3 times in a row" in (await harness.run_cli("status")).stdout
    checks = json.loads((await harness.run_cli("doctor", "--json")).stdout)["checks"]
    assert [c["detail"][-21:] for c in checks if c["state"] == "failed"] == [
        "RuntimeError: no luck"
    ]
    logs.clear()


async def test_the_pools_maintenance_survives_an_exception(harness, monkeypatch, logs):
    evict_excess = mock.Mock(side_effect=chain([RuntimeError("once")], repeat(None)))
    monkeypatch.setattr(Pool, "_evict_excess", evict_excess)
    monkeypatch.setattr(runtime, "compute_backoff_seconds", lambda _: 0.01)
    await harness.start_bridge()
    await wait_until(lambda: evict_excess.call_count > 1)
    logs.clear()


async def corrupt_last_row(harness, table, assignment):
    """Apply `assignment` while the bridge is stopped, and wait until the row is quarantined."""
    await harness.stop_bridge()
    expected_count = quarantine.count_rows(harness.db) + 1
    harness.db.execute_write(
        f"UPDATE {table} SET {assignment} WHERE id = (SELECT max(id) FROM {table})"
    )
    await (await harness.start_bridge()).wait_for_text("I found damaged records")
    assert quarantine.count_rows(harness.db) == expected_count


@pytest.mark.parametrize(
    ("table", "assignment"),
    [
        ("inbox", "not_before = 'soon', state = 'paused'"),
        ("inbox", "text = CAST(x'ff' AS TEXT), state = 'paused'"),
        ("outbox", "content = '[]', state = 'waiting', parts_sent = 0"),
        ("outbox", "address = 'nowhere:', state = 'waiting'"),
        ("jobs", "address = x'00', next_run = 1"),
    ],
)
async def test_a_malformed_row_is_quarantined(harness, logs, table, assignment):
    ana = await harness.start_bridge(CLAUDE_BIN="/missing")  # each turn ends with that error
    await ana.send_and_wait("first")
    add_job(harness, "Nightly", "nightly job")
    await corrupt_last_row(harness, table, assignment)
    ana.send_message("second")
    await ana.wait_for_text("Correct CLAUDE_BIN")
    logs.clear()


async def test_a_call_does_not_run_when_its_card_or_prompt_is_quarantined(harness, ana, logs):
    harness.model.add_script("make", make_bash_call("touch made"), "Made.")
    for table, assignment in (("cards", "choices = '[1'"), ("inbox", "data = '{torn'")):
        await ana.wait_for_card("make")
        await corrupt_last_row(harness, table, assignment)
        await ana.send_and_wait("/new")
    ana.send_message("hello")
    await ana.wait_for_text("echo: hello")
    assert not (harness.project / "made").exists()
    logs.clear()


async def test_an_approval_is_cancelled_when_its_prompt_is_quarantined(harness, ana):
    harness.model.add_script("make", make_bash_call("touch made"), "Made.")
    message = await ana.wait_for_card("make")
    await harness.stop_bridge()
    [card] = cards.list_open_cards(harness.db)
    cards.update_card(harness.db, card.id, state="approved", choice="yes", decided_by="Ana")
    quarantine.move_row(harness.db, "inbox", card.prompt)
    await harness.start_bridge()
    await wait_until(lambda: "Approved by Ana, but it did not run" in message.text)


async def test_a_call_waits_while_the_database_is_locked_and_its_card_reports_a_stop(
    harness, ana, logs, monkeypatch
):
    authorizer_retries = mock.Mock(wraps=authorizer.wait_for_storage)
    monkeypatch.setattr(authorizer, "wait_for_storage", authorizer_retries)
    harness.model.add_script(
        "make", [pause := Pause(), "I will make it.", make_bash_call("touch started; sleep 600")]
    )
    ana.send_message("make")
    await wait_until(lambda: pause.reached)
    harness.db.connection.execute("BEGIN IMMEDIATE")
    pause.release_waiters()
    ana.send_message("/status")
    await wait_until(lambda: authorizer_retries.called)
    await wait_until(lambda: any("database cannot be written" in entry["event"] for entry in logs))
    harness.db.connection.rollback()
    card = await ana.wait_for_card()
    await ana.wait_for_text("I will make it.")
    ana.tap_button(card, "Approve")
    await wait_until((harness.project / "started").exists)
    assert not [entry for entry in logs if "Polling Telegram failed" in entry["event"]]
    ana.send_message("/stop")
    await wait_until(lambda: "but it was cut off" in card.text, explain=lambda: card.text)


async def test_an_approval_cancelled_before_execution_is_reported_as_not_run(harness, ana):
    harness.model.add_script("make", make_bash_call("touch made"))
    card = await ana.wait_for_card("make")
    await harness.stop_bridge()
    ana.tap_button(card, "Approve")
    ana.send_message("/new")
    await harness.start_bridge()
    await wait_until(lambda: "but it did not run" in card.text, explain=lambda: card.text)
    assert not (harness.project / "made").exists()
