"""Runs that check in or end in one commit."""

import pytest

from remit.domain.errors import LeaseLost
from remit.domain.specs import GoalSpec
from remit.services import goals, lifecycle, queue, runs
from tests.support.teams import PASSES, plan, statuses, task


def claim(db):
    return db.write(queue.claim, "worker", queue.Scope(everything=True), [""], 100)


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
    db.write(lifecycle.check_in_all, leases)
    assert list(statuses(db.read(goals.get, owner, goal.id)).values()) == ["in_progress"] * 3 + ["approved"] * 2

    assert db.write(lifecycle.finish_all, list(zip(leases, "ABC", strict=True))) == [True] * 3

    goal = db.read(goals.get, owner, goal.id)
    assert statuses(goal) == {"a": "done", "b": "done", "c": "awaiting_verification", "ab": "claimed", "ac": "approved"}
    assert [each.result for each in goal.tasks[:3]] == ["A", "B", "C"]
    assert "- a (a): A\n- b (b): B" in db.read(runs.page, owner).items[0].prompt


def test_a_run_with_unread_mail_goes_on_while_the_others_end(db, owner):
    goal = db.write(goals.create, owner, GoalSpec(**plan(task("a"), task("b"))))
    first, second = claim(db)
    db.write(runs.say, owner, first.run_id, "One more thing.")

    assert db.write(lifecycle.finish_all, [(first, "A"), (second, "B")]) == [False, True]
    assert statuses(db.read(goals.get, owner, goal.id)) == {"a": "claimed", "b": "done"}


def test_a_lost_lease_ends_nothing(db, owner):
    goal = db.write(goals.create, owner, GoalSpec(**plan(task("a"), task("b"))))
    first, second = claim(db)
    db.write(lifecycle.release, second)

    with pytest.raises(LeaseLost):
        db.write(lifecycle.finish_all, [(first, "A"), (second, "B")])
    assert set(statuses(db.read(goals.get, owner, goal.id)).values()) == {"claimed"}
