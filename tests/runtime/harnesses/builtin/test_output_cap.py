"""Output caps suit the model, rise after a cut-off, and stay within what the provider and the money allow."""

import asyncio

import pytest

from remit import Agent, Remit
from tests.support.books import Gate, echo, spender
from tests.support.provider import MODEL, MODELS, Refuse, Reply, say, turns
from tests.support.teams import plan, task
from tests.support.waiting import until

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
THINKER = "openai:gpt-5.5"


def caps(provider):
    return [seen.max_output for seen in provider.requests]


@pytest.mark.parametrize("model", MODELS)
async def test_the_cap_rises_after_a_reply_or_a_call_is_cut_off(remit, provider, model):
    long_call = Reply(calls=[("echo", {"text": "long"})], tokens=20_000)
    provider.script = turns(long_call, long_call, say("Long.", tokens=50_000))

    run = await remit.run(spender, "Go", model=model)

    assert (run.final_answer, caps(provider)) == ("Long.", [8192, 32_768, 32_768, 128_000])
    assert "shorter" not in "".join(provider.requests[-1].said)


@pytest.mark.parametrize(
    ("model", "budget", "cap"),
    [
        (THINKER, None, 32_000),
        ("anthropic:claude-opus-5", None, 32_000),
        ("openai:gpt-4o", None, 8192),
        (THINKER, 1, 8192),
    ],
)
async def test_a_model_that_thinks_starts_higher_if_there_is_money_to_spare(remit, provider, model, budget, cap):
    await remit.run(spender, "Go", model=model, budget=budget)

    assert caps(provider) == [cap]


async def test_ten_thinkers_call_at_once_on_the_default_budget(remit, provider):
    provider.script = gate = Gate(turns(say("Done.")))
    tasks = [task(f"t{n}") for n in range(10)]
    working = asyncio.create_task(remit.delegate(plan(*tasks, agents=[]), agents=[Agent("ann", THINKER, tools=[echo])]))

    await until(lambda: gate.waiting == 10)
    gate.open()

    assert (await working).status == "completed"
    assert min(caps(provider)) >= 8192


async def test_a_cut_off_that_money_could_cure_waits_for_it_and_the_resumed_run_has_the_room(remit, provider):
    provider.script = turns(say("Long.", tokens=20_000))

    run = await remit.run(spender, "Go", budget="0.15")

    assert (run.status, run.waiting_for, caps(provider)) == ("waiting", "budget", [8192])
    assert ((await remit.resume(run, budget=1)).final_answer, caps(provider)) == ("Long.", [8192, 32_768])


@pytest.mark.parametrize("model", [MODEL, "openai:scripted"])  # the config names either for both
async def test_a_cap_that_the_owner_set_never_rises_and_the_run_says_why_it_ends(
    database_url, provider, configure, model
):
    configure(f'[models."{MODEL}"]\nmax_output_tokens = 1000')
    provider.script = turns(say("Long.", tokens=20_000))

    async with Remit() as remit:
        run = await remit.run(spender, "Go", model=model)

    assert (run.status, "max_output_tokens" in run.error, caps(provider)) == ("failed", True, [1000] * 3)
    assert "shorter" in provider.requests[-1].said[-1]


@pytest.mark.parametrize(
    ("message", "most", "tried"),
    [
        ("max_tokens is too large: {}. This model supports at most 16384 completion tokens.", 16_384, [16_384]),
        ("max_tokens: {} > 20000, which is the maximum allowed number of output tokens for m-4-1101", 20_000, [20_000]),
        ("maxOutputTokens is {}, but the supported range is from 1 to 20001 (exclusive).", 20_000, [20_000]),
        ("max_completion_tokens is limited for this model", 20_000, [16_384]),
        ("This model's maximum context length is 30000 tokens. You requested {}.", 20_000, [16_384]),
    ],
)
async def test_a_cap_that_the_provider_refuses_is_lowered(remit, provider, message, most, tried):
    def script(seen):
        return Refuse(400, message.format(seen.max_output)) if seen.max_output > most else say("Long.", tokens=12_000)

    provider.script = script

    assert ((await remit.run(spender, "Go")).final_answer, caps(provider)) == ("Long.", [8192, 32_768, *tried])


async def test_another_complaint_that_names_the_cap_is_not_retried(remit, provider):
    provider.script = turns(Refuse(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."))

    assert ((await remit.run(spender, "Go")).status, caps(provider)) == ("failed", [8192])


async def test_the_cap_leaves_the_input_its_part_of_the_window(database_url, provider, configure):
    configure(f'[models."{MODEL}"]\ncontext_window = 20000')
    provider.script = turns(say("Long.", tokens=12_000))

    async with Remit() as remit:
        assert (await remit.run(spender, "Go")).final_answer == "Long."

    assert all(seen.input_tokens + seen.max_output <= 20_000 for seen in provider.requests)
