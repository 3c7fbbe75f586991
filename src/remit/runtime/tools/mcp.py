"""Tools from the MCP servers in the config. Runs share a connection if the server would start alike for them."""

import asyncio
import contextlib
import hashlib
import os
import re
import tempfile
from functools import partial
from typing import IO, Any

import httpx2
import jsonschema
import orjson
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from referencing import Registry
from referencing.exceptions import Unresolvable

from remit.domain.attachments import File
from remit.domain.errors import Invalid
from remit.domain.parsing import suggest
from remit.domain.text import one_line
from remit.runtime.core.context import RunContext, Runtime
from remit.runtime.core.tool import Output, Tool, on_thread
from remit.runtime.tools import consent
from remit.runtime.tools.mcp_launch import Launch, launch_of, may_be_loaded, refusal, search_path
from remit.settings import McpServerConfig

_MAX_NAME = 64  # the longest that providers take
_MAX_IDLE = 8  # connections kept for later runs, since each working folder may need a process of its own


class _Connection:
    """A task holds it open, since the SDK's contexts must be left by the task that entered them."""

    def __init__(self, config: McpServerConfig, launch: Launch | None) -> None:
        self._config, self._launch = config, launch
        self.client: Client | None = None
        self.problem = "the connection closed"
        self.settled = asyncio.Event()
        self.task = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with contextlib.AsyncExitStack() as stack:
                    self.client = await stack.enter_async_context(Client(await self._transport(stack, log), cache=None))
                    self.settled.set()
                    await asyncio.Future()
            except Exception as error:
                log.seek(0)
                self.problem = f"{_cause(error)} {one_line(log.read(20_000)[-2000:], 2000)}".strip()
            finally:
                self.client = None
                self.settled.set()

    async def _transport(self, stack: contextlib.AsyncExitStack, log: IO[str]) -> Any:
        config = self._config
        if bool(config.url) == bool(config.command):
            raise ValueError("it needs either a command or a url")
        if launch := self._launch:
            if config.cwd is None:
                launch.cwd.mkdir(mode=0o700, parents=True, exist_ok=True)
            program, *arguments = launch.command
            env = {**config.env, "PATH": search_path(config)}
            process = StdioServerParameters(command=program, args=arguments, env=env, cwd=launch.cwd)
            return stdio_client(process, log)  # type: ignore[arg-type]
        if config.cwd is not None:
            raise ValueError("cwd goes with a command, and not with a url")
        headers = {}
        if config.bearer_token_env:
            if not (token := os.environ.get(config.bearer_token_env, "").strip()):
                raise ValueError(f"{config.bearer_token_env} is not set")
            headers["Authorization"] = f"Bearer {token}"
        http = httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [_check_access]})
        await stack.enter_async_context(http)
        return streamable_http_client(str(config.url), http_client=http)


class _Server:
    def __init__(self, name: str, config: McpServerConfig, launch: Launch | None) -> None:
        self.name, self._config, self._launch = name, config, launch
        self.users: set[asyncio.Task[Any]] = set()
        self._connection: _Connection | None = None
        self._held: set[asyncio.Task[None]] = set()

    async def _connect(self) -> tuple[Client, list[types.Tool]]:
        """Listing the tools shows that the server is there, so that no call is lost to one that died while idle."""
        for is_last in (self._connection is None, True):
            if self._connection is None:
                self._connection = _Connection(self._config, self._launch)
                self._held.add(self._connection.task)
                self._connection.task.add_done_callback(self._held.discard)
            connection = self._connection
            try:
                async with asyncio.timeout(self._config.timeout_sec):
                    await connection.settled.wait()
                    if (client := connection.client) is None:
                        raise ConnectionError(connection.problem)
                    return client, await _listing(client)
            except Exception as error:
                problem = self._problem(error)
            self._drop(connection)
            if is_last:
                break
        raise Invalid(
            f"MCP server {self.name} can't be reached: {problem}. Check [mcp_servers.{self.name}] in config.toml.",
            code="mcp_server",
        )

    def _drop(self, connection: _Connection) -> None:
        if self._connection is connection:
            self._connection = None
            connection.task.cancel()

    def _problem(self, error: Exception) -> str:
        return f"no answer within {self._config.timeout_sec:g} s" if isinstance(error, TimeoutError) else _cause(error)

    async def tools(self) -> list[Tool]:
        offered, chosen = (await self._connect())[1], self._config.tools
        names = sorted(tool.name for tool in offered)
        if missing := [name for name in chosen or () if name not in names]:
            hint = suggest(missing[0].removeprefix(f"{self.name}__"), names)
            raise Invalid(
                f"MCP server {self.name} has no tool {missing[0]}.{hint} Correct `tools` under "
                f"[mcp_servers.{self.name}] in config.toml. It has: {one_line(', '.join(names), 2000) or 'none'}.",
                code="mcp_server",
            )
        return [self._adopt(tool) for tool in offered if chosen is None or tool.name in chosen]

    def _adopt(self, tool: types.Tool) -> Tool:
        hints, schema = tool.annotations or types.ToolAnnotations(), {"properties": {}, **tool.input_schema}
        return Tool(
            _portable(f"{self.name}__{tool.name}"),
            tool.description or "",
            lambda: schema,
            partial(_checked, schema),
            run=partial(self._call, tool.name),
            read_only=bool(hints.read_only_hint),
            idempotent=bool(hints.read_only_hint or hints.idempotent_hint),
            granted=lambda grant: self.name in grant.mcp_servers,
        )

    async def _call(self, name: str, context: RunContext, arguments: dict[str, Any]) -> Output:
        pool = await context.runtime.shared(_pool)
        client, _tools = await pool.server(self.name, self._launch)._connect()
        try:
            async with asyncio.timeout(self._config.timeout_sec):
                result = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise Invalid(f"MCP server {self.name} refused the call: {error.message}") from None
            text = (
                f"The call to MCP server {self.name} broke off ({self._problem(error)}), so its outcome is unknown: "
                "it may or may not have taken effect. Check before you repeat it."
            )
            return Output(text, is_error=True, extra={"unknown_outcome": True})
        return _output(result)

    async def close(self) -> None:
        if self._connection:
            self._drop(self._connection)
        await asyncio.gather(*self._held, return_exceptions=True)


async def _check_access(response: httpx2.Response) -> None:
    if response.status_code in (401, 403):  # the SDK would report only "an error response"
        raise PermissionError(f"it answered {response.status_code}, so check its bearer token")


async def _listing(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__


def _portable(name: str) -> str:
    """A name that had to change gets a digest, so that two never become one."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_MAX_NAME]
    return name if plain == name else f"{plain[: _MAX_NAME - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _checked(schema: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    # With an empty registry, a schema can't make Remit fetch a URL. What can't be checked is left to the server.
    with contextlib.suppress(jsonschema.SchemaError, Unresolvable):
        try:
            jsonschema.validate(arguments, schema, registry=Registry())
        except jsonschema.ValidationError as error:
            raise Invalid(f"{'.'.join(map(str, error.absolute_path)) or 'Arguments'}: {error.message}.") from None
    return arguments


def _output(result: types.CallToolResult) -> Output:
    parts, files = [], []
    for block in result.content:
        inner = getattr(block, "resource", block)
        if (text := getattr(inner, "text", None)) is not None:
            parts += [text] if text else []
        elif file := _file(inner):
            files.append(file)
        else:
            parts.append(f"[{block.type} {getattr(inner, 'uri', 'not shown')}]")
    if not parts and result.structured_content is not None:
        parts = [orjson.dumps(result.structured_content).decode()]
    return Output("\n".join(parts), is_error=result.is_error, files=files)


def _file(content: object) -> File | None:
    with contextlib.suppress(ValueError):  # its base64 is broken
        if isinstance(content, types.ImageContent):
            return File(content.data, content.mime_type)
        if isinstance(content, types.BlobResourceContents):
            return File(content.blob, content.mime_type, str(content.uri).rpartition("/")[2][-200:])
    return None


class _Pool:
    def __init__(self, configs: dict[str, McpServerConfig]) -> None:
        self._configs = configs
        self._servers: dict[tuple[str, Launch | None], _Server] = {}  # the most recently used is last
        self._closing: set[asyncio.Task[None]] = set()

    def server(self, name: str, launch: Launch | None) -> _Server:
        """It stays open at least until the calling task ends."""
        server = self._servers.pop((name, launch), None) or _Server(name, self._configs[name], launch)
        self._servers[name, launch] = server
        if (task := asyncio.current_task()) and task not in server.users:
            server.users.add(task)
            task.add_done_callback(server.users.discard)
        self._close(
            [key for key, each in self._servers.items() if not each.users][: -max(_MAX_IDLE, len(self._configs))]
        )
        return server

    def _close(self, keys: list[tuple[str, Launch | None]]) -> None:
        for key in keys:
            self._closing.add(task := asyncio.create_task(self._servers.pop(key).close()))
            task.add_done_callback(self._closing.discard)

    async def aclose(self) -> None:
        self._close(list(self._servers))
        await asyncio.gather(*self._closing)


def _pool(runtime: Runtime) -> contextlib.aclosing[_Pool]:
    return contextlib.aclosing(_Pool(runtime.settings.mcp_servers))


async def _launch(context: RunContext, name: str) -> Launch | None:
    settings = context.settings
    if not settings.mcp_servers[name].command or settings.mcp_servers[name].url:
        return None
    launch = await on_thread(context, lambda: launch_of(settings, name, context.workdir()))
    if launch.code_in_workdir and not settings.host_is_sandbox and (how := await _reach(context, name, launch)):
        raise refusal(
            name,
            f"would load code from {launch.code_in_workdir} and run it outside the sandbox, but agents {how}. "
            'Keep the server outside the working folder, or allow this with cwd = "."',
        )
    return launch


async def _reach(context: RunContext, name: str, launch: Launch) -> str | None:
    """How the working folder's code may be an agent's, as the rest of a sentence about agents."""
    others = (context.settings.mcp_servers[each] for each in context.grant.mcp_servers - {name})
    # A goal has a workspace if any of its agents can write.
    if context.grant.can_write or context.run.workspace or any(each.command and not each.read_only for each in others):
        return f"can change files in {context.workdir()}"
    if launch.code_in_workdir == launch.cwd:  # only its empty folder lies there, which isn't worth a search
        return None
    change = await consent.change_in(context.runtime.storage, context.workdir(), context.masker)
    return next((f"have changed {file}" for file in change.files if may_be_loaded(file)), None)


async def tools_for(context: RunContext) -> list[Tool]:
    if missing := sorted(context.grant.mcp_servers - context.settings.mcp_servers.keys()):
        raise Invalid(f"This worker has no MCP server {missing[0]}. Add [mcp_servers.{missing[0]}] to its config.toml.")
    pool, tools = await context.runtime.shared(_pool), []
    for name in sorted(context.grant.mcp_servers):
        tools += await pool.server(name, await _launch(context, name)).tools()
    return tools
