"""Pages as responses: their frame, their headers, and the files that they load."""

import asyncio
import hashlib
import mimetypes
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from remit.domain.errors import NotFound, RemitError
from remit.insight.pages import inbox
from remit.interfaces.dashboard.rendering import STATIC, render
from remit.interfaces.http.caller import Caller
from remit.services.core.actors import Actor
from remit.services.operations import users
from remit.store.transaction import Tx

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-store"}
_FILES = {path.name: path.read_bytes() for path in sorted(STATIC.iterdir())}
_VERSION = hashlib.sha256(b"".join(_FILES.values())).hexdigest()[:12]


@dataclass(frozen=True)
class Frame:
    email: str
    waiting: int


def _frame(tx: Tx, actor: Actor) -> Frame:
    return Frame(waiting=inbox.count(tx, actor), email=users.me(tx, actor).email)


def _changed(request: Request, **changes: object) -> str:
    query = {name: value for name, value in {**request.query_params, **changes}.items() if value not in (None, "")}
    return f"?{urlencode(query)}"


def respond(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    html = render(template, url=partial(_changed, request), version=_VERSION, **values)
    return HTMLResponse(html, status, _HEADERS)


async def show(who: Caller, template: str, /, **values: Any) -> Response:
    # Off the event loop, which the worker shares.
    return await asyncio.to_thread(respond, who.request, template, frame=await who.read(_frame), **values)


def download(name: str, html: str) -> Response:
    return HTMLResponse(
        html, headers={**_HEADERS, "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
    )


def sign_in(request: Request, status: int = 200, problem: str | None = None) -> Response:
    return respond(request, "login.html", status, frame=None, problem=problem)


def error_page(request: Request, status: int, error: RemitError) -> Response:
    """A stranger stays at the address that they asked for, so that reloading it after signing in opens it."""
    if status == HTTPStatus.UNAUTHORIZED:
        return sign_in(request, status, error.message if request.url.path.startswith("/login/") else None)
    return respond(request, "error.html", status, frame=None, code=HTTPStatus(status), error=error)


def static_file(name: str) -> Response:
    if name not in _FILES:
        raise NotFound("file", name)
    # Pages name these files with a hash of their contents.
    headers = {"Cache-Control": "public, max-age=31536000, immutable"}
    return Response(_FILES[name], headers=headers, media_type=mimetypes.guess_type(name)[0])
