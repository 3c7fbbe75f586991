"""What a turn costs one PostgreSQL server, which is what limits a fleet of workers. Linux only."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.kit import clean_home, empty_databases, instant_model, report
from benchmarks.runtime import GOAL, REMIT, run

TURNS = 10
# (name, workers, peer, runs on each, further options)
LOADS = (
    ("1 worker", 1, REMIT, 2000, ""),
    ("2 workers", 2, REMIT, 1000, ""),
    ("4 workers", 4, REMIT, 500, ""),
    ("1 worker, as tasks of a goal", 1, GOAL, 2000, ""),
    ("4 workers, one run at a time each", 4, REMIT, 100, "--sequential"),
)


def server_cpu(pid):
    """Seconds used by the server and its children, living or ended."""
    family = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    fields = (Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split() for each in family)
    return sum(int(ticks) for each in fields for ticks in each[11:15]) / os.sysconf("SC_CLK_TCK")


def under_load(url, models, workers, peer, runs, options):
    run(peer, "--runs 1 --turns 1", url)  # makes the tables
    with psycopg.connect(url, autocommit=True) as connection:
        folder = connection.execute("SHOW data_directory").fetchone()[0]
        pid = Path(folder, "postmaster.pid").read_text().split()[0]

        def readings():
            query = "SELECT pg_current_wal_lsn() - '0/0', txid_current()"
            return server_cpu(pid), *map(float, connection.execute(query).fetchone())

        before = readings()
        with ThreadPoolExecutor(workers) as pool:
            found = list(
                pool.map(partial(run, peer, f"--runs {runs} --turns {TURNS} {options}", url), models[:workers])
            )
        cpu, wal, commits = (late - early for early, late in zip(before, readings(), strict=True))
    turns = workers * runs * TURNS
    return {
        "turns/s": round(turns / max(each["wall_s"] for each in found)),
        "server CPU ms/turn": round(1000 * cpu / turns, 3),
        "worker CPU ms/turn": max(each["cpu_ms_per_turn"] for each in found),
        "commits/turn": round(commits / turns, 3),
        "WAL bytes/turn": round(wal / turns),
        "stored bytes/turn": round(found[-1]["db_bytes"] / turns),
    }


def measure():
    with clean_home() as folder, empty_databases(folder) as database, ExitStack() as stack:
        models = [stack.enter_context(instant_model()) for _ in range(4)]  # each worker checks its own count
        for name, *load in LOADS:
            yield name, under_load(database("postgres"), models, *load)


if __name__ == "__main__":
    report(measure())
