"""Many real worker processes, cheaply: each is forked from one that has already imported Remit."""

import multiprocessing
import os
import sys

import pytest

from remit.domain.specs import GoalSpec, RunSpec
from remit.interfaces.python_agents import tools_of
from remit.services.operations import agents, goals, runs
from remit.store import tables as t
from tests.support import effects
from tests.support.books import rows
from tests.support.waiting import wait_for

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "remit.interfaces.cli.main",
        "remit.interfaces.cli.commands.worker",
        "remit.interfaces.sdk",
        "aiohttp.web",
        "psycopg",
        "pytest",
    ]
)
TOOLS = tools_of([effects.scribe])


def _child(environment, log, target, arguments):
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.stderr.fileno())
    target(*arguments)


def command(*arguments):
    """Be the `remit` command, in a process that `Fleet.fork` started."""
    from remit.interfaces.cli.main import main

    sys.argv = ["remit", *map(str, arguments)]
    main()


class Processes:
    """They all write to one `log`, and are killed on leaving."""

    def __init__(self, log):
        self.log, self.processes = log, []
        log.touch()

    def fork(self, target, *arguments):
        process = FORKS.Process(target=_child, args=(dict(os.environ), self.log, target, arguments))
        process.start()
        self.processes = [*(each for each in self.processes if each.is_alive()), process]
        return process

    def worker(self, *options):
        return self.fork(command, "worker", "--app", effects.__file__, *options)

    def ready_worker(self, *options):
        process = self.worker(*options)
        wait_for(lambda: f":{process.pid}:" in self.log.read_text(), "the worker to start")
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.join()
        _, crashed, how = self.log.read_text().partition("Traceback")
        assert not crashed, how[:5000]


class Fleet(Processes):
    """Processes, with work for `effects.scribe` to queue."""

    def __init__(self, db, owner, log):
        super().__init__(log)
        self.db, self.owner = db, owner
        db.write(agents.define, owner, effects.scribe.spec(), TOOLS)

    def queue(self, prompt="Go", **options):
        return self.db.write(runs.create, self.owner, RunSpec(prompt=prompt, agent="scribe", **options)).id

    def queue_goal(self, tasks, **options):
        tasks = [{"title": task["key"], "agent": "scribe", **task} for task in tasks]
        spec = GoalSpec(title="Work", agents=[effects.scribe.spec()], tasks=tasks, **options)
        return self.db.write(goals.create, self.owner, spec, TOOLS).id

    def run(self, run_id):
        return self.db.read(runs.get, self.owner, run_id)

    def ended(self, run_id):
        return wait_for(lambda: (run := self.run(run_id)).finished_at and run, "the run to end")

    def wait_until_idle(self):
        wait_for(lambda: not rows(self.db, t.runs, t.runs.c.status.in_(("pending", "running"))), "every run to stop")


@pytest.fixture
def fleet(db, owner, provider, tmp_path):
    with Fleet(db, owner, tmp_path / "fleet.log") as fleet:
        yield fleet
