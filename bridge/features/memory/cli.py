"""The `memory` subcommands, which list, print and restore versions of Claude's memory files."""

__lazy_modules__ = ["stores"]

from datetime import datetime
from itertools import groupby

import click

from bridge.cli import open_database
from stores import versions


@click.group("memory")
def manage_memory_files() -> None:
    """List, show and restore versions of Claude Code's memory files."""


@manage_memory_files.command("versions")
@click.argument("part_of_path", default="")
def list_versions(part_of_path: str) -> None:
    """List each file's versions, oldest first."""
    from bridge.markup import escape_invisible

    matches = [
        version
        for version in versions.list_versions(open_database())
        if part_of_path in str(version.path)
    ]
    for path, file_versions in groupby(matches, key=lambda version: version.path):
        click.echo(escape_invisible(str(path)) + ("" if path.exists() else " (deleted)"))
        for version in file_versions:
            saved_at = datetime.fromtimestamp(version.at).astimezone()
            click.echo(f"{version.id:>6}  {saved_at:%Y-%m-%d %H:%M}  {version.size:>7,} bytes")
    if not matches:
        click.echo("No version is kept. The running bridge keeps one whenever a file changes.")


@manage_memory_files.command("show")
@click.argument("version", type=int)
def show_version(version: int) -> None:
    """Print one version."""
    from bridge.features.memory import files

    db = open_database()
    click.echo(versions.get_content(db, files.get_version(db, version).id), nl=False)


@manage_memory_files.command("restore")
@click.argument("version", type=int)
def restore_version(version: int) -> None:
    """Put one version back. What the file holds now is kept as a version."""
    from bridge.features.memory import files

    db = open_database()
    stored_version = files.get_version(db, version)
    files.restore_file_version(db, stored_version)
    click.echo(f"Restored {stored_version.path}. Claude reads it when a session starts.")
