"""The background commands and subagents in /status, and their Output and Stop buttons."""

import re
import time
from collections.abc import Iterator
from string.templatelib import Template

from adapters.contract import Button, Buttons
from bridge import clock
from bridge.claude.connection import AgentConnection
from bridge.core.commands import Request, declare_command
from bridge.domain.events import BackgroundTask
from bridge.markup import escape_invisible, format_code_block, truncate_text
from config.errors import UserError
from config.redaction import redact_secrets
from stores import conversations

MAX_LISTED_TASKS = 20
MAX_OUTPUT_LINES, MAX_OUTPUT_CHARACTERS = 30, 2500
# Colours and cursor movements, and the text that a carriage return overwrites.
_TERMINAL_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|^[^\n]*\r(?!\n|\Z)|\r", re.MULTILINE)


def describe_tasks(request: Request) -> tuple[list[Template], Buttons]:
    tasks = [task for _, task in _iterate_tasks(request)]
    lines, buttons = [], []
    for number, task in enumerate(tasks[:MAX_LISTED_TASKS], 1):
        age = clock.format_duration(time.time() - task.started)
        kind = "subagent" if task.is_agent else "command"
        lines.append(t"Background {kind} {number}: {_format_name(task):code}, for {age}")
        row = [Button(f"Stop {number}", f"/stopwork {task.id}")]
        if not request.conversation.guest:
            row.insert(0, Button(f"Output {number}", f"/workoutput {task.id}"))
        buttons.append(row)
    if len(tasks) > MAX_LISTED_TASKS:
        lines.append(t"And {len(tasks) - MAX_LISTED_TASKS} more. /stop ends them all.")
    return lines, buttons


@declare_command("stopwork", None, audience="anyone")
async def stop_task(request: Request) -> None:
    process, task = _get_task(request)
    await process.stop_task(task)
    note = f"The user stopped your background task {task.id}. Do not start it again unasked."
    conversations.add_context_note(request.db, process.conversation, note)
    request.send_reply(t"Stopped {_format_name(task):code}.")


@declare_command("workoutput", None)
async def show_task_output(request: Request) -> None:
    process, task = _get_task(request)
    output = redact_secrets(_TERMINAL_CONTROL.sub("", await process.get_task_output(task)))
    lines = output.rstrip()[-MAX_OUTPUT_CHARACTERS:].split("\n")[-MAX_OUTPUT_LINES:]
    if not (tail := escape_invisible("\n".join(lines))):
        request.send_reply(t"{_format_name(task):code} has no output yet.")
        return
    buttons = [[Button("Again", f"/workoutput {task.id}"), Button("Stop", f"/stopwork {task.id}")]]
    request.send_reply(t"The end of {_format_name(task):code}:\n{format_code_block(tail)}", buttons)


def _iterate_tasks(request: Request) -> Iterator[tuple[AgentConnection, BackgroundTask]]:
    """Yield the tasks of the chat's conversations that share the sender's session scope."""
    current = request.conversation
    sibling_ids = conversations.list_ids_by_address(
        request.db, current.address, current.session_scope
    )
    for sibling_id in sibling_ids:
        if process := request.bridge.pool.processes.get(sibling_id):
            yield from ((process, task) for task in process.background_tasks)


def _get_task(request: Request) -> tuple[AgentConnection, BackgroundTask]:
    for process, task in _iterate_tasks(request):
        if task.id == request.argument:
            return process, task
    raise UserError("That work has ended already.")


def _format_name(task: BackgroundTask) -> str:
    return truncate_text(redact_secrets(task.description), 80)
