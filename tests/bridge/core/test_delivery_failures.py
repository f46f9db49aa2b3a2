"""An undeliverable message blocks no chat, and stays in the outbox."""

import json
import time

import pytest

from bridge.core import delivery
from bridge.core.outbound import enqueue_message, spool_file
from bridge.operations import retention
from config.address import Address
from stores import cards, outbox
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until
from tests.fakes.telegram import DROP_BEFORE, Rejected

OWNER = Address.parse("1001")


@pytest.mark.parametrize(
    "fault",
    [DROP_BEFORE, Rejected("Internal Server Error", 500), Rejected("Forbidden: no files", 403)],
    ids=["dropped", "500", "403"],
)
async def test_a_part_that_always_fails_is_marked_failed_and_can_be_retried(
    harness, ana, monkeypatch, fault
):
    monkeypatch.setattr(delivery, "compute_backoff_seconds", lambda _: 0.01)
    harness.telegram.fault = lambda method, _: fault if method == "sendDocument" else None
    enqueue_message(
        harness.db, OWNER, "The report", file=spool_file(harness.home, "report.txt", b"figures")
    )
    notice = await ana.wait_for_text(delivery.UNDELIVERED_PREFIX)
    enqueue_message(harness.db, OWNER, "The next message")
    await ana.wait_for_text("The next message")
    status = json.loads((await harness.run_cli("status", "--json")).stdout)
    assert status["failed_messages"] == ["telegram:1001"]

    monkeypatch.setattr(retention, "RETENTION_DAYS", -1)
    retention.delete_expired_rows(harness.db)
    retention.delete_expired_files(harness.home)
    harness.telegram.fault = lambda *_: None
    ana.tap_button(notice, "Try again")
    assert (await ana.wait_for_message(lambda message: message.file)).file == (
        "report.txt",
        b"figures",
    )


async def test_retention_does_not_delete_an_unsent_reply(harness):
    enqueue_message(harness.db, OWNER, "From last year")
    [reply] = outbox.list_undelivered_messages(harness.db)
    outbox.update_message(harness.db, reply.id, created=time.time() - 365 * 86400)
    retention.delete_expired_rows(harness.db)
    await (await harness.start_bridge()).wait_for_text("From last year")


async def test_a_card_that_telegram_rejects_is_closed_with_a_notice(harness, ana):
    def reject_cards(_method, fields):
        return Rejected("BUTTON_DATA_INVALID") if "/decide" in str(fields) else None

    harness.telegram.fault = reject_cards
    harness.model.add_script("make", make_bash_call("touch made"))
    assert "nothing on it has run" in (await ana.send_and_wait("make")).text
    assert not cards.list_open_cards(harness.db)
    assert (await ana.send_and_wait("hello")).text == "echo: hello"
    assert not (harness.project / "made").exists()
    harness.telegram.violations.clear()


async def test_a_command_reply_has_priority_over_a_backlog(harness, ana):
    harness.telegram.latency = 0.1
    with harness.db.open_transaction():
        for number in range(300):
            enqueue_message(harness.db, OWNER, f"backlog {number}", silent=True)
    await wait_until(lambda: ana.texts)
    assert (await ana.send_and_wait("/stop")).text == "Nothing is running."
    assert outbox.list_undelivered_messages(harness.db)
