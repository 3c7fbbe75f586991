"""Dropping the payloads of old runs. Their figures, prompts and answers stay, as do verdicts and reputation."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from remit.domain.states import LIVE_GOAL
from remit.services.actors import Actor
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Tx

_R = t.runs.c
_RUNS_AT_ONCE, _STEPS_AT_ONCE = 500, 5000


@dataclass(frozen=True)
class Batch:
    runs: int
    steps: int
    last_run_id: str


def prune(tx: Tx, actor: Actor, before: datetime, after_run_id: str | None = None) -> Batch | None:
    """Prune the next few runs that ended before a moment, or return None if there are no more.

    A goal that may still move keeps everything, since a later attempt reads what earlier ones did.
    """
    actor.require_admin("prune the database")
    live_goal = sa.exists().where(t.goals.c.id == _R.goal_id, t.goals.c.status.in_(LIVE_GOAL))
    old = sa.select(_R.id, _R.step_count).where(_R.finished_at < before, _R.pruned_at.is_(None), ~live_goal)
    old = old.where(_R.id > after_run_id) if after_run_id else old
    ids, steps = [], 0
    for run_id, step_count in tx.all(old.order_by(_R.id).limit(_RUNS_AT_ONCE)):
        ids.append(run_id)
        if (steps := steps + step_count) >= _STEPS_AT_ONCE:
            break
    if not ids:
        return None
    for statement in (
        t.runs.update().where(among(_R.id, "ids")).values(pruned_at=tx.now, system_prompt="", tool_schemas=None),
        t.steps.update()
        .where(among(t.steps.c.run_id, "ids"))
        .values(content=None, tool_input=None, tool_output=None, extra=None),
        t.holds.delete().where(among(t.holds.c.run_id, "ids")),  # estimates that no late usage will correct now
    ):
        tx.execute(statement, {"ids": ids})
    return Batch(len(ids), steps, ids[-1])
