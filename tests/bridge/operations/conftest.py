import pytest

from adapters.telegram import probe
from stores.database import Database


@pytest.fixture(autouse=True)
def disable_long_polling(monkeypatch):
    """Make the probe of `doctor` and `init` return at once, even if there is no update."""
    monkeypatch.setattr(probe, "PROBE_POLL_TIMEOUT_SECONDS", 0)


@pytest.fixture
def current_schema(harness):
    """Create the database, which `run` would otherwise migrate in a subprocess."""
    Database(harness.home).close()


@pytest.fixture
def install_script(harness):
    """Return a function that installs a shell script on PATH. Calls are logged to `.calls`."""
    directory = harness.directory / "bin"
    directory.mkdir()
    harness.environment["PATH"] = f"{directory}:{harness.environment['PATH']}"

    def write_script(name, body=""):
        log_command = f'echo {name} "$@" >> {write_script.calls}'
        (directory / name).write_text(f"#!/bin/sh\n{log_command}\n{body}\n")
        (directory / name).chmod(0o755)
        return str(directory / name)

    write_script.calls = harness.directory / "calls"
    return write_script
