"""The command line and the API offer the same. A new command fails here until it has a route."""

import json

import pytest

from remit.interfaces.cli.main import build
from tests.support.api import V1, ok, outside_goal, post

# These act on the host's files or processes.
ON_THE_HOST = {"exec", "serve", "worker", "doctor", "backup", "restore", "prune", "db upgrade", "secrets rotate-key"}
# Otherwise `NOUN list` is GET /NOUN, `NOUN show` is GET /NOUN/ID, and `NOUN VERB` is /NOUN/ID/VERB.
IRREGULAR = {
    "run": "post /runs",
    "delegate": "post /goals",
    "stats": "get /stats",
    "goals share": "post /goals/{}/shares",
    "goals unshare": "delete /goals/{}/shares/{}",
    "agents add": "post /agents",
    "agents import": "post /agents/import",
    "agents edit": "patch /agents/{}",
    "secrets set": "post /secrets",
    "users add": "post /users",
    "users edit": "patch /users/{}",
    "users delete": "delete /users/{}",
    "keys create": "post /keys",
    "evals run": "post /evals",
    "evals import": "post /evals/import",
    "evals compare": "get /evals/{}/compare/{}",
    "evals save": "get /runs/{}/case",
}
pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def routes_by_command(api):
    paths = api.app.openapi()["paths"]
    offered = {
        f"{method} " + "/".join("{}" if part.startswith("{") else part for part in path.removeprefix(V1).split("/"))
        for path in paths
        for method in paths[path]
    }
    for noun, command in build().commands.items():
        for verb in getattr(command, "commands", [""]):
            if (name := f"{noun} {verb}".strip()) not in ON_THE_HOST:
                path = {"list": f"/{noun}", "show": f"/{noun}/{{}}"}.get(verb, f"/{noun}/{{}}/{verb}")
                wanted = [IRREGULAR[name]] if name in IRREGULAR else [f"get {path}", f"post {path}"]
                yield name, next((route for route in wanted if route in offered), None)


def test_every_command_has_a_route(api):
    assert [name for name, route in routes_by_command(api) if route is None] == []


def test_each_command_that_reads_prints_what_its_route_returns(api, capsys):
    boss, app = api.client(), build()
    goal, task = outside_goal(boss)
    maker = api.agent("maker")
    run = ok(post(maker, f"/tasks/{task}/claim"))["run_id"]
    ok(post(maker, f"/tasks/{task}/submit", attempt=1, result="Done.", usage={"model": "big", "cost": 0.25}))
    ok(post(boss, f"/tasks/{task}/verify", attempt=1, passed=True))
    unplanned = ok(boss.post(f"{V1}/goals?coordinate=false", json={"title": "G", "agents": [{"name": "a"}]}))["id"]
    ok(post(boss, f"/goals/{unplanned}/propose-plan", tasks=[{"key": "one", "title": "One"}]))
    ok(post(boss, "/secrets", name="HELD", value="the value"))
    recording = {"case": "one", "messages": [{"role": "user", "content": "Hello."}], "passed": True}
    evaluation = ok(post(boss, "/evals/import", recordings=[recording]))["id"]
    ids = {"runs": run, "goals": goal, "tasks": task, "agents": "maker", "approvals": 1, "evals": evaluation}

    # A report and a case are written to files, and only a fork has a source to be compared with.
    reading = {name: route[4:] for name, route in routes_by_command(api) if route.startswith("get ")}
    for name in reading.keys() - {"goals report", "evals save", "runs compare"}:
        arguments = [str(ids.get(name.split()[0]))] * reading[name].count("{}")
        app.main([*name.split(), *arguments, "--json"], standalone_mode=False)
        assert json.loads(capsys.readouterr().out) == ok(boss.get(V1 + reading[name].format(*arguments))), name
    assert len(reading) > 20
