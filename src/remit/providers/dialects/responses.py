"""OpenAI Responses. Nothing is stored at the provider: reasoning comes back encrypted, and is sent again."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import orjson

from remit.domain.attachments import Attachment
from remit.providers import vision
from remit.providers.catalog import Model
from remit.providers.dialects.base import (
    Json,
    Request,
    Terms,
    cannot_price,
    parts,
    refuse_keys,
    text_of,
    whole,
    with_files,
    word,
)
from remit.providers.dialects.chat import (
    IMAGE_DETAIL,
    cache_key,
    note_part,
    openai_terms,
    openai_usage,
    pdf_name,
    pin_tier,
)
from remit.providers.dialects.stops import stop_for
from remit.providers.dialects.streams import Stream, append
from remit.providers.types import (
    AssistantMessage,
    Message,
    Reply,
    ToolCall,
    ToolResult,
    ToolResults,
    Usage,
    UserMessage,
)

if TYPE_CHECKING:
    from openai.types.responses import ResponseInputContentParam, ResponseInputItemParam
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

_NO_REASONING = re.compile(r"(ft:)?(gpt-[34]|chatgpt)|.*-chat\b")  # these refuse to be asked for it
# The client runs these. The provider runs the rest, at a cost that no cap bounds.
_PLAIN_TOOLS = ("function", "custom")
_TRAINED_TOOLS = ("local_shell", "apply_patch", "computer", "computer_use_preview")
_TRAINED_TOOL_TOKENS = 4096  # the provider writes their descriptions
_COUNTED = (
    *("model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning"),
    *("previous_response_id", "conversation", "truncation"),
)


class Responses:
    path = "/responses"
    reads_history = False
    history = "input"

    def encode(self, message: Message) -> Sequence[Mapping[str, Any]]:
        if not (isinstance(message, AssistantMessage) and message.opaque):
            return self._plain(message)
        # The reply's items, in their order. A call's place holds only its item id: the rest is on its own step.
        calls = iter(self._plain(AssistantMessage(calls=message.calls)))
        return [{**next(calls), **item} if item["type"] == "function_call" else item for item in message.opaque]

    def unsigned(self, opaque: Any) -> None:
        return None

    def _plain(self, message: Message) -> "Sequence[ResponseInputItemParam]":
        if isinstance(message, UserMessage):
            return [{"role": "user", "content": _content(message.text, message.files)}]
        if isinstance(message, ToolResults):
            return [
                {"type": "function_call_output", "call_id": r.call_id, "output": _content(r.output, r.files)}
                for r in message.results
            ]
        items: list[ResponseInputItemParam] = [{"role": "assistant", "content": message.text}] if message.text else []
        for call in message.calls:
            items.append(
                {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments_json}
            )
        return items

    def body(self, request: Request) -> Mapping[str, Any]:
        model = request.model
        body: ResponseCreateParamsNonStreaming = {
            "model": model.name,
            "input": list(request.items),
            "max_output_tokens": request.max_output,
            "store": False,
        }
        if request.system:
            body["instructions"] = request.system
        if not _NO_REASONING.match(model.name):
            body["include"] = ["reasoning.encrypted_content"]
        if request.tools:
            # Strict mode would make every optional parameter required.
            body["tools"] = [
                {
                    "type": "function",
                    "name": t.name,
                    "description": t.description,
                    "parameters": t.parameters,
                    "strict": False,
                }
                for t in request.tools
            ]
        sent: Json = {**model.options, **body, **({"stream": True} if request.stream else {})}
        if model.provider.id == "openai":
            sent.setdefault("prompt_cache_key", cache_key(request))
        pin_tier(sent, model)
        return sent

    def cap(self, body: Json, model: Model, max_output: int) -> None:
        body["max_output_tokens"] = max_output
        pin_tier(body, model)

    def parse(self, body: Any) -> Reply:
        if body.get("error"):
            raise ValueError("The provider gave up halfway.")
        output = [item for item in body["output"] or () if word(item, "type")]
        messages = [item for item in output if item["type"] == "message"]
        contents = [parts(message.get("content")) for message in messages]
        said = ["".join(word(part, "text") or word(part, "refusal") or "" for part in each) for each in contents]
        thoughts = [
            text_of(item.get("summary") or item.get("content")) for item in output if item["type"] == "reasoning"
        ]
        calls = tuple(_call(item) for item in output if _is_call(item))
        stop, reason = stop_for(word(body, "status"))
        if why := word(body.get("incomplete_details"), "reason"):
            stop, reason = stop_for(why, otherwise="refusal")
        elif body.get("status") in ("queued", "in_progress"):
            stop, reason = "interrupted", body["status"]
        if any(part.get("type") == "refusal" for each in contents for part in each):
            stop, reason = stop_for("refusal")
        elif stop == "end" and not calls and messages and messages[-1].get("phase") == "commentary":
            stop = "pause"  # it has said what it will do next, which is not its answer
        message = AssistantMessage("\n\n".join(filter(None, said)), calls, _opaque(output))
        return Reply(message, "\n\n".join(filter(None, thoughts)), stop, self.usage(body), reason)

    def usage(self, body: Any) -> Usage | None:
        return openai_usage(body, "input_tokens", "output_tokens")

    def terms(self, body: Json) -> Terms:
        refuse_keys(body, "background", "prompt", "context_management", "image", "plugins", "models")
        terms = openai_terms(body, whole(body, "max_output_tokens"))
        terms.unbounded = bool(body.get("previous_response_id") or body.get("conversation"))
        _note_tools(terms, body.get("tools"))
        for item in _items(body):
            kind = item.get("type") or ("message" if "role" in item else "item_reference")
            if kind == "compaction_trigger":
                raise cannot_price(kind)
            terms.unbounded |= kind == "item_reference" or (kind == "reasoning" and not item.get("encrypted_content"))
            _note_tools(terms, item.get("tools"))
            content = item.get("output") if kind in _WITH_PARTS else item.get("content")
            for part in [content] if isinstance(content, dict) else parts(content):
                note_part(terms, part)
        return terms

    def backwards(self, body: Json) -> Iterator[Message]:
        for item in reversed(_items(body)):
            if item.get("role") == "user":
                yield UserMessage(text_of(item.get("content")))
            elif (kind := str(item.get("type"))).endswith("_output"):
                output = item.get("output", item.get("tools"))
                plain = isinstance(output, str) or (kind in _WITH_PARTS and isinstance(output, list))
                text = text_of(output) if plain else orjson.dumps(output).decode()
                yield ToolResults((ToolResult(str(item.get("call_id") or item.get("id")), "", text),))
            elif _is_call(item):
                yield AssistantMessage(calls=(_call(item),))
            elif item.get("role") == "assistant":
                yield AssistantMessage()

    def counting(self, body: Json) -> tuple[str, Json]:
        return "/responses/input_tokens", {name: body[name] for name in _COUNTED if name in body}

    def stream(self, body: Json) -> Stream:
        return _ResponsesStream()


_WITH_PARTS = ("function_call_output", "custom_tool_call_output", "computer_call_output")


def _content(text: str, files: Sequence[Attachment]) -> Any:
    """A message and a tool's result take the same parts."""
    return [_part(part) for part in with_files(text, files)] if files else text


def _part(part: str | Attachment) -> "ResponseInputContentParam":
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.is_pdf:
        return {"type": "input_file", "filename": pdf_name(part), "file_data": vision.data_url(part)}
    return {"type": "input_image", "image_url": vision.data_url(part), "detail": IMAGE_DETAIL}


def _items(body: Json) -> list[Json]:
    given = body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _is_call(item: Json) -> bool:
    return str(item.get("type")).endswith("_call") and bool(item.get("call_id") or item["type"] == "function_call")


def _call(item: Json) -> ToolCall:
    name = item.get("name") or item["type"].removesuffix("_call")
    given = {key: item[key] for key in ("input", "action", "actions", "operation") if key in item}
    full_name = f"{item['namespace']}__{name}" if item.get("namespace") else name
    return ToolCall.decode(item.get("call_id"), full_name, item.get("arguments", given))


def _opaque(output: list[Json]) -> list[Json] | None:
    kept: list[Json] = []
    for item in output:
        if item["type"] == "function_call":
            kept.append({name: item[name] for name in ("type", "id") if item.get(name)})
        elif _is_call(item):
            return None  # the loop offers no other kind of tool
        elif item["type"] == "message" or (item["type"] == "reasoning" and item.get("encrypted_content")):
            kept.append(item)
    while kept and kept[-1]["type"] == "reasoning":  # refused without the item that it led to
        kept.pop()
    return kept if any(item["type"] == "reasoning" or item.get("phase") for item in kept) else None


def _note_tools(terms: Terms, tools: Any) -> None:
    for tool in tools or ():
        kind = tool["type"]
        if kind == "namespace":
            _note_tools(terms, tool.get("tools"))
        elif kind not in _PLAIN_TOOLS:
            local_shell = kind == "shell" and word(tool.get("environment"), "type") in (None, "local")
            if not (kind in _TRAINED_TOOLS or local_shell or tool.get("execution") == "client"):
                raise cannot_price(f"the provider-side tool {kind}")
            terms.hidden_tokens += _TRAINED_TOOL_TOKENS


class _ResponsesStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._response: Json = {}
        self._items: list[Json] = []
        self._unfinished_text: Json = {}
        self._gap = ""  # what parts one message from the next

    def take(self, event: Json) -> None:
        kind = event["type"]
        self.started |= kind.startswith("response.output_")
        if kind == "response.output_text.delta":
            self.say(event["delta"] if self._unfinished_text else self._gap + event["delta"])
            append(self._unfinished_text, "text", event["delta"])
            self._gap = "\n\n"
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
            self._unfinished_text = {}
        elif kind in ("response.completed", "response.incomplete"):
            self._response, self.complete, self.ended = dict(event["response"]), True, True
        elif kind == "response.failed":
            self._response = dict(event["response"])
            self.fail(self._response.pop("error", None))

    def gathered(self) -> Json:
        text = [{"type": "message", "content": [self._unfinished_text]}] if self._unfinished_text else []
        return {**self._response, "output": self._response.get("output") or [*self._items, *text]}
