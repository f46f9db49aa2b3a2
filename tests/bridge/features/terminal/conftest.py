import pytest

from adapters.telegram import rate_limits
from tests.bridge.features.terminal.support import Terminal, complete_onboarding


@pytest.fixture(autouse=True)
def disable_pacing(monkeypatch):
    """Disable rate limiting: these tests exceed Telegram's limit for one chat."""
    monkeypatch.setattr(rate_limits.RateLimiter, "_get_delay_seconds", lambda *_, **__: 0)


@pytest.fixture
async def terminal(harness):
    """Yield a function that runs a command in a pseudo-terminal, with onboarding completed."""
    complete_onboarding(harness)
    terminals = []

    def open_terminal(*command, **options):
        terminals.append(Terminal(harness, *command, **options))
        return terminals[-1]

    yield open_terminal
    for each in terminals:
        each.close_terminal()


@pytest.fixture
def ana(terminal, ana):
    """Write `.claude.json` before the bridge starts a Claude Code, which may overwrite it."""
    return ana
