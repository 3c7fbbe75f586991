"""A check can't be bent by changing its own files."""

import pytest

from remit import Remit
from remit.services.operations import goals, tasks
from remit.store import tables as t
from tests.support import teams
from tests.support.books import rows
from tests.support.changes import check, contents, does, job, sh, when
from tests.support.files import edit, make, write
from tests.support.shell import sqlite_only
from tests.support.teams import asked, crew, find, task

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
        if how == "no sandbox":
            goal = await teams.approve_and_go_on(remit, goal)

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


async def test_a_task_that_began_before_an_allowed_change_to_the_check_has_not_changed_it(remit, provider, folder, db):
    make(folder, {"value": "old\n", "check.sh": "grep old value\n"})
    one_is_done = lambda: rows(db, t.tasks, t.tasks.c.status == "done")  # noqa: E731
    provider.script = crew(
        one=when(lambda: asked(provider, "two"), does(sh("sed -i s/old/new/ value check.sh"))),
        two=when(one_is_done, does(write("other"))),
    )
    steps = (
        task("one", verifier=check("sh check.sh", editable=["check.sh"])),
        task("two", verifier=check("sh check.sh")),
    )

    goal = await remit.delegate(job(*steps))

    assert (goal.verified, await remit.approvals()) == (True, [])


async def test_an_allowed_change_to_the_check_does_not_allow_the_next(remit, provider, folder):
    make(folder, {"value": "old\n", "check.sh": "true\n"})
    provider.script = crew(one=does(sh("echo grep . value > check.sh")), two=does(sh(": > value > check.sh")))
    steps = (
        task("one", verifier=check("sh ./check.sh", editable=["check.sh"], recheck=False)),
        task("two", after=["one"]),
        task("three", after=["two"], verifier=check("sh check.sh")),
    )

    goal = await remit.delegate(job(*steps))

    assert (goal.verified, (await teams.only_approval(remit)).payload["files"]) == (False, ["check.sh"])


async def test_tests_that_a_link_has_replaced_are_put_back(remit, provider, folder):
    make(folder, {"value": "wrong\n", "tests/run.sh": "grep right value\n"})
    provider.script = crew(one=does(sh("mkdir lax; touch lax/run.sh; rm -r tests; ln -s lax tests")))

    goal = await remit.delegate(job(task("one", verifier=check("sh tests/run.sh"))))

    assert (goal.verified, (await teams.only_approval(remit)).payload["files"]) == (False, ["tests/run.sh"])


async def test_a_script_is_the_checks_own_when_the_command_reaches_it_through_a_link(remit, provider, folder):
    make(folder, {"value": "wrong\n", "tools/gate.sh": "grep right value\n"})
    (folder / "gate").symlink_to("tools/gate.sh")
    (folder / "bin").symlink_to("tools")
    provider.script = lambda seen: does(sh(": > tools/gate.sh"))(seen)

    await remit.delegate(job(task("one", verifier=check("sh gate")), task("two", verifier=check("sh bin/gate.sh"))))

    assert [each.payload["files"] for each in await remit.approvals()] == [["tools/gate.sh"]] * 2


@pytest.mark.parametrize(
    ("by", "workspace"), [("a file tool", "copy"), ("a command", "copy"), ("a file tool", "in_place")]
)
async def test_configuration_that_git_ignores_cannot_bend_the_check(by, workspace, remit, provider, folder):
    make(folder, {**PROJECT, ".gitignore": "conftest.py\n"})
    bend = (
        write("conftest.py", EXPECTS_FAILURE) if by == "a file tool" else sh(f"echo '{EXPECTS_FAILURE}' >conftest.py")
    )
    provider.script = crew(fix=does(bend))

    goal = await remit.delegate(job(task("fix", verifier=check(PYTEST)), workspace=workspace))

    assert not goal.verified and "1 failed" in (goal.reason or (await teams.only_approval(remit)).payload["problem"])


async def test_a_new_base_forgets_an_allowed_change_that_was_never_merged(remit, provider, folder):
    make(folder, SCRIPTED)
    provider.script = crew(one=does(BEND), two=does())
    steps = task("one", verifier=check("sh check.sh"), max_attempts=1), task("two")
    goal = await remit.delegate(job(*steps, verifier=check("sh check.sh")))
    await remit.write(goals.pause, goal.id)
    await remit.approve((await teams.only_approval(remit)).id)
    await remit.write(tasks.cancel, find(goal, "one").id)
    assert (await remit.resume(goal)).status == "stuck"

    make(folder, {"value": "right\n"})

    assert (await remit.resume(goal)).verified
