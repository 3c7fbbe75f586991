"""A program's traffic becomes the same steps as the loop's."""

import asyncio

import pytest

from remit.services.team import secrets
from tests.support.clients import Chat, Responses, both_ways, every_client
from tests.support.provider import KEY, Refuse, Reply, say, turns
from tests.support.shell import sqlite_only


def lookup(key):
    return f"value of {key}"


def shape(steps):
    return [(step["step_type"], step["content"] or step["tool_output"] or step["tool_input"]) for step in steps]


@every_client
@both_ways
async def test_a_conversation_is_stored_once_though_it_is_resent(program, provider, client, stream):
    calls = [("lookup", {"key": "a"}), ("lookup", {"key": "b"})]
    provider.script = turns(Reply("Looking.", calls, reasoning="Two keys."), say("Both found."), say("Welcome."))
    run = await program()
    agent = run.client(client, stream=stream)

    assert await agent.ask("Find a and b.") == "Looking."
    agent.answer(lookup)
    assert await agent.ask() == "Both found."
    assert await agent.ask("Thanks.") == "Welcome."

    steps = await run.steps()
    assert shape(steps) == [
        ("message", "Find a and b."),
        ("thought", "Two keys."),
        ("thought", "Looking."),
        ("tool_call", {"key": "a"}),
        ("tool_call", {"key": "b"}),
        ("tool_result", "value of a"),
        ("tool_result", "value of b"),
        ("final_answer", "Both found."),
        ("message", "Thanks."),
        ("final_answer", "Welcome."),
    ]
    assert [step["call_step_id"] for step in steps[5:7]] == [step["id"] for step in steps[3:5]]
    assert [step["cost_micros"] for step in steps if step["metering"]] == [seen.cost for seen in provider.requests]
    row = await run.run()
    assert (row.cost_micros, row.model_calls) == (provider.bill, 3)


@sqlite_only
@every_client
@pytest.mark.parametrize("call_id", [None, "call_0"], ids=["unique ids", "repeated ids"])
async def test_parallel_conversations_each_get_their_own_results(program, provider, client, call_id):
    provider.script = lambda seen: (
        say("Done.") if seen.turn else Reply(calls=[("lookup", {"key": seen.prompt})], call_id=call_id)
    )
    run = await program()
    first = run.client(client)
    agents = [first.fork() for _ in range(8)]

    await asyncio.gather(*(agent.ask(f"k{n}") for n, agent in enumerate(agents)))
    for agent in reversed(agents):
        agent.answer(lookup)
        await agent.ask()

    steps = {step["id"]: step for step in await run.steps()}
    results = [step for step in steps.values() if step["step_type"] == "tool_result"]
    assert len(results) == 8
    assert all(step["tool_output"] == lookup(**steps[step["call_step_id"]]["tool_input"]) for step in results)


@sqlite_only
@every_client
async def test_a_retried_request_adds_only_its_failure(program, provider, client):
    overloaded = Refuse(529, headers={"retry-after": "0"})
    replies = iter([overloaded, Reply(calls=[("lookup", {"key": "a"})]), overloaded, say("Done.")])
    provider.script = lambda seen: next(replies)
    run = await program()
    agent = run.client(client)

    await agent.ask("Find a.")
    agent.answer(lookup)
    await agent.ask()

    kinds = [step["step_type"] for step in await run.steps()]
    assert kinds == ["message", "error", "tool_call", "tool_result", "error", "final_answer"]
    assert (await run.run()).cost_micros == provider.bill


@sqlite_only
async def test_words_said_again_are_stored_again(program):
    run = await program()
    agent = run.client(Chat)
    await agent.ask("Go on.")
    await agent.ask("Go on.")
    assert shape(await run.steps()) == [("message", "Go on."), ("final_answer", "Done.")] * 2


@sqlite_only
async def test_a_second_gateway_goes_on_from_the_stored_steps(program, provider, server):
    provider.script = turns(Reply(calls=[("lookup", {"key": "a"})]), say("Done."))
    run = await program()
    here, there = run.client(Responses), run.client(Responses, server.url)
    await here.ask("Find a.")
    here.answer(lookup)
    await run.steps()

    there.history = here.history
    assert await there.ask() == "Done."

    assert [kind for kind, _ in shape(await run.steps())][:3] == ["message", "tool_call", "tool_result"]


@sqlite_only
@every_client
async def test_secrets_reach_neither_the_model_nor_the_trace(program, provider, db, owner, client):
    db.write(secrets.store, owner, "DEPLOY", 'hunter"é-0042')
    provider.script = turns(Reply(calls=[("lookup", {"key": "env"})]), say("Done."))
    run = await program()
    agent = run.client(client)
    await agent.ask("Print the environment.")

    agent.answer(lambda key: f'hunter"é-0042 {KEY} {run.session.token}')
    await agent.ask()

    masked = provider.requests[-1].results[0]
    assert masked.startswith("[secret:DEPLOY] [secret:") and masked.endswith("_API_KEY] [secret:RUN_TOKEN]")
    assert ("tool_result", masked) in shape(await run.steps())
    assert run.session.token not in str(provider.requests)


@sqlite_only
async def test_a_secret_stored_while_the_program_runs_is_masked_at_once(program, provider, db, owner):
    run = await program()
    agent = run.client(Chat)
    db.write(secrets.store, owner, "LATE", "hunter2-0042")

    await agent.ask("It is hunter2-0042.")

    assert provider.requests[0].prompt == "It is [secret:LATE]."
    assert shape(await run.steps())[0] == ("message", "It is [secret:LATE].")


@sqlite_only
async def test_results_are_paired_when_the_provider_keeps_the_history(program, provider):
    provider.script = turns(Reply(calls=[("lookup", {"key": "a"})], call_id="c1"))
    run = await program()
    await run.client(Responses).ask("Find a.")
    provider.script = turns(say("Done."))
    result = {"type": "function_call_output", "call_id": "c1", "output": "value of a"}

    await run.send(Responses.path, {"model": "scripted", "previous_response_id": "resp_1", "input": [result]})

    assert shape(await run.steps())[2:] == [("tool_result", "value of a"), ("final_answer", "Done.")]
