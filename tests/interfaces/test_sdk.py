import asyncio

import pytest

from remit import Agent, Remit, RemitError, tool
from tests.support.provider import MODEL, MODELS, call, say, turns


@tool(idempotent=True)
def lookup(key: str) -> str:
    """Look a key up."""
    return f"value of {key}"


CLERK = Agent("clerk", model=MODEL, system_prompt="Be brief.", tools=[lookup])


def look_up(seen):
    return say(seen.results[0]) if seen.results else call("lookup", key=seen.prompt)


async def test_runs_that_start_together_each_get_their_own_answer(remit, provider):
    provider.script = look_up

    runs = await asyncio.gather(*(remit.run(CLERK, f"k{n}", budget="0.50") for n in range(30)))

    assert [run.final_answer for run in runs] == [f"value of k{n}" for n in range(30)]
    assert sum(run.cost_micros for run in runs) == provider.bill
    assert runs[0] == await remit.get_run(runs[0].id)


async def test_runs_that_start_together_each_keep_their_own_options(remit, provider):
    provider.script = look_up
    options = [{}, {"max_steps": 7}, {"max_steps": 7, "model": MODELS[1]}, {"allow": ["lookup"]}, {}]

    runs = await asyncio.gather(*(remit.run(CLERK, "k", **each) for each in options))

    usual = runs[0].max_steps
    assert [(run.model, run.max_steps, run.allow) for run in runs] == [
        (MODEL, usual, []),
        (MODEL, 7, []),
        (MODELS[1], 7, []),
        (MODEL, usual, ["lookup"]),
        (MODEL, usual, []),
    ]


async def test_one_bad_start_fails_alone(remit, provider):
    good, bad = await asyncio.gather(remit.run(CLERK, "k"), remit.run("nobody", "k"), return_exceptions=True)

    assert good.status == "succeeded"
    assert isinstance(bad, RemitError)
    assert bad.code == "not_found"


async def test_no_more_runs_work_at_once_than_the_concurrency(database_url, provider, monkeypatch):
    monkeypatch.setenv("REMIT_CONCURRENCY", "3")
    at_work, most, full = set(), [], asyncio.Event()

    @tool
    async def work(key: str) -> str:
        at_work.add(key)
        most.append(len(at_work))
        if len(at_work) == 3:
            full.set()
        await full.wait()
        await asyncio.sleep(0)
        at_work.remove(key)
        return "worked"

    provider.script = lambda seen: say("Done.") if seen.results else call("work", key=seen.prompt)
    async with Remit() as remit:
        runs = await asyncio.gather(*(remit.run(Agent("worker", tools=[work]), str(n)) for n in range(12)))

    assert {run.status for run in runs} == {"succeeded"}
    assert max(most) == 3


async def test_a_run_waits_for_a_process_that_has_its_tools(remit, provider):
    provider.script = look_up
    await remit.run(CLERK, "k1")

    async with Remit() as other:
        queued = await other.run("clerk", "k2")
        assert (queued.status, queued.steps) == ("pending", [])
        assert (await other.resume(queued, agents=[CLERK])).final_answer == "value of k2"


async def test_a_call_that_needs_approval_waits_and_then_runs_once(remit, provider):
    paid = []

    @tool(requires_approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    provider.script = turns(call("pay", amount=5), say("Paid."))
    run = await remit.run(Agent("payer", tools=[pay]), "Pay.")
    assert (run.status, paid) == ("waiting", [])

    (approval,) = await remit.approvals()
    await remit.approve(approval.id)

    assert ((await remit.resume(run)).final_answer, paid) == ("Paid.", [5])


async def test_a_coordinator_staffs_a_goal_with_the_agents_it_is_given(remit, provider):
    def script(seen):
        if "propose_plan" in seen.tools:
            plan = call("propose_plan", tasks=[{"key": "audit", "title": "Audit", "agent": "clerk"}])
            return turns(plan, say("Audited."))(seen)
        return say(seen.results[0]) if seen.results else call("lookup", key="k1")

    provider.script = script
    goal = await remit.delegate("Audit the keys", agents=[CLERK], budget=2, auto_approve=True)

    assert (goal.status, goal.summary, goal.tasks[0].result) == ("completed", "Audited.", "value of k1")
    assert goal.spent_micros == provider.bill


def test_scripts_can_block(provider):
    provider.script = look_up

    assert Remit().run_sync(CLERK, "k1").final_answer == "value of k1"


async def test_notebooks_can_block_inside_their_own_loop(provider):
    plan = {"title": "Audit", "tasks": [{"key": "a", "title": "Audit", "agent": "clerk"}]}

    assert Remit().delegate_sync(plan, agents=[CLERK]).status == "completed"


async def test_bad_input_raises_before_anything_is_spent(remit, provider):
    with pytest.raises(RemitError, match="not a budget"):
        await remit.run(CLERK, "k1", budget=-1)
    assert provider.requests == []
