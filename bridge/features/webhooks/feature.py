"""Registers the webhooks feature."""

import math

from bridge.concurrency import preload_module
from bridge.core.runtime import Bridge, Service
from bridge.features.webhooks import webhook_commands, webhook_listing
from bridge.registry import Registry
from stores import webhooks

DEBOUNCE_SECONDS = 0.25


def setup_feature(registry: Registry) -> None:
    registry.add_declarations(webhook_commands, webhook_listing)
    registry.add(Service("webhooks", _listen_while_webhooks_exist))


async def _listen_while_webhooks_exist(bridge: Bridge) -> None:
    while True:
        await _wait_for_existence(bridge, True)
        await preload_module(f"{__package__}.listener")
        from bridge.features.webhooks import listener  # lazy: aiohttp.web increases memory use

        async with listener.open_listener(bridge):
            await _wait_for_existence(bridge, False)


async def _wait_for_existence(bridge: Bridge, expected: bool) -> None:
    async for _ in bridge.iterate_changes(DEBOUNCE_SECONDS, math.inf):
        if webhooks.has_webhooks(bridge.db) == expected:
            return
