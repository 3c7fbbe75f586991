"""Cancelling the task that awaits a call pauses its work."""

import asyncio
import contextlib

import anyio
import pytest

from remit import Agent, Remit
from remit.runtime.core.context import Runtime
from remit.runtime.worker.worker import Worker
from remit.services.core.leases import Scope
from remit.store import tables as t
from tests.support.books import findings, rows
from tests.support.provider import call, say
from tests.support.teams import Held, task
from tests.support.waiting import until

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
ADDER = Agent("adder", tools=["calculate"])


def add_up(seen):
    return say("Done.") if seen.turn == 3 else call("calculate", expression=f"{seen.turn}+1")


def start(remit, kind, ids):
    if kind == "run":
        return remit.run(ADDER, "Add.", on_start=ids.append)
    tasks = [task("a", "adder"), task("b", "adder", after=["a"])]
    return remit.delegate({"title": "Add", "tasks": tasks}, agents=[ADDER], on_start=ids.append)


async def settled(db):
    """Have a worker take whatever it can, and return what each run then waits for."""
    async with contextlib.aclosing(Runtime(db)) as runtime, Worker(runtime, Scope(everything=True)) as worker:
        await worker.until_idle()
    return {run.waiting_for for run in rows(db, t.runs)}


@pytest.mark.parametrize("kind", ["run", "goal"])
@pytest.mark.parametrize("is_open", [True, False])
async def test_a_cancelled_call_returns_at_once_keeps_its_reply_and_spends_no_more(db, provider, kind, is_open):
    provider.script, ids = (held := Held(provider, add_up)), []
    async with Remit() if is_open else contextlib.nullcontext(Remit()) as remit:
        awaiting = asyncio.create_task(start(remit, kind, ids))
        await until(lambda: held.waiting)

        with pytest.raises(TimeoutError) as raised:
            await asyncio.wait_for(awaiting, 0.01)
        held.release()

        assert await settled(db) == {"resume"}
        assert len(provider.requests) == 1
        assert f"id {ids[0]}" in raised.value.__cause__.__notes__[0]
        assert (await remit.resume(ids[0])).status in ("succeeded", "completed")

    assert len(provider.requests) == (4 if kind == "run" else 8)
    assert sum(run.cost_micros for run in rows(db, t.runs)) == provider.bill
    assert findings(db) == []


@on_sqlite
@pytest.mark.parametrize("kind", ["run", "goal"])
async def test_a_call_that_is_cancelled_during_its_first_commit_is_paused_too(remit, db, provider, kind):
    provider.script, ids = add_up, []
    awaiting = asyncio.create_task(start(remit, kind, ids))
    await asyncio.sleep(0)

    awaiting.cancel()
    await asyncio.wait([awaiting])

    assert (await settled(db), provider.requests) == ({"resume"}, [])
    assert (await remit.resume(ids[0])).status in ("succeeded", "completed")


@on_sqlite
async def test_a_web_frameworks_repeated_cancelling_pauses_the_run(remit, db, provider):
    provider.script = held = Held(provider, add_up)

    async with anyio.create_task_group() as group:
        group.start_soon(remit.run, ADDER, "Add.")
        await until(lambda: held.waiting)
        group.cancel_scope.cancel()
    await until(lambda: rows(db, t.runs)[0].paused)
    held.release()

    assert (await settled(db), len(provider.requests)) == ({"resume"}, 1)


@on_sqlite
async def test_a_cancelled_eval_can_be_resumed(remit, db, provider):
    provider.script = held = Held(provider, add_up)
    awaiting = asyncio.create_task(remit.evaluate([{"prompt": "Add.", "expect_answer": "Done."}], ADDER, trials=2))
    await until(lambda: held.waiting == 2)

    awaiting.cancel()
    await asyncio.wait([awaiting])
    held.release()

    assert (await settled(db), len(provider.requests)) == ({"resume"}, 2)
    assert (await remit.resume_eval(1)).passed == 2


@on_sqlite
def test_a_program_that_exits_right_after_its_timeout_leaves_the_run_paused(db, provider):
    provider.script = held = Held(provider, add_up)

    async def program():
        awaiting = asyncio.create_task(Remit().run(ADDER, "Add."))
        await until(lambda: held.waiting)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(awaiting, 0.01)

    asyncio.run(program())
    held.release()

    (run,) = rows(db, t.runs)
    assert (run.status, run.waiting_for) == ("waiting", "resume")
    assert Remit().resume_sync(run.id).status == "succeeded"
