"""The dashboard's routes. They only read: a page's forms post to the HTTP API."""

from fastapi import APIRouter, Request, Response

from remit.interfaces.dashboard import responses
from remit.interfaces.dashboard.pages import figures, people, work
from remit.interfaces.dashboard.responses import error_page

__all__ = ["error_page", "router"]

router = APIRouter(include_in_schema=False)
for _part in (work, people, figures):
    router.include_router(_part.router)


@router.get("/login")
async def login_page(request: Request) -> Response:
    return responses.sign_in(request)


@router.get("/static/{name}")
async def static_file(name: str) -> Response:
    return responses.static_file(name)


@router.get("/favicon.ico")
async def icon() -> Response:
    """A browser asks for this beside a patch, which has no page to name an icon."""
    return responses.static_file("icon.svg")
