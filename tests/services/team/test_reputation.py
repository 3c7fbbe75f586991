"""The ledger, and what a score does: routing, autonomy and quarantine."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from remit.domain import clock
from remit.domain.errors import Conflict, Invalid
from remit.domain.specs import AgentSpec
from remit.services.operations import agents, tasks
from remit.services.team import reputation
from remit.store import tables as t
from tests.support.provider import Refuse, call, say, turns
from tests.support.teams import (
    SPAWNS,
    agent,
    crew,
    events,
    find,
    plan,
    propose,
    rows,
    statuses,
    task,
    verdict,
)

TEAM = [agent("ann"), agent("bob"), agent("judge")]
JUDGED = {"verifier": {"kind": "peer", "agent": "judge"}, "max_attempts": 1}


@pytest.fixture
def judge(remit, provider):
    """Have an agent do some tasks, and pass or reject them all."""

    async def judged(name, passed, count=1, team=TEAM, **more):
        provider.script = crew(review=verdict(passed))
        work = (task(f"t{n}", name, **JUDGED, **more) for n in range(count))
        return await remit.delegate(plan(*work, agents=team, max_parallel=1))

    return judged


async def score(remit, name="ann"):
    return (await remit.read(agents.get, name)).reputation


async def test_each_task_gives_one_row_and_the_rows_explain_the_score(remit, judge):
    await judge("ann", True, 2)
    await judge("ann", False)
    await judge("ann", False, billing_code="legal")

    ann = await remit.read(agents.get, "ann")
    assert (ann.reputation, ann.scores) == (0.54, {"default": 0.54, "legal": 0.44})
    assert [(each.score_delta, each.score_after) for each in ann.evidence[1:]] == [
        (-0.06, 0.54),
        (0.05, 0.6),
        (0.05, 0.55),
    ]
    assert await score(remit, "judge") == 0.5


async def test_the_latest_evidence_is_shown_across_domains(remit):
    ann = await remit.write(agents.add, AgentSpec(name="ann"))
    row = {"config_hash": ann.config_hash, "score_delta": 0.001, "created_at": ann.created_at}
    made = [{**row, "evidence_ref": str(n), "task_domain": ("zoo", "Art", "été")[n % 3]} for n in range(750)]
    await remit.write(
        lambda tx, me: tx.insert_many(t.reputation_evidence, [{**each, "owner_user_id": me.user_id} for each in made])
    )

    ann = await remit.read(agents.get, "ann")

    assert ann.scores == {"Art": 0.75, "zoo": 0.75, "été": 0.75}
    assert [int(each.evidence_ref) for each in ann.evidence] == list(range(749, 549, -1))


async def test_evidence_fades_by_the_configured_half_life(remit, judge, monkeypatch):
    await judge("ann", True, 4)
    later = clock.now() + timedelta(days=30)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert await score(remit) == 0.6

    monkeypatch.setattr(remit.settings, "reputation_half_life_days", 15)
    assert await score(remit) == 0.55


async def test_nothing_is_banked_above_one(remit, judge):
    await judge("ann", True, 12)
    assert await score(remit) == 1
    await judge("ann", False)
    assert await score(remit) == 0.94


async def test_provider_faults_and_cancellations_count_for_nothing(remit, provider):
    provider.script = turns(Refuse(400, "Broken."))
    goal = await remit.delegate(plan(task("a", **JUDGED), task("b", **JUDGED), agents=TEAM), detach=True)
    await remit.write(tasks.cancel, find(goal, "b").id)

    assert find(await remit.resume(goal), "a").status == "failed"
    assert await rows(remit, t.reputation_evidence) == []


async def test_the_database_refuses_to_change_the_ledger(remit, judge):
    await judge("ann", False)

    for statement in (t.reputation_evidence.update().values(score_delta=1), t.reputation_evidence.delete()):
        with pytest.raises(sa.exc.DBAPIError, match="append-only"):
            await remit.write(lambda tx, _, statement=statement: tx.execute(statement))


async def test_owners_do_not_share_scores(remit, judge):
    await judge("ann", False)
    config = (await remit.read(agents.get, "ann")).config_hash

    assert await remit.read(lambda tx, _: reputation.score(tx, "00000000-0000-7000-8000-000000000000", config)) == 0.5


async def test_an_open_task_goes_to_the_best_score_in_its_domain(remit, judge):
    await judge("bob", True)
    await judge("ann", True, billing_code="legal")

    goal = await remit.delegate(plan(task("a", None), task("b", None, billing_code="legal"), agents=TEAM[::-1]))

    assert [each.assignee for each in goal.tasks] == ["bob", "ann"]


async def test_an_edit_keeps_a_bad_record_and_loses_a_good_one(remit, judge):
    await judge("ann", False, 2)
    await judge("bob", True, 2)

    edited = [await remit.write(agents.edit, name, {"system_prompt": f"A new {name}."}) for name in ("ann", "bob")]

    assert [each.reputation for each in edited] == [0.38, 0.5]
    assert "inherited" in edited[0].evidence[0].evidence_ref


async def test_a_spawned_agent_starts_no_higher_than_its_parent(remit, provider, judge):
    team = [agent("ann", *SPAWNS), agent("judge")]
    await judge("ann", False, team=team)
    provider.script = turns(call("propose_agent", **agent("kid")), say("ok"))

    await remit.delegate(plan(task("a"), agents=team), auto_approve=True)

    assert await score(remit, "kid") == 0.44


async def test_a_spawned_agent_acts_as_autonomous_only_once_it_has_earned_it(remit, provider, judge):
    provider.script = crew(
        coordinator=[propose(task("a"), agents=[agent("ann", autonomy_tier="autonomous")]), say("ok")]
    )
    await remit.delegate("Do the job", autonomy_tier="autonomous", auto_approve=True)

    await judge("ann", True, 5, team=[{"name": "ann"}, agent("judge")])

    tiers = [run.config["grant"]["tier"] for run in await rows(remit, t.runs, t.runs.c.role == "work")]
    assert tiers == ["assisted"] * 5 + ["autonomous"]


async def test_a_child_cannot_earn_an_autonomy_that_its_parent_has_not(remit, provider):
    easy = [task(f"t{n}", "kid", verifier={"kind": "peer", "agent": "ann"}) for n in range(6)]
    spawn = call("propose_agent", **agent("kid", autonomy_tier="autonomous"))
    provider.script = crew(
        coordinator=[propose(task("a"), agents=[agent("ann", *SPAWNS, autonomy_tier="autonomous")]), say("ok")],
        a=[spawn, call("create_subtasks", tasks=easy), say("ok")],
        review=verdict(True),
    )

    await remit.delegate({"title": "Job"}, tools=SPAWNS, autonomy_tier="autonomous", max_parallel=1, auto_approve=True)

    assert await score(remit, "kid") == 0.8
    assert {run.config["grant"]["tier"] for run in await rows(remit, t.runs, t.runs.c.role == "work")} == {"assisted"}


async def test_a_low_score_quarantines_an_agent_until_its_owner_releases_it(remit, provider, judge):
    goal = await judge("ann", False, 5)

    assert list(statuses(goal).values()) == ["failed"] * 4 + ["approved"]
    assert goal.status == "stuck" and "remit agents release ann" in goal.reason
    assert sum(each.kind == "agent.quarantined" for each in await events(remit, goal)) == 1
    with pytest.raises(Conflict, match="quarantined"):
        await remit.run("ann", "Hello")
    assert find(await remit.delegate(plan(task("a", None), agents=TEAM[:2])), "a").assignee == "bob"

    renamed = {**agent("ann"), "name": "new-ann"}
    provider.script = crew(coordinator=[propose(task("a", "new-ann"), agents=[renamed]), say("No.")])
    await remit.delegate("Do the job", auto_approve=True)
    assert "quarantined" in provider.requests[-1].results[0]

    provider.script = crew(review=verdict(True))
    assert (await remit.write(agents.release, "ann")).quarantined_at is None
    assert find(await remit.resume(goal), "t4").status == "done"


async def test_a_retired_agent_takes_no_work_and_keeps_its_record(remit, judge):
    await judge("ann", True)
    goal = await remit.delegate(plan(task("a", "bob"), task("b", after=["a"]), agents=TEAM), detach=True)

    retired = await remit.write(agents.retire, "ann")

    goal = await remit.resume(goal)
    assert (retired.reputation, goal.status) == (0.55, "stuck") and "ann is retired" in goal.reason
    with pytest.raises(Conflict, match="retired"):
        await remit.write(agents.define, AgentSpec(name="ann"))
    with pytest.raises(Invalid, match="ann is retired"):
        await judge("ann", True)
