"""Contract tests for every channel. A driver simulates the user of each one."""

import io
import os
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from rich.console import Console

import adapters
from adapters.contract import Button, File, Outgoing, RejectedError
from adapters.terminal import TERMINAL, Terminal
from bridge.core import pairing
from bridge.features.wakes import job_editing
from config import loading
from config.address import Address
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until
from tests.fakes.slack import FakeSlack, SlackChat

CHANNELS = ("telegram", "terminal", "slack")


class ChatDriver:
    """Drives a channel whose fake server records the bot's messages."""

    def __init__(self, chat, address, environment, prefix):
        self.chat, self.address, self.prefix = chat, address, prefix
        self.settings = loading.validate_layer(
            {k.lower(): v for k, v in environment.items()}, "test"
        )
        [self.channel] = adapters.create_channels(self.settings)

    def type_text(self, text):
        self.chat.send_message(re.sub("^/", self.prefix, text))

    def choose_button(self, label):
        self.chat.tap_button(next(m for m in self.chat.messages[::-1] if label in m.buttons), label)

    @property
    def visible_text(self):
        return "\n".join(" ".join([m.text, *m.buttons]) for m in self.chat.messages)

    @property
    def files(self):
        return [message.file[1] for message in self.chat.messages if message.file]


class TerminalDriver:
    address = TERMINAL

    def __init__(self, input_file):
        self.input_file, self.output, self.channel = input_file, io.StringIO(), Terminal()
        self.channel._console = Console(file=self.output, width=100)

    def type_text(self, text):
        print(text, file=self.input_file, flush=True)

    def choose_button(self, label):
        self.type_text(re.findall(rf"\[(\d+)\] {label}", self.visible_text)[-1])

    @property
    def visible_text(self):
        return self.output.getvalue()

    @property
    def files(self):
        return [Path(path).read_bytes() for path in re.findall("File: (.*)", self.visible_text)]


@pytest.fixture(params=CHANNELS)
async def driver(request, harness, monkeypatch):
    if request.param == "telegram":
        environment = {k: v for k, v in harness.environment.items() if k.startswith("TELEGRAM")}
        yield ChatDriver(harness.owner, Address("telegram", "1001"), environment, "/")
    elif request.param == "slack":
        async with FakeSlack().run_server() as slack:
            yield ChatDriver(
                SlackChat(slack, "Ana"), Address("slack", "DANA"), slack.environment, "!"
            )
    else:
        master_fd, slave_fd = os.openpty()
        with os.fdopen(master_fd, "w") as input_file, os.fdopen(slave_fd) as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            yield TerminalDriver(input_file)


class FakeIntake:
    def __init__(self):
        self.received = []

    def receive_message(self, incoming):
        self.received.append(incoming)
        return ""

    async def flush_messages(self):
        pass

    def record_heartbeat(self, channel):
        pass


@asynccontextmanager
async def run_channel(driver):
    intake = FakeIntake()

    async def receive_message_after(action, *arguments):
        received_count = len(intake.received)
        action(*arguments)
        return (await wait_until(lambda: intake.received[received_count:]))[0]

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(driver.channel.receive_messages, intake)
        yield receive_message_after
        tasks.cancel_scope.cancel()


async def send_outgoing(driver, outgoing, replacing=None):
    for part in driver.channel.render_parts(outgoing):
        message = await driver.channel.send_part(driver.address, part, replacing)
    return message


async def wait_for_output(driver, text):
    await wait_until(lambda: text in driver.visible_text, explain=lambda: driver.visible_text)


async def test_messages_and_taps_are_received_and_a_message_can_be_replaced(driver):
    async with run_channel(driver) as receive_message_after:
        first, second = (
            await receive_message_after(driver.type_text, "héllo 😀"),
            await receive_message_after(driver.type_text, "/mode careful"),
        )
        assert (first.text, second.text) == ("héllo 😀", "/mode careful")
        assert first.address == second.address == driver.address and first.sender == second.sender
        assert first.ref != second.ref and first.private and first.addressed and first.sender_name

        command = "/decide " + "x" * 56
        card = await send_outgoing(
            driver, Outgoing("Sure?", [[Button("No", "/no"), Button("Go", command)]])
        )
        assert driver.channel.is_message_before(second.message, card)
        assert not driver.channel.is_message_before(card, second.message)
        tap = await receive_message_after(driver.choose_button, "Go")
        assert (tap.text, tap.tapped, tap.message) == (command, True, card)
        assert (tap.address, tap.sender) == (driver.address, first.sender)
        assert await send_outgoing(driver, Outgoing("Decided."), card) == card
        assert "Decided." in driver.visible_text


async def test_every_character_and_file_is_delivered(driver, tmp_path):
    (tmp_path / "kept").write_bytes(content := bytes(range(256)))
    table = "| fruit | price |\n|---|---|\n| quince | 3 |"
    text = f"a < b && c_d_e\n\n{table}\n\n```\n{'§' * 4500}\n```\n\n{'😀' * 2100}"
    async with run_channel(driver) as receive_message_after:
        await send_outgoing(driver, Outgoing(text))
        assert (driver.visible_text.count("§"), driver.visible_text.count("😀")) == (4500, 2100)
        assert "a < b && c_d_e" in driver.visible_text and "quince" in driver.visible_text

        file = File(tmp_path / "kept", "data.bin")
        last_id = await send_outgoing(driver, Outgoing("Here.", [[Button("More", "/more")]], file))
        assert driver.files == [content]
        assert (await receive_message_after(driver.choose_button, "More")).message == last_id

        await driver.channel.send_typing_indicator(driver.address)
        if progress_id := await driver.channel.send_live_update(
            driver.address, Outgoing("Working"), None
        ):
            await driver.channel.delete_message(driver.address, progress_id)
        if isinstance(driver, ChatDriver):
            with pytest.raises(RejectedError):
                await send_outgoing(driver, Outgoing("", file=File(tmp_path / "gone", "gone.txt")))


@pytest.mark.parametrize("driver", [name for name in CHANNELS if name != "telegram"], indirect=True)
async def test_pairing_turns_cards_and_wakes_work_on_every_channel(harness, driver, monkeypatch):
    """`test_end_to_end.py` has this scenario for Telegram."""
    monkeypatch.setattr(adapters, "create_channels", lambda _: [driver.channel])
    await harness.start_bridge(ALLOWED_CHAT_IDS="")
    driver.type_text("before pairing")
    driver.type_text(f"/login {pairing.issue_code(harness.db)}")
    await wait_for_output(driver, "You're paired")

    harness.model.add_script("make it", make_bash_call("touch made"), "It is made.")
    driver.type_text("make it")
    await wait_for_output(driver, "Approve")
    assert not (harness.project / "made").exists()
    driver.choose_button("Approve")
    await wait_for_output(driver, "It is made.")
    assert (harness.project / "made").exists()
    assert "before pairing" not in driver.visible_text + harness.model.last_request.text

    harness.model.scripts = {"": ["Good morning."]}  # the empty trigger matches every prompt
    job_editing.trigger_job(harness.db, job_editing.get_job_by_name(harness.db, "me", "briefing"))
    await wait_for_output(driver, "Good morning.")
    await harness.stop_bridge()
