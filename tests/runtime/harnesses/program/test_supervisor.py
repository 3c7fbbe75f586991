"""The command harness: what a program is given, how it is watched, and what counts as success."""

import asyncio
import json
import tracemalloc

import pytest

from remit import Context, Remit
from remit.services.operations import goals, secrets
from remit.settings import Settings
from remit.store import tables as t
from tests.support.books import booked, findings, rows
from tests.support.harnesses import as_task, fake, program
from tests.support.processes import Sleeper
from tests.support.provider import KEY, say, turns
from tests.support.shell import results, sqlite_only
from tests.support.waiting import until, wait_for

MARKER = "marker-Qz7Xv9Kw3Jy5"
SPENDER = "for turn in range(50): ask(f'Step {turn}', max_tokens=10_000)\nprint('All done.')"


@pytest.fixture(params=["sandboxed", "unsandboxed"])
def both_ways(request, monkeypatch):
    monkeypatch.setenv("REMIT_SANDBOX", str(request.param == "sandboxed"))


def homes():
    return list((Settings.load().workspaces_dir / ".homes").iterdir())


async def test_a_program_reads_its_prompt_calls_a_model_and_prints_its_result(both_ways, remit, provider, db):
    provider.script = turns(say("Paris"))

    run = await remit.run(fake("print('It is', ask(sys.stdin.read()))"), "The capital of France?")

    assert (run.status, run.final_answer) == ("succeeded", "It is Paris"), run.error
    assert provider.requests[0].prompt == "The capital of France?"
    assert run.cost_micros == provider.bill > 0
    assert (run.steps[-1].content, homes(), findings(db)) == ("It is Paris", [], [])


@sqlite_only
async def test_it_gets_an_allowlist_its_secrets_and_a_token(both_ways, remit, folder, monkeypatch):
    monkeypatch.setenv("DEPLOY_PASSWORD", "private-words")
    await remit.write(secrets.set_secret, "GRANTED", MARKER)
    await remit.write(secrets.set_secret, "OTHER", "another-value")
    code = """
seen = {"env": dict(environ), "argv": sys.orig_argv, "system": open(environ["REMIT_SYSTEM_PROMPT_FILE"]).read()}
json.dump(seen, open("seen.json", "w"))
print(seen)"""

    goal = await as_task(remit, fake(code, secrets=["GRANTED"], system_prompt="Be brief."))

    text = (folder / "seen.json").read_text()
    env, argv, system = json.loads(text).values()
    token = env["REMIT_RUN_TOKEN"]
    assert (env["GRANTED"], env["OPENAI_API_KEY"], env["ANTHROPIC_API_KEY"]) == (MARKER, token, token)
    assert (env["REMIT_GOAL_ID"], env["REMIT_TASK_ID"]) == (str(goal.id), str(goal.tasks[0].id))
    assert env["TRACEPARENT"].startswith(f"00-{env['REMIT_RUN_ID'].replace('-', '')}-")
    assert "Be brief." in system
    assert not [word for word in ("private-words", "another-value", KEY, "REMIT_HOME", "DATABASE") if word in text]
    assert not [word for word in (MARKER, token) if word in str(argv) or word in goal.tasks[0].result]
    assert "[secret:GRANTED]" in goal.tasks[0].result


@sqlite_only
async def test_a_secret_reaches_neither_the_model_nor_an_error(remit, provider, db):
    await remit.write(secrets.set_secret, "TOKEN", MARKER)
    code = "ask(environ['TOKEN']); sys.exit(environ['TOKEN'] + ' ' + environ['REMIT_RUN_TOKEN'])"

    run = await remit.run(fake(code, secrets=["TOKEN"]), "Go.")

    assert provider.requests[0].prompt == "[secret:TOKEN]"
    assert "[secret:TOKEN] [secret:RUN_TOKEN]" in run.error
    assert MARKER not in repr(rows(db, t.steps))


@sqlite_only
async def test_in_the_sandbox_it_reaches_only_the_gateway(remit, provider, home):
    code = f"""
import socket
refused = socket.socket().connect_ex(("127.0.0.1", {provider.url.rpartition(":")[2]}))
print(os.path.exists({str(home)!r}), not refused)"""

    assert (await remit.run(fake(code), "Go.")).final_answer == "False False"
    assert (await remit.run(fake(code, tools=["network"]), "Go.")).final_answer == "False True"


@sqlite_only
async def test_a_program_that_waits_for_the_end_of_a_large_input_gets_it(remit):
    run = await remit.run(program("wc", "-c"), "x" * 1_000_000)

    assert run.final_answer == "1000000"


@sqlite_only
async def test_a_program_need_not_read_its_input(remit):
    assert (await remit.run(program("echo", "done"), "x" * 1_000_000)).final_answer == "done"


@sqlite_only
async def test_floods_on_both_pipes_drain_in_bounded_memory(remit):
    flood = "head -c 60000000 /dev/zero | tr '\\0' x"
    await remit.run(program("echo", "imported"), "Go.")
    tracemalloc.start()
    try:
        run = await remit.run(program("sh", "-c", f"{flood} >&2; {flood}; echo; echo the result"), "Go.")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert run.final_answer.endswith("\nthe result")
    assert "bytes left out" in run.final_answer
    assert peak < 30_000_000


@sqlite_only
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("true", "ended without a result"),
        ("echo; echo the disk is full >&2", "ended without a result. Its last output: the disk is full"),
        ("echo half a result; exit 3", "exited with code 3. Its last output: half a result"),
        ("echo half a result; kill -KILL $$", "was killed"),
    ],
)
async def test_success_needs_a_result_and_failure_costs_no_reputation(both_ways, remit, db, script, cause):
    goal = await as_task(remit, program("sh", "-c", script), {"max_attempts": 1})

    assert goal.tasks[0].status == "failed"
    assert cause in goal.tasks[0].failure_reason
    assert rows(db, t.reputation_evidence) == []


@sqlite_only
async def test_a_program_that_is_not_there_is_reported_and_not_tried_again(both_ways, remit):
    (task,) = (await as_task(remit, program("no-such-program"))).tasks

    assert (task.status, task.attempts) == ("failed", 1)
    assert "no-such-program could not be started" in task.failure_reason


@sqlite_only
@pytest.mark.parametrize(
    ("limit", "script"), [("idle", "echo begun; {sleeper}"), ("total", "{sleeper} & while sleep 0.05; do echo; done")]
)
async def test_a_program_past_a_time_limit_is_ended(both_ways, database_url, provider, monkeypatch, limit, script):
    monkeypatch.setenv(f"REMIT_HARNESS_{limit.upper()}_SECONDS", "0.5")
    sleeper = Sleeper()

    async with Remit() as remit:
        run = await remit.run(program("sh", "-c", script.format(sleeper=sleeper)), "Go.")

    assert run.status == "failed"
    assert f"harness_{limit}_seconds" in run.error
    await until(lambda: sleeper.count() == 0)


@sqlite_only
async def test_waiting_for_a_model_is_not_silence(database_url, provider, monkeypatch):
    monkeypatch.setenv("REMIT_HARNESS_IDLE_SECONDS", "3")
    provider.script = lambda seen: asyncio.sleep(3.5, say("At last."))

    async with Remit() as remit:
        assert (await remit.run(fake("print(ask('Think.'))"), "Go.")).final_answer == "At last."


@sqlite_only
async def test_it_ends_with_its_main_process(both_ways, remit):
    sleeper = Sleeper()

    run = await remit.run(program("sh", "-c", f"{sleeper} & echo done"), "Go.")

    assert run.final_answer == "done"
    await until(lambda: sleeper.count() == 0)


@sqlite_only
async def test_a_cancel_ends_all_of_its_processes(both_ways, remit):
    sleeper = Sleeper()
    queued = await remit.run(program("sh", "-c", f"trap '' TERM; {sleeper} & {sleeper}"), "Go.", detach=True)
    working = asyncio.create_task(remit.resume(queued))
    await until(lambda: sleeper.count() == 2)

    await remit.cancel(queued)

    assert (await working).status == "cancelled"
    await until(lambda: sleeper.count() == 0 and not homes())


@sqlite_only
async def test_it_dies_with_its_worker_and_never_runs_twice(both_ways, remit, cli, folder):
    sleeper = Sleeper()
    queued = await remit.run(program("sh", "-c", f"echo >> starts; {sleeper} & {sleeper}"), "Go.", detach=True)
    worker = cli.start("worker", env={"REMIT_LEASE_SECONDS": "2"})
    wait_for(lambda: sleeper.count() == 2)

    worker.kill()

    wait_for(lambda: sleeper.count() == 0)
    run = await remit.resume(queued)
    assert (run.status, (folder / "starts").read_text()) == ("failed", "\n")
    assert "outcome unknown" in run.error


@sqlite_only
async def test_a_worker_that_stops_does_not_hand_it_on_to_be_run_again(remit, folder, monkeypatch):
    monkeypatch.setattr("remit.runtime.worker.worker.GRACE_SECONDS", 0)
    sleeper = Sleeper()
    queued = await remit.run(program("sh", "-c", f"echo >> starts; {sleeper}"), "Go.", detach=True)
    async with Remit() as stopping:
        working = asyncio.create_task(stopping.resume(queued))
        await until(sleeper.count)
        working.cancel()

    run = await remit.resume(queued)

    assert (run.status, (folder / "starts").read_text(), sleeper.count()) == ("failed", "\n", 0)
    assert "outcome unknown" in run.error


async def test_a_program_stops_within_its_budget(remit, provider, db):
    provider.script = turns(say("More.", tokens=10_000))
    careless = f"try: exec({SPENDER!r})\nexcept OSError: print('All done.')"

    run = await remit.run(fake(careless), "Go.", budget="0.50")

    assert 400_000 <= provider.bill == run.cost_micros <= 500_000
    assert (run.status, run.final_answer) == ("failed", None)
    assert "$0.50" in run.error
    assert findings(db) == []


async def test_a_task_waits_for_more_money_and_then_has_another_attempt(remit, provider, db):
    provider.script = turns(say("More.", tokens=10_000))

    goal = await as_task(remit, fake(SPENDER), budget="0.50")
    assert (goal.status, booked(db)) == ("paused", provider.bill)
    assert 400_000 <= provider.bill <= 500_000

    provider.script = turns(say("Little."))
    goal = await remit.resume(goal, budget=1)
    assert (goal.status, goal.tasks[0].attempts, findings(db)) == ("completed", 2, [])


@sqlite_only
async def test_max_steps_counts_its_model_calls(remit, provider):
    run = await remit.run(fake(SPENDER), "Go.", max_steps=3)

    assert (run.status, len(provider.requests)) == ("failed", 3)
    assert "max_steps (3)" in run.error


@sqlite_only
async def test_a_pause_stops_it_at_its_next_call(remit, provider, folder):
    agent = fake("ask('One'); wait_for_file('go'); print(ask('Two'))")
    goal = await as_task(remit, agent, detach=True, workspace="in_place")  # the file is this test's signal
    working = asyncio.create_task(remit.resume(goal))
    await until(lambda: provider.requests)

    await remit.write(goals.pause, goal.id)
    (folder / "go").touch()

    assert ((await working).status, len(provider.requests)) == ("paused", 1)


async def test_it_uses_the_agents_tools_over_mcp(remit, db):
    code = """
print([tool["name"] for tool in mcp("tools/list")["tools"]])
ask("Before"); print(use("calculate", expression="6 * 7")); ask("After")
print(use("shell", command="touch ran"))
try: mcp("tools/list", token="another")
except OSError as error: print(error.code)"""

    run = await remit.run(fake(code, tools=["calculate", "shell"]), "Go.")

    tools, product, refusal, status = run.final_answer.splitlines()
    assert (tools, product, status) == ("['calculate', 'read_output']", "42", "401")
    assert "no tool named shell" in refusal  # it would have to wait for a person, which a plain program can't
    assert (results(run), findings(db)) == ([product, refusal], [])


@sqlite_only
async def test_programs_that_run_at_once_are_each_served_their_own_python_tools(remit):
    def run(name):
        def whose(context: Context):
            return f"{name} {context.data['n']}"

        return remit.run(fake("print(use('whose'))", tools=[whose]), "Go.", context={"n": len(name)})

    assert [each.final_answer for each in await asyncio.gather(run("ann"), run("bruno"))] == ["ann 3", "bruno 5"]


@sqlite_only
async def test_a_program_makes_no_more_calls_once_its_caller_is_cancelled(remit, provider, db, folder):
    awaiting = asyncio.create_task(remit.run(fake("ask('One'); wait_for_file('go'); ask('Two')"), "Go."))
    await until(lambda: provider.requests)

    awaiting.cancel()
    await asyncio.wait([awaiting])
    (folder / "go").touch()

    await until(lambda: rows(db, t.runs)[0].status != "running")
    assert len(provider.requests) == 1


@sqlite_only
async def test_calls_to_tools_and_models_can_overlap(remit, db):
    code = """
from concurrent.futures import ThreadPoolExecutor
def work(n): return ask(f"Number {n}") and use("calculate", expression=f"{n} * 2")
print(*ThreadPoolExecutor(8).map(work, range(24)))"""

    run = await remit.run(fake(code, tools=["calculate"]), "Go.")

    assert run.final_answer.split() == [str(n * 2) for n in range(24)]
    assert (len(results(run)), findings(db)) == (24, [])


@sqlite_only
async def test_a_tool_that_is_still_running_ends_with_the_program(remit, caplog):
    sleeper = Sleeper()
    code = f"""
import threading
threading.Thread(target=use, args=["shell"], kwargs={{"command": "touch begun; {sleeper}"}}, daemon=True).start()
wait_for_file("begun"); print("Done.")"""

    run = await remit.run(fake(code, tools=["shell"], autonomy_tier="autonomous"), "Go.")

    assert (run.final_answer, caplog.text) == ("Done.", "")
    await until(lambda: sleeper.count() == 0)


@sqlite_only
async def test_it_can_give_its_task_up(remit):
    (task,) = (await as_task(remit, fake("use('fail_task', reason='No such file.'); print('Done.')"))).tasks

    assert (task.status, task.result) == ("failed", None)
    assert "No such file." in task.failure_reason


@sqlite_only
@pytest.mark.parametrize("approved", [True, False])
async def test_a_supervised_program_starts_only_when_approved(remit, folder, approved):
    run = await remit.run(program("sh", "-c", "touch ran; echo done", autonomy_tier="supervised"), "Go.")
    (approval,) = await remit.approvals()
    assert (run.status, (folder / "ran").exists()) == ("waiting", False)

    await (remit.approve if approved else remit.reject)(approval.id)

    assert (await remit.resume(run)).status == ("succeeded" if approved else "failed")
    assert (folder / "ran").exists() == approved


@sqlite_only
async def test_only_an_admins_program_gets_the_network_or_runs_unsandboxed(remit, provider, db, cli, monkeypatch):
    connect = f"(exec 3<>/dev/tcp/{provider.url.removeprefix('http://').replace(':', '/')}) 2>&1 || true"
    agent = program("bash", "-c", connect, tools=["network"])
    first, second = [await remit.run(agent, "Go.", detach=True) for _ in range(2)]
    db.write(lambda tx: tx.execute(t.users.update().values(is_admin=False)))

    assert "refused" in (await remit.resume(first)).final_answer
    monkeypatch.setenv("REMIT_SANDBOX", "false")
    cli("worker", "--until-idle")
    assert (await remit.get_run(second.id)).error.startswith("Only an admin's")
