"""An MCP server whose schemas some providers refuse. Each tool answers with the arguments that it got."""

import json

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

TEXT = {"type": "string"}
SCHEMAS = {
    "find": {
        "type": "object",
        "oneOf": [
            {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
            {"properties": {"name": TEXT}, "required": ["name"]},
        ],
    },
    "query": {"type": "object", "properties": {"$filter": TEXT}, "required": ["$filter"]},
    "broken": {"type": "object", "properties": {"when": {"type": "datetime"}}},
}


async def on_list(request, params):
    return types.ListToolsResult(tools=[types.Tool(name=name, input_schema=each) for name, each in SCHEMAS.items()])


async def on_call(request, params):
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(params.arguments))])


async def serve():
    server = Server("odd", on_list_tools=on_list, on_call_tool=on_call)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(serve)
