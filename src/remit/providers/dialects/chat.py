"""OpenAI Chat Completions, which Gemini, Ollama, vLLM, llama.cpp and OpenRouter also speak."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

import orjson

from remit.domain.attachments import Attachment
from remit.domain.errors import Invalid
from remit.domain.text import split_thought
from remit.providers import prices, vision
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
    ToolCall,
    ToolResult,
    ToolResults,
    Usage,
    UserMessage,
)

if TYPE_CHECKING:
    from openai.types.chat import (
        ChatCompletionAssistantMessageParam,
        ChatCompletionContentPartParam,
        ChatCompletionMessageParam,
    )
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

FROM_TOOLS = "These files are part of the tool results above. They are not from the user."
_SEARCHES = re.compile(r"-search-|:online$|^(groq/)?compound|^(perplexity/)?sonar")
_CAPS = ("max_completion_tokens", "max_tokens")
# These take tools here only if they don't reason. The other models since GPT-5.6 can't stop, and need Responses.
_TOOLS_WITHOUT_REASONING = re.compile(r"gpt-(5\.6|6-(sol|luna)|6\.1-terra)\b")
_OPENAI_NAME = re.compile(r"(ft:)?(gpt-\d|o\d|chatgpt)")
_FREE_AT_GOOGLE = {"thinking_config", "safety_settings", "thought_tag_marker"}
# By default a newer model takes a picture at its full size, with no useful bound on its tokens.
IMAGE_DETAIL: Final = "high"


class ChatCompletions:
    path = "/chat/completions"
    reads_history = False
    history = "messages"

    def encode(self, message: Message) -> Sequence[Mapping[str, Any]]:
        if not (isinstance(message, AssistantMessage) and message.opaque):
            return self._plain(message)
        item: Json = {**self._plain(message)[0], **message.opaque["message"]}
        for call, extra in zip(item.get("tool_calls", ()), message.opaque["calls"], strict=False):
            call.update(extra)
        return [item]

    def unsigned(self, opaque: Any) -> Any:
        """DeepSeek and Kimi refuse a call that comes back without its reasoning, which they don't sign."""
        kept = {name: said for name, said in opaque["message"].items() if name in ("reasoning_content", "reasoning")}
        details = opaque["message"].get("reasoning_details")
        if details and all(word(each, "type") == "reasoning.text" and not word(each, "signature") for each in details):
            kept["reasoning_details"] = details
        return {"message": kept, "calls": []} if kept else None

    def _plain(self, message: Message) -> "Sequence[ChatCompletionMessageParam]":
        if isinstance(message, UserMessage):
            parts = [self._part(part) for part in with_files(message.text, message.files)] if message.files else None
            return [{"role": "user", "content": parts or message.text}]
        if isinstance(message, ToolResults):
            results: list[ChatCompletionMessageParam] = [
                {"role": "tool", "tool_call_id": r.call_id, "content": r.output} for r in message.results
            ]
            # A tool's message can hold only text, so its files follow in a user's.
            files = tuple(file for result in message.results for file in result.files)
            return [*results, *self._plain(UserMessage(FROM_TOOLS, files))] if files else results
        item: ChatCompletionAssistantMessageParam = {"role": "assistant", "content": message.text}
        if message.calls:
            item["content"] = message.text or None
            item["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_json}}
                for call in message.calls
            ]
        return [item]

    def _part(self, part: str | Attachment) -> "ChatCompletionContentPartParam":
        if isinstance(part, str):
            return {"type": "text", "text": part}
        if part.is_pdf:
            return {"type": "file", "file": {"filename": pdf_name(part), "file_data": vision.data_url(part)}}
        return {"type": "image_url", "image_url": {"url": vision.data_url(part), "detail": IMAGE_DETAIL}}

    def body(self, request: Request) -> Mapping[str, Any]:
        model = request.model
        system: list[Any] = [{"role": "system", "content": request.system}] if request.system else []
        typed: CompletionCreateParamsNonStreaming = {"model": model.name, "messages": [*system, *request.items]}
        if request.tools:
            typed["tools"] = [
                {
                    "type": "function",
                    "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
                }
                for tool in request.tools
            ]
        body = {**model.options, **typed, **({"stream": True} if request.stream else {})}
        if model.provider.id == "openai" and _OPENAI_NAME.match(model.name):  # other servers may refuse the key
            body.setdefault("prompt_cache_key", cache_key(request))
        if request.tools and _TOOLS_WITHOUT_REASONING.match(model.name):
            body.setdefault("reasoning_effort", "none")
        if model.provider.id == "openrouter" and model.name.startswith("anthropic/"):  # the others cache unasked
            body["cache_control"] = {"type": "ephemeral"}
        if model.provider.id == "openrouter" and request.has_pdf:
            # For a model that can't read it, OpenRouter would run OCR, at a fee that no hold covers.
            others = [each for each in body.get("plugins", ()) if each.get("id") != "file-parser"]
            body["plugins"] = [*others, {"id": "file-parser", "pdf": {"engine": "native"}}]
        self.cap(body, model, request.max_output)
        return body

    def cap(self, body: Json, model: Model, max_output: int) -> None:
        # OpenAI's reasoning models refuse the old name, and several compatible servers ignore the new one.
        is_openai = model.provider.id == "openai" or ".azure.com" in model.base_url
        name = _CAPS[0] if is_openai and body.get("max_tokens") is None else _CAPS[1]
        for each in _CAPS:
            body.pop(each, None)
        body[name] = max_output
        pin_tier(body, model)
        if body.get("stream"):
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}

    def parse(self, body: Any) -> Reply:
        choice = body["choices"][0]
        message, finish = choice.get("message") or {}, word(choice, "finish_reason")
        if finish == "error":
            raise ValueError("The provider gave up halfway.")
        thought, said = split_thought(_said(message))
        reasoning = word(message, "reasoning_content") or word(message, "reasoning")
        stop, reason = stop_for("refusal" if message.get("refusal") else finish, _native_reason(choice))
        return Reply(
            AssistantMessage(said or word(message, "refusal") or "", _calls(message), self._opaque(message)),
            reasoning="\n\n".join(filter(None, [reasoning, thought])),
            stop=stop,
            usage=self.usage(body),
            reason=reason,
        )

    def _opaque(self, message: Json) -> Json | None:
        return _opaque(message, with_reasoning=bool(message.get("tool_calls")))

    def usage(self, body: Any) -> Usage | None:
        return openai_usage(body, "prompt_tokens", "completion_tokens")

    def terms(self, body: Json) -> Terms:
        # The last three are OpenRouter's: paid extras, and other models to fall back on.
        refuse_keys(body, "web_search_options", "audio", "prediction", "best_of", "plugins", "models", "preset")
        refuse_keys(body, "n_predict")  # llama.cpp's own cap, which wins over the one that is held
        extra = dict(body.get("extra_body") or {})
        google = extra.pop("google", None) or {}
        refuse_keys(google, *sorted(google.keys() - _FREE_AT_GOOGLE))
        refuse_keys(extra, *extra)
        if _SEARCHES.search(body["model"]):
            raise cannot_price("a model that searches the web")
        for kind in [
            *(tool.get("type", "function") for tool in body.get("tools") or ()),
            *(body.get("modalities") or ()),
        ]:
            if kind not in ("function", "custom", "text"):
                raise cannot_price(kind)
        caps = [cap for name in _CAPS if (cap := whole(body, name)) is not None]
        terms = openai_terms(body, min(caps, default=None))
        terms.choices = whole(body, "n") or 1
        for message in body["messages"]:
            refuse_keys(message, "audio")
            for part in parts(message.get("content")):
                note_part(terms, part)
                terms.long_cache |= word(part.get("cache_control"), "ttl") == "1h"
        return terms

    def backwards(self, body: Json) -> Iterator[Message]:
        for message in reversed(body["messages"]):
            if message["role"] == "user":
                yield UserMessage(text_of(message.get("content")))
            elif message["role"] == "tool":
                yield ToolResults((ToolResult(str(message.get("tool_call_id")), "", text_of(message.get("content"))),))
            elif message["role"] == "assistant":
                yield AssistantMessage(calls=_calls(message))

    def counting(self, body: Json) -> None:
        return None

    def stream(self, body: Json) -> Stream:
        return ChatStream(wants_usage=bool((body.get("stream_options") or {}).get("include_usage")))


class Gemini(ChatCompletions):
    """Gemini refuses a call that lacks its signature. This one stands in where another model made the call,
    or the history before it has changed."""

    _UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}

    def encode(self, message: Message) -> Sequence[Mapping[str, Any]]:
        items = super().encode(message)
        if isinstance(message, AssistantMessage) and message.calls and not message.opaque:
            items[0]["tool_calls"][0].update(self._UNSIGNED)
        return items

    def unsigned(self, opaque: Any) -> None:
        return None

    def _part(self, part: str | Attachment) -> "ChatCompletionContentPartParam":
        """It takes a PDF as if it were an image."""
        if isinstance(part, str):
            return super()._part(part)
        return {"type": "image_url", "image_url": {"url": vision.data_url(part)}}


class DeepSeek(ChatCompletions):
    """It wants the reasoning of every reply back, and refuses a reply without any, as another model's is."""

    def encode(self, message: Message) -> Sequence[Mapping[str, Any]]:
        items = super().encode(message)
        return [{"reasoning_content": " ", **items[0]}] if isinstance(message, AssistantMessage) else items

    def _opaque(self, message: Json) -> Json | None:
        return _opaque(message, with_reasoning=True)


def cache_key(request: Request) -> str:
    """The same for requests that begin alike. One key for all of an agent's runs would overflow its cache."""
    return hashlib.blake2b(orjson.dumps([request.system, request.items[:1]]), digest_size=16).hexdigest()


def pin_tier(body: Json, model: Model) -> None:
    """Unless told, OpenAI serves a call in its project's default tier, which may be dearer than what is held."""
    if model.leaves_tier_open and body.get("service_tier") in (None, "auto"):
        body["service_tier"] = "default"


def _native_reason(choice: Json) -> str | None:
    """OpenRouter gives the host's own word beside its own."""
    native = word(choice, "native_finish_reason")
    return None if native == choice.get("finish_reason") else native


def pdf_name(file: Attachment) -> str:
    """OpenAI goes by the ending."""
    return file.name if file.name.endswith(".pdf") else f"{file.name}.pdf"


def _calls(message: Json) -> tuple[ToolCall, ...]:
    def decode(call: Json) -> ToolCall:
        if custom := call.get("custom"):
            return ToolCall.decode(call.get("id"), custom.get("name"), {"input": custom.get("input")})
        function = call.get("function") or {}
        return ToolCall.decode(call.get("id"), function.get("name"), function.get("arguments"))

    return tuple(map(decode, message.get("tool_calls") or ()))


def _said(message: Json) -> str:
    return "".join(word(part, "text") or "" for part in parts(message.get("content")))


def _signature(part: Json) -> Json:
    return {"extra_content": part["extra_content"]} if part.get("extra_content") else {}


def _add_detail(details: list[Json], piece: Json) -> None:
    """OpenRouter streams readable reasoning in pieces, and then its signature. Encrypted reasoning comes whole."""
    last = details[-1] if details else {}
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type") or "")
    if not key or any(last.get(name) != piece.get(name) for name in ("type", "index")):
        details.append(dict(piece))
        return
    append(last, key, piece.get(key))
    last.update({name: value for name, value in piece.items() if value and name != key})


def _opaque(message: Json, *, with_reasoning: bool) -> Json | None:
    """What must go back as it came: Gemini's signatures, OpenRouter's details, and the reasoning behind a call."""
    calls = message.get("tool_calls") or ()
    names = ["extra_content", "reasoning_details"]
    if with_reasoning and not message.get("reasoning_details"):
        names += ["reasoning_content", "reasoning"]
    kept = {name: message[name] for name in names if message.get(name)}
    signed = [_signature(call) for call in calls]
    return {"message": kept, "calls": signed} if kept or any(signed) else None


def openai_usage(body: Any, read_key: str, written_key: str) -> Usage | None:
    """Both of OpenAI's dialects count cached tokens within the input."""
    raw = body.get("usage")
    if not (read := tokens(raw, read_key)):
        return None
    counts_output = any(isinstance(raw.get(key), int | float) for key in (written_key, "total_tokens"))
    if not counts_output and (body.get("choices") or body.get("output")):
        return None  # half a report: the output can't be taken for free
    details = raw.get(f"{read_key}_details")
    cached = min(read, tokens(details, "cached_tokens"))
    stored = min(read - cached, tokens(details, "cache_write_tokens"))
    # Gemini leaves thinking out of the output, but not out of the total.
    written = max(tokens(raw, written_key), tokens(raw, "total_tokens") - read)
    tier = word(body, "service_tier")
    if tier and tier.lower() in prices.USUAL_TIERS:
        tier = tier.lower()
    elif tier:
        raw = raw | {"service_tier": tier}  # so that the step shows why it cost more
    return Usage(read - cached - stored, cached, stored, 0, written, tier, raw, _charged(raw))


def _charged(usage: Json) -> int:
    """OpenRouter's own figure, in micro-dollars. It varies with the host that it chose for the call."""
    cost = usage.get("cost") if "is_byok" in usage else None
    return math.ceil(round(cost * 1e6, 3)) if isinstance(cost, int | float) and 0 < cost < 1e6 else 0


def openai_terms(body: Json, max_output: int | None) -> Terms:
    if max_output == 0:
        raise Invalid("An output cap of 0 means no cap to some providers. Send 1 or more, or leave it out.")
    if word(body.get("prompt_cache_options"), "ttl") not in (None, "30m"):
        raise cannot_price("a prompt cache kept past 30 minutes")
    if word(body.get("reasoning"), "mode") == "pro":  # several passes over the input, each billed
        raise cannot_price("reasoning in pro mode")
    long_cache = word(body.get("cache_control"), "ttl") == "1h"  # through OpenRouter
    return Terms(max_output, service_tier=tier_in(body), long_cache=long_cache)


def note_part(terms: Terms, part: Json) -> None:
    """Allow for a part of a message, in either of OpenAI's dialects."""
    kind = part.get("type")
    if kind in ("image_url", "input_image", "computer_screenshot"):
        url = word(part, "image_url") or word(part.get("image_url"), "url") or ""
        terms.add_image(url if url.startswith("data:image/") else None)  # Gemini takes PDFs here too
    elif kind in ("input_audio", "input_video", "video_url"):
        raise cannot_price(kind)
    elif kind not in ("text", "input_text", "output_text", "refusal", "reasoning_text", "thinking"):
        terms.unbounded = True


class ChatStream(Stream):
    """Of several choices, the trace keeps the first."""

    def __init__(self, *, wants_usage: bool) -> None:
        super().__init__()
        self._wants_usage = wants_usage
        self._top: Json = {}
        self._message: Json = {}
        self._finish: str | None = None
        self._calls: list[Json] = []
        self._open: dict[object, Json] = {}

    def take(self, event: Json) -> bool:
        for source in (event["x_groq"] or {}, event) if "x_groq" in event else (event,):
            if usage := source.get("usage"):
                self._top["usage"] = usage
        if tier := event.get("service_tier"):
            self._top["service_tier"] = tier
        for choice in event.get("choices") or ():
            delta, finish = choice.get("delta") or {}, choice.get("finish_reason")
            if finish == "error" or choice.get("error"):
                self.fail(choice.get("error"))
            # The first chunk usually has only the role.
            self.started = self.started or any(said for name, said in delta.items() if name != "role")
            if not choice.get("index"):
                self._finish = self._finish if finish in (None, "", "null") else finish  # some servers quote the null
                self.complete = self._finish is not None
                if delta:
                    self._add(delta)
        # A client that didn't ask for usage doesn't expect a chunk without choices.
        return bool(self._wants_usage or event.get("choices") or not event.get("usage"))

    def _add(self, delta: Json) -> None:
        if content := delta.get("content"):
            said = content if isinstance(content, str) else _said(delta)
            self.say(said)
            append(self._message, "content", said)
        for name in ("refusal", "reasoning_content", "reasoning"):
            if name in delta:
                append(self._message, name, delta[name])
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self._message.setdefault("reasoning_details", []), detail)
        if "extra_content" in delta:
            self._message.update(_signature(delta))
        for piece in delta.get("tool_calls") or ():
            call = self._open.get(piece.get("index"))
            # Gemini gives every call the same index, or none.
            if call is None or (piece.get("id") or call["id"]) != call["id"]:
                call = self._open[piece.get("index")] = {"id": piece.get("id"), "function": {}}
                self._calls.append(call)
            if "extra_content" in piece:
                call.update(_signature(piece))
            kind = "custom" if piece.get("custom") else "function"
            written = call.setdefault(kind, {})
            for name, more in (piece.get(kind) or {}).items():
                if isinstance(more, dict):  # some servers send the arguments whole, as a value
                    written[name] = more
                elif name != "name" or not written.get(name):
                    append(written, name, more)

    def gathered(self) -> Json:
        message = {**self._message, "tool_calls": self._calls}
        return {**self._top, "choices": [{"message": message, "finish_reason": self._finish}]}
