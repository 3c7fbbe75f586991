"""Every route and MCP tool, from the application's own lists, and a user who has one of everything to call them on.

A route or tool that needs a new kind of id or value fails its tests until `World` can supply it.
"""

import re
from dataclasses import dataclass

import sqlalchemy as sa
from fastapi.routing import iter_route_contexts

from remit.interfaces.mcp.tools import TOOLS
from remit.services.core import attachments, file_contents
from remit.store import tables as t
from remit.store.tables.base import metadata
from tests.support.api import V1, external, get, ok, post, rpc
from tests.support.pictures import png

MARK = "private-words"
VICTIM = f"{MARK}@example.com"
OPEN = re.compile(r"/healthz|/openapi.json|/login(/.*)?|/static/.*|/favicon.ico")
UNKNOWN = {"run_id": "01900000-0000-7000-8000-000000000000", "email": "nobody@example.com"}
VALUES = {"email": "new@example.com", "name": "NEWCOMER", "value": "a secret", "attempt": 1, "at": 0}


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
    optional: list
    body: object

    @property
    def ids(self):
        return re.findall(r"{(\w+)}", self.path) + self.query

    def send(self, client, ids, **more):
        query = {name: ids[name] for name in self.query} | more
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
            parameters = {each.alias: each.field_info.is_required() for each in route.dependant.query_params}
            needed, optional = ([name for name in parameters if parameters[name] == kind] for kind in (True, False))
            content = described.get("requestBody", {}).get("content", {}).get("application/json")
            body = content and example(content["schema"], definitions)
            yield Route(route.name, method, route.path_format, needed, optional, body)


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
        picture = file_contents.read_all(png())
        api.db.write(lambda tx: attachments.store(tx, tx.get(t.runs, run), picture))
        recording = {"case": MARK, "messages": [{"role": "user", "content": MARK}], "passed": True}
        evaluation = ok(post(victim, "/evals/import", name=MARK, recordings=[recording]))["id"]
        ok(post(worker, f"/tasks/{task}/renew", usage={"model": MARK, "cost": 0.01}))
        self.ids = {
            **dict.fromkeys(("eval_id", "after_id", "before", "after"), evaluation),
            "step_index": 0,
            "goal_id": goal,
            "task_id": task,
            "run_id": run,
            "sha256": picture[0].attachment.sha256,
            "approval_id": get(victim, "/approvals")["items"][0]["id"],
            "agent_name": agent,
            "key_id": get(victim, "/keys")["items"][0]["id"],
            "provider_name": "unheard-of",  # providers are nobody's own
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
