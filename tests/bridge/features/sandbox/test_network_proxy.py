"""The proxy's protocols, address check and limits, for hosts that already have a grant."""

import base64
import hashlib
import random
import ssl
from urllib.parse import urlsplit

import anyio
import pytest
from aiohttp import web
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream
from python_socks import ProxyError
from python_socks.async_.anyio import Proxy

from bridge.features.sandbox.network import proxy as proxy_module
from bridge.features.sandbox.network import registries
from stores import audit, cards, conversations, grants
from tests.bridge.features.sandbox.support import create_conversation
from tests.fakes.forward_proxy import ForwardProxy
from tests.fakes.internet import FakeInternet, serve_tcp
from tests.fakes.server import serve_app, wait_until


@pytest.fixture
def internet(monkeypatch):
    return FakeInternet(monkeypatch)


@pytest.fixture
async def proxy(harness, internet):
    """A proxy whose project has a grant for `site.test`."""
    conversation = await create_conversation(harness, await harness.start_bridge())
    add_host_grant(harness, "site.test")
    async with proxy_module.open_proxy(harness.bridge, conversation.id) as proxy:
        yield proxy


@pytest.fixture
async def site(internet):
    """Serve `site.test`, and yield the requests that it receives."""
    requests = []

    async def handle_request(request):
        requests.append((request.method, request.raw_path, request.headers, await request.read()))
        return web.Response(text="site content")

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle_request)
    async with serve_app(app) as url:
        internet.register_host("site.test", url)
        yield requests


def add_host_grant(harness, label):
    grants.add_grant(harness.db, kind="host", label=label, project=harness.project, actor="Ana")


async def exchange_bytes(port, request):
    async with await anyio.connect_tcp("127.0.0.1", port) as stream:
        await stream.send(request.encode())
        return b"".join([chunk async for chunk in stream]).decode()


async def fetch_url(proxy, url):
    return await exchange_bytes(proxy.http_port, f"GET {url} HTTP/1.1\r\nHost: x\r\n\r\n")


async def open_tunnel(proxy, scheme, host, port=443):
    proxy_port = proxy.http_port if scheme == "http" else proxy.socks_port
    return await Proxy.from_url(f"{scheme}://127.0.0.1:{proxy_port}").connect(host, port)


async def test_a_plain_request_is_forwarded_to_the_urls_host_only(proxy, site, internet):
    response = await exchange_bytes(
        proxy.http_port,
        "POST http://SITE.test/a%20b?c=d HTTP/1.1\r\nHost: other.test\r\n"
        "Proxy-Authorization: secret\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n"
        "4\r\nbody\r\n0\r\n\r\n"
        "GET http://other.test/ HTTP/1.1\r\nHost: other.test\r\n\r\n",
    )
    assert response.count("HTTP/1.1") == 1 and "Connection: close" in response
    assert response.endswith("site content")
    ((method, path, headers, body),) = site
    assert (method, path, headers["Host"], body) == ("POST", "/a%20b?c=d", "site.test", b"body")
    assert "Proxy-Authorization" not in headers and "Content-Length" not in headers
    assert internet.lookups == ["site.test"] and not proxy.pop_notices()


async def test_a_body_that_waits_for_100_continue_is_forwarded(proxy, site):
    async with await anyio.connect_tcp("127.0.0.1", proxy.http_port) as stream:
        await stream.send(
            b"PUT http://site.test?q HTTP/1.1\r\nHost: site.test\r\n"
            b"Expect: 100-continue\r\nContent-Length: 4\r\n\r\n"
        )
        assert (await stream.receive()).startswith(b"HTTP/1.1 100")
        await stream.send(b"body")
        assert (await stream.receive()).startswith(b"HTTP/1.1 200")
    assert (site[0][1], site[0][3]) == ("/?q", b"body")


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_tunnel_carries_every_byte_and_a_half_close(harness, proxy, internet, scheme):
    async def send_digest(client):
        await client.send(hashlib.sha256(b"".join([chunk async for chunk in client])).digest())

    add_host_grant(harness, "site.test:22")
    payload = random.Random(1).randbytes(1_000_000)
    async with serve_tcp(send_digest) as url:
        address = internet.register_host("site.test", url)
        async with await open_tunnel(proxy, scheme, "site.test", 22) as tunnel:
            await tunnel.send(payload)
            await tunnel.send_eof()
            assert await tunnel.receive() == hashlib.sha256(payload).digest()
    assert (internet.lookups, internet.connections) == (["site.test"], [(address, 22)])


async def test_a_tunnel_to_port_80_reaches_only_the_approved_site(proxy, site):
    connect = "CONNECT site.test:80 HTTP/1.0\r\n\r\n"
    request = "GET {} HTTP/1.1\r\nHost: other.test\r\n\r\n"
    response = await exchange_bytes(proxy.http_port, connect + request.format("/early") * 2)
    assert response.endswith("site content")
    await exchange_bytes(proxy.http_port, connect + request.format("http://other.test/"))
    assert [(path, headers["Host"]) for _, path, headers, _ in site] == [("/early", "site.test")]
    assert "must be for a path" in proxy.pop_notices()[0]


async def test_a_tunnel_to_port_443_reaches_only_the_approved_site(proxy, internet, certificate):
    server_context, authority_file = certificate
    client_context = ssl.create_default_context(cafile=authority_file)
    client_context.check_hostname = False  # which permits a client with no server name
    handshake_count = 0

    async def send_greeting(client):
        nonlocal handshake_count
        stream = await TLSStream.wrap(client, ssl_context=server_context)
        handshake_count += 1
        await stream.send(b"greeting")

    async def receive_greeting(scheme, server_name):
        async with await open_tunnel(proxy, scheme, "site.test") as tunnel:
            options = {"hostname": server_name, "ssl_context": client_context}
            return await (await TLSStream.wrap(tunnel, server_side=False, **options)).receive()

    notice = "A connection to port 443 of site.test must use TLS with that server name."
    async with serve_tcp(send_greeting) as url:
        internet.register_host("site.test", url)
        for scheme in ("http", "socks5"):
            assert await receive_greeting(scheme, "Site.test") == b"greeting"
            for server_name in ("other.test", None):
                with pytest.raises(anyio.BrokenResourceError):
                    await receive_greeting(scheme, server_name)
                assert proxy.pop_notices() == [notice]
        await exchange_bytes(
            proxy.http_port, "CONNECT site.test:443 HTTP/1.0\r\n\r\nGET / HTTP/1.0"
        )
        assert proxy.pop_notices() == [notice]
    assert handshake_count == 2


async def test_a_granted_name_never_opens_a_local_service(harness, proxy, internet):
    accepted = []

    async def record_client(client):
        accepted.append(client)

    async with serve_tcp(record_client) as url:
        port = urlsplit(url).port
        internet.addresses_by_host["inside.test"] = ["127.0.0.1", "::ffff:127.0.0.1"]
        for host in ("inside.test", "127.0.0.1", "localhost"):
            add_host_grant(harness, f"{host}:{port}")
            assert "403 Forbidden" in await fetch_url(proxy, f"http://{host}:{port}/")
            for scheme in ("http", "socks5"):
                with pytest.raises(ProxyError):
                    await open_tunnel(proxy, scheme, host, port)
            (notice,) = proxy.pop_notices()
            assert notice.startswith(f"{host}:{port} is on this machine or a private network")
    assert not (accepted or internet.connections or cards.list_open_cards(harness.db))
    events = [entry.event for entry in audit.list_latest_entries(harness.db, -1)]
    assert events.count("blocked") == 3


async def test_the_next_public_address_is_tried_after_a_failure(proxy, site, internet):
    (address,) = internet.addresses_by_host["site.test"]
    internet.addresses_by_host["site.test"] = ["127.0.0.1", "3000::dead", address]
    assert "site content" in await fetch_url(proxy, "http://site.test/")
    assert internet.connections == [("3000::dead", 80), (address, 80)]


async def test_a_failed_connection_is_explained(proxy, internet):
    assert "the name does not resolve" in await fetch_url(proxy, "http://site.test/")
    internet.addresses_by_host["site.test"] = ["3000::dead"]
    assert "502 Bad Gateway" in await fetch_url(proxy, "http://site.test/")
    assert proxy.pop_notices() == [
        "site.test is allowed, but the connection failed: it was refused, or there is no route."
    ]

    async def send_garbage(client):
        await client.receive()
        await client.send(b"not HTTP\r\n\r\n")

    async with serve_tcp(send_garbage) as url:
        internet.register_host("site.test", url)
        assert "no valid HTTP response" in await fetch_url(proxy, "http://site.test/")


async def test_a_malformed_request_is_refused_with_no_lookup(proxy, internet):
    for request, status in [
        ("GET / HTTP/1.1\r\nHost: site.test\r\n\r\n", 400),
        ("GET https://site.test/ HTTP/1.0\r\n\r\n", 400),
        ("CONNECT site.test HTTP/1.0\r\n\r\n", 400),
        ("CONNECT site.test:99999 HTTP/1.0\r\n\r\n", 400),
        ("CONNECT site.test:0 HTTP/1.0\r\n\r\n", 403),
        ("CONNECT a..test:443 HTTP/1.0\r\n\r\n", 403),
        ("nonsense\r\n\r\n", 400),
        ("GET http://site.test/ HTTP/1.0\r\nCookie: ".ljust(2**16 + 1, "a"), 431),
    ]:
        assert (await exchange_bytes(proxy.http_port, request)).startswith(f"HTTP/1.1 {status}")
        assert len(proxy.pop_notices()) == 1
    for request, reply in [
        (b"\x04\x01", b"\x05\xff"),
        (b"\x05\x00", b"\x05\xff"),
        (b"\x05\x01\x00\x05\x03\x00\x03\x09site.test\x00\x50", b"\x05\x00\x05\x07"),
        (b"\x05\x01\x00\x05\x01\x00\x03\x00\x00\x50", b"\x05\x00\x05\x02"),
    ]:
        async with await anyio.connect_tcp("127.0.0.1", proxy.socks_port) as stream:
            await stream.send(request)
            assert await BufferedByteStream(stream).receive_exactly(len(reply)) == reply
        assert len(await wait_until(proxy.pop_notices)) == 1
    assert not internet.lookups


async def test_connections_past_the_limit_are_closed(proxy, site, monkeypatch):
    monkeypatch.setattr(proxy_module, "MAX_CONNECTIONS", 1)
    async with (
        await open_tunnel(proxy, "socks5", "site.test"),
        await anyio.connect_tcp("127.0.0.1", proxy.http_port) as excess,
    ):
        with pytest.raises(anyio.EndOfStream):
            await excess.receive()
    assert "limit is 1 connections" in proxy.pop_notices()[0]
    await wait_until(lambda: not proxy._connection_count)
    assert "site content" in await fetch_url(proxy, "http://site.test/")


async def test_closing_the_proxy_ends_its_tunnels(harness, proxy, site):
    (conversation,) = conversations.list_recent_conversations(harness.db, 1)
    async with proxy_module.open_proxy(harness.bridge, conversation.id) as second_proxy:
        tunnel = await open_tunnel(second_proxy, "http", "site.test")
    async with tunnel:
        with pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
            await tunnel.receive()


async def test_an_upstream_proxy_gets_the_checked_address(
    harness, proxy, site, internet, monkeypatch
):
    (address,) = internet.addresses_by_host["site.test"]
    async with internet.run_upstream_proxy() as upstream:
        monkeypatch.setenv("HTTP_PROXY", f"http://ana:s3cret@{upstream}")
        assert "site content" in await fetch_url(proxy, "http://site.test/")
        (request,) = internet.proxy_requests
        assert request.startswith(f"CONNECT [{address}]:80 ") and not internet.connections
        assert base64.b64encode(b"ana:s3cret").decode() in request

        internet.addresses_by_host["site.test"] = ["127.0.0.1"]
        assert "403 Forbidden" in await fetch_url(proxy, "http://site.test/")
        assert internet.proxy_requests == [request]

        internet.addresses_by_host["site.test"] = ["3000::dead"]
        response = await fetch_url(proxy, "http://site.test/")
        assert f"through the proxy {upstream} failed: it answered with the error 403" in response
        assert "s3cret" not in response

        internet.addresses_by_host["site.test"] = [address]
        monkeypatch.setenv("NO_PROXY", "site.test")
        assert "site content" in await fetch_url(proxy, "http://site.test/")
        assert internet.connections == [(address, 80)]


async def test_an_upstream_proxy_resolves_a_registrys_name(harness, proxy, internet, monkeypatch):
    async def send_response(client):
        await client.receive()
        await client.send(b"HTTP/1.0 200 OK\r\n\r\npackage")

    monkeypatch.setattr(registries, "HOSTS_BY_ECOSYSTEM", {"Python": ("packages.test",)})
    add_host_grant(harness, registries.GRANT_LABEL)
    async with ForwardProxy().run_server() as upstream, serve_tcp(send_response) as url:
        upstream.register_host("packages.test", url)
        monkeypatch.setenv("ALL_PROXY", f"socks5h://{upstream.address}")
        assert "package" in await fetch_url(proxy, "http://packages.test/")
    assert upstream.hosts == {"packages.test"} and not internet.lookups
