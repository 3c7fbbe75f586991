"""Tool calling for a model that has none, over Chat Completions.

The server's grammar holds each reply to `{"name": ..., "arguments": ...}`, results come back as user turns,
and the answer is one more tool.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from remit.domain import output_schemas
from remit.domain.text import ThoughtFilter, one_line
from remit.providers.dialects import constrained_examples as examples
from remit.providers.dialects.base import Json, Request
from remit.providers.dialects.chat import ChatCompletions, ChatStream
from remit.providers.dialects.constrained_history import CHECK, History
from remit.providers.types import AssistantMessage, Message, Reply, ToolCall, ToolResults, ToolSchema, UserMessage

_ANSWER = ToolSchema(
    examples.ANSWER,
    "Give your answer, when you are done.",
    {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]},
)
_RULE = "Reply with one JSON object that calls one of these tools:"
_MAX_ITEMS = 12  # a small model that starts to repeat itself in a list never stops
_MAX_FAILED_CHECKS = 4  # after that, a fresh attempt does better than more of this one
_RETRY_TEMPERATURE = 0.7  # from its third edit on: at 0, a model that is stuck makes the same ones again
_EXPLAINED = "edit_file"  # it finds the right line far more often if it must first say what is wrong
_CHAT = ChatCompletions()
_OPENING = f'{{"name":"{_ANSWER.name}","arguments":{{"answer":"'
_ANSWER_BEGINS = re.compile(r"\s*" + r"\s*".join(map(re.escape, re.findall(r'"\w+"|.', _OPENING))))
# Whole characters of a JSON string. An escaped surrogate counts only with its other half.
_CHARACTERS = re.compile(r'(?:[^"\\]+|\\["\\/bfnrt]|\\u(?i:(?!d[89a-f])[0-9a-f]{4}|d[0-9a-f]{3}(?-i:\\u)[0-9a-f]{4}))*')


class Constrained:
    path = _CHAT.path
    reads_history = True
    usage, unsigned = _CHAT.usage, _CHAT.unsigned

    def encode(self, message: Message) -> Sequence[Mapping[str, Any]]:
        if isinstance(message, UserMessage):
            return _CHAT.encode(message)
        if isinstance(message, ToolResults):
            parts = [f"{'Error from' if r.is_error else 'Result of'} {r.name}:\n{r.output}" for r in message.results]
            files = tuple(file for result in message.results for file in result.files)
            return _CHAT.encode(UserMessage("\n\n".join(parts), files))
        calls = message.calls or [ToolCall("", _ANSWER.name, {"answer": message.text})]
        return [{"role": "assistant", "content": "\n".join(_written(call, message.text) for call in calls)}]

    def body(self, request: Request) -> Mapping[str, Any]:
        answer = next((tool for tool in request.tools if _gives_output(tool)), _ANSWER)
        listed = [*(tool for tool in request.tools if not tool.incidental and tool is not answer), answer]
        lines = [
            f"{t.name}({', '.join(_shape(t).get('properties', ()))}): {one_line(t.description, 200)}" for t in listed
        ]
        system = "\n".join([request.system, "", _RULE, *lines]).strip()
        worked = examples.showing({tool.name for tool in listed})
        shown = [item for message in worked for item in self.encode(message)]
        chat = replace(request, system=system, tools=(), items=[*shown, *request.items])
        so_far = History(request.system, request.messages, is_judged=any(tool.name == CHECK for tool in listed))
        schema = {"anyOf": [_call_schema(tool, so_far) for tool in _allowed(request, listed, so_far)]}
        response_format = {"type": "json_schema", "json_schema": {"name": "call", "schema": schema}}
        return {
            "temperature": _RETRY_TEMPERATURE if so_far.failed_checks > 1 else 0,
            **_CHAT.body(chat),
            "response_format": response_format,
        }

    def parse(self, body: Any) -> Reply:
        """A server may ignore the schema without a word, so nothing is taken on trust."""
        reply = _CHAT.parse(body)
        if reply.reason:
            return reply
        text = reply.message.text
        written = ToolCall.decode("", "", text).arguments or {}
        name, arguments = written.get("name"), written.get("arguments")
        if name == _ANSWER.name and isinstance(arguments, dict) and isinstance(arguments.get("answer"), str):
            return replace(reply, message=AssistantMessage(arguments["answer"]))
        if reply.stop == "length":
            return replace(reply, message=AssistantMessage(), reasoning=text)
        valid = isinstance(name, str) and isinstance(arguments, dict)
        call = ToolCall("", str(name or ""), arguments) if valid else ToolCall("", str(name or ""), None, text)
        why = written.get("why")
        return replace(reply, message=AssistantMessage(why if isinstance(why, str) else "", (call,)))

    def stream(self, body: Json) -> ChatStream:
        return _AnswerStream()


class _AnswerStream(ChatStream):
    """Its text is the answer inside the JSON. A call of any other tool says nothing."""

    def __init__(self) -> None:
        super().__init__(wants_usage=True)
        self._thoughts, self._unread = ThoughtFilter(), ""
        self._answering = False

    def new_text(self) -> str:
        self._unread += self._thoughts.feed(super().new_text())
        if not self._answering and (opening := _ANSWER_BEGINS.match(self._unread)):
            self._unread, self._answering = self._unread[opening.end() :], True
        if not (self._answering and (whole := _CHARACTERS.match(self._unread))):
            return ""
        self._unread = self._unread[whole.end() :]
        return str(json.loads(f'"{whole[0]}"', strict=False))


def _gives_output(tool: ToolSchema) -> bool:
    """An agent without typed output may have a Python tool of the same name."""
    return (tool.name, tool.description) == (output_schemas.TOOL, output_schemas.DESCRIPTION)


def _allowed(request: Request, listed: list[ToolSchema], so_far: History) -> list[ToolSchema]:
    """Left to itself, a small model answers before it has looked or checked, or never stops."""
    answer = listed[-1]
    if request.last_turn or so_far.repeats_itself or so_far.passed or so_far.failed_checks >= _MAX_FAILED_CHECKS:
        return [answer]
    check = [tool for tool in listed if tool.name == CHECK]
    if check and so_far.just_wrote:
        return check
    left_out = {CHECK} if so_far.calls and so_far.calls[-1].name == CHECK else set()
    if not so_far.calls or so_far.failed_checks:
        left_out.add(answer.name)
    if any(tool.name == "read_file" for tool in listed):
        left_out |= set() if so_far.editable_lines else {"edit_file"}
        left_out |= {"write_file"} if check and not so_far.calls else set()
    # A result may point to a tool that isn't listed, such as the one that shows its next page.
    pointed_to = [tool for tool in request.tools if tool.incidental and f"{tool.name}(" in so_far.last_result]
    return [tool for tool in (*listed, *pointed_to) if tool.name not in left_out] or [answer]


def _written(call: ToolCall, why: str) -> str:
    arguments = _ordered(call.arguments or {}, examples.arguments_for(call.name))
    reason = {"why": why} if call.name == _EXPLAINED else {}
    return json.dumps({"name": call.name, **reason, "arguments": arguments}, ensure_ascii=False)


# Below, `samples` are the values that the worked examples have at one place in a tool's arguments.
def _keys(keys: Iterable[str], samples: list[Any]) -> list[str]:
    """In the examples' order, which is the order to decide them in, however they were stored."""
    order = [key for sample in samples if isinstance(sample, dict) for key in sample]
    return sorted(keys, key=lambda key: (order.index(key) if key in order else len(order), key))


def _under(samples: list[Any], key: str) -> list[Any]:
    return [sample[key] for sample in samples if isinstance(sample, dict) and key in sample]


def _items(samples: list[Any]) -> list[Any]:
    return [item for sample in samples if isinstance(sample, list) for item in sample]


def _ordered(value: Any, samples: list[Any]) -> Any:
    if isinstance(value, dict):
        return {key: _ordered(value[key], _under(samples, key)) for key in _keys(value, samples)}
    return [_ordered(item, _items(samples)) for item in value] if isinstance(value, list) else value


def _call_schema(tool: ToolSchema, so_far: History) -> dict[str, Any]:
    shape = _shape(tool)
    if tool.name == "edit_file" and (choices := so_far.editable_lines):
        # A small model can't copy a line exactly, but it can choose one.
        fixed = ({"path": {"const": path}, "old": {"enum": lines}} for path, lines in choices.items())
        shape = {"anyOf": [shape | {"properties": shape["properties"] | each} for each in fixed]}
    if tool.name == "read_file" and so_far.files_to_read:
        shape["properties"]["path"] = {"enum": so_far.files_to_read}
    reason = {"why": {"type": "string"}} if tool.name == _EXPLAINED else {}
    properties = {"name": {"const": tool.name}, **reason, "arguments": shape}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _shape(tool: ToolSchema) -> dict[str, Any]:
    definitions = tool.parameters.get("$defs") or tool.parameters.get("definitions", {})
    # A cap would cut an answer short without a word.
    most = None if _gives_output(tool) else _MAX_ITEMS
    shape = _simplified(tool.parameters, examples.arguments_for(tool.name), definitions, most)
    for name, pattern in examples.PATTERNS.get(tool.name, {}).items():
        shape["properties"][name]["pattern"] = pattern
    return shape


def _selections(usual: list[str], names: list[str]) -> list[list[str]]:
    """Lists of `names` that start with the usual ones. A free choice of tools leaves out some that the task needs."""
    start = [name for name in usual if name in names]
    others = [name for name in names if name not in start]
    return [start, *([*start, name] for name in others), *([[*start, *others]] if len(others) > 1 else [])]


def _simplified(schema: Any, samples: list[Any], definitions: dict[str, Any], most: int | None) -> dict[str, Any]:
    """Only what a grammar is sure to take. Where there are examples, only the keys that they use."""
    if not isinstance(schema, dict):
        return {}
    if isinstance(reference := schema.get("$ref"), str):
        others = dict(definitions)  # a definition that refers to itself ends in "anything"
        return _simplified(others.pop(reference.rpartition("/")[2], None), samples, others, most)
    simple = {key: schema[key] for key in ("type", "enum", "const") if key in schema}
    if options := schema.get("anyOf") or schema.get("oneOf"):
        simple["anyOf"] = [_simplified(option, samples, definitions, most) for option in options]
    if samples and (names := schema.get("items", {}).get("enum")):
        return {"enum": _selections(samples[0], names)}
    if "items" in schema:
        simple["items"] = _simplified(schema["items"], _items(samples), definitions, most)
        simple |= {"maxItems": most} if most else {}
    if "properties" in schema and (schema["properties"] or most):  # an output without any may hold anything
        known, required = schema["properties"], schema.get("required", [])
        keys = [key for key in _keys(known, samples) if not samples or key in required or _under(samples, key)]
        simple["properties"] = {key: _simplified(known[key], _under(samples, key), definitions, most) for key in keys}
        simple["required"] = [key for key in keys if key in required or 0 < len(samples) == len(_under(samples, key))]
        simple["additionalProperties"] = False
    return simple
