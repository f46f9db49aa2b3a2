"""Slack-specific behavior: `!` commands, threads, envelopes, markup and files."""

import json
import re
import sqlite3
import time
from pathlib import Path

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.contract import (
    Attachment,
    Button,
    FileTooLargeError,
    Outgoing,
    RejectedError,
    TransientError,
)
from adapters.slack import blocks, inbound, socket
from adapters.slack.channel import Slack as SlackChannel
from bridge.core import outbound, pairing
from config import loading
from config.address import Address
from config.errors import SettingsError
from stores import key_values, projects
from tests.fakes.model import Pause
from tests.fakes.server import wait_until
from tests.fakes.slack import (
    BOT_USER_ID,
    SLASH_COMMANDS,
    FakeSlack,
    Rejected,
    SlackChat,
    make_rate_limit_error,
    walk_nodes,
)

ANA_ADDRESS = Address("slack", "DANA")


@pytest.fixture
async def slack(monkeypatch):
    monkeypatch.setattr(socket, "PING_INTERVAL_SECONDS", 0.5)
    async with FakeSlack().run_server() as slack:
        yield slack


def create_channel(slack, **overrides):
    variables = slack.environment | overrides
    return SlackChannel(
        loading.validate_layer({k.lower(): v for k, v in variables.items()}, "test")
    )


async def test_pairing_commands_threads_and_channels(harness, slack):
    await harness.start_bridge(TELEGRAM_BOT_TOKEN="", ALLOWED_CHAT_IDS="", **slack.environment)
    ana, ben, eve = SlackChat(slack, "Ana"), SlackChat(slack, "Ben"), SlackChat(slack, "Eve")
    for text in ("hello", "!help", "/turnbridge status", "/login 000000"):
        eve.send_message(text)
    SlackChat(slack, "Ana", "DWITHCARL").send_message(f"/login {pairing.issue_code(harness.db)}")
    assert "!help" in str((await ana.wait_for_text("You're paired")).blocks)
    ben.send_message(f"!login {pairing.issue_code(harness.db, 'ben', 'member')}")
    await ben.wait_for_text("You are a member")
    ana.send_message("/turnbridge status")
    await ana.wait_for_text("Idle")

    harness.model.add_script("fruit", "1. Apples\n2. Pears")
    ana.send_message("list some fruit")
    thread = SlackChat(slack, "Ana", thread=(await ana.wait_for_text("Pears")).ts)
    ana.send_message("!mode careful")
    await ana.wait_for_text("Mode: careful")
    thread.send_message("!status")
    await thread.wait_for_text("Mode: careful")  # a thread inherits its chat's settings
    thread.send_message("order the second")
    await thread.wait_for_text("echo: order the second")
    assert (
        "2. Pears" in harness.model.last_request.prompt
        and "list some" not in harness.model.last_request.text
    )
    (directory := harness.directory / "shop").mkdir()
    thread.send_message(f"!project_add {directory}")
    card = await thread.wait_for_text(str(directory))
    eve.tap_button(card, "Trust and add")
    approve = card.buttons["Trust and add"]
    thread.send_callback(card, approve)
    await wait_until(lambda: re.match("✅ .*by Ana", card.text), 5, lambda: card.text)
    thread.send_callback(card, approve)
    [ephemeral] = await wait_until(lambda: slack.get_calls("chat.postEphemeral"))
    assert "already approved" in str(ephemeral) and ephemeral["thread_ts"] == thread.thread

    team = SlackChat(slack, "Ana", "CTEAM")
    team.send_message(f"<@{BOT_USER_ID}> anyone?")
    team.send_message("!forum_setup private")
    await team.wait_for_text("only on Telegram")
    team.send_message("!group")
    await team.wait_for_text("I'm on here")
    team.send_message("among ourselves")
    team.send_message(f"<@{BOT_USER_ID}> tell <!channel> and <@UBEN>")
    reply_thread = SlackChat(
        slack, "Ben", "CTEAM", (await team.wait_for_text("echo: tell @channel and @UBEN")).ts
    )
    reply_thread.send_message("a reply needs no mention")
    await reply_thread.wait_for_text("echo: a reply needs no mention")
    assert len(team.messages) == 3
    SlackChat(slack, "Eve", "CTEAM").send_message("UNPAIRED text", ts="1.000001")
    unpaired_thread = SlackChat(slack, "Ana", "CTEAM", "1.000001")
    unpaired_thread.send_message(f"<@{BOT_USER_ID}> and this?")
    await unpaired_thread.wait_for_text("echo: and this?")
    assert "its sender is not paired" in harness.model.last_request.prompt
    assert "UNPAIRED" not in "\n".join(harness.db.connection.iterdump())
    await wait_until(lambda: not slack.unacknowledged)
    assert not eve.messages


async def start_paired_chat(harness, slack):
    await harness.start_bridge(TELEGRAM_BOT_TOKEN="", ALLOWED_CHAT_IDS="", **slack.environment)
    ana = SlackChat(slack, "Ana")
    ana.send_message(f"!login {pairing.issue_code(harness.db)}")
    await ana.wait_for_text("You're paired")
    return ana


@pytest.mark.parametrize("rejection_count", [1, 2])
async def test_rejected_blocks_are_sent_as_plain_text(slack, rejection_count):
    channel, padding = create_channel(slack), "x" * 3500
    text = f"**Run** `2*3*4 <!here> &amp;`, see [docs](https://a.example) {padding}"
    [part] = channel.render_parts(Outgoing(text, [[Button("Stop", "/stop")]]))
    expected = f"Run 2*3*4 <!here> &amp;, see docs (https://a.example) {padding}"
    expected_buttons = {"Stop": "/stop"} if rejection_count == 1 else {}
    expected += "" if expected_buttons else "\nStop: !stop"
    errors = [Rejected("msg_blocks_too_long"), Rejected("invalid_blocks")][:rejection_count]
    message = None
    for method in ("chat.postMessage", "chat.update"):
        slack.faults[method] = list(errors)
        message = await channel.send_part(ANA_ADDRESS, part, message)
        [sent] = slack.sent
        assert (sent.ts, sent.text, sent.buttons) == (message, expected, expected_buttons)


async def test_a_card_without_blocks_is_decided_by_its_command(harness, slack):
    ana = await start_paired_chat(harness, slack)
    slack.rejects_blocks = True
    (directory := harness.directory / "shop").mkdir()
    ana.send_message(f"!project_add {directory}")
    card = await ana.wait_for_text("Trust and add")
    ana.send_message(re.search(r"^Trust and add: (!decide .*)", card.text, re.M)[1])
    await wait_until(lambda: projects.list_projects(harness.db), explain=lambda: slack.sent)


async def bind_private_channel(harness, slack):
    """Bind the channel GTEAM, and return the id of a thread in it."""
    await start_paired_chat(harness, slack)
    team = SlackChat(slack, "Ana", "GTEAM")
    team.send_message("!group private")
    return (await team.wait_for_text("I'm on here")).ts


async def push_id_change(slack):
    event = {"type": "channel_id_changed", "old_channel_id": "GTEAM", "new_channel_id": "CTEAM"}
    slack.push_envelope("events_api", event=event)
    await wait_until(lambda: not slack.unacknowledged)


async def test_a_running_turn_and_its_session_follow_a_new_channel_id(harness, slack):
    thread_id = await bind_private_channel(harness, slack)
    old_thread, new_thread = (SlackChat(slack, "Ana", id, thread_id) for id in ("GTEAM", "CTEAM"))
    harness.model.add_script("build it", [pause := Pause(), "Built."])
    old_thread.send_message("build it")
    await wait_until(lambda: pause.reached)
    slack.removed_channels.add("GTEAM")
    await push_id_change(slack)
    pause.release_waiters()
    await new_thread.wait_for_text("Built.")
    await harness.restart_bridge()
    new_thread.send_message("what next")
    await new_thread.wait_for_text("echo: what next")
    assert "build it" in harness.model.last_request.text


async def test_replies_to_the_old_channel_id_follow_the_new_one(harness, slack, logs):
    thread_id = await bind_private_channel(harness, slack)
    old_address = Address("slack", "GTEAM", thread_id)
    new_thread = SlackChat(slack, "Ana", "CTEAM", thread_id)
    slack.removed_channels.add("GTEAM")
    outbound.enqueue_message(harness.bridge.db, old_address, "Before the event.")
    await wait_until(lambda: "channel_not_found" in str(logs))
    await push_id_change(slack)
    await new_thread.wait_for_text("Before the event.")
    outbound.enqueue_message(harness.bridge.db, old_address, "After the event.")
    await new_thread.wait_for_text("After the event.")


async def test_the_owner_is_notified_after_ten_minutes_offline(harness, slack):
    ana = await start_paired_chat(harness, slack)
    await harness.stop_bridge()
    key_values.set_value(harness.db, "heard:slack", time.time() - 600)
    await harness.start_bridge()
    assert "send it again" in (await ana.wait_for_text("I was away for 10 min")).text


def build_text(text, *styles):
    return {"type": "text", "text": text, "style": dict.fromkeys(styles, True)}


def build_container(kind, *elements, **fields):
    return {"type": f"rich_text_{kind}", "elements": list(elements), **fields}


def build_rich_text(*containers):
    return {"type": "rich_text", "elements": list(containers)}


def parse_message(text, **fields):
    event = {"type": "message", "channel": "C1", "user": "UANA", "ts": "1.0", "text": text}
    return inbound.parse_envelope("events_api", {"event": event | fields}, BOT_USER_ID)


def test_formatting_becomes_markdown():
    item = build_container("section", build_text("item"))
    rich_text = build_rich_text(
        build_container(
            "section",
            {"type": "user", "user_id": BOT_USER_ID},
            *(build_text(" Deploy to "), build_text("prod ", "strike"), build_text("staging, ")),
            *(build_text("run ", "bold"), build_text("`a` <b>", "bold", "code")),
            *(build_text(" 2*3*4 in "), {"type": "link", "url": "http://a.py", "text": "a.py"}),
            *(build_text("\none\ntwo", "italic"), {"type": "channel", "channel_id": "C1"}),
            {"type": "link", "url": "https://a.example", "text": "docs"},
            {"type": "emoji", "name": "+1", "unicode": "1f44d"},
        ),
        build_container("list", item, item, style="ordered", offset=2),
        build_container("list", item, style="bullet", indent=1),
        build_container("quote", build_text("first\nsecond")),
        build_container("preformatted", build_text("```\n  ls")),
    )
    strikethrough = build_rich_text(build_container("section", build_text("old", "strike")))
    share = {
        "is_share": True,
        "text": "~old~",
        "message_blocks": [{"message": {"blocks": [strikethrough]}}],
    }
    rows = [
        [{"type": "raw_text", "text": "a|b"}, None],
        [strikethrough, {"type": "raw_number", "value": 0}],
    ]
    attachments = [share, {"blocks": [{"type": "table", "rows": rows}]}]
    incoming = parse_message(
        f"<@{BOT_USER_ID}> … <#C1|general>", blocks=[rich_text], attachments=attachments
    )
    assert incoming.text == (
        "Deploy to ~~prod~~ staging, **run `` `a` <b> ``** 2*3*4 in a.py\n"
        "*one*\n*two*#general[docs](https://a.example)👍\n"
        "3. item\n4. item\n    - item\n> first\n> second\n\n````\n```\n  ls\n````"
    )
    assert [(quote.label, quote.text) for quote in incoming.quotes] == [
        ("forwarded message", "~~old~~"),
        ("pasted table", "| a\\|b |  |\n| --- | --- |\n| ~~old~~ | 0 |"),
    ]

    unknown = build_rich_text(build_container("section", {"type": "novelty"}))
    assert parse_message("every word", blocks=[unknown]).text == "every word"


class FakeIntake:
    def __init__(self):
        self.received, self.failures_left = [], 0

    def receive_message(self, incoming):
        if self.failures_left:
            self.failures_left -= 1
            raise sqlite3.OperationalError("database is locked")
        self.received.append(incoming)
        return ""

    async def flush_messages(self):
        pass

    def record_heartbeat(self, channel):
        pass


async def test_an_envelope_is_acknowledged_once_stored_and_the_socket_reconnects(slack, logs):
    intake, ana = FakeIntake(), SlackChat(slack, "Ana")
    intake.failures_left, slack.faults["apps.connections.open"] = 1, [502]
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(create_channel(slack).receive_messages, intake)
        first = ana.send_message("first")
        slack.push_envelope("events_api", event={"type": "message"})
        slack.push_envelope("interactive", type="view_submission")
        ana.send_message("has joined", subtype="channel_join")
        ana.send_message("second", subtype="me_message")
        await wait_until(lambda: intake.received and len(slack.unacknowledged) == 1)
        assert [e["payload"]["event"] for e in slack.unacknowledged.values()] == [first]

        await slack.socket.send_json({"type": "disconnect", "reason": "refresh_requested"})
        await wait_until(lambda: slack.connection_count >= 2 and not slack.unacknowledged)
        await slack.socket.close()
        change = {"subtype": "message_changed", "message": first | {"text": "first, edited"}}
        slack.push_envelope("events_api", event={"type": "message", "channel": "DANA", **change})
        await wait_until(lambda: len(intake.received) == 3)
        tasks.cancel_scope.cancel()
    _, original, edit = intake.received
    assert (edit.ref, edit.text, edit.edited) == (original.ref, "first, edited", True)
    assert "keep trying" in logs[0]["event"]


@pytest.mark.parametrize("token", ["SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"])
async def test_an_invalid_or_missing_token_is_named_in_the_error(slack, token):
    with pytest.RaisesGroup(pytest.RaisesExc(SettingsError, match=f"not accept {token}")):
        await create_channel(slack, **{token: "wrong"}).receive_messages(FakeIntake())
    with pytest.raises(SettingsError, match="needs both"):
        create_channel(slack, **{token: None})


async def test_api_errors_map_to_contract_exceptions(slack, tmp_path):
    channel = create_channel(slack)
    [part] = channel.render_parts(Outgoing("hello"))
    errors = ("internal_error", "rate_limited", "message_limit_exceeded", "not_in_channel")
    faults = [
        make_rate_limit_error(7),
        502,
        *map(Rejected, errors),
        Rejected("messages_tab_disabled"),
    ]
    slack.faults["chat.postMessage"] = [*faults, Rejected("restricted_action")]
    for expected_delay in (7, None, None, None, None, 3600, 3600):
        with pytest.raises(TransientError) as raised:
            await channel.send_part(ANA_ADDRESS, part)
        assert raised.value.retry_after_seconds == expected_delay
    assert await channel.send_live_update(ANA_ADDRESS, Outgoing("working"), None) is None
    with pytest.raises(RejectedError, match="restricted_action"):
        await channel.send_part(ANA_ADDRESS, part)

    slack.locked_threads.add("1.0")
    await channel.send_part(Address("slack", "DANA", "1.0"), part)
    assert [(sent.thread, sent.text) for sent in slack.sent] == [(None, "hello")]
    (tmp_path / "file").write_text("words")
    slack.faults["files.getUploadURLExternal"] = [Rejected("missing_scope")]
    # A permanent error: retrying would block the chat's outbox queue.
    with pytest.raises(RejectedError, match="lacks the scope files:write"):
        await channel.send_part(ANA_ADDRESS, {"file": str(tmp_path / "file"), "name": "file"})


async def test_a_file_is_downloaded_only_from_slack(slack, tmp_path):
    channel, file = create_channel(slack), slack.add_file("../clip.m4a", b"sound", "audio/mp4")
    event = SlackChat(slack, "Ana").send_message("", files=[file | {"subtype": "slack_audio"}])
    [attachment] = inbound.parse_envelope("events_api", {"event": event}, BOT_USER_ID).attachments
    assert attachment == Attachment("voice", file["id"], "../clip.m4a", 5, "audio/mp4")
    await channel.download_attachment(attachment, tmp_path / "got")
    assert (tmp_path / "got").read_bytes() == b"sound"
    async with FakeSlack().run_server() as other_server:
        file["url_private"] = f"{other_server.url}/api/auth.test"
        with pytest.raises(RejectedError, match="outside Slack"):
            await channel.download_attachment(attachment, tmp_path / "got")
        assert not other_server.calls
    file["size"] = 31_000_000
    with pytest.raises(FileTooLargeError, match="31 MB"):
        await channel.download_attachment(attachment, tmp_path / "got")


async def test_markup_is_preserved_without_mentions_or_unfurling(slack):
    channel = create_channel(slack)
    text = "<!here> <@UANA> @channel **bold** https://a.example/x. [b](https://b.example)\n> `q`"
    [part] = channel.render_parts(Outgoing(text, [[Button("<!here>" * 20, "/stop")]] * 60))
    message = await channel.send_part(ANA_ADDRESS, part)
    [sent] = slack.sent
    leaves = list(walk_nodes(sent.blocks))
    assert sent.text.startswith("<!here> <@UANA> @channel bold")
    assert {"type": "text", "text": "bold", "style": {"bold": True}} in leaves
    assert [n["url"] for n in leaves if "url" in n] == ["https://a.example/x", "https://b.example"]
    await channel.send_part(ANA_ADDRESS, part, message)
    assert "b (https://b.example)" in sent.text
    links = " ".join(f"[{n}](https://a.example/{'x' * 1500}{n})" for n in range(10))
    for part in channel.render_parts(Outgoing(links)):
        await channel.send_part(ANA_ADDRESS, part)
    urls = [
        node["url"] for sent in slack.sent[1:] for node in walk_nodes(sent.blocks) if "url" in node
    ]
    assert urls == re.findall(r"\((.*?)\)", links)


@given(st.lists(st.sampled_from([*"*_`>|#\n []()<&😀a", "```", "http://a.b", "<!here>"])))
def test_any_markdown_renders_to_valid_blocks(pieces):
    for message in blocks.render_blocks("".join(pieces)):
        FakeSlack()._check_message({"text": blocks.build_preview(message), "blocks": message})
        FakeSlack()._check_message({"text": blocks.to_plain_text(message) or "…", "mrkdwn": False})


@pytest.mark.parametrize(
    ("mrkdwn", "expected"),
    [
        ("a &lt; b &amp;&amp; &amp;lt;", "a < b && &lt;"),
        ("open <http://setup.py|setup.py>", "open setup.py"),
        ("<https://a.example?b=1&amp;c=2>", "https://a.example?b=1&c=2"),
        ("<https://a.example|docs> in <#C1|general>", "[docs](https://a.example) in #general"),
        (f"<@{BOT_USER_ID}>: !new", "/new"),
        (" /status", "/status"),
        ("!important: read this!", "!important: read this!"),
        (f"<@{BOT_USER_ID}>", "/help"),
    ],
)
def test_mrkdwn_is_decoded_to_the_typed_text(mrkdwn, expected):
    assert parse_message(mrkdwn).text == expected


def test_the_manifest_has_the_commands_and_the_scopes_of_every_call():
    root = Path(inbound.__file__).parents[2]
    page = (root / "docs" / "slack.md").read_text()
    manifest = json.loads(re.search(r"```json\n(.*?)```", page, re.S)[1])
    assert tuple(c["command"] for c in manifest["features"]["slash_commands"]) == SLASH_COMMANDS
    scopes = {"chat": "chat:write", "users": "users:read", "reactions": "reactions:write"}
    scopes |= {"files_info": "files:read", "files_upload_v2": "files:write"}
    scopes |= {"conversations_open": "im:write", "conversations_replies": "im:history"}
    calls = re.findall(r"_web_client\.(\w+)\(", (root / "adapters/slack/channel.py").read_text())
    assert "chat_postMessage" in calls, "the pattern must match the channel's Web API calls"
    required_scopes = {scopes.get(call) or scopes[call.partition("_")[0]] for call in calls}
    assert "channel_id_changed" in manifest["settings"]["event_subscriptions"]["bot_events"]
    assert required_scopes <= set(manifest["oauth_config"]["scopes"]["bot"])
