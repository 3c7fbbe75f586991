"""Routes for agents, approvals and secrets."""

from typing import Literal

from fastapi import APIRouter

from remit.domain.grants import Harness, Tier
from remit.domain.specs import AgentSpec, Budgeted, Dollars, Label, Name, Prose, SecretName, Spec, Steps, Tokens
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services import agents, approvals, secrets, views
from remit.services.paging import DEFAULT_LIMIT
from remit.services.views import Page

agent_routes = APIRouter(prefix="/agents", tags=["agents"])
approval_routes = APIRouter(prefix="/approvals", tags=["approvals"])
secret_routes = APIRouter(prefix="/secrets", tags=["secrets"])


class Monthly(Spec):
    monthly_budget: Dollars | None = None
    monthly_budget_tokens: Tokens | None = None

    def monthly(self) -> Budgeted | None:
        if self.monthly_budget is None and self.monthly_budget_tokens is None:
            return None
        return Budgeted(budget=self.monthly_budget, budget_tokens=self.monthly_budget_tokens)


class AgentChanges(Monthly):
    """What is left out stays as it is."""

    system_prompt: Prose | None = None
    tools: list[Label] | None = None
    model: Label | None = None
    autonomy_tier: Tier | None = None
    max_steps: Steps | None = None
    secrets: list[SecretName] | None = None
    skills: list[Label] | None = None
    mcp_servers: list[Label] | None = None
    subagents: list[Name] | None = None
    harness: Harness | None = None
    command: list[Prose] | None = None


class Consent(Spec):
    """A request for a secret takes its `value`, kept for the task unless `scope` says otherwise."""

    value: str | None = None
    scope: Label | None = None


class Refusal(Spec):
    reason: Prose | None = None


class NewSecret(Spec):
    name: SecretName
    value: str
    scope: Label | None = None


@agent_routes.post("", status_code=201)
async def add_agent(who: Who, spec: AgentSpec) -> views.AgentDetail:
    return await who.write(agents.add, spec)


@agent_routes.post("/import")
async def import_agent(who: Who, spec: AgentSpec) -> views.AgentDetail:
    """Add the agent, or bring the one of that name up to date."""
    return await who.write(agents.import_, spec)


@agent_routes.get("")
async def list_agents(who: Who, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[views.Agent]:
    return await who.read(agents.page, cursor, limit)


@agent_routes.get("/{agent_name}")
async def get_agent(who: Who, agent_name: str) -> views.AgentDetail:
    return await who.read(agents.get, agent_name)


@agent_routes.patch("/{agent_name}")
async def edit_agent(who: Who, agent_name: str, changes: AgentChanges) -> views.AgentDetail:
    config = changes.model_dump(exclude_unset=True, exclude=set(Monthly.model_fields))
    return await who.write(agents.edit, agent_name, config, changes.monthly())


@agent_routes.post("/{agent_name}/release")
async def release_agent(who: Who, agent_name: str) -> views.AgentDetail:
    return await who.write(agents.release, agent_name)


@agent_routes.post("/{agent_name}/retire")
async def retire_agent(who: Who, agent_name: str) -> views.AgentDetail:
    return await who.write(agents.retire, agent_name)


@approval_routes.get("")
async def list_approvals(
    who: Who,
    status: Literal["pending", "approved", "rejected", "cancelled", "all"] = "pending",
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[views.Approval]:
    return await who.read(approvals.page, status=None if status == "all" else status, cursor=cursor, limit=limit)


@approval_routes.get("/{approval_id}")
async def get_approval(who: Who, approval_id: str) -> views.Approval:
    return await who.read(approvals.get, approval_id)


@approval_routes.post("/{approval_id}/approve")
async def approve(who: Who, approval_id: str, consent: Consent | None = None) -> views.Approval:
    consent = consent or Consent()
    return await who.write(approvals.approve, approval_id, consent.value, consent.scope)


@approval_routes.post("/{approval_id}/reject")
async def reject(who: Who, approval_id: str, refusal: Refusal | None = None) -> views.Approval:
    return await who.write(approvals.reject, approval_id, refusal.reason if refusal else None)


@secret_routes.post("", status_code=201)
async def set_secret(who: Who, secret: NewSecret) -> views.Secret:
    """The scope is `user`, `agent:NAME` or `task:ID`. No route returns a value."""
    return await who.write(approvals.set_secret, secret.name, secret.value, secret.scope)


@secret_routes.get("")
async def list_secrets(who: Who, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[views.Secret]:
    return await who.read(secrets.page, cursor, limit)


@secret_routes.post("/{secret_name}/revoke")
async def revoke_secret(who: Who, secret_name: str, scope: str | None = None) -> Page[views.Secret]:
    """In one scope, or in all of them."""
    return await who.write(secrets.revoke, secret_name, scope)
