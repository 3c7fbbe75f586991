"""Routes for agents."""

from fastapi import APIRouter

from remit.domain.specs import (
    AgentChanges,
    AgentSpec,
    Monthly,
)
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services.core import views
from remit.services.core.paging import DEFAULT_LIMIT
from remit.services.core.views import Page
from remit.services.operations import agents

router = APIRouter(prefix="/agents", tags=["agents"])


@router.post("", status_code=201)
async def add_agent(who: Who, spec: AgentSpec) -> views.AgentDetail:
    return await who.write(agents.add, spec)


@router.post("/import")
async def import_agent(who: Who, spec: AgentSpec) -> views.AgentDetail:
    """Add the agent, or bring the one of that name up to date."""
    return await who.write(agents.import_, spec)


@router.get("")
async def list_agents(who: Who, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[views.Agent]:
    return await who.read(agents.page, cursor, limit)


@router.get("/{agent_name}")
async def get_agent(who: Who, agent_name: str) -> views.AgentDetail:
    return await who.read(agents.get, agent_name)


@router.patch("/{agent_name}")
async def edit_agent(who: Who, agent_name: str, changes: AgentChanges) -> views.AgentDetail:
    config = changes.model_dump(exclude_unset=True, exclude=set(Monthly.model_fields))
    return await who.write(agents.edit, agent_name, config, changes.monthly())


@router.post("/{agent_name}/release")
async def release_agent(who: Who, agent_name: str) -> views.AgentDetail:
    return await who.write(agents.release, agent_name)


@router.post("/{agent_name}/retire")
async def retire_agent(who: Who, agent_name: str) -> views.AgentDetail:
    return await who.write(agents.retire, agent_name)
