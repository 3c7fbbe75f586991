"""A context is stored with its work, given to tools, and hidden from everyone else."""

import json
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel, SecretStr

from remit import Agent, Context, Remit, RemitError, tool
from tests.support import teams
from tests.support.provider import call, say, turns
from tests.support.teams import crew, task

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Customer(BaseModel):
    name: str
    since: date = date(2020, 1, 1)


@tool(read_only=True)
def greet(context: Context[Customer], word: str = "Hello") -> str:
    return f"{word}, {context.data.name} of {context.data.since.year}"


@tool(requires_approval=True)
def spoil(context: Context) -> str:
    return context.data.pop("name")


GREETER = Agent("greeter", tools=[greet, spoil])


def greeting(seen):
    return say(seen.results[-1]) if seen.body["messages"][-1]["role"] == "tool" else call("greet")


@on_sqlite
async def test_the_model_neither_sees_nor_sets_the_context(remit, provider):
    provider.script = turns(call("greet", context={"name": "Bob"}), say("Done."))

    run = await remit.run(GREETER, "Hi.", context=Customer(name="Zelda"))

    assert list(provider.requests[0].body["tools"][0]["function"]["parameters"]["properties"]) == ["word"]
    assert "context: Unknown key" in provider.requests[1].results[0]
    assert "Zelda" not in json.dumps([seen.body for seen in provider.requests]) + run.model_dump_json()


async def test_it_outlasts_an_approval_a_move_and_a_tool_that_changes_it(remit, provider):
    provider.script = lambda seen: (
        call("spoil") if seen.turn == 0 else greeting(seen) if seen.turn > 1 else call("greet")
    )
    run = await remit.run(GREETER, "Hi.", context=Customer(name="Zoë", since=date(2024, 5, 1)))
    await remit.approve((await teams.only_approval(remit)).id)

    async with Remit() as other:
        run = await other.resume(run.id, agents=[GREETER])
        later = [await other.fork(run, 2), await other.continue_run(run, "Again.")]

    assert {each.final_answer for each in (run, *later)} == {"Hello, Zoë of 2024"}
    assert await remit.get_context(run) == {"name": "Zoë", "since": "2024-05-01"}


@on_sqlite
async def test_a_goals_tasks_subtasks_forks_and_follow_ups_share_it(remit, provider):
    boss = Agent("boss", subagents=["greeter"])
    provider.script = crew(
        top=[call("create_subtasks", tasks=[task("below", "greeter")]), say("Done.")],
        below=greeting,
        again=greeting,
        coordinator=[teams.propose(task("again", "greeter"), agents=[]), say("Done.")],
    )

    plan = {"title": "Greet", "tasks": [task("top", "boss")]}
    goal = await remit.delegate(plan, agents=[boss, GREETER], context={"name": "Ann"})
    follow_up = await remit.continue_goal(goal, "Again.", auto_approve=True)
    fork = await remit.fork((await remit.list_runs(goal=goal, agent="greeter")).items[0], 0)

    answers = {teams.find(goal, "below").result, teams.find(follow_up, "again").result, fork.final_answer}
    assert answers == {"Hello, Ann of 2020"}


@dataclass
class Login:
    token: SecretStr


@on_sqlite
async def test_a_context_that_cannot_be_kept_or_read_is_refused_before_any_call(remit, provider):
    for context, cause in (
        (None, "doesn't fit tool greet: name: This key is required"),
        (42, "Give keys and values"),
        ({"name": object()}, "stored as JSON"),
        ({"name": "x" * 70_000}, "limit is 65,536"),
        ({"name": "a\0b"}, "NUL"),
        ({"name": "a", "score": float("nan")}, "NaN"),
        (Login(SecretStr("key")), "asterisks"),
    ):
        with pytest.raises(RemitError, match=cause):
            await remit.run(GREETER, "Hi.", context=context)
    assert provider.requests == []


@on_sqlite
def test_over_http_only_the_owner_reads_it(api):
    owner, viewer = api.client(), api.user("viewer@example.com")
    plan = teams.plan(task("a"), context={"name": "Zelda"})
    goal = owner.post("/api/v1/goals", json=plan).json()["id"]
    owner.post(f"/api/v1/goals/{goal}/shares", json={"email": "viewer@example.com", "role": "viewer"})
    (run,) = viewer.get(f"/api/v1/runs?goal={goal}").json()["items"]

    for path in (f"/api/v1/goals/{goal}", f"/api/v1/runs/{run['id']}"):
        assert owner.get(f"{path}/context").json() == {"context": {"name": "Zelda"}}
        assert viewer.get(f"{path}/context").status_code == 403
        assert "Zelda" not in viewer.get(path).raise_for_status().text


def test_the_command_line_gives_it_to_the_tools_of_an_app(cli, provider, folder):
    provider.script = greeting
    (folder / "ann.json").write_text('{"name": "Ann"}')
    (folder / "office.py").write_text(
        "from remit import Context, tool\n@tool\ndef greet(context: Context): return context.data['name']"
    )

    run = cli.json("run", "Hi.", "--tool", "greet", "--app", "office.py", "--context", "@ann.json")

    assert run["final_answer"] == "Ann"
    assert cli.json("runs", "context", "last") == {"context": {"name": "Ann"}}
