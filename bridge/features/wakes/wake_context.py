"""Collects the context of a built-in wake, so that Claude needs no approval to read it."""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta

import anyio

from bridge import clock
from bridge.claude import providers
from bridge.concurrency import iterate_in_batches
from bridge.core.context_sections import (
    MAX_SECTION_LINES,
    ContextQuery,
    ContextSection,
    ContextSource,
)
from bridge.core.runtime import Bridge
from bridge.features.wakes import job_editing, validation
from stores import cards, conversations, jobs
from stores.database import Database
from stores.jobs import Job

DAY_SECONDS = 86400
MAX_LOOKBACK_DAYS = 31
UPCOMING_DAYS = 7
MAX_LAST_RESULT_CHARACTERS = 4000


async def collect_context(bridge: Bridge, job: Job) -> list[ContextSection]:
    if not job.is_built_in:
        return []
    query = _build_query(bridge, job)
    sections = list(_build_wake_sections(bridge.db, job, query))
    if job.kind == "briefing":
        sections += await _build_schedule_sections(bridge.db, query)
    for source in bridge.registry.get_all(ContextSource):
        if job.kind in source.kinds:
            await anyio.lowlevel.checkpoint()
            sections += await source.collect_sections(bridge, query)
    return sorted((each for each in sections if each.lines), key=lambda each: each.position)


def _build_query(bridge: Bridge, job: Job) -> ContextQuery:
    now = time.time()
    since = now - (7 if job.kind == "review" else 1) * DAY_SECONDS
    if job.last_run and job.last_run <= now:  # false after a backward clock step
        since = max(job.last_run, now - MAX_LOOKBACK_DAYS * DAY_SECONDS)
    today = clock.get_local_time(bridge.db, job.owner).date()
    other_providers = _list_other_providers(bridge, job)
    return ContextQuery(
        kind=job.kind,
        title=job.title,
        owner=job.owner,
        directory=job_editing.get_job_directory(bridge.settings, job),
        since=since,
        today=today,
        last_upcoming_day=today + timedelta(days=UPCOMING_DAYS),
        excluded_providers=other_providers,
        excluded_conversations=conversations.list_ids_by_model(bridge.db, other_providers),
    )


def _list_other_providers(bridge: Bridge, job: Job) -> set[str]:
    """Return the providers that the job's chat does not use.

    Their text was kept from every other service, so a wake must not send it to one.
    """
    chat = conversations.find_current_conversation(bridge.db, job.address, job.session_scope)
    return providers.list_known_providers(bridge.db, bridge.settings) - {chat and chat.model}


def _build_wake_sections(db: Database, job: Job, query: ContextQuery) -> Iterator[ContextSection]:
    if job.kind != "review":
        yield _build_card_section(db, query)
    yield ContextSection(
        f"what the last {job.title.lower()} said",
        90,
        [job.last_result] if job.last_result else [],
        is_activity=False,
        max_line_characters=MAX_LAST_RESULT_CHARACTERS,
    )


def _build_card_section(db: Database, query: ContextQuery) -> ContextSection:
    lines = [
        f"{card.summary} (since {clock.format_time(db, query.owner, card.created)})"
        for card in cards.list_open_cards(db)
        if card.owner == query.owner
        and card.kind != "missed"
        and card.conversation not in query.excluded_conversations
    ]
    return ContextSection("cards that wait for the owner", 20, lines)


async def _build_schedule_sections(db: Database, query: ContextQuery) -> list[ContextSection]:
    zone = clock.get_user_zone(db, query.owner)
    today_lines: list[str] = []
    upcoming_lines: list[str] = []
    failed_lines: list[str] = []
    has_one_time_job_tomorrow = False
    async for job in iterate_in_batches(jobs.iterate_jobs(db, query.owner)):  # by `next_run`
        if job.is_built_in or len(today_lines) + len(upcoming_lines) > 2 * MAX_SECTION_LINES:
            continue
        if validation.find_error(job):
            continue
        if job.is_paused and job.failures:
            failed_lines.append(job.text)
        if not job.next_run:
            continue
        fire_time = datetime.fromtimestamp(job.next_run, zone)
        if fire_time.date() > query.last_upcoming_day:
            continue
        kind = job.kind if job.at else f"recurring {job.kind}"
        line = f"{fire_time:%a %d %b, %R} {kind}: {job.text}"
        (today_lines if fire_time.date() <= query.today else upcoming_lines).append(line)
        if job.at and fire_time.date() == query.today + timedelta(days=1):
            has_one_time_job_tomorrow = True
    return [
        ContextSection("schedules today", 10, today_lines),
        ContextSection("schedules paused after failures", 22, failed_lines, is_activity=False),
        ContextSection(
            "schedules in the next days", 30, upcoming_lines, is_activity=has_one_time_job_tomorrow
        ),
    ]
