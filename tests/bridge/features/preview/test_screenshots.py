"""The screenshot tool and /shot, with real Chromium."""

import json
from contextlib import suppress

import anyio
import psutil
from aiohttp import web

from bridge import processes
from bridge.features.preview import browser, browser_jobs, screenshots
from tests.bridge.core.support import grant_command
from tests.bridge.features.preview.support import (
    GREEN,
    HEAD,
    RED,
    RESPONSIVE_CSS,
    find_free_port,
    get_uploaded_image,
    list_result_images,
    make_screenshot_call,
    needs_browser,
)
from tests.bridge.features.sandbox.support import run_commands, write_files
from tests.fakes.model import make_bash_call
from tests.fakes.server import is_listening, serve_app, wait_until

pytestmark = needs_browser


async def test_without_the_sandbox_only_a_server_that_claude_started_needs_no_card(
    harness, ana, monkeypatch
):
    requests, page = [], f"{HEAD}<style>{RESPONSIVE_CSS}</style>"

    async def handle_request(request):
        requests.append(request.path)
        return web.Response(text=page, content_type="text/html")

    write_files(harness.project, {"index.html": f"{page}<img hidden src=http://cdn.test/a>"})
    own_port, app = find_free_port(), web.Application()
    app.router.add_get("/admin", handle_request)
    command = f"python3 -m http.server -b 127.0.0.1 {own_port}"
    grant_command(harness, command)
    await run_commands(harness, ana, make_bash_call(command, run_in_background=True))
    await wait_until(lambda: is_listening(own_port))
    photo = await ana.send_and_wait("/shot")
    image = get_uploaded_image(photo)
    assert (photo.method, image.size, image.getpixel((9, 9))) == ("sendPhoto", (780, 1688), RED)
    assert photo.text.startswith(f"http://localhost:{own_port} at phone width.")
    assert photo.text.endswith("Blocked: cdn.test")
    assert photo.buttons["Allow its hosts…"].endswith(f"/shot {own_port} phone hosts")
    assert photo.buttons["Full page"].endswith(f"/shot {own_port} phone full")

    async with serve_app(app) as url:
        monkeypatch.setattr(screenshots, "SERVER_START_TIMEOUT_SECONDS", 0)
        target = f"{url}/admin"
        calls = (make_screenshot_call(target, width="x"), make_screenshot_call(target))
        width_refusal, port_refusal = await run_commands(harness, ana, *calls)
        assert "width: Input should be" in width_refusal
        assert f"Its ports: {own_port}." in port_refusal
        card = await ana.wait_for_card(f"/shot {url.rpartition(':')[2]}/admin")
        assert "Claude did not start it" in card.text
        ana.tap_button(card, "Deny")
        call = make_screenshot_call(
            target, width="desktop", foreign_server=True, send_to_chat=False
        )
        harness.model.add_script("look at admin", call, "Done.")
        await ana.decide_card(await ana.wait_for_card("look at admin"), "Deny")
        card = await ana.wait_for_card("look at admin")
        assert target in card.text and not requests
        await ana.decide_card(card, "Approve")
    [image] = list_result_images(harness.model.last_request)
    assert (image.size, image.getpixel((99, 99))) == ((1280, 800), GREEN)
    assert "at desktop width. No console errors." in harness.model.last_request.tool_results[-1]
    assert [message for message in ana.messages if "upload" in message.fields] == [photo]


def list_browsers(harness):
    tagged = processes.find_tagged_processes(processes.get_home_tag(harness.home))
    return [each for each in tagged if is_browser(each)]


def is_browser(process):
    with suppress(psutil.Error):
        return process.name() == "chromium" and process.status() != psutil.STATUS_ZOMBIE
    return False


async def test_a_page_that_hangs_is_stopped_and_leaves_no_browser(harness, ana, monkeypatch):
    scopes_by_timeout, move_on_after = {}, anyio.move_on_after

    def record_scope(timeout, **options):
        scopes_by_timeout[timeout] = move_on_after(timeout, **options)
        return scopes_by_timeout[timeout]

    monkeypatch.setattr(anyio, "move_on_after", record_scope)
    monkeypatch.setattr(browser_jobs, "TOTAL_TIMEOUT_SECONDS", 77)
    write_files(harness.project, {"index.html": "<script>for (;;);</script>"})
    ana.send_message("/shot")
    browsers = await wait_until(lambda: list_browsers(harness), poll_interval=0.2)
    scopes_by_timeout[77].deadline = 0  # expire it now: the page would keep a core busy until then
    assert "longer than the limit of 77 s" in (await ana.wait_for_message()).text
    assert not any(map(is_browser, browsers))


async def test_a_restart_after_a_kill_ends_the_browser_and_answers_the_command(harness):
    write_files(harness.project, {"index.html": "<script>for (;;);</script>"})
    killed_bridge = harness.fork_bridge()
    harness.owner.send_message("/shot")
    browsers = await wait_until(lambda: list_browsers(harness), timeout=60, poll_interval=0.2)
    [directory] = browser.TEMPORARY_ROOT.glob(f"tb-shot-{processes.get_home_tag(harness.home)}*")
    killed_bridge.kill()
    killed_bridge.join()
    (harness.project / "index.html").unlink()  # so that the answer needs no second browser
    ana = await harness.start_bridge()
    assert not any(map(is_browser, browsers))
    assert not directory.exists()
    assert "no server running here" in (await ana.wait_for_message()).text


async def test_a_bad_target_gets_a_reason_and_no_card(harness, ana):
    write_files(harness.project, {"notes.txt": "text", ".ssh/a.html": "text"})
    reasons_by_argument = {
        "": "no server running here",
        "missing.html": "There is no file missing.html",
        "notes.txt": "not an HTML or SVG file",
        "../page.html": "outside the project",
        ".ssh/a.html": "may hold secrets",
        f"file://{harness.project}/notes.txt": "only http:// and https://",
        "70000": "out of range",
        "http://site.test@other.test/": "it has a user name",
        "a" * 2001: "at most 2000 characters",
        "a" * 300: "There is no file",
    }
    for argument, reason in reasons_by_argument.items():
        assert reason in (await ana.send_and_wait(f"/shot {argument}")).text


async def test_doctor_says_how_to_get_a_browser(harness):
    result = await harness.run_cli("doctor", "--json", PATH=str(harness.directory))
    assert "install Chromium or Chrome" in json.dumps(json.loads(result.stdout))
