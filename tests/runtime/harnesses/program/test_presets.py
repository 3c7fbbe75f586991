"""The presets, on stand-ins that print the events of Claude Code and Codex. test_real_clients.py has the real ones."""

import asyncio

import pytest

from remit import Agent, Remit
from remit.runtime.harnesses.program import supervisor
from remit.services.operations import agents, goals
from remit.store import tables as t
from tests.support.books import rows
from tests.support.harnesses import as_task, fake
from tests.support.processes import Sleeper
from tests.support.provider import say, turns
from tests.support.shell import sqlite_only
from tests.support.waiting import until

pytestmark = sqlite_only
ANSWERS = {
    "claude-code": "emit('result', subtype='success', is_error=False, result=answer)",
    "codex": "emit('item.completed', item={'type': 'agent_message', 'text': answer}); emit('turn.completed')",
}
both = pytest.mark.parametrize("harness", ANSWERS)


def answering(harness, answer, before="", after="", **options):
    return fake(f"{before}\nanswer = {answer}\n{ANSWERS[harness]}\n{after}", harness, **options)


@both
async def test_a_result_is_kept_when_the_program_does_not_exit(remit, harness, monkeypatch):
    monkeypatch.setattr(supervisor, "EXIT_GRACE_SECONDS", 0.1)
    sleeper = Sleeper()

    run = await remit.run(answering(harness, "'Done.'", after=f"os.system('{sleeper}')"), "Go.")

    assert (run.status, run.final_answer) == ("succeeded", "Done.")
    await until(lambda: sleeper.count() == 0)


async def test_a_worker_without_the_key_leaves_the_run_waiting(remit, db, cli):
    run = await remit.run(answering("codex", "'Done.'"), "Go.", detach=True)

    cli("worker", "--until-idle", env={"OPENAI_API_KEY": ""})

    assert rows(db, t.runs)[0].status == "waiting"
    assert (await remit.resume(run)).final_answer == "Done."


@both
async def test_a_result_is_read_after_a_huge_line_and_noise(remit, harness):
    noise = """
emit("user", text="x" * 20_000_000)
print("Warning: not JSON", "[1]", '{"type": "item.completed"}', sep="\\n")
sys.stderr.write("e" * 20_000_000)"""

    assert (await remit.run(answering(harness, "'Done.'", before=noise), "Go.")).final_answer == "Done."


@pytest.mark.parametrize(
    ("harness", "code", "cause"),
    [
        ("claude-code", "emit('result', subtype='success', is_error=True, result='Overloaded')", "failed: Overloaded"),
        ("claude-code", "emit('result', subtype='success', is_error=False, result='')", "without a result"),
        ("claude-code", "emit('assistant', message='All done.')", "without a result"),
        ("claude-code", "emit('system', subtype='init', mcp_servers=[])", "couldn't use Remit's tools"),
        ("codex", "emit('turn.failed', error={'message': 'Overloaded'})", "failed: Overloaded"),
        ("codex", "emit('error', message='Overloaded')", "failed: Overloaded"),
        ("codex", "emit('item.completed', item={'type': 'agent_message', 'text': 'Starting.'})", "without a result"),
        ("codex", "pass", "without a result"),
    ],
)
async def test_exit_zero_is_not_success(remit, db, harness, code, cause):
    (task,) = (await as_task(remit, fake(code, harness), {"max_attempts": 1})).tasks

    assert task.status == "failed"
    assert cause in task.failure_reason
    assert rows(db, t.reputation_evidence) == []


async def test_codex_fails_if_it_cancels_its_own_call_to_a_remit_tool(remit):
    error = {"message": "user cancelled MCP tool call"}
    item = {"type": "mcp_tool_call", "server": "remit", "tool": "fail_task", "status": "failed", "error": error}

    run = await remit.run(answering("codex", "'Done.'", before=f"emit('item.completed', item={item})"), "Go.")

    assert run.status == "failed"
    assert "default_tools_approval_mode" in run.error


async def test_codex_may_recover_from_an_error(remit):
    run = await remit.run(answering("codex", "'Done.'", before="emit('error', message='Reconnecting')"), "Go.")

    assert run.final_answer == "Done."


@both
async def test_a_model_of_another_api_is_refused_before_anything_starts(remit, harness):
    (task,) = (await as_task(remit, Agent("coder", "openai-chat:scripted", harness=harness))).tasks

    assert (task.status, task.attempts) == ("failed", 1)
    assert "Give the agent model: " in task.failure_reason


@pytest.mark.parametrize(
    ("tier", "own", "served"),
    [
        ("supervised", "Read", "write_file shell"),
        ("assisted", "Read,Write", "shell"),
        ("autonomous", "Bash,Read,Write", ""),
    ],
)
async def test_it_has_its_own_tools_only_where_the_tier_would_not_ask(remit, tier, own, served):
    report = """[
    sys.argv[sys.argv.index("--tools") + 1],
    " ".join(tool["name"] for tool in mcp("tools/list")["tools"][:-1]),
    str(os.access(".", os.W_OK)),
]"""
    tools = ["read_file", "write_file", "shell"]

    run = await remit.run(answering("claude-code", f"'|'.join({report})", tools=tools, autonomy_tier=tier), "Go.")

    assert run.final_answer == f"{own}|{served}|{tier != 'supervised'}"


@both
async def test_a_call_that_needs_approval_waits_without_a_process_and_runs_once(remit, folder, harness, caplog):
    ask = "if 'returned' not in (told := sys.stdin.read()): use('shell', command='echo >> ran; echo deployed')"
    run = await remit.run(answering(harness, "told", before=ask, tools=["shell"]), "Go.")
    (approval,) = await remit.approvals()
    assert (run.status, (folder / "ran").exists(), caplog.text) == ("waiting", False, "")

    await remit.approve(approval.id)

    assert "Your call to shell returned: deployed" in (await remit.resume(run)).final_answer
    assert (folder / "ran").read_text() == "\n"


async def test_only_so_many_run_at_once(database_url, provider, monkeypatch):
    monkeypatch.setenv("REMIT_PRESET_CONCURRENCY", "1")
    alone = "os.mkdir('busy'); time.sleep(0.2); os.rmdir('busy')"
    agent = answering("claude-code", "'Done.'", before=alone, tools=["write_file"])

    async with Remit() as remit:
        runs = await asyncio.gather(*(remit.run(agent, "Go.") for _ in range(3)))

    assert [run.final_answer for run in runs] == ["Done."] * 3


async def test_it_is_started_again_when_its_grant_narrows(remit, folder):
    code = """
own = sys.argv[sys.argv.index("--tools") + 1]
while "Write" in own: open("begun", "w"); mcp("tools/call", name="calculate", arguments={"expression": "1"})"""
    agent = answering("claude-code", "own", before=code, tools=["read_file", "write_file", "calculate"])
    working = asyncio.create_task(remit.run(agent, "Go."))
    await until((folder / "begun").exists)

    await remit.write(agents.edit, agent.name, {"tools": ["read_file", "calculate"]})

    assert (await working).final_answer == "Read"


@pytest.mark.parametrize("answer", ["use('calculate', expression='1')", "sys.stdin.read()"])
async def test_a_message_reaches_it_with_a_tool_result_or_else_after_its_answer(remit, folder, answer):
    wait = "open('begun', 'w'); wait_for_file('go')"
    agent = answering("claude-code", answer, before=wait, tools=["calculate", "write_file"])
    goal = await as_task(remit, agent, detach=True, workspace="in_place")  # the files are this test's signals
    working = asyncio.create_task(remit.resume(goal))
    await until((folder / "begun").exists)

    await remit.write(goals.say, goal.id, "Use metric units.")
    (folder / "go").touch()

    assert "Use metric units." in (await working).tasks[0].result


async def test_one_that_gives_up_at_a_reply_that_the_budget_cut_off_waits_for_money(remit, provider):
    provider.script = turns(say("Done.", tokens=5000))
    asks = "post(environ['OPENAI_BASE_URL'] + '/responses', {'model': 'scripted', 'input': 'Go', 'store': False})"
    agent = answering("codex", "'Done.'", before=f"if {asks}['status'] != 'completed': sys.exit(1)")

    run = await remit.run(agent, "Go.", budget="0.03")

    assert (run.waiting_for, len(provider.requests)) == ("budget", 1)
    assert (await remit.resume(run, budget=1)).final_answer == "Done."
