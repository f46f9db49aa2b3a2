"""The snapshot format: a Merkle tree of directories, whose files are lists of chunks."""

import hashlib
import json
import stat
from collections.abc import Iterator, Mapping
from itertools import batched
from typing import Any, Literal, NamedTuple, cast

from config.errors import UserError
from config.paths import Home
from stores.snapshot_objects import ObjectDatabase

CHUNK_BYTES = 2**20
DIGEST_LENGTH = 64
MAX_CACHED_DIRECTORIES = 100_000

# Why a node's content is not in the snapshot. Empty if it is.
type Omission = Literal["", "rebuildable", "unreadable", "too large"]
# By absolute path of each root: a directory's digest, the fields of a `File`, or a `Node`.
type Snapshot = dict[str, Any]


class SnapshotError(UserError):
    """There is no whole snapshot. The message is one line that states the cause."""


class File(NamedTuple):
    """A regular file, a symlink or a FIFO."""

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int  # 0 if so recent that a later write could have the same timestamp
    inode: int
    content: str  # the chunks' concatenated digests, or a symlink's target
    omission: Omission = ""

    def list_digests(self) -> list[str]:
        offsets = range(0, len(self.content), DIGEST_LENGTH) if stat.S_ISREG(self.mode) else ()
        return [self.content[offset : offset + DIGEST_LENGTH] for offset in offsets]


class Directory(NamedTuple):
    mode: int
    omission: Omission
    fingerprint: int | None  # of its entries' names and `lstat` results; None if one is too recent
    listing: str  # the digest of its files; empty if it has none
    children: dict[str, str]  # its subdirectories' digests, by name
    file_bytes: int  # saved in it, without its subdirectories
    total_bytes: int
    unsaved_names: list[str]  # of its files
    has_unsaved: bool  # at any depth


type Node = File | Directory | None


class TreeStore:
    """Reads snapshots. Its methods block, so call them in a thread."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.objects = ObjectDatabase(home.state / "snapshots" / "objects.db")
        self.directory_cache: dict[str, Directory] = {}
        # By a directory's inode: its ctime, and its entries' names, joined to save memory.
        self.name_cache: dict[int, tuple[int, str]] = {}

    def load_object(self, digest: str) -> bytes:
        data = self.objects.find_object(digest)
        if data is None or compute_digest(data) != digest:
            raise SnapshotError(
                "A snapshot is missing or damaged. /snapshots delete starts afresh."
            )
        return data

    def load_directory(self, digest: str) -> Directory:
        if not (directory := self.directory_cache.get(digest)):
            directory = Directory(*json.loads(self.load_object(digest)))
            self.cache_directory(digest, directory)
        return directory

    def cache_directory(self, digest: str, directory: Directory) -> None:
        if len(self.directory_cache) >= MAX_CACHED_DIRECTORIES:
            self.directory_cache = {}
        self.directory_cache[digest] = directory

    def load_listing(self, digest: str) -> dict[str, File]:
        lines = self.load_object(digest).splitlines() if digest else ()
        return {name: File(*fields) for line in lines for name, fields in json.loads(line)}

    def load_root(self, value: Any) -> Node:
        if isinstance(value, str):
            return self.load_directory(value)
        return File(*value) if isinstance(value, list) else cast(Node, value)

    def iterate_chunks(self, file: File) -> Iterator[bytes]:
        return map(self.load_object, file.list_digests())

    def read_file(self, node: Node) -> bytes:
        """Return a saved regular file's content. Any other node has none."""
        return b"".join(self.iterate_chunks(node)) if isinstance(node, File) else b""


def encode_listing(files: Mapping[str, File]) -> bytes:
    """Encode in lines, since one JSON call on a huge directory would hold the GIL too long."""
    batches = batched(sorted(files), 1000, strict=False)
    return b"\n".join(encode_json([(name, files[name]) for name in names]) for names in batches)


def encode_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
