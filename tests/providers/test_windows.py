"""A local server's real window is learned, so that Remit shortens the history before the server does."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from remit import Agent, Remit
from tests.support.provider import call, chat, say

TASK = "Add up the numbers, and remember the word badger."


class Ollama:
    """It loads a model with its own window, and drops the oldest messages of a request that is too long."""

    def __init__(self):
        self.window, self.loaded, self.dropped, self.requests = 4096, 131072, 0, []

    async def running(self, request):
        return web.json_response({"models": [{"name": "qwen3:latest", "context_length": self.loaded}]})

    async def load(self, request):
        self.loaded = self.window
        return web.json_response({"done": True, "done_reason": "load"})

    async def answer(self, request):
        self.requests.append(seen := chat.read(body := await request.json(), {}))
        seen.input_tokens = len(json.dumps(body)) // 4
        self.dropped += seen.input_tokens > self.window
        turn = len(self.requests)
        return web.json_response(
            chat.write(seen, call("read_file", path=f"{turn}.txt") if turn < 12 else say("Done."), 20)
        )


@pytest.fixture
async def serve(folder, monkeypatch):
    for turn in range(12):
        (folder / f"{turn}.txt").write_text(f"{turn} is a number.\n" * 100)
    servers = []

    async def start(ollama, *routes):
        app = web.Application()
        app.add_routes([web.post("/v1/chat/completions", ollama.answer), *routes])
        servers.append(server := TestServer(app))
        await server.start_server()
        monkeypatch.setenv("OLLAMA_BASE_URL", url := str(server.make_url("/v1")))
        return url

    yield start
    await servers[0].close()


def whole(ollama):
    return web.get("/api/ps", ollama.running), web.post("/api/generate", ollama.load)


async def run_on(model, prompt=TASK):
    async with Remit() as remit:
        return await remit.run(Agent("a", model, tools=["read_file"]), prompt)


@pytest.mark.parametrize(
    ("window", "configured", "tells", "shortened"),
    [(4096, None, True, True), (4096, 32768, True, True), (4096, None, False, True), (32768, None, True, False)],
)
async def test_ollama_never_has_to_drop_the_task(serve, configure, window, configured, tells, shortened):
    (ollama := Ollama()).window = window
    await serve(ollama, *(whole(ollama) if tells else ()))
    if configured:
        configure(f'[models."ollama:qwen3"]\ncontext_window = {configured}')

    run = await run_on("ollama:qwen3")

    assert (run.status, ollama.dropped) == ("succeeded", 0) and all(TASK in seen.prompt for seen in ollama.requests)
    assert (ollama.requests[-1].turn < 11) == shortened


async def test_a_task_that_cannot_fit_says_how_to_get_a_larger_window(serve):
    await serve(ollama := Ollama(), *whole(ollama))

    run = await run_on("ollama:qwen3", TASK * 400)

    assert (run.status, ollama.requests) == ("failed", []) and "OLLAMA_CONTEXT_LENGTH" in run.error


@pytest.mark.parametrize(
    ("path", "facts"),
    [
        ("/props", {"default_generation_settings": {"n_ctx": 4096}}),
        ("/v1/models", {"data": [{"id": "other", "max_model_len": 99_999}, {"id": "m", "max_model_len": 4096}]}),
        ("/api/v0/models", {"data": [{"id": "m", "loaded_context_length": 4096}]}),
    ],
)
async def test_other_local_servers_are_asked_too(serve, configure, path, facts):
    async def tell(request):
        return web.json_response(facts)

    url = await serve(server := Ollama(), web.get(path, tell))
    configure(f'[providers.lab]\nbase_url = "{url}"\nlocal = true')

    assert ((await run_on("lab:m")).status, server.dropped) == ("succeeded", 0)


async def test_the_window_of_a_server_that_was_down_is_learned_once_it_is_back(serve, monkeypatch):
    monkeypatch.setattr("remit.runtime.core.availability.BLIP_SECONDS", 60)  # so the run stays in memory
    (ollama := Ollama()).window = 32768
    answer, is_up = ollama.answer, False

    async def running(request):
        return await ollama.running(request) if is_up else web.Response(status=503)

    async def come_up(request):
        nonlocal is_up
        was_up, is_up = is_up, True
        return await answer(request) if was_up else web.Response(status=503, headers={"Retry-After": "2.1"})

    ollama.answer = come_up
    await serve(ollama, web.get("/api/ps", running), web.post("/api/generate", ollama.load))

    assert (await run_on("ollama:qwen3")).status == "succeeded"
    assert ollama.requests[-1].turn == 10  # the whole history, after one probe
