"""Messages and heartbeats: what wakes an agent, and what doesn't."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from remit import Remit
from remit.domain import clock
from remit.domain.specs import AgentSpec
from remit.runtime.core.context import Runtime
from remit.runtime.worker.worker import Worker
from remit.services.core.leases import Scope
from remit.services.execution import recovery
from remit.services.operations import agents, goals, runs, tasks
from remit.store import tables as t
from tests.support.provider import Reply, call, say, turns
from tests.support.teams import (
    FAILS,
    GIVE_UP,
    Held,
    agent,
    asked,
    crew,
    events,
    find,
    plan,
    propose,
    rows,
    task,
    verdict,
)
from tests.support.waiting import until

HOURLY = {"interval_sec": 3600}
WAIT = call("wait")
PAIR = [agent("ann", "calculate"), agent("bob", "calculate")]


@pytest.fixture
def pass_time(db, monkeypatch):
    """Move the wall clock on by some hours, doing a worker's chores after each."""
    real, passed = clock.now, timedelta()
    monkeypatch.setattr(clock, "now", lambda: real() + passed)

    def hours(count):
        nonlocal passed
        for _ in range(count):
            passed += timedelta(hours=1)
            for chore in db.read(recovery.due):
                db.write(chore)

    return hours


@pytest.fixture
def work(db, provider):
    """Start a worker, and stop it when nothing is left to run."""

    async def until_idle():
        runtime = Runtime(db)
        async with Worker(runtime, Scope(everything=True)) as worker:
            await worker.until_idle()
        await runtime.aclose()

    return until_idle


async def test_agents_without_tasks_cost_nothing_for_a_day(remit, provider, pass_time, work, folder):
    for n in range(10):
        harness = {"harness": "command", "command": ["touch", "started"]} if n % 2 else {}
        await remit.write(agents.add, AgentSpec(name=f"idle{n}", **harness))

    pass_time(24)
    await work()

    assert (provider.requests, await rows(remit, t.runs), list(folder.iterdir())) == ([], [], [])


async def test_a_timer_wakes_an_unfinished_task_once_per_tick(remit, provider, pass_time, work):
    provider.script = turns(WAIT, WAIT, say("There it is."))
    goal = await remit.delegate(plan(task("a", heartbeat=HOURLY)), detach=True)

    for calls in (1, 2, 3, 3):
        await work()
        await work()
        assert len(provider.requests) == calls
        pass_time(1)

    assert (await remit.get_goal(goal.id)).status == "completed"


async def test_ticks_missed_in_a_pause_collapse_into_one(remit, provider, pass_time, work):
    provider.script = turns(WAIT)
    goal = await remit.delegate(
        plan(*(task(f"t{n}", heartbeat=HOURLY) for n in range(20)), max_parallel=5), detach=True
    )
    await work()

    await remit.write(goals.pause, goal.id)
    pass_time(50)
    await work()
    assert len(provider.requests) == 5

    await Remit().write(goals.resume, goal.id)
    await work()
    assert [len(seen.results) for seen in provider.requests] == [0] * 5 + [1] * 5


def busy(seen):
    return Reply(calls=[("calculate", {"expression": f"{seen.turn}+1"})], tokens=1000)


async def test_each_timer_wake_has_its_own_cap(remit, provider, pass_time, work):
    provider.script = busy
    await remit.delegate(plan(task("a", heartbeat={**HOURLY, "max_budget": "0.05"}), agents=PAIR), detach=True)

    for _ in range(3):
        before = provider.bill
        await work()
        assert 20_000 < provider.bill - before <= 50_000
        pass_time(1)


async def test_what_earlier_wakes_get_back_from_a_write_off_is_not_the_next_one_s(remit, provider, pass_time, work):
    provider.script = lambda seen: replace(busy(seen), usage=False)
    goal = await remit.delegate(plan(task("a", heartbeat={**HOURLY, "max_budget": "0.05"}), agents=PAIR), detach=True)
    for _ in range(3):
        await work()
        pass_time(1)
    assert (await remit.write_off(goal.id)).micros > 100_000

    provider.script, before = busy, provider.bill
    await work()

    assert 20_000 < provider.bill - before <= 50_000


@pytest.mark.parametrize("source", ["task_assignment", "verification_requested"])
async def test_a_wake_on_assignment_or_for_review_is_capped_too(remit, provider, source):
    capped = "a" if source == "task_assignment" else "review"
    provider.script = crew(**{capped: busy})
    heartbeat = {"source": source, "max_budget": "0.05"}
    goal = await remit.delegate(plan(task("a", heartbeat=heartbeat, verifier={"kind": "peer"}), agents=PAIR))

    assert 20_000 < sum(seen.cost for seen in asked(provider, capped)) <= 50_000
    assert "budget of the run" in find(goal, "a").reason

    provider.script = crew(review=verdict(True))
    await remit.resume((await remit.read(tasks.get, find(goal, "a").id)).runs[-1].id, budget=1)
    assert (await remit.get_goal(goal.id)).verified


async def test_a_rejected_attempt_waits_for_the_next_tick_or_a_message(remit, provider, pass_time, work):
    goal = await remit.delegate(plan(task("a", heartbeat=HOURLY, verifier=FAILS)), detach=True)
    await work()
    assert len(provider.requests) == 1

    pass_time(1)
    await work()
    assert len(provider.requests) == 2

    await remit.write(goals.say, goal.id, "Try now.")
    await work()
    assert len(provider.requests) == 3


async def test_messages_merge_into_one_wake_and_an_agents_own_wake_nobody(remit, provider, work):
    provider.script = turns(call("send_message", text="A note."), call("send_message", text="Hi", to="ann"), WAIT)
    goal = await remit.delegate(plan(task("a", heartbeat=HOURLY)), detach=True)
    await work()
    assert len(provider.requests) == 3
    assert [each.sender for each in await events(remit, goal) if each.body == "A note."] == ["ann"]

    for text in ("one", "two", "three"):
        await remit.write(goals.say, goal.id, f"Message {text}.")
    await work()

    assert len(provider.requests) == 4
    assert str(provider.requests[3].said).count("Message ") == 3


async def test_agents_that_answer_each_other_forever_are_stopped_with_an_alert(remit, provider, work):
    def chatter(to):
        def script(seen):
            owes_an_answer = sum("Sent to" in result for result in seen.results) < len(seen.said)
            return call("send_message", text=f"Thanks {seen.turn}", to=to) if owes_an_answer else WAIT

        return script

    provider.script = crew(a=chatter("bob"), b=chatter("ann"))
    pair = task("a", heartbeat=HOURLY), task("b", "bob", heartbeat=HOURLY)
    goal = await remit.delegate(plan(*pair, agents=PAIR, budget="none", max_steps=500), detach=True)

    await work()

    posted = await events(remit, goal)
    assert any(each.kind == "breaker" and "looks like a loop" in each.body for each in posted)
    assert 20 <= sum(each.kind == "message" for each in posted) <= 40
    assert {run.status for run in await rows(remit, t.runs)} == {"waiting"}


async def test_a_message_waits_for_a_task_that_has_not_started(remit, provider):
    provider.script = crew(a=[call("send_message", text="Mind the gap.", to="bob"), say("ok")])

    await remit.delegate(plan(task("a"), task("b", "bob", after=["a"]), agents=PAIR))

    assert "Mind the gap." in asked(provider, "b")[0].said[1]


@pytest.mark.parametrize("through", ["goal", "run"])
async def test_a_person_steers_work_in_progress(remit, provider, through):
    held = Held(provider, lambda seen: say("colour" if "British" in str(seen.said) else "color"))
    provider.script = crew(coordinator=[propose(task("a")), say("Noted.")], a=held)
    working = asyncio.create_task(remit.delegate("Do the job", auto_approve=True))
    await until(lambda: held.waiting)

    if through == "goal":
        await remit.write(goals.say, 1, "Use British spelling.")
    else:
        await remit.write(runs.say, (await rows(remit, t.runs))[-1].id, "Use British spelling.")
    held.release()

    goal = await working
    assert (goal.status, find(goal, "a").result) == ("completed", "colour")
    assert any("British" in str(seen.results) for seen in asked(provider, "coordinator")) == (through == "goal")


async def test_steering_holds_for_later_attempts_and_for_a_retry(remit, provider):
    goal = await remit.delegate(plan(task("a", verifier=FAILS, max_attempts=2)), detach=True)
    await remit.write(goals.say, goal.id, "Be brief.")
    await remit.resume(goal)

    await remit.write(goals.say, goal.id, "Be kind.")
    await remit.write(tasks.retry, find(goal, "a").id)
    provider.script = turns(GIVE_UP)
    await remit.resume(goal)

    heard = [[word in str(seen.said) for word in ("Be brief.", "Be kind.")] for seen in provider.requests]
    assert heard == [[True, False], [True, False], [True, True]]
