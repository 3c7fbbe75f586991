"""Statistics, search and explanations at 100,000 runs and a million steps, and evals of 10,000 cases."""

import contextlib
import json
import os
import random
from functools import partial
from typing import get_args

from benchmarks.kit import clean_home, empty_databases, instant_model, median_ms, report
from benchmarks.scale import command
from benchmarks.seed import TOOLS, run_id, seed
from remit.insight import stats
from remit.insight.views import By
from remit.settings import Settings
from remit.store.database import Database
from tests.support.server import Server

CASES = 10_000
READS = (
    *(f"stats?by={by}" for by in get_args(By)),
    "stats?since=1d",
    "steps",
    "steps?tool=never_called",
    "steps?input=limit=3",
    "steps?tool=shell&input=path=src/file-7919.py",
    "steps?input=path=src/file-7919.py",
    f"runs/{run_id(501)}/why",
    f"runs/{run_id(501)}/export",
)


def write_recordings(path, count, seed):
    """Conversations of three tool calls, about 2 KB each."""
    chance = random.Random(seed)
    with path.open("w") as file:
        for number in range(count):
            messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Do job {number}."}]
            for name in chance.choices(TOOLS, k=3):
                function = {"name": name, "arguments": json.dumps({"path": f"file-{chance.randrange(count)}"})}
                messages.append({"role": "assistant", "tool_calls": [{"id": "c", "function": function}]})
                messages.append({"role": "tool", "tool_call_id": "c", "content": chance.randbytes(200).hex()})
            messages.append({"role": "assistant", "content": "It is done."})
            verdict = {"passed": chance.random() < 0.7, "expect_tools": TOOLS[:2]}
            print(json.dumps({"case": f"case-{number}", "messages": messages, **verdict}), file=file)
    return path


def reads(db, owner):
    yield "stats in Python, ms", median_ms(partial(db.read, stats.stats, owner), 5)
    yield "remit stats, ms", median_ms(command("stats"), 3)
    with contextlib.closing(Server(db, owner, worker=False)) as server:
        client = server.client()
        for path in READS:
            yield f"GET {path}, ms", median_ms(lambda path=path: client.get(f"/api/v1/{path}").raise_for_status(), 5)


def evals(folder):
    for count in (CASES // 10, CASES):
        recordings = write_recordings(folder / "recordings.jsonl", count, seed=count)
        yield f"remit evals import, {count:,} cases, ms", median_ms(command("evals", "import", recordings))
    command("evals", "import", write_recordings(folder / "recordings.jsonl", CASES, seed=0))()
    yield f"remit evals compare, {CASES:,} cases, ms", median_ms(command("evals", "compare", 2, 3))
    with instant_model("--turns", "0"):
        for count in (CASES // 10, CASES):
            (suite := folder / "suite.csv").write_text("prompt\n" + "".join(f"Do job {n}.\n" for n in range(count)))
            run = command("evals", "run", suite, "--budget", "none", "--min-pass-rate", 1)
            yield f"remit evals run, {count:,} cases, ms", median_ms(run)


def measure():
    with clean_home() as folder, empty_databases(folder) as new:
        for kind in ("sqlite", "postgres"):
            os.environ["REMIT_DATABASE_URL"] = new(kind)
            with Database(Settings.load()) as db:
                for results in (reads(db, seed(db)), evals(folder)):
                    yield from ((f"{kind}: {name}", value) for name, value in results)


if __name__ == "__main__":
    report(measure())
