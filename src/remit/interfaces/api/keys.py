"""Routes for API keys."""

from fastapi import APIRouter

from remit.domain.specs import Duration, Label, Name, Spec
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services.core.paging import DEFAULT_LIMIT
from remit.services.core.views import Page
from remit.services.operations import api_keys

router = APIRouter(prefix="/keys", tags=["keys"])


class KeyRequest(Spec):
    user: Label | None = None
    agent: Name | None = None
    expires_in: Duration | None = None


@router.post("", status_code=201)
async def create_key(who: Who, asked: KeyRequest | None = None) -> api_keys.NewKey:
    asked = asked or KeyRequest()
    return await who.write(api_keys.create, asked.user, asked.agent, asked.expires_in)


@router.get("")
async def list_keys(who: Who, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[api_keys.Key]:
    return await who.read(api_keys.page, cursor, limit)


@router.post("/{key_id}/revoke")
async def revoke_key(who: Who, key_id: str) -> api_keys.Key:
    return await who.write(api_keys.revoke, key_id)
