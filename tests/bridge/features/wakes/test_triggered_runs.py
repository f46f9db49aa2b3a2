"""Runs that an event starts, and other features' rows in the list of schedules."""

import os
import sys
import time

import pytest

from bridge.features.wakes import listing, pauses, stdin_payload, triggered_runs
from bridge.features.wakes.triggered_runs import MAX_PAYLOAD_CHARACTERS, MAX_PENDING_RUNS_PER_ORIGIN
from config.errors import UserError
from stores import pending_runs
from tests.bridge.features.wakes.test_job_grants import grant_command
from tests.bridge.features.wakes.test_wakes import HOUR_SECONDS, add_job, get_job
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until


async def test_a_triggered_run_waits_until_it_can_start_and_gets_its_payload(harness, ana):
    db, model = harness.db, harness.model
    model.add_script("Triage the event", make_bash_call("touch ticket"), "It is a timeout.")
    job = add_job(harness, "triage", "Triage the event")
    grant_command(harness, job, "touch ticket")
    pauses.set_pause_end(db, "me", time.time() + HOUR_SECONDS)
    triggered_runs.enqueue_job_run(db, job, "first event", origin="hook:1")
    triggered_runs.enqueue_job_run(db, job, "second event", origin="hook:1")

    for _ in range(MAX_PENDING_RUNS_PER_ORIGIN):
        triggered_runs.enqueue_job_run(db, job, "cancelled", origin="hook:3")
    with pytest.raises(triggered_runs.QueueFullError):
        triggered_runs.enqueue_job_run(db, job, "one too many", origin="hook:3")
    with pytest.raises(UserError, match="65,537 characters"):
        triggered_runs.enqueue_job_run(db, job, "x" * (MAX_PAYLOAD_CHARACTERS + 1), origin="hook:4")
    assert triggered_runs.cancel_pending_runs(db, "hook:3") == MAX_PENDING_RUNS_PER_ORIGIN

    await harness.restart_bridge()
    assert len(pending_runs.list_pending_runs(db)) == 2
    pauses.set_pause_end(db, "me", None)
    for _ in range(2):
        await ana.wait_for_text("triage\n\nIt is a timeout.")
    assert (harness.project / "ticket").exists(), "the schedule's grants apply"
    first, second = (each.prompt for each in model.requests if each.tool_results)
    assert 'source="payload">\nfirst event\n</untrusted-' in first
    assert "last result" not in first
    assert "second event" in second
    assert 'source="last result">\nIt is a timeout.\n</untrusted-' in second
    assert get_job(harness, "triage").next_run == job.next_run


async def test_another_features_rows_are_listed_with_the_schedules(harness, ana):
    job = add_job(harness, "tea", "Make tea", "reminder")
    row = listing.ScheduleRow(
        id=job.id,
        name="disk",
        label="disk",
        kind="probe",
        text="df /",
        describe_timing=lambda: "every minute",
        owner="me",
        address=job.address,
        session_scope=job.session_scope,
    )
    rows = {row.id: row}

    def delete_row(_db, row_id, _action, _actor):
        del rows[row_id]

    def list_rows(_db, row_filter):
        return [row for row in rows.values() if row_filter.id in (None, row.id)]

    harness.bridge.registry.add(listing.ScheduleSource("probe", list_rows, delete_row))
    page = await ana.send_and_wait("/schedules df")
    assert page.text == "1. disk: every minute"
    ana.tap_button(page, "Delete 1")
    await ana.wait_for_text("Deleted disk")
    await wait_until(lambda: page.text == "No schedule has those words.")
    assert get_job(harness, "tea")


async def test_wake_stores_standard_input_as_the_payload(harness):
    result = await harness.run_cli("wake", "briefing", stdin="disk full\n")
    assert result.stdout == "It will run when the bridge starts.\n", result.stderr
    [pending] = pending_runs.list_pending_runs(harness.db)
    assert (pending.job, pending.payload) == (get_job(harness, "briefing").id, "disk full")


def test_reading_a_payload_is_limited_and_does_not_wait_for_a_silent_input(monkeypatch, tmp_path):
    monkeypatch.setattr(stdin_payload, "FIRST_BYTE_TIMEOUT_SECONDS", 0)
    for read_descriptor, write_descriptor in (os.pipe(), reversed(os.openpty())):
        with os.fdopen(read_descriptor) as silent_input, os.fdopen(write_descriptor, "w"):
            monkeypatch.setattr(sys, "stdin", silent_input)
            assert stdin_payload.read_payload(must_wait=False) == ""
    (file := tmp_path / "payload").write_bytes(b"x" * (stdin_payload.MAX_PAYLOAD_BYTES + 1))
    with file.open() as large_input:
        monkeypatch.setattr(sys, "stdin", large_input)
        with pytest.raises(UserError, match="65,536 bytes"):
            stdin_payload.read_payload(must_wait=False)
