"""Runs git for the bridge itself, as opposed to Claude's tool calls.

`open_repository` is the only way to do so. See `git_isolation` for what git can then read and run.
"""

import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePath
from subprocess import CompletedProcess

import anyio

from bridge import git_isolation, git_layout, protected_paths
from bridge.git_isolation import ConfigEntry
from bridge.git_layout import Repository
from bridge.subprocesses import run_program
from config import filesystem, secret_files
from config.errors import UserError
from config.paths import Home

TIMEOUT_SECONDS = 20
STALE_DIRECTORY_SECONDS = 24 * 3600
# These locate the user's config. `GIT_DIR` and its like are never inherited.
_CONFIG_VARIABLE = re.compile(r"HOME|PATH|XDG_CONFIG_HOME|GIT_CONFIG_\w+")
# These would start git in each submodule, with that submodule's own config.
_RECURSIVE_SUBCOMMANDS = ("status", "diff", "diff-files", "diff-index")
# A larger file is not compared. This is only for diffs: git hashes such a file 10 times slower.
_DIFF_SETTING = ("-c", "core.bigFileThreshold=2m")


@dataclass(frozen=True)
class IsolatedGit:
    """A repository, with its `HEAD` and index as they were when it was opened."""

    repository: Repository
    directory: Path  # git's working directory
    private_directory: Path  # the common directory that git sees
    program: str
    environment: Mapping[str, str]

    @cached_property
    def prefix(self) -> str:
        """The path of `directory` in the work tree: empty, or with a trailing slash."""
        parts = self.directory.relative_to(self.repository.work_tree).parts
        return "".join(f"{part}/" for part in parts)

    async def read_output(
        self,
        *arguments: str,
        accept: tuple[int, ...] = (0,),
        seconds: int = TIMEOUT_SECONDS,
        stdin: bytes = b"",
    ) -> bytes:
        """Return git's stdout. Raise UserError if the exit code is not in `accept`."""
        if arguments[0] in _RECURSIVE_SUBCOMMANDS:
            arguments = (arguments[0], "--ignore-submodules=dirty", *arguments[1:])
        settings = _DIFF_SETTING if arguments[0].startswith("diff") else ()
        command = (self.program, "-C", str(self.directory), *settings, *arguments)
        result = await _run_process(command, self.environment, self.directory, seconds, stdin)
        if result.returncode in accept:
            return result.stdout
        alternates = self.repository.common_directory / "objects/info/alternates"
        if (status := filesystem.get_status(alternates)) and status.st_size:
            raise UserError(
                f"git failed, and I do not read the other repositories that {alternates} names. "
                "To copy their objects, run `git repack -a -d` and then delete that file."
            )
        raise _create_error(result)

    async def read_text(self, *arguments: str, accept: tuple[int, ...] = (0,)) -> str:
        return (await self.read_output(*arguments, accept=accept)).decode(errors="replace")

    async def read_fields(
        self, *arguments: str, accept: tuple[int, ...] = (0,), stdin: bytes = b""
    ) -> list[str]:
        """Return the non-empty, NUL-separated fields of git's stdout."""
        output = await self.read_output(*arguments, accept=accept, stdin=stdin)
        return [os.fsdecode(field) for field in output.split(b"\0") if field]

    async def get_filters(self, names: Collection[str]) -> dict[str, str]:
        """Return the `filter` attribute of those `names` that have one, such as `lfs`.

        The names are relative to the work tree. No filter runs, so git compares and checks out
        those files unconverted.
        """
        values = await self.get_attribute(names, "filter")
        return {name: value for name, value in values.items() if value != "unset"}

    async def get_attribute(self, names: Collection[str], attribute: str) -> dict[str, str]:
        """Return the value, `set` or `unset` for those `names` that specify `attribute`."""
        if not names:
            return {}
        root = os.fsencode(self.repository.work_tree)
        stdin = b"".join(b"%b/%b\0" % (root, os.fsencode(name)) for name in names)
        output = await self.read_output("check-attr", "-z", "--stdin", attribute, stdin=stdin)
        pairs = zip(names, output.split(b"\0")[2::3], strict=True)
        return {name: os.fsdecode(value) for name, value in pairs if value != b"unspecified"}

    async def select_hidden_names(self, names: Collection[str]) -> list[str]:
        """Return the secret and denied paths in `names`, which are relative to the work tree."""
        root = self.repository.work_tree
        # The bridge's home directory can be inside a project.
        denied_prefixes = tuple(
            f"{path.relative_to(root)}/"
            for path in protected_paths.list_denied_paths(Home.from_environment())
            if path.is_relative_to(root)
        )

        def is_hidden(name: str) -> bool:
            is_denied = f"{name}/".startswith(denied_prefixes)
            return is_denied or secret_files.is_secret_path(PurePath(root, name))

        return await anyio.to_thread.run_sync(lambda: sorted(filter(is_hidden, names)))

    async def copy_setting(self, key: str) -> None:
        """Store in the repository's own config the value that git gave to `key`, if any."""
        if values := await self.read_fields("config", "-z", "--local", key, accept=(0, 1)):
            if (path := self.repository.common_directory / "config").is_symlink():
                raise UserError(f"{path} is a symlink, so I did not set {key} in it.")
            await self.read_output("config", "--file", str(path), key, values[-1])

    def allow_git_subprocesses(self) -> None:
        """Let git start git, which `worktree add` does on the private directory alone."""
        (self.private_directory / "bin").mkdir()
        (self.private_directory / "bin/git").symlink_to(self.program)


@asynccontextmanager
async def open_repository(
    directory: Path, repository: Repository | None = None
) -> AsyncIterator[IsolatedGit]:
    """Yield git for `repository`, or the one that contains `directory`. Else raise UserError."""
    root = None
    try:
        try:
            repository = repository or git_layout.require_repository(directory)
            program = _find_program(repository)
            config = await read_config(program, repository)
            parent = Home.from_environment().state / "git"  # no sandbox can write there
            await anyio.to_thread.run_sync(_remove_stale_directories, parent)
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            root = Path(tempfile.mkdtemp(dir=parent))
            git_directory = await anyio.to_thread.run_sync(
                git_isolation.build_git_directory, repository, config, root
            )
        except OSError as error:
            raise UserError(f"I cannot read the git repository of {directory}: {error}") from None
        environment = git_isolation.build_environment(repository, root, git_directory)
        yield IsolatedGit(repository, directory.resolve(), root, program, environment)
    finally:
        if root:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(shutil.rmtree, root, True)


async def read_user_config(directory: Path) -> list[tuple[str, str]]:
    """Return the user's global keys and values as they apply in `directory`."""
    absent = directory / ".git"
    repository = git_layout.find_repository(directory) or Repository(directory, absent, absent)
    entries = await read_config(_find_program(repository), repository)
    return [(entry.key, entry.value) for entry in entries if entry.scope == "global"]


async def read_setting(repository: Repository, key: str) -> str | None:
    """Return the effective value of the lowercase `key`. A sandboxed command may have set it."""
    entries = await read_config(_find_program(repository), repository)
    return {entry.key: entry.value for entry in entries}.get(key)


def _find_program(repository: Repository) -> str:
    """Search `PATH` for git, except in the work tree: an activated `.venv/bin` is writable."""
    directories = [Path(name) for name in os.get_exec_path() if Path(name).is_absolute()]
    if not protected_paths.is_home_or_ancestor(repository.work_tree):
        directories = [
            d for d in directories if not d.resolve().is_relative_to(repository.work_tree)
        ]
    if program := shutil.which("git", path=os.pathsep.join(map(str, directories))):
        return program
    raise UserError("git is not installed on the computer.")


async def read_config(program: str, repository: Repository) -> list[ConfigEntry]:
    """Return the effective config. `git config --list` parses it and acts on none of it."""
    environment = {
        name: value for name, value in os.environ.items() if _CONFIG_VARIABLE.fullmatch(name)
    }
    environment |= {
        "GIT_DIR": str(repository.git_directory),
        "GIT_COMMON_DIR": str(repository.common_directory),  # overrides a `commondir` file
        "LC_ALL": "C",
    }
    command = (program, "-C", "/", "--no-pager", "config", "--list", "-z", "--show-scope")
    result = await _run_process(command, environment, repository.work_tree, TIMEOUT_SECONDS, b"")
    if result.returncode:
        raise _create_error(result)
    fields = os.fsdecode(result.stdout).split("\0")[:-1]
    entries = []
    for scope, field in zip(fields[::2], fields[1::2], strict=True):
        key, separator, value = field.partition("\n")
        entries.append(ConfigEntry(scope, key, value if separator else "true"))
    return entries


async def _run_process(
    command: Sequence[str],
    environment: Mapping[str, str],
    directory: Path,
    timeout_seconds: int,
    stdin: bytes,
) -> CompletedProcess[bytes]:
    with anyio.move_on_after(timeout_seconds):
        return await run_program(command, stdin, env=environment)
    raise UserError(f"git took over {timeout_seconds} s in {directory}, so I stopped it.")


def _create_error(result: CompletedProcess[bytes]) -> UserError:
    """Omit git's warnings, which can quote any file that `core.attributesFile` names."""
    stderr = result.stderr.decode(errors="replace")
    lines = re.findall(r"^(?:fatal|error): (.*)", stderr, re.MULTILINE)
    return UserError("\n".join(lines) or f"git exited with status {result.returncode}.")


@cache
def _remove_stale_directories(parent: Path) -> None:
    """Remove unused links and the leftovers of killed processes. Cached, to run only once."""
    for directory in filesystem.list_directory(parent):
        with suppress(FileNotFoundError):
            if directory.stat().st_mtime < time.time() - STALE_DIRECTORY_SECONDS:
                shutil.rmtree(directory)
