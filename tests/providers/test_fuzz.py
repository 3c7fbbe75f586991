"""Dialects and stream readers, fed sound traffic with parts broken at random. Every case is seeded."""

import contextlib
import json
import random

import orjson
import pytest

from remit.domain.errors import Invalid
from remit.domain.masking import Masker
from remit.providers import types
from remit.providers.dialects import DIALECTS
from remit.providers.dialects.base import MALFORMED
from remit.runtime.core.reply_steps import steps_of
from remit.runtime.gateway import request_bounds
from remit.runtime.gateway.recorder import Traffic
from tests.support.provider import Reply, Seen, chat, messages, responses

CASES = 1500
WRITERS = {"openai-chat": chat, "openai-responses": responses, "anthropic": messages}
ODD = (None, True, 0, -1, 1.5, 1e300, 2**63, "", "x", "\x00", "text", "tool_use", [], {}, [None], [[]], [{}], {"": {}})
REPLY = Reply("Ça va, 世界.\n\n", [("look", {"key": "é"}), ("look", {"key": ["b", 2]})], reasoning="data: hm\r\n\r\n")
SEEN = Seen({"model": "m", "messages": [], "stream_options": {"include_usage": True}}, {}, "", [], [], [], 0, None)
SEEN.input_tokens = 90
every_dialect = pytest.mark.parametrize("name", WRITERS)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def broken(value, dice):
    """A copy with up to three parts removed, made odd or swapped for another part."""
    value = json.loads(json.dumps(value))
    for _ in range(dice.randint(1, 3)):
        if spots := list(places(value)):
            (holder, key), (other, there), roll = dice.choice(spots), dice.choice(spots), dice.random()
            if roll < 0.2:
                del holder[key]
            else:
                holder[key] = json.loads(json.dumps(other[there] if roll < 0.4 else dice.choice(ODD)))
    return value


def sound(name):
    body = WRITERS[name].write(SEEN, REPLY, REPLY.tokens)
    return body, WRITERS[name].events(SEEN, body)


def read(name, raw, dice):
    """Feed the bytes in pieces of any size. Returns the reader, and what it passed on."""
    stream, passed, at = DIALECTS[name].stream(SEEN.body), b"", 0
    while at < len(raw):
        size = dice.choice((1, 2, 3, 50, 400, 3000))
        passed, at = passed + stream.feed(raw[at : at + size]), at + size
    return stream, passed + stream.flush()


def check_usage(dialect, body):
    if usage := dialect.usage(body):
        buckets = (usage.fresh, usage.cache_read, usage.cache_write, usage.cache_write_1h, usage.output)
        assert all(type(count) is int and 0 <= count < 2**31 for count in buckets)


def check_reply(dialect, body):
    """Whether it could be read. If so, it can be stored and sent back, with every call in it."""
    check_usage(dialect, body)
    try:
        reply = dialect.parse(body)
    except MALFORMED:
        return False
    assert type(reply.message.text) is type(reply.reasoning) is str
    orjson.dumps(steps_of(reply, 1, {"model": "m"}, Masker(), ()))
    sent = orjson.dumps(dialect.encode(reply.message))
    assert all(orjson.dumps(call.id) in sent for call in reply.message.calls)
    return True


@every_dialect
def test_a_broken_reply_is_refused_or_can_be_stored_and_sent_back(name):
    dice, (body, _) = random.Random(1), sound(name)

    outcomes = {check_reply(DIALECTS[name], broken(body, dice)) for _ in range(CASES)}

    assert outcomes == {True, False}


@every_dialect
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_stream_cut_anywhere_passes_unchanged_and_reads_as_the_whole_reply(name, newline):
    dice, dialect, (body, events) = random.Random(2), DIALECTS[name], sound(name)
    raw, whole = ": keep-alive\n\n".join(events).replace("\n", newline).encode(), dialect.parse(body)
    for _ in range(40):
        stream, passed = read(name, raw, dice)

        reply = dialect.parse(stream.body())
        assert (passed, stream.complete, stream.ended, stream.error) == (raw, True, True, None)
        assert (reply.message.text, reply.message.calls) == (whole.message.text, whole.message.calls)
        assert (reply.reasoning, reply.stop, reply.usage) == (whole.reasoning, whole.stop, whole.usage)


@every_dialect
def test_a_stream_that_ends_early_never_passes_for_a_cheaper_whole(name):
    dice, dialect, (body, events) = random.Random(3), DIALECTS[name], sound(name)
    raw = "".join(events).encode()
    for end in range(0, len(raw), 7):
        stream, _ = read(name, raw[:end], dice)

        if stream.complete:
            assert dialect.usage(stream.body()) in (None, dialect.usage(body))


@every_dialect
def test_broken_events_never_stop_a_stream(name):
    dice, (_, events) = random.Random(4), sound(name)
    values = [json.loads(data) for event in events if "DONE" not in (data := event.partition("data: ")[2])]
    for _ in range(CASES // 3):
        raw = bytearray("".join(f"data: {json.dumps(value)}\n\n" for value in broken(values, dice)).encode())
        if dice.random() < 0.3:
            raw[dice.randrange(len(raw))] = dice.randrange(256)

        stream, passed = read(name, bytes(raw), dice)

        assert len(passed) <= len(raw) + 2
        check_reply(DIALECTS[name], stream.body())


@every_dialect
def test_a_broken_request_is_refused_or_has_sound_terms(name):
    dice, dialect, accepted = random.Random(5), DIALECTS[name], 0
    said = dialect.parse(sound(name)[0]).message
    results = [
        *({"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in said.calls),
        *({"type": "function_call_output", "call_id": call.id, "output": "ok", "role": "tool"} for call in said.calls),
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": said.calls[0].id, "content": "ok"}]},
    ]
    picture = [{"type": "image", "source": {"data": "AAAA"}}, {"type": "image_url", "image_url": {"url": "data:AAAA"}}]
    history = [{"role": "user", "content": picture}, *dialect.encode(said), *results]
    request = {
        "model": "m",
        dialect.history: [{"content": "", **item} for item in history],
        "tools": [{"type": "custom", "name": "look"}],
        "thinking": {"budget_tokens": 2000},
        "stream_options": {"include_usage": False},
        **dict.fromkeys(("max_tokens", "max_output_tokens", "n"), 3000),
    }
    for _ in range(CASES):
        body, traffic = broken(request, dice) | {"model": "m"}, Traffic("")
        traffic.of_reply(types.Reply(types.AssistantMessage(calls=said.calls)), {"model": "m"}, Masker())
        request_bounds.mask(body, Masker([("WORD", "look")]))
        with contextlib.suppress(Invalid, *MALFORMED):
            terms = dialect.terms(body)
            dialect.stream(body)
            steps = traffic.of_request(dialect.backwards(body), 0, Masker())
            accepted += 1

            assert terms.choices >= 1 and (terms.max_output or 0) >= 0
            assert len(orjson.dumps(body)) + terms.hidden_tokens > 0
            assert all(type(step["content"] or step["tool_output"] or "") is str for step in steps)
    assert CASES // 10 < accepted < CASES
