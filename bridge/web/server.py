"""The dashboard's HTTP server: listener, middleware and health check."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import anyio
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from bridge.core.runtime import Bridge
from bridge.web import login, routing
from bridge.web.login import BRIDGE_KEY
from bridge.web.rendering import create_html_response, render_template
from config.errors import UserError
from config.paths import Home
from config.redaction import redact_secrets
from stores.database import Database

LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
CHANNEL_TIMEOUT_SECONDS = 90  # a healthy channel responds at least every 35 seconds
BIND_RETRY_SECONDS = 30
TELEGRAM_WEB_ORIGIN = "https://web.telegram.org"  # embeds the Mini App in an iframe
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors "
)
log = structlog.get_logger()


async def run_server(bridge: Bridge) -> None:
    app = web.Application(middlewares=[_handle_errors, _check_origin])
    app[BRIDGE_KEY] = bridge
    page_routes = await anyio.to_thread.run_sync(routing.load_routes, bridge.registry)
    app.add_routes([*login.ROUTES, *page_routes, web.get("/health", _check_health)])
    app.router.add_static("/static", Path(__file__).with_name("static"))
    app.on_response_prepare.append(_add_headers)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await _bind_port(runner, bridge.settings.web_port)
        await anyio.sleep_forever()
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


async def _bind_port(runner: web.AppRunner, port: int | None) -> None:
    """Bind `port`, retrying while it is in use, so that a conflict does not stop the bridge."""
    has_logged_error = False
    while True:
        site = web.TCPSite(runner, LOOPBACK_HOSTS[0], port)
        try:
            await site.start()
        except OSError as error:
            await site.stop()
            if not has_logged_error:
                log.error("Dashboard cannot use TURNBRIDGE_WEB_PORT; retrying", error=str(error))
            has_logged_error = True
            await anyio.sleep(BIND_RETRY_SECONDS)
        else:
            log.info(f"The dashboard is at {site.name}. To log in, run: turnbridge web")
            return


@web.middleware
async def _check_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Reject an unknown `Host` (DNS rebinding) and a cross-origin POST (CSRF)."""
    public_url = request.app[BRIDGE_KEY].settings.web_url
    host = request.host.lower().partition(":")[0]
    if host not in LOOPBACK_HOSTS and not (public_url and host == URL(public_url).raw_host):
        return web.Response(status=421, text="Unknown host. A public one goes in the settings.")
    is_local = host in LOOPBACK_HOSTS and request.headers.get("Origin") == f"http://{request.host}"
    if request.method == "POST" and not (is_local or login.has_public_origin(request)):
        raise web.HTTPForbidden(text="That came from another site.")
    return await handler(request)


@web.middleware
async def _handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Convert any exception into a response with a one-line error message."""
    try:
        return await handler(request)
    except web.HTTPNotFound:
        status, message = 404, "There is no such page, or it is not yours to see."
        if request.method == "POST":
            message = "That is no longer there, so nothing was changed."
    except web.HTTPError as error:
        status, message = error.status, error.text or error.reason
    except UserError as error:
        status, message = 400, str(error)
    except Exception:
        log.exception("Dashboard request failed")
        status, message = 500, "Something went wrong on my side, and the log says what."
    if request.method == "POST":
        return web.Response(status=status, text=redact_secrets(message))
    if status == 401:
        return create_html_response(login.render_login_page(request.app[BRIDGE_KEY]), status)
    return create_html_response(render_template("error", message=message), status)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    frame_ancestors = TELEGRAM_WEB_ORIGIN if request.app[BRIDGE_KEY].settings.web_url else "'none'"
    response.headers.update(
        {
            "Content-Security-Policy": CONTENT_SECURITY_POLICY + frame_ancestors,
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "same-origin",
            "Cache-Control": "no-cache" if request.path.startswith("/static/") else "no-store",
            "Server": "turnbridge",
            "X-Turnbridge": "1",  # marks our responses: a proxy may replace `Server`
        }
    )


async def _check_health(request: web.Request) -> web.Response:
    bridge = request.app[BRIDGE_KEY]
    contact_times = [bridge.last_contact_times.get(name, 0) for name in bridge.channels]
    checks = {
        "polling": time.time() - min(contact_times) < CHANNEL_TIMEOUT_SECONDS,
        "database": await anyio.to_thread.run_sync(
            _is_database_writable, bridge.home, limiter=routing.get_thread_limiter()
        ),
    }
    return web.json_response(checks, status=200 if all(checks.values()) else 503)


def _is_database_writable(home: Home) -> bool:
    try:
        with closing(Database(home, busy_timeout_seconds=1)) as db, db.open_transaction():
            return True
    except sqlite3.Error, OSError:
        return False
