"""Finds the schedules that a user may see in a chat."""

from bridge.concurrency import iterate_in_batches
from bridge.core.runtime import Bridge
from bridge.core.tools import get_requesting_user
from bridge.domain.conversations import Conversation
from bridge.features.wakes import listing
from bridge.features.wakes.listing import ListEntry, ScheduleSource
from stores import jobs
from stores.jobs import Job
from stores.row_filter import RowFilter


async def search_visible_entries(
    bridge: Bridge, chat: Conversation, user_name: str, search: str
) -> list[ListEntry]:
    is_visible = listing.build_visibility_check(bridge.db, chat, user_name)
    entries = listing.iterate_entries(bridge.db, bridge.registry.get_all(ScheduleSource))
    return [
        entry
        async for entry in iterate_in_batches(entries)
        if is_visible(entry) and entry.matches_search(search)
    ]


def list_named_entries(bridge: Bridge, chat: Conversation, name: str) -> list[ListEntry]:
    is_visible = listing.build_visibility_check(bridge.db, chat, get_requesting_user(bridge, chat))
    sources = bridge.registry.get_all(ScheduleSource)
    entries = listing.iterate_entries(bridge.db, sources, RowFilter(name=name))
    return list(filter(is_visible, entries))


def find_visible_job(bridge: Bridge, chat: Conversation, name: str) -> Job | None:
    for entry in list_named_entries(bridge, chat, name):
        if entry.source.name == listing.JOB_SOURCE_NAME:
            return jobs.get_job(bridge.db, entry.row.id)
    return None
