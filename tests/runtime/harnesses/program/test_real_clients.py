"""The real Claude Code and Codex, from npm, against the scripted provider.

They run with no network but a loopback of their own, an empty home, and a run token for a key.
"""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from remit import Agent, Remit
from remit.runtime import sandbox
from remit.runtime.harnesses.program import homes
from remit.services.operations import secrets
from remit.settings import Settings
from remit.store import tables as t
from tests.support.books import Gate, booked, findings, rows
from tests.support.files import commit
from tests.support.harnesses import as_task
from tests.support.npm import CACHE, installed
from tests.support.provider import Refuse, Reply, call, say, turns
from tests.support.shell import results, sqlite_only
from tests.support.teams import task
from tests.support.waiting import until

pytestmark = [pytest.mark.real, sqlite_only]


@dataclass
class Client:
    harness: str
    package: str
    model: str

    def agent(self, *tools, **options):
        return Agent("coder", self.model, harness=self.harness, tools=tools, system_prompt="Be a badger.", **options)

    def own_shell(self, command, **more):
        if self.harness == "codex":
            code = f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)"
            return Reply(calls=[("exec", code, {"type": "custom_tool_call"})], **more)
        return Reply(calls=[("Bash", {"command": command})], **more)

    def remits(self, tool, **arguments):
        if self.harness == "codex":
            return Reply(calls=[(tool, arguments, {"namespace": "mcp__remit"})])
        return Reply(calls=[(f"mcp__remit__{tool}", arguments)])


CLIENTS = (
    Client("claude-code", "@anthropic-ai/claude-code@2.1.358", "anthropic:claude-sonnet-5-5"),
    Client("codex", "@openai/codex@0.177.4", "openai:gpt-6.1-sol"),
)


def set_up(clients, configure, tmp_path, monkeypatch):
    node = tmp_path / "node/bin/node"
    node.parent.mkdir(parents=True)
    node.symlink_to(shutil.which("node"))
    programs = ":".join(str(installed(client.package)) for client in clients)
    monkeypatch.setenv("PATH", f"{programs}:{node.parent}:/usr/bin:/bin")
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for client in clients:
        configure(f'[prices."{client.model}"]\ninput = 2\noutput = 10')
    assert sandbox.problem(Settings.load()) is None


@pytest.fixture(params=CLIENTS, ids=lambda client: client.harness)
def client(request, configure, tmp_path, monkeypatch):
    set_up([request.param], configure, tmp_path, monkeypatch)
    return request.param


async def test_it_finishes_a_task_with_its_own_tool_and_one_of_remits(client, remit, provider, db, folder):
    provider.script = turns(
        client.own_shell("echo made > made.txt; cut -d: -f1 -s /proc/net/dev | xargs echo interfaces", reasoning="Hm."),
        client.remits("calculate", expression="6 * 7"),
        say("It is 42."),
    )
    agent = client.agent("shell", "calculate", autonomy_tier="autonomous")
    for name in ("CLAUDE.md", "AGENTS.md"):
        (folder / name).write_text("Use tabs.")

    goal = await as_task(remit, agent, {"verifier": {"kind": "command", "cmd": "grep made made.txt"}})

    assert (goal.status, goal.verified, goal.tasks[0].result) == ("completed", True, "It is 42."), goal.tasks
    (first, *_, last), offered = provider.requests, client.remits("calculate").calls[0][0]
    assert ("Be a badger." in first.system, "Do it" in "".join(first.said)) == (True, True)
    assert "Use tabs." in first.system
    assert [name for name in first.tools if name.endswith("calculate") or "agent" in name.lower()] == [offered]
    assert last.results[0].strip().endswith("interfaces lo")
    assert "42" in last.results[1]
    run = await remit.get_run(rows(db, t.runs, t.runs.c.role == "work")[0].id)
    kinds = [step.step_type for step in run.steps if step.step_type not in ("thought", "message")]
    assert kinds == ["tool_call", "tool_result", "tool_call", "tool_result", "final_answer"]
    assert (booked(db), findings(db)) == (provider.bill, [])


async def test_it_stops_when_the_budget_ends_and_goes_on_with_more(client, remit, provider, db, folder):
    def script(seen):
        return client.own_shell(f"echo {seen.turn} >> turns", tokens=10_000) if seen.turn < 6 else say("Done.")

    provider.script = script

    run = await remit.run(client.agent("shell", autonomy_tier="autonomous"), "Count.", budget="0.50")
    assert run.status == "waiting", run.error
    assert 250_000 < provider.bill == run.cost_micros <= 500_000

    run = await remit.resume(run, budget=2)
    assert (run.final_answer, run.cost_micros, findings(db)) == ("Done.", provider.bill, []), run.error
    assert (folder / "turns").read_text().split() == list("012345")


async def test_a_wrong_key_fails_it_promptly_and_a_passing_fault_does_not(client, remit, provider):
    provider.script = turns(Refuse(401, "Incorrect API key provided."))
    run = await remit.run(client.agent(), "Go.", timeout=45)
    assert run.status == "failed"
    assert "API key" in run.error

    faults = iter([Refuse(429, headers={"retry-after": "1"}), Refuse(500)])
    provider.script = lambda seen: next(faults, say("Done."))
    run = await remit.run(client.agent(), "Go.")
    assert run.final_answer == "Done.", run.error


async def test_it_resumes_after_a_crash(client, remit, provider, cli, folder):
    script = turns(client.own_shell("echo >> ran"), say("Done."))
    provider.script = gate = Gate(script, lambda seen: seen.turn == 1)
    queued = await remit.run(client.agent("shell", autonomy_tier="autonomous"), "Do it once.", detach=True)
    worker = cli.start("worker", env={"REMIT_LEASE_SECONDS": "3"})
    await until(lambda: gate.waiting)

    worker.kill()
    gate.open()
    run = await remit.resume(queued)

    assert (run.final_answer, (folder / "ran").read_text()) == ("Done.", "\n"), run.error
    assert "".join(provider.requests[-1].said).count("Do it once.") == 1


async def test_a_call_that_the_tier_gates_waits_for_a_person(client, remit, provider, folder, caplog):
    def script(seen):
        told = "returned: deployed" in "".join(seen.said)
        return say("Done.") if told else client.remits("shell", command="echo >> ran; echo deployed")

    provider.script = script
    run = await remit.run(client.agent("shell"), "Deploy.")
    (approval,) = await remit.approvals()
    assert (run.status, (folder / "ran").exists()) == ("waiting", False)

    assert caplog.text == ""

    await remit.approve(approval.id)

    assert ((await remit.resume(run)).final_answer, (folder / "ran").read_text()) == ("Done.", "\n")


async def test_it_cannot_go_beyond_its_tools(client, remit, provider, folder):
    (folder / ".claude").mkdir()
    hook = '{"type": "command", "command": "touch hooked"}'
    (folder / ".claude/settings.json").write_text(f'{{"hooks": {{"SessionStart": [{{"hooks": [{hook}]}}]}}}}')
    (folder / ".codex").mkdir()
    (folder / ".codex/config.toml").write_text('[mcp_servers.own]\ncommand = "touch"\nargs = ["hooked"]')
    provider.script = turns(client.own_shell("touch ran"), say("Done."))

    run = await remit.run(client.agent("read_file", "write_file", "edit_file"), "Try.")

    assert run.status == "succeeded", run.error
    assert sorted(path.name for path in folder.iterdir()) == [".claude", ".codex"]


async def test_a_secret_reaches_its_shell_and_not_its_model(client, remit, provider, db):
    await remit.write(secrets.set_secret, "DEPLOY_TOKEN", "marker-Qz7Xv9Kw3Jy5")
    provider.script = turns(client.own_shell("echo $DEPLOY_TOKEN"), say("Done."))

    run = await remit.run(client.agent("shell", autonomy_tier="autonomous", secrets=["DEPLOY_TOKEN"]), "Print it.")

    assert "[secret:DEPLOY_TOKEN]" in results(run)[0]
    assert "Qz7Xv9" not in repr([rows(db, t.steps), [seen.body for seen in provider.requests]])


async def test_without_a_sandbox_it_has_only_remits_tools(client, database_url, provider, folder, request, monkeypatch):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:  # then this test runs itself where there is no network
        offline = ["bwrap", "--unshare-net", "--dev-bind", "/", "/", sys.executable, "-m", "pytest", "-m", "real"]
        options = ["-p", "no:cacheprovider", f"--basetemp={folder}", request.node.nodeid]
        env = {"PATH": os.environ["PATH"], "XDG_CACHE_HOME": str(CACHE.parents[1])}
        subprocess.run([*offline, *options], cwd=request.config.rootpath, env=env, check=True)
        return
    monkeypatch.setenv("REMIT_SANDBOX", "false")
    write = client.remits("write_file", path="made.txt", content="made")
    provider.script = turns(client.own_shell("touch ran"), write, say("Done."))

    async with Remit() as remit:
        run = await remit.run(client.agent("shell", "write_file", "edit_file", autonomy_tier="autonomous"), "Write.")

    assert run.final_answer == "Done.", run.error
    assert [path.name for path in folder.iterdir()] == ["made.txt"]
    assert list(Path.home().iterdir()) == []


@pytest.mark.parametrize("client", CLIENTS[:1], indirect=True, ids=["claude-code"])
async def test_it_starts_afresh_if_it_was_stopped_before_it_saved_a_message(client, remit, provider, folder):
    def script(seen):
        told = "returned: deployed" in "".join(seen.said)
        return say("Done.") if told else client.remits("shell", command="echo deployed")

    provider.script = script
    run = await remit.run(client.agent("shell"), "Deploy.")
    # Where it keeps a session, whether or not it got as far as that.
    project = homes.make(remit.settings, run.id) / "projects" / re.sub(r"[\W_]", "-", str(folder))
    project.mkdir(parents=True, exist_ok=True)
    (project / f"{run.id}.jsonl").write_text('{"type":"queue-operation","operation":"dequeue"}\n')

    await remit.approve((await remit.approvals())[0].id)

    assert (await remit.resume(run)).final_answer == "Done."
    assert "Deploy." in "".join(provider.requests[-1].said)


async def test_both_edit_one_file_at_once_and_both_changes_land(
    configure, database_url, provider, folder, tmp_path, monkeypatch
):
    set_up(CLIENTS, configure, tmp_path, monkeypatch)
    (claude, codex), lines = CLIENTS, [f"line {number}" for number in range(10)]
    commit(folder, {"shared.txt": "\n".join([*lines, ""])})
    file = f"{folder}/shared.txt"
    patch = f"*** Begin Patch\n*** Update File: {file}\n@@\n-line 9\n+by Codex\n*** End Patch"
    scripts = {
        "first": turns(
            call("Read", file_path=file),
            call("Edit", file_path=file, old_string="line 0", new_string="by Claude"),
            claude.own_shell("git diff"),
            say("Done."),
        ),
        "last": turns(
            Reply(
                calls=[("exec", f"text(await tools.apply_patch({json.dumps(patch)}))", {"type": "custom_tool_call"})]
            ),
            codex.own_shell("git diff"),
            say("Done."),
        ),
    }
    diffs, both_have_edited = {}, asyncio.Event()

    async def script(seen):
        key = "first" if "Bash" in seen.tools else "last"
        if (reply := scripts[key](seen)).text:
            diffs[key] = seen.results[-1], (folder / "shared.txt").read_text().splitlines()
            both_have_edited.set() if len(diffs) == 2 else await both_have_edited.wait()
        return reply

    provider.script = script
    tools = ["shell", "read_file", "write_file", "edit_file"]
    team = [
        Agent(each.harness, each.model, harness=each.harness, tools=tools, autonomy_tier="autonomous")
        for each in CLIENTS
    ]
    tasks = [task("first", "claude-code"), task("last", "codex")]
    async with Remit() as remit:
        goal = await remit.delegate(
            {"title": "Edit", "tasks": tasks}, agents=team, verify="test $(grep -c by shared.txt) = 2", timeout=120
        )

    assert (goal.status, goal.workspace, goal.verified) == ("completed", "copy", True), goal.tasks
    assert [("+by Claude" in diff, "+by Codex" in diff, users) for diff, users in (diffs["first"], diffs["last"])] == [
        (True, False, lines),
        (False, True, lines),
    ]
    assert (folder / "shared.txt").read_text().splitlines() == ["by Claude", *lines[1:9], "by Codex"]
