"""Moving a goal on: dispatching what is ready, and noticing when it is done or stuck. Code does this, not a model."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import sqlalchemy as sa

from remit.domain.states import LIVE_RUN, GoalStatus, Role, TaskStatus, Wait, WorkspaceMode
from remit.domain.text import clip, one_line
from remit.services.core import messages, workspaces
from remit.services.queue import folder_turns, heartbeats
from remit.services.queue.runs import add_runs, new_run, task_columns
from remit.services.queue.transitions import Move, move_goal, move_tasks, on_goal_change
from remit.services.team import authority, reputation, roster
from remit.services.workflow import completion, coordinator, merging, prompts, task_graph, verification
from remit.store import tables as t
from remit.store.transaction import Row, Tx, Values

_T, _R = t.tasks.c, t.runs.c
_GOAL = sa.bindparam("goal", type_=_T.goal_id.type)
_READY = (
    sa.select(t.tasks)
    .where(
        _T.goal_id == _GOAL, _T.status == TaskStatus.APPROVED.value, _T.blockers == 0, _T.parent_task_id.is_not(None)
    )
    .order_by(_T.id)
)
_NEXT_READY = _READY.where(_T.id > sa.bindparam("after")).limit(sa.bindparam("room"))
_STARTABLE = _NEXT_READY.where(
    sa.or_(
        _T.is_group & (_T.failures == 0),
        _T.required_agent_id.in_(sa.bindparam("agents", expanding=True)),
        _T.required_agent_id.is_(None) & sa.bindparam("anyone", type_=sa.Boolean),
    )
)
# A goal can end once a task is done, or once its owner has chosen to go on without one that failed.
_SETTLED = (_T.status == "done") | ((_T.status == "failed") & (_T.dropped_by == "person"))
_VERDICT_AWAITED = sa.select(
    sa.exists().where(_T.goal_id == _GOAL, _T.status == TaskStatus.AWAITING_VERIFICATION.value)
)
# A run that waits for a person, money or the clock keeps its place, so that waking it can't pass the goal's cap.
# One that waits for other tasks gives its place to them.
_UNDER_WAY = sa.select(sa.func.count(), sa.func.count().filter(_R.role != Role.PLAN.value)).where(
    _R.goal_id == _GOAL, _R.status.in_(LIVE_RUN), _R.waiting_for.is_distinct_from(Wait.TASKS.value)
)


def advance(tx: Tx, goal_id: int, last_word: str | None = None) -> None:
    """Runs before the commit for each goal that a transition has marked. `last_word` is the coordinator's."""
    goal = tx.get(t.goals, goal_id, lock=True)
    if goal.status != GoalStatus.ACTIVE:
        return
    if goal.workspace:  # one that they waited for may have left
        verification.judge_siblings(tx, goal.id)
    if goal.workspace == WorkspaceMode.IN_PLACE:
        folder_turns.pass_on(tx, goal.id)
    if not _dispatch(tx, goal):
        _complete_or_mark_stuck(tx, goal, last_word)


on_goal_change(advance)


def reopen(tx: Tx, goal: Row) -> Row:
    """Take a locked goal out of `paused` or `stuck`."""
    if goal.status not in (GoalStatus.PAUSED, GoalStatus.STUCK):
        return goal
    if goal.status == GoalStatus.STUCK:
        workspaces.forget_base(tx, goal.id)
    return move_goal(tx, goal, GoalStatus.ACTIVE if has_plan(tx, goal) else GoalStatus.DRAFT)


def has_plan(tx: Tx, goal: Row) -> bool:
    return bool(tx.get(t.tasks, goal.root_task_id).status != TaskStatus.PROPOSED)


def _dispatch(tx: Tx, goal: Row) -> bool:
    """Start ready tasks, up to the goal's cap, and say whether any run is under way."""
    team = [a for a in roster.members(tx, goal.id) if a.harness != "external" and not roster.unavailable(a)]
    wanted = {"goal": goal.id, "agents": [agent.id for agent in team], "anyone": bool(team)}
    score = cache(partial(reputation.score, tx, goal.owner_user_id))
    after = 0
    while True:
        under_way, places = tx.execute(_UNDER_WAY, wanted).one()
        room = goal.max_parallel - places
        if room <= 0 or not (ready := tx.all(_STARTABLE, {**wanted, "room": room, "after": after})):
            return bool(under_way)
        after = ready[-1].id
        groups = [task for task in ready if task.is_group and not task.failures]
        work = merging.in_turn(tx, [task for task in ready if not task.is_group or task.failures])
        chosen = ((task, _best(eligible(tx, goal, task, team), task, score)) for task in work)
        start_attempts(tx, goal, [Attempt(task, agent) for task, agent in chosen if agent])
        if groups:
            _submit_groups(tx, goal, groups)
            after = 0  # they may be done already, and have freed an earlier task


def _submit_groups(tx: Tx, goal: Row, groups: Sequence[Row]) -> None:
    """A group's result is those of its children."""
    before, moves = task_graph.waited_for(tx, [group.id for group in groups]), []
    for group in groups:
        result = prompts.results([task for task in before[group.id] if task.parent_task_id == group.id])
        moves.append(Move(group, {"result": result, "attempts": group.attempts + 1}))
    verification.submit(tx, goal, moves)


def eligible(tx: Tx, goal: Row, task: Row, team: Sequence[Row]) -> list[Row]:
    """Who may claim the task. An agent that is to review it, or anything above it, keeps out of the work."""
    if task.required_agent_id:
        return [agent for agent in team if agent.id == task.required_agent_id]
    reviewers = task_graph.reviewers_over(tx, task)
    return [agent for agent in team if agent.id not in reviewers]


def _best(able: Sequence[Row], task: Row, score: Callable[[str, str | None], float]) -> Row | None:
    if len(able) < 2:
        return able[0] if able else None
    return max(able, key=lambda agent: score(agent.config_hash, task.billing_code))


class Attempt(NamedTuple):
    task: Row
    agent: Row
    values: Values = {}  # further columns of its run, which win


def start_attempts(tx: Tx, goal: Row, attempts: Sequence[Attempt]) -> list[Row]:
    """Claim ready tasks for their agents, and return the runs that are these attempts."""
    if not attempts:
        return []
    claims = [
        Move(
            task,
            {"assignee_agent_id": agent.id, "attempts": task.attempts + 1},
            f"{agent.name}, attempt {task.attempts + 1}",
        )
        for task, agent, _ in attempts
    ]
    tasks = move_tasks(tx, goal, TaskStatus.CLAIMED, claims)
    mailed = messages.with_mail(tx, [f"task:{task.id}" for task in tasks])
    before, runs = task_graph.waited_for(tx, [task.id for task in tasks]), []
    checks = task_graph.checks_over(tx, tasks)
    for task, (_, agent, values) in zip(tasks, attempts, strict=True):
        columns = {"agent": agent, "attention": f"task:{task.id}" in mailed, **task_columns(goal, task, Role.WORK)}
        columns |= {**heartbeats.first_wake(tx, goal, task, Role.WORK), **values}
        spec, grant = authority.spec_in(goal, agent), authority.acting(tx, agent, goal, task.billing_code)
        if check := checks.get(task.id):
            columns["config"] = {**columns.get("config", {}), "check": check}
        if goal.awaits_baseline or (task.verifier_config_json and task.attempts == 1 and workspaces.has_effects(goal)):
            columns["config"] = {**columns.get("config", {}), "baseline": True}
        prompt = prompts.work(goal, task, before[task.id], check)
        runs.append(new_run(tx, goal.owner_user_id, spec, grant, prompt, **columns))
    return add_runs(tx, runs)


def _complete_or_mark_stuck(tx: Tx, goal: Row, last_word: str | None) -> None:
    """No run is under way. Unless a verdict or an outside agent is awaited, the goal is done or stuck."""
    team = roster.members(tx, goal.id)
    outsiders = [agent for agent in team if agent.harness == "external" and not roster.unavailable(agent)]
    if outsiders and any(eligible(tx, goal, task, outsiders) for task in _ready(tx, goal)):
        return
    if tx.scalar(_VERDICT_AWAITED, {"goal": goal.id}):
        verification.judge_siblings(tx, goal.id, wait_for_all=False)  # the rest of them can't start
        return
    root = tx.get(t.tasks, goal.root_task_id)
    if root.status == TaskStatus.DONE:
        completion.complete(tx, goal, last_word)
    elif not root.blockers and not root.failure_reason and tx.exists(_T.parent_task_id == root.id, _SETTLED):
        _submit_groups(tx, goal, [root])
    else:
        reason = _why_stuck(tx, goal, root, team)
        planner = coordinator.live_run(tx, goal)
        if planner and root.failures < root.max_attempts:
            coordinator.wake(tx, goal, f"Nothing can move. {reason}")
        else:
            said = f"\nThe coordinator said: {clip(last_word, 2000)}" if last_word else ""
            move_goal(tx, goal, GoalStatus.STUCK, reason + said)


def _ready(tx: Tx, goal: Row) -> Iterator[Row]:
    """Read in pages that grow, since the first task is nearly always enough."""
    after, room = 0, 1
    while page := tx.all(_NEXT_READY, {"goal": goal.id, "after": after, "room": room}):
        yield from page
        after, room = page[-1].id, room * 8


def _why_stuck(tx: Tx, goal: Row, root: Row, team: Sequence[Row]) -> str:
    reasons = [
        f"Task {task.key} ({task.id}) is {task.status}: {one_line(task.failure_reason or '', 400)}"
        for task in task_graph.unhandled_failures(tx, goal.id)[:5]
    ]
    for task in islice(_ready(tx, goal), 5):
        why = filter(None, map(roster.unavailable, eligible(tx, goal, task, team)))
        reasons.append(f"No agent can take task {task.key} ({task.id}): {next(why, 'none is eligible')}.")
    return "\n".join(reasons) or root.failure_reason or "No task can run: none is left, or they wait for each other."
