"""The /task and /tasks commands, and the tool with which Claude proposes a task."""

import time
from dataclasses import replace
from typing import TypedDict

from pydantic import BaseModel, Field

from adapters.contract import Button, Incoming
from bridge.core import intake
from bridge.core.cards import call_views, card_lifecycle
from bridge.core.commands import Command, CommandResolver, Request, declare_command
from bridge.core.prompt_content import load_messages
from bridge.core.runtime import Bridge
from bridge.core.tools import Caller, declare_tool
from bridge.domain.cards import Card
from bridge.domain.conversations import GROUP
from bridge.features.tasks import creation, lifecycle
from bridge.markup import Markdown, join_markdown
from bridge.project_labels import get_project_label
from config.errors import UserError
from stores import bindings, conversations, inbox, outbox, tasks
from stores.tasks import Task

MAX_LISTED_TASKS = 30
# These apply to a task in a swipe-reply to one of its messages, or on that message's button.
_TARGETED_COMMANDS = ("stop", "diff", "shot")


class ProposalArguments(BaseModel):
    text: str = Field(
        min_length=1,
        max_length=20_000,
        pattern=r"\S",
        description="The whole assignment, beginning with a few words that serve as its title.",
    )


class ProposalPayload(TypedDict):
    text: str


@declare_command("task", "Projects", "TEXT", forwards_input=True)
def start_task(request: Request) -> None:
    """Have a job done on a branch of its own, then merge it or open a pull request."""
    if not request.argument:
        raise UserError("Say what to do, as in: /task fix the login redirect")
    creation.add_task(request, request.conversation, request.argument)


@declare_command("taskfragment", None, forwards_input=True)
def append_fragment(request: Request) -> None:
    if not (task := _find_continued_task(request)):
        raise UserError("There is no such task here. /tasks lists them.")
    creation.enqueue_input(request, task, request.message.text)


def _resolve_request(request: Request) -> Request:
    """Route the rest of a split /task message to its task, and a swipe-reply's command too."""
    db, message, command = request.db, request.message, request.command
    if not (command or message.tapped) and _find_continued_task(request):
        return replace(
            request, command=request.bridge.registry.find_extension(Command, "taskfragment")
        )
    if not (command and command.name in _TARGETED_COMMANDS):
        return request
    message_id = message.message if message.tapped else message.reply_to
    source = message_id and outbox.find_message_by_message_id(db, message.address, message_id)
    if not (source and (task := tasks.find_task_by_conversation(db, source.conversation))):
        return request
    if command.name != "stop":
        lifecycle.require_access(request, task)
        request.conversation = lifecycle.get_conversation(db, task)
    elif not request.argument:
        targeted = replace(command, usage="ID")  # else its argument is reported as unused
        return replace(request, command=targeted, argument=str(task.conversation))
    return request


def _find_continued_task(request: Request) -> Task | None:
    db, message = request.db, request.message
    for task in tasks.list_tasks_since(db, time.time() - 60):
        prompts = inbox.list_unfinished_prompts(db, task.conversation)
        if (
            prompts
            and intake.is_continuation(db, prompts[-1], message)
            and load_messages(db, prompts[-1])[0].address == message.address
            and prompts[-1].ref
            and prompts[-1].ref.endswith(":task")
        ):
            return task
    return None


@declare_command("tasks", "Projects")
def list_tasks(request: Request) -> None:
    """List the tasks, and their states."""
    db, lines, rows = request.db, [], []
    visible = [
        task
        for task in tasks.list_tasks(db)
        if request.conversation.can_manage(lifecycle.get_conversation(db, task))
    ]
    visible.sort(key=lambda task: task.state in lifecycle.ENDED_STATES)
    labels = {path: get_project_label(db, path) for path in {task.project for task in visible}}
    for task in visible[:MAX_LISTED_TASKS]:
        title, status = (
            lifecycle.get_conversation(db, task).title,
            lifecycle.describe_status(db, task),
        )
        url = Markdown(f" · <{task.pull_request_url}>" if task.pull_request_url else "")
        project = labels[task.project]
        lines.append(t"- **{title}** · {status} · {project}{url}")
        buttons = []
        if lifecycle.is_busy(request.bridge, task):
            buttons.append(Button(f"Stop {task.id}", f"/stop {task.conversation}"))
        elif task.state == "discarded":
            buttons.append(Button(f"Restore {task.id}", f"/taskshow {task.id}"))
        elif task.state == "open":
            buttons.append(Button(f"Show {task.id}", f"/taskshow {task.id}"))
        if task.state in ("open", "published"):
            buttons.append(Button(f"Discard {task.id}", f"/taskdiscard {task.id}"))
        rows.append(buttons)
    if len(visible) > MAX_LISTED_TASKS:
        lines.append(t"\nAnd {len(visible) - MAX_LISTED_TASKS} older ones.")
    text = join_markdown("\n", lines) or "There are no tasks. Start one with /task TEXT."
    request.send_reply(text, [row for row in rows if row])


@declare_tool("propose_task")
async def propose_task(caller: Caller, arguments: ProposalArguments) -> str:
    """Offer the owner a task: a separate job that a new session does on a branch of its own.

    That session starts from the default branch, and sees nothing of this conversation.
    """
    db, conversation = caller.bridge.db, caller.conversation
    if not conversation.is_chat:
        raise UserError("Only a chat can propose a task. Suggest /task in your answer.")
    project, _ = creation.check_parent(caller.bridge, conversation)
    text = caller.sanitize_text(arguments.text.strip())
    view = call_views.CallView("", "", text, is_prose=True)
    detail, file = call_views.render_detail(db.home, view)
    summary = t"a task in {get_project_label(db, project)}"
    body = t"**Start {summary}?** Claude proposes:\n{Markdown(detail)}"
    choices = [("yes", "Start it", "Started"), ("no", "No", "Declined")]
    payload = ProposalPayload(text=text)
    card_lifecycle.post_card(
        db, "task", conversation, summary, body, choices, file=file, data=payload
    )
    return "The owner has a card for it. It starts if they approve, so do not do that job here."


@card_lifecycle.declare_decision_handler("task")
def _start_proposed_task(bridge: Bridge, card: Card) -> None:
    sender = card.decided_by_sender
    user = sender and bindings.find_binding(bridge.db, sender)
    if not (card.state == "approved" and card.conversation and sender and user):
        return
    parent = conversations.get_conversation(bridge.db, card.conversation)
    text, is_private = card.get_payload(ProposalPayload)["text"], parent.session_scope != GROUP
    origin = (f"card:{card.token}", parent.address, sender, card.decided_by or "")
    message = Incoming(*origin, text, time.time(), private=is_private)
    request = Request(bridge, message, user, "direct" if is_private else "private", None, text)
    creation.add_task(request, parent, text)


RESOLVER = CommandResolver("tasks", _resolve_request)
