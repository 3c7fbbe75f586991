"""A foreground process beside a worker that takes everything."""

import asyncio
import json

import pytest

from remit.store import tables as t
from tests.support.books import Gate, rows
from tests.support.provider import say
from tests.support.teams import plan, task
from tests.support.waiting import wait_for

CHAIN = plan(task("a"), task("b", after=["a"]), task("c", after=["b"]))


@pytest.fixture
def keyless(fleet, monkeypatch):
    """A worker with which any run would go wrong."""
    with monkeypatch.context() as patch:
        patch.delenv("OPENAI_API_KEY")
        fleet.ready_worker()


def test_a_command_keeps_its_work_from_other_workers(keyless, cli, db, folder):
    (folder / "goal.json").write_text(json.dumps(CHAIN))

    assert cli.json("run", "Hello")["status"] == "succeeded"
    assert cli.json("delegate", "--file", "goal.json")["status"] == "completed"

    assert rows(db, t.followers) == []


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "2")


async def test_it_keeps_it_for_longer_than_a_lease(short_lease, keyless, remit, provider, db):
    provider.script = gate = Gate(lambda seen: say("Done."))
    working = asyncio.create_task(remit.delegate(CHAIN))
    await asyncio.to_thread(wait_for, lambda: gate.waiting)
    first = rows(db, t.followers)[0].until
    await asyncio.to_thread(wait_for, lambda: rows(db, t.followers)[0].until > first + 2)
    gate.open()

    assert (await working).status == "completed"


def test_a_worker_takes_over_from_a_command_that_was_killed(fleet, cli, provider, db, folder):
    (folder / "goal.json").write_text(json.dumps(CHAIN))
    provider.script = gate = Gate(lambda seen: say("Done."))
    fleet.ready_worker()
    foreground = cli.start("delegate", "--file", "goal.json", env={"REMIT_LEASE_SECONDS": "2"})
    wait_for(lambda: gate.waiting)

    foreground.kill()
    gate.open()

    wait_for(lambda: rows(db, t.goals)[0].status == "completed")
