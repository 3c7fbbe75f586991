"""Dropping the payloads of old runs. Their figures, prompts and answers stay, as do verdicts and reputation."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from remit.domain.states import LIVE_GOAL
from remit.services.core import attachments
from remit.services.core.actors import Actor
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Tx

_R = t.runs.c
_RUNS_AT_ONCE, _STEPS_AT_ONCE = 500, 5000
_FIGURES = [column for column in t.steps.c if column.name not in ("content", "tool_input", "tool_output", "extra")]


@dataclass(frozen=True)
class Batch:
    runs: int
    steps: int
    last_run_id: str


def prune(tx: Tx, actor: Actor, before: datetime, after_run_id: str | None = None) -> Batch | None:
    """Prune the next few runs that ended before a moment, or return None if there are no more.

    A goal that may still move keeps everything, since a later attempt reads what earlier ones did.
    So does a trial of an eval until it is scored, and a message that a thread in use still shows to its model.
    """
    actor.require_admin("prune the database")
    live_goal = sa.exists().where(t.goals.c.id == _R.goal_id, t.goals.c.status.in_(LIVE_GOAL))
    unscored = sa.exists().where(t.eval_trials.c.run_id == _R.id, t.eval_trials.c.score.is_(None))
    old = sa.select(_R.id, _R.step_count).where(_R.finished_at < before, _R.pruned_at.is_(None), ~live_goal, ~unscored)
    old = old.where(_R.thread_offset.is_(None) | ~_still_shown(before))
    old = old.where(_R.id > after_run_id) if after_run_id else old
    ids, steps = [], 0
    for run_id, step_count in tx.all(old.order_by(_R.id).limit(_RUNS_AT_ONCE)):
        ids.append(run_id)
        if (steps := steps + step_count) >= _STEPS_AT_ONCE:
            break
    if not ids:
        return None
    _drop_payloads(tx, {"ids": ids})
    attachments.release(tx, ids)
    return Batch(len(ids), steps, ids[-1])


def _still_shown(before: datetime) -> sa.ColumnElement[bool]:
    """Whether a run's thread has been used since a moment, and shortening has not dropped the run from it."""
    other = t.runs.alias().c
    same = (other.user_id == _R.user_id, other.thread == _R.thread)
    begun = sa.select(other.id).where(*same, other.thread_offset.is_not(None)).order_by(other.thread_offset.desc())
    start, end = (
        begun.with_only_columns(column).limit(1).scalar_subquery()
        for column in (other.history_start, other.finished_at)
    )
    in_use = (end >= before) | sa.exists().where(*same, other.finished_at.is_(None))
    return _R.thread.is_not(None) & in_use & (start < _R.thread_offset + _R.step_count)


def _drop_payloads(tx: Tx, runs: dict[str, list[str]]) -> None:
    emptied = {"pruned_at": tx.now, "system_prompt": "", "tool_schemas": None, "brief": None, "context_json": None}
    tx.execute(t.runs.update().where(among(_R.id, "ids")).values(emptied), runs)
    tx.execute(t.goal_facts.delete().where(among(t.goal_facts.c.run_id, "ids")), runs)
    # Written anew, because SQLite reuses the pages of deleted rows but not the room that shrunken ones leave.
    figures = tx.all(t.steps.delete().where(among(t.steps.c.run_id, "ids")).returning(*_FIGURES), runs)
    tx.insert_many(t.steps, [step._asdict() for step in figures])
    tx.execute(t.holds.delete().where(among(t.holds.c.run_id, "ids")), runs)  # no late usage will correct these now
