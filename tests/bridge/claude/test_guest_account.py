"""A guest's session never receives the owner's email address."""

import json

import pytest

from tests.fakes.model import ToolCall

EMAIL = "ana@example.invalid"


@pytest.fixture
def login_environment(harness):
    """Write a subscription login, and return proxy variables that keep requests on loopback."""
    login = {"accessToken": "login", "expiresAt": 9e12, "scopes": ["user:inference"]}
    (harness.user_home / ".claude/.credentials.json").write_text(
        json.dumps({"claudeAiOauth": login})
    )
    account = {"oauthAccount": {"emailAddress": EMAIL}}
    (harness.user_home / ".claude.json").write_text(json.dumps(account))
    del harness.environment["ANTHROPIC_API_KEY"]
    return {"HTTPS_PROXY": harness.model.url, "NO_PROXY": "127.0.0.1"}


async def test_a_guest_is_rejected_under_a_subscription_login_and_the_owner_is_notified(
    harness, login_environment
):
    ana = await harness.start_bridge(**login_environment)
    await ana.send_and_wait("hello")
    assert EMAIL in harness.model.last_request.text, "the owner's session receives the address"
    ben = await harness.pair_user(2002, role="member")
    assert "not set up to answer here" in (await ben.send_and_wait("from the guest")).text
    await ana.wait_for_text("turnbridge login --token")
    assert "from the guest" not in harness.model.last_request.text
    assert "turnbridge login --token" in (await harness.run_cli("doctor")).stdout


async def test_a_token_or_api_key_serves_guests_without_the_email_address(
    harness, login_environment
):
    ana = await harness.start_bridge(**login_environment, CLAUDE_CODE_OAUTH_TOKEN="dummy-token")
    ben = await harness.pair_user(2002, role="member")
    await ben.send_and_wait("first")
    harness.model.add_script(
        "write", ToolCall("Write", file_path="note.txt", content="x"), "Wrote."
    )
    ben.send_message("write")
    ana.tap_button(await ana.wait_for_card(), "Approve")
    await ben.wait_for_text("Wrote.")
    assert "echo: first" in harness.model.last_request.text, "a new process resumed the session"

    del harness.environment["CLAUDE_CODE_OAUTH_TOKEN"]
    await harness.restart_bridge(ANTHROPIC_API_KEY="dummy-key")
    await ben.send_and_wait("/new")
    assert (await ben.send_and_wait("second")).text == "echo: second"
    assert harness.model.last_request.headers["x-api-key"] == "dummy-key"
    assert not [request for request in harness.model.requests if EMAIL in request.text]
