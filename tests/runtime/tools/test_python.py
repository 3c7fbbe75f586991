import sys
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from remit import Agent, idempotency_key, tool
from remit.domain.errors import Invalid
from remit.interfaces.python_agents import load_app
from tests.support.provider import call, say, turns
from tests.support.tools import outputs, use

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Room(BaseModel):
    title: str
    seats: int = 4


@tool
def book(room: Room, day: Annotated[date, Field(description="When.")], schema: Literal["am", "pm"] = "am"):
    """Book a room."""
    return {"room": room.title, "weekday": day.strftime("%A"), "half": schema}


@on_sqlite
async def test_a_signature_describes_a_tool_and_checks_its_arguments(remit, provider):
    good = ("book", {"room": {"title": "Oak"}, "day": "2027-01-04"})
    bad = ("book", {"room": {}, "day": "soon", "colour": "red"})

    booked, refused = outputs(await use(remit, provider, good, bad, tools=[book]))

    offered = provider.requests[0].body["tools"][0]["function"]
    assert (offered["description"], offered["parameters"]["required"]) == ("Book a room.", ["room", "day"])
    assert offered["parameters"]["properties"]["day"]["description"] == "When."
    assert booked == '{"room":"Oak","weekday":"Monday","half":"am"}'
    assert all(name in refused for name in ("!", "title", "day", "colour"))
    assert book(Room(title="Ash"), date(2027, 1, 5))["weekday"] == "Tuesday"


@on_sqlite
async def test_plain_and_async_tools_get_a_key_per_call_and_may_fail(remit, provider):
    def plain():
        return idempotency_key()

    async def later():
        return idempotency_key()

    def broken():
        raise KeyError("k1")

    def leaves():
        sys.exit(3)

    tools = [plain, later, broken, leaves]
    *keys, failed, left = await use(remit, provider, *((each.__name__, {}) for each in tools), tools=tools)

    assert [step.tool_output for step in keys] == [step.call_step_id for step in keys]
    assert outputs([failed, left]) == ["!KeyError: 'k1'", "!The tool exited with 3."]


@on_sqlite
@pytest.mark.parametrize(
    ("flags", "tier", "runs"),
    [
        ({}, "supervised", False),
        ({"read_only": True}, "supervised", True),
        ({}, "assisted", True),
        ({"requires_approval": True}, "assisted", False),
        ({"requires_approval": True}, "autonomous", True),
    ],
)
async def test_flags_and_tier_decide_whether_a_call_asks(remit, provider, flags, tier, runs):
    calls = []

    @tool(**flags)
    def act():
        calls.append(1)

    provider.script = turns(call("act"), say("Done."))

    run = await remit.run(Agent("actor", tools=[act], autonomy_tier=tier), "Go.")

    assert (run.status, calls) == (("succeeded", [1]) if runs else ("waiting", []))


def test_a_function_that_cannot_be_a_tool_is_refused_at_once():
    def shell(): ...
    def spread(*values): ...

    for function, cause in ((shell, "Rename it"), (lambda: 1, "Rename it"), (spread, "named parameters")):
        with pytest.raises(Invalid, match=cause):
            tool(function)


def test_an_app_is_loaded_from_a_file(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder / "office_app.py").write_text(
        "from remit import Agent\ndef ask(): ...\nclerk = Agent('clerk', tools=[ask])"
    )
    (folder / "broken_app.py").write_text("1 / 0")

    agents, tools = load_app("office_app.py")

    assert ([agent.name for agent in agents], list(tools.agents["clerk"])) == (["clerk"], ["ask"])
    with pytest.raises(Invalid, match="ZeroDivisionError"):
        load_app("broken_app")
