"""Telegram connections through a proxy or to a self-hosted Bot API server."""

import gc
import json
import weakref

import anyio
import pytest

from adapters.contract import Outgoing
from adapters.telegram.probe import probe_bot
from adapters.telegram.raw_methods import Json, Response
from config import loading
from config.address import Address
from config.errors import UserError
from tests.adapters.test_contract import ChatDriver, run_channel, send_outgoing
from tests.fakes.forward_proxy import ForwardProxy, resolve_test_hosts
from tests.fakes.telegram import TOKEN


@pytest.mark.parametrize(
    ("variables", "is_proxied"),
    [
        ({"HTTP_PROXY": "http://{}"}, True),
        ({"ALL_PROXY": "socks5h://{}"}, True),
        ({"HTTP_PROXY": "http://{}", "NO_PROXY": "127.0.0.1,telegram.test"}, False),
        ({"TELEGRAM_PROXY": "socks5://{}", "NO_PROXY": "*"}, True),
    ],
)
async def test_polls_replies_and_downloads_follow_the_proxy_variables(
    harness, monkeypatch, variables, is_proxied
):
    resolve_test_hosts(monkeypatch)
    document, destination = harness.telegram.add_file(b"notes"), harness.directory / "download"
    async with ForwardProxy().run_server() as proxy:
        url = proxy.register_host("telegram.test", harness.telegram.url)
        environment = {"TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_API_URL": url}
        environment |= {name: value.format(proxy.address) for name, value in variables.items()}
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        settings = {k: v for k, v in environment.items() if k.startswith("TELEGRAM")}
        driver = ChatDriver(harness.owner, Address("telegram", "1001"), settings, "/")
        async with run_channel(driver) as receive_message_after:
            incoming = await receive_message_after(
                lambda: harness.owner.send_message(document=document)
            )
            await driver.channel.download_attachment(*incoming.attachments, destination)
            await send_outgoing(driver, Outgoing("Received."))
    assert (destination.read_bytes(), harness.owner.texts) == (b"notes", ["Received."])
    for path in (b"/getUpdates", b"/sendMessage", b"/file/bot"):
        assert (path in proxy.traffic) == is_proxied


async def test_https_proxy_is_used_and_its_error_hides_the_password(harness, monkeypatch):
    resolve_test_hosts(monkeypatch)
    url = harness.telegram.url.replace("http://127.0.0.1", "https://telegram.test")
    settings = loading.validate_layer(
        {"telegram_bot_token": TOKEN, "telegram_api_url": url}, "test"
    )
    async with ForwardProxy().run_server() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://ana:s3cret@{proxy.address}")
        with pytest.raises(UserError, match=f"the proxy {proxy.address} answered HTTP 403$"):
            await probe_bot(settings)
    assert b"CONNECT telegram.test:" in proxy.traffic


async def test_a_server_without_local_mode_is_reported_in_the_chat_and_by_doctor(harness, ana):
    async def get_download_findings():
        output = (await harness.run_cli("doctor", "--json")).stdout
        assert TOKEN not in output
        return [check for check in json.loads(output)["checks"] if check["check"] == "downloads"]

    harness.telegram.serves_files = False
    answer = await ana.send_and_wait(document=harness.telegram.add_file(b"notes"))
    assert answer.text.endswith("serves no files. Start it with --local.")
    [finding] = await get_download_findings()
    assert finding["state"] == "failed" and answer.text in finding["detail"]

    icon_path = harness.directory / "icon"
    icon_path.write_bytes(b"an icon")
    harness.telegram.getFile = lambda fields: fields | {"file_path": str(icon_path)}
    assert not await get_download_findings()


def test_a_garbage_collection_does_not_make_a_reply_rebuild_its_model():
    model_reference = weakref.ref(Response[Json])
    gc.collect()
    assert model_reference() is Response[Json]


async def test_only_the_models_that_a_request_needs_are_built(harness):
    script = "import adapters.telegram.channel as channel, aiogram.types as types, anyio\n"
    script += "anyio.run(channel.raw_methods.load_method, channel.SendMessage)\n"
    script += "models = types.Message, channel.EditMessageText\n"
    script += "raise SystemExit(str([model.__pydantic_complete__ for model in models]))"
    await anyio.to_thread.run_sync(harness.fork_bridge(script).join)  # it has sent no request
    assert harness.log == "[False, False]\n"
