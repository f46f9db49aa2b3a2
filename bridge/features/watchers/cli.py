"""The `watch` subcommands. They work whether or not the bridge is running."""

__lazy_modules__ = ["stores", "stores.bindings", "stores.database", "stores.watchers"]

import time
from typing import Any, Literal

import click

from bridge.cli import open_database
from config.address import Address
from config.errors import UserError
from stores import watchers
from stores.bindings import DEFAULT_OWNER
from stores.database import Database
from stores.watchers import Watcher

FIRST_RESULT_TIMEOUT_SECONDS = 35  # a check's time limit, and the delay before it starts
MAX_EXCERPT_CHARACTERS = 500
_owner_option = click.option(
    "--owner", default=DEFAULT_OWNER, show_default=True, help="Whose it is."
)


@click.group("watch")
def watch_group() -> None:
    """Add, list and remove watchers: checks that report a change."""


@watch_group.command("add")
@click.argument("name")
@click.option("--command", metavar="CMD", help="A bash command whose output is compared.")
@click.option("--url", metavar="URL", help="A page whose text is compared.")
@click.option("--selector", metavar="CSS", help="Compare only this part of the page.")
@click.option("--host", "hosts", metavar="HOST", multiple=True, help="A host that it may reach.")
@click.option("--outside", is_flag=True, help="Run it with your credentials, in no sandbox.")
@click.option("--every", metavar="TIME", help="From 10s. By default 1m, or 15m for a page.")
@click.option("--duration", metavar="TIME", help="When its time is up. By default 30d.")
@click.option("--once", is_flag=True, help="End at the first change.")
@click.option("--until", metavar="TEXT", help="Report only when the output has this, and end.")
@click.option("--until-gone", metavar="TEXT", help="Likewise, when it no longer has this.")
@click.option("--prompt", metavar="TEXT", help="What Claude is asked after a change.")
@click.option("--message", metavar="TEXT", help="Send this line, in place of a prompt.")
@click.option("--chat", metavar="ID", type=Address.parse, help="By default, the home chat.")
@_owner_option
def add_watcher(chat: Address | None, owner: str, **options: Any) -> None:
    """Add a watcher. It runs in the project that its chat has now."""
    import anyio

    from bridge import lock
    from bridge.features.wakes import cli as schedule_cli
    from bridge.features.watchers import definitions, descriptions, lifecycle
    from bridge.features.watchers.checks import runner

    arguments = definitions.WatchArguments(
        **{name: value for name, value in options.items() if value is not None}
    )
    db, owner, conversation = schedule_cli.open_chat(owner, chat)
    if arguments.command and not arguments.outside:
        click.echo(obstacle := anyio.run(runner.find_sandbox_obstacle), err=True, nl=bool(obstacle))
    definition = definitions.build_definition(db, conversation, owner, arguments)
    watcher = lifecycle.add_watcher(db, definition, "terminal")
    _print_text(f"Added {watcher.name}, in {watcher.project}.")
    _print_text(descriptions.describe_definition(db, watcher, watcher.expires))
    if lock.find_holder(db.home):
        _print_text(_describe_result(_wait_for_first_result(db, watcher), MAX_EXCERPT_CHARACTERS))
    else:
        click.echo("Its first check runs when the bridge starts.")


@watch_group.command("list")
def list_watchers() -> None:
    """List everyone's watchers."""
    from bridge.features.watchers import descriptions
    from bridge.markup import truncate_text

    db = open_database()
    if not (rows := watchers.list_watchers(db)):
        click.echo("There are no watchers. Add one with: turnbridge watch add")
    for watcher in rows:
        timing = descriptions.describe_timing(db, watcher)
        check = truncate_text(" ".join((watcher.command or watcher.url).split()), 200)
        _print_text(f"{watcher.name}: {timing} ({watcher.owner}, {watcher.address})\n    {check}")


@watch_group.command("show")
@click.argument("name")
@_owner_option
def show_watcher(name: str, owner: str) -> None:
    """Show a watcher, with its stored output or its error."""
    from bridge.features.watchers import descriptions

    db = open_database()
    watcher = _get_watcher(db, owner, name)
    _print_text(f"{watcher.name}, in {watcher.project}: {watcher.state}.")
    _print_text(descriptions.describe_definition(db, watcher, watcher.expires))
    _print_text(_describe_result(watcher, len(watcher.output)))


@watch_group.command("pause")
@click.argument("name")
@_owner_option
def pause_watcher(name: str, owner: str) -> None:
    """Pause a watcher."""
    _apply_action(owner, name, "pause")
    click.echo(f"Paused {name}.")


@watch_group.command("resume")
@click.argument("name")
@_owner_option
def resume_watcher(name: str, owner: str) -> None:
    """Resume a watcher, or start an ended one again."""
    _apply_action(owner, name, "resume")
    click.echo(f"Resumed {name}.")


@watch_group.command("remove")
@click.argument("name")
@_owner_option
def remove_watcher(name: str, owner: str) -> None:
    """Delete a watcher."""
    from bridge.features.watchers import lifecycle

    db = open_database()
    lifecycle.delete_watcher(db, _get_watcher(db, owner, name), "terminal")
    click.echo(f"Removed {name}.")


def _apply_action(owner: str, name: str, action: Literal["pause", "resume"]) -> None:
    from bridge.features.watchers import controls

    db = open_database()
    controls.apply_action(db, _get_watcher(db, owner, name).id, action, "terminal")


def _get_watcher(db: Database, owner: str, name: str) -> Watcher:
    if watcher := watchers.find_watcher_by_name(db, owner, name):
        return watcher
    raise UserError(f"The owner “{owner}” has no watcher called {name}. See: turnbridge watch list")


def _wait_for_first_result(db: Database, watcher: Watcher) -> Watcher:
    """The bridge runs the check, since a terminal's environment could give another output."""
    from bridge.features.wakes import pauses

    deadline = time.monotonic() + FIRST_RESULT_TIMEOUT_SECONDS
    while time.monotonic() < deadline and not pauses.get_pause_end(db, watcher.owner):
        current = watchers.find_watcher(db, watcher.id)
        if not current or current.output_digest or current.error or current.state != "active":
            return current or watcher
        time.sleep(0.05)
    return watcher


def _describe_result(watcher: Watcher, limit: int) -> str:
    from bridge.markup import truncate_text

    if watcher.error:
        return f"\nError: {watcher.error}"
    if not watcher.output_digest:
        return "\nIt has not been checked yet."
    return f"\nOutput:\n{truncate_text(watcher.output, limit) or '(none)'}"


def _print_text(text: str) -> None:
    from bridge.markup import escape_prose

    click.echo(escape_prose(text))
