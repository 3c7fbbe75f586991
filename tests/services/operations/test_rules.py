"""Rules that approve calls in advance, and the diffs that a person is shown."""

import subprocess
import sys
from pathlib import Path

import pytest

from remit import Agent, Remit
from remit.domain.errors import Invalid
from remit.domain.specs import GoalSpec, RunSpec
from remit.services.operations import goals, runs, secrets
from tests.support import fake_cli
from tests.support.api import get, ok, post, refused, rpc
from tests.support.provider import call, say, turns
from tests.support.shell import sqlite_only
from tests.support.teams import agent, approve_and_go_on, crew, events, only_approval, plan, task, verdict
from tests.support.waiting import wait_for

RUNNER = Agent("runner", tools=["shell"])
CAREFUL = Agent("careful", tools=["write_file", "edit_file", "move_file", "delete_file"], autonomy_tier="supervised")


def shell(command):
    return call("shell", command=command)


def write(path, content="x"):
    return call("write_file", path=path, content=content)


async def test_a_rule_allows_what_it_matches_and_shows_in_why(remit, provider, folder):
    provider.script = turns(shell("touch a"), shell("touch b; touch c"), say("ok"))

    run = await remit.run(RUNNER, "Go", allow=["shell:touch *"])

    assert [path.name for path in folder.iterdir()] == ["a"]
    allowed, waiting = [(await remit.why(run, step)).approval for step in (1, 2)]
    assert (allowed.status, allowed.standing, allowed.rule) == ("approved", True, "shell:touch *")
    assert (waiting.status, waiting.offered_rule) == ("pending", None)
    with pytest.raises(Invalid, match="No pattern"):
        await remit.approve(waiting.id, always=True)
    with pytest.raises(Invalid, match="doesn't cover"):
        await remit.approve(waiting.id, allow="shell:touch *")


async def test_always_makes_one_approval_of_two_and_outlives_the_process(remit, provider):
    provider.script = turns(shell("echo hi"), shell("echo hi"), shell("echo other"))
    run = await remit.run(RUNNER, "Go")

    made = await remit.approve((await only_approval(remit)).id, always=True)
    async with Remit() as other:
        run = await other.resume(run)

    assert (made.rule, made.standing, run.allow) == ("shell:echo hi", False, ["shell:echo hi"])
    assert provider.requests[-1].results == ["hi", "hi"]
    assert (await only_approval(remit)).payload["arguments"] == {"command": "echo other"}


async def test_always_settles_the_goals_other_calls_and_covers_subtasks_and_reviewers(remit, provider):
    provider.script = crew(
        one=[shell("echo 1"), call("create_subtasks", tasks=[task("below", "bob")]), say("ok")],
        two=[shell("echo 2"), say("ok")],
        odd=[shell("true"), say("ok")],
        below=[shell("echo 3"), say("ok")],
        review=[shell("echo 4"), verdict(True)],
    )
    team = [agent("ann", "shell", subagents=["bob"]), agent("bob", "shell"), agent("judge", "shell")]
    tasks = task("one"), task("two", verifier={"agent": "judge"}), task("odd")
    goal, elsewhere = [await remit.delegate(plan(*each, agents=team)) for each in (tasks, [task("two")])]
    first = next(each for each in await remit.approvals() if each.payload["arguments"]["command"] == "echo 1")

    await remit.approve(first.id, allow="shell:echo *")
    goal = await remit.resume(goal)

    left = {(each.goal_id, each.payload["arguments"]["command"]) for each in await remit.approvals()}
    assert left == {(goal.id, "true"), (elsewhere.id, "echo 2")}
    assert {each.key for each in goal.tasks if each.status == "done"} == {"one", "two", "below"}
    assert sum("by the rule shell:echo *" in each.body for each in await events(remit, goal)) == 3


@sqlite_only
async def test_no_rule_covers_a_command_outside_the_sandbox(database_url, provider, monkeypatch):
    monkeypatch.setenv("REMIT_SANDBOX", "false")
    provider.script = turns(shell("echo hi"))

    async with Remit() as remit:
        await remit.run(RUNNER, "Go", allow=["shell"])
        approval = await only_approval(remit)

        assert approval.needs_person and approval.offered_rule is None
        with pytest.raises(Invalid, match="your own decision"):
            await remit.approve(approval.id, allow="shell")


@sqlite_only
def test_only_the_owner_makes_a_rule(provider, server):
    provider.script = crew(one=[write("a"), write("b"), say("ok")])
    boss, colleague = server.client(), server.user("colleague@example.com")
    spec = plan(task("one"), agents=[agent("ann", "write_file", autonomy_tier="supervised")])
    goal = ok(post(boss, "/goals", **spec))["id"]
    ok(post(boss, f"/goals/{goal}/shares", email="colleague@example.com", role="approver"))
    path = f"/approvals/{wait_for(lambda: get(boss, '/approvals')['items'])[0]['id']}/approve"

    refused(post(colleague, path, always=True), 403, "owner_only")
    refused(post(server.agent("ann"), path, always=True), 403, "person_only")
    assert "can't approve in advance" in rpc(boss, "create_goal", **spec, allow=["write_file"]).text
    assert "isn't a granted tool" in refused(post(boss, "/goals", **spec, allow=["shell"]), 422, "invalid_plan")
    assert "isn't a granted tool" in refused(post(boss, "/runs", prompt="x", allow=["shell"]), 422, "invalid_input")
    assert ok(post(boss, path, always=True))["rule"] == "write_file"

    wait_for(lambda: get(boss, f"/goals/{goal}")["status"] == "completed")


@sqlite_only
async def test_a_plus_adds_to_the_tools_and_a_plain_name_replaces_them(remit):
    await remit.run(RUNNER, "Go", detach=True)

    async def tools(*given, **more):
        run = await remit.write(runs.create, RunSpec(prompt="Go", tools=given, **more))
        return (await remit.why(run)).config.tools

    assert {"read_file", "shell"} < set(await tools("+shell"))
    assert await tools("+calculate", agent="runner") == ["shell", "calculate"]
    assert await tools("calculate", "+shell") == ["calculate", "shell"]
    goal = await remit.write(goals.create, GoalSpec(title="Go", tools=["+shell"], allow=["shell", "edit_file"]))
    assert goal.allow == ["shell", "edit_file"]
    with pytest.raises(Invalid, match="Did you mean shell"):
        await tools("+shel")


async def asked_about(remit, provider, reply):
    provider.script = turns(reply)
    await remit.run(CAREFUL, "Go")
    return (await remit.approvals())[0].payload


@sqlite_only
@pytest.mark.parametrize(
    ("reply", "after"),
    [
        (
            call("edit_file", path="a.txt", old="line 500\n", new="new\n"),
            lambda text: text.replace("line 500\n", "new\n"),
        ),
        (call("edit_file", path="a.txt", old="line 999\n", new="end"), lambda text: text.replace("line 999\n", "end")),
        (call("edit_file", path="a.txt", old="line 0\n", new=""), lambda text: text.replace("line 0\n", "")),
    ],
)
async def test_the_diff_of_an_edit_is_one_that_git_applies(remit, provider, folder, reply, after):
    (folder / "a.txt").write_text(before := "".join(f"line {n}\n" for n in range(1000)))

    diff = (await asked_about(remit, provider, reply))["diff"]
    subprocess.run(["git", "apply"], input=f"{diff}\n", text=True, check=True)

    assert (folder / "a.txt").read_text() == after(before) and len(diff.splitlines()) < 13


@sqlite_only
async def test_a_diff_is_masked_and_bounded_and_never_of_a_hidden_file(remit, provider, folder):
    await remit.write(secrets.set_secret, "TOKEN", "made-up-value-0123")
    (folder / "a.txt").write_bytes(b"\xef\xbb\xbfkey made-up-value-0123\r\nold\r\n")
    for path in (folder / ".env", folder.parent / "outside"):
        path.write_text("private\n")
    (folder / "link").symlink_to("../outside")

    edit = await asked_about(remit, provider, call("edit_file", path="a.txt", old="old\n", new="new\n"))
    long = await asked_about(remit, provider, write("new.txt", "x" * 2000 + "\nline" * 2000))

    assert edit["diff"] == "--- a/a.txt\n+++ b/a.txt\n@@ -1,2 +1,2 @@\n key [secret:TOKEN]\n-old\n+new"
    assert long["diff"].startswith("--- /dev/null") and long["diff_is_cut"] and len(long["diff"]) < 3000
    for name in (".env", "../outside", "link", "."):
        assert "diff" not in await asked_about(remit, provider, write(name))


@sqlite_only
async def test_moving_deleting_and_replacing_everywhere_are_shown(remit, provider, folder):
    (folder / "a").write_text("x\nx\n")
    shown = {
        "rename from a\nrename to b": call("move_file", path="a", to="b"),
        "+++ /dev/null\n@@ -1,2 +0,0 @@\n-x\n-x": call("delete_file", path="a"),
        "-x\n-x\n+y\n+y": call("edit_file", path="a", old="x", new="y", all=True),
        "@@\n x\n x\n+z": write("a", "x\nx\nz"),
        "@@\n x\n-x\n+w": write("a", "1|x\n2|w\n"),
    }

    for ending, reply in shown.items():
        assert (await asked_about(remit, provider, reply))["diff"].endswith(ending)
    assert "diff" not in await asked_about(remit, provider, call("edit_file", path="a", old="x", new="y"))


@pytest.mark.parametrize(
    ("reply", "after"),
    [(call("edit_file", path="a", old="x", new="y", all=True), ["y\ny mine\n"]), (call("delete_file", path="a"), [])],
)
async def test_a_call_that_would_change_more_than_was_shown_asks_again(remit, provider, folder, reply, after):
    (folder / "a").write_text("x\n")
    provider.script = turns(reply, say("ok"))
    run = await remit.run(CAREFUL, "Go")
    (folder / "a").write_text("x\nx mine\n")

    await approve_and_go_on(remit, run)

    again = await only_approval(remit)
    assert "has changed since" in again.title and "-x mine" in again.payload["diff"]
    assert (await approve_and_go_on(remit, run)).status == "succeeded"
    assert [path.read_text() for path in folder.iterdir()] == after


@sqlite_only
async def test_a_change_elsewhere_in_the_file_leaves_an_approval_standing(remit, provider, folder):
    (folder / "a").write_text("x\n")
    provider.script = turns(call("edit_file", path="a", old="x", new="y"), say("ok"))
    run = await remit.run(CAREFUL, "Go")
    (folder / "a").write_text("mine\nx\n")

    await approve_and_go_on(remit, run)

    assert (folder / "a").read_text() == "mine\ny\n"


@sqlite_only
async def test_a_diff_never_hides_a_change_of_line_endings(remit, provider, folder):
    (folder / "a").write_text("x\ny\n")

    assert "diff" not in await asked_about(remit, provider, write("a", "x\r\nz\r\n"))


@sqlite_only
async def test_a_program_may_make_the_calls_that_a_rule_allows_and_no_others(remit, folder):
    (folder / "cli.py").write_text(Path(fake_cli.__file__).read_text())
    code = "print(use('shell', command='echo hi'), use('shell', command='touch a'))"
    program = Agent("program", harness="command", command=[sys.executable, "cli.py", code], tools=["shell"])

    run = await remit.run(program, "Go", allow=["shell:echo *"])

    assert run.final_answer.startswith("hi No rule allows this call") and not (folder / "a").exists()
