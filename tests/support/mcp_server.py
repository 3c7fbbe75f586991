"""An MCP server to call: over stdio, or over HTTP with a bearer token if it is given a port."""

import asyncio
import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import BlobResourceContents, EmbeddedResource, ImageContent, ToolAnnotations

TOKEN = "dummy-mcp-token-0123456789"
server = MCPServer("notes")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def about() -> str:
    """This process and its environment."""
    return f"{os.getpid()} {dict(os.environ)}"


@server.tool(name="sums.add", annotations=ToolAnnotations(idempotent_hint=True))
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
def note_and_exit(path: str) -> str:
    with Path(path).open("a") as file:
        file.write("noted\n")
    os._exit(1)


@server.tool()
async def hang() -> str:
    await asyncio.Future()


@server.tool()
def break_down() -> str:
    raise RuntimeError


@server.tool()
def show(image: str, document: str) -> list:
    """Takes base64, and gives it back as content."""
    resource = BlobResourceContents(uri="file:///bills/may.pdf", mime_type="application/pdf", blob=document)
    shown = ImageContent(type="image", data=image, mime_type="image/png")
    return ["Here.", shown, EmbeddedResource(type="resource", resource=resource)]


def guarded(app):
    async def guard(scope, receive, send):
        if scope["type"] == "http" and (b"authorization", f"Bearer {TOKEN}".encode()) not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401, "headers": []})
            await send({"type": "http.response.body"})
        else:
            await app(scope, receive, send)

    return guard


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        uvicorn.run(guarded(server.streamable_http_app()), port=int(sys.argv[1]), log_level="error")
    else:
        server.run()
