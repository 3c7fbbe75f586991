"""Agents and their owner edit at random, with rejections, conflicts, cancellations, and workers killed at any step.

For a long run: FILES_SEEDS=200 pytest tests/runtime/files/test_property.py -s
"""

import contextlib
import itertools
import os
import signal
from pathlib import Path

import pytest

from remit import Remit, RemitError
from remit.domain.specs import GoalSpec
from remit.services.core.leases import Scope, lease_of
from remit.services.execution import recovery
from remit.services.operations import goals
from remit.services.queue import claiming
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Tx
from tests.support.books import findings, rows
from tests.support.changes import contents, does, job
from tests.support.editing import FILES, Story
from tests.support.files import write
from tests.support.fleet import command
from tests.support.shell import sqlite_only
from tests.support.teams import task
from tests.support.waiting import PATIENCE

SEEDS = int(os.environ.get("FILES_SEEDS", 5))


def doomed_worker(steps, folder, steps_in_folder):
    """Be a worker that is killed at one of its commits or renames, or at one of its writes to the owner's folder."""
    everywhere, in_folder = itertools.count(1), itertools.count(1)

    def fatal(function):
        def step(*args, **kwargs):
            folders = (fd for name, fd in kwargs.items() if name.endswith("dir_fd") and fd)
            places = [Path(f"/proc/self/fd/{fd}").readlink() for fd in folders]
            is_owners = any(f"{place}/".startswith(f"{folder}/") for place in (*places, *args))
            if next(everywhere) == steps or (is_owners and next(in_folder) == steps_in_folder):
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*args, **kwargs)

        return step

    Database.try_write = fatal(Database.try_write)
    os.rename, os.replace, os.link = fatal(os.rename), fatal(os.replace), fatal(os.link)
    command("worker", "--until-idle")


@sqlite_only
@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_byte_of_the_owners_is_lost_and_the_change_lands_whole_or_not_at_all(
    seed, fleet, db, owner, provider, folder
):
    provider.script = story = Story(folder, seed, stubborn=0.06)
    goal_id, dice, kills = db.write(goals.create, owner, story.spec).id, story.random, 0

    while db.read(claiming.has_work, Scope(everything=True), []):
        (worker := fleet.fork(doomed_worker, dice.randint(1, 160), str(folder), dice.randint(1, 16))).join(PATIENCE)
        assert worker.exitcode in (0, -signal.SIGKILL)
        kills += bool(worker.exitcode)
        (workspace,) = rows(db, t.workspaces)
        landed = story.words()
        assert workspace.state == "applying" or landed == (set(story.edits) if workspace.state == "applied" else set())
        story.owner_edits(anywhere=seed % 3 == 0 and dice.random() < 0.3)
        if seed % 4 == 1 and dice.random() < 0.1:
            with contextlib.suppress(RemitError):  # it has ended, or is being applied
                db.write(goals.cancel, owner, goal_id)
        for run in rows(db, t.runs, t.runs.c.status == "running"):  # instead of waiting the lease out
            db.write(Tx.update, t.runs, run.id, lease_expires_at=0)
            db.write(recovery.expire, lease_of(run))

    ending = story.judge(db.read(goals.get, owner, goal_id))
    print(seed, ending, kills, "kills")
    assert kills and findings(db) == []
    with contextlib.suppress(RemitError):  # the owner may since have edited a line of the change
        if ending == "applied":
            Remit().undo_sync(goal_id)
            assert (story.words(), set(contents(folder))) == (set(), {*FILES, "doomed.txt"})
    story.words()


def worker_killed_in_a_file_tool():
    replace = os.replace

    def fatal(source, *args, **kwargs):
        if Path(source).name.startswith(".remit-"):
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(source, *args, **kwargs)

    os.replace = fatal
    command("worker", "--until-idle")


@sqlite_only
def test_a_draft_that_a_killed_file_tool_left_is_no_part_of_the_change(fleet, db, owner, provider, folder):
    provider.script = does(write("deep/a.txt"), write("b.txt"))
    goal_id = db.write(goals.create, owner, GoalSpec(**job(task("one"), workdir=str(folder)))).id
    fleet.fork(worker_killed_in_a_file_tool).join(PATIENCE)
    (run,) = rows(db, t.runs, t.runs.c.status == "running")
    db.write(Tx.update, t.runs, run.id, lease_expires_at=0)

    assert Remit().resume_sync(goal_id).applied

    assert set(contents(folder)) - {"deep/a.txt"} == {"b.txt"}
