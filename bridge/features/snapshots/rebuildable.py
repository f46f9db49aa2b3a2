"""Recognizes a directory that a tool can rebuild, by the tool's own marker and never by name."""

import os
import stat
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from bridge.features.snapshots import git_formats
from bridge.git_layout import find_repository
from config import filesystem

_CACHE_TAG_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"  # bford.info/cachedir
_NODE_MARKERS = (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml")
MARKER_NAMES = frozenset(("pyvenv.cfg", "CACHEDIR.TAG", *_NODE_MARKERS))
_VIRTUAL_ENVIRONMENT_NAMES = frozenset(
    ("pyvenv.cfg", "CACHEDIR.TAG", ".gitignore", ".lock", ".DS_Store")
) | {"bin", "etc", "include", "lib", "lib64", "man", "share"}
READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def has_valid_marker(descriptor: int, path: str, names: Collection[str]) -> bool:
    """Return whether the open directory at `path`, with the entries `names`, is marked."""
    if ".git" in names or "/.git/" in path:
        return False
    if "pyvenv.cfg" in names:  # `python -m venv .` puts the marker beside source files
        return _VIRTUAL_ENVIRONMENT_NAMES.issuperset(names)
    if "CACHEDIR.TAG" in names:
        return _read_regular_file("CACHEDIR.TAG", descriptor, 64).startswith(_CACHE_TAG_SIGNATURE)
    return path.endswith("/node_modules") and any(marker in names for marker in _NODE_MARKERS)


def has_tracked_files(directory: Path) -> bool:
    if not (repository := find_repository(directory)):
        return False
    index = repository.git_directory / "index"
    if not (status := filesystem.get_status(index, follow_symlinks=False)):
        return False
    tracked = _list_tracked_directories(index, (status.st_ino, status.st_ctime_ns, status.st_size))
    return tracked is None or bytes(directory.relative_to(repository.work_tree)) in tracked


@lru_cache(maxsize=8)
def _list_tracked_directories(index: Path, _cache_key: object) -> frozenset[bytes] | None:
    """Return None if the index cannot be parsed."""
    return git_formats.reduce_index(_read_regular_file(index, None, 2**28), _collect_directories)


def _collect_directories(entries: Iterable[git_formats.IndexEntry]) -> frozenset[bytes]:
    directories: set[bytes] = set()
    for path, _ in entries:
        while (path := path.rpartition(b"/")[0]) and path not in directories:
            directories.add(path)
    return frozenset(directories)


def _read_regular_file(path: Path | str, parent: int | None, max_bytes: int) -> bytes:
    try:
        if not stat.S_ISREG((status := os.lstat(path, dir_fd=parent)).st_mode):
            return b""
        with os.fdopen(os.open(path, READ_FLAGS, dir_fd=parent), "rb") as file:
            return file.read(min(max_bytes, status.st_size))
    except FileNotFoundError, PermissionError:
        return b""
