"""`/mcp` on the real `claude`, with servers that work, exit or need a login."""

import json
import shlex

from aiohttp import web
from aiohttp.test_utils import TestServer

from bridge.core import mcp_servers
from stores import conversations
from tests.bridge.claude.test_user_setup import COUNTER_SERVER, install_servers
from tests.fakes.model import Pause, make_bash_call
from tests.fakes.server import wait_until


def create_oauth_server():
    """Return an MCP server that answers 401, and lets a client register for a login."""

    async def handle_request(request):
        origin = str(request.url.origin())
        if request.path.startswith("/.well-known/oauth-authorization-server"):
            endpoints = ("authorization", "token", "registration")
            metadata = {f"{name}_endpoint": f"{origin}/{name}" for name in endpoints}
            metadata |= {"issuer": origin, "response_types_supported": ["code"]}
            return web.json_response(metadata | {"code_challenge_methods_supported": ["S256"]})
        if request.path == "/registration":
            return web.json_response(await request.json() | {"client_id": "client"}, status=201)
        return web.Response(status=401 if request.path == "/mcp" else 404)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle_request)
    return TestServer(app)


async def test_a_server_is_reconnected_in_place_or_after_the_turn(harness):
    counter = shlex.join([COUNTER_SERVER["command"], *COUNTER_SERVER["args"]])
    calendar = {"command": "sh", "args": ["-c", f"[ -e ~/online ] && exec {counter}"]}
    long_name = "calendar-" + "x" * 50
    async with create_oauth_server() as oauth_server:
        mail = {"type": "http", "url": str(oauth_server.make_url("/mcp"))}
        install_servers(harness, tally=COUNTER_SERVER, mail=mail, **{long_name: calendar})
        ana = await harness.start_bridge()
        listing = await ana.send_and_wait("/mcp")
        assert "tally: connected, 2 tools" in listing.text
        assert f"{long_name}: failed" in listing.text
        assert "mail: needs a login. Run claude mcp login mail" in listing.text
        assert "turnbridge" not in listing.text and len(listing.buttons) == 2

        [process] = harness.bridge.pool.processes.values()
        (harness.user_home / "online").touch()
        ana.tap_button(listing, "Reconnect calendar")
        await wait_until(lambda: any(f"{long_name}: connected" in text for text in ana.texts))
        assert not mcp_servers.list_failures(harness.db)
        assert list(harness.bridge.pool.processes.values()) == [process]

        harness.model.add_script("make", [pause := Pause(), "Made."])
        ana.send_message("make")
        await wait_until(lambda: pause.reached)
        assert "when this chat's work is done" in (await ana.send_and_wait("/mcp mail")).text
        pause.release_waiters()
        assert (await ana.wait_for_message()).text == "Made."
        await ana.send_and_wait("next")
        assert process.closed.is_set()


async def test_a_new_server_is_found_and_a_member_sees_none(harness, ana):
    await ana.send_and_wait("/model sonnet")
    assert "has no MCP servers" in (await ana.send_and_wait("/mcp")).text
    # The process has read its settings. Claude Code never rewrites these two files.
    (harness.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"new": COUNTER_SERVER}}))
    harness.write_claude_settings(enableAllProjectMcpServers=True, permissions={"allow": ["Bash"]})
    assert "new: connected" in (await ana.send_and_wait("/mcp reconnect new")).text
    assert "No MCP server is called old" in (await ana.send_and_wait("/mcp old")).text

    # A return to the default model needs a new process, which must wait for the task.
    task = make_bash_call("sleep 600", run_in_background=True)
    harness.model.add_script("serve it", task, "Started.")
    assert (await ana.send_and_wait("serve it")).text == "Started."
    await ana.send_and_wait("/model default")
    [process] = harness.bridge.pool.processes.values()
    conversation = conversations.get_conversation(harness.db, process.conversation)
    assert harness.bridge.pool.has_conflict(conversation)
    assert "new: connected" in (await ana.send_and_wait("/mcp")).text
    assert process.background_descriptions

    member = await harness.pair_user(2002, role="member")
    assert (await member.send_and_wait("/mcp")).text == "Only an owner can do that."
