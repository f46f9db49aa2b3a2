from bridge.claude import _is_lazy_import


def test_only_the_sdk_and_mcp_import_lazily_by_default():
    assert _is_lazy_import("mcp.server", "jsonschema", None)
    assert not _is_lazy_import("aiohttp.web", "jsonschema", None)


def test_an_import_with_no_importer_name_is_eager():
    """Python 3.15 passes `importer=None` for the imports of a compiled Jinja template."""
    assert not _is_lazy_import(None, "jinja2.runtime", ("Markup",))
