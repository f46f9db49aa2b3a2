"""What the authorizer and the approvals both know of one process."""

from bridge.claude.connection import AgentConnection
from bridge.core import sandboxing
from bridge.core.runtime import Bridge, Turn
from bridge.core.standing_permissions import StandingPermissions
from bridge.domain.calls import Authorization, ToolCall
from bridge.domain.conversations import Conversation
from stores import inbox

DEFER = Authorization("defer")


class ProcessContext:
    def __init__(self, bridge: Bridge, process: AgentConnection) -> None:
        self.bridge, self.db, self.process = bridge, bridge.db, process
        self.sandbox: sandboxing.Sandbox | None = None  # set before the process starts
        self.permissions = StandingPermissions(self.db, process, bridge.registry)

    def find_turn(self, call: ToolCall) -> Turn | None:
        """Return the call's turn, or None for a subagent's call or a background task's report."""
        is_own = self.process.is_answering and not call.agent
        return self.bridge.turns.get(self.process.conversation) if is_own else None

    def needs_sandbox(self, call: ToolCall, conversation: Conversation) -> bool:
        """Return whether the sandbox was turned on after this process started."""
        if self.sandbox or call.kind != "shell":
            return False
        return bool(sandboxing.find_provider(self.bridge, conversation))

    def restart_in_sandbox(self, *, can_defer: bool) -> Authorization:
        """Replace the process. The new one resumes `call`, or Claude is told to repeat it."""
        if can_defer:
            return DEFER
        if turn := self.bridge.turns.get(self.process.conversation):
            inbox.transition_prompt(self.db, turn.prompt.id, "paused")  # it is not a crash
        self.bridge.spawn_task(self.bridge.pool.drop_process, self.process)
        return Authorization(
            "deny", "Not run: Claude Code restarts in the sandbox. Repeat it then."
        )
