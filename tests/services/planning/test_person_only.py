"""What loosens a check is a person's to set."""

import json

import pytest

from remit.domain.errors import Invalid
from remit.domain.parsing import parse
from remit.domain.person_only import SchemaForModels
from remit.domain.specs import GoalSpec
from remit.interfaces.mcp.tools import TOOLS, Call
from remit.store import tables as t
from tests.support.provider import call, say
from tests.support.shell import sqlite_only
from tests.support.teams import PASSES, SPAWNS, agent, asked, crew, plan, propose, rows, task

pytestmark = sqlite_only
LOOSER = [{"editable": ["tests"]}, {"recheck": False}]


async def checks(remit):
    return {row.key: row.verifier_config_json for row in await rows(remit, t.tasks)}


@pytest.mark.parametrize("looser", LOOSER)
async def test_the_planning_tools_neither_offer_nor_accept_them(remit, provider, looser):
    loose = task("b", verifier={**PASSES, **looser})
    team = [agent("ann", "shell", *SPAWNS)]
    provider.script = crew(
        coordinator=[propose(loose), propose(task("a"), agents=team), say("Done.")],
        a=[call("create_subtasks", tasks=[loose]), say("Done.")],
    )

    await remit.delegate({"title": "The job", "tools": ["shell", *SPAWNS]}, auto_approve=True)

    (key,) = looser
    for name in ("coordinator", "a"):
        seen = asked(provider, name)[1]
        assert f"only a person sets `{key}`" in seen.results[0]
        offered = json.dumps(seen.body["tools"])
        assert '"timeout_sec"' in offered and f'"{key}"' not in offered


@pytest.mark.parametrize(
    "keys",
    [{"keep": ["dist"]}, {"apply": False}, {"workspace": "in_place"}, *({"verifier": PASSES | k} for k in LOOSER)],
)
def test_an_assistant_cannot_set_them_on_a_goal(db, owner, keys):
    tool = TOOLS["create_goal"]
    given = parse(tool.arguments, {"title": "The job", **keys})

    with pytest.raises(Invalid, match="only a person sets"):
        db.write(lambda tx: tool.run(Call(tx, owner, ()), given))
    offered = tool.arguments.model_json_schema(schema_generator=SchemaForModels)["properties"]
    assert GoalSpec.model_json_schema()["properties"].keys() - offered.keys() >= {"keep", "apply", "workspace"}


@pytest.mark.parametrize("path", ["/etc", "../up", "a**b"])
@pytest.mark.parametrize("key", ["keep", "editable", "protect"])
async def test_paths_stay_inside_the_folder(remit, key, path):
    with pytest.raises(Invalid, match=r"inside the working folder|must stand alone"):
        await remit.delegate(plan(task("a")), verify="true", **{key: [path]})


async def test_a_task_that_repeats_the_owners_check_gets_its_editable(remit, provider):
    provider.script = crew(coordinator=[propose(task("a", verifier=PASSES)), say("Done.")])

    await remit.delegate("Do the job", verify="true", editable=["tests"], auto_approve=True)

    assert (await checks(remit))["a"]["editable"] == ["tests"]


async def test_paths_are_added_to_each_verifier_that_can_use_them(remit):
    own = task("a", verifier={**PASSES, "protect": ["x"]})
    written = plan(own, task("b", verifier={"agent": "bob"}), task("c"), agents=[agent("ann"), agent("bob")])

    await remit.delegate(written, protect=["y"], editable=["tests"], detach=True)

    found = {key: check and (check["protect"], check["editable"]) for key, check in (await checks(remit)).items()}
    assert found == {"goal": None, "a": (["x", "y"], ["tests"]), "b": (["y"], []), "c": None}


async def test_protect_needs_no_check_but_editable_does(remit, provider, folder):
    (folder / "kept").write_text("mine")
    provider.script = crew(a=[call("write_file", path="kept", content="theirs"), say("Done.")])
    written = plan(task("a"), agents=[agent("ann", "write_file")])

    await remit.delegate(written, protect=["kept"])

    assert "protect" in asked(provider, "a")[1].results[0] and (folder / "kept").read_text() == "mine"
    with pytest.raises(Invalid, match="no such check"):
        await remit.delegate(written, editable=["tests"])
