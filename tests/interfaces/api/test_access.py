"""Who can call what. The calls are generated, so a new route or tool is covered by itself."""

import re

import pytest

from remit.runtime.gateway import asgi as gateway
from remit.services.core.leases import lease_of
from remit.services.queue import run_tokens
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support.api import V1, external, get, ok, post
from tests.support.world import MARK, VICTIM, World

# All that an agent's key may do, in a goal that it belongs to.
FOR_AGENTS = {
    *("list_goals", "get_goal", "list_messages", "goal_events", "propose_plan"),
    *("list_tasks", "list_ready_tasks", "get_task", "claim_task", "renew_claim", "submit_task", "fail_task"),
    *("verify_task", "propose_agent", "request_resource", "list_resources", "send_message", "read_messages"),
    "create_gateway_token",
}


@pytest.fixture
def world(api):
    return World(api)


def test_nothing_opens_without_a_working_key(api, world):
    revoked = ok(post(world.client, "/keys"))
    ok(post(world.client, f"/keys/{revoked['id']}/revoke"))
    clients, before = [api.client(key) for key in ("", revoked["key"])], world.rows()
    assert len(world.calls) > 75
    for call in world.calls:
        for client in clients:
            answer = call.send(client, world.ids)
            assert answer.status in ((401,) if getattr(call, "path", V1).startswith(V1) else (303, 401)), call
            assert MARK not in answer.text.replace(VICTIM, "").replace(world.ids["agent_name"], ""), call
    assert world.rows() == before


def test_no_key_or_session_opens_the_gateway(provider, api, world):
    browser = api.client("")
    browser.get(api.login_link())
    for client in (api.client(""), browser, api.client(), api.agent("bystander", VICTIM)):
        assert client.get("/gateway/openai/v1/models").status_code == 401
        for prefix, path in (*gateway._METERED, *gateway._COUNTS):
            assert client.post(f"/gateway/{prefix}{path}", json={"model": "scripted"}).status_code == 401, path
    assert provider.requests == []


@pytest.mark.parametrize("outsider", ["member", "admin", "members_agent", "own_agent"])
def test_to_an_outsider_anothers_objects_look_like_ones_that_do_not_exist(api, world, outsider):
    client = api.user("outsider@example.com", admin=outsider == "admin")
    if outsider.endswith("agent"):  # the owner's own agent is an outsider to goals that it isn't in
        holder = world.client if outsider == "own_agent" else client
        ok(post(holder, "/agents", **external("stranger")))
        client = api.client(ok(post(holder, "/keys", agent="stranger"))["key"])
    before = world.rows()
    for call in world.calls:
        if outsider == "admin" and re.search("user|key|login|account|settings", call.name):
            continue  # managing accounts is what an admin is for
        answer = call.send(client, world.ids)
        assert answer.status != 422 or not call.ids, f"{call} needs an entry in VALUES: {answer.text}"
        assert answer.status < 500, (call, answer)
        if not call.ids:
            assert MARK not in answer.text or (outsider == "own_agent" and answer.status >= 400), call
            continue
        expected = call.send(client, world.unknown)
        for name in call.ids:
            expected.text = expected.text.replace(str(world.unknown[name]), str(world.ids[name]))
        assert answer.status in (403, 404) and answer == expected, call
    assert before <= world.rows()


def test_an_agents_key_does_only_an_agents_work(api, world):
    agent, before = api.agent("bystander", VICTIM), world.rows()
    for call in world.calls:
        if call.name not in FOR_AGENTS:
            assert call.send(agent, world.ids).status in (403, 404), call
    assert world.rows() == before


def test_a_runs_token_reaches_only_its_own_run_and_an_agents_work(api, world):
    run = api.db.write(Tx.update, t.runs, world.ids["run_id"], harness="command")
    program, before = api.client(api.db.write(run_tokens.issue, lease_of(run))), world.rows()
    assert get(program, f"/runs/{run.id}")["id"] == run.id
    for call in world.calls:
        own_run = call.method == "GET" and "run_id" in call.ids
        if call.name not in FOR_AGENTS and not own_run:
            assert call.send(program, world.ids).status in (403, 404), call
    assert world.rows() == before


@pytest.mark.parametrize("role", ["viewer", "approver"])
def test_a_share_gives_no_way_to_change_the_goal(api, world, role):
    guest = api.user("guest@example.com")
    ok(post(world.client, f"/goals/{world.ids['goal_id']}/shares", email="guest@example.com", role=role))
    assert MARK in get(guest, f"/runs/{world.ids['run_id']}")["prompt"]
    before = world.rows()
    for call in world.calls:
        deciding = role == "approver" and call.name in ("reject", "verify_task")
        reading = call.method == "GET" or (call.name, call.ids) == ("read_messages", ["goal_id"])
        if call.ids and not (reading or deciding):
            assert call.send(guest, world.ids).status in (403, 404), call
    assert world.rows() == before
