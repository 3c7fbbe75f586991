"""The default token limit counts only calls that the default dollars can't."""

import contextlib
import sqlite3

import pytest

from remit import Agent, Remit
from remit.domain.money import Caps
from remit.services.operations import goals
from remit.settings import Settings
from remit.store import tables as t
from remit.store.database import Database
from tests.support import formats
from tests.support.books import echo, findings, rows, spend, spender
from tests.support.teams import plan, task

UNPRICED = "openai-chat:unheard-of"


@pytest.fixture
def small_default(monkeypatch):
    monkeypatch.setattr("remit.domain.money.DEFAULT_CAPS", Caps(5_000_000, is_default=True, unpriced_tokens=12_000))


async def test_a_priced_model_is_held_only_by_the_dollars(small_default, remit, provider, db):
    provider.script = spend(20)

    run = await remit.run(spender, "Go")

    assert (run.status, run.limit.cap_tokens, findings(db)) == ("succeeded", None, [])
    assert run.limit.spent_tokens == provider.tokens > 12_000


@pytest.mark.parametrize("model", [UNPRICED, "lab:free"])
async def test_a_free_or_unpriced_model_stops_at_the_tokens_and_says_so(small_default, configure, provider, db, model):
    configure(f'[providers.lab]\nbase_url = "{provider.url}/v1"\napi_key_env = "OPENAI_API_KEY"\nlocal = true')
    provider.script = spend(20)

    async with Remit() as remit:
        run = await remit.run(spender, "Go", model=model)

    assert (run.status, run.limit.cap_tokens, findings(db)) == ("waiting", 12_000, [])
    assert f"{provider.tokens:,} of 12,000 tokens for free or unpriced models" in run.reason
    assert 9000 < provider.tokens <= 12_000


@pytest.mark.parametrize(("unpriced_turns", "status"), [(3, "completed"), (20, "paused")])
async def test_in_a_goal_that_mixes_models_priced_calls_use_none_of_it(
    small_default, remit, provider, db, unpriced_turns, status
):
    provider.script = lambda seen: spend(20 if seen.body["model"] == "scripted" else unpriced_turns)(seen)
    team = [Agent("ann", tools=[echo]), Agent("bob", UNPRICED, tools=[echo])]

    goal = await remit.delegate(plan(task("a", "ann"), task("b", "bob", after=["a"]), agents=[]), agents=team)

    [limit] = rows(db, t.limits)
    assert (goal.status, findings(db)) == (status, [])
    assert 0 < limit.spent_unpriced <= 12_000 < goal.spent_tokens - limit.spent_unpriced
    assert goal.budget_tokens - goal.spent_tokens == 12_000 - limit.spent_unpriced


@pytest.mark.parametrize("cost", ["cost_micros", "NULL", "0"], ids=["priced", "unpriced", "free"])
def test_an_old_database_s_default_limit_is_narrowed(home, cost):
    priced = cost == "cost_micros"
    with contextlib.closing(sqlite3.connect(formats.load("0001", home / "remit.db"))) as file, file:
        if not priced:
            file.execute(f"UPDATE steps SET cost_micros = {cost} WHERE metering IS NOT NULL")
            file.execute(f"UPDATE runs SET cost_micros = {cost} WHERE model_calls > 0")
            for table in ("tasks", "limits"):
                file.execute(f"UPDATE {table} SET spent_micros = 0")

    with Database(Settings.load()) as db:
        goal = db.read(goals.view, 1)

        assert (goal.budget_micros, goal.budget_tokens) == (5_000_000, None if priced else 2_000_000)
        assert findings(db) == []
