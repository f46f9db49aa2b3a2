"""The subcommands that set up and run the bridge."""

__lazy_modules__ = ["stores", "stores.database"]

import gc
import getpass
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from bridge.cli import (
    find_expected_error,
    has_channel,
    open_database,
    require_channel,
    unwrap_exception_group,
)
from config.errors import SettingsError
from config.paths import Home
from stores import bindings, database, inbox
from stores.database import Database

if TYPE_CHECKING:
    from config.settings import Settings

MAX_HISTORY_ENTRIES = 1000


@click.command("run")
@click.option("--launchd", is_flag=True, hidden=True)
def run_bridge(launchd: bool) -> None:
    """Run the bridge until it is stopped. The first time, it walks through the set-up."""
    # Collections of the older generations would take a tenth of the start, and free nothing.
    gc.set_threshold(20_000, 10**6)
    from bridge import clock, lock
    from bridge.operations import service_environment
    from config import loading

    if launchd:  # launchd restarts a job unless it exits with 0, so invert the exit codes
        click.get_current_context().meta["exit_settings"] = 0
    home = Home.from_environment()
    service_environment.load_private_variables()
    settings = loading.load_settings(home)
    clock.get_system_zone()  # an invalid TZ is a settings error
    database.migrate_in_subprocess(home)
    for error, fix in loading.list_migration_notices(home, settings):
        click.echo(f"Warning: {error} {fix}", err=True)
    with lock.hold_lock(home, "run"):
        is_first_run = not has_channel(settings) and _is_interactive_terminal()
        if is_first_run:
            from bridge.operations.setup_wizard import SetupWizard

            settings = SetupWizard(open_database(), is_interactive=True).run_steps(None, None, None)
        require_channel(home, settings)
        _serve_channels(
            home,
            settings,
            pairing_db=open_database() if is_first_run or _is_pairing_pending(settings) else None,
        )
    sys.exit(1 if launchd else 0)


@click.command("init")
@click.option("--token", help="The bot's token, or - to read it from standard input.")
@click.option("--root", help="The folder that Claude works in.")
@click.option("--timezone", help="Such as Europe/Berlin. By default, this machine's.")
@click.option("--no-input", is_flag=True, help="Ask nothing, as when there is no terminal.")
def initialize_home(
    token: str | None, root: str | None, timezone: str | None, no_input: bool
) -> None:
    """Set up the bot, the login and the folder, and pair."""
    from bridge import lock
    from bridge.cli.pairing_code import print_pairing_code
    from bridge.core import pairing
    from bridge.operations import setup_wizard
    from config import loading

    db, is_interactive = (
        open_database(report_restore=False),
        _is_interactive_terminal() and not no_input,
    )
    token = sys.stdin.readline().strip() if token == "-" else token
    if not (is_interactive or token or loading.load_settings(db.home).telegram_bot_token):
        raise SettingsError("The bot's token is missing. Give --token, or set TELEGRAM_BOT_TOKEN.")
    with lock.hold_lock(db.home, "init"):
        settings = setup_wizard.SetupWizard(db, is_interactive).run_steps(token, root, timezone)
        pairing.sync_listed_owners(db, settings)
        if is_interactive and not setup_wizard.find_paired_owner(db):
            _serve_channels(db.home, settings, pairing_db=db, keep_running=False)
        else:
            if not setup_wizard.find_paired_owner(db):
                print_pairing_code(db, bindings.DEFAULT_OWNER)
            setup_wizard.print_setup_summary(db)
    click.echo("The bot answers once the bridge is running: turnbridge run")


@click.command("login", context_settings={"ignore_unknown_options": True})
@click.option("--token", "as_token", is_flag=True, help="Save a token, which guests need.")
@click.argument("login_flags", nargs=-1, metavar="[FLAGS]...")
def log_in_to_claude(as_token: bool, login_flags: tuple[str, ...]) -> None:
    """Log in to Claude, with the claude that the bridge runs.

    FLAGS go to `claude auth login`, such as --console or --sso.
    """
    from bridge.claude import account
    from config import loading, saving

    db = open_database()
    settings = loading.load_settings(db.home)
    if as_token:
        account.create_token(settings)
        token = click.prompt("Paste that token", hide_input=True)
        saving.save_settings(db.home, {"claude_code_oauth_token": token})
        click.echo("Saved. Restart the bridge for it to take effect.")
        return
    account.log_in(settings, *login_flags)
    for prompt in inbox.list_all_unfinished_prompts(db):
        if prompt.retry_reason in ("login", "plan"):
            inbox.update_prompt(db, prompt.id, not_before=0)
    if settings.anthropic_api_key or settings.claude_code_oauth_token:
        click.echo(
            "Note: ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN is set, and outranks a login."
        )


@click.command("chat")
def run_terminal_chat() -> None:
    """Talk to the bridge in this terminal, with no bot."""
    import anyio

    from adapters.terminal import TERMINAL, Terminal
    from bridge import clock, lock
    from config import loading

    home = Home.from_environment()
    settings = loading.load_settings(home)
    clock.get_system_zone()  # an invalid TZ is a settings error
    with lock.hold_lock(home, "chat"), _configure_logging(home, logging.ERROR):
        from bridge import app

        owner, name = bindings.DEFAULT_OWNER, getpass.getuser()
        db = open_database()
        # From the inbox, so that retention and /forget apply, and no file has another copy.
        history = inbox.list_typed_texts(db, TERMINAL, MAX_HISTORY_ENTRIES)
        bindings.upsert_binding(db, TERMINAL, "local", owner, "owner", name=name, chat=TERMINAL)
        click.echo("Write a message, or /help. A number taps a button, and Ctrl-D ends.\n")
        anyio.run(app.run_bridge, home, settings, [Terminal(history)])


def _is_pairing_pending(settings: Settings) -> bool:
    """Return whether the terminal is interactive and the setup ended before any pairing."""
    if (
        not (_is_interactive_terminal() and settings.telegram_bot_token)
        or settings.allowlisted_owners
    ):
        return False
    from bridge.operations import setup_wizard

    return not setup_wizard.find_paired_owner(open_database())


def _is_interactive_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def _serve_channels(
    home: Home, settings: Settings, pairing_db: Database | None, keep_running: bool = True
) -> None:
    """Run the bridge. With `pairing_db`, pair its first owner concurrently.

    If `keep_running` is false, stop the bridge after the pairing.
    """
    import anyio

    import adapters
    from bridge import app
    from bridge.core import pairing

    async def pair_first_owner(db: Database, cancel_scope: anyio.CancelScope) -> None:
        from bridge.operations import setup_wizard

        pairing.sync_listed_owners(db, settings)
        if setup_wizard.find_paired_owner(db) or await setup_wizard.wait_for_pairing(db):
            setup_wizard.print_setup_summary(db)
        if keep_running:
            click.echo("The bridge is running. Ctrl-C stops it.")
        else:
            cancel_scope.cancel()

    async def run_tasks() -> None:
        async with anyio.create_task_group() as tasks:
            if pairing_db:
                tasks.start_soon(pair_first_owner, pairing_db, tasks.cancel_scope)
            await app.run_bridge(home, settings, channels)
            tasks.cancel_scope.cancel()

    with _configure_logging(home, logging.WARNING if pairing_db else logging.INFO):
        channels = adapters.create_channels(settings)
        anyio.run(run_tasks)


@contextmanager
def _configure_logging(home: Home, level: int) -> Iterator[None]:
    """Configure logging. A crash is logged too, so that it is redacted and `/logs` shows it."""
    import structlog

    from bridge import logs

    logs.configure_logging(home, level)
    try:
        yield
    except Exception as caught:
        if find_expected_error(caught):
            raise
        structlog.get_logger().critical(
            "The bridge crashed.", exc_info=unwrap_exception_group(caught)
        )
        sys.exit(1)
