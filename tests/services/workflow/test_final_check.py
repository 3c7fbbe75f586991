"""Checks before the work begins, and again when it is done."""

import pytest

from remit.store import tables as t
from tests.support import teams
from tests.support.books import findings, rows
from tests.support.changes import check, contents, does, job, sh
from tests.support.files import make, write
from tests.support.provider import say
from tests.support.shell import sqlite_only
from tests.support.teams import asked, crew, task

BOTH_WAYS = pytest.mark.parametrize("workspace", ["copy", "in_place"])
HAS_A = check("test -e a.txt || ! echo a is gone")


def commands_run(db):
    return [run.config["verifier"]["cmd"] for run in rows(db, t.runs, t.runs.c.role == "check")]


@BOTH_WAYS
async def test_a_later_task_cannot_break_what_an_earlier_check_passed(workspace, remit, provider, folder, db):
    provider.script = crew(one=does(write("a.txt")), two=does(sh("rm a.txt; touch b.txt")))
    steps = task("one", verifier=HAS_A), task("two", after=["one"], verifier=check("test -e b.txt"))

    goal = await remit.delegate(job(*steps, workspace=workspace))

    assert (goal.status, goal.verified, findings(db)) == ("stuck", False, [])
    assert "task one" in goal.reason and "a is gone" in goal.reason
    assert list(contents(folder)) == ([] if workspace == "copy" else ["b.txt"])


@sqlite_only
@BOTH_WAYS
async def test_each_distinct_outdated_command_runs_once_more(workspace, remit, provider, db):
    provider.script = lambda seen: does(write(f"{seen.task}.txt"))(seen)
    verifiers = {"a": HAS_A, "b": HAS_A, "c": check("test ! -e e.txt", recheck=False), "d": check("true")}
    verifiers["e"] = check("test -e e.txt")
    steps = [task(key, verifier=each, after=list(verifiers)[:n]) for n, (key, each) in enumerate(verifiers.items())]

    goal = await remit.delegate(job(*steps, verifier=check("true"), workspace=workspace))

    assert (goal.verified, commands_run(db)[5:]) == (True, ["true", HAS_A["cmd"]])


@sqlite_only
async def test_the_coordinator_hears_of_a_failed_final_check_and_can_mend_it(remit, provider, folder):
    steps = task("one", verifier=HAS_A), task("two", after=["one"], verifier=teams.PASSES)
    team = [teams.agent("ann", "write_file", "delete_file", autonomy_tier="assisted")]
    provider.script = crew(
        coordinator=[
            teams.propose(*steps, agents=team),
            teams.propose(task("mend", verifier=HAS_A), agents=[]),
            say("Ok"),
        ],
        one=does(write("a.txt")),
        two=does(("delete_file", {"path": "a.txt"})),
        mend=does(write("a.txt", "back")),
    )

    goal = await remit.delegate("Make a", tools=["+shell"], auto_approve=True)

    assert "a is gone" in asked(provider, "coordinator")[1].results[-1]
    assert (goal.verified, contents(folder)) == (True, {"a.txt": "back"})


@sqlite_only
async def test_a_person_who_passes_one_broken_command_does_not_pass_the_rest(remit, provider):
    provider.script = crew(one=does(write("a.txt")), two=does(sh("rm a.txt")))
    plan = job(task("one", verifier=HAS_A), task("two", after=["one"]), verifier=check("./missing.sh"))

    goal = await teams.approve_and_go_on(remit, await remit.delegate(plan))

    assert (goal.status, "a is gone" in goal.reason) == ("stuck", True)


@sqlite_only
@pytest.mark.parametrize(
    "plan",
    [
        {"title": "Planned by a model", "verifier": check("no-such-runner -q")},
        job(task("one"), task("two"), verifier=check("CI=1 no-such-runner")),
        job(task("one"), task("two", after=["one"], verifier=check("no-such-runner | tail"))),
        teams.plan(task("one", verifier=check("no-such-runner"))),
        job(task("one", verifier=check("CI=1 no-such-runner")), task("two", verifier=check("CI=1 true"))),
        {"title": "A later program", "verifier": check("true && no-such-runner -q")},
    ],
)
async def test_nothing_starts_until_a_checks_program_is_installed(plan, remit, provider, folder):
    provider.script = crew(coordinator=[teams.propose(task("one")), say("Done.")])

    goal = await remit.delegate(plan, auto_approve=True)
    assert (goal.status, provider.requests, "needs no-such-runner" in goal.reason) == ("paused", [], True)
    make(folder, {".venv/bin/no-such-runner": "#!/bin/sh\n", ".venv/pyvenv.cfg": ""})
    (folder / ".venv/bin/no-such-runner").chmod(0o755)

    assert (await remit.resume(goal)).status == "completed"


@sqlite_only
async def test_an_owners_plan_has_the_goals_check_run_once_before_any_call(remit, provider):
    provider.script = crew(one=does(write("check.sh", "true")))

    goal = await remit.delegate(job(task("one"), task("two"), verifier=check("sh ./check.sh || ! echo not written")))

    assert all("not written" in asked(provider, key)[0].prompt for key in ("one", "two"))
    assert [event.kind for event in await teams.events(remit, goal)].count("baseline") == 1
    assert goal.verified
