"""Terminates the processes that this home's bridge started, and no others.

Each Claude process has a process tag in its environment, which its children inherit. So orphans are
found too, and a reused PID never matches. Where environments cannot be read, `process_tracker`
finds the processes.
"""

import hashlib
import signal
import time
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import structlog

from bridge import process_tracker
from config.paths import Home

PROCESS_TAG_VARIABLE = "TURNBRIDGE_PROCESS"
GRACE_PERIOD_SECONDS = 2
KILL_TIMEOUT_SECONDS = 5
log = structlog.get_logger()


def get_home_tag(home: Home) -> str:
    return hashlib.sha256(bytes(home.root)).hexdigest()[:16]


async def terminate_processes(process_tag: str) -> None:
    await anyio.to_thread.run_sync(_terminate_processes_sync, process_tag)


def find_tagged_processes(process_tag: str) -> set[psutil.Process]:
    matches = process_tracker.find_processes(process_tag)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if _has_tag(pid, process_tag):
                matches.add(psutil.Process(pid))
    descendants: set[psutil.Process] = set()  # some clear their environment
    for process in sorted(matches, key=lambda each: each.pid):
        if process not in descendants:  # each search reads the whole process table
            with suppress(psutil.Error):
                descendants.update(process.children(recursive=True))
    matches |= descendants
    current_process = psutil.Process()
    return matches - {current_process, *current_process.parents()} if matches else matches


def _has_tag(pid: int, tag_prefix: str) -> bool:
    if process_tracker.IS_ENABLED:  # the system has no /proc
        return psutil.Process(pid).environ().get(PROCESS_TAG_VARIABLE, "").startswith(tag_prefix)
    environment = b"\0" + Path(f"/proc/{pid}/environ").read_bytes()  # psutil takes 3 times as long
    return f"\0{PROCESS_TAG_VARIABLE}={tag_prefix}".encode() in environment


def _terminate_processes_sync(process_tag: str) -> None:
    if not (processes := find_tagged_processes(process_tag)):
        return
    survivors = _signal_processes_and_wait(
        processes, signal.SIGTERM, time.monotonic() + GRACE_PERIOD_SECONDS
    )
    deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
    # Search again, since a process can fork before it exits.
    while remaining := survivors | set(
        filter(_is_alive, find_tagged_processes(process_tag) - processes)
    ):
        if time.monotonic() >= deadline:
            log.warning(
                "Processes survived SIGKILL", pids=sorted(process.pid for process in remaining)
            )
            return
        processes |= remaining
        survivors = _signal_processes_and_wait(remaining, signal.SIGKILL, deadline)


def _signal_processes_and_wait(
    processes: set[psutil.Process], signal_number: int, deadline: float
) -> set[psutil.Process]:
    """Return the processes that received the signal and are still alive at `deadline`."""
    signalled = set()
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signal_number)
            signalled.add(process)
    while (signalled := set(filter(_is_alive, signalled))) and time.monotonic() < deadline:
        time.sleep(0.005)  # `psutil.wait_procs` would reap children that the event loop awaits
    return signalled


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
