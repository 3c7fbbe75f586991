"""Tools' schemas as providers take them. One schema that a provider refuses makes it refuse the whole request.

A model is shown these. Its arguments are still checked against the tool's own schema, so these may allow more.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]
_CHOICES = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_CHOICES, "allOf", "not", "enum", "const", "if", "then", "else")
# The keywords that hold schemas: by name, and singly or in a list.
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NESTED = (*_CHOICES, "allOf", "not", "if", "then", "else", "items", "prefixItems", "additionalProperties", "contains")
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_COMMON = ("type", "description", "properties", "required", "items", "enum", "default", "pattern", *_BOUNDS)
_MAX_NAME = 64
_ODD = re.compile(r"[^A-Za-z0-9_.-]")  # in a parameter's name, which Anthropic refuses


def portable(schema: Schema) -> Schema:
    """Any tool's schema, as a plain object in today's JSON Schema, with its parameters under `portable_name`s."""
    top = _flattened(schema, schema)
    if rules := {key: top.pop(key) for key in _NOT_AT_THE_TOP if key in top}:
        rule = f"It must also match this schema: {json.dumps(rules, sort_keys=True)}"
        top["description"] = f"{top.get('description', '')} {rule}".strip()
    top |= {"type": "object", "properties": dict(map(_renamed, _properties(top).items()))}
    if isinstance(top.get("required"), list):
        top["required"] = [portable_name(str(name)) for name in top["required"]]
    top.pop("$schema", None)

    def mended(node: Schema) -> Schema:
        if isinstance(reference := node.get("$ref"), str) and _target(top, reference) is None:
            # It led to a part that has moved, or out of this schema. What it brings in is not followed further.
            node = _rewritten(_target(schema, reference) or {}, _unlinked) | _unlinked(node)
        return node

    return _rewritten(_rewritten(top, mended), _modern)  # type: ignore[no-any-return]


def portable_name(name: str) -> str:
    """A name that had to change gets a digest, so that two never become one."""
    if 0 < len(name) <= _MAX_NAME and not _ODD.search(name):
        return name
    return f"{_ODD.sub('_', name)[: _MAX_NAME - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _renamed(parameter: tuple[str, Any]) -> tuple[str, Any]:
    name, schema = parameter
    if (new := portable_name(name)) != name and isinstance(schema, dict):
        schema = schema | {"description": f"{name}. {schema.get('description', '')}".strip()}
    return new, schema


def own_names(schema: Schema) -> dict[str, str]:
    """The parameters that `portable` renames, by their new names."""
    return {new: name for name in _properties(_flattened(schema, schema)) if (new := portable_name(name)) != name}


def common_subset(schema: Schema) -> Schema:
    """One of Remit's own schemas, in only the keywords that every provider takes: no references, and one type each.

    Of several types the first stays. A type that holds itself is shown one level deep.
    """

    def plain(node: Schema, within: tuple[str, ...]) -> Schema | None:
        if reference := node.get("$ref"):
            if within.count(reference) > 1:
                return None
            node, within = (_target(schema, reference) or {}) | node, (*within, reference)
        if options := node.get("anyOf"):
            return plain(options[0] | {key: each for key, each in node.items() if key != "anyOf"}, within)
        kept = {key: each for key, each in node.items() if key in _COMMON}
        if isinstance(kept.get("type"), list):
            kept["type"] = kept["type"][0]
        if "const" in node:
            kept["enum"] = [node["const"]]
        if "properties" in node:
            inner = ((name, plain(each, within)) for name, each in node["properties"].items())
            kept["properties"] = {name: each for name, each in inner if each is not None}
        if "items" in node:
            kept["items"] = plain(node["items"], within)
        return None if kept.get("items", {}) is None else kept

    return plain(schema, ()) or {}


def _target(root: Schema, reference: str) -> Schema | None:
    if reference != "#" and not reference.startswith("#/"):
        return None
    node: Any = root
    with contextlib.suppress(LookupError, ValueError, TypeError):
        for part in unquote(reference).split("/")[1:]:
            node = node[int(part) if isinstance(node, list) else part.replace("~1", "/").replace("~0", "~")]
        return node if isinstance(node, dict) else {}
    return None


def _unlinked(node: Schema) -> Schema:
    return {key: each for key, each in node.items() if key != "$ref"}


def _properties(node: Schema) -> Schema:
    found = node.get("properties")
    return found if isinstance(found, dict) else {}


def _required(node: Schema) -> list[str]:
    found = node.get("required")
    return [name for name in found if isinstance(name, str)] if isinstance(found, list) else []


def _flattened(node: Any, root: Schema, within: tuple[str, ...] = ()) -> Schema:
    """A copy that has the properties of all its branches, and requires what each way through them does."""
    if not isinstance(node, dict):
        return {}
    if isinstance(reference := node.get("$ref"), str):
        target = None if reference in within else _target(root, reference)
        rest = _unlinked(node)
        joined = {"allOf": [target or {}, rest]} if _properties(rest) else {}
        return _flattened((target or {}) | rest | joined, root, (*within, reference))
    parts, required = [node], _required(node)
    for key in ("allOf", *_CHOICES):
        if isinstance(node.get(key), list) and (branches := [_flattened(each, root, within) for each in node[key]]):
            holds = all if key in _CHOICES else any
            named = (name for branch in branches for name in _required(branch))
            required += [name for name in named if holds(name in _required(branch) for branch in branches)]
            parts += branches
    if len(parts) == 1:
        return dict(node)
    names = dict.fromkeys(name for part in parts for name in _properties(part))
    merged = {name: _either(_properties(part)[name] for part in parts if name in _properties(part)) for name in names}
    return node | {"properties": merged | _properties(node), "required": [name for name in names if name in required]}


def _either(schemas: Iterable[Any]) -> Any:
    distinct = list({json.dumps(each, sort_keys=True): each for each in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _rewritten(node: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy with each schema inside it changed, innermost first. Values such as defaults are left alone."""
    if isinstance(node, list):
        return [_rewritten(each, change) for each in node]
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key, value in node.items():
        if key in _NAMED and isinstance(value, dict):
            copy[key] = {name: _rewritten(each, change) for name, each in value.items()}
        elif key in _NESTED:
            copy[key] = _rewritten(value, change)
    return change(copy)


def _modern(node: Schema) -> Schema:
    """Anthropic refuses the forms of older drafts, and OpenAI an array that doesn't name its items."""
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    for key in ("required", "exclusiveMinimum", "exclusiveMaximum"):
        if isinstance(node.get(key), bool):
            del node[key]
    kind = node.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        node.setdefault("items", {})
    return node
