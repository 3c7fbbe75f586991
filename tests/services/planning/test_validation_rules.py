"""The data model's validation rules, one test each, on the paths that users take."""

import json
import random

import pytest
import sqlalchemy as sa

from remit.domain.errors import Conflict, Invalid, TooLarge
from remit.domain.specs import AgentSpec
from remit.services.operations import agents, goals, secrets, tasks
from remit.store import tables as t
from tests.support.provider import call, say, turns
from tests.support.teams import SPAWNS, agent, asked, crew, find, plan, rows, task


async def refused_by_the_database(remit, statement):
    with pytest.raises(sa.exc.IntegrityError):
        await remit.write(lambda tx, _: tx.execute(statement))


async def test_a_goals_slug_is_unique(remit):
    made = [await remit.delegate(plan(task("a")), detach=True) for _ in range(3)]

    assert [(goal.id, goal.slug) for goal in made] == [(1, "the-job"), (2, "the-job-2"), (3, "the-job-3")]
    await refused_by_the_database(remit, t.goals.update().values(slug="same"))


async def test_a_tasks_ancestry_is_at_most_16_kb(remit):
    def nested(criteria):
        inner = task("inner", None, acceptance_criteria=criteria, tasks=[task("leaf")])
        return plan(task("outer", None, acceptance_criteria=criteria, tasks=[inner]))

    with pytest.raises(TooLarge, match="16 KB"):
        await remit.delegate(nested("é" * 4100), detach=True)
    assert await rows(remit, t.tasks) == []

    await remit.delegate(nested("é" * 4000), detach=True)
    assert (
        16_000 < len(json.dumps((await rows(remit, t.tasks))[-1].ancestry_json, ensure_ascii=False).encode()) < 16_384
    )


async def test_a_task_moves_only_as_its_state_machine_allows(remit, provider):
    goal = await remit.delegate(plan(task("a")))

    with pytest.raises(Conflict, match="done, which is final"):
        await remit.write(tasks.cancel, find(goal, "a").id)
    with pytest.raises(sa.exc.DBAPIError, match="final"):
        await remit.write(lambda tx, _: tx.execute(t.tasks.update().values(status="approved")))


async def test_a_task_has_exactly_one_creator(remit):
    await remit.delegate(plan(task("a")), detach=True)

    await refused_by_the_database(remit, t.tasks.update().values(created_by_user_id=None))
    await refused_by_the_database(remit, t.tasks.update().values(created_by_agent_id=1))


async def test_a_tier_is_one_of_three(remit, provider):
    provider.script = turns(call("propose_agent", name="kid"))
    await remit.delegate(plan(task("a"), agents=[agent("ann", *SPAWNS)]))

    await refused_by_the_database(remit, t.agents.update().values(autonomy_tier="root"))
    await refused_by_the_database(remit, t.agent_proposals.update().values(proposed_autonomy_tier="root"))


async def test_a_child_is_one_deeper_than_its_parent_and_within_the_goals_depth(remit, provider):
    hand_down = call("create_subtasks", tasks=[task("b", "kid")])
    provider.script = crew(
        a=[call("propose_agent", **agent("kid", "propose_agent")), hand_down, say("ok")],
        b=[call("propose_agent", **agent("grandkid")), say("ok")],
    )

    await remit.delegate(plan(task("a"), agents=[agent("ann", *SPAWNS)], max_spawn_depth=1), auto_approve=True)

    assert [(each.name, each.spawn_depth) for each in await rows(remit, t.agents)] == [("ann", 0), ("kid", 1)]
    assert "the goal allows 1" in asked(provider, "b")[1].results[0]


async def test_a_childs_tools_are_among_its_parents(remit, provider):
    provider.script = turns(call("propose_agent", **agent("kid", "write_file")), say("ok"))
    team = [agent("ann", *SPAWNS), agent("bob", "write_file")]

    await remit.delegate(plan(task("a"), agents=team), auto_approve=True)

    assert [each.name for each in await rows(remit, t.agents)] == ["ann", "bob"]
    assert "write_file not granted" in provider.requests[1].results[0]


async def test_a_delegated_budget_fits_in_what_its_parent_has_left(remit, provider):
    # It would fit, but for the call that asks for it.
    provider.script = crew(a=[call("create_subtasks", tasks=[task("b", budget="0.50")]), say("ok")])

    goal = await remit.delegate(plan(task("a", budget="0.50"), agents=[agent("ann", *SPAWNS)]))

    assert [each.key for each in goal.tasks] == ["a"]
    assert "your task can hand out only" in provider.requests[1].results[0]


async def test_the_config_hash_ignores_names_and_the_order_of_lists(remit):
    shuffle, tools, helpers = random.Random(1).sample, ["shell", "read_file", "calculate", "edit_file"], list("xyz")
    specs = [AgentSpec(name=f"a{n}", tools=shuffle(tools, 4), subagents=shuffle(helpers, 3)) for n in range(6)]
    specs.append(AgentSpec(name="other", tools=tools[1:], subagents=helpers))

    *same, other = [(await remit.write(agents.add, spec)).config_hash for spec in specs]

    assert len(set(same)) == 1 and other not in same


async def test_a_secrets_name_is_cleaned_up(remit):
    assert (await remit.write(secrets.set_secret, " github_token ", "made-up-value")).name == "GITHUB_TOKEN"
    with pytest.raises(Invalid):
        await remit.write(secrets.set_secret, "$!", "made-up-value")


@pytest.mark.parametrize(("delta", "clamped"), [(5, 1), (-5, 0)])
async def test_a_score_is_clamped(remit, delta, clamped):
    ann = await remit.write(agents.add, AgentSpec(name="ann"))
    evidence = {"config_hash": ann.config_hash, "score_delta": delta, "evidence_ref": "imported"}

    await remit.write(lambda tx, owner: tx.insert(t.reputation_evidence, owner_user_id=owner.user_id, **evidence))

    assert (await remit.read(agents.get, "ann")).reputation == clamped


async def test_a_goal_moves_only_as_its_state_machine_allows(remit, provider):
    provider.script = turns(call("fail_task", reason="No."))
    goal = await remit.delegate(plan(task("a")))

    with pytest.raises(Conflict, match="stuck: it can't become paused"):
        await remit.write(goals.pause, goal.id)
    await remit.cancel(goal)
    with pytest.raises(Conflict, match="final"):
        await remit.write(goals.resume, goal.id)
