"""Adding, changing and deleting webhooks, in the chat and in the terminal."""

import pytest

from bridge.core.malformed_rows import quarantine_malformed_rows
from bridge.features.webhooks import deliveries, webhook_editing, webhook_listing
from bridge.features.webhooks.payloads import Payload
from config import loading
from config.errors import UserError
from stores import jobs, pending_runs, retained_text, webhooks
from stores.memories import Scope
from tests.bridge.core.support import start_background_task
from tests.fakes.model import ToolCall
from tests.fakes.server import wait_until


async def test_the_chat_manages_a_webhook_and_never_sees_its_secret(harness, sender, logs):
    ana = await harness.start_bridge()
    assert "There is no webhook" in (await ana.send_and_wait("/webhooks")).text
    assert not sender.is_listening()
    assert "ASCII letters" in (await ana.send_and_wait("/webhooks add a/b Hello")).text
    added = await ana.send_and_wait("/webhooks add ci Say what *failed*.\nBe brief.")
    assert f"{sender.url}/hooks/ci" in added.text
    assert "already" in (await ana.send_and_wait("/webhooks add CI Hello")).text
    await sender.wait_until_listening()

    await start_background_task(harness, ana)
    call = ToolCall("mcp__turnbridge__add_webhook", name="pr", prompt="Review.", events=["push"])
    harness.model.add_script("add a hook", call, lambda request: request.tool_results[-1])
    card = await ana.wait_for_card("add a hook")
    assert "pr, on push" in card.text and not webhooks.find_webhook(harness.db, "pr")
    assert "/hooks/pr" in (await ana.decide_card(card, "Approve")).text
    first, second = webhooks.list_webhooks(harness.db)
    assert (first.text, second.events) == ("Say what *failed*.\nBe brief.", ["push"])
    assert "ci: webhook, on each delivery" in (await ana.send_and_wait("/schedules ci")).text
    member = await harness.pair_user(2002, role="member")
    assert (await member.send_and_wait("/webhooks add x y")).text == "Only an owner can do that."

    listing = await ana.send_and_wait("/webhooks")
    ana.tap_button(listing, "ci")
    shown = await wait_until(lambda: next((m for m in ana.messages if "Pause" in m.buttons), None))
    ana.tap_button(shown, "Pause")
    await wait_until(lambda: webhooks.get_webhook(harness.db, first.id).is_paused)
    assert await sender.post_with_token(first, "x") == (503, "This webhook is paused.")
    for webhook in (first, second):
        ana.send_callback(shown, f"/job webhook:{webhook.id} delete")
    await wait_until(lambda: not sender.is_listening(), poll_interval=0.05)
    assert not webhooks.list_webhooks(harness.db)
    requests = [each.text for each in harness.model.requests]
    stored = list(harness.db.connection.iterdump())
    assert "tbwh_" not in str([ana.texts, requests, logs, stored])


async def test_the_terminal_adds_a_webhook_for_a_schedule_and_rotates_it(
    harness, sender, turnbridge
):
    await turnbridge("schedule", "add", "once", "--at", "2099-01-01T09:00", "--prompt", "Go.")
    refused = await turnbridge("webhook", "add", "alerts", "--schedule", "once")
    assert "runs once and is then deleted" in refused.stderr
    await turnbridge("schedule", "add", "triage", "--cron", "0 9 29 2 *", "--prompt", "Triage it.")
    added = await turnbridge("webhook", "add", "alerts", "--schedule", "triage")
    [original] = webhooks.list_webhooks(harness.db)
    assert f"URL:    {sender.url}/hooks/alerts\nSecret: {original.secret}\n" in added.stdout
    from_claude = await turnbridge("webhook", "secret", "alerts", TURNBRIDGE_PROCESS="1")
    assert "your own terminal" in from_claude.stderr and not from_claude.stdout
    rotated = await turnbridge("webhook", "secret", "alerts", "--rotate")
    [current] = webhooks.list_webhooks(harness.db)
    assert rotated.stdout == f"{current.secret}\n"

    await harness.start_bridge(TURNBRIDGE_DAILY_BUDGET="0.001")  # the run stays pending
    await sender.wait_until_listening()
    assert (await sender.post_with_token(original, "disk"))[0] == 401
    assert (await sender.post_with_token(current, "disk"))[0] == 202
    [run] = pending_runs.list_pending_runs(harness.db)
    assert (run.job, run.payload) == (jobs.find_job_by_name(harness.db, "me", "triage").id, "disk")
    await harness.stop_bridge()  # an in-process command changes the process's global state
    await turnbridge("webhook", "edit", "alerts", "--prompt", "Log it.", "--event", "push")
    listed = (await turnbridge("webhook", "list")).stdout
    assert "on push; last" in listed and "Log it." in listed and "tbwh_" not in listed
    await turnbridge("webhook", "remove", "alerts")
    assert not webhooks.list_webhooks(harness.db)


async def test_a_pause_keeps_the_accepted_runs_from_starting(harness, sender):
    db, paused, other = harness.db, sender.add_webhook("paused"), sender.add_webhook("other")
    for webhook in (paused, paused, other):
        deliveries.store_delivery(db, webhook, "", None, Payload("", webhook.name))
    source = webhook_listing.WEBHOOK_SOURCE
    source.apply_action(db, paused.id, "pause", "terminal")
    assert [each.payload for each in pending_runs.list_queue_heads(db)] == ["other"]
    description = webhook_editing.describe_trigger(db, webhooks.get_webhook(db, paused.id))
    assert description == "webhook, paused; 2 runs waiting"
    source.apply_action(db, paused.id, "resume", "terminal")
    assert [each.payload for each in pending_runs.list_queue_heads(db)] == ["paused", "other"]


async def test_a_webhook_takes_part_in_forgetting_and_in_a_restore(harness, sender):
    db, webhook = harness.db, sender.add_webhook("ci", "Ask Dr Lee.")
    cells = retained_text.scan_immutable_cells(db, Scope(webhook.owner))
    assert [(each.table, each.text) for each in cells] == [("webhooks", "Ask Dr Lee.")]
    deliveries.store_delivery(db, webhook, "", None, Payload("", "body"))
    [item] = webhook_listing.RESTORE_SECTION.list_items(db, None)
    assert "Ask Dr Lee." in item.description and pending_runs.list_pending_runs(db)
    item.reject()
    assert not (webhooks.list_webhooks(db) or pending_runs.list_pending_runs(db))


def test_the_dashboards_port_is_refused():
    settings = loading.validate_layer({"web_port": 9000, "webhook_port": 9000}, "")
    with pytest.raises(UserError, match="the dashboard's port"):
        webhook_editing.validate_port(settings)


async def test_a_malformed_row_is_quarantined_and_the_others_remain(harness, sender):
    malformed, intact = sender.add_webhook("malformed"), sender.add_webhook("intact")
    webhooks.update_webhook(harness.db, malformed.id, events="[")
    assert quarantine_malformed_rows(harness.db)
    assert webhooks.list_webhooks(harness.db) == [intact]
