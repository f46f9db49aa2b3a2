"""The dashboard pages that list an owner's tasks, and start one."""

import secrets
import time
from dataclasses import replace
from pathlib import Path

from adapters.contract import Incoming
from bridge.core.commands import Request
from bridge.core.router import Router
from bridge.domain.conversations import Conversation
from bridge.features.projects import catalog
from bridge.features.projects.project_requests import build_layout_values, get_project
from bridge.features.tasks import creation, lifecycle
from bridge.web.routing import RequestContext, TemplateValues, declare_action, declare_page
from config.errors import UserError
from stores import conversations, tasks

MAX_TEXT_CHARACTERS = 20_000


@declare_page("/tasks", "tasks")
def show_tasks(context: RequestContext) -> TemplateValues:
    projects = catalog.list_projects(context.db, context.bridge.settings)
    return _load_tasks(context, None) | {"projects": projects}


@declare_page("/projects/{name}/tasks", "project_tasks")
def show_project_tasks(context: RequestContext) -> TemplateValues:
    project = get_project(context)
    values = build_layout_values(context, project) | {"projects": [project]}
    return values | _load_tasks(context, project.path)


@declare_action("/tasks")
async def start_task(context: RequestContext) -> str:
    """Do what /task does in the owner's private chat, where the task then reports."""
    user, text = context.current_user, context.get_parameter("text").replace("\r\n", "\n")
    if not text:
        raise UserError("Say what to do, as in: fix the login redirect")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise UserError(
            f"That text has {len(text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}."
        )
    project = get_project(context)
    ref = f"dashboard:{secrets.token_hex(8)}"
    message = Incoming(ref, user.chat, user.sender, context.actor, text, time.time())
    request = Request(context.bridge, message, user, "direct", None, text)
    with context.db.open_transaction():
        task = creation.add_task(request, _select_parent(request, project.path), text)
    await Router(context.bridge).flush_messages()
    return f"Task {task.id} is starting. It reports in the chat."


def _select_parent(request: Request, project: Path) -> Conversation:
    """Return the conversation whose mode and model apply, without switching the chat's project."""
    current = request.conversation
    if current.project == project:
        return current
    siblings = conversations.list_sibling_chats(request.db, current, project)
    return siblings[0] if siblings else replace(current, project=project)


def _load_tasks(context: RequestContext, project: Path | None) -> TemplateValues:
    owned_tasks = [
        (task, conversation.title)
        for task in tasks.list_tasks(context.db)
        if project in (None, task.project)
        and (conversation := context.find_visible_conversation(task.conversation))
    ]
    page = context.paginate_list(owned_tasks)
    rows = [(*row, lifecycle.describe_status(context.db, row[0])) for row in page["rows"]]
    return page | {"rows": rows}
