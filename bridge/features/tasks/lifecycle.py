"""A task's status and messages, and the transitions that several modules make."""

import time
from pathlib import Path
from string.templatelib import Template

from adapters.contract import Buttons
from bridge.core import access, turn_results
from bridge.core.commands import Request, parse_id
from bridge.core.outbound import OUTGOING_ADAPTER, enqueue_message
from bridge.core.runtime import Bridge
from bridge.core.work_snapshot import get_conversation_status
from bridge.domain.conversations import Conversation
from bridge.features.projects import worktrees
from bridge.markup import to_markdown
from config.errors import UserError
from stores import conversation_locks, conversations, outbox, tasks
from stores.database import Database
from stores.tasks import Task, TaskState

RETENTION_SECONDS = 7 * 86400
ENDED_STATES = ("merged", "closed", "discarded")
_LABELS_BY_STATE = {
    "published": "pull request open",
    "closed": "pull request closed",
    "merged": "merged",
    "discarded": "discarded",
    "failed": "did not start",
}
_LABELS_BY_STATUS = {
    "waiting_for_card": "waiting for a card",
    "running": "working",
    "queued": "working",
    "held": "waiting for Claude",
}


def get_conversation(db: Database, task: Task) -> Conversation:
    return conversations.get_conversation(db, task.conversation)


def get_root(bridge: Bridge, task: Task) -> Path:
    if not (root := worktrees.find_root(bridge.home, task.directory)):
        raise UserError(f"{task.directory} is not one of my worktrees.")
    return root


def get_subject(conversation: Conversation) -> str:
    """Return the title without the task's number."""
    return conversation.title.partition(": ")[2] or conversation.title


def describe_status(db: Database, task: Task) -> str:
    if task.state == "creating":
        card = tasks.find_start_card(db, task)
        return "waiting for a card" if card and card.state == "open" else "starting"
    if task.operation:
        return "merging" if task.operation["kind"] == "merge" else "pushing"
    if label := _LABELS_BY_STATUS.get(get_conversation_status(db, task.conversation)):
        return label
    if task.state != "open":
        return _LABELS_BY_STATE[task.state]
    return "working" if task.needs_report else "ready" if task.card_commit else "no changes"


def has_watched_pull_request(task: Task) -> bool:
    return bool(task.pull_request_url) and task.state in ("open", "published")


def is_busy(bridge: Bridge, task: Task) -> bool:
    process = bridge.pool.processes.get(task.conversation)  # it reports background work unprompted
    is_in_turn = task.conversation in bridge.turns or bool(process and process.is_in_turn)
    return is_in_turn or conversation_locks.is_in_use(bridge.db, task.conversation)


def get_requested_task(request: Request) -> Task:
    """Return the task whose id begins a button's argument, if this chat may act on it."""
    number = request.argument.partition(" ")[0]
    task = tasks.find_task(request.db, parse_id(number))
    return require_access(request, task)


def require_access(request: Request, task: Task | None) -> Task:
    """Return `task`. Raise UserError unless the request's chat may act on its worktree."""
    conversation = task and get_conversation(request.db, task)
    if not (task and conversation and request.conversation.can_manage(conversation)):
        raise UserError("There is no such task here. /tasks lists them.")
    if not access.is_trusted(request.db, request.bridge.settings, conversation):
        raise UserError(f"{task.project} is no longer a project. Add it with /project_add.")
    if not task.has_worktree or task.state == "creating":
        raise UserError(f"That task has no worktree. Its branch was {task.branch}.")
    return task


def send_message(
    db: Database,
    task: Task,
    text: Template | str,
    buttons: Buttons = (),
    *,
    silent: bool = False,
    from_claude: bool = False,
    is_unprompted: bool = False,
) -> None:
    """Send a message that a swipe-reply answers."""
    conversation = get_conversation(db, task)
    enqueue_message(
        db,
        conversation.address,
        turn_results.format_heading(db, conversation) + to_markdown(text),
        buttons=buttons,
        silent=silent,
        from_claude=from_claude,
        conversation=conversation.id,
        unprompted_for=conversation.owner if is_unprompted else None,
    )


def retire_card(db: Database, task: Task) -> None:
    """Remove the buttons of the task's latest card."""
    message = outbox.find_message(db, tasks.get_task(db, task.id).card_message or 0)
    if message and (text := OUTGOING_ADAPTER.validate_python(message.content).text):
        columns = {"replaces": message.id, "conversation": task.conversation}
        enqueue_message(db, message.address, text, silent=True, from_claude=True, **columns)  # type: ignore[arg-type]
    tasks.update_task(db, task.id, card_message=None)


def end_task(db: Database, task: Task, state: TaskState) -> None:
    """Start the week after which its worktree is removed."""
    retire_card(db, task)
    next_check = time.time() + RETENTION_SECONDS
    cleared = {"card_commit": "", "is_retained": False}
    tasks.update_task(db, task.id, state=state, next_check=next_check, **cleared)


def end_operation(db: Database, task: Task, text: Template | str) -> None:
    tasks.update_task(db, task.id, operation={})
    send_message(db, task, text)
