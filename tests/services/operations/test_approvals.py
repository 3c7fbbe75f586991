"""The three tiers, and approvals of single calls and of secrets."""

import pytest

from remit import Agent, Remit, tool
from remit.domain.errors import Forbidden, Invalid
from remit.services.core.actors import Actor
from remit.services.operations import agents, approvals, secrets
from remit.store import tables as t
from tests.support.provider import Reply, call, say, turns
from tests.support.teams import agent, approve_and_go_on, asked, crew, find, only_approval, plan, rows, task

VALUE = "made-up-value-0123"


@pytest.fixture
def effects():
    return []


@pytest.fixture
def tools(effects):
    @tool(read_only=True)
    def look() -> None:
        effects.append("look")

    @tool
    def change(what: str = "change") -> None:
        effects.append(what)

    @tool(requires_approval=True)
    def launch() -> None:
        effects.append("launch")

    return [look, change, launch]


@pytest.mark.parametrize(
    ("tier", "unasked"),
    [("supervised", ["look"]), ("assisted", ["look", "change"]), ("autonomous", ["look", "change", "launch"])],
)
async def test_a_tier_decides_which_calls_ask_and_never_what_is_in_scope(
    remit, provider, tools, effects, tier, unasked
):
    outside = call("write_file", path="x", content="x")
    provider.script = turns(outside, call("look"), call("change"), call("launch"), say("ok"))

    run = await remit.run(Agent("ann", tools=tools, autonomy_tier=tier), "Go")

    assert effects == unasked
    assert "no tool named write_file" in provider.requests[1].results[0]
    assert (run.status, len(await remit.approvals())) == (("succeeded", 0) if tier == "autonomous" else ("waiting", 1))


async def test_an_approval_covers_one_call_once_and_waiting_survives_a_restart(database_url, provider, tools, effects):
    same = ("change", {"what": "x"})
    provider.script = turns(Reply(calls=[same, same], call_id="repeated"), say("ok"))
    ann = Agent("ann", tools=tools, autonomy_tier="supervised")
    run = await Remit().run(ann, "Go")

    async with Remit() as remit:
        first = await only_approval(remit)
        assert (first.payload["tool"], first.payload["arguments"], effects) == (*same, [])
        await remit.approve(first.id)
        await remit.resume(run, agents=[ann])
        assert (effects, len(provider.requests)) == (["x"], 1)

        await remit.reject((await only_approval(remit)).id, "Once is enough")
        assert (await remit.resume(run)).status == "succeeded"
        used = [each.used_at is not None for each in await rows(remit, t.approvals)]

    assert (effects, used) == (["x"], [True, False])
    assert "Once is enough" in provider.requests[1].results[1]


async def test_an_approved_call_does_not_run_if_its_tool_was_taken_away(remit, provider, tools, effects):
    provider.script = turns(call("launch"), say("ok"))
    run = await remit.run(Agent("ann", tools=tools), "Go")

    await remit.write(agents.edit, "ann", {"tools": ["look"]})

    assert ((await approve_and_go_on(remit, run)).status, effects) == ("succeeded", [])


async def test_a_standing_approval_records_each_call(remit, provider, tools, effects):
    provider.script = turns(call("launch"), say("ok"))

    await remit.run(Agent("ann", tools=tools), "Go", auto_approve=True)

    (approval,) = await rows(remit, t.approvals)
    assert (effects, approval.status, approval.standing) == (["launch"], "approved", True)


async def test_an_agent_cannot_approve_or_change_a_grant(remit, provider, tools):
    provider.script = turns(call("launch"))
    run = await remit.run(Agent("ann", tools=tools), "Go")

    def as_agent(tx, owner, operation, *arguments):
        return operation(tx, Actor(owner.user_id, agent_id=run.agent_id), *arguments)

    for request in ((approvals.approve, 1), (agents.edit, "ann", {"model": "openai:gpt-4o"}), (agents.release, "ann")):
        with pytest.raises(Forbidden, match="Only a person"):
            await remit.write(as_agent, *request)


@pytest.mark.parametrize("answer", ["approve", "set", "reject"])
async def test_a_request_for_a_secret_waits_for_a_person_and_either_answer_wakes_it(remit, provider, answer):
    asks = call("request_resource", name="deploy token", reason="To publish.")
    provider.script = crew(a=[asks, say("ok")])
    goal = await remit.delegate(plan(task("a"), agents=[agent("ann")]), auto_approve=True)
    approval = await only_approval(remit)
    assert (approval.kind, approval.payload["name"]) == ("resource", "DEPLOY_TOKEN")
    with pytest.raises(Invalid, match="Supply the value"):
        await remit.approve(approval.id)

    if answer == "approve":
        await remit.approve(approval.id, value=VALUE)
    elif answer == "set":
        await remit.write(secrets.set_secret, "DEPLOY_TOKEN", VALUE)
    else:
        await remit.reject(approval.id)

    assert (await remit.resume(goal)).status == "completed"
    (request,) = await rows(remit, t.resource_requests)
    assert request.status == ("rejected" if answer == "reject" else "fulfilled")
    assert VALUE not in str(asked(provider, "a")[1].body)
    if answer == "approve":
        (secret,) = await rows(remit, t.secrets)
        assert (secret.scope_type, secret.scope_id) == ("task", str(find(goal, "a").id))
