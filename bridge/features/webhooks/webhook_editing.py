"""Creates, deletes and describes webhooks, for the chat and the CLI. Text is plain."""

import re
from collections.abc import Sequence

from bridge import clock
from bridge.features.wakes import job_editing, triggered_runs
from bridge.features.wakes.triggered_runs import RunLocation
from bridge.features.webhooks import authentication, payloads
from bridge.markup import format_count
from config.errors import UserError
from config.settings import Settings
from stores import bindings, jobs, pending_runs, webhooks
from stores.database import Database
from stores.jobs import Job
from stores.webhooks import Webhook

LISTEN_HOST = "127.0.0.1"
MAX_WEBHOOKS = 100


def validate_port(settings: Settings) -> None:
    if settings.webhook_port == settings.web_port:
        raise UserError(
            f"webhook_port={settings.webhook_port} is the dashboard's port. "
            "Choose another: turnbridge config set webhook_port PORT"
        )


def validate_new_webhook(
    db: Database, settings: Settings, name: str, events: Sequence[str]
) -> None:
    validate_port(settings)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise UserError("A webhook's name is up to 40 ASCII letters, digits, _ and -.")
    if webhooks.find_webhook(db, name):
        raise UserError(f"There is a webhook called {name} already. Pick another name.")
    if len(webhooks.list_webhooks(db)) >= MAX_WEBHOOKS:
        raise UserError(f"{MAX_WEBHOOKS} webhooks is the limit. Delete some first.")
    validate_events(events)


def validate_events(events: Sequence[str]) -> None:
    for event in events:
        if not re.fullmatch(rf"{payloads.EVENT_PATTERN}(\.[\w.-]+)?", event, re.ASCII):
            raise UserError(f"{event!r} is not a GitHub event, such as push or issues.opened.")


def validate_prompt(text: str) -> None:
    limit = job_editing.MAX_TEXT_CHARACTERS
    if not text.strip() or len(text) > limit:
        raise UserError(f"A webhook needs a prompt of 1 to {limit:,} characters.")


def add_webhook(
    db: Database,
    settings: Settings,
    location: RunLocation,
    owner: str,
    name: str,
    target: str | Job,
    events: Sequence[str] = (),
) -> Webhook:
    """Create a webhook that runs `target`, which is a prompt or a schedule."""
    if owner not in bindings.get_home_chats(db):
        raise UserError(f"Only an owner can have a webhook, and {owner} is a member.")
    if isinstance(target, str):
        validate_prompt(target)
    elif target.kind == "reminder":
        raise UserError(f"{target.title} is a reminder, which takes no payload.")
    elif target.at:
        raise UserError(
            f"{target.title} runs once and is then deleted, as its webhook would be. Use --prompt."
        )
    with db.open_transaction():
        validate_new_webhook(db, settings, name, events)
        return webhooks.add_webhook(
            db,
            name=name,
            secret=authentication.generate_secret(),
            owner=owner,
            address=location.address,
            session_scope=location.session_scope,
            project=location.project,
            text=target if isinstance(target, str) else "",
            job=None if isinstance(target, str) else target.id,
            events=list(events),
        )


def get_webhook_by_name(db: Database, name: str) -> Webhook:
    if not (webhook := webhooks.find_webhook(db, name)):
        raise UserError(f"No webhook is called {name}. See: turnbridge webhook list")
    return webhook


def set_webhook_paused(db: Database, webhook: Webhook, is_paused: bool) -> None:
    """Pause or resume `webhook`, with its runs that have not started."""
    with db.open_transaction():
        pending_runs.set_origin_paused(db, get_origin(webhook), is_paused)
        webhooks.update_webhook(db, webhook.id, is_paused=is_paused)


def delete_webhook(db: Database, webhook: Webhook) -> None:
    """Delete `webhook`, with its runs that have not started."""
    with db.open_transaction():
        triggered_runs.cancel_pending_runs(db, get_origin(webhook))
        webhooks.delete_webhook(db, webhook.id)


def get_origin(webhook: Webhook) -> str:
    return f"webhook:{webhook.id}"


def get_url(settings: Settings, name: str) -> str:
    base_url = settings.webhook_url or f"http://{LISTEN_HOST}:{settings.webhook_port}"
    return f"{base_url}/hooks/{name}"


def describe_target(db: Database, webhook: Webhook) -> str:
    return f"Runs {jobs.get_job(db, webhook.job).title}." if webhook.job else webhook.text


def describe_trigger(db: Database, webhook: Webhook) -> str:
    pending_count = pending_runs.count_pending_runs(db, get_origin(webhook))
    backlog = f"; {format_count(pending_count, 'run')} waiting" if pending_count else ""
    if webhook.is_paused:
        return f"webhook, paused{backlog}"
    received = webhooks.get_last_delivery_time(db, webhook.id)
    last = f"last {clock.format_time(db, webhook.owner, received)}" if received else "none yet"
    return f"webhook, on {', '.join(webhook.events) or 'each delivery'}; {last}{backlog}"
