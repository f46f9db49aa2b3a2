"""Watchers as their owner uses them, with real checks."""

from functools import partial

import pytest

from bridge.core import quiet_hours
from bridge.features.wakes import job_editing
from bridge.features.watchers import controls, definitions
from bridge.features.watchers.checks import runner
from config.address import Address
from config.errors import UserError
from stores import bindings, erasure, retained_text, watchers
from stores.memories import Scope
from tests.bridge.core.support import start_background_task
from tests.bridge.features.sandbox.support import needs_sandbox, write_files
from tests.bridge.features.watchers.support import add_watcher, request_check
from tests.bridge.web.dashboard_client import DashboardClient, start_dashboard
from tests.fakes.model import ToolCall
from tests.fakes.server import wait_until
from tests.harness import API_KEY, OWNER_ID


def script_watch(harness, trigger, **arguments):
    call = ToolCall("mcp__turnbridge__watch", **arguments)
    harness.model.add_script(trigger, call, lambda request: request.tool_results[-1].split("\n")[0])


async def wait_for_baseline(harness, watcher):
    await wait_until(lambda: watchers.find_watcher(harness.db, watcher.id).output_digest)


@needs_sandbox
async def test_an_approved_watcher_survives_a_restart_and_ends(harness, ana):
    write_files(harness.project, {"status": "running"})
    arguments = {"name": "build", "command": "cat status", "every": "1h", "until": "failed"}
    script_watch(harness, "tell me when", **arguments, prompt="explain the build")
    harness.model.add_script("explain the build", "The build failed.")
    await start_background_task(harness, ana)
    card = await ana.wait_for_card("tell me when the build fails")
    for text in (
        "Watch “build”?",
        "Checks every hour, with no model turn.",
        "read-only sandbox, with this project's files and no network",
        "Ends when the output has “failed”, or else on ",
        "│ cat status\nThen Claude runs this, unattended:\n│ explain the build",
    ):
        assert text in card.text
    assert not watchers.list_watchers(harness.db)
    assert (await ana.decide_card(card, "Approve")).text.startswith("Added: checks every hour")
    assert "build: checks every hour" in (await ana.send_and_wait("/schedules build")).text
    await harness.wait_until_idle()
    await harness.stop_bridge()
    write_files(harness.project, {"status": f"FAILED with {API_KEY}"})
    await harness.start_bridge()
    report = await ana.wait_for_text("The build failed.")
    assert "build (watcher ended)" in report.text
    assert "New output:\nFAILED with [redacted" in harness.model.last_request.prompt
    assert not watchers.list_watchers(harness.db)


async def test_a_card_says_when_there_is_no_sandbox_and_never_runs_outside_otherwise(
    harness, ana, monkeypatch
):
    marker = harness.user_home / "ran"
    await start_background_task(harness, ana)
    script_watch(harness, "watch it", name="disk", command=f"touch {marker}; cat missing")
    monkeypatch.setattr(runner, "is_sandbox_installed", lambda: True)
    card = await ana.wait_for_card("watch it")
    monkeypatch.setattr(runner, "is_sandbox_installed", lambda: False)
    assert "the sandbox is gone" in (await ana.decide_card(card, "Approve")).text
    assert not marker.exists()
    card = await ana.wait_for_card("watch it")
    assert "Watch “disk” outside the sandbox?" in card.text
    assert "in an empty directory, with your credentials" in card.text
    assert "first check failed" in (await ana.decide_card(card, "Approve")).text
    assert marker.exists()
    assert not watchers.list_watchers(harness.db)


@needs_sandbox
async def test_a_terminal_watcher_pauses_when_its_script_is_edited(harness, ana, monkeypatch):
    write_files(harness.project, {"check.sh": "cat status", "status": "one"})
    command = ("watch", "add", "status", "--command", "sh check.sh", "--every")
    assert (await harness.run_cli(*command, "1h")).stdout.endswith("Output:\none\n")
    write_files(harness.project, {"status": "`two`"})
    with monkeypatch.context() as patch:
        patch.setattr(quiet_hours.QuietHours, "__contains__", lambda *_: True)
        patch.setattr(quiet_hours, "DEFAULT_HOURS", "1-2")
        request_check(harness, "status")
        change = await ana.wait_for_text("- one\n+ `two`")
    assert change.silent

    write_files(harness.project, {"check.sh": "echo edited"})
    request_check(harness, "status")
    notice = await ana.wait_for_text("has changed since it was approved")
    assert watchers.find_watcher_by_name(harness.db, "me", "status").output == "`two`"
    assert "status: paused; checks every hour" in (await harness.run_cli("watch", "list")).stdout
    ana.tap_button(notice, "Run the new version")
    await ana.wait_for_text("+ edited")

    ben = await harness.pair_user(2002)
    ben.send_message(f"/watcher {watchers.list_watchers(harness.db)[0].id} delete")
    await ben.wait_for_text("no such watcher")
    ana.tap_button(change, "Stop watching")
    await ana.wait_for_text("Stopped watching status")
    assert not watchers.list_watchers(harness.db)
    assert not harness.model.requests


async def test_unpairing_restoring_and_forgetting_stop_a_watcher(harness, logs):
    dashboard = await DashboardClient(await start_dashboard(harness, logs)).log_in(harness)
    await harness.pair_user(2002)
    ben = {"owner": "ben", "address": Address("telegram", "2002"), "session_scope": "owner:ben"}
    marker = harness.user_home / "ran"
    bindings.revoke_auth_method(harness.db, ben["address"], "paired")
    unpaired = add_watcher(harness, command=f"touch {marker}", is_outside=True, **ben)
    await wait_until(lambda: watchers.find_watcher(harness.db, unpaired.id).state == "paused")
    assert not marker.exists()

    watcher = add_watcher(harness, command="echo the door code", is_outside=True)
    await wait_for_baseline(harness, watcher)
    assert "checks every minute" in await dashboard.get_text("/schedules")
    [item] = controls.RESTORE_SECTION.list_items(harness.db, harness.bridge.settings)
    assert "outside the sandbox: echo the door code" in item.description
    item.reject()
    assert watchers.find_watcher(harness.db, watcher.id).state == "paused"
    cells = retained_text.scan_editable_cells(harness.db, Scope("me"))
    quoting = [cell for cell in cells if "door code" in cell.text]
    assert [cell.column for cell in quoting] == ["command", "output"]
    assert all(erasure.apply_edit(harness.db, erasure.make_edit(c, [(4, 8)])) for c in quoting)
    assert not watchers.find_watcher(harness.db, watcher.id)


async def test_invalid_arguments_are_refused(harness, ana):
    address = Address("telegram", str(OWNER_ID))
    chat = job_editing.find_owner_conversation(harness.db, harness.bridge.settings, "me", address)
    build_definition = partial(definitions.build_definition, harness.db, chat, "me")
    url = {"command": "", "url": "https://shop.example/"}
    for fields, expected in (
        ({"every": "9s"}, "shortest interval, 10s"),
        ({"every": "5"}, "every='5' is not a duration"),
        ({"every": "1h", "duration": "30m"}, "between the interval"),
        ({"duration": "2000d"}, "366d"),
        ({"name": "a”b"}, "A name is"),
        ({"name": "Briefing"}, "a schedule called Briefing"),
        ({"command": " "}, "either a command or a url"),
        ({"command": "echo \u202e"}, "invisible"),
        ({"command": "x" * 8001}, "limit is 8,000"),
        ({"prompt": "a", "message": "b"}, "not both"),
        ({"selector": "p"}, "needs a url"),
        (url | {"selector": "p >>> ["}, "not a CSS selector"),
        (url | {"url": "ftp://shop.example/"}, "https://"),
        (url | {"url": "https://a.example@shop.example/"}, "user name"),
        (url | {"hosts": ["*.example"]}, "not a valid address"),
        (url | {"hosts": ["localhost:3000"]}, "local address"),
    ):
        with pytest.raises(UserError, match=expected):
            build_definition(
                definitions.WatchArguments(**{"name": "a", "command": "true"} | fields)
            )
    arguments = definitions.WatchArguments(
        name="a", **url, hosts=["CDN.example:443"], every="1h30m"
    )
    definition = build_definition(arguments)
    assert (definition.hosts, definition.interval_seconds) == (["cdn.example"], 5400)
    add_watcher(harness, name="disk", command="true", is_outside=True)
    timing = job_editing.Timing(cron="0 9 * * *", at=None)
    with pytest.raises(UserError, match="a watcher called Disk"):
        job_editing.add_job(harness.db, chat, "me", "prompt", "Disk", "report", timing)
