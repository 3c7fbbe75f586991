"""Posting ready-made bodies through the official SDKs, and sorting their failures."""

import asyncio
import email.utils
import math
import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import httpx2
import orjson

from remit.domain import clock
from remit.domain.text import one_line
from remit.providers.catalog import Model
from remit.providers.types import ProviderError
from remit.settings import Settings

_OVERFLOW = re.compile(r"context.(length|window|size)|prompt is too long|too many tokens|input token count", re.I)
_TIMED_OUT_UPSTREAM = (504, 524)  # a proxy gave up, and the model behind it may have carried on
_MAX_RETRY_AFTER = 86400


class Clients:
    """One SDK client per endpoint, for one event loop."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._clients: dict[tuple[str, str, str | None], Any] = {}

    async def prepare(self, model: Model) -> Model:
        """The model, ready to call. An embedded one is fetched and started first."""
        model.require_key()
        if model.provider.id == "local":
            from remit.providers.local import start

            return await asyncio.to_thread(start, model, self._settings)
        return model

    async def post(
        self, model: Model, path: str, body: bytes, *, headers: Mapping[str, str] | None = None, stream: bool = False
    ) -> httpx2.Response:
        """Raises `ProviderError`. With `stream`, the caller reads and closes the response."""
        name = "anthropic" if model.provider.dialect == "anthropic" else "openai"
        sdk = import_module(name)  # each takes a good part of a second to import
        client = self._clients.get(key := (name, model.base_url, model.api_key))
        if client is None:
            client = self._clients[key] = self._connect(sdk, model)
        options = {"headers": headers} if headers else {}
        try:
            response: httpx2.Response = await client.post(
                path, cast_to=httpx2.Response, content=body, options=options, stream=stream
            )
        except sdk.APIStatusError as error:
            raise _refusal(model, error.response) from None
        except sdk.APIConnectionError as error:
            raise _broken(model, error) from None
        return response

    def _connect(self, sdk: Any, model: Model) -> Any:
        make = sdk.AsyncAnthropic if model.provider.dialect == "anthropic" else sdk.AsyncOpenAI
        return make(
            base_url=model.base_url,
            api_key=model.api_key or "none",  # without one the SDK would send the key in its own variable
            max_retries=0,  # Remit retries, so that each attempt is held and recorded
            timeout=httpx2.Timeout(self._settings.model_timeout_seconds, connect=10),
            # The worker's concurrency is the limit: a call waiting for a connection would sit on its hold.
            http_client=sdk.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=None, keepalive_expiry=4)),
        )

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()


def _refusal(model: Model, response: httpx2.Response) -> ProviderError:
    status, text = response.status_code, response.text
    kind: Any = "refused"
    if status == 429 and "insufficient_quota" not in text:
        kind = "rate_limit"
    elif status in _TIMED_OUT_UPSTREAM:
        kind = "lost"
    elif status >= 500 or status in (408, 409):
        kind = "retry"
    elif status == 413 or (status == 400 and _OVERFLOW.search(text)):
        kind = "overflow"
    message = f"{model.spec} answered {status}: {_reason(response.content)}"
    if status == 401 and model.provider.key_envs:
        message += f" Check {model.provider.key_envs[0]}."
    elif status == 404:
        message += " Check the model's name and the base URL."
    return ProviderError(
        kind, message, retry_after=_retry_after(response.headers), status=status, body=response.content
    )


def _reason(body: bytes) -> str:
    try:
        reason = orjson.loads(body)["error"]["message"]
    except (ValueError, LookupError, TypeError):
        reason = body.decode(errors="replace")
    return one_line(str(reason), 2000)


def _retry_after(headers: httpx2.Headers) -> float | None:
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


def _broken(model: Model, error: BaseException) -> ProviderError:
    import aiohttp

    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    detail = str(causes[-1]) or type(causes[-1]).__name__
    # Only a connection that was never made proves that nothing was sent.
    if any(isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError) for cause in causes):
        address = httpx2.URL(model.base_url).netloc.decode()
        return ProviderError("retry", f"{model.spec} can't be reached at {address} ({detail}). Check that it is up.")
    return ProviderError("lost", f"The call to {model.spec} was lost in flight ({detail}).")
