"""A month of briefings on the real claude, with outages, a holiday, travel and restarts."""

import json
import sys
import time
from datetime import UTC, date, datetime, timedelta
from importlib import import_module
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from freezegun import freeze_time

from bridge import app, clock
from bridge.core.router import Router
from bridge.core.unattended_output import SILENCE_MARKER
from bridge.features.wakes import job_editing, job_grants
from bridge.features.wakes.card_timeouts import CARD_TIMEOUT_SECONDS
from bridge.features.wakes.needs import Need
from bridge.features.wakes.runs import EMPTY_BRIEFING_TEXT
from stores import cards, jobs
from tests.bridge.features.wakes.test_wakes import add_job, get_job
from tests.fakes import server
from tests.fakes.model import ToolCall
from tests.fakes.server import wait_until

CALENDAR_TOOL = "mcp__calendar__list_events"
CALENDAR_DOWN_DAYS, CARD_DAYS, HOLIDAY = (2,), (1, 3), range(13, 20)
BERLIN, TOKYO, LONDON = map(ZoneInfo, ("Europe/Berlin", "Asia/Tokyo", "Europe/London"))


class Simulation:
    """Moves the clock from one fire time to the next, and records when each message arrives."""

    def __init__(self, harness, frozen_clock):
        self.harness, self.db, self._clock = harness, harness.db, frozen_clock
        self.events_file = harness.directory / "events"
        self.arrivals = []
        harness.telegram.on_sent = lambda sent: self.arrivals.append((self.local_time, sent))

    @property
    def local_time(self):
        return clock.get_local_time(self.db, "me")

    def move_clock(self, timestamp):
        self._clock.move_to(datetime.fromtimestamp(max(timestamp, time.time()), UTC))
        self.events_file.write_text(f"Dentist on the {self.local_time.day}")
        if self.local_time.day in CALENDAR_DOWN_DAYS:
            self.events_file.unlink()
        if bridge := self.harness.bridge:
            # In real time, the channel's polls and the scheduler's timeout would do this.
            Router(bridge).record_heartbeat(bridge.channels["telegram"])
            bridge.changed.notify_waiters()

    async def advance_to(self, day, time_of_day, zone=BERLIN):
        end = datetime.fromisoformat(f"2027-03-{day:02}T{time_of_day}").replace(tzinfo=zone)
        while time.time() < end.timestamp():
            if cards.list_open_cards(self.db):
                self.move_clock(time.time() + CARD_TIMEOUT_SECONDS)
                await wait_until(lambda: not cards.list_open_cards(self.db))
            else:
                fire_times = jobs.get_next_fire_times(self.db, 1).values()
                self.move_clock(min(end.timestamp(), time.time() + 12 * 3600, *fire_times))
            await self.wait_until_settled()

    def is_job_settled(self, job):
        """Return whether `job` does nothing more until the clock moves."""
        if job.due or (job.next_run and job.next_run <= time.time()):
            return False
        if not (run_id := jobs.find_active_run(self.db, job.id)):
            return True
        bridge = self.harness.bridge
        return any(
            card.id in bridge.awaited_cards or run_id not in bridge.turns
            for card in cards.list_open_cards(self.db, run_id)
        )

    async def wait_until_settled(self):
        await wait_until(
            lambda: all(map(self.is_job_settled, jobs.list_jobs(self.db))),
            explain=lambda: (self.local_time, jobs.list_jobs(self.db)),
            poll_interval=0.03,
        )
        await self.harness.wait_until_idle()

    def reword_briefing(self, text, granted_needs):
        job = get_job(self.harness, "briefing")
        job_editing.update_job(self.db, job, text, None)
        settings = self.harness.bridge.settings
        job_grants.set_granted_needs(self.db, settings, job, granted_needs, "Ana", None)

    async def stay_offline_until(self, day, time_of_day):
        await self.harness.stop_bridge()
        end = datetime.fromisoformat(f"2027-03-{day:02}T{time_of_day}")
        self.move_clock(end.replace(tzinfo=self.local_time.tzinfo).timestamp())
        await self.harness.start_bridge()
        await self.wait_until_settled()

    async def run_command(self, text):
        self.harness.owner.send_message(text)
        await self.harness.wait_until_idle()
        await self.wait_until_settled()

    def write_briefing(self, request):
        steps = [ToolCall(CALENDAR_TOOL)] if CALENDAR_TOOL in request.tools else []
        if self.local_time.day in CARD_DAYS:
            steps.append(ToolCall("WebFetch", url="https://news.invalid/", prompt="Headlines"))
        if len(request.tool_results) < len(steps):
            return steps[len(request.tool_results)]
        return f"Good morning. {request.tool_results[0] if steps else 'No calendar.'}"


@pytest.fixture
def frozen_clock(harness, default_quiet_hours):
    # Pydantic builds no model with freezegun's date classes, so import those first.
    app.build_registry()
    import_module("adapters.telegram.channel")
    options = {"tick": True, "real_asyncio": True, "ignore": ["_pytest", "pluggy", "aiogram"]}
    with freeze_time("2027-03-01 05:00", **options) as frozen_clock:
        yield frozen_clock


async def test_each_expected_morning_has_one_briefing_and_no_night_rings(harness, frozen_clock):
    month, model = Simulation(harness, frozen_clock), harness.model
    script = Path(server.__file__).with_name("mcp_calendar.py")
    calendar = {"command": sys.executable, "args": ["-S", str(script), str(month.events_file)]}
    servers = {"mcpServers": {"calendar": calendar | {"alwaysLoad": True}}}
    (harness.user_home / ".claude.json").write_text(json.dumps(servers))
    clock.set_user_zone(harness.db, "me", BERLIN.key)
    month.move_clock(time.time())
    await harness.start_bridge(MCP_CONNECT_TIMEOUT_MS="60000")  # 5 s is too short under load
    await wait_until(lambda: get_job(harness, "review"))
    model.add_script("Brief me", *[month.write_briefing] * 3)
    model.add_script("About your earlier WebFetch", "Good morning. Dentist on the 3")  # a restart
    model.add_script("morning briefing", "Good morning.")
    for trigger in ("Most sweeps", "past week"):
        model.add_script(trigger, SILENCE_MARKER)
    model.add_script("Check the backup", "The backup is whole.")
    month.reword_briefing("Brief me", [Need("tool", CALENDAR_TOOL)])
    add_job(harness, "backup", "Check the backup", when={"cron": "0 3 21 * *", "at": None})
    add_job(harness, "bins", "Put the bins out", "reminder", {"cron": "0 20 10 * *", "at": None})

    await month.advance_to(3, "07:57")
    assert cards.list_open_cards(harness.db)
    await month.stay_offline_until(3, "08:02")  # with the briefing's card open
    await month.advance_to(3, "12:00")
    month.reword_briefing("", [])  # from now on, a day with nothing new starts no process
    await month.advance_to(10, "19:00")
    await month.stay_offline_until(10, "23:30")  # the reminder is late, in quiet hours
    await month.advance_to(11, "07:00")
    await month.stay_offline_until(11, "09:30")  # the briefing is late
    await month.advance_to(12, "19:00")
    await month.run_command("/pause 2027-03-20")
    await month.advance_to(14, "12:00")
    await month.run_command("/timezone Asia/Tokyo")
    await month.stay_offline_until(14, "20:30")
    await month.advance_to(24, "18:00", TOKYO)
    await month.run_command("/timezone Europe/Berlin")
    await month.advance_to(26, "08:30")
    await month.run_command("/timezone Europe/London")  # where 07:57 is still to come
    await month.stay_offline_until(26, "07:40")
    await month.advance_to(30, "07:00", LONDON)  # summer time began on the 28th
    await month.run_command("/timezone Europe/Berlin")  # where 07:57 has just passed
    await month.advance_to(31, "23:00")

    briefings = [
        (at, sent.text)
        for at, sent in month.arrivals
        if "Good morning" in sent.text or EMPTY_BRIEFING_TEXT in sent.text
    ]
    expected_days = [date(2027, 3, 1) + timedelta(days=index) for index in range(31)]
    assert [at.date() for at, _ in briefings] == [d for d in expected_days if d.day not in HOLIDAY]
    assert all(7 <= at.hour < 10 for at, _ in briefings)
    # The reminder on the 10th is the only news.
    assert [at.day for at, text in briefings[3:] if EMPTY_BRIEFING_TEXT not in text] == [10]
    for at, text in briefings[:3]:
        is_down = at.day in CALENDAR_DOWN_DAYS
        assert ("No calendar." if is_down else f"Dentist on the {at.day}") in text
    offers = [at.day for at, sent in month.arrivals if "Allow and rerun" in sent.buttons]
    assert offers == list(CARD_DAYS)
    at_night = [sent for at, sent in month.arrivals if not 7 <= at.hour < 22]
    assert [sent.text for sent in at_night if not sent.silent] == []
    assert sum("The backup is whole." in sent.text for sent in at_night) == 1
    assert sum("Put the bins out" in sent.text for sent in at_night) == 1
