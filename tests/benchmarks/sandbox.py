"""Benchmarks the sandbox: a turn with no tool, one command, and a turn of 30 commands.

BASELINE_EXECUTABLE can name another checkout's `turnbridge`, for the 30 commands without it.
"""

import time
from functools import partial

import anyio

from tests.benchmarks.measurement import measure_medians, print_row
from tests.benchmarks.subjects import INITIAL_ENVIRONMENT, run_turnbridge
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until
from tests.harness import EXECUTABLE

FILES_PER_DIRECTORY = 20
TAP_DELAY_SECONDS = 5
SANDBOX_BUTTON = "Always, in the sandbox"
# The forms that real sessions use. None is read-only, and no prefix grant covers them.
COMMAND_TEMPLATES = (
    "cat > notes{0}.txt << 'EOF'\nline {0}\nEOF",
    "source ./activate && python3 -c 'print({0})' > result{0}.txt",
    "for f in *.txt; do wc -l $f; done > counts{0}.log",
    "mkdir -p out{0} && cp *.txt out{0}/",
    'git add -A && git commit -qm "step {0} at $(date +%s)"',
)
COMMANDS = [template.format(index) for index in range(6) for template in COMMAND_TEMPLATES]


def prepare_project(harness, *, file_count=0, is_sandboxed=False):
    harness.make_repository()
    (harness.project / "activate").write_text("export READY=1\n")
    for index in range(file_count):
        directory = harness.project / f"src/{index // 1000}/{index // FILES_PER_DIRECTORY}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"module_{index}.py").write_text(f"value = {index}\n")
    if is_sandboxed:
        harness.environment["TURNBRIDGE_SANDBOX"] = "true"


def run_with_project(**options):
    return run_turnbridge(partial(prepare_project, **options))


async def benchmark_turn_without_tools():
    async with run_with_project(is_sandboxed=True) as on, run_with_project() as off:
        times = await measure_medians(40, on.time_ping, off.time_ping)
    print_row("A turn with no tool, sandbox on", *times, "off")


async def time_commands(bot, index):
    """Run six commands in a turn. Return the seconds from the one at `index` to its result."""
    request_times = []

    def record_request(step, request):
        if request_times:
            assert request.tool_results[-1] == "1", request.tool_results[-1]
        request_times.append(time.perf_counter())
        return step

    steps = [*[make_bash_call("echo $SANDBOX_RUNTIME")] * 6, "Finished."]
    bot.harness.model.add_script("commands", *(partial(record_request, step) for step in steps))
    bot.harness.owner.send_message("commands")
    # The first snapshot of a large tree can outlast the default timeout.
    await wait_until(lambda: len(request_times) == len(steps), timeout=600, poll_interval=0.1)
    await bot.harness.owner.wait_for_text("Finished.")
    return request_times[index + 1] - request_times[index]


async def benchmark_command_cost():
    async with (
        run_with_project(file_count=100_000, is_sandboxed=True) as large,
        run_with_project(file_count=1000, is_sandboxed=True) as small,
    ):
        for label, index in (("A sandboxed command", 2), ("A turn's first, with the snapshot", 0)):
            measures = (partial(time_commands, bot, index) for bot in (large, small))
            print_row(f"{label}, 100,000 files", *await measure_medians(7, *measures), "1,000")


async def time_scripted_calls(executable, *, accepts_sandbox):
    """Return the seconds and the taps for `COMMANDS`, with the widest button of each card."""
    async with run_turnbridge(prepare_project, (executable, "run")) as bot:
        harness, tap_count = bot.harness, 0
        harness.model.add_script("work", *map(make_bash_call, COMMANDS), "Finished.")
        await bot.time_ping()
        await harness.owner.wait_for_message()
        started = time.perf_counter()
        message = await harness.owner.send_and_wait("work")
        while "Finished." not in message.text:
            labels = [each for each in message.buttons if accepts_sandbox or each != SANDBOX_BUTTON]
            await anyio.sleep(TAP_DELAY_SECONDS)
            message = await harness.owner.decide_card(message, labels[-1])
            tap_count += 1
        seconds = time.perf_counter() - started
        assert harness.run_git("rev-list", "--count", "HEAD") == "7\n"
        return seconds, tap_count


async def benchmark_sandbox(_peers_directory):
    await benchmark_turn_without_tools()
    await benchmark_command_cost()
    seconds, tap_count = await time_scripted_calls(EXECUTABLE, accepts_sandbox=True)
    baseline_seconds, baseline_tap_count = await time_scripted_calls(
        INITIAL_ENVIRONMENT.get("BASELINE_EXECUTABLE", EXECUTABLE), accepts_sandbox=False
    )
    label = f"{len(COMMANDS)} commands, {TAP_DELAY_SECONDS} s for each tap: {tap_count} in all"
    print_row(label, seconds, baseline_seconds, f"no sandbox, {baseline_tap_count} taps")
