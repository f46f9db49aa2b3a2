"""Moving a session between chat and terminal, on the real claude in a pseudo-terminal."""

import json
import re
import subprocess

import psutil

from bridge.claude import live_sessions
from bridge.claude.launch import find_claude_binary
from stores import cards, conversations, memories
from tests.fakes.model import ToolCall, make_bash_call
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN
from tests.harness import EXECUTABLE


def get_resume_label(listing, text):
    return "Resume " + re.search(rf"(\d)\. {text}", listing.text)[1]


async def test_sessions_are_listed_and_resumed_but_never_shared(harness, terminal, ana):
    assert "no sessions yet" in (await ana.send_and_wait("/sessions")).text
    await ana.send_and_wait("first chat")
    await ana.send_and_wait("/new")
    desk_terminal = terminal(find_claude_binary(None), "desk work")
    await desk_terminal.wait_for_output("echo: desk work")
    while "desk work (" not in (listing := await ana.send_and_wait("/sessions")).text:
        pass  # the transcript is written after the terminal output
    assert "open in a terminal" in listing.text
    assert "a copy" in (await ana.decide_card(listing, get_resume_label(listing, "desk work"))).text
    await ana.send_and_wait("on the road")
    assert "desk work" in harness.model.last_request.text
    [chat] = conversations.list_recent_conversations(harness.db, 1)
    assert all(each.is_sdk_process for each in live_sessions.list_session_processes(chat.session))

    resumed = await ana.decide_card(listing, get_resume_label(listing, "first chat"))
    assert "Claude last said: echo: first chat" in resumed.text
    harness.model.add_script("do it", make_bash_call("touch made"))
    await ana.wait_for_card("do it")
    assert "first chat" in harness.model.last_request.text
    assert "desk work" not in harness.model.last_request.text
    topic = harness.create_chat(1001, "Ana", topic=7)
    resume_command = f"/sessions {conversations.get_conversation(harness.db, chat.id).session}"
    assert "Another chat is working" in (await topic.send_and_wait(resume_command)).text
    await ana.send_and_wait("/stop")
    await wait_until(lambda: not harness.bridge.turns)
    assert "Resumed" in (await topic.send_and_wait(resume_command)).text
    await ana.wait_for_text("moved to another chat")
    assert conversations.get_conversation(harness.db, chat.id).session is None
    assert "no such session" in (await ana.send_and_wait("/sessions ../x")).text


async def test_attach_pauses_the_chat_until_the_session_is_returned(harness, terminal, ana):
    await ana.send_and_wait("from the phone")
    desk_terminal = terminal(EXECUTABLE, "attach")
    card = await ana.wait_for_card()
    await desk_terminal.wait_for_output("echo: from the phone")
    assert "another terminal" not in desk_terminal.text, "the bridge has released the session"
    await desk_terminal.submit_line("from the desk")
    await desk_terminal.wait_for_output("echo: from the desk")
    ana.send_message("back again")
    await ana.wait_for_text("This waits")
    assert (await ana.decide_card(card, "Take it back")).text == "echo: back again"
    assert "echo: from the desk" in harness.model.last_request.text
    await desk_terminal.wait_for_output("The chat took the session back.")


async def test_the_hook_forwards_permission_requests_and_the_first_answer_wins(
    harness, terminal, ana
):
    file = harness.user_home / ".claude/settings.json"
    original_settings = {
        "hooks": {"PermissionRequest": [{"hooks": [{"type": "command", "command": ":"}]}]}
    }
    file.write_text(json.dumps(original_settings))
    await harness.run_cli("hook", "install", "--after", "0")
    options = [{"label": label, "description": ""} for label in ("Red", "Blue")]
    question = {"question": "Colour?", "header": "Colour", "options": options, "multiSelect": False}
    steps = [make_bash_call(f"touch {name}") for name in ("approved", "at-desk")]
    harness.model.add_script(
        "do it", *steps, ToolCall("AskUserQuestion", questions=[question]), "All done."
    )
    desk_terminal = terminal(find_claude_binary(None), "--permission-mode", "default", "do it")

    card = await ana.wait_for_card()
    assert card.text.startswith("Terminal, project: Run a command?\n\ntouch approved")
    assert "Tap one of its buttons" in (await ana.send_and_wait("yes")).text
    ana.tap_button(card, "Approve")
    card = await ana.wait_for_card()
    desk_terminal.send_keys("\r")
    await wait_until(lambda: card.text.startswith("Closed in the terminal"))
    ana.tap_button(await ana.wait_for_card(), "Blue")
    await desk_terminal.wait_for_output("All done.")
    assert sorted(each.name for each in harness.project.iterdir()) == ["approved", "at-desk"]
    results = next(
        r.tool_results for r in reversed(harness.model.requests) if len(r.tool_results) == 3
    )
    assert "Blue" in results[2]
    assert not cards.list_unhandled_cards(harness.db)

    await harness.run_cli("hook", "remove")
    assert json.loads(file.read_text()) == original_settings


async def test_the_hook_and_the_mcp_server_are_disabled_in_the_bridges_own_process(harness):
    assert "already" in (await harness.run_cli("mcp", TURNBRIDGE_PROCESS="mark")).stderr
    result = await harness.run_cli("hook", "run", stdin="never read", TURNBRIDGE_PROCESS="mark")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


async def test_notify_sends_text_stdin_and_files_with_secrets_redacted(harness):
    await harness.start_bridge()
    await harness.stop_bridge()
    (harness.directory / "report.csv").write_text(f"token,{TOKEN}")
    result = await harness.run_executable(
        "notify", "**Done**", "-f", "report.csv", PYTHONPROFILEIMPORTTIME="1"
    )
    assert "goes out when it starts" in result.stderr
    assert not re.search(r"\| +(aiogram|claude_agent_sdk|mcp)$", result.stderr, re.MULTILINE)
    ana = await harness.start_bridge()
    sent = await ana.wait_for_message()
    assert sent.get_styled_texts("bold") == ["Done"]
    assert sent.file == ("report.csv", b"token,[redacted TELEGRAM_BOT_TOKEN]")

    await harness.run_cli(
        "notify", "Build", "-", stdin="line\n" * 1000 + "\x1b[31m*failed*\x1b[0m\n"
    )
    sent = await ana.wait_for_message()
    assert sent.text.endswith("line\n*failed*")
    assert sent.file[1].count(b"line") == 1000
    (harness.directory / ".env").write_text("A=1")
    assert "may hold secrets" in (await harness.run_cli("notify", "-f", ".env")).stderr


async def test_another_claude_notifies_asks_and_remembers_over_mcp(harness, ana):
    config = {"mcpServers": {"phone": {"command": str(EXECUTABLE), "args": ["mcp"]}}}
    harness.model.add_script(
        "work alone",
        ToolCall("mcp__phone__notify", text="Started.", file="../user/.claude.json"),
        ToolCall("mcp__phone__notify", text="Started."),
        ToolCall("mcp__phone__ask", question="Which port?", options=["80", "443"]),
        ToolCall("mcp__phone__remember", text="The shop listens on port 8080."),
        ToolCall("mcp__phone__ask", question="Anyone?", minutes=0.001),
        ToolCall("mcp__phone__ask", question="Still there?"),
    )
    allowed = ("--permission-mode", "default", "--allowedTools", "mcp__phone")
    claude_process = subprocess.Popen(
        [
            find_claude_binary(None),
            "-p",
            "work alone",
            "--mcp-config",
            json.dumps(config),
            *allowed,
        ],
        cwd=harness.project,
        env=harness.environment | {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "30000"},
        stdin=subprocess.DEVNULL,
    )
    harness.children.append(claude_process)
    assert (await ana.wait_for_message()).text == "Started."
    assert (await ana.wait_for_card()).text.startswith("Terminal, project: Which port?")
    ana.send_message("8080")
    card = await ana.wait_for_text("Still there?")
    refused, sent, answer, saved, timed_out = harness.model.last_request.tool_results
    assert "mcp__phone__recall" in harness.model.last_request.text
    assert "mcp__phone__forget" not in harness.model.last_request.text
    assert "outside the project" in refused
    assert (sent, answer) == ("Sent.", "The owner answered: 8080")
    assert saved.startswith("Kept as")
    assert "did not answer in time" in timed_out

    [server] = psutil.Process(claude_process.pid).children()
    claude_process.kill()
    server.kill()
    await wait_until(lambda: card.text.startswith("Closed in the terminal"))
    assert not cards.list_unhandled_cards(harness.db)
    [note] = memories.list_notes(harness.db, memories.Scope("me"))
    assert note.text == "The shop listens on port 8080."
