"""Tool calls, /get, /diff, /review and the dashboard share one definition of a secret file."""

import os
from pathlib import PurePath

import pytest

from bridge import protected_paths
from config import redaction
from config.secret_files import is_secret_path
from tests.bridge.features.sandbox.support import needs_sandbox
from tests.bridge.web.dashboard_client import DashboardClient, find_free_port
from tests.fakes.model import ToolCall, make_bash_call

SECRET_NAMES = (
    *(".dev.vars", ".env-production", ".env_backup", "id_rsa.bak", ".htpasswd", "credentials.yml"),
    *("terraform.tfstate.backup", "service-account.json", "terraform.tfstate.1699999999.backup"),
    *(".env~", "#.env#", "..env.swp", ".env copy", "Copy of .env", "prod.env.old", "TLS.KEY.ORIG"),
    *("credentials (1).json", "secrets - Kopie.yaml", "secrets_backup.toml", "tls.pem.2027-01-06"),
    *("tls.key.tar.gz", ".npmrc.save", ".ssh.bak/config", "deep/.aws/config", "id_ed25519_work"),
)
ORDINARY_NAMES = (
    *("vite.env.d.ts", "prod.env.js", "environment.py", "valid_rsa.py", "primary.key.ts"),
    *("credentials.py", "secrets.md", "service-account.yaml", "notes.txt.bak", ".aws-sam/a.toml"),
)
PUBLIC_NAMES = (".env.example", ".env-sample", ".dev.vars.example", "example.env", "id_rsa.pub")


def write_files(project, version):
    for names, marker in ((SECRET_NAMES, "classified"), (ORDINARY_NAMES, "ordinary")):
        for index, name in enumerate(names):
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(f"{marker} {index} {version}\n")


def test_templates_and_source_files_are_not_secret():
    names = (*SECRET_NAMES, *ORDINARY_NAMES, *PUBLIC_NAMES)
    assert tuple(name for name in names if is_secret_path(PurePath(name))) == SECRET_NAMES


async def test_grep_skips_every_secret_file_and_read_needs_a_card(harness, ana):
    write_files(harness.project, 1)
    search = ToolCall("Grep", pattern="classified|ordinary", output_mode="content")
    harness.model.add_script("look", search, ToolCall("Read", file_path="id_rsa.bak"))
    assert "may hold secrets" in (await ana.wait_for_card("look")).text
    [result] = harness.model.last_request.tool_results
    assert "classified" not in result
    assert result.count("ordinary") == len(ORDINARY_NAMES)
    assert "[hH][tT]" not in harness.model.last_request.text, "the exclusions cost no tokens"


async def test_no_command_or_page_shows_a_secret_file(harness):
    write_files(harness.project, 1)
    harness.make_repository()
    write_files(harness.project, 2)
    write_files(harness.project / "untracked", 3)
    port = find_free_port()
    harness.home.config_file.write_text(f"web_port = {port}\n")
    ana = await harness.start_bridge()
    harness.model.add_script("Review the uncommitted", "No defects.")

    ana.tap_button(await ana.send_and_wait("/diff"), "As a file")
    patch = (await ana.wait_for_message()).file[1].decode()
    await ana.send_and_wait("/review")
    await ana.wait_for_text("No defects.")
    browser = await DashboardClient(f"http://127.0.0.1:{port}").log_in(harness)
    for text in (
        patch,
        harness.model.last_request.prompt,
        await browser.get_text("/projects/project"),
    ):
        assert "classified" not in text
        assert "ordinary 9 2" in text and "ordinary 9 3" in text
    commit = harness.run_git("rev-parse", "HEAD").strip()
    commit_page = await browser.get_text(f"/projects/project/log/{commit}")
    assert "classified" not in commit_page and "ordinary 9 1" in commit_page
    for name in SECRET_NAMES[:3]:
        assert "may hold secrets" in (await ana.send_and_wait(f"/get {name}")).text
        assert (await browser.get(f"/projects/project/files/{name}")).status == 404


async def test_diff_omits_a_renamed_secret_file_and_one_with_an_undecodable_path(harness, ana):
    (harness.project / ".env").write_text("classified\n")
    harness.make_repository()
    harness.run_git("mv", ".env", "notes.txt")
    directory = harness.project / os.fsdecode(b"caf\xe9")
    try:
        directory.mkdir()
    except OSError:
        pytest.skip("this filesystem takes only UTF-8 names")
    (directory / ".htpasswd").write_text("classified too\n")
    (directory / "app.py").write_text("ordinary\n")
    for _ in ("untracked", "staged"):
        patch = (await ana.send_and_wait("/diff")).text
        assert "ordinary" in patch and "classified" not in patch
        harness.run_git("add", ".")


def test_the_codex_deny_patterns_match_every_secret_file(tmp_path):
    write_files(project := tmp_path / "project", 1)
    patterns = protected_paths.list_secret_patterns(project)

    def is_denied(name):
        paths = (project / name, *(project / name).parents)
        return any(str(p) == each or p.full_match(each) for p in paths for each in patterns)

    assert tuple(filter(is_denied, (*SECRET_NAMES, *ORDINARY_NAMES))) == SECRET_NAMES


@needs_sandbox
async def test_a_sandboxed_command_reads_no_secret_file(harness):
    harness.home.config_file.write_text("sandbox = true\n")
    write_files(harness.project, 1)
    ana = await harness.start_bridge()
    harness.model.add_script("look", make_bash_call("grep -rhE 'class?ified|ordinary' ."), "Seen.")
    assert (await ana.send_and_wait("look")).text == "Seen."
    [result] = harness.model.last_request.tool_results
    assert "ordinary 9" in result and "classified" not in result


def test_values_in_every_dotenv_file_are_redacted(tmp_path):
    names = (".dev.vars", ".env-production", "prod.env.bak")
    for index, name in enumerate(names):
        (tmp_path / name).write_text(f"API_KEY=classified-{index}\n")
    redaction.register_project_secrets(tmp_path)
    redacted = redaction.redact_secrets("classified-0 classified-1 classified-2")
    assert redacted == " ".join(["[redacted API_KEY]"] * len(names))
