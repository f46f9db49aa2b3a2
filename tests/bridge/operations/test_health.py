import json
import logging
import re

import pytest
import structlog

from bridge import app, lock, logs
from bridge.core.cards import card_lifecycle
from config import redaction
from config.address import Address
from tests.fakes.model import Pause
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN, Rejected


@pytest.fixture
def real_logging(harness):
    """Restore the logging configuration after a test that calls `logs.configure`."""
    harness.home.create_private_directories()
    handlers = logging.root.handlers[:]
    yield
    logging.basicConfig(handlers=handlers, force=True)
    structlog.reset_defaults()


async def test_status_lists_prompts_and_cards_without_slow_imports(harness, ana, turnbridge):
    recipient = ("ben", Address("telegram", "2002"))
    await harness.pair_user(2002)
    card_lifecycle.post_card(harness.db, "tool", recipient, "git push", "Run a command?")
    harness.model.add_script("think", pause := Pause())
    ana.send_message("think")
    await wait_until(lambda: pause.reached)
    ana.send_message(f"then use\n{TOKEN}")
    await wait_until(lambda: not harness.telegram.updates)

    result = await harness.run_executable("status", PYTHONPROFILEIMPORTTIME="1")
    assert result.returncode == 0
    assert re.search(
        r"(?s)Running: 1\n.*think\nQueued: 1\n.*then use \[redacted.*tap: 1\n.*git push",
        result.stdout,
    )
    assert "stores.database" in result.stderr
    assert not re.search("aiogram|aiohttp|claude_agent_sdk", result.stderr)
    await harness.stop_bridge()
    result = await turnbridge("status", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["bridge"], len(report["queued"])) == (3, None, 2)
    assert report["waiting"][0]["address"] == "telegram:2002"


async def test_doctor_reports_each_fault_and_consumes_no_update(
    harness, turnbridge, install_script
):
    async def get_failed_checks(**environment):
        result = await turnbridge("doctor", "--json", **environment)
        report = json.loads(result.stdout)
        assert result.exit_code == (0 if report["ok"] else 1)
        assert TOKEN not in result.output
        failed_checks = [each for each in report["checks"] if each["state"] != "ok"]
        assert all(each["fix"] for each in failed_checks)
        return {each["check"]: each["state"] for each in failed_checks if each["check"] != "disk"}

    harness.home.create_private_directories()
    harness.owner.send_message("sent while the bridge was down")
    assert await get_failed_checks() == {}
    assert len(harness.telegram.updates) == 1
    assert [set(fields) for fields in harness.telegram.get_calls("getUpdates")] == [
        {"limit", "timeout"}
    ]
    with lock.hold_lock(harness.home, "run"):
        assert await get_failed_checks() == {}
    assert len(harness.telegram.get_calls("getUpdates")) == 1

    harness.telegram.inject_faults(
        "getUpdates", Rejected("Conflict: terminated by other getUpdates", 409)
    )
    harness.home.env_file.write_text("TELEGRAM_TOKEN=misspelt\n")
    harness.home.env_file.chmod(0o644)
    assert await get_failed_checks(
        ANTHROPIC_API_KEY=None,
        ALLOWED_CHAT_IDS=None,
        TURNBRIDGE_ROOT=str(harness.home.env_file / "folder"),
        TURNBRIDGE_PIPER_VOICE=str(harness.directory / "voice.onnx"),
    ) == dict.fromkeys(["modes", "settings", "pairing"], "warning") | dict.fromkeys(
        ["folder", "login", "extras", "polling"], "failed"
    )
    harness.home.env_file.unlink()
    harness.telegram.webhook = "https://old.example/hook"
    old_binary = install_script(
        "claude", """[ $1 = auth ] && echo '{}' || echo '2.1.9 (Claude Code)'"""
    )
    expected = {"claude": "warning", "login": "failed", "polling": "warning"}
    assert await get_failed_checks(CLAUDE_BIN=old_binary) == expected
    assert harness.telegram.webhook
    assert (await get_failed_checks(CLAUDE_BIN=old_binary, TELEGRAM_BOT_TOKEN="1:revoked"))[
        "telegram"
    ] == "failed"
    assert await get_failed_checks(TURNBRIDGE_WEB_PORT="x") == {"settings": "failed"}


async def test_the_error_log_is_bounded_redacted_and_persists_after_a_crash(
    harness, turnbridge, real_logging, current_schema, monkeypatch
):
    logs.configure_logging(harness.home, logging.CRITICAL)
    redaction.register_secrets({"TOKEN": TOKEN})
    for number in range(600):
        structlog.get_logger().warning(f"Problem {number} {'x' * 1000}")
    total_bytes = sum(file.stat().st_size for file in harness.home.state.glob("problems.log*"))
    assert logs.MAX_ERROR_LOG_BYTES < total_bytes <= 2 * logs.MAX_ERROR_LOG_BYTES

    async def raise_error(*_):
        raise RuntimeError(f"*no* {TOKEN}")

    with monkeypatch.context() as patch:
        patch.setattr(app, "run_bridge", raise_error)
        result = await turnbridge("run")
    assert (result.exit_code, json.loads(result.stderr)["level"]) == (1, "critical")
    assert TOKEN not in result.stderr + (harness.home.state / "problems.log").read_text()

    logs.configure_logging(harness.home, logging.CRITICAL)
    ana = await harness.start_bridge()
    ana.send_message("/logs")
    await ana.wait_for_text("The bridge crashed. RuntimeError: *no* [redacted")
    member = await harness.pair_user(2002, role="member")
    assert "Only an owner" in (await member.send_and_wait("/logs")).text
