"""The benchmark subjects: turnbridge, peer bridges and bare `claude`, each in its own harness."""

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import anyio
import psutil
import tomlkit
from anyio.streams.buffered import BufferedByteReceiveStream

from bridge.claude.launch import find_claude_binary
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN, FakeTelegram
from tests.harness import EXECUTABLE, OWNER_ID, create_harness

# Each peer's package version and required Python version.
PEERS = {"ductor": ("0.20.1", None), "untether": ("0.36.0", "3.14"), "takopi": ("0.23.4", "3.14")}
INITIAL_ENVIRONMENT = dict(os.environ)  # `main` replaces it
PING_NUMBERS = itertools.count(1)
# Peers do not signal the end of their background work, so every subject gets the same fixed delay.
SETTLE_SECONDS = 2


def build_pong(request):
    return f"pong {re.findall(r'ping ([0-9]+)', request.prompt)[-1]}."


@asynccontextmanager
async def create_benchmark_harness():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        async with create_harness(Path(directory)) as harness:
            harness.model.records_requests = False
            harness.model.add_script("ping", build_pong)
            yield harness


class Bot:
    """A bridge process, driven through the fake Telegram."""

    def __init__(self, harness, command):
        self.harness, self.command = harness, command
        self.process = None

    async def start_process(self):
        """Start the process, wait for its first poll, then let its startup work finish."""
        poll_count = len(self.harness.telegram.get_calls("getUpdates"))
        self.child = self.harness.spawn_process(self.command)
        self.process = psutil.Process(self.child.pid)

        def is_polling():
            assert self.child.poll() is None, self.harness.log[-2000:]
            return len(self.harness.telegram.get_calls("getUpdates")) > poll_count

        await wait_until(is_polling, timeout=120, poll_interval=0.05)
        await anyio.sleep(SETTLE_SECONDS)

    async def stop_process(self):
        process_tree = [self.process, *self.process.children(recursive=True)]
        self.child.terminate()
        await anyio.to_thread.run_sync(psutil.wait_procs, process_tree, 15)
        for process in filter(psutil.Process.is_running, process_tree):
            process.kill()

    async def time_reply(self, text, expected, chat=None):
        """Return the seconds from sending `text` until the fake Telegram receives `expected`."""
        arrived = anyio.Event()
        end_times = []

        def record_arrival(message):
            if expected in message.text:
                end_times.append(time.perf_counter())
                arrived.set()

        def handle_edit(fields):
            edited = FakeTelegram.editMessageText(telegram, fields)
            record_arrival(SimpleNamespace(text=fields["text"]))  # a peer edits its placeholder
            return edited

        telegram = self.harness.telegram
        telegram.on_sent, telegram.editMessageText = record_arrival, handle_edit
        started = time.perf_counter()
        (chat or self.harness.owner).send_message(text)
        with anyio.fail_after(60):
            await arrived.wait()
        return end_times[0] - started

    async def time_ping(self, chat=None):
        number = next(PING_NUMBERS)
        return await self.time_reply(f"ping {number}", f"pong {number}", chat)

    async def start_new_session(self):
        self.harness.owner.send_message(
            "/new", entities=[{"type": "bot_command", "offset": 0, "length": 4}]
        )
        await anyio.sleep(SETTLE_SECONDS)

    @property
    def rss_megabytes(self):
        return self.process.memory_info().rss / 1e6


@asynccontextmanager
async def run_bot(bot):
    await bot.start_process()
    try:
        yield bot
    finally:
        with anyio.CancelScope(shield=True):
            await bot.stop_process()


@asynccontextmanager
async def run_turnbridge(prepare=lambda harness: None, command=(EXECUTABLE, "run")):
    async with create_benchmark_harness() as harness:
        prepare(harness)
        async with run_bot(Bot(harness, command)) as bot:
            yield bot


@asynccontextmanager
async def run_peer(name, directory, user_ids=(OWNER_ID,)):
    venv_directory = _install_peer(name, directory)
    async with create_benchmark_harness() as harness:
        _patch_api_urls(venv_directory, harness)
        _configure_peer(name, harness, list(user_ids))
        async with run_bot(Bot(harness, [venv_directory / "bin" / name])) as bot:
            yield bot


def _install_peer(name, directory):
    version, python = PEERS[name]
    venv_directory = directory / name
    if not (venv_directory / "bin" / name).exists():
        run_uv = partial(subprocess.run, check=True, cwd=directory, env=INITIAL_ENVIRONMENT)
        run_uv(["uv", "venv", "-q", "-p", python or sys.executable, venv_directory])
        install = ["uv", "pip", "install", "-q", "--compile-bytecode", f"{name}=={version}"]
        run_uv([*install, "-p", venv_directory])
    return venv_directory


def _patch_api_urls(venv_directory, harness):
    """Patch the API URLs in the peer's virtual environment. No peer has a setting for them."""
    patterns = ("aiogram/client/telegram.py", "*/telegram/client_api.py", "*/commands/usage.py")
    files = [
        f for pattern in patterns for f in venv_directory.glob(f"lib/*/site-packages/{pattern}")
    ]
    assert files
    for file in files:
        original = file.with_suffix(".original")
        if not original.exists():
            file.rename(original)  # the file may be a link into uv's cache
        text = original.read_text().replace("https://api.telegram.org", harness.telegram.url)
        file.write_text(text.replace("https://api.anthropic.com", harness.model.url))


def _configure_peer(name, harness, user_ids):
    (harness.directory / "bin").mkdir()
    (harness.directory / "bin/claude").symlink_to(find_claude_binary(None))
    # IS_SANDBOX lets root skip permissions, as ductor does. The proxy is a closed port.
    harness.environment |= {"PATH": f"{harness.directory}/bin:/usr/bin:/bin", "IS_SANDBOX": "1"}
    harness.environment |= {"HTTPS_PROXY": "http://127.0.0.1:9", "NO_PROXY": "127.0.0.1"}
    telegram = harness.telegram
    telegram.getMyCommands = lambda _: []
    telegram.getChat = lambda fields: {"id": fields["chat_id"], "type": "private"}
    if name == "ductor":
        file = harness.user_home / ".ductor/config/config.json"
        settings = {"telegram_token": TOKEN, "allowed_user_ids": user_ids, "update_check": False}
        text = json.dumps(settings)
    else:
        file = harness.user_home / f".{name}/{name}.toml"
        bot = {"bot_token": TOKEN, "chat_id": OWNER_ID, "allowed_user_ids": user_ids}
        settings = {"default_engine": "claude", "claude": {"use_api_billing": True}}
        settings["transports"] = {"telegram": bot | {"session_mode": "chat"}}
        text = tomlkit.dumps(settings)
    file.parent.mkdir(parents=True)
    file.write_text(text)


class BareClaude:
    """One long-running `claude` process, with no bridge, hook or SDK."""

    def __init__(self, harness, process):
        self.harness, self.process = harness, process
        self.lines = BufferedByteReceiveStream(process.stdout)

    async def time_reply(self, text, expected):
        message = {"type": "user", "message": {"role": "user", "content": text}}
        started = time.perf_counter()
        await self.process.stdin.send(json.dumps(message).encode() + b"\n")
        while b'"type":"result"' not in (line := await self.lines.receive_until(b"\n", 2**26)):
            pass
        assert expected in json.loads(line)["result"]
        return time.perf_counter() - started

    async def time_ping(self):
        number = next(PING_NUMBERS)
        return await self.time_reply(f"ping {number}", f"pong {number}")


@asynccontextmanager
async def run_bare_claude():
    async with create_benchmark_harness() as harness:
        command = [find_claude_binary(None), "-p", "--verbose", "--permission-mode=default"]
        command += ["--input-format=stream-json", "--output-format=stream-json"]
        started = anyio.open_process(command, env=harness.environment, cwd=harness.project)
        async with await started as process:
            yield BareClaude(harness, process)
