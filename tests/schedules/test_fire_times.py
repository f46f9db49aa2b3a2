"""Fire times: cron semantics, and simulated weeks of jobs."""

import time
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import anyio
import pytest
from freezegun import freeze_time

from bridge import clock
from bridge.features.wakes import due_jobs, job_editing, timing_input
from config.address import Address
from config.errors import UserError
from config.paths import Home
from schedules import cron
from schedules.timer import Timer
from stores import bindings, jobs
from stores.database import Database

# DST transitions at 01:00, at 02:00, at midnight, and of 30 minutes. Then a new year with no DST.
TRANSITION_DATES = {
    "Europe/London": [date(2027, 3, 28), date(2027, 10, 31)],
    "America/New_York": [date(2027, 3, 14), date(2027, 11, 7)],
    "America/Santiago": [date(2027, 4, 4), date(2027, 9, 5)],
    "Australia/Lord_Howe": [date(2027, 4, 4), date(2027, 10, 3)],
    "Asia/Kathmandu": [date(2028, 1, 1)],
}
NIGHTLY_CRONS = {"0:30": "30 0 * * *", "1:30": "30 1 * * *", "2:30": "30 2 * * *"}
NEW_YORK = ZoneInfo("America/New_York")


@pytest.fixture
def db(tmp_path):
    with closing(Database(Home(tmp_path / "bridge"))) as db:
        chat = Address("telegram", "1")
        bindings.upsert_binding(db, chat, "paired", "me", "owner", name="Ana", chat=chat)
        with db.open_transaction():  # a single transaction avoids a disk sync per write
            yield db


@pytest.fixture
def frozen_clock():
    with freeze_time("2027-01-01", real_asyncio=True, ignore=["_pytest", "pluggy"]) as frozen_clock:
        yield frozen_clock


@pytest.mark.parametrize(
    ("name", "transition_date"),
    [(name, day) for name, days in TRANSITION_DATES.items() for day in days],
    ids=str,
)
async def test_each_fire_time_around_a_transition_fires_once(
    db, frozen_clock, name, transition_date
):
    zone, fire_times = ZoneInfo(name), {}
    days = [transition_date + timedelta(offset) for offset in range(-3, 8)]
    start = datetime.combine(days[0], datetime.min.time(), zone)
    end = (start + timedelta(len(days))).timestamp()
    frozen_clock.move_to(start)
    clock.set_user_zone(db, "me", name)
    job_editing.ensure_built_in_jobs(db)
    for job_name, expression in NIGHTLY_CRONS.items():
        [fire_time] = job_editing.list_next_fire_times(db, "me", {"cron": expression, "at": None})
        columns = {"address": "telegram:1", "session_scope": "owner:me", "text": "Check CI"}
        jobs.add_job(
            db,
            owner="me",
            name=job_name,
            kind="prompt",
            cron=expression,
            next_run=fire_time,
            **columns,
        )
    names = {job.id: job.name for job in jobs.list_jobs(db)}

    while True:
        [(job, fire_time)] = jobs.get_next_fire_times(db, 1).items()
        if fire_time >= end:
            break
        frozen_clock.move_to(datetime.fromtimestamp(fire_time + 0.01, UTC))
        due_jobs.mark_job_due(db, job, fire_time)
        assert jobs.find_job(db, job).next_run > fire_time
        fire_times.setdefault(names[job], []).append(
            clock.get_local_time(db, "me", jobs.find_job(db, job).due)
        )

    for wake, local_time in {
        "briefing": "07:57",
        "sweep": "13:03",
        "evening-sweep": "18:03",
    }.items():
        assert [f"{each:%F %R}" for each in fire_times[wake]] == [
            f"{day} {local_time}" for day in days
        ]
    sundays = [f"{day} 09:17" for day in days if day.isoweekday() == 7]
    assert [f"{each:%F %R}" for each in fire_times["review"]] == sundays
    for job_name in NIGHTLY_CRONS:
        assert [each.date() for each in fire_times[job_name]] == days
        shifted = [each for each in fire_times[job_name] if f"{each:%R}" != f"0{job_name}"]
        assert len(shifted) <= 1, "a fire time shifts only in the DST gap"
        assert all(f"{each:%R}" == f"0{int(job_name[0]) + 1}:00" for each in shifted)


async def test_after_a_suspend_the_timer_fires_once_for_the_latest_fire_time(db, frozen_clock):
    frozen_clock.move_to("2027-03-01 07:00")
    job_editing.ensure_built_in_jobs(db)
    briefing, fired = jobs.find_job_by_name(db, "me", "briefing"), []

    async def mark_due(job, fire_time):
        fired.append(job)
        due_jobs.mark_job_due(db, job, fire_time)

    async def poll_timer():
        timer.sync_fire_times({briefing.id: jobs.find_job(db, briefing.id).next_run})
        await anyio.wait_all_tasks_blocked()

    timer = Timer(mark_due)
    with timer.run_scheduler():
        await poll_timer()
        assert not fired
        frozen_clock.move_to("2027-03-04 08:30")  # simulates a system suspend
        await poll_timer()
        await poll_timer()
        assert fired == [briefing.id]
    updated_job = jobs.find_job(db, briefing.id)
    assert time.time() - updated_job.due == 33 * 60
    assert updated_job.next_run - updated_job.due == 86400


def list_fire_times(expression, after, count):
    fire_times = cron.iterate_fire_times(
        cron.parse_expression(expression), after.timestamp(), after.tzinfo
    )
    return [
        datetime.fromtimestamp(fire_time, after.tzinfo) for fire_time in islice(fire_times, count)
    ]


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 9 * * 1-5", [1, 4, 5, 6, 7, 8, 11]),
        ("0 9 * * 0", [3, 10]),
        ("0 9 * * 7", [3, 10]),
        ("0 9 * jan sun", [3, 10]),
        ("0 9 13 * 5", [1, 8, 13, 15]),  # either the day or the weekday
        ("@weekly", [3, 10]),
        ("0 9 * * SAT-SUN", [2, 3, 9, 10]),
        ("0 9 * * mon-sun", [1, 2, 3, 4, 5, 6, 7, 8]),
        ("0 9 * * wed,6-1", [2, 3, 4, 6, 9]),
        ("0 9 * * 7-2", [3, 4, 5, 10]),
        ("0 9 * * FRI-TUE/2", [1, 3, 5, 8]),
        ("0 9 30-2 * *", [1, 2, 30, 31, 1]),
        ("0 9 15 DEC-JAN *", [15, 15]),
        ("0 23-0 * * *", [1, 2, 2, 3]),
    ],
)
def test_cron_follows_crontab_semantics(expression, days):
    fire_times = list_fire_times(expression, datetime(2027, 1, 1, 1, tzinfo=UTC), len(days))
    assert [each.day for each in fire_times] == days


def test_fire_times_across_a_dst_transition():
    """Use real datetimes, because freezegun's cannot distinguish the `fold` of a repeated hour."""
    repeated_hour = datetime(2027, 11, 7, 1, 10, fold=1, tzinfo=NEW_YORK)
    assert list_fire_times("30 1 * * *", repeated_hour, 1)[0].day == 8, (
        "01:30 already fired at fold=0"
    )
    for night in (datetime(2027, 3, 14, tzinfo=NEW_YORK), datetime(2027, 11, 7, tzinfo=NEW_YORK)):
        quarter_hours = list_fire_times("*/15 * * * *", night, 20)
        assert {b.timestamp() - a.timestamp() for a, b in pairwise(quarter_hours)} == {900}
    gap_times = list_fire_times("0 2,3 * * *", datetime(2027, 3, 14, tzinfo=NEW_YORK), 2)
    assert [f"{each:%d %R}" for each in gap_times] == ["14 03:00", "15 02:00"]


@pytest.mark.parametrize(
    "expression",
    [
        *("", "daily", "@reboot", "* * * * * *", "61 * * * *", "0 0 30 2 *", "0 0 */20 * 1#2"),
        *("0 25-2 * * *", "0 9 * * SAT-SUN/0", "0 9 * * SAT-"),
    ],
)
def test_an_invalid_cron_expression_is_rejected(expression):
    with pytest.raises(UserError):
        cron.parse_expression(expression)


def list_due_times(db, frozen_clock, when, pause_end=None):
    """Return the local times at which a new job with the timing `when` becomes due, up to 6."""
    clock.set_user_zone(db, "me", "America/New_York")
    timing = timing_input.parse_timing_change(db, "me", timing_input.When(**when), None)
    [fire_time] = job_editing.list_next_fire_times(db, "me", timing)
    columns = {"address": "telegram:1", "session_scope": "owner:me", "text": "Tea", "owner": "me"}
    job = jobs.add_job(db, name="tea", kind="reminder", next_run=fire_time, **timing, **columns)
    job_editing.set_pause_end(db, "me", pause_end and pause_end.timestamp())
    due_times = []
    while (job := jobs.find_job(db, job.id)) and job.next_run and len(due_times) < 6:
        frozen_clock.move_to(datetime.fromtimestamp(job.next_run + 1, UTC))
        due_jobs.mark_job_due(db, job.id, job.next_run)
        if not (job := jobs.find_job(db, job.id)):
            break
        due_times.append(f"{clock.get_local_time(db, 'me', job.due):%m-%d %R}")
    return due_times


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        (
            {"at": "2027-03-02T09:00", "every": "2 weeks", "times": 3},  # across a DST transition
            ["03-02 09:00", "03-16 09:00", "03-30 09:00"],
        ),
        (
            {"at": "2027-01-31T09:00", "every": "month", "until": "2027-03-31"},
            ["01-31 09:00", "02-28 09:00", "03-31 09:00"],
        ),
        (
            {"at": "2027-03-11T02:30", "every": "3 days", "times": 3},  # into the DST gap
            ["03-11 02:30", "03-14 03:30", "03-17 02:30"],
        ),
        ({"cron": "0 9 * * 2#2", "until": "2027-03-08"}, ["01-12 09:00", "02-09 09:00"]),
        ({"cron": "0 9 * * *", "times": 1, "until": "2027-02-01"}, ["01-01 09:00"]),
    ],
)
async def test_intervals_and_limits(db, frozen_clock, when, expected):
    assert list_due_times(db, frozen_clock, when) == expected


@pytest.mark.parametrize(
    ("limit", "expected"),
    [({"times": 2}, ["01-20 00:00", "01-21 00:00"]), ({"until": "2027-01-10"}, [])],
)
async def test_a_pause_uses_up_no_runs_and_moves_no_end(db, frozen_clock, limit, expected):
    pause_end = datetime(2027, 1, 20, tzinfo=NEW_YORK)
    assert list_due_times(db, frozen_clock, {"cron": "@daily"} | limit, pause_end) == expected


@pytest.mark.parametrize(
    ("when", "error"),
    [
        ({"every": "2 weeks"}, "time of its first run"),
        ({"every": "5 minutes", "at": "2027-02-01"}, "use cron"),
        ({"every": "0 days", "at": "2027-02-01"}, "1 to 999"),
        ({"at": "2027-02-01", "times": 2}, "Only a repeating"),
        ({"cron": "@daily", "times": -1}, "not 0 to"),
        ({"cron": "@daily", "until": "soon"}, "Write the last day"),
        ({"cron": "@daily", "until": "2026-12-01"}, "after its last day"),
    ],
)
async def test_an_invalid_timing_is_rejected(db, frozen_clock, when, error):
    with pytest.raises(UserError, match=error):
        timing_input.parse_timing_change(db, "me", timing_input.When(**when), None)
