"""What a command in the real sandbox can reach, and what Claude is told about the rest."""

import socket
from urllib.parse import urlsplit

import anyio
import pytest
from aiohttp import web

from bridge.core import watchdog
from stores import cards, grants, jobs
from tests.bridge.features.sandbox.support import needs_sandbox, run_commands, start_sandboxed
from tests.bridge.features.wakes.test_wakes import add_job, mark_job_due
from tests.fakes.internet import FakeInternet
from tests.fakes.model import ToolCall, make_bash_call
from tests.fakes.server import serve_app, wait_until

pytestmark = needs_sandbox
FETCH = "curl -sS http://site.test/"
RETRY_TEXT = "Run the command that needed it again"


@pytest.fixture
def internet(monkeypatch):
    return FakeInternet(monkeypatch)


@pytest.fixture
async def site(internet):
    """Serve `site.test`, and yield its loopback port and the paths that are requested."""
    paths, app = [], web.Application()

    async def handle_request(request):
        paths.append(request.path)
        return web.Response(text="site content")

    app.router.add_get("/{path:.*}", handle_request)
    async with serve_app(app) as url:
        internet.register_host("site.test", url)
        yield urlsplit(url).port, paths


@pytest.fixture
async def ana(harness, site):
    return await start_sandboxed(harness)


def get_last_result(request):
    return request.tool_results[-1]


async def test_only_an_approved_public_host_is_reachable_also_for_a_subagent(
    harness, ana, site, internet, monkeypatch
):
    monkeypatch.setattr(watchdog, "TICK_SECONDS", 0.1)
    socks_fetch = "curl -sS --socks5-hostname localhost:1080 http://site.test/socks"
    harness.model.add_script("fetch", make_bash_call(f"{FETCH}; {socks_fetch}"), "Finished.")
    await ana.decide_card(await ana.wait_for_card("fetch"), "Deny")
    assert "Do not retry" in harness.model.last_request.text
    assert not (site[1] or internet.lookups)
    await check_local_services_are_unreachable_even_by_a_granted_name(harness, ana, site, internet)

    card = await ana.wait_for_card("fetch")
    settings = harness.bridge.settings  # the wait for a card must not count towards `turn_timeout`
    harness.bridge.settings = settings.model_copy(update={"turn_timeout": 0.01})
    await anyio.sleep(4 * watchdog.TICK_SECONDS)
    harness.bridge.settings = settings
    assert (await ana.decide_card(card, "Once")).text == "Finished."
    assert get_last_result(harness.model.last_request).count("site content") == 2
    assert site[1] == ["/", "/socks"]

    agent_call = ToolCall("Agent", description="Fetch", prompt="download the page")
    harness.model.add_script("delegate", agent_call, "Delegated.")
    harness.model.add_script("download the page", make_bash_call(FETCH), get_last_result)
    ana.tap_button(await ana.wait_for_card("delegate"), "Once")
    await wait_until(lambda: any("site content" in r.tool_results for r in harness.model.requests))


async def check_local_services_are_unreachable_even_by_a_granted_name(harness, ana, site, internet):
    port, paths = site
    internet.addresses_by_host["inside.test"] = ["127.0.0.1"]
    grant = {"label": f"inside.test:{port}", "project": harness.project, "actor": "Ana"}
    grants.add_grant(harness.db, kind="host", **grant)
    commands = [
        f"curl -sS --noproxy '*' http://127.0.0.1:{port}/",
        f"curl -sSf --noproxy '' http://127.0.0.1:{port}/",
        f"curl -sS --noproxy '' --socks5-hostname localhost:1080 http://localhost:{port}/",
        f"curl -sSf http://inside.test:{port}/",
        "curl -sS --noproxy '*' --max-time 5 --unix-socket s http://localhost/",
    ]
    with socket.socket(socket.AF_UNIX) as unix_service:
        unix_service.bind(str(harness.project / "s"))
        unix_service.listen()
        unix_service.setblocking(False)
        [output] = await run_commands(harness, ana, "; ".join(commands))
        with pytest.raises(BlockingIOError):
            unix_service.accept()
    assert output.count("curl: (") == len(commands)
    request = harness.model.last_request
    for host in ("127.0.0.1", "localhost", "inside.test"):
        assert f"{host}:{port} is on this machine or a private network" in request.text
    assert not paths


async def test_a_scheduled_run_asks_and_retries_after_a_late_tap(harness, ana):
    harness.model.add_script("check the site", make_bash_call(f"{FETCH} -m 1"), "Waiting.")
    harness.model.add_script(RETRY_TEXT, make_bash_call(FETCH), get_last_result)
    add_job(harness, "Site", "check the site")
    mark_job_due(harness, "Site")
    card = await ana.wait_for_card()
    await ana.wait_for_text("Waiting.")
    assert "site.test waits for the owner" in harness.model.last_request.text
    assert "site content" in (await ana.decide_card(card, "Once")).text
    assert not cards.list_open_cards(harness.db)


async def test_a_run_that_delivers_can_be_allowed_its_skipped_host(harness, ana):
    harness.model.add_script("check the site", make_bash_call(f"{FETCH} -m 1"), "No site.")
    jobs.update_job(harness.db, add_job(harness, "Site", "check the site").id, on_card="deliver")
    mark_job_due(harness, "Site")
    offer = await ana.wait_for_text("Site skipped this")
    harness.model.add_script("check the site", make_bash_call(FETCH), get_last_result)
    ana.tap_button(offer, "Allow and rerun")
    await ana.wait_for_text("site content")
    assert not grants.list_project_grants(harness.db, harness.project, "host")
