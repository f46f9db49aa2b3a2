"""Backups: one zip file with the database, the settings and the conversations' transcripts."""

import errno
import json
import re
import shutil
import sqlite3
import stat
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from bridge import database_archives
from bridge.core.cards import card_lifecycle
from bridge.core.malformed_rows import quarantine_malformed_rows
from bridge.core.outbound import get_spool_directory
from config import filesystem
from config.errors import SettingsError, UserError
from config.paths import Home, get_claude_home
from config.saving import write_atomically
from stores import archives, cards, codes, conversation_locks, logins, maintenance, restores
from stores.database import Database

MAX_DAILY_COPIES = 3
_DAMAGE_ERRORS: tuple[type[Exception], ...] = (
    *archives.DECOMPRESSION_ERRORS,
    KeyError,
    ValueError,
    sqlite3.DatabaseError,
)
_SYSTEM_ERRORS = ("SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR")  # not a corrupt backup
_RESTORED_CARD_PREFIX = (
    "**Restored from a backup.** If you have approved this before, it may run twice.\n\n"
)


@dataclass(frozen=True)
class RestoreResult:
    path_mapping: dict[str, str]  # each relocated directory's new path, by its old path
    replaced_directory: Path | None  # the directory that holds the replaced files


def write_backup(home: Home, path: Path) -> None:
    database_archives.write_archive(home, path, _list_members)


def _list_members(db: Database) -> dict[Path, Path]:
    """Return the files to back up beside the database, by their names in the archive."""
    home = db.home
    home_paths = [
        home.env_file,
        home.config_file,
        home.config_file.parent,
        get_spool_directory(home),
    ]
    home_paths += [home.get_downloads_directory(0).parent, db.home.guests_directory]
    transcripts = _walk_regular_files(*_list_transcript_paths(maintenance.list_session_ids(db)))
    return {
        "home" / file.relative_to(home.root): file for file in _walk_regular_files(*home_paths)
    } | {"claude" / file.relative_to(get_claude_home()): file for file in transcripts}


def ensure_daily_copy(home: Home) -> None:
    archive_path = home.daily_copies / time.strftime("%Y-%m-%d.zip")
    if not filesystem.path_exists(archive_path):
        archive_path.parent.mkdir(mode=0o700, exist_ok=True)
        database_archives.write_daily_copy(home, archive_path)
        for expired_copy in database_archives.list_daily_copies(home)[:-MAX_DAILY_COPIES]:
            expired_copy.unlink(missing_ok=True)


def restore_backup(home: Home, path: Path, *, force: bool) -> RestoreResult:
    """Verify the backup and every destination, then restore. The caller holds the lock."""
    with archives.create_temporary_directory(home) as directory:
        extracted_home, transcripts = Home(directory / "home"), directory / "claude"
        path_mapping = _extract_backup(path, extracted_home, archives.get_manifest(home))
        replaced_settings = (
            _list_settings_files(home) if _list_settings_files(extracted_home) else []
        )
        if (_has_state(home) or replaced_settings) and not force:
            raise UserError(
                f"{home.root} already has settings or conversations. "
                "To set them aside and restore anyway, add --force."
            )
        replaced = replaced_settings + filesystem.list_directory(
            home.state, f"{home.database.name}*"
        )
        destinations = {
            file: get_claude_home()
            / _remap_transcript_path(file.relative_to(transcripts), path_mapping)
            for file in _walk_regular_files(transcripts)
        } | {
            file: home.root / file.relative_to(extracted_home.root)
            for file in _walk_regular_files(extracted_home.root)
        }
        # Any other existing file stays: a transcript on this machine is at least as new.
        destinations = {
            file: destination
            for file, destination in destinations.items()
            if destination in (*replaced, home.database)
            or not filesystem.path_exists(destination, follow_symlinks=False)
        }
        replaced_directory = None
        if force:
            replaced_directory = Path(
                mkdtemp(prefix=time.strftime("replaced-%Y-%m-%d-"), dir=home.state)
            )
        for file in replaced:
            if replaced_directory:
                with suppress(FileNotFoundError):  # a -wal file is deleted on close
                    file.rename(replaced_directory / file.name)
            else:
                file.unlink(missing_ok=True)  # an empty database, as `status` or `doctor` leaves
        # The settings can grant access, so move them after the unconfirmed database.
        order = {
            extracted_home.database: 1,
            extracted_home.env_file: 2,
            extracted_home.config_file: 2,
        }
        for file in sorted(destinations, key=lambda file: order.get(file, 0)):
            _move_file(file, destinations[file])
    return RestoreResult(path_mapping, replaced_directory)


def _extract_backup(path: Path, target_home: Home, manifest: dict[str, str]) -> dict[str, str]:
    """Extract, verify and migrate the backup at `path` into `target_home`.

    Return the new path of each directory that differs in `manifest`, by its old path.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            backup_manifest = json.loads(archive.read(archives.MANIFEST_NAME))
            path_mapping = {backup_manifest[name]: new for name, new in manifest.items()}
            archive.extractall(target_home.root.parent)
        if not filesystem.path_exists(target_home.database):
            raise ValueError("it has no database")
        with closing(Database(target_home, migrate=False)) as db:
            if corruption := maintenance.find_integrity_error(db):
                raise ValueError(corruption)
            db.apply_migrations()
            quarantine_malformed_rows(db)
            maintenance.rewrite_paths(db, lambda text: _remap_paths(text, path_mapping))
            _invalidate_stale_state(db)
    except SettingsError:
        raise UserError(f"{path} is from a newer turnbridge. Upgrade this one first.") from None
    except _DAMAGE_ERRORS as error:
        if getattr(error, "sqlite_errorname", "").startswith(_SYSTEM_ERRORS):
            raise UserError(
                f"Cannot unpack {path} into {target_home.root.parent}: {error}"
            ) from None
        raise UserError(f"{path} is not a whole turnbridge backup: {error}") from None
    for file in _walk_regular_files(target_home.env_file, target_home.config_file):
        file.write_bytes(_remap_paths(file.read_text("utf-8-sig"), path_mapping).encode())
    return {old: new for old, new in path_mapping.items() if old != new}


def _invalidate_stale_state(db: Database) -> None:
    """Require confirmation of state that may have been run or revoked since the backup."""
    restores.set_unconfirmed(db, True)
    logins.delete_all_logins(db)
    conversation_locks.release_all_locks(db)  # their holders are not running
    codes.delete_all_codes(db)
    for card in cards.list_open_cards(db):
        if card.kind != "question":
            card_lifecycle.revise_card(
                db,
                card,
                _RESTORED_CARD_PREFIX + card.body.removeprefix(_RESTORED_CARD_PREFIX),
                card.choices,
            )


def _remap_paths(text: str, path_mapping: dict[str, str]) -> str:
    """Return `text` with each path prefix that is a key of `path_mapping` replaced."""
    prefix_pattern = "|".join(map(re.escape, sorted(path_mapping, key=len, reverse=True)))
    return re.sub(
        rf"(?<![\w./:~-])(?:{prefix_pattern})(?![\w.-])", lambda match: path_mapping[match[0]], text
    )


def _remap_transcript_path(file: Path, path_mapping: dict[str, str]) -> Path:
    """Return the new path of `file`. Claude Code derives it from the project's path."""
    for old, new in path_mapping.items():
        old, new = (re.sub("[^A-Za-z0-9]", "-", path) for path in (old, new))
        if file.parts[0] == "projects" and f"{file.parts[1]}-".startswith(f"{old}-"):
            return Path("projects", new + file.parts[1].removeprefix(old), *file.parts[2:])
    return file


def _list_transcript_paths(session_ids: set[str]) -> list[Path]:
    """Return each session's transcript, and its directory of subagents and tool results."""
    projects = filesystem.list_directory(get_claude_home() / "projects")
    entries = (entry for project in projects for entry in filesystem.list_directory(project))
    return [entry for entry in entries if entry.stem in session_ids]


def _walk_regular_files(*paths: Path) -> Iterator[Path]:
    """Yield regular files. Links in a directory are skipped: a guest's could point at anything."""
    for path in paths:
        if filesystem.is_file(path):
            yield path
        for file in filesystem.walk_files(path):
            status = filesystem.get_status(file, follow_symlinks=False)
            if status and stat.S_ISREG(status.st_mode):
                yield file


def _move_file(source: Path, destination: Path) -> None:
    """Move atomically, across file systems too: a later restore would keep a partial file."""
    destination.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    source.chmod(0o600)
    try:
        source.replace(destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with source.open("rb") as reader, write_atomically(destination) as writer:
            shutil.copyfileobj(reader, writer)


def _list_settings_files(home: Home) -> list[Path]:
    files = (home.env_file, home.config_file)
    return [file for file in files if filesystem.path_exists(file, follow_symlinks=False)]


def _has_state(home: Home) -> bool:
    if not filesystem.path_exists(home.database):
        return False
    try:
        with closing(Database(home, migrate=False)) as db:
            return bool(db.list_applied_migrations()) and not maintenance.is_unused(db)
    except sqlite3.DatabaseError, SettingsError:
        return True  # an unreadable database may still be recoverable
