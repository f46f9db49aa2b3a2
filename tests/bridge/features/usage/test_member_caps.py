"""A member's daily cap, which holds across chats and within a turn."""

from bridge.features.usage import member_caps
from tests.bridge.features.projects.conftest import disable_pacing  # noqa: F401
from tests.bridge.features.users.test_groups import ANA, BEN, GROUP, MENTION
from tests.fakes.model import ToolCall
from tests.fakes.server import wait_until

RESPONSE_TOKENS, RESPONSE_COST = 100_000, 0.4  # in USD, at the default model's price
CAP_MESSAGE = "reached your daily spending cap"


async def test_a_cap_ends_a_long_turn_and_holds_in_every_chat(harness, ana):
    db, ben = harness.db, await harness.pair_user(BEN, role="member")
    group, ben_in_group = (harness.create_chat(sender, chat=GROUP) for sender in (ANA, BEN))
    await group.send_and_wait("/group public")
    await ana.send_and_wait("/members cap ben 2")
    harness.model.input_tokens = RESPONSE_TOKENS
    harness.model.add_script("search", *[ToolCall("Glob", pattern="*")] * 40)
    await ben.send_and_wait("hello")
    await group.send_and_wait(f"{MENTION} an owner's turn, in the process that they share")
    ben_in_group.send_message(f"{MENTION} search")
    await ben_in_group.wait_for_text(CAP_MESSAGE)
    assert 2 <= member_caps.get_cost_today(db, "ben") <= 2 + 2.1 * RESPONSE_COST
    await ana.wait_for_text("ben has reached the daily cap of $2.00")

    request_count = len(harness.model.requests)
    assert CAP_MESSAGE in (await ben.send_and_wait("hello again")).text
    assert len(harness.model.requests) == request_count
    group.send_message(f"{MENTION} owners have no cap")
    await group.wait_for_text("owners have no cap")
    assert sum("has reached" in text for text in ana.texts) == 1

    # A call with invalid input never reaches the authorizer.
    db.execute_write("UPDATE spending SET at = at - 2 * 86400")
    harness.model.add_script("repeat", *[ToolCall("Glob", unknown=1)] * 200)
    ben.send_message("repeat")
    await ben.wait_for_text(CAP_MESSAGE)
    assert 2 <= member_caps.get_cost_today(db, "ben") < 100 * RESPONSE_COST

    # A resumed session's earlier cost does not count on a new day.
    db.execute_write("UPDATE spending SET at = at - 2 * 86400")
    await harness.restart_bridge()
    ben_in_group.send_message(f"{MENTION} search")
    await ben_in_group.wait_for_text(CAP_MESSAGE)
    assert 2 <= member_caps.get_cost_today(db, "ben") <= 2 + 2.1 * RESPONSE_COST


async def test_a_cap_stops_a_background_subagent(harness):
    await harness.start_bridge(TURNBRIDGE_MEMBER_DAILY_CAP="3")
    ben = await harness.pair_user(BEN, role="member")
    harness.model.input_tokens = RESPONSE_TOKENS
    agent = ToolCall("Agent", description="Scan", prompt="scan all", run_in_background=True)
    harness.model.add_script("delegate", agent, "Started.")
    harness.model.add_script("scan all", *[ToolCall("Glob", pattern="*")] * 60)
    ben.send_message("delegate")
    await harness.owner.wait_for_text("has reached the daily cap of $3.00")
    await wait_until(lambda: member_caps.get_cost_today(harness.db, "ben") >= 3)
    processes = harness.bridge.pool.processes.values()
    await wait_until(lambda: not any(each.background_tasks for each in processes))
    assert len(harness.model.requests) < 20
