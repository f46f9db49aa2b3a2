"""Registers the dashboard feature."""

from bridge.concurrency import preload_module
from bridge.core.runtime import Bridge, Service
from bridge.features.dashboard import dashboard_commands, name_sync
from bridge.registry import Registry
from bridge.web import DashboardSection


def setup_feature(registry: Registry) -> None:
    registry.add_declarations(dashboard_commands)
    registry.add(
        Service("dashboard", _serve_dashboard_if_enabled),
        Service("dashboard names", _sync_names_if_enabled),
        DashboardSection("", "Now", 10, f"{__package__}.home_pages"),
        DashboardSection("conversations", "Chats", 20, f"{__package__}.conversation_pages"),
    )


async def _serve_dashboard_if_enabled(bridge: Bridge) -> None:
    if bridge.settings.web_port:
        await preload_module("bridge.web.server")
        from bridge.web import server  # lazy: Jinja and aiohttp.web increase memory use

        await server.run_server(bridge)


async def _sync_names_if_enabled(bridge: Bridge) -> None:
    if bridge.settings.web_port:
        await name_sync.sync_names(bridge)
