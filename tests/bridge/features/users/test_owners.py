"""Several owners: who is recorded for a group's work, and grants without duplicates."""

import time
from pathlib import Path

from stores import browsing, cards, grants, maintenance
from tests.bridge.core.support import start_background_task
from tests.bridge.web.dashboard_client import DashboardClient, start_dashboard
from tests.fakes.model import make_bash_call

GROUP, ANA, BEN, CLEO = -500, 1001, 2002, 3003


async def test_a_private_groups_work_is_recorded_under_the_owner_who_asked(harness, logs):
    url, db = await start_dashboard(harness, logs), harness.db
    await harness.pair_user(BEN)
    await harness.pair_user(CLEO, "Cleo")
    group, ben = harness.create_chat(ANA, "Ana", GROUP), harness.create_chat(BEN, chat=GROUP)
    await group.send_and_wait("/group private")
    await start_background_task(harness, group)
    db.execute_write("DELETE FROM audit")
    harness.model.add_script("make it", make_bash_call("touch made"), "Made.")
    card = await ben.wait_for_card("make it")
    [stored] = cards.list_open_cards(db)
    assert stored.owner == "ben"
    dashboard = await DashboardClient(url).log_in(harness, BEN)
    assert f'action="/cards/{stored.token}"' in (await dashboard.get("/")).body
    group.tap_button(card, "Approve")
    await ben.wait_for_text("Made.")
    assert "already approved" in (await dashboard.post(f"/cards/{stored.token}", choice="yes")).text
    history = await dashboard.follow_link(await dashboard.get("/"), "Made.")
    assert "serve it" in history.text and "make it" in history.text

    assert db.fetch_column("SELECT DISTINCT owner FROM audit") == ["ben"]
    assert db.fetch_column("SELECT DISTINCT user_name FROM spending ORDER BY id") == ["me", "ben"]
    for owner, is_visible in (("me", True), ("ben", True), ("cleo", False)):
        assert bool(browsing.find_conversation(db, owner, stored.conversation)) == is_visible
        assert bool(browsing.list_audit_entries(db, owner, 10, 0)) == is_visible


async def test_equal_grants_are_stored_once_with_the_latest_expiry(harness):
    db, now = harness.db, time.time()

    def add_grant(actor, project="/app", **columns):
        scope = {"project": Path(project), "directory": Path(project)}
        grants.add_grant(db, label="make", command="make", actor=actor, **scope, **columns)
        return [grant.actor for grant in grants.list_active_grants(db)]

    assert add_grant("Ana", expires=now + 100) == ["Ana"]
    assert add_grant("Ben", expires=now + 200) == ["Ben"]
    assert add_grant("Ana") == ["Ana"]
    assert add_grant("Ben") == add_grant("Ben", expires=now + 300) == ["Ana"]
    assert add_grant("Ben", "/moved") == ["Ana", "Ben"]
    maintenance.rewrite_paths(db, lambda path: path.replace("/moved", "/app"))
    [grant] = grants.list_active_grants(db)
    grants.revoke_grant(db, grant.id)
    assert not grants.list_active_grants(db)
