"""Redacts an outgoing message and adds it to the outbox, which `delivery` sends."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from string.templatelib import Template
from typing import Any

from pydantic import TypeAdapter

from adapters.contract import Buttons, File, FileKind, Mention, Outgoing
from bridge.markup import to_markdown
from config.address import Address
from config.paths import Home
from config.redaction import redact_secrets
from stores import outbox
from stores.database import Database

MAX_REPLY_CHARACTERS = 16_000  # a longer reply is sent as a preview and a file
PREVIEW_CHARACTERS = 3_000
CHUNK_BYTES, MAX_SECRET_BYTES = 2**18, 2**14  # bytes
OUTGOING_ADAPTER = TypeAdapter(Outgoing)


def enqueue_message(
    db: Database,
    address: Address,
    text: Template | str,
    *,
    buttons: Buttons = (),
    file: File | None = None,
    silent: bool = False,
    reply_to: str = "",
    from_claude: bool = False,
    ephemeral_in: Address | None = None,
    mention: Mention | None = None,
    **columns: object,
) -> None:
    """Enqueue Markdown. `columns` are outbox columns, such as `card` or `unprompted_for`."""
    outgoing = redact_outgoing(
        Outgoing(
            to_markdown(text),
            buttons,
            file,
            silent,
            reply_to,
            from_claude,
            ephemeral_in=ephemeral_in,
            mention=mention,
        )
    )
    with db.open_transaction():
        if len(outgoing.text) > MAX_REPLY_CHARACTERS:
            preview = outgoing.text[:PREVIEW_CHARACTERS]
            paragraphs = preview.rpartition("\n\n")[0]
            preview = paragraphs if len(paragraphs) > PREVIEW_CHARACTERS // 2 else preview
            common: dict[str, Any] = {
                k: columns[k] for k in columns.keys() & {"conversation", "urgent", "unprompted_for"}
            }
            enqueue_message(
                db,
                address,
                preview,
                silent=silent,
                reply_to=reply_to,
                from_claude=from_claude,
                **common,
            )
            full_text = _write_file(db.home, "answer.md", [outgoing.text.encode()], "document")
            caption = "That is the beginning. The file has it all."
            enqueue_message(db, address, caption, file=full_text, silent=True, **common)
            if not (buttons or file):
                return
            outgoing = replace(outgoing, text="")
        outbox.add_message(
            db, address, OUTGOING_ADAPTER.dump_python(outgoing, mode="json"), **columns
        )


def redact_outgoing(outgoing: Outgoing) -> Outgoing:
    buttons = [[replace(b, label=redact_secrets(b.label)) for b in row] for row in outgoing.buttons]
    return replace(outgoing, text=redact_secrets(outgoing.text), buttons=buttons)


def spool_file(home: Home, name: str, content: bytes, kind: FileKind = "document") -> File:
    """Store a redacted copy until it is sent. For a large file, call this in a thread."""
    return _write_file(home, name, map(_redact_bytes, _split_chunks(content)), kind)


def _write_file(home: Home, name: str, redacted_chunks: Iterable[bytes], kind: FileKind) -> File:
    get_spool_directory(home).mkdir(mode=0o700, exist_ok=True)
    path = get_spool_directory(home) / (uuid.uuid4().hex + Path(name).suffix[:16])
    path.touch(mode=0o600)
    with path.open("wb") as copy:
        copy.writelines(redacted_chunks)
    return File(path, redact_secrets(name), kind)


def _redact_bytes(content: bytes) -> bytes:
    # surrogateescape round-trips every byte, so a binary file is unchanged.
    return redact_secrets(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _split_chunks(content: bytes) -> Iterator[bytes]:
    """Yield chunks that split no secret. One search of 50 MB would hold the GIL over a second."""
    start = 0
    for cut in range(CHUNK_BYTES, len(content), CHUNK_BYTES):
        left, right = content[cut - MAX_SECRET_BYTES : cut], content[cut : cut + MAX_SECRET_BYTES]
        if _redact_bytes(left) + _redact_bytes(right) == _redact_bytes(left + right):
            yield content[start:cut]
            start = cut
    yield content[start:]


def get_spool_directory(home: Home) -> Path:
    return home.state / "outgoing"
