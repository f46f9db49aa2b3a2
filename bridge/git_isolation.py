"""Builds the private git directory that each of the bridge's git calls uses.

A sandboxed command can write a repository's config, hooks and attributes, and the scripts that the
user's config names. So git gets a directory with the repository's data, no hooks, and only the
allow-listed settings. It reads no other config, and its `PATH` has no program.
"""

import errno
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bridge import git_layout
from bridge.git_layout import Repository
from config import filesystem
from config.errors import UserError
from config.paths import get_user_home

# These select or compare content. None names a program, a URL or another repository.
_ALLOWED_KEY = re.compile(
    r"""core\.(repositoryformatversion|bare|filemode|symlinks|ignorecase|precomposeunicode|autocrlf
        |eol|trustctime|checkstat|ignorestat|sparsecheckout(cone)?|excludesfile|attributesfile
        |sharedrepository|logallrefupdates|abbrev)
      | extensions\.(objectformat|compatobjectformat|refstorage|worktreeconfig)
      | index\.sparse | sparse\.expectfilesoutsideofpatterns
      | status\.(showuntrackedfiles|renames) | log\.(follow|showroot)
      | diff\.(algorithm|context|renames|renamelimit|indentheuristic)
      | branch\.(autosetupmerge|autosetuprebase|.+\.(remote|pushremote|merge))
      | remote\.(pushdefault|.+\.(fetch|push)) | push\.default | checkout\.defaultremote
      | user\.(name|email)""",
    re.VERBOSE,
)
# Git checks the index's files in up to 20 threads. With few cores they save little time, and the
# event loop waits up to 50 ms for a core.
_MIN_PRELOAD_CORE_COUNT = 3
_COMMON_FILES = ("packed-refs", "shallow", "info/exclude", "info/attributes", "info/grafts")
_WORKTREE_FILE = re.compile(r"[A-Z_]*HEAD|AUTO_MERGE|index|sharedindex\.\w+")
_REF_DIRECTORIES = ("refs", "logs", "reftable")
_OBJECT_ENTRIES = (
    *(f"{n:02x}" for n in range(256)),
    "pack",
    "info/commit-graph",
    "info/commit-graphs",
)


@dataclass(frozen=True)
class ConfigEntry:
    scope: str
    key: str
    value: str


def build_git_directory(repository: Repository, config: list[ConfigEntry], root: Path) -> Path:
    """Fill the empty directory `root` as a common directory, and return the value for `GIT_DIR`."""
    common, git_directory = repository.common_directory, root
    (root / "worktrees").mkdir()
    if repository.git_directory != common:
        git_directory = root / "worktrees" / repository.git_directory.name
        git_directory.mkdir()
        (git_directory / "commondir").write_text("../..\n")
        (git_directory / "gitdir").write_bytes(os.fsencode(repository.work_tree / ".git"))
        _copy_file(common, "HEAD", root)
        _link_directories(repository.git_directory, _REF_DIRECTORIES, git_directory)
    for worktree in git_layout.list_linked_worktrees(common):
        if worktree.git_directory != repository.git_directory:
            (root / "worktrees" / worktree.git_directory.name).symlink_to(worktree.git_directory)
    for name in _COMMON_FILES:
        _copy_file(common, name, root)
    names = filter(
        _WORKTREE_FILE.fullmatch, (path.name for path in repository.git_directory.iterdir())
    )
    for name in (*names, "info/sparse-checkout"):
        _copy_file(repository.git_directory, name, git_directory)
    _link_directories(common, _REF_DIRECTORIES, root)
    _link_objects(common / "objects", root)
    _write_config(config, root, git_directory)
    return git_directory


def build_environment(repository: Repository, root: Path, git_directory: Path) -> dict[str, str]:
    """Return git's whole environment. `root` has no user config, and `root/bin` no program."""
    return {
        "GIT_DIR": str(git_directory),
        "GIT_WORK_TREE": str(repository.work_tree),
        "HOME": str(root),
        "PATH": str(root / "bin"),
        "GIT_EXEC_PATH": str(root / "bin"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ALLOW_PROTOCOL": "",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_NO_REPLACE_OBJECTS": "1",  # a replacement would make a diff show another commit
        "LC_ALL": "C",
    }


def _link_objects(source: Path, root: Path) -> None:
    """Link the entries one by one, to omit `info/alternates`, which can name any repository.

    The links take most of a call's time, so they are kept beside `root` for later calls.
    """
    _reject_symlinks(source)
    cached = root.with_name(f"objects-{hashlib.sha256(os.fsencode(source)).hexdigest()[:32]}")
    if not filesystem.path_exists(cached):
        (root / "links/info").mkdir(parents=True)
        (root / "links/source").symlink_to(source)
        for name in _OBJECT_ENTRIES:  # a short target needs no disk block
            (root / "links" / name).symlink_to(f"{'../' * name.count('/')}source/{name}")
        try:
            (root / "links").rename(cached)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:  # a concurrent call created it
                raise
    os.utime(cached)  # marks it as in use
    (root / "objects").symlink_to(cached)


def _link_directories(source: Path, names: Iterable[str], target: Path) -> None:
    for name in names:
        if filesystem.path_exists(source / name, follow_symlinks=False):
            _reject_symlinks(source / name)
            (target / name).symlink_to(source / name)


def _reject_symlinks(directory: Path) -> None:
    if directory.is_symlink():
        raise _create_file_type_error(directory)
    pending = [str(directory)]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if entry.is_symlink():
                        raise _create_file_type_error(entry.path)
                    if entry.is_dir():
                        pending.append(entry.path)
        except filesystem.NOT_FOUND_ERRORS:
            continue  # a concurrent `git gc` removed it


def _copy_file(source: Path, name: str, target: Path) -> None:
    """Copy a regular file, if it exists. Git needs the index's mtime to detect racy entries."""
    path = source / name
    if path.is_symlink() or path.parent.is_symlink():
        raise _create_file_type_error(path)
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except filesystem.NOT_FOUND_ERRORS:
        return
    try:
        if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            raise _create_file_type_error(path)
        (target / name).parent.mkdir(exist_ok=True)
        with open(descriptor, "rb", closefd=False) as file, (target / name).open("wb") as copy:
            shutil.copyfileobj(file, copy)
    finally:
        os.close(descriptor)
    os.utime(target / name, ns=(status.st_atime_ns, status.st_mtime_ns))


def _create_file_type_error(path: Path | str) -> UserError:
    return UserError(
        f"{path} is a symlink or a special file, which could lead outside the repository. "
        "Replace it with a regular file or folder."
    )


def _write_config(config: list[ConfigEntry], root: Path, git_directory: Path) -> None:
    user_directory = Path(os.environ.get("XDG_CONFIG_HOME") or get_user_home() / ".config", "git")
    shared = [
        ("core.excludesfile", str(user_directory / "ignore")),
        ("core.attributesfile", str(user_directory / "attributes")),
        ("core.preloadindex", str((os.process_cpu_count() or 1) >= _MIN_PRELOAD_CORE_COUNT)),
        ("core.quotepath", "false"),
    ]
    per_worktree: list[tuple[str, str]] = []  # `git worktree add` copies these to the new worktree
    for entry in config:
        key, value = entry.key, entry.value
        is_format = key.startswith(("extensions.", "core.repositoryformat"))
        if not _ALLOWED_KEY.fullmatch(key) or (is_format and entry.scope != "local"):
            continue
        if is_format and not value.isalnum():  # `refStorage` can name a directory
            raise UserError(f"I cannot read a repository whose {key} is {value[:80]}.")
        if key.endswith("file") and value.startswith("~/"):
            value = f"{get_user_home()}{value[1:]}"
        (per_worktree if entry.scope == "worktree" else shared).append((key, value))
    (root / "config").write_bytes(format_config(shared))
    if per_worktree:
        (git_directory / "config.worktree").write_bytes(format_config(per_worktree))


def format_config(entries: Iterable[tuple[str, str]]) -> bytes:
    def quote_text(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'

    lines = []
    for key, value in entries:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        header = f"{section} {quote_text(subsection)}" if subsection else section
        lines.append(f"[{header}]\n{name} = {quote_text(value)}\n")
    return os.fsencode("".join(lines))
