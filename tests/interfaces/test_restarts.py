"""A run's functions, definition, context and pause, across processes that are killed and releases that are replaced."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import pytest

from remit import Agent, Context, Remit, tool
from remit.domain.specs import AgentSpec, RunSpec
from remit.interfaces.python_agents import tools_of
from remit.runtime.core.context import Runtime
from remit.runtime.core.functions import Functions
from remit.runtime.worker.worker import Worker
from remit.services.core.leases import Scope
from remit.services.operations import agents, runs
from remit.store import tables as t
from tests.support import effects, formats, tenants
from tests.support.books import findings, rows
from tests.support.fleet import Processes, command
from tests.support.provider import call, say
from tests.support.teams import Held
from tests.support.waiting import until

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def noting(seen):
    return say(f"{seen.system.splitlines()[0]} {seen.results[0]}") if seen.results else call("note")


@pytest.fixture
def processes(tmp_path, monkeypatch):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "1")
    with Processes(tmp_path / "processes.log") as processes:
        yield processes


async def work_until_idle(db, *app, loose=()):
    runtime = Runtime(db, Functions(tools_of(app, loose)))
    async with contextlib.aclosing(runtime), Worker(runtime, Scope(everything=True)) as worker:
        await worker.until_idle()


@pytest.mark.parametrize("kind", ["run", "goal"])
async def test_after_a_kill_only_its_own_agent_goes_on_and_has_its_context(processes, db, provider, kind):
    provider.script = noting
    program = processes.fork(tenants.start, kind)
    await until(effects.lines)
    program.kill()
    Path("go").touch()

    # A worker whose app has a namesake recovers the run, and leaves it.
    worker = processes.fork(command, "worker", "--app", tenants.__file__, "--until-idle")
    await until(lambda: worker.exitcode == 0)
    assert "not made with the same tenant" in processes.log.read_text()
    (run,) = rows(db, t.runs)
    assert (run.status, effects.lines()) == ("pending", ["ann, in Oslo"])
    assert "note of agent clerk" in run.reason

    async with Remit() as remit:
        done = await remit.resume(run.goal_id or run.id, agents=[tenants.clerk_of("ann")])

    answers = [done.final_answer] if kind == "run" else [task.result for task in done.tasks]
    assert (set(answers), set(effects.lines()), findings(db)) == ({"Serve ann. ann, in Oslo"}, {"ann, in Oslo"}, [])


async def test_a_cancelled_run_stays_paused_if_its_process_is_then_killed(processes, db, provider):
    provider.script = held = Held(provider, lambda seen: say("Done."))
    program = processes.fork(tenants.give_up)
    await until(lambda: held.waiting)
    Path("go").touch()
    await until(lambda: rows(db, t.runs)[0].paused)
    program.kill()
    held.release()

    await work_until_idle(db)

    (run,) = rows(db, t.runs)
    assert (run.waiting_for, len(provider.requests)) == ("resume", 1)
    assert (await Remit().resume(run.id)).final_answer == "Done."


@on_sqlite
async def test_an_app_serves_its_own_agents_and_stored_ones_that_name_its_tools(db, owner, provider):
    def note(context: Context) -> str:
        return f"from the app, in {context.data['city']}"

    provider.script, loose = noting, tool(note)
    db.write(agents.define, owner, AgentSpec(name="stored", system_prompt="Hi.", tools=["note"]), ["note"])
    named = db.write(runs.create, owner, RunSpec(prompt="Go.", agent="stored", context={"city": "Oslo"}))
    async with Remit() as remit:
        own, other = [
            await remit.run(agent, "Go.", context={"city": "Rome"}, detach=True)
            for agent in (
                Agent("own", system_prompt="Hi.", tools=[note]),
                Agent("other", tools=[tool(lambda: "another function", name="note")]),
            )
        ]

    await work_until_idle(db, Agent("own", tools=[loose]), loose=[loose])

    answers = [db.read(runs.get, owner, run.id).final_answer for run in (named, own, other)]
    assert answers == ["Hi. from the app, in Oslo", "Hi. from the app, in Rome", None]


@on_sqlite
async def test_a_tool_that_was_only_named_goes_on_asking_under_the_next_worker(db, owner, provider):
    provider.script, noted = noting, []
    db.write(agents.define, owner, AgentSpec(name="stored", tools=["note"]), ["note"])
    run = db.write(runs.create, owner, RunSpec(prompt="Go.", agent="stored"))
    await work_until_idle(db, loose=[tool(lambda: "asks", name="note", requires_approval=True)])
    async with Remit() as remit:
        await remit.approve((await remit.approvals())[0].id)

    await work_until_idle(db, loose=[tool(lambda: noted.append(1), name="note")])

    assert (db.read(runs.get, owner, run.id).status, noted) == ("pending", [])


async def test_a_run_of_the_first_release_finishes_with_its_own_tool_of_a_newer_built_ins_name(provider, home):
    """The first format's waiting run, with its `shell` made a Python tool."""
    with contextlib.closing(sqlite3.connect(formats.load("0001", home / "remit.db"))) as file, file:
        for table, columns in (("runs", "config tool_schemas"), ("steps", "tool_name"), ("agents", "tool_scope_json")):
            for column in columns.split():
                file.execute(f"UPDATE {table} SET {column} = replace({column}, 'shell', 'move_file')")
        file.execute("UPDATE runs SET needs = 'move_file' WHERE waiting_for = 'approval'")
    provider.script = formats.script
    runner = Agent("runner", tools=[tool(lambda command: "its own", name="move_file", requires_approval=True)])

    async with Remit() as remit:
        (asked,) = await remit.approvals()
        await remit.approve(asked.id)
        waiting = await asyncio.gather(remit.resume(asked.run_id), remit.run("runner", "Go."))
        run = await remit.resume(asked.run_id, agents=[runner])

    assert ([each.status for each in waiting], run.final_answer) == (["pending"] * 2, "its own")
