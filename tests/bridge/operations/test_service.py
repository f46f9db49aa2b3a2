"""The service manager is a fake script, so nothing is installed or started."""

import os
import plistlib
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from bridge import app_cli, logs
from bridge.operations import autostart
from config import loading
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN
from tests.fork_server import fork_command
from tests.harness import API_KEY, EXECUTABLE

pytestmark = pytest.mark.usefixtures("current_schema")


async def test_a_systemd_unit_is_installed_queried_and_uninstalled(
    harness, install_script, turnbridge, monkeypatch
):
    monkeypatch.setattr(autostart, "create_supervisor", autostart.Systemd)
    monkeypatch.setattr(sys, "argv", [str(EXECUTABLE)])
    install_script("systemctl", 'echo "Failed to connect to bus" >&2; exit 1')
    install_script("loginctl", "exit 1")
    units = harness.user_home / ".config/systemd/user"
    assert "connect to bus" in (await turnbridge("service", "install")).stderr
    assert not units.exists()

    install_script("systemctl", 'echo "${STATE:-running}"')
    shell = {
        "SSH_AUTH_SOCK": str(harness.directory / "ssh-Xy12/agent.7"),
        "GH_TOKEN": "for-gh-alone",
    }
    output = (await turnbridge("service", "install", **shell)).stdout
    [unit] = units.iterdir()
    assert "enable-linger" in output
    assert "does not get CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC, GH_" in output
    assert "SSH agent ends with this login" in output
    assert not any(each in unit.read_text() for each in (TOKEN, API_KEY, *shell.values()))
    assert (
        f"enable {unit.stem}\nsystemctl --user restart {unit.stem}"
        in install_script.calls.read_text()
    )
    assert f"ANTHROPIC_BASE_URL={harness.model.url}" in unit.read_text(), (
        "the URL accompanies its API key"
    )
    for variables in (
        {"ANTHROPIC_AUTH_TOKEN": "t"},
        {"ANTHROPIC_BASE_URL": f"{harness.model.url}?k=s"},
    ):
        assert "ANTHROPIC_BASE_URL" in (await turnbridge("service", "install", **variables)).stdout
        assert "ANTHROPIC" not in unit.read_text()
    shell_settings = loading.load_settings(harness.home)
    with monkeypatch.context() as service:
        service.setattr(os, "environ", {"HOME": str(harness.user_home)})
        assert loading.load_settings(harness.home) == shell_settings

    install_script("loginctl")
    agent = harness.directory / "agent.socket"
    assert "at boot" in (await turnbridge("service", "install", SSH_AUTH_SOCK=str(agent))).stdout
    lines = unit.read_text().splitlines()
    assert f'Environment="SSH_AUTH_SOCK={agent}"' in lines
    assert f'Environment="PATH={harness.environment["PATH"]}"' in lines
    assert {"RestartPreventExitStatus=78", "KillMode=mixed", "Restart=always"} <= set(lines)

    path = harness.environment["PATH"]
    uv_run = {"UV_RUN_RECURSION_DEPTH": "1", "VIRTUAL_ENV": sys.prefix}
    await turnbridge("service", "install", **uv_run, PATH=f"{sys.prefix}/bin:{path}")
    assert f'"PATH={path}:{sys.prefix}/bin"' in unit.read_text(), "the user's python comes first"

    assert (await turnbridge("service", "status")).exit_code == 0
    assert (await turnbridge("service", "status", STATE="failed")).exit_code == 3
    assert (await turnbridge("service", "restart", TURNBRIDGE_WEB_PORT="x")).exit_code == 78
    executed = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "execvp", lambda _, command: executed.append(command))
        await turnbridge("service", "logs", "--lines", "7")
    [command] = executed
    assert command[:2] == ["journalctl", f"--user-unit={unit.stem}"]
    assert "--lines=7" in command
    await turnbridge("service", "uninstall")
    assert f"disable --now {unit.stem}" in install_script.calls.read_text()
    assert "not installed" in (await turnbridge("service", "status")).stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
async def test_systemd_accepts_a_unit_with_special_characters_in_paths(harness, install_script):
    install_script("systemctl"), install_script("loginctl")
    program = harness.directory / "100% my $tools" / "turnbridge"
    program.parent.mkdir()
    program.symlink_to(EXECUTABLE)
    os.environ.update(harness.environment, GNUPGHOME='/a "b" 5%z\\x')
    supervisor = autostart.Systemd(harness.home)
    supervisor.install_service(program)
    verify = ["systemd-analyze", "verify", "--user", "--man=no", supervisor.file]
    environment = harness.environment | {"XDG_RUNTIME_DIR": harness.environment["TMPDIR"]}
    result = subprocess.run(verify, env=environment, capture_output=True, text=True)
    assert (result.returncode, supervisor.name in result.stderr) == (0, False), result.stderr


async def test_a_launchd_agent_is_installed_restarted_and_uninstalled(
    harness, install_script, turnbridge, monkeypatch
):
    monkeypatch.setattr(autostart, "create_supervisor", autostart.Launchd)
    loaded_marker = harness.directory / "loaded"
    install_script(
        "launchctl",
        f"""case $1 in
            bootstrap) [ ! -e {loaded_marker} ] && echo '"PID" = 7;' > {loaded_marker};;
            bootout) rm {loaded_marker};;
            *) cat {loaded_marker};;
        esac""",
    )
    for command in ("install", "install", "restart", "status"):
        assert (await turnbridge("service", command)).exit_code == 0
    [file] = (harness.user_home / "Library/LaunchAgents").iterdir()
    agent = plistlib.loads(file.read_bytes())
    assert agent["ProgramArguments"][1:] == ["run", "--launchd"]
    assert agent["KeepAlive"] == {"SuccessfulExit": False}
    assert agent["EnvironmentVariables"]["TURNBRIDGE_HOME"] == str(harness.home.root)
    assert TOKEN not in file.read_text()
    # As after a termination signal.
    monkeypatch.setattr(app_cli, "_serve_channels", lambda *_, **__: None)
    assert (await turnbridge("run", "--launchd")).exit_code == 1, "so launchd starts it again"
    assert (await turnbridge("run")).exit_code == 0
    await turnbridge("service", "uninstall")
    assert not (file.exists() or loaded_marker.exists())


PROVIDER_VARIABLES = {
    "VERTEX": {
        "CLOUD_ML_REGION": "global",
        "ANTHROPIC_VERTEX_PROJECT_ID": "project-1",
        "VERTEX_REGION_CLAUDE_5_OPUS": "us-east5",
        "GOOGLE_APPLICATION_CREDENTIALS": "/keys/google.json",
    },
    "BEDROCK": {"AWS_REGION": "eu-west-1", "AWS_PROFILE": "work"},
    "FOUNDRY": {"ANTHROPIC_FOUNDRY_RESOURCE": "resource-1", "AZURE_TENANT_ID": "tenant-1"},
}


@pytest.fixture
def install_agent(harness, install_script, turnbridge, monkeypatch):
    """Return a function that installs a launchd agent and returns its output and plist."""
    monkeypatch.setattr(autostart, "create_supervisor", autostart.Launchd)
    install_script("launchctl", '[ "$1" != list ]')

    async def install_service(**environment):
        result = await turnbridge("service", "install", **environment)
        [file] = (harness.user_home / "Library/LaunchAgents").iterdir()
        return result.stdout, plistlib.loads(file.read_bytes())

    return install_service


@pytest.mark.parametrize("provider", PROVIDER_VARIABLES)
async def test_provider_variables_are_copied_or_reported_as_omitted(install_agent, provider):
    secret_names = ("AWS_SECRET_ACCESS_KEY", "ANTHROPIC_FOUNDRY_API_KEY", "AZURE_CLIENT_SECRET")
    selected = {f"CLAUDE_CODE_USE_{provider}": "1", "ANTHROPIC_DEFAULT_OPUS_MODEL": "deployment"}
    shell = selected | dict.fromkeys(secret_names, "secret-value")
    shell |= {k: v for variables in PROVIDER_VARIABLES.values() for k, v in variables.items()}
    output, agent = await install_agent(**shell)
    expected = selected | PROVIDER_VARIABLES[provider]
    assert {k: v for k, v in agent["EnvironmentVariables"].items() if k in shell} == expected
    omitted_line = output.partition("does not get")[2]
    assert {name for name in shell if name in omitted_line} == shell.keys() - expected.keys()


async def test_the_service_gets_the_proxy_and_the_unit_has_no_password(
    harness, install_agent, turnbridge, monkeypatch
):
    proxies = {
        "HTTPS_PROXY": f"http://ana:proxy-password@{harness.model.url.removeprefix('http://')}",
        "http_proxy": harness.model.url,
        "NO_PROXY": "127.0.0.1,.internal",
    }
    output, agent = await install_agent(**proxies)
    assert "proxy-password" not in f"{output}{agent}"
    service_variables = {}
    monkeypatch.setattr(
        app_cli, "_serve_channels", lambda *_, **__: service_variables.update(os.environ)
    )
    await turnbridge("run", **agent["EnvironmentVariables"])
    assert proxies.items() <= service_variables.items()

    await turnbridge("service", "uninstall")
    result = await turnbridge("run", **agent["EnvironmentVariables"])
    assert result.exit_code == 78, "a missing private file must not bypass the proxy"


async def test_the_launchd_log_is_rotated(harness, install_agent):
    _, agent = await install_agent()
    log_file = Path(agent["StandardErrorPath"])
    log_file.write_text("old line\n" * (logs.MAX_SERVICE_LOG_BYTES // 9))
    environment = harness.environment | {"ALLOWED_CHAT_IDS": ""}  # no chat to prewarm claude for
    stream_paths = (os.devnull, os.devnull, log_file)
    bridge = fork_command(["run", "--launchd"], environment, harness.directory, stream_paths)
    harness.forks.append(bridge)
    rotated_file = log_file.with_name("service.log.1")
    await wait_until(
        lambda: rotated_file.exists() and log_file.exists() and "Connected" in log_file.read_text(),
        timeout=90,
    )
    assert "old line" not in log_file.read_text()
    assert rotated_file.read_text().startswith("old line")
    open_files = psutil.Process(bridge.pid).open_files()
    assert [file.path for file in open_files if file.fd == 2] == [str(log_file)]
