"""The agent loop, against a provider that misbehaves."""

import asyncio
import re
import sys
import time
from typing import Annotated

import pytest
from pydantic import AfterValidator

from remit import Agent, tool
from remit.services.execution.provider_waits import MAX_FAILURES
from remit.services.operations import runs
from remit.store import tables as t
from tests.support.books import Gate, echo, findings, rows, spend, spender
from tests.support.provider import INPUT_RATE, MODEL, MODELS, Drop, Refuse, Reply, call, say, turns
from tests.support.shell import sqlite_only
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def balanced_books(db):
    yield
    assert findings(db) == []


def in_order(*replies):
    left = list(replies)
    return lambda seen: left.pop(0)


async def test_each_retry_is_a_step_and_a_refused_call_is_free(remit, provider):
    provider.script = in_order(Refuse(500), Refuse(529), Refuse(408), say("At last."))

    run = await remit.run(spender, "Go", max_steps=1)

    assert (run.status, run.model_calls, run.cost_micros) == ("succeeded", 1, provider.bill)
    assert [(step.step_type, step.cost_micros) for step in run.steps if step.is_error] == [("error", 0)] * 3


@pytest.mark.parametrize("refusal", [Refuse(400, "Bad."), Refuse(404), Refuse(401)])
async def test_what_cannot_work_is_not_retried(remit, provider, refusal):
    provider.script = turns(refusal)

    assert ((await remit.run(spender, "Go")).status, len(provider.requests)) == ("failed", 1)


async def test_a_retry_waits_as_long_as_it_is_told(remit, provider):
    arrivals, script = [], in_order(Refuse(503, headers={"Retry-After": "0.4"}), say("Done."))
    provider.script = lambda seen: arrivals.append(time.monotonic()) or script(seen)

    await remit.run(spender, "Go")

    assert arrivals[1] - arrivals[0] >= 0.4


async def test_calls_lost_in_flight_count_against_the_budget(remit, provider):
    provider.script = turns(say("On and on", tokens=10**6, cut_at=300))

    run = await remit.run(spender, "Go", budget="0.20")

    assert (run.status, {step.metering for step in run.steps if step.is_error}) == ("waiting", {"estimated"})
    assert provider.bill <= run.cost_micros <= 200_000


async def test_a_connection_that_is_reset_at_once_costs_only_its_input(remit, provider):
    provider.script = in_order(Drop(), say("Done."))

    run = await remit.run(spender, "Go")

    lost = run.steps[0]
    assert (run.status, lost.metering, lost.output_tokens) == ("succeeded", "estimated", 0)
    assert provider.requests[0].cost <= lost.cost_micros == lost.input_tokens * INPUT_RATE


async def test_rate_limits_do_not_use_up_retries(remit, provider, monkeypatch):
    monkeypatch.setattr(remit.settings, "retry_base_seconds", 0)
    provider.script = in_order(*[Refuse(429)] * (MAX_FAILURES + 1), say("Done."))

    assert (await remit.run(spender, "Go")).status == "succeeded"


async def test_malformed_calls_run_nothing_get_short_errors_and_are_paid_for(remit, provider):
    ran = []

    def record(text: str) -> None:
        ran.append(text)

    deep = '{"text":' + "[" * 600 + "]" * 600 + "}"
    bad = [("nope", {}), ("record", "{not json"), ("record", "[1]"), ("record", {}), ("record", deep)]
    provider.script = turns(Reply(calls=bad), say("Sorry."))

    run = await remit.run(Agent("clerk", tools=[record]), "Go")

    unknown, broken, listed, missing, nested = provider.requests[1].results
    assert (run.status, ran, run.cost_micros) == ("succeeded", [], provider.bill)
    assert "no tool named nope" in unknown and "record" in unknown
    assert "JSON object" in broken and "JSON object" in listed and "JSON object" in nested
    assert "text" in missing and len(missing) < 200


async def test_a_model_that_only_sends_malformed_calls_is_stopped(remit, provider):
    provider.script = lambda seen: Reply(calls=[("echo", f"{{broken {seen.turn}")])

    run = await remit.run(spender, "Go")

    assert (run.status, run.model_calls) == ("failed", 6)


async def test_a_call_cut_off_by_the_length_limit_does_not_run(remit, provider):
    provider.script = turns(Reply(calls=[("echo", {"text": "half"})], tokens=10**6), say("Done."))

    await remit.run(spender, "Go")

    assert "length limit" in provider.requests[1].results[0]


async def test_an_empty_or_cut_reply_is_not_an_answer(remit, provider):
    provider.script = in_order(say(""), say("The answer is", tokens=10**6), say("42"))

    run = await remit.run(spender, "Go")

    assert run.final_answer == "42"
    assert ["was empty" in provider.requests[1].said[-1], "length limit" in provider.requests[2].said[-1]] == [True] * 2


async def test_repeated_call_ids_pair_by_step(remit, provider):
    def script(seen):
        calls = [("echo", {"text": f"{seen.turn}{letter}"}) for letter in "ab"]
        return Reply(calls=calls, call_id="call_0") if seen.turn < 2 else say("Done.")

    provider.script = script

    await remit.run(spender, "Go")

    assert provider.requests[-1].results == ["0a", "0b", "1a", "1b"]


async def test_a_tool_that_raises_or_exits_is_an_error_for_the_model(remit, provider):
    def crash() -> str:
        raise KeyError("k9")

    def leave() -> str:
        sys.exit(2)

    provider.script = turns(Reply(calls=[("crash", {}), ("leave", {})]), say("Done."))

    assert (await remit.run(Agent("clerk", tools=[crash, leave]), "Go")).status == "succeeded"
    assert provider.requests[1].results == ["KeyError: 'k9'", "The tool exited with 2."]


async def test_a_fault_in_checking_a_call_is_an_error_for_the_model_and_keeps_the_reply(remit, provider):
    def ship(size: Annotated[str, AfterValidator(lambda name: {"small": 1}[name])]) -> str:
        return "Shipped."

    provider.script = turns(call("ship", size="huge"), say("Done."))

    run = await remit.run(Agent("clerk", tools=[ship]), "Go")

    assert (run.status, run.cost_micros) == ("succeeded", provider.bill)
    assert provider.requests[1].results == ["KeyError: 'huge'"]


async def test_max_steps_counts_model_calls(remit, provider):
    provider.script = spend(100, tokens=20)

    run = await remit.run(spender, "Go", max_steps=4)

    assert (run.status, len(provider.requests)) == ("failed", 4)
    assert "--max-steps" in run.error


async def test_a_run_that_repeats_itself_is_warned_and_then_stopped(remit, provider):
    provider.script = lambda seen: call("echo", text="ab"[seen.turn % 2])

    run = await remit.run(spender, "Go")

    assert (run.status, "loop" in run.error) == ("failed", True)
    assert [len(seen.said) - 1 for seen in provider.requests] == [0] * 5 + [1] * 3


async def test_the_same_call_with_new_results_is_no_loop(remit, provider):
    counts = iter(range(100))

    def poll() -> int:
        return next(counts)

    provider.script = lambda seen: call("poll") if seen.turn < 10 else say("Done.")

    assert (await remit.run(Agent("clerk", tools=[poll]), "Go")).status == "succeeded"


async def test_long_output_is_stored_whole_and_read_in_pages(remit, provider):
    text = "".join(f"line {n}\n" for n in range(5000))
    more = re.compile(r"\n\[[\d,]+ more characters: read_output\(step=(\d+), offset=(\d+)\)\]\n?")

    def dump() -> str:
        return text

    def script(seen):
        if not seen.results:
            return call("dump")
        found = more.search(seen.results[-1])
        return call("read_output", step=int(found[1]), offset=int(found[2])) if found else say("Read.")

    provider.script = script

    run = await remit.run(Agent("clerk", tools=[dump]), "Go")

    first, *pages = provider.requests[-1].results
    start, *_, end = more.split(first)
    assert (start, end) == (text[:8000], text[-8000:])
    assert (len(pages), start + "".join(more.sub("", page) for page in pages)) == (3, text)
    assert run.steps[1].tool_output == text


@pytest.fixture(params=["known", "unknown"])
def window(request, configure, provider):
    provider.window = 8000
    if request.param == "known":
        configure(f'[models."{MODEL}"]\ncontext_window = 8000')
    return request.param


async def test_a_long_run_fits_a_small_window_without_a_model_s_help(window, remit, provider):
    def script(seen):
        done = int(seen.results[-1].split()[0]) + 1 if seen.results else 0
        return call("echo", text=f"{done} {'x' * 400}") if done < 100 else say("Done.")

    provider.script = script

    run = await remit.run(spender, "The task's own words", max_steps=200, budget="none")

    assert (run.status, run.model_calls) == ("succeeded", 101)
    assert {seen.prompt for seen in provider.requests} == {"The task's own words"}
    assert any(seen.cost is None for seen in provider.requests) == (window == "unknown")  # else it acts in time
    outputs = [step.tool_output for step in run.steps if step.step_type == "tool_result"]
    assert outputs == [f"{n} {'x' * 400}" for n in range(100)]


@sqlite_only
@pytest.mark.parametrize("model", MODELS)
async def test_wherever_a_history_is_cut_parallel_calls_keep_their_results(remit, provider, model):
    too_long, last, starts = Refuse(413), 7, set()

    def script(seen):
        turn = int(seen.results[-1].split()[0]) + 1 if seen.results else 0
        filler = "x" * (5000 if turn == int(seen.prompt) else 1)
        if turn < last:
            return Reply(calls=[("echo", {"text": f"{turn} {n} {filler}"}) for n in range(3)], reasoning="Hm.")
        return too_long if len(seen.results) == 3 * last else say(seen.results[0].split()[0])

    provider.script = script
    for long_turn in range(last):  # the cut falls after it, as it is most of the history
        run = await remit.run(spender, str(long_turn), model=model, budget="none")
        starts.add(first := int(run.final_answer))
        kept = [result.split()[:2] for result in provider.requests[-1].results]
        assert kept == [[str(turn), str(n)] for turn in range(first, last) for n in range(3)]

    assert starts == set(range(1, last))


async def test_one_turn_s_results_that_overflow_are_cut(window, remit, provider):
    @tool(idempotent=True)
    def dump(n: int) -> str:
        return f"{n}" * 50_000

    provider.script = turns(Reply(calls=[("dump", {"n": n}) for n in range(9)]), say("Done."))

    assert (await remit.run(Agent("clerk", tools=[dump]), "Go")).status == "succeeded"
    assert len(provider.requests[-1].results) == 9


async def test_a_prompt_larger_than_the_window_fails_with_the_provider_s_words(window, remit, provider):
    run = await remit.run(spender, "word " * 10_000)

    assert (run.status, len(provider.requests), "maximum context length" in run.error) == ("failed", 1, True)


async def test_bad_text_is_spelled_out_wherever_it_turns_up(remit, provider):
    def mangle(table: dict[str, str]) -> str:
        return "result\x00 \udcff"

    provider.script = lambda seen: Refuse(400, "no\x00pe") if seen.turn else call("mangle", table={"k\x00": "v\x00"})
    plan = {"title": "Go\x00al", "tasks": [{"key": "a", "title": "a\x00", "agent": "clerk", "max_attempts": 1}]}

    goal = await remit.delegate(plan, agents=[Agent("clerk", tools=[mangle])])

    run = await remit.get_run((await remit.read(runs.page)).items[0].id)
    assert goal.title == r"Go\x00al"
    assert run.steps[0].tool_input == {"table": {r"k\x00": r"v\x00"}}
    assert run.steps[1].tool_output == r"result\x00 \udcff"
    assert r"no\x00pe" in run.error
    assert goal.spent_micros == provider.bill > 0


async def test_a_message_that_comes_during_the_last_call_is_answered(remit, provider, db):
    provider.script = gate = Gate(lambda seen: say(f"You said: {seen.said[-1]}"))
    working = asyncio.create_task(remit.run(Agent("clerk", tools=[echo]), "Go"))
    await until(lambda: gate.waiting)

    await remit.write(runs.say, rows(db, t.runs)[0].id, "Wait")
    gate.open()

    assert (await working).final_answer == "You said: Wait"
