"""A task that replaces another keeps its check. Only a person's own approval changes it."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import sqlalchemy as sa

from remit.domain.specs import PlanSpec, TaskSpec, VerifierSpec
from remit.domain.text import clip
from remit.services.planning import rules
from remit.services.workflow import task_counts
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_T = t.tasks.c
_TERMS = ("kind", "cmd", "cwd", "timeout_sec", "protect")
_BRIEF_CHARS = 4000


def predecessors(tx: Tx, goal: Row, plan: PlanSpec) -> dict[str, Row]:
    """The tasks whose keys the plan uses again, even if an earlier plan dropped them."""
    keys = {task.key for task, _, _ in plan.walk()}
    query = sa.select(t.tasks).where(_T.goal_id == goal.id, _T.approved_at.is_not(None), task_counts.COUNTED)
    return {task.key: task for task in tx.all(query.order_by(_T.id)) if task.key in keys}


def inherit(tx: Tx, root: Row, plan: PlanSpec, before: Mapping[str, Row], *, force: bool) -> dict[str, dict[str, Any]]:
    """Give the plan's tasks the checks of their predecessors where they name none, or with `force` in any case.

    Returns the checks that the plan wanted to change, by key, each with its terms `before` and `after`.
    """
    changes = {}
    for task, _, _ in plan.walk():
        if (old := before.get(task.key)) is None or old.verifier_config_json is None:
            continue
        kept = _as_checked(tx, old)
        task.verifier = task.verifier or kept.verifier
        if kept.acceptance_criteria:
            task.acceptance_criteria = task.acceptance_criteria or kept.acceptance_criteria
        if (was := _terms(root, kept)) != (wanted := _terms(root, task)):
            changes[task.key] = {"before": was, "after": wanted}
            if force:
                task.verifier = kept.verifier
                task.acceptance_criteria = kept.acceptance_criteria or task.acceptance_criteria
    return changes


def _as_checked(tx: Tx, old: Row) -> TaskSpec:
    """The task's check as a plan would write it. A peer judges by the criteria, so they are part of its check."""
    stored, criteria = old.verifier_config_json, ""
    reviewer = tx.get(t.agents, stored["agent_id"]).name if stored["agent_id"] else None
    if stored["kind"] == "peer":
        asked = old.title if old.description == old.title else f"{old.title}\n{old.description}"
        criteria = old.acceptance_criteria or f"It does what was first asked: {clip(asked, _BRIEF_CHARS)}"
    verifier = VerifierSpec(agent=reviewer, **{name: stored[name] for name in _TERMS})
    return TaskSpec(key=old.key, title=old.title, verifier=verifier, acceptance_criteria=criteria)


def _terms(root: Row, task: TaskSpec) -> dict[str, Any]:
    """All that decides the verdict, written in one way. It is empty for a task that nothing checks."""
    verifier = rules.as_owners_check(root, task.verifier) or task.verifier or VerifierSpec()
    folder = PurePath(verifier.cwd or "")
    plain = {"cmd": verifier.cmd and verifier.cmd.strip(), "cwd": str(folder) if folder.parts else None}
    verifier = verifier.model_copy(update={**plain, "protect": sorted(set(verifier.protect))})
    terms = verifier.model_dump(include={*_TERMS, "agent"}, exclude_defaults=True)
    return terms | ({"criteria": task.acceptance_criteria} if verifier.kind == "peer" else {})
