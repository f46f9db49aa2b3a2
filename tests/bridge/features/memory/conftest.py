import pytest

from bridge.features.memory import background_jobs


@pytest.fixture(autouse=True)
def shorten_background_delays(monkeypatch):
    monkeypatch.setattr(background_jobs, "DEBOUNCE_SECONDS", 0.1)
    monkeypatch.setattr(background_jobs, "INITIAL_RETRY_DELAY_SECONDS", 0.1)
