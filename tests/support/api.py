"""Calling the HTTP API and MCP, and checking what comes back."""

V1 = "/api/v1"
MCP_HEADERS = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}


def ok(response):
    assert response.is_success, response.text
    return response.json()


def refused(response, status, code):
    """Returns the problem's detail."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    problem = response.json()
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code), problem
    return problem["detail"]


def get(client, path, **params):
    return ok(client.get(V1 + path, params=params))


def post(client, path, /, **body):
    return client.post(V1 + path, json=body or None)


def external(name, **more):
    return {"name": name, "harness": "external", **more}


def outside_plan(*tasks, **more):
    """A goal for the external agents `maker` and `checker`."""
    tasks = tasks or [{"key": "draft", "title": "Draft it", "agent": "maker", "verifier": {"kind": "peer"}}]
    return {"title": "Outside work", "agents": [external("maker"), external("checker")], "tasks": list(tasks), **more}


def outside_goal(client, *tasks, **more):
    """Returns the goal's id, and then those of its tasks."""
    goal = ok(post(client, "/goals", **outside_plan(*tasks, **more)))
    return goal["id"], *(task["id"] for task in goal["tasks"])


def rpc(client, tool, /, **arguments):
    """One MCP tool call, as a bare HTTP response."""
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    return client.post("/mcp", json=message, headers=MCP_HEADERS)


def use(client, tool, /, **arguments):
    result = ok(rpc(client, tool, **arguments))["result"]
    assert not result.get("isError"), result
    return result["structuredContent"]
