"""Estimates are counted apart, and a person can write them off."""

import asyncio
import re
from datetime import UTC, datetime
from importlib import import_module

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations

from remit import Agent
from remit.domain import clock
from remit.domain.money import dollars
from remit.domain.specs import Budgeted
from remit.domain.states import StepType
from remit.insight import why
from remit.interfaces.cli.main import build
from remit.interfaces.dashboard import formats
from remit.services.core.leases import lease_of
from remit.services.core.steps import new_step
from remit.services.execution import turns as turn_writes
from remit.services.money.holds import Hold
from remit.services.operations import agents, runs, users
from remit.services.queue import run_tokens
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support.api import get, ok, post
from tests.support.books import Gate, events, findings, rows, spender
from tests.support.provider import MODEL, Reply, say, turns
from tests.support.teams import plan, task
from tests.support.waiting import until, wait_for

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
UNSURE = say("Done.", usage=False)
MEMBER = "member@example.com"


@pytest.fixture(autouse=True)
def balanced_books(db):
    yield
    assert findings(db) == []


def never_reports(seen):
    return Reply(calls=[("echo", {"text": str(seen.turn)})], usage=False)


def months(db):
    return {row.id[-2:]: (row.spent_micros, row.estimated_micros) for row in rows(db, t.limits) if "@" in row.id}


async def test_a_goal_that_estimates_used_up_goes_on_once_they_are_written_off(remit, provider, db, owner):
    db.write(users.edit, owner, rows(db, t.users)[0].email, monthly=Budgeted(budget=10))
    provider.script = lambda seen: say("Done.") if seen.task == "a" else never_reports(seen)
    tasks = task("a", "spender", budget="0.1"), task("b", "spender", after=["a"])
    goal = await remit.delegate(plan(*tasks, agents=[]), agents=[spender], budget="0.3")
    sure, unsure = (each.spent_micros for each in goal.tasks)
    assert (goal.status, goal.estimated_micros) == ("paused", unsure)
    assert [each.estimated_micros for each in goal.tasks] == [0, unsure] and unsure > 200_000

    provider.script = turns(say("Done."))
    billed = provider.bill
    goal = await remit.resume(goal, write_off=True)

    assert (goal.status, goal.estimated_micros, goal.spent_micros) == ("completed", 0, sure + provider.bill - billed)
    assert list(months(db).values()) == [(goal.spent_micros, 0)]
    [record] = (await remit.read(why.why, (await remit.list_runs()).items[0].id)).write_offs
    assert (record.micros, record.decided_by) == (unsure, rows(db, t.users)[0].email)
    assert (await remit.resume(goal, write_off=True)).spent_micros == goal.spent_micros
    assert len(events(db, "budget.written_off")) == len(rows(db, t.write_offs)) == 1


async def test_each_estimate_is_released_from_the_month_that_it_began_in(remit, provider, db, monkeypatch):
    now = datetime(2031, 3, 31, 23, 59, tzinfo=UTC)
    monkeypatch.setattr(clock, "now", lambda: now)
    provider.script = turns(UNSURE)
    march = await remit.run(spender, "Go")
    await remit.write(agents.edit, "spender", {}, Budgeted(budget=5))  # set afterwards, so it counts from the steps
    now = datetime(2031, 4, 2, tzinfo=UTC)
    april = await remit.run(spender, "Go")
    assert months(db) == {"03": (march.cost_micros,) * 2, "04": (april.estimated_micros,) * 2}

    run = await remit.resume(march, write_off=True)

    assert (run.cost_micros, run.limit.spent_tokens, run.steps[0].content) == (0, 0, "Done.")
    assert months(db) == {"03": (0, 0), "04": (april.cost_micros,) * 2}


@pytest.mark.parametrize("written_off", [False, True])
async def test_usage_that_comes_late_is_booked_in_full(remit, provider, db, written_off):
    provider.script = gate = Gate(turns(say("Done.")))
    working = asyncio.create_task(remit.run(spender, "Go"))
    await until(lambda: gate.waiting)
    [row], [hold] = rows(db, t.runs), rows(db, t.holds)
    await remit.write(runs.cancel, row.id)
    assert (await working).estimated_micros == hold.micros
    if written_off:
        assert (await remit.write_off(row.id)).micros == hold.micros

    bill = new_step(StepType.THOUGHT, input_tokens=10, output_tokens=5, cost_micros=70, metering="measured")
    db.write(turn_writes.commit, [turn_writes.Write(lease_of(row), [bill], Hold.of(hold))])

    run = await remit.resume(row.id, write_off=True)
    assert (run.cost_micros, run.estimated_micros, run.limit.spent_micros, run.limit.spent_tokens) == (70, 0, 70, 15)


@sqlite_only
async def test_the_tokens_of_a_model_without_a_price_are_released(remit, provider):
    provider.script = never_reports
    run = await remit.run(Agent("spender", f"{MODEL}-unpriced", tools=spender.tools), "Go", budget_tokens=20_000)
    assert (run.waiting_for, run.limit.estimated_tokens) == ("budget", run.limit.spent_tokens)

    provider.script = turns(say("Done."))
    run = await remit.resume(run, write_off=True)

    assert (run.status, run.cost_micros, run.limit.estimated_tokens) == ("succeeded", None, 0)


@sqlite_only
def test_only_an_admin_writes_off_against_a_limit_that_an_admin_set(provider, server, db, owner):
    provider.script = turns(UNSURE)
    member, admin = server.user(MEMBER), server.client()

    def run(until="succeeded"):
        path = f"/runs/{ok(post(member, '/runs', prompt='Go'))['id']}"
        wait_for(lambda: get(member, path)["status"] == until)
        return path

    own = run()
    assert post(admin, f"{own}/resume", write_off=True).status_code == 404
    assert ok(post(member, f"{own}/resume", write_off=True))["cost_micros"] == 0

    capped = run()
    spent = get(member, capped)["estimated_micros"]
    db.write(users.edit, owner, MEMBER, monthly=Budgeted(budget=spent / 1e6))
    waiting = run("waiting")
    refused = post(member, f"{capped}/resume", write_off=True)
    assert (refused.status_code, refused.json()["code"]) == (403, "admin_only")
    assert post(admin, f"{capped}/resume", write_off=True, budget=9).status_code == 403
    assert get(member, capped)["estimated_micros"] == spent > 0

    released = ok(post(admin, f"{capped}/resume", write_off=True))

    assert (released["micros"], released["owner"], "prompt" in released) == (spent, MEMBER, False)
    wait_for(lambda: get(member, waiting)["status"] == "succeeded")


@sqlite_only
async def test_no_agent_run_token_or_guest_can_write_off(remit, provider, db, api):
    provider.script = never_reports
    outside = {"name": "outsider", "harness": "external"}
    goal = await remit.delegate(plan(task("a", "spender"), agents=[outside]), agents=[spender], budget="0.1")
    [run] = rows(db, t.runs)
    guest = api.user(MEMBER)
    ok(post(api.client(), f"/goals/{goal.id}/shares", email=MEMBER, role="approver"))
    live = db.write(Tx.update, t.runs, run.id, harness="command", status="running")
    program = api.client(db.write(run_tokens.issue, lease_of(live)))

    for client in (api.agent("outsider"), program, guest):
        for path in (f"/goals/{goal.id}", f"/runs/{run.id}"):
            assert post(client, f"{path}/resume", write_off=True).status_code == 403

    db.write(Tx.update, t.runs, run.id, status=run.status)
    assert get(api.client(), f"/goals/{goal.id}")["estimated_micros"] == goal.estimated_micros > 0


@sqlite_only
async def test_every_total_says_how_much_is_an_estimate(remit, provider, api, capsys):
    provider.script = never_reports
    await remit.write(agents.add, spender.spec().model_copy(update={"tools": []}), Budgeted(budget=9))
    goal = await remit.delegate(plan(task("a", "spender"), agents=[]), agents=[spender], budget="0.2")
    [run], exact = (await remit.list_runs()).items, dollars(goal.estimated_micros)
    assert f"{exact} is an estimate" in goal.reason and f"remit goals resume {goal.id} --write-off" in goal.reason

    for command in (
        *("stats", "goals list", "tasks list", "runs list", "agents show spender"),
        *(f"goals show {goal.id}", f"tasks show {run.task_id}", f"runs show {run.id}"),
    ):
        build().main(command.split(), standalone_mode=False)
        assert f"({exact} estimated)" in " ".join(capsys.readouterr().out.split()), command

    browser, rounded = api.client(""), re.escape(formats.money(goal.estimated_micros))
    browser.get(api.login_link())
    for path in (
        *("/", "/goals", "/runs", "/insights", "/agents/spender"),
        *(f"/goals/{goal.id}", f"/tasks/{run.task_id}", f"/runs/{run.id}", f"/api/v1/goals/{goal.id}/report"),
    ):
        assert re.search(f"{rounded} (estimated|of it is an estimate|<abbr)", browser.get(path).text), path
    assert f"remit_estimated_dollars {goal.estimated_micros / 1e6}" in api.client().get("/metrics").text
    assert api.client().get("/api/v1/stats?format=csv").text.endswith(f",{goal.estimated_micros}\n")


async def test_an_evals_cost_follows_a_write_off(remit, provider):
    provider.script = lambda seen: UNSURE if seen.prompt == "b" else say("Done.")
    found = await remit.evaluate([{"prompt": name, "expect_answer": "Done"} for name in "ab"], agent=spender)
    sure, unsure = await remit.eval_trials(found)
    assert (found.estimated_micros, unsure.estimated_micros, sure.estimated_micros) == (unsure.cost_micros,) * 2 + (0,)

    found = await remit.resume_eval(found, write_off=True)

    assert (found.cost_micros, found.estimated_micros) == (sure.cost_micros, 0)
    assert [trial.cost_micros for trial in await remit.eval_trials(found)] == [sure.cost_micros, 0]


async def test_the_upgrade_counts_the_estimates_of_an_older_database(remit, provider, db, owner):
    provider.script = lambda seen: UNSURE if seen.task == "a" else say("Done.")
    db.write(agents.set_monthly_limit, owner.user_id, f"user:{owner.user_id}", Budgeted(budget=9))
    goal = await remit.delegate(plan(task("a", budget=1), task("b")))
    assert 0 < goal.estimated_micros < goal.spent_micros
    with db.writing() as tx:
        tx.execute(t.limits.update().values(estimated_tokens=0))
        for table in (t.runs, t.tasks, t.limits):
            tx.execute(table.update().values(estimated_micros=0))
    assert findings(db)

    with db.writing() as tx, Operations.context(MigrationContext.configure(tx.connection)):
        import_module("remit.store.migrations.versions.0004_providers_and_hosts").count_estimates()

    assert (findings(db), (await remit.get_goal(goal.id)).estimated_micros) == ([], goal.estimated_micros)
