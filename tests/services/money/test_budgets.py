"""Budgets through the real loop, judged by the provider's own bill."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from remit import Agent
from remit.domain import clock
from remit.domain.errors import Conflict, Invalid
from remit.domain.specs import Budgeted
from remit.services.operations import agents, goals, tasks
from remit.store import tables as t
from tests.support.books import Gate, booked, echo, events, findings, rows, spend, spender
from tests.support.provider import MODEL, Reply, call, say, turns
from tests.support.waiting import until

UNPRICED = "openai-chat:unheard-of"


@pytest.fixture(autouse=True)
def balanced_books(db):
    yield
    assert findings(db) == []


def plan(*tasks):
    return {"title": "Spend", "tasks": [{"title": task["key"], "agent": "spender", **task} for task in tasks]}


def many(count):
    return plan(*({"key": f"t{n}"} for n in range(count)))


async def test_a_run_waits_at_its_limit_and_goes_on_from_the_same_step(remit, provider, db):
    provider.script = spend(12)

    run = await remit.run(spender, "Go", budget="0.10")

    assert (run.status, run.waiting_for) == ("waiting", "budget")
    assert "of $0.10 is spent" in run.reason
    assert 85_000 < provider.bill == run.cost_micros <= 100_000
    assert (await remit.resume(run)).status == "waiting"
    assert provider.bill == run.cost_micros

    done = await remit.resume(run, budget="1")

    assert done.status == "succeeded"
    assert done.steps[: len(run.steps)] == run.steps
    assert [seen.turn for seen in provider.requests] == list(range(13))
    assert done.cost_micros == provider.bill


async def test_a_resumed_run_needs_no_larger_hold_than_it_named(remit, provider):
    provider.script = spend(100, tokens=20)
    run = await remit.run(spender, "x" * 20_000, budget="0.10")
    need = float(run.reason.partition("may take $")[2].partition(":")[0])
    resumed = await remit.resume(run, budget=f"{run.cost_micros / 1e6 + need:.6f}")

    assert resumed.model_calls == run.model_calls + 1


async def test_a_token_limit_holds(remit, provider):
    provider.script = spend(50)

    run = await remit.run(spender, "Go", budget_tokens=6000)

    assert run.status == "waiting"
    assert 3000 < provider.tokens <= 6000


@pytest.mark.parametrize("zero", [{"budget": 0}, {"budget_tokens": 0}])
async def test_zero_means_zero(remit, provider, zero):
    assert (await remit.run(spender, "Go", **zero)).status == "waiting"
    assert provider.requests == []


async def test_the_default_limit_applies_unless_it_is_lifted(remit):
    default, lifted = await remit.run(spender, "Go"), await remit.run(spender, "Go", budget="none")

    assert (default.limit.cap_micros, default.limit.cap_tokens) == (5_000_000, None)
    assert (lifted.limit.cap_micros, lifted.limit.cap_tokens) == (None, None)


async def test_a_model_that_writes_without_end_is_capped_to_what_is_left(remit, provider):
    provider.script = turns(say("More and more", tokens=10**6))

    run = await remit.run(spender, "Go", budget="0.05")

    assert run.status == "waiting"
    assert 45_000 < provider.bill <= 50_000


@pytest.fixture
def thirty_cent_calls(configure):
    configure(f'[prices."{MODEL}-dear"]\ninput = 2\noutput = 100\n[models."{MODEL}-dear"]\nmax_output_tokens = 2900')


async def test_twenty_calls_at_once_on_one_dollar_start_three(thirty_cent_calls, remit, provider, db):
    provider.script = gate = Gate(turns(say("Done.")))
    dear = Agent("spender", f"{MODEL}-dear")
    working = asyncio.create_task(remit.delegate(many(20), agents=[dear], budget=1))

    await until(lambda: gate.waiting >= 3 and len(rows(db, t.tasks, t.tasks.c.status == "in_progress")) == 20)
    assert len(provider.requests) == len(rows(db, t.holds)) == 3
    gate.open()

    assert (await working).status == "completed"  # held up only by holds, so they waited and didn't fail
    assert len(provider.requests) == 20


async def test_a_goal_alerts_once_pauses_and_goes_on_when_raised(remit, provider, db):
    provider.script = spend(4)

    goal = await remit.delegate(many(8), agents=[spender], budget="0.25")

    assert goal.status == "paused"
    assert 225_000 < provider.bill == goal.spent_micros <= 250_000
    assert len(events(db, "budget.warning")) == len(events(db, "budget.exhausted")) == 1

    goal = await remit.resume(goal, budget=5)

    assert goal.status == "completed"
    assert {task.attempts for task in goal.tasks} == {1}
    assert goal.spent_micros == provider.bill
    assert len(events(db, "budget.warning")) == 1


async def test_the_alert_comes_at_80_percent_and_not_before(remit, provider, db):
    provider.script = spend(7)
    assert (await remit.run(spender, "Go", budget="0.11")).cost_micros < 88_000
    assert events(db, "budget.warning") == []

    provider.script = spend(9)
    assert (await remit.run(spender, "Go", budget="0.11")).cost_micros > 88_000
    assert len(events(db, "budget.warning")) == 1


async def test_a_task_at_its_limit_waits_alone(remit, provider, db):
    provider.script = spend(5)

    goal = await remit.delegate(plan({"key": "poor", "budget": "0.03"}, {"key": "rich"}), agents=[spender], budget=1)

    assert (goal.status, [task.status for task in goal.tasks]) == ("active", ["in_progress", "done"])
    assert sum(seen.cost for seen in provider.requests if seen.task == "poor") <= 30_000
    [waiting] = rows(db, t.runs, t.runs.c.status == "waiting")
    with pytest.raises(Conflict, match="has only"):
        await remit.resume(waiting.id, budget=2)
    await remit.resume(waiting.id, budget="0.5")
    assert (await remit.get_goal(goal.id)).status == "completed"


@pytest.mark.parametrize("in_group", [False, True])
async def test_an_earmark_is_kept_from_siblings_and_returns_when_its_task_ends(remit, provider, db, in_group):
    provider.script = lambda seen: spend(8 if seen.task == "greedy" else 1)(seen)
    both = plan({"key": "greedy"}, {"key": "b", "budget": "0.15", "agent": "shy"})
    if in_group:  # with a limit of its own, but none in dollars
        both = plan({"key": "group", "agent": None, "budget_tokens": 10**6, "tasks": both["tasks"]})
    shy = Agent("shy", tools=[echo], autonomy_tier="supervised")

    goal = await remit.delegate(both, agents=[spender, shy], budget="0.20")

    [greedy] = rows(db, t.runs, t.runs.c.waiting_for == "budget")
    assert (goal.status, "earmarked for other tasks" in greedy.reason) == ("active", True)
    assert 40_000 < sum(seen.cost for seen in provider.requests if seen.task == "greedy") <= 50_000
    await remit.approve(1)
    assert (await remit.resume(goal)).status == "completed"
    assert rows(db, t.limits, t.limits.c.id == "goal:1")[0].earmarked_micros == 0


async def test_a_three_level_tree_with_a_retry_and_a_review_adds_up_every_way(remit, provider, db):
    def script(seen):
        if "verify_task" not in seen.tools:
            return spend(1)(seen)
        first = sum("verify_task" in each.tools for each in provider.requests) == 1
        return call("verify_task", passed=not first, reason="Looked.")

    provider.script = script
    leaf = {"key": "leaf", "title": "leaf", "agent": "spender", "verifier": {"kind": "peer", "agent": "judge"}}
    middle = {"key": "middle", "title": "middle", "budget": "0.5", "billing_code": "ops", "tasks": [leaf]}
    tree = plan({"key": "top", "agent": None, "budget": "0.8", "tasks": [middle]}, {"key": "other"})

    goal = await remit.delegate(tree, agents=[spender, Agent("judge")], budget=1)

    by_key = {task.key: task for task in goal.tasks}
    assert (goal.status, by_key["leaf"].attempts) == ("completed", 2)
    assert len(rows(db, t.steps, t.steps.c.cost_micros.is_not(None))) == len(provider.requests)
    assert goal.spent_micros == booked(db) == provider.bill
    assert sum(task.spent_micros for task in goal.tasks) == provider.bill
    assert sum(run.cost_micros for run in rows(db, t.runs)) == provider.bill
    below = provider.bill - sum(seen.cost for seen in provider.requests if seen.task == "other")
    assert (await remit.read(tasks.get, by_key["top"].id)).subtree.spent_micros == below
    assert goal.by_billing_code["ops"].spent_micros == below


async def test_pause_keeps_the_call_in_flight_and_starts_nothing(remit, provider, db):
    provider.script = gate = Gate(spend(2))
    working = asyncio.create_task(remit.delegate(many(3), agents=[spender]))
    await until(lambda: gate.waiting == 3)

    await remit.write(goals.pause, 1)
    gate.open()

    goal = await working
    assert (goal.status, len(provider.requests), goal.spent_micros) == ("paused", 3, provider.bill)
    assert (await remit.resume(goal)).status == "completed"
    assert len(provider.requests) == 9


async def test_a_call_without_usage_is_booked_at_its_hold(remit, provider):
    provider.script = turns(say("Done.", usage=False))

    run = await remit.run(spender, "Go")

    assert (run.steps[0].metering, run.steps[0].output_tokens) == ("estimated", provider.requests[0].max_output)
    assert run.cost_micros > provider.bill


async def test_usage_above_the_hold_is_booked_in_full(remit, provider):
    def ignores_the_cap(seen):
        seen.max_output = None
        return Reply(calls=[("echo", {"text": "x"})], tokens=20_000)

    provider.script = ignores_the_cap

    run = await remit.run(spender, "Go", budget="0.10")

    assert (run.status, len(provider.requests), run.limit.spent_micros) == ("waiting", 1, provider.bill)


async def test_an_unpriced_model_costs_null_and_only_a_token_limit_holds_it(remit, provider):
    provider.script = spend(50)
    with pytest.raises(Invalid, match=r"Add \[prices.*--budget-tokens"):
        await remit.run(spender, "Go", model=UNPRICED, budget=1)

    run = await remit.run(spender, "Go", model=UNPRICED, budget_tokens=5000)

    assert (run.status, run.cost_micros, run.steps[0].cost_micros) == ("waiting", None, None)
    assert 0 < provider.tokens <= 5000


async def test_a_monthly_dollar_limit_refuses_an_unpriced_model(remit, provider):
    await remit.run(spender, "Go")
    await remit.write(agents.edit, "spender", {}, Budgeted(budget=1))

    run = await remit.run(spender, "Go", model=UNPRICED)

    assert (run.status, len(provider.requests)) == ("failed", 1)
    assert "no known price" in run.error


@pytest.mark.parametrize("scope", ["agent", "user"])
async def test_a_monthly_limit_counts_the_month_so_far_and_can_be_raised(remit, provider, db, owner, scope):
    provider.script = spend(3)
    await remit.run(spender, "Go")
    key = "agent:1" if scope == "agent" else f"user:{owner.user_id}"
    db.write(agents.set_monthly_limit, owner.user_id, key, Budgeted(budget="0.08"))

    runs = await asyncio.gather(*(remit.run(spender, "Go") for _ in range(4)))

    assert "waiting" in {run.status for run in runs}
    assert 70_000 < provider.bill <= 80_000
    db.write(agents.set_monthly_limit, owner.user_id, key, Budgeted(budget=1))
    assert {(await remit.resume(run)).status for run in runs} == {"succeeded"}


@pytest.fixture
def far_east(monkeypatch):
    monkeypatch.setenv("TZ", "Pacific/Kiritimati")
    time.tzset()
    yield
    monkeypatch.delenv("TZ")
    time.tzset()


async def test_work_goes_on_by_itself_when_the_month_ends_in_utc(far_east, remit, provider, db, monkeypatch):
    now = datetime(2031, 3, 31, 23, 59, tzinfo=UTC)  # April already, where the host is
    monkeypatch.setattr(clock, "now", lambda: now)
    provider.script = spend(0)
    await remit.run(Agent("spender", tools=[echo]), "Go")
    await remit.write(agents.edit, "spender", {}, Budgeted(budget="0.05"))
    provider.script = spend(6)
    run = await remit.run(spender, "Go")
    assert (run.status, run.waiting_on) == ("waiting", "agent:1@2031-03")

    now += timedelta(minutes=1)
    await until(lambda: rows(db, t.runs, t.runs.c.status == "pending"))

    assert (await remit.resume(run)).status == "succeeded"
    months = rows(db, t.limits, t.limits.c.id.like("agent:1@%"))
    assert [month.id[-2:] for month in months] == ["03", "04"]
    assert sum(month.spent_micros for month in months) == provider.bill
