"""Times operations on a running bridge, with the longest stall of its event loop in each."""

import sys
import time

import anyio

from tests.benchmarks.measurement import COOLDOWN_SECONDS
from tests.benchmarks.subjects import run_turnbridge

MIN_STALL_SECONDS = 0.003
# `turnbridge run` with an extra task that logs each event loop stall.
MONITOR_SCRIPT = f"""
import asyncio, time
from bridge import app
from bridge.core.runtime import Service
from bridge.main import main

async def record_stalls(_bridge):
    with open("stalls", "a", buffering=1) as stalls:
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.002)
            if (delay := time.perf_counter() - before - 0.002) > {MIN_STALL_SECONDS}:
                print(delay, file=stalls)

registry = app.build_registry()
registry.add(Service("stall_monitor", record_stalls))
app.build_registry = lambda: registry
main(["run"])
"""


def run_monitored_turnbridge(prepare):
    return run_turnbridge(prepare, [sys.executable, "-c", MONITOR_SCRIPT])


def pop_longest_stall(harness):
    """Return the longest stall in seconds since the last call."""
    stall_log = harness.directory / "stalls"
    stalls = stall_log.read_text().split()
    stall_log.write_text("")
    return max(map(float, stalls), default=0)


async def measure_operations(harness, operations, cooldown_seconds=COOLDOWN_SECONDS):
    """Run each operation once. Return its duration and its longest stall, in seconds, by name."""
    results = {}
    await anyio.sleep(cooldown_seconds)
    pop_longest_stall(harness)
    for name, operation in operations.items():
        started = time.perf_counter()
        await operation()
        seconds = time.perf_counter() - started
        await anyio.sleep(cooldown_seconds)
        results[name] = (seconds, pop_longest_stall(harness))
    return results


def format_stall(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds else f"< {MIN_STALL_SECONDS * 1000:.0f} ms"


def print_comparison(headings, small, large):
    """Print two results of `measure_operations` side by side, with the longer of their stalls."""
    print(f"\n| {' | '.join(headings)} | Longest stall |\n|---|---|---|---|")
    for name, (large_seconds, large_stall) in large.items():
        small_seconds, small_stall = small[name]
        durations = f"{small_seconds * 1000:,.0f} ms | {large_seconds * 1000:,.0f} ms"
        stall = "" if large_stall is None else format_stall(max(small_stall, large_stall))
        print(f"| {name} | {durations} | {stall} |")
