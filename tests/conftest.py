import gc
import os
import shutil
import ssl
import time
from datetime import UTC
from functools import cache
from importlib import import_module
from unittest import mock

import anyio
import pytest
import structlog
import tzlocal
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from bridge.core import quiet_hours
from bridge.core.pool import Pool
from bridge.core.quiet_hours import DEFAULT_HOURS
from bridge.main import main
from config import redaction
from config.paths import Home
from schedules.built_in import WAKES
from schedules.cron import iterate_fire_times
from stores import database
from stores.database import MIGRATION_FILES
from tests.harness import create_harness

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.set_threshold(20_000, 100)  # with the default, collections take a tenth of the time


def pytest_addoption(parser):
    parser.addoption("--prewarm", action="store_true", help="prewarm a process in every test")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def empty_environment(tmp_path):
    """Isolate each test from the host's environment variables, home directory and time zone."""
    environment = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "TZ": "UTC"}
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.dict(redaction._placeholders_by_secret),
    ):
        time.tzset()
        tzlocal.reload_localzone()
        yield


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("empty"))
    database.Database(home).close()
    return home.database


@pytest.fixture(autouse=True)
def copied_schema(empty_database, monkeypatch):
    """Copy a new home's database, since running every migration would double a short test."""
    migrate_with_copy = database.migrate_with_copy

    def copy_or_migrate(home):
        if not home.database.exists() and database.MIGRATION_FILES is MIGRATION_FILES:
            shutil.copy(empty_database, home.database)
        migrate_with_copy(home)

    monkeypatch.setattr(database, "migrate_with_copy", copy_or_migrate)


@pytest.fixture(autouse=True)
def optional_prewarming(request, monkeypatch):
    """Prewarm only in a test marked `prewarm`. Otherwise 3 in 10 processes would get no prompt."""
    if not (request.config.option.prewarm or request.node.get_closest_marker("prewarm")):
        monkeypatch.setattr(Pool, "_prewarm_latest", lambda _pool: None)


@pytest.fixture(scope="session", autouse=True)
def cached_certificates():
    """Load the certificates for aiogram once, instead of at each start of a bridge."""
    import_module("adapters.telegram")  # it must be the first to import aiogram
    cached_ssl = mock.Mock(create_default_context=cache(ssl.create_default_context))
    with mock.patch("aiogram.client.session.aiohttp.ssl", cached_ssl):
        yield


@pytest.fixture
def logs():
    """Capture the log entries. A logged traceback fails the test unless it clears the list."""
    entries = []

    def capture_entry(_logger, level, entry):
        entries.append({"level": level, **entry})
        return entry

    renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(processors=[capture_entry, renderer])
    yield entries
    assert not [entry for entry in entries if entry.get("exc_info")]


@pytest.fixture
async def harness(tmp_path_factory, empty_environment, logs, monkeypatch):
    """Yield a `Harness` with running fakes and an empty home. The bridge is not started."""
    # Otherwise a result would depend on the time of day. See `default_quiet_hours`.
    monkeypatch.setattr(quiet_hours, "DEFAULT_HOURS", quiet_hours.DISABLED)
    # A built-in wake that fired during the test would send an unexpected message.
    next_fire_times = (
        next(iterate_fire_times(cron, time.time(), UTC)) for _, cron in WAKES.values()
    )
    if (delay_seconds := min(next_fire_times) - time.time()) < 45:
        await anyio.sleep(delay_seconds + 1)
    async with create_harness(tmp_path_factory.mktemp("w")) as harness:
        yield harness
    assert not harness.telegram.violations


@pytest.fixture
def turnbridge(harness):
    """Return a function that runs a command in-process, to import aiogram and the SDK once."""

    async def run_command(*arguments, stdin=None, **environment):
        os.environ.update(harness.environment)
        return await anyio.to_thread.run_sync(
            lambda: CliRunner().invoke(
                main, list(map(str, arguments)), stdin, environment, catch_exceptions=False
            )
        )

    return run_command


@pytest.fixture
async def ana(harness):
    """Start the bridge and return the owner's private chat."""
    return await harness.start_bridge()


@pytest.fixture
def default_quiet_hours(harness, monkeypatch):
    """Restore the default quiet hours, for a test that sets the time."""
    monkeypatch.setattr(quiet_hours, "DEFAULT_HOURS", DEFAULT_HOURS)
