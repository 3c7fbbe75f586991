"""MCP over streamable HTTP. It keeps no sessions, so any server can answer any request."""

import inspect
import json
import logging
from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from remit import __version__
from remit.domain.errors import Invalid, RemitError
from remit.domain.parsing import parse, suggest
from remit.domain.person_only import SchemaForModels
from remit.domain.python_tools import NO_PYTHON_TOOLS
from remit.domain.text import storable
from remit.interfaces.mcp.tools import TOOLS, Call
from remit.runtime.core.context import Runtime
from remit.services.core import idempotency, views
from remit.services.core.actors import Actor
from remit.store.transaction import Tx

log = logging.getLogger("remit.mcp")
Context = ServerRequestContext[Any, Any]
_INSTRUCTIONS = """\
Remit runs teams of agents on a budget. With a person's key, hand it work with create_goal and follow it with get_goal.
With an agent's key, work for it: list_tasks with status "ready", claim_task, do what the brief says, then submit_task.
Check other agents' work with list_tasks (status "awaiting_verification"), get_task and verify_task."""


@cache
def _listing() -> list[types.Tool]:
    return [
        types.Tool(
            name=name,
            description=inspect.getdoc(tool.run),
            input_schema=tool.arguments.model_json_schema(schema_generator=SchemaForModels),
            annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
        )
        for name, tool in TOOLS.items()
    ]


class Endpoint:
    """An ASGI app. What is in front of it checks Host and Origin, and puts the actor in the request's state."""

    def __init__(self, runtime: Runtime, max_body_bytes: int) -> None:
        self._runtime = runtime
        server: Server[Any] = Server(
            "remit", version=__version__, instructions=_INSTRUCTIONS, on_list_tools=self._list, on_call_tool=self._call
        )
        self._manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=max_body_bytes
        )

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._manager.handle_request(scope, receive, send)

    async def _list(self, context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        return types.ListToolsResult(tools=_listing())

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        assert context.request
        try:
            view = await self._run(context.request.state.actor, params.name, params.arguments or {})
            return _result(view.model_dump(mode="json"))
        except idempotency.Repeated as repeat:
            return _result(repeat.result)
        except RemitError as error:
            return _refusal(error)
        except Exception:
            log.exception("The tool %s failed unexpectedly.", params.name)
            return _refusal(RemitError("Remit failed unexpectedly. The server's log has the cause.", code="internal"))

    async def _run(self, actor: Actor, name: str, arguments: dict[str, Any]) -> views.View:
        if (tool := TOOLS.get(name)) is None:
            raise Invalid(f"There is no tool {name[:100]}.{suggest(name, TOOLS)}", code="unknown_tool")
        given, storage = parse(tool.arguments, arguments, name), self._runtime.storage

        def operation(tx: Tx) -> views.View:
            call = Call(tx, actor, self._runtime.functions.app if actor.is_admin else NO_PYTHON_TOOLS)
            if key := getattr(given, "idempotency_key", None):
                asked = json.dumps([name, arguments], sort_keys=True).encode()
                return idempotency.once(tx, actor, key, asked, lambda: tool.run(call, given))
            return tool.run(call, given)

        return await (storage.read(operation) if tool.read_only else storage.write(operation))


def _result(value: dict[str, Any]) -> types.CallToolResult:
    text = types.TextContent(text=json.dumps(value, ensure_ascii=False))
    return types.CallToolResult(content=[text], structured_content=value)


def _refusal(error: RemitError) -> types.CallToolResult:
    detail = storable(error.message)
    text = types.TextContent(text=f"{error.code}: {detail}")
    return types.CallToolResult(
        content=[text], structured_content={"code": error.code, "detail": detail}, is_error=True
    )
