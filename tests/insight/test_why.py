import pytest

from remit import Agent
from remit.domain.errors import Invalid, NotFound
from remit.evals import results, trials
from remit.insight import run_comparison, spans, why
from remit.services.core.actors import Actor
from remit.services.operations import forks, runs, users
from tests.support.provider import Reply, call, say, turns
from tests.support.teams import PASSES, SPAWNS, agent, approve_and_go_on, crew, find, plan, task

SUMS = turns(
    Reply("First the small one.", calls=[("calculate", {"expression": "1+1"})]),
    Reply("Now double it.", calls=[("calculate", {"expression": "2*2"})]),
    say("4"),
)


async def test_a_step_is_explained_by_what_was_read_and_thought_just_before(remit, provider):
    provider.script = SUMS
    run = await remit.run(Agent("clerk", system_prompt="Be exact.", tools=["calculate"]), "Work it out.")
    asked = len(provider.requests)

    found = await remit.why(run, 4)

    assert found.step.tool_input == {"expression": "2*2"}
    assert [step.content for step in found.reasoning] == ["Now double it."]
    assert [step.tool_output for step in found.saw] == ["2"]
    assert found.result.tool_output == "4"
    assert (found.config.system_prompt, found.config.tools, found.goal) == ("Be exact.", ["calculate"], None)
    assert await remit.why(run.steps[4]) == found
    assert (await remit.why(run, 5)).reasoning == found.reasoning
    assert (await remit.why(run)).step.step_type == "final_answer"
    assert len(provider.requests) == asked
    with pytest.raises(Invalid, match="steps 0 to 6"):
        await remit.why(run, 7)


async def test_a_spawned_agents_step_leads_up_to_the_goal_and_who_approved(remit, provider):
    sub = task("x", "kid", acceptance_criteria="It is four.", verifier=None)
    spawn = call("propose_agent", **agent("kid", "calculate"), reason="I can't add.")
    provider.script = crew(a=[spawn, call("create_subtasks", tasks=[sub]), say("Done.")], x=SUMS)
    goal = await remit.delegate(plan(task("a", verifier=PASSES), agents=[agent("ann", "calculate", *SPAWNS)]))
    goal = await approve_and_go_on(remit, goal)
    (run,) = await remit.read(lambda tx, _: runs.of_task(tx, find(goal, "x").id))

    found = await remit.why(run)

    assert [(each.key, each.created_by) for each in found.tasks] == [("x", "agent ann"), ("a", found.owner)]
    assert (found.tasks[0].acceptance_criteria, found.goal.title) == ("It is four.", "The job")
    assert [(each.name, each.reason) for each in found.lineage[:2]] == [("kid", "I can't add."), ("ann", None)]
    assert found.config.config_hash == found.lineage[0].config_hash
    assert ("agent", "approved", found.owner) in [(each.kind, each.status, each.decided_by) for each in found.approvals]


async def test_another_users_run_and_eval_answer_like_none(remit, db, owner):
    done = await remit.evaluate([{"prompt": "Hello."}])
    run = await remit.get_run((await remit.eval_trials(done))[0].run_id)
    other = Actor(db.write(users.add, owner, "other@example.org").id)

    for operation, *given in (
        (why.why, run.id),
        (why.why, run.steps[0].id),
        (spans.of, run.id),
        (run_comparison.compare, run.id, run.id),
        (trials.case_from, run.id),
        (forks.create, run.id, forks.ForkSpec(at=0)),
        (results.get, done.id),
        (results.trials, done.id),
        (results.compare, done.id, done.id),
        (trials.resume, done.id),
        (trials.cancel, done.id),
    ):
        with pytest.raises(NotFound):
            db.write(operation, other, *given)
    assert db.read(results.page, other).items == []
