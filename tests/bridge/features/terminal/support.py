"""A program on a pseudo-terminal, with an emulated screen."""

import asyncio
import json
import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

import psutil
import pyte

from tests.fakes.server import wait_until
from tests.fork_server import EXECUTABLE, fork_on_terminal
from tests.harness import API_KEY

ROW_COUNT, COLUMN_COUNT = 100, 140
INCOMPLETE_SEQUENCE = rb"(?s)(.*?)(\x1b(?:\[[\d;?<>=]*)?)?"
PRIVATE_SEQUENCE = rb"\x1b\[(?:[<>=][\d;]*[a-zA-Z]|\?[\d;]*[nu])"


def complete_onboarding(harness, **other_state):
    """Write the state with which an interactive Claude Code starts at its prompt."""
    claude_state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [API_KEY[-20:]]},
        "projects": {
            str(directory): {"hasTrustDialogAccepted": True}
            for directory in (harness.directory, harness.project)
        },
    }
    (harness.user_home / ".claude.json").write_text(json.dumps(claude_state | other_state))


class Terminal:
    def __init__(self, harness, *command, directory=None):
        self._master_fd, slave_fd = pty.openpty()
        termios.tcsetwinsize(slave_fd, (ROW_COUNT, COLUMN_COUNT))
        self._output, self._screen = b"", pyte.Screen(COLUMN_COUNT, ROW_COUNT)
        self._stream = pyte.ByteStream(self._screen)
        directory = directory or harness.project
        if command[0] == EXECUTABLE:
            self.process = fork_on_terminal(harness, command[1:], slave_fd, directory, TERM="xterm")
        else:
            self.process = subprocess.Popen(
                command,
                **dict.fromkeys(("stdin", "stdout", "stderr"), slave_fd),
                cwd=directory,
                env=harness.environment | {"TERM": "xterm"},
                start_new_session=True,
            )
        self._slave_fd = slave_fd
        asyncio.get_running_loop().add_reader(self._master_fd, self._read_output)

    def _read_output(self):
        self._output += os.read(self._master_fd, 65536)
        # pyte would print parts of the private queries, such as that for the keyboard protocol.
        complete, self._output = re.fullmatch(INCOMPLETE_SEQUENCE, self._output).groups(b"")
        self._stream.feed(re.sub(PRIVATE_SEQUENCE, b"", complete))

    @property
    def text(self):
        """The rendered screen. The raw output omits the cells that a redraw leaves unchanged."""
        rows = (self._screen.buffer[index] for index in range(ROW_COUNT))
        return "\n".join(
            "".join(row[index].data for index in range(max(row) + 1)).rstrip()
            for row in rows
            if row
        )

    async def wait_for_output(self, text):
        await wait_until(lambda: text in self.text, explain=lambda: self.text, poll_interval=0.03)

    async def wait_for_exit(self):
        await wait_until(lambda: self.process.poll() is not None, explain=lambda: self.text)

    def send_keys(self, keys):
        os.write(self._master_fd, keys.encode())

    async def submit_line(self, text):
        self.send_keys(text)
        pattern = f"❯.*{re.escape(text)}"  # Enter in the same read would be part of a paste
        await wait_until(
            lambda: re.search(pattern, self.text), explain=lambda: self.text, poll_interval=0.03
        )
        self.send_keys("\r")

    def close_terminal(self):
        if self.process.poll() is None:  # once reaped, its id may belong to another process
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        self.process.kill()
        self.process.wait()
        asyncio.get_running_loop().remove_reader(self._master_fd)
        os.close(self._master_fd)
        os.close(self._slave_fd)
