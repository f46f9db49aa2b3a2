"""The `wake` and `schedule` subcommands. They work whether or not the bridge is running."""

__lazy_modules__ = ["stores", "stores.bindings", "stores.database"]

from typing import TYPE_CHECKING, Any, get_args

import click

from bridge.cli import open_database
from config.address import Address
from config.errors import UserError
from stores import bindings, jobs
from stores.bindings import DEFAULT_OWNER
from stores.database import Database

if TYPE_CHECKING:
    from bridge.domain.conversations import Conversation
    from config.settings import Settings

_owner_option = click.option(
    "--owner", default=DEFAULT_OWNER, show_default=True, help="Whose it is."
)
_cron_option = click.option(
    "--cron", metavar="EXPR", help="Five crontab fields, in the owner's zone."
)
_at_option = click.option("--at", metavar="ISO_TIME", help="Once, such as 2030-01-31T09:00.")
_prompt_option = click.option("--prompt", metavar="TEXT", help="What Claude is asked.")
_every_option = click.option(
    "--every", metavar="INTERVAL", help='Repeat from --at, such as "2 weeks".'
)
_until_option = click.option("--until", metavar="DATE", help='The last day, or "" for none.')
_times_option = click.option("--times", type=int, help="Stop after this many runs. 0: no limit.")
_allow_option = click.option(
    "--allow",
    "rules",
    metavar="RULE",
    multiple=True,
    help="What it may do with no card, such as WebFetch(domain:HOST). Repeat it for each.",
)
_on_card_option = click.option(
    "--on-card",
    type=click.Choice(get_args(jobs.CardPolicy)),
    help="At an unanswered card: wait until the next run, or deliver after 10 minutes.",
)


@click.command("wake")
@click.argument("name")
@click.option("--stdin", "must_wait", is_flag=True, help="Wait for a payload, however long.")
@_owner_option
def trigger_wake(name: str, must_wait: bool, owner: str) -> None:
    """Run a wake now: briefing, sweep, review, or a schedule of your own.

    Up to 65,536 bytes on standard input are given to it as third-party text.
    """
    from bridge import lock
    from bridge.features.wakes import job_editing, pauses, stdin_payload, triggered_runs

    db, _ = _prepare_database()
    job_editing.get_job_by_name(db, owner, name)  # fail before the wait for input
    payload = stdin_payload.read_payload(must_wait=must_wait)
    job = job_editing.get_job_by_name(db, owner, name)
    if payload:
        triggered_runs.enqueue_job_run(db, job, payload, origin=f"stdin:{job.id}")
    else:
        job_editing.trigger_job(db, job)
    if payload and pauses.get_pause_end(db, owner):
        click.echo("It will run when the pause ends.")
    else:
        is_running = lock.find_holder(db.home)
        click.echo("It is on its way." if is_running else "It will run when the bridge starts.")


@click.group("schedule")
def schedule_group() -> None:
    """Add, change, list and remove schedules."""


@schedule_group.command("add")
@click.argument("name")
@_cron_option
@_at_option
@_every_option
@_until_option
@_times_option
@_prompt_option
@_allow_option
@_on_card_option
@click.option("--remind", metavar="TEXT", help="Send this text as it is, in place of a prompt.")
@click.option("--chat", metavar="ID", type=Address.parse, help="By default, the home chat.")
@_owner_option
def add_schedule(
    name: str,
    prompt: str | None,
    rules: tuple[str, ...],
    on_card: jobs.CardPolicy | None,
    remind: str | None,
    chat: Address | None,
    owner: str,
    **timing_options: Any,
) -> None:
    """Add a schedule. It runs in the project that its chat has now."""
    from bridge.features.wakes import job_editing, timing_input

    when = timing_input.When(**timing_options)
    if bool(when.cron) == bool(when.at) or (prompt is None) == (remind is None):
        raise click.UsageError("Give --cron or --at, and --prompt or --remind.")
    db, owner, conversation = open_chat(owner, chat)
    timing = timing_input.parse_timing_change(db, owner, when, None)
    assert timing, "a new job has a timing"
    kind: jobs.JobKind = "reminder" if remind else "prompt"
    text = remind or prompt or ""
    with db.open_transaction():
        job = job_editing.add_job(db, conversation, owner, kind, name, text, timing)
        _set_permissions(db, job, rules, on_card)
    click.echo(f"Added {name}: {job_editing.describe_schedule(db, job)}.")


@schedule_group.command("edit")
@click.argument("name")
@_cron_option
@_at_option
@_every_option
@_until_option
@_times_option
@_prompt_option
@_allow_option
@_on_card_option
@_owner_option
def edit_schedule(
    name: str,
    prompt: str | None,
    rules: tuple[str, ...],
    on_card: jobs.CardPolicy | None,
    owner: str,
    **timing_options: Any,
) -> None:
    """Move or reword a schedule. A new time also resumes it.

    An empty prompt gives a built-in wake its usual words back. --allow replaces all that the
    schedule was allowed, and --allow "" revokes it.
    """
    from bridge.features.wakes import job_editing, job_grants, timing_input

    if not rules and all(value is None for value in (prompt, on_card, *timing_options.values())):
        raise click.UsageError("Give --cron, --at or --prompt, or another option to change.")
    db, _ = _prepare_database()
    job = job_editing.get_job_by_name(db, owner, name)
    timing = timing_input.parse_timing_change(db, owner, timing_input.When(**timing_options), job)
    with db.open_transaction():
        job_editing.update_job(db, job, prompt, timing)
        _set_permissions(db, job, rules, on_card)
    click.echo(
        f"Changed {name}: "
        f"{job_editing.describe_schedule(db, job_editing.get_job_by_name(db, owner, name))}."
    )
    if prompt is not None and (granted_needs := job_grants.list_granted_needs(db, job)):
        click.echo('With no card, the new prompt may do this. To revoke it, give --allow "".')
        for need in granted_needs:
            click.echo(f"    {need}")


@schedule_group.command("list")
def list_schedules() -> None:
    """List everyone's schedules, the soonest first."""
    from bridge.features import import_feature_modules
    from bridge.markup import escape_invisible, truncate_text
    from schedules.built_in import PROMPTS
    from stores.row_filter import ALL_ROWS

    db, _ = _prepare_database()
    modules = import_feature_modules("schedule_rows")
    for row in (row for module in modules for row in module.list_rows(db, ALL_ROWS)):
        click.echo(f"{row.name}: {row.describe_timing()} ({row.owner}, {row.address})")
        if row.text not in PROMPTS.values():
            excerpt = truncate_text(" ".join(row.text.split()), 200)
            click.echo(f"    {row.kind}: {escape_invisible(excerpt)}")
        for permission in row.list_permissions():
            click.echo(f"    may: {escape_invisible(permission)}")


@schedule_group.command("remove")
@click.argument("name")
@_owner_option
def remove_schedule(name: str, owner: str) -> None:
    """Delete a schedule, or turn a built-in wake off."""
    from bridge.features.wakes import job_editing

    db, _ = _prepare_database()
    job = job_editing.get_job_by_name(db, owner, name)
    stopped_run = job_editing.delete_job(db, job, "terminal")
    click.echo(f"{'Turned off' if job.is_built_in else 'Removed'} {job.name}.")
    if stopped_run:
        click.echo(job_editing.RUN_STOPPED_NOTICE)


def _set_permissions(
    db: Database,
    job: jobs.Job,
    rules: tuple[str, ...],
    on_card: jobs.CardPolicy | None,
) -> None:
    if not (rules or on_card):
        return
    from bridge.features.wakes import job_editing, job_grants, needs
    from config import loading

    if job.kind == "reminder":
        raise UserError("A reminder makes no calls, so it takes neither --allow nor --on-card.")
    jobs.update_job(db, job.id, on_card=on_card or job.on_card)
    if rules:
        job_editing.validate_grant_scope(job.session_scope, rules)
        settings = loading.load_settings(db.home)
        directory = job_editing.get_job_directory(settings, job)
        parsed_needs = needs.parse_rules(list(filter(None, rules)), directory, db.home)
        job_grants.set_granted_needs(db, settings, job, parsed_needs, "terminal", None)


def _prepare_database() -> tuple[Database, Settings]:
    """Open the database, with the owners and built-in wakes that startup would create."""
    from bridge import lock
    from bridge.core import pairing
    from bridge.features.wakes import job_editing
    from config import loading

    db = open_database()
    settings = loading.load_settings(db.home)
    if not lock.find_holder(db.home):
        pairing.sync_listed_owners(db, settings)
    if not bindings.get_home_chats(db):
        raise UserError("Schedules need an owner to send to. Run: turnbridge pair")
    job_editing.ensure_built_in_jobs(db)
    return db, settings


def open_chat(owner: str, chat: Address | None) -> tuple[Database, str, Conversation]:
    """Return the database, and the user and the conversation of `--owner` and `--chat`."""
    from bridge.features.wakes import job_editing

    db, settings = _prepare_database()
    owner = next(
        (b.user_name for b in bindings.list_bindings(db) if chat and b.chat == chat.chat), owner
    )
    if not (chat := chat or bindings.get_home_chats(db).get(owner)):
        raise UserError(f"No owner is called {owner}. See: turnbridge bindings")
    if not (conversation := job_editing.find_owner_conversation(db, settings, owner, chat)):
        raise UserError(f"{chat} is neither a paired chat nor a group where the bot is on.")
    return db, owner, conversation
