"""Helpers shared by the fakes: serving on a loopback port, and polling for a condition."""

import socket
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

MAX_BACKOFF_SECONDS = 0.05


@asynccontextmanager
async def serve_app(app, ssl_context=None):
    """Serve `app` on a free loopback port and yield its base URL."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context).start()
    try:
        yield f"{'https' if ssl_context else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


async def wait_until(condition, timeout=60, explain=None, poll_interval=0.005, sleep=anyio.sleep):
    """Poll, with backoff, until `condition()` is truthy, and return its value.

    After `timeout` seconds, raise AssertionError with the result of `explain()`, if given.
    """
    with anyio.move_on_after(timeout):
        while not (value := condition()):
            await sleep(poll_interval)
            if poll_interval < MAX_BACKOFF_SECONDS:
                poll_interval *= 1.2
        return value
    detail = f": {explain()}" if explain else ""
    raise AssertionError(f"condition not met within timeout={timeout} s{detail}")
