"""Snapshots in backups, under prune and doctor, and when their user is deleted."""

import shutil
import time

import pytest

from remit import Remit, RemitError
from remit.domain import clock
from remit.domain.specs import GoalSpec
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope
from remit.services.operations import diffs, goals, snapshot_upkeep, tasks, users
from remit.settings import Settings
from remit.store import backup
from remit.store.database import Database
from remit.workspaces.store import stores_dir
from tests.support.changes import changed, contents, does, job
from tests.support.files import make, write
from tests.support.shell import sqlite_only
from tests.support.teams import GIVE_UP, crew, find, task


@pytest.fixture
async def work(remit, provider, folder):
    """A goal that is applied, one that isn't, and one that is stuck half-way."""
    make(folder, {"own": "mine"})
    names = ("applied", "unapplied", "half")
    provider.script = crew(**{name: does(write(name, name * 1000)) for name in names}, rest=GIVE_UP)
    plans = job(task("applied")), job(task("unapplied"), apply=False), job(task("half"), task("rest", after=["half"]))
    return [await remit.delegate(plan) for plan in plans]


async def test_a_backup_carries_what_unfinished_and_unapplied_work_needs(work, provider, db, folder, tmp_path):
    _, unapplied, stuck = work
    backup.save(db, path := tmp_path / "saved.db", snapshot_upkeep.add_to_backup)
    elsewhere = Settings.load(database_url=f"sqlite:///{tmp_path / 'new.db'}", workspaces=tmp_path / "elsewhere")

    with Database(elsewhere) as new:
        backup.restore(new, path, snapshot_upkeep.load_from_backup)
        assert list(snapshot_upkeep.problems(new)) == []

    provider.script = crew()
    async with Remit(settings=elsewhere) as remit:
        await remit.apply(unapplied)
        await remit.write(tasks.retry, find(stuck, "rest").id)
        assert (await remit.resume(stuck)).applied
    assert contents(folder).keys() == {"own", "applied", "unapplied", "half"}


async def test_prune_frees_finished_work_and_keeps_what_is_unfinished_or_unapplied(work, remit, db, owner, monkeypatch):
    applied, unapplied, stuck = work
    assert snapshot_upkeep.prune(db, owner, applied.created_at).workspaces == 0
    await remit.undo(applied)
    assert snapshot_upkeep.prune(db, owner, stuck.created_at).workspaces == 0  # it was undone since

    freed = snapshot_upkeep.prune(db, owner, clock.now())

    assert (freed.workspaces, freed.unapplied) == (1, 1)
    for ask in (remit.diff, remit.apply):
        with pytest.raises(RemitError, match="were pruned"):
            await ask(applied)
    assert changed(await remit.get_goal(applied.id)) == {"applied": "added"}
    assert changed(await remit.read(diffs.of_goal, applied.id, False)) == {"applied": "added"}
    later = time.time() + 5  # what was stored in the last second is spared
    monkeypatch.setattr(time, "time", lambda: later)
    assert snapshot_upkeep.prune(db, owner, clock.now(), unapplied=True).bytes > 0
    assert (changed(await remit.diff(stuck)), list(snapshot_upkeep.problems(db))) == ({"half": "added"}, [])
    assert (await remit.get_goal(unapplied.id)).files.pruned_at


@sqlite_only
async def test_missing_snapshots_are_reported_and_do_not_stop_a_backup(work, cli, db):
    shutil.rmtree(stores_dir(db.settings))

    assert "FAIL  snapshots Goal 1 names snapshots that aren't in" in cli("doctor", code=1).stdout
    assert "not in it, for: Goal 2, Goal 3" in cli("backup", "saved.db").stderr
    assert "Check REMIT_WORKSPACES" in cli("goals", "undo", 1, code=1).stderr


@sqlite_only
async def test_deleting_a_user_deletes_their_snapshots_and_no_others(work, remit, db, owner):
    member = Actor(db.write(users.add, owner, "member@example.com").id)
    goal = db.write(goals.create, member, GoalSpec(**job(task("applied"))))
    async with remit._opened() as opened:
        await opened.worker.follow(Scope(goal_ids={goal.id}))
    assert len(list(stores_dir(db.settings).iterdir())) == 2

    db.write(users.delete, owner, "member@example.com")

    assert [path.name for path in stores_dir(db.settings).iterdir()] == [owner.user_id]
