"""The money can be used: a bound in bytes pauses no work that its budget covers."""

import asyncio
import re

import pytest

from remit import Agent
from tests.support.books import echo, findings
from tests.support.provider import Reply, call, say
from tests.support.teams import plan, task

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
FRONTIER = ("openai-chat:gpt-5.5", "openai:gpt-5.5", "anthropic:claude-opus-4-6")
CHAT = FRONTIER[0]
MORE = re.compile(r"\[([\d,]+) more characters: read_output\(step=(\d+), offset=(\d+)\)\]")
FILES = [f"part{n}.txt" for n in range(7)]


@pytest.fixture(autouse=True)
def files(folder, db):
    for n, name in enumerate(FILES):
        (folder / name).write_text("".join(f"part {n}, line {line:03}: {'words ' * 20}\n" for line in range(100)))
    yield
    assert findings(db) == []


def bill(provider, model):
    """At the list prices, from the provider's own record."""
    read = sum(seen.input_tokens for seen in provider.requests)
    return read * 5 + (provider.tokens - read) * (25 if "claude" in model else 30)


def reads(names):
    """Read the files in one turn, then whatever was left out of them, and answer."""

    def script(seen):
        if seen.turn == 0:
            return Reply(calls=[("read_file", {"path": name}) for name in names], tokens=200)
        left = [found for result in seen.results[: len(names)] if (found := MORE.search(result))]
        if seen.turn == 1 and left:
            return Reply(calls=[("read_output", {"step": int(each[2]), "offset": int(each[3])}) for each in left])
        return say("Read.", tokens=300)

    return script


def reader(model, *more):
    return Agent("ann", model, tools=["read_file", echo, *more], autonomy_tier="autonomous")


@pytest.mark.parametrize("model", FRONTIER)
async def test_seven_files_read_in_one_turn_fit_half_a_dollar(remit, provider, folder, model):
    provider.script = reads(FILES)

    run = await remit.run(reader(model), "Read them all", budget="0.50")

    assert run.status == "succeeded"
    assert run.cost_micros == bill(provider, model) <= 500_000
    assert (provider.counts, run.model_calls) == ((0, 3) if model == CHAT else (1, 2))
    results = provider.requests[-1].results
    assert results[:7] == provider.requests[1].results  # what was sent is never changed
    pages = (page.rpartition("\n[You have been shown")[0] for page in results[7:])
    whole = [re.sub(rf"\n{MORE.pattern}\n", lambda _: next(pages), result) for result in results[:7]]
    assert whole == [step.tool_output for step in run.steps if step.step_type == "tool_result"][:7]


@pytest.mark.parametrize("model", FRONTIER[1:])
async def test_a_call_that_is_counted_and_still_too_dear_waits_with_nothing_cut(remit, provider, model):
    provider.script = reads(FILES)

    run = await remit.run(reader(model), "Read them all", budget="0.10")

    assert (run.status, run.model_calls) == ("waiting", 1)
    assert re.search(r"may take \$0\.1[3-9]", run.reason)
    assert (await remit.resume(run, budget="0.25")).status == "succeeded"
    assert not MORE.search("".join(provider.requests[-1].results))


async def test_a_resumed_run_shows_as_little_of_those_results_as_before(remit, provider):
    provider.script = reads(FILES)
    run = await remit.run(reader(CHAT), "Read them all", budget="0.09")
    assert (run.status, run.model_calls) == ("waiting", 2)

    assert (await remit.resume(run, budget=5)).status == "succeeded"
    assert provider.requests[2].results[:7] == provider.requests[1].results


@pytest.mark.parametrize("reads_on", [False, True])
async def test_a_file_that_was_shown_in_part_is_not_overwritten(remit, provider, folder, reads_on):
    def script(seen):
        if seen.turn < 1 + reads_on:
            return reads(FILES)(seen)
        return call("write_file", path=FILES[0], content="gone") if seen.turn == 1 + reads_on else say("Done.")

    provider.script = script

    run = await remit.run(reader(CHAT, "write_file"), "Rewrite the first", budget="0.52")

    assert MORE.search(provider.requests[1].results[0])
    assert (run.status, (folder / FILES[0]).read_text() == "gone\n") == ("succeeded", reads_on)


def chats(turns, tokens):
    return lambda seen: (
        Reply(calls=[("echo", {"text": str(seen.turn)})], tokens=tokens) if seen.turn < turns else say("Done.")
    )


SHAPES = {
    "a few turns": chats(3, 400),
    "long thoughts": chats(1, 12_000),
    "many files each": reads(FILES),
    "one large task, last": lambda seen: (reads(FILES) if seen.task == "t9" else chats(0, 20))(seen),
}


@pytest.mark.parametrize("model", FRONTIER)
@pytest.mark.parametrize("shape", SHAPES)
async def test_ten_tasks_finish_on_twice_their_real_cost_without_pausing(remit, provider, model, shape):
    async def script(seen):
        await asyncio.sleep(0.02)  # so that calls overlap
        return SHAPES[shape](seen)

    async def cost_with(budget):
        before = bill(provider, model)
        tasks = [task(f"t{n}") for n in range(10)]
        goal = await remit.delegate(plan(*tasks, agents=[]), agents=[reader(model)], budget=budget)
        assert goal.status == "completed", goal.reason
        return bill(provider, model) - before

    provider.script = script
    real = await cost_with("none")

    assert await cost_with(f"{2 * real / 1e6:.6f}") <= 2 * real


def test_the_command_finishes_the_seven_files_and_shows_why_it_cut_them(cli, provider):
    provider.script = reads(FILES)

    run = cli.json("run", "Read them all", "--model", CHAT, "--budget", "0.50")

    assert run["status"] == "succeeded"
    assert sum("Money is short" in (step["content"] or "") for step in run["steps"]) == 1
