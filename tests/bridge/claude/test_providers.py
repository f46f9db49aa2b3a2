"""Provider profiles: each endpoint receives only its own API key."""

import json

import psutil
import pytest

from bridge.features.terminal import attach
from config.errors import UserError
from tests.bridge.features.wakes.test_wakes import get_job, run_job
from tests.fakes.model import ErrorResponse, FakeModel, ToolCall, make_bash_call
from tests.fakes.server import wait_until
from tests.harness import API_KEY

GATEWAY_KEY = "the-gateways-own-key"


@pytest.fixture
async def provider():
    async with FakeModel().run_server() as model:
        yield model


def configure_providers(harness, provider):
    harness.home.config_file.write_text(
        f'[providers.gateway]\nurl = "{provider.url}"\nmodel = "big"\napi_key = "{GATEWAY_KEY}"\n'
        f'[providers.local]\nurl = "{provider.url}"\nmodel = "small"\n'
        '[chats."1001"]\nmodel = "gateway"\n'
        '[chats."1001:7"]\nmodel = "local"\nmode = "chat"\n'
        '[chats."1001:8"]\nmodel = "sonnet"\n'
    )


async def test_a_provider_receives_only_its_own_key_and_model_despite_claude_settings(
    harness, provider
):
    configure_providers(harness, provider)
    routing = {
        "ANTHROPIC_BASE_URL": harness.model.url,
        "ANTHROPIC_AUTH_TOKEN": "MINE-token",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Mine: MINE-header",
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": "claude-haiku-4-5",
        "CLAUDE_CODE_SUBAGENT_MODEL": "claude-haiku-4-5",
        "CLAUDE_CODE_USE_FOUNDRY": "1",
        "ANTHROPIC_FOUNDRY_BASE_URL": harness.model.url,
        "ANTHROPIC_FOUNDRY_API_KEY": "MINE-foundry",
    }
    login = {"accessToken": "MINE-login", "expiresAt": 9e12, "scopes": ["user:inference"]}
    claude_directory = harness.user_home / ".claude"
    (claude_directory / ".credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    account = {"primaryApiKey": "MINE-console", "oauthAccount": {"emailAddress": "MINE@a.invalid"}}
    (harness.user_home / ".claude.json").write_text(json.dumps(account))
    for directory in (claude_directory, harness.project / ".claude"):
        directory.mkdir(exist_ok=True)
        settings = {"apiKeyHelper": "echo MINE-helper", "model": "opus"}
        settings["env"] = routing | {"HTTP_PROXY": harness.model.url, "NO_PROXY": ""}
        (directory / "settings.json").write_text(json.dumps(settings))
    # The proxy keeps any request that the login triggers on loopback.
    ana = await harness.start_bridge(
        CLAUDE_CODE_OAUTH_TOKEN="MINE-oauth-token",
        HTTPS_PROXY=harness.model.url,
        NO_PROXY="127.0.0.1",
        **routing,
    )

    agent = {"description": "Help", "prompt": "a small task", "run_in_background": False}
    provider.add_script(
        "go", ToolCall("Agent", model="opus", **agent), make_bash_call("env"), "All done."
    )
    card = await ana.wait_for_card("go")
    await harness.wait_until_awaiting_approval()
    command_lines = [child.cmdline() for child in psutil.Process().children(recursive=True)]
    assert "--model" in str(command_lines) and GATEWAY_KEY not in str(command_lines)
    assert (await ana.decide_card(card, "Approve")).text == "All done."
    assert any("a small task" in request.prompts[0] for request in provider.requests)
    assert "ANTHROPIC_DEFAULT_HAIKU_MODEL=big" in provider.last_request.tool_results[-1]
    models_and_keys = {(r.body["model"], r.headers["Authorization"]) for r in provider.requests}
    assert models_and_keys == {("big", f"Bearer {GATEWAY_KEY}")}

    assert (await harness.create_chat(1001, topic=7).send_and_wait("hello")).text == "echo: hello"
    assert (provider.last_request.body["model"], provider.last_request.tools) == ("small", set())
    assert GATEWAY_KEY not in str(provider.last_request.headers)
    request_dump = str([(request.headers, request.body) for request in provider.requests])
    assert "MINE" not in request_dump and API_KEY not in request_dump
    assert not harness.model.requests


async def test_anthropic_receives_its_own_key(harness, provider):
    configure_providers(harness, provider)
    await harness.start_bridge()
    await harness.create_chat(1001, topic=8).send_and_wait("hello")
    assert harness.model.last_request.headers["x-api-key"] == API_KEY
    assert GATEWAY_KEY not in str(harness.model.last_request.headers)


async def test_a_removed_providers_session_is_not_sent_to_anthropic(harness, provider):
    harness.home.config_file.write_text(f'[providers.mine]\nurl = "{provider.url}"\nmodel = "m"\n')
    ana = await harness.start_bridge()
    await ana.send_and_wait("/model mine")
    await ana.send_and_wait("for my own model only")
    topic = harness.create_chat(1001, topic=7)
    await topic.send_and_wait("/model default")
    await harness.wait_until_idle()
    assert "stays with the provider mine" in (await topic.send_and_wait("/sessions 1")).text
    await harness.wait_until_idle()
    harness.home.config_file.write_text("")
    await harness.restart_bridge()
    assert "no longer in the settings" in (await topic.send_and_wait("and this")).text
    await harness.wait_until_idle()
    with pytest.raises(UserError, match="no longer in the settings"):
        await attach.open_session(
            harness.db, harness.bridge.settings, attach.select_conversation(harness.db, None)
        )
    assert not harness.model.requests


async def test_neither_a_briefing_nor_an_error_sends_a_providers_conversation_to_anthropic(
    harness, provider
):
    harness.home.config_file.write_text(
        f'[providers.local]\nurl = "{provider.url}"\nmodel = "small"\n'
        '[chats."1001:7"]\nmodel = "local"\n'
    )
    ana = await harness.start_bridge()
    await ana.send_and_wait("for the default service")
    topic = harness.create_chat(1001, topic=7)
    await topic.send_and_wait("for the local model")
    await wait_until(lambda: get_job(harness, "briefing"))
    await run_job(harness, "briefing")
    assert "for the default service" in harness.model.last_request.prompt
    assert "morning briefing" in harness.model.last_request.prompt

    provider.forced_error = ErrorResponse(401, "authentication_error", "Unknown key")
    reply = await topic.send_and_wait("for the local model, again")
    assert "The provider local refuses its key" in reply.text
    assert not any("for the local model" in request.text for request in harness.model.requests)
