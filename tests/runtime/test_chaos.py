"""Workers are killed, frozen and stopped at random, and PostgreSQL crashes, while the provider keeps its own bill.

For a long run: CHAOS_FAULTS=500 CHAOS_SEED=2 pytest tests/runtime/test_chaos.py -s --timeout 0
"""

import asyncio
import contextlib
import itertools
import os
import random
import signal
import threading
from collections import Counter, defaultdict

import pytest

from remit.services.operations import goals
from remit.services.operations.users import first_user
from remit.settings import Settings
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Tx
from tests.support import effects, postgres
from tests.support.books import booked, rows
from tests.support.editing import Story
from tests.support.fleet import Fleet
from tests.support.provider import Reply, say
from tests.support.waiting import wait_for

FAULTS, SEED = int(os.environ.get("CHAOS_FAULTS", 12)), int(os.environ.get("CHAOS_SEED", 1))
LEASE, WORKERS, TURNS = 2, 3, 5
TOOLS = (["append"], ["lookup", "append"], ["append", "lookup"], ["append", "append"])  # what each turn calls


class Model:
    """Every reply has a serial number, so the rows and the effects show which replies were used."""

    def __init__(self):
        self.seen, self.random = {}, random.Random(SEED)

    async def __call__(self, seen):
        self.seen[serial := str(len(self.seen))] = seen
        await asyncio.sleep(self.random.uniform(0, 0.05))
        if seen.turn == len(TOOLS):
            return say(serial)
        calls = [(name, {"line": f"{serial}.{n}"}) for n, name in enumerate(TOOLS[seen.turn])]
        return Reply(calls=calls, tokens=self.random.randint(20, 2000))


class Storm:
    def __init__(self, fleet, model, cluster):
        self.fleet, self.model, self.cluster = fleet, model, cluster
        self.random, self.names, self.thaws = random.Random(SEED), map("job{}".format, itertools.count()), []
        self.workers = [self.hire() for _ in range(WORKERS)]

    def hire(self):
        return self.fleet.worker("--concurrency", 4)

    def feed(self):
        first, second, third, alone = itertools.islice(self.names, 4)
        self.fleet.queue_goal([{"key": first, "budget": 2}, {"key": second}, {"key": third, "after": [first, second]}])
        self.fleet.queue(alone)

    def work_a_while(self):
        target = len(self.model.seen) + self.random.randint(4, 16)

        def fed_and_busy():
            if self.fleet.db.read(Tx.count, t.runs, t.runs.c.status == "pending") < 2:
                self.feed()
            return len(self.model.seen) >= target

        wait_for(fed_and_busy, "work to go on")

    def kill(self, slot):
        self.workers[slot].kill()
        self.workers[slot] = self.hire()

    def stop(self, slot):
        self.workers[slot].terminate()
        self.workers[slot] = self.hire()

    def freeze(self, slot):
        def send(number, worker=self.workers[slot]):
            if worker.is_alive():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker.pid, number)

        send(signal.SIGSTOP)
        self.thaws.append(threading.Timer(self.random.uniform(0.1, 2.5) * LEASE, send, [signal.SIGCONT]))
        self.thaws[-1].start()

    def crash_postgres(self, _):
        self.cluster.crash()
        self.cluster.start()
        self.fleet.db.engine.dispose()

    def rage(self):
        kinds = ["kill"] * 5 + ["freeze"] * 4 + ["stop"] * 2 + ["crash_postgres" if self.cluster else "kill"]
        faults = [kinds[n % len(kinds)] for n in range(FAULTS)]
        self.random.shuffle(faults)
        for fault in faults:
            self.work_a_while()
            getattr(self, fault)(self.random.randrange(WORKERS))
        for thaw in self.thaws:
            thaw.join()
        return Counter(faults)


def judge(db, model, provider):
    """Check the rows against what the provider and the tools saw, and return the figures."""
    titles = {task.id: task.title for task in rows(db, t.tasks)}
    asked, steps = defaultdict(list), defaultdict(list)
    for seen in model.seen.values():
        asked[seen.task or seen.prompt].append(seen)
    for step in sorted(rows(db, t.steps), key=lambda step: step.step_index):
        steps[step.run_id].append(step)
    done, figures, explained = Counter(effects.lines()), Counter(), set()
    assert max(done.values()) == 1, "a side effect happened twice"

    for run in rows(db, t.runs):
        mine, requests = steps[run.id], asked.pop(titles.get(run.task_id, run.prompt))
        assert run.status == "succeeded", run.error
        # No step is doubled, and none is lost: each history that the model was ever sent begins the final one.
        calls = {step.id: step for step in mine if step.step_type == "tool_call"}
        results = [step for step in mine if step.step_type == "tool_result"]
        assert [call.tool_name for call in calls.values()] == [name for names in TOOLS for name in names]
        assert [result.call_step_id for result in results] == list(calls)
        outputs = [result.tool_output for result in results]
        assert all(seen.results == outputs[: len(seen.results)] for seen in requests)

        for result in (result for result in results if result.tool_name == "append"):
            explained.add(line := calls[result.call_step_id].tool_input["line"])
            assert "unknown" in result.tool_output if result.is_error else line in done
            figures["unknown outcomes"] += result.is_error

        # A turn is asked for again only after a call that the books show as lost in flight.
        sent, lost, turn = Counter(seen.turn for seen in requests), 0, 0
        for step in (step for step in mine if step.metering):
            if step.is_error:
                lost += 1
                figures["calls lost in flight"] += 1
                figures["of those, corrected by late usage"] += step.metering == "measured"
                continue
            serial = step.content or step.tool_input["line"].partition(".")[0]
            assert step.cost_micros == model.seen[serial].cost
            assert sent[turn] <= 1 + lost
            figures["requests sent again"] += sent[turn] - 1
            lost, turn = 0, turn + 1
        assert turn == TURNS
        assert sum(seen.cost or 0 for seen in requests) <= run.cost_micros
        figures.update({"runs": 1, "steps": len(mine), "requests": len(requests)})

    assert not asked and done.keys() <= explained, "something was done for a run or a reply that isn't stored"
    assert {goal.status for goal in rows(db, t.goals)} == {"completed"}
    return {**figures, "side effects": len(done), "micros billed": provider.bill, "micros booked": booked(db)}


@pytest.fixture(params=["sqlite", "postgres"])
def own_cluster(request, monkeypatch):
    if request.param == "sqlite":
        yield None
        return
    if not postgres.programs():
        pytest.skip("PostgreSQL's server programs aren't installed")
    with postgres.Cluster() as cluster:
        monkeypatch.setenv("REMIT_DATABASE_URL", cluster.url())
        yield cluster


def test_faults_lose_nothing_and_repeat_nothing(own_cluster, provider, cli, tmp_path, monkeypatch):
    provider.script = model = Model()
    with Database(Settings.load()) as db, Fleet(db, first_user(db), tmp_path / "fleet.log") as fleet:
        monkeypatch.setenv("REMIT_LEASE_SECONDS", str(LEASE))  # for the workers alone
        faults = Storm(fleet, model, own_cluster).rage()
        fleet.wait_until_idle()

        figures = judge(db, model, provider)

    print(dict(faults), figures)
    assert figures["calls lost in flight"] + figures["unknown outcomes"], "no fault hit anything"
    assert cli.json("doctor")["ok"]


class Editors:
    """The model of many goals at once, each with a folder and a story of its own."""

    def __init__(self):
        self.seen, self.stories = [], {}

    def __call__(self, seen):
        self.seen.append(seen)
        return self.stories[seen.task.partition("-")[0]](seen)


class FileStorm(Storm):
    def feed(self):
        name = next(self.names)
        story = self.model.stories[name] = Story(self.fleet.log.with_name(name), self.random.random(), name)
        story.goal_id = self.fleet.db.write(goals.create, self.fleet.owner, story.spec).id


def test_faults_while_copying_merging_and_applying_lose_no_file(own_cluster, provider, cli, tmp_path, monkeypatch):
    provider.script = model = Editors()
    with Database(Settings.load()) as db, Fleet(db, owner := first_user(db), tmp_path / "fleet.log") as fleet:
        monkeypatch.setenv("REMIT_LEASE_SECONDS", str(LEASE))
        faults = FileStorm(fleet, model, own_cluster).rage()
        fleet.wait_until_idle()

        endings = Counter(story.judge(db.read(goals.get, owner, story.goal_id)) for story in model.stories.values())
        retaken = Counter(run.role for run in rows(db, t.runs) if run.fence > 2)

    print(dict(faults), dict(endings), dict(retaken))
    assert endings["applied"] and retaken, "no fault hit anything"
    assert cli.json("doctor")["ok"]
