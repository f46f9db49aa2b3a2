"""Parsers of git's index and refs, for a repository that exists only in a snapshot.

See gitformat-index(5) and gitrepository-layout(5).
"""

import hashlib
import os
import re
import struct
from collections.abc import Callable, Iterator

_STAT_BYTES = 40
_EXTENDED_FLAG, _NAME_LENGTH_MASK = 0x4000, 0xFFF
_PACKED_REF = re.compile(rb"^([0-9a-f]{40,64}) (.+)\n(?:\^[0-9a-f]+\n)?", re.MULTILINE)

type IndexEntry = tuple[bytes, bytes]  # the path; and the mode, object id and flags


def reduce_index[Result](
    data: bytes, reduce: Callable[[Iterator[IndexEntry]], Result]
) -> Result | None:
    """Apply `reduce` to the entries, without their `stat` data. Return None if `data` is malformed.

    The entries are streamed, since freeing or comparing a list of 100,000 would hold the GIL.
    """
    for id_bytes in (20, 32):  # the header does not say whether ids are SHA-1 or SHA-256
        try:
            return reduce(_iterate_index_entries(data, id_bytes))
        except ValueError, IndexError, struct.error:
            continue
    return None


def hash_index_entries(entries: Iterator[IndexEntry]) -> bytes:
    digest = hashlib.sha256()
    for path, fields in entries:
        digest.update(b"%b\0%b" % (path, fields))
    return digest.digest()


def _iterate_index_entries(data: bytes, id_bytes: int) -> Iterator[IndexEntry]:
    signature, version, entry_count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("unknown index signature or version")
    offset, path = 12, b""
    for _ in range(entry_count):
        start, offset = offset, offset + _STAT_BYTES + id_bytes
        flags = data[offset] << 8 | data[offset + 1]
        offset += 4 if flags & _EXTENDED_FLAG else 2
        fields = data[start + 24 : start + 28] + data[start + _STAT_BYTES : offset]
        prefix = b""
        if version == 4:  # a varint: how many bytes of the previous path to remove
            removed_count = data[offset] & 0x7F
            while data[offset] & 0x80 and removed_count <= len(path):
                offset += 1
                removed_count = (removed_count + 1) << 7 | data[offset] & 0x7F
            prefix, offset = path[: len(path) - removed_count], offset + 1
        end = data.index(0, offset)
        path = prefix + data[offset:end]
        if min(len(path), _NAME_LENGTH_MASK) != flags & _NAME_LENGTH_MASK:
            raise ValueError("the path length differs from the entry's flags")
        offset = end + 1 if version == 4 else start + ((end - start + 8) & ~7)
        yield path, fields


def parse_packed_refs(data: bytes) -> dict[str, bytes]:
    return {os.fsdecode(match[2]): match[1] for match in _PACKED_REF.finditer(data)}


def remove_packed_refs(data: bytes, names: set[str]) -> bytes:
    return _PACKED_REF.sub(lambda match: b"" if os.fsdecode(match[2]) in names else match[0], data)


def is_ref_name(name: str) -> bool:
    """Return whether `name` is a path below `refs/`. A command can put any text in packed-refs."""
    parts = name.split("/")
    return parts[0] == "refs" and "\0" not in name and {"", ".", ".."}.isdisjoint(parts)
