"""Agents can run the command that will judge them."""

import socket

import pytest

from remit import Remit
from remit.runtime.core.context import RunReleased
from remit.runtime.tools import check
from remit.services.execution import leased_runs
from remit.services.operations import secrets
from remit.store import tables as t
from tests.support.provider import call, say
from tests.support.shell import sqlite_only
from tests.support.teams import agent, asked, crew, only_approval, plan, propose, rows, task

CHECK = call("run_check")
CHECKS = [CHECK, say("Done.")]
NEEDS_A_FILE = "test -f made || { echo made is missing; exit 4; }"


def command(cmd, **more):
    return {"kind": "command", "cmd": cmd, **more}


async def test_an_agent_checks_its_work_as_often_as_it_likes_with_no_grant(remit, provider):
    provider.script = crew(a=[CHECK, call("write_file", path="made", content=""), CHECK, CHECK, say("Done.")])

    goal = await remit.delegate(plan(task("a", verifier=command(NEEDS_A_FILE)), agents=[agent("ann", "write_file")]))

    first, *_, last = asked(provider, "a")
    assert goal.verified and NEEDS_A_FILE in first.prompt and "has not been run yet" in first.prompt
    assert last.results[0] == "The check failed (exit 4).\nmade is missing"
    assert last.results[2:] == ["The check passed."] * 2


@sqlite_only
async def test_it_is_the_nearest_command_and_only_where_there_is_one(remit, provider, folder):
    (folder / "sub").mkdir()
    provider.script = crew(own=CHECKS, inner=CHECKS, loose=CHECKS)
    group = task("g", None, verifier=command("echo group"), tasks=[task("inner")])
    own = task("own", verifier=command("basename $PWD", cwd="sub"))
    supervised = [agent("ann", autonomy_tier="supervised")]

    judged = await remit.delegate(plan(own, group, task("loose"), agents=supervised, verifier=command("echo goal")))
    await remit.delegate(plan(task("unjudged")))

    printed = [asked(provider, name)[-1].results[0].split("\n")[1] for name in ("own", "inner", "loose")]
    assert judged.verified and printed == ["sub", "group", "goal"]
    assert "run_check" not in asked(provider, "unjudged")[0].tools


@sqlite_only
async def test_it_has_the_network_only_if_the_agent_does_and_never_a_secret(remit, provider):
    await remit.write(secrets.set_secret, "TOKEN", "hunter2-hunter2")
    provider.script = crew(off=CHECKS, on=CHECKS)
    team = [agent("ann"), agent("bob", "network", secrets=["TOKEN"])]
    with socket.create_server(("127.0.0.1", 0)) as server:
        connects = command(f'test -z "$TOKEN" && exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}')

        goal = await remit.delegate(plan(task("off"), task("on", "bob"), agents=team, verifier=connects))

    assert goal.verified
    assert [asked(provider, name)[-1].results[0][:16] for name in ("off", "on")] == [
        "The check failed",
        "The check passed",
    ]


@sqlite_only
@pytest.mark.parametrize(
    ("verifier", "said"),
    [
        (command("./no-such-script"), "could not be run (exit 127). The sandbox shows only"),
        (command("echo begun; sleep 600", timeout_sec=1), "was stopped after 1 s.\nbegun"),
        (command("true", cwd="later"), "could not be run"),
    ],
)
async def test_a_goals_check_that_cannot_run_is_shown_to_the_coordinator(remit, provider, verifier, said):
    provider.script = crew(coordinator=say("I can't plan this."))

    await remit.delegate({"title": "Fix it", "verifier": verifier})

    assert said in provider.requests[0].prompt


async def test_the_check_runs_once_before_planning_and_later_agents_see_its_latest_output(remit, provider, folder):
    counts = "echo >> runs; echo run number $(wc -l < runs)"
    provider.script = crew(coordinator=[propose(task("a"), task("b", after=["a"])), say("Done.")], a=CHECKS)

    await remit.delegate({"title": "Fix it", "workspace": "in_place"}, verify=counts, auto_approve=True)

    prompts = [asked(provider, name)[0].prompt for name in ("coordinator", "a", "b")]
    assert [each[-12:] for each in prompts] == ["run number 1", "run number 1", "run number 2"]


@sqlite_only
async def test_a_check_that_is_cut_off_before_planning_is_run_again(remit, provider, monkeypatch):
    async def stops_before_its_step_is_saved(context, *arguments, **options):
        monkeypatch.setattr(check, "execute", execute)
        await execute(context, *arguments, **options)
        await context.call(leased_runs.release)
        raise RunReleased

    execute = check.execute
    monkeypatch.setattr(check, "execute", stops_before_its_step_is_saved)
    provider.script = crew(coordinator=say("Nothing to do."))

    await remit.delegate("Fix it", verify="echo fine")

    results = await rows(remit, t.steps, t.steps.c.step_type == "tool_result")
    assert [each.tool_output for each in results] == ["fine"]


@sqlite_only
async def test_a_quick_fix_of_the_same_length_is_not_hidden_by_old_bytecode(remit, provider, folder):
    (folder / "code.txt").write_text("ok = 0")
    keeps_its_time = "cp code.txt m.py; touch -d 2020-01-01 m.py; python -c 'import m; assert m.ok'"
    fix = [call("read_file", path="code.txt"), call("write_file", path="code.txt", content="ok = 1")]
    provider.script = crew(a=[CHECK, *fix, say("Done.")])
    team = [agent("ann", "read_file", "write_file")]

    goal = await remit.delegate(plan(task("a", verifier=command(keeps_its_time), max_attempts=1), agents=team))

    assert goal.verified


@sqlite_only
@pytest.mark.parametrize("cmd", ["echo owner", "echo model"])
async def test_without_a_sandbox_only_a_models_own_command_needs_a_person(database_url, provider, monkeypatch, cmd):
    monkeypatch.setenv("REMIT_SANDBOX", "false")
    provider.script = crew(coordinator=[propose(task("a", verifier=command(cmd))), say("Done.")], a=CHECKS)

    async with Remit() as remit:
        goal = await remit.delegate({"title": "T", "tools": ["shell"]}, verify="echo owner", auto_approve=True)

        assert goal.verified == (cmd == "echo owner")
        if not goal.verified:
            waiting = await only_approval(remit)
            assert waiting.needs_person and waiting.payload["tool"] == "run_check" and cmd in str(waiting.payload)
