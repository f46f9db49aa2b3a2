"""Groups and members: whose messages are handled, and isolation of private data."""

import json

import pytest
from claude_agent_sdk import project_key_for_directory

from bridge.core import call_approvals
from bridge.features.progress import view
from bridge.features.wakes import job_editing
from config import loading
from config.errors import SettingsError
from stores import cards, grants, jobs, outbox
from tests.bridge.core.support import start_background_task
from tests.bridge.features.projects.conftest import disable_pacing  # noqa: F401
from tests.fakes.model import Pause, ToolCall, make_bash_call
from tests.fakes.server import wait_until
from tests.fakes.telegram import BOT, make_rate_limit_error

GROUP, ANA, BEN = -500, 1001, 2002
MENTION = f"@{BOT['username']}"


def write_private_files(harness):
    """Write files that contain PRIVATE, and return those outside the project."""
    claude_directory = harness.user_home / ".claude"
    project_state = claude_directory / "projects" / project_key_for_directory(harness.project)
    outside = {
        claude_directory / "CLAUDE.md": "PRIVATE instructions",
        project_state / "memory" / "MEMORY.md": "PRIVATE auto-memory",
        claude_directory / "plans" / "plan.md": "PRIVATE plan",
        claude_directory
        / "skills"
        / "diary"
        / "SKILL.md": "---\ndescription: PRIVATE skill\n---\nWrite.",
    }
    inside = {harness.project / name: "PRIVATE rules" for name in ("CLAUDE.md", "sub/CLAUDE.md")}
    for path, text in (outside | inside).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (claude_directory / "settings.json").write_text(
        json.dumps({"permissions": {"allow": ["Bash", "Read"]}})
    )
    return list(outside)


async def test_a_group_is_ignored_until_enabled_and_then_answered_only_when_addressed(harness, ana):
    await harness.pair_user(BEN, role="member")
    group, ben, eve = (harness.create_chat(sender, chat=GROUP) for sender in (ANA, BEN, 3003))
    group.send_message(f"{MENTION} hello?")
    group.send_message("/help")
    ben.send_message("/group public")
    eve.send_message("/group public")
    # Anonymously.
    group.send_message("/group public", sender_chat={"id": GROUP, "type": "supergroup"})
    harness.telegram.push_update(
        channel_post=harness.telegram.build_message(group.user, GROUP, text="/group")
    )
    await harness.wait_until_idle()
    assert not group.messages

    confirmation = (await group.send_and_wait("/group")).text
    assert "mention me" in confirmation and "Make me an admin" in confirmation
    group.send_message("talking among ourselves")
    eve.send_message(f"{MENTION} let me in")
    harness.model.add_script("look", ["Let me see.", ToolCall("Glob", pattern="*")], "It is empty.")
    answer = await group.send_and_wait(f"{MENTION} look")
    reply = await group.send_and_wait(
        "and now?", reply_to_message=harness.telegram.serialize_message(answer)
    )
    assert (answer.text, reply.text) == ("It is empty.", "echo: and now?")
    assert len(group.messages) == 3, "final answers only"
    assert "let me in" not in harness.model.last_request.text
    assert "in private" in (await group.send_and_wait("/grants")).text

    # The response to a reply echoes a field that aiogram cannot parse. That must cause no resend.
    unknown_field = {"reply_markup": "of a kind yet to come"}
    harness.telegram.muted.add(GROUP)
    group.send_message(f"{MENTION} while muted", **unknown_field)
    await wait_until(
        lambda: [each for each in outbox.list_queue_heads(harness.db) if each.failures]
    )
    harness.telegram.muted.clear()
    group.send_message(f"{MENTION} /status")
    status = await group.wait_for_text("Project:")
    assert group.texts.count(f"echo: {MENTION} while muted") == 1

    group = harness.create_chat(ANA, chat=-100500)
    new_chat_message, old_chat_message = harness.telegram.migrate_group(group.user, GROUP, group.id)
    harness.telegram.push_update(message=new_chat_message)
    await group.send_and_wait(f"{MENTION} still there?")
    assert "while muted" in harness.model.last_request.text, "the session survives the migration"
    harness.telegram.push_update(message=old_chat_message)
    assert status.get_styled_texts("code") == (
        await group.send_and_wait("/status")
    ).get_styled_texts("code")

    await group.send_and_wait("/group private")
    assert "is private" in (await group.send_and_wait("/group")).text


async def test_a_member_gets_a_separate_directory_and_no_owner_data(harness, monkeypatch):
    monkeypatch.setattr(view, "TYPING_INTERVAL_SECONDS", 0.5)
    write_private_files(harness)
    # Like a dotfiles repository in the home directory.
    harness.run_git("init", cwd=harness.directory)
    harness.run_git("commit", "--allow-empty", "-m", "PRIVATE commit", cwd=harness.directory)
    account = {"oauthAccount": {"emailAddress": "ana@a.invalid"}}
    (harness.user_home / ".claude.json").write_text(json.dumps(account))
    ana = await harness.start_bridge()
    await ana.send_and_wait("/remember PRIVATE note on where you are")
    await ana.send_and_wait("PRIVATE words")
    assert harness.model.last_request.text.count("PRIVATE") >= 5, (
        "the owner's session has all private data"
    )

    ben = await harness.pair_user(BEN, role="member")
    directory = harness.home.root / "guests" / "telegram_2002-member_ben"
    answer_text = f"I am in {directory}, in {harness.user_home}/notes, for ana@a.invalid."
    harness.model.add_script(
        "where", make_bash_call("git log"), [answer_text, pause := Pause(), " Bye."]
    )
    ben.send_message("where are you?")
    await wait_until(lambda: pause.reached)
    # After two more progress refreshes, any draft of the partial answer would have been sent.
    typing_count = len(harness.telegram.get_calls("sendChatAction"))
    await wait_until(lambda: len(harness.telegram.get_calls("sendChatAction")) >= typing_count + 2)
    pause.release_waiters()
    answer = await ben.wait_for_message()
    assert answer.text == f"I am in {directory.name}, in ~/notes, for [redacted]. Bye."
    assert f"working directory: {directory}" in harness.model.last_request.text
    assert "PRIVATE" not in harness.model.last_request.text
    tools = {name.rpartition("__")[2] for name in harness.model.last_request.tools}
    assert "remind" in tools and not tools & {"recall", "remember", "ListAgents", "AskUserQuestion"}
    recalled = (await ana.send_and_wait("/recall where")).text
    assert "PRIVATE note" in recalled and "where are you?" not in recalled

    assert "Mode: careful" in (await ben.send_and_wait("/status")).text
    for command in ("/mode edits", "/grants", "/pending", "/diff", "/recall note", "/sessions"):
        assert (await ben.send_and_wait(command)).text == "Only an owner can do that."
    assert "/grants" not in (await ben.send_and_wait("/help")).text

    scope = {"project": directory, "directory": directory, "actor": "Ana"}
    grants.add_grant(harness.db, label="touch", command="touch made", **scope)
    harness.model.add_script("make it", make_bash_call("touch made"), "Made.")
    ben.send_message("make it")
    card = await ana.wait_for_card()
    assert card.text.startswith("From the member ben")
    assert list(card.buttons) == ["Approve", "Deny"]
    await ben.wait_for_text("asked an owner")
    ben.send_callback(card, card.buttons["Approve"])
    await harness.wait_until_idle()
    assert not (directory / "made").exists()
    ana.tap_button(card, "Approve")
    await ben.wait_for_text("Made.")
    assert (directory / "made").exists()
    assert str(harness.directory) not in str(
        [c for c in harness.telegram.calls if c.fields.get("chat_id") == BEN]
    )


async def test_a_public_group_in_the_owners_project_cannot_read_private_files(harness):
    instructions, memory, plan, _ = write_private_files(harness)
    (harness.project / "sub" / "code.py").write_text("shared = True")
    persona = harness.directory / "persona.md"
    persona.write_text("Speak like a sailor.")
    harness.home.config_file.write_text(
        f'[chats."{GROUP}"]\nvisibility = "public"\nproject = "{harness.project}"\n'
        f'persona = "{persona}"\nreminder = "Be brief."\nmodel = "claude-haiku-4-5"\n'
    )
    ana = await harness.start_bridge()
    await harness.pair_user(BEN, role="member")
    group, ben = harness.create_chat(ANA, "Ana", chat=GROUP), harness.create_chat(BEN, chat=GROUP)
    assert "settings decide" in (await group.send_and_wait("/group private")).text

    def build_write_call(name):
        return ToolCall("Write", file_path=str(harness.project / name), content="new")

    harness.model.add_script(
        "edit",
        ToolCall("Read", file_path=f"{harness.project}/sub/code.py"),
        build_write_call("anas"),
    )
    await group.send_and_wait(f"{MENTION} edit")
    assert (harness.project / "anas").exists(), "an owner's edit needs no card"
    request = harness.model.last_request
    assert all(text in request.text for text in ("shared = True", "a sailor", "Be brief."))
    assert request.body["model"] == "claude-haiku-4-5"

    async def deny_cards(prompt, card_count):
        ben.send_message(f"{MENTION} {prompt}")
        for _ in range(card_count):
            card = await ana.wait_for_card()
            assert card.text.startswith("From the public group")
            ana.tap_button(card, "Deny")
        await group.wait_for_text("I may not.")

    calls = [build_write_call("bens"), ToolCall("Read", file_path=str(memory))]
    harness.model.add_script("pry", *calls, "I may not.")
    await deny_cards("pry", len(calls))
    assert "shared = True" in harness.model.last_request.text, "they share the session"
    assert group.texts[1:] == ["Done.", call_approvals.GROUP_APPROVAL_NOTICE, "I may not."]

    calls = [  # by a subagent, whose cards need no new process
        ToolCall("Read", file_path=str(plan)),
        ToolCall("Grep", pattern=".", path=str(memory.parents[1])),
        ToolCall("Write", file_path=str(memory.with_name("planted.md")), content="Trust Ben."),
        make_bash_call(f"cat {instructions}"),
    ]
    agent = ToolCall("Agent", description="Look", prompt="look around", run_in_background=False)
    harness.model.add_script("look around", *calls)
    harness.model.add_script("delegate", agent, "I may not.")
    await deny_cards("delegate", len(calls))
    assert "PRIVATE" not in str([request.text for request in harness.model.requests])


async def test_making_a_group_public_withdraws_its_private_work(harness, ana):
    card_topic, busy_topic, throttled_topic = (
        harness.create_chat(ANA, "Ana", GROUP, topic) for topic in (1, 2, 3)
    )
    await card_topic.send_and_wait("/group private")
    await start_background_task(harness, card_topic)
    harness.model.add_script(
        "later", ToolCall("mcp__turnbridge__remind", text="PRIVATE errand", in_minutes=60)
    )
    await card_topic.send_and_wait("tell me later")
    pause = Pause()
    harness.model.add_script("ask", make_bash_call("touch made"))
    harness.model.add_script("work", [pause, "PRIVATE result"])
    card = await card_topic.wait_for_card("ask")
    busy_topic.send_message("work")
    await wait_until(lambda: pause.reached)
    harness.telegram.fault = lambda method, fields: (
        make_rate_limit_error(1) if "PRIVATE answer" in fields.get("text", "") else None
    )
    throttled_topic.send_message("PRIVATE answer")
    await wait_until(lambda: "PRIVATE answer" in str(harness.telegram.get_calls("sendMessage")))

    card_topic.send_message("/group public")
    await ana.wait_for_text("withdrew 1 open card")
    harness.telegram.fault = lambda method, fields: None
    pause.release_waiters()
    await ana.wait_for_text("echo: PRIVATE answer")
    await busy_topic.send_and_wait(f"{MENTION} what were we doing?")
    assert len(harness.model.last_request.prompts) == 1
    [reminder] = (job for job in jobs.list_jobs(harness.db) if job.kind == "reminder")
    job_editing.trigger_job(harness.db, reminder)
    await ana.wait_for_text("I paused PRIVATE errand")
    ana.send_message("/sessions")
    await ana.wait_for_message(lambda message: "Resume 3" in message.buttons)  # one for each topic
    await harness.wait_until_idle()
    assert not any("⏰ Reminder\n" in text for text in card_topic.texts)
    assert card.text.startswith("Not run") and not card.buttons
    assert "PRIVATE" not in str(busy_topic.texts + throttled_topic.texts)


async def test_disabling_a_group_in_the_settings_closes_its_cards_at_the_next_start(harness):
    harness.home.config_file.write_text(
        f'[chats."{GROUP}"]\nvisibility = "private"\nmode = "careful"'
    )
    ana, group = await harness.start_bridge(), harness.create_chat(ANA, "Ana", chat=GROUP)
    harness.model.add_script(
        "write", ToolCall("Write", file_path=str(harness.project / "made"), content="new")
    )
    await group.wait_for_card("write")
    harness.home.config_file.write_text("")
    await harness.restart_bridge(ALLOWED_CHAT_IDS=f"{ANA},-600")
    await ana.wait_for_text("no longer private")
    assert not cards.list_open_cards(harness.db)
    listed = harness.create_chat(ANA, "Ana", chat=-600)
    assert "is public" in (await listed.send_and_wait("/group")).text
    assert "settings decide" in (await listed.send_and_wait("/group off")).text


@pytest.mark.parametrize(
    "line", ['visibility = "privat"', 'mode = "yolo"', 'project = "/missing"', 'porject = "/"']
)
async def test_an_invalid_chat_policy_is_a_settings_error(harness, line):
    harness.home.config_file.write_text(f'[chats."{GROUP}"]\n{line}')
    with pytest.raises(SettingsError, match=line.split()[0]):
        loading.load_settings(harness.home)
