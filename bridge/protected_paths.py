"""Classifies paths as denied, secret or protected."""

import fnmatch
import re
import sys
from functools import cache
from pathlib import Path

from config import filesystem, secret_files
from config.paths import Home, get_claude_home, get_user_home

# Writing to one of these persistently changes what executes, or Claude's instructions.
PROTECTED_NAMES = (".claude", ".git", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")

HOOK_DIRECTORIES = (".husky", ".githooks", ".lefthook", ".git-hooks")
# A hook manager or the shell executes what these say, with no command that names them.
_HOOK_NAME = (
    r"\.envrc|\.pre-commit-config\.ya?ml|\.?lefthook(-local)?\.\w+|\.?mise(\.local)?\.toml"
    r"|\.lintstagedrc[^/]*|lint-staged\.config\.\w+"
)
# Those, and what git, a shell, an editor, Python, Claude Code or CI runs without being asked to.
_SELF_RUNNING_PATH = re.compile(
    rf"""(^|/)(
        {_HOOK_NAME} | ({"|".join(map(re.escape, HOOK_DIRECTORIES))})/.+
        | (\.claude|\.devcontainer|\.github/workflows)/.+ | \.mcp\.json | \.gitlab-ci\.yml
        | \.vscode/(tasks|settings)\.json | \.cargo/config(\.toml)? | \.git | \.gitconfig
        | [^/]+\.pth | (site|user)customize\.py | \.(bash|zsh)rc | \.(bash_|z)?profile | \.zshenv
    )\Z""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# The hooks' names, and what a script runner or a build tool executes.
_RUNNER_NAME = re.compile(
    rf"{_HOOK_NAME}|\.gitattributes|package\.json|\.npmrc|\.yarnrc\.yml|\.pnpmfile\.cjs"
    r"|(gnu)?makefile|\.?justfile|taskfile\.ya?ml|rakefile|gradlew|build\.gradle(\.kts)?|build\.rs"
    r"|pyproject\.toml|setup\.py|conftest\.py|noxfile\.py|tox\.ini"
    r"|dockerfile|(docker-)?compose\.ya?ml",
    re.IGNORECASE,
)

_PROCESS_ENVIRONMENT = re.compile("/proc/[^/]+/environ")

_PACKAGES = ("adapters", "bridge", "config", "schedules", "stores")
BRIDGE_CODE_DIRECTORIES = (
    *(Path(__file__).resolve().parents[1] / name for name in _PACKAGES),
    Path(sys.prefix),
)

# Installed packages hold test keys and certificate bundles, and most of a project's files.
_UNSEARCHED_DIRECTORIES = (".git", "node_modules", "site-packages")


def list_denied_paths(home: Home) -> tuple[Path, ...]:
    """Return the paths that no approval allows: bridge config and state, Claude's credentials."""
    return _compute_denied_paths(home, get_claude_home(), get_user_home())


@cache
def _compute_denied_paths(
    home: Home, claude_directory: Path, user_directory: Path
) -> tuple[Path, ...]:
    credential_paths = (
        claude_directory / ".credentials.json",
        claude_directory / ".claude.json",
        user_directory / ".claude.json",
    )
    denied_paths = (*home.denied_paths, *credential_paths)
    # e.g. dotfile symlinks.
    link_targets = (path.resolve() for path in (*denied_paths, home.config_file))
    return (
        *denied_paths,
        *(
            resolved_path
            for resolved_path in link_targets
            if not any(map(resolved_path.is_relative_to, denied_paths))
        ),
    )


def expand_path(name: str, directory: Path) -> Path:
    """Return `name` as an absolute path, without resolving symlinks or an unknown `~user`."""
    try:
        return directory / Path(name).expanduser()
    except RuntimeError:
        return directory / name


def is_denied(path: Path, home: Home) -> bool:
    resolved_path = path.resolve()
    return bool(_PROCESS_ENVIRONMENT.fullmatch(str(resolved_path))) or any(
        _is_in_directory(resolved_path, denied_path) for denied_path in list_denied_paths(home)
    )


def is_secret(path: Path) -> bool:
    """Return whether `path` or its symlink target is a secret file."""
    return any(map(secret_files.is_secret_path, (path, path.resolve())))


def list_secret_patterns(project: Path) -> list[str]:
    """Return a sandbox's deny list: globs for the originals, and the path of each other match."""
    patterns = [f"{project}/**/{name}" for name in secret_files.ORIGINAL_NAMES]
    patterns += [str(get_user_home() / name) for name in secret_files.SECRET_DIRECTORIES]
    if is_home_or_ancestor(project):
        return patterns  # the walk could take minutes
    for parent, directory_names, file_names in project.walk(on_error=_raise_if_transient):
        for name in filter(secret_files.is_secret_name, (*directory_names, *file_names)):
            if not any(
                fnmatch.fnmatchcase(name, pattern) for pattern in secret_files.ORIGINAL_NAMES
            ):
                patterns.append(str(parent / name))
        directory_names[:] = (
            name for name in directory_names if name not in _UNSEARCHED_DIRECTORIES
        )
    return patterns


def _raise_if_transient(error: OSError) -> None:
    if not isinstance(error, (*filesystem.NOT_FOUND_ERRORS, PermissionError)):
        raise error


def is_other_session(path: Path, session_id: str | None = None) -> bool:
    """Return whether `path` contains the transcript of any session other than `session_id`."""
    resolved_path, transcript_directory = path.resolve(), get_claude_home() / "projects"
    if not _is_in_directory(resolved_path, transcript_directory):
        return False
    entry = resolved_path.parts[len(transcript_directory.parts) + 1 :][:1]
    return not entry or entry[0].removesuffix(".jsonl") not in ("memory", session_id)


def list_chat_data_directories(home: Home) -> tuple[Path, Path]:
    """Return the directories with every owner's downloads and transcripts, which no page shows."""
    return home.get_downloads_directory(0).parent, get_claude_home() / "projects"


def is_chat_data(path: Path, home: Home) -> bool:
    return any(_is_in_directory(path, each) for each in list_chat_data_directories(home))


def is_protected(path: Path, project: Path) -> bool:
    protected_names = {name.lower() for name in PROTECTED_NAMES}
    for candidate in (path, path.resolve()):
        parts = (
            candidate.relative_to(project).parts
            if candidate.is_relative_to(project)
            else candidate.parts
        )
        if protected_names.intersection(map(str.lower, parts)):
            return True
    return any(
        _is_in_directory(path.resolve(), directory.resolve())
        for directory in BRIDGE_CODE_DIRECTORIES
    )


def is_runner_name(name: str) -> bool:
    return bool(_RUNNER_NAME.fullmatch(name))


def is_self_running(path: str) -> bool:
    return bool(_SELF_RUNNING_PATH.search(path))


def is_home_or_ancestor(project: Path) -> bool:
    """Return whether `project` contains the home directory, and so files such as `.bashrc`."""
    return filesystem.is_inside(get_user_home(), project)


def _is_in_directory(path: Path, directory: Path) -> bool:
    """Return whether `path` is in `directory`, ignoring case as macOS filesystems do."""
    return filesystem.is_inside(str(path).lower(), str(directory).lower())
