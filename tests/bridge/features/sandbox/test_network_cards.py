"""A new host's card: Once, Always and Deny, early and late, and across a stop or a restart.

The tests connect to the proxy themselves, while a turn of the real `claude` is paused.
"""

from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import product

import anyio
import pytest
from aiohttp import web

from bridge.features.sandbox.network import host_authorizer, registries
from bridge.features.sandbox.network.proxy import Proxy, open_proxy
from stores import audit, cards, conversations, grants, inbox
from tests.fakes.internet import FakeInternet
from tests.fakes.model import Pause
from tests.fakes.server import serve_app, wait_until

RETRY_TEXT = "Run the command that needed it again"


@pytest.fixture
async def internet(monkeypatch):
    async def handle_request(_request):
        return web.Response(text="site content")

    internet, app = FakeInternet(monkeypatch), web.Application()
    app.router.add_get("/", handle_request)
    async with serve_app(app) as url:
        for host in ("site.test", "index.test", "files.test"):
            internet.register_host(host, url)
        yield internet


@dataclass
class PausedTurn:
    proxy: Proxy
    pause: Pause

    async def send_request(self, host="site.test"):
        stream = await anyio.connect_tcp("127.0.0.1", self.proxy.http_port)
        await stream.send(f"GET http://{host}/ HTTP/1.0\r\n\r\n".encode())
        return stream

    async def fetch_page(self, host="site.test"):
        return await read_response(await self.send_request(host))


async def read_response(stream):
    async with stream:
        return b"".join([chunk async for chunk in stream]).decode()


@asynccontextmanager
async def start_turn(harness, chat, text="do the work"):
    """Yield a proxy for a turn that runs until its pause is released."""
    harness.model.add_script(text, [pause := Pause(), "Finished."])
    chat.send_message(text)
    await wait_until(lambda: pause.reached)
    async with open_proxy(harness.bridge, list(harness.bridge.turns)[-1]) as proxy:
        yield PausedTurn(proxy, pause)


async def finish_turn(harness, chat, turn):
    turn.pause.release_waiters()
    await chat.wait_for_text("Finished.")
    await harness.wait_until_idle()


async def abandon_request(harness, owner, turn, host="site.test"):
    """Raise a card, and close the connection as a client with a timeout does."""
    async with await turn.send_request(host):
        card = await owner.wait_for_card()
    await wait_until(lambda: not harness.bridge.awaited_cards)
    return card


def count_retries(harness):
    return sum(RETRY_TEXT in prompt for prompt in harness.model.last_request.prompts)


def list_network_events(harness):
    entries = audit.list_latest_entries(harness.db, -1)
    return [(each.event, each.input.get("host")) for each in entries if each.tool == "Network"]


async def test_a_decision_covers_one_host_or_all_registries(harness, ana, internet, monkeypatch):
    await check_once_and_deny_cover_a_host_until_the_next_turn(harness, ana, internet)
    await check_the_registries_share_one_card_and_one_grant(harness, ana, monkeypatch)


async def check_once_and_deny_cover_a_host_until_the_next_turn(harness, ana, internet):
    async with start_turn(harness, ana) as turn:
        stream = await turn.send_request("files.test")
        ana.tap_button(await ana.wait_for_card(), "Deny")
        assert "403 Forbidden" in await read_response(stream)
        assert "403 Forbidden" in await turn.fetch_page("files.test")
        (notice,) = turn.proxy.pop_notices()
        assert notice.startswith("The owner denied network access to files.test.")

        streams = [await turn.send_request() for _ in range(5)]
        card = await ana.wait_for_card()
        assert "asks for site.test" in card.text
        assert list(card.buttons) == ["Once", "Deny", "Always for this project"]
        assert "Waiting for a card" in (await ana.send_and_wait("/status")).text
        assert not internet.lookups
        ana.tap_button(card, "Once")
        for stream in streams:
            assert "site content" in await read_response(stream)
        assert not turn.proxy.pop_notices()
        await finish_turn(harness, ana, turn)
        assert "site content" in await turn.fetch_page()  # as a background command would
    assert not count_retries(harness) and not grants.list_active_grants(harness.db)
    assert list_network_events(harness) == [
        *((event, "files.test") for event in ("requested", "denied", "blocked")),
        *((event, "site.test") for event in ("requested", "approved", "ran")),
    ]
    async with start_turn(harness, ana, "work again") as turn:
        for host in ("site.test", "files.test"):
            await abandon_request(harness, ana, turn, host)
        await finish_turn(harness, ana, turn)
    assert set(internet.lookups) == {"site.test"}


async def check_the_registries_share_one_card_and_one_grant(harness, ana, monkeypatch):
    table = {"Python": ("index.test",), "Rust": ("files.test",)}
    monkeypatch.setattr(registries, "HOSTS_BY_ECOSYSTEM", table)
    for button, expected_labels in [("Once", []), ("Always", ["package registries"])]:
        async with start_turn(harness, ana) as turn:
            stream = await turn.send_request("index.test")
            card = await ana.wait_for_card()
            assert "index.test" in card.text and "registries of Python, Rust" in card.text
            ana.tap_button(card, button)
            assert "site content" in await read_response(stream)
            assert "site content" in await turn.fetch_page("files.test")
            await abandon_request(harness, ana, turn)
            await finish_turn(harness, ana, turn)
        assert [grant.label for grant in grants.list_active_grants(harness.db)] == expected_labels


async def test_always_covers_one_host_and_port_in_the_project_until_it_is_revoked(
    harness, ana, internet
):
    ben = await harness.pair_user(2002)
    async with start_turn(harness, ana) as turn, start_turn(harness, ben, "more work") as bens_turn:
        streams = [await turn.send_request(), await bens_turn.send_request()]
        await ben.wait_for_card()
        ana.tap_button(await ana.wait_for_card(), "Always")
        for stream in streams:
            assert "site content" in await read_response(stream)
        assert not cards.list_open_cards(harness.db)
        card = await abandon_request(harness, ana, turn, "site.test:8080")
        assert "asks for site.test:8080" in card.text
        listing = await ana.send_and_wait("/grants")
        assert f"1. site.test in {harness.project}, always" in listing.text
        ana.tap_button(listing, "Revoke 1")
        await wait_until(lambda: not grants.list_active_grants(harness.db))
        await abandon_request(harness, ana, turn)
    assert internet.lookups == ["site.test"] * 2


async def test_a_late_decision_reaches_claude_and_a_message_supersedes_an_open_card(
    harness, ana, internet
):
    async with start_turn(harness, ana) as turn:
        ana.tap_button(await abandon_request(harness, ana, turn, "files.test"), "Once")
        await wait_until(lambda: len(inbox.list_all_unfinished_prompts(harness.db)) == 2)
        assert "site content" in await turn.fetch_page("files.test")
        assert not turn.proxy.pop_notices()  # the client has retried, so Claude need not

        card = await abandon_request(harness, ana, turn)
        assert "site.test waits for the owner" in turn.proxy.pop_notices()[0]
        await finish_turn(harness, ana, turn)
        assert not count_retries(harness)
        harness.model.add_script(RETRY_TEXT, [retry_pause := Pause(), "Retried."])
        ana.tap_button(card, "Once")
        await wait_until(lambda: retry_pause.reached)
        assert "site content" in await turn.fetch_page()
        retry_pause.release_waiters()
        await ana.wait_for_text("Retried.")

    async with start_turn(harness, ana, "work again") as turn:
        card = await abandon_request(harness, ana, turn)
        await abandon_request(harness, ana, turn, "files.test")
        await finish_turn(harness, ana, turn)
    ana.tap_button(card, "Deny")
    assert (await ana.send_and_wait("do something else")).text == "echo: do something else"
    assert "The owner denied network access to site.test" in harness.model.last_request.prompt
    assert not cards.list_open_cards(harness.db)


async def test_a_stop_drops_the_card_and_refuses_its_connections(harness, ana, internet):
    for command, is_background in product(("/stop", "/new"), (False, True)):
        async with start_turn(harness, ana) as turn:
            if is_background:
                await finish_turn(harness, ana, turn)
            streams = [await turn.send_request() for _ in range(3)]
            card = await ana.wait_for_card()
            ana.send_message(command)
            for stream in streams:
                assert "403 Forbidden" in await read_response(stream)
        await harness.wait_until_idle()
        await wait_until(lambda card=card: not card.buttons)
        assert not cards.list_open_cards(harness.db) and not internet.lookups


async def test_a_card_outlasts_a_restart(harness, ana, internet):
    async with start_turn(harness, ana) as turn:
        card = await abandon_request(harness, ana, turn)
    harness.model.add_script("do the work", [pause := Pause(), "Finished."])
    harness.model.add_script("was cut off", [pause, "Finished."])
    await harness.restart_bridge()
    await wait_until(lambda: pause.reached)  # the open card does not keep the turn from resuming
    async with open_proxy(harness.bridge, *harness.bridge.turns) as proxy:
        turn = PausedTurn(proxy, pause)
        stream = await turn.send_request()
        await harness.wait_until_awaiting_approval()
        ana.tap_button(card, "Once")
        assert "site content" in await read_response(stream)
        await finish_turn(harness, ana, turn)
    assert not count_retries(harness)


async def test_a_guests_card_goes_to_an_owner_and_ignores_grants(harness, ana, internet):
    ben = await harness.pair_user(2002, role="member")
    async with start_turn(harness, ben) as turn:
        project = conversations.get_conversation(harness.db, *harness.bridge.turns).project
        grants.add_grant(harness.db, kind="host", label="site.test", project=project, actor="Ana")
        stream = await turn.send_request()
        card = await ana.wait_for_card()
        assert "From the member ben" in card.text and list(card.buttons) == ["Once", "Deny"]
        await ben.wait_for_text("I have asked an owner")
        ana.tap_button(card, "Once")
        assert "site content" in await read_response(stream)


async def test_cards_notices_and_audit_entries_are_limited(harness, ana, internet, monkeypatch):
    monkeypatch.setattr(host_authorizer, "MAX_WAIT_SECONDS", 0)
    monkeypatch.setattr(host_authorizer, "MAX_AUDITED_REFUSALS", 12)
    async with start_turn(harness, ana) as turn:
        responses = [await turn.fetch_page(f"host{index}.test") for index in range(30)]
        assert "waits for the owner" in responses[4] and "which is the limit" in responses[5]
        assert len(cards.list_open_cards(harness.db)) == host_authorizer.MAX_OPEN_CARDS
        assert len(turn.proxy.pop_notices()) == host_authorizer.MAX_NOTICES
    assert [event for event, _ in list_network_events(harness)].count("blocked") == 13
    assert not internet.lookups
