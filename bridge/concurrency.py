"""Runs slow work without stalling the event loop."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import closing
from importlib import import_module

import anyio

from config.paths import Home
from stores.database import Database

BATCH_SIZE = 50


async def iterate_in_batches[Item](items: Iterable[Item]) -> AsyncIterator[Item]:
    """Yield `items`, and let other tasks run after each BATCH_SIZE of them."""
    for count, item in enumerate(items, 1):
        yield item
        if count % BATCH_SIZE == 0:
            await anyio.lowlevel.checkpoint()


async def read_in_thread[Result](home: Home, read: Callable[[Database], Result]) -> Result:
    """Call `read` in a worker thread, with a connection of its own."""

    def open_and_read() -> Result:
        with closing(Database(home)) as db:
            return read(db)

    return await anyio.to_thread.run_sync(open_and_read)


async def preload_module(name: str) -> None:
    """Import a module in a worker thread, so that a later `import` statement takes no time."""
    await anyio.to_thread.run_sync(import_module, name)
