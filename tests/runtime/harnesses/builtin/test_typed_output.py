"""Runs that answer with data."""

import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from typing import Literal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from remit import Agent, Remit, RemitError
from remit.store import tables as t
from remit.testing import ScriptedModel, output
from tests.providers.test_constrained import fits, in_order, offered, written
from tests.support import effects, tickets
from tests.support.api import get, ok, post
from tests.support.books import findings, rows
from tests.support.fleet import command
from tests.support.provider import MODEL, MODELS, Reply, call, say, turns
from tests.support.tickets import Ticket, triage
from tests.support.waiting import wait_for

one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
SCHEMA = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
FIRE = call("final_output", subject="Fire")


@dataclass
class Point:
    x: int
    y: int = 0


class Shift(TypedDict):
    day: date


class Tree(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    below: list["Tree"] = Field([], alias="children")


@one_database
@pytest.mark.parametrize("model", MODELS)
async def test_text_and_invalid_output_go_back_until_it_is_valid_even_on_the_last_turn(remit, provider, model):
    wrong = [say('{"subject": "Fire"}'), call("final_output", urgent="maybe"), call("final_output", subject="fire")]
    provider.script = turns(*wrong, FIRE)

    run = await remit.run(triage, "Help", model=model, max_steps=4)

    last = provider.requests[-1]
    assert (run.status, type(run.output), run.output.subject) == ("succeeded", Ticket, "[T] Fire")
    assert (
        (await remit.get_run(run.id)).output == json.loads(run.final_answer) == {"subject": "[T] Fire", "urgent": False}
    )
    assert "Plain text is not accepted" in last.said[-1]
    assert "subject: Field required" in last.results[0] and "urgent: " in last.results[0]
    assert "subject: Start with a capital." in last.results[1]


@one_database
@pytest.mark.parametrize(
    ("reply", "max_steps", "calls", "error"),
    [
        (say("Fire"), 50, 5, "no valid output in 5 tries. It was last told: Plain text"),
        (
            call("final_output", subject="fire"),
            2,
            2,
            "without valid output. Raise --max-steps. It was last told: The out",
        ),
    ],
)
async def test_a_model_that_never_gives_valid_output_fails_with_the_cause(
    remit, provider, reply, max_steps, calls, error
):
    provider.script = turns(reply)

    run = await remit.run(triage, "Help", max_steps=max_steps)

    assert (run.status, run.output, run.final_answer, len(provider.requests)) == ("failed", None, None, calls)
    assert error in run.error


@one_database
async def test_every_kind_of_type_comes_back_as_itself(remit):
    tree = Tree(children=[Tree()])
    for kind, value in [
        (Point, Point(1, 2)),
        (Shift, {"day": date(2027, 1, 6)}),
        (Tree, tree),
        (list[Point], [Point(1)]),
        (Point | None, None),
        (Point | int, Point(3)),
        (Literal["yes", "no"], "no"),
        (bool, False),
        (SCHEMA, {"total": 3}),
    ]:
        run = await remit.run(Agent("a", output=kind), "Go", model=ScriptedModel(output(value)))
        assert (run.status, run.output) == ("succeeded", value)

    drawn = await remit.run(Agent("a", output=Tree), "Go", model=ScriptedModel(output({})))
    assert str(drawn.output.id) == json.loads(drawn.final_answer)["id"]


@pytest.mark.parametrize("kind", [Point(1), "Ticket", Remit, {"subject": str}, lambda: 1])
def test_what_is_no_type_for_output_is_refused_when_the_agent_is_made(kind):
    with pytest.raises(RemitError, match=r"Give a pydantic model|is not JSON"):
        Agent("a", output=kind)


@one_database
async def test_output_beside_a_call_waits_for_it_and_goes_back_if_it_is_rejected(remit, provider):
    both = Reply(calls=[("final_output", {"subject": "Published"}), ("publish", {"line": "a"})])
    provider.script = turns(both, call("final_output", subject="Not published"))
    approved, rejected = [await remit.run(triage, "Publish") for _ in range(2)]
    assert (approved.waiting_for, approved.output) == ("approval", None)

    for approval in await remit.approvals():
        await (remit.approve if approval.run_id == approved.id else remit.reject)(approval.id)
    ended = [await remit.resume(run, agents=[triage]) for run in (approved, rejected)]

    assert [run.output.subject for run in ended] == ["[T] Published", "[T] Not published"]


@one_database
@pytest.mark.parametrize("model", MODELS)
async def test_follow_ups_forks_and_threads_are_typed_too(remit, provider, model):
    provider.script = lambda seen: call("final_output", subject=seen.said[-1])
    first = await remit.run(triage, "One", model=model)
    await remit.run(triage, "Three", model=model, thread="t")

    later = [
        await remit.continue_run(first, "Two", agents=[triage]),
        await remit.fork(first, first.step_count - 1, agents=[triage]),
        await remit.run(triage, "Four", model=model, thread="t"),
    ]

    assert [run.output.subject for run in later] == ["[T] Two", "[T] One", "[T] Four"]
    assert len(provider.requests) == 5 and "[T]" not in str(provider.requests[-1].body)


@one_database
async def test_secrets_are_masked_in_it(remit, provider):
    await remit.set_secret("TOKEN", 'hunter2"hunter2')
    await remit.set_secret("PIN", "47114711")
    provider.script = turns(call("final_output", total=47114711), call("final_output", total=1, note='hunter2"hunter2'))

    run = await remit.run(Agent("a", output=SCHEMA), "Go")

    assert run.output == {"total": 1, "note": "[secret:TOKEN]"}


@one_database
async def test_in_a_goal_it_is_the_task_s_result_and_a_reviewer_gives_its_verdict(remit, provider):
    provider.script = lambda seen: (
        call("verify_task", passed=True, reason="Fine.") if "verify_task" in seen.tools else FIRE
    )
    task = {"key": "a", "title": "A", "agent": "triage", "verifier": {"agent": "judge"}}

    goal = await remit.delegate({"title": "G", "tasks": [task]}, agents=[triage, Agent("judge", output=Point)])

    assert (goal.status, json.loads(goal.tasks[0].result)["subject"]) == ("completed", "[T] Fire")
    assert ["final_output" in seen.tools for seen in provider.requests] == [True, False]


@one_database
async def test_a_model_without_tool_calling_can_only_answer_with_it(database_url, provider, configure):
    configure(f'[models."{MODEL}"]\nnative_tools = false')
    points = [{"x": n} for n in range(20)]
    provider.script = in_order(written("calculate", expression="1 + 1"), written("final_output", value=points))

    run = await Remit().run(Agent("a", tools=["calculate"], output=list[Point]), "Go", max_steps=2)

    first, last = provider.requests
    assert (offered(first), offered(last), run.output[19]) == (["calculate"], ["final_output"], Point(19))
    assert fits(last, "final_output", value=points) and not fits(last, "final_output", value=[{"x": "1"}])


def test_the_command_takes_a_schema_file_and_prints_the_json(cli, provider, folder):
    provider.script = turns(call("final_output", total="3"), call("final_output", total=3, note="é\x9b"))
    (folder / "schema.json").write_text(json.dumps(SCHEMA), encoding="utf-8-sig")
    (folder / "example.json").write_text('{"total": 3}')

    assert json.loads(cli("run", "Count", "--output-schema", "schema.json").stdout) == {"total": 3, "note": "é\x9b"}
    assert provider.requests[-1].results[0].startswith("The output: total: '3' is not of type 'integer'")
    assert "example.json: This is not a JSON" in cli("run", "Count", "--output-schema", "example.json", code=2).stderr


@one_database
def test_http_takes_a_schema_and_gives_the_output(api, provider):
    provider.script = turns(call("final_output", total=3))
    client = api.client()

    queued = ok(post(client, "/runs", prompt="Count", output_schema=SCHEMA))
    Remit().resume_sync(queued["id"])

    assert (queued["output"], get(client, f"/runs/{queued['id']}")["output"]) == (None, {"total": 3})
    assert post(client, "/runs", prompt="Count", output_schema={"type": "text"}).status_code == 422


@one_database
def test_any_worker_finishes_a_plain_type_but_validators_need_their_own_process(fleet, provider):
    provider.script = turns(call("final_output", x=1, subject="Fire"))
    agents = [Agent("plain", output=Point), Agent("checked", output=Ticket)]
    plain, checked = (Remit().run_sync(agent, "Go", detach=True) for agent in agents)

    fleet.fork(command, "worker", "--until-idle").join()

    assert (fleet.run(plain.id).output["x"], fleet.run(checked.id).status) == (1, "pending")


def test_a_kill_during_validation_repeats_no_call_and_no_effect(fleet, provider, db, folder, monkeypatch):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "1.5")
    provider.script = turns(call("append", line="a"), call("final_output", subject="Slow"))
    doomed = fleet.fork(command, "run", "Go", "--agent", "triage", "--app", tickets.__file__, "--no-stdin")
    wait_for(lambda: "validating" in effects.lines())

    doomed.kill()
    doomed.join()
    (folder / "go").touch()
    run = Remit().resume_sync(rows(db, t.runs)[0].id, agents=[triage])

    assert (run.status, type(run.output), run.output.subject) == ("succeeded", Ticket, "[T] Slow")
    assert (effects.lines(), len(provider.requests), findings(db)) == (["a", "validating"], 2, [])


PROGRAM = """
from typing import Any, assert_type

from pydantic import BaseModel

from remit import Agent, Remit, Run
from remit.testing import ScriptedModel, call, output


class Ticket(BaseModel):
    subject: str


async def main(remit: Remit) -> Run:
    agent = Agent("a", ScriptedModel(call("f", a=1), output(1), "Hi"), output=Ticket)
    run = await remit.run(agent, "Hi", model=ScriptedModel(lambda request: request.prompt))
    assert_type(run.output, Ticket)
    assert_type(remit.run_sync(agent, "Hi").output, Ticket)
    assert_type(remit.run_sync(Agent("b", output=list[Ticket]), "Hi").output, list[Ticket])
    async for event in remit.stream(agent, "Hi"):
        if event.type == "end":
            assert_type(event.run.output, Ticket)
    plain = Agent("x")
    assert_type(remit.run_sync(plain, "Hi").output, Any)
    assert_type(remit.run_sync("stored", "Hi").output, Any)
    assert_type(remit.run_sync(Agent("c", output={"type": "string"}), "Hi").output, Any)
    await remit.delegate("Go", agents=[agent, plain, Agent("d", output=Ticket | None)])
    print(run.output.missing)
    return run
"""


def test_mypy_infers_the_output_s_type_in_a_user_s_program(folder):
    (folder / "program.py").write_text(PROGRAM)
    slow = (
        "aiohttp",
        "alembic",
        "anthropic",
        "fastapi",
        "mcp",
        "numpy",
        "openai",
        "opentelemetry",
        "rich",
        "sqlalchemy",
    )
    (folder / "mypy.ini").write_text(
        f"[mypy]\n[mypy-{'.*,'.join(slow)}.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
    )

    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"],
        capture_output=True,
        text=True,
    )

    errors = [line.partition("error: ")[2] for line in done.stdout.splitlines() if "error: " in line]
    assert errors == ['"Ticket" has no attribute "missing"  [attr-defined]'], done.stdout
