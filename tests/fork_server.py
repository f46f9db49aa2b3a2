"""Runs `turnbridge` in a fork of a process that has imported it, which saves seconds each time."""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from bridge.features import FEATURES
from bridge.main import main

EXECUTABLE = Path(sys.executable).with_name("turnbridge")
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["__main__", __name__, "bridge.app", "adapters.telegram.channel", "sqlite_utils"]
    + [f"bridge.features.{name}.feature" for name in FEATURES]
)


class Fork(_CONTEXT.Process):
    """A forked process that also has `poll` and `wait`, so that it can replace a `Popen`."""

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        return self.exitcode


def fork_command(arguments, environment, directory, stream_paths, setup_script=""):
    """Start the command in a session of its own, and return its `Fork`.

    `stream_paths` are the files of stdin, stdout and stderr. `setup_script` runs first.
    """
    parameters = (list(map(str, arguments)), environment, directory, stream_paths, setup_script)
    process = Fork(target=_run_command, args=parameters)
    process.start()
    return process


def fork_on_terminal(harness, arguments, slave_fd, directory, **environment):
    """Start the command on the pseudo-terminal `slave_fd`. `harness` kills it at teardown."""
    stream_paths = [os.ttyname(slave_fd)] * 3
    process = fork_command(arguments, harness.environment | environment, directory, stream_paths)
    harness.forks.append(process)
    return process


def _open_stream(path, flags):
    return os.open(path, flags | os.O_NOCTTY, 0o666)


def _run_command(arguments, environment, directory, stream_paths, setup_script):
    os.setsid()
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    tempfile.tempdir = None
    for descriptor, path in enumerate(stream_paths):
        with open(path, "ab" if descriptor else "rb", opener=_open_stream) as stream:
            os.dup2(stream.fileno(), descriptor)
    sys.argv = [str(EXECUTABLE), *arguments]
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))
    exec(setup_script, {})
    main()
