"""Times /diff and the Changes page on a small and a 100,000-file repository."""

import time
from functools import partial
from statistics import median

import anyio
import psutil

from tests.benchmarks.features import log_in_to_dashboard
from tests.benchmarks.stalls import format_stall, pop_longest_stall, run_monitored_turnbridge
from tests.bridge.web.dashboard_client import find_free_port

ROUND_COUNT = 3
LARGE_CHANGE_FILE_COUNT = 5000


def write_files(project, indexes, suffix=""):
    for index in indexes:
        path = project / f"package_{index // 100}" / f"module_{index}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"value_{line} = {index}\n" for line in range(20)) + suffix)


def prepare_harness(harness, file_count):
    """Commit `file_count` files, and change 10 on a branch and 10 more in the work tree."""
    harness.environment["TURNBRIDGE_WEB_PORT"] = str(find_free_port())
    write_files(harness.project, range(file_count))
    for command in ("init", "config gc.auto 0", "add .", "commit -qm first", "switch -c topic"):
        harness.run_git(*command.split())
    write_files(harness.project, range(10), "committed = True\n")
    harness.run_git("commit", "-qam", "second")
    write_files(harness.project, range(10, 20), "edited = True\n" * 10)
    (harness.project / "new.py").write_text("untracked = True\n")


async def measure_diffs(file_count):
    """Return each operation's median seconds, mean CPU seconds and longest event loop stall."""
    results = {}
    async with run_monitored_turnbridge(partial(prepare_harness, file_count=file_count)) as bot:
        harness = bot.harness
        dashboard = await log_in_to_dashboard(harness)

        async def time_call(call, *arguments):
            started = time.perf_counter()
            await call(*arguments)
            return time.perf_counter() - started

        async def time_path(suffix):
            return await time_call(dashboard.get_text, f"/projects/project{suffix}")

        async def time_page():
            """Edit a shown file first, so that the highlighting is not served from its cache."""
            (harness.project / "new.py").write_text(f"untracked = {time.time()}\n")
            return await time_path("")

        def read_cpu_seconds():
            """Return the CPU time of the bridge, and of its child processes that have exited."""
            return sum(psutil.Process(harness.children[-1].pid).cpu_times()[:4])

        async def record_measure(name, measure):
            pop_longest_stall(harness)
            initial_cpu_seconds = read_cpu_seconds()
            seconds = median([await measure() for _ in range(ROUND_COUNT)])
            cpu_seconds = (read_cpu_seconds() - initial_cpu_seconds) / ROUND_COUNT
            await anyio.sleep(0.3)
            results[name] = (seconds, cpu_seconds, pop_longest_stall(harness))

        time_list = partial(bot.time_reply, "/diff", "Uncommitted changes")
        await record_measure("`/diff`, 11 changed files", time_list)
        file_button = harness.owner.messages[-1].buttons["2. module_10.py"]
        await record_measure("One file of those", partial(bot.time_reply, file_button, "+edited"))
        await record_measure("`/diff branch`", partial(bot.time_reply, "/diff branch", "21 files"))
        await record_measure("`/diff HEAD`", partial(bot.time_reply, "/diff HEAD", "10 files"))
        await record_measure("The Changes page", time_page)
        await record_measure(
            "For comparison: `git status`",
            partial(time_call, anyio.to_thread.run_sync, harness.run_git, "status"),
        )
        write_files(harness.project, range(LARGE_CHANGE_FILE_COUNT), "rewritten = True\n")
        await record_measure("`/diff`, 5,000 changed or new files", time_list)
        await record_measure("The Changes page of those", time_page)
        await record_measure("Its last 50 files", partial(time_path, "?skip=4950"))
        await record_measure("The Files page", partial(time_path, "/files/"))
    return results


async def benchmark_diff(_peers_directory):
    small, large = await measure_diffs(100), await measure_diffs(100_000)
    print("\n| Measure | 100 files | Its CPU time | 100,000 files | Its CPU time | Longest stall |")
    print("|---" * 6 + "|")
    for name, (*large_times, large_stall) in large.items():
        *small_times, small_stall = small[name]
        cells = (f"{seconds * 1000:,.0f} ms" for seconds in (*small_times, *large_times))
        print(f"| {name} | {' | '.join(cells)} | {format_stall(max(small_stall, large_stall))} |")
