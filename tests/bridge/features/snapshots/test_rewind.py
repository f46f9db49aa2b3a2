"""/rewind and /retry, on the real `claude`."""

from bridge.claude.transcript import find_transcript
from stores import conversations
from tests.fakes.model import ToolCall


async def run_three_turns(harness, chat):
    for name in ("alpha", "beta", "gamma"):
        call = ToolCall("Write", file_path=str(harness.project / f"{name}.txt"), content=name)
        harness.model.add_script(f"write {name}", call, "Written.")
        await chat.send_and_wait(f"write {name}")


def list_file_names(harness):
    return sorted(path.name for path in harness.project.iterdir())


def list_user_texts(harness):
    return [prompt.rpartition("\n")[2] for prompt in harness.model.last_request.prompts]


async def test_rewind_takes_back_the_files_or_both_and_retry_repeats_the_last_message(harness, ana):
    assert "no message of yours" in (await ana.send_and_wait("/retry")).text
    await run_three_turns(harness, ana)
    listing = await ana.send_and_wait("/rewind")
    assert list(listing.buttons) == ["1", "2", "3"]
    ana.tap_button(listing, "2")
    card = await ana.wait_for_card()
    assert "“write beta”" in card.text and "Delete: beta.txt, gamma.txt" in card.text
    await ana.decide_card(card, "Files")
    assert list_file_names(harness) == ["alpha.txt"]
    assert (await ana.send_and_wait("write gamma")).text == "Written."
    assert list_user_texts(harness) == ["write alpha", "write beta", "write gamma", "write gamma"]
    assert list_file_names(harness) == ["alpha.txt", "gamma.txt"]

    ana.tap_button(listing, "2")
    await ana.decide_card(await ana.wait_for_card(), "Both")
    assert list_file_names(harness) == ["alpha.txt"]
    for _ in range(2):
        assert (await ana.send_and_wait("/retry")).text == "Written."
    assert list_user_texts(harness) == ["write alpha", "write gamma", "write gamma"]
    assert list_file_names(harness) == ["alpha.txt", "gamma.txt"]


async def test_rewind_reaches_turns_of_earlier_sessions_and_leaves_them_whole(harness, ana):
    await run_three_turns(harness, ana)
    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    await ana.decide_card(await ana.wait_for_card("/rewind 1"), "Conversation")
    await ana.decide_card(await ana.wait_for_card("/rewind 2"), "Conversation")
    await ana.send_and_wait("four")
    assert list_user_texts(harness) == ["write alpha", "four"]
    assert len(list_file_names(harness)) == 3
    assert "write gamma" in find_transcript(conversation.session).read_text()

    await ana.decide_card(await ana.wait_for_card("/rewind 4"), "Conversation")
    await ana.send_and_wait("five")
    assert list_user_texts(harness) == ["five"]
    assert "from 1 to 5" in (await ana.send_and_wait("/rewind 6")).text
