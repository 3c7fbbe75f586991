"""No tool's schema makes a provider refuse the request."""

import json
import re
import sys

import jsonschema
import pytest

from remit import Agent, Remit, tool
from remit.domain import tool_schemas
from remit.domain.grants import Grant
from remit.runtime.core.tool import Tool
from remit.runtime.tools import check, for_run, output, shell, team
from tests.support import odd_mcp_server
from tests.support.provider import call
from tests.support.tools import outputs, use

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
OWN = [
    *for_run.BUILT_IN.values(),
    *(each for module in (team, check, output, shell) for each in vars(module).values() if isinstance(each, Tool)),
    for_run._planner(Grant(tools=frozenset({"shell"}))),
]
# The fields of `Schema` in Google's SDK, without those that other providers lack.
KEYWORDS = {
    "type",
    "description",
    "properties",
    "required",
    "items",
    "enum",
    "default",
    "pattern",
    "minimum",
    "maximum",
}
KEYWORDS |= {"minLength", "maxLength", "minItems", "maxItems"}


def nodes(schema):
    yield schema
    for inner in (*schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else ())):
        yield from nodes(inner)


def assert_accepted(schema):
    """The rules in Anthropic's and OpenAI's error messages."""
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object" and not {"oneOf", "anyOf", "allOf", "enum", "const", "not", "$ref"} & set(schema)
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in schema["properties"])
    assert all("items" in node for node in nodes(schema) if node.get("type") == "array")


@pytest.mark.parametrize("own", OWN, ids=lambda each: each.name)
def test_remits_own_tools_use_only_what_every_provider_takes(own):
    top, *inner = nodes(own.schema.parameters)

    assert_accepted(top)
    for node in (top, *inner):
        assert set(node) <= KEYWORDS and isinstance(node["type"], str)
        assert all(isinstance(value, str) for value in node.get("enum", ()))
    assert all(node["properties"] for node in inner if node["type"] == "object")


def test_a_plan_can_still_nest_tasks_and_give_budgets():
    task = team.propose_plan.schema.parameters["properties"]["tasks"]["items"]["properties"]

    assert (task["budget"]["type"], task["budget_tokens"]["type"]) == ("number", "integer")
    assert set(task["tasks"]["items"]["properties"]) == set(task) - {"tasks"}


def branch(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


CAT, DOG = branch(kind={"const": "cat"}, lives=NUMBER), branch(kind={"const": "dog"}, trick=TEXT)
PETS = [{"kind": "cat", "lives": 9}, {"kind": "dog", "trick": "sit"}]
DEFINED = {"$defs": {"Cat": CAT, "Dog": DOG}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"oneOf": [CAT, DOG]}, PETS, {"lives": 9}),
        ({"anyOf": [{"$ref": "#/$defs/Cat"}, {"oneOf": [{"$ref": "#/$defs/Dog"}]}], **DEFINED}, PETS, {"kind": "ant"}),
        ({"allOf": [branch(a=TEXT), branch(b=NUMBER)]}, [{"a": "x", "b": 1}], {"a": "x"}),
        ({"$ref": "#/$defs/Cat", **DEFINED}, PETS[:1], PETS[1]),
        ({"$ref": "#/$defs/Cat", **branch(age=NUMBER), **DEFINED}, [PETS[0] | {"age": 2}], {"age": 2}),
        ({"anyOf": [{"$ref": "#"}, branch(a=TEXT)]}, [{"a": "x"}], {"a": 1}),
        ({"anyOf": [branch(a=TEXT), branch(b={"$ref": "#/anyOf/0/properties/a"})]}, [{"b": "x"}], {"b": 1}),
        (branch(a={"$ref": "https://example.com/a.json"}), [{"a": 1}], {}),
        (branch(a=TEXT) | {"not": {"required": ["b"]}, "type": ["object", "null"]}, [{"a": "x"}], {}),
        (
            branch(a={"type": "array"}, b={"type": "array", "items": [TEXT]}),
            [{"a": [1], "b": ["x"]}],
            {"a": [], "b": [1]},
        ),
        (branch(a=NUMBER | {"required": True, "minimum": 0, "exclusiveMinimum": True}), [{"a": 1}], {"a": -1}),
        (branch(oneOf=TEXT, items=NUMBER, required=TEXT), [{"oneOf": "x", "items": 1, "required": "y"}], {}),
    ],
)
def test_any_schema_becomes_one_that_providers_take_and_that_still_guides(schema, good, bad):
    before = json.dumps(schema)

    shown = tool_schemas.portable(schema)

    assert_accepted(shown)
    validator = jsonschema.Draft202012Validator(shown)
    assert all(map(validator.is_valid, good)) and not validator.is_valid(bad)
    assert json.dumps(schema) == before


async def test_a_servers_tools_are_adapted_or_left_out_and_keep_their_own_rules(provider, configure, caplog):
    configure(f"[mcp_servers.odd]\ncommand = {json.dumps([sys.executable, odd_mcp_server.__file__])}")
    renamed = tool_schemas.portable_name("$filter")
    calls = [("odd__find", {"id": 7}), ("odd__find", {"id": 7, "name": "x"}), ("odd__query", {renamed: "new"})]

    async with Remit() as remit:
        found, both, queried = outputs(
            await use(remit, provider, *calls, mcp_servers=["odd"], model="anthropic:scripted")
        )

    assert (found, both[0], queried) == ('{"id": 7}', "!", '{"$filter": "new"}')
    sent = {each["name"]: each["input_schema"] for each in provider.requests[0].body["tools"]}
    for schema in sent.values():
        assert_accepted(schema)
    assert list(sent["odd__query"]["properties"]) == [renamed] and "odd__broken" not in sent
    assert "odd__broken is left out" in caplog.text


async def test_python_tools_and_typed_output_are_adapted_too(provider):
    @tool
    def measure(größe: int, notes: list) -> int:
        return größe * 2

    def script(seen):
        named = (each["function"] for each in seen.body["tools"])
        schemas.update({each["name"]: each["parameters"] for each in named})
        if seen.turn:
            return call("final_output", **dict.fromkeys(schemas["final_output"]["required"], seen.results[0]))
        return call("measure", notes=[], **{schemas["measure"]["required"][0]: 21})

    provider.script, schemas = script, {}
    wanted = {"type": "object", "allOf": [branch(**{"twice the size": TEXT})]}

    async with Remit() as remit:
        run = await remit.run(Agent("a", tools=[measure], output=wanted, autonomy_tier="autonomous"), "Go.")

    assert run.output == {"twice the size": "42"}
    for schema in schemas.values():
        assert_accepted(schema)
