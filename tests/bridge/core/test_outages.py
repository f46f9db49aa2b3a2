"""Outages of the model API, Telegram and the disk, and system suspend."""

import socket
import time

import anyio
import pytest

from adapters.telegram import polling
from bridge.core import dispatcher, outage_retry, watchdog
from bridge.core.outbound import enqueue_message
from bridge.operations import maintenance_jobs, retention
from config.address import Address
from stores import conversations, inbox, key_values
from tests.fakes import telegram as faults
from tests.fakes.model import ErrorResponse, Pause, make_bash_call
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN, Rejected, make_rate_limit_error

OWNER = Address.parse("1001")
NO_CREDIT = ErrorResponse(400, "invalid_request_error", "Your credit balance is too low to go on.")


async def test_an_outage_is_reported_once_and_its_prompts_are_retried(harness, ana, monkeypatch):
    monkeypatch.setattr(outage_retry, "MIN_RETRY_DELAY_SECONDS", 0.2)
    harness.model.add_script("was cut off", "The answer.")
    for refusal, expected in (
        (NO_CREDIT, "credit is used up"),
        (ErrorResponse(529, "overloaded_error", "Overloaded"), "overloaded"),
        (ErrorResponse(401, "authentication_error", "expired"), "turnbridge login"),
    ):
        harness.model.requests.clear()
        harness.model.forced_error = refusal
        ana.send_message(question := f"my question during a {refusal.status}")
        ana.send_message("my other question")
        notice = (await ana.wait_for_message()).text
        assert expected in notice
        assert "2 waiting messages" in notice
        assert len(harness.model.requests) <= 3, "the notice precedes Claude Code's ten retries"
        await wait_until(lambda: "was cut off" in harness.model.last_request.prompt)
        harness.model.forced_error = None
        assert (await ana.wait_for_message()).text == "The answer."
        assert harness.model.last_request.text.count(question) == 1
        assert (await ana.wait_for_message()).text == "echo: my other question"


async def test_a_usage_limit_reports_its_reset_time_and_persists_across_a_restart(harness):
    del harness.environment["ANTHROPIC_API_KEY"]
    ana = await harness.start_bridge(CLAUDE_CODE_OAUTH_TOKEN="dummy-token")
    reset_time = int(time.time()) + 120
    limit = {"status": "rejected", "representative-claim": "five_hour", "reset": str(reset_time)}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    harness.model.forced_error = ErrorResponse(429, "rate_limit_error", "limit", headers)
    notice = (await ana.send_and_wait("hello")).text
    assert (
        f"{time.strftime('%H:%M', time.gmtime(reset_time))}. I'll run your message then" in notice
    )
    harness.model.forced_error = None
    await harness.restart_bridge()
    [deferred] = inbox.list_all_unfinished_prompts(harness.db)
    assert (deferred.not_before, len(harness.model.requests)) == (reset_time + 1, 1)
    await ana.send_and_wait("I bought more")
    assert "hello" in harness.model.last_request.text


async def test_deferred_prompts_can_be_stopped_need_confirmation_when_stale_and_get_a_notice(
    harness, ana, monkeypatch
):
    harness.model.forced_error = ErrorResponse(
        429, "rate_limit_error", "slow down", {"retry-after": "40"}
    )
    assert "rate limit" in (await ana.send_and_wait("dropped")).text
    assert (await ana.send_and_wait("/stop")).text == "Stopped."
    assert not inbox.list_all_unfinished_prompts(harness.db)
    harness.model.forced_error = NO_CREDIT
    await ana.send_and_wait("from long ago")
    backdate_sql = "UPDATE inbox SET not_before = 0, outage_since = outage_since - 7 * 3600"
    harness.db.execute_write(backdate_sql)
    assert "credit is used up" in (await ana.decide_card(await ana.wait_for_card(), "Run it")).text
    harness.model.forced_error, request_count = None, len(harness.model.requests)
    harness.db.execute_write(backdate_sql)
    card = await ana.wait_for_card()
    assert "waited 7 hours: from long ago" in card.text
    assert len(harness.model.requests) == request_count
    await ana.decide_card(card, "Run it")
    assert "from long ago" in harness.model.last_request.text

    monkeypatch.setattr(dispatcher, "QUEUE_NOTICE_DELAY_SECONDS", 0.5)
    harness.model.forced_error = NO_CREDIT
    await ana.send_and_wait("first")
    ana.send_message("anyone there?")
    await ana.wait_for_text("This waits until Claude is back")
    [deferred] = conversations.list_recent_conversations(harness.db, 1)
    conversations.switch_project(
        harness.db, deferred.address, deferred.session_scope, deferred.owner, harness.user_home
    )
    assert "credit is used up" in (await ana.send_and_wait("in another project")).text


async def test_a_network_error_defers_the_prompt(harness):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        ana = await harness.start_bridge(
            ANTHROPIC_BASE_URL=f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        )
        assert "can't reach Claude's service" in (await ana.send_and_wait("hello")).text
    assert [prompt.text for prompt in inbox.list_all_unfinished_prompts(harness.db)] == ["hello"]


async def test_a_turn_resumes_after_system_suspend(harness, monkeypatch):
    monkeypatch.setattr(outage_retry, "MIN_RETRY_DELAY_SECONDS", 0.1)
    monkeypatch.setattr(maintenance_jobs, "SLEEP_INHIBIT_DELAY_SECONDS", 0.05)
    inhibitor_marker = harness.directory / "awake"
    monkeypatch.setattr(
        maintenance_jobs,
        "SLEEP_INHIBITOR_COMMANDS",
        [("sh", "-c", f"touch {inhibitor_marker}; cat; rm {inhibitor_marker}")],
    )
    ana = await harness.start_bridge(TURNBRIDGE_TURN_TIMEOUT="2")
    harness.model.add_script("think", [stalled_response := Pause()])
    harness.model.add_script("was cut off", "Here it is.")
    ana.send_message("think")
    await wait_until(lambda: stalled_response.reached and inhibitor_marker.exists())

    class AdvancedClock:
        time = staticmethod(lambda: time.time() + 3 * watchdog.MAX_TURN_SECONDS)

    monkeypatch.setattr(watchdog, "time", AdvancedClock)
    await ana.wait_for_text("Here it is.")
    assert not any("I ended the turn" in text for text in ana.texts)
    await wait_until(lambda: not inhibitor_marker.exists())


async def test_every_part_arrives_once_and_in_order_through_faults(harness, ana):
    parts = [f"{number}" * 4000 for number in range(3)]
    injected_faults = [None, make_rate_limit_error(1), faults.BAD_GATEWAY, None, faults.DROP_BEFORE]
    harness.telegram.inject_faults("sendMessage", *injected_faults)
    enqueue_message(harness.db, OWNER, "\n\n".join(parts))
    await ana.wait_for_text(parts[2])
    assert [text.strip() for text in ana.texts] == parts
    send_times = [call.at for call in harness.telegram.calls if call.method == "sendMessage"]
    assert send_times[2] - send_times[1] >= 1, "the retry waits for retry_after"


async def test_an_answer_is_delivered_after_an_outage_and_a_restart_without_a_second_turn(
    harness, ana
):
    harness.telegram.fault = lambda method, _: (
        faults.BAD_GATEWAY if method == "sendMessage" else None
    )
    ana.send_message("hello")
    await wait_until(lambda: harness.telegram.get_calls("sendMessage"))
    await harness.stop_bridge()
    harness.telegram.fault = lambda *_: None
    await harness.start_bridge()
    assert (await ana.wait_for_message()).text == "echo: hello"
    assert len(harness.model.requests) == 1


async def test_a_graceful_shutdown_does_not_duplicate_an_in_flight_message(harness, ana):
    harness.telegram.latency = 0.6
    enqueue_message(harness.db, OWNER, "first")
    await ana.wait_for_text("first")  # Telegram has received it, but has not responded yet
    await harness.restart_bridge()
    harness.telegram.latency = 0
    enqueue_message(harness.db, OWNER, "second")
    await ana.wait_for_text("second")
    assert ana.texts == ["first", "second"]


async def test_polling_recovers_from_each_fault_and_logs_it(harness, monkeypatch, logs):
    monkeypatch.setattr(polling, "POLL_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(polling, "TIMEOUT_MARGIN_SECONDS", 0.5)
    monkeypatch.setattr(polling, "compute_backoff_seconds", lambda _: 0.01)
    harness.telegram.webhook = "https://elsewhere.example.invalid/hook"
    conflict = Rejected("Conflict: terminated by other getUpdates request", 409)
    harness.telegram.inject_faults(
        "getUpdates", conflict, faults.BAD_GATEWAY, faults.HANG, faults.DROP_AFTER
    )
    harness.telegram.push_update(message={"nonsense": True, "from": 7})
    harness.telegram.push_update(unheard_of={})
    harness.owner.send_message("/stop", novelty={"type": "unknown"})
    await harness.start_bridge()
    assert (await harness.owner.wait_for_message()).text == "Nothing is running."
    log_text = " ".join(entry["event"] for entry in logs)
    assert "Another program is polling" in log_text
    assert "had a webhook" in log_text
    assert TOKEN not in log_text


async def test_a_blocked_chat_delays_no_other_chat_and_receives_its_messages_later(harness):
    ana = await harness.start_bridge(CLAUDE_BIN="/missing")  # each turn ends with that error
    ben = await harness.pair_user(2002)
    harness.telegram.blocked.add(ana.id)
    enqueue_message(harness.db, OWNER, "for Ana")
    await wait_until(lambda: "for Ana" in str(harness.telegram.get_calls("sendMessage")))
    enqueue_message(harness.db, Address.parse("2002"), "for Ben")
    await ben.wait_for_text("for Ben")
    harness.telegram.blocked.clear()
    ana.send_message("hello")
    assert (await ana.wait_for_message()).text == "for Ana"
    assert "CLAUDE_BIN" in (await ana.wait_for_message()).text


async def test_a_deleted_topic_and_a_group_migration_lose_no_message(harness, ana):
    group, topic = (
        harness.create_chat(ana.id, "Ana", -5),
        harness.create_chat(ana.id, "Ana", -5, topic=9),
    )
    await group.send_and_wait("/group private")
    harness.telegram.deleted_topics.add(9)
    topic.send_message("in a topic")
    await group.wait_for_text("echo: in a topic")
    assert group.messages[-1].fields["reply_parameters"]["allow_sending_without_reply"]

    supergroup = harness.create_chat(ana.id, "Ana", -1005)
    harness.model.add_script("before the move", [pause := Pause(), "Moved."])
    group.send_message("before the move")
    await wait_until(lambda: pause.reached)
    harness.telegram.migrated[-5] = -1005
    pause.release_waiters()
    await supergroup.wait_for_text("Moved.")
    await supergroup.send_and_wait("after")
    assert "before the move" in harness.model.last_request.text


async def test_telegram_is_reached_through_a_proxy(harness):
    tunnels = []

    async def forward_bytes(source, target):
        try:
            async for chunk in source:
                await target.send(chunk)
        except anyio.BrokenResourceError, anyio.ClosedResourceError:
            return

    async def open_tunnel(client):
        tunnels.append((await client.receive()).split()[1].decode())
        port = int(harness.telegram.url.rpartition(":")[2])
        async with client, await anyio.connect_tcp("127.0.0.1", port) as server:
            await client.send(b"HTTP/1.1 200 OK\r\n\r\n")
            async with anyio.create_task_group() as task_group:
                task_group.start_soon(forward_bytes, client, server)
                task_group.start_soon(forward_bytes, server, client)

    proxy = await anyio.create_tcp_listener(local_host="127.0.0.1")
    harness.tasks.start_soon(proxy.serve, open_tunnel)
    port = proxy.extra(anyio.abc.SocketAttribute.local_port)
    ana = await harness.start_bridge(TELEGRAM_PROXY=f"http://127.0.0.1:{port}")
    assert (await ana.send_and_wait("/stop")).text == "Nothing is running."
    assert set(tunnels) == {harness.telegram.url.removeprefix("http://")}


async def test_downtime_of_more_than_a_day_is_reported_to_the_owner(harness):
    key_values.set_value(harness.db, "heard:telegram", time.time() - 3 * 86400)
    ana = await harness.start_bridge()
    assert "I was away for 3 days" in (await ana.wait_for_message()).text


async def test_old_rows_and_downloads_are_deleted_and_unfinished_work_is_not(harness, ana):
    await ana.send_and_wait("old")
    harness.model.add_script("waiting", make_bash_call("touch x"))
    await ana.wait_for_card("waiting")
    await harness.stop_bridge()
    old_file = harness.home.get_downloads_directory(1) / "old.txt"
    old_file.parent.mkdir(parents=True, exist_ok=True)
    old_file.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retention, "RETENTION_DAYS", -1)
        await harness.start_bridge()
        await wait_until(lambda: not old_file.exists())
    assert harness.db.fetch_column("SELECT text FROM inbox") == ["waiting"]
    assert not harness.db.fetch_column("SELECT id FROM outbox")
