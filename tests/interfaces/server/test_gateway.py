"""The server's gateway, for external agents."""

import signal
import socket

import pytest

from tests.support.api import V1, external, get, ok, outside_goal, post, refused
from tests.support.books import Gate, findings
from tests.support.provider import MODEL, Reply, turns
from tests.support.server import client_of, serve
from tests.support.shell import sqlite_only
from tests.support.waiting import PATIENCE, wait_for

CHAT = "/gateway/openai/v1/chat/completions"
HELLO = {"model": "scripted", "messages": [{"role": "user", "content": "Hello."}]}
PLAN = {"agents": [external("maker", model=MODEL), external("checker")]}


class Claim:
    def __init__(self, api, **plan):
        self.boss = api.client()
        self.goal, self.task = outside_goal(self.boss, **PLAN, **plan)
        self.agent = api.agent("maker")
        self.run = ok(post(self.agent, f"/tasks/{self.task}/claim"))["run_id"]
        self.program = api.client(ok(post(self.agent, f"/tasks/{self.task}/token"))["token"])

    def call(self, **more):
        return self.program.post(CHAT, json=HELLO | more).status_code


def test_a_claim_is_held_to_its_goals_budget_and_goes_on_when_that_is_raised(provider, api, db):
    provider.script = turns(Reply("On and on", tokens=2000))
    claim = Claim(api, budget=0.05)

    assert [claim.call() for _ in range(4)] == [200, 200, 200, 402]
    assert 45_000 < provider.bill <= 50_000
    ok(post(claim.boss, f"/goals/{claim.goal}/resume", budget=1))
    assert claim.call() == 200
    ok(post(claim.boss, f"/goals/{claim.goal}/pause"))
    assert claim.call() == 402
    ok(post(claim.boss, f"/goals/{claim.goal}/resume"))
    assert claim.call() == 200
    ok(post(claim.agent, f"/tasks/{claim.task}/submit", attempt=1, result="Done."))

    assert claim.call() == 401
    assert get(claim.boss, f"/goals/{claim.goal}")["spent_micros"] == provider.bill
    assert {step["metering"] for step in get(claim.boss, f"/runs/{claim.run}")["steps"]} == {"measured", None}
    assert findings(db) == []


def test_a_token_opens_one_model_and_nothing_else_and_dies_with_the_agents_key(provider, api):
    claim = Claim(api)

    assert (claim.call(), claim.call(model="gpt-4o")) == (200, 403)
    refused(post(claim.program, f"/tasks/{claim.task}/renew"), 403, "gateway_only")
    refused(post(api.agent("checker"), f"/tasks/{claim.task}/token"), 409, "lease_lost")
    key = next(each for each in get(claim.boss, "/keys")["items"] if each["agent"] == "maker")
    ok(post(claim.boss, f"/keys/{key['id']}/revoke"))

    assert (claim.call(), len(provider.requests)) == (401, 1)


@sqlite_only
@pytest.mark.parametrize("goal", [{}, {"model": MODEL}])
def test_a_default_model_gives_an_external_agent_no_way_to_spend(api, goal):
    _, task = outside_goal(api.client(), **goal)
    maker = api.agent("maker")
    ok(post(maker, f"/tasks/{task}/claim"))

    assert "--model" in refused(post(maker, f"/tasks/{task}/token"), 403, "model_not_granted")


@sqlite_only
def test_a_server_that_stops_lets_a_stream_finish(cli, provider, db):
    gate = Gate(lambda _: None)
    provider.script = turns(Reply("The first half, and the second.", halfway=lambda: gate(None)))
    server = serve(cli)
    with client_of(server, cli("keys", "create").stdout.strip()) as boss:
        _, task = outside_goal(boss, **PLAN)
        key = {"Authorization": f"Bearer {ok(post(boss, '/keys', agent='maker'))['key']}"}
        run = ok(boss.post(f"{V1}/tasks/{task}/claim", headers=key))["run_id"]
        token = ok(boss.post(f"{V1}/tasks/{task}/token", headers=key))["token"]

    with client_of(server, token) as program, program.stream("POST", CHAT, json=HELLO | {"stream": True}) as stream:
        server.send_signal(signal.SIGTERM)
        wait_for(lambda: not _listens(server))
        gate.open()
        assert stream.read().endswith(b"[DONE]\n\n")

    assert server.wait(PATIENCE) == 0
    assert cli.json("runs", "show", run)["cost_micros"] == provider.bill


def _listens(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(server.url.rpartition(":")[2]))) == 0
