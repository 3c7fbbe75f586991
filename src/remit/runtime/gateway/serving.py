"""The gateway without `remit serve`: on loopback or a Unix socket, for as long as a program needs it."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path

import uvicorn

from remit.runtime.gateway.exchange import Receive, Scope, Send

_KEEP_ALIVE_SECONDS = 600  # longer than clients keep a connection, so that none is closed under a request


class _Server(uvicorn.Server):
    """It stops at once if it is idle. Uvicorn's own polls and sleeps, which would add 0.2 s to every run."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop = asyncio.Event()

    async def main_loop(self) -> None:
        await self.stop.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.server_state.tasks:
            await super().shutdown(sockets)
            return
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the process that this is a small part of


@contextlib.asynccontextmanager
async def serving(
    app: Callable[[Scope, Receive, Send], Awaitable[None]], unix_path: Path | str | None = None
) -> AsyncIterator[str]:
    """Serve on this event loop, and yield the origin."""
    # asyncio turns Nagle's delay off only for a socket that names its protocol.
    with socket.socket(socket.AF_UNIX) if unix_path else socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(str(unix_path) if unix_path else ("127.0.0.1", 0))
        listener.listen()
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=1,
        )
        server = _Server(config)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield "http://localhost" if unix_path else f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.stop.set()
            await asyncio.shield(task)


def environment(origin: str, token: str) -> dict[str, str]:
    """What points the SDKs, and the frameworks built on them, at the gateway."""
    openai, anthropic = f"{origin}/gateway/openai/v1", f"{origin}/gateway/anthropic"
    return {
        "OPENAI_BASE_URL": openai,
        "OPENAI_API_BASE": openai,
        "OPENAI_API_KEY": token,
        "ANTHROPIC_BASE_URL": anthropic,
        "ANTHROPIC_API_URL": anthropic,
        "ANTHROPIC_API_KEY": token,
    }
