"""The connections to providers."""

import asyncio
import contextlib
import socket
import time
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, cast

from remit.providers import failures, scripted
from remit.providers.answers import Answer, network_errors
from remit.providers.catalog import SCRIPTED, Model
from remit.providers.endpoints import Endpoint, endpoint_of
from remit.providers.headers import merged
from remit.settings import Settings

if TYPE_CHECKING:
    import aiohttp

# Routers forget a connection that is quiet while a model thinks. macOS calls the first of these TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 6}


class Clients:
    """The connections to providers, for one event loop. Nothing is retried here: each attempt needs its own hold."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._session: aiohttp.ClientSession | None = None
        self._endpoints: dict[tuple[str, str, str, str | None], Endpoint] = {}
        self.plain_only: set[str] = set()  # models whose server refused to stream, or left out a stream's usage

    async def prepare(self, model: Model) -> Model:
        """The model, ready to call. An embedded one is fetched and started first."""
        model.require_key()
        if not model.stream:
            self.plain_only.add(model.spec)
        if model.provider.id == "local":
            from remit.providers.local import start

            return await asyncio.to_thread(start, model, self._settings)
        if model.provider is not SCRIPTED:
            self._endpoint(model)  # so that a bad address is refused before any money is held
        return model

    @contextlib.asynccontextmanager
    async def open(
        self, model: Model, path: str, body: bytes | None, *, headers: Mapping[str, str] | None = None, query: str = ""
    ) -> AsyncIterator[Answer]:
        """`send`, with the answer closed afterwards."""
        answer = await self.send(model, path, body, headers, query)
        try:
            yield answer
        finally:
            answer.close()

    async def send(
        self, model: Model, path: str, body: bytes | None, headers: Mapping[str, str] | None = None, query: str = ""
    ) -> Answer:
        """A successful answer, still unread, to be closed. Without a body it is a GET. Raises `ProviderError`."""
        began = time.perf_counter()
        if model.provider is SCRIPTED and body:
            return Answer(model, cast("aiohttp.ClientResponse", await scripted.respond(model.name, body)), began)
        endpoint = self._endpoint(model)
        url = endpoint.url(path, remember=body is not None)
        try:
            response = await (self._session or self._connect()).request(
                "GET" if body is None else "POST",
                url.extend_query(query) if query else url,
                data=body,
                headers=merged(endpoint.headers, headers) if headers else endpoint.headers,
                allow_redirects=False,  # a redirect could take the key elsewhere
                **endpoint.options,
            )
        except network_errors() as error:
            raise failures.unanswered(model, url, error, began) from None
        if response.status < 300:
            return Answer(model, response, began)
        said = b""
        with contextlib.suppress(*network_errors()):  # its status says enough
            said = await response.read()
        raise failures.refusal(model, response.status, said, response.headers, began)

    def _endpoint(self, model: Model) -> Endpoint:
        key = (model.provider.id, model.provider.dialect, model.base_url, model.api_key)
        if key not in self._endpoints:
            self._endpoints[key] = endpoint_of(model)
        return self._endpoints[key]

    def _connect(self) -> "aiohttp.ClientSession":
        import aiohttp

        self._session = aiohttp.ClientSession(
            # The worker's concurrency is the limit: a call waiting for a connection would sit on its hold.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4, socket_factory=_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=30, sock_read=self._settings.model_timeout_seconds),
        )
        return self._session

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _socket(address: "aiohttp.AddrInfoType") -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made
