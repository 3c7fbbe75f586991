"""The limits on commands. Every program here is bounded by itself, in case a limit fails."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from remit import Agent, Remit
from remit.domain.masking import Masker
from remit.runtime import sandbox
from remit.runtime.sandbox import usage
from remit.runtime.tools import blame
from remit.settings import Settings
from tests.support.files import make
from tests.support.shell import results, shell, sqlite_only

RUNNER = Agent("runner", tools=["shell"], autonomy_tier="autonomous")
SMALL = {"sandbox_memory_mb": 150, "sandbox_processes": 20, "sandbox_tmp_mb": 8}
TAKES = "python3 -c 'import time; a = b\"a\" * ({} << 20); time.sleep({})'"


async def run(folder, script, seconds=20, **settings):
    site = sandbox.Site(Settings.load(**settings), folder, True, Masker())
    return await sandbox.run_shell(site, script, seconds)


def checked_by(count, command, **verifier):
    verifier = {"kind": "command", "cmd": command, **verifier}
    tasks = [{"key": f"t{n}", "title": "Do it", "agent": "runner", "verifier": verifier} for n in range(count)]
    return {"title": "Goal", "tasks": tasks}


@pytest.mark.parametrize(
    ("script", "setting"),
    [
        (TAKES.format(200, 15), "sandbox_memory_mb"),
        (f"for n in 1 2 3; do (setsid {TAKES.format(60, 15)} &); done; sleep 15", "sandbox_memory_mb"),
        (
            "python3 -c 'import mmap, time; m = mmap.mmap(-1, 200 << 20); "
            '[m.write(b"a" * 4096) for _ in range(51200)]; time.sleep(15)\'',
            "sandbox_memory_mb",
        ),
        ("for n in $(seq 30); do sleep 15 & done; wait", "sandbox_processes"),
        (
            "python3 -c 'import threading, time; "
            "[threading.Thread(target=time.sleep, args=[15]).start() for _ in range(330)]'",
            "sandbox_processes",
        ),
        ("for at in $(mktemp -d) ~ /dev/shm; do head -c 3M /dev/zero > $at/a; done; sleep 15", "sandbox_tmp_mb"),
    ],
)
async def test_a_command_is_stopped_at_a_limit(each_sandbox, folder, script, setting):
    done = await run(folder, script, **SMALL)

    assert done.exit_code == sandbox.KILLED and f"Raise the {setting} setting" in done.exceeded


async def test_a_command_that_fills_tmp_without_a_word_is_told_the_setting(folder):
    done = await run(folder, "dd if=/dev/zero of=/tmp/a bs=1M count=2 2>/dev/null", sandbox_tmp_mb=1)

    told = done.exceeded or blame.no_space(Settings.load(), done.output)
    assert done.exit_code and "Raise the sandbox_tmp_mb setting" in told


def test_the_hosts_disk_is_never_counted_while_a_sandbox_is_being_made():
    sizes = []
    for _ in range(200):
        with subprocess.Popen(["bwrap", "--ro-bind", "/", "/", "--tmpfs", "/tmp", "--dev", "/dev", "true"]) as process:
            while process.poll() is None:
                inner = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                sizes.append(usage.in_own_mounts(SimpleNamespace(pid=pid) for pid in inner))

    assert 0 < max(sizes) < 1 << 20


async def test_the_limits_hold_without_a_sandbox(folder):
    assert "sandbox_memory_mb" in (await run(folder, TAKES.format(200, 15), sandbox=False, **SMALL)).exceeded


async def test_memory_that_is_only_reserved_or_shared_is_not_held_against_it(folder):
    program = """
import mmap, os, time
reserved, shared = mmap.mmap(-1, 2 << 30), b"a" * (60 << 20)
os.fork(); os.fork(); time.sleep(0.6)
"""
    make(folder, {"program.py": program})

    done = await run(folder, "python3 program.py", **SMALL)

    assert (done.exit_code, done.exceeded) == (0, None)


@sqlite_only
async def test_an_agent_is_told_the_setting(database_url, provider):
    async with Remit(settings=Settings.load(**SMALL)) as remit:
        told = await shell(remit, provider, TAKES.format(200, 15), "head -c 20M /dev/zero > ~/a && sleep 15")

    assert "sandbox_memory_mb" in told[0] and "sandbox_tmp_mb" in told[1]


@sqlite_only
@pytest.mark.parametrize(
    ("command", "setting"),
    [(TAKES.format(200, 15), "sandbox_memory_mb"), ("head -c 20M /dev/zero > ~/a && sleep 15", "sandbox_tmp_mb")],
)
async def test_a_check_that_hits_a_limit_has_rejected_nothing(database_url, provider, command, setting):
    async with Remit(settings=Settings.load(**SMALL)) as remit:
        goal = await remit.delegate(checked_by(1, command), agents=[RUNNER])
        (asked,) = await remit.approvals()

    assert setting in asked.payload["problem"] and goal.tasks[0].status == "awaiting_verification"


@sqlite_only
async def test_an_evals_verify_that_hits_a_limit_gives_no_verdict(database_url, provider):
    cases = [{"prompt": "Go.", "verify": verify} for verify in ("true", TAKES.format(200, 15))]
    async with Remit(settings=Settings.load(**SMALL)) as remit:
        found = await remit.evaluate(cases)
        reasons = [trial.reason for trial in await remit.eval_trials(found)]

    assert found.pass_rate == 1 and reasons[0] is None and "sandbox_memory_mb" in reasons[1]


async def test_commands_take_turns_and_waiting_costs_them_no_time(folder):
    script = "mkdir turn && sleep 0.7 && rmdir turn"

    done = await asyncio.gather(*(run(folder, script, seconds=3, sandbox_concurrency=1) for _ in range(5)))

    assert [each.exit_code for each in done] == [0] * 5


@sqlite_only
async def test_a_harness_program_can_run_a_command_with_one_slot(database_url, provider, folder):
    program = """
import json, os, urllib.request
call = {"name": "shell", "arguments": {"command": "echo inner"}}
headers = {"Authorization": "Bearer " + os.environ["REMIT_RUN_TOKEN"], "Content-Type": "application/json"}
body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}).encode()
headers["Accept"] = "application/json, text/event-stream"
print(urllib.request.urlopen(urllib.request.Request(os.environ["REMIT_MCP_URL"], body, headers)).read().decode())
"""
    make(folder, {"program.py": program})
    agent = Agent("outer", harness="command", command=[sys.executable, "program.py"], tools=["shell"])

    async with Remit(settings=Settings.load(sandbox_concurrency=1)) as remit:
        runs = await asyncio.gather(*(remit.run(agent, "Go.", workdir=".", auto_approve=True) for _ in range(2)))

    assert [results(each) for each in runs] == [["inner"]] * 2


@sqlite_only
@pytest.mark.parametrize(("limit", "files"), [("256:", 60), ("1024:1024", 600)])
def test_many_checks_with_many_protected_files_fit_in_few_descriptors(
    database_url, provider, cli, folder, limit, files
):
    make(folder, {f"tests/unit/test_{n}.py": "" for n in range(files)})
    goal = checked_by(8, "sleep 0.3", protect=["tests/**/*.py"]) | {"agents": [{"name": "runner"}]}
    (folder.parent / "goal.json").write_text(json.dumps(goal))

    process = cli.start("delegate", "--file", "../goal.json", "--yes", prefix=("prlimit", f"--nofile={limit}"))

    assert process.wait() == 0, process.log.read_text()
