"""A chat lists and resumes only the sessions that its whole audience may see."""

import json
import uuid

import anyio

from bridge.claude import sessions, transcript
from bridge.claude.launch import find_claude_binary
from stores import conversations
from tests.fakes.model import ToolCall
from tests.fakes.server import wait_until


async def create_past_session(harness, chat, text):
    """Run one turn, send /new, and return the previous session's id."""
    await chat.send_and_wait(text)
    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    await chat.send_and_wait("/new")
    await wait_until(lambda: sessions.get_last_answer(conversation.session))
    return conversation.session


async def run_in_terminal(harness, text):
    session = str(uuid.uuid4())
    command = [find_claude_binary(None), "-p", text, "--session-id", session]
    await anyio.run_process(command, cwd=harness.project, env=harness.environment, input=b"\n")
    return session


async def test_each_chat_lists_and_resumes_only_its_audiences_sessions(harness, ana):
    ben = await harness.pair_user(2002)
    group, other_group = (harness.create_chat(1001, "Ana", chat=chat) for chat in (-500, -600))
    for chat in (group, other_group):
        await chat.send_and_wait("/group private")
    ids = {
        "apples": await create_past_session(harness, ana, "apples"),
        "bricks": await create_past_session(harness, ben, "bricks"),
        "cheese": await create_past_session(harness, group, "cheese"),
        "drums": await run_in_terminal(harness, "drums"),
    }
    topic = harness.create_chat(2002, "Ben", chat=-500, topic=7)
    expected = {ana: ["apples", "cheese", "drums"], ben: ["bricks"], other_group: []}
    for chat, expected_words in (expected | {group: ["cheese"], topic: ["cheese"]}).items():
        listing = (await chat.send_and_wait("/sessions")).text
        assert [word for word in ids if word in listing] == expected_words
        for word in ids.keys() - expected_words:
            assert "no such session" in (await chat.send_and_wait(f"/sessions {ids[word]}")).text

    assert "Resumed" in (await ana.send_and_wait(f"/sessions {ids['cheese']}")).text
    await ana.send_and_wait("/new")
    assert "no such session" in (await group.send_and_wait(f"/sessions {ids['cheese']}")).text

    harness.db.execute_write("DELETE FROM session_scopes")  # 0.1.0 recorded no scopes
    listing = (await ana.send_and_wait("/sessions")).text
    assert [word for word in ids if word in listing] == ["drums"]


async def test_another_owner_cannot_read_or_attach_to_a_session(harness):
    ana = await harness.start_bridge(TURNBRIDGE_ROOT=str(harness.directory))
    ben = await harness.pair_user(2002)
    await ben.send_and_wait("bricks")
    assert "No chat has a session" in (await harness.run_cli("attach")).stderr
    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    file = await wait_until(lambda: transcript.find_transcript(conversation.session))
    download = harness.home.get_downloads_directory(conversation.id) / "scan.txt"
    download.parent.mkdir(parents=True)
    download.write_text("bricks")
    for path in (file, download):
        assert "another conversation" in (await ana.send_and_wait(f"/get {path}")).text
    assert "no session" in (await ana.send_and_wait("/projects")).text
    harness.model.add_script("search", ToolCall("Grep", pattern="bricks", path=str(file.parent)))
    assert "other sessions" in (await ana.wait_for_card("search")).text


async def list_and_resume_session(harness, root):
    """Start a bridge in `root`, resume a past session from its listing, and return its id."""
    ana = await harness.start_bridge(TURNBRIDGE_ROOT=str(root))
    session = await create_past_session(harness, ana, "apples")
    listing = await ana.send_and_wait("/sessions")
    assert "1. apples" in listing.text
    assert "echo: apples" in (await ana.decide_card(listing, "Resume 1")).text
    return session


async def test_a_non_ascii_project_path_lists_only_its_own_sessions(harness):
    await list_and_resume_session(harness, harness.directory / "🚀 cafe\u0301")
    # Both paths have the same transcript directory.
    ana = await harness.restart_bridge(TURNBRIDGE_ROOT=str(harness.directory / "🎉 cafe\u0301"))
    assert "no sessions yet" in (await ana.send_and_wait("/sessions")).text


async def test_a_sole_owner_resumes_an_unscoped_session_once_process_files_are_readable(harness):
    root = harness.directory / f"🚀 cafe\u0301{'x' * 200}"  # its transcript directory is hashed
    session, ana = await list_and_resume_session(harness, root), harness.owner
    await ana.send_and_wait("/new")
    harness.db.execute_write("DELETE FROM session_scopes")
    process_file = harness.user_home / ".claude/sessions/1.json"
    process_file.symlink_to(process_file.name)
    assert (
        "can't tell which sessions are open"
        in (await ana.send_and_wait(f"/sessions {session}")).text
    )
    process_file.unlink()
    process_file.write_text(json.dumps({"sessionId": session, "pid": 1, "entrypoint": "cli"}))
    reply = (await ana.send_and_wait("/sessions 1")).text
    assert "echo: apples" in reply and "a copy" in reply
