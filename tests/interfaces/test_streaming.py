"""`Remit.stream`, against a provider that streams at the wire."""

import asyncio
import base64
import contextlib
import json
import threading
from itertools import groupby
from pathlib import Path

import pytest

from remit import Agent, Remit, RemitError, tool
from remit.store import tables as t
from tests.support.books import booked, echo, findings, rows, spend, spender, steps
from tests.support.provider import KEY, MODEL, MODELS, Drop, Refuse, Reply, call, say, turns
from tests.support.waiting import until, wait_for

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
every_dialect = pytest.mark.parametrize("model", MODELS)
WORDS = "First part. Later part. "  # sent in halves


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def pausing(gate):
    return say(WORDS, after="First", halfway=lambda: asyncio.to_thread(lambda: gate.wait() and None))


def breaking(trouble, after="First"):
    async def halfway():
        return trouble

    return say(WORDS, after=after, halfway=halfway)


def in_order(*replies):
    left = list(replies)
    return lambda _: left.pop(0)


async def collect(stream):
    return [event async for event in stream]


def story(events):
    """Each run of text as one string, and the other events by their kind."""
    told = []
    for kind, group in groupby(events, lambda event: event.type):
        if kind == "text":
            told.append("".join(event.text for event in group))
        else:
            told += [event.step.step_type if kind == "step" else kind for event in group]
    return told


@on_sqlite
@every_dialect
async def test_text_arrives_before_the_reply_ends_and_steps_come_in_order(remit, provider, gate, model):
    provider.script = turns(Reply("Looking.", [("echo", {"text": "a"})], reasoning="Hidden."), pausing(gate))
    events = []

    async for event in remit.stream(spender, "Go", model=model):
        events.append(event)
        if event.type == "text" and event.text == "First part. ":
            gate.set()

    run = events[-1].run
    assert story(events) == ["Looking.", "thought", "thought", "tool_call", "tool_result", WORDS, "final_answer", "end"]
    assert [event.step for event in events if event.type == "step"] == run.steps
    assert (run.final_answer, run.cost_micros, provider.requests[1].signed) == (WORDS, provider.bill, 1)


@on_sqlite
@every_dialect
async def test_the_steps_are_those_of_a_plain_reply(remit, provider, model):
    script = turns(Reply("<think>Hm.</think>So.", [("echo", {"text": "é"})], reasoning="Why."), say(WORDS))
    provider.script = script

    streamed = (await collect(remit.stream(spender, "Go", model=model)))[-1].run
    provider.script = lambda seen: seen.body.pop("stream") and script(seen)
    plain = await remit.run(spender, "Go", model=model)

    same = {"step_type", "content", "tool_name", "tool_input", "tool_output", "output_tokens", "metering", "turn"}
    assert [step.model_dump(include=same) for step in streamed.steps] == [
        s.model_dump(include=same) for s in plain.steps
    ]
    assert [seen.body.get("stream") for seen in provider.requests] == [True, True, None, None]


@on_sqlite
@every_dialect
@pytest.mark.parametrize("trouble", [Drop(), Refuse(529, "Overloaded")], ids=["cut", "error"])
async def test_a_broken_stream_is_a_lost_call_and_its_text_is_withdrawn(remit, provider, db, model, trouble):
    provider.script = in_order(breaking(trouble), say("Again."))

    events = await collect(remit.stream(spender, "Go", model=model))

    run = events[-1].run
    assert story(events) == ["First part. ", "discard", "error", "thought", "Again.", "final_answer", "end"]
    assert (events[1].discarded, run.steps[0].metering, findings(db)) == ("First part. ", "estimated", [])
    assert run.cost_micros > provider.bill


@on_sqlite
@pytest.mark.parametrize(
    ("refusal", "status"),
    [
        (Refuse(429, "Slow down"), "succeeded"),
        (Refuse(400, "insufficient_quota"), "succeeded"),
        (Refuse(400), "failed"),
    ],
)
async def test_an_error_before_the_model_began_is_free_and_sorted_as_a_status_is(remit, provider, refusal, status):
    provider.script = in_order(breaking(refusal, after="response.created"), say("Again."))

    run = (await collect(remit.stream(spender, "Go", model="openai:scripted")))[-1].run

    assert (run.status, run.steps[0].cost_micros) == (status, 0)


@on_sqlite
async def test_text_that_hit_the_length_limit_is_withdrawn(remit, provider):
    provider.script = in_order(say(WORDS, tokens=10**6), say("Short."))

    told = story(await collect(remit.stream(spender, "Go")))

    assert told == [WORDS, "discard", "thought", "message", "Short.", "final_answer", "end"]


@on_sqlite
@pytest.mark.parametrize("refuses", [True, False])
async def test_a_server_that_ignores_or_refuses_streaming_is_still_read(remit, provider, refuses):
    def script(seen):
        return Refuse(400, "You must be verified to stream.") if seen.body.pop("stream", 0) and refuses else say(WORDS)

    provider.script = script

    events = await collect(remit.stream(spender, "Go"))

    assert (story(events), events[-1].run.cost_micros) == ([WORDS, "final_answer", "end"], provider.bill)


@on_sqlite
@pytest.mark.parametrize("form", [KEY, base64.b64encode(KEY.encode()).decode()])
async def test_a_secret_split_between_chunks_is_masked(remit, provider, form):
    provider.script = turns(say(f"It is {form} I say."))

    assert story(await collect(remit.stream(spender, "Go")))[0] == "It is [secret:ANTHROPIC_API_KEY] I say."


async def test_a_constrained_model_streams_its_answer_and_not_its_json(provider, configure, gate):
    configure(f'[models."{MODEL}"]\nnative_tools = false')
    look, answer = (
        {"name": "echo", "arguments": {"text": "a"}},
        {"name": "final_answer", "arguments": {"answer": WORDS * 3}},
    )
    last = pausing(gate)
    last.text = json.dumps(answer)
    provider.script = in_order(say(json.dumps(look)), last)
    events = []

    async for event in Remit().stream(spender, "Go"):
        events.append(event)
        if event.type == "text":
            gate.set()

    assert story(events) == ["tool_call", "tool_result", WORDS * 3, "final_answer", "end"]


async def test_a_reader_that_stops_reading_does_not_hold_the_run_up(remit, provider, db):
    provider.script = lambda seen: Reply(f"Turn {seen.turn}.", [("echo", {"text": str(seen.turn)})] * (seen.turn < 3))
    stream = remit.stream(spender, "Go")
    first = await anext(stream)

    await until(lambda: rows(db, t.runs)[0].status == "succeeded")

    turns_told = [each for n in range(3) for each in (f"Turn {n}.", "thought", "tool_call", "tool_result")]
    assert story([first, *await collect(stream)]) == [*turns_told, "Turn 3.", "final_answer", "end"]


@pytest.mark.parametrize("closed", [True, False])
async def test_leaving_the_loop_stops_the_spending_and_the_rest_can_be_streamed(remit, provider, db, closed):
    provider.script = spend(40)
    if closed:
        async with contextlib.aclosing(remit.stream(spender, "Go")) as stream:
            await anext(stream)
    else:
        async for _ in remit.stream(spender, "Go"):
            break

    [run] = await until(lambda: rows(db, t.runs, t.runs.c.status != "running"))
    assert (run.status, remit._open.worker.runtime.listeners) == ("waiting", {})
    assert len(provider.requests) < 40
    provider.script, known = turns(say(WORDS)), len(steps(db, run.id))

    events = await collect(remit.stream_resume(run.id, agents=[spender]))

    assert [event.step for event in events if event.type == "step"] == events[-1].run.steps[known:]
    assert (story(events)[-3:], provider.requests[-1].body["stream"]) == ([WORDS, "final_answer", "end"], True)


@on_sqlite
async def test_a_run_that_waits_ends_its_stream_and_goes_on_in_another(remit, provider):
    @tool(requires_approval=True)
    def pay() -> str:
        return "paid"

    provider.script, payer = turns(call("pay"), say(WORDS)), Agent("payer", tools=[pay])

    before = await collect(remit.stream(payer, "Go"))
    await remit.approve((await remit.approvals())[0].id)
    after = await collect(remit.stream_resume(before[-1].run, agents=[payer]))

    assert (story(before), before[-1].run.waiting_for) == (["tool_call", "end"], "approval")
    assert story(after) == ["tool_result", WORDS, "final_answer", "end"]


@on_sqlite
async def test_streams_at_once_keep_to_their_own_runs_also_within_a_thread(remit, provider):
    provider.script = lambda seen: say(f"You said {seen.said[-1]}.")
    streams = [remit.stream(Agent("parrot", tools=[echo]), f"n{n}", thread=f"t{n % 5}") for n in range(20)]

    told = await asyncio.gather(*map(collect, streams))

    assert [story(events) for events in told] == [[f"You said n{n}.", "final_answer", "end"] for n in range(20)]
    assert all(seen.body["stream"] for seen in provider.requests)


@on_sqlite
async def test_bad_input_raises_from_the_loop(remit):
    with pytest.raises(RemitError, match="budget"):
        await collect(remit.stream(spender, "Go", budget="lots"))


async def test_a_run_on_another_worker_gives_the_same_events(fleet, remit, provider):
    provider.script = turns(Reply("Adding.", [("append", {"line": "a", "wait_for": "go"})]), say(WORDS))
    fleet.worker()
    events = []

    async for event in remit.stream("scribe", "Go", detach=True):
        events.append(event)
        if event.type == "step":
            Path("go").touch()

    assert story(events) == ["Adding.", "thought", "tool_call", "tool_result", WORDS, "final_answer", "end"]


def stream_to_a_file():
    async def main():
        async for event in Remit().stream(Agent("talker"), "Go"):
            Path("heard.txt").write_text(event.text)

    asyncio.run(main())


def test_a_kill_in_the_middle_of_a_stream_keeps_none_of_its_text_and_books_its_hold(
    fleet, provider, db, gate, monkeypatch
):
    provider.script = in_order(pausing(gate), say("Again."))
    with monkeypatch.context() as its_own:  # PostgreSQL ends a transaction that pauses for longer than a lease
        its_own.setenv("REMIT_LEASE_SECONDS", "1.5")
        doomed = fleet.fork(stream_to_a_file)
    wait_for(Path("heard.txt").exists)
    [hold] = rows(db, t.holds)

    doomed.kill()
    doomed.join()
    events = asyncio.run(collect(Remit().stream_resume(hold.run_id)))

    run = events[-1].run
    assert story(events) == ["error", "Again.", "final_answer", "end"]
    assert (run.steps[0].cost_micros, findings(db)) == (hold.micros, [])
    assert "First" not in run.model_dump_json()


@on_sqlite
async def test_a_run_can_be_resumed_straight_after_a_break(remit, provider):
    provider.script = spend(10)
    async for event in remit.stream(spender, "Go"):
        run_id = event.step.run_id
        break

    assert (await remit.resume(run_id)).status == "succeeded"
    assert len(provider.requests) == 11


@on_sqlite
@pytest.mark.parametrize("connected", [True, False])
async def test_a_stream_that_is_left_open_is_paused_with_its_connection_or_its_reader(provider, db, connected):
    provider.script = spend(10**6)
    if connected:
        async with Remit() as remit:
            await anext(stream := remit.stream(spender, "Go"))
    else:
        await anext(stream := Remit().stream(spender, "Go"))
    await stream.aclose()

    assert ([run.waiting_for for run in rows(db, t.runs)], booked(db)) == (["resume"], provider.bill)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_output_is_typed_when_the_message_behind_it_has_finished_the_run(remit, provider):
    provider.script = lambda seen: call("final_output", value=["a"]) if seen.results else call("pay")
    agent = Agent("payer", tools=[tool(lambda: "paid", name="pay", requires_approval=True)], output=set[str])
    first, second = [await remit.run(agent, text, thread="t") for text in ("One", "Two")]
    await remit.approve((await remit.approvals())[0].id)

    ends = [(await collect(remit.stream_resume(run)))[-1] for run in (second, first)]

    assert [end.run.output for end in ends] == [{"a"}, {"a"}]
