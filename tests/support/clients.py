"""The official SDKs, used as any program uses them, in one shape for all three dialects."""

import json

import anthropic
import openai
import pytest

API_ERRORS = (openai.APIError, anthropic.APIError)


class _Client:
    """`ask` sends the history and returns the reply's text. `answer` adds a result for each call of the last reply."""

    def __init__(self, origin, token, *, stream=False, **options):
        self.stream, self.options = stream, {"model": "scripted", **options}
        self.sdk = self.connect(f"{origin}/gateway", token)
        self.history, self.calls = [], []  # a call is (id, arguments)

    def connect(self, url, token):
        return openai.AsyncOpenAI(base_url=f"{url}/openai/v1", api_key=token)

    def fork(self):
        """Another conversation on the same connections."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, history=[], calls=[])
        return other

    async def ask(self, words=None):
        self.history += [{"role": "user", "content": words}] if words else []
        return await self.send()

    def answer(self, tool):
        self.history += self.results([(call_id, tool(**arguments)) for call_id, arguments in self.calls])


class Chat(_Client):
    path = "openai/v1/chat/completions"

    async def send(self):
        request = {"messages": self.history, **self.options}
        if self.stream:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            async for chunk in await self.sdk.chat.completions.create(stream=True, **request):
                assert chunk.choices  # as programs that didn't ask for usage assume
                state.handle_chunk(chunk)
            message = state.current_completion_snapshot.choices[0].message
        else:
            message = (await self.sdk.chat.completions.create(**request)).choices[0].message
        self.history.append(message.model_dump(exclude_none=True))
        self.calls = [(call.id, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
        return message.content or ""

    def results(self, pairs):
        return [{"role": "tool", "tool_call_id": call_id, "content": output} for call_id, output in pairs]


class Responses(_Client):
    path = "openai/v1/responses"

    async def send(self):
        response = await self.sdk.responses.create(input=self.history, stream=self.stream, **self.options)
        if self.stream:
            response = [event async for event in response][-1].response
        self.history += [item.model_dump(exclude_none=True) for item in response.output]
        self.calls = [
            (item.call_id, json.loads(item.arguments)) for item in response.output if hasattr(item, "call_id")
        ]
        return response.output_text

    def results(self, pairs):
        return [{"type": "function_call_output", "call_id": call_id, "output": output} for call_id, output in pairs]


class Messages(_Client):
    path = "anthropic/v1/messages"

    def connect(self, url, token):
        return anthropic.AsyncAnthropic(base_url=f"{url}/anthropic", api_key=token)

    async def send(self):
        request = {"messages": self.history, "max_tokens": 8000, **self.options}
        if self.stream:
            async with self.sdk.messages.stream(**request) as stream:
                message = await stream.get_final_message()
        else:
            message = await self.sdk.messages.create(**request)
        blocks = [block.model_dump(exclude_none=True) for block in message.content]
        self.history.append({"role": "assistant", "content": blocks})
        self.calls = [(block["id"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        return "".join(block.get("text", "") for block in blocks)

    def results(self, pairs):
        blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": output} for call_id, output in pairs]
        return [{"role": "user", "content": blocks}]


every_client = pytest.mark.parametrize("client", [Chat, Responses, Messages])
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
