"""What the server sends for each page, from both databases."""

import html
import json
import re

from tests.interfaces.dashboard.scene import Scene
from tests.support.api import external, get, ok, outside_goal, post
from tests.support.provider import call, say, turns
from tests.support.shell import sqlite_only
from tests.support.teams import PASSES, plan, task
from tests.support.waiting import wait_for


def read(client, path):
    response = client.get(path)
    assert response.status_code == 200, (path, response.text)
    return response.text


def links(text):
    return {html.unescape(each) for each in re.findall(r'(?:href|src|data-include)="([/?][^"#]*)', text)}


def lines(text):
    return len(re.findall(r'<li id="line-', text))


def test_an_empty_installation_says_what_to_do(api):
    client = api.client()
    for path, words in {
        "/": "Start your first goal",
        "/inbox": "Nothing is waiting for you",
        "/goals": "No goals yet",
        "/runs": "No runs yet",
        "/agents": "No agents yet",
        "/insights": "Nothing ran in this period",
        "/insights/spend?since=all": "$0.00",
        "/evals": "No evals yet",
    }.items():
        assert words in read(client, path)


@sqlite_only
def test_pages_and_refusals_carry_the_security_policy(api):
    client = api.client()
    for path, status in {"/": 200, "/goals/9": 404, "/nowhere": 404, "/runs?status=odd": 422}.items():
        response = client.get(path)
        assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


@sqlite_only
def test_an_eval_that_its_command_left_behind_is_scored_for_its_page(provider, server, cli, folder):
    (folder / "suite.yaml").write_text("- {prompt: Finish., expect_answer: Done}")
    cli("evals", "run", "suite.yaml", "--budget", "0.0001", code=3)
    client = server.client()
    (trial,) = get(client, "/runs")["items"]

    ok(post(client, f"/runs/{trial['id']}/resume", budget=1))

    wait_for(lambda: "100%" in "".join(re.findall(r"<b>(.*?)</b>", read(client, "/evals/1"))))


def test_every_link_works_and_a_viewer_is_offered_no_action(provider, server, folder):
    scene, viewer = Scene(server, provider, folder), server.client(server.key("guest@example.com"))
    for goal in get(scene.client, "/goals")["items"]:
        ok(post(scene.client, f"/goals/{goal['id']}/shares", email="guest@example.com", role="viewer"))
    for client in (scene.client, viewer):
        seen, waiting = set(), {"/", "/login"}
        while waiting:
            seen.add(path := waiting.pop())
            text = read(client, path)
            assert "never shown to anyone" not in text
            if client is viewer and re.match(r"/(goals|tasks|runs|approvals|inbox)", path):
                assert 'action="/api/' not in text, path
            found = {path.partition("?")[0] + each if each[0] == "?" else each for each in links(text)}
            waiting |= {each for each in found if "&" not in each} - seen
        assert {scene.pages[name] for name in ("goal", "task", "run", "step", "tool", "stuck")} <= seen


def test_a_large_tree_is_paged_and_folded(api):
    client = api.client()
    many = [task(f"leaf-{n}", "maker") for n in range(120)]
    goal, group, *_ = outside_goal(
        client,
        task("group", None, tasks=many),
        *(task(f"top-{n}", "maker") for n in range(104)),
        agents=[external("maker")],
    )
    first = read(client, f"/goals/{goal}")
    assert lines(first) == 100 and "120 subtasks" in first and "of 225" in first
    (following,) = [each for each in links(first) if each.startswith("?cursor")]
    assert lines(read(client, f"/goals/{goal}{following}")) == 5
    assert lines(read(client, f"/tasks/{group}")) == 100
    assert lines(read(client, f"/goals/{goal}/report")) == 225


def test_a_long_trace_is_paged_and_a_long_text_is_cut(provider, server):
    essay = "word " * 1000 + "finis"
    provider.script = turns(*(call("calculate", expression=f"{n}+1") for n in range(80)), say(essay))
    client = server.client()
    path = f"/runs/{ok(post(client, '/runs', prompt='Count', max_steps=99))['id']}"
    wait_for(lambda: get(client, path)["status"] == "succeeded")
    first, last = read(client, path), read(client, f"{path}?page=99")
    shown = [int(each) for text in (first, last) for each in re.findall(r'<li id="step-(\d+)"', text)]
    assert shown == list(range(0, 161, 2)) and "Page 2 of 2" in last
    assert "finis" not in last.partition('id="transcript"')[2] and "finis" in read(client, f"{path}/steps/160")


def test_the_report_command_writes_one_file_that_needs_nothing_else(cli, provider, folder):
    provider.script = turns(call("calculate", expression="19+23"), say("The sum is in."))
    agents = [{"name": "ann", "tools": ["calculate"]}]
    (folder / "goal.json").write_text(json.dumps(plan(task("add", verifier=PASSES), agents=agents)))
    cli("delegate", "--file", "goal.json")
    assert cli("goals", "report", 1).stdout == "goal-1-the-job.html\n"
    text = (folder / "goal-1-the-job.html").read_text(encoding="utf-8")
    assert all(words in text for words in ("The job", "Verified", "19+23", "The sum is in."))
    assert not re.search(r"<script|<form|<link|src=|href=\"[^#]", text) and str(folder) not in text
    anchors = set(re.findall(r'href="#([^"]+)"', text))
    assert anchors <= set(re.findall(r'id="([^"]+)"', text))
    assert "Pass another --output" in cli("goals", "report", 1, "--output", "no/such/place.html", code=2).stderr

    cli("users", "add", "guest@example.com")
    shared = cli.json("goals", "share", 1, "guest@example.com", "--role", "approver")
    assert shared["items"] == [{"email": "guest@example.com", "role": "approver"}]
    assert cli.json("goals", "unshare", 1, "guest@example.com")["items"] == []
