from tests.bridge.core.support import start_background_task
from tests.fakes.model import ToolCall

SKILL = "---\nname: release\ndescription: >\n  Cut a release\n  of this project\n---\nTag it first."


async def test_a_skill_is_approved_saved_used_counted_and_archived(harness):
    skills_directory = harness.user_home / ".claude/skills"
    (skills_directory / "tagging").mkdir(parents=True)
    (skills_directory / "tagging/SKILL.md").write_text("---\ndescription: Old way\n---\nOld.")
    (harness.user_home / ".claude/commands").mkdir()
    (harness.user_home / ".claude/commands/lint.md").write_text("Lint it.")
    ana = await harness.start_bridge()
    assert "session is empty" in (await ana.send_and_wait("/skill save")).text
    await ana.send_and_wait("release it")
    save = ToolCall(
        "mcp__turnbridge__save_skill", name="release", content=SKILL, merges=["tagging"]
    )
    harness.model.add_script("Distil", save, "Saved.")
    card = await ana.wait_for_card("/skill save")
    assert SKILL in card.text
    assert f"Archives {skills_directory / 'tagging'}" in card.text
    assert list(card.buttons) == ["Approve", "Deny"]
    assert not (skills_directory / "release").exists()
    assert (await ana.decide_card(card, "Approve")).text == "Saved."
    assert [path.name for path in skills_directory.iterdir()] == ["release"]

    await ana.send_and_wait("/release")
    assert "Tag it first." in harness.model.last_request.prompt
    harness.model.add_script("use it", ToolCall("Skill", skill="release"))
    await ana.send_and_wait("use it")
    await ana.send_and_wait("/lint")
    skill_line, command_line = (await ana.send_and_wait("/skills")).text.splitlines()
    assert skill_line == "• /release, 2 uses: Cut a release of this project"
    assert command_line.startswith("• /lint, 1 use: Lint it.")

    await start_background_task(harness, ana)
    path_traversal = ToolCall("mcp__turnbridge__save_skill", name="../out", content=SKILL)
    archive = ToolCall("mcp__turnbridge__archive_skill", name="release", reason="Unused")
    harness.model.add_script("tidy", path_traversal, archive, "Tidied.")
    await ana.decide_card(await ana.wait_for_card("tidy"), "Approve")
    assert not list(skills_directory.iterdir())
    assert len(list((harness.user_home / ".claude/skills-archive").glob("*/SKILL.md"))) == 2
