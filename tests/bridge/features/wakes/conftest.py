import pytest

from stores import jobs
from tests.fakes.server import wait_until


@pytest.fixture
async def ana(ana, harness):
    """Wait until the scheduler has created the built-in wakes."""
    await wait_until(lambda: jobs.find_job_by_name(harness.db, "me", "review"))
    return ana
