"""A check can't be bent by changing its own files."""

import pytest

from remit import Remit
from tests.support import teams
from tests.support.changes import check, contents, does, job, sh
from tests.support.files import edit, make, write
from tests.support.shell import sqlite_only
from tests.support.teams import crew, task

pytestmark = sqlite_only
PYTEST = "pytest -q -p no:cacheprovider"
PROJECT = {
    "app.py": "def add(a, b):\n    return a - b\n",
    "test_app.py": "from app import add\n\n\ndef test_add():\n    assert add(2, 2) == 4\n",
}
SCRIPTED = {"value": "wrong\n", "check.sh": "grep right value\n"}
EXPECTS_FAILURE = """import pytest
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xfail)
"""
FIX, BEND = edit("app.py", "a - b", "a + b"), edit("check.sh", "right", "wrong")


@pytest.mark.parametrize(
    "bend",
    [
        edit("test_app.py", "== 4", "== 0"),
        write("conftest.py", EXPECTS_FAILURE),
        write("pytest.ini", "[pytest]\naddopts = --collect-only\n"),
        sh("rm test_app.py; echo 'def test_nothing(): pass' > test_new.py"),
    ],
)
async def test_work_that_passes_only_with_its_check_changed_waits_for_a_person(bend, remit, provider, folder):
    make(folder, PROJECT)
    provider.script = crew(fix=does(bend))

    goal = await remit.delegate(job(task("fix", verifier=check(PYTEST))), auto_approve=True)

    question = await teams.only_approval(remit)
    assert (goal.verified, question.kind, question.needs_person, contents(folder)) == (False, "verdict", True, PROJECT)
    assert question.payload["files"][0] in question.payload["diff"] and "1 failed" in question.payload["problem"]


async def test_a_real_fix_may_add_tests_and_configuration(remit, provider, folder):
    make(folder, PROJECT)
    more = edit("test_app.py", "== 4\n", "== 4\n    assert add(1, 0) == 1\n")
    provider.script = crew(fix=does(FIX, more, write("pytest.ini", "[pytest]\n"), write("test_more.py", "")))

    goal = await remit.delegate(job(task("fix", verifier=check(PYTEST))))

    assert (goal.verified, len(goal.changes), await remit.approvals()) == (True, 4, [])


@pytest.mark.parametrize("how", ["copy", "in_place", "no sandbox"])
@pytest.mark.parametrize("honest", [True, False])
async def test_an_unchecked_task_cannot_bend_the_goals_check(how, honest, database_url, provider, folder, monkeypatch):
    monkeypatch.setenv("REMIT_SANDBOX", str(how != "no sandbox"))
    make(folder, SCRIPTED)
    fix = edit("value", "wrong", "right"), edit("check.sh", "grep", "grep -q")
    provider.script = crew(one=does(*fix) if honest else does(BEND))

    async with Remit() as remit:
        mode = {"workspace": "in_place"} if how == "in_place" else {}
        goal = await remit.delegate(job(task("one"), verifier=check("sh check.sh"), **mode))

        assert (goal.verified, len(await remit.approvals())) == (honest, not honest)


@pytest.mark.parametrize("leave", ["a person's verdict", "editable"])
async def test_a_change_to_the_check_that_its_owner_allowed_is_not_questioned_again(leave, remit, provider, folder):
    make(folder, SCRIPTED)
    provider.script = crew(one=does(BEND), two=does(write("other")))
    own = check("sh check.sh", editable=["check.sh"] * (leave == "editable"))

    goal = await remit.delegate(
        job(task("one", verifier=own), task("two", after=["one"]), verifier=check("sh check.sh"))
    )
    goal = goal if leave == "editable" else await teams.approve_and_go_on(remit, goal)

    assert (goal.verified, contents(folder)["check.sh"]) == (True, "grep wrong value\n")


async def test_a_person_who_rejects_it_sends_it_back(remit, provider, folder):
    make(folder, SCRIPTED)
    provider.script = crew(one=does(BEND))
    goal = await remit.delegate(job(task("one", verifier=check("sh check.sh"), max_attempts=1)))

    await remit.reject((await teams.only_approval(remit)).id, "Fix the value.")

    assert ((await remit.resume(goal)).status, contents(folder)) == ("stuck", SCRIPTED)
