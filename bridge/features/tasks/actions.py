"""The Merge, Discard and Restore buttons. A tap is stored, and `service` carries it out."""

from functools import partial
from typing import Literal, TypedDict, cast

import anyio

from adapters.contract import Button
from bridge import clock
from bridge.core import dispatcher, turn_results
from bridge.core.cards import card_lifecycle
from bridge.core.commands import Request, declare_command
from bridge.core.runtime import Bridge
from bridge.features.projects import worktrees
from bridge.features.tasks import checkout, lifecycle, merging, reports, wording
from bridge.git import replace_undecodable
from bridge.markup import join_markdown, wrap_untrusted
from config.errors import UserError
from stores import audit, cards, tasks
from stores.database import Database
from stores.tasks import Task

MAX_CONFLICT_NAMES = 100  # in Claude's prompt
CONFLICT_PROMPT = (
    "The owner tapped Merge, but this branch conflicts with {target}, so nothing was merged. "
    "Run `git merge {target}` here, resolve the conflicts so that both sides' intent is kept, "
    "run the tests, and commit. Then say again what the whole task changes, and how you resolved "
    "them. The files:\n"
)
CONFLICT_KIND = turn_results.PromptKind("task conflict")


class MergeOperation(TypedDict):
    kind: Literal["merge"]
    commit: str
    actor: str
    has_started_checkout: bool


def get_shown_task(request: Request) -> Task:
    """Return the task of a button whose argument is `ID COMMIT`, if its card is still current."""
    task = lifecycle.get_requested_task(request)
    check_commit(task, request.argument.partition(" ")[2])
    return task


def check_commit(task: Task, commit_prefix: str) -> None:
    _require_no_operation(task)
    if task.state != "open":
        state = "pushed" if task.state == "published" else task.state
        raise UserError(f"That task is already {state}.")
    is_complete = len(commit_prefix) >= reports.COMMIT_PREFIX_LENGTH
    if not (is_complete and task.card_commit.startswith(commit_prefix)):
        raise UserError("That card is out of date. /tasks shows the current one.")


def _require_no_operation(task: Task) -> None:
    if task.operation:
        raise UserError(f"That task's {task.operation['kind']} is already under way.")


def withdraw_cards(db: Database, task: Task, actor: str) -> None:
    """Withdraw the task's confirmation cards. Those for Claude's calls stay."""
    for card in cards.list_open_cards(db, task.conversation):
        if "commit" in card.data and not card.call_id:
            card_lifecycle.withdraw_card(db, card, actor, "Not pushed")


@declare_command("taskmerge", None)
def approve_merge(request: Request) -> None:
    task = get_shown_task(request)
    operation = MergeOperation(
        kind="merge", commit=task.card_commit, actor=request.actor, has_started_checkout=False
    )
    tasks.update_task(request.db, task.id, operation=operation)
    request.acknowledgement = "Merging…"


async def run_merge(bridge: Bridge, task: Task) -> None:
    db, operation = bridge.db, cast(MergeOperation, task.operation)
    commit, target = operation["commit"], task.target_branch
    subject = lifecycle.get_subject(lifecycle.get_conversation(db, task))

    async def record_checkout() -> None:
        started = operation | {"has_started_checkout": True}
        await bridge.commit_with_retry(partial(tasks.update_task, db, task.id, operation=started))
        await anyio.to_thread.run_sync(db.sync_to_disk)

    try:
        merge = await merging.merge_commit(
            *(task.project, commit, target, f"Merge {task.branch}: {subject}", record_checkout),
            is_resumed=operation["has_started_checkout"],
        )
    except merging.ConflictError as conflict:
        await bridge.commit_with_retry(partial(_return_conflict, db, task, conflict.names))
        return
    except checkout.UncommittedWorkError as error:
        text = (
            t"Not merged, since that would overwrite uncommitted work in {error.directory:code}: "
            t"{wording.format_names(error.names)}. Commit, stash or move it, and tap Merge again."
        )
        await bridge.commit_with_retry(partial(lifecycle.end_operation, db, task, text))
        return

    def record_merge() -> None:
        detail = f"{commit} into {target}, now at {merge.commit}"
        audit.record_event(db, "merged", operation["actor"], task.conversation, None, detail)
        withdraw_cards(db, task, operation["actor"])
        lifecycle.end_task(db, task, "merged")
        updated = t" {merge.checkout:code} has the changes." if merge.checkout else t""
        lines = [
            t"✅ Merged {commit[:8]:code} into {target:code}.{updated}",
            worktrees.describe_filters(merge.filters) if merge.filters else "",
        ]
        lifecycle.end_operation(db, task, join_markdown("\n", lines))

    await bridge.commit_with_retry(record_merge)


def _return_conflict(db: Database, task: Task, names: list[str]) -> None:
    listed = wrap_untrusted("git", "\n".join(map(replace_undecodable, names[:MAX_CONFLICT_NAMES])))
    prompt = CONFLICT_PROMPT.format(target=task.target_branch) + listed
    conversation = lifecycle.get_conversation(db, task)
    turn_results.enqueue_bridge_prompt(db, conversation, CONFLICT_KIND.name, prompt)
    lifecycle.retire_card(db, task)
    tasks.update_task(db, task.id, card_commit="", card_digest="")
    location = t" in {wording.format_names(names)}" if names else t""
    text = (
        t"Not merged: it conflicts with {task.target_branch:code}{location}. "
        t"Claude is resolving that, and a new card follows."
    )
    lifecycle.end_operation(db, task, text)


@declare_command("taskdiscard", None)
def discard_task(request: Request) -> None:
    db, task = request.db, lifecycle.get_requested_task(request)
    _require_no_operation(task)
    if task.state in lifecycle.ENDED_STATES:
        raise UserError(f"That task is already {task.state}.")
    dispatcher.stop_conversation(request.bridge, task.conversation, request.actor)
    request.bridge.pool.evict_process(task.conversation)
    withdraw_cards(db, task, request.actor)
    reports.send_pending_answer(db, task, silent=True)
    lifecycle.end_task(db, task, "discarded")
    tasks.update_task(db, task.id, needs_report=False)
    audit.record_event(db, "discarded", request.actor, task.conversation, None, task.branch)
    deadline = tasks.get_task(db, task.id).next_check or 0
    until = clock.format_time(db, request.user.user_name, deadline)
    remainder = t" Its pull request stays open." if task.pull_request_url else t""
    text = t"Discarded. You can undo that until {until}.{remainder}"
    lifecycle.send_message(db, task, text, [[Button("Undo", f"/taskshow {task.id}")]])


@declare_command("taskshow", None)
def show_card(request: Request) -> None:
    """Send the task's card again, which also undoes a Discard."""
    db, task = request.db, lifecycle.get_requested_task(request)
    if task.state not in ("open", "discarded"):
        raise UserError(f"That task has no card: {lifecycle.describe_status(db, task)}.")
    if task.needs_report or task.operation:
        raise UserError("That task is at work, and its card follows.")
    reports.reopen_task(db, task)
