"""The user's MCP servers: which of them fail to start, and how long a new process waits."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from bridge.claude.connection import AgentConnection
from bridge.core.outbound import enqueue_message
from bridge.core.runtime import Bridge
from bridge.domain.calls import ToolCall
from bridge.domain.conversations import Conversation
from bridge.markup import Markdown, format_markdown, truncate_text
from config.redaction import redact_secrets
from stores import cards, key_values
from stores.database import Database

WAIT_VARIABLE = "CLAUDE_CODE_MCP_STARTUP_WAIT_MS"
FULL_WAIT_MS, SHORT_WAIT_MS = 30_000, 5_000
POLL_INTERVAL_SECONDS = 0.5
MAX_PENDING_SECONDS = 10
_KEY = "failed MCP servers"


@dataclass(frozen=True)
class ServerFailure:
    project: str
    server: str
    error: str


def list_failures(db: Database, project: Path | None = None) -> list[ServerFailure]:
    failures = (ServerFailure(**fields) for fields in key_values.get_value(db, _KEY) or ())
    return [each for each in failures if not project or each.project == str(project)]


def format_failure(failure: ServerFailure) -> Markdown:
    return format_markdown(t"The MCP server {failure.server:code} does not start: {failure.error}")


def build_wait_environment(db: Database, conversation: Conversation) -> dict[str, str]:
    """Return the startup timeout. It covers all servers, so a hung one would delay each start."""
    has_failures = bool(list_failures(db, conversation.project))
    resumes_mcp_call = any(
        card.conversation == conversation.id and card.tool.startswith("mcp__")
        for card in cards.list_unhandled_cards(db)
    )
    if resumes_mcp_call or conversation.is_unattended:  # both fail without their server
        return {WAIT_VARIABLE: str(SHORT_WAIT_MS if has_failures else FULL_WAIT_MS)}
    return {WAIT_VARIABLE: "0" if has_failures else str(MAX_PENDING_SECONDS * 1000)}


async def wait_for_working_servers(
    db: Database, conversation: Conversation, process: AgentConnection
) -> None:
    """Replace Claude Code's own wait, which is off while any server is known to fail."""
    failed_names = {each.server for each in list_failures(db, conversation.project)}
    with anyio.move_on_after(MAX_PENDING_SECONDS), suppress(Exception):  # the process may exit
        while failed_names and any(
            server["status"] == "pending" and server["name"] not in failed_names
            for server in await process.list_mcp_servers()
        ):
            await anyio.sleep(0.05)


async def is_read_only(process: AgentConnection, call: ToolCall) -> bool:
    """Return whether the server of an MCP call marks its tool as read-only."""
    return call.kind == "mcp" and any(
        tool.get("annotations", {}).get("readOnly")
        for server in await process.list_mcp_servers()
        for tool in server.get("tools", ())
        if re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server['name']}__{tool['name']}") == call.tool
    )


async def monitor_startup(
    bridge: Bridge, conversation: Conversation, process: AgentConnection
) -> None:
    """Poll a new process until none of its servers is pending."""
    started, is_pending = time.monotonic(), True
    while is_pending:
        await anyio.sleep(POLL_INTERVAL_SECONDS)
        try:
            servers = await process.list_mcp_servers()
        except Exception:  # the process has ended, for which the SDK raises a bare Exception
            return
        is_overdue = time.monotonic() - started > MAX_PENDING_SECONDS
        await bridge.commit_with_retry(
            partial(record_states, bridge.db, conversation, servers, is_overdue)
        )
        is_pending = any(server["status"] == "pending" for server in servers)


def record_states(
    db: Database, conversation: Conversation, servers: list[dict[str, Any]], is_overdue: bool
) -> None:
    """Store the project's failures, and report each new one. `is_overdue` counts a pending one."""
    project, stored = str(conversation.project), list_failures(db)
    known = {each.server: each for each in stored if each.project == project}
    failures = [each for each in stored if each.project != project]
    for server in servers:
        name, status = server["name"], server["status"]
        if status in ("failed", "pending") and name in known:
            failures.append(known[name])
        elif status == "failed" or (status == "pending" and is_overdue):
            error = server.get("error") or f"no answer within {MAX_PENDING_SECONDS} s"
            failures.append(
                failure := ServerFailure(project, name, truncate_text(redact_secrets(error), 200))
            )
            # A slow server fails and recovers with every new process.
            is_due = time.time() - (key_values.get_value(db, f"MCP notice:{name}") or 0) > 86400
            if is_due and all(each.server != name for each in stored):
                key_values.set_value(db, f"MCP notice:{name}", time.time())
                line = f"{format_failure(failure)}\n\nClaude works without it. /mcp reconnects it."
                enqueue_message(db, conversation.address, line, silent=True)
    if set(failures) != set(stored):
        key_values.set_value(db, _KEY, [vars(each) for each in failures])
