"""A goal that uses every kind of write meets a fault at each of its commits. The chaos test picks them at random."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest
import sqlalchemy as sa

from remit.domain.errors import Unavailable
from remit.domain.specs import GoalSpec
from remit.services.core.leases import Scope, lease_of
from remit.services.execution import recovery
from remit.services.operations import goals
from remit.services.queue import claiming
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Tx
from tests.support import effects
from tests.support.books import booked, findings, rows
from tests.support.fleet import TOOLS, command
from tests.support.provider import call, say
from tests.support.teams import SPAWNS, agent, crew, part, propose, task, verdict
from tests.support.waiting import PATIENCE

TEAM = [agent("ann", "publish", *SPAWNS, autonomy_tier="assisted"), agent("judge")]
SCRIPT = crew(
    coordinator=[
        propose(task("a", budget="1", verifier={"kind": "peer", "agent": "judge"}), agents=TEAM),
        say("Over."),
    ],
    a=[call("create_subtasks", tasks=[task("x", None, budget="0.5")]), say("A")],
    x=[call("publish", line="once"), say("X")],
    review=verdict(True),
)


def progress_of(tx):
    """It differs after each commit that moves the goal on, and not after one that only repeats work."""
    return (
        tx.count(t.steps, t.steps.c.step_type != "error"),
        tx.count(t.messages),
        tx.count(t.holds, t.holds.c.estimate_step_id.is_(None)),
        tx.count(t.runs, t.runs.c.started_step_id.is_not(None)),
    )


def faulty_worker(fault):
    """Be a worker that meets the fault at each commit that none before it has met it at."""
    write, met = Database.try_write, Path("met.txt")

    def faulty(db, operation, prepared):
        def watched(tx):
            before, result = progress_of(tx), operation(tx)
            if is_new := (point := progress_of(tx)) != before and str(point) not in effects.lines(met):
                with met.open("a") as file:
                    file.write(f"{point}\n")
                if fault == "killed before":
                    os.kill(os.getpid(), signal.SIGKILL)
            return result, is_new

        result, is_new = write(db, watched, prepared)
        if is_new and fault == "killed after":
            os.kill(os.getpid(), signal.SIGKILL)
        if is_new:
            raise Unavailable("The connection broke after the commit.")
        return result

    Database.try_write = faulty
    command("worker", "--until-idle", "--app", effects.__file__)


@pytest.mark.parametrize(
    ("database_url", "fault"),
    [
        ("sqlite", "killed before"),
        ("postgres", "killed after"),
        ("sqlite", "unacknowledged"),
        ("postgres", "unacknowledged"),
    ],
    indirect=["database_url"],
)
def test_a_fault_at_every_commit_loses_nothing_and_repeats_nothing(fleet, db, owner, provider, fault):
    provider.script = SCRIPT
    spec = GoalSpec(title="Job", tools=["publish", *SPAWNS], budget=20, auto_approve=True)
    goal_id = db.write(goals.create, owner, spec, TOOLS).id

    while db.read(claiming.has_work, Scope(everything=True), []):
        (worker := fleet.fork(faulty_worker, fault)).join(PATIENCE)
        assert worker.exitcode in (0, -signal.SIGKILL)
        for run in rows(db, t.runs, t.runs.c.status == "running"):  # instead of waiting the lease out
            db.write(Tx.update, t.runs, run.id, lease_expires_at=0)
            db.write(recovery.expire, lease_of(run))
        assert findings(db) == []

    goal = db.read(goals.get, owner, goal_id)
    assert len(effects.lines("met.txt")) >= 20
    assert (goal.status, goal.summary, goal.verified) == ("completed", "Over.", True)
    assert [(each.key, each.attempts, each.result) for each in goal.tasks] == [("a", 1, "A"), ("x", 1, "X")]
    assert [each.kind for each in rows(db, t.approvals)] == ["plan", "tool"]
    assert effects.lines() == ([] if fault == "killed after" else ["once"])  # marked as started, so never started again
    assert db.read(Tx.scalar, sa.select(sa.func.count()).where(t.steps.c.turn.is_not(None))) == 7
    # Only a kill before its commit loses a reply, and each is lost once.
    asked = Counter((part(seen), seen.turn) for seen in provider.requests)
    assert list(asked.values()) == [2 if fault == "killed before" else 1] * 7
    assert provider.bill == booked(db) if fault == "unacknowledged" else provider.bill < booked(db)
