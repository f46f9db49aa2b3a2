"""Queries that filter in SQL, so that their time does not grow with what they skip."""

from pathlib import Path

import pytest

from config.address import Address
from stores import browsing, conversations, jobs, journal, projects
from stores.row_filter import RowFilter

ADDRESS = Address.parse("1001")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("DISK", ["Disk is 100% full!", "disk_1 has 1000 files"]),
        ("100% full!", ["Disk is 100% full!"]),
        ("k_", ["disk_1 has 1000 files"]),
        ("ёлка 会议", ["Ёлка [2], 会议"]),
        ("[2]", ["Ёлка [2], 会议"]),
        ("d*k", []),
    ],
)
async def test_a_history_search_ignores_case_and_has_no_wildcards(harness, query, expected):
    chat = conversations.switch_project(harness.db, ADDRESS, "owner:me", "me", harness.project)
    for text in ("Ёлка [2], 会议", "disk_1 has 1000 files", "Disk is 100% full!"):
        journal.add_entry(harness.db, "me", chat, "message", "Ana", text)
    entries = browsing.search_entries(harness.db, "me", query.split(), 10, 0)
    assert [entry.text for entry in entries] == expected


async def test_a_schedule_is_selected_by_its_id_or_its_name_in_any_case(harness):
    columns = {"owner": "me", "kind": "reminder", "address": ADDRESS, "session_scope": "owner:me"}
    first, second = (jobs.add_job(harness.db, name=name, at=1, **columns) for name in ("Ёж", "tea"))
    assert list(jobs.iterate_jobs(harness.db, row_filter=RowFilter(name="ёЖ"))) == [first]
    assert list(jobs.iterate_jobs(harness.db, row_filter=RowFilter(id=second.id))) == [second]


async def test_conversations_below_a_directory_exclude_its_siblings(harness):
    for path in ("/work/task", "/work/task/api", "/work/task-2", "/work"):
        conversations.create_conversation(harness.db, ADDRESS, "owner:me", "me", Path(path))
    chats = projects.list_conversations_below(harness.db, Path("/work/task"))
    assert {str(chat.project) for chat in chats} == {"/work/task", "/work/task/api"}
