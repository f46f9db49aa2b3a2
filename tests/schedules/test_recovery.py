"""The scheduler recovers from invalid rows, clock jumps and its own restart."""

import time
from datetime import timedelta
from unittest import mock

import anyio
import pytest
from freezegun import freeze_time

from bridge.features.wakes import scheduler
from stores import jobs
from tests.bridge.features.wakes.test_wakes import add_job, get_job, mark_job_due
from tests.bridge.web.dashboard_client import DashboardClient, start_dashboard
from tests.fakes.server import wait_until

INVALID_COLUMNS = {
    "cron text": {"cron": "every day"},
    "cron day": {"cron": "0 0 30 2 *"},
    "kind": {"kind": "webhook"},
    "empty text": {"text": ""},
    "next type": {"next_run": "soon"},
    "next range": {"next_run": -1e18},
    "due type": {"due": "now"},
    "at type": {"cron": None, "at": "noon"},
    "last type": {"last_run": "yesterday"},
    "failures type": {"failures": "many"},
}


async def test_an_invalid_job_is_paused_kept_and_reported(harness, logs):
    ana = await harness.start_bridge()
    for name in (*INVALID_COLUMNS, "valid", "edited later"):
        add_job(harness, name, f"Text of {name}", "reminder")
    await harness.stop_bridge()
    for name, columns in INVALID_COLUMNS.items():
        jobs.update_job(harness.db, get_job(harness, name).id, **columns)
    mark_job_due(harness, "valid")
    listing = await harness.run_cli("schedule", "list")
    assert listing.stdout.count(": invalid: ") == len(INVALID_COLUMNS), listing.stderr

    dashboard = await DashboardClient(await start_dashboard(harness, logs)).log_in(harness)
    await ana.wait_for_text("Reminder\n\nText of valid")
    report = await ana.wait_for_text("cannot be scheduled")
    assert "cron text: cron='every day'" in report.text
    assert "and 2 more" in report.text
    assert all(get_job(harness, name).is_paused for name in INVALID_COLUMNS)
    assert "kind='webhook'" in await dashboard.get_text("/schedules")
    assert "cron='every day'" in (await ana.send_and_wait("/schedules cron")).text
    for action in ("resume", "run"):
        assert (
            "is invalid"
            in (await ana.send_and_wait(f"/job {get_job(harness, 'cron text').id} {action}")).text
        )
    assert "kind='webhook'" in (await ana.send_and_wait(f"/job {get_job(harness, 'kind').id}")).text
    assert "Asia/Tokyo" in (await ana.send_and_wait("/timezone Asia/Tokyo")).text

    jobs.update_job(
        harness.db, get_job(harness, "edited later").id, cron="61 * * * *", next_run=time.time()
    )
    await ana.wait_for_text("edited later: cron='61 * * * *'")
    repaired = await harness.run_cli("schedule", "edit", "cron text", "--cron", "0 9 * * SAT-SUN")
    assert "at 09:00 on Saturday and Sunday; next" in repaired.stdout
    await harness.restart_bridge()
    await ana.send_and_wait("/timezone")
    assert sum("cannot be scheduled" in text for text in ana.texts) == 2


async def test_a_job_is_rescheduled_when_the_clock_moves_back(harness, ana):
    every_minute = {"cron": "* * * * *", "at": None}
    add_job(harness, "blink", "Blink", "reminder", every_minute)
    await wait_until(lambda: get_job(harness, "review"))
    jobs.pause_job(harness.db, get_job(harness, "briefing"))  # it would start a process
    options = {"tick": True, "real_asyncio": True, "ignore": ["_pytest", "pluggy"]}
    with freeze_time(timedelta(days=3), **options):
        ana.send_message("/timezone")  # any commit makes the scheduler read the clock
        await wait_until(lambda: get_job(harness, "blink").next_run > time.time())
        await wait_until(lambda: get_job(harness, "sweep").next_run > time.time())
    ana.send_message("/timezone")
    await wait_until(lambda: get_job(harness, "blink").next_run <= time.time() + 60)
    assert get_job(harness, "sweep").next_run <= time.time() + 25 * 3600


async def test_a_scheduler_that_raised_can_be_started_again(harness, monkeypatch):
    with mock.patch.object(scheduler, "run_scheduler", mock.AsyncMock()):
        ana = await harness.start_bridge()
    for index in range(3):
        add_job(harness, f"job {index}", f"Reminder {index}.", "reminder")
        mark_job_due(harness, f"job {index}")
        with (
            mock.patch.object(jobs, "list_due_job_ids", side_effect=RuntimeError("injected")),
            pytest.raises(RuntimeError, match="injected"),
        ):
            await scheduler.run_scheduler(harness.bridge)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(scheduler.run_scheduler, harness.bridge)
            await ana.wait_for_text(f"Reminder {index}.")
            tasks.cancel_scope.cancel()
    await harness.wait_until_idle()
    assert len(ana.texts) == 3
