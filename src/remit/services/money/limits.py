"""Limits as rows: loading them into a ledger, writing them back, and changing their caps."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from remit.domain import clock
from remit.domain.errors import Conflict
from remit.domain.ledger import Account, Ledger, Limit, reserved
from remit.domain.money import Caps
from remit.domain.specs import Budgeted
from remit.domain.states import LIVE_RUN
from remit.providers import catalog
from remit.services.core import views
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_MONTHLY = ("agent:", "user:")
_NO_ACCOUNT = Account(None)
_L = t.limits.c
# The total of tokens at which work stops. The default one shows once a free or unpriced call has been made.
_DEFAULT_STOP = _L.cap_unpriced + _L.spent_tokens - _L.spent_unpriced
TOKEN_CAP = sa.case((_L.spent_unpriced + _L.held_unpriced > 0, _DEFAULT_STOP), else_=_L.cap_tokens).label("token_cap")
_BY_IDS = sa.select(t.limits, TOKEN_CAP).where(among(_L.id, "ids"))


def for_month(keys: Iterable[str], month: str) -> list[str]:
    """The keys that a call made in `month` counts against."""
    return [f"{key}@{month}" if key.startswith(_MONTHLY) else key for key in keys]


def load(tx: Tx, keys: Collection[str]) -> Ledger:
    """Lock the limits that exist among `keys`. A key without a row is no limit."""
    months = {key: key.partition("@")[0] for key in keys if "@" in key}
    rows = {row.id: row for row in tx.lock_all(t.limits, {*keys, *months.values()})}
    for key, monthly in months.items():
        if monthly in rows and key not in rows:
            rows[key] = _open_month(tx, key, rows[monthly])
    return Ledger({key: _limit(row) for key, row in rows.items()})


def _limit(row: Row) -> Limit:
    key, _, parent, *amounts, is_default, alerted, _, _, cap, spent, held = row
    unpriced = None if cap is None else Account(cap, spent, held)
    return Limit(key, parent, Account(*amounts[:4]), Account(*amounts[4:]), is_default, alerted, unpriced)


def _values(limit: Limit) -> dict[str, Any]:
    micros, tokens, unpriced = limit.micros, limit.tokens, limit.unpriced or _NO_ACCOUNT
    return {
        "parent_id": limit.parent_key,
        "cap_micros": micros.cap,
        "spent_micros": micros.spent,
        "held_micros": micros.held,
        "earmarked_micros": micros.earmarked,
        "cap_tokens": tokens.cap,
        "spent_tokens": tokens.spent,
        "held_tokens": tokens.held,
        "earmarked_tokens": tokens.earmarked,
        "is_default": limit.is_default,
        "alerted": limit.alerted,
        "cap_unpriced": unpriced.cap,
        "spent_unpriced": unpriced.spent,
        "held_unpriced": unpriced.held,
    }


def save(tx: Tx, ledger: Ledger) -> None:
    tx.update_many(t.limits, [{"_id": key, **_values(ledger.limits[key])} for key in ledger.changed])
    ledger.changed.clear()


@contextlib.contextmanager
def changing(tx: Tx, keys: Collection[str]) -> Iterator[Ledger]:
    ledger = load(tx, keys)
    yield ledger
    save(tx, ledger)


def _fresh(key: str, caps: Caps) -> Limit:
    unpriced = None if caps.unpriced_tokens is None else Account(caps.unpriced_tokens)
    return Limit(key, None, Account(caps.micros), Account(caps.tokens), caps.is_default, unpriced=unpriced)


def create(tx: Tx, owner_id: str, key: str, caps: Caps) -> None:
    create_all(tx, owner_id, {key: caps})


def create_all(tx: Tx, owner_id: str, caps: Mapping[str, Caps]) -> None:
    tx.insert_many(
        t.limits, [{"id": key, "owner_user_id": owner_id, **_values(_fresh(key, caps[key]))} for key in caps]
    )


def earmark(tx: Tx, owner_id: str, children: Sequence[tuple[Sequence[str], Caps]]) -> None:
    """Give each child a limit out of its parent's remainder. A child is its keys, own first; parents come first."""
    new = {keys[0]: _fresh(keys[0], caps) for keys, caps in children}
    with changing(tx, {key for keys, _ in children for key in keys} - new.keys()) as ledger:
        ledger.limits.update(new)
        for keys, _ in children:
            _attach(ledger, new[keys[0]], keys[1])
        tx.insert_many(t.limits, [{"id": key, "owner_user_id": owner_id, **_values(new[key])} for key in new])
        ledger.changed -= new.keys()


def _attach(ledger: Ledger, limit: Limit, parent_key: str) -> None:
    for unit, account in enumerate(limit.accounts):
        free = ledger.free(parent_key, unit)
        if free is not None and reserved(account) > max(free, 0):
            want, have = (Caps(None, n) if unit else Caps(n) for n in (reserved(account), max(free, 0)))
            raise Conflict(
                f"A task's budget needs {want}, but {describe(parent_key)} has only {have} free. "
                "Raise that budget, or ask for less.",
                code="budget_exceeded",
            )
    ledger.attach(limit, parent_key)


def release(tx: Tx, tasks: Iterable[Row]) -> bool:
    """Return what ended tasks left unspent, and say whether any had a budget."""
    budgeted = [task for task in tasks if task.limit_keys[0] == f"task:{task.id}"]
    with changing(tx, {key for task in budgeted for key in task.limit_keys}) as ledger:
        for limit in ledger.chain(task.limit_keys[0] for task in budgeted):
            ledger.detach(limit)
    return bool(budgeted)


def free(tx: Tx, keys: Sequence[str]) -> Caps:
    """What the first of `keys` can still hand out."""
    ledger = load(tx, keys)
    return Caps(ledger.free(keys[0], 0), ledger.free(keys[0], 1))


def set_caps(tx: Tx, keys: Sequence[str], change: Budgeted) -> Caps:
    """Change the units that `change` names, on the first of `keys`. The others are the limits above it."""
    with changing(tx, keys) as ledger:
        limit = ledger.limits[keys[0]]
        parent_key = limit.parent_key
        ledger.detach(limit)
        if change.budget is not None or change.budget_tokens is not None:
            limit.unpriced = None  # as at the start, either one replaces the default token limit
        if change.budget is not None:
            limit.micros.cap, limit.is_default = change.caps.micros, False
            if not limit.key.startswith(_MONTHLY):
                _require_prices(tx, limit)
        if change.budget_tokens is not None:
            limit.tokens.cap = change.caps.tokens
        limit.alerted = False  # a new cap earns a new alert, unless it is already past the mark
        limit.alerted = limit.alert_due
        ledger.changed.add(limit.key)
        if parent_key:
            _attach(ledger, limit, parent_key)
    return limit.caps


def _require_prices(tx: Tx, limit: Limit) -> None:
    """Refuse a dollar cap that would stop the unfinished runs below it."""
    run = t.runs.c
    below = sa.cast(run.limit_keys, sa.Text).contains(f'"{limit.key}"')
    metered = sa.select(run.model).where(run.status.in_(LIVE_RUN), below, run.harness != "external", run.model != "")
    for model in tx.column(metered.distinct()) if limit.caps.needs_price else ():
        catalog.resolve(model, tx.settings).require_price(limit.caps)


def set_monthly(tx: Tx, owner_id: str, key: str, change: Budgeted) -> None:
    """Set the monthly cap of `agent:ID` or `user:ID`. It counts what this month has already spent."""
    if tx.postgres:
        # Otherwise a call held right now would be in neither the opening balance nor the new row.
        tx.connection.exec_driver_sql("LOCK TABLE limits IN EXCLUSIVE MODE")
    if tx.find(t.limits, key) is None:
        create(tx, owner_id, key, Caps())
    for each in (key, *for_month([key], clock.month_of(tx.now))):
        set_caps(tx, [each], change)


def _open_month(tx: Tx, key: str, monthly: Row) -> Row:
    micros, tokens, estimated_micros, estimated_tokens = month_spend(tx, key)
    mine = sa.select(t.holds).join(t.runs).where(t.runs.c.user_id == monthly.owner_user_id)
    holds = [hold for hold in tx.all(mine.where(t.holds.c.estimate_step_id.is_(None))) if key in hold.limit_keys]
    limit = Limit(
        key,
        None,
        Account(monthly.cap_micros, micros, sum(hold.micros or 0 for hold in holds)),
        Account(monthly.cap_tokens, tokens, sum(hold.input_tokens + hold.output_tokens for hold in holds)),
    )
    estimates = {"estimated_micros": estimated_micros, "estimated_tokens": estimated_tokens}
    tx.insert_new(t.limits, id=key, owner_user_id=monthly.owner_user_id, **_values(limit), **estimates)
    return tx.get(t.limits, key, lock=True)


def month_spend(tx: Tx, key: str) -> list[int]:
    """Micros and tokens of the calls begun in a month, and then of its estimates. `key` is like user:ID@2027-01."""
    subject, _, month = key.partition("@")
    scope, _, subject_id = subject.partition(":")
    start, end = clock.month_bounds(month)
    step = t.steps.c
    sums = (sa.func.sum(step.cost_micros), sa.func.sum(step.input_tokens + step.output_tokens))
    query = (
        sa.select(*sums, *(each.filter(step.metering == "estimated") for each in sums))
        .join_from(t.steps, t.runs)
        .where(t.runs.c.user_id == subject_id if scope == "user" else t.runs.c.agent_id.in_(_family(int(subject_id))))
        .where(step.metering.is_not(None), step.started_at >= start, step.started_at < end)
    )
    return [int(total or 0) for total in tx.execute(query).one()]


def _family(agent_id: int) -> sa.Select[int]:
    """An agent and all that it spawned, unless it is a coordinator."""
    agents = sa.select(t.agents.c.id, t.agents.c.is_coordinator)
    found = agents.where(t.agents.c.id == agent_id).cte("family", recursive=True)
    found = found.union_all(agents.join(found, t.agents.c.parent_agent_id == found.c.id).where(~found.c.is_coordinator))
    return sa.select(found.c.id)


def view(tx: Tx, key: str) -> views.Limit | None:
    return view_all(tx, [key])[0]


def view_all(tx: Tx, keys: Sequence[str]) -> list[views.Limit | None]:
    """A monthly limit is shown with this month's spend."""
    current = for_month(keys, clock.month_of(tx.now))
    rows = {row.id: row for row in tx.all(_BY_IDS, {"ids": list({*keys, *current})})}
    found = (rows.get(now, rows.get(key)) for key, now in zip(keys, current, strict=True))
    return [views.Limit.of(row, cap_tokens=row.token_cap) if row else None for row in found]


def describe(key: str) -> str:
    scope, _, rest = key.partition(":")
    if scope in ("agent", "user"):
        return f"the {scope}'s month"
    return "the run" if scope == "run" else f"{scope} {rest}"
