import csv
import io
import random
from typing import get_args

import numpy
import pytest
import sqlalchemy as sa

from benchmarks.seed import seed
from remit import Agent, tool
from remit.domain.errors import Invalid
from remit.insight import stats, stats_csv, tool_calls
from remit.insight.distributions import Tally, histogram, percentiles
from remit.insight.views import By
from remit.services.core.actors import Actor
from remit.services.operations import sharing, users
from remit.store import tables as t
from tests.support.provider import MODEL, Refuse, Reply, call, say, turns
from tests.support.teams import plan, task

SUMS = ("calls", "errors", "input_tokens", "output_tokens", "cost_micros", "unpriced_calls")


@tool(idempotent=True)
def lookup(key: str) -> str:
    if key == "bad":
        raise KeyError(key)
    return "found"


def like_numpy(values):
    return pytest.approx(dict(zip(("p50", "p95", "p99"), numpy.percentile(values, [50, 95, 99]), strict=True)))


def test_percentiles_and_histograms_of_a_worked_example():
    tally = Tally([10, 20, 20, 40, 100])

    assert dict(percentiles(tally)) == {"p50": 20, "p95": 88, "p99": 97.6}
    assert [(b.low, b.high, b.count) for b in histogram(tally)] == [
        (10, 20, 1),
        (20, 50, 3),
        (50, 100, 0),
        (100, 200, 1),
    ]
    assert (percentiles(Tally([])), histogram(Tally([]))) == (None, [])


@pytest.mark.parametrize("size", [1, 2, 3, 20, 101, 1000])
def test_percentiles_match_numpy_on_any_size(size):
    values = random.Random(size).choices(range(size + 3), k=size)

    assert dict(percentiles(Tally(values[::3]), Tally(values[1::3] + values[2::3]))) == like_numpy(values)


def test_every_grouping_matches_numpy_and_has_the_same_total(db):
    owner, r = seed(db, 1100), t.runs.c
    joined = t.steps.join(t.runs).outerjoin(t.tasks, t.tasks.c.id == r.task_id)
    with db.engine.connect() as connection:
        rows = connection.execute(sa.select(t.steps, r.config, t.tasks.c.billing_code).select_from(joined)).all()
        lengths = [
            (b - a).total_seconds() * 1000 for a, b in connection.execute(sa.select(r.created_at, r.finished_at))
        ]
    calls = [row for row in rows if row.metering]
    called = {(row.run_id, row.turn): row.tool_name for row in rows if row.step_type == "tool_call"}
    keys = {
        "model": lambda row: row.model,
        "agent": lambda row: row.config["agent"],
        "tool": lambda row: called.get((row.run_id, row.turn)),
        "billing_code": lambda row: row.billing_code,
        "day": lambda row: str(row.started_at.date()),
    }

    def check(usage, own):
        assert (usage.calls, usage.errors) == (len(own), sum(row.is_error for row in own))
        assert usage.error_rate == usage.errors / len(own)
        for name in ("input_tokens", "output_tokens", "cost_micros"):
            assert getattr(usage, name) == sum(getattr(row, name) for row in own)
        assert dict(usage.latency_ms) == like_numpy([row.latency_ms for row in own])
        assert dict(usage.tokens) == like_numpy([row.input_tokens + row.output_tokens for row in own])

    for by in get_args(By):
        found = db.read(stats.stats, owner, by)

        check(found.total, calls)
        assert {group.key for group in found.groups} == set(map(keys[by], calls))
        for group in found.groups:
            check(group, [row for row in calls if keys[by](row) == group.key])
            if by == "tool" and group.key:
                results = [row for row in rows if row.step_type == "tool_result" and row.tool_name == group.key]
                assert (group.tool.calls, group.tool.errors) == (len(results), sum(row.is_error for row in results))
                assert dict(group.tool.latency_ms) == like_numpy([row.latency_ms for row in results])
    assert found.runs.by_status == {"failed": 44, "succeeded": 1056}
    assert dict(found.runs.duration_ms) == like_numpy(lengths)
    assert sum(bucket.count for bucket in found.histograms["latency_ms"]) == len(calls)

    week = db.read(stats.stats, owner, since="7d")
    check(week.total, [row for row in calls if row.started_at >= week.since])
    check(db.read(stats.stats, owner, goal=1).total, [row for row in calls if row.billing_code])


async def test_real_runs_add_up_to_the_providers_bill_under_every_grouping(remit, provider):
    both = Reply("Let me look.", calls=[("lookup", {"key": "bad"}), ("calculate", {"expression": "1+1"})])
    refusals = [Refuse(500)]
    provider.script = lambda seen: (
        refusals.pop() if refusals else turns(both, call("lookup", key="k"), say("Ok."))(seen)
    )
    run = await remit.run(Agent("clerk", tools=[lookup, "calculate"]), "Look.")
    await remit.fork(run, run.step_count - 1)
    provider.script = turns(say("Done."))
    await remit.delegate(plan(task("a", billing_code="ops")))
    await remit.import_recordings([{"case": "c", "messages": [{"role": "assistant", "content": "Paid elsewhere."}]}])

    found = {by: await remit.stats(by) for by in get_args(By)}

    for each in found.values():
        assert (each.total.calls, each.total.errors, each.total.cost_micros) == (7, 1, provider.bill)  # with a probe
        assert each.total.input_tokens + each.total.output_tokens == provider.tokens
        assert each.runs.count == 3
        for name in SUMS:
            assert sum(getattr(group, name) for group in each.groups) == getattr(each.total, name)
    by_tool = {g.key: (g.calls, g.tool and (g.tool.calls, g.tool.errors)) for g in found["tool"].groups}
    assert by_tool == {"lookup": (2, (2, 1)), "calculate": (0, (1, 0)), None: (5, None)}
    assert {g.key: g.calls for g in found["billing_code"].groups} == {"ops": 1, None: 6}
    assert [g.key for g in found["model"].groups] == [MODEL]


async def test_a_call_without_a_price_is_counted_apart(remit):
    await remit.run(Agent("clerk"), "Hello.", model="openai-chat:unheard-of")

    total = (await remit.stats()).total

    assert (total.calls, total.unpriced_calls, total.cost_micros) == (1, 1, 0)


def test_another_user_sees_only_the_goals_shared_with_them(db):
    owner = seed(db, 1100)
    guest = Actor(db.write(users.add, owner, "guest@example.org").id)
    assert db.read(stats.stats, guest).total.calls == 0
    assert db.read(tool_calls.page, guest).items == []

    db.write(sharing.share, owner, 1, "guest@example.org", "viewer")

    assert db.read(stats.stats, guest).total == db.read(stats.stats, owner, goal=1).total
    assert len(db.read(tool_calls.page, guest, tool="shell", limit=1000).items) < len(
        db.read(tool_calls.page, owner, tool="shell", limit=1000).items
    )


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_users_text_stays_text_in_a_spreadsheet(remit):
    codes = ["=1+1", "+SUM(A1)", "-2", "@cmd", "a;=1+1", 'say "hi",\nthere']
    await remit.delegate(plan(*(task(f"t{n}", billing_code=code) for n, code in enumerate(codes))))
    found = await remit.stats("billing_code")

    text = stats_csv.stats_csv(found)

    rows = list(csv.DictReader(io.StringIO(text)))
    assert {row["billing_code"] for row in rows} == {*(f"'{code}" for code in codes[:4]), *codes[4:]}
    assert '"a;=1+1"' in text
    assert sum(int(row["cost_micros"]) for row in rows) == found.total.cost_micros


@pytest.mark.parametrize("given", [{"by": "colour"}, {"since": "lately"}])
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_bad_option_is_named(db, owner, given):
    with pytest.raises(Invalid, match=next(iter(given.values()))):
        db.read(stats.stats, owner, **given)
