"""The commands and tools for a user's time zone, and for a pause of everything."""

import time
from datetime import datetime, timedelta
from string.templatelib import Template
from zoneinfo import ZoneInfo

import anyio
from pydantic import BaseModel, Field

from adapters.contract import Button, Buttons
from bridge import clock, time_zones
from bridge.core.commands import Request, declare_command
from bridge.core.outbound import enqueue_message
from bridge.core.tools import Caller, declare_tool
from bridge.features.wakes import job_editing, pauses, reminders, validation
from config.errors import UserError
from stores import jobs
from stores.database import Database

MAX_PAUSE_DAYS = 366
PAUSE_DAYS = {"Until tomorrow": 1, "For a week": 7}  # by button label
RESUME_BUTTON = Button("Resume now", "/pause off")


class Location(BaseModel):
    location: str = Field(description="A city or an IANA zone.")


class PauseEnd(BaseModel):
    until: str = Field(description='The local ISO date or time at which they resume. "off": now.')


@declare_command("timezone", "Schedules", "[ZONE]", audience="anyone")
async def show_or_set_time_zone(request: Request) -> None:
    """Show or set your time zone."""
    db, owner = request.db, request.user.user_name
    if not request.argument:
        hint = t" To change it: /timezone Europe/Berlin"
        request.reply_in_place(_format_current_zone(db, owner, "") + hint)
        return
    matches = await anyio.to_thread.run_sync(time_zones.find_zones, request.argument)
    if len(matches) > 1:
        rows = [[Button(_format_zone(match), f"/timezone {match.name}")] for match in matches]
        request.send_reply("That can mean several time zones. Which is yours?", rows)
        return
    request.reply_in_place(
        _change_zone(db, owner, matches[0], is_direct=request.chat_access == "direct")
    )


@declare_tool("set_time_zone", guests=True)
async def set_time_zone(caller: Caller, arguments: Location) -> str:
    """Change the user's time zone, as when they say that they are now in another city."""
    db, chat = caller.bridge.db, caller.conversation
    _require_chat(caller)
    matches = await anyio.to_thread.run_sync(time_zones.find_zones, arguments.location)
    if len(matches) > 1:
        raise UserError(f"That can mean: {'; '.join(map(str, matches))}. Give one zone.")
    old_name = str(clock.get_user_zone(db, caller.owner))
    is_direct = chat.session_scope == f"owner:{caller.owner}"
    with db.open_transaction():
        line = _change_zone(db, caller.owner, matches[0], is_direct=is_direct)
        undo = [[Button(f"Back to {old_name}", f"/timezone {old_name}")]]
        can_undo = is_direct and old_name != matches[0].name
        enqueue_message(db, chat.address, line, buttons=undo if can_undo else (), silent=True)
    now = clock.get_local_time(db, caller.owner)
    return f"It is {now:%A %F %R} in {matches[0]}. They see that. One-offs keep their moment."


def _change_zone(
    db: Database, owner: str, match: time_zones.ZoneMatch, *, is_direct: bool
) -> Template:
    job_editing.set_time_zone(db, owner, match.name)
    line = _format_current_zone(db, owner, match.location)
    briefing = jobs.find_job_by_name(db, owner, "briefing") if is_direct else None
    if briefing and briefing.next_run and not validation.find_error(briefing):
        phrase = clock.format_time_phrase(db, owner, max(briefing.next_run, time.time()))
        line += t" Your next briefing is {phrase}."
    return line


def _format_current_zone(db: Database, owner: str, location: str) -> Template:
    now = clock.get_local_time(db, owner)
    zone_label = f"{now.tzinfo} ({location})" if location else str(now.tzinfo)
    return t"Your time zone is {zone_label}, where it is {now:%R}."


def _format_zone(match: time_zones.ZoneMatch) -> str:
    return f"{match.location or match.name}: {datetime.now(ZoneInfo(match.name)):%R}"


@declare_command("pause", "Schedules", "[DATE|off]", audience="anyone")
def show_or_set_pause(request: Request) -> None:
    """Pause all your schedules and watchers until a date."""
    if request.argument:
        _change_pause(request.db, request.user.user_name, request.argument)
    request.reply_in_place(*_describe_pause(request.db, request.user.user_name))


@declare_tool("pause_schedules", guests=True)
async def pause_schedules(caller: Caller, arguments: PauseEnd) -> str:
    """Pause all the user's repeating schedules, briefings and watchers, as for a holiday."""
    db = caller.bridge.db
    _require_chat(caller)
    with db.open_transaction():
        _change_pause(db, caller.owner, arguments.until)
        text, buttons = _describe_pause(db, caller.owner)
        enqueue_message(db, caller.conversation.address, text, buttons=buttons, silent=True)
    return "Done. They see that, so answer in a word."


def _change_pause(db: Database, owner: str, until: str) -> None:
    end = None
    if until.strip().lower() != "off":
        end = job_editing.parse_future_time(db, owner, until)
        if end > time.time() + MAX_PAUSE_DAYS * 86400:
            raise UserError(f"A pause can last {MAX_PAUSE_DAYS} days.")
    job_editing.set_pause_end(db, owner, end)


def _describe_pause(db: Database, owner: str) -> tuple[Template, Buttons]:
    if end := pauses.get_pause_end(db, owner):
        return format_pause(db, owner, end), [[RESUME_BUTTON]]
    today = clock.get_local_time(db, owner).date()
    dates = {label: today + timedelta(days=days) for label, days in PAUSE_DAYS.items()}
    buttons = [Button(label, f"/pause {date}") for label, date in dates.items()]
    example = str(max(dates.values()))
    return t"Your schedules are running. To pause them all: /pause {example}", [buttons]


def format_pause(db: Database, owner: str, end: float) -> Template:
    return (
        t"Your repeating schedules and watchers are paused until "
        t"{reminders.format_linked_time(db, owner, end)}. What you set for one time still comes."
    )


def _require_chat(caller: Caller) -> None:
    """Refuse an unattended run, which has third-party text and nobody who asked."""
    if caller.conversation.is_unattended:
        raise UserError("An unattended run cannot change that.")
