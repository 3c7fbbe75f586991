"""What a private copy costs an attempt, beside `git worktree add`, in repositories of 15,000 and 100,000 files."""

import itertools
import subprocess
import sys
import time

from benchmarks.kit import clean_home, make_repository, median_ms, report
from remit import Agent, Remit
from remit.settings import Settings
from remit.testing import ScriptedModel, call
from remit.workspaces import diffs, merging, snapshots
from remit.workspaces.copies import Copy
from remit.workspaces.store import Store

SIZES = {15_000: 10_000, 100_000: 1_500}  # the bytes of each file
TIMES = 9
WHOLE_TASKS = {
    "with a file tool": ("write_file", None),
    "with a command": ("shell", None),
    "with a file tool and a check": ("write_file", {"cmd": "true"}),
}


class Goal:
    """Each attempt starts one merge behind the head, so its merge is a real three-way one."""

    def __init__(self, folder):
        self.store = Store(Settings.load(), "user", folder)
        self.numbers = itertools.count()

    def start(self):
        self.manifest, self.base = snapshots.first(self.store)
        self.head = self.behind = self.base

    def take(self):
        return Copy.take(self.store, self.manifest, self.behind, f"task {next(self.numbers)}", base=self.base)

    def attempt(self, *, ran_command):
        copy, number = self.take(), next(self.numbers)
        path = f"package{number // 500}/part{number // 20}/module{number}.py"
        with (copy.path / path).open("a") as file:
            file.write("# edited\n")
        tree = copy.snapshot(None if ran_command else [path])
        merged = merging.merge(self.store, self.behind, self.head, tree)
        assert [change["path"] for change in diffs.changes(self.store, self.head, merged.tree)] == [path]
        self.behind, self.head = self.head, merged.tree
        copy.release(keep_scratch=True, scanned=True)


def chain_seconds(folder, length, tool, verifier):
    """A whole goal, through the Python API, whose tasks each wait for the last and write one file."""
    names = (f"package0/note{number}.txt" for number in itertools.count())

    def reply(request):
        if request.results:
            return "Done."
        return (
            call(tool, command=f"echo x > {next(names)}")
            if tool == "shell"
            else call(tool, path=next(names), content="x")
        )

    keys = [f"task{number}" for number in range(length)]
    tasks = [{"key": key, "title": key, "after": keys[:n][-1:], "verifier": verifier} for n, key in enumerate(keys)]
    agent = Agent("writer", ScriptedModel(reply), tools=[tool], autonomy_tier="autonomous")
    began = time.perf_counter()
    goal = Remit().delegate_sync({"title": "Chain", "tasks": tasks, "apply": False}, agents=[agent], workdir=folder)
    assert (goal.status, len(goal.changes)) == ("completed", length), goal.reason
    return time.perf_counter() - began


def git(folder, *words):
    subprocess.run(
        ["git", "-c", "user.name=x", "-c", "user.email=x@x", "-c", "gc.auto=0", *words], cwd=folder, check=True
    )


def measure(scratch, files):
    (folder := scratch / "project").mkdir()
    make_repository(folder, files, SIZES.get(files, 10_000))
    git(folder, "commit", "-qm", "Start")
    trees = (scratch / f"worktree{number}" for number in itertools.count())
    worktree = median_ms(lambda: git(folder, "worktree", "add", "-q", "--detach", next(trees)), 3)
    yield "git worktree add", f"{worktree} ms"

    def timed(work, times=TIMES):
        ms = median_ms(work, times)
        return f"{ms} ms, {ms / worktree:.2f} of git worktree add"

    goal, copies = Goal(folder), []
    yield "first snapshot", timed(goal.start, 1)
    yield "the next goal's snapshot", timed(goal.start, 3)
    yield "a new copy", timed(lambda: copies.append(goal.take()), 3)
    copies[0].release(keep_scratch=False)
    yield "an attempt with one edit", timed(lambda: goal.attempt(ran_command=False))
    yield "an attempt that ran a command", timed(lambda: goal.attempt(ran_command=True))
    for name, work in WHOLE_TASKS.items():
        _, short, long = (chain_seconds(folder, length, *work) for length in (2, 2, 12))  # the first fills the pool
        ms = round((long - short) * 100)
        yield f"each further task of a goal, {name}", f"{ms} ms, {ms / worktree:.2f} of git worktree add"
    (folder / "build").mkdir()
    goal.start()
    yield "the same, beside an ignored build folder", timed(lambda: goal.attempt(ran_command=True))

    def after_a_build():
        (folder / "build/program").touch()
        goal.attempt(ran_command=True)

    yield "the same, when the user has just built there", timed(after_a_build)


for size in map(int, sys.argv[1:] or SIZES):
    with clean_home() as home:
        report((f"{size:,} files, {name}", value) for name, value in measure(home, size))
