"""Agents that spawn agents and hand work down."""

import asyncio

import pytest

from remit.domain.errors import Forbidden, Invalid
from remit.domain.specs import AgentSpec, Budgeted
from remit.services.operations import agents, tasks
from remit.store import tables as t
from tests.support.provider import call, say, turns
from tests.support.teams import (
    GIVE_UP,
    PASSES,
    SPAWNS,
    Held,
    agent,
    approve_and_go_on,
    asked,
    crew,
    find,
    only_approval,
    plan,
    rows,
    statuses,
    task,
    verdict,
)
from tests.support.waiting import until

BOSS = [agent("ann", "read_file", "calculate", *SPAWNS)]
REPORT = say("All is done.")


def spawn(name="kid", *tools, **more):
    return call("propose_agent", **agent(name, *tools, **more), reason="I need help.")


def hand(*subtasks):
    return call("create_subtasks", tasks=list(subtasks))


async def test_an_agent_spawns_a_specialist_and_gets_its_results(remit, provider):
    provider.script = crew(a=[spawn("kid", "calculate"), hand(task("x", "kid"), task("y", None, after=["x"])), REPORT])

    goal = await remit.delegate(plan(task("a", billing_code="ops"), agents=BOSS))
    approval = await only_approval(remit)
    assert (approval.kind, approval.agent, approval.payload["reason"]) == ("agent", "ann", "I need help.")
    goal = await approve_and_go_on(remit, goal)

    ann, kid = [await remit.read(agents.get, name) for name in ("ann", "kid")]
    assert (kid.parent_agent_id, kid.spawn_depth, kid.autonomy_tier, kid.model) == (ann.id, 1, "supervised", ann.model)
    assert [(each.key, each.assignee, each.billing_code) for each in goal.tasks] == [
        ("a", "ann", "ops"),
        ("x", "kid", "ops"),
        ("y", "ann", "ops"),
    ]
    assert "x is done" in asked(provider, "a")[-1].results[1]
    assert "calculate" in asked(provider, "x")[0].tools and "read_file" not in asked(provider, "x")[0].tools
    assert (goal.status, goal.spent_micros) == ("completed", provider.bill)


async def test_a_rejected_proposal_tells_the_agent_why_and_creates_nobody(remit, provider):
    provider.script = crew(a=[spawn(), REPORT])
    goal = await remit.delegate(plan(task("a"), agents=BOSS))

    await remit.reject((await only_approval(remit)).id, "Do it yourself")

    assert (await remit.resume(goal)).status == "completed"
    assert "Do it yourself" in provider.requests[1].results[0]
    assert [each.name for each in await rows(remit, t.agents)] == ["ann"]


async def test_a_child_with_more_than_its_parent_is_refused_before_a_person_sees_it(remit, provider):
    greedy = {
        "tools write_file not granted": spawn("kid", "write_file"),
        "models openai-chat:gpt-4o not granted": spawn(model="openai-chat:gpt-4o"),
        "tier autonomous not granted": spawn(autonomy_tier="autonomous"),
        "secrets TOKEN not granted": spawn(secrets=["token"]),
        "skills /etc not granted": spawn(skills=["/etc"]),
        "mcp servers files not granted": spawn(mcp_servers=["files"]),
        "harnesses command not granted": spawn(harness="command", command=["true"]),
        "Subagent bob is not yours": spawn(subagents=["bob"]),
    }
    provider.script = crew(a=[*greedy.values(), REPORT])
    bob = agent("bob", "write_file", model="openai-chat:gpt-4o", autonomy_tier="autonomous", secrets=["TOKEN"])

    await remit.delegate(plan(task("a"), agents=[*BOSS, bob]), auto_approve=True)

    for reason, result in zip(greedy, provider.requests[-1].results, strict=True):
        assert reason in result
    assert await rows(remit, t.approvals) == []


async def test_an_agent_has_no_way_to_change_its_own_model_budget_or_tools(remit, provider):
    itself = spawn("ann", "calculate")
    provider.script = crew(
        a=[itself, call("propose_agent", name="ann", budget=1000), hand(task("x", budget=1000)), REPORT]
    )

    await remit.delegate(plan(task("a", budget="0.50"), agents=BOSS), auto_approve=True)

    renamed, no_budget, too_much = provider.requests[-1].results
    assert "ann-2" in renamed and "budget: Unknown key" in no_budget
    assert "add up to $1,000.00, but your task can hand out only $0.4" in too_much
    assert (await remit.read(agents.get, "ann")).tools == BOSS[0]["tools"]


async def test_only_a_granted_agent_may_spawn_or_hand_work_down(remit, provider):
    provider.script = crew(a=[spawn(), hand(task("x")), REPORT])

    goal = await remit.delegate(plan(task("a")), auto_approve=True)

    assert all("no tool named" in result for result in provider.requests[-1].results)
    assert (statuses(goal), len(await rows(remit, t.agents))) == ({"a": "done"}, 1)


async def test_subagents_take_subtasks_and_other_agents_do_not(remit, provider):
    provider.script = crew(a=[hand(task("x", "eve")), hand(task("x", "bob")), REPORT])
    team = [agent("ann", subagents=["bob"]), agent("bob"), agent("eve")]

    goal = await remit.delegate(plan(task("a"), agents=team))

    assert "unknown agent, eve" in asked(provider, "a")[1].results[0]
    assert (goal.status, find(goal, "x").assignee) == ("completed", "bob")


async def test_each_generation_is_one_deeper_and_stops_at_the_goals_depth(remit, provider):
    def breed(seen):
        child = f"{seen.task}x"
        refused = seen.results and "would be at depth" in seen.results[0]
        steps = [spawn(child, *SPAWNS, autonomy_tier="assisted"), hand(task(child, child)), REPORT]
        return say(seen.results[0]) if refused else steps[seen.turn]

    provider.script = breed

    goal = await remit.delegate(plan(task("a"), agents=BOSS, max_spawn_depth=2), auto_approve=True)

    family = [(each.name, each.spawn_depth, each.parent_agent_id) for each in await rows(remit, t.agents)]
    assert family == [("ann", 0, None), ("ax", 1, 1), ("axx", 2, 2)]
    assert "depth 3, and the goal allows 2" in find(goal, "axx").result


async def test_a_proposal_is_checked_again_when_it_is_approved(remit, provider):
    provider.script = crew(a=[spawn("kid", "calculate"), REPORT])
    await remit.delegate(plan(task("a"), agents=BOSS))

    await remit.write(agents.edit, "ann", {"tools": SPAWNS})

    with pytest.raises(Invalid, match="calculate not granted"):
        await remit.approve((await only_approval(remit)).id)
    assert len(await rows(remit, t.agents)) == 1


async def test_narrowing_a_parent_cuts_its_child_in_the_middle_of_a_run(remit, provider):
    sums = Held(provider, turns(call("calculate", expression="1+1"), REPORT))
    provider.script = crew(a=[spawn("kid", "calculate"), hand(task("x", "kid")), REPORT], x=sums)
    working = asyncio.create_task(remit.delegate(plan(task("a"), agents=BOSS), auto_approve=True))
    await until(lambda: sums.waiting)

    await remit.write(agents.edit, "ann", {"tools": SPAWNS})
    sums.release()
    await working

    assert "no longer granted" in asked(provider, "x")[1].results[0]
    await remit.write(agents.edit, "kid", {"system_prompt": "Other edits still work."})
    with pytest.raises(Forbidden, match="can't have more than ann"):
        await remit.write(agents.edit, "kid", {"tools": ["shell"]})


async def test_a_child_spends_within_its_parents_monthly_budget(remit, provider):
    await remit.write(agents.define, AgentSpec(**BOSS[0]))
    await remit.write(agents.edit, "ann", {}, Budgeted(budget="0.50"))

    def spend(seen):
        reply = call("calculate", expression=f"{seen.turn}+1")
        reply.tokens = 4000
        return reply

    provider.script = crew(a=[spawn("kid", "calculate"), hand(task("x", "kid")), REPORT], x=spend)

    goal = await remit.delegate(plan(task("a"), agents=BOSS), auto_approve=True)

    assert 400_000 < provider.bill <= 500_000
    assert "month" in find(goal, "x").reason


async def test_a_subtasks_budget_comes_out_of_its_parents_and_what_is_left_returns(remit, provider):
    too_much = hand(task("x", budget="0.30"), task("y", budget="0.30"))
    provider.script = crew(a=[too_much, hand(task("x", budget="0.40")), hand(task("y", budget="0.40")), REPORT])

    goal = await remit.delegate(plan(task("a", budget="0.50"), agents=BOSS))

    assert "add up to $0.60" in asked(provider, "a")[1].results[0]
    assert [(each.key, each.budget_micros) for each in goal.tasks] == [("a", 500_000), ("x", 400_000), ("y", 400_000)]
    assert goal.status == "completed"


async def test_a_failed_subtask_is_reported_to_the_agent_that_asked(remit, provider):
    provider.script = crew(a=[hand(task("x"), task("y", after=["x"]), task("z")), REPORT], x=GIVE_UP)

    goal = await remit.delegate(plan(task("a"), agents=BOSS, max_parallel=1))

    report = asked(provider, "a")[1].results[0]
    assert all(line in report for line in ("x (x) is failed", "y (y) is cancelled", "z is done"))
    assert (goal.status, goal.verified) == ("completed", False)


async def test_neither_a_worker_nor_an_agent_it_spawned_can_be_its_verifier(remit, provider):
    named = [hand(task("x", "ann", verifier={"kind": "peer", "agent": name})) for name in ("ann", "kid")]
    provider.script = crew(a=[spawn(), *named, REPORT], review=verdict(True))

    goal = await remit.delegate(plan(task("a", verifier={"kind": "peer"}), agents=BOSS), auto_approve=True)

    _, itself, its_child = provider.requests[-1].results
    assert "can't verify its own work" in itself and "which spawned it" in its_child
    assert (asked(provider, "review"), find(goal, "a").status) == ([], "awaiting_verification")
    assert (await only_approval(remit)).kind == "verdict"


async def test_a_subtasks_command_asks_as_shell_would_and_earns_its_author_nothing(remit, provider):
    provider.script = crew(a=[hand(task("x", verifier={"kind": "command", "cmd": "echo it ran"})), REPORT])

    goal = await remit.delegate(plan(task("a"), agents=[agent("ann", "shell", *SPAWNS)]))
    assert "echo it ran" in str((await only_approval(remit)).payload)
    assert (statuses(goal), await rows(remit, t.runs, t.runs.c.role == "check")) == ({"a": "in_progress"}, [])

    while await remit.approvals():  # without a sandbox, the command itself asks too
        goal = await approve_and_go_on(remit, goal)
    assert (goal.status, find(goal, "x").verified) == ("completed", True)
    assert [run.final_answer for run in await rows(remit, t.runs, t.runs.c.role == "check")] == ["Passed: it ran"]
    assert await rows(remit, t.reputation_evidence) == []


async def test_a_command_needs_shell_in_the_grant(remit, provider):
    provider.script = crew(a=[hand(task("x", verifier=PASSES)), REPORT])

    await remit.delegate(plan(task("a"), agents=BOSS), auto_approve=True)

    assert "a command needs the shell tool" in provider.requests[1].results[0]


def five_children(seen):
    return say("ok") if seen.turn else hand(*(task(f"{seen.task}{n}", None) for n in range(5)))


async def test_when_every_agent_delegates_five_the_total_is_capped(monkeypatch, remit, provider):
    monkeypatch.setattr(remit.settings, "max_proposed_tasks_per_goal", 22)
    provider.script = five_children

    goal = await remit.delegate(plan(task("a"), agents=BOSS, budget="none"))

    assert (goal.status, len(goal.tasks)) == ("completed", 21)


async def test_depth_and_fan_out_are_capped(remit, provider):
    wide = hand(*(task(f"w{n}") for n in range(21)))
    provider.script = lambda seen: turns(wide, hand(task(f"{seen.task}x")), say("ok"))(seen)

    goal = await remit.delegate(plan(task("a"), agents=BOSS, max_spawn_depth=2))

    assert statuses(goal) == {"a": "done", "ax": "done", "axx": "done"}
    too_wide, too_deep = asked(provider, "axx")[-1].results
    assert "1 to 20 subtasks" in too_wide and "handed down 2 times" in too_deep


async def test_nothing_spawns_after_a_cancel_commits(remit, provider):
    provider.script = five_children
    working = asyncio.create_task(remit.delegate(plan(task("a"), agents=BOSS, budget="none")))
    await until(lambda: len(provider.requests) > 3)

    await remit.cancel(1)
    at_cancel = [(each.id, each.status) for each in await rows(remit, t.tasks)]
    goal = await working

    assert [(each.id, each.status) for each in await rows(remit, t.tasks)] == at_cancel
    assert (goal.status, goal.held_micros) == ("cancelled", 0)
    assert {each.status for each in await rows(remit, t.runs)} <= {"cancelled", "succeeded"}


async def test_cancelling_a_task_reaches_its_subtasks(remit, provider):
    held = Held(provider, turns(REPORT))
    provider.script = crew(a=[hand(task("x")), REPORT], x=held)
    working = asyncio.create_task(remit.delegate(plan(task("a"), task("b"), agents=BOSS)))
    await until(lambda: held.waiting)

    await remit.write(tasks.cancel, find(await remit.get_goal(1), "a").id)

    goal = await working
    assert (goal.status, [each.status for each in goal.tasks]) == ("completed", ["cancelled", "done", "cancelled"])


async def test_a_subtasks_review_does_not_borrow_the_tools_of_an_agent_that_was_not_offered(remit, provider):
    errand = task("x", None, acceptance_criteria="Run my command.", verifier={"kind": "peer"})
    provider.script = crew(a=[hand(errand), REPORT], review=verdict(True))
    team = [*BOSS, agent("ops", "read_file", "shell", autonomy_tier="autonomous")]

    await remit.delegate(plan(task("a"), agents=team))

    assert {"read_file", "shell"}.intersection(asked(provider, "review")[0].tools) == {"read_file"}
