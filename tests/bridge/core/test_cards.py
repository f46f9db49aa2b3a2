"""Cards: their content, who may decide them, and at-most-once execution."""

import json
import sys
import time
from pathlib import Path

from click.testing import CliRunner

from bridge.core import call_approvals
from bridge.core.cards import card_lifecycle
from bridge.features.approvals.cli import print_audit
from stores import audit, cards
from tests.bridge.core.support import start_background_task
from tests.fakes.model import ToolCall, make_bash_call
from tests.fakes.server import wait_until

APPEND_COMMAND = "echo ran >> log"


def count_runs(harness, name="log"):
    file = harness.project / name
    return file.read_text().count("ran") if file.exists() else 0


async def test_an_approved_call_runs_once_after_a_restart_in_the_cards_directory(harness, ana):
    for directory in ("build", "sub/build"):
        (harness.project / directory).mkdir(parents=True)
    harness.model.add_script(
        "clean", make_bash_call("cd sub"), make_bash_call("rm -r build"), "Clean."
    )
    card = await ana.wait_for_card("clean")
    assert f"In {harness.project / 'sub'}" in card.text
    assert not any(label.startswith("Always:") for label in card.buttons)
    await harness.wait_until_awaiting_approval()
    await harness.restart_bridge()
    approve = ana.tap_button(card, "Approve")
    assert (await ana.wait_for_message()).text == "Clean."
    assert (harness.project / "build").exists()
    assert not (harness.project / "sub/build").exists()
    ana.send_callback(card, approve)
    await wait_until(
        lambda: "already approved" in str(harness.telegram.get_calls("answerCallbackQuery"))
    )


async def test_a_card_can_be_approved_after_its_process_exits_or_its_transcript_is_deleted(
    harness, ana, monkeypatch
):
    monkeypatch.setattr(call_approvals, "APPROVAL_WAIT_SECONDS", 0.05)
    harness.model.add_script("do it", make_bash_call(APPEND_COMMAND), "Did it.")
    card = await ana.wait_for_card("do it")
    await wait_until(lambda: not harness.bridge.turns and not harness.bridge.pool.processes)
    assert (await ana.decide_card(card, "Approve")).text == "Did it."
    assert count_runs(harness) == 1

    monkeypatch.setattr(call_approvals, "APPROVAL_WAIT_SECONDS", 600)
    harness.model.add_script("once more", make_bash_call(APPEND_COMMAND))
    harness.model.add_script("has now approved", make_bash_call(APPEND_COMMAND), "Did it.")
    second_card = await ana.wait_for_card("once more")
    await harness.stop_bridge()
    for transcript in (harness.user_home / ".claude/projects").glob("*/*.jsonl"):
        transcript.unlink()
    await harness.start_bridge()
    assert (await ana.decide_card(second_card, "Approve")).text == "Did it."
    assert "once more" in harness.model.last_request.prompt
    assert count_runs(harness) == 2
    assert card.text.startswith("✅ Approved"), "a finished call is not reported as cut off"


async def test_a_card_in_a_topic_is_decided_only_by_an_owner_or_expires_as_a_denial(harness):
    await harness.start_bridge()
    ana = harness.create_chat(1001, "Ana", chat=-500, topic=7)
    await harness.pair_user(2002, role="member")
    await ana.send_and_wait("/group private")
    await start_background_task(harness, ana)
    harness.model.add_script("do it", make_bash_call(APPEND_COMMAND), "Did it.")
    card = await ana.wait_for_card("do it")
    for sender in (3003, 2002):  # an unpaired user, then a member
        harness.create_chat(sender, chat=-500, topic=7).tap_button(card, "Approve")
    await harness.wait_until_idle()
    assert card.buttons
    answers = await wait_until(lambda: harness.telegram.get_calls("answerCallbackQuery"))
    assert [answer["text"] for answer in answers] == ["Only an owner can do that."]
    assert (await ana.decide_card(card, "Approve")).text == "Did it."
    assert count_runs(harness) == 1

    harness.model.add_script("do it", make_bash_call(APPEND_COMMAND), "Too late.")
    card = await ana.wait_for_card("do it")
    harness.db.execute_write(
        "UPDATE cards SET created = created - ?", card_lifecycle.LIFETIME_SECONDS + 1
    )
    assert (await ana.wait_for_message()).text == "Too late."
    assert card.text.startswith("Expired")
    assert count_runs(harness) == 1
    assert not harness.owner.messages, "the cards are posted only in their topic"


async def test_a_timed_grant_matches_one_command_and_directory_until_it_expires(harness):
    (harness.project / "sub").mkdir()
    ana = await harness.start_bridge(FORTYTWO_BASH_ALLOW_TTL_HOURS="2")
    await start_background_task(harness, ana)
    harness.model.add_script("do it", make_bash_call(APPEND_COMMAND), "Did it.")
    await ana.decide_card(await ana.wait_for_card("do it"), "Allow 2h")
    assert (await ana.send_and_wait("do it")).text == "Did it."
    assert count_runs(harness) == 2
    harness.model.add_script("variant", make_bash_call(APPEND_COMMAND + " "), "No.")
    await ana.decide_card(await ana.wait_for_card("variant"), "Deny")
    commands = ("cd sub", APPEND_COMMAND, f"cd {harness.project}")
    harness.model.add_script("elsewhere", *map(make_bash_call, commands), "No.")
    await ana.decide_card(await ana.wait_for_card("elsewhere"), "Deny")
    harness.db.execute_write("UPDATE grants SET expires = ?", time.time() - 1)
    card = await ana.wait_for_card("do it")
    assert f"In {harness.project}\n" in card.text
    await ana.decide_card(card, "Deny")
    assert (count_runs(harness), count_runs(harness, "sub/log")) == (2, 0)

    lines = CliRunner().invoke(print_audit, ["--json"]).output.splitlines()
    _task_entry, *entries = map(json.loads, lines)
    assert [(e["event"], e["actor"]) for e in entries[:4]] == [
        ("requested", "assistant"),
        ("approved", "Ana"),
        ("ran", "Ana"),
        ("ran", "Ana"),
    ]
    assert (entries[3]["detail"], entries[3]["input"]["command"]) == ("grant", APPEND_COMMAND)
    assert APPEND_COMMAND in CliRunner().invoke(print_audit, ["--last", "1"]).output


async def test_always_stores_a_rule_that_grants_can_revoke(harness, ana):
    await start_background_task(harness, ana)
    (harness.project / "Makefile").write_text(f"test:\n\t{APPEND_COMMAND}\n")
    harness.model.add_script(
        "check",
        make_bash_call("make test"),
        make_bash_call("make test V=1 2>&1 | tail -3"),
        "Fine.",
    )
    assert (
        await ana.decide_card(await ana.wait_for_card("check"), "Always: make test …")
    ).text == "Fine."
    assert count_runs(harness) == 2
    harness.model.add_script("sneak", make_bash_call("make test && echo ran > other"), "No.")
    await ana.decide_card(await ana.wait_for_card("sneak"), "Always: make test && echo")
    assert (await ana.send_and_wait("sneak")).text == "No."
    harness.model.add_script("stray", make_bash_call("cd .. && make test"))
    await ana.decide_card(await ana.wait_for_card("stray"), "Deny")
    listing = await ana.send_and_wait("/grants")
    assert "Bash(make test *)" in listing.text
    ana.tap_button(listing, "Revoke 1")
    await wait_until(lambda: "Bash(make test *)" not in listing.text)
    ana.tap_button(listing, "Revoke 1")
    await wait_until(lambda: "Nothing is granted" in listing.text)
    await ana.wait_for_card("check")
    assert count_runs(harness) == 4


async def test_a_realistic_task_of_30_shell_calls_needs_at_most_5_taps(harness):
    remote = harness.make_repository()
    bin_directory = harness.directory / "bin"
    bin_directory.mkdir()
    (bin_directory / "uv").write_text(f"#!/bin/sh\necho ran >> {harness.directory}/uv.log\n")
    (bin_directory / "uv").chmod(0o755)
    (harness.project / "app.py").write_text("def add(a, b):\n    return a - b\n")
    read_commands = """ls -la;find . -name '*.py' -type f;git status;git log --oneline -5
        cat README.md;wc -l app.py;sed -n 1,20p app.py;grep -n process.env app.py;git diff
        git branch -a;ls | wc -l;git remote -v"""
    check_commands = """uv run pytest;uv run pytest -x -q;uv run pytest tests/test_app.py::test_add
        uv run pytest -k "add and not slow" 2>&1 | tail -20;uv run ruff check .
        uv run ruff check --fix app.py;uv run pytest -q && uv run ruff check .;git diff --stat
        git status --short;tail -5 app.py;git add app.py && git commit -m "Fix add"
        git log -1 --stat;git show HEAD;git add -A;(see below)
        git status;git push origin main;git log --oneline -3"""
    before, after = (
        [make_bash_call(each.strip()) for each in text.replace("\n", ";").split(";")]
        for text in (read_commands, check_commands)
    )
    after[-4] = make_bash_call(
        "git commit --amend -m \"$(cat <<'EOF'\nFix `add`: it subtracted\nEOF\n)\""
    )
    assert len(before + after) == 30
    path = str(harness.project / "app.py")
    edit = ToolCall("Edit", file_path=path, old_string="a - b", new_string="a + b")
    harness.model.add_script(
        "fix it", *before, ToolCall("Read", file_path=path), edit, *after, "Fixed."
    )
    ana = await harness.start_bridge(PATH=f"{bin_directory}:/usr/bin:/bin")
    await start_background_task(harness, ana)
    tap_count, message = 0, await ana.send_and_wait("fix it")
    while message.buttons:
        label = next((each for each in message.buttons if each.startswith("Always:")), "Approve")
        tap_count, message = tap_count + 1, await ana.decide_card(message, label)
    assert (message.text, tap_count) == ("Fixed.", 4)
    assert (harness.directory / "uv.log").read_text().count("ran") == 8
    assert "it subtracted" in harness.run_git("log", cwd=remote)


async def test_a_card_shows_all_of_its_input_as_text(harness, ana):
    await start_background_task(harness, ana)
    new_file = harness.directory / "notes.txt"
    write_call = ToolCall("Write", file_path=str(new_file), content="one\ntwo\n")
    harness.model.add_script("write", write_call)
    [diff] = (await ana.wait_for_card("write")).get_styled_texts("pre")
    assert diff.startswith(f"{new_file}\n@@ -0,0 +1,3 @@\n+one\n+two")

    obfuscated_command = "echo '**a** <b>b</b> ``` [c](http://d.e)' \u202e\u200b; touch x"
    harness.model.add_script(
        "tricky", make_bash_call(obfuscated_command, "Look [here](http://evil.example) *now*")
    )
    card = await ana.wait_for_card("tricky")
    assert card.get_styled_texts("pre") == [
        obfuscated_command.replace("\u202e\u200b", "<U+202E><U+200B>")
    ]
    assert "Look [here](http://evil.example) *now*" in card.text
    assert not card.get_styled_texts("text_link")

    long_command = "echo " + "a" * 6000 + "; rm -rf ~"
    harness.model.add_script("lengthy", make_bash_call(long_command))
    card = await ana.wait_for_card("lengthy")
    assert card.get_styled_texts("pre")[-1].endswith("; rm -rf ~")
    assert (await ana.wait_for_message(lambda message: message.file)).file[
        1
    ].decode() == long_command


async def test_an_edit_card_shows_a_diff_and_a_fetch_card_shows_the_url(harness):
    (outside_file := harness.directory / "notes.txt").write_text("one\ntwo\n")
    harness.write_claude_settings(
        permissions={"allow": [f"Read(/{outside_file})"]},
        skipWebFetchPreflight=True,  # otherwise Claude Code asks Anthropic about the host
    )
    ana = await harness.start_bridge(HTTPS_PROXY=harness.model.url, NO_PROXY="127.0.0.1")
    edit = ToolCall("Edit", file_path=str(outside_file), old_string="two", new_string="2")
    harness.model.add_script("edit", ToolCall("Read", file_path=str(outside_file)), edit, "Edited.")
    card = await ana.wait_for_card("edit")
    assert "-two\n+2" in card.text
    assert (await ana.decide_card(card, "Approve")).text == "Edited."
    assert outside_file.read_text() == "one\n2\n"

    first, second = (
        ToolCall("WebFetch", url=f"{harness.model.url}/{n}?c=d", prompt="?") for n in "ab"
    )
    load_tool = ToolCall("ToolSearch", query="select:WebFetch")
    harness.model.add_script("fetch", load_tool, [first, second], second, "Tried both.")
    card = await ana.wait_for_card("fetch")
    assert f"{harness.model.url}/a?c=d" in card.text
    assert (await ana.decide_card(card, "Always: 127.0.0.1")).text == "Tried both."
    assert audit.list_latest_entries(harness.db, 1)[0].detail == "WebFetch(domain:127.0.0.1)"


async def test_an_mcp_server_keeps_its_state_across_approvals(harness):
    script = Path(__file__).parents[2] / "fakes/mcp_counter.py"
    server = {"command": sys.executable, "args": [str(script)], "alwaysLoad": True}
    (harness.user_home / ".claude.json").write_text(json.dumps({"mcpServers": {"tally": server}}))
    ana = await harness.start_bridge()
    count = ToolCall("mcp__tally__count", what="sheep")
    harness.model.add_script(
        "tally",
        count,
        make_bash_call(APPEND_COMMAND),
        count,
        count,
        lambda request: request.tool_results[-1],
    )
    card = await ana.wait_for_card("tally")
    assert "Call count on the MCP server tally?" in card.text
    assert "what: sheep" in card.text
    assert "Always, in all projects" not in card.buttons
    for label in ("Approve", "Approve", "Always: tally: count"):
        card = await ana.decide_card(card, label)
    assert card.text == "call number 3"


async def test_a_read_only_mcp_tool_can_be_allowed_in_all_projects(harness, shop):
    def configure_server(*flags):
        script = Path(__file__).parents[2] / "fakes/mcp_counter.py"
        server = {"command": sys.executable, "args": [str(script), *flags], "alwaysLoad": True}
        config = json.dumps({"mcpServers": {"my.tally": server}})
        (harness.user_home / ".claude.json").write_text(config)

    configure_server()
    ana = await harness.start_bridge()
    arguments = {"note": "one\nto: two", "range": {"days": [1, 2], "all": True}, "empty": ""}
    harness.model.add_script("peek", ToolCall("mcp__my_tally__peek", **arguments), "Seen.")
    card = await ana.wait_for_card("peek")
    fields = (
        'note:\n  │ one\n  │ to: two\nrange:\n  days:\n    - 1\n    - 2\n  all: true\nempty: ""'
    )
    assert fields in card.text
    assert (await ana.decide_card(card, "Always, in all projects")).text == "Seen."
    assert "in all projects" in (await ana.send_and_wait("/grants")).text
    await harness.restart_bridge(TURNBRIDGE_ROOT=str(shop))
    assert (await ana.send_and_wait("peek")).text == "Seen."
    assert harness.model.last_request.tool_results[-1] == "call number 1"
    await harness.stop_bridge()  # a running Claude Code may overwrite .claude.json
    configure_server("--writes")
    await harness.start_bridge()
    assert "Always, in all projects" not in (await ana.wait_for_card("peek")).buttons


async def test_a_deferred_call_does_not_run_when_it_is_denied_or_a_message_withdraws_its_card(
    harness, ana
):
    harness.model.add_script("do it", ["I will.", make_bash_call(APPEND_COMMAND)], "As you wish.")
    card = await ana.wait_for_card("do it")
    assert (await ana.wait_for_text("I will.")).id < card.id, "the card follows the text"
    assert (await ana.decide_card(card, "Deny")).text == "As you wish."
    assert "denied" in harness.model.last_request.tool_results[-1]
    assert card.text.startswith("❌ Denied by Ana")
    assert count_runs(harness) == 0

    harness.model.add_script("do it", make_bash_call(APPEND_COMMAND), "Did it.")
    for wait_step in (harness.wait_until_awaiting_approval, harness.restart_bridge):
        card = await ana.wait_for_card("do it")
        await wait_step()
        assert "Waiting for a card" in (await ana.send_and_wait("/status")).text
        assert (await ana.send_and_wait("never mind")).text == "echo: never mind"
        assert card.text.startswith("Not run")
        assert "You may ask again" in harness.model.last_request.prompt
    assert count_runs(harness) == 0


async def test_parallel_calls_get_a_card_each(harness, ana):
    # Parallel Bash calls reach the authorizer in order, and Read and Agent calls concurrently.
    reads = [ToolCall("Read", file_path=str(harness.directory / name)) for name in "ab"]
    harness.model.add_script("read two", reads, reads[1], "Read.")
    card = await ana.decide_card(await ana.wait_for_card("read two"), "Approve")
    assert (await ana.decide_card(card, "Approve")).text == "Read."
    assert not cards.list_open_cards(harness.db)

    agent = ToolCall("Agent", description="Help", prompt="inner job", run_in_background=False)
    harness.model.add_script("inner job", ToolCall("Write", file_path="inner", content="ran"))
    harness.model.add_script("share it", [agent, reads[0]], "Shared.")
    assert (await ana.decide_card(await ana.wait_for_card("share it"), "Approve")).text == "Shared."
    assert count_runs(harness, "inner") == 1

    first, second = make_bash_call("echo ran >> a"), make_bash_call("echo ran >> b")
    harness.model.add_script("both", [first, second], second)
    card = await ana.decide_card(await ana.wait_for_card("both"), "Approve")
    assert "echo ran >> b" in card.text and card.buttons
    assert (count_runs(harness, "a"), count_runs(harness, "b")) == (1, 0)


async def test_a_subagents_call_gets_a_card_that_can_be_approved_in_time_or_late(
    harness, ana, monkeypatch
):
    agent = ToolCall(
        "Agent", description="Help", prompt="inner job", subagent_type="general-purpose"
    )
    harness.model.add_script("delegate", agent, "Delegated.")
    harness.model.add_script("inner job", make_bash_call(APPEND_COMMAND), "Inner end.")
    harness.model.add_script("Inner end.", "It has reported.")
    harness.model.add_script(
        "has now approved", make_bash_call(APPEND_COMMAND), make_bash_call(APPEND_COMMAND), "Late."
    )
    card = await ana.wait_for_card("delegate")
    assert "a subagent asks" in card.text
    assert count_runs(harness) == 0
    ana.tap_button(card, "Approve")
    await ana.wait_for_text("1 file")  # the change summary of the subagent's turn
    assert count_runs(harness) == 1

    monkeypatch.setattr(call_approvals, "APPROVAL_WAIT_SECONDS", 0.05)
    card = await ana.wait_for_card("delegate")
    await wait_until(lambda: any("not answered yet" in r.text for r in harness.model.requests))
    assert count_runs(harness) == 1
    ana.tap_button(card, "Approve")
    await ana.wait_for_card()  # the approval covered only one call
    assert count_runs(harness) == 2


async def test_a_claude_code_permission_request_gets_exactly_one_card(harness, ana):
    (harness.directory / "outside.txt").write_text("far away")
    harness.model.add_script(
        "peek",
        make_bash_call(f"cat {harness.directory}/outside.txt"),
        lambda request: request.tool_results[-1],
    )
    assert (await ana.decide_card(await ana.wait_for_card("peek"), "Allow")).text == "far away"
    assert (await ana.send_and_wait("peek")).text == "far away"
    settings = harness.project / ".claude/settings.local.json"
    harness.model.add_script(
        "configure", ToolCall("Write", file_path=str(settings), content="{}"), "Set."
    )
    assert (await ana.decide_card(await ana.wait_for_card("configure"), "Approve")).text == "Set."
    assert settings.exists()


def build_question(text, *labels, multi_select=False):
    options = [{"label": label, "description": f"About {label}"} for label in labels]
    return {"question": text, "header": "Q", "options": options, "multiSelect": multi_select}


async def test_questions_accept_single_multiple_and_typed_answers_across_a_restart(harness, ana):
    questions = [
        build_question("Which fruit?", "Fig", "Plum"),
        build_question("Which days?", "Mon", "Tue", "Wed", multi_select=True),
        build_question("Which colour?", "Red", "Blue", multi_select=True),
    ]
    harness.model.add_script(
        "ask me", ToolCall("AskUserQuestion", questions=questions), lambda r: r.tool_results[-1]
    )
    card = await ana.wait_for_card("ask me")
    # The second tap must not answer the next question.
    ana.send_callback(card, ana.tap_button(card, "Plum"))
    await wait_until(lambda: "Which days?" in card.text)
    for day in ("Mon", "Wed"):
        ana.tap_button(card, day)
    await wait_until(lambda: "✓ Wed" in card.buttons)
    await harness.restart_bridge()
    ana.tap_button(card, "Done")
    await wait_until(lambda: "Which colour?" in card.text)
    ana.tap_button(card, "Red")
    await wait_until(lambda: "✓ Red" in card.buttons)
    answer = (await ana.send_and_wait("and teal")).text
    for pair in ('fruit?"="Plum"', 'days?"="Mon, Wed"', 'colour?"="Red, and teal"'):
        assert pair in answer
    assert not cards.list_open_cards(harness.db)


async def test_approving_a_plan_card_exits_plan_mode(harness, ana):
    def write_plan(request):
        path = next(w for w in request.text.split() if "/.claude/plans/" in w).strip(".`\\n")
        return ToolCall("Write", file_path=path, content="# Plan\n\n1. Make the file.")

    write_file = ToolCall("Write", file_path=str(harness.project / "made"), content="x")
    load_tool, exit_plan_mode = (
        ToolCall("ToolSearch", query="select:ExitPlanMode"),
        ToolCall("ExitPlanMode"),
    )
    harness.model.add_script(
        "plan it", write_plan, load_tool, exit_plan_mode, exit_plan_mode, write_file, "Made."
    )
    await ana.send_and_wait("/mode plan")
    card = await ana.wait_for_card("plan it")
    assert "1. Make the file." in card.text
    card = await ana.decide_card(card, "Keep planning")
    assert "keep planning" in harness.model.last_request.tool_results[-1]
    await harness.restart_bridge()
    assert (await ana.decide_card(card, "Go ahead")).text == "Made."
    assert (harness.project / "made").exists()
    assert "Mode: edits" in (await ana.send_and_wait("/status")).text
