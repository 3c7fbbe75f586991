import jsonschema
import pytest

from remit.domain import output_schemas, tool_schemas
from remit.domain.errors import Invalid

TREE = {"type": "object", "properties": {"below": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"subject": "An example, not a schema"}, "not a JSON Schema"),
        ([{"type": "string"}], "not a JSON Schema"),
        ("type: object", "not JSON"),
        ({"type": "number", "maximum": float("nan")}, "not JSON"),
        ({"properties": {"a": {"type": "text"}}}, r"Correct \$.properties.a.type: .text. is not one of"),
        ({"properties": {"a": {"$ref": "#/$defs/Gone"}}}, "is not in this schema"),
        ({"properties": {"a": {"$ref": "other.json"}}}, "no other file or address is read"),
        ({"properties": {"a": {"pattern": "("}}}, "can't be read"),
        ({"$ref": "#"}, "defined only by itself"),
        ({"type": "string", "description": "x" * 300_000}, "over 200 KB"),
    ],
)
def test_a_schema_that_could_not_work_is_refused_with_its_cause(schema, message):
    with pytest.raises(Invalid, match=message):
        output_schemas.checked(schema)


def test_a_reference_to_a_url_is_refused_although_it_could_be_read(folder):
    (other := folder / "other.json").write_text('{"type": "string"}')

    with pytest.raises(Invalid, match="no other file or address is read"):
        output_schemas.checked({"properties": {"a": {"$ref": other.as_uri()}}})


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"properties": {"a": {"type": "integer"}}}, {"a": 1}, {"a": "1"}),
        ({"$ref": "#/$defs/Tree", "$defs": {"Tree": TREE}}, {"below": [{}]}, {"below": [1]}),
        ({"type": "array", "items": {"$ref": "#/$defs/Tree"}, "$defs": {"Tree": TREE}}, [{}], [1]),
        ({"type": "array", "items": {"$ref": "#"}}, [[], [[]]], [[1]]),
        ({"type": ["object", "null"]}, None, 1),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "enum": ["yes", "no"]}, "no", "maybe"),
    ],
)
def test_the_tool_s_parameters_are_a_plain_object_that_takes_what_the_schema_takes(schema, good, bad):
    parameters = output_schemas.parameters(output_schemas.checked(schema))
    given = [{"value": each} if output_schemas.is_wrapped(schema) else each for each in (good, bad)]

    assert parameters["type"] == "object" and "$ref" not in parameters
    assert [jsonschema.Draft202012Validator(parameters).is_valid(each) for each in given] == [True, False]
    assert [bool(output_schemas.problems(schema, output_schemas.value_of(schema, each))) for each in given] == [0, 1]


def test_rules_that_providers_refuse_at_the_top_are_told_in_words_and_still_hold():
    schema = {"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}

    parameters = tool_schemas.portable(output_schemas.parameters(schema))

    assert "oneOf" not in parameters and "oneOf" in parameters["description"]
    assert output_schemas.problems(schema, {}) and not output_schemas.problems(schema, {"a": 1})
