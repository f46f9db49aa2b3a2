"""What the bridge adds to each model request, and that it leaves the cached prefix alone."""

import json

from stores import grants
from tests.benchmarks.request_size import MAX_OVERHEAD_BYTES, measure_overhead_bytes
from tests.fakes.model import ToolCall, make_bash_call


def get_cached_prefix(request):
    tools = [tool for tool in request.body["tools"] if not tool.get("defer_loading")]
    # The first system block is a billing header, which the API does not cache.
    return json.dumps([tools, request.body["system"][1:]], indent=1)


async def test_a_request_has_the_name_and_the_tools_and_loads_a_rare_one_on_demand(harness):
    ana = await harness.start_bridge(ASSISTANT_NAME="Jeeves")
    await ana.send_and_wait("hello")
    request = harness.model.last_request
    assert "Your name here is Jeeves" in request.text
    assert {"Grep", "Glob", "Bash", "WebFetch"} <= request.tools
    assert "ScheduleWakeup" not in request.tools
    assert "mcp__turnbridge__recall" in request.loaded_tools
    assert "mcp__turnbridge__save_skill" in request.tools - request.loaded_tools
    assert measure_overhead_bytes(request) <= MAX_OVERHEAD_BYTES

    content = "---\nname: tidy\ndescription: Tidy up\n---\nTidy up."
    harness.model.add_script(
        "keep that",
        ToolCall("ToolSearch", query="select:mcp__turnbridge__save_skill"),
        ToolCall("mcp__turnbridge__save_skill", name="tidy", content=content),
    )
    await ana.decide_card(await ana.wait_for_card("keep that"), "Approve")
    assert (harness.user_home / ".claude/skills/tidy/SKILL.md").read_text().startswith(content)
    assert get_cached_prefix(harness.model.last_request) == get_cached_prefix(request)


async def test_no_grant_or_restart_changes_the_cached_prefix(harness):
    harness.make_repository()
    ana = await harness.start_bridge()
    harness.model.add_script("clean", make_bash_call("rm -f $TMPDIR/old"))
    card = await ana.wait_for_card("clean")
    await harness.stop_bridge()
    rule = "Bash(make test *)"
    grants.add_grant(harness.db, project=harness.project, label=rule, rule=rule, actor="Ana")
    ana.tap_button(card, "Always, in the sandbox")
    await harness.start_bridge()
    await ana.wait_for_text("Done.")
    assert "Commands run in a sandbox" in harness.model.last_request.text
    await ana.send_and_wait("and now?")
    assert harness.model.last_request.text.count("replace any earlier ones") == 1
    await ana.send_and_wait("/sandbox off")
    assert (await ana.send_and_wait("hello")).text == "echo: hello"
    assert "Keep shell commands plain" in harness.model.last_request.prompt
    first, *later = map(get_cached_prefix, harness.model.requests)
    for prefix in later:
        assert prefix == first
