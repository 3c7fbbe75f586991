"""An owner's plan at work: order, parallelism, groups, rollups, retries and cancelling."""

import asyncio

import pytest

from remit.domain.errors import Conflict, Invalid
from remit.services.operations import agents, goals, tasks
from remit.store import tables as t
from tests.support.provider import call, say, turns
from tests.support.teams import (
    FAILS,
    GIVE_UP,
    PASSES,
    Held,
    agent,
    asked,
    crew,
    events,
    find,
    part,
    plan,
    rows,
    statuses,
    task,
    verdict,
)
from tests.support.waiting import until

WRITER = [agent("ann", "write_file")]


async def test_independent_tasks_run_together_and_a_dependant_gets_their_results(remit, provider):
    both = Held(provider, lambda seen: say(f"result of {seen.task}"))
    provider.script = crew(left=both, right=both)
    working = asyncio.create_task(
        remit.delegate(plan(task("sum", after=["left", "right"]), task("left"), task("right")))
    )

    await until(lambda: both.waiting == 2)
    assert asked(provider, "sum") == []
    both.release()

    assert (await working).status == "completed"
    assert all(f"result of {key}" in asked(provider, "sum")[0].prompt for key in ("left", "right"))


async def test_max_parallel_holds_while_runs_wait_and_wake(remit, provider):
    provider.script = lambda seen: turns(call("write_file", path=seen.task, content="x"), say("ok"))(seen)
    team = [agent("ann", "write_file", autonomy_tier="supervised")]
    goal = await remit.delegate(plan(*map(task, "abcde"), agents=team, max_parallel=2))

    sizes = []
    while waiting := await remit.approvals():
        sizes.append(len(waiting))
        await remit.approve(waiting[-1].id)
        goal = await remit.resume(goal)

    assert (goal.status, sizes) == ("completed", [2, 2, 2, 2, 1])


async def test_every_transition_is_posted_in_order(remit, provider):
    goal = await remit.delegate(plan(task("a", verifier=PASSES)))

    posted = await events(remit, goal)
    assert [each.kind for each in posted if each.task_id == find(goal, "a").id] == [
        f"task.{status}" for status in ("approved", "claimed", "in_progress", "awaiting_verification", "done")
    ]
    assert [each.kind for each in posted if "goal." in each.kind] == ["goal.draft", "goal.active", "goal.completed"]
    assert goal.verified and not [each.body for each in posted if "unverified" in each.body]


async def test_a_group_waits_as_one_passes_on_its_criteria_and_covers_its_children(remit, provider):
    group = task("group", None, after=["first"], acceptance_criteria="In French", verifier=PASSES)
    group["tasks"] = [task("x"), task("inner", None, tasks=[task("y")])]
    provider.script = crew()

    goal = await remit.delegate(
        plan(task("last", after=["group"], verifier=PASSES), group, task("first", verifier=PASSES))
    )

    order = list(map(part, provider.requests))
    assert (order[0], sorted(order[1:3]), order[3]) == ("first", ["x", "y"], "last")
    assert "In French" in asked(provider, "y")[0].prompt
    assert "y is done" in asked(provider, "last")[0].prompt
    assert (goal.status, goal.verified, find(goal, "y").verified) == ("completed", True, False)
    ancestry = (await remit.read(tasks.get, find(goal, "y").id)).ancestry
    assert [node["title"] for node in ancestry] == ["The job", "group", "inner"]


async def test_a_rejected_group_is_put_right_by_its_agent(remit, provider):
    provider.script = crew(group=[call("write_file", path="out", content="x"), say("ok")])
    group = task("group", verifier={"kind": "command", "cmd": "test -s out"}, tasks=[task("x")])

    goal = await remit.delegate(plan(group, agents=WRITER))

    assert (goal.status, goal.verified, find(goal, "group").attempts) == ("completed", True, 2)


async def test_a_rejected_group_without_an_agent_fails_and_can_be_checked_again(remit, provider, folder):
    group = task("group", None, verifier={"kind": "command", "cmd": "test -e out"}, tasks=[task("x")])
    goal = await remit.delegate(plan(group))
    assert (goal.status, statuses(goal)) == ("stuck", {"group": "failed", "x": "done"})

    (folder / "out").touch()
    await remit.write(tasks.retry, find(goal, "group").id)
    goal = await remit.resume(goal)

    assert (goal.status, goal.verified, len(provider.requests)) == ("completed", True, 1)


async def test_rollups_add_up_to_the_providers_bill(remit, provider):
    verdicts = iter([verdict(False), verdict(True)])
    provider.script = crew(review=lambda _: next(verdicts))
    leaf = task("leaf", verifier={"kind": "peer", "agent": "bob"})
    top = task("top", None, billing_code="ops", budget=1, tasks=[task("mid", None, tasks=[leaf]), task("beside")])

    goal = await remit.delegate(plan(top, task("other"), agents=[agent("ann"), agent("bob")]))

    other = asked(provider, "other")[0].cost
    below = (await remit.read(tasks.get, find(goal, "top").id)).subtree
    assert (below.spent_micros, below.task_count) == (provider.bill - other, 4)
    assert (await remit.read(tasks.get, goal.root_task_id)).subtree.spent_tokens == provider.tokens == goal.spent_tokens
    assert {code: total.spent_micros for code, total in goal.by_billing_code.items()} == {
        "ops": provider.bill - other,
        "(none)": other,
    }


async def test_a_retry_is_a_linked_successor_with_a_budget_of_its_own(remit, provider):
    provider.script = crew(a=GIVE_UP)
    goal = await remit.delegate(plan(task("a", budget=0.9), task("b", after=["a"]), budget=1))
    failed = find(goal, "a")
    assert (goal.status, failed.attempts) == ("stuck", 1)
    assert "ann gave up: it can't be done" in goal.reason
    assert "Retry that task" in find(goal, "b").reason

    provider.script = crew()
    successor = await remit.write(tasks.retry, failed.id)
    with pytest.raises(Conflict, match="already retried"):
        await remit.write(tasks.retry, failed.id)
    goal = await remit.resume(goal)

    assert (goal.status, successor.retry_of_task_id, successor.budget_micros) == ("completed", failed.id, 900_000)
    assert [(each.key, each.status) for each in goal.tasks] == [("a", "failed"), ("b", "done"), ("a", "done")]
    assert "it can't be done" in asked(provider, "a")[1].prompt
    with pytest.raises(Conflict, match="Only a failed task"):
        await remit.write(tasks.retry, successor.id)


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
async def test_cancelling_an_ended_task_lets_the_goal_go_on_without_it(remit, provider, ending):
    provider.script = crew(a=GIVE_UP)
    goal = await remit.delegate(plan(task("a"), task("b", after=["a"]), task("c")), detach=True)
    if ending == "cancelled":
        await remit.write(tasks.cancel, find(goal, "a").id)
    assert (await remit.resume(goal)).status == "stuck"

    await remit.write(tasks.cancel, find(goal, "a").id)

    goal = await remit.get_goal(goal.id)
    assert (goal.status, [each.status for each in goal.tasks]) == ("completed", [ending, "cancelled", "done"])


async def test_a_task_that_needs_the_child_of_a_cancelled_group_says_so(remit, provider):
    group = task("group", None, tasks=[task("child"), task("sibling")])
    goal = await remit.delegate(plan(group, task("needs", after=["child"]), task("free")), detach=True)

    await remit.write(tasks.cancel, find(goal, "group").id)
    goal = await remit.resume(goal)
    assert goal.status == "stuck" and "Task child" in goal.reason

    await remit.write(tasks.cancel, find(goal, "child").id)
    goal = await remit.get_goal(goal.id)
    assert (goal.status, statuses(goal)) == ("completed", {"free": "done"})


async def test_dropping_a_group_drops_what_needed_its_children(remit, provider):
    provider.script = crew(a=GIVE_UP)
    group = task("group", None, after=["a"], tasks=[task("child")])
    goal = await remit.delegate(plan(task("a"), group, task("needs", after=["child"]), task("free")))

    await remit.write(tasks.cancel, find(goal, "a").id)

    goal = await remit.get_goal(goal.id)
    assert (goal.status, statuses(goal)) == ("completed", {"free": "done"})


async def test_a_pause_keeps_the_call_in_flight_and_starts_nothing(remit, provider):
    held = Held(provider, turns(say("kept")))
    provider.script = crew(a=held)
    working = asyncio.create_task(remit.delegate(plan(task("a"), task("b", after=["a"]))))
    await until(lambda: held.waiting)

    await remit.write(goals.pause, 1)
    held.release()

    goal = await working
    assert (goal.status, statuses(goal)) == ("paused", {"a": "done", "b": "approved"})
    assert ((await remit.resume(goal)).status, len(provider.requests)) == ("completed", 2)


async def test_all_of_a_plans_problems_are_reported_before_anything_is_written(remit):
    faulty = plan(
        task("a", after=["b"], budget=2),
        task("b", "anne", after=["a"]),
        task("c", after=["c", "d"], verifier={**FAILS, "protect": ["../up"]}),
        task("c"),
        task("e", after=["e"]),
        agents=[agent("ann", "read_fil"), agent("bob", model="gpt-4o"), agent("cy", skills=["nowhere"])],
        budget=1,
    )

    with pytest.raises(Invalid) as refused:
        await remit.delegate(faulty)

    for problem in (
        "Did you mean read_file?",
        "Did you mean ann?",
        "Two tasks have the key c",
        "in `after`, d",
        "a → b → a",
        "e → e",
        "add up to $2.00",
        "../up",
        "Agent bob: Unknown model",
        "nowhere has no SKILL.md",
    ):
        assert problem in refused.value.message
    assert [await rows(remit, table) for table in (t.goals, t.agents, t.tasks)] == [[], [], []]


async def test_a_goal_waits_for_an_outside_agent_however_many_tasks_nobody_can_take(remit):
    team = [agent("gone", harness="external"), agent("ann", harness="external")]
    work = [*(task(f"t{n}", "gone") for n in range(600)), task("last")]
    goal = await remit.delegate(plan(*work, agents=team), detach=True)

    await remit.write(agents.retire, "gone")
    assert (await remit.read(goals.get, goal.id)).status == "active"

    await remit.write(agents.retire, "ann")
    assert "agent gone is retired" in (await remit.read(goals.get, goal.id)).reason
