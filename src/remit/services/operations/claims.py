"""Agents that Remit doesn't run. A claim is a run with the harness `external`, held under a lease."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

import sqlalchemy as sa
from pydantic import Field

from remit.domain import clock
from remit.domain.errors import Conflict, Forbidden, NotFound, RemitError
from remit.domain.ids import as_serial
from remit.domain.money import parse_dollars
from remit.domain.specs import (
    Dollars,
    Label,
    Prose,
    Spec,
    Words,
)
from remit.domain.states import GoalStatus, Role, StepType, TaskStatus
from remit.services.core import access, messages, paging, vault, views
from remit.services.core.actors import Actor
from remit.services.core.idempotency import ShownOnce
from remit.services.core.leases import lease_of
from remit.services.core.steps import append_steps, new_step
from remit.services.execution import out_of_budget
from remit.services.money import holds, limits
from remit.services.operations import task_views, tasks
from remit.services.queue import run_tokens
from remit.services.queue.runs import add_run, leased_to, live_runs, task_columns
from remit.services.queue.transitions import move_task
from remit.services.team import authority, roster
from remit.services.workflow import dispatch, prompts, run_end, verification
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

# An assistant renews between its own steps and not on a timer, so it gets this many of a worker's leases.
LEASE_MULTIPLE = 20
_TAKEN = (TaskStatus.CLAIMED, TaskStatus.IN_PROGRESS, TaskStatus.AWAITING_VERIFICATION)
_BUSY = ("pending", "running")
_R, _L = t.runs.c, t.limits.c
_USED_UP = sa.select(_L.id).where(
    among(_L.id, "keys"),
    ((_L.spent_micros > 0) & (_L.spent_micros >= _L.cap_micros))
    | ((_L.spent_tokens > 0) & (_L.spent_tokens >= _L.cap_tokens))
    | (_L.spent_unpriced >= _L.cap_unpriced),
)
_GOALS_OF = (
    sa.select(t.goals)
    .where(t.goals.c.id.in_(sa.select(t.tasks.c.goal_id).where(among(t.tasks.c.id, "ids"))))
    .order_by(t.goals.c.id)
    .with_for_update(key_share=True)
)

Attempt = Annotated[int, Field(ge=1, le=10**9, description="The `attempt` of your claim.")]
Count = Annotated[int, Field(ge=0, le=10**9)]


class Usage(Spec):
    """What you have used since you last reported. It counts against the budget, labelled as self-reported."""

    model: Label | None = None
    input_tokens: Count = 0
    output_tokens: Count = 0
    cost: Dollars | None = None


class Terms(Spec):
    lease_seconds: Annotated[float, Field(ge=1, le=86400)] | None = Field(
        None, description="How long the claim lasts without a renewal. By default, five minutes."
    )


class Renewal(Terms):
    attempt: Attempt | None = None
    usage: Usage | None = None


class Report(Spec):
    attempt: Attempt
    usage: Usage | None = None


class Submission(Report):
    result: Words


class Failure(Report):
    reason: Words
    retry: bool = Field(False, description="Use up only this attempt, so that the task is tried again.")


class Judgement(Report):
    attempt: Attempt = Field(description="The task's `attempts`, as it was when you read its result.")
    passed: bool
    reason: Prose = Field("", description="What you checked and found. If you reject, say what must change.")


class Claim(views.View):
    """`brief` holds the task, its criteria, the results that it waited for and why the last attempt was rejected."""

    task_id: int
    goal_id: int
    run_id: str
    attempt: int
    status: TaskStatus
    expires_at: datetime
    has_messages: bool
    brief: str
    system_prompt: str
    workdir: str


class GatewayToken(views.View):
    """The API key for `/gateway`, while the claim lasts. It is null in the answer to a repeated request."""

    token: ShownOnce
    model: str


class Bid(NamedTuple):
    actor: Actor
    task: int | str
    terms: Terms | None


def claim(tx: Tx, actor: Actor, ref: int | str, terms: Terms | None = None) -> Claim:
    """Of any number of agents that claim a task at once, one gets it."""
    [outcome] = claim_all(tx, [Bid(actor, ref, terms)])
    if isinstance(outcome, RemitError):
        raise outcome
    return outcome


def claim_all(tx: Tx, bids: Sequence[Bid]) -> list[Claim | RemitError]:
    """A goal's claims queue on its lock, so those that come together share a commit. A refusal writes nothing."""
    ids = [as_serial(bid.task) for bid in bids]
    goals = {row.id: row for row in tx.all(_GOALS_OF, {"ids": ids})}
    found = {row.id: row for row in tx.lock_all(t.tasks, ids)}
    won: defaultdict[int, dict[int, dispatch.Attempt]] = defaultdict(dict)  # by goal, then by task
    outcomes: list[int | RemitError] = []
    for task_id, bid in zip(ids, bids, strict=True):
        task = found.get(task_id)
        goal = task and goals.get(task.goal_id)
        try:
            access.check(tx, bid.actor, goal, "work", "task", bid.task)
            assert goal and task
            won[goal.id][task.id] = _admit(tx, bid, goal, task, won[goal.id].keys())
            outcomes.append(task.id)
        except (NotFound, Forbidden, Conflict) as refusal:
            outcomes.append(refusal)
    runs = [run for key, each in won.items() for run in dispatch.start_attempts(tx, goals[key], list(each.values()))]
    claims = {run.task_id: _view(run, TaskStatus.CLAIMED, has_messages=run.attention) for run in runs}
    return [claims[each] if isinstance(each, int) else each for each in outcomes]


def _admit(tx: Tx, bid: Bid, goal: Row, task: Row, just_claimed: Collection[int]) -> dispatch.Attempt:
    agent = _external_agent(tx, bid.actor, "claim a task")
    if task.status in _TAKEN or task.id in just_claimed:
        raise Conflict(f"Task {task.id} is already claimed. Take another.", code="already_claimed")
    _require_ready(goal, task)
    if not dispatch.eligible(tx, goal, task, [agent]):
        why = "names another agent" if task.required_agent_id else f"is {agent.name}'s to review"
        raise Forbidden(f"Task {task.id} {why}. List the tasks that are ready for you.", code="not_eligible")
    _require_room(tx, goal, task, agent, len(just_claimed))
    seconds = (bid.terms and bid.terms.lease_seconds) or LEASE_MULTIPLE * tx.settings.lease_seconds
    agent = tx.once(authority.in_goal, goal.id, agent.id)
    return dispatch.Attempt(task, agent, {"config": {"lease_seconds": seconds}, **_lease(tx, agent, seconds)})


def _lease(tx: Tx, agent: Row, seconds: float | None = None) -> dict[str, Any]:
    columns = tx.once(leased_to, f"external:{agent.name}", seconds) | {"waiting_for": None, "wake_at": None}
    columns.pop("attention", None)  # on a claim it means mail, and not a rate limit
    return columns


def _external_agent(tx: Tx, actor: Actor, action: str) -> Row:
    agent = tx.once(Tx.get, t.agents, actor.agent_id) if actor.agent_id and not actor.run_id else None
    if agent is None or agent.harness != "external":
        raise Forbidden(
            f"Only an agent with `harness: external` can {action}. Use its key, from `remit keys create --agent NAME`.",
            code="external_agent_only",
        )
    if why := roster.unavailable(agent):
        raise Forbidden(f"You can't {action}: {why}.", code="agent_unavailable")
    return agent


def _require_ready(goal: Row, task: Row) -> None:
    if task.approved_at is None:
        raise Conflict(f"Task {task.id} is not approved. A person must approve its plan first.", code="not_approved")
    if task.status != TaskStatus.APPROVED:
        raise Conflict(f"Task {task.id} is {task.status}, which is final. Take another.", code="wrong_state")
    if task.blockers or task.parent_task_id is None or (task.is_group and not task.failures):
        raise Conflict(f"Task {task.id} waits for other tasks. Take one that is ready.", code="not_ready")
    if goal.status != GoalStatus.ACTIVE:
        raise Conflict(f"Goal {goal.id} is {goal.status}. Wait until its owner resumes it.", code="not_ready")


def _used_up(tx: Tx, *keys: str) -> str | None:
    key: str | None = tx.scalar(_USED_UP, {"keys": limits.for_month(keys, clock.month_of(tx.now))})
    return key


def _require_room(tx: Tx, goal: Row, task: Row, agent: Row, starting: int) -> None:
    agents = [f"agent:{each.id}" for each in authority.lineage(tx, agent) if not each.is_coordinator]
    if key := tx.once(_used_up, *task.limit_keys, *agents, f"user:{goal.owner_user_id}"):
        raise Conflict(
            f"The budget of {limits.describe(key)} is used up. Ask to have it raised.", code="budget_exceeded"
        )
    # The server's own cap protects its workers, which a claim doesn't use. A lower one is the owner's wish.
    lowered = goal.max_parallel < tx.settings.max_runs_per_goal
    if lowered and starting + tx.count(t.runs, _R.goal_id == goal.id, _R.status.in_(_BUSY)) >= goal.max_parallel:
        raise Conflict(f"Goal {goal.id} allows {goal.max_parallel} tasks at once. Try again later.", code="not_ready")


def _view(run: Row, status: TaskStatus, *, has_messages: bool) -> Claim:
    expires_at = datetime.fromtimestamp(run.lease_expires_at, UTC)
    return Claim.of(
        run, run_id=run.id, status=status, expires_at=expires_at, has_messages=has_messages, brief=run.prompt
    )


def at_work(tx: Tx, actor: Actor, ref: int | str, attempt: int | None = None, seconds: float | None = None) -> Row:
    """The locked run in which the actor is working on the task. A sign of life renews a claim."""
    goal, task = access.task(tx, actor, ref, "work", lock=True)
    if actor.is_person:
        _external_agent(tx, actor, "work on a task")
    # A program that Remit started acts through its run's token, and an agent's key only through a claim.
    own = _R.id == actor.run_id if actor.run_id else (_R.agent_id == actor.agent_id) & (_R.harness == "external")
    found = live_runs(tx, _R.task_id == task.id, _R.role == Role.WORK.value, own)
    if not found or attempt not in (None, task.attempts):
        raise Conflict(
            f"You hold no such claim on task {task.id}, which is {task.status} at attempt {task.attempts}. "
            "A claim ends when it is submitted, cancelled or not renewed. Claim the task again if it is approved.",
            code="lease_lost",
        )
    run = found[0]
    if task.status == TaskStatus.CLAIMED:
        move_task(tx, goal, task, TaskStatus.IN_PROGRESS)
    if run.harness != "external":
        return run
    config = {**run.config, "lease_seconds": seconds or run.config["lease_seconds"]}
    return tx.update(t.runs, run.id, config=config, lease_expires_at=tx.db_time() + config["lease_seconds"])


def _held(tx: Tx, actor: Actor, ref: int | str, report: Report | Renewal, seconds: float | None = None) -> Row:
    """The actor's claim, with the reported usage booked."""
    run = at_work(tx, actor, ref, report.attempt, seconds)
    if run.harness != "external":
        _external_agent(tx, actor, "renew or end a claim")
    return _book(tx, run, report.usage)


def renew(tx: Tx, actor: Actor, ref: int | str, renewal: Renewal | None = None) -> Claim:
    renewal = renewal or Renewal()
    run = _held(tx, actor, ref, renewal, renewal.lease_seconds)
    return _view(run, TaskStatus.IN_PROGRESS, has_messages=bool(messages.unread(tx, messages.address(run))))


def gateway_token(tx: Tx, actor: Actor, ref: int | str) -> GatewayToken:
    """Let a claim call its agent's model on the server's key. Naming that model is how the owner allows it."""
    run, agent = at_work(tx, actor, ref), _external_agent(tx, actor, "ask for a gateway token")
    if not run.model:
        raise Forbidden(
            f"{agent.name} had no model when it made this claim, so it can't spend through the gateway. "
            f"Its owner can name one, with `remit agents edit {agent.name} --model`.",
            code="model_not_granted",
        )
    return GatewayToken(token=run_tokens.issue(tx, lease_of(run)), model=run.model)


def submit(tx: Tx, actor: Actor, ref: int | str, submission: Submission) -> views.TaskDetail:
    """The result goes to the task's verifier, like any other."""
    run = _held(tx, actor, ref, submission)
    result = vault.masker(tx, run.user_id).text(submission.result)
    run_end.succeed(tx, [(append_steps(tx, run.id, [new_step(StepType.FINAL_ANSWER, content=result)]), result)])
    return tasks.view(tx, run.task_id)


def fail(tx: Tx, actor: Actor, ref: int | str, failure: Failure) -> views.TaskDetail:
    run = _held(tx, actor, ref, failure)
    reason = vault.masker(tx, run.user_id).text(failure.reason)
    run_end.fail(tx, run, f"{run.config['agent']} gave up: {reason}", for_good=not failure.retry)
    return tasks.view(tx, run.task_id)


def awaits_review(tx: Tx, task: Row) -> bool:
    """Whether a peer's verdict is due, and no verifier of Remit's own is working on it."""
    if task.status != TaskStatus.AWAITING_VERIFICATION or tx.exists(_R.task_id == task.id, _R.finished_at.is_(None)):
        return False
    stage = verification.next_stage(tx, tx.get(t.goals, task.goal_id), task)
    return stage is not None and stage.command is None  # a peer can't stand in for a command


def verify(tx: Tx, actor: Actor, ref: int | str, judgement: Judgement) -> views.TaskDetail:
    """The verdict of an external peer, or of a person in its place."""
    goal, task = access.task(tx, actor, ref, "approve" if actor.is_person else "work", lock=True)
    agent = None if actor.is_person else _external_agent(tx, actor, "verify a task")
    if not awaits_review(tx, task):
        raise Conflict(f"Task {task.id} is {task.status}, and doesn't wait for a peer's verdict.", code="wrong_state")
    if judgement.attempt != task.attempts:
        raise Conflict(
            f"Task {task.id} is at attempt {task.attempts}, not {judgement.attempt}. Read its result again.",
            code="stale_attempt",
        )
    reason = vault.masker(tx, goal.owner_user_id).text(judgement.reason) or "No reason was given."
    if agent is None:
        verification.decide(tx, goal, task, "person", judgement.passed, reason, user_id=actor.user_id)
    else:
        run = _book(tx, _start_review(tx, goal, task, agent), judgement.usage)
        run_end.give_verdict(tx, run, judgement.passed, reason)
    return tasks.view(tx, task.id)


def _start_review(tx: Tx, goal: Row, task: Row, agent: Row) -> Row:
    if agent.id not in {each.id for each in verification.reviewers(tx, goal, task)}:
        raise Forbidden(
            f"{agent.name} can't verify task {task.id}: it had a hand in the work, or the task names another verifier.",
            code="not_eligible",
        )
    columns = task_columns(goal, task, Role.REVIEW) | _lease(tx, agent)
    agent = authority.in_goal(tx, goal.id, agent.id)
    spec, grant = authority.spec_of(agent), authority.acting(tx, agent, goal)
    return add_run(tx, goal.owner_user_id, spec, grant, prompts.review(tx, goal, task), agent=agent, **columns)


def _book(tx: Tx, run: Row, usage: Usage | None) -> Row:
    """Nothing was held for it, so it is booked in full, even past a limit. Then that limit admits no more claims."""
    if usage is None:
        return run
    micros = None if usage.cost is None else parse_dollars(usage.cost)
    step = new_step(
        StepType.THOUGHT,
        content=f"{run.config['agent']} reported its own usage.",
        model=usage.model or run.model or None,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cost_micros=micros,
        metering="self_reported",
        started_at=tx.now,
    )
    holds.add_spend(tx, run.id, micros, usage.input_tokens, usage.output_tokens)
    keys = limits.for_month(run.limit_keys, clock.month_of(tx.now))
    with limits.changing(tx, keys) as ledger:
        had_room = not _used_up(tx, *run.limit_keys)
        ledger.book(keys, spent=(micros, usage.input_tokens + usage.output_tokens))
    if due := [limit.key for limit in ledger.chain(keys) if limit.alert_due]:
        out_of_budget.alert(tx, lease_of(run), due)
    if had_room and (key := _used_up(tx, *run.limit_keys)):
        out_of_budget.tell(
            tx, run, "budget.exhausted", f"The budget of {limits.describe(key)} is used up by reported usage."
        )
    return append_steps(tx, run.id, [step])  # after the ledger, which opens a new month from the steps


_T, _Q = t.tasks.c, t.resource_requests.c


def ready_tasks(
    tx: Tx, actor: Actor, goal: int | str | None = None, cursor: str | None = None, limit: int = paging.DEFAULT_LIMIT
) -> views.Page[views.Task]:
    """The tasks that can be claimed now, oldest first. An agent sees those that it may take."""
    among = access.visible(tx, actor, t.goals.c.owner_user_id, t.goals.c.id)
    active = sa.select(t.goals.c.id).where(among, t.goals.c.status == GoalStatus.ACTIVE.value)
    where = [_T.goal_id.in_(active), _T.status == TaskStatus.APPROVED.value, _T.blockers == 0]
    where += [_T.parent_task_id.is_not(None)]
    if goal is not None:
        where += [_T.goal_id == access.goal(tx, actor, goal).id]
    if actor.agent_id:
        where += [sa.func.coalesce(_T.required_agent_id, actor.agent_id) == actor.agent_id]
    rows, after = paging.fetch(tx, task_views.select().where(*where), _T.id, cursor, limit, oldest_first=True)
    return views.Page(items=task_views.build(tx, rows), next=after)
