"""The shell tool and command verifiers, with a sandbox and without."""

import asyncio
import os

import pytest

from remit import Agent, Remit
from remit.runtime.sandbox.commands import MAX_OUTPUT_BYTES
from remit.store import tables as t
from tests.support.processes import Sleeper
from tests.support.provider import call, say, turns
from tests.support.shell import results, running, shell, sqlite_only
from tests.support.waiting import until, wait_for

pytestmark = sqlite_only
RUNNER = Agent("runner", tools=["shell"], autonomy_tier="autonomous")
both_ways = pytest.mark.parametrize("sandboxed", ["true", "false"])


@pytest.fixture
def unsandboxed(monkeypatch):
    monkeypatch.setenv("REMIT_SANDBOX", "false")


def checked_by(command, **verifier):
    task = {"key": "a", "title": "Do it", "agent": "runner", "max_attempts": 1}
    return {**task, "verifier": {"kind": "command", "cmd": command, **verifier}}


def goal_with(*tasks):
    return {"title": "Goal", "tasks": list(tasks)}


async def test_a_result_has_the_exit_code_and_both_streams_in_order(remit, provider):
    commands = ("echo 1; echo 2 >&2; echo 3; exit 7", "true", "cat", r"printf 'a\0\xff'", "#" * 200_000)

    assert await shell(remit, provider, *commands) == [
        "(exit 7)\n1\n2\n3",
        "(exit 0, no output)",
        "(exit 0, no output)",
        "a\\x00\ufffd",
        "A command can't be over 100 KB. Put it in a file, and run that.",
    ]


async def test_a_flood_of_output_keeps_its_start_and_its_end(remit, provider):
    (output,) = await shell(remit, provider, "echo first; yes | head -c 50000000; echo last")

    assert (output[:5], output[-4:]) == ("first", "last")
    assert "bytes left out" in output
    assert len(output) <= MAX_OUTPUT_BYTES


async def test_a_command_past_its_time_is_stopped_with_all_that_it_started(database_url, provider, monkeypatch):
    monkeypatch.setenv("REMIT_SHELL_TIMEOUT_SECONDS", "0.3")
    sleeper = Sleeper()

    async with Remit() as remit:
        (output,) = await shell(remit, provider, f"setsid {sleeper} & {sleeper}")

    assert output == "(stopped after 0.3 s)"
    await until(lambda: sleeper.count() == 0)


async def test_a_command_leaves_no_process_or_descriptor_behind(remit, provider):
    sleeper = Sleeper()
    await shell(remit, provider, "true")
    before = pipes()

    assert await shell(remit, provider, f"nohup setsid {sleeper} 2>&1 & echo started") == ["started"]

    await until(lambda: sleeper.count() == 0 and pipes() <= before)


def pipes():
    links = (os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))
    return sum("pipe:" in link or "memfd:" in link for link in links)


async def test_a_cancel_ends_the_command(remit, provider):
    sleeper = Sleeper()
    provider.script = running(f"{sleeper} & {sleeper}")
    queued = await remit.run(RUNNER, "Run it.", detach=True)
    working = asyncio.create_task(remit.resume(queued))
    await until(lambda: sleeper.count() == 2)

    await remit.cancel(queued)

    assert (await working).status == "cancelled"
    await until(lambda: sleeper.count() == 0)


@both_ways
async def test_a_killed_worker_takes_its_commands_with_it(remit, provider, cli, sandboxed):
    sleeper = Sleeper()
    plan = goal_with(checked_by(f"trap '' TERM HUP; {sleeper} & {sleeper}"))
    await remit.delegate(plan, agents=[RUNNER], detach=True, workspace="copy" if sandboxed == "true" else "in_place")
    worker = cli.start("worker", env={"REMIT_SANDBOX": sandboxed})
    wait_for(lambda: sleeper.count() == 2)

    worker.kill()

    wait_for(lambda: sleeper.count() == 0)


async def test_without_a_sandbox_each_command_needs_a_person(unsandboxed, remit, provider, folder, monkeypatch):
    monkeypatch.setenv("DEPLOY_PASSWORD", "private-words")
    provider.script = running("echo ${DEPLOY_PASSWORD:-unset} >> ran", "echo again >> ran")

    run = await remit.run(RUNNER, "Run it.", auto_approve=True)
    (approval,) = await remit.approvals()
    assert (run.status, (folder / "ran").exists()) == ("waiting", False)
    assert "unsandboxed" in approval.payload["warning"]
    await remit.approve(approval.id)

    assert (await remit.resume(run)).status == "waiting"
    assert (folder / "ran").read_text() == "unset\n"


async def test_without_a_sandbox_only_an_admins_commands_run(unsandboxed, remit, provider, folder, db):
    provider.script = running("touch ran")
    run = await remit.run(RUNNER, "Run it.", detach=True)
    goal = await remit.delegate(goal_with(checked_by("touch ran")), agents=[RUNNER], detach=True)
    db.write(lambda tx: tx.execute(t.users.update().values(is_admin=False)))

    assert "Only an admin's" in results(await remit.resume(run))[0]
    assert (await remit.resume(goal)).status != "completed"
    assert "Only an admin's" in (await remit.approvals())[0].payload["problem"]
    assert not (folder / "ran").exists()


async def test_without_a_sandbox_a_persons_verifier_still_runs(unsandboxed, remit):
    goal = await remit.delegate(goal_with(checked_by("true")), agents=[RUNNER])

    assert (goal.status, goal.verified) == ("completed", True)


@pytest.mark.parametrize("approved", [True, False])
async def test_without_a_sandbox_a_models_verifier_needs_a_person(unsandboxed, remit, provider, folder, approved):
    plan = turns(call("propose_plan", tasks=[checked_by("touch ran")]), say("Done."))
    provider.script = lambda seen: plan(seen) if "propose_plan" in seen.tools else say("Done.")
    goal = await remit.delegate("Do it", agents=[RUNNER], auto_approve=True)
    (approval,) = await remit.approvals()
    assert (approval.payload["arguments"], (folder / "ran").exists()) == ({"command": "touch ran"}, False)

    await (remit.approve if approved else remit.reject)(approval.id)

    assert ((await remit.resume(goal)).status == "completed") == (folder / "ran").exists() == approved
    assert [each.kind for each in await remit.approvals()] == ([] if approved else ["verdict"])


async def test_a_verifier_is_sandboxed_and_runs_in_its_cwd(remit, folder, home):
    (folder / "part").mkdir()
    task = checked_by(f'test "$PWD" = {folder}/part && test ! -e {home}/remit.db', cwd="part")

    assert (await remit.delegate(goal_with(task), agents=[RUNNER])).verified


@pytest.mark.parametrize(
    ("verifier", "problem"),
    [
        ({"command": "./no-such-program"}, "could not be run"),
        ({"command": "sleep 600", "timeout_sec": 1}, "ran past its 1 s"),
        ({"command": "true", "cwd": "outside"}, "not a folder inside the working folder"),
    ],
)
async def test_a_verifier_that_breaks_has_rejected_nothing(remit, folder, verifier, problem):
    (folder / "outside").symlink_to("/usr")

    goal = await remit.delegate(goal_with(checked_by(**verifier)), agents=[RUNNER])

    assert goal.tasks[0].status == "awaiting_verification"
    assert problem in (await remit.approvals())[0].payload["problem"]


async def test_a_sandbox_that_cannot_be_made_has_rejected_nothing(remit, home):
    (home / "hidden").mkdir()

    plan = goal_with(checked_by("true", cwd="home/hidden"))
    await remit.delegate(plan, agents=[RUNNER], workdir=home.parent, workspace="in_place")

    assert "bwrap: " in (await remit.approvals())[0].payload["problem"]


async def test_a_command_cannot_change_protected_files(remit, provider, folder):
    (folder / "tests").mkdir()
    (folder / "tests/check.sh").write_text("test -e made")
    provider.script = running("echo true > tests/check.sh; touch tests/new; mv tests old; touch made")

    goal = await remit.delegate(goal_with(checked_by("sh tests/check.sh", protect=["tests"])), agents=[RUNNER])

    assert goal.verified
    assert [(path.name, path.read_text()) for path in (folder / "tests").iterdir()] == [("check.sh", "test -e made")]


async def test_it_works_on_a_python_without_memfd_create(remit, provider, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)

    assert await shell(remit, provider, "echo hello") == ["hello"]
