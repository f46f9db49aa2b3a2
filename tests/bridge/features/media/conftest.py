import pytest

from adapters.telegram import rate_limits
from bridge.features.media import retries


@pytest.fixture(autouse=True)
def disable_delays(monkeypatch):
    """Disable Telegram's rate limits and the backoff between retries."""
    monkeypatch.setattr(rate_limits.RateLimiter, "_get_delay_seconds", lambda *_, **__: 0)
    monkeypatch.setattr(retries, "compute_backoff_seconds", lambda _failure_count: 0)
