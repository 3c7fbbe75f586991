import contextlib

import pytest

from tests.support.api import ok, outside_goal, post
from tests.support.provider import call, say
from tests.support.server import Server
from tests.support.waiting import wait_for

CASES = [{"prompt": "1+1", "expect_answer": "2"}, {"prompt": "2+2", "files": {"a": "4"}, "verify": "grep -qf a"}]


def adding(seen):
    return say(seen.results[0]) if seen.results else call("calculate", expression=seen.prompt)


def getter(client):
    return lambda path, **params: client.get(f"/api/v1/{path}", params=params).raise_for_status()


def finished(get, path):
    return wait_for(lambda: (found := get(path).json())["finished_at"] and found)


def test_evals_forks_and_figures_over_http(provider, server):
    provider.script = adding
    client = server.client()
    get = getter(client)

    assert client.post("/api/v1/evals", json={"cases": CASES, "trials": 2}).status_code == 201
    wait_for(lambda: get("evals").json()["items"][0]["finished_at"])  # scored without anyone asking for it

    assert get("evals/1").json()["pass_hat_k"] == {"1": 1, "2": 1}
    assert 'tests="4"' in get("evals/1/junit").text
    run_id = get("evals/1/trials").json()["items"][0]["run_id"]
    assert len(get("steps", tool="calculate", input="expression=1+1").json()["items"]) == 2
    assert get(f"runs/{run_id}/why", step=0).json()["result"]["tool_output"] == "2"
    assert get(f"runs/{run_id}/case").json()["expect_answer"] == "2"
    assert "execute_tool calculate" in get(f"runs/{run_id}/export").text
    fork = finished(get, "runs/" + client.post(f"/api/v1/runs/{run_id}/fork", json={"at": 2}).json()["id"])
    assert [pair["change"] for pair in get(f"runs/{fork['id']}/compare").json()["steps"]] == [
        "reused",
        "reused",
        "same",
    ]
    assert get("stats", by="day").json()["total"]["cost_micros"] == provider.bill
    assert get("stats", format="csv").text.startswith('"model","calls"')

    recording = {"case": "1+1", "passed": False, "messages": [{"role": "user", "content": "1+1"}]}
    assert client.post("/api/v1/evals/import", json={"recordings": [recording]}).json()["pass_rate"] == 0
    assert [change["case"] for change in get("evals/1/compare/2").json()["regressed"]] == ["1+1"]
    bad = client.post("/api/v1/evals", json={"cases": [{"prompt": "a", "files": {"/etc/x": ""}}]})
    assert (bad.status_code, len(get("evals").json()["items"])) == (422, 2)
    assert "cases[0].files" in bad.json()["detail"]


def test_usage_that_an_outside_agent_reported_is_counted_and_exported(api):
    get = getter(boss := api.client())
    _, task = outside_goal(boss)
    maker = api.agent("maker")
    run_id = ok(post(maker, f"/tasks/{task}/claim"))["run_id"]
    ok(post(maker, f"/tasks/{task}/renew", usage={"model": "big", "input_tokens": 70, "cost": 0.5}))
    ok(post(maker, f"/tasks/{task}/submit", attempt=1, result="done", usage={"cost": "0.25"}))

    # Neither the agent nor its second report names a model, and Remit's default would be a guess.
    assert {g["key"]: g["cost_micros"] for g in get("stats").json()["groups"]} == {"big": 500_000, None: 250_000}
    assert '"chat big"' in get(f"runs/{run_id}/export").text
    assert maker.get("/api/v1/stats").status_code == 403


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_an_eval_outlives_the_server_that_took_it(provider, db, owner):
    provider.script = adding
    with contextlib.closing(Server(db, owner, worker=False)) as first:
        first.client().post("/api/v1/evals", json={"cases": CASES}).raise_for_status()

    with contextlib.closing(Server(db, owner, worker=True)) as second:
        assert finished(getter(second.client()), "evals/1")["pass_rate"] == 1
