"""Operations on goals."""

import sqlalchemy as sa

from remit.domain.errors import Conflict, Invalid
from remit.domain.python_tools import NO_PYTHON_TOOLS, PythonTools
from remit.domain.specs import Budgeted, FollowUp, GoalSpec, PlanSpec
from remit.domain.states import LIVE_GOAL, GoalStatus, TaskStatus, Wait
from remit.services.core import access, messages, paging, vault, views, workspaces
from remit.services.core.actors import Actor
from remit.services.execution import decisions
from remit.services.money import limits
from remit.services.operations import approvals, task_views
from remit.services.planning import follow_up, new_goal, proposals
from remit.services.queue import provider_health
from remit.services.queue.mail import mail_task
from remit.services.queue.transitions import mark
from remit.services.queue.waiting import wake_all
from remit.services.workflow import coordinator, dispatch, goal_control, task_counts, task_graph
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_L = t.limits.c
_AMOUNTS = [_L[f"{part}_{unit}"] for part in ("spent", "estimated", "held") for unit in ("micros", "tokens")]
_COLUMNS = [column for column in t.goals.c if column.name != "budget_tokens"]
_SELECT = sa.select(*_COLUMNS, *_AMOUNTS, limits.TOKEN_CAP.label("budget_tokens")).join_from(
    t.goals, t.limits, _L.id == sa.literal("goal:") + sa.cast(t.goals.c.id, sa.Text)
)


def create(
    tx: Tx, actor: Actor, spec: GoalSpec, python_tools: PythonTools = NO_PYTHON_TOOLS, coordinate: bool = True
) -> views.Goal:
    return view(tx, new_goal.create(tx, actor, spec, python_tools, coordinate=coordinate).id)


def continue_goal(tx: Tx, actor: Actor, ref: int | str, spec: FollowUp) -> views.Goal:
    """A new goal that follows up on a finished one, which stays as it is."""
    actor.require_person("continue a goal")
    return view(tx, follow_up.create(tx, actor, access.goal(tx, actor, ref, "own"), spec).id)


def get(tx: Tx, actor: Actor, ref: int | str) -> views.Goal:
    return view(tx, access.goal(tx, actor, ref).id)


def view(tx: Tx, goal_id: int) -> views.Goal:
    """For a caller that has already checked access."""
    tx.settle()
    goal = tx.execute(_SELECT.where(t.goals.c.id == goal_id)).one()
    among = t.tasks.c.goal_id == goal_id
    tasks = tx.all(task_views.select().where(among, *task_counts.PLANNED).order_by(t.tasks.c.id))
    code = t.tasks.c.billing_code
    codes = tx.all(task_graph.totals().add_columns(code).where(among).group_by(code))
    stages = task_counts.stages(tx, [goal_id])[goal_id]
    lacks_work = not goal.verified and (stages["dropped"] or stages["cancelled"])
    return views.Goal.of(
        goal,
        **views.progress(stages),
        unchecked_drops=task_counts.dropped_by_agents(tx, goal_id) if lacks_work else [],
        **views.files_of(workspaces.of_goal(tx, goal_id) if goal.workspace else None),
        allow=goal.allow_json or [],
        tasks=task_views.build(tx, tasks, among),
        verdicts=task_views.verdicts(tx, goal.root_task_id),
        by_billing_code={row.billing_code or "(none)": views.Rollup.of(row) for row in codes},
        unpriced=tx.exists(t.runs.c.goal_id == goal_id, t.runs.c.cost_micros.is_(None)),
    )


def page(
    tx: Tx, actor: Actor, status: GoalStatus | None = None, cursor: str | None = None, limit: int = paging.DEFAULT_LIMIT
) -> views.Page[views.GoalSummary]:
    mine = access.visible(tx, actor, t.goals.c.owner_user_id, t.goals.c.id)
    rows, after = paging.fetch(
        tx, _SELECT.where(mine, *paging.matching(t.goals, status=status)), t.goals.c.id, cursor, limit
    )
    stages = task_counts.stages(tx, [row.id for row in rows])
    return views.Page(items=[views.GoalSummary.of(row, **views.progress(stages[row.id])) for row in rows], next=after)


def channel(
    tx: Tx,
    actor: Actor,
    ref: int | str,
    cursor: str | None = None,
    limit: int = paging.DEFAULT_LIMIT,
    oldest_first: bool = True,
) -> views.Page[views.Message]:
    """The goal's channel: every transition, and all that was said."""
    query = messages.with_senders().where(t.messages.c.channel_id == access.goal(tx, actor, ref).channel_id)
    rows, after = paging.fetch(tx, query, t.messages.c.id, cursor, limit, oldest_first=oldest_first)
    return views.Page(items=[views.Message.of(row) for row in rows], next=after)


def _live(tx: Tx, actor: Actor, ref: int | str, action: str) -> Row:
    goal = access.goal(tx, actor, ref, "own", lock=True)
    if goal.status not in LIVE_GOAL:
        raise Conflict(f"Goal {goal.id} is {goal.status}, which is final: you can't {action} it.", code="wrong_state")
    return goal


def pause(tx: Tx, actor: Actor, ref: int | str) -> views.Goal:
    """Calls in flight finish and are kept. Nothing new starts."""
    goal = _live(tx, actor, ref, "pause")
    goal_control.pause_locked(tx, goal, "Paused by its owner.")
    return view(tx, goal.id)


def resume(tx: Tx, actor: Actor, ref: int | str, budget: Budgeted | None = None) -> views.Goal:
    """Go on from the same steps. A budget, if given, is the new total."""
    goal = _live(tx, actor, ref, "resume")
    if budget and (budget.budget is not None or budget.budget_tokens is not None):
        caps = limits.set_caps(tx, [f"goal:{goal.id}"], budget)
        goal = tx.update(t.goals, goal.id, budget_micros=caps.micros, budget_tokens=caps.tokens)
        messages.event(tx, goal, "budget.changed", f"The goal's budget is now {caps}.", sender=actor)
    if was_stuck := goal.status == GoalStatus.STUCK:
        tx.update(t.tasks, goal.root_task_id, failure_reason=None)  # the owner may have fixed it: verify again
    goal = dispatch.reopen(tx, goal)
    wake_all(tx, t.runs.c.goal_id == goal.id, t.runs.c.waiting_for.in_((Wait.BUDGET.value, Wait.RESUME.value)))
    provider_health.try_now(tx, t.runs.c.goal_id == goal.id)
    if (
        was_stuck
        and goal.coordinator_agent_id
        and (goal.status == GoalStatus.DRAFT or task_graph.unhandled_failures(tx, goal.id))
    ):
        coordinator.wake(tx, goal, "The owner asks you to try again.")
    mark(tx, goal.id)
    return view(tx, goal.id)


def cancel(tx: Tx, actor: Actor, ref: int | str) -> views.Goal:
    goal = _live(tx, actor, ref, "cancel")
    goal_control.stop(tx, goal, "Cancelled by its owner.")
    return view(tx, goal.id)


def say(tx: Tx, actor: Actor, ref: int | str, text: str) -> views.Message:
    """Write to every task that isn't done, and to the coordinator if the goal has one."""
    goal = _live(tx, actor, ref, "write to")
    if not text.strip():
        raise Invalid("The message is empty. Write what the team should know.")
    text = vault.masker(tx, goal.owner_user_id).text(text)
    message = messages.post(tx, goal.owner_user_id, goal.channel_id, "message", text, sender=actor)
    task = t.tasks.c
    unfinished = (task.goal_id == goal.id, task.status != TaskStatus.DONE.value, ~task.superseded, ~task.is_group)
    for task_id in tx.column(sa.select(task.id).where(*unfinished).order_by(task.id)):
        mail_task(tx, goal, task_id, text, actor, copy=True)
    if goal.coordinator_agent_id:
        goal = dispatch.reopen(tx, goal) if goal.status == GoalStatus.STUCK else goal
        coordinator.wake(tx, goal, f"The owner writes, to you and to each unfinished task: {text}")
    return views.Message.of(message, sender=tx.get(t.users, actor.user_id).email)


def propose_plan(tx: Tx, actor: Actor, ref: int | str, plan: PlanSpec) -> views.Approval:
    """A plan in the coordinator's place. It is checked like the coordinator's, and waits for a person."""
    goal = access.goal(tx, actor, ref, "work", lock=True)
    if goal.status not in LIVE_GOAL:
        raise Conflict(f"Goal {goal.id} is {goal.status}, which is final. Create another.", code="wrong_state")
    if goal.coordinator_agent_id is None or coordinator.live_run(tx, goal):
        planner = "its coordinator" if goal.coordinator_agent_id else "its owner"
        raise Conflict(
            f"Goal {goal.id} is planned by {planner}. To plan a goal, create it without tasks and with coordinate off.",
            code="wrong_state",
        )
    # A standing approval covers what stays within the proposer's grant, and an agent's is less than the goal's.
    standing = goal.auto_approve and actor.is_person
    approval = proposals.propose_plan(tx, goal, plan, standing=standing)
    decisions.apply_standing(tx, approval, standing)
    return approvals.view(tx, approval.id)
