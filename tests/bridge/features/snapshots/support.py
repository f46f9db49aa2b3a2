"""Changes a running bridge's project with no turn, so that no `claude` starts."""

import anyio

from bridge.domain.calls import ToolCall
from bridge.features.snapshots import change_sets
from bridge.features.snapshots.turn_snapshots import prepare_write
from stores import conversations


async def record_command(harness, command):
    """Run `command` between two snapshots of the owner's conversation, without a turn."""
    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    call = ToolCall("1", "Bash", {"command": command}, harness.project)
    await prepare_write(harness.bridge, conversation, call)
    await anyio.run_process(["bash", "-ec", command], cwd=harness.project)
    await change_sets.close_intervals(harness.bridge, conversation.id)
