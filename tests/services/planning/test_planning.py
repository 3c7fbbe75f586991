"""A coordinator's plans: approval, rejection, replanning and getting stuck."""

import asyncio

import pytest

from remit import Agent, Remit
from remit.domain.errors import Conflict
from remit.domain.specs import AgentSpec
from remit.services.operations import agents, approvals, goals, secrets, tasks
from remit.store import tables as t
from tests.support.provider import Refuse, call, say, turns
from tests.support.teams import (
    FAILS,
    GIVE_UP,
    PASSES,
    Held,
    agent,
    approve_and_go_on,
    asked,
    crew,
    find,
    only_approval,
    plan,
    propose,
    rows,
    statuses,
    task,
)
from tests.support.waiting import until

CHAIN = propose(task("a"), task("b", after=["a"]))


def first_time(first, later):
    """For a task that is run more than once."""
    replies = iter([first])
    return lambda _: next(replies, later)


async def test_nothing_is_created_or_started_until_a_person_approves(remit, provider):
    provider.script = crew(coordinator=[CHAIN, say("Both are done.")])

    goal = await remit.delegate("Do the job")

    approval = await only_approval(remit)
    assert (goal.status, statuses(goal)) == ("draft", {"a": "proposed", "b": "proposed"})
    assert [(each["name"], each["autonomy_tier"]) for each in approval.payload["agents"]] == [("ann", "supervised")]
    assert [each.name for each in (await remit.read(agents.page)).items] == ["coordinator"]
    assert [each.status for each in await rows(remit, t.agent_proposals)] == ["pending"]

    goal = await approve_and_go_on(remit, goal)

    assert (goal.status, goal.summary, goal.verified) == ("completed", "Both are done.", False)
    assert len(provider.requests) == 4
    assert goal.spent_micros == provider.bill
    ann, (proposal,) = await remit.read(agents.get, "ann"), await rows(remit, t.agent_proposals)
    assert (proposal.status, proposal.materialized_agent_id) == ("materialized", ann.id)
    assert (ann.spawn_depth, ann.parent_agent_id) == (1, proposal.proposer_agent_id)
    decided = await remit.read(approvals.get, approval.id)
    assert decided.decided_by and decided.decided_at and not decided.standing
    with pytest.raises(Conflict, match="already approved"):
        await remit.reject(approval.id)


async def test_a_rejected_plan_is_redone_with_the_note_after_a_restart(database_url, provider):
    provider.script = crew(coordinator=[CHAIN, propose(task("both")), say("Done.")])
    goal = await Remit().delegate("Do the job")

    await Remit().reject((await only_approval(Remit())).id, "One task is enough")
    async with Remit() as restarted:
        assert [run.status for run in await rows(restarted, t.runs)] == ["pending"]
        goal = await approve_and_go_on(restarted, await restarted.resume(goal))
        proposals = await rows(restarted, t.agent_proposals)

    assert "One task is enough" in asked(provider, "coordinator")[1].results[0]
    assert (goal.status, statuses(goal)) == ("completed", {"both": "done"})
    assert [(each.status, each.rejection_reason) for each in proposals] == [
        ("rejected", "One task is enough"),
        ("materialized", None),
    ]


async def test_cancelling_the_goal_cancels_its_proposals(remit, provider):
    provider.script = crew(coordinator=CHAIN)
    goal = await remit.delegate("Do the job")

    await remit.cancel(goal)

    assert await remit.approvals() == []
    for table in (t.agent_proposals, t.tasks, t.runs):
        assert {each.status for each in await rows(remit, table)} == {"cancelled"}


async def test_a_faulty_plan_goes_back_to_the_model_with_every_problem(remit, provider):
    faulty = propose(
        task("a", after=["b"], budget=0.95),
        task("b", "bob", after=["a"], verifier=PASSES),
        agents=[agent("ann", "shell", model="openai-chat:gpt-4o", autonomy_tier="autonomous")],
    )
    provider.script = crew(coordinator=[faulty, say("I can't.")])

    goal = await remit.delegate("Do the job", budget=1, auto_approve=True)

    refusal = provider.requests[1].results[0]
    for problem in ("wait for each other", "unknown agent, bob", "add up to $0.95", "command needs the shell"):
        assert problem in refusal
    for beyond in ("tools shell", "models openai-chat:gpt-4o", "tier autonomous"):
        assert f"{beyond} not granted" in refusal
    assert (goal.status, goal.tasks) == ("stuck", [])
    assert "I can't." in goal.reason
    assert await rows(remit, t.approvals) == []


async def test_a_standing_approval_is_recorded_and_raises_no_limit(remit, provider):
    provider.script = crew(coordinator=[propose(task("a"), agents=[agent("ann", max_steps=999)]), say("Done.")])

    goal = await remit.delegate("Do the job", max_steps=5, auto_approve=True)

    (approval,) = await rows(remit, t.approvals)
    assert (goal.status, approval.status, approval.standing) == ("completed", "approved", True)
    assert {run.max_steps for run in await rows(remit, t.runs)} == {5}


async def test_agents_are_reused_when_repeated_and_suffixed_when_they_differ(remit, provider):
    other = agent("ann", "calculate")
    for spec, assignee in ((agent("ann"), "ann"), (agent("ann"), "ann"), (other, "ann-2"), (other, "ann-2")):
        provider.script = crew(coordinator=[propose(task("a"), agents=[spec]), say("Done.")])
        assert find(await remit.delegate("Do the job", auto_approve=True), "a").assignee == assignee


async def test_a_member_listed_by_name_alone_is_that_member(remit, provider):
    provider.script = crew(coordinator=[propose(task("a", "clerk"), agents=[{"name": "clerk"}]), say("Done.")])

    goal = await remit.delegate("Do the job", agents=[Agent("clerk", system_prompt="Be brief.")], auto_approve=True)

    assert (find(goal, "a").assignee, asked(provider, "a")[0].system) == ("clerk", "Be brief.")


async def test_a_failed_task_is_replaced_and_its_dependant_waits_for_the_new_one(remit, provider):
    again = propose(task("a", description="Try it another way."))
    provider.script = crew(coordinator=[CHAIN, again, say("Done.")], a=first_time(GIVE_UP, say("42")))

    goal = await remit.delegate("Do the job", auto_approve=True)

    assert "it can't be done" in asked(provider, "coordinator")[1].results[0]
    assert (goal.status, statuses(goal)) == ("completed", {"a": "done", "b": "done"})
    assert (goal.tasks[0].status, find(goal, "a").retry_of_task_id) == ("failed", goal.tasks[0].id)
    assert "42" in asked(provider, "b")[0].prompt


async def test_a_plan_that_leaves_a_failed_task_out_shows_all_that_it_drops(remit, provider):
    first = propose(task("a"), task("b", after=["a"]), task("c", after=["b"]))
    provider.script = crew(coordinator=[first, propose(task("instead")), say("Done.")], a=GIVE_UP)

    goal = await approve_and_go_on(remit, await remit.delegate("Do the job"))
    assert (await only_approval(remit)).payload["drops"] == ["a", "b", "c"]
    goal = await approve_and_go_on(remit, goal)

    assert (goal.status, statuses(goal)) == ("completed", {"instead": "done"})


@pytest.mark.parametrize(
    ("second", "verify", "verified"), [("a", None, True), ("instead", None, False), ("instead", "true", True)]
)
async def test_dropping_a_failed_task_leaves_a_goal_unverified_unless_it_has_its_own_check(
    remit, provider, second, verify, verified
):
    plans = [propose(task("a", title="doomed")), propose(task(second, verifier=PASSES)), say("Done.")]
    provider.script = crew(coordinator=plans, doomed=GIVE_UP)

    goal = await remit.delegate("Do the job", tools=["shell"], verify=verify, auto_approve=True)

    assert (goal.status, goal.verified) == ("completed", verified)


@pytest.mark.parametrize(
    ("replan", "problem"),
    [(task("a", after=["b"]), "wait for each other"), (task("c", after=["b"]), "b, which can't be done now")],
)
async def test_a_replan_that_could_never_run_is_refused(remit, provider, replan, problem):
    provider.script = crew(coordinator=[CHAIN, propose(replan), say("I give up.")], a=GIVE_UP)

    goal = await remit.delegate("Do the job", auto_approve=True)

    assert problem in asked(provider, "coordinator")[2].results[1]
    assert (goal.status, statuses(goal)) == ("stuck", {"a": "failed", "b": "approved"})


async def test_a_task_that_fails_while_a_replan_is_written_is_not_dropped_unseen(remit, provider):
    late, replanning = Held(provider, turns(GIVE_UP)), Held(provider, turns(propose(task("a"))))
    replies = [turns(propose(task("a"), task("b"))), replanning, turns(say("No way to do b."))]
    provider.script = crew(
        coordinator=lambda seen: replies[min(seen.turn, 2)](seen), a=first_time(GIVE_UP, say("ok")), b=late
    )
    working = asyncio.create_task(remit.delegate("Do the job", auto_approve=True))

    await until(lambda: replanning.waiting)
    late.release()
    while statuses(await remit.get_goal(1))["b"] != "failed":
        await asyncio.sleep(0.02)
    replanning.release()

    goal = await working
    assert (goal.status, statuses(goal)) == ("stuck", {"a": "done", "b": "failed"})


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
async def test_when_a_needed_task_ends_badly_the_coordinator_is_asked_once(remit, provider, ending):
    provider.script = crew(coordinator=[CHAIN, say("Nothing else would work.")], a=GIVE_UP)
    goal = await remit.delegate("Do the job")
    await remit.approve((await only_approval(remit)).id)
    if ending == "cancelled":
        await remit.write(tasks.cancel, find(goal, "a").id)

    goal = await remit.resume(goal)

    assert (goal.status, statuses(goal)) == ("stuck", {"a": ending, "b": "approved"})
    assert f"needs a (task {find(goal, 'a').id}), which is {ending}" in find(goal, "b").reason
    assert "Nothing else would work." in goal.reason
    assert len(asked(provider, "coordinator")) == 2


@pytest.mark.parametrize("nudge", ["say", "resume"])
async def test_the_owner_can_have_a_stuck_goal_planned_again(remit, provider, nudge):
    provider.script = crew(coordinator=[CHAIN, say("I give up.")], a=first_time(GIVE_UP, say("ok")))
    goal = await remit.delegate("Do the job", auto_approve=True)
    provider.script = crew(coordinator=[propose(task("a")), say("Done.")])

    if nudge == "say":
        await remit.write(goals.say, goal.id, "The file is there now.")
    goal = await remit.resume(goal)

    assert (goal.status, statuses(goal)) == ("completed", {"a": "done", "b": "done"})
    assert ("The file is there now." in asked(provider, "coordinator")[2].prompt) == (nudge == "say")


async def test_a_goal_whose_coordinator_cannot_be_reached_is_stuck_until_resumed(remit, provider):
    provider.script = turns(Refuse(401, "Bad key."))
    goal = await remit.delegate("Do the job", auto_approve=True)
    assert goal.status == "stuck" and "Bad key." in goal.reason

    provider.script = crew(coordinator=[CHAIN, say("Done.")])
    assert (await remit.resume(goal)).status == "completed"


async def test_the_goals_verifier_sends_the_coordinator_back_to_work(remit, provider):
    team = [agent("ann", "write_file", autonomy_tier="assisted")]
    provider.script = crew(
        coordinator=[propose(task("a"), agents=team), propose(task("fix"), agents=[]), say("Done.")],
        fix=[call("write_file", path="out", content="x"), say("ok")],
    )

    goal = await remit.delegate("Do the job", verify="test -s out || { echo no out; exit 1; }", auto_approve=True)

    assert "no out" in asked(provider, "coordinator")[1].results[0]
    assert (goal.status, goal.verified, [each.passed for each in goal.verdicts]) == ("completed", True, [False, True])


async def test_a_goal_whose_verifier_never_passes_stops_replanning(remit, provider):
    provider.script = crew(coordinator=lambda seen: propose(task(f"try{seen.turn}")))

    goal = await remit.delegate("Do the job", verify=FAILS["cmd"], auto_approve=True)

    assert (goal.status, goal.verified, len(goal.tasks)) == ("stuck", False, 3)
    assert "not good" in goal.reason


async def test_an_owners_plan_needs_no_coordinator_and_edits_the_agent_it_names(remit, provider):
    await remit.delegate(plan(task("a")))
    goal = await remit.delegate(plan(task("a"), agents=[agent("ann", "calculate")]))

    assert (goal.status, len(provider.requests), await rows(remit, t.approvals)) == ("completed", 2, [])
    assert [(each.id, each.tools) for each in (await remit.read(agents.page)).items] == [(1, ["calculate"])]


@pytest.mark.parametrize(("granted", "assignee"), [([], "ann-2"), (["DEPLOY_KEY"], "ann")])
async def test_a_model_cannot_get_an_agents_own_secret_by_repeating_its_config(remit, provider, granted, assignee):
    await remit.write(agents.define, AgentSpec(**agent("ann", "shell")))
    await remit.write(secrets.set_secret, "DEPLOY_KEY", "made-up-value", "agent:ann")
    provider.script = crew(
        coordinator=[propose(task("a"), agents=[agent("ann", "shell")]), say("Done.")],
        a=[call("shell", command="echo ${#DEPLOY_KEY}"), say("Done.")],
    )

    goal = await remit.delegate({"title": "The job", "tools": ["shell"], "secrets": granted}, auto_approve=True)

    assert (find(goal, "a").assignee, asked(provider, "a")[-1].results) == (assignee, ["13" if granted else "0"])
