"""The `backup`, `restore`, `confirm-restore` and `cleanup` subcommands."""

__lazy_modules__ = ["stores"]

import time
from contextlib import nullcontext, suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bridge.cli import open_database
from config import filesystem
from config.errors import SettingsError, UserError
from config.paths import Home
from config.redaction import redact_secrets
from stores import maintenance, restores

if TYPE_CHECKING:
    from bridge.operations.restore_review import ReviewItem


@click.command("backup")
@click.argument("path_argument", metavar="PATH", type=click.Path())
@click.option("--force", is_flag=True, help="Replace a file that is at PATH.")
def write_backup(path_argument: str, force: bool) -> None:
    """Save the database, the settings and the transcripts.

    PATH is a new zip file, or a folder to put one in. The bridge may be running.
    """
    from bridge.operations import backup
    from config import loading
    from config.settings import VARIABLES_BY_SETTING

    home, path = Home.from_environment(), Path(path_argument)
    if path_argument.endswith("/"):
        path.mkdir(mode=0o700, exist_ok=True)
    if filesystem.is_directory(path):
        path /= time.strftime("turnbridge-%Y-%m-%d-%H%M%S.zip")
    if not filesystem.path_exists(home.database):
        raise UserError(f"There is nothing to back up in {home.root}.")
    if not filesystem.is_directory(path.parent):
        raise UserError(f"There is no folder {path.parent}.")
    if filesystem.path_exists(path) and not (force and filesystem.is_file(path)):
        raise UserError(f"{path} exists. Choose another name, or add --force.")
    backup.write_backup(home, path)
    click.echo(
        f"Saved {path} ({_format_file_size(path)}). It holds your tokens and chats: "
        f"keep it private."
    )
    with suppress(SettingsError):  # invalid settings do not fail the backup
        if unsaved_settings := loading.get_unsaved_settings(home):
            names = ", ".join(VARIABLES_BY_SETTING[name][0] for name in unsaved_settings)
            click.echo(f"Not in it, since only this shell has them: {names}")


@click.command("restore")
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Set aside the state that is here, and restore.")
def restore_backup(path: Path, force: bool) -> None:
    """Bring back a backup or a daily copy. Nothing in it runs until `confirm-restore`."""
    from bridge import lock
    from bridge.operations import backup
    from config import loading

    home = Home.from_environment()
    with lock.hold_lock(home, "restore", starts_bridge=False):
        restored = backup.restore_backup(home, path, force=force)
    click.echo(f"Restored into {home.root}.")
    if restored.replaced_directory:
        click.echo(f"What it replaced is in {restored.replaced_directory}.")
    for old, new in restored.path_mapping.items():
        click.echo(f"Paths under {old} now point to {new}.")
    db = open_database(report_restore=False)
    for project in maintenance.list_project_paths(db):
        if project.is_relative_to(db.home.guests_directory):
            project.mkdir(parents=True, exist_ok=True)  # a guest's empty directory
        elif not project.is_dir():
            click.echo(f"A backup holds no project files. Put this folder back: {project}")
    try:
        loading.load_settings(home).root.mkdir(parents=True, exist_ok=True)
    except SettingsError as error:
        click.echo(f"The settings need a change on this machine:\n{error}")
    click.echo("The bridge does not start until you confirm what the backup allows and would run.")
    click.echo("Next: turnbridge confirm-restore")


@click.command("confirm-restore")
@click.option(
    "--reject", "selectors", metavar="ID", multiple=True, help="An item, or a kind such as grant."
)
@click.option("--yes", is_flag=True, help="Keep everything else without being asked.")
@click.option("--dry-run", is_flag=True, help="Only list the items.")
def confirm_restore(selectors: tuple[str, ...], yes: bool, dry_run: bool) -> None:
    """Choose which of a restored backup's access and unfinished work to keep."""
    from bridge import lock
    from bridge.operations import restore_review
    from config import loading

    db, is_interactive = open_database(report_restore=False), not (yes or dry_run)
    if not restores.is_unconfirmed(db):
        click.echo("No restore awaits confirmation.")
        return
    with lock.hold_lock(db.home, "confirm-restore", starts_bridge=False):
        settings = loading.load_settings(db.home)
        sections = restore_review.load_sections()
        items = restore_review.list_items(db, settings, sections)
        rejected = restore_review.select_items(sections, items, selectors)
        _print_section(
            "Settings that grant access.", restore_review.describe_access_settings(settings)
        )
        if is_interactive and not click.confirm("Keep them?", default=None):
            raise UserError(
                f"Nothing was confirmed. Edit {db.home.config_file} or {db.home.env_file}, "
                "and run confirm-restore again."
            )
        rejected_ids = {item.id for item in rejected}
        remaining = (item for item in items if item.id not in rejected_ids)
        for section, group in groupby(remaining, lambda item: item.section):
            section_items = list(group)
            lines = [f"{item.id} - {item.description}" for item in section_items]
            _print_section(section.heading, lines)
            if is_interactive:
                rejected += _prompt_for_rejections(section_items)
        if not dry_run:
            restore_review.confirm_restore(db, rejected)
            kept_count = len(items) - len(rejected)
            click.echo(f"\nKept {kept_count}, rejected {len(rejected)}. Next: turnbridge doctor")


def _print_section(heading: str, lines: list[str]) -> None:
    click.secho(f"\n{heading}", bold=True)
    for line in lines:
        click.echo(f"  {_format_line(line)}")


def _format_line(text: str) -> str:
    """Collapse `text` to one printable line, so that it cannot imitate or hide an item."""
    from bridge.markup import escape_invisible

    return escape_invisible(" ".join(redact_secrets(text).split()))


def _prompt_for_rejections(items: list[ReviewItem]) -> list[ReviewItem]:
    answer = "some"
    if len(items) > 1:
        answer = click.prompt("Keep which?", type=click.Choice(["all", "none", "some"]))
    if answer != "some":
        return items if answer == "none" else []
    return [
        item for item in items if not click.confirm(f"Keep {_format_line(item.id)}?", default=None)
    ]


@click.command("cleanup")
@click.option("--dry-run", is_flag=True, help="Only show what would be deleted.")
def delete_expired_data(dry_run: bool) -> None:
    """Delete finished work and files over 30 days old."""
    from bridge.markup import escape_invisible, format_count
    from bridge.operations import retention
    from stores import upgrades

    db = open_database()
    with maintenance.open_dry_run(db) if dry_run else nullcontext():
        row_counts = retention.delete_expired_rows(db)
    files = [*retention.list_expired_files(db.home), *upgrades.list_expired_copies(db.home)]
    lines = [
        f"{format_count(row_count, 'row')} of {table}"
        for table, row_count in row_counts.items()
        if row_count
    ]
    lines += [escape_invisible(f"{file} ({_format_file_size(file)})") for file in files]
    if not dry_run:
        retention.delete_expired_files(db.home)
        upgrades.delete_expired_copies(db.home)
    if lines:
        click.echo("\n  ".join(["Would delete:" if dry_run else "Deleted:", *lines]))
    else:
        click.echo(f"Nothing to delete: it is kept for {retention.RETENTION_DAYS} days.")


def _format_file_size(file: Path) -> str:
    from rich.filesize import decimal

    return decimal(file.stat().st_size)
