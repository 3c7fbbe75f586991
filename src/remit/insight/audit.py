"""The audit: every balance must equal the sum of its steps, and no hold, lease or task may be orphaned."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import sqlalchemy as sa

from remit.domain.ledger import Account, reserved
from remit.domain.states import LIVE_GOAL, LIVE_RUN, LIVE_TASK, Role, RunStatus, TaskStatus, Wait
from remit.services.core import views
from remit.services.money import limits
from remit.services.money.holds import Hold
from remit.store import schema
from remit.store import tables as t
from remit.store.transaction import Tx
from remit.store.types import db_now

_R, _S, _T, _G, _H = t.runs.c, t.steps.c, t.tasks.c, t.goals.c, t.holds.c
_SHOWN = 20
_UNITS = ("micros", "tokens")
_TOTALS = ("spent_micros", "spent_tokens", "estimated_micros", "estimated_tokens")
_IS_ESTIMATE = _S.metering == "estimated"
_PER_RUN = (
    sa.select(
        _S.run_id,
        sa.func.count().label("steps"),
        sa.func.max(_S.step_index).label("last"),
        sa.func.sum(_S.cost_micros).label("micros"),
        sa.func.sum(_S.input_tokens).label("read"),
        sa.func.sum(_S.output_tokens).label("written"),
        sa.func.sum(_S.cost_micros).filter(_IS_ESTIMATE).label("unsure_micros"),
        sa.func.sum(_S.input_tokens + _S.output_tokens).filter(_IS_ESTIMATE).label("unsure_tokens"),
    )
    .group_by(_S.run_id)
    .subquery()
)
_RUNS = sa.select(
    *(_R.id, _R.task_id, _R.limit_keys, _R.step_count, _R.cost_micros, _R.input_tokens, _R.output_tokens),
    _R.estimated_micros,
    *(column for column in _PER_RUN.c if column.name != "run_id"),
).outerjoin(_PER_RUN, _PER_RUN.c.run_id == _R.id)


class Check(views.View):
    """One line of `remit doctor`. Only the first problems are listed."""

    name: str
    summary: str = ""  # what holds, if there are no problems
    problems: list[str] = []
    unlisted: int = 0
    warnings: list[str] = []


def audit(tx: Tx) -> list[Check]:
    """A read of one moment, so it is as true while workers run."""
    tx.snapshot()
    schema.take_time(tx.connection)
    return [
        check("balances", "Runs, tasks and limits equal the sum of their steps.", _balances(tx)),
        check("holds", "Money is kept back only for calls in flight and unfinished tasks.", _holds(tx)),
        check("leases", "Every running run has a live worker.", _leases(tx)),
        check("tasks", "Every task in hand has a run, a verifier or a person on it.", _tasks(tx)),
    ]


def check(name: str, summary: str, problems: Iterator[str]) -> Check:
    return Check(name=name, summary=summary, problems=list(islice(problems, _SHOWN)), unlisted=sum(1 for _ in problems))


def _differences(what: str, **pairs: tuple[int, int]) -> Iterator[str]:
    for name, (stored, counted) in pairs.items():
        if stored != counted:
            yield f"{what} has {name} = {stored:,}, but its rows add up to {counted:,}."


def _balances(tx: Tx) -> Iterator[str]:
    spent: Counter[tuple[str | int, int]] = Counter()  # by limit key or task id, and place in _TOTALS
    for run in tx.execute(_RUNS.execution_options(yield_per=1000)):
        micros, read, written = (int(total or 0) for total in (run.micros, run.read, run.written))
        unsure = (int(run.unsure_micros or 0), int(run.unsure_tokens or 0))
        yield from _differences(
            f"Run {run.id}",
            step_count=(run.step_count, run.steps or 0),
            cost_micros=(micros if run.cost_micros is None else run.cost_micros, micros),
            estimated_micros=(run.estimated_micros, unsure[0]),
            input_tokens=(run.input_tokens, read),
            output_tokens=(run.output_tokens, written),
        )
        if run.steps and run.last != run.steps - 1:
            yield f"Run {run.id} has a gap in its steps."
        for key in (*run.limit_keys, run.task_id):
            for place, amount in enumerate((micros, read + written, *unsure)):
                spent[key, place] += amount
    for task_id, *stored in tx.all(sa.select(_T.id, *(_T[name] for name in _TOTALS[:3]))):
        pairs = {_TOTALS[place]: (amount, spent[task_id, place]) for place, amount in enumerate(stored)}
        yield from _differences(f"Task {task_id}", **pairs)
    yield from _limits(tx, spent)
    yield from _unpriced(tx)


def _limits(tx: Tx, spent: Counter[tuple[str | int, int]]) -> Iterator[str]:
    held: Counter[tuple[str, int]] = Counter()
    for hold in map(Hold.of, tx.all(sa.select(t.holds).where(_H.estimate_step_id.is_(None)))):
        held.update({(key, unit): amount for key in hold.limit_keys for unit, amount in enumerate(hold.amounts)})
    limit = t.limits.c
    rows = tx.all(
        sa.select(limit.id, limit.parent_id, *_account_columns(), limit.estimated_micros, limit.estimated_tokens)
    )
    accounts = {row.id: (Account(*row[2:6]), Account(*row[6:10])) for row in rows}
    estimates = {row.id: row[10:] for row in rows}
    earmarked: Counter[tuple[str, int]] = Counter()
    for row in rows:
        earmarked.update({(row.parent_id, unit): reserved(account) for unit, account in enumerate(accounts[row.id])})
    for key, both in accounts.items():
        if "@" in key:
            spent[key, 0], spent[key, 1], spent[key, 2], spent[key, 3] = limits.month_spend(tx, key)
        elif key.startswith(("agent:", "user:")):
            continue  # only the cap: each month counts in a row of its own
        for unit, (name, account) in enumerate(zip(_UNITS, both, strict=True)):
            pairs = {
                f"spent_{name}": (account.spent, spent[key, unit]),
                f"estimated_{name}": (estimates[key][unit], spent[key, 2 + unit]),
                f"held_{name}": (account.held, held[key, unit]),
                f"earmarked_{name}": (account.earmarked, earmarked[key, unit]),
            }
            yield from _differences(f"Limit {key}", **pairs)


def _unpriced(tx: Tx) -> Iterator[str]:
    """The default token limit counts only free and unpriced calls."""
    counted: Counter[tuple[str, str]] = Counter()
    calls = sa.select(_R.limit_keys, _S.input_tokens + _S.output_tokens).join_from(t.runs, t.steps)
    calls = calls.where(_S.metering.is_not(None), sa.func.coalesce(_S.cost_micros, 0) == 0)
    held = sa.select(_H.limit_keys, _H.input_tokens + _H.output_tokens)
    held = held.where(sa.func.coalesce(_H.micros, 0) == 0, _H.estimate_step_id.is_(None))
    for part, query in (("spent", calls), ("held", held)):
        for keys, tokens in tx.execute(query.execution_options(yield_per=1000)):
            counted.update({(key, part): tokens for key in keys})
    for row in tx.all(sa.select(t.limits).where(t.limits.c.cap_unpriced.is_not(None))):
        yield from _differences(
            f"Limit {row.id}",
            spent_unpriced=(row.spent_unpriced, counted[row.id, "spent"]),
            held_unpriced=(row.held_unpriced, counted[row.id, "held"]),
        )


def _account_columns() -> list[sa.ColumnElement[int]]:
    return [t.limits.c[f"{part}_{unit}"] for unit in _UNITS for part in ("cap", "spent", "held", "earmarked")]


def _each(tx: Tx, key: sa.ColumnElement[object], text: str, *where: sa.ColumnElement[bool]) -> Iterator[str]:
    return map(text.format, tx.column(sa.select(key).where(*where).order_by(key)))


def _holds(tx: Tx) -> Iterator[str]:
    stopped = (_H.run_id == _R.id, _H.estimate_step_id.is_(None), _R.status != RunStatus.RUNNING.value)
    yield from _each(tx, _H.run_id, "Run {} isn't running, but still holds money for a call.", *stopped)
    own = t.limits.c.id == sa.literal("task:") + sa.cast(_T.id, sa.Text)
    kept = (own, t.limits.c.parent_id.is_not(None), _T.status.not_in(LIVE_TASK))
    yield from _each(tx, _T.id, "Task {} has ended, but its budget is still earmarked.", *kept)


def _leases(tx: Tx) -> Iterator[str]:
    running = _R.status == RunStatus.RUNNING.value
    lapsed = sa.func.coalesce(_R.lease_expires_at, 0) < db_now()
    text = "Run {} has lost its worker. Start `remit worker`, or resume the run, and it goes on from its last step."
    yield from _each(tx, _R.id, text, running, lapsed)
    yield from _each(tx, _R.id, "Run {} isn't running, but has a lease.", ~running, _R.lease_expires_at.is_not(None))
    asked = sa.exists().where(t.approvals.c.run_id == _R.id, t.approvals.c.status == "pending")
    text = "Run {} waits for an approval that nobody is asked for. Cancel it."
    yield from _each(tx, _R.id, text, _R.status == "waiting", _R.waiting_for == Wait.APPROVAL.value, ~asked)
    ended = sa.exists().where(_G.id == _R.goal_id, _G.status.not_in(LIVE_GOAL))
    live = _R.status.in_(LIVE_RUN) & (_R.role != Role.APPLY.value)  # a change can be applied or undone at any time
    yield from _each(tx, _R.id, "Run {} outlived its goal. Cancel it.", live, ended)


def _tasks(tx: Tx) -> Iterator[str]:
    def has_run(*roles: str) -> sa.Exists:
        return sa.exists().where(_R.task_id == _T.id, _R.role.in_(roles), _R.finished_at.is_(None))

    in_hand = _T.status.in_((TaskStatus.CLAIMED.value, TaskStatus.IN_PROGRESS.value))
    yield from _each(tx, _T.id, "Task {} is claimed, but no run works on it. Cancel it.", in_hand, ~has_run(Role.WORK))
    yield from _each(tx, _T.id, "Task {} isn't claimed, but a run works on it.", ~in_hand, has_run(Role.WORK))
    asked = sa.exists().where(t.approvals.c.task_id == _T.id, t.approvals.c.status == "pending")
    member = (t.goal_agents.c.goal_id == _T.goal_id, t.goal_agents.c.agent_id == t.agents.c.id)
    outsider = sa.exists().where(*member, t.agents.c.harness == "external")
    judges, held = (Role.REVIEW, Role.CHECK, Role.MERGE), ~_T.is_group & _T.failed_before.is_(True)
    unjudged = (_T.status == TaskStatus.AWAITING_VERIFICATION.value, ~has_run(*judges), ~asked, ~held)
    yield from _each(tx, _T.id, "Task {} awaits a verdict that nobody will give. Cancel it.", *unjudged, ~outsider)
    ended = sa.exists().where(_G.id == _T.goal_id, _G.status.not_in(LIVE_GOAL))
    yield from _each(tx, _T.id, "Task {} outlived its goal.", _T.status.in_(LIVE_TASK), ended)
    before = t.tasks.alias().c
    undone = (t.task_deps.c.task_id == _T.id, t.task_deps.c.after_id == before.id, before.status != "done")
    miscounted = _T.blockers != sa.select(sa.func.count()).where(*undone).scalar_subquery()
    text = "Task {} miscounts the tasks that it waits for."
    yield from _each(tx, _T.id, text, _T.status == TaskStatus.APPROVED.value, miscounted)
