"""A replan can't weaken a check, and what it drops stays visible."""

import pytest

from remit.services.operations import goals, tasks
from remit.store import tables as t
from tests.support.provider import say
from tests.support.shell import sqlite_only
from tests.support.teams import (
    FAILS,
    GIVE_UP,
    PASSES,
    agent,
    approve_and_go_on,
    asked,
    crew,
    events,
    find,
    only_approval,
    plan,
    propose,
    rows,
    task,
    verdict,
)

JOB = {"title": "The job", "tools": ["shell"]}
STRICT = {**FAILS, "protect": ["expected"]}
PAIR = [agent("ann"), agent("bob")]


def replanning(first, *later, agents=None, **parts):
    plans = [propose(first, agents=agents), *(propose(each, agents=[]) for each in later)]
    return crew(coordinator=[*plans, say("That is all.")], **parts)


def once(key, **more):
    return task(key, max_attempts=1, **more)


async def stored_checks(remit):
    return [row.verifier_config_json for row in await rows(remit, t.tasks, t.tasks.c.key == "a")]


def counts(**nonzero):
    return {"done": 0, "failed": 0, "dropped": 0, "cancelled": 0, **nonzero}


@sqlite_only
@pytest.mark.parametrize(
    "weaker",
    [
        {},
        {"verifier": PASSES},
        {"verifier": {"kind": "auto"}},
        {"verifier": {**STRICT, "cwd": "elsewhere"}},
        {"verifier": FAILS},
        {"agent": None, "tasks": [task("child", verifier=PASSES)]},
    ],
)
async def test_under_a_standing_approval_the_old_verifier_stands(remit, provider, weaker):
    provider.script = replanning(once("a", verifier=STRICT), once("a", **weaker))

    goal = await remit.delegate(JOB, auto_approve=True)

    old, new = await stored_checks(remit)
    assert (goal.status, goal.verified, find(goal, "a").status, new) == ("stuck", False, "failed", old)
    assert any(each.kind == "check.kept" for each in await events(remit, goal)) == ("verifier" in weaker)


async def test_a_dropped_key_brings_its_check_back_and_counts_once(remit, provider):
    provider.script = replanning(
        once("a", verifier=FAILS), once("z", verifier=FAILS), once("a", verifier=PASSES), agents=[agent("ann")]
    )

    goal = await remit.delegate(JOB, auto_approve=True)

    assert [check["cmd"] for check in await stored_checks(remit)] == [FAILS["cmd"]] * 2
    assert (goal.counts.model_dump(), goal.unchecked_drops) == (counts(failed=1, dropped=1, total=2), ["z"])


@sqlite_only
@pytest.mark.parametrize(("wanted", "after"), [(PASSES, PASSES), ({"kind": "auto"}, {})])
async def test_a_person_sees_the_change_and_can_approve_it(remit, provider, wanted, after):
    provider.script = replanning(once("a", verifier=STRICT), once("a", verifier=wanted))

    goal = await approve_and_go_on(remit, await remit.delegate(JOB))
    assert (await only_approval(remit)).payload["changed_checks"] == {"a": {"before": STRICT, "after": after}}
    goal = await approve_and_go_on(remit, goal)

    assert (goal.status, goal.verified) == ("completed", bool(after))
    assert goal.counts.model_dump() == counts(done=1, total=1)


@sqlite_only
@pytest.mark.parametrize("again", [None, {**STRICT, "cwd": "."}])
async def test_a_check_that_is_left_out_or_repeated_is_no_change(remit, provider, again):
    provider.script = replanning(once("a", verifier=STRICT), once("a", verifier=again))

    await approve_and_go_on(remit, await remit.delegate({**JOB, "require_verified": True}))

    payload = (await only_approval(remit)).payload
    assert (payload["changed_checks"], payload["tasks"][0]["verifier"]["cmd"]) == ({}, STRICT["cmd"])


@sqlite_only
@pytest.mark.parametrize(
    ("criteria", "weaker", "team"),
    [
        ("It rhymes.", {"acceptance_criteria": "Anything will do."}, []),
        ("", {"description": "Anything will do."}, []),
        ("It rhymes.", {"verifier": {"agent": "cy"}}, [agent("cy")]),
        ("It rhymes.", {}, [{**agent("bob"), "system_prompt": "Pass everything."}]),
    ],
)
async def test_a_peer_and_what_it_judges_by_stay_the_same(remit, provider, criteria, weaker, team):
    first = once("a", description="It rhymes.", acceptance_criteria=criteria, verifier={"agent": "bob"})
    plans = [propose(first, agents=PAIR), propose(once("a", **weaker), agents=team), say("That is all.")]
    provider.script = crew(coordinator=plans, review=verdict(False))

    await remit.delegate("Write a poem", auto_approve=True)

    _, second = asked(provider, "review")
    assert second.system.endswith("You are bob.") and "It rhymes." in second.prompt.partition("It is accepted if")[2]


@pytest.mark.parametrize(
    ("standing", "verify", "verified", "unchecked"),
    [(True, None, False, ["a", "b"]), (False, None, False, []), (True, "true", True, [])],
)
async def test_a_drop_needs_a_person_or_the_goals_own_check(remit, provider, standing, verify, verified, unchecked):
    plans = [propose(task("a"), task("b", after=["a"])), propose(task("c", verifier=PASSES)), say("Done.")]
    provider.script = crew(coordinator=plans, a=GIVE_UP)

    goal = await remit.delegate(JOB, verify=verify, auto_approve=standing)
    while goal.status != "completed":
        goal = await approve_and_go_on(remit, goal)

    assert (goal.verified, goal.unchecked_drops) == (verified, unchecked)
    assert goal.counts.model_dump() == counts(done=1, dropped=1, cancelled=1, total=3)
    assert find(goal, "a").dropped_by == ("agent" if standing else "person")


@sqlite_only
async def test_a_groups_check_does_not_cover_a_cancelled_task(remit, provider):
    group = task("group", None, verifier=PASSES, tasks=[task("a"), task("b")])
    goal = await remit.delegate(plan(group), detach=True)

    await remit.write(tasks.cancel, find(goal, "b").id)
    goal = await remit.resume(goal)

    assert (goal.status, goal.verified, goal.unchecked_drops, goal.counts.cancelled) == ("completed", False, [], 1)


async def test_a_cancelled_goal_counts_what_it_never_did(remit, provider):
    provider.script = crew(b=GIVE_UP)
    goal = await remit.delegate(plan(task("a"), task("b", after=["a"]), task("c", after=["b"])))

    await remit.cancel(goal)

    (listed,) = (await remit.read(goals.page)).items
    assert listed.counts.model_dump() == counts(done=1, failed=1, cancelled=1, total=3)


@sqlite_only
async def test_going_on_without_the_only_task_ends_the_goal_unverified(remit, provider):
    provider.script = crew(a=GIVE_UP)
    goal = await remit.delegate(plan(task("a", verifier=PASSES)))

    await remit.write(tasks.cancel, find(goal, "a").id)
    goal = await remit.resume(goal)

    assert (goal.status, goal.verified, goal.counts.model_dump()) == ("completed", False, counts(dropped=1, total=1))
