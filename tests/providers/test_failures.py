"""Each way that a call fails: its cause, and the most that it can have cost."""

import asyncio
import json
import socket
from types import SimpleNamespace

import pytest

from remit.providers import catalog, failures
from remit.providers.clients import Clients
from remit.providers.dialects import dialect_for
from remit.providers.types import ProviderError
from remit.runtime.harnesses.builtin.caller import Caller
from remit.runtime.harnesses.builtin.request import RequestBuilder
from remit.settings import Settings
from tests.support.provider import KEY, MODEL, MODELS, Hang, NoCredit, Page, Refuse, Reply, Reset, say, turns

every_dialect = pytest.mark.parametrize("model", MODELS)


@pytest.fixture
async def ask(provider, monkeypatch):
    """`await ask(fault, model)` makes one call as the loop does, and returns its reply or its error."""
    monkeypatch.setenv("OPENROUTER_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    settings = Settings.load()
    runtime = SimpleNamespace(clients=Clients(settings), listeners={})

    async def ask(script, spec=MODEL):
        provider.script = script if callable(script) else turns(script)
        model = await runtime.clients.prepare(catalog.resolve(spec, settings))
        dialect = dialect_for(model)
        caller = Caller(SimpleNamespace(runtime=runtime, lease=SimpleNamespace(run_id="")), model, dialect)
        try:
            return await caller.send(RequestBuilder(dialect, model, "", "Go", []), 1000, False)
        except ProviderError as error:
            return error

    ask.clients, ask.settings = runtime.clients, settings
    yield ask
    await runtime.clients.close()


def answer(status, body, **headers):
    return Page(status, json.dumps(body).encode(), "application/json", headers)


def error(status, message, **fields):
    return answer(status, {"error": {"message": message, **fields}})


def events(*given, content_type="text/event-stream"):
    lines = [each if isinstance(each, bytes) else f"data: {json.dumps(each)}\n\n".encode() for each in given]
    return Page(200, b"".join(lines), content_type)


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def plainly(reply):
    return lambda seen: (seen.body.pop("stream", None), reply)[1]


QUOTA = "You exceeded your current quota, please check your plan and billing details."
REFUSALS = {
    "no_credit": [
        error(429, QUOTA, code="insufficient_quota"),
        error(400, "Your credit balance is too low to access the Anthropic API."),
        error(400, "You have reached your specified workspace API usage limits."),
        answer(429, [{"error": {"code": 429, "message": "Your prepayment credits are depleted."}}]),
        error(402, "Insufficient Balance"),
        error(403, "Key limit exceeded (total limit)."),
        answer(403, {"error": "Your team has either used all available credits or reached its monthly limit."}),
        error(422, "Current cost: 10.2, Max budget: 10", type="budget_exceeded"),
    ],
    "denied": [
        error(401, "Incorrect API key provided."),
        answer(400, [{"error": {"code": 400, "message": "API key not valid. Please pass a valid API key."}}]),
        error(400, "acme/none is not a valid model ID"),
        error(400, "Model Not Exist"),
        error(403, "Project does not have access to this model."),
        error(404, "model: claude-none"),
        Page(308),
        Page(407),
    ],
    "rate_limit": [
        error(429, "Rate limit reached on tokens per min (TPM): Limit 30000, Used 25000, Requested 8000."),
        answer(429, [{"error": {"code": 429, "message": QUOTA, "status": "RESOURCE_EXHAUSTED"}}]),
        error(429, "Too many tokens, please wait before trying again."),
        answer(402, {"error": {"message": "Your in-flight budget is used up."}}, **{"retry-after": "3"}),
    ],
    "overflow": [
        error(429, "Request too large for gpt-5 on tokens per min (TPM): Limit 30000, Requested 36055."),
        error(429, "Rate limit reached on tokens per minute: Limit 6000, Used 0, Requested 9000."),
        error(413, "Request exceeds the maximum size."),
        error(400, "the request exceeds the available context size"),
    ],
    "refused": [
        error(400, "Unknown parameter: 'colour'."),
        answer(422, {"detail": [{"msg": "Bad role", "input": "What does insufficient_quota mean?"}]}),
        error(400, "Invalid schema for function 'set_spending_limit': properties.credit_balance has no type."),
        error(403, 'This model requires moderation. Your input was flagged for "violence".'),
        error(500, "image input is not supported"),
    ],
    "outage": [Refuse(500), Refuse(503), Refuse(529), Refuse(408), *map(Page, (200, 302, 403, 504, 511))],
}


@pytest.mark.parametrize("kind", REFUSALS)
async def test_a_quick_refusal_is_free_and_is_sorted_by_its_status_and_its_words(ask, kind):
    found = [await ask(fault) for fault in REFUSALS[kind]]

    assert [(each.kind, each.billed) for each in found] == [(kind, "nothing")] * len(found)


@every_dialect
async def test_each_fault_is_booked_by_what_it_can_have_cost_at_once_and_later(ask, monkeypatch, model):
    faults = [NoCredit(), Refuse(429), Refuse(503), Refuse(529), Refuse(500), Page(504), Page(), Reset()]
    faults += [answer(200, {"login": "required"}), Page(body=b""), error(200, "Oops"), error(200, "Busy", code=503)]

    quick = [(await ask(fault, model)).billed for fault in faults]
    monkeypatch.setattr(failures, "QUICK_SECONDS", 0)
    late = [(await ask(fault, model)).billed for fault in faults]

    assert quick == ["nothing"] * 7 + ["input"] + ["nothing"] * 4
    assert late == ["nothing"] * 4 + ["hold"] * 7 + ["nothing"]


async def test_openrouter_s_error_under_a_200_is_free_however_late_unless_the_model_wrote(ask, monkeypatch):
    monkeypatch.setattr(failures, "QUICK_SECONDS", 0)
    problem = {"code": 502, "message": "Provider returned error", "metadata": {"raw": "host down"}}
    last = {"error": problem, **delta("error", content="")}
    faults = [
        answer(200, {"error": problem}),
        answer(200, {"choices": [{"error": problem, "message": {"content": ""}}], "usage": {"prompt_tokens": 9}}),
        events(b": OPENROUTER PROCESSING\n\n", delta(role="assistant", content=""), last),
        events({"error": {"code": 429, "message": "Slow down"}}),
        events(delta(content="Hel"), last),
    ]

    found = [await ask(fault, "openrouter:acme/model") for fault in faults]

    free, lost = ("outage", "nothing", None), ("outage", "hold", None)
    assert [(e.kind, e.billed, e.usage) for e in found] == [free] * 3 + [("rate_limit", "nothing", None), lost]
    assert "host down" in found[0].message


async def test_a_failed_call_keeps_the_usage_that_the_provider_reported(ask):
    failed = {"status": "failed", "error": {"code": "server_error"}, "usage": {"input_tokens": 7, "output_tokens": 3}}

    for fault in (answer(200, failed), events({"type": "response.failed", "response": failed})):
        usage = (await ask(fault, "openai:scripted")).usage
        assert (usage.input, usage.output) == (7, 3)


async def test_gemini_s_delay_is_read_from_its_body(ask):
    found = await ask(answer(429, [{"error": {"message": QUOTA, "details": [{"retryDelay": "34s"}]}}]))

    assert found.retry_after == 34


@every_dialect
@pytest.mark.parametrize("streamed", [True, False])
async def test_a_reply_cut_anywhere_is_whole_or_is_lost_at_its_hold(ask, model, streamed):
    for at in (0, 1, 5, *range(6, 4000, 61)):
        reply = Reply("Ça va.", [("look", {"key": "a"})], cut_at=at)
        found = await ask(reply if streamed else plainly(reply), model)

        if isinstance(found, ProviderError):
            assert (found.kind, found.billed) == ("outage", "hold")
        else:
            assert (found.message.text, found.message.calls[0].arguments) == ("Ça va.", {"key": "a"})
            assert found.usage is None or found.usage.output == reply.tokens
    assert found.usage and not ask.clients.plain_only


async def test_the_time_limit_is_on_silence(ask):
    async def slowly(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        for _ in range(25):
            writer.write(events(delta(content="a")).body)
            await asyncio.sleep(0.03)
        writer.write(events(delta("stop"), b"data: [DONE]\n\n").body)
        writer.close()

    async with await asyncio.start_server(slowly, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        ask.settings.providers = Settings(providers={"slow": {"base_url": url}}).providers
        ask.settings.model_timeout_seconds = 0.6

        silent, steady = await asyncio.gather(ask(Hang()), ask(Hang(), "slow:model"))

    assert steady.message.text == "a" * 25
    assert (silent.kind, silent.billed) == ("outage", "hold") and "model_timeout_seconds" in silent.message


async def test_a_connection_has_tcp_keepalive(ask, provider):
    provider.script = turns(say("Hi.", halfway=lambda: asyncio.sleep(60)))
    body = json.dumps({"model": "scripted", "stream": True, "messages": []}).encode()

    async with ask.clients.open(catalog.resolve(MODEL, ask.settings), "/chat/completions", body) as opened:
        connection = opened.response.connection.transport.get_extra_info("socket")
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) <= 60


@pytest.mark.parametrize(
    "streamed",
    [Refuse(422, "Extra input: stream_options"), Refuse(500, "Cannot use tools with stream"), say("Hi.", usage=False)],
)
async def test_a_server_that_streams_badly_is_asked_for_plain_replies_from_then_on(ask, provider, streamed):
    replies = [await ask(lambda seen: streamed if seen.body.get("stream") else say("Hi.")) for _ in range(3)]

    assert [reply.message.text for reply in replies] == ["Hi."] * 3 and replies[1].usage
    assert [seen.body.get("stream") for seen in provider.requests].count(True) == 1


async def test_trouble_upstream_is_no_refusal_to_stream(ask, provider):
    for fault in (Refuse(400, "Bad upstream"), Refuse(500, "Stream error. Contact support.")):
        await ask(fault)

    assert len(provider.requests) == 2


async def test_streaming_can_be_turned_off(ask, provider):
    ask.settings.models = Settings(models={MODEL: {"stream": False}}).models

    assert (await ask(say("Hi."))).usage and "stream" not in provider.requests[0].body


ODD_JSON = [
    (rb"a\ud83d", b"", "a\ufffd"),
    (b"a\xff\x01", b"", "a\ufffd\x01"),
    (b"a", b',"logprob":NaN,"low":-Infinity,"high":1e999,"seed":' + b"9" * 400, "a"),
]


@pytest.mark.parametrize(("text", "more", "read"), ODD_JSON, ids=["half an emoji", "bad bytes", "numbers"])
async def test_json_is_read_as_leniently_as_the_sdks_read_it(ask, text, more, read):
    rest = b'{"content":"%b"},"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"total_tokens":10%b}}' % (text, more)
    plain, event = b'{"choices":[{"message":' + rest, b'data: {"choices":[{"delta":' + rest
    bodies = [plain, b"\xef\xbb\xbf\n " + plain, event, b"\xef\xbb\xbf" + event + b"\r\r", b":\r\n\r\nid: 1\n" + event]

    for body in bodies:
        for content_type in ("application/json", "text/event-stream", "text/plain"):
            reply = await ask(Page(200, body, content_type))
            assert (reply.message.text, reply.usage.input) == (read, 9)
            json.dumps(reply.usage.raw, allow_nan=False)


async def test_an_emoji_split_between_events_is_whole_and_half_of_one_spoils_no_call(ask):
    call = {"index": 0, "id": "c", "function": {"name": "look", "arguments": r'{"key": "\ud83d"}'}}

    reply = await ask(events(delta(content="\ud83d"), delta(content="\ude00"), delta("stop", tool_calls=[call])))

    assert (reply.message.text, reply.message.calls[0].arguments) == ("😀", {"key": "\ufffd"})


async def test_unknown_and_missing_parts_of_a_reply_are_passed_over(ask):
    blocks = [{"type": "novel"}, {"type": "text", "text": None}, {"type": "text", "text": "Hi."}]
    items = [{"type": "novel"}, {"type": "message"}, {"type": "message", "content": [{"text": "Hi."}]}]
    stream = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}},
        {"type": "novel"},
        b"event: ping\ndata: ping\n\n",
        b'event: content_block_delta\ndata: {"index": 0,\ndata: "delta": {"text": "Hi."}}\n\n',
        {"type": "message_delta", "delta": None, "usage": None},
    ]

    replies = [
        await ask(answer(200, {"content": blocks, "usage": None, "error": None}), "anthropic:scripted"),
        await ask(events(*stream), "anthropic:scripted"),
        await ask(answer(200, {"output": items}), "openai:scripted"),
        await ask(events({"choices": None}, {"choices": [{"delta": None}]}, delta("stop", content="Hi."))),
    ]

    assert [(reply.message.text, reply.usage) for reply in replies] == [("Hi.", None)] * 4
