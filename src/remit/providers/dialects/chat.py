"""OpenAI Chat Completions, which Gemini, Ollama, vLLM, llama.cpp and OpenRouter also speak."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from remit.providers.dialects.base import Request, tokens
from remit.providers.types import AssistantMessage, Message, Reply, Stop, ToolCall, ToolResults, Usage, UserMessage

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionAssistantMessageParam, ChatCompletionMessageParam
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

_STOPS: dict[str, Stop] = {"length": "length", "content_filter": "refusal"}


class ChatCompletions:
    path = "/chat/completions"

    def encode(self, message: Message) -> "Sequence[ChatCompletionMessageParam]":
        if isinstance(message, UserMessage):
            return [{"role": "user", "content": message.text}]
        if isinstance(message, ToolResults):
            return [{"role": "tool", "tool_call_id": r.call_id, "content": r.output} for r in message.results]
        item: ChatCompletionAssistantMessageParam = {"role": "assistant", "content": message.text or None}
        if message.calls:
            item["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_json}}
                for call in message.calls
            ]
        return [item]

    def body(self, request: Request) -> Mapping[str, Any]:
        system: list[Any] = [{"role": "system", "content": request.system}] if request.system else []
        body: CompletionCreateParamsNonStreaming = {"model": request.model.name, "messages": [*system, *request.items]}
        # OpenAI's reasoning models refuse the old name, and several compatible servers ignore the new one.
        body["max_completion_tokens" if request.model.provider.id == "openai" else "max_tokens"] = request.max_output
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
                }
                for tool in request.tools
            ]
        return {**request.model.options, **body}

    def parse(self, body: Any) -> Reply:
        choice = body["choices"][0]
        message = choice["message"]
        calls = tuple(
            ToolCall.decode(call.get("id"), call["function"].get("name"), call["function"].get("arguments"))
            for call in message.get("tool_calls") or ()
        )
        return Reply(
            AssistantMessage(str(message.get("content") or message.get("refusal") or ""), calls),
            reasoning=str(message.get("reasoning_content") or message.get("reasoning") or ""),
            stop="refusal" if message.get("refusal") else _STOPS.get(choice.get("finish_reason"), "end"),
            usage=self.usage(body),
        )

    def usage(self, body: Any) -> Usage | None:
        raw = body.get("usage")
        if not (prompt := tokens(raw, "prompt_tokens")):
            return None
        read = min(prompt, tokens(raw.get("prompt_tokens_details"), "cached_tokens"))
        written = min(prompt - read, tokens(raw.get("prompt_tokens_details"), "cache_write_tokens"))
        # Gemini leaves thinking out of completion_tokens, but not out of the total.
        output = max(tokens(raw, "completion_tokens"), tokens(raw, "total_tokens") - prompt)
        return Usage(prompt - read - written, read, written, 0, output, body.get("service_tier"), raw)
