"""Real processes that are killed, frozen, interrupted and told to stop."""

import os
import signal

import pytest

from remit.services.operations import approvals, runs
from remit.store import tables as t
from tests.support import effects
from tests.support.books import Gate, findings, rows
from tests.support.provider import Refuse, Reply, call, say, turns
from tests.support.waiting import wait_for

LEASE = 1.5


@pytest.fixture(autouse=True)
def short_leases(monkeypatch, db):
    """For the processes that a test starts. Its own database is open already."""
    monkeypatch.setenv("REMIT_LEASE_SECONDS", str(LEASE))


def two_appends():
    return turns(call("append", line="a"), call("append", line="b"), say("Done."))


def test_a_kill_in_the_second_of_three_calls_repeats_none_and_answers_all(fleet, provider, db):
    three = [("append", {"line": "a"}), ("append", {"line": "b", "wait_for": "never"}), ("append", {"line": "c"})]
    provider.script = turns(Reply(calls=three), say("Done."))
    run_id, doomed = fleet.queue(), fleet.worker()
    wait_for(lambda: "b" in effects.lines())

    doomed.kill()
    fleet.worker()

    assert fleet.ended(run_id).status == "succeeded"
    first, second, third = provider.requests[-1].results
    assert (first, "outcome is unknown" in second, third) == ("added a", True, "added c")
    assert (effects.lines(), len(provider.requests), findings(db)) == (["a", "b", "c"], 2, [])


def test_an_idempotent_call_runs_again_with_the_same_key_and_the_one_before_keeps_its_result(fleet, provider, folder):
    both = [("append", {"line": "a"}), ("lookup", {"line": "b", "wait_for": "go"})]
    provider.script = turns(Reply(calls=both), say("Done."))
    run_id, doomed = fleet.queue(), fleet.worker()
    [key] = wait_for(lambda: effects.lines("lookups.txt"))

    doomed.kill()
    doomed.join()
    (folder / "go").touch()
    fleet.worker()

    fleet.ended(run_id)
    assert provider.requests[-1].results == ["added a", "found b"]
    assert (effects.lines("lookups.txt"), effects.lines()) == ([key, key], ["a"])


def test_a_dead_worker_s_holds_are_booked_and_the_work_behind_them_goes_on(fleet, provider, db):
    provider.script = gate = Gate(turns(say("Done.")))
    fleet.queue_goal([{"key": f"t{n}"} for n in range(10)], budget=25)
    doomed = fleet.worker()
    wait_for(lambda: gate.waiting == 10)
    held = sum(hold.micros for hold in rows(db, t.holds))
    assert {seen.max_output for seen in provider.requests} == {8192}

    doomed.kill()
    doomed.join()
    gate.open()
    survivor = fleet.worker("--until-idle")  # it waits out the dead worker's leases
    survivor.join(90)

    [goal] = rows(db, t.goals)
    assert (survivor.exitcode, goal.status, findings(db)) == (0, "completed", [])
    assert sum(step.cost_micros for step in rows(db, t.steps, t.steps.c.metering == "estimated")) == held
    assert {task.attempts for task in rows(db, t.tasks)} == {1}
    for lost, again in zip(
        *(sorted(half, key=lambda s: s.task) for half in (provider.requests[:10], provider.requests[10:])), strict=True
    ):
        assert lost.body == again.body


@pytest.mark.parametrize(
    "tool", [call("append", line="hog", wait_for="go"), call("hog", wait_for="go")], ids=["thread", "loop"]
)
def test_a_tool_that_blocks_for_three_leases_runs_once(fleet, provider, db, folder, tool):
    provider.script = turns(tool, say("Done."))
    run_id = fleet.queue()
    fleet.worker()
    wait_for(effects.lines)
    fleet.ready_worker()

    [before] = rows(db, t.runs)
    wait_for(lambda: rows(db, t.runs)[0].lease_expires_at > before.lease_expires_at + 3 * LEASE)
    (folder / "go").touch()

    fleet.ended(run_id)
    assert (effects.lines(), provider.requests[-1].results) == (["hog"], ["added hog"])


def test_a_write_and_a_gated_call_in_one_turn_survive_a_restart(fleet, provider, db, owner):
    provider.script = turns(Reply(calls=[("append", {"line": "a"}), ("publish", {"line": "b"})]), say("Done."))
    run_id, doomed = fleet.queue(), fleet.worker()
    [asked] = wait_for(lambda: rows(db, t.approvals))
    assert (rows(db, t.runs)[0].worker, effects.lines()) == (None, ["a"])

    doomed.kill()
    db.write(approvals.approve, owner, asked.id)
    fleet.worker()

    assert fleet.ended(run_id).status == "succeeded"
    assert (effects.lines(), [seen.turn for seen in provider.requests]) == (["a", "b"], [0, 1])


@pytest.mark.parametrize("meanwhile", ["cancelled", "succeeded"])
def test_a_frozen_worker_wakes_to_find_its_run_gone_and_writes_nothing(fleet, provider, db, owner, meanwhile):
    gate = Gate(lambda seen: call("append", line="stale"))
    provider.script = lambda seen: gate(seen) if len(provider.requests) == 1 else say("Fresh.")
    run_id, sleeper = fleet.queue(), fleet.worker()
    wait_for(lambda: gate.waiting)
    with db.writing():  # so that it isn't frozen with SQLite's lock in hand
        os.kill(sleeper.pid, signal.SIGSTOP)
    gate.open()
    db.write(runs.cancel, owner, run_id) if meanwhile == "cancelled" else fleet.worker()
    before = fleet.ended(run_id)

    os.kill(sleeper.pid, signal.SIGCONT)
    sleeper.terminate()
    sleeper.join(90)

    after = fleet.run(run_id)
    assert (after.status, after.final_answer) == (meanwhile, before.final_answer)
    assert ([step.id for step in after.steps], effects.lines()) == ([step.id for step in before.steps], [])
    assert (provider.bill <= after.cost_micros, findings(db)) == (True, [])


def test_a_stopping_worker_keeps_the_reply_in_flight_and_hands_the_run_back(fleet, provider, db):
    provider.script = gate = Gate(two_appends())
    run_id, worker = fleet.queue(), fleet.worker()
    wait_for(lambda: gate.waiting)

    worker.terminate()
    wait_for(lambda: "is stopping" in fleet.log.read_text())
    gate.open()
    worker.join(90)

    run = fleet.run(run_id)
    assert (worker.exitcode, run.status, run.model_calls, run.cost_micros) == (0, "pending", 1, provider.bill)
    fleet.worker()
    assert fleet.ended(run_id).cost_micros == provider.bill
    assert (effects.lines(), len(provider.requests), findings(db)) == (["a", "b"], 3, [])


def test_a_second_signal_abandons_the_call_at_its_hold(fleet, provider, db):
    provider.script = gate = Gate(two_appends())
    run_id, worker = fleet.queue(), fleet.worker()
    wait_for(lambda: gate.waiting)

    worker.terminate()
    wait_for(lambda: "is stopping" in fleet.log.read_text())
    worker.terminate()
    worker.join(90)

    run = fleet.run(run_id)
    assert (run.status, [step.metering for step in run.steps], findings(db)) == ("pending", ["estimated"], [])


def test_a_stopping_worker_starts_no_call_that_was_waiting_for_money_or_a_retry(fleet, provider, db):
    gate = Gate(turns(say("Done.")))
    provider.script = lambda seen: gate(seen) if seen.task else Refuse(503, headers={"Retry-After": "600"})
    fleet.queue_goal([{"key": "a"}, {"key": "b"}], budget="0.10")
    run_id, worker = fleet.queue(), fleet.worker()
    wait_for(lambda: gate.waiting and fleet.run(run_id).steps)

    worker.terminate()
    wait_for(lambda: len(rows(db, t.runs, t.runs.c.status == "pending")) == 2)
    gate.open()
    worker.join(90)

    assert (len(provider.requests), rows(db, t.steps, t.steps.c.metering == "estimated")) == (2, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_resume_goes_on_after_the_foreground_is_stopped(cli, provider, db, number):
    script = turns(call("calculate", expression="1+1"), call("calculate", expression="2+2"), say("Six."))
    provider.script = gate = Gate(script, lambda seen: seen.turn == 1)
    foreground = cli.start("run", "Add")
    wait_for(lambda: gate.waiting)

    foreground.send_signal(number)
    if number == signal.SIGKILL:
        foreground.wait()
    gate.open()
    code, [run] = foreground.wait(), rows(db, t.runs)
    if number == signal.SIGINT:
        assert (code, f"remit runs resume {run.id}" in foreground.log.read_text()) == (130, True)

    assert cli.json("runs", "resume", run.id)["final_answer"] == "Six."
    assert [seen.turn for seen in provider.requests] == ([0, 1, 2] if number == signal.SIGINT else [0, 1, 1, 2])


def test_detach_only_queues_and_a_worker_exits_when_it_is_done(cli, provider, db):
    assert (cli.json("run", "Hello", "--detach")["status"], provider.requests) == ("pending", [])

    cli("worker", "--until-idle")

    assert [run.final_answer for run in rows(db, t.runs)] == ["Done."]
