"""What every request passes before any route sees it. A path is closed unless it is listed here as open."""

import ipaddress
from urllib.parse import urlsplit

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from remit.domain.errors import Forbidden, RemitError, TooLarge, Unauthenticated
from remit.interfaces.http import problems
from remit.services.core.actors import Actor
from remit.services.operations import api_keys
from remit.services.queue import run_tokens
from remit.store.async_database import Storage
from remit.store.batching import Batches

COOKIE = "remit_session"
MAX_BODY_BYTES = 16 * 2**20
_OPEN = ("/healthz", "/openapi.json", "/login", "/favicon.ico")
_OPEN_BELOW = ("/login/", "/static/")
_GATEWAY = "/gateway/"  # it checks its own tokens and sizes, and refuses in the providers' formats
_ALWAYS = [(b"x-content-type-options", b"nosniff"), (b"referrer-policy", b"same-origin")]
_TOO_LARGE = (
    f"A request's body can be at most {MAX_BODY_BYTES // 2**20} MB. Split the work, or put long texts in files."
)


class Guard:
    def __init__(self, app: ASGIApp, storage: Storage, host: str) -> None:
        self._app, self._storage = app, storage
        public = urlsplit((storage.db.settings.public_url or "").lower())
        self._names = {"localhost", host.lower(), public.hostname}
        self._public_origin = f"{public.scheme}://{public.netloc}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request, path = Request(scope), scope["path"]
        request.state.storage = self._storage

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_ALWAYS]
            await send(message)

        try:
            if path != "/healthz":
                self._check_host(request)
                self._check_origin(request)
            if not path.startswith(_GATEWAY):
                if path not in _OPEN and not path.startswith(_OPEN_BELOW):
                    request.state.actor = await identify(request)
                receive = _limited(request, receive)
        except RemitError as error:
            await problems.respond(request, error)(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive, send_with_headers)

    def _check_host(self, request: Request) -> None:
        """A hostile page can point a name of its own at this server, but not an address."""
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name not in self._names:
            try:
                ipaddress.ip_address(name)
            except ValueError:
                raise problems.WrongHost(
                    f"This server doesn't answer to {name[:100]!r}. Set REMIT_PUBLIC_URL to its public address."
                ) from None

    def _check_origin(self, request: Request) -> None:
        origin, host = request.headers.get("origin"), request.headers["host"]
        if origin is not None and origin not in (self._public_origin, f"{request.scope['scheme']}://{host}"):
            raise Forbidden(
                f"Pages at {origin[:100]} can't call Remit. If that is this server, set REMIT_PUBLIC_URL to it.",
                code="wrong_origin",
            )


async def identify(request: Request) -> Actor:
    """The actor behind the bearer key, or else the session's cookie."""
    storage: Storage = request.state.storage
    credentials: Batches[tuple[api_keys.Kind, str], api_keys.Credential | None] = request.app.state.credentials
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        if token.startswith(run_tokens.PREFIX):
            return await storage.read(run_tokens.actor_for, token)
        found = await credentials.submit(("key", token.strip()))
        if found is None:
            raise Unauthenticated("That key is unknown, revoked or expired. Make one with `remit keys create`.")
    else:
        session = request.cookies.get(COOKIE)
        found = await credentials.submit(("session", session)) if session else None
        if found is None:
            raise Unauthenticated(
                "Send `Authorization: Bearer KEY` with a key from `remit keys create`, "
                "or sign in with a link from `remit users login-link`."
            )
        # A browser sends its cookie whichever page asks, but it also names that page's origin, which was checked.
        if request.method not in ("GET", "HEAD") and "origin" not in request.headers:
            raise Forbidden("A change made with a cookie must come from Remit's own pages. Use a key.", code="csrf")
    if found.use_is_unrecorded:
        await storage.write(api_keys.record_use, found)
    return found.actor


def _limited(request: Request, receive: Receive) -> Receive:
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise TooLarge(_TOO_LARGE)
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise TooLarge(_TOO_LARGE)
        return message

    return counting
