"""A worker that stops waits for model calls, however long they take, and for nothing else beyond its grace."""

import asyncio
import signal

import pytest

from remit import Agent, Remit
from remit.store import tables as t
from tests.support.books import Gate, findings, rows
from tests.support.harnesses import fake
from tests.support.processes import Sleeper
from tests.support.provider import call, say, turns
from tests.support.shell import sqlite_only
from tests.support.waiting import PATIENCE, until, wait_for

pytestmark = sqlite_only


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr("remit.runtime.worker.worker.GRACE_SECONDS", 0)


def statuses(db):
    return sorted(run.status for run in rows(db, t.runs))


async def work_until(ready, *queued):
    async with Remit() as remit:
        working = [asyncio.create_task(remit.resume(run)) for run in queued]
        await until(ready)
        for each in working:
            each.cancel()
        await asyncio.wait(working)


async def test_a_slow_call_is_kept_while_a_long_command_is_ended(no_grace, remit, provider, db):
    sleeper = Sleeper()
    gate = Gate(turns(call("calculate", expression="1+1")))
    provider.script = lambda seen: gate(seen) if seen.prompt == "Think" else call("shell", command=str(sleeper))
    agent = Agent("worker", tools=["shell", "calculate"])
    thinking = await remit.run(Agent("thinker", tools=["calculate"]), "Think", detach=True)
    sleeping = await remit.run(agent, "Sleep", auto_approve=True, detach=True)

    stopping = asyncio.create_task(work_until(lambda: gate.waiting and sleeper.count(), thinking, sleeping))
    await until(sleeper.count)
    await until(lambda: not sleeper.count() and statuses(db).count("running") == 1)
    assert not stopping.done()
    gate.open()
    await stopping

    run = await remit.get_run(thinking.id)
    assert (run.model_calls, run.estimated_micros, len(provider.requests), findings(db)) == (1, 0, 2, [])


async def test_cancelling_the_wait_for_a_call_abandons_it(no_grace, remit, provider, db, caplog):
    provider.script = gate = Gate(turns(say("Done.")))
    queued = await remit.run(Agent("thinker"), "Think", detach=True)
    stopping = asyncio.create_task(work_until(lambda: gate.waiting, queued))
    await until(lambda: "Still waiting for model calls" in caplog.text)

    stopping.cancel()
    await asyncio.wait([stopping])

    run = await remit.get_run(queued.id)
    assert run.status != "running" and run.estimated_micros == run.cost_micros > 0 and findings(db) == []


async def test_a_program_gets_its_reply_and_starts_no_other_call(no_grace, remit, provider, db, caplog):
    provider.script = gate = Gate(turns(say("More.")))
    queued = await remit.run(fake("while True: ask('Hello')"), "Go.", detach=True)

    stopping = asyncio.create_task(work_until(lambda: gate.waiting, queued))
    await until(lambda: "Still waiting for model calls" in caplog.text)
    gate.open()
    await stopping

    run = await remit.get_run(queued.id)
    assert (run.cost_micros, run.estimated_micros, len(provider.requests)) == (provider.bill, 0, 1)


@pytest.mark.parametrize("again", [False, True], ids=["once", "twice"])
def test_ctrl_c_says_that_it_waits_and_a_second_abandons(cli, provider, db, again):
    provider.script = gate = Gate(turns(call("calculate", expression="1+1")))
    process = cli.start("run", "Add")
    wait_for(lambda: gate.waiting)

    process.send_signal(signal.SIGINT)
    wait_for(lambda: "Press Ctrl-C again" in process.log.read_text())
    process.send_signal(signal.SIGINT) if again else gate.open()

    assert process.wait(PATIENCE) == 130
    [run], said = rows(db, t.runs), process.log.read_text()
    assert (run.status, run.estimated_micros) == ("pending", run.cost_micros if again else 0)
    assert ("estimated)" in said, "--write-off" in said) == (again, again)
    if again:
        provider.script = turns(say("Two."))
        assert "Wrote off $0." in cli("runs", "resume", "last", "--write-off").stderr
        assert rows(db, t.runs)[0].estimated_micros == 0
