import pytest

from tests.fakes.internet import create_tls_context
from tests.fakes.package_registry import FILES_HOST, INDEX_HOST


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """Return a server's TLS context and its authority's file."""
    directory = tmp_path_factory.mktemp("certificate")
    context = create_tls_context(directory, "site.test", "other.test", INDEX_HOST, FILES_HOST)
    return context, directory / "ca.crt"
