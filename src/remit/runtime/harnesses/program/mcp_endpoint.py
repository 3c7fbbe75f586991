"""The MCP side of a run's tools. The SDK is slow to import, so this waits until a program asks for it."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from remit.runtime.core.tool import Tool
from remit.runtime.harnesses.program.base import SERVER

Request = ServerRequestContext[Any, Any]
Call = Callable[[str, dict[str, Any]], Awaitable[tuple[list[str], bool]]]


async def answer(tools: Collection[Tool], call: Call, scope: Scope, receive: Receive, send: Send) -> None:
    """Answer one request. `call` returns the texts of a result, and whether it is an error."""

    async def on_list(request: Request, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(tool) for tool in tools])

    async def on_call(request: Request, params: types.CallToolRequestParams) -> types.CallToolResult:
        texts, is_error = await call(params.name, params.arguments or {})
        return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], is_error=is_error)

    server: Server[Any] = Server(SERVER, on_list_tools=on_list, on_call_tool=on_call)
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def _described(tool: Tool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.schema.parameters,
        annotations=types.ToolAnnotations(read_only_hint=tool.read_only and not tool.operation),
    )
