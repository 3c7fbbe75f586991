"""`remit serve`, as a process with its defaults: claims, dispatch, idle cost, and reads of a large database."""

import asyncio
import contextlib
import itertools
import os
import re
import statistics
import subprocess
import time
from datetime import datetime
from functools import partial
from pathlib import Path

import httpx2

from benchmarks import kit, seed
from remit.services.operations import api_keys, users
from remit.settings import Settings
from remit.store.database import Database
from tests.support.api import V1, external, get, ok, outside_goal, post, use
from tests.support.command import REMIT
from tests.support.waiting import wait_for

CONNECTIONS, CLAIMS, CALLS, CHAIN, IDLE_SECONDS = 16, 2000, 101, 40, 5
READS = (
    "/runs",
    "/runs?status=failed",
    "/runs?status=waiting",
    "/runs?agent=agent-3",
    "/runs?goal=7",
    "/runs?search=no such words",
    f"/runs?cursor={seed.run_id(500)}",
    f"/runs/{seed.run_id(5000)}",
    f"/runs/{seed.run_id(5000)}/steps",
    "/goals",
    "/goals/7",
    "/goals/7/messages",
    "/tasks",
    "/tasks?goal=7",
    "/tasks?status=failed",
    "/tasks/ready",
    "/tasks/5000",
    "/agents",
    "/agents/agent-3",
    "/approvals?status=all",
    "/secrets",
    "/users",
    "/keys",
)


@contextlib.contextmanager
def serving(folder, db):
    """The server's process, and a client with its owner's key."""
    log = folder / "serve.log"
    with log.open("w") as file:
        env = {**os.environ, "REMIT_DATABASE_URL": db.settings.url}
        process = subprocess.Popen([REMIT, "serve", "--port", "0"], env=env, stdout=file, stderr=file)
    try:
        url = wait_for(lambda: re.search(r"serving at (http://[\d.:]+)", log.read_text()))[1]
        headers = {"Authorization": f"Bearer {db.write(api_keys.create, users.first_user(db)).key}"}
        with httpx2.Client(base_url=url, headers=headers, timeout=90) as client:
            yield process, client
    finally:
        process.kill()
        process.wait()


def cpu_seconds(process):
    """Of its present threads, to the nanosecond."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def idle(process, client):
    get(client, "/runs")
    time.sleep(1)
    before = cpu_seconds(process)
    time.sleep(IDLE_SECONDS)
    yield "idle_cpu_percent", round(100 * (cpu_seconds(process) - before) / IDLE_SECONDS, 2)
    resident = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    yield "idle_memory_mb", round(int(resident) / 1024)


async def claim_all(url, key, task_ids):
    """On bare sockets, since the load comes from the same two cores."""

    async def connection():
        reader, writer = await asyncio.open_connection(url.host, url.port)
        for task_id in task_ids:
            head = f"POST {V1}/tasks/{task_id}/claim HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n\r\n"
            writer.write(head.encode())
            answer = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", answer)[1]))
            assert answer.startswith(b"HTTP/1.1 200"), body
        writer.close()

    await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))


def claims(process, client):
    tasks = ({"key": f"t{n}", "title": f"Task {n}", "agent": "maker"} for n in range(CLAIMS))
    _, *task_ids = outside_goal(client, *tasks, agents=[external("maker")])
    key = ok(post(client, "/keys", agent="maker"))["key"]
    began, cpu = time.perf_counter(), cpu_seconds(process)
    asyncio.run(claim_all(client.base_url, key, iter(task_ids)))
    yield f"claims_per_s_on_{CONNECTIONS}_connections", round(CLAIMS / (time.perf_counter() - began))
    yield "server_cpu_ms_per_claim", round(1000 * (cpu_seconds(process) - cpu) / CLAIMS, 2)


def agent_calls(process, client):
    """One agent, one call at a time, through each interface."""
    tasks = ({"key": f"t{n}", "title": f"Task {n}", "agent": "maker"} for n in range(2 * CALLS))
    _, *task_ids = outside_goal(client, *tasks, agents=[external("maker")])
    headers = {"Authorization": f"Bearer {ok(post(client, '/keys', agent='maker'))['key']}"}
    with httpx2.Client(base_url=client.base_url, headers=headers, timeout=90) as maker:
        interfaces = {
            "HTTP": lambda verb, task, **body: ok(post(maker, f"/tasks/{task}/{verb}", **body)),
            "MCP": lambda verb, task, **body: use(maker, f"{verb}_task", task_id=task, **body),
        }
        for index, (name, call) in enumerate(interfaces.items()):
            for verb, body in (("claim", {}), ("submit", {"attempt": 1, "result": "Done."})):
                calls, cpu = (partial(call, verb, task, **body) for task in task_ids[index::2]), cpu_seconds(process)
                yield f"{name} {verb} p50_ms", statistics.median(map(kit.median_ms, calls))
                yield f"{name} {verb} server_cpu_ms", round(1000 * (cpu_seconds(process) - cpu) / CALLS, 2)


def dispatch(process, client):
    """In a chain of tasks: from the transaction that ends one to the first model call of the next."""
    chain = [{"key": f"t{n}", "title": "turns=0", "after": [f"t{n - 1}"] if n else []} for n in range(CHAIN)]
    goal = ok(post(client, "/goals", title="Chain", agents=[{"name": "link"}], tasks=chain))["id"]
    client.get(f"{V1}/goals/{goal}/events")  # it returns when the goal has ended
    tasks = [get(client, f"/tasks/{task['id']}") for task in get(client, f"/goals/{goal}")["tasks"]]
    waits = []
    for before, task in itertools.pairwise(tasks):
        started = get(client, f"/runs/{task['runs'][0]['id']}")["steps"][0]["started_at"]
        waits.append((datetime.fromisoformat(started) - datetime.fromisoformat(before["completed_at"])).total_seconds())
    yield "ready_to_first_model_call_p50_ms", round(1000 * statistics.median(waits), 1)


def large_plan(client):
    tasks = [{"key": f"t{n}", "title": f"Task {n}", "after": [f"t{n // 2}"] if n else []} for n in range(10_000)]
    plan = {"title": "Large", "agents": [external("maker")], "tasks": tasks}
    yield "POST /goals of 10,000 tasks ms", kit.median_ms(lambda: post(client, "/goals", **plan).raise_for_status())
    yield "MCP create_goal of 10,000 tasks ms", kit.median_ms(lambda: use(client, "create_goal", **plan))


def reads(client):
    for path in READS:
        yield f"GET {path} p50_ms", kit.median_ms(lambda path=path: client.get(V1 + path).raise_for_status(), 7)
    yield "GET /metrics p50_ms", kit.median_ms(lambda: client.get("/metrics").raise_for_status(), 7)
    yield "MCP list_tasks p50_ms", kit.median_ms(lambda: use(client, "list_tasks"), 7)


def measure():
    results = {}
    with kit.clean_home() as folder, kit.empty_databases(folder) as new, kit.instant_model():
        for kind in ("sqlite", "postgres"):
            with Database(Settings.load(database_url=new(kind))) as db, serving(folder, db) as served:
                found = itertools.chain(
                    idle(*served), dispatch(*served), agent_calls(*served), claims(*served), large_plan(served[1])
                )
                results |= {f"{kind} {name}": value for name, value in found}
            with Database(Settings.load(database_url=new(kind))) as db:
                seed.seed(db)
                with serving(folder, db) as (_, client):
                    results |= {f"{kind} at 100,000 runs: {name}": value for name, value in reads(client)}
    return results


if __name__ == "__main__":
    kit.report(measure())
