"""Remit beside its durable peers, on the same work, model server and databases. Each figure is a median."""

import json
import os
import statistics
import subprocess
import sys

from benchmarks.kit import PEERS, clean_home, empty_databases, instant_model, peer_python, report

FLEET = "--runs 200 --turns 10 --output-bytes 200"
LONG = "--runs 1 --turns 200 --output-bytes 2048"
ONE = "--runs 200 --turns 1 --sequential"
REMIT, GOAL = "remit", "remit --variant goal"
# Each peer's fastest settings that still commit every step.
LANGGRAPH, LANGGRAPH_AIOHTTP = "langgraph --variant delta", "langgraph --variant delta --aiohttp"
OTHERS = ("dbos --variant wal --aiohttp", "openai_agents --aiohttp", "agno --aiohttp")

# (name, options, database, figures, peers that run three times, peers that run once)
WORK = (
    ("fleet", FLEET, "sqlite", ["turns_per_s"], (REMIT, GOAL, LANGGRAPH_AIOHTTP), OTHERS),
    ("fleet", FLEET, "postgres", ["turns_per_s"], (REMIT, GOAL, LANGGRAPH_AIOHTTP), OTHERS[:1]),
    ("long", LONG, "sqlite", ["wall_s", "db_bytes"], (REMIT, LANGGRAPH), ()),
    ("one turn", ONE, "sqlite", ["p50_run_ms"], (REMIT, LANGGRAPH, LANGGRAPH_AIOHTTP), ()),
)


def install_peers():
    return peer_python(".venv-peers", "requirements.txt")


def run(peer, options, url, model=None):
    name, *variant = peer.split()
    python = sys.executable if name == "remit" else install_peers()
    where = ["--db", url, "--base-url", model or os.environ["OPENAI_BASE_URL"]]
    command = [python, PEERS / f"peer_{name}.py", *variant, *options.split(), *where]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
    assert result["complete"], result
    return result


def measure():
    install_peers()
    figures = {}
    with clean_home() as folder, empty_databases(folder) as database, instant_model():
        for work, options, kind, names, thrice, once in WORK:
            results = {}
            for peer in (*thrice * 3, *once):  # in turns, so that drift reaches all alike
                results.setdefault(peer, []).append(run(peer, options, database(kind)))
            for peer, found in results.items():
                for name in names:
                    figures[f"{work}, {kind}, {peer}, {name}"] = statistics.median(each[name] for each in found)
        # 2,000 turns outgrow this model's real window, and a shortened history would never reach the count.
        (folder / "home").mkdir(exist_ok=True)
        (folder / "home/config.toml").write_text('[models."openai-chat:gpt-4o-mini"]\ncontext_window = 2000000\n')
        for turns in (500, 1000, 2000):
            found = run(REMIT, f"--runs 1 --turns {turns} --output-bytes 2048", database("sqlite"))
            figures |= {f"{turns} turns, sqlite, remit, {name}": found[name] for name in ("wall_s", "db_bytes")}
    return figures


if __name__ == "__main__":
    report(measure())
