"""The zip format of backups, daily copies and pre-migration copies."""

import fcntl
import json
import os
import shutil
import sqlite3
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from config import filesystem
from config.paths import Home, get_user_home
from config.saving import write_atomically

MANIFEST_NAME = "turnbridge.json"
CHUNK_BYTES = 2**20
COPY_STEP_PAGES = 1024
MAX_UNSYNCED_BYTES = 2**26  # bounds the duration of one fsync, which cannot be interrupted

DECOMPRESSION_ERRORS: tuple[type[Exception], ...] = (zipfile.BadZipFile, zlib.error, EOFError)
# Zstandard takes a sixth of Deflate's time, but `unzip` and earlier releases cannot read it.
FAST_COMPRESSION = zipfile.ZIP_DEFLATED
with suppress(ImportError):  # a Python that was compiled without libzstd
    from compression.zstd import ZstdError

    DECOMPRESSION_ERRORS += (ZstdError,)
    FAST_COMPRESSION = zipfile.ZIP_ZSTANDARD


def write_archive(
    home: Home,
    connection: sqlite3.Connection,
    path: Path,
    files: Mapping[Path, Path],
    check_cancelled: Callable[[], None] = lambda: None,
    compression: int = zipfile.ZIP_DEFLATED,
) -> None:
    """Write the database and `files`, which maps member names to source files, to `path`.

    `check_cancelled` is called between chunks, and raises to abort the write.
    """
    with create_temporary_directory(home) as directory:
        _copy_database(connection, copy := directory / "database", check_cancelled)
        members = {Path("home", home.database.relative_to(home.root)): copy, **files}
        with (
            write_atomically(path) as output,
            zipfile.ZipFile(output, "w", compression, compresslevel=1) as archive,
        ):
            archive.writestr(MANIFEST_NAME, json.dumps(get_manifest(home)))
            for name, source in members.items():
                try:
                    _add_file(archive, output, source, name, check_cancelled)
                except FileNotFoundError:  # retention or Claude Code has just deleted it
                    if source == copy:
                        raise


def get_manifest(home: Home) -> dict[str, str]:
    """Return the directories whose paths a restore on another machine has to rewrite."""
    return {"bridge": str(home.root), "user": str(get_user_home())}


@contextmanager
def create_temporary_directory(home: Home) -> Iterator[Path]:
    """Yield a directory under `home.state`, locked against `remove_temporary_files`."""
    with (
        _lock_temporary_files(home, fcntl.LOCK_SH) as parent,
        TemporaryDirectory(dir=parent) as directory,
    ):
        yield Path(directory)


def remove_temporary_files(home: Home) -> bool:
    """Remove the files of interrupted copies and restores. Return False if one is in progress."""
    with (
        suppress(BlockingIOError),
        _lock_temporary_files(home, fcntl.LOCK_EX | fcntl.LOCK_NB) as parent,
    ):
        for directory in (
            *filesystem.list_directory(parent),
            *filesystem.list_directory(home.daily_copies, ".saving-*"),
            *filesystem.list_directory(home.migration_copies, ".saving-*"),
            *filesystem.list_directory(home.state, "tmp????????"),  # left by release 0.1.0
        ):
            if filesystem.is_directory(directory, follow_symlinks=False):
                shutil.rmtree(directory)
        return True
    return False


@contextmanager
def _lock_temporary_files(home: Home, operation: int) -> Iterator[Path]:
    (directory := home.state / "temporary").mkdir(mode=0o700, exist_ok=True)
    descriptor = os.open(home.state / "temporary.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, operation)
        yield directory
    finally:
        os.close(descriptor)


def _copy_database(
    source: sqlite3.Connection, path: Path, check_cancelled: Callable[[], None]
) -> None:
    """Copy one snapshot to the temporary file `path`. Writers are not blocked."""
    with closing(sqlite3.connect(path)) as target:
        target.execute("PRAGMA synchronous=OFF")
        # Without a read transaction, each commit of another connection would restart the copy.
        source.execute("BEGIN")
        try:
            source.execute("SELECT count(*) FROM sqlite_master").fetchall()
            source.backup(target, pages=COPY_STEP_PAGES, progress=lambda *_: check_cancelled())
        finally:
            source.rollback()


def _add_file(
    archive: zipfile.ZipFile,
    output: IO[bytes],
    source: Path,
    name: Path,
    check_cancelled: Callable[[], None],
) -> None:
    info = zipfile.ZipInfo.from_file(source, name, strict_timestamps=False)
    info.compress_type, info.compress_level = archive.compression, archive.compresslevel
    with source.open("rb") as reader, archive.open(info, "w") as writer:
        while chunk := reader.read(CHUNK_BYTES):
            check_cancelled()
            writer.write(chunk)
            if reader.tell() % MAX_UNSYNCED_BYTES == 0:
                os.fsync(output.fileno())
