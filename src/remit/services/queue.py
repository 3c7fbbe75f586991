"""The run queue: adding, claiming, renewing, parking and waking."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sqlalchemy as sa

from remit.domain.grants import BUILTIN_TOOLS, Grant
from remit.domain.ids import new_id
from remit.domain.specs import DEFAULT_MAX_STEPS, AgentSpec
from remit.domain.states import GoalStatus, Role, RunStatus, Wait
from remit.providers import catalog
from remit.services import access, authority, channel, roster, trace, vault
from remit.services.actors import Actor, Lease
from remit.services.transitions import move_run
from remit.store import tables as t
from remit.store.bulk import among, found_by
from remit.store.transaction import Row, Tx, Values
from remit.store.types import db_now

_R = t.runs.c
PAUSED = "Its goal is paused."
_COOLING = sa.select(t.cooldowns.c.id).where(t.cooldowns.c.until > db_now())
_NOW_AND_COOLING = sa.select(db_now(), _COOLING.exists())


def add(tx: Tx, owner_id: str, spec: AgentSpec, grant: Grant, prompt: str, **values: Any) -> Row:
    return add_all(tx, [new(tx, owner_id, spec, grant, prompt, **values)])[0]


def add_all(tx: Tx, runs: Sequence[Values]) -> list[Row]:
    """Queue runs that `new` has described."""
    if any("worker" not in run for run in runs):  # one that starts out claimed is no news to other workers
        tx.announce()
    added = {row.id: row for row in tx.insert_all(t.runs, runs)}
    return [added[run["id"]] for run in runs]


def new(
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
    frozen = {
        "agent": agent and agent.name,
        "tools": tools,
        "grant": grant.dump(),
        "subagents": spec.subagents,
        "command": spec.command,
        "model_written": bool(agent and agent.model_written),
    }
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
        "config_hash": agent.config_hash if agent and "task_id" in values else roster.hash_of(spec),
        "max_steps": spec.max_steps or DEFAULT_MAX_STEPS,
        "needs": ",".join(sorted(set(tools).difference(BUILTIN_TOOLS))),
        "limit_keys": [*limit_keys, *(_monthly_keys(tx, agent) if agent else []), f"user:{owner_id}"],
        "config": frozen | (config or {}),
        "system_prompt": masker.text(spec.system_prompt),
        "prompt": masker.text(prompt),
    }
    return columns | values


def _monthly_keys(tx: Tx, agent: Row) -> list[str]:
    """What an agent spawned spends within that agent's month too. A coordinator only hands out its goal's money."""
    return [f"agent:{each.id}" for each in authority.lineage(tx, agent) if each is agent or not each.is_coordinator]


def for_task(goal: Row, task: Row, role: Role) -> dict[str, Any]:
    """The columns that tie a run to its task. Every run of a paused goal starts out waiting."""
    columns = {
        "role": role.value,
        "goal_id": goal.id,
        "task_id": task.id,
        "attempt": task.attempts,
        "workdir": goal.workdir,
        "auto_approve": goal.auto_approve,
        "limit_keys": task.limit_keys,
    }
    if goal.status == GoalStatus.PAUSED:
        columns |= {"status": RunStatus.WAITING.value, "waiting_for": Wait.RESUME.value, "reason": PAUSED}
    return columns


def leased_to(tx: Tx, worker: str, seconds: float | None = None) -> dict[str, Any]:
    """The columns of a run that starts out claimed."""
    now, cooling = tx.execute(_NOW_AND_COOLING).one()
    lease = {"worker": worker, "fence": 1, "lease_expires_at": now + (seconds or tx.settings.lease_seconds)}
    # While any credential rests, the run checks in before its first call, as the queue would have for it.
    return {"status": "running", "started_at": tx.now, **lease, **({"attention": True} if cooling else {})}


@dataclass
class Scope:
    """The runs that a worker takes: all of them, or those of some runs and goals."""

    everything: bool = False
    run_ids: set[str] = field(default_factory=set)
    goal_ids: set[int] = field(default_factory=set)

    def copy(self) -> "Scope":
        return Scope(self.everything, set(self.run_ids), set(self.goal_ids))

    def params(self) -> dict[str, Any]:
        """For a statement built with `within`."""
        return {"runs": list(self.run_ids), "goals": list(self.goal_ids)}

    def covers(self, lease: Lease) -> bool:
        return self.everything or lease.run_id in self.run_ids or lease.goal_id in self.goal_ids

    def __bool__(self) -> bool:
        return bool(self.everything or self.run_ids or self.goal_ids)


def within(everything: bool, *statuses: str) -> sa.ColumnElement[bool]:
    """The runs of a scope that have one of the statuses. A narrow scope never reads the rest of the queue."""
    wanted = [sa.literal_column(f"'{status}'", sa.Text) for status in statuses]
    if everything:
        return _R.status.in_(wanted)
    theirs = t.runs.alias().c
    named = sa.select(theirs.id).where(among(theirs.id, "runs"))
    of_goals = sa.select(theirs.id).where(among(theirs.goal_id, "goals"), theirs.status.in_(wanted))
    return found_by(_R.id, sa.union_all(named, of_goals)) & (_R.status + "").in_(wanted)  # the sum avoids the index


_SKIPPING = ~among(_R.needs, "skipping")
_DISABLED = sa.select(t.users.c.id).where(t.users.c.disabled_at.is_not(None))
_F = t.followers.c
_UNFOLLOWED = (
    _R.id.not_in(sa.select(_F.run_id).where(_F.run_id.is_not(None), _F.until > db_now())),
    _R.goal_id.is_(None) | _R.goal_id.not_in(sa.select(_F.goal_id).where(_F.goal_id.is_not(None), _F.until > db_now())),
)


@cache
def _next_in_line(everything: bool, to_claim: bool) -> sa.Executable:
    query = (
        sa.select(_R.id, _R.needs)
        .where(within(everything, RunStatus.PENDING), among(_R.needs, "needs") if to_claim else _SKIPPING)
        .where(_R.credential.not_in(_COOLING), _R.user_id.not_in(_DISABLED))
        .order_by(_R.id)
        .limit(sa.bindparam("limit"))
    )
    if everything:
        query = query.where(*_UNFOLLOWED)
    return query.with_for_update(key_share=True, skip_locked=True, of=t.runs) if to_claim else query


def peek(tx: Tx, scope: Scope, skipping: Collection[str], limit: int) -> set[str]:
    """The `needs` of the next runs in line. A read, so that an idle worker never takes the write lock."""
    params = {**scope.params(), "skipping": list(skipping), "limit": limit}
    return {row.needs for row in tx.all(_next_in_line(scope.everything, False), params)}


_CLAIM = (
    t.runs.update()
    .where(among(_R.id, "ids"))
    .values(
        status=RunStatus.RUNNING.value,
        fence=_R.fence + 1,
        lease_expires_at=db_now() + sa.bindparam("seconds"),
        started_at=sa.func.coalesce(_R.started_at, sa.bindparam("now", type_=_R.started_at.type)),
        reason=None,
    )
    .returning(_R.id, _R.fence, _R.task_id, _R.goal_id)
)


def claim(tx: Tx, worker: str, scope: Scope, needs: Collection[str], limit: int) -> list[Lease]:
    ids = tx.column(_next_in_line(scope.everything, True), {**scope.params(), "needs": list(needs), "limit": limit})
    rows = tx.all(_CLAIM, {"ids": ids, "worker": worker, "seconds": tx.settings.lease_seconds, "now": tx.now})
    return [Lease(*row) for row in sorted(rows)]


def held_by(tx: Tx, worker: str) -> dict[str, int]:
    """The fence of each run that the worker still holds."""
    query = sa.select(_R.id, _R.fence).where(_R.status == RunStatus.RUNNING.value, _R.worker == worker)
    return {row.id: row.fence for row in tx.all(query)}


def renew(tx: Tx, worker: str, run_ids: Collection[str]) -> None:
    """By id, so that a run whose claim the worker never heard about expires."""
    tx.lock(t.runs, run_ids)
    mine = t.runs.update().where(among(_R.id, "ids"), _R.worker == worker)
    tx.execute(mine.values(lease_expires_at=db_now() + tx.settings.lease_seconds), {"ids": list(run_ids)})


def has_work(tx: Tx, scope: Scope, skipping: Collection[str]) -> bool:
    """Whether a run is running anywhere, or pending for a worker such as this one."""
    return bool(tx.scalar(_any_work(scope.everything), {**scope.params(), "skipping": list(skipping)}))


@cache
def _any_work(everything: bool) -> sa.Executable:
    pending = sa.exists().where(within(everything, RunStatus.PENDING), _SKIPPING, _R.user_id.not_in(_DISABLED))
    return sa.select(sa.exists().where(within(everything, RunStatus.RUNNING)) | pending)


def park(tx: Tx, run: Row, wait: Wait, reason: str, *, on: str | None = None, wake_at: float | None = None) -> Row:
    """A waiting run holds no worker, memory or lease. `wake_at` is by the wall clock."""
    values = {"waiting_for": wait.value, "waiting_on": on, "reason": reason, "wake_at": wake_at}
    if run.status == RunStatus.WAITING:
        return tx.update(t.runs, run.id, **values)
    return move_run(tx, run, RunStatus.WAITING, "its run began to wait", **values)


def wake(tx: Tx, run: Row) -> None:
    """Every wake passes this gate: a run of a paused goal goes on waiting."""
    if run.status != RunStatus.WAITING:
        return
    if run.goal_id and tx.get(t.goals, run.goal_id).status == GoalStatus.PAUSED:
        park(tx, run, Wait.RESUME, PAUSED)
    else:
        move_run(tx, run, RunStatus.PENDING)


def wake_all(tx: Tx, *where: sa.ColumnElement[bool]) -> None:
    waiting = sa.select(_R.id, _R.task_id, _R.goal_id).where(_R.status == RunStatus.WAITING.value, *where)
    for found in tx.all(waiting.order_by(_R.goal_id, _R.id)):
        wake(tx, access.lock_run(tx, *found))


def answer(tx: Tx, run: Row, text: str, *, is_error: bool = False) -> None:
    """Give the call that a locked run waits on its result, and wake the run."""
    call = tx.get(t.steps, run.waiting_on)._asdict()
    result = trace.result_of(call, vault.masker(tx, run.user_id).text(text), is_error=is_error)
    wake(tx, trace.append(tx, run.id, [result]))


def mail(tx: Tx, run: Row, text: str, sender: Actor | None = None, *, copy: bool = False) -> Row:
    """Write to a locked, live run. A `copy` of something that the channel already shows stays out of it."""
    channel_id = None if copy else channel.channel_of(tx, run.goal_id)
    about = {"task_id": run.task_id, "run_id": run.id, "sender": sender, "recipient": channel.address(run)}
    message = channel.post(tx, run.user_id, channel_id, "message", vault.masker(tx, run.user_id).text(text), **about)
    _nudge(tx, run)
    return message


def mail_task(tx: Tx, goal: Row, task_id: int, text: str, sender: Actor, *, copy: bool = False) -> None:
    """Write to a task of a locked goal. Its present attempt reads it, or else its next."""
    body = vault.masker(tx, goal.owner_user_id).text(text)
    about: dict[str, Any] = {"task_id": task_id, "sender": sender, "recipient": f"task:{task_id}"}
    channel.post(tx, goal.owner_user_id, None if copy else goal.channel_id, "message", body, **about)
    for run in live_runs(tx, _R.task_id == task_id, _R.role == Role.WORK.value):
        _nudge(tx, run)


def _nudge(tx: Tx, run: Row) -> None:
    """However many messages pile up, the run reads them in one wake."""
    run = tx.update(t.runs, run.id, attention=True)
    if run.waiting_for == Wait.HEARTBEAT:
        end_sleep(tx, run, "A message came.")


def end_sleep(tx: Tx, run: Row, news: str) -> None:
    """Wake a locked run that waits on the clock. If a call of its own began the wait, `news` is the result."""
    if run.waiting_for == Wait.HEARTBEAT and run.waiting_on:
        answer(tx, run, news)
    else:
        wake(tx, run)


def live_runs(tx: Tx, *where: sa.ColumnElement[bool]) -> Sequence[Row]:
    """Locked, in id order."""
    live = sa.select(t.runs).where(_R.status.in_(("pending", "running", "waiting")), *where)
    return tx.all(live.order_by(_R.id).with_for_update(key_share=True))
