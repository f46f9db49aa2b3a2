"""The relay in both directions, on the real interactive claude in a pseudo-terminal."""

import json
import re
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from bridge.claude import live_sessions, transcript
from bridge.claude.launch import find_claude_binary
from bridge.core import quiet_hours
from bridge.features.terminal.relay import installation, wakeup_pipe
from bridge.features.terminal.relay.operation_hooks import RELAY_CHECK
from config import loading
from stores import conversations, erasure, outbox, terminal_relay
from stores.bindings import DEFAULT_OWNER
from tests.bridge.features.sandbox.support import needs_sandbox, run_commands, start_sandboxed
from tests.fakes.model import Pause, make_bash_call
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN
from tests.harness import EXECUTABLE

SESSION_ID = "0b7ad2f4-5c1e-4d6a-9f3b-2e8c41a7d905"
ESCAPE = "\x1b"


@pytest.fixture
def start_claude(harness, terminal):
    """Return a function that starts a session, by default with a relay that has no delays."""

    def start_session(prompt, **options):
        if not installation.is_installed():
            installation.install_mod(harness.home, EXECUTABLE, 0, 0)
        arguments = ("--permission-mode", "default", "--session-id", SESSION_ID, prompt)
        return terminal(find_claude_binary(None), *arguments, **options)

    return start_session


def is_connected(harness):
    session = terminal_relay.find_session(harness.db, SESSION_ID)
    return wakeup_pipe.is_relay_running(harness.home, session.relay)


def find_relay_process(desk):
    for child in psutil.Process(desk.process.pid).children():
        with suppress(psutil.NoSuchProcess):  # another child, such as git, may be exiting
            if "relay" in child.cmdline():
                return child
    raise AssertionError(f"process {desk.process.pid} has no relay child")


def find_request(harness, prompt):
    """Return the model request of the turn that ended with `prompt`, and not a title's."""
    matches = (r for r in harness.model.requests if r.tools and r.prompt.endswith(prompt))
    return next(matches, None)


async def wait_for_status(chat, text, button="Stop"):
    """Return the silent message with `text` and `button`, which `Chat` counts as progress."""

    def find_status():
        return next((m for m in chat.progress if text in m.text and button in m.buttons), None)

    return await wait_until(find_status, explain=lambda: [m.text for m in chat.progress])


async def test_replies_enter_a_running_session(harness, ana, start_claude):
    await harness.run_cli("hook", "install", "--relay", "--after", "0", "--min-turn", "0")
    (harness.project / ".env").write_text("PASSWORD=correct-horse-battery")
    harness.model.add_script("fix the build", f"It is **fixed**. {TOKEN} correct-horse-battery")
    desk = start_claude("fix the build")
    last_message = await ana.wait_for_text("It is fixed.")
    assert last_message.text.startswith("Terminal, project finished.")
    assert last_message.text.count("[redacted") == 2
    assert list(last_message.buttons) == ["Continue here"]

    # Half-typed input survives a reply, which Claude gets as the owner's text and nothing else.
    desk.send_keys("make a")
    await desk.wait_for_output("make a")
    reply = "!touch shell @.env\nsecond line 🙂"
    ana.reply_to(last_message, reply)
    answer = await ana.wait_for_text("echo: second line 🙂")
    assert find_request(harness, "second line 🙂").prompt == reply
    assert "PASSWORD" not in find_request(harness, "second line 🙂").text
    assert answer.text.startswith("Terminal, project")

    # A reply waits for an open permission prompt, and does not answer it.
    harness.model.add_script("make a file", make_bash_call("touch made"), "Made it.")
    await desk.submit_line(" file")
    card = await ana.wait_for_card()
    assert find_request(harness, "make a file").prompt == "make a file"
    ana.reply_to(answer, "yes")
    status = await wait_for_status(ana, "which is asking for an answer")
    assert not (harness.project / "made").exists()
    ana.tap_button(card, "Deny")
    await ana.wait_for_text("echo: yes")
    assert "The owner denied" in find_request(harness, "yes").tool_results[0]
    await wait_until(lambda: not status.buttons)
    assert [path.name for path in harness.project.iterdir()] == [".env"]

    # Stop ends the turn that its button was for, and no later one.
    harness.model.add_script("think", ["Thinking about it", Pause()])
    ana.reply_to(answer, "think once")
    status = await wait_for_status(ana, "Claude is working in the terminal.")
    stale_stop = ana.tap_button(status, "Stop")
    await ana.wait_for_text("The turn was stopped.")
    harness.model.add_script("think twice", ["Second thought.\n\n", Pause()])
    await desk.submit_line("think twice")
    await desk.wait_for_output("Second thought.")
    ana.send_callback(status, stale_stop)
    await ana.wait_for_text("That turn has ended.")

    # After Esc, Claude Code drops a reply.
    ana.reply_to(answer, "after escape")
    await wait_for_status(ana, "This waits for the terminal's current turn")
    desk.send_keys(ESCAPE)
    dropped = await ana.wait_for_text("The terminal did not take that")
    assert "I kept your message" in dropped.text

    # After /clear, a reply finds its session closed, and never enters the new one.
    await desk.submit_line("/clear")
    await wait_until(lambda: not is_connected(harness))
    ana.reply_to(answer, "after clear")
    kept = await ana.wait_for_text("closed in the terminal")
    assert not find_request(harness, "after escape")
    assert not find_request(harness, "after clear")
    ana.tap_button(kept, "Continue here")
    await ana.wait_for_text("your 2 waiting messages")
    await ana.wait_for_text("echo: after escape")
    await ana.wait_for_text("echo: after clear")
    assert "fix the build" in find_request(harness, "after clear").text

    await desk.submit_line("new topic")
    ana.reply_to(await ana.wait_for_text("echo: new topic"), "into the new session")
    await ana.wait_for_text("echo: into the new session")
    assert find_request(harness, "into the new session").prompts[0].endswith("new topic")
    assert "fix the build" not in find_request(harness, "into the new session").text


async def test_a_session_moves_between_terminal_and_chat_with_one_writer(
    harness, ana, start_claude, terminal
):
    directory = harness.directory / "shop"  # not a project yet
    directory.mkdir()
    desk = start_claude("desk work", directory=directory)
    last_message = await ana.wait_for_text("echo: desk work")
    harness.model.add_script("think", Pause())
    await desk.submit_line("think")
    await wait_until(lambda: find_request(harness, "think"))
    ana.tap_button(last_message, "Continue here")
    ana.tap_button(await ana.wait_for_card(), "Trust and add")
    refusal = await ana.wait_for_text("Let it end, or stop it first.")
    assert desk.process.poll() is None
    ana.reply_to(refusal, "/stop")
    await ana.wait_for_text("The turn was stopped.")

    desk.send_keys(" unsent draft")
    await desk.wait_for_output("unsent draft")
    ana.tap_button(refusal, "Continue here")
    await ana.wait_for_text("This chat continues the session in shop.")
    assert psutil.Process(desk.process.pid).status() == psutil.STATUS_ZOMBIE, "it exits first"
    await ana.wait_for_text("unsent draft")
    [chat] = conversations.list_recent_conversations(harness.db, 1)
    assert (chat.session, chat.project) == (SESSION_ID, directory)
    ana.reply_to(last_message, "on the road")
    assert (await ana.wait_for_text("echo: on the road")).text == "echo: on the road"
    assert "echo: desk work" in find_request(harness, "on the road").text

    # `attach` takes it back, and the earlier messages lead to the new terminal.
    await harness.wait_until_idle()
    desk = terminal(EXECUTABLE, "attach", directory=directory)
    await ana.wait_for_card()
    await wait_until(lambda: is_connected(harness), explain=lambda: desk.text)
    ana.reply_to(last_message, "while attached")
    answer = await ana.wait_for_text("echo: while attached")
    assert answer.text.startswith("Terminal, shop")
    assert "on the road" in find_request(harness, "while attached").text
    ana.tap_button(answer, "Continue here")
    await ana.wait_for_text("This chat continues the session")
    await desk.wait_for_exit()

    # `claude --resume` makes the chat wait, as `attach` does.
    desk = terminal(find_claude_binary(None), "--resume", SESSION_ID, directory=directory)
    card = await ana.wait_for_card()
    ana.send_message("back again")
    await ana.wait_for_text("This waits until the open card")
    ana.tap_button(card, "Take it back")
    await ana.wait_for_text("echo: back again")
    await desk.wait_for_exit()
    assert "echo: while attached" in find_request(harness, "back again").text
    assert all(each.is_sdk_process for each in live_sessions.list_session_processes(SESSION_ID))
    assert len(list(transcript.find_transcript(SESSION_ID).parent.glob("*.jsonl"))) == 1


async def test_resuming_a_chat_session_never_makes_a_second_writer(harness, ana, terminal):
    installation.install_mod(harness.home, EXECUTABLE, 0, 0)
    await ana.send_and_wait("first")
    [chat] = conversations.list_recent_conversations(harness.db, 1)
    resume_command = (find_claude_binary(None), "--resume", chat.session)

    # In mid-turn, Claude Code exits before it runs its prompt or adds a message.
    pause = Pause()
    harness.model.add_script("think", [pause, "Thought."])
    ana.send_message("think")
    await wait_until(lambda: pause.reached)
    desk = terminal(*resume_command, "second writer")
    await desk.wait_for_exit()
    await desk.wait_for_output("once it is idle.")
    assert not find_request(harness, "second writer")
    pause.release_waiters()
    await ana.wait_for_text("Thought.")
    await harness.wait_until_idle()
    path = transcript.find_transcript(chat.session)
    await wait_until(lambda: '"text":"Thought."' in path.read_text())
    assert set(re.findall(r'"entrypoint":"([\w-]+)"', path.read_text())) == {"sdk-py"}

    # /resume locks the idle chat, and the replies to the previous session do not follow it.
    desk = terminal(find_claude_binary(None), "--session-id", SESSION_ID, "desk work")
    last_message = await ana.wait_for_text("echo: desk work")
    await desk.submit_line(f"/resume {chat.session}")
    await ana.wait_for_card()
    await desk.wait_for_output("Thought.")
    ana.reply_to(last_message, "for the previous session")
    await ana.wait_for_text("closed in the terminal")
    await desk.submit_line("only writer")
    await ana.wait_for_text("echo: only writer")
    assert "Thought." in find_request(harness, "only writer").text
    assert "second writer" not in find_request(harness, "only writer").text


async def test_a_session_works_without_the_bridge_and_without_its_relay(harness, ana, start_claude):
    now = datetime.now(UTC)
    hours = quiet_hours.QuietHours(*((now + timedelta(hours=n)).time() for n in (-1, 1)))
    quiet_hours.set_quiet_hours(harness.db, DEFAULT_OWNER, hours)
    ben = await harness.pair_user(1002)
    await harness.stop_bridge()
    desk = start_claude("outdated work")
    await desk.wait_for_output("echo: outdated work")
    harness.model.add_script("long work", "word " * 4000 + "Finished.")
    await desk.submit_line("long work")
    await desk.wait_for_output("Finished.")
    assert not outbox.list_undelivered_messages(harness.db)

    # Only the last message is sent once the bridge runs. Each of its parts takes a reply.
    await harness.start_bridge()
    preview = await ana.wait_for_text("Terminal, project finished.")
    last_part = await wait_for_status(ana, "", "Continue here")
    assert (preview.silent, last_part.silent) == (True, True)
    assert not any("outdated" in text for text in ana.texts)
    ana.reply_to(preview, "awake")
    assert not (await ana.wait_for_text("echo: awake")).silent

    # Another owner has no access to it, and a file does not enter it.
    ben.send_callback(await ben.send_and_wait("/status"), last_part.buttons["Continue here"])
    await ben.wait_for_text("no such terminal session")
    replied_to = harness.telegram.serialize_message(preview)
    ana.send_message(reply_to_message=replied_to, location={"latitude": 1.0, "longitude": 2.0})
    await ana.wait_for_text("takes only text that you typed")

    # A paste that the client splits is one prompt, although only its first part is a reply.
    ana.reply_to(preview, "x" * 4000)
    ana.send_message("end of the paste")
    await ana.wait_for_text("echo: end of the paste")
    assert find_request(harness, "end of the paste").prompt == "x" * 4000 + "\nend of the paste"

    # The relay is killed with one message running and one waiting.
    pause = Pause()
    harness.model.add_script("think", [pause, "Thought."])
    ana.reply_to(preview, "think")
    await wait_until(lambda: pause.reached)
    ana.reply_to(preview, "waiting")
    await wait_for_status(ana, "This waits")
    find_relay_process(desk).kill()
    await ana.wait_for_text("before Claude answered")
    kept = await ana.wait_for_text("I kept your message")
    pause.release_waiters()
    await desk.wait_for_output("Thought.")
    await desk.submit_line("still usable")
    await desk.wait_for_output("echo: still usable")
    ana.tap_button(kept, "Continue here")
    await ana.wait_for_text("open in a terminal that is not connected")

    desk.process.terminate()
    await desk.wait_for_exit()
    [unsent] = terminal_relay.list_unsent_messages(harness.db, SESSION_ID, 0)
    erasure.blank_rows(harness.db, "inbox", [unsent.prompt])
    ana.tap_button(kept, "Continue here")
    await ana.wait_for_text("/forget erased that message")
    await harness.wait_until_idle()
    outbox.delete_messages_before(harness.db, time.time() + 1)
    assert not terminal_relay.find_session(harness.db, SESSION_ID)


@needs_sandbox
async def test_a_sandboxed_command_cannot_write_to_the_relay(harness):
    ana = await start_sandboxed(harness)
    mod_directory = installation.install_mod(harness.home, EXECUTABLE, 0, 0)
    with closing(wakeup_pipe.WakeupPipe(harness.home)) as pipe:
        paths = [harness.home.database, harness.home.state / "relays" / pipe.name]
        paths += [mod_directory / "hooks/mod.js", harness.project / "check.sh"]
        script = "".join(f"test -w {path} && echo {path.name}\n" for path in paths)
        (harness.project / "check.sh").write_text(script)
        assert await run_commands(harness, ana, "sh check.sh") == ["check.sh"]


async def test_the_bridge_does_not_load_the_mod(harness, monkeypatch):
    monkeypatch.setenv("HOME", str(harness.user_home))
    mod_directory = installation.install_mod(harness.home, EXECUTABLE, 0, 0)
    for name in (installation.PLUGIN_NAME, "enabled-plugin", "disabled-plugin"):
        directory = mod_directory.with_name(name)
        for path, text in {
            ".claude-plugin/plugin.json": json.dumps({"name": name}),
            "skills/probe/SKILL.md": "---\ndescription: A probe.\n---\nText.",
        }.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(text)
    harness.write_claude_settings(enabledPlugins={"disabled-plugin@skills-dir": False})
    ana = await harness.start_bridge()
    await ana.send_and_wait("hello")
    loaded_plugins = re.findall(r"([\w-]+):probe", find_request(harness, "hello").text)
    assert set(loaded_plugins) == {"enabled-plugin"}


async def test_doctor_says_why_the_relay_does_not_load(harness, monkeypatch):
    for name, value in harness.environment.items():
        monkeypatch.setenv(name, value)

    def list_findings():
        return list(RELAY_CHECK.run(loading.load_settings(harness.home)))

    assert not list_findings()
    mod_directory = installation.install_mod(harness.home, EXECUTABLE, 0, 0)
    assert [finding.state for finding in list_findings()] == ["ok"]
    (mod_directory / "hooks/mod.js").write_text("export function register() {}")
    assert "another release" in list_findings()[0].detail
    harness.write_claude_settings(enabledPlugins={installation.PLUGIN_ID: False})
    assert "plugin is disabled" in list_findings()[0].detail
    harness.write_claude_settings(disableAllHooks=True)
    assert "turned off here (disableAllHooks" in list_findings()[0].detail


async def test_only_the_relay_option_adds_the_mod(harness):
    settings_file = harness.user_home / ".claude/settings.json"
    command_file = harness.user_home / ".claude/skills/turnbridge-relay/hooks/command.js"
    await harness.run_cli("hook", "install")
    hook_settings = settings_file.read_text()
    assert "needs --relay" in (await harness.run_cli("hook", "install", "--min-turn", "5")).stderr
    assert not command_file.exists()

    await harness.run_cli("hook", "install", "--relay")
    assert '"--after", "10", "--min-turn", "60"' in command_file.read_text()
    assert settings_file.read_text() == hook_settings
    await harness.run_cli("hook", "install", "--after", "30")
    assert '"--after", "30"' in command_file.read_text()

    await harness.run_cli("hook", "remove")
    assert not list((harness.user_home / ".claude/skills").iterdir())
    assert json.loads(settings_file.read_text()) == {}
