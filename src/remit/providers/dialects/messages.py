"""Anthropic Messages."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from remit.domain.attachments import Attachment
from remit.domain.ledger import FLOOR_TOKENS
from remit.providers import vision
from remit.providers.catalog import Model, tier_in
from remit.providers.dialects.base import (
    Json,
    Request,
    Terms,
    cannot_price,
    parts,
    refuse_keys,
    text_of,
    tokens,
    whole,
    with_files,
    word,
)
from remit.providers.dialects.stops import stop_for
from remit.providers.dialects.streams import Stream, append
from remit.providers.types import (
    AssistantMessage,
    Message,
    Reply,
    Stop,
    ToolCall,
    ToolResult,
    ToolResults,
    Usage,
    UserMessage,
)

if TYPE_CHECKING:
    from anthropic.types import ContentBlockParam, DocumentBlockParam, ImageBlockParam, MessageParam, TextBlockParam
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

MIN_THINKING = 1024
# The client runs these. The provider runs the rest, at a cost that no cap bounds.
_TRAINED_TOOLS = ("bash_", "text_editor_", "computer_", "memory_", "browser_toolset_")
_TRAINED_TOOL_TOKENS = 8192  # the provider writes their descriptions
_COUNTED = ("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "context_management")


class Messages:
    path = "/v1/messages"
    reads_history = False
    history = "messages"

    def encode(self, message: Message) -> "Sequence[MessageParam]":
        if isinstance(message, UserMessage):
            return [{"role": "user", "content": _content(message.text, message.files)}]
        if isinstance(message, ToolResults):
            return [{"role": "user", "content": [_result(result) for result in message.results]}]
        blocks: list[ContentBlockParam]
        blocks = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments or {}} for c in message.calls]
        if message.opaque:
            # The reply's blocks, in their order. A call has only its place there: the rest is on its own step.
            calls = iter(blocks)
            blocks = [next(calls) if block["type"] == "tool_use" else block for block in message.opaque]
        elif message.text.strip():
            blocks.insert(0, {"type": "text", "text": message.text})
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def unsigned(self, opaque: Any) -> None:
        return None

    def body(self, request: Request) -> Mapping[str, Any]:
        typed: MessageCreateParamsNonStreaming = {
            "model": request.model.name,
            "max_tokens": request.max_output,
            "messages": list(request.items),
            "cache_control": {"type": "ephemeral"},  # caches up to the last block, for this run's next turn
        }
        if request.system.strip():  # and up to here, for the agent's other runs
            typed["system"] = [{"type": "text", "text": request.system, "cache_control": {"type": "ephemeral"}}]
        if request.tools:
            typed["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        body = {**request.model.options, **typed, **({"stream": True} if request.stream else {})}
        _fit_thinking(body)
        return body

    def cap(self, body: Json, model: Model, max_output: int) -> None:
        if body.get("max_tokens") != max_output:
            body["max_tokens"] = max_output
            _fit_thinking(body)

    def parse(self, body: Any) -> Reply:
        blocks = [block for block in body["content"] or () if word(block, "type")]

        def all_of(kind: str) -> list[str]:
            return [str(block[kind]) for block in blocks if block["type"] == kind and block.get(kind)]

        details = (word(body.get("stop_details"), key) for key in ("category", "explanation"))
        stop, reason = stop_for(word(body, "stop_reason"), *details)
        message = AssistantMessage("".join(all_of("text")), _calls(blocks), _opaque(blocks, stop))
        return Reply(message, "\n\n".join(all_of("thinking")), stop, self.usage(body), reason)

    def usage(self, body: Any) -> Usage | None:
        raw = body.get("usage")
        if not isinstance(raw, dict):
            return None
        # A summary that the provider wrote first is billed, and is not in the top figures.
        passes = [raw, *(each for each in parts(raw.get("iterations")) if word(each, "type") == "compaction")]
        names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
        fresh, cached, stored, written = (sum(tokens(each, name) for each in passes) for name in names)
        long = min(stored, sum(tokens(each.get("cache_creation"), "ephemeral_1h_input_tokens") for each in passes))
        regional = word(raw, "inference_geo") not in (None, "", "global", "not_available")
        usage = Usage(fresh, cached, stored - long, long, written, word(raw, "speed"), raw, regional=regional)
        return usage if usage.input else None

    def terms(self, body: Json) -> Terms:
        refuse_keys(body, "mcp_servers", "container", "fallbacks", "compaction", "resumption")
        if body.get("inference_geo") not in (None, "global", "us"):
            raise cannot_price(f"inference_geo {body['inference_geo']}")
        if any(edit["type"].startswith("compact") for edit in (body.get("context_management") or {}).get("edits", ())):
            raise cannot_price("compaction by the provider")
        terms = Terms(whole(body, "max_tokens"), service_tier=tier_in(body))
        terms.unbounded = word(body.get("thread"), "type") == "continue"
        if tokens(body.get("thinking"), "budget_tokens"):
            terms.min_output += MIN_THINKING
        tools = body.get("tools") or ()
        for kind in {tool.get("type") or "custom" for tool in tools} - {"custom"}:
            if not kind.startswith(_TRAINED_TOOLS):
                raise cannot_price(f"the provider-side tool {kind}")
            terms.hidden_tokens += _TRAINED_TOOL_TOKENS
        _note_blocks(terms, [{"cache_control": body.get("cache_control")}, *tools, *parts(body.get("system"))])
        _note_blocks(terms, body["messages"])
        return terms

    def backwards(self, body: Json) -> Iterator[Message]:
        for message in reversed(body["messages"]):
            blocks = parts(message["content"])
            if message["role"] == "assistant":
                yield AssistantMessage(calls=_calls(blocks))
            elif message["role"] == "user":
                for block in reversed(blocks):
                    if block.get("type") == "tool_result":
                        text, failed = text_of(block.get("content")), bool(block.get("is_error"))
                        yield ToolResults((ToolResult(str(block.get("tool_use_id")), "", text, failed),))
                    else:
                        yield UserMessage(text_of([block]))

    def counting(self, body: Json) -> tuple[str, Json] | None:
        counted = {name: body[name] for name in _COUNTED if name in body}
        return None if body.get("thread") else ("/v1/messages/count_tokens", counted)

    def stream(self, body: Json) -> Stream:
        return _MessagesStream()


def _result(result: ToolResult) -> "ContentBlockParam":
    content = _content(result.output, result.files) if result.files else result.output
    is_error = result.is_error and not result.files  # an error can hold only text
    return {"type": "tool_result", "tool_use_id": result.call_id, "content": content, "is_error": is_error}


def _content(text: str, files: Sequence[Attachment]) -> "list[TextBlockParam | ImageBlockParam | DocumentBlockParam]":
    return [_block(part) for part in with_files(text, files)]


def _block(part: str | Attachment) -> "TextBlockParam | ImageBlockParam | DocumentBlockParam":
    if isinstance(part, str):
        return {"type": "text", "text": part}
    data = vision.placeholder(part)
    if part.is_pdf:
        return {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}
    return {"type": "image", "source": {"type": "base64", "media_type": cast(Any, part.type), "data": data}}


def _fit_thinking(body: Json) -> None:
    """A thinking budget must leave room for an answer under the cap."""
    if tokens(body.get("thinking"), "budget_tokens") > (room := max(body["max_tokens"] - FLOOR_TOKENS, 0)):
        thinking = body.pop("thinking")
        if room >= MIN_THINKING:
            body["thinking"] = {**thinking, "budget_tokens": room}


def _calls(blocks: list[Json]) -> tuple[ToolCall, ...]:
    uses = (block for block in blocks if block.get("type") == "tool_use")
    return tuple(ToolCall.decode(use.get("id"), use.get("name"), use.get("input")) for use in uses)


def _opaque(blocks: list[Json], stop: Stop) -> list[Json] | None:
    """The reply's layout, if it has more than text and calls. Blank text and unsigned thinking would be refused."""
    kept = [
        {"type": "tool_use"} if block["type"] == "tool_use" else block
        for block in blocks
        if not (block["type"] == "text" and not (word(block, "text") or "").strip())
        and not (block["type"] == "thinking" and not block.get("signature"))
    ]
    kinds = {block["type"] for block in kept}
    only_thought = kinds <= {"thinking", "redacted_thinking"} and stop != "pause"
    return None if only_thought or kinds <= {"text", "tool_use"} else kept


def _note_blocks(terms: Terms, blocks: Sequence[Json]) -> None:
    for block in blocks:
        terms.long_cache |= word(block.get("cache_control"), "ttl") == "1h"
        kind, source = block.get("type"), block.get("source")
        if kind == "image":
            terms.add_image(word(source, "data"))
        elif kind == "document" and word(source, "type") != "text":
            terms.unbounded = True
        elif isinstance(block.get("content"), list):
            _note_blocks(terms, block["content"])


class _MessagesStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {"usage": {}}
        self._blocks: dict[object, Json] = {}
        self._has_total = False  # the start counts only the first token of the output

    def take(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._message["usage"] = dict(event["message"].get("usage") or {})
            case "content_block_start":
                self.started = True
                self._blocks[event.get("index")] = dict(event["content_block"])
                self.say(event["content_block"].get("text"))
            case "content_block_delta":
                self.started = True
                self.say(event["delta"].get("text"))
                block = self._blocks.setdefault(event.get("index"), {"type": "text"})
                for name in ("text", "thinking", "signature", "partial_json"):
                    append(block, name, event["delta"].get(name))
            case "message_delta":
                self._message |= _given(event.get("delta"))
                # Its counts are totals, and it may leave out those that the start gave.
                self._message["usage"] |= (usage := _given(event.get("usage")))
                self._has_total |= "output_tokens" in usage
                self.complete = True
            case "message_stop":
                self.complete = self.ended = True

    def gathered(self) -> Json:
        blocks = [{**b, "input": b["partial_json"]} if b.get("partial_json") else b for b in self._blocks.values()]
        lacks_usage = self.complete and not self._has_total
        return {**self._message, "content": blocks, **({"usage": None} if lacks_usage else {})}


def _given(fields: Json | None) -> Json:
    return {name: value for name, value in (fields or {}).items() if value is not None}
