"""Seeded fuzzing: a damaged plan is refused with a message, and any plan that is accepted comes to a true end."""

import random

import pytest
import yaml

from remit import documents
from remit.domain.errors import Invalid
from remit.domain.parsing import parse
from remit.domain.specs import GoalSpec
from remit.domain.states import Role, RunStatus
from remit.services.operations import goals, tasks
from remit.services.queue.runs import live_runs
from remit.services.queue.transitions import move_run
from remit.services.workflow import run_end
from remit.store import tables as t
from tests.support.teams import PASSES, agent, plan, task

NOISE = [
    *"\t\n-:[]{}&*!|>#'\"%?,\\é\x00\ufeff",
    "*a",
    "&a ",
    "<<: ",
    "---\n",
    "null",
    "9" * 30,
    "-1",
    "..",
    "goal",
    "/",
]
TEAM = [agent("ann"), agent("bob"), agent("judge")]


def test_a_damaged_goal_file_is_created_or_refused_with_a_message(db, owner):
    pick, created = random.Random(1), 0
    check = {**PASSES, "protect": ["tests/*.py"], "cwd": "src"}
    group = task("group", None, after=["a"], budget="1", tasks=[task("b", verifier={"kind": "peer", "agent": "bob"})])
    whole = plan(task("a", verifier=check, heartbeat={"interval_sec": 5}), group, agents=TEAM[:2], budget="2.50")
    for _ in range(800):
        text = yaml.safe_dump(whole, default_flow_style=pick.choice([None, False]))
        for _ in range(pick.randint(1, 3)):
            at = pick.randrange(len(text))
            text = text[:at] + pick.choice(NOISE) + text[at + pick.choice([0, 1, 5]) :]
        try:
            db.write(goals.create, owner, parse(GoalSpec, documents.parse_yaml(text, "goal.yaml")))
            created += 1
        except Invalid as error:
            assert len(error.message) < 5000

    assert 20 < created < 300


def random_tasks(pick, keys, depth=0):
    made = []
    for _ in range(pick.randint(1, 3) if depth else 5):
        after = pick.sample(keys, min(len(keys), pick.choice([0, 0, 1, 2])))
        below = random_tasks(pick, keys, depth + 1) if depth < 2 and pick.random() < 0.3 else []
        keys.append(f"t{len(keys)}")
        more = {"verifier": PASSES} if pick.random() < 0.4 else {}
        made.append(task(keys[-1], pick.choice(["ann", "bob", None]), after=after, tasks=below, max_attempts=2, **more))
    return made


def end_a_run(tx, pick):
    """Stand in for a worker. Returns False if no run is left."""
    if not (live := live_runs(tx)):
        return False
    run = move_run(tx, pick.choice(live), RunStatus.RUNNING)
    waited_for = t.task_deps.select().where(t.task_deps.c.task_id == run.task_id)
    assert all(tx.get(t.tasks, edge.after_id).status == "done" for edge in tx.all(waited_for))
    luck = pick.random()
    if luck < 0.08:
        run_end.cancel(tx, run, "Cancelled.") if run.role == Role.WORK else run_end.give_verdict(tx, run, False, "No.")
    elif run.role == Role.CHECK:
        run_end.give_verdict(tx, run, luck > 0.25, "Checked.")
    elif luck < 0.25:
        run_end.fail(tx, run, "Broke.", for_good=luck < 0.15)
    else:
        run_end.succeed(tx, [(run, "Done.")])
    return True


@pytest.mark.parametrize("seed", range(3))
def test_whatever_fails_a_goal_completes_or_is_stuck_in_a_way_that_its_owner_can_free(db, owner, seed):
    pick = random.Random(seed)
    for number in range(4):
        team = [{**each, "system_prompt": f"{each['name']} {number}"} for each in TEAM[:2]]
        work = [*random_tasks(pick, []), task("free")]
        goal = db.write(goals.create, owner, GoalSpec(**plan(*work, agents=team, max_parallel=pick.choice([1, 3, 50]))))
        while True:
            while db.write(end_a_run, pick):
                pass
            goal = db.read(goals.get, owner, goal.id)
            setbacks = [each for each in goal.tasks if each.status in ("failed", "cancelled") and not each.superseded]
            if not setbacks:
                break
            assert goal.status == "stuck"
            chosen = pick.choice(setbacks)
            db.write(
                tasks.retry if chosen.status == "failed" and pick.random() < 0.6 else tasks.cancel, owner, chosen.id
            )

        standing = {each.status for each in goal.tasks if not each.superseded}
        assert (goal.status, standing) in (("completed", {"done"}), ("stuck", set())) or "quarantined" in goal.reason
