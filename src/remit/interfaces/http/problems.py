"""Errors as RFC 9457 problem documents, or as pages for a browser."""

from http import HTTPStatus
from typing import get_args

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from remit.domain import errors, parsing
from remit.domain.errors import Invalid, RemitError, TooLarge
from remit.domain.specs import MAX_TREE_DEPTH
from remit.domain.text import clip, storable
from remit.services.core.idempotency import Repeated

MEDIA_TYPE = "application/problem+json"
_FOR_PROGRAMS = ("/api/", "/mcp", "/gateway/", "/metrics", "/healthz")
_DETAIL_CHARS = 8000
_TOO_DEEP = f"Tasks can nest at most {MAX_TREE_DEPTH} deep."


class RateLimited(RemitError):
    code = "rate_limited"


class WrongHost(RemitError):
    code = "wrong_host"


_STATUSES = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    TooLarge: 413,
    WrongHost: 421,
    Invalid: 422,
    RateLimited: 429,
    errors.Unavailable: 503,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "60"},
    500: {"Connection": "close"},  # the server closes it after a crash, so a client must not send on it
    503: {"Retry-After": "1"},
}


class Problem(BaseModel):
    """Programs read `code`, which is stable. People read `detail`, which names the cause and a remedy."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str


def status_of(error: RemitError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def respond(request: Request, error: RemitError, status: int | None = None) -> Response:
    status = status or status_of(error)
    error.message = storable(clip(error.message, _DETAIL_CHARS))  # it may quote the request
    if request.url.path.startswith(_FOR_PROGRAMS):
        problem = Problem(title=HTTPStatus(status).phrase, status=status, code=error.code, detail=error.message)
        response = Response(problem.model_dump_json(), status, media_type=MEDIA_TYPE)
    else:
        response = request.app.state.error_page(request, status, error)
    response.headers.update(_HEADERS.get(status, {}))
    return response


def install(app: FastAPI) -> None:
    @app.exception_handler(RemitError)
    async def refused(request: Request, error: RemitError) -> Response:
        return respond(request, error)

    @app.exception_handler(Repeated)
    async def repeated(request: Request, repeat: Repeated) -> Response:
        status = request.scope["route"].status_code or 200
        return JSONResponse(repeat.result, status, {"Idempotent-Replayed": "true"})

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return respond(request, _explain(request, error))

    @app.exception_handler(HTTPException)
    async def framework_refused(request: Request, error: HTTPException) -> Response:
        if isinstance(error.__cause__, RemitError):  # raised while the body was being read
            return respond(request, error.__cause__)
        if error.status_code == 400:
            cause = (
                f"It nests too far. {_TOO_DEEP}" if isinstance(error.__cause__, RecursionError) else "Send UTF-8 JSON."
            )
            return respond(request, Invalid(f"The body can't be read. {cause}"))
        text = f"{error.detail}: {request.method} {request.url.path[:200]}. /openapi.json lists the routes."
        response = respond(
            request, RemitError(text, code=HTTPStatus(error.status_code).name.lower()), error.status_code
        )
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def crashed(request: Request, _: Exception) -> Response:
        return respond(
            request, RemitError("Remit failed unexpectedly. The server's log has the cause.", code="internal")
        )


def _explain(request: Request, error: RequestValidationError) -> Invalid:
    found = error.errors()
    if found[0]["type"] == "json_invalid":
        return Invalid(f"The body isn't JSON: {found[0]['ctx']['error']}, at character {found[0]['loc'][1]}.")
    if isinstance(error.body, bytes):
        return Invalid("The body must be JSON, sent with Content-Type: application/json.")
    if any(each["type"].startswith("recursion") for each in found):
        return Invalid(f"The body nests too far. {_TOO_DEEP}")
    if all(each["loc"][0] == "body" for each in found):
        declared = request.scope["route"].body_field.field_info.annotation
        model = (get_args(declared) or [declared])[0]  # an optional body is `Model | None`
        try:
            parsing.parse(model, error.body, "The body")  # for the words that a goal file would get
        except Invalid as worded:
            return worded
    return parsing.refuse([f"{each['loc'][-1]}: {each['msg']}." for each in found], "The request")
