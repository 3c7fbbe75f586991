"""Adding runs to the queue."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from remit.domain import python_tools
from remit.domain.grants import Grant
from remit.domain.ids import new_id
from remit.domain.specs import DEFAULT_MAX_STEPS, AgentSpec
from remit.domain.states import GoalStatus, Role, RunStatus, Wait
from remit.providers import catalog
from remit.services.core import vault
from remit.services.queue import threads, transitions
from remit.services.team import authority, roster
from remit.store import tables as t
from remit.store.transaction import Row, Tx, Values

_R = t.runs.c
PAUSED = "Its goal is paused."


def add_run(tx: Tx, owner_id: str, spec: AgentSpec, grant: Grant, prompt: str, **values: Any) -> Row:
    return add_runs(tx, [new_run(tx, owner_id, spec, grant, prompt, **values)])[0]


def add_runs(tx: Tx, runs: Sequence[Values]) -> list[Row]:
    """Queue runs that `new` has described."""
    runs = threads.lined_up(tx, runs)
    if any("worker" not in run for run in runs):  # one that starts out claimed is no news to other workers
        tx.announce()
    added = {row.id: row for row in tx.insert_all(t.runs, runs)}
    for run in added.values():
        if run.waiting_for == Wait.THREAD:
            transitions.pass_turn(tx, run)
    return [added[run["id"]] for run in runs]


def new_run(
    tx: Tx,
    owner_id: str,
    spec: AgentSpec,
    grant: Grant,
    prompt: str,
    *,
    limit_keys: Sequence[str],
    agent: Row | None = None,
    config: dict[str, Any] | None = None,
    **values: Any,
) -> Values:
    """A run's columns, with its configuration frozen. `values` are further columns, and win."""
    tools = [name for name in dict.fromkeys(spec.tools) if name in grant.tools]
    needs = python_tools.dump(python_tools.needs_of(spec, tools))
    frozen = {
        "agent": agent and agent.name,
        "tools": tools,
        "grant": grant.dump(),
        "subagents": spec.subagents,
        "command": spec.command,
        "model_written": bool(agent and agent.model_written),
        "edit_count": agent.edit_count if agent else 0,
    }
    if spec.output_schema and values.get("role", Role.SOLO) in (Role.SOLO, Role.WORK):  # a reviewer gives a verdict
        frozen["output_schema"] = spec.output_schema
    if spec.fallback_models:
        frozen["fallback_models"] = [name for name in dict.fromkeys(spec.fallback_models) if name != spec.model]
    masker = tx.once(vault.masker, owner_id)
    columns = {
        "id": new_id(),
        "user_id": owner_id,
        "agent_id": agent and agent.id,
        "role": Role.SOLO.value,
        "status": RunStatus.PENDING.value,
        "model": spec.model or "",
        "credential": catalog.provider_of(spec.model, tx.settings).id if spec.model else "",
        "harness": spec.harness,
        "config_hash": agent.config_hash if agent and "task_id" in values else roster.hash_of(tx, spec),
        "max_steps": spec.max_steps or DEFAULT_MAX_STEPS,
        "needs": needs,
        "reason": None if "worker" in values else python_tools.describe(needs),
        "limit_keys": [*limit_keys, *(_monthly_keys(tx, agent) if agent else []), f"user:{owner_id}"],
        "config": frozen | (config or {}),
        "system_prompt": masker.text(spec.system_prompt),
        "prompt": masker.text(prompt),
    }
    return columns | values


def _monthly_keys(tx: Tx, agent: Row) -> list[str]:
    """What an agent spawned spends within that agent's month too. A coordinator only hands out its goal's money."""
    return [f"agent:{each.id}" for each in authority.lineage(tx, agent) if each is agent or not each.is_coordinator]


def task_columns(goal: Row, task: Row, role: Role) -> dict[str, Any]:
    """The columns that tie a run to its task. Every run of a paused goal starts out waiting."""
    columns = {
        "role": role.value,
        "goal_id": goal.id,
        "task_id": task.id,
        "attempt": task.attempts,
        "workdir": goal.workdir,
        "workspace": goal.workspace,
        "auto_approve": goal.auto_approve,
        "allow_json": goal.allow_json,
        "limit_keys": task.limit_keys,
    }
    if goal.status == GoalStatus.PAUSED:
        columns |= {"status": RunStatus.WAITING.value, "waiting_for": Wait.RESUME.value, "reason": PAUSED}
    return columns


def leased_to(tx: Tx, worker: str, seconds: float | None = None) -> dict[str, Any]:
    """The columns of a run that starts out claimed."""
    until = tx.db_time() + (seconds or tx.settings.lease_seconds)
    return {"status": "running", "started_at": tx.now, "worker": worker, "fence": 1, "lease_expires_at": until}


def live_runs(tx: Tx, *where: sa.ColumnElement[bool]) -> Sequence[Row]:
    """Locked, in id order."""
    live = sa.select(t.runs).where(_R.status.in_(("pending", "running", "waiting")), *where)
    return tx.all(live.order_by(_R.id).with_for_update(key_share=True))
