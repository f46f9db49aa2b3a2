"""A server that one sandboxed command starts, as other commands see it."""

import os
import re
import socket
from contextlib import suppress

import anyio
import psutil

from bridge.features.dev_servers import mirroring, namespaces
from bridge.features.sandbox import support_files
from tests.bridge.core.support import add_project
from tests.bridge.features.sandbox.support import (
    needs_sandbox,
    run_commands,
    start_sandboxed,
    write_files,
)
from tests.fakes.model import ToolCall, make_bash_call
from tests.fakes.server import wait_until

pytestmark = needs_sandbox
# Answers a client with its own name and the size of what it received, after the client's EOF.
SERVER = """
import pathlib, socket, sys, time
name, address, port, *trigger = sys.argv[1:]
while trigger and not pathlib.Path(*trigger).exists():
    time.sleep(0.01)
family = socket.AF_INET6 if ":" in address else socket.AF_INET
server = socket.create_server((address, int(port)), family=family)
pathlib.Path(name).touch()
while True:
    with server.accept()[0] as client:
        client.sendall(f"{name} {len(client.makefile('rb').read())}\\n".encode())
"""


def make_background_call(command):
    return make_bash_call(command, run_in_background=True)


def make_request(port, host="127.0.0.1", options=""):
    return f"socat -t 20 - TCP:{host}:{port}{options} </dev/null 2>&1"


async def start_server(harness, chat, name, port, directory=None):
    """Return the id of the background task, once it listens."""
    directory = directory or harness.project
    write_files(directory, {"server.py": SERVER})
    call = make_background_call(f"python3 server.py {name} 127.0.0.1 {port}")
    [result] = await run_commands(harness, chat, call)
    await wait_until((directory / name).exists)
    return re.search(r"ID: (\w+)", result)[1]


def list_helpers():
    return list(filter(is_helper, psutil.Process().children()))


def is_helper(process):
    with suppress(psutil.NoSuchProcess):  # it has just exited
        return str(namespaces.HELPER_SCRIPT) in process.cmdline()
    return False


async def test_ports_are_mirrored_only_while_their_servers_run(harness, monkeypatch):
    ana = await start_sandboxed(harness)
    with monkeypatch.context() as patches:
        patches.setattr(mirroring, "IDLE_TIMEOUT_SECONDS", 1)
        await check_a_server_is_mirrored_at_once_and_nothing_remains(harness, ana, patches)
    await check_ports_that_open_later_or_again_are_mirrored_in_both_directions(harness, ana)


async def check_a_server_is_mirrored_at_once_and_nothing_remains(harness, ana, monkeypatch):
    config = support_files.locate_files(harness.db, harness.project).config
    config.mkdir(parents=True, exist_ok=True)
    for name in ("ready", "started"):
        os.mkfifo(config / name)  # as a crash leaves them: they must not block a command
    assert await run_commands(harness, ana, "echo ran") == ["ran"]
    [table] = harness.bridge.registry.get_all(mirroring.MirrorTable)
    assert not table.mirrors

    task_id = await start_server(harness, ana, "first", 3000)
    with socket.create_server(("127.0.0.1", 0)) as host_service:
        requests = (
            make_request(3000),
            "head -c 2000000 /dev/zero | socat -t 20 - TCP:[::1]:3000",
            make_request(host_service.getsockname()[1]),
        )
        [output] = await run_commands(harness, ana, "; ".join([*requests, "true"]))
    immediate, large, host = output.split("\n")[:3]
    assert (immediate, large) == ("first 0", "first 2000000")
    assert "Connection refused" in host

    await wait_until(lambda: len(list_helpers()) == 1)
    with monkeypatch.context() as patches:
        polls = []
        patches.setattr(namespaces.Namespace, "list_listeners", lambda _: polls.append(1) or [])
        await anyio.sleep(20 * mirroring.MIN_POLL_INTERVAL_SECONDS)
    assert not polls
    assert (config / "ready").is_fifo()
    await run_commands(harness, ana, ToolCall("TaskStop", task_id=task_id))
    await wait_until(lambda: not (config / "ready").exists() and not list_helpers())


async def check_ports_that_open_later_or_again_are_mirrored_in_both_directions(harness, ana):
    retry = ",retry=400,interval=0.05"
    *_, output = await run_commands(
        harness,
        ana,
        make_background_call(
            "python3 server.py ipv6 ::1 3001 go & python3 server.py any 0.0.0.0 3002 go & "
            f"{make_request(3003, options=retry)} >partial; mv partial reply; wait"
        ),
        f"touch go; {make_request(3001, options=retry)}; {make_request(3002, options=retry)}; "
        "python3 server.py newer 127.0.0.1 3003 & "
        "until [ -e reply ]; do sleep 0.05; done; cat reply",
    )
    assert output.split("\n") == ["ipv6 0", "any 0", "newer 0"]

    # The background command has mirrored port 3003, whose server has exited.
    [refusal] = await run_commands(harness, ana, make_request(3003) + "; true")
    assert "Connection refused" in refusal
    await start_server(harness, ana, "restarted", 3003)
    assert await run_commands(harness, ana, make_request(3003)) == ["restarted 0"]


async def test_only_the_owners_conversations_in_one_directory_share_a_server(harness, shop):
    harness.home.config_file.write_text(f'[chats."2002"]\nproject = "{harness.project}"\n')
    ana = await start_sandboxed(harness, ALLOWED_CHAT_IDS="1001,1002")
    ben, member = harness.create_chat(1002), await harness.pair_user(2002, "Cy", role="member")
    await start_server(harness, ana, "first", 3000)
    assert await run_commands(harness, ben, make_request(3000)) == ["first 0"]
    add_project(harness, "shop")
    await ben.send_and_wait("/switch shop")
    await start_server(harness, ben, "second", 3000, shop)
    assert await run_commands(harness, ben, make_request(3000)) == ["second 0"]
    assert await run_commands(harness, ana, make_request(3000)) == ["first 0"]

    command = make_bash_call(f"ls; {make_request(3000)}")
    harness.model.add_script("connect", command, lambda request: request.tool_results[-1])
    member.send_message("connect")
    card = await ana.wait_for_card()
    assert "It runs in the sandbox" in card.text
    ana.tap_button(card, "Approve")
    assert "first\nserver.py" in (await member.wait_for_text("Connection refused")).text
