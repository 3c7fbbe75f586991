"""However work stops, nothing stays claimed."""

import asyncio
import re
import socket

import pytest

from remit import Agent
from remit.domain.specs import RunSpec
from remit.runtime.worker.lease_keeper import LeaseKeeper
from remit.services.core.leases import Scope, lease_of
from remit.services.execution import recovery
from remit.services.operations import goals, runs
from remit.services.queue import claiming
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support.books import Gate, findings, rows, spend, spender
from tests.support.harnesses import program
from tests.support.provider import Refuse, say
from tests.support.teams import plan, task
from tests.support.waiting import until, wait_for

PLAN = {"title": "One", "tasks": [{"key": "a", "title": "a", "agent": "spender"}]}


@pytest.fixture(autouse=True)
def balanced_books(db):
    yield
    assert findings(db) == []


async def test_a_timeout_ends_a_run_in_the_middle_of_a_call(remit, provider, db):
    provider.script = Gate(spend(0))

    run = await remit.run(spender, "Go", timeout=1)

    assert (run.status, "--timeout" in run.error) == ("failed", True)
    assert (run.steps[0].metering, run.limit.held_micros) == ("estimated", 0)


async def test_a_timeout_cancels_a_goal_and_all_below_it(remit, provider, db):
    provider.script = Gate(spend(0))

    goal = await remit.delegate(PLAN, agents=[spender], timeout=0.3)

    assert (goal.status, goal.tasks[0].status, "timed out" in goal.reason) == ("cancelled", "cancelled", True)


async def test_a_run_that_beat_its_timeout_leaves_no_timer(remit, db):
    assert (await remit.run(spender, "Go", timeout="1h")).status == "succeeded"
    assert rows(db, t.runs)[0].deadline_at is None


async def test_an_attempt_that_ends_in_an_error_frees_its_task(remit, provider):
    provider.script = lambda seen: Refuse(400) if len(provider.requests) == 1 else say("Done.")

    goal = await remit.delegate(PLAN, agents=[spender])

    assert (goal.status, goal.tasks[0].attempts) == ("completed", 2)


async def test_a_cancel_stops_the_call_in_flight_and_books_it(remit, provider, db):
    provider.script = gate = Gate(spend(0))
    working = asyncio.create_task(remit.delegate(PLAN, agents=[spender]))
    await until(lambda: gate.waiting)
    [hold] = rows(db, t.holds)

    await remit.write(goals.cancel, 1)

    goal, [run] = await working, rows(db, t.runs)
    assert (goal.spent_micros, goal.held_micros) == (hold.micros, 0)
    assert (run.status, run.worker, run.lease_expires_at) == ("cancelled", None, None)


def lapse(db, worker="dead"):
    [lease] = db.write(claiming.claim, worker, Scope(everything=True), [""], 1)
    db.write(Tx.update, t.runs, lease.run_id, lease_expires_at=0)
    return lease


def test_a_run_that_kills_every_worker_is_given_up(db, owner):
    db.write(runs.create, owner, RunSpec(prompt="Go"))

    for _ in range(recovery.MAX_RECOVERIES + 1):
        db.write(recovery.expire, lapse(db))

    assert "died 25 times" in rows(db, t.runs)[0].error


def test_a_lease_renewed_in_the_meantime_is_not_expired(db, owner):
    db.write(runs.create, owner, RunSpec(prompt="Go"))
    lease = lapse(db, "slow")

    db.write(claiming.renew, "slow", [lease.run_id])
    db.write(recovery.expire, lease)

    assert lease_of(rows(db, t.runs)[0]) == lease


def test_a_worker_that_overslept_keeps_its_own_runs_and_recovers_the_others(db, owner):
    for _ in range(2):
        db.write(runs.create, owner, RunSpec(prompt="Go"))
    mine, theirs, lost = lapse(db, "me"), lapse(db), []
    keeper = LeaseKeeper(db, "me", lambda: [mine], lost.append)

    keeper.start()
    wait_for(lambda: db.read(Tx.get, t.runs, theirs.run_id).status == "pending" and not db.read(recovery.lapsed))
    keeper.stop()

    assert (db.read(claiming.held_by, "me"), lost) == ({mine.run_id: mine.fence}, [])


async def test_a_program_whose_worker_died_before_starting_it_is_started(remit, db):
    queued = await remit.run(program("echo", "Done."), "Go.", detach=True)

    db.write(recovery.expire, lapse(db))

    assert (await remit.resume(queued)).final_answer == "Done."


async def test_a_worker_without_the_key_ends_nothing(remit, provider, db, cli):
    provider.script = spend(0)
    goal = await remit.delegate(plan(task("a")), detach=True)
    run = await remit.run(Agent("bob"), "Go", detach=True)

    cli("worker", "--until-idle", env={"OPENAI_API_KEY": ""})

    lack = rf"process \d+ on {socket.gethostname()}.*Set OPENAI_API_KEY"
    assert [(each.status, bool(re.search(lack, each.reason))) for each in rows(db, t.runs)] == [("waiting", True)] * 2
    goal, run = await remit.resume(goal), await remit.resume(run)
    assert (goal.status, goal.tasks[0].attempts, run.status) == ("completed", 1, "succeeded")
