"""The caps on age and size, /snapshots, and what /forget says about snapshots."""

import os

from bridge.features.snapshots import retention
from bridge.features.snapshots.state import get_store
from tests.bridge.features.snapshots.support import record_command
from tests.fakes.model import ToolCall


async def write_file(harness, chat, name):
    call = ToolCall("Write", file_path=str(harness.project / name), content="text")
    harness.model.add_script(f"write {name}", call, "Done.")
    await chat.send_and_wait(f"write {name}")
    return await chat.wait_for_message(lambda message: "Diff" in message.buttons)


async def test_the_oldest_snapshots_go_by_age_or_size(harness, ana, monkeypatch):
    (harness.project / "kept.txt").write_text("kept")
    large, objects = harness.project / "large.bin", get_store(harness.bridge).trees.objects
    for age_days, target_bytes in ((15, 2**30), (1, 2**20)):
        monkeypatch.setattr(retention, "TARGET_STORE_BYTES", target_bytes)
        large.write_bytes(os.urandom(2**21))
        old_line = await write_file(harness, ana, f"old{age_days}")
        harness.db.execute_write(
            "UPDATE snapshot_intervals SET started = started - ?", age_days * 86400
        )
        large.unlink()
        await write_file(harness, ana, f"new{age_days}")
        await retention.collect_garbage(harness.bridge)
        assert sum(each.stat().st_size for each in harness.home.state.glob("snapshots/*")) < 2**20
        assert b"kept" in map(objects.find_object, objects.list_digests())
        assert "no longer have" in (await ana.decide_card(old_line, "Undo")).text
        result = await ana.decide_card(await ana.wait_for_card("/undo"), "Undo")
        assert result.text == "Put 1 file back."


async def test_forget_says_whether_snapshots_have_the_text(harness, ana):
    (diary := harness.project / "diary.txt").write_text("The safe is behind the painting.\n")
    await record_command(harness, "touch first")
    diary.unlink()
    for text in ("behind the painting", "under the doormat"):
        await ana.send_and_wait(f"/remember It is {text}")
        card = await ana.wait_for_card(f"/forget {text}")
        assert ("Snapshots of project files" in card.text) == (text == "behind the painting")
    result = await ana.decide_card(await ana.wait_for_card("/snapshots delete"), "Delete")
    assert result.text == "The snapshots are deleted."
    assert not any(
        b"painting" in each.read_bytes() for each in harness.home.state.glob("snapshots/*")
    )
    await record_command(harness, "touch second")
    assert (
        await ana.decide_card(await ana.wait_for_card("/undo"), "Undo")
    ).text == "Put 1 file back."
