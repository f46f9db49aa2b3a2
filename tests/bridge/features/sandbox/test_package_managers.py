"""uv, pip, npm and cargo install over HTTPS in the real sandbox, after one card."""

import ensurepip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bridge.features.sandbox.network import registries
from stores import grants
from tests.bridge.features.sandbox.support import needs_sandbox, start_sandboxed
from tests.fakes.internet import FakeInternet
from tests.fakes.model import make_bash_call
from tests.fakes.package_registry import FILES_HOST, INDEX_HOST, FakeRegistry
from tests.fakes.server import serve_app

pytestmark = needs_sandbox
HOST_ENVIRONMENT = dict(os.environ)  # each test runs with an empty one
PYTHON = Path(sys.executable).resolve()
PYTEST_DISTRIBUTIONS = ("pytest", "iniconfig", "packaging", "pluggy", "pygments")


@pytest.fixture
async def registry(harness, monkeypatch, certificate):
    """Serve the registry behind an upstream proxy. Its authority is the project's `ca.crt`."""
    monkeypatch.setattr(registries, "HOSTS_BY_ECOSYSTEM", {"All": (INDEX_HOST, FILES_HOST)})
    internet, registry = FakeInternet(monkeypatch), FakeRegistry()
    tls_context, authority_file = certificate
    shutil.copy(authority_file, harness.project)
    async with (
        serve_app(registry.app, tls_context) as url,
        internet.run_upstream_proxy() as upstream,
    ):
        for host in (INDEX_HOST, FILES_HOST):
            internet.register_host(host, url)
        harness.environment |= {"HTTPS_PROXY": f"http://{upstream}", "NO_PROXY": "127.0.0.1"}
        yield registry


def find_program_directory(name):
    if not (path := shutil.which(name, path=HOST_ENVIRONMENT["PATH"])):
        pytest.skip(f"{name} is not installed")
    return Path(path).parent


async def run_after_one_card(harness, program_directory, *commands):
    """Run `commands` in the sandbox with one tap, and return their outputs."""
    harness.run_git("init")
    harness.model.add_script("install", *map(make_bash_call, commands), "Finished.")
    ana = await start_sandboxed(harness, PATH=f"{program_directory}:/usr/bin:/bin")
    card = await ana.send_and_wait("install")
    assert "Allow the package registries?" in card.text, harness.model.last_request.tool_results
    assert (await ana.decide_card(card, "Always")).text == "Finished."
    assert [g.label for g in grants.list_project_grants(harness.db, harness.project, "host")] == [
        "package registries"
    ]
    for name in (".cache/uv", ".cache/pip", ".npm", ".cargo"):
        assert not (harness.user_home / name).exists()
    return harness.model.last_request.tool_results


def add_pytest_project(harness, registry):
    for name in PYTEST_DISTRIBUTIONS:
        registry.add_installed_wheel(name)
    (harness.project / "test_a.py").write_text(
        "def test_a(tmp_path):\n    assert (tmp_path / 'a').write_text('text')\n"
    )


async def test_uv_installs_and_runs_pytest(harness, registry):
    add_pytest_project(harness, registry)
    (harness.project / "pyproject.toml").write_text(
        '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.14"\n'
        "[tool.uv]\nenvironments = [\"sys_platform != 'win32'\"]\n"
        f'[[tool.uv.index]]\nurl = "https://{INDEX_HOST}/simple"\ndefault = true\n'
    )
    outputs = await run_after_one_card(
        harness,
        find_program_directory("uv"),
        f"SSL_CERT_FILE=ca.crt uv add --python {PYTHON} --no-python-downloads pytest",
        "rm -r .venv && "  # the packages now come from the cache
        f"uv run --python {PYTHON} --offline pytest -q",
    )
    assert "1 passed" in outputs[1], outputs


async def test_pip_installs_and_pytest_runs(harness, registry):
    add_pytest_project(harness, registry)
    # Installing pip into the environment would cost more than the rest of the test.
    [pip_wheel] = Path(ensurepip.__file__).resolve().with_name("_bundled").glob("pip-*.whl")
    outputs = await run_after_one_card(
        harness,
        PYTHON.parent,
        f"{PYTHON} -m venv --without-pip venv && source venv/bin/activate && "
        f"python {pip_wheel}/pip install --no-compile --disable-pip-version-check "
        f"--cert ca.crt -i https://{INDEX_HOST}/simple pytest",
        "source venv/bin/activate && pytest -q && echo $PIP_CACHE_DIR",
    )
    assert "1 passed" in outputs[1] and "/pip" in outputs[1], outputs
    assert "WARNING" not in outputs[0]  # such as for a cache that is not writable


async def test_npm_installs_and_runs_a_script(harness, registry):
    registry.add_npm_package("answer", "module.exports = 42")
    (harness.project / "package.json").write_text(
        """{"scripts": {"test": "node -p \\"'result=' + require('answer')\\""}}"""
    )
    options = f"--registry https://{INDEX_HOST}/npm --cafile ca.crt --no-audit --no-update-notifier"
    outputs = await run_after_one_card(
        harness,
        find_program_directory("npm"),
        f"npm install {options} answer",
        f"npm ci {options} --offline && npm test {options}",
    )
    assert "result=42" in outputs[1], outputs
    assert registry.downloads == ["/answer-1.0.0.tgz"]


async def test_cargo_builds_and_runs_with_a_crate(harness, registry):
    # rustup's shims look for their toolchains under the real home directory.
    command = [find_program_directory("cargo") / "rustc", "--print", "sysroot"]
    sysroot = subprocess.check_output(command, env=HOST_ENVIRONMENT, text=True).strip()
    registry.add_crate("answer", "pub const VALUE: u8 = 42;")
    for path, text in {
        "Cargo.toml": '[package]\nname = "a"\nedition = "2021"\n[dependencies]\nanswer = "1"\n',
        "src/main.rs": 'fn main() { println!("result={}", answer::VALUE) }',
        ".cargo/config.toml": '[http]\ncainfo = "ca.crt"\n'
        '[source.crates-io]\nreplace-with = "fake"\n'
        f'[source.fake]\nregistry = "sparse+https://{INDEX_HOST}/crates/"\n',
    }.items():
        (harness.project / path).parent.mkdir(exist_ok=True)
        (harness.project / path).write_text(text)
    outputs = await run_after_one_card(
        harness, f"{sysroot}/bin", "cargo fetch", "cargo run --offline"
    )
    assert "result=42" in outputs[1], outputs
    assert registry.downloads == ["/answer-1.0.0.crate"]
