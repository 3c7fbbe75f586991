import asyncio
from xml.etree import ElementTree

import pytest

from remit import Agent, Remit, tool
from remit.domain.errors import Invalid
from remit.domain.specs import AgentSpec, Budgeted
from remit.evals import junit, results, trials
from remit.services.operations import agents, runs
from remit.services.team import secrets
from remit.store import tables as t
from tests.support.books import findings
from tests.support.provider import Refuse, call, say, turns
from tests.support.teams import Held, rows
from tests.support.waiting import until

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def adding(seen):
    return say(f"It is {seen.results[0]}.") if seen.results else call("calculate", expression=seen.prompt)


def sums(count):
    return [
        {"prompt": f"{n}+100", "expect_answer": n + 100, "expect_tools": "calculate", "optimal_steps": 2}
        for n in range(count)
    ]


async def test_a_suite_is_scored_from_its_steps_and_leaves_reputation_alone(remit, provider):
    provider.script = lambda seen: {"0+100": say("No idea."), "1+100": Refuse(400)}.get(seen.prompt) or adding(seen)

    found = await remit.evaluate(sums(4), Agent("clerk", tools=["calculate"]), trials=2)

    assert (found.status, found.cases, found.runs, found.pass_hat_k) == ("finished", 4, 8, {"1": 0.5, "2": 0.5})
    assert (found.tool_selection_accuracy, found.tool_precision, found.step_efficiency) == (0.5, 1, 1)
    assert found.cost_micros == found.limit.spent_micros == provider.bill
    assert found.cost_per_pass_micros == round(provider.bill / 4)
    each = await remit.eval_trials(found)
    assert [(trial.case, trial.trial) for trial in each[:3]] == [("0+100", 1), ("0+100", 2), ("1+100", 1)]
    assert each[0].reason == "The answer lacks '100': No idea."
    assert each[2].reason.startswith("The run failed")
    assert each[4].latency_ms == sum(step.latency_ms or 0 for step in (await remit.get_run(each[4].run_id)).steps)
    assert await rows(remit, t.reputation_evidence) == []
    assert (await remit.read(agents.get, "clerk")).reputation == 0.5


@sqlite_only
async def test_trials_run_at_once_each_in_a_fresh_folder_that_verify_checks(remit, provider, folder):
    def script(seen):
        steps = (call("read_file", path="in/word.txt"), call("write_file", path="out.txt", content=seen.prompt))
        return turns(*steps, say("".join(seen.results[:1])))(seen)

    provider.script = held = Held(provider, script)
    check = {
        "files": {"in/word.txt": "plum"},
        "verify": "grep -q plum && grep -x good out.txt || { echo is bad; exit 4; }",
    }
    cases = [{"prompt": "good", **check}, {"prompt": "bad", **check}]
    working = asyncio.create_task(remit.evaluate(cases, trials=2, tools=["read_file", "write_file"]))
    await until(lambda: held.waiting == 4)
    held.release()

    each = await remit.eval_trials(await working)

    assert [trial.reason for trial in each] == [None, None, *["verify failed (exit 4). is bad"] * 2]
    assert len(list(remit.settings.workspaces_dir.glob("*/out.txt"))) == 4
    assert list(folder.iterdir()) == []


async def test_one_budget_holds_over_all_trials_and_more_lets_the_eval_finish(remit, provider):
    provider.script = adding

    waiting = await remit.evaluate(sums(30), budget="0.02")

    assert (waiting.status, waiting.waiting_for) == ("waiting", "budget")
    assert 0 < provider.bill <= 20_000
    found = await remit.resume_eval(waiting, budget=1)
    assert (found.status, found.pass_rate, found.cost_micros) == ("finished", 1, provider.bill)
    assert len(provider.requests) == 60


@sqlite_only
async def test_trials_count_once_toward_the_agents_month_and_the_books_balance(remit, provider, db):
    provider.script = adding
    await remit.write(agents.define, AgentSpec(name="clerk", tools=["calculate"]))
    await remit.write(agents.edit, "clerk", {}, Budgeted(budget=1))

    await remit.evaluate(sums(2), "clerk")

    assert (await remit.read(agents.get, "clerk")).monthly.spent_micros == provider.bill
    await remit.fork((await remit.eval_trials(1))[0].run_id, 2)
    await remit.import_recordings([{"case": "c", "messages": [{"role": "assistant", "content": "Hi."}]}])
    assert findings(db) == []


async def test_cancelling_keeps_the_scores_so_far(remit, provider):
    @tool(requires_approval=True)
    def wire() -> str:
        return "sent"

    provider.script = lambda seen: call("wire") if seen.prompt == "wire" else say("Hello.")
    waiting = await remit.evaluate([{"prompt": "wire"}, {"prompt": "greet"}], Agent("clerk", tools=[wire]))
    assert (waiting.waiting_for, waiting.scored) == ("approval", 1)

    found = await remit.write(trials.cancel, waiting.id)

    assert (found.status, found.runs, found.pass_rate) == ("finished", 1, 1)
    assert await remit.approvals() == []


@sqlite_only
async def test_another_process_takes_up_an_interrupted_eval(database_url, provider):
    provider.script = held = Held(provider, adding)
    async with Remit() as first:
        working = asyncio.create_task(first.evaluate(sums(3)))
        await until(lambda: held.waiting == 3)
        working.cancel()
        held.release()

    found = await Remit().resume_eval(1)

    assert (found.status, found.pass_rate, len(provider.requests)) == ("finished", 1, 6)


async def test_compare_pairs_cases_and_names_those_that_regressed(remit, provider):
    provider.script = adding
    good = await remit.evaluate(sums(10))
    provider.script = lambda seen: adding(seen) if seen.prompt in ("8+100", "9+100") else say("No idea.")
    bad = await remit.evaluate(sums(11)[::-1])

    found = await remit.compare_evals(good, bad)

    assert (found.verdict, found.difference, found.paired_cases, found.unpaired_cases) == ("worse", -0.8, 10, 1)
    assert [change.case for change in found.regressed] == [f"{n}+100" for n in range(8)]
    assert (await remit.get_run(found.regressed[0].run_id)).final_answer == "No idea."
    assert (await remit.compare_evals(bad, good)).verdict == "better"
    assert (await remit.compare_evals(good, good)).verdict == "unclear"
    with pytest.raises(Invalid, match="no scored case in common"):
        await remit.compare_evals(good, await remit.evaluate([{"prompt": "Other."}]))


async def test_an_eval_that_cannot_start_stores_nothing(remit):
    cases = [{"prompt": "Hello.", "files": {"a.txt": "a"}, "expect_tools": ["Edit-File"]}]
    for options, problem in (
        ({"tools": ["nonesuch"]}, "nonesuch"),
        ({"model": "openrouter:x"}, "OPENROUTER_API_KEY"),
        ({"tools": ["edit_file"]}, "Did you mean edit_file"),
        ({"trials": 0}, "trials"),
    ):
        with pytest.raises(Invalid, match=problem):
            await remit.evaluate(cases, **options)

    assert (await remit.read(results.page)).items == (await remit.read(runs.page)).items == []
    assert list(remit.settings.workspaces_dir.glob("*")) == []


async def test_a_multi_turn_recording_becomes_a_run_with_secrets_masked(remit, provider):
    await remit.write(secrets.store, "TOKEN", "hunter2-hunter2")

    def asking(*keys):
        return {
            "role": "assistant",
            "tool_calls": [{"id": key, "function": {"name": f"get_{key}", "arguments": "{}"}} for key in keys],
        }

    messages = [
        {"role": "system", "content": "Help."},
        {"role": "user", "content": [{"type": "text", "text": "Change my seat."}]},
        {"role": "assistant", "content": "Which booking?"},
        {"role": "user", "content": "hunter2-hunter2 \0"},
        asking("a", "b"),
        {"role": "tool", "tool_call_id": "b", "content": "B"},
        {"role": "tool", "tool_call_id": "a", "content": "A"},
        asking("a"),
        {"role": "tool", "tool_call_id": "a", "content": "again"},
        {"role": "assistant", "content": "Changed."},
    ]

    found = await remit.import_recordings([{"case": 7, "messages": messages, "reward": 1.0}])

    assert (found.imported, found.runs, found.pass_rate, provider.requests) == (True, 1, None, [])
    run = await remit.get_run((await remit.eval_trials(found))[0].run_id)
    assert (run.prompt, run.final_answer, run.model_calls) == ("Change my seat.", "Changed.", 4)
    index = {step.id: step.step_index for step in run.steps}
    results = [(step.tool_output, index[step.call_step_id]) for step in run.steps if step.call_step_id]
    assert results == [("B", 3), ("A", 2), ("again", 6)]
    assert "hunter2" not in run.model_dump_json()


@sqlite_only
async def test_an_accent_matches_however_it_is_composed(remit, provider):
    provider.script = turns(say("At the caf\u00e9."))

    assert (await remit.evaluate([{"prompt": "Where?", "expect_answer": "cafe\u0301"}])).pass_rate == 1


@sqlite_only
async def test_junit_is_well_formed_whatever_the_text(remit, provider):
    provider.script = turns(say("<b>\x1b[31m & \uffff"))
    found = await remit.evaluate([{"name": '"<a>"', "prompt": "x", "expect_answer": "y"}, {"prompt": "z"}])

    suite = ElementTree.fromstring(await remit.read(junit.report, found.id))[0]

    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [(case.get("name"), len(case)) for case in suite] == [('"<a>"', 1), ("z", 0)]
    assert "<b>\\x1b[31m &" in suite[0][0].get("message")
