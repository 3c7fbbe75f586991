"""Users and goals take turns in the queue, and a worker leaves the coding CLIs that it has no room for."""

import asyncio

import pytest

from remit import Remit
from remit.domain.ids import new_id
from remit.domain.specs import GoalSpec, RunSpec
from remit.evals import trials
from remit.evals.cases import EvalSpec
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope
from remit.services.operations import goals, runs, users
from remit.services.queue import claiming
from remit.services.queue.rotation import Rotation
from remit.store import tables as t
from tests.support.books import Gate, rows
from tests.support.harnesses import fake
from tests.support.provider import say, turns
from tests.support.teams import agent, plan, task
from tests.support.waiting import until, wait_for


def goal_of(db, actor, size, member=None):
    spec = GoalSpec(**plan(*(task(f"t{n}") for n in range(size)), agents=[member or agent("ann")]))
    return db.write(goals.create, actor, spec).id


def lone(db, actor):
    return db.write(runs.create, actor, RunSpec(prompt="Go", tools=[])).id


class Claimer:
    def __init__(self, db, scope=None):
        self.db, self.scope, self.rotation = db, scope or Scope(everything=True), Rotation()

    def __call__(self, limit, clis=8):
        """The goal of each run that it claims, or the id of a lone one."""
        needs, first = self.db.read(self.rotation.choose, self.scope, [], limit, clis)
        leases = self.db.write(claiming.claim, "worker", self.scope, needs, limit, [run.id for run in first])
        return [lease.goal_id or lease.run_id for lease in leases]


@pytest.mark.parametrize("batch", [1, 4, 12])
def test_users_share_evenly_and_so_do_each_user_s_goals(db, owner, batch):
    other = Actor(db.write(users.add, owner, "bea@example.com", True).id, is_admin=True)
    mine, theirs = [goal_of(db, owner, 8) for _ in range(3)], goal_of(db, other, 8)
    claim = Claimer(db)

    claimed = [goal for _ in range(12 // batch) for goal in claim(batch)]

    assert [claimed.count(goal) for goal in (*mine, theirs)] == [2, 2, 2, 6]
    assert len(claim(15) + claim(15)) == 20  # and nothing is left behind


@pytest.mark.parametrize("in_foreground", [False, True])
def test_a_newcomer_goes_next_though_a_big_goal_came_first(db, owner, in_foreground):
    big = goal_of(db, owner, 12)
    claim = Claimer(db, Scope(not in_foreground, goal_ids={big}))
    assert claim(2) == [big, big]

    small, run = goal_of(db, owner, 1), lone(db, owner)
    claim.scope = Scope(not in_foreground, {run}, {big, small})

    assert {*claim(1), *claim(1), *claim(1)} == {big, small, run}


@pytest.mark.parametrize("batch", [1, 3])
def test_a_big_eval_holds_up_neither_lone_runs_nor_goals(db, owner, batch):
    ids = [new_id() for _ in range(12)]
    db.write(trials.start, owner, EvalSpec(name="big", cases=[{"prompt": "Go", "expect_answer": "A"}], trials=12), ids)
    claim = Claimer(db)
    assert claim(2) == ids[:2]

    first, second, goal = lone(db, owner), lone(db, owner), goal_of(db, owner, 4)

    rounds = [{run for _ in range(3 // batch) for run in claim(batch)} for _ in range(2)]
    assert rounds == [{first, ids[2], goal}, {second, ids[3], goal}]


def test_a_stream_of_new_goals_does_not_starve_an_old_one(db, owner):
    old, claim, claimed = goal_of(db, owner, 5), Claimer(db), []
    for _ in range(6):
        goal_of(db, owner, 1)
        claimed += claim(1)

    assert claimed.count(old) >= 2


def test_runs_that_another_worker_took_first_are_made_up_for(db, owner):
    goal, scope = goal_of(db, owner, 6), Scope(everything=True)
    needs, first = db.read(Rotation().choose, scope, [], 2, 8)
    Claimer(db)(2)

    leases = db.write(claiming.claim, "late", scope, needs, 2, [run.id for run in first])

    assert [(lease.goal_id, lease.fence) for lease in leases] == [(goal, 1)] * 2


def test_coding_clis_beyond_the_room_for_them_hold_up_nothing(db, owner):
    coded = goal_of(db, owner, 5, agent("ann", harness="claude-code", model="anthropic:scripted"))
    run, claim = lone(db, owner), Claimer(db)

    assert sorted([*claim(100, clis=2), *claim(100, clis=0)], key=str) == sorted([coded, coded, run], key=str)
    assert claim(100, clis=0) == []
    assert claim(100, clis=8) == [coded] * 3


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_two_workers_share_the_coding_clis(fleet, db, owner, folder, monkeypatch):
    monkeypatch.setenv("REMIT_PRESET_CONCURRENCY", "1")
    code = "time.sleep(600)"
    member = fake(code, "claude-code").spec().model_dump(exclude_defaults=True) | {"name": "ann"}
    goal_of(db, owner, 3, member)

    def holders():
        return [run.worker for run in rows(db, t.runs, t.runs.c.status == "running", t.runs.c.role == "work")]

    first = fleet.ready_worker()
    wait_for(holders)
    second = fleet.ready_worker()
    wait_for(lambda: len(set(holders())) == 2)

    assert sorted(int(name.split(":")[1]) for name in holders()) == sorted([first.pid, second.pid])


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_program_s_second_goal_does_not_wait_for_its_first(database_url, provider, monkeypatch):
    monkeypatch.setenv("REMIT_CONCURRENCY", "1")
    provider.script = gate = Gate(turns(say("Done.")))
    started = []

    async with Remit() as remit:
        big = asyncio.create_task(remit.delegate(plan(*(task(f"t{n}") for n in range(10)))))
        await until(lambda: gate.waiting)
        small = asyncio.create_task(remit.delegate(plan(task("new")), on_start=started.append))
        await until(lambda: started)
        gate.open()
        await asyncio.gather(big, small)

    assert [seen.task for seen in provider.requests].index("new") < 5
