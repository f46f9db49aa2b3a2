import os
import re
import signal
import termios
from contextlib import suppress

import anyio

from bridge import clock
from bridge.claude.launch import find_claude_binary
from config import loading
from stores import grants, key_values
from tests.bridge.features.sandbox.support import is_sandbox_available
from tests.fakes.model import ErrorResponse
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN
from tests.fork_server import fork_on_terminal


class PseudoTerminal:
    """A forked `turnbridge` command, in a pseudo-terminal."""

    def __init__(self, harness, *arguments):
        self.master_fd, slave_fd = os.openpty()
        self.child = fork_on_terminal(harness, arguments, slave_fd, harness.directory)
        os.close(slave_fd)
        os.set_blocking(self.master_fd, False)
        self.output, self.offset = b"", 0

    @property
    def text(self):
        with suppress(OSError):
            self.output += os.read(self.master_fd, 65536)
        return self.output.decode(errors="ignore")

    async def wait_for_output(self, pattern):
        search = re.compile(pattern).search
        match = await wait_until(lambda: search(self.text, self.offset), 90, lambda: self.text)
        self.offset = match.end()
        return match

    async def answer_prompt(self, question, answer, hidden=False):
        await self.wait_for_output(question)
        if hidden:  # input is discarded until echo is disabled
            await wait_until(lambda: not termios.tcgetattr(self.master_fd)[3] & termios.ECHO)
        os.write(self.master_fd, f"{answer}\n".encode())


def clear_settings(harness):
    for name in ("TELEGRAM_BOT_TOKEN", "ALLOWED_CHAT_IDS", "TURNBRIDGE_ROOT"):
        del harness.environment[name]


async def test_the_setup_wizard_leads_from_an_empty_home_to_an_answer(harness, install_script):
    clear_settings(harness)
    key, login_marker = (
        harness.environment.pop("ANTHROPIC_API_KEY"),
        harness.directory / "logged-in",
    )
    harness.environment["NO_COLOR"] = "1"
    harness.environment["CLAUDE_BIN"] = install_script(
        "claude",
        f"""[ "$1 $2" = "auth login" ] && exec touch {login_marker}
        [ -e {login_marker} ] && export ANTHROPIC_API_KEY={key}
        exec {find_claude_binary(None)} "$@" """,
    )
    terminal = PseudoTerminal(harness, "run")
    await terminal.answer_prompt("Paste the token", "my password", hidden=True)
    await terminal.answer_prompt(r"(?s)looks like.*Paste the token", "1:revoked-token", hidden=True)
    await terminal.answer_prompt(r"(?s)does not accept.*Paste the token", f" {TOKEN} ", hidden=True)
    await terminal.answer_prompt(r"(?s)@pocket_bot.*Log in to Claude now", "")
    await terminal.answer_prompt(r"(?s)uses an API key.*folder that Claude works in", "~/my work")
    await terminal.answer_prompt(r"time zone \[UTC\]", "Mountain")
    await terminal.answer_prompt(r"(?s)several time zones.*Your time zone", "europe/berlin")
    if is_sandbox_available():
        await terminal.answer_prompt(r"Run commands in the sandbox\? \[Y/n\]", "")
    code = (await terminal.wait_for_output(r"(?s)t\.me/pocket_bot\?start=([0-9a-f]{32}).*█"))[1]
    assert "You're paired" in (await harness.owner.send_and_wait(f"/start {code}")).text
    assert bool(grants.list_grants_by_kind(harness.db, "sandbox")) == is_sandbox_available()
    await terminal.wait_for_output(
        r"(?s)Paired with Ana.*Briefing.*07:57.*own Claude plan.*lid.*Ctrl-C"
    )

    assert (await harness.owner.send_and_wait("Hello")).text == "echo: Hello"
    assert str(harness.user_home / "my work") in harness.model.last_request.text
    assert str(clock.get_user_zone(harness.db, "me")) == "Europe/Berlin"
    assert TOKEN in harness.home.config_file.read_text()
    os.kill(terminal.child.pid, signal.SIGINT)
    assert await anyio.to_thread.run_sync(terminal.child.wait, 20) == 0
    assert not re.search(f"{TOKEN}|my password|revoked-token|\x1b", terminal.text)


async def test_interactive_init_exits_after_pairing_even_if_the_login_fails(
    harness, install_script
):
    del harness.environment["ALLOWED_CHAT_IDS"]
    harness.environment["CLAUDE_BIN"] = install_script(
        "claude", f'[ "$1" = auth ] && echo {{}} && exit 1\nexec {find_claude_binary(None)} "$@"'
    )
    terminal = PseudoTerminal(harness, "init", "--root", harness.project)
    await terminal.answer_prompt("Log in to Claude now", "")
    await terminal.wait_for_output("Messages will wait for: turnbridge login")
    await terminal.answer_prompt("Your time zone", "")
    if is_sandbox_available():
        await terminal.answer_prompt("Run commands in the sandbox", "n")
    harness.owner.send_message((await terminal.wait_for_output(r"/login \d{6}"))[0])
    await terminal.wait_for_output(r"(?s)Paired with Ana.*turnbridge run")
    assert await anyio.to_thread.run_sync(terminal.child.wait, 20) == 0
    assert "You're paired" in harness.owner.texts[0]
    assert key_values.get_value(harness.db, "zone:me") is None, "the system time zone applies"
    assert not grants.list_active_grants(harness.db)


async def test_non_interactive_init_reports_missing_settings_or_takes_flags(
    harness, turnbridge, current_schema
):
    clear_settings(harness)
    for command in ("run", "init"):
        result = await turnbridge(command)
        assert (result.exit_code, "TELEGRAM_BOT_TOKEN" in result.stderr) == (78, True)
    assert (await turnbridge("run", "--launchd")).exit_code == 0

    result = await turnbridge("init", "--token", "1:revoked-token")
    assert (result.exit_code, result.stderr) == (1, "Error: Telegram does not accept that token.\n")
    assert not harness.home.config_file.exists()

    result = await turnbridge("init", "--token", TOKEN, "--timezone", "Mountain")
    assert (result.exit_code, harness.home.config_file.exists()) == (1, False), (
        "so `run` asks again"
    )

    harness.telegram.webhook = "https://old.example/secret-path"
    flags = ("--token", "-", "--root", harness.project, "--timezone", "Asia/Tokyo")
    result = await turnbridge("init", *flags, stdin=f"{TOKEN}\n")
    assert result.exit_code == 0, result.output
    assert "webhook to old.example." in result.stdout
    assert "t.me/pocket_bot?start=" in result.stdout
    assert loading.load_settings(harness.home).root == harness.project
    assert key_values.get_value(harness.db, "zone:me") == "Asia/Tokyo"


async def test_login_runs_the_configured_claude_and_retries_deferred_prompts(
    harness, ana, install_script, turnbridge
):
    harness.model.forced_error = ErrorResponse(401, "authentication_error", "invalid x-api-key")
    assert "turnbridge login" in (await ana.send_and_wait("Hello")).text
    harness.db.execute_write("UPDATE inbox SET not_before = not_before + 3600")
    harness.model.forced_error = None
    claude = install_script("claude", '[ -z "$TELEGRAM_BOT_TOKEN" ]')
    result = await turnbridge("login", "--console", CLAUDE_BIN=claude)
    assert result.exit_code == 0
    assert install_script.calls.read_text() == "claude auth login --console\n"
    await ana.wait_for_text("echo: ")


async def test_login_saves_a_pasted_token_without_echoing_it(harness, install_script):
    token = "sk-ant-oat01-" + "t" * 40
    harness.environment["CLAUDE_BIN"] = install_script("claude", f"[ -t 0 ] && echo {token}")
    terminal = PseudoTerminal(harness, "login", "--token")
    await terminal.answer_prompt("Paste that token", f" {token} ", hidden=True)
    await terminal.wait_for_output("Saved. Restart the bridge")
    assert await anyio.to_thread.run_sync(terminal.child.wait, 20) == 0
    assert install_script.calls.read_text() == "claude setup-token\n"
    assert terminal.text.count(token) == 1
    assert loading.read_toml(harness.home.config_file) == {"claude_code_oauth_token": token}
    assert harness.home.config_file.stat().st_mode & 0o777 == 0o600


async def test_login_saves_no_token_if_claude_fails(harness, install_script, turnbridge):
    result = await turnbridge("login", "--token", CLAUDE_BIN=install_script("claude", "exit 1"))
    assert result.exit_code == 1
    assert result.stderr.strip().endswith("To try again, run: turnbridge login --token")
    assert not loading.read_toml(harness.home.config_file)


async def test_config_redacts_secrets_and_reports_overriding_variables(harness, turnbridge):
    clear_settings(harness)
    await turnbridge("config", "set", "TELEGRAM_BOT_TOKEN", stdin=f"{TOKEN}\n")
    await turnbridge("config", "set", "allowed-chat-ids", "-100123")
    result = await turnbridge("config", "set", "assistant_name", "Ada", ASSISTANT_NAME="Bo")
    assert "ASSISTANT_NAME is set in this shell" in result.stderr
    assert (await turnbridge("config", "get", "ASSISTANT_NAME")).stdout == "Ada\n"
    with harness.home.config_file.open("a") as file:
        file.write(f'[providers.x]\nurl = "{harness.model.url}"\nmodel = "m"\napi_key = "short"\n')
        file.write('[chats.5]\nmode = "plan"\n')
    output = (await turnbridge("config", "get", "--all")).stdout
    assert "allowed_chat_ids = [-100123]  # adapters.toml" in output
    assert '{"telegram:5": {"mode": "plan"}}' in output
    output += (await turnbridge("config", "get", "telegram_bot_token")).stdout
    assert not re.search(f"{TOKEN}|short", output)
    assert "Did you mean root?" in (await turnbridge("config", "unset", "rot")).stderr
    assert (await turnbridge("config", "path")).stdout == f"{harness.home.config_file}\n"
    assert "_TURNBRIDGE_COMPLETE=zsh_complete" in (await turnbridge("completion", "zsh")).stdout
