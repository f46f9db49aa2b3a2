"""Keeps the garbage collector's pauses short, since they stall the event loop."""

import gc
import sys

import anyio

# The last one never triggers: it would do so while a large diff or page has its objects alive.
THRESHOLDS = (2000, 5, 2**31 - 1)
FULL_COLLECTION_INTERVAL_SECONDS = 30


async def run_full_collections() -> None:
    """Collect the oldest generation on a timer, without traversing what imports have created."""
    gc.set_threshold(*THRESHOLDS)
    module_count = 0
    while True:
        if module_count == len(sys.modules):
            gc.collect()
        else:
            # A frozen cycle is never freed, but only a first import leads here, so that is bounded.
            gc.freeze()
            module_count = len(sys.modules)
        await anyio.sleep(FULL_COLLECTION_INTERVAL_SECONDS)
