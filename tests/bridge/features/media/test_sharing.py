"""Outgoing files and polls."""

import os

from bridge.core import outbound
from config import redaction
from tests.fakes.model import ToolCall
from tests.fakes.server import wait_until
from tests.fakes.telegram import BAD_GATEWAY, TOKEN, Rejected

GROUP = -1005
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


async def test_only_non_secret_project_files_are_sent(harness, ana):
    project = harness.project
    (project / "chart.png").write_bytes(PNG)
    (project / ".env").write_text("SHOP_KEY=hunter2hunter2\n")
    (project / "my notes.txt").write_text("The key is hunter2hunter2.")
    (project / "innocent.txt").symlink_to(".env")
    (harness.user_home / "diary.txt").write_text("Dear diary")
    (project / "way out").symlink_to(harness.user_home)
    (project / "empty").touch()
    (project / "large").touch()
    os.truncate(project / "large", 50_000_001)
    os.mkfifo(project / "pipe")

    harness.model.add_script(
        "show me",
        ToolCall("mcp__turnbridge__send_file", path="chart.png", caption="**Sales**"),
        ToolCall("mcp__turnbridge__send_file", path=str(project / "chart.png"), original=True),
        ToolCall("mcp__turnbridge__send_file", path="innocent.txt"),
        "There.",
    )
    assert (await ana.send_and_wait("show me")).text == "There."
    assert [(m.method, m.text, m.file) for m in ana.messages if m.file] == [
        ("sendPhoto", "Sales", ("chart.png", PNG)),
        ("sendDocument", "", ("chart.png", PNG)),
    ]
    assert "may hold secrets" in harness.model.last_request.tool_results[-1]

    assert (await ana.send_and_wait("/get my notes.txt")).file[
        1
    ] == b"The key is [redacted SHOP_KEY]."
    refusals = {
        "": "Say which file",
        ".env": "may hold secrets",
        "way out/diary.txt": "outside the project",
        "../user/diary.txt": "outside the project",
        str(harness.home.database): "outside the project",
        ".": "a folder",
        "pipe": "There is no file pipe",
        "empty": "is empty",
        "large": "51 MB, and I can send 50 MB",
        "x" * 300: "File name too long",
    }
    for name in refusals:
        ana.send_message(f"/get {name}")
    for expected in refusals.values():
        await ana.wait_for_text(expected)
    member = await harness.pair_user(2002, role="member")
    assert (await member.send_and_wait("/get chart.png")).text == "Only an owner can do that."
    assert sum(bool(message.file) for message in harness.telegram.sent) == 3


def test_a_secret_is_redacted_across_a_chunk_boundary(tmp_path):
    home = outbound.Home(tmp_path)
    home.create_private_directories()
    redaction.register_secrets({"TOKEN": TOKEN})
    before, after = b"\xff" * (outbound.CHUNK_BYTES - 10), "é".encode() * outbound.CHUNK_BYTES
    file = outbound.spool_file(home, "dump", before + TOKEN.encode() + b" " + after)
    assert file.path.read_bytes() == before + b"[redacted TOKEN] " + after


async def test_a_poll_persists_across_a_restart_and_claude_receives_the_votes(harness):
    telegram, open_polls = harness.telegram, {}

    def send_poll(fields):
        options = [option["text"] for option in fields["options"]]
        if len(fields["question"]) > 300 or not 2 <= len(options) <= 12:
            raise Rejected("poll is invalid")
        message = telegram.record_message("sendPoll", fields)
        open_polls[message["message_id"]] = options
        return message

    def stop_poll(fields):
        if not (options := open_polls.pop(fields["message_id"], None)):
            raise Rejected("poll has already been closed")
        votes = [
            {"persistent_id": text, "text": text, "voter_count": count}
            for count, text in enumerate(options, 1)
        ]
        flags = ("is_closed", "is_anonymous", "allows_multiple_answers", "allows_revoting")
        poll_fields = {"id": "1", "question": "?", "total_voter_count": 3, "type": "regular"}
        return poll_fields | dict.fromkeys((*flags, "members_only"), True) | {"options": votes}

    def call_poll_tool(**arguments):
        return ToolCall("mcp__turnbridge__poll", question=f"Lunch? {TOKEN}", **arguments)

    telegram.sendPoll, telegram.stopPoll = send_poll, stop_poll
    await harness.start_bridge(ALLOWED_CHAT_IDS=f"1001,{GROUP}")
    group = harness.create_chat(1001, "Ana", GROUP)
    steps = (
        call_poll_tool(options=["Soup", "Soup "]),
        call_poll_tool(options=["Soup", "Pie"]),
        "Asked.",
    )
    harness.model.add_script("ask them", *steps)
    harness.model.add_script("Your poll has closed", "Counted.")
    group.send_message("@pocket_bot ask them")
    await group.wait_for_text("Asked.")
    assert "options are the same" in harness.model.last_request.tool_results[0]
    [sent] = telegram.get_calls("sendPoll")
    assert TOKEN not in sent["question"]

    await harness.restart_bridge()
    telegram.inject_faults("stopPoll", BAD_GATEWAY)
    group.send_message("/endpoll")
    await wait_until(lambda: telegram.get_calls("stopPoll"))
    group.send_message("/endpoll")
    await group.wait_for_text("Counted.")
    assert "- Soup: 1 vote\n- Pie: 2 votes" in harness.model.last_request.prompt

    harness.model.add_script(
        "be quick", call_poll_tool(options=["Tea", "Milk"], minutes=0.001), "Asked."
    )
    group.send_message("@pocket_bot be quick")
    await group.wait_for_text("Counted.")
    assert "- Milk: 2 votes" in harness.model.last_request.prompt
    group.send_message("/endpoll")
    await group.wait_for_text("No poll is open here.")
