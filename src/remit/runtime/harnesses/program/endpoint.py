"""A program's only way to the world: the gateway and its tools, on loopback or through a socket into its sandbox."""

import contextlib
import os
import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from remit.runtime import gateway
from remit.runtime.sandbox import port_bridge
from remit.runtime.sandbox.processes import Sink

PYTHON = Path(sys.base_exec_prefix, "bin", f"python3.{sys.version_info.minor}")  # runs the port bridge
_PORT = 47_411  # on the sandbox's own loopback, and out of the way of servers that the program may start
_SOCKET = "remit.sock"


class Endpoint:
    """An ASGI app, which also knows when the program last showed any life."""

    def __init__(self, models: ASGIApp, tools: ASGIApp) -> None:
        self._models, self._tools = models, tools
        self._open_requests = 0
        self._last_heard = time.monotonic()

    @property
    def silent_seconds(self) -> float:
        return 0 if self._open_requests else time.monotonic() - self._last_heard

    def hearing(self, sink: Sink) -> Sink:
        def hear(data: bytes) -> None:
            self._last_heard = time.monotonic()
            sink(data)

        return hear

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._open_requests += 1
        try:
            await (self._tools if scope["path"] == "/mcp" else self._models)(scope, receive, send)
        finally:
            self._open_requests -= 1
            self._last_heard = time.monotonic()


@dataclass(frozen=True)
class Address:
    origin: str  # as the program sees it
    prefix: tuple[str, ...] = ()  # goes before its command
    port: int | None = None  # on the host, which its sandbox must leave open


@contextlib.asynccontextmanager
async def opened(endpoint: Endpoint, home: Path, *, isolated: bool) -> AsyncIterator[Address]:
    if not isolated or sys.platform != "linux":  # elsewhere a sandbox shares the host's loopback
        async with gateway.serving(endpoint) as origin:
            yield Address(origin, port=urlsplit(origin).port)
        return
    (home / _SOCKET).unlink(missing_ok=True)
    folder = os.open(home, os.O_PATH)
    try:
        async with gateway.serving(endpoint, f"/proc/self/fd/{folder}/{_SOCKET}"):  # a socket's path must be short
            source = Path(port_bridge.__file__).read_text(encoding="utf-8")
            prefix = (str(PYTHON), "-I", "-S", "-c", source, str(home / _SOCKET), str(_PORT))
            yield Address(f"http://127.0.0.1:{_PORT}", prefix)
    finally:
        os.close(folder)
