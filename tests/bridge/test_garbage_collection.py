import gc
import sys
import weakref
from types import ModuleType

import anyio
import pytest

from bridge import garbage_collection
from tests.fakes.server import wait_until


class Cycle:
    def __init__(self):
        self.reference = self


@pytest.fixture
def restored_collector():
    thresholds = gc.get_threshold()
    yield
    gc.unfreeze()
    gc.set_threshold(*thresholds)


async def test_old_cycles_are_freed_and_imported_objects_are_not_traversed(
    restored_collector, monkeypatch
):
    monkeypatch.setattr(garbage_collection, "FULL_COLLECTION_INTERVAL_SECONDS", 0.01)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(garbage_collection.run_full_collections)
        await anyio.wait_all_tasks_blocked()
        monkeypatch.setitem(sys.modules, "imported_later", module := ModuleType("imported_later"))
        await wait_until(lambda: not any(each is module for each in gc.get_objects()))

        cycle = Cycle()
        reference = weakref.ref(cycle)
        gc.collect(1)  # moves it to the oldest generation
        del cycle
        await wait_until(lambda: reference() is None)
        tasks.cancel_scope.cancel()
