"""Changing a limit under work that has begun."""

import pytest

from remit import Agent
from remit.domain.errors import Invalid
from remit.domain.money import Caps
from remit.domain.specs import Budgeted
from remit.services.operations import agents
from tests.support.books import echo, findings, spend, spender
from tests.support.teams import plan, task

UNPRICED = "openai-chat:unheard-of"


@pytest.fixture(autouse=True)
def balanced_books(db):
    yield
    assert findings(db) == []


@pytest.fixture
def small_default(monkeypatch):
    monkeypatch.setattr("remit.domain.money.DEFAULT_CAPS", Caps(5_000_000, is_default=True, unpriced_tokens=5000))


@pytest.mark.parametrize(
    ("change", "caps"), [({"budget": "none"}, (None, None)), ({"budget_tokens": 90_000}, (5_000_000, 90_000))]
)
async def test_either_budget_replaces_the_default_token_limit(small_default, remit, provider, change, caps):
    provider.script = spend(8)
    run = await remit.run(spender, "Go", model=UNPRICED)
    assert run.status == "waiting"

    run = await remit.resume(run, **change)

    assert (run.status, run.limit.cap_micros, run.limit.cap_tokens) == ("succeeded", *caps)


async def test_a_token_limit_that_somebody_chose_stays(remit, provider):
    provider.script = spend(8)
    run = await remit.resume(await remit.run(spender, "Go", budget_tokens=0), budget_tokens=6000)

    run = await remit.resume(run, budget=20)

    assert (run.status, run.limit.cap_tokens) == ("waiting", 6000)


@pytest.mark.parametrize("in_goal", [False, True])
async def test_dollars_are_refused_for_work_on_an_unpriced_model_and_nothing_is_lost(remit, provider, in_goal):
    provider.script = spend(8)
    ann = Agent("ann", UNPRICED, tools=[echo])
    if in_goal:
        work = await remit.delegate(plan(task("a"), agents=[]), agents=[ann], budget_tokens=6000)
    else:
        work = await remit.run(ann, "Go", budget_tokens=6000)

    with pytest.raises(Invalid, match="no known price"):
        await remit.resume(work, budget=1)

    assert (await remit.resume(work, budget_tokens=100_000)).status in ("succeeded", "completed")
    assert [seen.turn for seen in provider.requests] == list(range(9))


async def test_a_monthly_dollar_limit_keeps_unpriced_work_that_has_begun_waiting(remit, provider):
    provider.script = spend(8)
    run = await remit.run(spender, "Go", model=UNPRICED, budget_tokens=6000)
    await remit.write(agents.edit, "spender", {}, Budgeted(budget=1))

    held = await remit.resume(run, budget_tokens=100_000)

    assert (held.status, held.model_calls, "no known price" in held.reason) == ("waiting", run.model_calls, True)
    await remit.write(agents.edit, "spender", {}, Budgeted(budget="none"))
    assert (await remit.resume(run)).status == "succeeded"
