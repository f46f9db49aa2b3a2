"""What a page can and cannot reach. Every server here is the test's own, on loopback."""

import os
import re
import socket
from pathlib import Path

import pytest
from aiohttp import web

from bridge.features.preview import screenshots
from bridge.features.sandbox.network import host_cards
from stores import grants
from tests.bridge.features.preview.support import (
    GREEN,
    HEAD,
    RED,
    RESPONSIVE_CSS,
    get_uploaded_image,
    list_result_images,
    make_screenshot_call,
    needs_browser,
    wait_for_image,
)
from tests.bridge.features.sandbox.support import (
    needs_sandbox,
    run_commands,
    start_sandboxed,
    write_files,
)
from tests.fakes.internet import FakeInternet
from tests.fakes.model import make_bash_call
from tests.fakes.server import serve_app

pytestmark = needs_browser
TOKEN = "tok_9f8e7d6c5b4a39281706f5e4"
REDIRECTING_SERVER = """
import http.server, socket, sys
class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/redirect":
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", sys.argv[1])
        self.end_headers()
http.server.ThreadingHTTPServer.address_family = socket.AF_INET6
http.server.ThreadingHTTPServer(("::1", 3000), Handler).serve_forever()
"""
CONNECTING_PAGE = """
<link rel=preconnect href="http://ADDRESS"><iframe src="http://ADDRESS/frame"></iframe>
<img src="/redirect"><img src="gone.png"><script>
fetch("http://ADDRESS/fetch", {mode: "no-cors"}).catch(() => {});
navigator.sendBeacon("http://ADDRESS/beacon");
new WebSocket("ws://ADDRESS/socket");
new Worker("worker.js");
new SharedWorker("worker.js");
navigator.serviceWorker.register("worker.js");
window.open("http://ADDRESS/popup");
const peer = new RTCPeerConnection({iceServers: [
  {urls: "stun:ADDRESS"}, {urls: "turn:ADDRESS?transport=tcp", username: "a", credential: "b"},
]});
peer.createDataChannel("data");
peer.setLocalDescription().then(() => console.error("the script ran"));
missingFunction();
</script>
"""


@pytest.fixture
def service_address():
    """Yield the address of a TCP and a UDP service. Any traffic to them fails the test."""
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp_service,
        socket.socket(type=socket.SOCK_DGRAM) as udp_service,
    ):
        udp_service.bind(tcp_service.getsockname())
        yield f"127.0.0.1:{tcp_service.getsockname()[1]}"
        tcp_service.setblocking(False)
        with pytest.raises(BlockingIOError):
            tcp_service.accept()
        with pytest.raises(BlockingIOError):
            udp_service.recv(1, socket.MSG_DONTWAIT)


@needs_sandbox
async def test_a_sandboxed_servers_page_is_shown_with_its_errors_and_reaches_no_other_service(
    harness, service_address, monkeypatch
):
    body = CONNECTING_PAGE.replace("ADDRESS", service_address)
    files = {
        "server.py": REDIRECTING_SERVER,
        "cart.html": f"{HEAD}<style>{RESPONSIVE_CSS}</style>{body}",
        "worker.js": f"fetch('http://{service_address}/worker', {{mode: 'no-cors'}})",
    }
    write_files(harness.project, files)
    ana = await start_sandboxed(harness)
    command = f"sleep 0.5; python3 server.py http://{service_address}/"  # the tool waits for it
    server = make_bash_call(command, run_in_background=True)
    _, result = await run_commands(harness, ana, server, make_screenshot_call("3000/cart.html"))
    photo = await wait_for_image(ana)
    [result_image] = list_result_images(harness.model.last_request)
    for image in (result_image, get_uploaded_image(photo)):
        assert (image.size, image.getpixel((300, 900))) == ((780, 1688), RED)
    errors = re.search(r"<untrusted-\w+ .*?>(.*)</untrusted", result, re.S)[1]
    for expected in ("the script ran", "Uncaught ReferenceError: missingFunction", "/gone.png"):
        assert expected in errors
        assert expected in photo.text
    assert f"Blocked: {service_address}" in errors

    [redirect] = await run_commands(harness, ana, make_screenshot_call("3000/redirect"))
    assert "There is no screenshot" in redirect
    assert f"Blocked: {service_address}" in redirect
    monkeypatch.setattr(screenshots, "SERVER_START_TIMEOUT_SECONDS", 0)
    [refusal] = await run_commands(harness, ana, make_screenshot_call(3128))
    assert "listens on port 3128. Its ports: 3000." in refusal


def write_built_site(site, outside, hosts):
    """Write a page that loads a style sheet from each of `hosts`, and logs each file it reads."""
    style_urls = ("/assets/a.css", *(f"http://{host}/a.css" for host in hosts))
    links = "".join(f'<link rel=stylesheet href="{url}">' for url in style_urls)
    names = ("data.txt", ".env", "alias.txt", "out/a.txt", "..%2F..%2Fshop/a.txt", ".git/a", "fifo")
    script = "".join(
        f"fetch('{url}').then(r => r.text()).then(text => console.error('read', text), () => {{}});"
        for url in (*names, f"file://{outside}/a.txt")
    )
    files = {
        "index.html": f"{HEAD}{links}<script>{script} console.error('{TOKEN}')</script>",
        "assets/a.css": "body { height: 9000px }",
        "data.txt": "ordinary",
        ".env": "# classified",
        "../.env": f"API_TOKEN={TOKEN}",
        ".git/a": "classified",
    }
    write_files(site, files)
    write_files(outside, {"a.txt": "classified"})
    (site / "out").symlink_to(outside)
    (site / "alias.txt").symlink_to(".env")
    os.mkfifo(site / "fifo")


async def test_a_built_site_reads_only_ordinary_project_files_and_granted_or_approved_hosts(
    harness, ana, shop, monkeypatch
):
    async def handle_request(request):
        rule = "--color: green" if request.host == "granted.test" else "background: var(--color)"
        return web.Response(text=f"html {{ {rule} }}", content_type="text/css")

    hosts = ("granted.test", "cdn.test")
    write_built_site(harness.project / "my dist", shop, hosts)
    grants.add_grant(
        harness.db, kind=host_cards.KIND, label=hosts[0], project=harness.project, actor="Ana"
    )
    internet, app = FakeInternet(monkeypatch), web.Application()
    app.router.add_get("/a.css", handle_request)
    async with serve_app(app) as url:
        for host in hosts:
            internet.register_host(host, url)
        card = await ana.wait_for_card("/shot my dist desktop full hosts")
        assert "may connect to cdn.test" in card.text
        assert set(internet.lookups) == {"granted.test"}
        document = await ana.decide_card(card, "Approve")
    image = get_uploaded_image(document)
    assert image.getpixel((99, 99)) == GREEN  # which needs the style sheets of both hosts
    assert (document.method, image.size) == ("sendDocument", (1280, 4000))
    assert document.text.startswith("my dist/index.html at desktop width. It is cropped at 4,000")

    harness.model.add_script("with hosts", make_screenshot_call(".", allow_hosts=["cdn.test"]))
    assert "may connect to cdn.test" in (await ana.wait_for_card("with hosts")).text
    prompt = harness.model.last_request.prompt  # it has the context note of /shot
    paths = re.findall(r"/\S+/screenshot-\w+-\d\.png", prompt)
    assert [Path(path).is_file() for path in paths] == [True] * 2  # one for each tile
    assert "read ordinary" in prompt and "[redacted API_TOKEN]" in prompt
    assert "Blocked: /my dist/.env may hold secrets" in prompt
    assert "Blocked: /my dist/out/a.txt is outside the project" in prompt
    for text in (prompt, *ana.texts):
        assert "classified" not in text and TOKEN not in text
