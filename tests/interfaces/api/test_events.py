"""Server-sent events."""

import json

from tests.support.api import V1, get, ok, outside_goal, post
from tests.support.provider import call, say, turns
from tests.support.server import client_of, serve


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    fields = {}
    for line in response.iter_lines():
        if line and not line.startswith(":"):
            name, _, value = line.partition(": ")
            fields[name] = value
        elif fields:
            yield {**fields, "data": json.loads(fields["data"])}
            fields = {}


def read_until(stream, kind):
    seen = [next(stream)]
    while seen[-1]["data"]["kind"] != kind:
        seen.append(next(stream))
    return seen


def test_a_stream_is_live_across_processes_and_resumes_on_another_without_gap_or_repeat(api, cli):
    boss = api.client()
    goal, task = outside_goal(boss, {"key": "one", "title": "One"})
    maker, path = api.agent("maker"), f"{V1}/goals/{goal}/events"
    second = serve(cli, "--no-worker")
    with client_of(second, boss.key) as watcher, watcher.stream("GET", path) as response:
        stream = events(response)
        seen = read_until(stream, "goal.active")
        ok(post(maker, f"/tasks/{task}/claim"))
        seen += read_until(stream, "task.claimed")
        second.kill()
    ok(post(maker, f"/tasks/{task}/submit", attempt=1, result="Two\n\nlines."))
    with boss.stream("GET", f"{path}?after=1", headers={"Last-Event-ID": seen[-1]["id"]}) as response:
        *rest, end = events(response)

    assert [event["data"] for event in seen + rest] == get(boss, f"/goals/{goal}/messages")["items"]
    assert end == {"event": "end", "data": {"status": "completed"}}


def test_a_run_streams_its_steps(provider, server):
    provider.script = turns(call("calculate", expression="6*7"), say("42"))
    boss = server.client()
    run = ok(post(boss, "/runs", prompt="Multiply."))["id"]
    with boss.stream("GET", f"{V1}/runs/{run}/events") as response:
        *steps, end = events(response)
    assert [step["data"] for step in steps] == get(boss, f"/runs/{run}")["steps"]
    assert end["data"] == {"status": "succeeded"}
    with boss.stream("GET", f"{V1}/runs/{run}/events", headers={"Last-Event-ID": "0"}) as response:
        assert list(events(response)) == [*steps[1:], end]


def test_a_stream_tells_a_revoked_key_nothing_more(api):
    boss = api.client()
    goal, _ = outside_goal(boss)
    key = ok(post(boss, "/keys"))
    with api.client(key["key"]).stream("GET", f"{V1}/goals/{goal}/events") as response:
        stream = events(response)
        read_until(stream, "goal.active")
        ok(post(boss, f"/keys/{key['id']}/revoke"))
        ok(post(boss, f"/goals/{goal}/say", text="Not for that key."))
        assert list(stream) == []
