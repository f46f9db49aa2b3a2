"""Each of Claude's errors is reported with its real cause and its fix."""

import shutil

from bridge.claude import launch
from stores import inbox
from tests.fakes.model import ErrorResponse

NO_RETRY = {"x-should-retry": "false"}
API_LIMIT = (
    "You have reached your specified API usage limits. You will regain access on 2099-02-01."
)
NO_OAUTH = "OAuth authentication is currently not allowed for this organization."
ACCOUNT_ERRORS = [
    (ErrorResponse(400, "invalid_request_error", API_LIMIT), "spending limit"),
    (ErrorResponse(400, "invalid_request_error", "You're out of extra usage."), "spending limit"),
    (ErrorResponse(402, "billing_error", "Payment required"), "credit is used up"),
    (ErrorResponse(403, "forbidden", "Request not allowed"), "network or region"),
    (ErrorResponse(403, "permission_error", NO_OAUTH), "plan has lapsed"),
]


async def test_an_account_error_is_reported_and_retried_unless_it_is_for_long_context(harness, ana):
    message = "Extra usage is required for long context requests."
    harness.model.forced_error = ErrorResponse(429, "rate_limit_error", message, NO_RETRY)
    assert "Choose another model with /model" in (await ana.send_and_wait("hello")).text
    assert not inbox.list_all_unfinished_prompts(harness.db)

    harness.model.add_script("was cut off", "First answer.")
    for refusal, expected in ACCOUNT_ERRORS:
        harness.model.forced_error = refusal
        assert expected in (await ana.send_and_wait("first")).text
        harness.model.forced_error = None
        assert (await ana.send_and_wait("second")).text == "First answer.", refusal
        assert (await ana.wait_for_message()).text == "echo: second"


async def test_an_authentication_error_names_the_login_command_in_each_reply(harness):
    harness.model.forced_error = ErrorResponse(401, "authentication_error", "expired", NO_RETRY)
    harness.fork_bridge()
    for text in ("hello", "/login", "/logs"):
        assert "turnbridge login" in (await harness.owner.send_and_wait(text)).text


async def test_prompts_stay_queued_while_the_bundled_binary_is_missing(harness, monkeypatch):
    original, bundled = launch.BUNDLED_BINARY, harness.directory / "bundled"
    monkeypatch.setattr(launch, "BUNDLED_BINARY", bundled)
    (search_path := harness.directory / "bin").mkdir()
    shutil.copy("/bin/false", search_path / "claude")
    ana = await harness.start_bridge(PATH=f"{search_path}:/usr/bin:/bin")
    assert "Restart it" in (await ana.send_and_wait("during")).text
    bundled.symlink_to(original)
    await harness.restart_bridge()
    assert (await ana.wait_for_message()).text == "echo: during"
