"""Siblings that share a check which none of them can pass alone."""

import asyncio
import json

import pytest

from remit import Agent
from remit.services.operations import tasks
from remit.store import tables as t
from tests.support import teams
from tests.support.books import findings, rows
from tests.support.changes import check, contents, does, job, sh, tries, when
from tests.support.files import edit, make, write
from tests.support.shell import sqlite_only
from tests.support.teams import crew, find, task
from tests.support.waiting import until


def needing(keys, **more):
    return [task(key, verifier=check(f"ls {' '.join(keys)}"), **more) for key in keys]


def held(db, count):
    return lambda: len(rows(db, t.tasks, t.tasks.c.status == "awaiting_verification")) == count


@pytest.mark.parametrize("workspace", ["copy", "in_place"])
async def test_six_tasks_that_one_check_needs_all_complete_though_one_is_slow(workspace, remit, provider, folder, db):
    provider.script = crew(**{key: does(write(key)) for key in "abcde"}, f=when(held(db, 5), does(write("f"))))

    goal = await remit.delegate(job(*needing("abcdef"), workspace=workspace))

    assert (goal.verified, {each.attempts for each in goal.tasks}, findings(db)) == (True, {1}, [])
    assert sorted(contents(folder)) == list("abcdef")
    assert len(rows(db, t.runs, t.runs.c.role == "check")) == 1
    assert all(row.score_delta > 0 for row in rows(db, t.reputation_evidence))


@sqlite_only
@pytest.mark.parametrize("mends", [True, False])
async def test_a_rejection_returns_to_each_and_costs_no_reputation(mends, remit, provider, folder, db):
    provider.script = crew(a=tries(does(write("a")), does()), b=tries(does(), does(*[write("b")] * mends)))

    goal = await remit.delegate(job(*needing("ab", max_attempts=2), max_parallel=1))

    assert [(each.attempts, each.status) for each in goal.tasks] == [(2, "done" if mends else "failed")] * 2
    assert sorted(contents(folder)) == sorted(change.path for change in goal.changes) == (["a", "b"] if mends else [])
    assert all(row.score_delta > 0 for row in rows(db, t.reputation_evidence))


@sqlite_only
async def test_a_check_that_passed_before_judges_each_alone(remit, provider, folder):
    provider.script = crew(good=does(write("good")), bad=does(write("bad")))
    no_bad = check("test ! -e bad")

    goal = await remit.delegate(job(task("good", verifier=no_bad), task("bad", verifier=no_bad, max_attempts=1)))

    assert teams.statuses(goal) == {"good": "done", "bad": "failed"}


@sqlite_only
async def test_one_that_conflicts_with_a_sibling_builds_on_it(remit, provider, folder):
    make(folder, {"x": "start\n"})
    provider.script = crew(a=does(edit("x", "start", "start a")), b=does(edit("x", "start", "start b")))
    both = check("grep -w a x && grep -w b x")

    goal = await remit.delegate(job(*(task(key, verifier=both, max_attempts=1) for key in "ab")))

    assert (goal.verified, contents(folder)) == (True, {"x": "start b a\n"})
    assert [each.attempts for each in goal.tasks] == [1, 2]


@pytest.fixture
def go(tmp_path, monkeypatch):
    """A file that a running check sees as soon as it is made."""
    (shown := tmp_path / "signals").mkdir()
    monkeypatch.setenv("REMIT_SANDBOX_PATHS", json.dumps([str(shown)]))
    return shown / "go"


@sqlite_only
@pytest.mark.parametrize("leaver", ["a", "b"])
async def test_a_verdict_on_work_that_was_cancelled_meanwhile_counts_for_nothing(leaver, go, remit, provider, db):
    provider.script = lambda seen: does(write(seen.task))(seen)
    slow = check(f"ls a b && until test -e {go}; do sleep 0.02; done")
    working = asyncio.create_task(remit.delegate(job(*(task(key, verifier=slow, max_attempts=1) for key in "ab"))))
    await until(lambda: rows(db, t.runs, t.runs.c.role == "check", t.runs.c.status == "running"))

    await remit.write(tasks.cancel, find(await remit.get_goal(1), leaver).id)
    go.touch()

    goal = await working
    assert (sorted(each.status for each in goal.tasks), goal.changes) == (["cancelled", "failed"], [])


@sqlite_only
async def test_siblings_that_work_through_python_tools_are_judged_together(remit, provider, folder, db):
    def touch(name: str) -> str:
        """Make a file."""
        (folder / name).touch()
        return "Made."

    provider.script = crew(a=does(("touch", {"name": "a"})), b=when(held(db, 1), does(("touch", {"name": "b"}))))

    goal = await remit.delegate("Both", agents=[Agent("ann", tools=[touch])], tasks=needing("ab"))

    assert (goal.verified, {each.attempts for each in goal.tasks}, findings(db)) == (True, {1}, [])


@sqlite_only
async def test_each_siblings_editable_files_count(remit, provider, folder):
    make(folder, {"check.sh": "ls a old"})
    provider.script = crew(a=does(write("a")), b=does(sh("echo ls a > check.sh")))
    steps = task("a", verifier=check("sh check.sh")), task("b", verifier=check("sh check.sh", editable=["check.sh"]))

    assert (await remit.delegate(job(*steps))).verified


@sqlite_only
async def test_in_place_each_siblings_protected_files_count(remit, provider, folder):
    make(folder, {"data": "right"})

    def tamper(seen):
        make(folder, {"data": "bent"})
        return does(write("b"))(seen)

    provider.script = crew(a=does(write("a")), b=tamper)
    a, b = needing("ab", max_attempts=1)
    b["verifier"] |= {"protect": ["data"], "recheck": False}

    goal = await remit.delegate(job(a, b, workspace="in_place"))

    assert (goal.verified, "Protected files differ" in goal.reason) == (False, True)
