"""The MCP server, through the official clients."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from remit.interfaces.mcp.tools import TOOLS
from tests.support.api import external, get, ok, outside_goal, outside_plan, post, rpc, use

TYPESCRIPT_CLIENT = "@modelcontextprotocol/client@2.6.0"
PROMISED = """create_goal get_goal propose_plan propose_agent list_tasks claim_task renew_claim submit_task fail_task
    verify_task request_resource list_resources send_message read_messages"""
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@contextlib.asynccontextmanager
async def connected(api, key, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}) as http,
        Client(streamable_http_client(f"{api.url}/mcp", http_client=http), **options) as client,
    ):
        yield client


async def call(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


@pytest.mark.parametrize(
    ("database_url", "mode"), [("sqlite", "legacy"), ("postgres", "auto")], indirect=["database_url"]
)
async def test_the_python_client_takes_a_task_from_claim_to_verified(api, mode):
    async with connected(api, api.key(), mode=mode) as boss:
        assert {tool.name for tool in (await boss.list_tools()).tools} >= set(PROMISED.split())
        goal = await call(boss, "create_goal", **outside_plan(budget=0.5))
        async with (
            connected(api, api.key(agent="maker"), mode=mode) as maker,
            connected(api, api.key(agent="checker"), mode=mode) as checker,
        ):
            [ready] = (await call(maker, "list_tasks", status="ready"))["items"]
            on = {"task_id": ready["id"]}
            claim = await call(maker, "claim_task", **on)
            lost = await maker.call_tool("claim_task", on)
            assert lost.is_error and lost.content[0].text.startswith("already_claimed: Task")
            on["attempt"] = claim["attempt"]
            await call(maker, "renew_claim", **on)
            await call(maker, "submit_task", **on, result="From Python.")
            [waiting] = (await call(checker, "list_tasks", status="awaiting_verification"))["items"]
            assert (await call(checker, "get_task", task_id=waiting["id"]))["result"] == "From Python."
            await call(checker, "verify_task", **on, passed=True, reason="It is there.")
        done = await call(boss, "get_goal", goal_id=goal["slug"])
    assert (done["status"], done["verified"], done["budget_micros"]) == ("completed", True, 500_000)


@pytest.mark.real
@on_sqlite
def test_the_typescript_client_takes_a_task_from_claim_to_verified(api, folder):
    subprocess.run(["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", TYPESCRIPT_CLIENT], check=True)
    script = shutil.copy(Path(__file__).with_name("client.mjs"), folder)
    outside_goal(api.client())
    keys = api.key(agent="maker"), api.key(agent="checker")
    seen = json.loads(subprocess.check_output(["node", script, f"{api.url}/mcp", *keys]))
    assert (seen["task"]["status"], seen["task"]["verified"], seen["task"]["result"]) == (
        "done",
        True,
        "From TypeScript.",
    )
    assert seen["tools"] == len(TOOLS) and seen["conflict"].startswith("already_claimed")


def test_an_assistant_plans_a_goal_and_its_agent_uses_the_team_tools(api):
    boss = api.client()
    spec = {"title": "Plan me", "agents": [external("maker", tools=["propose_agent"])], "coordinate": False}
    goal, again = (use(boss, "create_goal", **spec, idempotency_key="once") for _ in range(2))
    assert goal == again and len(get(boss, "/goals")["items"]) == 1 and get(boss, "/runs")["items"] == []
    plan = use(boss, "propose_plan", goal_id=goal["id"], tasks=[{"key": key, "title": key} for key in "ab"])
    ok(post(boss, f"/approvals/{plan['id']}/approve"))

    maker = api.agent("maker")
    a, b = (use(maker, "claim_task", task_id=task["id"]) for task in use(maker, "list_tasks", status="ready")["items"])
    on = {"task_id": a["task_id"]}
    assert use(maker, "propose_agent", **on, name="helper", reason="Much to do.")["status"] == "pending"
    use(maker, "request_resource", **on, name="deploy token", reason="To deploy.")
    assert [(r["name"], r["status"]) for r in use(maker, "list_resources", **on)["items"]] == [
        ("DEPLOY_TOKEN", "pending")
    ]
    use(maker, "send_message", **on, to="b", text="From a.")
    use(boss, "send_message", goal_id=goal["id"], text="From the owner.")
    assert "From a." in [each["body"] for each in use(maker, "read_messages", task_id=b["task_id"])["items"]]
    assert "From the owner." in [each["body"] for each in use(maker, "read_messages", goal_id=goal["id"])["items"]]
    assert use(maker, "fail_task", **on, attempt=a["attempt"], reason="No token.")["status"] == "failed"


@on_sqlite
def test_errors_reach_the_client_with_their_cause(api):
    boss = api.client()
    for tool, arguments, cause in [
        ("create_goal", {"title": "T", "bugdet": 1}, "Did you mean budget?"),
        ("create_goal", {"title": "T", "auto_approve": True}, "can't approve in advance"),
        ("create_goal", outside_plan({"key": "a", "title": "A", "after": ["a"]}), "wait for each other"),
        ("get_goal", {"goal_id": 10**30}, "not_found"),
        ("get_goal", {"goal_id": "a\x00b"}, "not_found"),
        ("read_messages", {}, "task_id or goal_id"),
        ("claim", {}, "Did you mean claim_task?"),
    ]:
        result = ok(rpc(boss, tool, **arguments))["result"]
        assert result["isError"] and cause in result["content"][0]["text"]
    assert boss.get("/mcp").status_code == 405
