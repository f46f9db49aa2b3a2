"""Computes what an undo changes. It is a function of snapshots, so a crash can repeat it."""

import os
import re
import stat
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from bridge.features.snapshots import git_formats, sandbox_paths
from bridge.features.snapshots.comparison import Change, TreeReader, find_root, is_same_state
from bridge.features.snapshots.git_paths import GitPaths
from bridge.features.snapshots.history import Span, Step, collect_steps, resolve_target
from bridge.features.snapshots.ref_planning import RefPlanner
from bridge.features.snapshots.trees import (
    Directory,
    File,
    Node,
    Snapshot,
    TreeStore,
    compute_digest,
)
from config.filesystem import is_inside

# By-products of Python and of Claude Code's sandbox. They are restored, but never mentioned.
_BY_PRODUCT = re.compile(r"/(__pycache__|\.claude/\.cc-writes)(/|$)")

type _History = dict[str, list[Step[Node]]]


@dataclass
class Plan:
    overwrites: bool = False  # it reverts `contested_paths` too
    reverts: list[Change] = field(default_factory=list)  # from the present state to the target
    files: list[Change] = field(default_factory=list)  # the reverts that a user would call a change
    # A git directory and its changed item, such as a ref. An empty item is the whole directory.
    git_items: list[tuple[str, str]] = field(default_factory=list)
    git_files: list[Change] = field(default_factory=list)  # hooks, config and other metadata
    contested_paths: list[str] = field(default_factory=list)  # someone else changed these too
    unsaved_paths: list[str] = field(default_factory=list)  # changed, but in no snapshot
    unlocked_paths: list[str] = field(default_factory=list)  # these need another pass

    @property
    def contested_digest(self) -> str:
        return compute_digest(os.fsencode("\0".join(self.contested_paths)))

    @property
    def has_changes(self) -> bool:
        return bool(self.files or self.git_items)


def plan_undo(
    store: TreeStore,
    spans: list[Span],
    present: Snapshot,
    *,
    overwrite: bool = False,
    unlocked_paths: Collection[str] = (),
) -> Plan:
    """Plan taking back `spans`. `overwrite` also reverts what someone else has changed.

    What the spans made unreadable is first only made readable. The caller then plans another pass,
    with a new `present`, and with those paths added to `unlocked_paths`.
    """
    reader = TreeReader(store)

    def reveal_unlocked(snapshot: Snapshot) -> Snapshot:
        revealed = dict(snapshot)
        for path in sorted(unlocked_paths):
            if find_root(revealed, path):
                node = reader.find_node(revealed, path)
                revealed[path] = reader.find_node(present, path) if _is_unreadable(node) else node
        return revealed

    spans = [
        replace(span, before=reveal_unlocked(span.before), after=reveal_unlocked(span.after))
        for span in spans
    ]
    return _Planner(reader, spans, present, overwrite, unlocked_paths).build_plan()


class _Planner:
    def __init__(
        self,
        reader: TreeReader,
        spans: list[Span],
        present: Snapshot,
        overwrite: bool,
        unlocked_paths: Collection[str],
    ) -> None:
        self._reader, self._spans, self._present = reader, spans, present
        self._overwrite, self._unlocked_paths = overwrite, unlocked_paths
        self._git = GitPaths(reader)
        self._reverts: dict[str, Change] = {}
        self._contested: set[str] = set()
        self._unsaved: set[str] = set()
        self._locked: set[str] = set()
        self._git_items: set[tuple[str, str]] = set()

    def build_plan(self) -> Plan:
        history = collect_steps(self._spans, self._compare_span)
        self._add_steps_below_unreadable(history)
        history = self._plan_unlocking(history)
        if self._locked:  # git's files depend on each other, so they wait until all are readable
            history = {
                path: steps
                for path, steps in history.items()
                if not self._git.classify_path(path)[1]
            }
        new_repositories = self._plan_new_repositories(history)
        ref_directories = set()
        for path, steps in history.items():
            kind, git_directory = self._git.classify_path(path)
            if git_directory and any(is_inside(path, each) for each in new_repositories):
                continue
            if kind == "ref":
                ref_directories.add(git_directory)
            # A restored lock file would block git.
            elif kind != "lock" and not self._is_needed_residue(path, steps, history):
                self._plan_path(path, steps)
        for git_directory in sorted(ref_directories):
            self._plan_refs(git_directory)
        self._restore_pruned_objects(new_repositories)
        return self._summarize_plan()

    def _compare_span(self, span: Span) -> dict[str, tuple[Node, Node]]:
        changes = self._reader.iterate_changes(span.before, span.after)
        nodes = {path: (old, new) for path, old, new in changes}
        self._git.discover_directories(nodes, [span.before, span.after])
        return nodes

    def _add_steps_below_unreadable(self, history: _History) -> None:
        """What happened in a directory that became unreadable shows once it is readable again."""
        for path, steps in list(history.items()):
            old = steps[0].old
            if isinstance(old, Directory) and any(_is_unreadable(step.new) for step in steps):
                changes = list(self._reader.compare_nodes(path, old, self._find_present(path)))
                self._git.discover_directories((each.path for each in changes), [self._present])
                for change in changes:
                    history.setdefault(change.path, [Step(change.old, change.new, True)])

    def _plan_unlocking(self, history: _History) -> _History:
        """Return the history of the paths that need not wait for the next pass."""
        remaining = {}
        for path, steps in history.items():
            if not _is_unreadable(present := self._find_present(path)):
                remaining[path] = steps
            elif self._is_below_omitted(path):
                continue
            elif (
                present
                and is_same_state(present, steps[-1].new)
                and not (_is_unreadable(steps[0].old) or path in self._unlocked_paths)
            ):
                added_bits = stat.S_IRUSR if isinstance(present, File) else stat.S_IRWXU
                readable = present._replace(mode=present.mode | added_bits)
                self._reverts[path] = Change(path, present, readable)
                self._locked.add(path)
            else:
                remaining[path] = steps
        return remaining

    def _is_below_omitted(self, path: str) -> bool:
        parent = self._find_present(path.rpartition("/")[0])
        return isinstance(parent, Directory) and bool(parent.omission) and path not in self._present

    def _is_needed_residue(self, path: str, steps: list[Step[Node]], history: _History) -> bool:
        """A running sandbox has mounts on its residue, which goes only with a new directory."""
        git_directory = self._git.classify_path(path)[1]
        if steps[0].old or not sandbox_paths.is_residue(path, steps[-1].new, git_directory):
            return False
        owner_steps = history.get(git_directory or path.rsplit("/", 2)[0])
        return not owner_steps or isinstance(owner_steps[0].old, Directory)

    def _plan_path(self, path: str, steps: list[Step[Node]]) -> None:
        kind, present = self._git.classify_path(path)[0], self._find_present(path)
        is_same = self._is_same_index if kind == "index" else is_same_state
        target, is_contested = resolve_target(steps, present, is_same, overwrite=self._overwrite)
        if kind == "object" and not target:
            return  # a ref that someone made since may need it
        if is_contested and kind in ("work", "index", "metadata") and not _BY_PRODUCT.search(path):
            self._contested.add(path)
        self._add_revert(Change(path, present, target))

    def _add_revert(self, change: Change) -> None:
        path, present, target = change
        if is_same_state(present, target):
            return
        if target and path.endswith("/.git/commondir"):
            return  # the sandbox deleted it, since it makes git read a command's own config
        if path in self._locked or (_is_unreadable(present) and self._is_below_omitted(path)):
            return
        if present and present.omission and self._is_below_omitted(path):
            self._unsaved.add(path)
        elif is_mode_change(change) or not (node := target or present) or not node.omission:
            self._reverts[path] = change
        else:
            self._unsaved.add(path)

    def _plan_new_repositories(self, history: _History) -> list[str]:
        """Remove each git directory that the spans created whole, or keep it whole."""
        new_directories: list[str] = []
        for path in sorted(self._git.git_directories & history.keys()):
            steps, present = history[path], self._find_present(path)
            if isinstance(steps[0].old, Directory) or not isinstance(present, Directory):
                continue
            if any(is_inside(path, outer) for outer in new_directories):
                continue
            new_directories.append(path)
            is_contested = self._is_used_by_others(path, history)
            self._contested.update([path] if is_contested else [])
            if self._overwrite or not is_contested:
                for change in self._reader.compare_nodes(path, present, steps[0].old):
                    self._add_revert(change)
        return new_directories

    def _is_used_by_others(self, directory: str, history: _History) -> bool:
        for path, present, _ in self._reader.compare_nodes(
            directory, self._find_present(directory), None
        ):
            kind = self._git.classify_path(path)[0]
            if sandbox_paths.is_residue(path, present, directory):
                continue
            if isinstance(present, File) and kind in ("ref", "index", "metadata"):
                steps = history.get(path, [Step[Node](None, None, False)])
                is_same = self._is_same_index if kind == "index" else is_same_state
                if resolve_target(steps, present, is_same, overwrite=False)[1]:
                    return True
        return False

    def _plan_refs(self, directory: str) -> None:
        worktrees = self._find_present(f"{directory}/worktrees")
        names = worktrees.children if isinstance(worktrees, Directory) else {}
        heads = [f"{directory}/HEAD", *(f"{directory}/worktrees/{name}/HEAD" for name in names)]
        branches = {head: self._read_symbolic_ref(self._find_present(head)) for head in heads}
        # The first commit of a repository creates the branch that its HEAD has always named.
        checked_out = {
            branch
            for head, branch in branches.items()
            if head not in self._reverts
            and branch
            != self._read_symbolic_ref(self._reader.find_node(self._spans[0].before, head))
        }
        planner = RefPlanner(self._reader, directory, self._present)
        refs = planner.plan_refs(self._spans, checked_out, overwrite=self._overwrite)
        for change in refs.reverts:
            self._add_revert(change)
        self._git_items.update((directory, name) for name in refs.changed_names)
        self._contested.update(f"{directory}/{name}" for name in refs.contested_names)
        for head, branch in branches.items():  # someone has committed there, so stay on it
            if branch in refs.contested_names and head in self._reverts:
                self._contested.add(head)
                if not self._overwrite:
                    del self._reverts[head]

    def _read_symbolic_ref(self, node: Node) -> str:
        return os.fsdecode(self._reader.store.read_file(node).strip().removeprefix(b"ref: "))

    def _restore_pruned_objects(self, new_repositories: list[str]) -> None:
        """A restored ref or index may need objects that a later `git gc` has pruned."""
        reverted = {
            git_directory
            for kind, git_directory in map(self._git.classify_path, self._reverts)
            if kind in ("ref", "index", "reflog", "metadata")
        }
        for directory in self._git.git_directories:
            if any(is_inside(directory, each) for each in new_repositories):
                continue
            if not any(is_inside(each, directory) for each in reverted):
                continue
            for path in (f"{directory}/objects", f"{directory}/reftable"):
                present = self._find_present(path)
                for span in self._spans:
                    old = self._reader.find_node(span.before, path)
                    for change in self._reader.compare_nodes(path, present, old):
                        is_object = self._git.classify_path(change.path)[0] == "object"
                        if is_object and change.new and not (change.old or change.new.omission):
                            self._reverts.setdefault(change.path, change)

    def _summarize_plan(self) -> Plan:
        plan, blocked_paths = Plan(self._overwrite), set[str]()
        for path, change in sorted(self._reverts.items()):
            parent_path = path.rpartition("/")[0]
            revert = self._reverts.get(parent_path)
            parent = revert.new if revert else self._find_present(parent_path)
            if change.new and (isinstance(parent, File) or parent_path in blocked_paths):
                blocked_paths.add(path)  # someone has put a file or a symlink in its parent's place
                self._contested.update([] if parent_path in blocked_paths else [parent_path])
            else:
                plan.reverts.append(change)
        parent_paths = {change.path.rpartition("/")[0] for change in plan.reverts}
        for change in plan.reverts:
            if self._git.classify_path(change.path)[1]:
                self._describe_git_change(change, plan)
            elif _is_notable(change, has_changed_entries=change.path in parent_paths):
                plan.files.append(change)
        plan.git_items = _drop_implied_items(self._git_items)
        plan.contested_paths, plan.unsaved_paths = sorted(self._contested), sorted(self._unsaved)
        plan.unlocked_paths = sorted(self._locked)
        return plan

    def _describe_git_change(self, change: Change, plan: Plan) -> None:
        kind, directory = self._git.classify_path(change.path)
        if change.path == directory:
            self._git_items.add((directory, ""))
        elif is_mode_change(change) and kind != "metadata":
            self._git_items.add((directory, "permissions"))
        elif not (isinstance(change.old, File) or isinstance(change.new, File)):
            return
        elif kind == "metadata":
            plan.git_files.append(change)
            self._git_items.add((directory, change.path[len(directory) + 1 :]))
        elif kind == "index" and not self._is_same_index(change.old, change.new):
            self._git_items.add((directory, "index"))
        elif kind in ("object", "reflog"):
            self._git_items.add((directory, f"{kind}s"))

    def _is_same_index(self, first: Node, second: Node) -> bool:
        """`git status` rewrites the index's cached timestamps, which is no change."""
        if is_same_state(first, second):
            return True
        if not (first and second and first.mode == second.mode):
            return False
        digest, other_digest = (
            git_formats.reduce_index(
                self._reader.store.read_file(file), git_formats.hash_index_entries
            )
            for file in (first, second)
        )
        return digest is not None and digest == other_digest

    def _find_present(self, path: str) -> Node:
        return self._reader.find_node(self._present, path)


def is_mode_change(change: Change) -> bool:
    """Return whether nothing but the permissions differ."""
    _, old, new = change
    if isinstance(old, File) and isinstance(new, File):
        is_same_type = old.mode >> 12 == new.mode >> 12
        return is_same_type and is_same_state(old._replace(mode=new.mode), new)
    return isinstance(old, Directory) and isinstance(new, Directory)


def _is_unreadable(node: Node) -> bool:
    return bool(node and node.omission == "unreadable")


def _is_notable(change: Change, *, has_changed_entries: bool) -> bool:
    if _BY_PRODUCT.search(change.path):
        return False
    if isinstance(change.old, File) or isinstance(change.new, File) or is_mode_change(change):
        return True
    return not (has_changed_entries or change.path.endswith("/.claude"))


def _drop_implied_items(items: set[tuple[str, str]]) -> list[tuple[str, str]]:
    """Drop the items of a directory that is listed whole, and what a ref's change implies."""
    whole = {directory for directory, item in items if not item}
    implied = {"objects", "reflogs", "logs/refs/stash"}
    if all(item in implied for _, item in items):
        implied = set()
    return sorted(
        (directory, item)
        for directory, item in items
        if item not in implied
        and not any(is_inside(directory, each) and (item or directory != each) for each in whole)
    )
