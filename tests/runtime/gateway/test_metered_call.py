"""The gateway holds before it forwards, and books whatever becomes of the call."""

import asyncio
import json

import pytest

from remit.services.operations import runs
from remit.store import tables as t
from tests.support.books import Gate, events, findings, rows
from tests.support.clients import API_ERRORS, Chat, Messages, Responses, both_ways, every_client
from tests.support.provider import KEY, OUTPUT_RATE, Drop, Refuse, Reply, say, turns
from tests.support.shell import sqlite_only
from tests.support.waiting import until

ENDLESS = Reply("On and on", tokens=10**9)


@pytest.fixture(autouse=True)
def balanced_books(db):
    yield
    assert findings(db) == []


def request(client, words="Go", **more):
    history = "input" if client is Responses else "messages"
    cap = {"max_tokens": 4000} if client is Messages else {}
    return {"model": "scripted", history: [{"role": "user", "content": words}], **cap, **more}


def halfway(then=None):
    """A reply that stops in the middle of its stream until the gate opens."""
    gate = Gate(lambda _: then)
    return gate, turns(Reply("The first half, and the second.", halfway=lambda: gate(None)))


@every_client
@both_ways
async def test_twenty_calls_at_once_use_the_budget_and_never_pass_it(program, provider, db, client, stream):
    async def script(seen):
        await asyncio.sleep(0.01)  # so that calls overlap
        return Reply("Words.", tokens=int(seen.prompt))

    async def until_refused(agent, tokens):
        with pytest.raises(API_ERRORS) as refusal:
            while True:
                await agent.fork().ask(str(tokens))
        return refusal.value.status_code

    provider.script = script
    run = await program(budget="1.00")
    agent = run.client(client, stream=stream)

    statuses = await asyncio.gather(*(until_refused(agent, 500 * n) for n in range(1, 21)))

    assert set(statuses) == {402}
    assert 900_000 <= provider.bill <= 1_000_000
    assert (await run.run()).cost_micros == provider.bill
    assert len(events(db, "budget.exhausted")) == len(events(db, "budget.warning")) == 1


@sqlite_only
@every_client
async def test_a_402_is_not_retried_and_names_the_limit(program, provider, client):
    run = await program(budget=0)

    with pytest.raises(API_ERRORS, match=r"\$0.00 of \$0.00") as refusal:
        await run.client(client).ask("Go")

    response = refusal.value.response
    assert (response.status_code, response.headers["x-should-retry"]) == (402, "false")
    assert (response.request.headers["x-stainless-retry-count"], provider.requests) == ("0", [])


@sqlite_only
@every_client
async def test_the_output_cap_is_inserted_or_lowered_to_what_is_left(program, provider, client):
    provider.script = turns(ENDLESS)

    await (await program(budget="0.02")).client(client).ask("Go")

    assert 18_000 < provider.bill <= 20_000


@sqlite_only
@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
async def test_a_cap_that_fits_goes_on_as_the_program_wrote_it(program, provider, name):
    body = request(Chat, temperature=0.5, **{name: 77})

    await (await program()).send(Chat.path, body)

    assert provider.requests[0].body == body


@sqlite_only
async def test_each_of_several_choices_is_held(program, provider):
    provider.script = turns(ENDLESS)

    await (await program(budget="0.05")).send(Chat.path, request(Chat, n=8))

    assert 45_000 < provider.bill <= 50_000


@sqlite_only
async def test_each_request_is_priced_as_its_own_model(program, provider):
    provider.script = turns(say("Hi.", tokens=1000))
    run = await program()

    for model in ("scripted", "gpt-4o-mini"):
        await run.client(Chat, model=model).ask("Go")

    dear, cheap = (step for step in await run.steps() if step["metering"])
    assert (dear["model"], dear["cost_micros"]) == ("openai-chat:scripted", provider.requests[0].cost)
    assert (cheap["model"], cheap["cost_micros"] // 10) == ("openai-chat:gpt-4o-mini", 60)


@sqlite_only
async def test_an_unpriced_model_is_refused_under_dollars_and_held_by_tokens(program, provider):
    status, text = await (await program(budget=1)).send(Chat.path, request(Chat, model="mystery"))
    assert (status, provider.requests) == (402, []) and "has no known price" in text

    provider.script, run = turns(ENDLESS), await program(budget_tokens=3000)
    await run.send(Chat.path, request(Chat, model="mystery"))
    assert 2000 < provider.tokens <= 3000 and (await run.run()).cost_micros is None


@sqlite_only
@pytest.mark.parametrize(("client", "status", "counts"), [(Messages, 200, 1), (Responses, 200, 1), (Chat, 402, 0)])
async def test_the_provider_is_asked_to_count_before_a_refusal(program, provider, client, status, counts):
    run = await program(budget="0.05")  # 25,000 tokens: fewer than the bytes, more than the true count

    assert (await run.send(client.path, request(client, "word " * 8000)))[0] == status
    assert provider.counts == counts and provider.bill <= 50_000


@sqlite_only
async def test_a_request_that_extends_another_is_held_for_its_new_bytes(program, provider):
    agent = (await program(budget="0.10")).client(Chat)

    for _ in range(3):  # by its bytes, the second would already need more than is left
        await agent.ask(f"More {'word ' * (1 if agent.history else 9000)}")

    assert len(provider.requests) == 3 and provider.bill <= 100_000


@sqlite_only
@pytest.mark.parametrize("url", ["https://example.com/cat.png", "data:application/pdf;base64,JVBERi0="])
async def test_content_of_unknown_size_is_held_at_the_context_window(program, provider, db, url):
    provider.script = gate = Gate(turns(say("A cat.")))
    picture = [{"type": "image_url", "image_url": {"url": url}}]
    sending = asyncio.create_task((await program()).send(Chat.path, request(Chat, picture, model="gpt-4o-mini")))
    await until(lambda: gate.waiting)

    assert rows(db, t.holds)[0].input_tokens >= 128_000
    gate.open()
    await sending


@sqlite_only
@every_client
async def test_chunks_arrive_before_the_reply_is_over(program, provider, client):
    gate, provider.script = halfway()
    run = await program()

    async with run.post(client.path, request(client, stream=True)) as response:
        await response.content.readuntil(b"\n\n")
        gate.open()
        assert b"second" in await response.read()

    assert (await run.run()).cost_micros == provider.bill


@sqlite_only
@every_client
@pytest.mark.parametrize("trouble", [Drop(), Refuse(529, "Overloaded")], ids=["cut", "error"])
async def test_a_broken_stream_is_an_error_to_the_program_and_an_estimate_in_the_books(
    program, provider, client, trouble
):
    gate, provider.script = halfway(trouble)
    gate.open()
    run = await program()

    _, text = await run.send(client.path, request(client, stream=True))

    step = (await run.steps())[-1]
    assert "event: error" in text
    assert (step["step_type"], step["metering"]) == ("error", "estimated")
    assert step["cost_micros"] > step["output_tokens"] * OUTPUT_RATE > provider.bill


@every_client
async def test_a_run_cancelled_in_mid_stream_is_charged_an_estimate(program, provider, db, owner, client):
    gate, provider.script = halfway()
    run = await program()
    sending = asyncio.create_task(run.send(client.path, request(client, stream=True)))
    await until(lambda: gate.waiting)

    db.write(runs.cancel, owner, run.session.lease.run_id)
    await run.session.close(grace=0)
    assert "event: error" in (await sending)[1]

    (billed,) = (step for step in await run.steps() if step["metering"])
    (limit,) = rows(db, t.limits, t.limits.c.id.startswith("run:"))
    assert (billed["metering"], limit.held_micros) == ("estimated", 0)
    assert limit.spent_micros == billed["cost_micros"] > provider.bill


@sqlite_only
@every_client
async def test_a_stream_that_the_program_drops_is_still_measured(program, provider, client):
    gate, provider.script = halfway()
    run = await program()

    async with run.post(client.path, request(client, stream=True)) as response:
        await response.content.readany()
        response.close()
    gate.open()

    assert ((await run.steps())[-1]["metering"], (await run.run()).cost_micros) == ("measured", provider.bill)


@sqlite_only
@both_ways
@pytest.mark.parametrize(
    "reply", [say("Hi.", tokens=4000, cut_at=10), say("Hi.", usage=False)], ids=["lost", "no usage"]
)
async def test_a_call_without_usage_is_booked_at_its_hold(program, provider, reply, stream):
    provider.script, run = turns(reply), await program()

    await run.send(Chat.path, request(Chat, stream=stream))

    step = (await run.steps())[-1]
    assert step["metering"] == "estimated" and step["cost_micros"] > provider.bill


@sqlite_only
async def test_a_provider_s_refusal_is_passed_on_free_and_without_the_key(program, provider):
    provider.script = turns(Refuse(429, f"Slow down, {KEY}.", {"retry-after": "7"}))
    run = await program()

    async with run.post(Chat.path, request(Chat)) as response:
        message = json.loads(await response.text())["error"]["message"]

    assert (response.status, response.headers["retry-after"]) == (429, "7")
    assert message.startswith("Slow down, [secret:") and KEY not in str(await run.steps())
    assert (await run.run()).cost_micros == 0


@sqlite_only
async def test_max_steps_holds_for_calls_made_at_once(program, provider):
    run = await program(max_steps=3)

    answers = await asyncio.gather(*(run.send(Chat.path, request(Chat, f"{n}")) for n in range(10)))

    assert sorted(status for status, _ in answers) == [200] * 3 + [402] * 7
    assert len(provider.requests) == 3


@sqlite_only
async def test_embeddings_are_metered_and_are_no_turn(program, provider):
    run = await program()

    made = await run.client(Chat).sdk.embeddings.create(model="scripted", input=["one", "two"])

    row = await run.run()
    assert (len(made.data), row.cost_micros, row.model_calls) == (2, provider.bill, 0)
    assert (await (await program(budget=0)).send("openai/v1/embeddings", {"model": "scripted", "input": "x"}))[0] == 402


@sqlite_only
async def test_the_server_s_gateway_streams_large_calls_from_the_same_budget(program, provider, api):
    gate, provider.script = halfway()
    run = await program(budget=4)
    body = request(Messages, "word " * 1_000_000, stream=True)  # $2.50

    async with run.http.post(f"{api.url}/gateway/{Messages.path}", json=body) as response:
        await response.content.readuntil(b"\n\n")
        gate.open()
        await response.read()

    assert (await run.send(Messages.path, body))[0] == 402
    assert (await run.run()).cost_micros == provider.bill
