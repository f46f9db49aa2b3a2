"""Serves the bridge's tools to Claude Code as an MCP server."""

import base64
from collections.abc import Sequence
from typing import Any

from mcp import types
from mcp.server import Server

from bridge.concurrency import preload_module
from bridge.domain.events import TOOL_SERVER
from bridge.domain.tools import BoundTool, ToolResult


def build_servers(tools: Sequence[BoundTool]) -> dict[str, Any]:
    """Return the SDK's `mcp_servers` option, for an in-process server."""
    if not tools:
        return {}
    server = {"type": "sdk", "name": TOOL_SERVER, "instance": create_server(tools)}
    return {TOOL_SERVER: server | {"alwaysLoad": True}}


async def preload_protocol() -> None:
    """Import what the first MCP request needs, which takes 0.2 s if the import is lazy."""
    await preload_module("mcp_types.methods")


def create_server(tools: Sequence[BoundTool]) -> Server[Any]:
    tools_by_name = {tool.name: tool for tool in tools}

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_describe_tool, tools)))

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if not (tool := tools_by_name.get(call.name)):
            return _encode_result(ToolResult(f"There is no tool {call.name}.", is_error=True))
        return _encode_result(await tool.run(call.arguments or {}))

    return Server[Any](TOOL_SERVER, on_list_tools=list_tools, on_call_tool=call_tool)


def _describe_tool(tool: BoundTool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.schema,
        _meta={"anthropic/alwaysLoad": tool.always_load},
    )


def _encode_result(result: ToolResult) -> types.CallToolResult:
    images = (
        types.ImageContent(mime_type="image/png", data=base64.b64encode(image).decode())
        for image in result.png_images
    )
    content: list[types.ContentBlock] = [types.TextContent(text=result.text), *images]
    return types.CallToolResult(content=content, is_error=result.is_error)
