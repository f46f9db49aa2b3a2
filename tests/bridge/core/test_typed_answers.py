"""A typed answer decides a card only when its target is unambiguous."""

from bridge.core import dispatcher
from stores import cards
from tests.bridge.core.support import start_background_task
from tests.bridge.features.wakes.test_wakes import add_job, mark_job_due
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until
from tests.fakes.telegram import BOT

TAP_HINT = "Tap one of its buttons"


async def open_scheduled_card(harness, chat):
    harness.model.add_script("nightly job", make_bash_call("touch scheduled"), "Scheduled done.")
    add_job(harness, "Nightly", "nightly job")
    mark_job_due(harness, "Nightly")
    return await chat.wait_for_card()


async def open_chat_card(harness, chat):
    harness.model.add_script("own job", make_bash_call("touch own"), "Own done.")
    return await chat.wait_for_card("own job")


def list_files(harness):
    return sorted(path.name for path in harness.project.iterdir())


async def test_a_reply_decides_the_card_that_it_replies_to(harness, ana):
    await start_background_task(harness, ana)
    scheduled_card = await open_scheduled_card(harness, ana)
    await open_chat_card(harness, ana)
    assert TAP_HINT in (await ana.send_and_wait("yes")).text
    ana.reply_to(scheduled_card, "yes")
    await ana.wait_for_text("Scheduled done.")
    assert list_files(harness) == ["scheduled"]
    assert len(cards.list_open_cards(harness.db)) == 1


async def test_only_an_unambiguous_yes_or_no_that_directly_follows_a_card_decides_it(
    harness, ana, monkeypatch
):
    await start_background_task(harness, ana)
    card = await open_chat_card(harness, ana)
    assert (await ana.send_and_wait("no")).text == "Own done."
    assert card.text.startswith("❌ Denied")

    card = await open_chat_card(harness, ana)
    for word in ("ok", "👍", "Sure.", "?", "yes?", "approve?", "yes 👎", "~~yes~~", "-y"):
        assert TAP_HINT in (await ana.send_and_wait(word)).text
    assert not list_files(harness)
    reposted_card = await ana.wait_for_card("/pending")
    assert (await ana.send_and_wait("Yes!")).text == "Own done."
    assert list_files(harness) == ["own"]
    assert not (card.buttons or reposted_card.buttons)

    (harness.project / "own").unlink()
    monkeypatch.setattr(dispatcher, "QUEUE_NOTICE_DELAY_SECONDS", 0.1)
    early_message = harness.telegram.build_message(ana.user, text="yes")
    card = await open_chat_card(harness, ana)
    harness.telegram.push_update(message=early_message)
    await ana.wait_for_text("waits until the open card is decided")

    add_job(harness, "Dentist", "Call the dentist?", kind="reminder")
    mark_job_due(harness, "Dentist")
    reminder = await ana.wait_for_text("Call the dentist?")
    assert TAP_HINT in (await ana.send_and_wait("yes")).text
    ana.reply_to(reminder, "yes")
    await ana.wait_for_text(TAP_HINT)
    assert not list_files(harness)
    ana.reply_to(card, "Yes!")
    await ana.wait_for_text("Own done.")
    await ana.wait_for_text("echo: yes")


async def test_yes_decides_a_scheduled_card_that_is_the_only_card_and_the_last_message(
    harness, ana
):
    card = await open_scheduled_card(harness, ana)
    await harness.wait_until_idle()
    ana.send_message("yes")
    await wait_until(lambda: card.text.startswith("✅ Approved"), explain=lambda: ana.texts)


async def test_unrelated_group_messages_leave_the_card_open(harness, ana):
    group, unpaired_user = (harness.create_chat(sender, chat=-500) for sender in (1001, 3003))
    await group.send_and_wait("/group private")
    harness.model.add_script("own job", make_bash_call("touch own"), "Own done.")
    card = await group.wait_for_card(f"@{BOT['username']} own job")
    question = unpaired_user.send_message("Lunch?")
    group.send_message("yes", reply_to_message=question)
    group.send_message("see you at noon")
    await wait_until(lambda: not harness.telegram.updates)
    assert len(cards.list_open_cards(harness.db)) == 1
    assert not list_files(harness)
    group.tap_button(card, "Approve")
    await wait_until(lambda: card.text.startswith("✅ Approved"), explain=lambda: card.text)
