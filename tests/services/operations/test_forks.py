import pytest

from remit import Agent, tool
from remit.domain.errors import Conflict, Invalid
from remit.services.operations import runs
from tests.support.provider import MODELS, Reply, call, say, turns
from tests.support.teams import agent, crew, plan, task

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
# Steps: 0 thought, 1 and 2 calls, 3 and 4 results, 5 call, 6 result, 7 answer.
PAYING = turns(
    Reply("Two first.", calls=[("pay", {"to": "a"}), ("pay", {"to": "b"})]), call("pay", to="c"), say("All paid.")
)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def clerk(paid):
    @tool
    def pay(to: str) -> str:
        paid.append(to)
        return f"paid {to}"

    return Agent("clerk", system_prompt="Pay.", tools=[pay])


@pytest.fixture
async def source(remit, provider, clerk, paid):
    provider.script = PAYING
    run = await remit.run(clerk, "Pay the bills.")
    paid.clear()
    return run


async def test_reused_steps_are_neither_paid_for_nor_executed_again(remit, provider, source, paid):
    bill, asked = provider.bill, len(provider.requests)

    fork = await remit.fork(source, 5)

    assert (fork.status, fork.forked_from_run_id, fork.forked_at_step) == ("succeeded", source.id, 5)
    assert paid == ["c"]
    assert (len(provider.requests) - asked, provider.requests[asked].body) == (2, provider.requests[1].body)
    assert fork.cost_micros == fork.limit.spent_micros == provider.bill - bill
    assert [step.cost_micros for step in fork.steps[:5]] == [None] * 5
    assert await remit.get_run(source.id) == source


@sqlite_only
@pytest.mark.parametrize(("at", "reused", "again"), [(0, 0, "abc"), (2, 0, "abc"), (3, 5, "c"), (6, 7, ""), (7, 7, "")])
async def test_a_reply_is_redone_whole_and_a_reused_call_keeps_its_result(remit, source, paid, at, reused, again):
    fork = await remit.fork(source, at)

    assert (fork.status, fork.forked_at_step, "".join(paid)) == ("succeeded", reused, again)


async def test_a_fork_takes_another_model_prompt_and_message_and_compares_step_by_step(remit, provider, source):
    provider.script = lambda seen: call("pay", to="z") if seen.turn == 1 else say("All paid.")

    fork = await remit.fork(source, 5, model="anthropic:scripted", system_prompt="Pay less.", message="Not c.")

    seen = provider.requests[-1]
    assert "messages" in seen.url
    assert "Pay less." in seen.system
    assert "Not c." in seen.said[-1]
    found = await remit.compare_runs(fork)
    assert [pair.change for pair in found.steps] == [*["reused"] * 5, "only_fork", "changed", "changed", "same"]
    assert found.changes == {"model": [source.model, "anthropic:scripted"], "system_prompt": ["Pay.", "Pay less."]}


@sqlite_only
@pytest.mark.parametrize("model", MODELS[1:])
async def test_signed_reasoning_is_replayed_only_while_its_signature_holds(remit, provider, clerk, model):
    provider.script = turns(Reply(calls=[("pay", {"to": "a"})], reasoning="Hm."), say("Paid."))
    source = await remit.run(clerk, "Pay.", model=model)

    for changes, signed in (({}, 1), ({"system_prompt": "Other."}, 0), ({"model": MODELS[0]}, 0)):
        assert (await remit.fork(source, source.step_count - 1, **changes)).status == "succeeded"
        assert provider.requests[-1].signed == signed


@sqlite_only
async def test_a_fork_has_a_budget_of_its_own(remit, provider, source):
    asked = len(provider.requests)

    fork = await remit.fork(source, 7, budget=0)

    assert (fork.status, fork.waiting_for, len(provider.requests)) == ("waiting", "budget", asked)
    assert (await remit.resume(fork, budget=1)).status == "succeeded"


@sqlite_only
async def test_a_fork_that_cannot_start_leaves_nothing(remit, source, monkeypatch):
    for at, changes, problem in (
        (9, {}, "from 0 to 8"),
        (-1, {}, "at"),
        (8, {}, "--message"),
        (7, {"max_steps": 2}, "--max-steps"),
        (0, {"model": "nowhere:x"}, "nowhere"),
        (0, {"model": "openrouter:x"}, "OPENROUTER_API_KEY"),
    ):
        with pytest.raises(Invalid, match=problem):
            await remit.fork(source, at, **changes)
    with pytest.raises(Invalid, match="not a fork"):
        await remit.compare_runs(source)
    assert len((await remit.read(runs.page)).items) == 1

    imported = await remit.import_recordings([{"case": "c", "messages": [{"role": "user", "content": "Hi."}]}])
    with pytest.raises(Conflict, match="can't be forked"):
        await remit.fork((await remit.eval_trials(imported))[0].run_id, 0)


async def test_a_fork_of_a_tasks_run_leaves_the_goal_alone(remit, provider):
    provider.script = crew(a=[call("calculate", expression="1+1"), say("2")])
    goal = await remit.delegate(plan(task("a"), agents=[agent("ann", "calculate")]))
    (source,) = (await remit.read(runs.page, goal=goal.id)).items

    fork = await remit.fork(source, 2)

    assert (fork.status, fork.goal_id, fork.final_answer) == ("succeeded", None, "2")
    assert "fail_task" not in provider.requests[-1].tools
    assert await remit.get_goal(goal.id) == goal


@sqlite_only
async def test_an_approval_is_not_inherited(remit, provider):
    @tool(requires_approval=True)
    def wire() -> str:
        return "sent"

    provider.script = turns(call("wire"), say("Sent."))
    source = await remit.run(Agent("clerk", tools=[wire]), "Wire it.", auto_approve=True)

    fork = await remit.fork(source, 0)

    assert (source.status, fork.waiting_for) == ("succeeded", "approval")
    with pytest.raises(Invalid, match="no result to reuse"):
        await remit.fork(fork, 1)
