"""Each feature at ten times its usual size or more, and the command's start-up."""

import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

from benchmarks.kit import clean_home, empty_databases, instant_model, median_ms, report
from remit import Remit
from remit.domain.specs import AgentSpec, GoalSpec, RunSpec
from remit.services.core.leases import Scope
from remit.services.operations import agents, goals, runs, tasks
from remit.services.operations.users import first_user
from remit.services.queue import claiming
from remit.settings import Settings
from remit.store import tables as t
from remit.store.database import Database
from tests.support.command import REMIT


def command(*arguments):
    return lambda: subprocess.run([REMIT, *map(str, arguments)], check=True, capture_output=True)


def plan(task_list):
    return {"title": "Large", "budget": 1000, "agents": [{"name": "clerk", "max_steps": 5}], "tasks": task_list}


def task(number, **more):
    return {"key": f"t{number}", "title": f"Task {number}", "agent": "clerk", **more}


def deep_tree(depth):
    """Twenty leaves on every level."""
    below = []
    for level in range(depth):
        below = [task(level, tasks=below), *(task(f"{level}-{leaf}") for leaf in range(20))]
    return below


def carry_out(task_list):
    goal = Remit().delegate_sync(plan(task_list))
    assert goal.status == "completed", goal.reason


def large_plans(db, actor):
    wide = [task(n, after=[f"t{n // 10}"] if n >= 10 else []) for n in range(10_000)]
    Path("wide.yaml").write_text(yaml.safe_dump(plan(wide)))
    yield "10,000 tasks: create, ms", median_ms(lambda: db.write(goals.create, actor, GoalSpec(**plan(wide))))
    yield "10,000 tasks: read the goal, ms", median_ms(lambda: db.read(goals.get, actor, 1), 3)
    yield "10,000 tasks: list a page, ms", median_ms(lambda: db.read(tasks.page, actor, 1), 9)
    yield "10,000 tasks: remit goals show, ms", median_ms(command("goals", "show", 1))
    yield "10,000 tasks: cancel, ms", median_ms(lambda: db.write(goals.cancel, actor, 1))
    yield "10,000 tasks: remit delegate --detach, ms", median_ms(command("delegate", "-f", "wide.yaml", "--detach"))
    db.write(goals.cancel, actor, db.read(goals.page, actor).items[0].id)
    yield "10,000 tasks: run to the end, ms", median_ms(lambda: carry_out(wide))
    yield "1,000 tasks: run to the end, ms", median_ms(lambda: carry_out(wide[:1000]))
    yield "1,000 tasks, 49 deep: run to the end, ms", median_ms(lambda: carry_out(deep_tree(49)))
    chain = [task(n, after=[f"t{n - 1}"] if n else []) for n in range(500)]
    yield "500 tasks in a chain: run to the end, ms", median_ms(lambda: carry_out(chain))


def long_record(db, actor):
    agent = db.write(agents.define, actor, AgentSpec(name="veteran"))
    row = {"owner_user_id": actor.user_id, "config_hash": agent.config_hash, "evidence_ref": "benchmark"}
    row |= {"score_delta": 0.0, "running_sum": 0.0, "half_life_days": 30, "created_at": agent.created_at}
    db.write(lambda tx: tx.insert_many(t.reputation_evidence, [row] * 100_000))
    yield "100,000 evidence rows: list agents, ms", median_ms(lambda: db.read(agents.page, actor), 9)
    yield "100,000 evidence rows: show the agent, ms", median_ms(lambda: db.read(agents.get, actor, "veteran"), 9)


def queue_runs(db, actor, count):
    spec = RunSpec(prompt="Wait.", tools=[])
    for _ in range(count // 1000):
        db.write(lambda tx: [runs.start(tx, actor, spec) for _ in range(1000)])


def long_queue(db, actor):
    queue_runs(db, actor, 100_000)
    everything = Scope(everything=True)
    yield "100,000 queued: claim one, ms", median_ms(lambda: db.write(claiming.claim, "bench", everything, [""], 1), 9)
    yield "100,000 queued: remit runs list, ms", median_ms(command("runs", "list"), 5)
    yield "100,000 queued: remit run, ms", median_ms(command("run", "Hello"), 3)


def many_waiting(db, actor):
    """The model takes two leases to answer, so every lease must be renewed."""
    queue_runs(db, actor, 5000)
    with instant_model("--turns", "0", "--delay", "30"):
        began = time.perf_counter()
        worker = subprocess.Popen([REMIT, "worker", "--until-idle", "--concurrency", "5000"], stderr=subprocess.DEVNULL)
        usage = os.wait4(worker.pid, 0)[2]
    first_time = (t.runs.c.status == "succeeded", t.runs.c.fence <= 2, t.runs.c.step_count == 1)
    yield "5,000 waiting: peak memory, MB", usage.ru_maxrss // 1024
    yield "5,000 waiting: seconds, with a 30 s model", round(time.perf_counter() - began, 1)
    yield "5,000 waiting: leases lost", 5000 - db.read(lambda tx: tx.count(t.runs, *first_time))


def measure():
    with clean_home() as folder, empty_databases(folder) as database, instant_model("--turns", "0") as url:
        os.chdir(folder)
        yield "remit --help, ms", median_ms(command("--help"), 9)
        for kind in ("sqlite", "postgres"):
            for part in (many_waiting, large_plans, long_record, long_queue):
                if sys.argv[1:] and not {kind, part.__name__} <= set(sys.argv):
                    continue
                os.environ.update(REMIT_DATABASE_URL=database(kind), OPENAI_BASE_URL=url)
                with Database(Settings.load()) as db:
                    yield from ((f"{kind}, {name}", value) for name, value in part(db, first_user(db)))


if __name__ == "__main__":
    report(measure())
