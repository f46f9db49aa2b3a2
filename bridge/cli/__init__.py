"""Helpers for the subcommands, which `bridge.main` loads.

aiogram and the SDK take seconds to import, so only the subcommands that need them import them.
"""

__lazy_modules__ = ["stores", "stores.database"]

import sqlite3
from contextlib import closing
from typing import TYPE_CHECKING

import click

from config.errors import SettingsError, UserError
from config.paths import Home
from stores import restores
from stores.database import Database

if TYPE_CHECKING:
    from config.settings import Settings  # pydantic is slow to import

EXIT_SETTINGS_ERROR = 78  # EX_CONFIG: the service manager must not restart the bridge
EXIT_NOT_RUNNING = 3  # the same code as `systemctl status`


def unwrap_exception_group(error: Exception) -> Exception:
    return (
        unwrap_exception_group(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
    )


def find_expected_error(caught: Exception) -> Exception | None:
    """Return the root error if its message is enough without a traceback, otherwise None."""
    error = unwrap_exception_group(caught)
    is_expected = isinstance(error, UserError | sqlite3.DatabaseError | OSError)
    return error if is_expected and not isinstance(error, BrokenPipeError) else None


def open_database(*, report_restore: bool = True) -> Database:
    """Open the home's database, and close it when the subcommand exits."""
    db = click.get_current_context().with_resource(closing(Database(Home.from_environment())))
    if report_restore and restores.is_unconfirmed(db):
        click.echo(restores.UNCONFIRMED_MESSAGE, err=True)
    return db


def require_channel(home: Home, settings: Settings) -> None:
    if not has_channel(settings):
        raise SettingsError(
            f"TELEGRAM_BOT_TOKEN is not set. Run `turnbridge init` in a terminal, or get a token "
            f"from @BotFather and put it in {home.env_file}. "
            "To try turnbridge with no bot, run: turnbridge chat"
        )


def has_channel(settings: Settings) -> bool:
    return bool(settings.telegram_bot_token or settings.slack_bot_token or settings.slack_app_token)
