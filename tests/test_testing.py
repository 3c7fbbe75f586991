"""`remit.testing`, used as its users would: with no provider, key or price."""

import asyncio
import copy

import pytest

from remit import Agent, Context, RemitError, tool
from remit.testing import Call, ScriptedModel, call, output, temporary_remit


@tool(requires_approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    return f"refunded {order}"


@tool(read_only=True)
def double(number: int) -> int:
    """Double a number."""
    return number * 2


@pytest.fixture
def client():
    with temporary_remit() as remit:
        yield remit


def test_replies_come_in_order_through_the_real_loop_and_the_user_s_database_is_left_alone(home, monkeypatch):
    monkeypatch.setenv("REMIT_DATABASE_URL", f"sqlite:///{home / 'real.db'}")
    model = ScriptedModel(
        call(refund, order=7), ["Now both.", call("double", number=1), call(double, number=2)], "Done."
    )
    agent = Agent("support", model=model, system_prompt="Be kind.", tools=[refund, double])

    with temporary_remit() as remit:
        run = remit.run_sync(agent, "Refund 7")
        assert (run.waiting_for, model.remaining) == ("approval", 2)
        remit.approve_sync(remit.approvals_sync()[0].id)
        run = remit.resume_sync(run, agents=[agent])

    last = model.requests[-1]
    assert (run.final_answer, run.cost_micros > 0, model.remaining) == ("Done.", True, 0)
    assert (last.system, last.prompt, last.results) == ("Be kind.", "Refund 7", ["refunded 7", "2", "4"])
    assert (last.messages[1].calls, last.tools["refund"]["required"]) == ((Call("refund", {"order": 7}),), ["order"])
    assert [path.name for path in home.iterdir()] == ["config.toml"] and not remit.settings.home.exists()


async def test_a_function_answers_concurrent_runs_and_threads(client):
    async def answer(request):
        await asyncio.sleep(0)
        return request.results[0] if request.results else call(double, number=int(request.prompt))

    agent, model = Agent("doubler", tools=[double]), ScriptedModel(answer)
    async with client:
        runs = await asyncio.gather(*(client.run(agent, str(n), model=model, thread=f"t{n % 2}") for n in range(12)))

    assert [run.final_answer for run in runs] == [str(n * 2) for n in range(12)]
    assert len(model.requests) == 24


async def test_it_streams_with_context_and_typed_output(client):
    @tool(read_only=True)
    def customer(context: Context) -> int:
        """Who is asking."""
        return context.data["customer"]

    model = ScriptedModel([["Let me look.", call(customer)], lambda request: output([int(request.results[0])])])
    agent = Agent("a", model=model, tools=[customer], output=list[int])

    events = [event async for event in client.stream(agent, "Who?", context={"customer": 42})]

    texts = [event.text for event in events if event.type == "text"]
    assert ("".join(texts), len(texts) > 1) == ("Let me look.", True)
    assert events[-1].run.output == [42]


async def test_a_budget_stops_it_and_a_goal_takes_it(client):
    model = ScriptedModel(
        [{"tool": "propose_plan", "arguments": {"tasks": [{"key": "a", "title": "A"}]}}, "A.", "All."]
    )
    async with client:
        poor = await client.run(Agent("a"), "Hello", model=ScriptedModel("Hi", input_price=1000), budget="0.01")
        goal = await client.delegate("Do A", agents=[Agent("worker")], model=model, tools=[], auto_approve=True)

    assert (poor.waiting_for, goal.status, goal.summary) == ("budget", "completed", "All.")


@pytest.mark.parametrize(
    ("replies", "error"),
    [
        (
            [call(double, number=4)],
            "ran out of replies: it has 1, and this is request 2. Add one that answers the tool's message: 8",
        ),
        ([lambda request: 1 / 0], "script failed (ZeroDivisionError"),
        ([lambda request: None], "None is not a reply"),
        (None, "no model was named"),
    ],
)
def test_a_script_that_cannot_answer_fails_the_run_and_says_why(client, replies, error):
    run = client.run_sync(Agent("a", model=replies and ScriptedModel(*replies), tools=[double]), "Go")

    assert run.status == "failed" and error in run.error


def test_what_is_not_a_reply_is_refused_at_once_and_a_copy_is_the_same_model():
    with pytest.raises(RemitError, match="is not a reply"):
        ScriptedModel({"subject": "Late"})

    assert copy.deepcopy(model := ScriptedModel("Hi")) is model


def test_a_call_names_its_tool_as_the_agent_does_and_a_script_can_read_and_cancel_runs():
    pay = tool(lambda: "paid", name="pay", requires_approval=True)

    with temporary_remit(ScriptedModel(call(pay))) as remit:
        run = remit.run_sync(Agent("payer", tools=[pay]), "Go.")
        remit.cancel_sync(run)

        assert (run.waiting_for, remit.get_run_sync(run.id).status) == ("approval", "cancelled")
