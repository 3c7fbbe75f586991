"""Trading a login link for a session's cookie, and signing out."""

import time
from collections import Counter

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from remit.domain.errors import Unauthenticated
from remit.interfaces.http.guard import COOKIE
from remit.interfaces.http.problems import RateLimited
from remit.services.operations import logins

MAX_FAILURES = 10
router = APIRouter(include_in_schema=False)


class Failures:
    """Failed logins by address, in this process. All are forgotten a minute after the first."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._until = 0.0

    def check(self, address: str) -> None:
        if time.monotonic() > self._until:
            self._counts.clear()
            self._until = time.monotonic() + 60
        if self._counts[address] >= MAX_FAILURES:
            raise RateLimited(f"{MAX_FAILURES} logins from your address have failed. Try again in a minute.")

    def add(self, address: str) -> None:
        self._counts[address] += 1


@router.get("/login/{token}")
async def sign_in(token: str, request: Request) -> Response:
    response = RedirectResponse("/", 303, {"Cache-Control": "no-store"})
    if request.method == "HEAD":  # a link checker must not use the link up
        return response
    failures: Failures = request.app.state.login_failures
    address, storage = request.client.host if request.client else "", request.state.storage
    failures.check(address)
    try:
        session = await storage.write(logins.redeem, token)
    except Unauthenticated:
        failures.add(address)
        raise
    secure = request.url.scheme == "https" or (storage.db.settings.public_url or "").startswith("https:")
    response.set_cookie(COOKIE, session, logins.SESSION_SECONDS, secure=secure, httponly=True, samesite="lax")
    return response


@router.post("/logout")
async def sign_out(request: Request) -> Response:
    request.state.actor.require_person("sign out")
    await request.state.storage.write(logins.end, request.cookies.get(COOKIE, ""))
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE)
    return response
