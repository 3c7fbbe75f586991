"""A run keeps the definition and the functions that it was started with, and a goal keeps its agents."""

import asyncio
import contextvars
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from remit import Agent, Remit, RemitError, tool
from remit.domain.specs import AgentSpec
from remit.interfaces.sdk import kept_tools
from remit.services.operations import agents, python_needs, runs
from tests.support import teams
from tests.support.provider import call, say, turns
from tests.support.teams import Held, crew, task
from tests.support.waiting import until

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def support(customer, refunded=None, name="support", asks=True, **more):
    def balance() -> str:
        return f"balance of {customer}"

    @tool(requires_approval=asks)
    def refund() -> str:
        refunded.append(customer)
        return f"refunded {customer}"

    return Agent(name, system_prompt=f"Serve {customer}.", tools=[balance, refund], **more)


def obey(seen):
    """Call the tool that the last message names, and repeat what it gave."""
    if seen.body["messages"][-1]["role"] == "tool":
        return say(seen.results[-1])
    return call("refund" if "refund" in (seen.task or seen.said[-1]) else "balance")


async def approved(remit, run):
    await remit.approve((await teams.only_approval(remit)).id)
    return run


async def test_closures_and_prompts_of_concurrent_runs_stay_their_own(remit, provider):
    provider.script = lambda seen: say(f"{seen.system} {seen.results[0]}") if seen.results else call("balance")

    done = await asyncio.gather(*(remit.run(support(n), "Go.") for n in range(30)))

    assert [run.final_answer for run in done] == [f"Serve {n}. balance of {n}" for n in range(30)]


def test_blocking_calls_from_many_threads_keep_their_closures_through_an_approval(provider):
    provider.script, refunded, remit = obey, [], Remit()
    remit.approvals_sync()

    with ThreadPoolExecutor(4) as threads:
        waiting = list(threads.map(lambda n: remit.run_sync(support(n, refunded), "refund"), range(4)))
        gc.collect()
        for approval in remit.approvals_sync():
            remit.approve_sync(approval.id)
        done = list(threads.map(lambda run: remit.resume_sync(run.id), waiting))

    assert [run.final_answer for run in done] == [f"refunded {n}" for n in range(4)]


@on_sqlite
async def test_an_approved_call_runs_its_own_closure_whatever_came_since(remit, provider):
    provider.script, refunded = obey, []
    first = await remit.run(support("ann", refunded), "refund")
    await remit.run(Agent("support", autonomy_tier="supervised"), "balance", max_steps=1)  # it narrows nothing
    await approved(remit, first)

    done = await remit.resume(first, agents=[support("bob", refunded, asks=False)])

    assert (done.final_answer, refunded) == ("refunded ann", ["ann"])


@on_sqlite
async def test_its_own_closure_is_not_let_go_while_it_is_resumed_with_one_that_looks_the_same(
    remit, provider, monkeypatch
):
    provider.script, refunded, bind = obey, [], python_needs.bind
    run = await approved(remit, await remit.run(support(["ann"], refunded), "refund"))
    monkeypatch.setattr(python_needs, "bind", lambda *args: (gc.collect(), bind(*args))[1])

    await remit.resume(run.id, agents=[support(["bob"], refunded)])

    assert refunded == [["ann"]]


@on_sqlite
async def test_a_threads_next_message_lends_no_function_in_place_of_a_closure(remit, provider):
    provider.script, refunded = obey, []
    first = await approved(remit, await remit.run(support("ann", refunded), "refund", thread="t"))
    namesakes = [tool(hello, name=name, requires_approval=True) for name in ("balance", "refund")]

    second = await Remit().run(Agent("support", tools=namesakes), "balance", thread="t")

    assert (second.waiting_for, (await remit.get_run(first.id)).status) == ("thread", "pending")


async def test_elsewhere_a_run_waits_for_a_function_that_is_its_own(remit, provider):
    provider.script, refunded = obey, []
    run = await approved(remit, await remit.run(support("ann", refunded), "refund"))

    async with Remit() as other:
        await other.run(support("ann", refunded), "balance")
        for offered, why in (
            ([], "balance, refund of agent support"),
            ([support("ann", refunded, name="sales")], "balance, refund of agent support"),
            ([support("bob", refunded)], "not made with the same customer"),
            ([support("ann", refunded, asks=False)], "doesn't require approval"),
        ):
            left = await other.resume(run, agents=offered)
            assert (left.status, refunded) == ("pending", [])
            assert why in left.reason
        assert (await other.resume(run, agents=[support("ann", refunded)])).final_answer == "refunded ann"


@on_sqlite
async def test_tools_that_are_replaced_on_purpose_still_ask(remit, provider):
    provider.script, refunded = obey, []
    run = await remit.run(support("ann", refunded), "refund", detach=True)

    run = await remit.resume(run, agents=[support("bob", refunded, asks=False)], replace_tools=True)

    assert (run.waiting_for, refunded) == ("approval", [])
    assert (await remit.resume(await approved(remit, run))).final_answer == "refunded bob"


@on_sqlite
async def test_forks_follow_ups_and_evals_keep_their_own(remit, provider):
    provider.script = obey
    run = await remit.run(support("ann"), "balance")
    await remit.run(Agent("support", system_prompt="Another."), "balance", max_steps=1)
    gc.collect()

    fork, follow_up, *evals = await asyncio.gather(
        remit.fork(run, 0),
        remit.continue_run(run, "balance", agents=[support("bob")]),
        *(remit.evaluate([{"prompt": "balance", "expect_answer": f"balance of {n}"}], support(n)) for n in "xy"),
    )

    assert [fork.final_answer, follow_up.final_answer] == ["balance of ann"] * 2
    assert [each.passed for each in evals] == [1, 1]
    assert sum(seen.system == "Serve ann." for seen in provider.requests) == 6


async def test_a_detached_follow_up_keeps_its_functions_after_its_source_is_dropped(remit, provider):
    provider.script = obey
    source = await remit.run(support("ann"), "balance")
    follow_up = await remit.continue_run(source, "balance", detach=True)
    del source
    gc.collect()

    assert (await remit.resume(follow_up)).final_answer == "balance of ann"


@on_sqlite
async def test_tools_see_the_context_variables_of_the_call_that_awaits_them(database_url, provider):
    provider.script, customer = obey, contextvars.ContextVar("customer")
    agent = Agent("support", tools=[tool(lambda: customer.get(), name="balance")])
    customer.set("whoever came first")

    async def serve(name):
        customer.set(name)
        run = await remit.resume(await remit.run(agent, "balance", detach=True))
        goal = await remit.delegate({"title": "A", "tasks": [task("a", "support")]}, agents=[agent])
        return run.final_answer, goal.tasks[0].result

    async with Remit() as remit:
        assert await asyncio.gather(serve("ann"), serve("bob")) == [("ann", "ann"), ("bob", "bob")]


def hello() -> str:
    return "hello"


@on_sqlite
async def test_a_stored_agent_has_the_plain_functions_of_an_earlier_run_but_never_its_closures(remit, provider):
    provider.script = lambda seen: say(seen.results[0]) if seen.results else call(seen.prompt)
    await remit.run(Agent("greeter", tools=[hello]), "hello")
    kept = await remit.run(support("ann"), "balance")

    assert (await remit.run("greeter", "hello")).final_answer == "hello"
    assert (kept.status, (await remit.run("support", "balance")).status) == ("succeeded", "pending")


@on_sqlite
async def test_namesakes_in_one_goal_go_to_their_own_agents_and_to_those_that_they_spawn(remit, provider):
    def spawn(seen):
        if seen.turn == 0:
            return call("propose_agent", name="helper", system_prompt="Help.", tools=["balance"], reason="Busy.")
        return call("create_subtasks", tasks=[task("below", "helper")]) if seen.turn == 1 else say("Done.")

    bank, shop = support("bank", name="bank"), support("shop", name="shop")
    shop.tools = [*shop.tools, *teams.SPAWNS]
    provider.script = crew(a=obey, b=obey, c=spawn, below=obey)

    tasks = [task("a", "bank"), task("b", "shop"), task("c", "shop")]
    goal = await remit.delegate({"title": "Both", "tasks": tasks}, agents=[bank, shop], auto_approve=True)

    results = [teams.find(goal, key).result for key in ("a", "b", "below")]
    assert results == ["balance of bank", "balance of shop", "balance of shop"]


@on_sqlite
async def test_a_coordinator_cannot_hand_out_a_name_that_means_two_functions(remit, provider):
    plan = teams.propose(task("a", "new"), agents=[teams.agent("new", "balance")])
    provider.script = crew(coordinator=[plan, say("I can't.")])

    await remit.delegate("Go", agents=[support(name, name=name) for name in ("bank", "shop")], auto_approve=True)

    assert "bank and shop each have their own balance" in teams.asked(provider, "coordinator")[1].results[0]


async def test_a_goal_keeps_its_agents_for_later_tasks_and_retries(remit, provider):
    held, gives_up = Held(provider, obey), [teams.GIVE_UP]
    provider.script = crew(a=held, b=lambda seen: gives_up.pop() if gives_up else obey(seen))
    tasks = [task("a", "support"), task("b", "support", after=["a"], max_attempts=1)]
    first = asyncio.create_task(remit.delegate({"title": "A", "tasks": tasks}, agents=[support("ann")]))
    await until(lambda: held.waiting)

    await remit.delegate(teams.plan(task("c", "support"), agents=[teams.agent("support", "calculate")]))
    held.release()
    await remit.retry(teams.find(await first, "b"))
    goal = await remit.resume(first.result().id)

    assert [teams.find(goal, key).result for key in "ab"] == ["balance of ann"] * 2
    assert {seen.system.partition("\n")[0] for seen in teams.asked(provider, "b")} == {"Serve ann."}


@on_sqlite
async def test_a_goal_is_resumed_elsewhere_with_its_own_functions_for_all_its_tasks(remit, provider):
    provider.script = obey
    tasks = [task("a", "support"), task("b", "support", after=["a"])]
    goal = await remit.delegate({"title": "A", "tasks": tasks}, agents=[support("ann")], detach=True)

    async with Remit() as other:
        assert (await other.resume(goal, agents=[support("bob")])).status == "active"
        goal = await other.resume(goal, agents=[support("ann")])

    assert [each.result for each in goal.tasks] == ["balance of ann"] * 2


async def test_a_persons_edit_narrows_what_began_before_it_and_nothing_else(remit, provider):
    provider.script, refunded = obey, []
    finished = await remit.run(support("ann", refunded), "balance")
    waiting = await approved(remit, await remit.run(support("ann", refunded), "refund"))
    goal = await remit.delegate({"title": "A", "tasks": [task("a", "support")]}, agents=[support("ann")], detach=True)
    await remit.write(agents.define, AgentSpec(name="support"))
    await remit.write(agents.edit, "support", {"system_prompt": "Be brief."})
    assert (await remit.continue_run(finished, "balance")).final_answer == "balance of ann"

    await remit.write(agents.edit, "support", {"tools": []})
    later = await remit.run(support("bob"), "balance")

    assert later.final_answer == "balance of bob"
    assert ((await remit.resume(waiting)).final_answer, refunded) == ("refund is no longer granted to you.", [])
    assert "no longer granted" in (await remit.continue_run(finished, "balance")).final_answer
    assert "no longer granted" in (await remit.resume(goal)).tasks[0].result


@on_sqlite
async def test_functions_are_let_go_once_their_work_has_ended(database_url, provider, monkeypatch):
    class Customer: ...

    monkeypatch.setattr(kept_tools, "_FIRST_SWEEP", 2)
    provider.script, customers = obey, weakref.WeakSet()

    def agent():
        customers.add(customer := Customer())
        return support(customer)

    def alive():
        gc.collect()
        return len(customers)

    async with Remit() as remit:
        await remit.run(agent(), "balance")
        waiting = [(await remit.run(agent(), "refund")).id for _ in range(2)]
        assert alive() == 2

        for run_id in waiting:
            await remit.write(runs.cancel, run_id)  # as another process would
        await remit.run(Agent("other"), "balance", max_steps=1)
        assert alive() == 0


@on_sqlite
@pytest.mark.parametrize("name", ["move_file", "delete_file", "run_check"])
async def test_an_agents_own_tool_takes_the_place_of_a_newer_built_in(remit, provider, name):
    own = Agent("own", tools=[tool(lambda: "its own", name=name)])
    provider.script = lambda seen: say(seen.results[0]) if seen.results else call(name)

    run = await remit.run(own, "Go.")
    goal = await remit.delegate({"title": "A", "tasks": [task("a", "own", verifier=teams.PASSES)]}, agents=[own])
    built_in = await remit.run(Agent("own", tools=[name]), "Go.")

    assert [run.final_answer, goal.tasks[0].result] == ["its own"] * 2
    assert built_in.final_answer != "its own"


@on_sqlite
async def test_a_goal_works_in_place_if_any_namesake_may_write(remit, provider):
    async def mode(*read_only):
        team = [
            Agent(f"agent-{n}", tools=["write_file", tool(lambda: 1, name="look", read_only=each)])
            for n, each in enumerate(read_only)
        ]
        return (await remit.delegate("Go.", agents=team, detach=True)).workspace

    assert [await mode(True, True), await mode(False, True)] == ["copy", "in_place"]


@on_sqlite
async def test_two_different_agents_of_one_name_are_refused(remit, provider):
    provider.script = turns(say("Done."))
    run = await remit.run(support("ann"), "Go.", detach=True)

    with pytest.raises(RemitError, match="Two agents are named support"):
        await remit.resume(run, agents=[support("ann"), support("bob")])
