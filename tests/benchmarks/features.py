"""Benchmarks the remaining features through each interface, on a small and a large input."""

import json
import random
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import anyio
from aiohttp import web
from anyio.streams.buffered import BufferedByteReceiveStream

from bridge.claude.launch import find_claude_binary
from bridge.features.wakes import job_editing
from config.address import Address
from stores import conversations, watchers
from tests.benchmarks.recall import fill_journal
from tests.benchmarks.stalls import measure_operations, print_comparison, run_monitored_turnbridge
from tests.bridge.claude.test_user_setup import COUNTER_SERVER
from tests.bridge.features.terminal.support import Terminal, complete_onboarding
from tests.bridge.features.watchers.support import add_watcher
from tests.bridge.features.webhooks.support import Sender
from tests.bridge.web.dashboard_client import DashboardClient, find_free_port
from tests.fakes.model import make_bash_call
from tests.fakes.server import serve_app
from tests.harness import EXECUTABLE, OWNER_ID

# `turnbridge run` obeys Telegram's limit for one chat, which would be timed instead.
CHAT_INTERVAL_SECONDS = 1


@dataclass(frozen=True)
class Sizes:
    answer_bytes: int = 1000
    file_bytes: int = 20_000
    diff_line_count: int = 20
    changed_file_count: int = 3
    schedule_count: int = 5
    watcher_count: int = 2
    webhook_count: int = 2
    payload_bytes: int = 1000
    page_bytes: int = 20_000
    entry_count: int = 100


SMALL_SIZES = Sizes()
LARGE_SIZES = Sizes(
    answer_bytes=1_000_000,
    file_bytes=20_000_000,
    diff_line_count=5000,
    changed_file_count=2000,
    schedule_count=1000,
    watcher_count=400,
    webhook_count=100,
    payload_bytes=65_000,
    page_bytes=2_000_000,
    entry_count=100_000,
)


def build_page(sizes):
    row = f"<div class='{'utility-class ' * 12}'><p>A line, with <a href='/a'>a link</a>.</p></div>"
    return row * (sizes.page_bytes // len(row))


def prepare_project(harness, sizes):
    (harness.project / "index.html").write_text(build_page(sizes))
    random_text = random.Random(1).randbytes(sizes.file_bytes // 2).hex("\n", 500)
    (harness.project / "data.txt").write_text(random_text[: sizes.file_bytes])
    harness.make_repository()
    lines = (f"value_{n} = compute({n}, 'text')\n" for n in range(sizes.diff_line_count))
    (harness.project / "README.md").write_text("".join(lines))


def prepare_harness(harness, sizes):
    harness.environment["TURNBRIDGE_WEB_PORT"] = str(find_free_port())
    prepare_project(harness, sizes)
    complete_onboarding(harness, mcpServers={"tally": COUNTER_SERVER})
    paragraph = (
        "Some **bold** words, `code` and a [link](https://example.com/a).\n\n- one\n- two\n\n"
    )
    long_answer = paragraph * (sizes.answer_bytes // len(paragraph)) + "The end."
    harness.model.add_script("at length", long_answer)
    harness.model.add_script("this file", "Got it.")
    harness.model.add_script("Triage it", "Triaged.")
    generate = f"mkdir parts; seq {20 * sizes.changed_file_count} | split -a 4 -l 20 - parts/"
    harness.model.add_script("generate", make_bash_call(generate), "Generated.")
    db, address = harness.db, Address.parse(str(OWNER_ID))
    chat = conversations.switch_project(db, address, "owner:me", "me", harness.project)
    harness.webhook_sender = Sender(harness)
    with db.open_transaction():
        for number in range(sizes.schedule_count):
            yearly = job_editing.parse_timing(db, "me", f"{number % 60} {number % 24} 29 2 *", None)
            job_editing.add_job(
                db, chat, "me", "reminder", f"job {number}", "Water the plants", yearly
            )
        for number in range(sizes.watcher_count):
            watcher = add_watcher(harness, name=f"w{number}")
            watchers.update_watcher(db, watcher.id, state="paused")  # `watchers` times the checks
        for number in range(sizes.webhook_count):
            harness.webhook = harness.webhook_sender.add_webhook(f"hook{number}", "Triage it.")
    fill_journal(db, "me", sizes.entry_count)


@asynccontextmanager
async def run_mcp_client(harness):
    async with await anyio.open_process([EXECUTABLE, "mcp"], env=harness.environment) as server:
        lines = BufferedByteReceiveStream(server.stdout)

        async def call_method(method, **parameters):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}
            await server.stdin.send(json.dumps(request).encode() + b"\n")
            result = json.loads(await lines.receive_until(b"\n", 2**24))["result"]
            assert not result.get("isError"), result

        client = {"name": "benchmark", "version": "1"}
        await call_method(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client
        )
        await server.stdin.send(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
        yield call_method


async def run_command(harness, *arguments):
    result = await harness.run_executable(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def open_chat(harness):
    """Return the owner's chat, without the messages that earlier operations left unread."""
    return harness.create_chat(OWNER_ID, "Ana")


async def send_command(harness, text):
    return await open_chat(harness).send_and_wait(text)


async def wait_for_long_answer(chat):
    await chat.wait_for_message(lambda message: message.file or "The end." in message.text)


async def log_in_to_dashboard(harness):
    url = f"http://127.0.0.1:{harness.environment['TURNBRIDGE_WEB_PORT']}"
    return await DashboardClient(url).log_in(harness)


def build_chat_operations(harness):
    ana, data_file = harness.owner, harness.project / "data.txt"
    document = harness.telegram.add_file(data_file.read_bytes(), file_name="data.txt")

    async def request_long_reply():
        (chat := open_chat(harness)).send_message("at length")
        await wait_for_long_answer(chat)

    async def notify_with_file():
        chat = open_chat(harness)
        await run_command(harness, "notify", "--file", data_file)
        await chat.wait_for_message(lambda message: message.file)

    async def request_screenshot():
        (chat := open_chat(harness)).send_message("/shot index.html")
        await chat.wait_for_message(lambda message: message.method == "sendPhoto")

    commands = ("/get data.txt", "/schedules", "/webhooks", "/timezone Munich", "/mcp")
    commands += ("/recall the release", "/forget database meeting")
    return {
        "Chat: a file in": partial(ana.send_and_wait, caption="this file", document=document),
        **{f"Chat: `{text}`": partial(send_command, harness, text) for text in commands},
        "Chat: `/shot` of a page": request_screenshot,
        "Chat: an answer": request_long_reply,
        "Terminal: `notify --file`, until it arrives": notify_with_file,
    }


def build_undo_operations(harness, dashboard):
    """Each operation needs the state that the one before it leaves."""
    ana = harness.owner

    async def wait_for_change_line():
        ana.tap_button(await open_chat(harness).wait_for_card("generate"), "Approve")
        await ana.wait_for_message(lambda message: "Diff" in message.buttons)
        await ana.wait_for_text("Generated.")

    async def confirm_undo():
        card = next(message for message in reversed(ana.messages) if "Undo" in message.buttons)
        ana.tap_button(card, "Undo")
        await ana.wait_for_text("Put ")

    return {
        "Chat: a command that writes files, until its change line": wait_for_change_line,
        "Chat: `/diff`": partial(send_command, harness, "/diff"),
        "Dashboard: changes": partial(dashboard.get_text, "/projects/project"),
        "Dashboard: snapshots": partial(dashboard.get_text, "/projects/project/snapshots"),
        "Dashboard: one snapshot": partial(dashboard.get_text, "/projects/project/snapshots/1"),
        "Chat: `/rewind`": partial(send_command, harness, "/rewind"),
        "Chat: `/undo`, until its card": lambda: open_chat(harness).wait_for_card("/undo"),
        "Chat: its Undo button": confirm_undo,
    }


def build_webhook_operations(harness, sizes):
    commit = {"id": "0" * 40, "message": "Fix the checkout test", "author": {"name": "Ana"}}
    document = {"commits": [commit] * (sizes.payload_bytes // (len(json.dumps(commit)) + 2))}

    async def deliver_payload():
        status, _ = await harness.webhook_sender.post_as_github(
            harness.webhook, "push", document, "1"
        )
        assert status == 202
        await harness.owner.wait_for_text("Triaged.")

    return {"Webhook: a delivery, until its answer": deliver_payload}


def create_site(sizes):
    async def serve_page(_request):
        return web.Response(text=build_page(sizes), content_type="text/html")

    site = web.Application()
    site.router.add_get("/", serve_page)
    return site


def build_terminal_operations(harness, page_url):
    async def add_page_watcher():
        output = await run_command(harness, "watch", "add", "page", "--outside", "--url", page_url)
        assert "a link" in output, output

    backup = ("backup", "--force", harness.directory / "backup")
    return {
        f"Terminal: `{name} list`": partial(run_command, harness, name, "list")
        for name in ("schedule", "watch", "webhook")
    } | {
        "Terminal: `watch add` of a page, until its text": add_page_watcher,
        "Terminal: `backup`": partial(run_command, harness, *backup),
    }


def build_dashboard_operations(dashboard):
    paths = {
        "a file": "/projects/project/files/data.txt",
        "schedules": "/schedules",
        "memory search": "/memory?q=release",
        "a conversation": "/conversations/1",
    }
    return {f"Dashboard: {name}": partial(dashboard.get_text, path) for name, path in paths.items()}


async def measure_relay(harness):
    """Time a reply from the chat to an interactive `claude`, until its answer is in the chat."""
    ana, command = harness.owner, (find_claude_binary(None), "--permission-mode=default", "ping 0")
    await run_command(harness, "hook", "install", "--relay", "--after", "0", "--min-turn", "0")
    terminal = Terminal(harness, *command)
    try:
        post = await ana.wait_for_text("pong 0")

        async def reply_to_post():
            (chat := open_chat(harness)).reply_to(post, "at length")
            await wait_for_long_answer(chat)

        return await measure_operations(harness, {"Relay: a reply's answer": reply_to_post})
    finally:
        terminal.close_terminal()


async def measure_features(sizes):
    """Return each feature's duration and longest event loop stall, in seconds."""
    async with (
        run_monitored_turnbridge(partial(prepare_harness, sizes=sizes)) as bot,
        run_mcp_client(bot.harness) as call_mcp,
        serve_app(create_site(sizes)) as page_url,
    ):
        harness = bot.harness
        dashboard = await log_in_to_dashboard(harness)
        await bot.time_ping()
        await harness.owner.wait_for_message()
        recall = {"name": "recall", "arguments": {"query": "what did we decide about the release"}}
        chat_operations = (
            build_chat_operations(harness)
            | build_undo_operations(harness, dashboard)
            | build_webhook_operations(harness, sizes)
        )
        other_operations = (
            build_terminal_operations(harness, page_url)
            | build_dashboard_operations(dashboard)
            | {"MCP: `recall`": partial(call_mcp, "tools/call", **recall)}
        )
        results = await measure_operations(harness, chat_operations, CHAT_INTERVAL_SECONDS)
        results |= await measure_operations(harness, other_operations)
        return results | await measure_relay(harness)


async def benchmark_features(_peers_directory):
    small, large = await measure_features(SMALL_SIZES), await measure_features(LARGE_SIZES)
    print_comparison(("Feature", "Small", "Large"), small, large)
