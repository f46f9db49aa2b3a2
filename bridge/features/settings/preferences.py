"""The preferences that /settings can change. None of them may widen access."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from bridge import clock
from bridge.core import quiet_hours
from bridge.core.commands import Request
from bridge.features.chat import model_commands
from bridge.features.media import text_to_speech
from bridge.features.wakes import job_editing
from config.errors import UserError
from stores import conversations, jobs
from stores.jobs import Job

COMMON_ZONES = (
    *("America/Los_Angeles", "America/Denver", "America/Chicago", "America/Mexico_City"),
    *("America/New_York", "America/Sao_Paulo", "UTC", "Europe/London", "Europe/Berlin"),
    *("Africa/Lagos", "Europe/Athens", "Africa/Johannesburg", "Europe/Moscow", "Asia/Dubai"),
    *("Asia/Kolkata", "Asia/Jakarta", "Asia/Shanghai", "Asia/Tokyo", "Australia/Sydney"),
    "Pacific/Auckland",
)
BRIEFING_TIMES = ("06:00", "06:30", "07:00", "07:30", "08:00", "08:30", "09:00", "10:00")
QUIET_HOURS_CHOICES = (
    "21:00-06:00",
    quiet_hours.DEFAULT_HOURS,
    "23:00-08:00",
    quiet_hours.DISABLED,
)


@dataclass(frozen=True)
class Preference:
    name: str
    label: str
    description: str
    get_value: Callable[[Request], str]
    list_choices: Callable[[Request], list[str]]
    set_value: Callable[[Request, str], object]  # raises UserError for an invalid value
    format_choice: Callable[[str], str] = str


def list_preferences(request: Request) -> list[Preference]:
    """Omit the briefing in a group, whose readers may not see a user's own schedules."""
    return [
        each for each in _PREFERENCES if each.name != "briefing" or request.chat_access == "direct"
    ]


def _format_switch(is_enabled: bool) -> str:
    return "on" if is_enabled else "off"


def _parse_switch(value: str) -> bool:
    if value.lower() not in ("on", "off"):
        raise UserError("Choose on or off.")
    return value.lower() == "on"


def _set_voice(request: Request, value: str) -> None:
    if is_enabled := _parse_switch(value):
        text_to_speech.check_setup(request.bridge.settings)
    conversations.update_conversation(request.db, request.conversation.id, voice=is_enabled)


def _set_mirror(request: Request, value: str) -> None:
    is_enabled = _parse_switch(value)
    conversations.update_conversation(request.db, request.conversation.id, mirror=is_enabled)


def _set_time_zone(request: Request, value: str) -> None:
    if value not in COMMON_ZONES:
        raise UserError("For a zone that has no button, send /timezone with its name or your city.")
    job_editing.set_time_zone(request.db, request.user.user_name, value)


def _format_zone(name: str) -> str:
    return f"{name.rpartition('/')[2].replace('_', ' ')} {datetime.now(ZoneInfo(name)):%R}"


def _describe_quiet_hours(request: Request) -> str:
    hours = quiet_hours.get_quiet_hours(request.db, request.user.user_name)
    return str(hours or quiet_hours.DISABLED)


def _set_quiet_hours(request: Request, value: str) -> None:
    hours = quiet_hours.parse_quiet_hours(value)
    quiet_hours.set_quiet_hours(request.db, request.user.user_name, hours)


def _get_briefing(request: Request) -> Job:
    job_editing.ensure_built_in_jobs(request.db)
    return job_editing.get_job_by_name(request.db, request.user.user_name, "briefing")


def _describe_briefing(request: Request) -> str:
    job = _get_briefing(request)
    return "off" if job.is_paused else job_editing.describe_schedule(request.db, job)


def _set_briefing(request: Request, value: str) -> None:
    job = _get_briefing(request)
    if time_of_day := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", value):
        day_fields = (job.cron or "").split()[-3:]
        days = " ".join(day_fields) if len(day_fields) == 3 else "* * *"
        expression = f"{int(time_of_day[2])} {int(time_of_day[1])} {days}"
        timing = job_editing.parse_timing(request.db, job.owner, expression, None)
        job_editing.update_job(request.db, job, None, timing)
    elif value.lower() == "on":
        job_editing.resume_job(request.db, job)
    elif value.lower() == "off":
        jobs.pause_job(request.db, job)
    else:
        raise UserError("Choose on, off, or a time of day such as 07:30.")


_PREFERENCES = (
    Preference(
        "model",
        "Model",
        "It applies from the next message on.",
        lambda request: request.conversation.model or model_commands.DEFAULT_CHOICE,
        model_commands.list_model_names,
        model_commands.set_model,
    ),
    Preference(
        "effort",
        "Effort",
        "How hard Claude thinks, from the next message on.",
        lambda request: request.conversation.effort or model_commands.DEFAULT_CHOICE,
        lambda _: model_commands.EFFORT_LEVELS,
        model_commands.set_effort,
    ),
    Preference(
        "voice",
        "Voice",
        "Speak the answers too.",
        lambda request: _format_switch(request.conversation.voice),
        lambda _: ["on", "off"],
        _set_voice,
    ),
    Preference(
        "mirror",
        "Mirror",
        "Show the end of the tools' output in the progress message.",
        lambda request: _format_switch(request.conversation.mirror),
        lambda _: ["on", "off"],
        _set_mirror,
    ),
    Preference(
        "timezone",
        "Time zone",
        "For another zone, send /timezone with your city.",
        lambda request: str(clock.get_user_zone(request.db, request.user.user_name)),
        lambda _: list(COMMON_ZONES),
        _set_time_zone,
        _format_zone,
    ),
    Preference(
        "quiet",
        "Quiet hours",
        "Wakes and watchers arrive without sound. For other hours, send /settings quiet 23:30-6.",
        _describe_quiet_hours,
        lambda _: list(QUIET_HOURS_CHOICES),
        _set_quiet_hours,
    ),
    Preference(
        "briefing",
        "Briefing",
        "For another time, send /settings briefing 06:45.",
        _describe_briefing,
        lambda _: [*BRIEFING_TIMES, "on", "off"],
        _set_briefing,
    ),
)
