"""The pages of agents and of settings."""

from fastapi import APIRouter, Response

from remit.insight.pages import agent_tree, boards
from remit.interfaces.dashboard.responses import show
from remit.interfaces.http.caller import Who
from remit.services.operations import agents, api_keys, secrets, users

router = APIRouter()
_LISTED = 10


@router.get("/agents")
async def agents_page(who: Who, cursor: str | None = None) -> Response:
    return await show(who, "agents.html", found=await who.read(agent_tree.page, cursor), cursor=cursor)


@router.get("/agents/{agent_name}")
async def agent_page(who: Who, agent_name: str) -> Response:
    return await show(
        who,
        "agent.html",
        agent=await who.read(agents.get, agent_name),
        children=await who.read(agent_tree.children, agent_name),
        latest=await who.read(boards.run_list, agent=agent_name, limit=8),
    )


@router.get("/settings")
async def settings_page(
    who: Who, keys_after: str | None = None, secrets_after: str | None = None, users_after: str | None = None
) -> Response:
    return await show(
        who,
        "settings.html",
        me=await who.read(users.me),
        keys=await who.read(api_keys.page, keys_after, _LISTED),
        secrets=await who.read(secrets.page, secrets_after, _LISTED),
        users=await who.read(users.page, users_after, _LISTED) if who.actor.is_admin else None,
        after={"keys": keys_after, "secrets": secrets_after, "users": users_after},
    )
