"""Posting ready-made bodies to providers, and sorting their failures."""

import asyncio
import contextlib
import email.utils
import math
import os
import re
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, cast

import orjson
from yarl import URL

from remit.domain import clock
from remit.domain.errors import Invalid
from remit.domain.text import one_line
from remit.providers import scripted
from remit.providers.catalog import SCRIPTED, Model
from remit.providers.dialects.streams import Stream
from remit.providers.types import ProviderError
from remit.settings import Settings

if TYPE_CHECKING:
    import aiohttp

ANTHROPIC_VERSION = "2023-06-01"
_OVERFLOW = re.compile(r"context.(length|window|size|limit)|prompt is too long|too many tokens|input token count", re.I)
_NO_MONEY = re.compile(r"insufficient_quota|spend_limit")  # a 429 that waiting doesn't cure
_TIMED_OUT_UPSTREAM = (504, 524)  # a proxy gave up, and the model behind it may have carried on
_MAX_RETRY_AFTER = 86400
_DRAIN_SECONDS = 0.5
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


@dataclass(frozen=True, slots=True)
class Response:
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class _Endpoint:
    url: URL
    headers: dict[str, str]
    options: dict[str, Any]


class Clients:
    """The connections to providers, for one event loop. Nothing is retried here: each attempt needs its own hold."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._session: aiohttp.ClientSession | None = None
        self._endpoints: dict[tuple[str, str, str | None, str], _Endpoint] = {}

    async def prepare(self, model: Model) -> Model:
        """The model, ready to call. An embedded one is fetched and started first."""
        model.require_key()
        if model.provider.id == "local":
            from remit.providers.local import start

            return await asyncio.to_thread(start, model, self._settings)
        return model

    async def post(self, model: Model, path: str, body: bytes) -> Response:
        """Raises `ProviderError`."""
        response = await self._send(model, path, body)  # a context manager for each call slows a busy worker
        try:
            return Response(await response.read())
        except _network_errors() as error:
            raise _lost(model, error) from None

    async def stream(
        self, model: Model, path: str, body: bytes, stream: Stream, on_text: Callable[[str], object]
    ) -> Response | None:
        """Read a whole reply into `stream`. A server that answers plainly instead has its answer returned."""
        async with self.open(model, path, body) as response:
            if response.content_type != "text/event-stream":
                return Response(await response.read())
            while not stream.ended and (chunk := await response.content.readany()):
                stream.feed(chunk)
                on_text(stream.new_text())
            stream.flush()
            if stream.error is not None:
                raise gave_up(model, stream)
            if stream.garbled or not stream.complete:
                raise broke_off(model)
            await drain(response)
            return None

    @contextlib.asynccontextmanager
    async def open(
        self,
        model: Model,
        path: str,
        body: bytes | None,
        *,
        headers: Mapping[str, str] | None = None,
        query: str = "",
    ) -> "AsyncIterator[aiohttp.ClientResponse]":
        """A successful response, still unread. Without a body it is a GET. Raises `ProviderError`, also in reading."""
        response = await self._send(model, path, body, headers, query)
        try:
            yield response
        except _network_errors() as error:
            raise _lost(model, error) from None
        finally:
            response.release()

    async def _send(
        self, model: Model, path: str, body: bytes | None, headers: Mapping[str, str] | None = None, query: str = ""
    ) -> "aiohttp.ClientResponse":
        if model.provider is SCRIPTED and body:
            return cast("aiohttp.ClientResponse", await scripted.respond(model.name, body))
        endpoint = self._endpoints.get(key := (model.provider.id, model.base_url, model.api_key, path))
        if endpoint is None:
            endpoint = _endpoint(model, path)
            if body is not None:
                self._endpoints[key] = endpoint
        try:
            response = await (self._session or self._connect()).request(
                "GET" if body is None else "POST",
                endpoint.url.extend_query(query) if query else endpoint.url,
                data=body,
                headers={**endpoint.headers, **headers} if headers else endpoint.headers,
                allow_redirects=False,  # a redirect could take the key elsewhere
                **endpoint.options,
            )
            if response.status >= 300:
                raise refusal(model, response.status, await response.read(), response.headers)
        except _network_errors() as error:
            raise _unanswered(model, endpoint.url, error) from None
        return response

    def _connect(self) -> "aiohttp.ClientSession":
        import aiohttp

        self._session = aiohttp.ClientSession(
            # The worker's concurrency is the limit: a call waiting for a connection would sit on its hold.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=30, sock_read=self._settings.model_timeout_seconds),
        )
        return self._session

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _network_errors() -> tuple[type[Exception], ...]:
    import aiohttp

    return aiohttp.ClientError, TimeoutError


def _lost(model: Model, error: Exception) -> ProviderError:
    return ProviderError("outage", f"The call to {model.spec} was lost in flight ({_detail(error)}).", billed="hold")


def _unanswered(model: Model, url: URL, error: Exception) -> ProviderError:
    """Only a connection that was never made proves that nothing was sent."""
    import aiohttp

    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError):
        where = url.host_port_subcomponent
        message = f"{model.spec} can't be reached at {where} ({_detail(error)}). Check that it is up."
        return ProviderError("outage", message)
    return _lost(model, error)


def _detail(error: Exception) -> str:
    return str(error) or type(error).__name__


def _endpoint(model: Model, path: str) -> _Endpoint:
    try:
        base = URL(model.base_url.strip())
    except ValueError:
        base = URL()
    if base.scheme not in ("http", "https") or not base.host:
        source = model.provider.base_url_env or f"base_url of [providers.{model.provider.id}]"
        raise Invalid(f"The base URL of {model.spec} is not a URL. Make {source} start with https:// or http://.")
    headers = {"content-type": "application/json", "user-agent": "remit"}
    if model.provider.dialect == "anthropic":
        headers |= {"anthropic-version": ANTHROPIC_VERSION} | ({"x-api-key": model.api_key} if model.api_key else {})
    elif model.api_key:
        headers["authorization"] = f"Bearer {model.api_key}"
    if model.provider.id == "openai":
        headers |= {name: value for name, env in _OPENAI_ACCOUNT.items() if (value := os.environ.get(env))}
    options: dict[str, Any] = {"ssl": _system_trust()} if base.scheme == "https" else {}
    if model.provider.id == "local":  # it answers one call at a time, and closes the connection if it dies
        import aiohttp

        options["timeout"] = aiohttp.ClientTimeout(connect=30)
    if not (base.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(base.host)):
        options["proxy"] = urllib.request.getproxies().get(base.scheme)
    return _Endpoint(base.with_path(base.path.rstrip("/") + path, keep_query=True), headers, options)


@cache
def _system_trust() -> ssl.SSLContext:
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def refusal(model: Model, status: int, body: bytes, headers: Mapping[str, str]) -> ProviderError:
    text = body.decode(errors="replace")
    kind: Any = "refused"
    if status == 402 or _NO_MONEY.search(text):
        kind = "no_credit"
    elif status == 429:
        kind = "rate_limit"
    elif status in (401, 403, 404):
        kind = "denied"
    elif status >= 500 or status in (408, 409):
        kind = "outage"
    elif status == 413 or (status == 400 and _OVERFLOW.search(text)):
        kind = "overflow"
    message = f"{model.spec} answered {status}: {_reason(text)}"
    if status == 401 and model.provider.key_envs:
        message += f" Check {model.provider.key_envs[0]}."
    elif status == 404 or status < 400:
        message += " Check the model's name and the base URL."
    billed: Any = "hold" if status in _TIMED_OUT_UPSTREAM else "nothing"
    return ProviderError(kind, message, billed=billed, retry_after=_retry_after(headers), status=status, body=body)


def gave_up(model: Model, stream: Stream) -> ProviderError:
    """An error inside a stream. Before the model has begun, it is what a plain call would have got as a status."""
    text = f"{stream.error_code} {stream.error}"
    kind: Any = "outage"
    if stream.started:
        return ProviderError(kind, f"{model.spec} gave up: {stream.error}", billed="hold")
    if _NO_MONEY.search(text):
        kind = "no_credit"
    elif "rate_limit" in stream.error_code:
        kind = "rate_limit"
    elif _OVERFLOW.search(text):
        kind = "overflow"
    return ProviderError(kind, f"{model.spec} gave up: {stream.error}", status=429 if kind == "rate_limit" else None)


def broke_off(model: Model) -> ProviderError:
    return ProviderError("outage", f"The reply from {model.spec} broke off.", billed="hold")


async def drain(response: "aiohttp.ClientResponse") -> None:
    """Read past a stream's last event, only so that the connection can be used again."""
    with contextlib.suppress(Exception):
        async with asyncio.timeout(_DRAIN_SECONDS):
            await response.read()


def _reason(text: str) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        body = orjson.loads(text)
        text = str((body[0] if isinstance(body, list) else body)["error"]["message"])  # Gemini sends a list
    return one_line(text, 2000)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif ":" in headers["retry-after"]:
            seconds = (email.utils.parsedate_to_datetime(headers["retry-after"]) - clock.now()).total_seconds()
        else:
            seconds = float(headers["retry-after"])
    except (KeyError, ValueError, TypeError):
        return None
    return min(max(seconds, 0), _MAX_RETRY_AFTER) if math.isfinite(seconds) else None
