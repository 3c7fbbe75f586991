"""Continuing runs and goals, and naming a run by a part of its id."""

from datetime import UTC, datetime

import pytest

from remit import Agent
from remit.domain.errors import Conflict, Invalid
from remit.services.operations import pruning, runs
from remit.store import tables as t
from tests.support.api import V1, get, ok, outside_goal, post, refused
from tests.support.provider import call, say, turns
from tests.support.teams import agent, asked, crew, plan, propose, rows, task, verdict


async def test_a_runs_follow_up_sees_the_conversation_on_a_budget_and_steps_of_its_own(remit, provider):
    provider.script = lambda seen: say(f"answer {seen.turn}") if seen.turn % 2 else call("calculate", expression="6*7")
    first = await remit.run(Agent("ann", tools=["calculate"]), "First", max_steps=2, budget=1)

    second = await remit.continue_run(first, "Second", budget="0.5")
    third = await remit.continue_run("last", "Third")

    assert provider.requests[-1].said[1:] == ["Second", "Third"] and "First" in provider.requests[-1].prompt
    assert (second.final_answer, third.final_answer, third.max_steps) == ("answer 3", "answer 5", 6)
    assert (third.continued_from_run_id, third.follow_up, third.agent) == (second.id, "Third", "ann")
    assert second.limit.cap_micros == 500_000
    assert second.cost_micros == sum(seen.cost for seen in provider.requests[2:4])
    assert await remit.get_run(first.id) == first
    assert [run.id for run in (await remit.read(runs.page, search="third")).items] == [third.id]


async def test_a_follow_up_never_makes_a_call_that_its_source_left_and_inherits_no_rule(remit, provider, folder):
    provider.script = turns(call("shell", command="touch a"), call("shell", command="echo hi"))
    run = await remit.run(Agent("ann", tools=["shell"]), "Go", allow=["shell:echo *"])
    with pytest.raises(Conflict, match="remit runs say"):
        await remit.continue_run(run, "More")
    await remit.cancel(run.id[-8:])

    after = await remit.continue_run(run, "More")

    assert provider.requests[-1].results == ["The run ended before this call was made."]
    assert after.waiting_for == "approval" and not (folder / "a").exists()
    with pytest.raises(Invalid, match="isn't a granted tool"):
        await remit.continue_run(run, "More", allow=["write_file"])


async def test_what_cannot_be_continued_names_the_way_on(remit, provider):
    provider.script = crew()
    goal = await remit.delegate(plan(task("one")))
    with pytest.raises(Conflict, match=f"remit goals continue {goal.id} TEXT"):
        await remit.continue_run("last", "More")
    await remit.run(Agent("program", harness="command", command=["true"]), "Go", detach=True)
    with pytest.raises(Conflict, match="it was a program"):
        await remit.continue_run("last", "More")
    await remit.run(Agent("plain"), "Go")
    await remit.write(pruning.prune, datetime.now(UTC))
    with pytest.raises(Conflict, match="pruned"):
        await remit.continue_run("last", "More")
    waiting = await remit.delegate(plan(task("one")), budget=0)
    with pytest.raises(Conflict, match="remit goals resume"):
        await remit.continue_goal(waiting, "More")


@pytest.mark.parametrize(
    "check", [{"verifier": {"cmd": "echo checked", "protect": ["tests"]}}, {"acceptance_criteria": "It is neat."}]
)
async def test_a_goals_follow_up_has_its_context_team_grant_and_check(remit, provider, check):
    provider.script = crew(
        one=say("I wrote the parser."),
        coordinator=[propose(task("two"), agents=[]), say("Both done.")],
        review=verdict(True),
    )
    first = await remit.delegate(plan(task("one"), agents=[agent("ann", "write_file")], **check), allow=["write_file"])

    second = await remit.continue_goal(first, "Add comments", budget="0.75", auto_approve=True)

    assert (second.status, second.verified, second.continued_from_goal_id) == ("completed", True, first.id)
    assert (second.title, second.budget_micros, second.allow) == ("Add comments", 750_000, [])
    assert [each.kind for each in second.verdicts] == [each.kind for each in first.verdicts]
    for part in ("coordinator", "two"):
        assert all(words in asked(provider, part)[0].prompt for words in ("Add comments", "The job", "the parser."))
    before, after = await rows(remit, t.goals)
    assert all(getattr(before, name) == getattr(after, name) for name in ("grant_json", "workdir", "protected_json"))
    assert await remit.get_goal(first.id) == first


def test_a_short_id_names_only_a_run_that_the_caller_may_see(api):
    boss, other = api.client(), api.user("other@example.com")
    goal, task_id = outside_goal(boss)
    maker = api.agent("maker")
    claimed = ok(post(maker, f"/tasks/{task_id}/claim"))["run_id"]
    theirs = ok(post(other, "/runs", prompt="Theirs"))["id"]
    mine = ok(post(boss, "/runs", prompt="Mine"))["id"]

    for ref in (mine[-8:], mine[-8:].upper(), mine[:-2], "last"):
        assert get(boss, f"/runs/{ref}")["id"] == mine
    assert [get(client, "/runs/last")["id"] for client in (other, maker)] == [theirs, claimed]
    assert [get(client, "/runs/0")["id"] for client in (other, maker)] == [theirs, claimed]
    clash = refused(boss.get(f"{V1}/runs/0"), 422, "ambiguous_id")
    assert mine in clash and claimed in clash and theirs not in clash
    for ref in (theirs[-8:], "%25", "_", "nonsense"):
        refused(boss.get(f"{V1}/runs/{ref}"), 404, "not_found")
    refused(other.get(f"{V1}/runs/{claimed[-8:]}"), 404, "not_found")
    ok(post(boss, f"/goals/{goal}/shares", email="other@example.com", role="viewer"))
    assert get(other, f"/runs/{claimed[-8:]}/why")["run"]["id"] == claimed
    assert ok(post(boss, "/runs/last/resume"))["id"] == ok(post(boss, "/runs/last/cancel"))["id"] == mine
    assert ok(post(boss, "/runs/last/continue", text="More"))["continued_from_run_id"] == mine
    assert [(run["agent"], run["doing"]) for run in get(boss, f"/goals/{goal}/activity")["items"]] == [
        ("maker", "thinking")
    ]
