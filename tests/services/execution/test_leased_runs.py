"""Runs that check in or end in one commit."""

import pytest

from remit.domain.errors import LeaseLost
from remit.domain.specs import GoalSpec
from remit.domain.states import StepType
from remit.runtime.tools.team import propose_plan
from remit.services.core.leases import Scope
from remit.services.core.steps import new_step
from remit.services.execution import leased_runs, turns
from remit.services.operations import approvals, goals, runs
from remit.services.queue import claiming
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support.teams import PASSES, agent, plan, statuses, task


def claim(db):
    return db.write(claiming.claim, "worker", Scope(everything=True), [""], 100)


def test_tasks_that_end_together_each_meet_their_own_verifier_and_free_what_waited_for_all(db, owner):
    tasks = [
        task("a"),
        task("b"),
        task("c", verifier=PASSES),
        task("ab", after=["a", "b"]),
        task("ac", after=["a", "c"]),
    ]
    goal = db.write(goals.create, owner, GoalSpec(**plan(*tasks)))
    leases = claim(db)
    db.write(leased_runs.check_in_all, leases)
    assert list(statuses(db.read(goals.get, owner, goal.id)).values()) == ["in_progress"] * 3 + ["approved"] * 2

    assert db.write(leased_runs.finish_all, list(zip(leases, "ABC", strict=True))) == [True] * 3

    goal = db.read(goals.get, owner, goal.id)
    assert statuses(goal) == {"a": "done", "b": "done", "c": "awaiting_verification", "ab": "claimed", "ac": "approved"}
    assert [each.result for each in goal.tasks[:3]] == ["A", "B", "C"]
    assert "- a (a): A\n- b (b): B" in db.read(runs.page, owner).items[0].prompt


def test_a_run_with_unread_mail_goes_on_while_the_others_end(db, owner):
    goal = db.write(goals.create, owner, GoalSpec(**plan(task("a"), task("b"))))
    first, second = claim(db)
    db.write(runs.say, owner, first.run_id, "One more thing.")

    assert db.write(leased_runs.finish_all, [(first, "A"), (second, "B")]) == [False, True]
    assert statuses(db.read(goals.get, owner, goal.id)) == {"a": "claimed", "b": "done"}


def test_a_lost_lease_ends_nothing(db, owner):
    goal = db.write(goals.create, owner, GoalSpec(**plan(task("a"), task("b"))))
    first, second = claim(db)
    db.write(leased_runs.release, second)

    with pytest.raises(LeaseLost):
        db.write(leased_runs.finish_all, [(first, "A"), (second, "B")])
    assert set(statuses(db.read(goals.get, owner, goal.id)).values()) == {"claimed"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_coordinator_that_ends_as_a_task_fails_still_hears_of_it(db, owner, provider, folder, order):
    db.write(goals.create, owner, GoalSpec(title="Job", workdir=str(folder), tools=["shell"], auto_approve=True))
    [planner], call = claim(db), new_step(StepType.TOOL_CALL, tool_name="propose_plan")
    db.write(turns.commit, [turns.Write(planner, [call])])
    guarded = task("a", verifier=PASSES | {"protect": ["guarded"]}, max_attempts=1)
    proposal = propose_plan.parse({"agents": [agent("ann")], "tasks": [guarded]})
    db.write(leased_runs.operate, planner, propose_plan.operation, call, proposal)
    for approval in db.read(approvals.page, owner).items:
        db.write(approvals.approve, owner, approval.id)
    db.write(goals.say, owner, 1, "How is it going?")
    leases = claim(db)
    db.write(leased_runs.check_in_all, leases)
    db.write(Tx.update, t.tasks, 2, changes_json=[{"path": "guarded", "status": "added", "added": 0, "removed": 0}])

    db.write(leased_runs.finish_all, [(lease, "Fine.") for lease in leases[::order]])

    assert (len(leases), db.read(goals.get, owner, 1).status) == (2, "active")
    assert "Task a is failed" in db.read(runs.get, owner, claim(db)[0].run_id).prompt
