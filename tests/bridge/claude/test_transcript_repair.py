"""A failed write to Claude's transcript loses no earlier history."""

import json
import os

from hypothesis import given
from hypothesis import strategies as st

from bridge.claude import transcript
from bridge.claude.transcript_chain import repair_chain
from stores import conversations
from tests.fakes.model import ErrorResponse
from tests.fakes.server import wait_until


def exhaust_descriptors(_directory):
    raise OSError(24, os.strerror(24))


async def test_history_survives_damaged_entries_and_an_unreadable_transcript_defers_the_prompt(
    harness, ana, monkeypatch
):
    for text in ("first", "second", "third", "fourth", "fifth"):
        await ana.send_and_wait(text)
    session = conversations.list_recent_conversations(harness.db, 1)[0].session
    await wait_until(
        lambda: (path := transcript.find_transcript(session)) and "echo: fifth" in path.read_text()
    )
    await harness.stop_bridge()
    path = transcript.find_transcript(session)
    lines = path.read_bytes().splitlines(keepends=True)
    for answer, written_bytes in ((b"echo: second", 120), (b"echo: fourth", 0)):
        index = next(i for i, line in enumerate(lines) if answer in line)
        lines[index] = lines[index][:written_bytes]
    path.write_bytes(b"".join(lines))
    await harness.start_bridge()
    await ana.send_and_wait("sixth")
    for expected in ("echo: first", "second", "echo: third", "fourth", "echo: fifth"):
        assert expected in harness.model.last_request.text

    harness.model.forced_error = ErrorResponse(402, "billing_error", "Payment required")
    await ana.send_and_wait("deploy")
    harness.model.forced_error = None
    request_count = len(harness.model.requests)
    expected_count = harness.model.last_request.text.count("deploy")
    with monkeypatch.context() as patch:
        patch.setattr(transcript, "list_directory", exhaust_descriptors)
        assert "Too many open files" in (await ana.send_and_wait("and then")).text
        assert len(harness.model.requests) == request_count
    ana.send_message("last")
    await ana.wait_for_text("echo: last")
    assert harness.model.last_request.text.count("deploy") == expected_count


@given(st.lists(st.none() | st.integers(0, 40), max_size=12))
def test_every_complete_entry_is_reachable_after_a_repair(tmp_path, byte_counts):
    """`byte_counts` has the number of bytes written of each entry, or None for all."""
    path, byte_counts = tmp_path / "session.jsonl", [None, *byte_counts, None]
    with path.open("wb") as file:
        for index, byte_count in enumerate(byte_counts):
            entry = {"parentUuid": f"u{index - 1}" if index else None, "uuid": f"u{index}"}
            line = json.dumps(entry | {"text": '{"parentUuid":é'}, separators=(",", ":"))
            file.write(f"{line}\n".encode()[:byte_count])
    repair_chain(path)
    entries = map(json.loads, (x for x in path.read_bytes().splitlines() if x.endswith(b'e9"}')))
    parents = {entry["uuid"]: entry["parentUuid"] for entry in entries}
    chain = [f"u{len(byte_counts) - 1}"]
    while parents[chain[0]]:
        chain.insert(0, parents[chain[0]])
    assert chain == [
        f"u{index}" for index, byte_count in enumerate(byte_counts) if byte_count is None
    ]
    repaired = path.read_bytes()
    repair_chain(path)
    assert path.read_bytes() == repaired
