"""Pruning drops old payloads, and nothing else."""

import pytest
import sqlalchemy as sa

from remit.domain import clock
from remit.insight import stats
from remit.services.operations import pruning
from remit.services.operations.users import first_user
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support import formats
from tests.support.books import findings, rows, spend, spender, steps
from tests.support.formats import contents, fill
from tests.support.provider import Reply, say
from tests.support.shell import sqlite_only


def prune(db, before=None):
    """Each batch's number of runs."""
    owner, batches = first_user(db), []
    while batch := db.write(pruning.prune, owner, before or clock.now(), batches[-1].last_run_id if batches else None):
        batches.append(batch)
    return [batch.runs for batch in batches]


def without_payloads(step):
    return step._asdict() | dict.fromkeys(("content", "tool_input", "tool_output", "extra"))


def has_payloads(db, run_id):
    return any(step.content or step.tool_input or step.tool_output for step in steps(db, run_id))


def test_figures_verdicts_and_waiting_work_outlive_a_prune(db, cli, provider):
    before, provider.script = fill(db), formats.script
    figures = db.read(stats.stats, first_user(db))
    words = [(run.prompt, run.final_answer) for run in rows(db, t.runs)]

    pruned = cli.json("prune", "--older-than", "1s")

    ended = rows(db, t.runs, t.runs.c.finished_at.is_not(None))
    assert pruned == {"runs": len(ended), "steps": sum(run.step_count for run in ended), "workspaces": 0}
    assert not any(has_payloads(db, run.id) for run in ended)
    assert {name for name, found in contents(db).items() if found != before[name]} == {"runs", "steps", "goal_facts"}
    assert not any(run.brief for run in ended) and rows(db, t.goal_facts) == []
    assert [(run.prompt, run.final_answer) for run in rows(db, t.runs)] == words
    assert (db.read(stats.stats, first_user(db)), findings(db)) == (figures, [])
    assert list(map(without_payloads, rows(db, t.steps))) == list(map(without_payloads, before["steps"]))

    [asked] = rows(db, t.approvals, t.approvals.c.status == "pending")
    cli("approvals", "approve", asked.id)
    assert cli.json("runs", "resume", asked.run_id)["final_answer"].strip() == str(len(formats.SECRET.encode()))


async def test_only_old_runs_that_nothing_needs_are_pruned_and_in_batches(remit, provider, db, monkeypatch):
    monkeypatch.setattr(pruning, "_STEPS_AT_ONCE", 5)
    provider.script = spend(1)
    old = [await remit.run(spender, "Go") for _ in range(3)]
    tasks = [{"key": key, "title": key, "agent": "spender", "budget": budget} for key, budget in (("a", 1), ("b", 0))]
    goal = await remit.delegate({"title": "Half done", "tasks": tasks}, agents=[spender])
    trial = await remit.run(spender, "Go")
    suite = db.write(Tx.insert, t.evals, owner_user_id=first_user(db).user_id, name="unscored")
    db.write(Tx.insert, t.eval_trials, eval_id=suite.id, run_id=trial.id, case_name="go", trial=1, expected={})
    moment = clock.now()
    await remit.run(spender, "Go")

    assert (prune(db, moment), prune(db, moment)) == ([2, 1], [])

    assert [task.status for task in goal.tasks] == ["done", "in_progress"]
    emptied = [run.id for run in rows(db, t.runs) if run.step_count and not has_payloads(db, run.id)]
    assert emptied == [run.id for run in old]


@sqlite_only
async def test_a_run_s_size_is_linear_in_its_steps_and_pruning_frees_it(remit, provider, db):
    def used():
        pages = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count"
        return db.read(Tx.scalar, sa.text(f"{pages}, pragma_page_size"))

    def script(seen):
        if len(seen.results) * 2 == int(seen.prompt):
            return say("Done.")
        return Reply(calls=[("echo", {"text": f"{seen.turn:04} {n}" * 300}) for n in range(10)])

    provider.script = script
    sizes = [used()]
    for count in (100, 1000):
        assert (await remit.run(spender, str(count), budget="none", max_steps=99)).step_count == count + 1
        sizes.append(used())
    small, large = sizes[1] - sizes[0], sizes[2] - sizes[1]

    prune(db)

    assert large < 12 * small
    assert used() - sizes[0] < (small + large) / 3


@pytest.mark.parametrize(("age", "remedy"), [("30", "Write days as 30d"), ("6M", "Write 180d or 360s")])
def test_an_age_that_could_be_misread_is_refused(cli, age, remedy):
    assert remedy in cli("prune", "--older-than", age, code=2).stderr
