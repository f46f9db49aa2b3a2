"""The main user scenario, end to end through the installed executable."""

import re
import signal
import struct
import time

import anyio

from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until


async def set_zone_just_before_0757(chat, zone_directory):
    """Set a synthetic time zone in which 07:57 is seconds away, and return that timestamp."""
    for lead_seconds in (2, 5, 15, 60):  # retry with a longer lead time on a slow machine
        fire_time = int(time.time()) + lead_seconds
        offset = (7 * 3600 + 57 * 60 - fire_time + 43200) % 86400 - 43200
        header = b"TZif" + bytes(16) + struct.pack(">6l", 0, 0, 0, 0, 1, 4)
        (zone_directory / f"Dawn{fire_time}").write_bytes(
            header + struct.pack(">lbB", offset, 0, 0) + b"TST\0"
        )
        if (
            "next briefing is at 07:57"
            in (await chat.send_and_wait(f"/timezone Dawn{fire_time}")).text
        ):
            return fire_time
    raise AssertionError(chat.texts)


async def test_pairing_chat_approval_and_briefing_end_to_end(harness):
    del harness.environment["ALLOWED_CHAT_IDS"]
    ana, model, remote = harness.owner, harness.model, harness.make_repository()
    (zone_directory := harness.directory / "zones").mkdir()
    bridge = harness.spawn_process(PYTHONTZPATH=str(zone_directory))
    await wait_until(lambda: "Connected" in harness.log, timeout=90)
    assert "turnbridge pair" in harness.log

    pair_output = (await harness.run_executable("pair")).stdout
    code = re.search(r"/login (\d{6})", pair_output)[1]
    assert re.search(r"https://t\.me/pocket_bot\?start=[0-9a-f]{32}\n", pair_output)
    assert "█" in pair_output
    ana.send_message("let me in")
    assert "You're paired" in (await ana.send_and_wait(f"/login {code[:3]} {code[3:]}")).text
    assert len(ana.messages) == 1

    assert (await ana.send_and_wait("My cat is Miso")).text == "echo: My cat is Miso"
    await ana.send_and_wait("What is my cat called?")
    assert "My cat is Miso" in model.last_request.prompts[0]

    push_log = harness.directory / "pushes"
    hook = harness.project / ".git/hooks/pre-push"
    hook.write_text(f"#!/bin/sh\necho pushed >> {push_log}\n")
    hook.chmod(0o755)
    model.add_script(
        "ship it", make_bash_call("git push origin main", "Publish the commit"), "It is pushed."
    )
    card = await ana.wait_for_card("ship it")
    assert card.get_styled_texts("pre") == ["git push origin main"]
    assert str(harness.project) in card.text
    assert list(card.buttons)[:3] == ["Approve", "Deny", "Allow 8h"]
    assert not any(label.startswith("Always:") for label in card.buttons)
    assert not push_log.exists()
    ana.tap_button(card, "Approve")
    ana.tap_button(card, "Approve")
    assert (await ana.wait_for_message()).text == "It is pushed."
    assert push_log.read_text() == "pushed\n"
    assert "first" in harness.run_git("log", cwd=remote)
    assert re.fullmatch(r"✅ Approved by Ana, \d\d:\d\d · git push origin main", card.text)
    assert not card.buttons
    [transcript] = (harness.user_home / ".claude/projects").glob("*/*.jsonl")
    assert "hook_deferred_tool" in transcript.read_text()

    model.scripts.clear()
    model.add_script("briefing", "Good morning. Yesterday you pushed main.")
    fire_time = await set_zone_just_before_0757(ana, zone_directory)
    assert "Good morning" in (await ana.wait_for_message()).text
    assert time.time() >= fire_time
    assert "ship it" in model.last_request.text
    assert "what they would like" in model.last_request.prompt
    assert len(model.last_request.prompts) == 1, "a wake must run in a separate session"

    bridge.send_signal(signal.SIGTERM)
    assert await anyio.to_thread.run_sync(bridge.wait, 10) == 0
    assert "when the bridge starts" in (await harness.run_executable("wake", "briefing")).stdout
    await harness.start_bridge()
    await ana.wait_for_text("is unknown on this machine")  # this process lacks PYTHONTZPATH
    await ana.wait_for_text("Good morning")
    assert "what they would like" not in model.last_request.prompt
    await ana.send_and_wait("Still there?")
    assert "My cat is Miso" in model.last_request.prompts[0]
