"""The benchmarks: python -m tests.benchmarks [NAME ...]

Runs the real `claude` against a zero-latency fake model, with the peer bridges in the same run,
and prints a Markdown table.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import anyio

from bridge.claude.launch import find_claude_binary
from bridge.core import pool
from config.address import Address
from stores import conversations
from tests.benchmarks import subjects
from tests.benchmarks.briefing import benchmark_briefing
from tests.benchmarks.diffs import benchmark_diff
from tests.benchmarks.features import benchmark_features
from tests.benchmarks.growth import benchmark_growth
from tests.benchmarks.measurement import measure_medians, print_row
from tests.benchmarks.recall import fill_journal
from tests.benchmarks.request_size import benchmark_request_size
from tests.benchmarks.sandbox import benchmark_sandbox
from tests.benchmarks.snapshots import benchmark_snapshots
from tests.benchmarks.subjects import run_bare_claude, run_peer, run_turnbridge
from tests.benchmarks.tasks import benchmark_tasks
from tests.benchmarks.usage_patterns import benchmark_day, benchmark_startup
from tests.benchmarks.watchers import benchmark_watchers
from tests.fakes.model import ToolCall, make_bash_call
from tests.fakes.server import wait_until
from tests.harness import EXECUTABLE, OWNER_ID


async def benchmark_warm(peers_directory):
    async with (
        run_turnbridge() as bridge,
        run_peer("ductor", peers_directory) as ductor,
        run_bare_claude() as claude,
    ):
        bridge_seconds, ductor_seconds, bare_seconds = await measure_medians(
            40, bridge.time_ping, ductor.time_ping, claude.time_ping
        )
        print_row("Message to reply, warm", bridge_seconds, ductor_seconds, "ductor")
        print_row("The same", bridge_seconds, bare_seconds, "bare claude")
        print_row(
            "The bridge's own memory", bridge.rss_megabytes, ductor.rss_megabytes, "ductor", "MB"
        )
        bridge.harness.telegram.latency = ductor.harness.telegram.latency = 0.08
        print_row(
            "With Telegram 80 ms away",
            *await measure_medians(15, bridge.time_ping, ductor.time_ping),
            "ductor",
        )


async def benchmark_slower_peers(peers_directory):
    for name in ("untether", "takopi"):
        async with run_turnbridge() as bridge, run_peer(name, peers_directory) as other:
            print_row(
                "Message to reply, warm",
                *await measure_medians(5, bridge.time_ping, other.time_ping),
                name,
            )


async def benchmark_first(peers_directory):
    def create_measure(step, bot):
        async def time_first_reply():
            await step(bot)
            return await bot.time_ping()

        return time_first_reply

    async def restart_bot(bot):
        await bot.stop_process()
        await bot.start_process()

    async def rotate_session(bot):
        bot.harness.model.input_tokens = 450_000
        await bot.time_reply("grow", "fresh one")
        bot.harness.model.input_tokens = 100
        await anyio.sleep(subjects.SETTLE_SECONDS)

    # `turnbridge run` without the idle delay before a rotation.
    script = (
        "from bridge.features.rotation import session_rotation\n"
        "from bridge.main import main\n"
        "assert session_rotation.IDLE_DELAY_SECONDS\n"
        "session_rotation.IDLE_DELAY_SECONDS = 0\n"
        "main(['run'])"
    )
    async with (
        run_turnbridge(command=[sys.executable, "-c", script]) as bridge,
        run_peer("ductor", peers_directory) as ductor,
    ):
        start_new_session = subjects.Bot.start_new_session
        measures = (
            create_measure(start_new_session, bridge),
            create_measure(rotate_session, bridge),
            create_measure(start_new_session, ductor),
        )
        new_seconds, rotated_seconds, ductor_seconds = await measure_medians(7, *measures)
        print_row("First message after /new", new_seconds, ductor_seconds, "ductor")
        print_row(
            "First message after a rotation", rotated_seconds, ductor_seconds, "ductor after /new"
        )
        times = await measure_medians(
            5, create_measure(restart_bot, bridge), create_measure(restart_bot, ductor)
        )
        print_row("First message after start-up", *times, "ductor")


async def benchmark_cold(peers_directory):
    """Cycle through more chats than the pool retains, so each message finds its process evicted."""
    ids = range(OWNER_ID, OWNER_ID + pool.MAX_IDLE_PROCESSES + 2)

    def prepare_harness(harness):
        harness.environment["ALLOWED_CHAT_IDS"] = ",".join(map(str, ids))

    async with (
        run_turnbridge(prepare_harness) as bridge,
        run_peer("ductor", peers_directory) as ductor,
    ):
        chats = [bridge.harness.create_chat(chat) for chat in ids]
        for chat in chats:
            await bridge.time_ping(chat)
        chat_cycle = iter(chats * 10)
        times = await measure_medians(
            20, lambda: bridge.time_ping(next(chat_cycle)), ductor.time_ping
        )
        print_row("A conversation whose process was dropped", *times, "ductor")


async def benchmark_tap(_peers_directory):
    async def measure_start_delay(harness, start_time):
        timestamp_file = harness.project / "started"
        timestamp_ns = await wait_until(
            lambda: timestamp_file.exists() and timestamp_file.read_text().strip()
        )
        timestamp_file.unlink()
        return int(timestamp_ns) / 1e9 - start_time

    async def time_card_approval():
        card = await bridge.harness.owner.wait_for_card("stamp")
        await anyio.sleep(1.5)  # simulates the user reading the card
        start_time = time.time()
        await bridge.harness.owner.decide_card(card, "Approve")
        return await measure_start_delay(bridge.harness, start_time)

    async def time_cold_resume():
        def run_claude(decision, *arguments):
            hook_output = {"hookEventName": "PreToolUse", "permissionDecision": decision}
            hook = {
                "type": "command",
                "command": f"echo '{json.dumps({'hookSpecificOutput': hook_output})}'",
            }
            settings = json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}})
            command = [
                find_claude_binary(None),
                "-p",
                "--output-format=json",
                "--settings",
                settings,
            ]
            options = {
                "env": harness.environment,
                "cwd": harness.project,
                "stdin": subprocess.DEVNULL,
            }
            return anyio.run_process([*command, "--permission-mode=default", *arguments], **options)

        deferred = json.loads((await run_claude("defer", "stamp")).stdout)
        assert deferred["stop_reason"] == "tool_deferred"
        start_time = time.time()
        await run_claude("allow", "--resume", deferred["session_id"])
        return await measure_start_delay(harness, start_time)

    async with run_turnbridge() as bridge, subjects.create_benchmark_harness() as harness:
        for each in (bridge.harness, harness):
            each.model.add_script("stamp", make_bash_call("date +%s%N > started"), "Stamped.")
        times = await measure_medians(11, time_card_approval, time_cold_resume)
        print_row("Tap to the command starting", *times, "cold claude --resume")


async def benchmark_tools(_peers_directory):
    """One claude process can be a tenth slower than the next, so this starts several pairs."""
    reads = [ToolCall("Read", file_path="notes.txt", offset=n % 20 + 1) for n in range(25)]
    steps = [step for call in reads for step in (call, make_bash_call("ls"))]
    samples = []
    for _ in range(7):
        async with run_turnbridge() as bridge, run_bare_claude() as claude:
            for harness in (bridge.harness, claude.harness):
                (harness.project / "notes.txt").write_text("a line\n" * 20)
                harness.model.add_script("fifty", *steps, "All fifty.")
            measures = [
                partial(each.time_reply, "fifty", "All fifty.") for each in (bridge, claude)
            ]
            samples.append(await measure_medians(3, *measures))
    times = map(median, zip(*samples, strict=True))
    print_row("A turn of 50 allowed tool calls", *times, "bare claude")


async def benchmark_scale(_peers_directory):
    ids = range(OWNER_ID, OWNER_ID + 200)

    def prepare_harness(harness):
        harness.environment["ALLOWED_CHAT_IDS"] = ",".join(map(str, ids))
        for chat in ids[1:]:
            address = Address("telegram", str(chat))
            conversations.switch_project(
                harness.db, address, f"owner:{chat}", str(chat), harness.project
            )
        fill_journal(harness.db, "me", 100_000)

    async with run_turnbridge(prepare_harness) as full, run_turnbridge() as empty:
        chats, max_count = [full.harness.create_chat(chat) for chat in ids[1:]], 0
        for chat in chats:
            chat.send_message("ping 0")
        while not all(any("pong 0" in text for text in chat.texts) for chat in chats):
            max_count = max(max_count, len(full.process.children()))
            await anyio.sleep(0.1)
        await anyio.sleep(3)
        times = await measure_medians(40, full.time_ping, empty.time_ping)
        print_row("200 conversations and 100,000 journal entries", *times, "an empty bridge")
        print(
            f"| Processes, with 200 writing at once | {max_count} | limit: {pool.MAX_PROCESSES} | |"
        )


async def benchmark_endurance(_peers_directory):
    async with run_turnbridge() as bridge:
        for number in range(1, 5001):
            await bridge.time_ping()
            if number % 100 == 0:
                await bridge.time_reply("/new", "New session")
            if number == 500:
                baseline_megabytes = bridge.rss_megabytes
        print_row(
            "Memory after 5,000 messages",
            bridge.rss_megabytes,
            baseline_megabytes,
            "after 500",
            "MB",
        )
        await anyio.sleep(5)
        initial_cpu_seconds = sum(bridge.process.cpu_times()[:2])
        await anyio.sleep(60)
        cpu_fraction = (sum(bridge.process.cpu_times()[:2]) - initial_cpu_seconds) / 60
        print(f"| Idle, over a minute | {cpu_fraction:.2%} of a core | | |")


async def benchmark_commands(_peers_directory):
    async def time_command(*command):
        started = time.perf_counter()
        await anyio.run_process(command, env=bridge.harness.environment, stdin=subprocess.DEVNULL)
        return time.perf_counter() - started

    names = (["--help"], ["pair", "--me"], ["status"], ["notify", "hello"])
    async with run_turnbridge() as bridge:
        measures = [lambda name=name: time_command(EXECUTABLE, *name) for name in names]
        aiogram, *times = await measure_medians(
            5, lambda: time_command(sys.executable, "-c", "import aiogram"), *measures
        )
    for name, seconds in zip(names, times, strict=True):
        print_row(f"`turnbridge {name[0]}`", seconds, aiogram, "importing aiogram")


BENCHMARKS = {
    "warm": benchmark_warm,
    "slower_peers": benchmark_slower_peers,
    "first": benchmark_first,
    "startup": benchmark_startup,
    "day": benchmark_day,
    "cold": benchmark_cold,
    "tap": benchmark_tap,
    "tools": benchmark_tools,
    "request_size": benchmark_request_size,
    "scale": benchmark_scale,
    "endurance": benchmark_endurance,
    "commands": benchmark_commands,
    "features": benchmark_features,
    "growth": benchmark_growth,
    "briefing": benchmark_briefing,
    "diff": benchmark_diff,
    "sandbox": benchmark_sandbox,
    "snapshots": benchmark_snapshots,
    "tasks": benchmark_tasks,
    "watchers": benchmark_watchers,
}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    default = Path(tempfile.gettempdir()) / f"turnbridge-peers-{os.getuid()}"
    parser.add_argument("--peers", type=Path, default=default, help="the peers' install directory")
    arguments = parser.parse_args()
    arguments.peers.mkdir(exist_ok=True)
    print("| Measure | turnbridge | Compared with | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()  # code that runs in this process must not reach the user's own files
        os.environ.update(HOME=home, PATH="/usr/bin:/bin")
        for name in arguments.names or BENCHMARKS:
            await BENCHMARKS[name](arguments.peers.resolve())


anyio.run(main)
