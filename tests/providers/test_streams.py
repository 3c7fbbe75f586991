"""The text of a streamed reply, wherever the stream is cut into pieces."""

import json

import pytest

from remit.domain.text import ThoughtFilter, split_thought
from remit.providers.dialects import DIALECTS
from remit.providers.dialects.constrained import Constrained
from tests.support.provider import Reply, Seen, chat, messages, responses
from tests.support.provider.wire import named

WRITERS = {"openai-chat": chat, "openai-responses": responses, "anthropic": messages}
SEEN = Seen({"model": "m", "messages": [], "stream_options": {"include_usage": True}}, {}, "", [], [], [], 0, None)
SEEN.input_tokens = 90


def heard(stream, events):
    return [text for event in events if (stream.feed(event.encode()), text := stream.new_text())[1]]


def deltas(*given):
    return [f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in given]


@pytest.mark.parametrize("name", WRITERS)
def test_a_streamed_reply_is_the_plain_one_with_its_signatures_and_usage(name):
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}} if name == "openai-chat" else {}
    reply = Reply("Ça va, 世界.", [("look", {"key": "é"}, signed), ("look", {})], reasoning="Let me think.")
    dialect, body = DIALECTS[name], WRITERS[name].write(SEEN, reply, reply.tokens)
    stream = dialect.stream({})

    assert heard(stream, WRITERS[name].events(SEEN, body)) == ["Ça va", ", 世界."]
    assert dialect.parse(stream.body()) == dialect.parse(body)
    assert dialect.parse(body).message.opaque


def test_content_that_comes_as_parts_is_kept():
    stream = DIALECTS["openai-chat"].stream({})

    assert heard(stream, deltas({"content": [{"type": "text", "text": "Hi"}]}, {"content": "!"})) == ["Hi", "!"]
    assert stream.body()["choices"][0]["message"]["content"] == "Hi!"


def test_two_messages_of_one_reply_are_set_apart_as_in_its_step():
    said = [{"type": "response.output_text.delta", "delta": text} for text in "ab"]
    done = {"type": "response.output_item.done", "item": {}}

    assert heard(DIALECTS["openai-responses"].stream({}), named([*said, done, *said])) == ["a", "b", "\n\na", "b"]


@pytest.mark.parametrize(
    "text",
    [" <think>a <think> b</think>\n<think>c</think>\n\nSaid <think>", "<thinker>", "  Plain", "<think>never closed"],
)
def test_thoughts_are_held_back_as_they_are_from_a_whole_reply(text):
    for pieces in [text, *([text[:at], text[at:]] for at in range(len(text)))]:
        assert "".join(map(ThoughtFilter().feed, pieces)) == split_thought(text)[1]


@pytest.mark.parametrize("escaped", [True, False])
def test_a_constrained_reply_says_only_its_answer(escaped):
    answer = 'A "quoted" \\n line\nand 😀 é'
    written = json.dumps({"name": "final_answer", "arguments": {"answer": answer}}, indent=1, ensure_ascii=escaped)
    other = json.dumps({"name": "look", "arguments": {"answer": "no"}})

    assert heard(Constrained().stream({}), deltas(*({"content": each} for each in written))) == list(answer)
    assert heard(Constrained().stream({}), deltas(*({"content": each} for each in other))) == []
