"""Each page of the dashboard, from `remit serve`, at 100,000 runs and a million steps, and for a 10,000-task goal."""

from benchmarks import kit, seed
from benchmarks.server import cpu_seconds, serving
from remit.settings import Settings
from remit.store.database import Database
from tests.support.api import external, outside_goal

TIMES = 15
PAGES = (
    *("/", "/inbox", "/goals", "/goals/7", "/goals/7?stage=done", "/tasks/5000"),
    *("/runs", "/runs?status=failed", "/runs?agent=agent-3", "/runs?search=no such words"),
    *(f"/runs?cursor={seed.run_id(500)}", f"/runs/{seed.run_id(5000)}", f"/runs/{seed.run_id(5000)}/steps/4"),
    *("/agents", "/agents/agent-3", "/evals", "/settings"),
)
TOTALS = ("/insights", "/insights?since=all", "/insights/spend?low=1", "/goals/7/report")


def timed(process, client, path, times):
    client.get(path).raise_for_status()  # compiles its templates
    cpu = cpu_seconds(process)
    median = kit.median_ms(lambda: client.get(path).raise_for_status(), times)
    return {"p50_ms": median, "server_cpu_ms": round(1000 * (cpu_seconds(process) - cpu) / times, 1)}


def large_goal(client):
    def task(key, **more):
        return {"key": key, "title": f"Task {key}", **more}

    groups = (task(f"g{n}", tasks=[task(f"t{n}-{m}", agent="maker") for m in range(99)]) for n in range(100))
    return f"/goals/{outside_goal(client, *groups, agents=[external('maker')])[0]}"


def pages(process, client):
    for path in PAGES:
        yield path, timed(process, client, path, TIMES)
    for path in TOTALS:
        yield path, timed(process, client, path, 3)
    goal = large_goal(client)
    for name, path in {"a goal of 10,000 tasks": goal, "/ beside it": "/", "/goals beside it": "/goals"}.items():
        yield name, timed(process, client, path, TIMES)


def measure():
    results = {}
    with kit.clean_home() as folder, kit.empty_databases(folder) as new:
        for kind in ("sqlite", "postgres"):
            with Database(Settings.load(database_url=new(kind))) as db:
                seed.seed(db)
                with serving(folder, db) as served:
                    results |= {f"{kind} {name}": value for name, value in pages(*served)}
    return results


if __name__ == "__main__":
    kit.report(measure())
