"""A scripted model provider. It speaks real HTTP, keeps its own bill, and refuses what real providers refuse."""

import asyncio
import inspect
import itertools
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web

KEY = "sk-dummy-provider-key-0123456789"
MODEL = "openai-chat:scripted"
INPUT_RATE, OUTPUT_RATE = 2, 10  # micro-dollars per token


@dataclass
class Reply:
    """What the model says. `tokens` is how many it would write, if the request's cap allowed."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments), where arguments may be raw text
    tokens: int = 20
    call_id: str | None = None  # the same for every call, as some providers do
    usage: bool = True


@dataclass
class Refuse:
    status: int
    message: str = "refused"
    headers: dict = field(default_factory=dict)


@dataclass
class Drop:
    """Bill the call, and close the connection without an answer."""

    tokens: int = 20


def say(text, **more):
    return Reply(text, **more)


def call(name, /, **arguments):
    return Reply(calls=[(name, arguments)])


@dataclass
class Seen:
    """One request, in no dialect's format."""

    body: dict
    headers: dict
    system: str
    said: list  # the user's messages
    results: list  # every tool result, in order
    tools: list  # names
    turn: int  # replies in its history
    max_output: int | None
    input_tokens: int = 0
    cost: int | None = None  # set once it is billed

    @property
    def prompt(self):
        return self.said[0]

    @property
    def task(self):
        """The first line of the task that it was given, in a goal."""
        return self.prompt.partition("Your task:\n")[2].partition("\n")[0]


def turns(*replies):
    """A script that gives its nth reply to a history with n replies, and the last from then on."""
    return lambda seen: replies[min(seen.turn, len(replies) - 1)]


class Provider:
    """Set `script` to a function, plain or async, from `Seen` to `Reply`, `Refuse` or `Drop`."""

    def __init__(self, host="127.0.0.1"):
        self.script = turns(say("Done."))
        self.requests = []
        self.violations = []  # requests that a real provider would have refused as malformed
        self.bill = self.tokens = 0
        self.window = None
        self._ids = itertools.count()
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.url = self._wait(self._start(host))

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def _start(self, host):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/v1/chat/completions", self._chat)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, host, 0, backlog=4096).start()
        return f"http://{host}:{self._runner.addresses[0][1]}"

    def close(self):
        self._wait(self._runner.cleanup())
        self.loop.call_soon_threadsafe(self.loop.stop)

    async def _chat(self, request):
        if request.headers.get("Authorization") != f"Bearer {KEY}":
            return _error(Refuse(401, "Incorrect API key provided."))
        raw = await request.read()
        body = json.loads(raw)
        if problem := _unpaired(body["messages"]):
            self.violations.append(problem)
            return _error(Refuse(400, problem))
        seen = _read_chat(body, dict(request.headers))
        seen.input_tokens = len(raw) // 4
        self.requests.append(seen)
        if self.window and seen.input_tokens > self.window:
            return _error(Refuse(400, f"This model's maximum context length is {self.window} tokens."))
        reply = self.script(seen)
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, Refuse):
            return _error(reply)
        written = min(reply.tokens, seen.max_output or reply.tokens)
        seen.cost = seen.input_tokens * INPUT_RATE + written * OUTPUT_RATE
        self.bill += seen.cost
        self.tokens += seen.input_tokens + written
        if isinstance(reply, Drop):
            request.transport.abort()
            return web.Response()
        return web.json_response(self._write_chat(seen, reply, written))

    def _write_chat(self, seen, reply, written):
        calls = [
            {
                "id": reply.call_id or f"call_{next(self._ids)}",
                "type": "function",
                "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
            }
            for name, given in reply.calls
        ]
        message = {"role": "assistant", "content": reply.text or None, **({"tool_calls": calls} if calls else {})}
        finish = "length" if written < reply.tokens else "tool_calls" if calls else "stop"
        read = seen.input_tokens
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return {
            "id": f"chatcmpl-{next(self._ids)}",
            "object": "chat.completion",
            "created": 0,
            "model": seen.body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            **({"usage": usage} if reply.usage else {}),
        }


def _error(refusal):
    return web.json_response({"error": {"message": refusal.message}}, status=refusal.status, headers=refusal.headers)


def _read_chat(body, headers):
    def of(role):
        return [message["content"] for message in body["messages"] if message["role"] == role]

    tools = [tool["function"]["name"] for tool in body.get("tools", ())]
    cap = body.get("max_completion_tokens") or body.get("max_tokens")
    return Seen(body, headers, "".join(of("system")), of("user"), of("tool"), tools, len(of("assistant")), cap)


def _unpaired(messages):
    waiting, used = set(), set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "A tool message must answer a tool call in the message before."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        for each in message.get("tool_calls", ()):
            if each["id"] in used:
                return "Tool call ids must be unique."
            used.add(each["id"])
            waiting.add(each["id"])
    return "Each tool call must be followed by its result." if waiting else None
