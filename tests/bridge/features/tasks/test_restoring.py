"""After a restore, a task's approved Merge or push runs only if the terminal keeps it."""

import anyio
import pytest

from bridge.features.tasks import actions, pull_requests
from stores import tasks
from tests.bridge.features.tasks.support import (
    commit_files,
    create_task,
    resolve_revision,
)
from tests.fakes import gh
from tests.fakes.server import wait_until


async def restore_backup(harness):
    await harness.stop_bridge()
    harness.db.close()
    del harness.db
    archive = harness.directory / "backup.zip"
    for arguments in (["backup", archive], ["restore", "--force", archive]):
        result = await harness.run_cli(*arguments)
        assert result.returncode == 0, result.stderr


async def test_only_the_kept_operation_runs(harness):
    remote, _ = harness.make_repository(), gh.install_fake(harness)
    ana, base = await harness.start_bridge(), resolve_revision(harness, "main")
    merged, merge_card = await create_task(harness)
    pushed, push_card = await create_task(harness, "add a second", {"second.txt": "x\n"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(actions, "run_merge", lambda *_: anyio.sleep_forever())
        patch.setattr(pull_requests, "run_push", lambda *_: anyio.sleep_forever())
        ana.tap_button(await ana.decide_card(push_card, "Open PR"), "Push")
        ana.tap_button(merge_card, "Merge")
        await wait_until(lambda: all(task.operation for task in tasks.list_tasks(harness.db)))
        await restore_backup(harness)

    result = await harness.run_cli("confirm-restore", "--dry-run")
    assert f"merge {merged.card_commit[:8]} of {merged.branch} into main" in result.stdout
    assert f"push {pushed.card_commit[:8]} of {pushed.branch} to {remote}" in result.stdout
    await harness.run_cli("confirm-restore", "--yes", "--reject", f"task:{merged.id}")
    await harness.start_bridge()
    await ana.wait_for_text("I did not resume its merge")
    await ana.wait_for_text("Opened https://")
    assert resolve_revision(harness, "main") == base
    assert "Merged" in (await ana.decide_card(merge_card, "Merge")).text


async def test_a_task_whose_message_is_rejected_does_not_start(harness, ana):
    harness.make_repository()
    commit_files(harness, {"uv.lock": ""})
    await ana.wait_for_card("/task add a note")
    await restore_backup(harness)
    result = await harness.run_cli("confirm-restore", "--yes", "--reject=message", "--reject=card")
    assert result.returncode == 0, result.stderr
    await harness.start_bridge()
    await ana.wait_for_text("It did not start.")
    assert harness.run_git("worktree", "list").count("\n") == 1
