"""Usage reports: grouping by local day, and visibility."""

import re
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

from bridge import clock
from bridge.features.usage.report import build_usage_report
from config.address import Address
from stores import conversations, spending
from stores.database import MIGRATION_FILES
from tests.bridge.features.wakes.test_wakes import add_job
from tests.bridge.web.dashboard_client import DashboardClient, start_dashboard


def record_cost(harness, address, scope, owner, project, cost):
    location = (Address.parse(address), scope, owner, Path("/projects", project))
    conversation = conversations.create_conversation(harness.db, *location)
    spending.record_usage(
        harness.db, conversation, spending.Usage(f"model-{cost}", 10, 0, 10, cost)
    )
    return conversation


async def test_usage_is_filtered_by_audience_and_grouped_by_local_day(harness, logs, monkeypatch):
    dashboard = await DashboardClient(await start_dashboard(harness, logs)).log_in(harness)
    await harness.pair_user(2002)
    group = harness.create_chat(1001, "Ana", chat=-500)
    await group.send_and_wait("/group private")
    record_cost(harness, "3003", "member:cleo", "me", "homework", 16)
    deleted_run = record_cost(harness, "1001", "owner:me", "me", "diary", 1)
    harness.db.execute_write("DELETE FROM conversations WHERE id = ?", deleted_run.id)
    record_cost(harness, "2002", "owner:ben", "ben", "resignation", 2)
    record_cost(harness, "-500:7", "group", "ben", "website", 4)
    record_cost(harness, "-5001", "group", "ben", "merger", 8)

    def get_projects(text):
        return set(re.findall("diary|resignation|website|merger", text))

    in_group = (await group.send_and_wait("/usage")).text
    assert get_projects(in_group) == {"website"}
    assert set(re.findall(r"\$[\d.]+", in_group)) == {"$4.00"}
    in_private = (await harness.owner.send_and_wait("/usage")).text
    assert "cleo" in in_private.partition("Person")[2]
    for text in (in_private, await dashboard.get_text("/usage")):
        assert get_projects(text) == {"diary"}
        assert "$31.00" in text
        assert re.search(r"Other owners[^$]*\$14.00", text)
    await dashboard.log_in(harness, 2002)
    assert get_projects(await dashboard.get_text("/usage")) == {"resignation", "website", "merger"}

    # Each day has its own UTC offset.
    await harness.owner.send_and_wait("/timezone Europe/Berlin")
    await dashboard.log_in(harness)
    harness.db.execute_write("DELETE FROM spending")
    record_cost(harness, "1001", "owner:me", "me", "app", 25)
    spent_at = datetime(2026, 10, 7, 0, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    harness.db.execute_write("UPDATE spending SET at = ?", spent_at.timestamp())
    now = spent_at + timedelta(days=89, hours=12)  # 7 October is the first of the 90 days
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=now.timestamp))
    report = (await harness.owner.send_and_wait("/usage 90")).text
    assert re.search(r"2026-10-07\W+10\W+10\W+25.00", report)
    assert "Wed 7 Oct: $25.00" in await dashboard.get_text("/usage?days=90")


def test_the_migration_attributes_existing_rows():
    with closing(sqlite3.connect(":memory:")) as connection:
        for file in MIGRATION_FILES:
            if file.name.startswith("014_"):
                connection.executescript(
                    """INSERT INTO conversations (id, address, party, owner, project, active)
                       VALUES (1, 'telegram:-500:50', 'group', 'me', '/p', 0),
                              (2, 'telegram:2002', 'owner:ben', 'ben', '/p', 0);
                       INSERT INTO journal (at, owner, conversation, source, actor, text)
                       VALUES (0, 'ben', 3, 'wake', 'CI', 'Green.');
                       INSERT INTO spending SELECT value, 0, value, '/p', 0, 'model', 1, 1, 1, 1
                       FROM json_each('[1, 2, 3, 4]');"""
                )
            connection.executescript(file.read_text())
        rows = connection.execute("SELECT chat, owner FROM spending ORDER BY id").fetchall()
    assert rows == [("telegram:-500", "me"), ("telegram:2002", "ben"), (None, "ben"), (None, None)]


async def test_schedules_are_listed_only_to_their_audience(harness, ana):
    ben, group = await harness.pair_user(2002), harness.create_chat(1001, "Ana", chat=-500)
    await group.send_and_wait("/group private")
    private_job = add_job(harness, "private", "See the dentist", "reminder")
    add_job(harness, "shared", "Team lunch", "reminder", at="-500")
    assert "dentist" in (await ana.send_and_wait("/schedules")).text
    group_listing = (await group.send_and_wait("/schedules")).text
    assert "Team lunch" in group_listing
    assert "dentist" not in group_listing + (await ben.send_and_wait("/schedules")).text
    for chat in (group, ben):
        assert "over, or deleted" in (await chat.send_and_wait(f"/job {private_job.id}")).text
    assert "briefing" not in (await group.send_and_wait("/timezone Asia/Tokyo")).text
    await group.send_and_wait("/group public")
    assert "Team lunch" not in (await group.send_and_wait("/schedules")).text


async def test_every_breakdown_sums_to_the_total_whatever_the_order_of_rows(harness):
    costs = [0.1, 0.2, 0.7, 0.005]  # a sum of these floats rounds to $1.00 or $1.01, by its order
    for index, cost in enumerate(costs):
        scope = "member:ben" if index % 2 else "owner:me"
        record_cost(harness, "1001", scope, "me", f"app{index % 3}", cost)
    harness.db.execute_write("UPDATE spending SET cached_tokens = 5")
    report = build_usage_report(harness.db, spending.Viewer("me"), 7)
    assert (report.total.cost, report.total.input_tokens) == (1.005, 60)
    assert [(user.name, user.cost) for user in report.users] == [("me", 0.8), ("ben", 0.205)]
    for rows in (report.users, report.projects, report.models, [day for _, day in report.days]):
        assert round(sum(row.cost for row in rows), 6) == report.total.cost
        assert sum(row.input_tokens for row in rows) == 60


async def test_a_report_reads_no_row_from_before_its_period(harness):
    def count_instructions():
        ticks = []
        harness.db.connection.set_progress_handler(lambda: ticks.append(1), 100)
        build_usage_report(harness.db, spending.Viewer("me"), 90)
        return len(ticks)

    record_cost(harness, "1001", "owner:me", "me", "app", 1)
    baseline = count_instructions()
    harness.db.execute_write(
        """WITH RECURSIVE days(n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM days WHERE n < 3650)
           INSERT INTO spending (at, conversation, project, unattended, model, input_tokens,
                                 cached_tokens, output_tokens, cost)
           SELECT unixepoch() - n * 86400, n, '/old', 0, 'old', 1, 1, 1, 1 FROM days"""
    )
    assert count_instructions() <= baseline * 1.1
