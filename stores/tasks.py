"""Tasks. Each has a conversation, a branch and a worktree. Its texts are in the journal."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from bridge.domain.cards import Card
from stores.database import Database

# `published` has an open pull request, and `closed` one that was closed without a merge.
TaskState = Literal["creating", "open", "published", "merged", "closed", "discarded", "failed"]


@dataclass(frozen=True)
class Task:
    id: int
    conversation: int
    project: Path
    directory: Path  # the project's directory in the worktree
    branch: str
    target_branch: str  # the default branch when the worktree was created
    state: TaskState
    has_worktree: bool
    start_card: int | None  # the card that must be decided before the first turn
    needs_report: bool  # a turn has started since the last card
    answer_entry: int | None  # the journal entry of Claude's latest answer
    is_answer_pending: bool  # that answer has not been sent
    test_command: str
    test_run: dict[str, Any]
    card_commit: str  # the commit that the latest card shows
    card_digest: str  # identifies all that it shows besides the answer
    card_message: int | None  # its outbox row, while it has buttons
    card_entry: int | None  # the journal entry of its answer
    operation: dict[str, Any]  # an approved merge or push that has not finished
    pushed_commit: str
    pull_request_url: str
    next_check: float | None  # when to poll the pull request, or to remove the worktree
    is_retained: bool  # the owner has been told why the worktree is not removed
    created: float
    watch_state: dict[str, Any]  # what has been reported of its pull request


@dataclass(frozen=True)
class Finding:
    """A pull request's failed checks or comments, for which a Fix it button is unused."""

    id: int
    conversation: int
    failed_commit: str  # empty for comments
    job_urls: list[str]
    text: str


def add_task(
    db: Database, conversation_id: int, project: Path, directory: Path, branch: str
) -> Task:
    location = {"project": project, "directory": directory, "branch": branch}
    task_id = db.insert_row("tasks", conversation=conversation_id, created=time.time(), **location)
    return get_task(db, task_id)


def get_task(db: Database, task_id: int) -> Task:
    return db.fetch_by_id(Task, "tasks", task_id)


def find_task(db: Database, task_id: int) -> Task | None:
    return db.fetch_one(Task, "SELECT * FROM tasks WHERE id = ?", task_id)


def find_task_by_conversation(db: Database, conversation_id: int | None) -> Task | None:
    return db.fetch_one(Task, "SELECT * FROM tasks WHERE conversation = ?", conversation_id)


def update_task(db: Database, task_id: int, **columns: object) -> None:
    db.update_row("tasks", task_id, **columns)


def list_tasks(db: Database) -> list[Task]:
    """Return the tasks that have a worktree or are about to, newest first."""
    sql = "SELECT * FROM tasks WHERE has_worktree OR state = 'creating' ORDER BY id DESC"
    return db.fetch_all(Task, sql)


def list_tasks_since(db: Database, start_time: float) -> list[Task]:
    return db.fetch_all(Task, "SELECT * FROM tasks WHERE created > ? ORDER BY id DESC", start_time)


def find_start_card(db: Database, task: Task) -> Card | None:
    return db.fetch_one(Card, "SELECT * FROM cards WHERE id = ?", task.start_card)


def list_due_tasks(db: Database, now: float) -> list[Task]:
    has_step = "state = 'creating' OR needs_report OR operation != '{}'"
    # The first condition is that of the partial index.
    sql = f"""SELECT * FROM tasks INDEXED BY tasks_due WHERE ({has_step} OR next_check IS NOT NULL)
              AND ({has_step} OR next_check <= ?) ORDER BY id"""
    return db.fetch_all(Task, sql, now)


def get_entry_text(db: Database, entry_id: int | None, conversation_id: int) -> str:
    """Return a journal entry's text, or an empty string if /forget has deleted it."""
    sql = "SELECT text FROM journal WHERE id = ? AND conversation = ?"
    return db.fetch_value(sql, entry_id, conversation_id) or ""


def add_finding(
    db: Database, conversation_id: int, text: str, failed_commit: str, job_urls: list[str]
) -> int:
    columns = {"text": text, "failed_commit": failed_commit, "job_urls": job_urls}
    return db.insert_row("pull_request_findings", conversation=conversation_id, **columns)


def find_finding(db: Database, conversation_id: int, finding_id: int) -> Finding | None:
    sql = "SELECT * FROM pull_request_findings WHERE id = ? AND conversation = ?"
    return db.fetch_one(Finding, sql, finding_id, conversation_id)


def delete_finding(db: Database, finding_id: int) -> None:
    db.execute_write("DELETE FROM pull_request_findings WHERE id = ?", finding_id)


def delete_findings(db: Database, conversation_id: int) -> None:
    db.execute_write("DELETE FROM pull_request_findings WHERE conversation = ?", conversation_id)


def get_last_outbox_id(db: Database) -> int:
    return int(db.fetch_value("SELECT max(id) FROM outbox"))
