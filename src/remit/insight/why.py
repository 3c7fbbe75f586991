"""Why a step happened, read from rows: what the model saw and thought, what it was for, and who allowed it."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from remit.domain.errors import Invalid
from remit.domain.ids import MAX_ID, is_uuid
from remit.domain.states import StepType
from remit.insight.views import Ancestor, EarlierMessage, RunConfig, Why, WhyGoal, WhyTask
from remit.services.core import access, consents, views
from remit.services.core.actors import Actor
from remit.services.execution import thread_history
from remit.services.money import write_offs
from remit.services.operations import approvals, task_views
from remit.services.team import authority
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_S, _R, _A, _P = t.steps.c, t.runs.c, t.approvals.c, t.agent_proposals.c
_EARLIER_MESSAGES = 5


def why(tx: Tx, actor: Actor, ref: str, step: int | None = None) -> Why:
    """`ref` is a run's id or a step's. Without a step, this explains the run's last decision."""
    tx.snapshot()
    actor.require_person("ask why")
    seen = sa.select(t.steps).join(t.runs).where(_S.id == ref, access.visible(tx, actor, _R.user_id, _R.goal_id))
    named = tx.first(seen) if is_uuid(ref) else None
    run = access.run(tx, actor, named.run_id if named else ref)
    asked = _step(tx, run, named.step_index if named and step is None else step)
    tasks = list(_upwards(tx, run.task_id))
    agents = list(authority.lineage(tx, tx.get(t.agents, run.agent_id))) if run.agent_id else []
    spawns = _spawns(tx, actor, agents)
    owner = tx.get(t.users, run.user_id).email
    goal = tx.find(t.goals, run.goal_id)
    return Why(
        run=views.RunSummary.of(run, agent=run.config["agent"]),
        owner=owner,
        step=asked and views.Step.of(asked),
        **_around(tx, asked),
        earlier=[EarlierMessage.of(each) for each in thread_history.latest_shown(tx, run, _EARLIER_MESSAGES)],
        tasks=[_task(tx, task) for task in tasks if task.parent_task_id],
        verdicts=task_views.verdicts(tx, run.task_id) if run.task_id else [],
        goal=goal and WhyGoal.of(goal, owner=owner, acceptance_criteria=tasks[-1].acceptance_criteria),
        config=RunConfig.of(run, tools=run.config["tools"], autonomy_tier=run.config["grant"]["tier"]),
        lineage=[Ancestor.of(a, reason=spawns[a.id].reason or None if a.id in spawns else None) for a in agents],
        approval=_approval_of(tx, asked) if asked else None,
        approvals=_approvals(tx, run, [each.approval_id for each in (*tasks, *spawns.values())]),
        write_offs=write_offs.of_run(tx, run.id),
    )


def _of_run(run_id: str, *where: sa.ColumnElement[bool]) -> sa.Select[*tuple[object, ...]]:
    return sa.select(t.steps).where(_S.run_id == run_id, *where)


def _last(tx: Tx, run_id: str, *where: sa.ColumnElement[bool]) -> Row | None:
    return tx.first(_of_run(run_id, *where).order_by(_S.step_index.desc()).limit(1))


def _step(tx: Tx, run: Row, index: int | None) -> Row | None:
    if index is None:
        return _last(tx, run.id, _S.step_type != StepType.TOOL_RESULT.value)
    if not 0 <= index < run.step_count:
        steps = f"steps 0 to {run.step_count - 1}" if run.step_count else "no steps yet"
        raise Invalid(f"Run {run.id} has {steps}, so there is no step {index}. See them with `remit runs show`.")
    return _last(tx, run.id, _S.step_index == index)


def _around(tx: Tx, step: Row | None) -> dict[str, object]:
    if step is None:
        return {"reasoning": [], "saw": [], "result": None}
    # A result is explained by its call.
    decision = tx.get(t.steps, step.call_step_id) if step.call_step_id else step
    earlier = _S.step_index < decision.step_index
    previous = _last(tx, step.run_id, earlier, _S.turn < sa.literal(decision.turn or MAX_ID, sa.BigInteger))
    since = _S.step_index > (previous.step_index if previous else -1)
    between = [views.Step.of(row) for row in tx.all(_of_run(step.run_id, earlier, since).order_by(_S.step_index))]
    answer = _of_run(step.run_id, _S.step_index > step.step_index, _S.call_step_id == step.id).limit(1)
    result = tx.first(answer) if step.step_type == StepType.TOOL_CALL else None
    return {
        "reasoning": [each for each in between if each.step_type == StepType.THOUGHT],
        "saw": [each for each in between if each.step_type in (StepType.TOOL_RESULT, StepType.MESSAGE)],
        "result": result and views.Step.of(result),
    }


def _upwards(tx: Tx, task_id: int | None) -> Iterator[Row]:
    while task_id:
        task = tx.get(t.tasks, task_id)
        yield task
        task_id = task.parent_task_id


def _task(tx: Tx, task: Row) -> WhyTask:
    if task.created_by_agent_id:
        author = f"agent {tx.get(t.agents, task.created_by_agent_id).name}"
    else:
        author = tx.get(t.users, task.created_by_user_id).email
    return WhyTask.of(task, verifier=task.verifier_config_json, created_by=author)


def _spawns(tx: Tx, actor: Actor, agents: Sequence[Row]) -> dict[int, Row]:
    """The first proposal of each agent. One made in a goal that the actor can't see stays hidden."""
    query = (
        sa.select(_P.materialized_agent_id, _P.reason, _P.approval_id)
        .join(t.approvals)
        .where(_P.materialized_agent_id.in_([agent.id for agent in agents]))
        .where(access.visible(tx, actor, _A.owner_user_id, _A.goal_id))
    )
    return {row.materialized_agent_id: row for row in tx.all(query.order_by(_P.id.desc()))}


def _approval_of(tx: Tx, step: Row) -> views.Approval | None:
    asked = sa.select(sa.func.max(_A.id)).where(_A.run_id == step.run_id, _A.step_id == (step.call_step_id or step.id))
    return approvals.view(tx, found) if (found := tx.scalar(asked)) else None


def _approvals(tx: Tx, run: Row, above: list[int | None]) -> list[views.Approval]:
    """Of the run's own requests, of the plans that made its tasks, of the agents in its lineage, and consents."""
    ids = {*filter(None, above), *consents.given_for(tx, run), *tx.column(sa.select(_A.id).where(_A.run_id == run.id))}
    return [approvals.view(tx, each) for each in sorted(ids)]
