import re
import stat
import subprocess
import sys
import time

from adapters.contract import Incoming
from bridge import challenges
from bridge.core import pairing
from config.address import Address
from stores import bindings, cards, codes, grants, inbox
from tests.bridge.core.support import start_background_task
from tests.bridge.features.projects.conftest import disable_pacing  # noqa: F401
from tests.fakes.model import Pause, make_bash_call
from tests.fakes.server import wait_until


def redeem_code(db, sender, code, **fields):
    address = Address("telegram", str(sender))
    return pairing.redeem_code(
        db, Incoming("r", address, address, "Ana", f"/login {code}", 0, **fields)
    )


def get_wrong_code(code):
    return f"{(int(code) + 1) % 10**6:06}"


async def test_a_code_is_used_once_in_private_and_within_five_minutes(harness, monkeypatch):
    with monkeypatch.context() as patch:
        now = time.time()
        patch.setattr(time, "time", lambda: now)
        code, expired_code = pairing.issue_code(harness.db, "ana"), pairing.issue_code(harness.db)
        now += 299
        assert not redeem_code(harness.db, 1, code, private=False)
        assert redeem_code(harness.db, 1, " ".join(code)).user_name == "ana"
        assert not redeem_code(harness.db, 2, code)
        now += 2
        assert not redeem_code(harness.db, 2, expired_code)


async def test_failed_attempts_are_limited_per_sender_and_globally(harness, logs):
    code = pairing.issue_code(harness.db)
    for _ in range(100):
        redeem_code(harness.db, 1, get_wrong_code(code))
    assert not redeem_code(harness.db, 1, code)
    assert redeem_code(harness.db, 2, code), "one sender alone cannot invalidate a code"
    code = pairing.issue_code(harness.db)
    for sender in range(100, 120):
        redeem_code(harness.db, sender, get_wrong_code(code))
    assert not redeem_code(harness.db, 3, code)
    assert challenges.GUESS_LIMIT_ALERT in [entry["event"] for entry in logs]
    result = await harness.run_cli("pair", "--me")
    assert "20 wrong" in result.stderr
    assert redeem_code(harness.db, 3, re.search(r"/login (\d+)", result.stdout)[1])


async def test_a_new_code_works_after_five_typos(harness):
    code = pairing.issue_code(harness.db)
    for _ in range(5):
        redeem_code(harness.db, 1, get_wrong_code(code))
    assert not redeem_code(harness.db, 1, code)
    assert redeem_code(harness.db, 1, pairing.issue_code(harness.db))


async def test_failed_attempts_invalidate_neither_the_link_nor_a_later_code(harness):
    for sender in range(100, 130):
        redeem_code(harness.db, sender, "000000")
    assert redeem_code(harness.db, 1, pairing.issue_code(harness.db))
    code = pairing.issue_code(harness.db)
    for sender in range(100, 130):
        redeem_code(harness.db, sender, get_wrong_code(code))
    assert not redeem_code(harness.db, 2, code)
    assert not redeem_code(harness.db, 2, "0" * 32)
    assert redeem_code(harness.db, 2, token := codes.get_token(harness.db, code))
    assert not redeem_code(harness.db, 3, token)


async def test_pair_requires_a_user_name_and_owners_are_notified(harness, ana):
    rejected = await harness.run_cli("pair")
    assert rejected.returncode == 1
    assert "--me" in rejected.stderr
    assert not codes.list_active_codes(harness.db)
    for sender, argument, identity in ((2002, "ben", "the owner ben"), (3003, "--me", "you")):
        code = re.search(r"/login (\d+)", (await harness.run_cli("pair", argument)).stdout)[1]
        await harness.create_chat(sender).send_and_wait(f"/login {code}")
        notice = await ana.wait_for_text(f"is now let in as {identity}")
        assert f"turnbridge unpair telegram:{sender}" in notice.text


async def test_a_members_cards_close_when_they_log_out(harness, ana):
    ben = await harness.pair_user(2002, role="member")
    harness.model.add_script("make", make_bash_call("touch made"))
    ben.send_message("make")
    card = await ana.wait_for_card()
    ben.tap_button(await ben.send_and_wait("/logout"), "Log out")
    await wait_until(lambda: not card.buttons)
    assert "access ended" in card.text
    assert not cards.list_open_cards(harness.db)


async def test_500_unpaired_senders_get_no_reply_store_no_data_and_block_no_owner(
    harness, ana, logs
):
    code = pairing.issue_code(harness.db)
    texts = ["strange words", f"/login {get_wrong_code(code)}", "/start", "/help", "/decide 1 yes"]
    for number in range(500):
        user = {"id": 5000 + number, "is_bot": False, "first_name": "Strange"}
        chat = -77 if number % 7 == 0 else None
        harness.telegram.push_update(
            message=harness.telegram.build_message(user, chat, text=texts[number % 5])
        )
    assert "Project:" in (await ana.send_and_wait("/status")).text
    assert {call.fields.get("chat_id", ana.id) for call in harness.telegram.calls} == {ana.id}
    assert len(logs) <= 3
    for file in harness.home.root.rglob("*"):
        assert not file.is_file() or b"trange" not in file.read_bytes()
    assert stat.S_IMODE(harness.home.state.stat().st_mode) == 0o700
    assert {stat.S_IMODE(f.stat().st_mode) for f in harness.home.state.glob("*.db*")} == {0o600}


async def test_logout_and_unpair_revoke_access_and_grants_and_stop_running_work(harness, ana):
    assert "your access remains" in (await ana.send_and_wait("/logout")).text
    ben, cem = await harness.pair_user(2002, "Ben"), await harness.pair_user(3003, "Cem")
    question = await cem.send_and_wait("/logout")
    assert len(bindings.list_bindings(harness.db)) == 3
    cem.tap_button(question, "Log out")
    await wait_until(lambda: "logged out" in question.text)
    listing = (await harness.run_cli("bindings")).stdout
    assert [line.split()[:2] for line in listing.splitlines()] == [
        ["telegram:1001", "me"],
        ["telegram:2002", "ben"],
    ]
    await start_background_task(harness, ben)
    harness.model.add_script("make it", make_bash_call("touch made && sync"), "Made.")
    await ben.decide_card(await ben.wait_for_card("make it"), "Allow")
    scope = {"project": harness.project, "sender": Address("telegram", str(ana.id))}
    grants.add_grant(harness.db, label="make", command="make", actor="Ana", **scope)
    assert len(grants.list_active_grants(harness.db)) == 2
    background_process = next(
        each for each in harness.bridge.pool.processes.values() if each.background_descriptions
    )
    harness.model.add_script("think", [pause := Pause()])
    ben.send_message("think")
    ben.send_message("queued")
    await wait_until(
        lambda: pause.reached and len(inbox.list_all_unfinished_prompts(harness.db)) == 2
    )
    assert (await harness.run_cli("unpair", "ben")).returncode == 0
    await wait_until(lambda: not harness.bridge.turns and background_process.closed.is_set())
    assert [grant.actor for grant in grants.list_active_grants(harness.db)] == ["Ana"]
    ben.send_message("hello?")
    cem.send_message("hello?")
    await harness.wait_until_idle()
    assert "queued" not in harness.model.last_request.prompt
    assert "Nobody is paired as" in (await harness.run_cli("unpair", "ben")).stderr

    await harness.restart_bridge(ALLOWED_CHAT_IDS="")
    assert not bindings.list_bindings(harness.db)


async def test_pair_and_help_import_neither_aiogram_nor_the_sdk(harness):
    for arguments in (["pair", "--me"], ["--help"]):
        command = [sys.executable, "-X", "importtime", "-c", "from bridge.main import main; main()"]
        result = subprocess.run(
            [*command, *arguments], env=harness.environment, capture_output=True
        )
        assert result.returncode == 0
        assert b"click" in result.stderr
        assert not re.search(rb"aiogram|claude_agent_sdk", result.stderr)
        assert arguments != ["--help"] or b"pydantic" not in result.stderr


async def test_the_terminal_is_a_channel_with_cards_unless_a_bridge_is_running(harness):
    harness.model.add_script("make it", make_bash_call("touch made"), "It is made.")
    result = await harness.run_cli("chat", stdin="hello\nmake it\n1\n", TELEGRAM_BOT_TOKEN="")
    assert result.returncode == 0
    assert re.search(r"echo: hello.*touch made.*\[1\] Approve.*It is made", result.stdout, re.S)
    assert (harness.project / "made").exists()
    assert not harness.telegram.calls
    await harness.start_bridge()
    rejected = await harness.run_cli("chat")
    assert rejected.returncode == 1
    assert re.search(r"already running.*turnbridge run, process \d+", rejected.stderr)
