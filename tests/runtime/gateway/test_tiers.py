"""A call is sent only in a tier and with options whose price is known, and is booked as it was served."""

import math
from decimal import Decimal

import pytest

from remit import Agent, Remit
from remit.providers import catalog
from remit.providers.types import Usage
from remit.settings import Settings
from tests.support.books import findings
from tests.support.provider import INPUT_RATE, OUTPUT_RATE, Reply, say
from tests.support.provider.altered import altered
from tests.support.shell import sqlite_only

SOL, CLAUDE = "openai:gpt-6.1-sol", "anthropic:scripted"
ENDLESS = Reply(calls=[("calculate", {"expression": "1"})], tokens=10**9)
HELLO = {"messages": [{"role": "user", "content": "Hello."}], "max_tokens": 100}
CHAT, MESSAGES = "openai/v1/chat/completions", "anthropic/v1/messages"


@pytest.fixture(autouse=True)
def _prices(configure):
    for name in ("claude-new", "alias"):
        configure(f'[prices."anthropic:{name}"]\ninput = {INPUT_RATE}\noutput = {OUTPUT_RATE}')


async def run_on(model, **limits):
    async with Remit() as remit:
        return await remit.run(Agent("a", model, tools=["calculate"]), "Go.", **limits)


def price(spec, tier=None):
    return catalog.resolve(spec, Settings.load()).price(tier)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (SOL, 'service_tier = "ultrafast"', "no known price in the ultrafast tier"),
        ("openai-chat:gpt-6.1-sol", 'service_tier = "warp"', "no known price in the warp tier"),
        ("anthropic:claude-haiku-4-5", 'speed = "ludicrous"', "no known price in the ludicrous tier"),
        (CLAUDE, 'inference_geo = "moon"', "inference_geo moon"),
        (SOL, "turbo = true", "what the option turbo costs"),
        (SOL, "temperatur = 1", "temperature"),
    ],
)
async def test_options_with_no_known_price_fail_a_run_before_its_first_call(provider, configure, model, options, cause):
    configure(f'[models."{model}"]\noptions = {{ {options} }}')

    run = await run_on(model)

    assert (run.status, provider.requests) == ("failed", []) and cause in run.error


async def test_the_config_can_vouch_for_a_tier_and_an_option(provider, configure, monkeypatch):
    monkeypatch.setenv("REMIT_FREE_OPTIONS", '["turbo"]')
    configure(f'[models."{SOL}"]\noptions = {{ service_tier = "ultrafast", turbo = true }}')
    configure(f'[prices."{SOL}"]\ninput = 12\noutput = 60')
    provider.script = lambda seen: altered(seen, say("Done."), service_tier="ultrafast")

    run = await run_on(SOL)

    assert (run.cost_micros, run.estimated_micros) == (provider.requests[0].input_tokens * 12 + 20 * 60, 0)


@sqlite_only
async def test_the_gateway_passes_only_what_it_can_price(program, provider):
    run = await program()
    for path, more, status in [
        (CHAT, {"model": "gpt-6.1-sol", "service_tier": "ultrafast"}, 400),
        (CHAT, {"model": "scripted", "service_tier": "priority"}, 400),  # its configured price is the usual tier's
        (CHAT, {"model": "scripted", "turbo": True}, 400),
        (CHAT, {"model": "scripted", "extra_body": {"google": {"cached_content": "x"}}}, 400),
        (MESSAGES, {"model": "claude-haiku-4-5", "service_tier": "gold"}, 400),
        (MESSAGES, {"model": "scripted", "inference_geo": "us", "service_tier": "standard_only"}, 200),
        (CHAT, {"model": "gpt-6.1-sol", "service_tier": "auto"}, 200),
        (CHAT, {"model": "gpt-6.1-sol", "service_tier": "priority", "turbo": None}, 200),
    ]:
        assert (await run.send(path, HELLO | more))[0] == status, more

    assert [seen.body["service_tier"] for seen in provider.requests] == ["standard_only", "default", "priority"]
    silent_on_its_tier = Usage(provider.requests[-1].input_tokens, output=20)
    assert (await run.steps())[-1]["cost_micros"] == price(SOL, "priority").cost(silent_on_its_tier)


@pytest.mark.parametrize(("options", "sent"), [("", "default"), ('service_tier = "auto"', "auto")])
async def test_a_projects_default_tier_applies_only_if_the_options_say_so(provider, configure, options, sent):
    configure(f'[models."{SOL}"]\noptions = {{ {options} }}')

    await run_on(SOL)

    assert provider.requests[0].body["service_tier"] == sent


@pytest.mark.parametrize(("tier", "factor", "estimated"), [("priority", 2, False), ("ultrafast", 6, True)])
async def test_a_tier_that_is_served_unasked_is_booked_and_then_held_everywhere(
    provider,
    db,
    program,
    tier,
    factor,
    estimated,
):
    def bill(seen):
        return factor * price(SOL).cost(Usage(seen.input_tokens, output=min(reply.tokens, seen.max_output)))

    provider.script, reply = lambda seen: altered(seen, reply, service_tier=tier), say("Done.")
    first = await run_on(SOL)
    assert (first.cost_micros, bool(first.estimated_micros)) == (bill(provider.requests.pop()), estimated)

    reply = ENDLESS
    await run_on(SOL, budget=0.1)  # it shares only the database with the first
    assert 50_000 < sum(map(bill, provider.requests)) <= 100_000

    await (await program(budget=0.1)).send("openai/v1/responses", {"model": "gpt-6.1-sol", "input": "Go."})
    assert 50_000 < bill(provider.requests[-1]) <= 100_000


@sqlite_only
@pytest.mark.parametrize("name", ["claude-new", "alias"])
async def test_inference_in_the_us_is_held_and_booked_at_its_price(provider, db, program, name):
    def bill(seen):
        return math.ceil((seen.input_tokens * INPUT_RATE + seen.max_output * OUTPUT_RATE) * Decimal("1.1"))

    provider.script = lambda seen: altered(seen, ENDLESS, usage={"inference_geo": "us"})

    if name == "alias":  # Claude is held so from its very first call
        await run_on("anthropic:alias", budget=0.01)
        provider.requests.clear()

    run = await run_on(f"anthropic:{name}", budget=0.08)
    assert 60_000 < run.cost_micros == sum(map(bill, provider.requests)) <= 80_000

    through = await program(budget=0.08)
    await through.send(MESSAGES, HELLO | {"model": name, "max_tokens": 30_000})
    assert 60_000 < (await through.run()).cost_micros == bill(provider.requests[-1]) <= 80_000
    assert findings(db) == []


def test_openais_regional_hosts_cost_a_tenth_more(monkeypatch):
    usage = Usage(10_000, output=1000)
    usual = price(SOL).cost(usage)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://eu.api.openai.com/v1")

    model = catalog.resolve(SOL, Settings.load())

    assert model.cost(usage) == (usual * 11 // 10, False) and model.worst_price(None).cost(usage) == usual * 11 // 10
