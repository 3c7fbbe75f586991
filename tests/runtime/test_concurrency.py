"""Many processes on one database."""

import asyncio
import random
from collections import Counter

import pytest
import sqlalchemy as sa

from remit.domain.errors import Conflict
from remit.domain.specs import Budgeted, GoalSpec
from remit.services.core.actors import Actor
from remit.services.operations import agents, claims, goals
from remit.settings import Settings
from remit.store import schema
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Tx
from tests.support.books import Gate, booked, findings, rows, spend
from tests.support.fleet import FORKS
from tests.support.provider import Reply
from tests.support.waiting import PATIENCE, wait_for

RACERS, ROUNDS = 16, 200


@pytest.mark.parametrize("shared", ["goal", "month"])
def test_a_hundred_runs_in_four_processes_use_one_limit_and_never_pass_it(fleet, provider, db, owner, shared):
    sizes = random.Random(1)

    async def endless(seen):
        await asyncio.sleep(sizes.uniform(0, 0.02))
        line = f"{seen.turn} " + "x" * sizes.choice([0, 200, 4000])
        return Reply(calls=[("lookup", {"line": line})], tokens=sizes.choice([20, 500, 3000, 8000]))

    provider.script = gate = Gate(endless)
    if shared == "goal":
        fleet.queue_goal([{"key": f"t{n}"} for n in range(100)], budget=10)
    else:
        db.write(agents.set_monthly_limit, owner.user_id, f"user:{owner.user_id}", Budgeted(budget=10))
        for _ in range(100):
            fleet.queue()
    for _ in range(4):
        fleet.worker("--concurrency", 25)
    wait_for(lambda: gate.waiting == 100, "all to be in flight at once")
    assert len({run.worker for run in rows(db, t.runs)}) == 4
    gate.open()

    fleet.wait_until_idle()

    print(f"billed {provider.bill} in {len(provider.requests)} calls")
    assert 9_000_000 <= provider.bill <= 10_000_000
    assert {run.status for run in rows(db, t.runs)} == {"waiting"}
    assert (booked(db), findings(db)) == (provider.bill, [])


def race(actor, task_ids, start, results):
    with Database(Settings.load()) as db:
        outcomes = []
        for task_id in task_ids:
            start.wait(PATIENCE)
            try:
                outcomes.append((task_id, db.write(claims.claim, actor, task_id).run_id))
            except Conflict as error:
                outcomes.append((task_id, error.code))
        results.put(outcomes)


def test_of_sixteen_processes_that_race_for_a_task_one_wins_each_time(fleet, db, owner):
    outsiders = [{"name": f"racer{n}", "harness": "external"} for n in range(RACERS // 4)]  # four processes each
    tasks = [{"key": f"t{n}", "title": "Race"} for n in range(ROUNDS)]
    goal = db.write(goals.create, owner, GoalSpec(title="Races", agents=outsiders, tasks=tasks))
    task_ids, start, results = [task.id for task in goal.tasks], FORKS.Barrier(RACERS), FORKS.Queue()
    for agent in rows(db, t.agents, t.agents.c.harness == "external") * 4:
        fleet.fork(race, Actor(owner.user_id, agent_id=agent.id), task_ids, start, results)

    outcomes = [outcome for _ in range(RACERS) for outcome in results.get(timeout=170)]

    wins = [(task_id, outcome) for task_id, outcome in outcomes if outcome != "already_claimed"]
    assert len(outcomes) == RACERS * ROUNDS
    assert sorted(wins) == sorted((run.task_id, run.id) for run in rows(db, t.runs))
    assert sorted(task_id for task_id, _ in wins) == task_ids
    assert findings(db) == []


def test_eight_processes_write_while_a_long_query_and_the_command_line_read(fleet, provider, db, cli):
    provider.script = spend(5, tokens=20, name="lookup", argument="line")
    for _ in range(32):
        fleet.queue()
    steps = sa.select(sa.func.count()).select_from(t.steps)

    with db.reading() as tx:
        tx.snapshot()
        schema.take_time(tx.connection)
        assert tx.scalar(steps) == 0
        for _ in range(8):
            fleet.worker("--concurrency", 2)
        assert len(cli.json("runs", "list")["items"]) > 0
        fleet.wait_until_idle()
        assert tx.scalar(steps) == 0  # the reader has been open all along

    assert db.read(Tx.scalar, steps) == 32 * 11
    assert (len(provider.requests), findings(db)) == (32 * 6, [])


def test_a_worker_and_a_goal_each_cap_their_runs_at_once(fleet, provider, db):
    provider.script = gate = Gate(spend(0))
    fleet.queue_goal([{"key": f"t{n}"} for n in range(6)], max_parallel=2)
    for _ in range(4):
        fleet.queue()
    fleet.worker("--concurrency", 3)
    wait_for(lambda: gate.waiting >= 3)

    # The lone runs and the goal take turns.
    assert Counter((run.status, run.role) for run in rows(db, t.runs)) == {
        ("running", "solo"): 2,
        ("running", "work"): 1,
        ("pending", "solo"): 2,
        ("pending", "work"): 1,
    }
    gate.open()
    fleet.wait_until_idle()
    assert len(provider.requests) == 10
