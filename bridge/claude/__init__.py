"""The Claude Code integration: process, frames and files. Only this package imports the SDK."""

import sys

# They import an HTTP client, an HTTP server and a schema validator that the bridge never uses.
_LAZY_PACKAGES = ("claude_agent_sdk", "mcp")


def _is_lazy_import(importer: str | None, imported: str, _names: object) -> bool:
    if importer is None:  # code whose globals have no `__name__`, such as a Jinja template
        return False
    declared_modules = getattr(sys.modules.get(importer), "__lazy_modules__", ())
    return imported in declared_modules or importer.partition(".")[0] in _LAZY_PACKAGES


if sys.version_info >= (3, 15):
    sys.set_lazy_imports_filter(_is_lazy_import)
    sys.set_lazy_imports("all")
