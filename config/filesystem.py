"""File queries for which only "not found" means absent.

`Path.exists`, `is_file`, `glob` and `rglob` swallow every `OSError`, so an unreadable directory or
exhausted file descriptors would be reported as "not found". These functions raise instead.
"""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

NOT_FOUND_ERRORS = (FileNotFoundError, NotADirectoryError)


def get_status(path: Path, *, follow_symlinks: bool = True) -> os.stat_result | None:
    try:
        return path.stat(follow_symlinks=follow_symlinks)
    except NOT_FOUND_ERRORS:
        return None


def path_exists(path: Path, *, follow_symlinks: bool = True) -> bool:
    return get_status(path, follow_symlinks=follow_symlinks) is not None


def is_file(path: Path) -> bool:
    return (status := get_status(path)) is not None and stat.S_ISREG(status.st_mode)


def is_directory(path: Path, *, follow_symlinks: bool = True) -> bool:
    status = get_status(path, follow_symlinks=follow_symlinks)
    return status is not None and stat.S_ISDIR(status.st_mode)


def is_inside(path: Path | str, directory: Path | str) -> bool:
    """Return whether `path` is `directory` or below it. `Path.is_relative_to` is far slower."""
    return f"{path}/".startswith(f"{str(directory).rstrip('/')}/")


def list_directory(directory: Path, pattern: str = "*") -> list[Path]:
    """Return the sorted entries whose names match `pattern`. A missing directory has none."""
    try:
        return sorted(path for path in directory.iterdir() if path.match(pattern))
    except NOT_FOUND_ERRORS:
        return []


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield every non-directory entry below `directory`. Symlinks are not followed."""

    def raise_unless_not_found(error: OSError) -> None:
        if not isinstance(error, NOT_FOUND_ERRORS):
            raise error

    for parent, _, names in directory.walk(on_error=raise_unless_not_found):
        yield from (parent / name for name in sorted(names))
