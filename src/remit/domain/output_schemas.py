"""JSON Schemas for a run's output: checking one, showing it to a model, and checking a value against it.

jsonschema is slow to import, so it is loaded only once a schema is met.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from remit.domain.errors import Invalid
from remit.domain.text import clip

Schema = dict[str, Any]
TOOL = "final_output"
DESCRIPTION = "Give your final answer, which ends the run. Answer in no other way: plain text is not accepted."
WRAPPER = "value"  # a tool's arguments are an object, so any other kind of output goes under this key
MAX_SCHEMA_BYTES = 200_000
_MAX_PROBLEMS = 20
_PATTERN_SECONDS = 1
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_SHAPES = ("type", "properties", "items", "enum", "const", "$ref", *_COMBINATORS)
_DEFINITIONS = ("$defs", "definitions")
_EXAMPLE = '{"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}'


def checked(given: Any) -> Schema:
    """A schema that can be used as it is. It may be given as JSON text."""
    try:
        text = given if isinstance(given, str) else json.dumps(given)
        _check(text)
    except RecursionError:
        raise Invalid("The schema nests too deep, or is defined only by itself. Flatten it.") from None
    except (TypeError, ValueError) as error:
        raise Invalid(f"The schema is not JSON ({error}). One is {_EXAMPLE}.") from None
    schema: Schema = json.loads(text)
    return schema


@lru_cache(64)  # an application starts many runs with one schema
def _check(text: str) -> None:
    import jsonschema

    if len(text) > MAX_SCHEMA_BYTES:
        raise Invalid(f"The schema is over {MAX_SCHEMA_BYTES // 1000} KB, and each call would carry it. Shorten it.")
    json.dumps(schema := json.loads(text), allow_nan=False)
    if not (isinstance(schema, dict) and schema.keys() & _SHAPES):
        raise Invalid(f"This is not a JSON Schema: it has no type or properties at its top. One is {_EXAMPLE}.")
    try:
        _draft(schema).check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        cause = clip(error.context[0].message if error.context else error.message, 300)
        raise Invalid(f"This is not a valid JSON Schema. Correct {error.json_path}: {cause}.") from None
    _check_parts(schema)


def _draft(schema: Schema) -> Any:
    import jsonschema

    named = schema if isinstance(schema.get("$schema"), str) else {}
    return jsonschema.validators.validator_for(named, jsonschema.Draft202012Validator)


def _check_parts(schema: Schema) -> None:
    """What the meta-schema lets through, and would fail only once the model had been paid."""
    import regex
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    root = specification_with(schema.get("$schema", ""), DRAFT202012).create_resource(schema)
    parts = [(root, Registry[Any]().resolver_with_root(root))]
    for part, resolver in parts:
        parts += [(each, resolver.in_subresource(each)) for each in part.subresources()]
        node = part.contents if isinstance(part.contents, dict) else {}
        try:
            regex.compile(node.get("pattern", ""))
            for pattern in node.get("patternProperties", ()):
                re.compile(pattern)
            resolver.lookup(node.get("$ref", "#"))
        except (regex.error, re.error) as error:
            raise Invalid(f"A pattern in {clip(json.dumps(node), 200)} can't be read: {error}. Correct it.") from None
        except Unresolvable:
            reference = clip(str(node.get("$ref")), 200)
            raise Invalid(
                f"$ref {reference} is not in this schema, and no other file or address is read. Put it under $defs."
            ) from None
    problems(schema, None)


def problems(schema: Schema, value: Any) -> list[str]:
    import jsonschema
    from referencing import Registry

    draft = jsonschema.validators.extend(_draft(schema), {"pattern": _pattern})  # type: ignore[no-untyped-call]
    validator = draft(schema, registry=Registry(), format_checker=jsonschema.FormatChecker())
    errors = (jsonschema.exceptions.best_match([each]) for each in islice(validator.iter_errors(value), _MAX_PROBLEMS))
    return [f"{error.json_path.removeprefix('$.')}: {clip(error.message, 500)}".removeprefix("$: ") for error in errors]


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Schema) -> Iterator[Exception]:
    """With a time limit, since a pattern that backtracks would hold up every run of the worker."""
    import jsonschema
    import regex

    if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS):
        yield jsonschema.ValidationError(f"{clip(value, 200)!r} does not match {pattern!r}")


def _top(schema: Schema) -> Schema:
    """A type that holds itself is written as a reference to its definition, which providers refuse at the top."""
    home, _, name = str(schema.get("$ref")).removeprefix("#/").partition("/")
    target = schema.get(home, {}).get(name) if home in _DEFINITIONS else None
    return target | {key: each for key, each in schema.items() if key != "$ref"} if isinstance(target, dict) else schema


def is_wrapped(schema: Schema) -> bool:
    top = _top(schema)
    return bool(top.get("type", "object" if "properties" in top else None) != "object")


def parameters(schema: Schema) -> Schema:
    """The schema as a tool's parameters, which every provider wants to be an object."""
    top = {key: value for key, value in _top(schema).items() if key not in ("$schema", "$id")}
    if is_wrapped(schema):
        inner = _moved(top)
        definitions = {key: inner.pop(key) for key in _DEFINITIONS if key in inner}
        return {"type": "object", "properties": {WRAPPER: inner}, "required": [WRAPPER], **definitions}
    return top | {"type": "object"}


def _moved(node: Any) -> Any:
    """A copy whose references still lead where they did, once it stands under the wrapper."""
    if isinstance(node, list):
        return [_moved(item) for item in node]
    if not isinstance(node, dict):
        return node
    moved = {key: _moved(value) for key, value in node.items()}
    if isinstance(target := node.get("$ref"), str) and re.match(r"#(?:$|/(?!\$defs/|definitions/))", target):
        moved["$ref"] = f"#/properties/{WRAPPER}{target[1:]}"
    return moved


def value_of(schema: Schema, arguments: dict[str, Any]) -> Any:
    """The output among the arguments of a call."""
    if not is_wrapped(schema):
        return arguments
    if arguments.keys() != {WRAPPER}:
        raise Invalid(f"Give the output as the one argument `{WRAPPER}`.")
    return arguments[WRAPPER]
