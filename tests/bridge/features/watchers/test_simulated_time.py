"""The scheduler over hours and days."""

import itertools
import math
import time
from collections import Counter

from bridge.features.wakes import pauses
from bridge.features.watchers.checks.limits import CheckError
from stores import watchers
from tests.bridge.features.watchers.support import Simulation, add_watcher

HOUR, DAY = 3600, 86400


def list_gaps(times):
    return [round(later - earlier) for earlier, later in itertools.pairwise(times)]


async def test_two_days_with_one_change_make_one_turn_and_one_message(harness, monkeypatch):
    simulation = Simulation(monkeypatch, lambda time: "red" if time < 26 * HOUR else "green")
    harness.model.add_script("say what changed", "It is green now.")
    ana = await harness.start_bridge()
    watcher = add_watcher(harness, prompt="say what changed")
    writes = []
    await simulation.run_until(HOUR)
    harness.bridge.db.connection.set_trace_callback(
        lambda sql: sql.startswith("UPDATE watchers") and writes.append(sql)
    )
    await simulation.run_until(25 * HOUR)
    assert not writes
    await simulation.run_until(2 * DAY)
    assert "It is green now." in (await ana.wait_for_message()).text
    await harness.wait_until_idle()
    assert len(simulation.check_times) >= 2 * 24 * 60 - 1
    assert len(ana.messages) == 1
    [request] = harness.model.requests
    payload = request.prompt.partition("<untrusted-")[2].partition("</untrusted-")[0]
    assert "Old output:\nred" in payload
    assert "New output:\ngreen" in payload
    assert watchers.find_watcher(harness.db, watcher.id).state == "active"


async def test_checks_start_in_batches_and_keep_their_interval(harness, monkeypatch):
    simulation = Simulation(monkeypatch, lambda _: "same")
    await harness.start_bridge()
    with harness.db.open_transaction():
        for number in range(10):
            add_watcher(harness, name=f"status {number}")
    await simulation.run_until(570)
    assert sorted(Counter(simulation.check_times).values()) == [2] * 10 + [4] * 20


async def test_a_failing_check_backs_off_and_is_reported_once_online(harness, monkeypatch):
    def get_output(elapsed_seconds):
        if 100 < elapsed_seconds < 6 * HOUR or 8 * HOUR < elapsed_seconds < 9 * HOUR:
            raise CheckError("Exit code 7. No route.")
        return "same"

    simulation = Simulation(monkeypatch, get_output)
    ana = await harness.start_bridge()
    contact_times = {"telegram": simulation.start_time}
    monkeypatch.setattr("bridge.core.router.Router.record_heartbeat", lambda *_: None)
    harness.bridge.last_contact_times = contact_times
    add_watcher(harness)
    await simulation.run_until(HOUR)
    await harness.wait_until_idle()
    assert not ana.messages  # the machine is offline
    contact_times["telegram"] = simulation.start_time + DAY
    await simulation.run_until(5 * HOUR)
    assert "No route." in (await ana.wait_for_text("I keep trying")).text
    assert list_gaps(simulation.check_times)[2:9] == [120, 240, 480, 960, 1920, HOUR, HOUR]
    assert "failing" in (await ana.send_and_wait("/schedules status")).text
    await simulation.run_until(11 * HOUR)
    await harness.wait_until_idle()
    assert len(ana.messages) == 2
    assert list_gaps(simulation.check_times)[-1] == 60


async def test_a_flapping_check_backs_off_until_its_output_settles(harness, monkeypatch):
    numbers = itertools.count()
    simulation = Simulation(monkeypatch, lambda time: str(next(numbers)) if time < DAY else "final")
    ana = await harness.start_bridge()
    add_watcher(harness)
    await simulation.run_until(DAY - 1)
    await harness.wait_until_idle()
    assert len(simulation.check_times) < 40
    assert ["keeps changing" in text for text in ana.texts] == [False] * 5 + [True]
    await simulation.run_until(DAY + 2 * HOUR)
    await harness.wait_until_idle()
    assert ana.texts[6:] == ["status\n\n- 5\n+ final"]
    assert list_gaps(simulation.check_times)[-1] == 60


async def test_sleep_clock_steps_a_pause_and_the_end(harness, monkeypatch):
    outputs = ["queued"]
    simulation = Simulation(monkeypatch, lambda _: outputs[-1])
    ana = await harness.start_bridge()
    condition = {"end_condition": "present", "end_text": "Done", "message": "CI has finished."}
    add_watcher(harness, name="ci", duration_seconds=DAY, **condition)
    await simulation.run_until(600)
    outputs.append("running")  # not the condition, so it is not reported
    simulation.now += 5 * HOUR
    simulation.check_times.clear()
    await simulation.run_until(5 * HOUR + 690)
    assert len(simulation.check_times) <= 3  # none is made up for
    simulation.now -= 5 * HOUR
    simulation.check_times.clear()
    await simulation.run_until(900)
    assert simulation.check_times

    pauses.set_pause_end(harness.db, "me", time.time() + DAY)
    simulation.check_times.clear()
    await simulation.run_until(HOUR)
    assert not simulation.check_times
    pauses.set_pause_end(harness.db, "me", None)

    simulation.start_clock(math.inf)
    expiry = await ana.wait_for_message()
    assert expiry.text == "ci has ended: its time (1 day) is up, and its condition was not met."
    outputs.append("done")  # as if during a sleep that outlasts the watcher
    ana.tap_button(expiry, "Watch again")
    assert (await ana.wait_for_text("ended)")).text == "ci (watcher ended)\n\nCI has finished."
    await harness.wait_until_idle()
    assert len(ana.messages) == 3
    assert not watchers.list_watchers(harness.db)
    assert not harness.model.requests
