"""Line counts and patches of changes between snapshots. These block, so call them in a thread."""

import difflib
import os
import stat
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bridge.features.snapshots.comparison import Change
from bridge.features.snapshots.secret_search import SecretFiles
from bridge.features.snapshots.trees import File, Node, TreeStore
from config.filesystem import is_inside

MAX_TEXT_BYTES = 2**20
MAX_COMPARED_FILES = 5000
MAX_PATCH_CHARACTERS = 5 * 2**20
MAX_COUNTED_BYTES = 50 * 2**20
# difflib is quadratic. Past these, a count ignores the lines' order, and a patch is one hunk.
MAX_COUNTED_LINE_PAIRS, MAX_COMPARED_LINE_PAIRS = 1000**2, 20_000**2
CONTEXT_LINES = 3

type Opcode = tuple[str, int, int, int, int]


class _Matcher(difflib.SequenceMatcher[str]):
    """Compares only what lies between the common first lines and the common last ones."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        start = _count_common_lines(old, new)
        suffix_length = _count_common_lines(old[start:][::-1], new[start:][::-1])
        old_end, new_end = len(old) - suffix_length, len(new) - suffix_length
        middle: list[Opcode] = [("replace", 0, old_end - start, 0, new_end - start)]
        if (old_end - start) * (new_end - start) <= MAX_COMPARED_LINE_PAIRS:
            self.set_seqs(old[start:old_end], new[start:new_end])
            middle = [*super().get_opcodes()]
        self._opcodes: list[Opcode] = [
            ("equal", 0, start, 0, start),
            *((tag, a + start, b + start, c + start, d + start) for tag, a, b, c, d in middle),
            ("equal", old_end, len(old), new_end, len(new)),
        ]

    def get_opcodes(self) -> list[Opcode]:  # type: ignore[override]
        return list(self._opcodes)


def count_lines(store: TreeStore, changes: list[Change]) -> tuple[int, int] | None:
    """Return how many lines of text were added and removed, or None if there are too many files."""
    if len(changes) > MAX_COMPARED_FILES:
        return None
    files = (node for change in changes for node in change[1:] if isinstance(node, File))
    if sum(file.size for file in files if file.size <= MAX_TEXT_BYTES) > MAX_COUNTED_BYTES:
        return None
    added_count = removed_count = 0
    for _, old, new in changes:
        old_lines, new_lines = _read_lines(store, old), _read_lines(store, new)
        if old_lines is None or new_lines is None:
            continue
        if len(old_lines) * len(new_lines) > MAX_COUNTED_LINE_PAIRS:
            common_count = (Counter(old_lines) & Counter(new_lines)).total()
        else:
            opcodes = _Matcher(old_lines, new_lines).get_opcodes()
            common_count = sum(end - start for tag, start, end, *_ in opcodes if tag == "equal")
        added_count += len(new_lines) - common_count
        removed_count += len(old_lines) - common_count
    return added_count, removed_count


def format_patch(
    store: TreeStore, changes: list[Change], project: Path, secrets: SecretFiles
) -> str:
    """Return a unified diff, which only names each of `secrets`."""
    parts, length = [], 0
    for index, change in enumerate(changes):
        if length > MAX_PATCH_CHARACTERS or index >= MAX_COMPARED_FILES:
            parts.append(f"{len(changes) - index:,} more files are not shown.\n")
            break
        is_hidden = secrets.is_exposed_by(change)
        name = os.fsencode(get_display_path(change.path, project)).decode(errors="replace")
        parts.append("".join(_format_change(store, change, name.replace("\n", "⏎"), is_hidden)))
        length += len(parts[-1])
    return "".join(parts)


def get_display_path(path: str, project: Path) -> str:
    if not is_inside(path, str(project)):
        return path
    return path[len(str(project)) + 1 :] or "."


def _format_change(store: TreeStore, change: Change, name: str, is_hidden: bool) -> Iterator[str]:
    _, old, new = change
    verb = "Changed" if old and new else "Added" if new else "Deleted"
    if old and new and old.mode != new.mode:
        yield f"Mode of {name}: {stat.filemode(old.mode)} to {stat.filemode(new.mode)}\n"
    if is_hidden:
        yield f"{verb}, and not shown since it may hold a secret: {name}\n"
        return
    old_lines, new_lines = _read_lines(store, old), _read_lines(store, new)
    if old_lines is None or new_lines is None:
        yield f"{verb}, and binary or too large to show: {name}\n"
    elif old_lines != new_lines:
        yield f"--- {f'a/{name}' if old else os.devnull}\n"
        yield f"+++ {f'b/{name}' if new else os.devnull}\n"
        yield from _format_hunks(old_lines, new_lines)
    elif not (old and new):
        yield f"{verb}, and empty: {name}\n"


def _format_hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes(CONTEXT_LINES):
        ranges = ((group[0][1], group[-1][2]), (group[0][3], group[-1][4]))
        old_range, new_range = (f"{start + (end > start)},{end - start}" for start, end in ranges)
        yield f"@@ -{old_range} +{new_range} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            lines = [(" " if tag == "equal" else "-") + line for line in old[old_start:old_end]]
            lines += [] if tag == "equal" else ["+" + line for line in new[new_start:new_end]]
            for line in lines:
                yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _read_lines(store: TreeStore, node: Node) -> list[str] | None:
    """Return None for a file that is binary, large or unsaved. A directory has no lines."""
    if not isinstance(node, File):
        return []
    if stat.S_ISLNK(node.mode):
        return [os.fsencode(node.content).decode(errors="replace")]
    if node.omission or node.size > MAX_TEXT_BYTES or b"\0" in (data := store.read_file(node)):
        return None
    *lines, last_line = data.decode(errors="replace").split("\n")
    return [f"{line}\n" for line in lines] + ([last_line] if last_line else [])


def _count_common_lines(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))
