"""What particular providers want of a request, and what they mean by the way that a reply ends."""

import json

import pytest

from remit import Agent, Remit
from remit.insight import spans
from remit.providers import catalog
from remit.providers.dialects import DIALECTS, dialect_for
from remit.providers.dialects.embeddings import Embeddings
from remit.providers.types import AssistantMessage
from remit.settings import Settings
from tests.support.provider import KEY, MODEL, Refuse, Reply, call, say
from tests.support.provider.altered import altered

HALF = Reply("The first half", calls=[("write_file", {"path": "a.txt", "content": "Half"})])
CYBER = {"type": "refusal", "category": "cyber", "explanation": "It could enable harm."}


async def run_on(model, prompt="Go.", tools=("calculate", "write_file")):
    async with Remit() as remit:
        return await remit.run(Agent("a", model, tools=list(tools), autonomy_tier="autonomous"), prompt)


@pytest.mark.parametrize(
    ("model", "ending", "reason"),
    [
        (MODEL, {"choice": {"finish_reason": "content_filter: RECITATION"}}, "content_filter: RECITATION"),
        (MODEL, {"choice": {"finish_reason": "SAFETY"}}, "SAFETY"),
        (MODEL, {"choice": {"finish_reason": "content_filter", "native_finish_reason": "SPII"}}, "SPII"),
        (MODEL, {"choice": {"finish_reason": "IMAGE_PROHIBITED_CONTENT"}}, "IMAGE_PROHIBITED_CONTENT"),
        (MODEL, {"choice": {"finish_reason": "OTHER"}}, "OTHER"),
        ("anthropic:scripted", {"stop_reason": "refusal", "stop_details": CYBER}, "cyber: It could enable harm."),
        ("anthropic:scripted", {"stop_reason": "policy_stop"}, "policy_stop"),
        ("openai:scripted", {"status": "incomplete", "incomplete_details": {"reason": "steered"}}, "steered"),
        ("openai:scripted", {"status": "cancelled"}, "cancelled"),
        ("openai:scripted", {"status": "incomplete"}, "incomplete"),
    ],
)
async def test_a_reply_that_was_stopped_fails_the_run_with_its_reason(provider, folder, model, ending, reason):
    provider.script = lambda seen: altered(seen, HALF, **ending)

    run = await run_on(model)

    assert (run.status, len(provider.requests)) == ("failed", 1) and reason in run.error and run.cost_micros
    assert [step.step_type for step in run.steps if step.tool_name] == [] == list(folder.iterdir())


@pytest.mark.parametrize(
    ("model", "ending"),
    [
        (MODEL, {"choice": {"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}}),
        (MODEL, {"choice": {"finish_reason": "insufficient_system_resource"}}),
        ("anthropic:scripted", {"stop_reason": "schema_enforcement_failed"}),
        ("openai:scripted", {"status": "in_progress"}),
    ],
)
async def test_a_reply_that_was_interrupted_is_asked_for_again(provider, folder, model, ending):
    provider.script = lambda seen: say("Whole.") if seen.turn else altered(seen, HALF, **ending)

    run = await run_on(model)

    assert run.final_answer == "Whole." and "interrupted" in provider.requests[1].said[-1]
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    "finish", [None, "", "STOP", "eos", "finished", "end_of_text", "stop_word", "normal", "unknown"]
)
def test_other_servers_words_for_a_whole_reply_are_known(finish):
    reply = DIALECTS["openai-chat"].parse({"choices": [{"message": {"content": "Hi."}, "finish_reason": finish}]})

    assert (reply.stop, reply.reason) == ("end", "")


@pytest.mark.parametrize("finish", ["MAX_TOKENS", "max_output_tokens", "model_length", "token_limit"])
def test_other_servers_words_for_a_reply_that_was_cut_off_are_known(finish):
    reply = DIALECTS["openai-chat"].parse({"choices": [{"message": {"content": "Hi"}, "finish_reason": finish}]})

    assert reply.stop == "length"


def test_a_quoted_null_does_not_end_a_stream():
    stream = DIALECTS["openai-chat"].stream({})

    stream.feed(b'data: {"choices": [{"delta": {"content": "Ha"}, "finish_reason": "null"}]}\n\n')

    assert stream.started and not stream.complete


@pytest.mark.parametrize(
    ("fields", "is_estimate"),
    [
        ({"service_tier": "ON_DEMAND"}, False),
        ({"service_tier": "free"}, False),
        ({"usage": {"prompt_tokens_details": None, "total_tokens": None, "queue_time": 0.1}}, False),
        ({"usage": {"completion_tokens": None, "total_tokens": None}}, True),
    ],
)
async def test_unusual_usage_is_booked_as_usual_unless_it_leaves_the_output_out(provider, fields, is_estimate):
    provider.script = lambda seen: altered(seen, say("Done."), **(fields if seen.prompt == "B" else {}))

    usual, run = await run_on(MODEL, "A"), await run_on(MODEL, "B")

    assert (run.final_answer, bool(run.estimated_micros)) == ("Done.", is_estimate)
    assert run.cost_micros > usual.cost_micros if is_estimate else run.cost_micros == usual.cost_micros


def test_an_embedding_needs_no_count_of_its_output():
    assert Embeddings().usage({"data": [], "usage": {"prompt_tokens": 9}}).input == 9


def test_a_stream_keeps_its_region_and_the_details_of_its_stop():
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 9, "inference_geo": "us"}}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "refusal", "stop_details": CYBER},
            "usage": {"output_tokens": 1},
        },
    ]
    stream = DIALECTS["anthropic"].stream({})
    stream.feed("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())

    reply = DIALECTS["anthropic"].parse(stream.body())

    assert (reply.reason, reply.usage.regional) == ("refusal: cyber: It could enable harm.", True)


@pytest.mark.parametrize(
    ("name", "status"), [("gpt-5.6-sol", "succeeded"), ("gpt-6-sol", "succeeded"), ("gpt-6.1-sol", "failed")]
)
async def test_tools_over_chat_completions_work_or_the_run_says_what_does(provider, name, status):
    message = f"Function tools with reasoning_effort are not supported for {name} in /v1/chat/completions. "
    refusal = Refuse(400, f"{message}To use function tools, use /v1/responses or set reasoning_effort to 'none'.")
    provider.script = lambda seen: say("Done.") if seen.body.get("reasoning_effort") == "none" else refusal

    run = await run_on(f"openai-chat:{name}")

    assert run.status == status and (status == "succeeded" or f"openai:{name}" in run.error)


@pytest.mark.parametrize("model", ["openai:gpt-6.1-sol", "openai-chat:gpt-5.5"])
async def test_openai_gets_one_cache_key_for_each_conversation(provider, model):
    provider.script = lambda seen: say("Done.") if seen.turn else call("calculate", expression="1")

    for prompt in ("One.", "Two."):
        await run_on(model, prompt)

    first, again, other, _ = (seen.body["prompt_cache_key"] for seen in provider.requests)
    assert first == again != other and len(first) <= 64


@pytest.mark.parametrize("host", ["deepseek", "kimi"])
async def test_unsigned_reasoning_goes_back_after_the_history_is_shortened(provider, configure, monkeypatch, host):
    def script(seen):
        count = len(provider.requests)
        reply = call("calculate", expression=f"{count} + 1") if count < 9 else say("Done.")
        return altered(seen, reply, message={"reasoning_content": f"Thought {count}. " * 150})

    monkeypatch.setenv("HOST_KEY", KEY)
    configure(f'[providers.{host}]\nbase_url = "{provider.url}/v1"\napi_key_env = "HOST_KEY"')
    configure(f'[models."{host}:m"]\ncontext_window = 4000\n[prices."{host}:m"]\ninput = 1\noutput = 1')
    provider.script = script

    run = await run_on(f"{host}:m", tools=["calculate"])

    assert run.status == "succeeded" and any("shortened" in said for said in provider.requests[-1].said)
    replies = [each for seen in provider.requests for each in seen.body["messages"] if each["role"] == "assistant"]
    assert replies and all(each["reasoning_content"].startswith("Thought") for each in replies)


def test_deepseek_is_given_blank_reasoning_for_another_models_reply(configure):
    configure('[providers.deepseek]\nbase_url = "https://api.deepseek.com/v1"')
    dialect = dialect_for(catalog.resolve("deepseek:deepseek-flash", Settings.load()))
    own = dialect.parse({"choices": [{"message": {"content": "Hi.", "reasoning_content": "Greet."}}]}).message

    assert [dialect.encode(each)[0]["reasoning_content"] for each in (own, AssistantMessage("Hi."))] == ["Greet.", " "]


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25},
        {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 70, "cache_write_tokens": 25}},
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 70, "cache_write_tokens": 25}},
    ],
)
def test_spans_say_how_much_of_the_input_was_cached(usage):
    step = {"model": MODEL, "input_tokens": 100, "output_tokens": 1, "cost_micros": 1, "metering": "measured"}

    found = spans._usage(step | {"usage": usage})

    assert [found[f"gen_ai.usage.{part}input_tokens"] for part in ("", "cache_read.", "cache_creation.")] == [
        100,
        70,
        25,
    ]
