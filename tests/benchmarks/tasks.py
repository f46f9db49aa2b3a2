"""Benchmarks /task and Merge against plain git, on a small and a 100,000-file repository."""

import subprocess
import time

import anyio

from tests.benchmarks.stalls import format_stall, pop_longest_stall, run_monitored_turnbridge
from tests.bridge.features.tasks.support import commit_files, make_write, wait_for_task_card

FILE_COUNTS = (100, 100_000)
TIMEOUT_SECONDS = 900


def create_repository(harness, file_count):
    harness.run_git("init")
    lines = ["commit refs/heads/main", "committer Test <test@example.invalid> 0 +0000", "data 0"]
    for number in range(file_count):
        content = f"value = {number}"
        path = f"package_{number // 100}/module_{number}.py"
        lines += (f"M 644 inline {path}", f"data {len(content)}", content)
    options = {"cwd": harness.project, "env": harness.environment, "check": True, "text": True}
    subprocess.run(["git", "fast-import", "--quiet"], input="\n".join([*lines, ""]), **options)
    harness.run_git("reset", "--hard")


async def time_git(harness, *commands, directory=None):
    started = time.perf_counter()
    for command in commands:
        await anyio.to_thread.run_sync(lambda c=command: harness.run_git(*c.split(), cwd=directory))
    return time.perf_counter() - started


async def measure_task(file_count):
    """Return the bridge's and git's seconds for each step, and the longest event loop stall."""
    async with run_monitored_turnbridge(lambda each: create_repository(each, file_count)) as bot:
        harness, ana, times = bot.harness, bot.harness.owner, {}

        def send_answer(_request):
            times["answer"] = time.perf_counter()
            return "I added it."

        def record_message(message):
            for text in ("Started on", "I added it.", "Merged"):
                if text in message.text and not message.is_live:
                    times.setdefault(text, time.perf_counter())

        async def wait_for_time(name):
            with anyio.fail_after(TIMEOUT_SECONDS):
                while name not in times:
                    await anyio.sleep(0.05)
            return times[name]

        harness.model.add_script("add a note", make_write(harness, "note.txt", "x\n"), send_answer)
        await bot.time_ping()
        pop_longest_stall(harness)
        harness.telegram.on_sent, started = record_message, time.perf_counter()
        ana.send_message("/task add a note")
        bridge_seconds = [await wait_for_time("Started on") - started]
        bridge_seconds.append(await wait_for_time("I added it.") - times["answer"])
        card = await wait_for_task_card(ana)
        await anyio.to_thread.run_sync(commit_files, harness, {"main.txt": "x\n"})
        started = time.perf_counter()
        ana.tap_button(card, "Merge")
        bridge_seconds.append(await wait_for_time("Merged") - started)
        stall = pop_longest_stall(harness)

        plain = harness.directory / "plain"
        git_seconds = [await time_git(harness, f"worktree add -b plain {plain} main^")]
        (plain / "plain.txt").write_text("x\n")
        git_seconds.append(await time_git(harness, "add -A", "commit -m plain", directory=plain))
        git_seconds.append(await time_git(harness, "merge --no-edit plain"))
    return bridge_seconds, git_seconds, stall


async def benchmark_tasks(_peers_directory):
    steps = ("`/task`, until it starts", "Claude's answer, until the card", "Merge")
    print("\n| Step | Files | turnbridge | Plain git |\n|---|---|---|---|")
    for file_count in FILE_COUNTS:
        bridge_seconds, git_seconds, stall = await measure_task(file_count)
        for step, *durations in zip(steps, bridge_seconds, git_seconds, strict=True):
            cells = " | ".join(f"{seconds * 1000:,.0f} ms" for seconds in durations)
            print(f"| {step} | {file_count:,} | {cells} |", flush=True)
        print(f"| Longest stall | {file_count:,} | {format_stall(stall)} | |")
