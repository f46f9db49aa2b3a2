"""An update is durable on disk before Telegram receives its acknowledgement."""

import resource
import signal
import sqlite3
import threading

from stores.database import Database
from tests.fakes.server import wait_until


async def test_an_update_is_confirmed_only_after_it_is_stored_and_flushed(
    harness, ana, monkeypatch, logs
):
    flush_allowed = threading.Event()
    monkeypatch.setattr(Database, "sync_to_disk", lambda _: flush_allowed.wait(30))
    try:
        assert (await ana.send_and_wait("hello")).text == "echo: hello"  # the reply does not wait
        assert [update["message"]["text"] for update in harness.telegram.updates] == ["hello"]
    finally:
        flush_allowed.set()
    await wait_until(lambda: not harness.telegram.updates)

    # `claude` is already running, so it does not inherit the file size limit.
    for fault in ("locked", "full"):
        await harness.wait_until_idle()
        connection = sqlite3.connect(harness.home.database, isolation_level=None)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        if fault == "locked":
            connection.execute("BEGIN IMMEDIATE")
        else:  # no file may grow, as on a full disk
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            size = harness.home.database.with_suffix(".db-wal").stat().st_size
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            ana.send_message(fault)
            await wait_until(
                lambda: any("database cannot be written" in entry["event"] for entry in logs)
            )
            assert len(harness.telegram.updates) == 1
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            connection.close()
        assert (await ana.wait_for_message()).text == f"echo: {fault}"
        logs.clear()
