"""Cards from a group: who asked, and that one card does not hold up the others."""

from bridge.core import pairing
from config.address import Address
from stores import audit, cards
from tests.bridge.core.support import start_background_task
from tests.bridge.features.projects.conftest import disable_pacing  # noqa: F401
from tests.bridge.features.users.test_groups import ANA, BEN, GROUP, MENTION
from tests.fakes.model import ErrorResponse, Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until

CLEO = 3003


async def test_a_public_group_goes_on_while_a_members_card_is_open(harness, ana):
    await harness.pair_user(BEN, role="member")
    await harness.pair_user(CLEO, "Cleo", role="member")
    ben, cleo = harness.create_chat(BEN, "Ana", GROUP), harness.create_chat(CLEO, "Cleo", GROUP)
    await harness.create_chat(ANA, "Ana", GROUP).send_and_wait("/group public")
    call = make_bash_call("touch made")
    harness.model.add_script("make it", call)
    harness.model.add_script("now approved", call, "Made.")
    request = ben.send_message(f"{MENTION} make it *now*")
    card = await ana.wait_for_card()
    assert f"Ana (member ben) asked: {MENTION} make it *now*" in card.text
    [row] = card.fields["reply_markup"]["inline_keyboard"]
    assert [button["style"] for button in row] == ["success", "danger"]
    [entry] = audit.list_latest_entries(harness.db, 10)
    assert (entry.actor, entry.requester) == ("assistant", "Ana (member ben)")
    assert entry.request == request["text"]
    await cleo.wait_for_text("asked an owner")
    await harness.wait_until_awaiting_approval()

    cleo.send_message(f"{MENTION} meanwhile")
    await cleo.wait_for_text(f"echo: {MENTION} meanwhile")
    assert "postponed until an owner decides" in harness.model.last_request.text
    ana.tap_button(card, "Approve")
    answer = await ben.wait_for_text("Made.")
    assert answer.fields["reply_parameters"]["message_id"] == request["message_id"]
    assert list(harness.home.guests_directory.glob("*/made"))
    assert harness.db.fetch_column("SELECT user_name FROM spending ORDER BY id")[-1] == "ben"

    agent = ToolCall("Agent", description="Make", prompt="make it", run_in_background=False)
    harness.model.add_script("delegate", agent, "It waits.")
    ben.send_message(f"{MENTION} delegate")
    card = await ana.wait_for_card()
    assert f"(member ben) sent the latest request: {MENTION} delegate" in card.text
    cleo.send_message(f"{MENTION} behind a subagent")
    await cleo.wait_for_text(f"echo: {MENTION} behind a subagent")
    ana.tap_button(card, "Deny")
    await wait_until(lambda: not cards.list_unhandled_cards(harness.db))

    # Both messages are queued before the card exists, and unpairing closes the detached card.
    ben.send_message(f"{MENTION} make it again")
    cleo.send_message(f"{MENTION} right behind")
    await cleo.wait_for_text(f"echo: {MENTION} right behind")
    assert [each.prompt for each in cards.list_open_cards(harness.db)] == [None]
    pairing.revoke_binding(harness.db, Address("telegram", str(BEN)))
    assert not cards.list_open_cards(harness.db)


async def test_another_owners_message_keeps_the_card_across_a_restart(harness, ana):
    await harness.pair_user(BEN)
    group, ben = harness.create_chat(ANA, "Ana", GROUP), harness.create_chat(BEN, chat=GROUP)
    await group.send_and_wait("/group private")
    call = make_bash_call("echo once >> made; rm -f nothing")
    harness.model.add_script("make it", call)
    harness.model.add_script("now approved", call, "Made.")
    card = await group.wait_for_card("make it")
    assert card.text.startswith("Ana asked: make it")
    await harness.wait_until_awaiting_approval()
    await harness.wait_until_idle()
    await harness.restart_bridge()

    ben.send_message(f"{MENTION} meanwhile")
    await ben.wait_for_text(f"echo: {MENTION} meanwhile")
    ben.send_message("ok")  # it follows Claude's answer to Ben, so it does not refer to the card
    await ben.wait_for_text("echo: ok")
    assert not (harness.project / "made").exists()
    ben.tap_button(card, "Approve")
    await group.wait_for_text("Made.")
    assert (harness.project / "made").read_text() == "once\n"
    await wait_until(lambda: "Approved by Ben" in card.text)


async def test_a_group_goes_on_while_a_stale_prompt_awaits_confirmation(harness, ana):
    await harness.pair_user(BEN, role="member")
    group, ben = harness.create_chat(ANA, "Ana", GROUP), harness.create_chat(BEN, chat=GROUP)
    await group.send_and_wait("/group public")
    retry_header = {"retry-after": "40"}
    harness.model.forced_error = ErrorResponse(429, "rate_limit_error", "slow down", retry_header)
    ben.send_message(f"{MENTION} from long ago")
    await ben.wait_for_text("rate limit")
    sql = "UPDATE inbox SET not_before = 0, outage_since = outage_since - 7 * 3600"
    harness.db.execute_write(sql)
    card = await ana.wait_for_card()
    await ben.wait_for_text("waits for an owner's decision")
    harness.model.forced_error = None
    group.send_message(f"{MENTION} meanwhile")
    await group.wait_for_text(f"echo: {MENTION} meanwhile")
    ana.tap_button(card, "Run it")
    await ben.wait_for_text(f"echo: {MENTION} from long ago")


async def test_another_owners_turn_neither_answers_a_question_nor_uses_an_approval(harness, ana):
    await harness.pair_user(BEN)
    group, ben = harness.create_chat(ANA, "Ana", GROUP), harness.create_chat(BEN, chat=GROUP)
    await group.send_and_wait("/group private")
    await start_background_task(harness, group)
    options = [{"label": label, "description": label} for label in ("Fig", "Plum")]
    question = {"question": "Which?", "header": "Fruit", "options": options, "multiSelect": False}
    harness.model.add_script("ask me", ToolCall("AskUserQuestion", questions=[question]))
    await group.wait_for_card("ask me")
    ben.send_message("unrelated")
    await group.wait_for_text("echo: unrelated")
    assert [card.kind for card in cards.list_open_cards(harness.db)] == ["question"]

    call, pause = make_bash_call("echo once >> made; rm -f nothing"), Pause()
    harness.model.add_script("make it", call)
    harness.model.add_script("same for me", [pause, call], "Not made.")
    harness.model.add_script("now approved", call, "Made.")
    first_card = await group.wait_for_card("make it")
    ben.send_message("same for me")
    await wait_until(lambda: pause.reached)
    group.tap_button(first_card, "Approve")
    await wait_until(lambda: harness.db.fetch_value("SELECT 1 FROM inbox WHERE kind = 'card'"))
    pause.release_waiters()
    second_card = await group.wait_for_text("Ben asked: same for me")
    await group.wait_for_text("Made.")
    assert (harness.project / "made").read_text() == "once\n" and second_card.buttons
