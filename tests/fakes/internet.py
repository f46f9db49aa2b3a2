"""Fake hosts for the sandbox's proxy: a resolver, routes to loopback, and an upstream proxy.

No DNS query is sent, and no connection leaves loopback. The product's address check still runs,
on addresses of an unallocated public range.
"""

import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

import anyio
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream

from bridge.features.sandbox.network.client_streams import DISCONNECT_ERRORS, relay_streams


class FakeInternet:
    def __init__(self, monkeypatch):
        self.lookups = []  # each name that was resolved
        self.connections = []  # each fake address and port that was connected to directly
        self.proxy_requests = []  # each request head that the upstream proxy received
        self.addresses_by_host = {}
        self._ports_by_host = {}  # the loopback port for a fake address or a name
        self._getaddrinfo, self._connect_tcp = socket.getaddrinfo, anyio.connect_tcp
        monkeypatch.setattr(socket, "getaddrinfo", self._resolve_host)
        monkeypatch.setattr(anyio, "connect_tcp", self._route_connection)

    def register_host(self, host, url):
        """Serve `host`, on every port, from the loopback server at `url`. Return its address."""
        address = f"3000::{len(self.addresses_by_host) + 1}"
        self.addresses_by_host[host] = [address]
        self._ports_by_host[address] = self._ports_by_host[host] = urlsplit(url).port
        return address

    def _resolve_host(self, host, *arguments, **options):
        name = host.decode() if isinstance(host, bytes) else host
        try:
            addresses = [str(ip_address(name))]
        except ValueError:
            self.lookups.append(name)
            addresses = self.addresses_by_host.get(name)
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [r for each in addresses for r in self._getaddrinfo(each, *arguments, **options)]

    async def _route_connection(self, remote_host, remote_port, **options):
        host, port = remote_host, remote_port
        if host != "127.0.0.1":
            self.connections.append((host, port))
            if not (port := self._ports_by_host.get(host)):
                raise ConnectionRefusedError
        return await self._connect_tcp("127.0.0.1", port, **options)

    @asynccontextmanager
    async def run_upstream_proxy(self):
        """Serve HTTP CONNECT to the registered hosts, and yield the proxy's `host:port`."""
        async with serve_tcp(self._serve_tunnel) as url:
            yield urlsplit(url).netloc

    async def _serve_tunnel(self, client):
        head = await BufferedByteReceiveStream(client).receive_until(b"\r\n\r\n", 2**16)
        self.proxy_requests.append(head.decode())
        host = urlsplit(f"//{head.split()[1].decode()}").hostname
        if not (port := self._ports_by_host.get(host)):
            await client.send(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        async with await self._connect_tcp("127.0.0.1", port) as server:
            await client.send(b"HTTP/1.1 200 OK\r\n\r\n")
            await relay_streams(client, server)


@asynccontextmanager
async def serve_tcp(handle_client):
    """Serve raw TCP on a free loopback port, and yield its URL."""

    async def serve_client(client):
        async with client:
            with suppress(*DISCONNECT_ERRORS):
                await handle_client(client)

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, serve_client)
        yield f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
        tasks.cancel_scope.cancel()


def create_tls_context(directory, *hosts):
    """Return a server's context for `hosts`, and write its authority to `directory`/ca.crt."""
    names = ",".join(f"DNS:{host}" for host in hosts)
    common = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for arguments in (
        "-subj /CN=authority -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign",
        "-subj /CN=server -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key "
        f"-addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
    ):
        command = f"{common} {arguments}".split()
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "server.crt", directory / "server.key")
    return context
