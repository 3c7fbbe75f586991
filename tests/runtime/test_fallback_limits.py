"""A fallback model that can't do all that the first can costs the run nothing."""

import asyncio

import pytest

from remit import Agent, File, Remit, tool
from remit.services.execution import provider_waits
from remit.store import tables as t
from tests.support.books import spender
from tests.support.pictures import png
from tests.support.provider import MODEL, Refuse, call, say
from tests.support.waiting import until

SECOND = "anthropic:scripted"
DOWN = Refuse(503, "Down for repairs.")
AN_HOUR = Refuse(429, "Slow down.", {"Retry-After": "3600"})


@tool(read_only=True)
def look(shade: int):
    return ["word " * 2000, File(png(shade), name="shot.png")]


def is_first(seen):
    return seen.url.endswith("/chat/completions")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("REMIT_OUTAGE_PATIENCE_SECONDS", "0")
    monkeypatch.setenv("REMIT_RETRY_BASE_SECONDS", "100")


@pytest.mark.parametrize("fault", [Refuse(400, "No tools here."), Refuse(400, "prompt is too long")])
async def test_a_run_that_its_fallback_refuses_waits_for_its_first_model(impatient, provider, fault):
    provider.trouble = lambda seen: AN_HOUR if is_first(seen) else fault
    async with Remit() as remit:
        run = await remit.run(spender, "Go", fallback_models=[SECOND])
        assert (run.waiting_for, len(provider.requests)) == ("provider", 2)
        assert f"{SECOND} is no longer used" in run.steps[-1].content and fault.message in run.steps[-1].content

        provider.trouble = lambda seen: None
        await remit.reset_provider(MODEL)
        assert (await remit.resume(run)).status == "succeeded"


async def test_a_fallback_that_cannot_be_called_or_see_the_prompt_s_image_is_skipped(
    impatient, provider, configure, monkeypatch
):
    configure(f'[models."{SECOND}"]\nimages = false')
    monkeypatch.setenv("OLLAMA_BASE_URL", "not an address")
    provider.trouble = lambda seen: AN_HOUR if is_first(seen) else None
    others = [SECOND, "ollama:llava", "openai:other"]
    async with Remit() as remit:
        run = await remit.run(spender, "Go", files=File(png(), name="a.png"), fallback_models=others)

    assert (run.status, run.steps[-1].model, len(provider.requests[-1].files)) == ("succeeded", "openai:other", 1)


async def test_a_fallback_is_called_as_it_is_configured(provider, configure):
    configure(f'[models."{SECOND}"]\nstream = false')
    provider.trouble = lambda seen: AN_HOUR if is_first(seen) else None
    async with Remit() as remit:
        await remit.run(spender, "Go", fallback_models=[SECOND])

    assert [bool(seen.body.get("stream")) for seen in provider.requests] == [True, False]


async def test_the_first_model_is_shown_what_its_fallback_had_no_room_or_eyes_for(provider):
    async with Remit() as remit:

        async def script(seen):
            if is_first(seen):
                return AN_HOUR if len(provider.requests) == 1 else say("Done.")
            if seen.files:
                return Refuse(400, "No images.")
            if seen.turn and len(seen.results[0]) > 3000:
                return Refuse(400, "prompt is too long")
            await until(lambda: not seen.turn or was_reset)
            return call("look", shade=seen.turn)

        provider.script, was_reset = script, False
        working = asyncio.create_task(remit.run(Agent("a", tools=[look]), "Go", fallback_models=[SECOND]))
        await until(lambda: any(seen.turn and len(seen.results[0]) <= 3000 for seen in provider.requests))
        was_reset = bool(await remit.reset_provider(MODEL))
        run = await working

    last = provider.requests[-1]
    assert (run.status, is_first(last), len(last.files)) == ("succeeded", True, 2)
    assert all(len(result) >= 10_000 for result in last.results)


async def test_a_request_that_only_the_first_model_keeps_failing_goes_to_the_fallback(provider, monkeypatch):
    monkeypatch.setattr(provider_waits, "backoff", lambda *_: 0)
    provider.script = lambda seen: DOWN if is_first(seen) else say("Done.")
    async with Remit() as remit:
        run = await remit.run(spender, "Go", fallback_models=[SECOND])

    assert (run.status, run.steps[-1].model) == ("succeeded", SECOND)


async def test_a_run_that_cannot_pay_for_a_probe_waits_for_money(impatient, provider, home):
    prices = {MODEL: 1_000_000, SECOND: 1}
    (home / "config.toml").write_text("".join(f'[prices."{m}"]\ninput = {n}\noutput = 1\n' for m, n in prices.items()))
    provider.trouble = lambda seen: DOWN if is_first(seen) else AN_HOUR
    async with Remit() as remit:
        await remit.run(spender, "Go", budget=100_000)
        await remit.write(lambda tx, actor: tx.execute(t.provider_routes.update().values(retry_at=tx.now)))
        run = await asyncio.wait_for(remit.run(spender, "Go", model=SECOND, fallback_models=[MODEL], budget=1), 20)

    assert run.waiting_for == "budget"
