"""What a run does about a provider in trouble: report it, probe it, and wait for it.

On PostgreSQL a route is locked last. So telling other runs, which locks them, takes a transaction of its own.
"""

import random
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

import sqlalchemy as sa

from remit.domain.states import GoalStatus, Health, Role, RunStatus, Wait
from remit.providers.routes import Route
from remit.services.core import messages
from remit.services.core.actors import Lease
from remit.services.core.leases import leased
from remit.services.core.steps import Step
from remit.services.execution.out_of_budget import tell
from remit.services.queue import provider_health
from remit.services.queue.transitions import move_goal
from remit.services.queue.waiting import park
from remit.services.team import roster
from remit.services.workflow import run_end
from remit.store import tables as t
from remit.store.transaction import Row, Tx

PROBE_SECONDS = 60
# Failures of one request while every probe passed. Others' failures between them leave room for bad luck.
MAX_FAILURES_ALONE, MAX_FAILURES = 6, 12
MAX_LIMITED_ALONE = 8  # the waits between so many add up to more than a limit's minute
_MAX_RESTARTS = 12
_LEAST_BASE = 0.001  # a wait of 0 would never double
_USUAL_CEILING, _HIGHEST_CEILING = 60, 900
_STAND_IN_SECONDS = 20  # other waiting runs look up to this much later, in case the prober has gone
_R, _S = t.runs.c, t.steps.c


class Trouble(NamedTuple):
    status: Health
    message: str
    retry_after: float | None = None


class Choice(NamedTuple):
    troubled: frozenset[str]
    place: int | None  # in the list, of the route to take. None if each must be waited for.
    must_probe: bool = False
    seconds_left: float = 0  # until the next probe
    seconds_down: float = 0


def backoff(base: float, failures: int, seconds_down: float = 0) -> float:
    """The ceiling rises in a long outage, since a probe that is lost is booked."""
    ceiling = min(max(_USUAL_CEILING, seconds_down / 10), _HIGHEST_CEILING)
    longest = min(max(base, _LEAST_BASE) * 2 ** min(failures - 1, 30), ceiling)
    return random.uniform(longest / 2, longest)


def _retry_at(tx: Tx, trouble: Trouble, failures: int, since: datetime) -> datetime:
    seconds = backoff(tx.settings.retry_base_seconds, failures, (tx.now - since).total_seconds())
    return tx.now + timedelta(seconds=max(trouble.retry_after or 0, seconds))


def report(
    tx: Tx, lease: Lease, route: Route, trouble: Trouble, failures: Sequence[Step]
) -> Literal["news", "known", "hopeless"]:
    """Record a failed call. `failures` are those of this one request, the latest included."""
    run = leased(tx, lease)
    if trouble.status == Health.DENIED and _is_first_call(tx, run, route):
        return "hopeless"
    said = {"status": trouble.status.value, "error": trouble.message, "error_user_id": run.user_id}
    first = {**route._asdict(), **said, "status": Health.UP.value, "since": tx.now, "retry_at": tx.now}
    row = tx.find(t.provider_routes, route.id, lock=True) or tx.insert_new(t.provider_routes, **first)
    row = row or tx.get(t.provider_routes, route.id, lock=True)
    streak = row.suspect_failures * (row.suspect_run_id == run.id)
    if row.status != Health.UP:  # calls in flight fail together
        retry_at = max(row.retry_at, tx.now + timedelta(seconds=trouble.retry_after or 0))
        tx.update(t.provider_routes, row.id, **said, retry_at=retry_at, suspect_failures=streak)
        return "known"
    alike = failures_like(failures, route.model, trouble.status)
    # A failure that a probe went on to share was the provider's.
    own = [step for step in alike if not row.probe_failed_at or step["created_at"] >= row.probe_failed_at]
    streak = min(len(own), streak + 1)
    if trouble.status == Health.OUTAGE:
        if streak >= MAX_FAILURES_ALONE or len(own) >= MAX_FAILURES:
            return "hopeless"
        since, retry_at = tx.now, _retry_at(tx, trouble, 1, tx.now)
    elif trouble.status == Health.RATE_LIMIT and streak >= MAX_LIMITED_ALONE and _has_replied_since(tx, own[-3]):
        return "hopeless"
    else:  # a probe can pass a limit that real calls don't, so those set the pace, and it is all one spell
        since = alike[0]["created_at"]
        retry_at = _retry_at(tx, trouble, len(alike), since)
    suspect = {"suspect_run_id": run.id, "suspect_failures": streak}
    prober = {"prober_run_id": run.id, "prober_fence": None, "failed_probes": 0}
    tx.update(t.provider_routes, row.id, **said, **suspect, **prober, since=since, retry_at=retry_at)
    return "news"


def failures_like(failures: Sequence[Step], model: str, status: Health) -> list[Step]:
    return [step for step in failures if step["model"] == model and step["extra"]["retryable"] == status]


def _has_replied_since(tx: Tx, failure: Step) -> bool:
    """To any run. Ids are in the order of time."""
    return tx.exists(_S.id > failure["id"], _S.model == failure["model"], _S.turn.is_not(None))


def warn_others(tx: Tx, route: Route) -> None:
    roster.call_attention(tx, _R.credential == route.provider, _R.status == RunStatus.RUNNING.value, ~_R.attention)


def _has_answered(tx: Tx, run: Row, *where: sa.ColumnElement[bool]) -> bool:
    theirs = _S.run_id.in_(sa.select(_R.id).where(_R.goal_id == run.goal_id)) if run.goal_id else _S.run_id == run.id
    return tx.exists(theirs, _S.metering.is_not(None), ~_S.is_error, *where)


def _is_first_call(tx: Tx, run: Row, route: Route) -> bool:
    """Then a refused key or model is a mistake in the set-up, which no wait will cure."""
    is_fallback = route.model in run.config.get("fallback_models", ())
    return not (is_fallback or _has_answered(tx, run, _S.model == route.model))


def refuse(tx: Tx, lease: Lease, error: str) -> None:
    """Stop work whose first call was denied. A goal that has done nothing keeps its tasks, for a `resume`."""
    run = leased(tx, lease)
    if run.role != Role.WORK or _has_answered(tx, run):
        run_end.fail(tx, run, error, for_good=True)
        return
    park(tx, run, Wait.RESUME, error)
    if (goal := tx.get(t.goals, run.goal_id)).status == GoalStatus.ACTIVE:
        move_goal(tx, goal, GoalStatus.STUCK, error)


def _is_due(tx: Tx, route: Row) -> bool:
    if route.retry_at <= tx.now or route.prober_fence is None:
        return bool(route.retry_at <= tx.now)
    alive = (_R.id == route.prober_run_id, _R.fence == route.prober_fence, _R.status == RunStatus.RUNNING.value)
    return not tx.exists(*alive)


def _look(tx: Tx, run: Row, routes: Sequence[Route]) -> tuple[list[Row], int | None, bool]:
    """The routes in trouble, locked, the index of the first that can be tried, and whether that takes a probe."""
    rows = {row.id: row for row in tx.lock_all(t.provider_routes, {route.id for route in routes})}
    down = [rows[route.id] for route in routes if route.id in rows and rows[route.id].status != Health.UP]
    for index, route in enumerate(routes):
        row = rows.get(route.id)
        if row not in down or (row.status == Health.DENIED and _is_first_call(tx, run, route)):
            return down, index, False
        if _is_due(tx, row):
            return down, index, True
    return down, None, False


def choose(tx: Tx, lease: Lease, routes: Sequence[Route]) -> Choice:
    """The first route that works, or an earlier one whose probe is due. That probe is now this run's to make."""
    down, index, must_probe = _look(tx, leased(tx, lease), routes)
    troubled = provider_health.troubled(tx)
    if index is None:
        left = min(0 if row.prober_fence else (row.retry_at - tx.now).total_seconds() for row in down)
        return Choice(troubled, None, False, left, (tx.now - max(row.since for row in down)).total_seconds())
    if must_probe:
        claim = {"prober_run_id": lease.run_id, "prober_fence": lease.fence}
        tx.update(t.provider_routes, routes[index].id, **claim, retry_at=tx.now + timedelta(seconds=2 * PROBE_SECONDS))
    return Choice(troubled, index, must_probe)


def _claimed(tx: Tx, lease: Lease, route: Route) -> Row | None:
    row = tx.find(t.provider_routes, route.id, lock=True)
    return row if row and (row.prober_run_id, row.prober_fence) == (lease.run_id, lease.fence) else None


def skip_probe(tx: Tx, lease: Lease, route: Route) -> None:
    if _claimed(tx, lease, route):
        tx.update(t.provider_routes, route.id, prober_fence=None, retry_at=tx.now)


def end_probe(tx: Tx, lease: Lease, route: Route, trouble: Trouble | None) -> None:
    run = leased(tx, lease)
    if not (row := _claimed(tx, lease, route)):
        return
    if trouble is None:
        tx.update(t.provider_routes, row.id, status=Health.UP.value, since=tx.now, prober_fence=None)
        return
    tx.update(
        t.provider_routes,
        row.id,
        status=trouble.status.value,
        error=trouble.message,
        error_user_id=run.user_id,
        retry_at=_retry_at(tx, trouble, row.failed_probes + 2, row.since),
        failed_probes=row.failed_probes + 1,
        probe_failed_at=tx.now,
        prober_fence=None,
    )


def wait(tx: Tx, lease: Lease, routes: Sequence[Route]) -> bool:
    """Park the run until one of the routes works. False if one can be tried after all, or the run has news."""
    run = leased(tx, lease)
    down, index, _ = _look(tx, run, routes)
    if index is not None or run.attention:
        return False
    wake_at, awaited = min(_next_look(tx, run, row) for row in down), " ".join(row.id for row in down)
    reason = _reason(run, down, wake_at)
    _announce(tx, run, down, reason)
    park(tx, run, Wait.PROVIDER, reason, on=awaited, wake_at=wake_at.timestamp())
    return True


def note_wait(tx: Tx, lease: Lease, route: Route) -> tuple[str, float]:
    """For a program whose call is kept open. Returns why, and how long the trouble will have lasted at the next try."""
    run = leased(tx, lease)
    if not (down := _look(tx, run, [route])[0]):
        return f"{route.model} was in trouble.", 0
    until = tx.now if down[0].prober_fence else down[0].retry_at
    reason = _reason(run, down, until)
    if run.waiting_on != route.id:
        _announce(tx, run, down, reason)
    tx.update(t.runs, run.id, waiting_for=Wait.PROVIDER.value, waiting_on=route.id, reason=reason)
    return reason, (until - down[0].since).total_seconds()


def end_wait(tx: Tx, lease: Lease) -> None:
    tx.update(t.runs, leased(tx, lease).id, waiting_for=None, waiting_on=None, reason=None)


def _next_look(tx: Tx, run: Row, route: Row) -> datetime:
    next_probe: datetime = tx.now if route.prober_fence else route.retry_at
    later = min(1 + (tx.now - route.since).total_seconds() / 4, _STAND_IN_SECONDS)
    return next_probe + timedelta(seconds=0 if route.prober_run_id == run.id else later)


def _reason(run: Row, down: Sequence[Row], until: datetime) -> str:
    causes = ", or for ".join(provider_health.describe(row, run.user_id) for row in down)
    return f"It waits for {causes}. The next try is by {provider_health.when(until)}."


def _announce(tx: Tx, run: Row, down: Sequence[Row], reason: str) -> None:
    """Once for each spell of trouble: in a goal's channel, and to the webhook if it needs a person."""
    needs_person = all(row.status in (Health.NO_CREDIT, Health.DENIED) for row in down)
    theirs = _R.goal_id == run.goal_id if run.goal_id else _R.user_id == run.user_id
    others = (theirs, _R.status == RunStatus.WAITING.value, provider_health.waiting_for([down[0].id]))
    if not (needs_person or run.goal_id) or (not needs_person and tx.exists(*others)):
        return
    said, channel = t.messages.c, messages.channel_of(tx, run.goal_id)
    here = said.channel_id == channel if channel else said.owner_user_id == run.user_id
    kind = "provider.blocked" if needs_person else "provider.waiting"
    if tx.exists(here, said.kind == kind, said.created_at >= down[0].since):
        return
    if needs_person:
        tell(tx, run, kind, reason)
    else:
        messages.post(tx, run.user_id, channel, kind, reason, run_id=run.id, task_id=run.task_id)


def has_restarted_too_often(tx: Tx, lease: Lease) -> bool:
    """A program that can't be resumed starts again as a new attempt, which is free only so many times."""
    task = tx.find(t.tasks, lease.task_id)
    return bool(task and task.attempts - task.failures > _MAX_RESTARTS)
