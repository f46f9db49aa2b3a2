"""Scheduled jobs, and the conversations of their runs."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from bridge.domain.cards import Card
from bridge.domain.conversations import Conversation
from config.address import Address
from config.redaction import redact_secrets
from stores.database import Database
from stores.inbox import IS_UNFINISHED
from stores.row_filter import ALL_ROWS, RowFilter

JobKind = Literal["reminder", "prompt", "briefing", "sweep", "review"]
# At an unanswered card, a run waits until its job's next run, or delivers without the call.
CardPolicy = Literal["wait", "deliver"]
MAX_TITLE_CHARACTERS = 60
MAX_TIMESTAMP = 253_402_200_000  # 30 December 9999: a valid `datetime` in every time zone
_ACTIVE_CONVERSATION_IDS = f"""(SELECT conversation FROM inbox
    WHERE conversation IS NOT NULL AND {IS_UNFINISHED}
    UNION SELECT conversation FROM cards WHERE conversation IS NOT NULL AND NOT handled)"""


@dataclass(frozen=True)
class Job:
    id: int
    owner: str  # the user who created it, who may be a member
    name: str
    kind: JobKind
    text: str  # empty for a built-in wake that uses its default prompt
    address: Address
    session_scope: str  # the chat's session scope when the job was created
    project: Path | None  # None means the chat's default directory
    cron: str | None  # or a calendar interval: see `schedules.recurrence`
    at: float | None  # the fire time of a one-time job, which has no `cron`
    next_run: float | None
    due: float | None  # a past fire time whose run has not started
    is_manual: bool  # the due run was triggered manually
    last_run: float | None  # the start time of the last successful run
    failures: int  # consecutive
    last_result: str  # the beginning of what it last sent; empty if it has sent nothing
    ends_at: float | None  # a repeating job has no fire time after this
    remaining_runs: int | None  # 0 once its last fire time has come, also by `ends_at`
    on_card: CardPolicy | None  # None means its kind's default
    offer: dict[str, Any] | None  # what the button after its last run would grant
    text_updated: float | None  # when `text` was last set

    @property
    def is_built_in(self) -> bool:
        return self.kind in ("briefing", "sweep", "review")

    @property
    def is_paused(self) -> bool:
        return self.next_run is None and (self.due is None or self.is_manual)

    @property
    def skips_unanswered_cards(self) -> bool:
        return self.on_card == "deliver" if self.on_card else self.is_built_in

    @property
    def has_no_later_run(self) -> bool:
        """Whether a due run is its last."""
        return bool(self.at) or self.remaining_runs == 0

    @property
    def title(self) -> str:
        """Its name in messages, which never show a generated one."""
        if is_generated_name(self.name):
            line = " ".join(redact_secrets(str(self.text)).split()) or "A reminder"
            is_short = len(line) <= MAX_TITLE_CHARACTERS
            return line if is_short else f"{line[: MAX_TITLE_CHARACTERS - 1]}…"
        return self.name.replace("-", " ").capitalize() if self.is_built_in else self.name


def build_reminder_name(number: int) -> str:
    return f"reminder-{number:08x}"


def is_generated_name(name: str) -> bool:
    return bool(re.fullmatch(r"reminder-[0-9a-f]{8}", name.lower()))


def add_job(db: Database, **columns: object) -> Job:
    return get_job(db, db.insert_row("jobs", **columns))


def get_job(db: Database, job_id: int) -> Job:
    return db.fetch_by_id(Job, "jobs", job_id)


def find_job(db: Database, job_id: int) -> Job | None:
    return db.fetch_one(Job, "SELECT * FROM jobs WHERE id = ?", job_id)


def find_job_by_name(db: Database, owner: str, name: str) -> Job | None:
    return db.fetch_one(Job, "SELECT * FROM jobs WHERE owner = ? AND name = ?", owner, name)


def find_job_by_run(db: Database, conversation_id: int) -> Job | None:
    sql = "SELECT * FROM jobs WHERE id = (SELECT job FROM runs WHERE conversation = ?)"
    return db.fetch_one(Job, sql, conversation_id)


def has_current_prompt(db: Database, conversation_id: int) -> bool:
    """Return whether the conversation is a run of a job that has not been reworded since."""
    sql = "SELECT 1 FROM runs WHERE conversation = ? AND job AND NOT has_outdated_prompt"
    return bool(db.fetch_value(sql, conversation_id))


def list_jobs(db: Database, owner: str | None = None) -> list[Job]:
    return list(iterate_jobs(db, owner))


def iterate_jobs(
    db: Database, owner: str | None = None, row_filter: RowFilter = ALL_ROWS
) -> Iterator[Job]:
    """Yield the jobs of `owner`, or all jobs, ordered by `next_run` with paused jobs last."""
    condition, arguments = row_filter.condition
    sql = f"""SELECT * FROM jobs WHERE owner = coalesce(?, owner) AND {condition}
              ORDER BY next_run NULLS LAST, id"""
    return db.iterate_rows(Job, sql, owner, *arguments)


def count_jobs(db: Database, owner: str) -> int:
    return int(db.fetch_value("SELECT count(*) FROM jobs WHERE owner = ?", owner))


def update_job(db: Database, job_id: int, **columns: object) -> None:
    db.update_row("jobs", job_id, **columns)


def delete_job(db: Database, job_id: int) -> None:
    db.execute_write("DELETE FROM jobs WHERE id = ?", job_id)


def get_next_fire_times(db: Database, limit: int) -> dict[int, float]:
    """Map job ids to the earliest `limit` fire times.

    Values that are not timestamps are omitted: SQLite sorts text after every number.
    """
    sql = "SELECT id, next_run FROM jobs WHERE next_run BETWEEN 1 AND ? ORDER BY next_run LIMIT ?"
    return dict(db.connection.execute(sql, [MAX_TIMESTAMP, limit]))


def list_due_job_ids(db: Database, channels: Collection[str]) -> list[int]:
    """Return the ids of the due jobs in `channels`, with those that are never deferred first."""
    return db.fetch_column(
        """SELECT id FROM jobs WHERE due IS NOT NULL
           AND substr(address, 1, instr(address, ':') - 1) IN (SELECT value FROM json_each(?))
           ORDER BY kind IN ('reminder', 'briefing') OR is_manual DESC, due""",
        list(channels),
    )


def add_run(db: Database, job_id: int | None, conversation_id: int) -> None:
    db.insert_row("runs", job=job_id, conversation=conversation_id)


def find_active_run(db: Database, job_id: int) -> int | None:
    sql = (
        f"SELECT conversation FROM runs WHERE job = ? AND conversation IN "
        f"{_ACTIVE_CONVERSATION_IDS} ORDER BY conversation DESC"
    )
    conversation_id: int | None = db.fetch_value(sql, job_id)
    return conversation_id


def list_waiting_runs(db: Database, cutoff: float) -> list[int]:
    """Return the wakes that have an open card for a call, posted before `cutoff`."""
    sql = """SELECT DISTINCT conversation FROM cards WHERE NOT handled AND state = 'open'
             AND tool != '' AND created <= ?
             AND (SELECT kind FROM conversations WHERE id = cards.conversation) = 'wake'"""
    return db.fetch_column(sql, cutoff)


def list_temporary_approvals(db: Database, conversation_id: int) -> list[Card]:
    """Return the run's approved cards that left no permanent grant."""
    sql = """SELECT * FROM cards WHERE conversation = ? AND state = 'approved'
             AND choice IN ('yes', 'hours') ORDER BY id"""
    return db.fetch_all(Card, sql, conversation_id)


def list_skipped_calls(db: Database, conversation_id: int) -> list[object]:
    sql = "SELECT skipped_calls FROM runs WHERE conversation = ?"
    return list(json.loads(db.fetch_value(sql, conversation_id) or "[]"))


def set_skipped_calls(db: Database, conversation_id: int, calls: Sequence[object]) -> None:
    sql = "UPDATE runs SET skipped_calls = ? WHERE conversation = ?"
    db.execute_write(sql, calls, conversation_id)


def delete_runs_before(db: Database, cutoff: float) -> list[Conversation]:
    with db.open_transaction():
        return db.fetch_all(
            Conversation,
            f"""DELETE FROM conversations WHERE id IN (SELECT conversation FROM runs)
                AND active < ? AND id NOT IN {_ACTIVE_CONVERSATION_IDS}
                AND id NOT IN (SELECT conversation FROM polls) RETURNING *""",
            cutoff,
        )


def pause_job(db: Database, job: Job) -> None:
    update_job(db, job.id, next_run=None, due=None, is_manual=False)
