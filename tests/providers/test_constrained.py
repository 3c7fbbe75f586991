import json
from itertools import pairwise

import jsonschema
import pytest
from pydantic import BaseModel

from remit import Agent
from remit.providers.dialects import constrained_examples
from tests.support.provider import MODEL, say
from tests.support.teams import PASSES, agent, plan, task

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
READER = Agent("reader", system_prompt="Be brief.", tools=["read_file", "calculate"])


@pytest.fixture(autouse=True)
def without_tool_calling(configure, folder):
    configure(f'[models."{MODEL}"]\nnative_tools = false')
    (folder / "pin.txt").write_text("The pin is 4711.")


def written(name, /, **arguments):
    return say(json.dumps({"name": name, "arguments": arguments}))


def in_order(*replies):
    remaining = iter(replies)
    return lambda seen: next(remaining)


def schema_of(seen):
    return seen.body["response_format"]["json_schema"]["schema"]


def offered(seen):
    return [option["properties"]["name"]["const"] for option in schema_of(seen)["anyOf"]]


def fits(seen, name, /, **arguments):
    return jsonschema.Draft202012Validator(schema_of(seen)).is_valid({"name": name, "arguments": arguments})


async def test_json_replies_become_calls_and_an_answer(remit, provider):
    provider.script = in_order(written("read_file", path="pin.txt"), written("final_answer", answer="4711"))

    run = await remit.run(READER, "What is the pin?")

    first, second = provider.requests
    assert (run.final_answer, run.cost_micros) == ("4711", provider.bill)
    assert [step.step_type for step in run.steps] == ["tool_call", "tool_result", "final_answer"]
    assert "tools" not in first.body and "Be brief." in first.system and "read_file(path)" in first.system
    assert (offered(first), offered(second)) == (["read_file", "calculate"], ["read_file", "calculate", "final_answer"])
    assert second.said[-1] == "Result of read_file:\n1|The pin is 4711."
    # The server's prompt cache relies on this.
    assert second.body["messages"][:-2] == first.body["messages"]
    assert fits(first, "calculate", expression="(1.50 + 2) * 3") and not fits(first, "calculate", expression="$1 + 2")


@pytest.mark.parametrize(
    "reply",
    [
        say("The pin is probably 1234."),
        say('["read_file"]'),
        say('{"name": "read_file", "arguments": "pin.txt"}'),
        written("read_file", file="pin.txt"),
        written("final_answer", answer=["1234"]),
        written("final_answer", answer=" "),
        say('{"name": "final_answer", "argu', tokens=10**6),
    ],
)
async def test_a_reply_that_ignores_the_schema_is_billed_and_sent_back(remit, provider, reply):
    provider.script = in_order(reply, written("final_answer", answer="I can't tell."))

    run = await remit.run(READER, "What is the pin?")

    assert (run.final_answer, run.cost_micros) == ("I can't tell.", provider.bill)
    assert provider.requests[1].said[-1].startswith(("Error from", "Your reply"))
    assert not any(step.step_type == "tool_result" and not step.is_error for step in run.steps)


@pytest.mark.parametrize(("second", "max_steps"), [("1 + 1", 50), ("2 + 2", 3)], ids=["repeats", "last-turn"])
async def test_only_an_answer_is_left_to_a_model_that_would_not_stop(remit, provider, second, max_steps):
    sums = [written("calculate", expression=each) for each in ("1 + 1", second)]
    provider.script = in_order(*sums, written("final_answer", answer="2"))

    await remit.run(READER, "Add.", max_steps=max_steps)

    assert [offered(seen) == ["final_answer"] for seen in provider.requests] == [False, False, True]


async def test_the_next_page_is_offered_once_there_is_one(remit, provider, folder):
    (folder / "long.txt").write_text("word " * 20_000)
    provider.script = in_order(written("read_file", path="long.txt"), written("final_answer", answer="Words."))

    await remit.run(READER, "Read long.txt")

    assert ["read_output" in offered(seen) for seen in provider.requests] == [False, True]


async def test_a_plan_is_held_to_a_small_schema_and_to_the_grant(remit, provider):
    agents, only = [{"name": "r", "tools": ["read_file", "edit_file", "write_file"]}], {"key": "a", "title": "A"}
    answer = written("final_answer", answer="Done.")
    provider.script = in_order(written("propose_plan", agents=agents, tasks=[only]), answer, answer)

    goal = await remit.delegate("Read it", auto_approve=True)

    planning, working, closing = provider.requests
    assert goal.status == "completed"
    assert (offered(planning), offered(working)) == (["propose_plan"], ["read_file", "write_file"])
    assert fits(planning, "propose_plan", agents=agents, tasks=[only])
    assert not fits(planning, "propose_plan", agents=agents, tasks=[{**only, "budget": 1}])
    for extra, allowed in (("calculate", True), ("shell", False)):
        more = [{"name": "r", "tools": [*agents[0]["tools"], extra]}]
        assert fits(planning, "propose_plan", agents=more, tasks=[only]) == allowed
    assert all(fits(planning, "propose_plan", **each) for each in constrained_examples.arguments_for("propose_plan"))
    # As the model wrote it, though it was stored with its keys in another order.
    assert closing.body["messages"][-2]["content"] == written("propose_plan", agents=agents, tasks=[only]).text


def edit(old, new):
    return {"name": "edit_file", "why": "It is wrong.", "arguments": {"path": "n.txt", "old": old, "new": new}}


async def fixing(remit, provider, folder, *numbers):
    """The requests of an agent that tries each number in turn, where only 3 passes."""
    (folder / "n.txt").write_text("same\nsame\n  n = 0\n")
    steps = [written("read_file", path="n.txt")]
    for old, new in pairwise([0, *numbers]):
        steps += [say(json.dumps(edit(f"n = {old}", f"n = {new}"))), written("run_check")]
    provider.script = in_order(*steps, written("final_answer", answer="Done."))
    checked = task("a", verifier={"cmd": "grep 3 n.txt"}, max_attempts=1)
    await remit.delegate(plan(checked, agents=[agent("ann", "read_file", "edit_file")]))
    return provider.requests


async def test_a_model_must_read_then_edit_a_line_that_is_there_then_check_until_it_passes(remit, provider, folder):
    requests = await fixing(remit, provider, folder, 1, 3)

    assert [offered(seen) for seen in requests] == [
        ["read_file", "run_check"],
        ["read_file", "edit_file", "run_check", "final_answer"],
        ["run_check"],
        ["read_file", "edit_file"],
        ["run_check"],
        ["final_answer"],
    ]
    retry = jsonschema.Draft202012Validator(schema_of(requests[3]))
    assert [retry.is_valid(edit(old, "x")) for old in ("n = 1", "n = 0", "n =", "same")] == [1, 0, 0, 0]
    assert requests[2].body["messages"][-2]["content"] == json.dumps(edit("n = 0", "n = 1"))


async def test_a_model_that_has_read_only_tests_can_neither_edit_nor_reread_them(remit, provider, folder):
    (folder / "test_n.py").write_text("assert n == 3\n")
    provider.script = in_order(written("read_file", path="test_n.py"), written("final_answer", answer="Done."))

    await remit.delegate(plan(task("a", verifier=PASSES), agents=[agent("ann", "read_file", "edit_file")]))

    assert "edit_file" not in offered(provider.requests[1])
    assert [fits(seen, "read_file", path="test_n.py") for seen in provider.requests] == [True, False]
    assert fits(provider.requests[1], "read_file", path="pin.txt")


async def test_a_model_whose_edits_keep_failing_must_stop(remit, provider, folder):
    requests = await fixing(remit, provider, folder, 4, 5, 6, 7)

    assert ["final_answer" in offered(seen) for seen in requests[3:]] == [False] * 6 + [True]
    assert [seen.body["temperature"] > 0 for seen in requests] == [False] * 5 + [True] * 5


async def test_any_tool_can_be_offered_even_a_recursive_one(remit, provider):
    class Node(BaseModel):
        label: str
        below: list["Node"] = []

    def count(tree: Node, deep: bool = False):
        return 1 + len(tree.below)

    tree = {"label": "a", "below": [{"label": "b"}]}
    provider.script = in_order(written("count", tree=tree), written("final_answer", answer="2"))

    run = await remit.run(Agent("counter", tools=[count]), "Count.")

    assert run.steps[1].tool_output == "2"
    assert fits(provider.requests[0], "count", tree=tree) and not fits(provider.requests[0], "count", deep=True)


async def test_a_model_that_repeated_itself_may_use_tools_again_once_a_person_has_written(remit, provider):
    read = written("read_file", path="pin.txt")
    provider.script = in_order(read, read, *[written("final_answer", answer="4711")] * 2)

    await remit.continue_run(await remit.run(READER, "What is the pin?"), "Add one to it.")

    assert [offered(seen) for seen in provider.requests[2:]] == [
        ["final_answer"],
        ["read_file", "calculate", "final_answer"],
    ]
