"""Starts a bridge with the dashboard enabled, and provides an HTTP client for it."""

import hashlib
import hmac
import html
import json
import re
import secrets
import socket
import time
from dataclasses import dataclass
from urllib.parse import urlencode, urljoin

import aiohttp

from config.address import Address
from stores import logins
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN
from tests.harness import OWNER_ID

PUBLIC_URL = "https://dashboard.test"


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def start_dashboard(harness, logs, **environment):
    """Start a bridge with the dashboard enabled, and return the dashboard's base URL."""
    port = find_free_port()
    await harness.start_bridge(TURNBRIDGE_WEB_PORT=str(port), **environment)
    await wait_until(
        lambda: (
            harness.bridge.last_contact_times and any("dashboard is at" in e["event"] for e in logs)
        )
    )
    return f"http://127.0.0.1:{port}"


def create_login_code(harness, sender=OWNER_ID, ttl_seconds=60):
    code = secrets.token_urlsafe()
    logins.add_login(harness.db, "link", code, Address.parse(str(sender)), ttl_seconds)
    return code


def sign_init_data(user=OWNER_ID, age_seconds=0, token=TOKEN):
    """Return Mini App launch data, signed with Telegram's algorithm."""
    user_json = json.dumps({"id": user, "first_name": "Ana"})
    fields = {"auth_date": int(time.time() - age_seconds), "query_id": "q", "user": user_json}
    key = hmac.digest(b"WebAppData", token.encode(), "sha256")
    check_string = "\n".join(f"{name}={value}" for name, value in fields.items()).encode()
    return urlencode(fields | {"hash": hmac.new(key, check_string, hashlib.sha256).hexdigest()})


@dataclass
class DashboardResponse:
    path: str
    status: int
    headers: dict
    body: str

    @property
    def text(self):
        return html.unescape(re.sub(r"<[^>]*>", "", self.body))

    def find_link(self, text):
        """Return the absolute path and query of the first link that contains `text`."""
        links = re.findall(r'<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>', self.body, re.S)
        url = next(url for url, content in links if text in content)
        return urljoin(self.path.partition("?")[0], html.unescape(url))


class DashboardClient:
    def __init__(self, url):
        self.url, self.cookie, self.key = url, "", ""

    async def get(self, path, **headers):
        return await self._send_request("GET", path, None, headers)

    async def get_text(self, path):
        response = await self.get(path)
        assert response.status == 200, response.text
        return response.text

    async def follow_link(self, response, text):
        target = await self.get(response.find_link(text))
        assert target.status == 200, target.text
        return target

    async def post(self, path, headers=(), **fields):
        default_headers = {"Origin": self.url, "X-Session-Key": self.key}
        response = await self._send_request("POST", path, fields, default_headers | dict(headers))
        if cookie := response.headers.get("Set-Cookie"):
            self.cookie, self.key = cookie.partition(";")[0], response.body
        return response

    async def log_in(self, harness, sender=OWNER_ID):
        assert (await self.post("/login", code=create_login_code(harness, sender))).status == 200
        return self

    async def _send_request(self, method, path, data, headers):
        headers = {"Cookie": self.cookie} | headers
        async with aiohttp.request(method, self.url + path, data=data, headers=headers) as response:
            return DashboardResponse(
                path, response.status, dict(response.headers), await response.text()
            )
