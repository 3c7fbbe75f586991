"""Applying and undoing the change of a goal or a run, by itself and on request."""

import asyncio
import os
import signal
import subprocess
import threading

import pytest

from remit import Agent, RemitError
from remit.domain.specs import GoalSpec
from remit.services.core.leases import lease_of
from remit.services.execution import recovery
from remit.services.operations import goals, snapshot_upkeep, tasks
from remit.services.workflow import applies
from remit.store import tables as t
from remit.store.transaction import Tx
from remit.workspaces import applying
from remit.workspaces.store import Store
from remit.workspaces.user_files import UserFiles
from tests.support.books import findings, rows
from tests.support.changes import changed, check, contents, does, job, sh, when
from tests.support.files import commit, delete, edit, git, make, write
from tests.support.fleet import command
from tests.support.provider import call, say, turns
from tests.support.shell import sqlite_only
from tests.support.teams import GIVE_UP, agent, approve_and_go_on, crew, events, find, propose, task
from tests.support.waiting import PATIENCE, until

BEFORE, AFTER = {"a": "old\n", "z": "z\n"}, {"a": "new\n", "b": "b\n"}
CHANGE = does(edit("a", "old", "new"), write("b", "b\n"), delete("z"))


@pytest.fixture(autouse=True)
def _files(folder, provider):
    make(folder, BEFORE)
    provider.script = crew(one=CHANGE)


def meanwhile(action):
    """The change, during which the owner does something."""
    return when(lambda: action() or True, CHANGE, turn=1)


async def test_a_goal_is_applied_before_it_completes_and_can_be_undone_and_applied_again(remit, folder, db):
    goal = await remit.delegate(job(task("one")))

    assert (goal.status, goal.applied, goal.files.note, contents(folder)) == ("completed", True, None, AFTER)
    assert (await remit.apply(goal)).message == "The change is already applied."
    assert changed(await remit.undo(goal)) == {"a": "modified", "b": "deleted", "z": "added"}
    assert (contents(folder), (await remit.get_goal(goal.id)).applied) == (BEFORE, False)
    assert (await remit.undo(goal)).message == "The change is already undone."
    again = await remit.apply(goal)
    assert (again.status, contents(folder), findings(db)) == ("done", AFTER, [])
    assert [each.kind for each in await events(remit, goal)][-6:] == [
        *("change.applied", "goal.completed", "change.requested", "change.undone"),
        *("change.requested", "change.applied"),
    ]
    assert (await remit.diff(again.run_id)).patch == (await remit.diff(goal)).patch
    assert (await remit.why(again.run_id)).step.content == again.message


@sqlite_only
async def test_a_repeat_goes_by_what_the_folder_holds(remit, folder):
    goal = await remit.delegate(job(task("one")))
    make(folder, {"a": "built on it\n"})
    assert (await remit.apply(goal)).status == "unchanged"

    make(folder, BEFORE)  # as `git checkout .` would, which leaves the new file
    again = await remit.apply(goal)
    assert (changed(again), contents(folder)) == ({"a": "modified", "z": "deleted"}, AFTER)
    assert "moved on" not in again.message

    await remit.undo(goal)
    make(folder, AFTER)  # as going back to a branch that has the change would
    assert (changed(await remit.undo(goal)), contents(folder)) == ({"a": "modified", "b": "deleted"}, BEFORE)


@sqlite_only
async def test_a_change_that_its_owner_put_in_by_hand_is_not_taken_for_their_edits(remit, folder):
    goal = await remit.delegate(job(task("one"), apply=False))
    make(folder, AFTER), (folder / "z").unlink()

    assert (await remit.apply(goal)).message == f"No file was written, since {folder} already holds the change."


@sqlite_only
async def test_a_conflict_completes_the_goal_unapplied(remit, provider, folder):
    provider.script = crew(one=meanwhile(lambda: make(folder, {"a": "mine\n"})))

    goal = await remit.delegate(job(task("one")))

    assert (goal.status, goal.applied, goal.held_back) == ("completed", False, True)
    assert "a (it was edited in the folder)" in goal.files.note
    with pytest.raises(RemitError, match="Nothing was written") as refused:
        await remit.apply(goal)
    assert (refused.value.code, contents(folder)) == ("files_conflict", BEFORE | {"a": "mine\n"})
    make(folder, BEFORE | {"notes": "n"})
    assert "no check saw those edits: notes" in (await remit.apply(goal)).message


@sqlite_only
async def test_a_follow_ups_branch_has_a_commit_for_each_task_that_it_carries(remit, provider, folder):
    commit(folder, {})
    plans = [propose(task("two"), agents=[]), say("Done.")]
    provider.script = crew(one=CHANGE, coordinator=plans, two=does(edit("a", "new", "newer")))
    first = await remit.delegate(job(task("one"), apply=False))

    await remit.apply(await remit.continue_goal(first, "More", auto_approve=True), branch="fix")

    assert subprocess.check_output(["git", "log", "--format=%s", "fix"], text=True) == "two\none\nStart\n"


@sqlite_only
async def test_a_change_of_branch_holds_back_only_the_automatic_apply(remit, provider, folder):
    git(folder, "init")
    provider.script = crew(one=meanwhile(lambda: git(folder, "switch", "-c", "other")))

    goal = await remit.delegate(job(task("one")))

    assert (goal.status, goal.held_back, contents(folder)) == ("completed", True, BEFORE)
    assert "from main to other" in goal.files.note
    assert ((await remit.apply(goal)).status, contents(folder)) == ("done", AFTER)


@sqlite_only
@pytest.mark.parametrize("own_check", [None, check("true")])
async def test_a_rejected_groups_work_is_not_applied_unless_the_goals_check_passed(remit, folder, own_check):
    group = task("group", agent=None, tasks=[task("one")], verifier=check("test -e z"))
    goal = await remit.delegate(job(group, task("two"), verifier=own_check))

    await remit.write(tasks.cancel, find(goal, "group").id)
    goal = await remit.resume(goal)

    assert (goal.status, contents(folder)) == ("completed", AFTER if own_check else BEFORE)
    assert own_check or (goal.held_back and "group, which its verifier rejected" in goal.files.note)


@pytest.mark.parametrize("stop", [None, goals.pause, goals.cancel])
async def test_apply_takes_what_a_stopped_goal_has_passed(remit, provider, folder, db, stop):
    provider.script = crew(one=CHANGE, two=turns(call("write_file", path="c", content="c"), GIVE_UP))
    goal = await remit.delegate(job(task("one"), task("two", after=["one"])))
    if stop is goals.pause:
        await remit.write(tasks.retry, find(goal, "two").id)
    goal = await remit.write(stop, goal.id) if stop else goal
    assert contents(folder) == BEFORE

    await remit.apply(goal)

    assert ((await remit.get_goal(goal.id)).status, contents(folder), findings(db)) == (goal.status, AFTER, [])


@sqlite_only
async def test_a_goal_that_was_applied_in_part_goes_on_and_is_undone_as_a_whole(remit, provider, folder):
    make(folder, ignored := {".gitignore": "*.local", "my.local": "mine"})
    provider.script = crew(one=CHANGE, two=GIVE_UP)
    goal = await remit.delegate(job(task("one"), task("two", after=["one"])))
    await remit.apply(goal)
    provider.script = crew(two=does(edit("my.local", "mine", "ours"), delete("b")))

    await remit.write(tasks.retry, find(goal, "two").id)
    goal = await remit.resume(goal)

    assert (goal.applied, contents(folder)) == (True, {**ignored, "a": "new\n", "my.local": "ours"})
    await remit.undo(goal)
    assert contents(folder) == BEFORE | ignored


def dies(function, calls):
    """Be a worker that is killed at the end of the nth call of a function."""
    holder, name = {"replace": (UserFiles, "replace"), "apply": (applying.LockedFolder, "apply")}[function]
    real, made = getattr(holder, name), []

    def counted(*arguments):
        made.append(real(*arguments))
        if len(made) == calls:
            os.kill(os.getpid(), signal.SIGKILL)
        return made[-1]

    setattr(holder, name, counted)
    command("worker")


@pytest.mark.parametrize(("function", "calls"), [("replace", 2), ("apply", 1)])
async def test_an_apply_that_was_killed_cannot_be_stopped_and_is_finished(
    remit, fleet, db, owner, folder, monkeypatch, function, calls
):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "1")
    goal_id = db.write(goals.create, owner, GoalSpec(**job(task("one")), workdir=str(folder))).id
    worker = fleet.fork(dies, function, calls)
    await until(lambda: not worker.is_alive())
    assert contents(folder) != BEFORE

    with pytest.raises(RemitError, match=f"can't stop half-way.*remit goals apply {goal_id}"):
        await remit.cancel(goal_id)
    db.write(recovery.time_out_goal, goal_id)
    db.write(goals.pause, owner, goal_id)
    assert "was cut short" in (await until(lambda: list(snapshot_upkeep.problems(db))))[0]
    make(folder, mine := {"a": "new\n" if function == "replace" else "newer\n", "notes": "n"})
    done = await remit.apply(goal_id)

    goal = await remit.get_goal(goal_id)
    assert (len(done.changes), goal.status, goal.applied, contents(folder)) == (3, "completed", True, AFTER | mine)
    assert (findings(db), list(snapshot_upkeep.problems(db))) == ([], [])


async def test_an_apply_whose_workers_keep_dying_is_left_to_its_owner(remit, fleet, db, owner, folder):
    goal_id = db.write(goals.create, owner, GoalSpec(**job(task("one")), workdir=str(folder))).id
    worker = fleet.fork(dies, "replace", 2)
    await until(lambda: not worker.is_alive())
    (run,) = rows(db, t.runs, t.runs.c.role == "apply")
    db.write(Tx.update, t.runs, run.id, lease_expires_at=0, recoveries=recovery.MAX_RECOVERIES)

    db.write(recovery.expire, lease_of(run))

    goal = await remit.get_goal(goal_id)
    assert (goal.status, goal.files.state, findings(db)) == ("active", "applying", [])
    assert f"may hold part of the change. Finish with:  remit goals apply {goal_id}" in goal.files.note
    await remit.apply(goal_id)
    assert ((await remit.get_goal(goal_id)).status, contents(folder)) == ("completed", AFTER)


@pytest.mark.parametrize("stop", [goals.pause, goals.cancel])
async def test_a_goal_that_stops_before_its_apply_begins_leaves_the_folder_alone(remit, fleet, db, owner, folder, stop):
    goal_id = db.write(goals.create, owner, GoalSpec(**job(task("one")), workdir=str(folder))).id
    with applying.locked(Store(db.settings, "another", folder)):
        fleet.worker()
        (run,) = await until(lambda: rows(db, t.runs, t.runs.c.role == "apply", t.runs.c.status == "running"))
        db.write(stop, owner, goal_id)
    await until(lambda: db.read(Tx.get, t.runs, run.id).status != "running")

    assert contents(folder) == BEFORE
    await remit.apply(goal_id)
    status = "completed" if stop is goals.pause else "cancelled"
    assert ((await remit.get_goal(goal_id)).status, contents(folder)) == (status, AFTER)


@sqlite_only
async def test_undo_in_place_lists_what_it_reverts_and_names_what_is_gone(remit, provider, folder):
    make(folder, {".gitignore": "build", "build/out": "o"}), (folder / "new\nline").mkdir()
    provider.script = does(sh("rm -rf build z new*"))
    run = await remit.run(Agent("ann", tools=["shell"]), "Go", auto_approve=True)

    undone = await remit.undo("last")

    assert (run.workspace, run.applied, changed(undone)) == ("in_place", True, {"z": "added"})
    assert "can't restore ignored files" in undone.message and r"gone: build, new\nline." in undone.message
    assert contents(folder) == BEFORE | {".gitignore": "build"}
    assert changed(await remit.diff("last")) == {"z": "deleted"}


async def test_undo_in_place_waits_for_the_work_and_takes_in_what_a_dead_run_left(
    remit, provider, fleet, db, folder, monkeypatch
):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "2")
    provider.script = does(sh("rm z; sleep 100"))
    run = await remit.run(Agent("ann", tools=["shell"]), "Go", auto_approve=True, detach=True)
    worker = fleet.worker()
    await until(lambda: not (folder / "z").exists())

    with pytest.raises(RemitError, match="still writing"):
        await remit.undo(run)
    worker.kill()
    await until(lambda: db.read(Tx.get, t.runs, run.id).status == "pending")

    assert changed(await remit.diff(run)) == {"z": "deleted"}
    assert (changed(await remit.undo(run)), contents(folder)) == ({"z": "added"}, BEFORE)


@pytest.mark.parametrize("is_goal", [False, True])
async def test_work_in_place_that_wakes_during_an_undo_waits_for_it(remit, provider, db, folder, monkeypatch, is_goal):
    provider.script = does(sh("printf new > b"), sh("printf new > c"))
    plan = job(task("one"), agents=[agent("ann", "shell")], workspace="in_place")
    work = await (remit.delegate(plan) if is_goal else remit.run(Agent("ann", tools=["shell"]), "Go"))
    await approve_and_go_on(remit, work)
    may_write, real = threading.Event(), applying.LockedFolder.apply
    monkeypatch.setattr(applying.LockedFolder, "apply", lambda *given: may_write.wait(PATIENCE) and real(*given))
    undoing = asyncio.create_task(remit.undo(work))
    await until(lambda: rows(db, t.workspaces, t.workspaces.c.state == "undoing"))

    resumed = asyncio.create_task(approve_and_go_on(remit, work))
    await until(lambda: (folder / "c").exists() or rows(db, t.runs, t.runs.c.reason == applies.HELD_BACK))
    meanwhile = contents(folder)
    may_write.set()
    await asyncio.gather(undoing, resumed)

    assert (meanwhile, rows(db, t.runs, t.runs.c.status == "waiting")) == (BEFORE | {"b": "new"}, [])
    await remit.resume(work)
    assert (contents(folder), findings(db)) == (BEFORE | {"c": "new"}, [])


@sqlite_only
async def test_a_fork_reaches_the_folder_only_when_it_is_applied(remit, provider, folder):
    provider.script = does(write("b", "first"))
    run = await remit.run(Agent("ann", tools=["write_file"]), "Go", auto_approve=True)
    await remit.undo(run)
    provider.script = does(write("b", "second"))

    fork = await remit.fork(run, 0, auto_approve=True)

    assert (fork.applied, fork.held_back, contents(folder)) == (False, False, BEFORE)
    await remit.apply(fork)
    assert contents(folder) == BEFORE | {"b": "second"}


@sqlite_only
async def test_work_that_changed_nothing_has_nothing_to_apply_or_undo(remit, provider):
    provider.script = lambda _: say("Nothing to do.")
    for work in (await remit.delegate(job(task("one"))), await remit.run(Agent("ann"), "Go")):
        assert ((await remit.diff(work)).data, work.changes, work.applied) == (b"", [], False)
        assert [(await ask(work)).status for ask in (remit.apply, remit.undo)] == ["unchanged"] * 2
        with pytest.raises(RemitError, match="no change to commit"):
            await remit.apply(work, branch="fix")
