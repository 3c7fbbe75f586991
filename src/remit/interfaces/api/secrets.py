"""Routes for secrets."""

from fastapi import APIRouter

from remit.domain.specs import (
    NewSecret,
)
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services.core import views
from remit.services.core.paging import DEFAULT_LIMIT
from remit.services.core.views import Page
from remit.services.operations import secrets

router = APIRouter(prefix="/secrets", tags=["secrets"])


@router.post("", status_code=201)
async def set_secret(who: Who, secret: NewSecret) -> views.Secret:
    """The scope is `user`, `agent:NAME` or `task:ID`. No route returns a value."""
    return await who.write(secrets.set_secret, secret.name, secret.value, secret.scope)


@router.get("")
async def list_secrets(who: Who, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[views.Secret]:
    return await who.read(secrets.page, cursor, limit)


@router.post("/{secret_name}/revoke")
async def revoke_secret(who: Who, secret_name: str, scope: str | None = None) -> Page[views.Secret]:
    """In one scope, or in all of them."""
    return await who.write(secrets.revoke, secret_name, scope)
