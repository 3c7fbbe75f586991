"""A goal, a task or a run with everything that its page shows, read at one moment."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from remit.domain.attachments import Attachment, listed_in
from remit.domain.states import ENDED_BADLY, LIVE_GOAL, LIVE_RUN, GoalStatus, TaskStatus
from remit.insight import activity
from remit.insight.pages import inbox, task_tree
from remit.services.core import access, views, workspaces
from remit.services.core.actors import Actor
from remit.services.money import limits
from remit.services.operations import goals, runs, sharing, task_views, tasks
from remit.services.workflow import task_counts, task_graph
from remit.store import tables as t
from remit.store.transaction import Row, Tx

MESSAGES = 40
STEPS = 150
_LISTED = 6
STAGES = tuple(task_counts.STAGES)
_T, _R, _A = t.tasks.c, t.runs.c, t.approvals.c


class Titled(views.RunSummary):
    title: str  # its task's, since the prompts of a goal's runs all start alike


class Named(views.View):
    id: int
    title: str
    status: TaskStatus


class Overview(views.View):
    needs: inbox.Needs
    live_goals: list[views.GoalSummary]
    live_runs: list[Titled]
    past_goals: list[views.GoalSummary]
    past_runs: list[Titled]


class Board(views.View):
    role: str
    cards: list[inbox.Card]
    holdups: list[inbox.Holdup]


class GoalBoard(Board, views.WithFiles):
    id: int
    slug: str
    title: str
    description: str
    status: GoalStatus
    reason: str | None
    summary: str | None
    verified: bool
    model: str
    workdir: str
    auto_approve: bool
    allow_json: list[str] | None
    continued_from_goal_id: int | None
    now: list[activity.Activity]
    grant_json: dict[str, object]
    coordinator_agent_id: int | None
    created_at: datetime
    completed_at: datetime | None
    limit: views.Limit
    unpriced: bool
    stages: dict[str, int]
    counts: views.Counts
    by_billing_code: dict[str | None, views.Rollup]
    root: views.Task  # planning, and the check of the whole goal
    root_runs: list[task_tree.Attempt]
    verdicts: list[views.Verdict]
    tree: views.Page[task_tree.Line]
    setbacks: list[task_tree.Line]
    messages: views.Page[views.Message]  # newest first
    shares: list[sharing.Share]


class TaskBoard(Board):
    task: views.TaskDetail
    goal: str
    goal_status: GoalStatus
    is_root: bool
    parent: Named | None
    needs: list[Named]
    successor_id: int | None
    check: dict[str, object] | None
    tree: views.Page[task_tree.Line]


class RunBoard(Board, views.WithFiles):
    run: Titled
    goal: str | None
    system_prompt: str
    brief: dict[str, str] | None
    pruned_at: datetime | None
    limit: views.Limit | None
    attachments: list[Attachment]
    steps: list[views.Step]
    page: int
    pages: int


def titled(tx: Tx, found: Sequence[views.RunSummary]) -> list[Titled]:
    query = sa.select(_T.id, _T.title).where(_T.id.in_({run.task_id for run in found if run.task_id}))
    titles = {row.id: row.title for row in tx.all(query)}

    def title(run: views.RunSummary) -> str:
        return run.prompt if run.role == "apply" else titles.get(run.task_id, run.follow_up or run.prompt)

    return [Titled.of(dict(run), title=title(run)) for run in found]


def run_list(tx: Tx, actor: Actor, /, **filters: Any) -> views.Page[Titled]:
    found = runs.page(tx, actor, **filters)
    return views.Page(items=titled(tx, found.items), next=found.next)


def overview(tx: Tx, actor: Actor) -> Overview:
    """What needs the actor, what is moving, and the latest of the rest."""
    tx.snapshot()
    live_goals = [
        each for status in LIVE_GOAL for each in goals.page(tx, actor, GoalStatus(status), limit=_LISTED).items
    ]
    latest = goals.page(tx, actor, limit=len(live_goals) + _LISTED).items
    alone = sa.select(_R.id).where(_R.status.in_(LIVE_RUN), _R.goal_id.is_(None), _R.user_id == actor.user_id)
    live_runs = tx.column(alone.order_by(_R.status.desc(), _R.id.desc()).limit(_LISTED))
    return Overview(
        needs=inbox.needs(tx, actor),
        live_goals=sorted(live_goals, key=lambda goal: -goal.id),
        live_runs=titled(tx, [runs.summary(tx, actor, key) for key in live_runs]),
        past_goals=[each for each in latest if each.status not in LIVE_GOAL][:_LISTED],
        past_runs=[run for run in run_list(tx, actor, limit=_LISTED).items if run.status not in LIVE_RUN],
    )


def _by_billing_code(tx: Tx, goal_id: int) -> dict[str | None, views.Rollup]:
    query = task_graph.totals().add_columns(_T.billing_code).where(_T.goal_id == goal_id).group_by(_T.billing_code)
    dearest = sorted(tx.all(query), key=lambda row: (row.spent_micros, row.spent_tokens), reverse=True)
    return {row.billing_code: views.Rollup.of(row) for row in dearest}


def goal(
    tx: Tx,
    actor: Actor,
    ref: int | str,
    *,
    stage: str | None = None,
    cursor: str | None = None,
    before: str | None = None,
    lines: int = task_tree.LINES,
    messages: int = MESSAGES,
) -> GoalBoard:
    """`cursor` pages the tasks, and `before` the channel."""
    tx.snapshot()
    row = access.goal(tx, actor, ref)
    role = access.role_in(tx, actor, row)
    stuck = row.status == GoalStatus.STUCK
    unhandled = _T.status.in_(ENDED_BADLY) & ~_T.superseded
    return GoalBoard.of(
        row,
        **views.files_of(workspaces.of_goal(tx, row.id)),
        role=role,
        now=activity.of_goal(tx, actor, row.id).items,
        cards=inbox.cards(tx, actor, _A.goal_id == row.id),
        holdups=inbox.holdups(tx, _R.goal_id == row.id),
        limit=limits.view(tx, f"goal:{row.id}"),
        unpriced=tx.exists(_R.goal_id == row.id, _R.cost_micros.is_(None)),
        **views.progress(task_counts.stages(tx, [row.id])[row.id]),
        by_billing_code=_by_billing_code(tx, row.id),
        root=task_views.build(tx, tx.all(task_views.select().where(_T.id == row.root_task_id)))[0],
        root_runs=task_tree.attempts(tx, [row.root_task_id])[row.root_task_id],
        verdicts=task_views.verdicts(tx, row.root_task_id),
        tree=dict(
            task_tree.matching(tx, row.id, task_counts.STAGES[stage], cursor)
            if stage in task_counts.STAGES
            else task_tree.below(tx, row.root_task_id, cursor, lines)
        ),
        setbacks=task_tree.matching(tx, row.id, unhandled, None).items if stuck else [],
        messages=dict(goals.channel(tx, actor, row.id, before, messages, oldest_first=False)),
        shares=sharing.page(tx, actor, row.id).items if role == "owner" else [],
    )


def task(tx: Tx, actor: Actor, ref: int | str, cursor: str | None = None) -> TaskBoard:
    tx.snapshot()
    owner, row = access.task(tx, actor, ref)
    detail = tasks.view(tx, row.id)
    named = sa.select(_T.id, _T.title, _T.status)
    parent = tx.first(named.where(_T.id == detail.parent_task_id))
    return TaskBoard.of(
        {"task": detail, "goal": owner.title, "goal_status": owner.status, "check": row.verifier_config_json},
        role=access.role_in(tx, actor, owner),
        cards=inbox.cards(tx, actor, _A.task_id == row.id),
        holdups=inbox.holdups(tx, _R.task_id == row.id),
        is_root=row.parent_task_id is None,
        parent=parent and Named.of(parent),
        needs=[Named.of(each) for each in tx.all(named.where(_T.id.in_(detail.after[: task_tree.LINES])))],
        successor_id=tx.scalar(sa.select(_T.id).where(_T.retry_of_task_id == row.id)),
        tree=dict(task_tree.below(tx, row.id, cursor)),
    )


def run(tx: Tx, actor: Actor, run_id: str, page: int = 1) -> RunBoard:
    """`page` counts from 1. One past the end is the last."""
    tx.snapshot()
    row = access.run(tx, actor, run_id)
    pages = max(1, -(-row.step_count // STEPS))
    page = min(max(page, 1), pages)
    owner: Row | None = tx.find(t.goals, row.goal_id)
    return RunBoard.of(
        {"system_prompt": row.system_prompt, "brief": row.brief, "pruned_at": row.pruned_at},
        **runs.files_of(tx, row),
        run=titled(tx, [runs.summary(tx, actor, row.id)])[0],
        role=access.role_in(tx, actor, owner) if owner else "owner",
        cards=inbox.cards(tx, actor, _A.run_id == row.id),
        holdups=inbox.holdups(tx, _R.id == row.id),
        goal=owner and owner.title,
        attachments=listed_in(row.config),
        limit=limits.view(tx, row.limit_keys[0]),
        steps=runs.steps(tx, actor, row.id, str((page - 1) * STEPS - 1) if page > 1 else None, STEPS).items,
        page=page,
        pages=pages,
    )
