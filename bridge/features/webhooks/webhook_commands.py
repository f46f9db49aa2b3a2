"""Adding and listing webhooks in the chat. No message or tool result contains a secret."""

from string.templatelib import Template

from pydantic import BaseModel, Field

from adapters.contract import Button
from bridge.core.commands import Request, declare_command
from bridge.core.runtime import Bridge
from bridge.core.tools import Caller, declare_tool
from bridge.domain.conversations import Conversation
from bridge.features.wakes import listing
from bridge.features.webhooks import webhook_editing
from bridge.features.webhooks.webhook_listing import WEBHOOK_SOURCE
from bridge.markup import format_markdown, join_markdown
from config.errors import UserError
from config.settings import Settings
from stores.webhooks import Webhook

MAX_BUTTON_COUNT = 20
USAGE_HINT = "To add one: /webhooks add NAME PROMPT"


@declare_command("webhooks", "Schedules", "[add NAME PROMPT]")
def list_or_add_webhook(request: Request) -> None:
    """List your webhooks, or add one that runs a prompt for each delivery."""
    db, settings = request.db, request.bridge.settings
    match request.argument.split(maxsplit=2):
        case []:
            _send_list(request)
        case ["add", name, prompt]:
            owner = request.user.user_name
            webhook = webhook_editing.add_webhook(
                db, settings, request.conversation, owner, name, prompt
            )
            request.send_reply(_format_instructions(settings, webhook))
        case _:
            raise UserError(f"{USAGE_HINT}. To pause or delete one: /webhooks")


def _send_list(request: Request) -> None:
    bridge = request.bridge
    user_name = request.user.user_name
    is_visible = listing.build_visibility_check(bridge.db, request.conversation, user_name)
    entries = list(filter(is_visible, listing.iterate_entries(bridge.db, [WEBHOOK_SOURCE])))
    lines: list[Template | str] = []
    for row in (entry.row for entry in entries):
        url = webhook_editing.get_url(bridge.settings, row.name)
        lines.append(t"**{row.label}**: {row.describe_timing()}\n{url:code}")
    buttons = [[Button(entry.row.label, f"/job {entry.key}")] for entry in entries]
    request.send_reply(
        join_markdown("\n\n", lines or [t"There is no webhook. {USAGE_HINT}"]),
        buttons[:MAX_BUTTON_COUNT],
    )


def _format_instructions(settings: Settings, webhook: Webhook) -> Template:
    command = f"turnbridge webhook secret {webhook.name}"
    return (
        t"Added **{webhook.name}**, at {webhook_editing.get_url(settings, webhook.name):code}.\n\n"
        t"Its secret is never sent to a chat. To see it, run {command:code} on the computer."
    )


class WebhookArguments(BaseModel):
    name: str
    prompt: str = Field(description="Run for each delivery, with its body")
    events: list[str] = Field([], description="Only these GitHub events: push, issues.opened")


def _describe_new_webhook(
    bridge: Bridge, chat: Conversation, arguments: WebhookArguments
) -> tuple[str, str]:
    webhook_editing.validate_new_webhook(
        bridge.db, bridge.settings, arguments.name, arguments.events
    )
    webhook_editing.validate_prompt(arguments.prompt)
    trigger = ", ".join(arguments.events) or "each delivery"
    detail = f"{arguments.name}, on {trigger}, in {chat.project}:\n\n{arguments.prompt}"
    return "Add a webhook?", detail


@declare_tool("add_webhook", card=_describe_new_webhook)
async def add_webhook_for_claude(caller: Caller, arguments: WebhookArguments) -> str:
    """Add an HTTP endpoint through which GitHub or another service starts a run."""
    db, settings = caller.bridge.db, caller.bridge.settings
    webhook = webhook_editing.add_webhook(
        db,
        settings,
        caller.conversation,
        caller.owner,
        arguments.name,
        arguments.prompt,
        arguments.events,
    )
    return format_markdown(_format_instructions(settings, webhook))
