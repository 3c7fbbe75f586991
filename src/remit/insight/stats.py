"""Cost, tokens, latency and errors, from the steps.

The database groups and sums. It hands each group's values over as one text, which is far cheaper than a row for each.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, get_args

import orjson
import sqlalchemy as sa

from remit.domain import clock
from remit.domain.errors import Invalid
from remit.domain.states import RECORDED, StepType
from remit.insight.distributions import Tally, histogram, percentiles, share
from remit.insight.tool_calls import of_type
from remit.insight.views import By, Group, RunStats, Stats, ToolUse, Usage
from remit.services.core import access
from remit.services.core.actors import Actor
from remit.store import tables as t
from remit.store.transaction import Tx

_S, _R = t.steps.c, t.runs.c
_SUMS = ("calls", "errors", "input_tokens", "output_tokens", "cost_micros", "estimated_micros", "unpriced_calls")
_SPREADS = ("latency_ms", "tokens")
_Calls = dict[str, Any]  # of one group: its sums, and a tally for each spread
_Filters = Sequence[sa.ColumnElement[bool]]


def stats(tx: Tx, actor: Actor, by: By = "model", since: str | None = None, goal: int | str | None = None) -> Stats:
    """Over the actor's runs and those of goals shared with them. `since` is a duration, such as 7d."""
    tx.snapshot()
    actor.require_person("read statistics")
    if by not in get_args(By):
        raise Invalid(f"Statistics can't be grouped by {by!r}. Choose from {', '.join(get_args(By))}.")
    start = None if since is None else tx.now - timedelta(seconds=clock.parse_duration(since))
    runs = [access.visible(tx, actor, _R.user_id, _R.goal_id)]
    runs += [] if goal is None else [_R.goal_id == access.goal(tx, actor, goal).id]
    calls = _model_calls(tx, by, runs, start)
    tools = _tool_calls(tx, runs, start) if by == "tool" else {}
    groups = [
        Group(key=key, tool=tools.get(key), **_usage([calls[key]] if key in calls else []))
        for key in calls.keys() | tools.keys()
    ]
    groups.sort(key=lambda group: (0 if by == "day" else -group.cost_micros, group.key or ""))
    statuses, durations = _runs(tx, runs, start)
    return Stats(
        by=by,
        since=start,
        total=Usage(**_usage(list(calls.values()))),
        groups=groups,
        runs=RunStats(count=sum(statuses.values()), by_status=statuses, duration_ms=percentiles(*durations)),
        histograms={
            **{name: histogram(*(each[name] for each in calls.values())) for name in _SPREADS},
            "run_duration_ms": histogram(*durations),
        },
    )


def _listed(tx: Tx, value: sa.ColumnElement[Any]) -> sa.ColumnElement[str]:
    if tx.postgres:
        return sa.func.array_to_string(sa.func.array_agg(value), ",")
    return sa.func.group_concat(value)


def _tally(listed: str | None) -> Tally:
    return Tally(orjson.loads(f"[{listed or ''}]"))


def _usage(groups: Sequence[_Calls]) -> dict[str, Any]:
    sums = {name: sum(int(each[name] or 0) for each in groups) for name in _SUMS}
    spreads = {name: percentiles(*(each[name] for each in groups)) for name in _SPREADS}
    return {**sums, **spreads, "error_rate": share(sums["errors"], sums["calls"]) or 0}


def _model_calls(tx: Tx, by: By, runs: _Filters, start: datetime | None) -> dict[str | None, _Calls]:
    source: sa.FromClause = t.steps.join(t.runs)
    if by == "agent":
        source = source.outerjoin(t.agents, t.agents.c.id == _R.agent_id)
    elif by == "billing_code":
        source = source.outerjoin(t.tasks, t.tasks.c.id == _R.task_id)
    key = {
        "model": _S.model,
        "agent": t.agents.c.name,
        "tool": _S.first_tool,
        "billing_code": t.tasks.c.billing_code,
        "day": sa.cast(_S.started_at, sa.Date) if tx.postgres else sa.func.substr(_S.started_at, 1, 10),
    }[by].label("key")
    query = sa.select(
        key,
        sa.func.count().label("calls"),
        sa.func.count().filter(_S.is_error).label("errors"),
        sa.func.count().filter(_S.cost_micros.is_(None)).label("unpriced_calls"),
        sa.func.sum(_S.cost_micros).filter(_S.metering == "estimated").label("estimated_micros"),
        *(sa.func.sum(_S[name]).label(name) for name in ("input_tokens", "output_tokens", "cost_micros")),
        _listed(tx, _S.latency_ms).label("latency_ms"),
        _listed(tx, _S.input_tokens + _S.output_tokens).label("tokens"),
    )
    query = query.select_from(source).where(_S.metering.is_not(None), *runs, *_since(_S.started_at, start))
    return {
        row.key and str(row.key): row._asdict() | {name: _tally(getattr(row, name)) for name in _SPREADS}
        for row in tx.all(query.group_by(sa.literal_column("1")))
    }


def _tool_calls(tx: Tx, runs: _Filters, start: datetime | None) -> dict[str | None, ToolUse]:
    """Those that ran here: not a fork's reused steps, nor recordings."""
    # As a difference, or SQLite would prefer the index on step_index to the one that covers the query.
    executed = (_S.step_index - sa.func.coalesce(_R.forked_at_step, 0) >= 0, _R.harness != RECORDED)
    query = (
        sa.select(_S.tool_name, sa.func.count(), sa.func.count().filter(_S.is_error), _listed(tx, _S.latency_ms))
        .join_from(t.steps, t.runs)
        .where(of_type(StepType.TOOL_RESULT), *executed, *runs, *_since(_S.created_at, start))
        .group_by(_S.tool_name)
    )
    return {
        name: ToolUse(calls=calls, errors=errors, error_rate=errors / calls, latency_ms=percentiles(_tally(latencies)))
        for name, calls, errors, latencies in tx.all(query)
    }


def _runs(tx: Tx, runs: _Filters, start: datetime | None) -> tuple[dict[str, int], list[Tally]]:
    if tx.postgres:
        elapsed = sa.func.date_part("epoch", _R.finished_at - _R.created_at) * 1000
    else:
        elapsed = (sa.func.julianday(_R.finished_at) - sa.func.julianday(_R.created_at)) * 86_400_000
    query = sa.select(_R.status, sa.func.count(), _listed(tx, sa.cast(sa.func.round(elapsed), sa.BigInteger)))
    rows = tx.all(query.where(_R.harness != RECORDED, *runs, *_since(_R.created_at, start)).group_by(_R.status))
    return {status: count for status, count, _ in sorted(rows)}, [_tally(row[2]) for row in rows]


def _since(moment: sa.ColumnElement[datetime], start: datetime | None) -> _Filters:
    return [] if start is None else [moment >= start]
