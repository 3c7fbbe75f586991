"""The schema. Use it as `from remit.store import tables as t`."""

from remit.store.tables.agents import agent_proposals, agents, reputation_evidence, resource_requests, secrets
from remit.store.tables.attachments import attachments, run_attachments
from remit.store.tables.base import metadata
from remit.store.tables.evals import eval_trials, evals
from remit.store.tables.goals import (
    approvals,
    channels,
    goal_agents,
    goals,
    messages,
    notifications,
    task_deps,
    tasks,
    verdicts,
)
from remit.store.tables.money import holds, limits, write_offs
from remit.store.tables.people import api_keys, goal_shares, idempotency_keys, users
from remit.store.tables.providers import provider_routes, served_tiers
from remit.store.tables.runs import followers, goal_facts, runs, steps
from remit.store.tables.workspaces import workspaces

__all__ = [
    "agent_proposals",
    "agents",
    "api_keys",
    "approvals",
    "attachments",
    "channels",
    "eval_trials",
    "evals",
    "followers",
    "goal_agents",
    "goal_facts",
    "goal_shares",
    "goals",
    "holds",
    "idempotency_keys",
    "limits",
    "messages",
    "metadata",
    "notifications",
    "provider_routes",
    "reputation_evidence",
    "resource_requests",
    "run_attachments",
    "runs",
    "secrets",
    "served_tiers",
    "steps",
    "task_deps",
    "tasks",
    "users",
    "verdicts",
    "workspaces",
    "write_offs",
]
