"""The `webhook` subcommands. They work whether or not the bridge is running."""

__lazy_modules__ = ["stores", "stores.bindings"]

import os

import click

from bridge.cli import open_database
from config.address import Address
from config.errors import UserError
from stores import webhooks
from stores.bindings import DEFAULT_OWNER

_prompt_option = click.option("--prompt", metavar="TEXT", help="What Claude is asked.")
_event_option = click.option(
    "--event",
    "events",
    multiple=True,
    metavar="EVENT",
    help="Run only for this GitHub event, such as push or issues.opened. Repeatable.",
)


@click.group("webhook")
def webhook_group() -> None:
    """Add, change, list and remove webhooks."""


@webhook_group.command("add")
@click.argument("name")
@_prompt_option
@click.option("--schedule", metavar="NAME", help="Run this schedule, with its grants, instead.")
@_event_option
@click.option("--chat", metavar="ID", type=Address.parse, help="By default, the home chat.")
@click.option("--owner", default=DEFAULT_OWNER, show_default=True, help="Whose it is.")
def add_webhook(
    name: str,
    prompt: str | None,
    schedule: str | None,
    events: tuple[str, ...],
    chat: Address | None,
    owner: str,
) -> None:
    """Add a webhook, and print its URL and its secret."""
    from bridge.features.wakes import job_editing, job_grants
    from bridge.features.wakes.cli import open_chat
    from bridge.features.webhooks import webhook_editing
    from config import loading

    if (prompt is None) == (schedule is None) or (schedule and chat):
        raise click.UsageError("Give --prompt, or --schedule, which has a chat of its own.")
    _require_own_terminal()
    db, owner, conversation = open_chat(owner, chat)
    settings = loading.load_settings(db.home)
    job = job_editing.get_job_by_name(db, owner, schedule) if schedule else None
    webhook = webhook_editing.add_webhook(
        db, settings, job or conversation, owner, name, job or prompt or "", events
    )
    click.echo(
        f"URL:    {webhook_editing.get_url(settings, webhook.name)}\nSecret: {webhook.secret}"
    )
    click.echo("\nEnter the secret in GitHub's form, or send it as a bearer token.")
    if job and (granted_needs := job_grants.list_granted_needs(db, job)):
        click.echo("A run with a sender's text may do this with no card:")
        click.echo("\n".join(f"    {need}" for need in granted_needs))
    if not settings.webhook_url:
        click.echo(
            f"For senders on other machines, point an HTTPS tunnel at port {settings.webhook_port},"
            " and run: turnbridge config set webhook_url URL"
        )


@webhook_group.command("edit")
@click.argument("name")
@_prompt_option
@_event_option
@click.option("--all-events", is_flag=True, help="Run for every delivery.")
def edit_webhook(name: str, prompt: str | None, events: tuple[str, ...], all_events: bool) -> None:
    """Change a webhook's prompt or events. Its URL and its secret stay."""
    from bridge.features.webhooks import webhook_editing

    if (prompt is None and not (events or all_events)) or (events and all_events):
        raise click.UsageError("Give --prompt, or one of --event and --all-events.")
    db = open_database()
    with db.open_transaction():
        webhook = webhook_editing.get_webhook_by_name(db, name)
        if prompt is not None:
            webhook_editing.validate_prompt(prompt)
            webhooks.update_webhook(db, webhook.id, text=prompt, job=None)
        if events or all_events:
            webhook_editing.validate_events(events)
            webhooks.update_webhook(db, webhook.id, events=events)
    click.echo(f"Changed {webhook.name}.")


@webhook_group.command("list")
def list_webhooks() -> None:
    """List everyone's webhooks, with their URLs."""
    from bridge.features.webhooks import webhook_editing
    from bridge.markup import escape_invisible, truncate_text
    from config import loading

    db = open_database()
    settings = loading.load_settings(db.home)
    for webhook in webhooks.list_webhooks(db):
        trigger = webhook_editing.describe_trigger(db, webhook)
        target = " ".join(webhook_editing.describe_target(db, webhook).split())
        click.echo(f"{webhook.name}: {trigger} ({webhook.owner}, {webhook.address})")
        click.echo(f"    {webhook_editing.get_url(settings, webhook.name)}")
        click.echo(f"    {escape_invisible(truncate_text(target, 200))}")
    if not webhooks.has_webhooks(db):
        click.echo("There is no webhook. See: turnbridge webhook add --help")


@webhook_group.command("secret")
@click.argument("name")
@click.option("--rotate", is_flag=True, help="Replace it first. The old one stops working.")
def print_secret(name: str, rotate: bool) -> None:
    """Print a webhook's secret."""
    from bridge.features.webhooks import authentication, webhook_editing

    _require_own_terminal()
    db = open_database()
    webhook = webhook_editing.get_webhook_by_name(db, name)
    if rotate:
        webhooks.update_webhook(db, webhook.id, secret=authentication.generate_secret())
    click.echo(webhooks.get_webhook(db, webhook.id).secret)


@webhook_group.command("remove")
@click.argument("name")
def remove_webhook(name: str) -> None:
    """Delete a webhook, and its runs that have not started."""
    from bridge.features.webhooks import webhook_editing

    db = open_database()
    webhook_editing.delete_webhook(db, webhook_editing.get_webhook_by_name(db, name))
    click.echo(f"Removed {name}.")


def _require_own_terminal() -> None:
    from bridge import processes

    if processes.PROCESS_TAG_VARIABLE in os.environ:
        raise UserError("This prints a secret, so run it in your own terminal, not through Claude.")
