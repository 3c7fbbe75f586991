"""Who can call what. The calls are made from the application's own lists of routes and tools, so a new one is covered.

A route or tool that needs a new kind of id or value fails here until `World` can supply it.
"""

import re
from dataclasses import dataclass

import pytest
import sqlalchemy as sa
from fastapi.routing import iter_route_contexts

from remit.interfaces.mcp.tools import TOOLS
from remit.runtime.gateway import asgi as gateway
from remit.services import access, tokens
from remit.store import tables as t
from remit.store.tables.base import metadata
from tests.support.api import V1, external, get, ok, post, rpc

MARK = "private-words"
VICTIM = f"{MARK}@example.com"
OPEN = re.compile(r"/healthz|/openapi.json|/login(/.*)?|/static/.*")
UNKNOWN = {"run_id": "01900000-0000-7000-8000-000000000000", "email": "nobody@example.com"}
VALUES = {"email": "new@example.com", "name": "NEWCOMER", "value": "a secret", "attempt": 1, "at": 0}
# All that an agent's key may do, in a goal that it belongs to.
FOR_AGENTS = {
    *("list_goals", "get_goal", "list_messages", "goal_events", "propose_plan"),
    *("list_tasks", "list_ready_tasks", "get_task", "claim_task", "renew_claim", "submit_task", "fail_task"),
    *("verify_task", "propose_agent", "request_resource", "list_resources", "send_message", "read_messages"),
}


def example(schema, definitions, name=None):
    """The least that the schema accepts."""
    if "$ref" in schema:
        return example(definitions[schema["$ref"].rpartition("/")[2]], definitions, name)
    if "anyOf" in schema:
        return example(schema["anyOf"][0], definitions, name)
    if "properties" in schema:
        return {key: example(schema["properties"][key], definitions, key) for key in schema.get("required", ())}
    if schema.get("type") == "array":
        return [example(schema["items"], definitions)] * schema.get("minItems", 0)
    plain = {"string": "words", "integer": 1, "number": 1, "boolean": True, "object": {}}
    return schema["enum"][0] if "enum" in schema else VALUES.get(name, plain[schema["type"]])


@dataclass
class Answer:
    status: int
    text: str


@dataclass
class Route:
    name: str
    method: str
    path: str
    query: list  # its required parameters, which are all ids
    body: object

    @property
    def ids(self):
        return re.findall(r"{(\w+)}", self.path) + self.query

    def send(self, client, ids):
        query = {name: ids[name] for name in self.query}
        with client.stream(self.method, self.path.format(**ids), params=query, json=self.body) as response:
            endless = "event-stream" in response.headers.get("content-type", "")
            return Answer(response.status_code, "" if endless else response.read().decode())


@dataclass
class Tool:
    name: str
    ids: list
    arguments: dict
    method: str

    def send(self, client, ids):
        response = rpc(client, self.name, **self.arguments | {name: ids[name] for name in self.ids})
        if response.status_code != 200:
            return Answer(response.status_code, response.text)
        result = response.json()["result"]
        code = result["structuredContent"]["code"] if result.get("isError") else None
        statuses = {None: 200, "not_found": 404, "invalid_input": 422, "internal": 500}
        return Answer(statuses.get(code, 403 if str(code).endswith("_only") else 409), response.text)


def routes(app):
    document = app.openapi()
    definitions = document["components"]["schemas"]
    for route in iter_route_contexts(app.routes):
        if OPEN.fullmatch(route.path) or route.path in ("/gateway", "/mcp"):  # each has its own list
            continue
        for method in sorted((route.methods or {"GET"}) - {"HEAD"}):
            described = document["paths"].get(route.path_format, {}).get(method.lower(), {})
            query = [each.alias for each in route.dependant.query_params if each.field_info.is_required()]
            content = described.get("requestBody", {}).get("content", {}).get("application/json")
            yield Route(
                route.name, method, route.path_format, query, content and example(content["schema"], definitions)
            )


def tools():
    for name, tool in TOOLS.items():
        schema = tool.arguments.model_json_schema()
        arguments = example(schema, schema.get("$defs", {}))
        for ids in [[each] for each in ("task_id", "goal_id") if each in schema["properties"]] or [[]]:
            yield Tool(name, ids, arguments, "GET" if tool.read_only else "POST")


class World:
    """A user who has one of everything, all marked."""

    def __init__(self, api):
        self.api, self.client = api, api.user(VICTIM)
        victim, agent = self.client, f"{MARK}-agent"
        spec = {"title": MARK, "agents": [external(agent), external("bystander")]}
        goal = ok(victim.post(f"{V1}/goals?coordinate=false", json=spec))["id"]
        plan = ok(post(victim, f"/goals/{goal}/propose-plan", tasks=[{"key": "one", "title": MARK}]))
        ok(post(victim, f"/approvals/{plan['id']}/approve"))
        task = get(victim, f"/goals/{goal}")["tasks"][0]["id"]
        worker = api.agent(agent, VICTIM)
        run = ok(post(worker, f"/tasks/{task}/claim"))["run_id"]
        ok(post(worker, f"/tasks/{task}/resources", name="WANTED", reason=MARK))
        ok(post(victim, "/secrets", name="HELD", value="the value"))
        ok(post(victim, "/runs", prompt=MARK))
        recording = {"case": MARK, "messages": [{"role": "user", "content": MARK}], "passed": True}
        evaluation = ok(post(victim, "/evals/import", name=MARK, recordings=[recording]))["id"]
        ok(post(worker, f"/tasks/{task}/renew", usage={"model": MARK, "cost": 0.01}))
        self.ids = {
            **dict.fromkeys(("eval_id", "after_id", "before", "after"), evaluation),
            "step_index": 0,
            "goal_id": goal,
            "task_id": task,
            "run_id": run,
            "approval_id": get(victim, "/approvals")["items"][0]["id"],
            "agent_name": agent,
            "key_id": get(victim, "/keys")["items"][0]["id"],
            "secret_name": "HELD",
            "email": VICTIM,
        }
        self.unknown = {name: UNKNOWN.get(name, 987654) for name in self.ids} | {"step_index": 0}
        self.calls = [*routes(api.app), *tools()]

    def rows(self):
        """Everything stored, except when keys were last used."""

        def read(tx):
            columns = ([each for each in table.c if each.name != "last_used_at"] for table in metadata.tables.values())
            return {repr(row) for each in columns for row in tx.all(sa.select(*each))}

        return self.api.db.read(read)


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
    token = api.db.write(lambda tx: tokens.issue(tx, access.lease_of(tx.get(t.runs, world.ids["run_id"]))))
    program, before = api.client(token), world.rows()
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
