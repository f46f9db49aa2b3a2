"""Full database copies in the home directory. These functions block: call them in a thread."""

import time
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

from bridge import database_archives
from bridge.features.memory.files import report_errors
from bridge.features.memory.quotes import MAX_PREFIX_LENGTH, QuoteFinder
from config import filesystem
from config.paths import Home
from stores import archives

SIDECAR_SUFFIXES = ("-wal", "-shm", "-journal")


def find_copies(
    home: Home, texts: Iterable[str], on_error: Callable[[OSError], None]
) -> list[Path]:
    """Return the restore and migration copies that contain any of `texts`, relative to `home`.

    Compares raw bytes, since a copy may have another schema or be corrupt. SQLite stores columns
    without separators and can split a value across pages, so a prefix or a suffix is a match.
    """
    affixes = (
        affix for text in texts for affix in (text[:MAX_PREFIX_LENGTH], text[-MAX_PREFIX_LENGTH:])
    )
    finder = QuoteFinder(affixes, whole_words=False)
    directories, paths, copies = [home.migration_copies], [], set()
    with report_errors(on_error):
        directories += filesystem.list_directory(home.state, "replaced-*")
    for directory in directories:
        with report_errors(on_error):
            paths += filesystem.list_directory(directory)
    for path in paths:
        with report_errors(on_error):
            if _get_main_file(path).suffix in (".db", ".zip") and _search_copy(path, finder):
                copies.add(_get_main_file(path).relative_to(home.root))
    return sorted(copies)


def delete_copy(path: Path) -> None:
    for suffix in ("", *SIDECAR_SUFFIXES):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def stat_daily_copies(home: Home) -> dict[str, int]:
    """Map each daily copy's name to its modification time, in nanoseconds."""
    paths = database_archives.list_daily_copies(home)
    return {path.name: path.stat().st_mtime_ns for path in paths}


def replace_daily_copies(home: Home, outdated: dict[str, int]) -> None:
    """Write today's copy, then delete the `outdated` ones (a result of `stat_daily_copies`).

    The new copy records this step as pending. Comparing mtimes makes it a no-op after a restore.
    """
    names = {name for name, _ in stat_daily_copies(home).items() & outdated.items()}
    if names:
        today = time.strftime("%Y-%m-%d.zip")
        database_archives.write_daily_copy(home, home.daily_copies / today)
        for name in names - {today}:
            (home.daily_copies / name).unlink(missing_ok=True)


def _get_main_file(path: Path) -> Path:
    suffix = next(filter(path.name.endswith, SIDECAR_SUFFIXES), "")
    return path.with_name(path.name.removesuffix(suffix))


def _search_copy(path: Path, finder: QuoteFinder) -> bool:
    if path.suffix != ".zip":
        with path.open("rb") as stream:
            return finder.search_stream(stream)
    try:
        with zipfile.ZipFile(path) as archive:
            return any(finder.search_stream(archive.open(name)) for name in archive.namelist())
    except archives.DECOMPRESSION_ERRORS as error:
        raise OSError(0, str(error), str(path)) from None
