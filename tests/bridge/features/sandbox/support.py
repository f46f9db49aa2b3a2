import shutil
import subprocess
import uuid

import pytest

from bridge.domain.calls import UNSANDBOXED_TOOL
from stores import conversations
from tests.fakes.model import ToolCall, make_bash_call


def is_sandbox_available():
    if not (shutil.which("bwrap") and shutil.which("socat")):
        return False
    probe = ["bwrap", "--ro-bind", "/", "/", "--unshare-all", "true"]
    return subprocess.run(probe, check=False, capture_output=True).returncode == 0


needs_sandbox = pytest.mark.skipif(not is_sandbox_available(), reason="needs bubblewrap and socat")


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


def make_outside_call(command, **arguments):
    return ToolCall(UNSANDBOXED_TOOL, command=command, **arguments)


async def start_sandboxed(harness, **environment):
    return await harness.start_bridge(TURNBRIDGE_SANDBOX="true", **environment)


async def create_conversation(harness, chat):
    """Return the conversation of `chat`, with no `claude` process."""
    await chat.send_and_wait("/status")
    return conversations.list_recent_conversations(harness.db, 1)[0]


async def run_commands(harness, chat, *commands):
    """Run `commands` in one turn that must raise no card, and return their results."""
    trigger = uuid.uuid4().hex
    calls = [make_bash_call(each) if isinstance(each, str) else each for each in commands]
    harness.model.add_script(trigger, *calls, "Done.")
    answer = await chat.send_and_wait(trigger)
    assert answer.text == "Done.", answer.text
    return harness.model.last_request.tool_results[-len(commands) :]
