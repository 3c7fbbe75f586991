"""Trying failed tasks again, any number at once.

A final state is final, so each gets a linked successor, and whatever waited for the task waits for that.
"""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

import sqlalchemy as sa
from pydantic import Field

from remit.domain.errors import Conflict, Invalid, NotFound
from remit.domain.ids import as_serial
from remit.domain.money import Caps
from remit.domain.specs import Spec
from remit.domain.states import LIVE_GOAL, LIVE_TASK, GoalStatus, TaskStatus
from remit.services.core import access, messages, protected_files, views
from remit.services.core.actors import Actor
from remit.services.money import limits
from remit.services.operations import task_views
from remit.services.queue.transitions import mark
from remit.services.workflow import dispatch, task_end, task_graph
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_T, _D = t.tasks.c, t.task_deps.c
_SHOWN = 20
_COPIED = (
    *("goal_id", "parent_task_id", "key", "ancestry_json", "depth", "title", "description", "acceptance_criteria"),
    *("required_agent_id", "is_group", "max_attempts", "billing_code", "budget_tokens", "budget_micros"),
    *("limit_keys", "heartbeat_config_json", "verifier_config_json", "failure_reason"),
)
_GOALS_OF = sa.select(_T.id, _T.goal_id).where(among(_T.id, "ids"))
_STILL_LIVE = sa.select(_T.id).where(among(_T.id, "ids"), _T.status.in_(LIVE_TASK))
_EDGES_FROM = sa.select(t.task_deps, _T.status).join(t.tasks, _T.id == _D.after_id).where(among(_D.task_id, "ids"))
_CUT_EDGES_TO = t.task_deps.delete().where(among(_D.after_id, "ids")).returning(_D.task_id, _D.after_id)


class Retry(Spec):
    ids: list[int | str] = Field([], description="Either all of these are retried, or none is.")
    goal: int | str | None = Field(None, description="Retry every failed task of this goal that can be retried.")


class Retried(views.View):
    """`items` are the successors. `skipped` says why a goal's task was left, and `stuck` why a goal still is."""

    items: list[views.Task]
    skipped: dict[int, str]
    stuck: dict[int, str]


def retry(tx: Tx, actor: Actor, spec: Retry) -> Retried:
    actor.require_person("retry tasks")
    if bool(spec.ids) == (spec.goal is not None):
        raise Invalid("Name either the tasks to retry or their goal, and not both.")
    successors, skipped = (of_tasks(tx, actor, spec.ids), {}) if spec.goal is None else _of_goal(tx, actor, spec.goal)
    tx.settle()
    new = among(_T.id, "new").params(new=successors)
    rows = tx.all(task_views.select().where(new).order_by(_T.id))
    goals = tx.lock_all(t.goals, {row.goal_id for row in rows})
    stuck = {goal.id: goal.reason for goal in goals if goal.status == GoalStatus.STUCK}
    return Retried(items=task_views.build(tx, rows, new), skipped=skipped, stuck=stuck)


def of_tasks(tx: Tx, actor: Actor, refs: Sequence[int | str]) -> list[int]:
    """Retry them all or none, and return their successors' ids."""
    wanted = {as_serial(ref) or str(ref): ref for ref in refs}
    ids = [key for key in wanted if isinstance(key, int)]
    goal_of = {task.id: task.goal_id for task in tx.all(_GOALS_OF, {"ids": ids})}
    goals = {goal.id: goal for goal in tx.lock_all(t.goals, set(goal_of.values()))}
    seen = {goal.id for goal in goals.values() if access.role_in(tx, actor, goal)}
    if unknown := [str(ref) for key, ref in wanted.items() if goal_of.get(key) not in seen]:
        raise NotFound("task", ", ".join(unknown[:_SHOWN]))
    for goal in goals.values():
        access.check(tx, actor, goal, "own", "goal", goal.id)
    tasks = sorted(tx.lock_all(t.tasks, goal_of), key=attrgetter("goal_id"))
    by_goal = [(goals[goal_id], list(own)) for goal_id, own in groupby(tasks, attrgetter("goal_id"))]
    if objections := [why for goal, own in by_goal for why in _objections(tx, goal, own).values()]:
        raise _refusal(objections, alone=len(tasks) == 1)
    return [successor for goal, own in by_goal for successor in _succeed(tx, actor, goal, own)]


def _of_goal(tx: Tx, actor: Actor, ref: int | str) -> tuple[list[int], dict[int, str]]:
    goal = access.goal(tx, actor, ref, "own", lock=True)
    if goal.status not in LIVE_GOAL:
        raise Conflict(f"Goal {goal.id} is {goal.status}, which is final: you can't retry it.", code="wrong_state")
    tasks = task_graph.unhandled_failures(tx, goal.id)
    skipped = {  # somebody meant those to stop
        task.id: f"Task {task.id} was cancelled. To retry it, name it."
        for task in tasks
        if task.status == TaskStatus.CANCELLED
    } | _objections(tx, goal, tasks)
    chosen = [task for task in tasks if task.id not in skipped]
    if skipped and not chosen:
        raise _refusal(list(skipped.values()), alone=False)
    return _succeed(tx, actor, goal, chosen) if chosen else [], skipped


def _objections(tx: Tx, goal: Row, tasks: Sequence[Row]) -> dict[int, str]:
    live = set(tx.column(_STILL_LIVE, {"ids": list({task.parent_task_id for task in tasks} - {None})}))
    found = {}
    for task in tasks:
        if task.status != TaskStatus.FAILED and (task.status != TaskStatus.CANCELLED or task.is_group):
            found[task.id] = f"Task {task.id} is {task.status}. Only a failed task can be retried."
        elif task.superseded or task.parent_task_id not in live:
            found[task.id] = f"Task {task.id} was already retried or given up. See its goal."
    rest = [task for task in tasks if task.id not in found]
    tampering = protected_files.tampering_outside(tx, goal.workdir, [task.verifier_config_json for task in rest])
    for task, changed in zip(rest, tampering, strict=True):
        if changed:
            found[task.id] = f"{changed} No attempt at task {task.id} could pass. Restore them, or start a new goal."
    return found


def _refusal(objections: Sequence[str], *, alone: bool) -> Conflict:
    more = [f"And {len(objections) - _SHOWN:,} more."] * (len(objections) > _SHOWN)
    lines = objections if alone else ["Nothing was retried.", *objections[:_SHOWN], *more]
    return Conflict("\n".join(lines), code="wrong_state")


def _succeed(tx: Tx, actor: Actor, goal: Row, tasks: Sequence[Row]) -> list[int]:
    bodies = [(task.id, f"Task {task.key} is approved again, as a retry of task {task.id}.") for task in tasks]
    origins = messages.events(tx, goal, "task.approved", bodies, sender_user_id=actor.user_id)
    shared = {"status": TaskStatus.APPROVED.value, "approved_at": tx.now, "created_by_user_id": actor.user_id}
    rows = [
        {name: getattr(task, name) for name in _COPIED}
        | {**shared, "retry_of_task_id": task.id, "origin_message_id": origin}
        for task, origin in zip(tasks, origins, strict=True)
    ]
    new = {row.retry_of_task_id: row.id for row in tx.insert_all(t.tasks, rows)}
    _earmark(tx, goal, [task for task in tasks if task.limit_keys[0] == f"task:{task.id}"], new)
    _rewire(tx, new)
    for group in (task for task in tasks if task.is_group):
        tx.execute(t.tasks.update().where(_T.parent_task_id == group.id).values(parent_task_id=new[group.id]))
    tx.update_many(t.tasks, [{"_id": task.id, "superseded": True} for task in tasks])
    for task_id in task_end.steered(tx, list(new)):
        task_end.repeat_steering(tx, task_id, new[task_id])
    if goal.status == GoalStatus.STUCK:
        dispatch.reopen(tx, goal)
    mark(tx, goal.id)
    return list(new.values())


def _earmark(tx: Tx, goal: Row, budgeted: Sequence[Row], new: dict[int, int]) -> None:
    keys = {task.id: [f"task:{new[task.id]}", *task.limit_keys[1:]] for task in budgeted}
    budgets = [(keys[task.id], Caps(task.budget_micros, task.budget_tokens)) for task in budgeted]
    limits.earmark(tx, goal.owner_user_id, budgets)
    tx.update_many(t.tasks, [{"_id": new[task_id], "limit_keys": own} for task_id, own in keys.items()])


def _rewire(tx: Tx, new: dict[int, int]) -> None:
    """Successors wait for what their tasks did. The edges are turned second, since a successor may wait for another."""
    edges = tx.all(_EDGES_FROM, {"ids": list(new)})
    done = {edge.after_id for edge in edges if edge.status == TaskStatus.DONE}
    task_graph.connect(tx, [(new[edge.task_id], edge.after_id) for edge in edges], done)
    # Neither a task nor its successor is done, so no count of blockers changes.
    cut = tx.all(_CUT_EDGES_TO, {"ids": list(new)})
    tx.insert_many(t.task_deps, [{"task_id": task_id, "after_id": new[old]} for task_id, old in cut])
