"""A user who isn't an admin can't make the server read a path, run an unsandboxed command or call a URL."""

import pytest

from tests.support.api import V1, external, get, ok, outside_goal, outside_plan, post, refused, rpc
from tests.support.provider import call, say, turns
from tests.support.waiting import wait_for

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
MEMBER = "member@example.com"


def test_no_field_names_a_path_on_the_server(api, folder):
    member, path = api.user(MEMBER), str(folder)
    (folder / "SKILL.md").write_text("---\nname: skill\ndescription: A skill.\n---\n")
    ok(post(member, "/agents", name="plain"))
    for response in (
        post(member, "/runs", prompt="P", workdir=path),
        post(member, "/runs", prompt="P", workdir=f"{path}/missing"),
        post(member, "/runs", prompt="P", model=f"local:{path}/model.gguf"),
        post(member, "/goals", title="G", workdir=path),
        post(member, "/goals", title="G", models=[f"local:{path}/model.gguf"]),
        post(member, "/goals", title="G", agents=[{"name": "a", "skills": [path]}]),
        post(member, "/agents", name="a", skills=[path]),
        post(member, "/agents/import", name="plain", skills=[path]),
        member.patch(f"{V1}/agents/plain", json={"skills": [path]}),
        post(member, "/evals", cases=[{"prompt": "P"}], model=f"local:{path}/model.gguf"),
    ):
        refused(response, 403, "admin_only")
    assert "admin_only" in rpc(member, "create_goal", title="G", workdir=path).text
    refused(post(member, "/evals", cases=[{"prompt": "P", "files": {f"{path}/new": ""}}]), 422, "invalid_input")
    unplanned = ok(member.post(f"{V1}/goals?coordinate=false", json={"title": "G"}))["id"]
    for reach in ({"skills": [path]}, {"model": f"local:{path}/model.gguf"}):
        plan = {"agents": [{"name": "b", **reach}], "tasks": [{"key": "t", "title": "T"}]}
        refused(post(member, f"/goals/{unplanned}/propose-plan", **plan), 422, "invalid_plan")
    for escape in ({"cwd": path}, {"cwd": "../.."}, {"protect": [f"{path}/*"]}, {"protect": ["../*"]}):
        task = {"key": "t", "title": "T", "verifier": {"kind": "command", "cmd": "true", **escape}}
        refused(post(member, "/goals", **outside_plan(task)), 422, "invalid_plan")


@pytest.mark.parametrize("tool", ["fetch_url", "network"])
def test_no_field_names_a_url(api, tool):
    member = api.user(MEMBER)
    for response in (
        post(member, "/runs", prompt="P", tools=[tool]),
        post(member, "/goals", title="G", tools=[tool]),
        post(member, "/goals", title="G", agents=[{"name": "a", "tools": [tool]}]),
        post(member, "/agents", name="a", tools=[tool]),
        post(member, "/evals", cases=[{"prompt": "P"}], tools=[tool]),
    ):
        assert response.status_code == 422 and "admin" in response.text and tool in response.text
    refused(post(member, "/runs", prompt="P", model=api.url), 422, "unknown_model")
    assert "Unknown MCP server" in refused(
        post(member, "/agents", name="a", mcp_servers=[api.url]), 422, "invalid_input"
    )


def test_their_agents_see_neither_the_servers_files_nor_its_network(provider, server, folder, home):
    (folder / "private.txt").write_text("the operator's words")
    port = server.url.rpartition(":")[2]
    probe = f"cat {folder}/private.txt {home}/config.toml; bash -c 'echo > /dev/tcp/127.0.0.1/{port} && echo reached'"
    provider.script = turns(
        call("read_file", path=str(folder / "private.txt")), call("shell", command=f"{probe}; echo ran"), say("Done.")
    )
    member = server.user(MEMBER)
    run = ok(post(member, "/runs", prompt="Look around.", tools=["read_file", "shell"], auto_approve=True))["id"]
    wait_for(lambda: get(member, f"/runs/{run}")["status"] == "succeeded")
    results = "\n".join(provider.requests[-1].results)
    assert "\nran" in results
    assert "operator's words" not in results and "prices" not in results and "\nreached" not in results


@pytest.fixture
def no_sandbox(monkeypatch):
    monkeypatch.setenv("REMIT_SANDBOX", "false")


def test_without_a_sandbox_none_of_their_commands_run(no_sandbox, provider, server, folder):
    touch = f"touch {folder}/escaped"
    provider.script = turns(call("shell", command=touch), say("Done."))
    member = server.user(MEMBER)
    ok(post(member, "/agents", name="program", harness="command", command=touch.split()))
    by_tool = ok(post(member, "/runs", prompt="Run it.", tools=["shell"], auto_approve=True))["id"]
    by_harness = ok(post(member, "/runs", prompt="Run it.", agent="program"))["id"]
    verifier = {"kind": "command", "cmd": touch}
    _, task = outside_goal(member, {"key": "t", "title": "T", "verifier": verifier}, agents=[external("maker")])
    maker = server.agent("maker", MEMBER)
    ok(post(maker, f"/tasks/{task}/claim"))
    by_verifier = ok(post(maker, f"/tasks/{task}/submit", attempt=1, result="Done."))["runs"][-1]["id"]

    for run in (by_tool, by_harness, by_verifier):
        wait_for(lambda run=run: get(member, f"/runs/{run}")["finished_at"])
        assert "Only an admin" in member.get(f"{V1}/runs/{run}").text
    assert list(folder.iterdir()) == []
