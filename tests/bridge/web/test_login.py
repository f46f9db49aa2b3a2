"""Dashboard authentication, and the responses to unauthenticated requests."""

import re
import socket
from contextlib import closing

import anyio

from bridge.core import pairing
from bridge.web import routing, server
from config.address import Address
from config.paths import Home
from stores import bindings, logins
from stores.database import Database
from tests.bridge.web.dashboard_client import (
    PUBLIC_URL,
    DashboardClient,
    create_login_code,
    find_free_port,
    sign_init_data,
    start_dashboard,
)
from tests.fakes.server import wait_until


async def test_a_disabled_dashboard_imports_nothing_and_explains_how_to_enable_it(harness, ana):
    result = await harness.run_cli("web")
    assert result.returncode == 1
    assert "config set web_port" in result.stderr
    assert "The dashboard is off." in (await ana.send_and_wait("/dashboard")).text
    script = (
        "import sys, bridge.app\n"
        "bridge.app.build_registry()\n"
        "prefixes = ('jinja2', 'aiohttp.web', 'bridge.web.')\n"
        "print([name for name in sys.modules if name.startswith(prefixes)])\n"
        "sys.exit()"
    )
    await anyio.to_thread.run_sync(harness.fork_bridge(setup_script=script).wait)
    assert harness.log == "[]\n"


async def test_a_login_link_is_single_use_and_a_session_ends_with_its_binding(harness, logs):
    ana = DashboardClient(url := await start_dashboard(harness, logs))
    for route in routing.load_routes(harness.bridge.registry):
        path = re.sub(r"\{\w+:(\w+)\|[^/]*\}", r"\1", route.path)  # the first alternative
        path = re.sub(r"\{[^/]*\}", "1" * 40, path)
        assert (await (ana.get if route.method == "GET" else ana.post)(path)).status == 401, path

    link, _, code = (await harness.run_cli("web")).stdout.split()[-1].partition("#code=")
    assert link == f"{url}/login"
    preview = await ana.get("/login")
    assert "/dashboard" not in preview.text, "without web_url, that command gives no link"
    assert "default-src 'none'" in preview.headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in preview.headers["Content-Security-Policy"]
    assert code not in str(harness.db.fetch_column("SELECT digest FROM logins"))
    assert "HttpOnly" in (await ana.post("/login", code=code)).headers["Set-Cookie"]
    assert ana.key not in (await ana.get("/")).body
    for invalid_code in (
        code,
        create_login_code(harness, ttl_seconds=-1),
        "",
        ana.cookie.partition("=")[2],
    ):
        assert (
            "used or expired" in (await DashboardClient(url).post("/login", code=invalid_code)).text
        )
    assert (await DashboardClient(url).post("/launch", launch=sign_init_data())).status == 403, (
        "no web_url"
    )

    assert (await ana.get("/", Host="elsewhere.test")).status == 421
    assert (await ana.get("/", Host="localhost:9000")).status == 200, "as through ssh -L"
    for header in ({"Origin": "https://elsewhere.test"}, {"Origin": "null"}, {"X-Session-Key": ""}):
        assert (await ana.post("/memory", header, note="planted")).status == 403
    assert "planted" not in await ana.get_text("/memory")
    await ana.post("/logout")
    assert (await ana.get("/")).status == 401

    await harness.pair_user(3003, "Cy", role="member")
    assert (
        await DashboardClient(url).post("/login", code=create_login_code(harness, 3003))
    ).status == 403
    assert "No owner is named cy" in (await harness.run_cli("web", "cy")).stderr
    await harness.pair_user(2002)
    ben = await DashboardClient(url).log_in(harness, 2002)
    assert "Nothing needs you" in await ben.get_text("/")
    sender = Address.parse("2002")
    pairing.revoke_binding(harness.db, sender)
    bindings.upsert_binding(harness.db, sender, "paired", "ben", "owner", name="Ben", chat=sender)
    assert (await ben.get("/")).status == 401, "pairing again must not restore the session"

    await ana.log_in(harness)
    await harness.run_cli("web", "--logout")
    assert (await ana.get("/")).status == 401


async def test_the_mini_app_accepts_only_an_owners_unexpired_launch_data(harness, logs):
    url = await start_dashboard(harness, logs, TURNBRIDGE_WEB_URL=PUBLIC_URL)
    [[button]] = (await harness.owner.send_and_wait("/dashboard")).fields["reply_markup"][
        "inline_keyboard"
    ]
    assert button == {"text": "Open the dashboard", "web_app": {"url": f"{PUBLIC_URL}/login"}}
    group = harness.create_chat(1001, "Ana", chat=-500)
    await group.send_and_wait("/group private")
    assert not (await group.send_and_wait("/dashboard")).buttons, (
        "Telegram rejects web_app in a group"
    )

    await harness.pair_user(3003, "Cy", role="member")
    ana, proxy_headers = DashboardClient(url), {"Host": "dashboard.test", "Origin": PUBLIC_URL}
    stale, other_bot = sign_init_data(age_seconds=3600), sign_init_data(token="1:another")
    tampered = sign_init_data(4004).replace("4004", "1001")
    for launch in (
        stale,
        other_bot,
        tampered,
        sign_init_data(3003),
        sign_init_data(4004),
        "",
        "hash=é",
    ):
        assert (await ana.post("/launch", proxy_headers, launch=launch)).status == 403
    launch = sign_init_data()
    assert (await ana.post("/launch", proxy_headers, launch=launch)).status == 200
    response = await ana.post("/launch", proxy_headers, launch=launch)  # the app is reloaded
    assert "Secure" in response.headers["Set-Cookie"]
    assert (await ana.get("/", Host="dashboard.test")).status == 200
    logins.delete_all_logins(harness.db)
    for same_launch in (launch, "&".join(reversed(launch.split("&")))):
        assert "logged out" in (await ana.post("/launch", proxy_headers, launch=same_launch)).text
    new_launch = sign_init_data(age_seconds=-5)
    assert (await ana.post("/launch", proxy_headers, launch=new_launch)).status == 200


async def test_a_port_in_use_is_retried_and_health_reports_failures(harness, logs, monkeypatch):
    monkeypatch.setattr(server, "BIND_RETRY_SECONDS", 0.05)
    with socket.socket() as blocking_socket:
        blocking_socket.bind(("127.0.0.1", port := find_free_port()))
        ana = await harness.start_bridge(TURNBRIDGE_WEB_PORT=str(port))
        await wait_until(lambda: any("cannot use TURNBRIDGE_WEB_PORT" in e["event"] for e in logs))
        assert "turnbridge web" in (await ana.send_and_wait("/dashboard")).text
        assert "does not answer" in (await harness.run_cli("web")).stderr
    await wait_until(lambda: any("dashboard is at" in entry["event"] for entry in logs))

    async def get_health():
        response = await DashboardClient(f"http://127.0.0.1:{port}").get("/health")
        return response.status, response.body

    await harness.wait_until_idle()
    assert await get_health() == (200, '{"polling": true, "database": true}')
    # Lock another database: a lock on the bridge's own would fail its background writes too.
    locked_home = Home(harness.directory / "locked")

    def open_locked_database(home, **options):
        assert home == harness.home
        return Database(locked_home, **options)

    with (
        closing(Database(locked_home)) as db,
        db.open_transaction(),
        monkeypatch.context() as patch,
    ):
        patch.setattr(server, "Database", open_locked_database)
        assert await get_health() == (503, '{"polling": true, "database": false}')
    harness.bridge.last_contact_times["telegram"] -= 600
    assert await get_health() == (503, '{"polling": false, "database": true}')
