import pytest

from remit import Agent
from remit.domain.masking import Masker
from remit.evals.recordings import Recording, as_run
from tests.support.provider import say, turns

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.mark.parametrize("model", ["openai-chat:gpt-4o-mini", "openai:gpt-4o-mini", "anthropic:claude-haiku-4-5"])
async def test_a_leading_think_tag_is_a_thought(remit, provider, model):
    provider.script = turns(say("\n<think>Maybe 42?</think>\n\nIt is 7. <think> is a tag."))

    run = await remit.run(Agent("clerk", model=model), "Go")

    assert [(step.step_type, step.content) for step in run.steps] == [
        ("thought", "Maybe 42?"),
        ("final_answer", "It is 7. <think> is a tag."),
    ]


async def test_a_thought_that_never_ends_is_no_answer(remit, provider):
    provider.script = lambda seen: say("7" if len(provider.requests) > 1 else "<think>Maybe 42")

    run = await remit.run(Agent("clerk"), "Go")

    assert (run.steps[0].step_type, run.final_answer) == ("thought", "7")


def test_a_recorded_thought_is_no_part_of_the_answer(database_url):
    messages = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "<think>42</think>7"}]

    columns, steps = as_run(Recording(case="go", messages=messages), Masker())

    assert (columns["final_answer"], [step["content"] for step in steps]) == ("7", ["42", "7"])
