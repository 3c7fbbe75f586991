"""The provider's routes and its bill."""

import asyncio
import base64
import contextlib
import inspect
import json
import threading
from functools import partial

from aiohttp import web

from tests.support.provider import chat, messages, responses
from tests.support.provider.script import Drop, Hang, NoCredit, Page, Refuse, Reset, Seen, say, turns
from tests.support.provider.wire import Malformed, files_in, named

KEY = "sk-dummy-provider-key-0123456789"
MODEL = "openai-chat:scripted"
MODELS = (MODEL, "openai:scripted", "anthropic:scripted")  # one for each dialect
INPUT_RATE, OUTPUT_RATE = 2, 10  # micro-dollars per token
BYTES_PER_TOKEN = 4
_TOO_LONG = {
    chat: "This model's maximum context length is {} tokens.",
    responses: "Your input exceeds the context window of this model.",
    messages: "prompt is too long: more than {} tokens",
}


class Provider:
    """Set `script` to a function, plain or async, from `Seen` to a `Reply` or one of the faults in `script.py`."""

    def __init__(self, host="127.0.0.1"):
        self.script = turns(say("Done."))
        self.requests = []
        self.probes = []  # the tiny calls that test a provider in trouble, which `script` never sees
        self.trouble = lambda seen: None  # a fault that it returns comes before `script`, and meets probes too
        self.counts = 0  # requests for a token count
        self.violations = []  # requests that a real provider would have refused as malformed
        self.bill = self.tokens = 0
        self.window = None
        self.file_tokens = 1000  # what an image or PDF is billed as
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.url = self._wait(self._start(host))

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def _start(self, host):
        app = web.Application(client_max_size=2**28, middlewares=[_check_key])
        for path, dialect in {"chat/completions": chat, "responses": responses, "messages": messages}.items():
            app.router.add_post(f"/v1/{path}", partial(self._answer, dialect))
        app.router.add_post("/v1/embeddings", self._embed)
        app.router.add_post("/v1/messages/count_tokens", self._count)
        app.router.add_post("/v1/responses/input_tokens", self._count)
        app.router.add_get("/v1/models", _models)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, host, 0, backlog=4096).start()
        return f"http://{host}:{self._runner.addresses[0][1]}"

    def close(self):
        self._wait(self._runner.cleanup())
        self.loop.call_soon_threadsafe(self.loop.stop)

    def _charge(self, seen, written):
        seen.cost = seen.input_tokens * INPUT_RATE + written * OUTPUT_RATE
        self.bill += seen.cost
        self.tokens += seen.input_tokens + written

    async def _answer(self, dialect, request):
        raw = await request.read()
        try:
            seen = dialect.read(json.loads(raw), dict(request.headers))
        except Malformed as problem:
            self.violations.append(str(problem))
            return _error(Refuse(400, str(problem)))
        seen.input_tokens, seen.url = len(raw) // BYTES_PER_TOKEN, request.path_qs
        if b"base64" in raw:
            encoded = list(files_in(seen.body))
            seen.files = [(kind, base64.b64decode(data)) for kind, data in encoded]
            seen.input_tokens += sum(self.file_tokens - len(data) // BYTES_PER_TOKEN for _, data in encoded)
        is_probe = seen.said == ["Say OK."]
        (self.probes if is_probe else self.requests).append(seen)
        if self.window and seen.input_tokens > self.window:
            return _error(Refuse(400, _TOO_LONG[dialect].format(self.window)))
        reply = self.trouble(seen) or (say("OK", tokens=1) if is_probe else self.script(seen))
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, Refuse | NoCredit | Page | Reset) or (isinstance(reply, Hang) and not reply.billed):
            return await _fault(request, dialect, reply)
        written = min(reply.tokens, seen.max_output or reply.tokens)
        self._charge(seen, written * (seen.body.get("n") or 1))
        if isinstance(reply, Drop | Hang):
            return await _fault(request, dialect, reply)
        body = dialect.write(seen, reply, written)
        if reply.cut_at is not None:
            streamed = seen.body.get("stream")
            whole = ("".join(dialect.events(seen, body)) if streamed else json.dumps(body)).encode()
            if reply.cut_at < len(whole):
                return await _cut(request, whole, reply.cut_at, streamed)
        if seen.body.get("stream"):
            return await _stream(request, dialect.events(seen, body), reply.halfway, reply.after)
        return web.json_response(body)

    async def _embed(self, request):
        body = await request.json()
        inputs = body["input"] if isinstance(body["input"], list) else [body["input"]]
        seen = Seen(body, dict(request.headers), "", inputs, [], [], 0, None, url=request.path_qs)
        seen.input_tokens = sum(len(each) // BYTES_PER_TOKEN + 1 for each in inputs)
        self.requests.append(seen)
        self._charge(seen, 0)
        data = [{"object": "embedding", "index": index, "embedding": [0.5, 0.25]} for index in range(len(inputs))]
        usage = {"prompt_tokens": seen.input_tokens, "total_tokens": seen.input_tokens}
        return web.json_response({"object": "list", "model": body["model"], "data": data, "usage": usage})

    async def _count(self, request):
        if extra := {"max_tokens", "max_output_tokens", "stream", "store", "metadata"} & set(await request.json()):
            self.violations.append(problem := f"Extra inputs are not permitted: {extra}")
            return _error(Refuse(400, problem))
        self.counts += 1
        return web.json_response({"input_tokens": len(await request.read()) // BYTES_PER_TOKEN})


@web.middleware
async def _check_key(request, handler):
    key = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if "anthropic-version" in request.headers:
        key = key or request.headers.get("x-api-key")
    return await handler(request) if key == KEY else _error(Refuse(401, "Incorrect API key provided."))


async def _models(request):
    model = {"id": "scripted", "object": "model", "type": "model", "created": 0, "owned_by": "tests"}
    return web.json_response({"object": "list", "data": [model], "has_more": False})


async def _fault(request, dialect, fault):
    match fault:
        case Refuse():
            return _error(fault)
        case Page():
            headers = {"content-type": fault.content_type, **fault.headers}
            return web.Response(status=fault.status, body=fault.body, headers=headers)
        case NoCredit() if dialect is messages:
            return _error(Refuse(400, "Your credit balance is too low to access the Anthropic API."))
        case NoCredit():
            message = "You exceeded your current quota, please check your plan and billing details."
            error = {"message": message, "type": "insufficient_quota", "param": None, "code": "insufficient_quota"}
            return web.json_response({"error": error}, status=429)
        case Hang():
            while request.transport:
                await asyncio.sleep(0.02)
        case _ if request.transport:
            request.transport.abort()
    return web.Response()


async def _cut(request, whole, at, streamed):
    response = web.StreamResponse(headers={"content-type": "text/event-stream" if streamed else "application/json"})
    response.content_length = None if streamed else len(whole)
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        await response.write(whole[:at])
    if request.transport:
        request.transport.close()
    return response


async def _stream(request, events, halfway, after):
    middle = next(n for n, event in enumerate(events, 1) if after in event) if after else len(events) // 2
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        for index, event in enumerate(events):
            trouble = await halfway() if halfway and index == middle else None
            if isinstance(trouble, Refuse):
                await response.write(named([_problem(trouble)])[0].encode())
                break
            if isinstance(trouble, Drop):
                request.transport.close()
                break
            await response.write(event.encode())
    return response


def _problem(refusal):
    kind = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}.get(refusal.status)
    return {"type": "error", "error": {"type": kind or "invalid_request_error", "message": refusal.message}}


def _error(refusal):
    return web.json_response(_problem(refusal), status=refusal.status, headers=refusal.headers)
