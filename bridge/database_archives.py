"""Writes the database to a zip archive, for a backup or a daily copy."""

import zipfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import anyio.from_thread

from config import filesystem
from config.errors import UserError
from config.paths import Home
from stores import archives, maintenance
from stores.database import Database


def write_daily_copy(home: Home, path: Path) -> None:
    write_archive(home, path, compression=archives.FAST_COMPRESSION)


def write_archive(
    home: Home,
    path: Path,
    list_members: Callable[[Database], dict[Path, Path]] | None = None,
    compression: int = zipfile.ZIP_DEFLATED,
) -> None:
    """Write an archive to `path`. Safe in a thread, and while a bridge of any version runs."""
    with closing(Database(home, migrate=False)) as db:
        if integrity_error := maintenance.find_integrity_error(db, _check_cancelled):
            raise UserError(f"The database is damaged ({integrity_error}). Run: turnbridge doctor")
        files = list_members(db) if list_members else {}
        archives.write_archive(home, db.connection, path, files, _check_cancelled, compression)


def _check_cancelled() -> None:
    """Raise if this is a worker thread whose task has been cancelled, as on shutdown."""
    with suppress(anyio.NoEventLoopError):
        anyio.from_thread.check_cancelled()


def list_daily_copies(home: Home) -> list[Path]:
    """Return the paths of the daily copies, oldest first."""
    return filesystem.list_directory(home.daily_copies, "*.zip")
