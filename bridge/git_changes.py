"""A project's changed files and their patches, for the chat, the dashboard and reviews.

Names and counts come from git's machine formats, never from a patch's headers.
"""

import base64
import hashlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import anyio

from bridge import generated_files, git_records, protected_paths
from bridge.git import Change, read_status, replace_undecodable
from bridge.git_branches import find_default_branch
from bridge.git_process import IsolatedGit, open_repository
from bridge.git_records import DiffRecord
from config import filesystem, redaction, secret_files
from config.errors import UserError
from config.paths import Home

# A scope is one of these, or else a revision, which is compared with its first parent.
UNCOMMITTED = "uncommitted"
BRANCH = "branch"  # the work tree against its merge base with the default branch
BRANCH_AT = "branch_"  # a prefix: the commit after it, against that merge base
MAX_PATCH_LINES = 500_000
MAX_PATHSPEC_COUNT = 50  # git compares each with every file
_STATUS_NAMES = {"A": "added", "D": "deleted", "R": "renamed"}
_CONFLICT_CODES = ("DD", "AU", "UD", "UA", "DU", "AA", "UU")
_STAGED_ONLY = "staged, and undone in the working tree"
_PARTLY_STAGED = "partly staged"
# The literal comes before the anchor, which makes the search several times faster.
_HEADER_LINES = re.compile(r"diff --git (?<![^\n]diff --git ).*\n(?:(?!@@|diff --git ).*\n)*")


class UnknownRevisionError(UserError):
    pass


@dataclass(frozen=True)
class Commit:
    id: str
    parent_id: str  # the first parent's; empty for a root commit
    timestamp: int
    author: str
    subject: str
    body: str
    is_merge: bool


@dataclass(frozen=True)
class FileChange:
    name: str  # relative to the project
    old_name: str  # differs from `name` after a rename
    status: str  # added, modified, deleted, renamed or conflict
    line_counts: tuple[int, int] | None = None  # added and removed; None if there is no patch
    omission_reason: str = ""  # why there is no patch
    staging: str = ""  # empty if no part of the change is staged
    mode_change: str = ""
    is_generated: bool = False

    @property
    def title(self) -> str:
        is_renamed = self.old_name != self.name
        return replace_undecodable(f"{self.old_name} → {self.name}" if is_renamed else self.name)

    @property
    def line_count(self) -> int:
        return sum(self.line_counts or ())

    @property
    def is_staged_only(self) -> bool:
        return self.staging == _STAGED_ONLY

    @property
    def is_partly_staged(self) -> bool:
        return self.staging == _PARTLY_STAGED

    @property
    def notes(self) -> list[str]:
        omission = self.omission_reason and f"left out: {self.omission_reason}"
        return list(filter(None, (self.staging, self.mode_change, omission)))


@dataclass(frozen=True)
class Diff:
    """The changes of one scope. Its patches can be read until `open_diff` exits."""

    git: IsolatedGit
    scope: str  # UNCOMMITTED, BRANCH, or a commit's full id with or without BRANCH_AT
    revisions: tuple[str, ...]  # the base, and the target unless that is the work tree
    commit: Commit | None = None
    branch: str = ""  # the checked-out one, with its upstream
    default_branch: str = ""  # for BRANCH and BRANCH_AT
    files: Sequence[FileChange] = ()  # by name, the generated ones last
    denied_count: int = 0  # changed files in a denied directory, which are not even named
    _git_with_untracked: IsolatedGit | None = None
    _unlisted_names: frozenset[str] = frozenset()  # git's patch would have them

    def get_path_key(self, path: str) -> str:
        """Return a short id for a file's name, or for a directory's with a trailing slash.

        Unlike an index, it cannot come to mean another file.
        """
        digest = hashlib.sha256(os.fsencode(f"{self.git.directory}/{path}")).digest()
        return base64.urlsafe_b64encode(digest[:9]).decode()

    async def find_path(self, key: str) -> str | None:
        """Return the changed file, or the directory of some, whose path key is `key`."""

        def search_paths() -> str | None:
            names = [name for file in self.files for name in (file.name, file.old_name)]
            paths = {*names, *(parent for name in names for parent in _list_parents(name))}
            return next((path for path in paths if self.get_path_key(path) == key), None)

        return await anyio.to_thread.run_sync(search_paths)

    def select_files(self, path: str) -> list[FileChange]:
        """Return the file `path`, or with a trailing slash the files below it. Empty means all."""
        if not path or path.endswith("/"):
            return [f for f in self.files if f.name.startswith(path) or f.old_name.startswith(path)]
        exact_matches = [file for file in self.files if file.name == path]
        return exact_matches or [file for file in self.files if file.old_name == path]

    async def read_hunks(self, file: FileChange) -> str:
        """Return the patch of one file, without its headers."""
        patch = await self._read_patch([file], is_cached=file.is_staged_only)
        return await anyio.to_thread.run_sync(_HEADER_LINES.sub, "", patch)

    async def read_hunks_by_stage(self, file: FileChange) -> tuple[str, str]:
        """Return the staged and the unstaged hunks of a file of the scope UNCOMMITTED."""
        if file.omission_reason:
            return "", ""
        staged = await self._read_patch([file], is_cached=True)
        index_diff = replace(self, revisions=(), _git_with_untracked=None)
        unstaged = await index_diff._read_patch([file], is_cached=False)
        return await anyio.to_thread.run_sync(
            lambda: (_HEADER_LINES.sub("", staged), _HEADER_LINES.sub("", unstaged))
        )

    async def read_old_text(self, file: FileChange) -> str:
        """Return the unredacted text that the file's patch applies to."""
        if file.status == "added" or file.omission_reason:
            return ""
        blob = f"{self.revisions[0]}:{self.git.prefix}{file.old_name}"
        return await self.git.read_text("cat-file", "blob", blob, accept=(0, 128))

    async def read_patch(self, files: Sequence[FileChange]) -> str:
        """Return one patch of those `files` that have one, without changes that are only staged."""
        return await self._read_patch([f for f in files if not f.is_staged_only], is_cached=False)

    async def read_annotated_patch(self, files: Sequence[FileChange]) -> str:
        """Return `read_patch`, after a line for each file that it leaves out."""
        notes = (
            f"Not in this patch: {file.title} ({file.omission_reason or file.staging})\n"
            for file in files
            if file.omission_reason or file.is_staged_only
        )
        return "".join(notes) + await self.read_patch(files)

    async def _read_patch(self, files: Sequence[FileChange], *, is_cached: bool) -> str:
        if not (files := [file for file in files if not file.omission_reason]):
            return ""
        if (line_count := sum(sum_line_counts(files))) > MAX_PATCH_LINES:
            raise UserError(
                f"That patch has {line_count:,} changed lines, and I read {MAX_PATCH_LINES:,} at "
                "most. Choose fewer files."
            )
        await anyio.to_thread.run_sync(self._register_secrets, files)
        pathspecs = await anyio.to_thread.run_sync(self._build_pathspecs, files)
        git = self.git if is_cached else self._git_with_untracked or self.git
        options = ("--relative", "--find-renames", *["--cached"] * is_cached)
        return await git.read_text("diff", *options, *self.revisions, "--", *pathspecs)

    def _register_secrets(self, files: Sequence[FileChange]) -> None:
        """Register the `.env` files beside and above `files`, whose values a patch can repeat."""
        names = (self.git.prefix + file.name for file in files)
        for parent in {"", *(parent for name in names for parent in _list_parents(name))}:
            directory = self.git.repository.work_tree / parent
            if os.path.isdir(directory):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
                redaction.register_project_secrets(directory)

    def _build_pathspecs(self, files: Sequence[FileChange]) -> list[str]:
        included = _collect_names(files)
        others = (_collect_names(self.files) | self._unlisted_names) - included
        # A pathspec also matches a directory of that name. That matters when a file replaces one.
        parents = {parent[:-1] for name in included for parent in _list_parents(name)}
        if len(included) > max(len(others), 100) and others.isdisjoint(parents):
            return [".", *(f":(exclude,literal){name}" for name in others)]
        nested = (n for n in others if any(parent[:-1] in included for parent in _list_parents(n)))
        return [
            *(f":(literal){name}" for name in included),
            *(f":(exclude,literal){name}" for name in nested),
        ]


@asynccontextmanager
async def open_diff(directory: Path, scope: str = UNCOMMITTED) -> AsyncIterator[Diff]:
    """Yield the changes below `directory`. Raise UserError if git cannot compare `scope`."""
    async with open_repository(directory) as git:
        if scope in (UNCOMMITTED, BRANCH):
            yield await _compare_work_tree(git, scope)
            return
        revision = scope.removeprefix(BRANCH_AT)
        if not (commit := await find_commit(git, revision)):
            raise UnknownRevisionError(f"This repository has no commit named {revision[:100]}.")
        if revision == scope:
            base = commit.parent_id or await _hash_empty_object(git, "tree")
            diff = Diff(git, commit.id, (base, commit.id), commit)
        else:
            default_branch = await find_default_branch(git)
            revisions = (await _find_merge_base(git, default_branch, commit.id), commit.id)
            diff = Diff(git, BRANCH_AT + commit.id, revisions, None, commit.id[:8], default_branch)
        yield await _attach_files(diff, await _read_records(git, "--find-renames", *diff.revisions))


async def find_commit(git: IsolatedGit, revision: str) -> Commit | None:
    if "\0" in revision:
        return None
    arguments = ("--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    # `@{upstream}` and its like exit with 128, and `^HEAD` prints a negated id.
    commit_id = (await git.read_text("rev-parse", *arguments, accept=(0, 1, 128))).strip()
    if not commit_id.isalnum():
        return None
    output = await git.read_text("log", "-1", "--format=%P%n%at%n%an%n%s%n%b", commit_id, "--")
    parents, timestamp, author, subject, body = output.split("\n", 4)
    parent_id = parents.partition(" ")[0]
    return Commit(
        commit_id, parent_id, int(timestamp or 0), author, subject, body.strip(), " " in parents
    )


def format_line_counts(files: Iterable[FileChange | DiffRecord]) -> str:
    return "+{:,} −{:,}".format(*sum_line_counts(files))


def sum_line_counts(files: Iterable[FileChange | DiffRecord]) -> tuple[int, int]:
    counts = [file.line_counts for file in files if file.line_counts]
    return sum(added for added, _ in counts), sum(removed for _, removed in counts)


async def _find_merge_base(git: IsolatedGit, default_branch: str, commit_id: str) -> str:
    arguments = ("merge-base", f"refs/heads/{default_branch}", commit_id)
    if not (base := (await git.read_text(*arguments, accept=(0, 1, 128))).strip()):
        raise UserError(f"This branch has no commit in common with {default_branch}.")
    return base


async def _compare_work_tree(git: IsolatedGit, scope: str) -> Diff:
    default_branch = await find_default_branch(git) if scope == BRANCH else ""
    head = await git.read_text("rev-parse", "--verify", "--quiet", "HEAD", accept=(0, 1))
    head = base = head.strip() or await _hash_empty_object(git, "tree")
    if default_branch:
        base = await _find_merge_base(git, default_branch, head)
    status = await read_status(git, "--untracked-files=all")
    diff = Diff(git, scope, (base,), branch=status.branch, default_branch=default_branch)
    if not status.changes and base == head:
        return diff
    codes, untracked = await anyio.to_thread.run_sync(_index_status, status.changes, git.prefix)
    git_with_untracked = await _add_untracked_files(git, untracked)
    # With the changed files as pathspecs, git does not check all the others a second time.
    names = codes if base == head and len(codes) <= MAX_PATHSPEC_COUNT else ()
    records = await _read_records(git_with_untracked, "--find-renames", base, names=names)

    # No filter runs, so git would compare an LFS file with its pointer, and decrypt nothing.
    filters = await git.get_filters([git.prefix + record.name for record in records])
    filters = {name.removeprefix(git.prefix): value for name, value in filters.items()}
    unchanged_names = filters.keys() - codes.keys()
    if unchanged_names:
        unchanged_names -= _collect_names(await _read_records(git, "--no-renames", base, head))
    records = [record for record in records if record.name not in unchanged_names]
    reasons = {name: f"it has the git filter {value}" for name, value in filters.items()}

    extra_names = codes.keys() - _collect_names(records)
    staged_only: set[str] = set()
    if scope == UNCOMMITTED and (staged_names := {n for n in extra_names if _is_staged(codes[n])}):
        staged = await _read_records(git, "--cached", "--no-renames", base)
        records += (record for record in staged if record.name in staged_names)
        staged_only = staged_names & _collect_names(staged)
    # The staged version can be a renamed secret file, also when the work tree's is not.
    if scope == UNCOMMITTED and any(code[0] == "A" and code[1] != " " for code in codes.values()):
        renames = await _read_records(git, "--cached", "--find-renames", "--diff-filter=R", base)
        hidden = await _select_hidden_names(git, renames)
        reasons |= {each.name: "it may hold secrets" for each in renames if each.old_name in hidden}
    for name in extra_names - staged_only:
        if filesystem.path_exists(git.directory / name / ".git"):
            reasons[name] = "it is a repository of its own"
        elif scope == UNCOMMITTED or codes[name] in _CONFLICT_CODES:
            reasons[name] = "git has no patch for it"
        else:
            continue  # its uncommitted change undoes the branch's
        code = "A" if codes[name] == "??" else "M"
        records.append(DiffRecord(code, name.rstrip("/"), name.rstrip("/"), "", "", None))
        reasons[name.rstrip("/")] = reasons[name]

    def annotate_file(file: FileChange) -> FileChange:
        code, staging = codes.get(file.name, "  "), ""
        if file.name in staged_only:
            staging = _STAGED_ONLY
        elif _is_staged(code):
            staging = "staged" if code[1] == " " else _PARTLY_STAGED
        file = replace(
            file, staging=staging, status="conflict" if code in _CONFLICT_CODES else file.status
        )
        if reason := reasons.get(file.name):
            return replace(file, line_counts=None, omission_reason=reason)
        return file

    diff = await _attach_files(diff, records)
    return replace(
        diff,
        files=await anyio.to_thread.run_sync(lambda: list(map(annotate_file, diff.files))),
        _git_with_untracked=git_with_untracked,
        _unlisted_names=diff._unlisted_names | unchanged_names,
    )


def _index_status(changes: list[Change], prefix: str) -> tuple[dict[str, str], list[str]]:
    """Return the status code by project-relative name, and the untracked files' full names."""
    codes: dict[str, str] = {}
    for change in changes:  # after `git rm --cached`, a file's staged record comes first
        codes.setdefault(change.name.removeprefix(prefix), change.code)
    return codes, [c.name for c in changes if c.code == "??" and not c.name.endswith("/")]


def _is_staged(code: str) -> bool:
    return code[0] not in " ?" and code not in _CONFLICT_CODES


async def _add_untracked_files(git: IsolatedGit, names: list[str]) -> IsolatedGit:
    """Return git with a private index that has `names`, so that `diff` compares them too.

    Unlike `git add --intent-to-add`, this writes no object.
    """
    if not names:
        return git
    index = Path(git.environment["GIT_DIR"], "index")
    index_copy = index.with_name("index-with-untracked")
    if index.exists():
        await anyio.to_thread.run_sync(shutil.copy2, index, index_copy)
    git = replace(git, environment={**git.environment, "GIT_INDEX_FILE": str(index_copy)})
    entry = f"100644 {await _hash_empty_object(git, 'blob')}\t"
    stdin = os.fsencode("".join(f"{entry}{name}\0" for name in names))
    command = ("-c", "core.ignoreStat=false", "update-index", "-z", "--index-info")
    await git.read_output(*command, stdin=stdin)
    return git


async def _attach_files(diff: Diff, records: list[DiffRecord]) -> Diff:
    git, hidden_names = diff.git, await _select_hidden_names(diff.git, records)
    full_names = [git.prefix + record.name for record in records]
    attributes = await git.get_attribute(full_names, "linguist-generated")

    def build_file(record: DiffRecord) -> FileChange:
        reason = "" if record.line_counts else "binary, or too large to compare"
        if not hidden_names.isdisjoint((record.name, record.old_name)):
            reason = "it may hold secrets"
        has_new_mode = record.code not in "AD" and record.old_mode != record.new_mode
        return FileChange(
            record.name,
            record.old_name,
            _STATUS_NAMES.get(record.code, "modified"),
            line_counts=None if reason else record.line_counts,
            omission_reason=reason,
            mode_change=f"mode {record.old_mode} → {record.new_mode}" if has_new_mode else "",
            is_generated=generated_files.is_generated(
                record.name, attributes.get(git.prefix + record.name)
            ),
        )

    def build_diff() -> Diff:
        denied_names = {
            name
            for name in hidden_names
            if not secret_files.is_secret_path(PurePath(git.directory, name))
        }
        denied = [record for record in records if record.name in denied_names]
        files = (build_file(record) for record in records if record.name not in denied_names)
        return replace(
            diff,
            files=sorted(files, key=lambda file: (file.is_generated, file.name)),
            denied_count=len(denied),
            _unlisted_names=frozenset(_collect_names(denied)),
        )

    return await anyio.to_thread.run_sync(build_diff)


async def _read_records(
    git: IsolatedGit, *arguments: str, names: Iterable[str] = ()
) -> list[DiffRecord]:
    """Return the records of `names`, or of all files if it is empty."""
    pathspecs = [f":(literal){name}" for name in names] or ["."]
    options = ("--raw", "--numstat", "-z", "--relative")
    fields = await git.read_fields("diff", *options, *arguments, "--", *pathspecs)
    return await anyio.to_thread.run_sync(git_records.parse_records, fields)


async def _select_hidden_names(git: IsolatedGit, records: list[DiffRecord]) -> set[str]:
    prefix = git.prefix
    names = [prefix + name for name in _collect_names(records)]
    hidden = await git.select_hidden_names(names)
    root = git.repository.work_tree
    directories = protected_paths.list_chat_data_directories(Home.from_environment())
    prefixes = tuple(f"{d.relative_to(root)}/" for d in directories if d.is_relative_to(root))
    hidden += (name for name in names if name.startswith(prefixes))
    return {name.removeprefix(prefix) for name in hidden}


async def _hash_empty_object(git: IsolatedGit, object_type: str) -> str:
    return (await git.read_text("hash-object", "-t", object_type, "--stdin")).strip()


def _collect_names(changes: Iterable[FileChange | DiffRecord]) -> set[str]:
    return {name for change in changes for name in (change.name, change.old_name)}


def _list_parents(name: str) -> list[str]:
    """Return each directory above `name`, with a trailing slash."""
    return [name[: separator.end()] for separator in re.finditer("/", name)]
