"""The gateway's routes. It is plain ASGI, since it passes bytes on and refuses in the providers' own format."""

import asyncio
import contextlib
import math
import re

import orjson

from remit.domain.errors import Forbidden, LeaseLost, RemitError, TooLarge, Unauthenticated, Unavailable
from remit.providers.dialects.base import Wire
from remit.providers.dialects.chat import ChatCompletions
from remit.providers.dialects.embeddings import Embeddings
from remit.providers.dialects.messages import Messages
from remit.providers.dialects.responses import Responses
from remit.providers.types import ProviderError
from remit.runtime.core.context import Runtime
from remit.runtime.gateway import request_bounds, routing, waiting
from remit.runtime.gateway.exchange import Exchange, Receive, Scope, Send, for_client
from remit.runtime.gateway.metered_call import Exhausted, MeteredCall
from remit.runtime.gateway.session import Session, Sessions
from remit.services.queue import run_tokens

_PATH = re.compile(r"(?:/gateway)?/(openai/v1|anthropic)(/.*)")
_METERED: dict[tuple[str, str], tuple[str, Wire]] = {
    ("openai/v1", ChatCompletions.path): ("openai-chat", ChatCompletions()),
    ("openai/v1", Responses.path): ("openai", Responses()),
    ("openai/v1", Embeddings.path): ("openai", Embeddings()),
    ("anthropic", Messages.path): ("anthropic", Messages()),
}
_COUNTS = (("openai/v1", "/responses/input_tokens"), ("anthropic", "/v1/messages/count_tokens"))
_MODELS = re.compile(r"(/v1)?/models(/\w[\w.:@-]*){0,2}")
_FAREWELL_SECONDS = 1  # for a program that has stopped reading
_STATUSES = (
    (Exhausted, 402),
    (Unauthenticated | LeaseLost, 401),
    (Forbidden, 403),
    (TooLarge, 413),
    (Unavailable, 503),
)


class Gateway:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._sessions: Sessions | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        exchange = Exchange(scope, receive, send)
        try:
            await self._route(scope["method"], scope["path"], exchange)
        except RemitError as error:
            status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 400)
            await exchange.refuse(status, error.code, error.message)
        except asyncio.CancelledError:  # the request ends here either way, and uvicorn would print a traceback
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    await exchange.refuse(503, "api_error", "Remit gave the call up: its run or its server stopped.")
        finally:
            exchange.close()

    async def see_calls_out(self) -> None:
        if self._sessions:
            await self._sessions.see_visitors_out()

    async def _route(self, method: str, path: str, exchange: Exchange) -> None:
        found = _PATH.fullmatch(path)
        route = (found[1], found[2]) if found else ("", "")
        is_get = method == "GET" and _MODELS.fullmatch(route[1])
        if not (is_get or (method == "POST" and (route in _METERED or route in _COUNTS))):
            message = f"Remit's gateway can't price {method} {path[:200]}, so it doesn't pass it on."
            await exchange.refuse(404, "unknown_route", message)
            return
        self._sessions = self._sessions or await self._runtime.shared(Sessions.open)
        session = await self._sessions.find(_token(exchange))
        if routing.is_owners_choice(session):
            exchange.let_choose_workspace()
        with session.request():
            try:
                async with self._sessions.calling(session) if route in _METERED else contextlib.nullcontext():
                    await (self._meter if route in _METERED else self._pass)(session, exchange, route)
            except ProviderError as error:
                await _pass_failure(session, exchange, error)

    async def _meter(self, session: Session, exchange: Exchange, route: tuple[str, str]) -> None:
        runtime, (usual, wire), body = self._runtime, _METERED[route], await exchange.json()
        session.heard, chat = True, not isinstance(wire, Embeddings)
        model = await runtime.clients.prepare(
            routing.model_for(session, usual, body["model"], runtime.settings, chat=chat)
        )
        exchange.hide(model)
        await runtime.meter.tiers.refresh()

        def new_call() -> MeteredCall:
            return MeteredCall(runtime, session, exchange, wire, model, {**body, "model": model.name})

        if chat and session.run.harness in waiting.HARNESSES:
            await waiting.call_patiently(runtime, session, exchange, model, new_call)
        else:
            await new_call().run()

    async def _pass(self, session: Session, exchange: Exchange, route: tuple[str, str]) -> None:
        """Model lists and token counts are free."""
        runtime, body = self._runtime, await exchange.json() if route in _COUNTS else None
        await runtime.storage.read(run_tokens.find, session.token)  # no hold will prove that the run still lives
        usual, name = route[0].partition("/")[0], body["model"] if body else None
        model = await runtime.clients.prepare(routing.model_for(session, usual, name, runtime.settings))
        exchange.hide(model)
        if body:
            request_bounds.mask(body, session.masker)
        content = orjson.dumps({**body, "model": model.name}) if body else None
        async with runtime.clients.open(
            model, route[1], content, headers=exchange.forwarded, query=exchange.query
        ) as answer:
            answer.json(content := await answer.read())
            await exchange.answer(answer.response.status, content, for_client(answer.headers))


def _token(exchange: Exchange) -> str:
    bearer = exchange.headers.get("authorization", "").partition(" ")[2].strip()
    return bearer if bearer.startswith(run_tokens.PREFIX) else exchange.headers.get("x-api-key", "")


async def _pass_failure(session: Session, exchange: Exchange, error: ProviderError) -> None:
    """The provider's own refusal, which the client knows how to take. It may quote the key."""
    status = error.status or 0
    is_page = error.body.lstrip().startswith(b"<")
    if status < 400 or exchange.begun or (is_page and error.kind == "outage"):
        await exchange.refuse(status if status >= 500 else 502, "api_error", session.masker.text(error.message))
        return
    headers = {} if error.retry_after is None else {"retry-after": str(math.ceil(error.retry_after))}
    await exchange.answer(status, session.masker.text(error.body.decode(errors="replace")).encode(), headers)
