"""A coordinator can search, use the owner's check, and have finished work done again."""

import pytest

from tests.support.books import findings
from tests.support.provider import call, say
from tests.support.shell import sqlite_only
from tests.support.teams import FAILS, agent, asked, crew, find, propose, statuses, task

WRITER = [agent("ann", "write_file")]
NEEDS_A_FILE = "test -f made || { echo made is missing; exit 1; }"


def second_time_right(seen):
    again = "was not accepted" in seen.prompt and not seen.results
    return call("write_file", path="made", content="") if again else say("Done.")


@sqlite_only
async def test_a_coordinator_can_search(remit, provider, folder):
    (folder / "a.py").write_text("needle = 1\n")
    provider.script = crew(coordinator=[call("search_files", query="needle"), say("Nothing to do.")])

    await remit.delegate("Look")

    assert "a.py:1" in provider.requests[-1].results[0]


@sqlite_only
@pytest.mark.parametrize("where", [{}, {"cwd": "./sub/"}])
async def test_a_task_can_be_given_the_owners_check_without_a_shell(remit, provider, folder, where):
    (folder / "sub").mkdir()
    owners = {"cmd": "test -f ../made", "cwd": "sub"}
    planned = propose(task("a", verifier={"cmd": "test -f ../made", **where}), agents=WRITER)
    provider.script = crew(coordinator=[planned, say("Done.")], a=second_time_right)

    goal = await remit.delegate({"title": "Make it", "verifier": owners}, auto_approve=True)

    assert (goal.verified, find(goal, "a").verified, find(goal, "a").attempts) == (True, True, 2)


@sqlite_only
@pytest.mark.parametrize("verifier", [{"cmd": "true; id"}, {"cmd": "true", "cwd": "elsewhere"}])
async def test_any_other_command_still_needs_a_shell(remit, provider, verifier):
    provider.script = crew(coordinator=[propose(task("a", verifier=verifier)), say("I can't.")])

    await remit.delegate("Make it", verify="true", auto_approve=True)

    assert "needs the shell tool" in provider.requests[-1].results[0]
    assert "the goal's own: true" in provider.requests[-1].results[0]


async def test_a_finished_task_is_done_again_after_the_goal_is_rejected(remit, provider, db):
    first = propose(task("a"), task("b", after=["a"]), agents=WRITER)
    provider.script = crew(coordinator=[first, propose(task("a"), agents=[]), say("Done.")], a=second_time_right)

    goal = await remit.delegate("Make it", verify=NEEDS_A_FILE, auto_approve=True)

    assert (goal.status, goal.verified, statuses(goal)) == ("completed", True, {"a": "done", "b": "done"})
    old, new = (each for each in goal.tasks if each.key == "a")
    assert (old.superseded, new.retry_of_task_id, len(asked(provider, "b"))) == (True, old.id, 1)
    assert "same key" in asked(provider, "coordinator")[1].results[0]
    assert "rejected it: made is missing" in asked(provider, "a")[1].prompt and findings(db) == []


async def test_what_still_waits_for_a_redone_task_waits_for_the_new_one(remit, provider, db, folder):
    checked = {"verifier": {"cmd": NEEDS_A_FILE}, "max_attempts": 1, "after": ["a"]}
    first = propose(task("a"), task("b", **checked), task("c", after=["a", "b"]), agents=WRITER)
    again = propose(task("a"), task("b", **checked), agents=[])
    provider.script = crew(coordinator=[first, again, say("Done.")], a=second_time_right)

    goal = await remit.delegate({"title": "Make it", "tools": ["shell", "write_file"]}, auto_approve=True)

    assert (goal.status, findings(db)) == ("completed", [])
    assert set(find(goal, "c").after) == {find(goal, "a").id, find(goal, "b").id}


@sqlite_only
async def test_dropping_a_task_that_was_being_redone_does_not_verify_the_goal(remit, provider):
    first = propose(task("a", verifier={"cmd": "true"}), task("b", verifier=FAILS, max_attempts=1, after=["a"]))
    passing = task("b", verifier={"cmd": "true"})
    again = propose(task("a", verifier=FAILS, max_attempts=1), {**passing, "after": ["a"]}, agents=[])
    provider.script = crew(coordinator=[first, again, propose({**passing, "key": "z"}, agents=[]), say("Done.")])

    goal = await remit.delegate({"title": "Make it", "tools": ["shell"]}, auto_approve=True)

    assert (goal.status, goal.verified) == ("completed", False)
