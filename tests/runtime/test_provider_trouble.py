"""Work waits for a provider in trouble, or goes to a fallback model."""

import asyncio
import time

import pytest

from remit import Agent, Remit
from remit.domain.errors import Forbidden, Invalid, NotFound
from remit.services.core.actors import Actor
from remit.services.execution.provider_waits import MAX_FAILURES, MAX_FAILURES_ALONE, MAX_LIMITED_ALONE, backoff
from remit.services.operations import agents, providers
from remit.store import tables as t
from tests.support import teams
from tests.support.books import Gate, booked, echo, events, findings, rows, spend, spender
from tests.support.harnesses import as_task, fake
from tests.support.provider import (
    INPUT_RATE,
    MODEL,
    MODELS,
    OUTPUT_RATE,
    NoCredit,
    Page,
    Refuse,
    Reset,
    call,
    say,
    turns,
)
from tests.support.shell import sqlite_only
from tests.support.waiting import until, wait_for

SECOND = "anthropic:scripted"
DOWN = Refuse(503, "Down for repairs.")
AN_HOUR = Refuse(429, "Slow down.", {"Retry-After": "3600"})


@pytest.fixture(autouse=True)
def balanced_books(db):
    yield
    assert findings(db) == []


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("REMIT_OUTAGE_PATIENCE_SECONDS", "0")
    monkeypatch.setenv("REMIT_RETRY_BASE_SECONDS", "100")


def waiting(db):
    return rows(db, t.runs, t.runs.c.waiting_for == "provider")


def tasks(count, **more):
    return {"title": "Many", "tasks": [teams.task(f"t{n}", "spender") for n in range(count)], **more}


def on_first(fault):
    return lambda seen: None if "anthropic-version" in seen.headers else fault


@pytest.mark.parametrize(("model", "fault"), list(zip(MODELS, [DOWN, Reset(), Page()], strict=True)))
async def test_a_goal_waits_out_an_outage_and_loses_nothing(remit, provider, db, model, fault):
    provider.script = gate = Gate(spend(3), lambda seen: seen.turn == 1)
    working = asyncio.create_task(remit.delegate(tasks(20, model=model), agents=[spender]))
    await until(lambda: gate.waiting == 20)
    provider.trouble = lambda seen: fault
    gate.open()

    await until(lambda: len(waiting(db)) == 20)
    assert all(f"{model}, which is not answering" in run.reason and "UTC" in run.reason for run in waiting(db))
    assert len(provider.requests) <= 60
    provider.trouble = lambda seen: None
    goal = await working

    assert goal.status == "completed"
    assert {(task.attempts, task.failure_reason) for task in goal.tasks} == {(1, None)}
    assert len(events(db, "provider.waiting")) == 1
    assert max(seen.input_tokens + seen.max_output for seen in provider.probes) < 100
    assert booked(db) - provider.bill == goal.estimated_micros <= (100_000 if isinstance(fault, Reset) else 0)
    assert await remit.list_providers() == []


@sqlite_only
async def test_one_probe_is_in_flight_at_a_time(remit, provider, db):
    provider.script, in_flight = spend(1), []

    async def slowly_down(seen):
        in_flight.append(seen)
        together = sum(each in provider.probes for each in in_flight)
        await asyncio.sleep(0.05)
        in_flight.remove(seen)
        return DOWN if together <= 1 else Refuse(400, "Two probes at once.")

    provider.trouble = lambda seen: slowly_down(seen) if len(provider.probes) < 5 else None
    results = await asyncio.gather(*(remit.run(spender, f"Go {n}") for n in range(10)))

    assert {run.status for run in results} == {"succeeded"}
    assert not [step for run in results for step in run.steps if "Two probes" in (step.content or "")]
    assert len(provider.probes) == 5


async def test_an_empty_account_keeps_the_tasks_and_one_resume_goes_on(impatient, remit, provider, db):
    provider.trouble = lambda seen: NoCredit()
    goal = await remit.delegate(tasks(12, max_parallel=4), agents=[spender])

    assert (goal.status, goal.counts.failed, goal.spent_micros) == ("active", 0, 0)
    assert len(provider.requests) <= 4 and len(events(db, "provider.blocked")) == 1
    (route,) = await remit.list_providers()
    assert (route.status, route.waiting_runs) == ("no_credit", 4)

    provider.trouble = lambda seen: None
    assert (await remit.resume(goal)).status == "completed"


async def test_a_rate_limit_holds_only_its_key_and_model_until_it_is_reset(impatient, remit, provider, configure):
    provider.trouble = lambda seen: AN_HOUR if len(provider.requests) == 1 else None
    first, second = await remit.run(spender, "One"), await remit.run(spender, "Two")

    assert [run.waiting_for for run in (first, second)] == ["provider"] * 2
    assert (await remit.resume(first)).waiting_for == "provider"
    assert (len(provider.requests), len(provider.probes)) == (1, 0)
    (route,) = await remit.list_providers()
    assert route.retry_at.timestamp() > time.time() + 3500 and "is rate-limited" in first.reason
    other = await remit.run(spender, "Three", model="openai-chat:other", budget_tokens=10**6)
    assert other.status == "succeeded"

    assert await remit.reset_provider("anthropic") == []
    with pytest.raises(NotFound):
        await remit.reset_provider("opnai")
    assert [each.id for each in await remit.reset_provider("openai")] == [route.id]
    assert [(await remit.resume(run)).status for run in (first, second)] == ["succeeded"] * 2


@sqlite_only
async def test_another_key_is_another_route(impatient, remit, provider, monkeypatch):
    provider.trouble = lambda seen: AN_HOUR
    await remit.run(spender, "One")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-another-dummy-key")

    assert "answered 401" in (await remit.run(spender, "Two")).error


@sqlite_only
async def test_only_an_admin_resets_a_provider_or_reads_what_it_told_others(impatient, remit, provider, db):
    provider.trouble = lambda seen: DOWN
    await remit.run(spender, "One")
    member = Actor("00000000-0000-7000-8000-000000000000")

    (route,) = db.read(providers.page, member).items
    assert (route.error, route.endpoint, route.waiting_runs) == (None, None, 0)
    with pytest.raises(Forbidden):
        db.write(providers.reset, member, "openai")


@sqlite_only
async def test_a_key_that_is_refused_later_is_waited_for_but_stops_new_work(impatient, remit, provider):
    provider.script = turns(call("echo", text="a"), Refuse(401, "Revoked."))
    begun = await remit.run(spender, "One")
    provider.script = turns(Refuse(401, "Revoked."))
    new = await remit.run(spender, "Two")

    assert (begun.waiting_for, new.status) == ("provider", "failed")
    provider.script = spend(1)
    assert (await remit.resume(begun)).status == "succeeded"


@sqlite_only
async def test_a_plan_whose_first_call_is_refused_stops_at_once_and_keeps_its_tasks(remit, provider):
    provider.script = turns(Refuse(404, "No such model."))
    goal = await remit.delegate(tasks(30, max_parallel=3), agents=[spender])

    assert (goal.status, goal.counts.failed) == ("stuck", 0) and "No such model." in goal.reason
    assert len(provider.requests) <= 3
    provider.script = spend(1)
    assert (await remit.resume(goal)).status == "completed"


@sqlite_only
@pytest.mark.parametrize("bad", [1, 3])
async def test_a_request_that_keeps_failing_while_others_pass_ends_with_its_cause(remit, provider, monkeypatch, bad):
    monkeypatch.setattr(remit.settings, "retry_base_seconds", 0.001)
    provider.script = lambda seen: Refuse(500, "Choked.") if seen.prompt.startswith("Bad") else spend(2)(seen)
    good, *failed = await asyncio.gather(*(remit.run(spender, each) for each in ["Good", *["Bad"] * bad]))

    assert good.status == "succeeded"
    assert all(run.status == "failed" and "Choked." in run.error and run.estimated_micros == 0 for run in failed)
    sent = sum(seen.prompt == "Bad" for seen in provider.requests)
    assert sent == MAX_FAILURES_ALONE if bad == 1 else sent <= 2 * bad * MAX_FAILURES


@sqlite_only
async def test_a_paused_goal_stops_waiting_for_its_provider(impatient, remit, provider, db):
    provider.trouble = lambda seen: AN_HOUR
    await remit.pause(await remit.delegate(tasks(2), agents=[spender]))

    assert {run.waiting_for for run in rows(db, t.runs)} == {"resume"}


@sqlite_only
async def test_a_probe_is_no_part_of_the_conversation(remit, provider):
    faults = [DOWN]
    provider.script = lambda seen: faults.pop() if seen.turn == 1 and faults else spend(2)(seen)
    run = await remit.run(spender, "Go")

    assert (run.model_calls, run.cost_micros, len(provider.probes)) == (3, provider.bill, 1)
    assert "answers again" not in str(provider.requests[-1].body)


@sqlite_only
def test_the_command_returns_after_its_patience_and_says_what_it_waits_for(provider, cli, db):
    provider.trouble = lambda seen: AN_HOUR
    done = cli("run", "Go", code=3, env={"REMIT_OUTAGE_PATIENCE_SECONDS": "0.5"})

    assert "is rate-limited" in done.stderr and "remit runs resume" in done.stderr
    assert "1 run waits" in cli("doctor").stdout and "Slow down." in cli("providers", "list").stdout

    process = cli.start("runs", "resume", "last")
    wait_for(lambda: "is rate-limited" in process.log.read_text())
    provider.trouble = lambda seen: None
    cli("providers", "reset", MODEL)
    assert process.wait(60) == 0


async def test_work_goes_to_a_fallback_at_its_price_and_comes_back(database_url, provider, db, home):
    rates = f'input = {INPUT_RATE * 3}\noutput = {OUTPUT_RATE * 3}\n[prices."{MODEL}"]\n'
    config = f'[prices."{SECOND}"]\n{rates}input = {INPUT_RATE}\noutput = {OUTPUT_RATE}\n'
    (home / "config.toml").write_text(config)

    def script(seen):
        is_first = "anthropic-version" not in seen.headers
        if seen.turn == 0:
            provider.trouble = on_first(DOWN)
        elif seen.turn == 3:
            provider.trouble = lambda seen: None
        return say("Done.") if is_first and seen.turn else call("echo", text=str(seen.turn))

    provider.script = script
    async with Remit() as remit:
        run = await remit.run(Agent("a", tools=[echo], fallback_models=[SECOND], max_steps=5000), "Go", budget=500)

    replies = [step for step in rows(db, t.steps) if step.turn and step.model]
    assert run.status == "succeeded"
    assert [step.model for step in replies] == [MODEL, *[SECOND] * (len(replies) - 2), MODEL] and len(replies) > 4
    spent = sum(seen.cost for seen in provider.requests if "anthropic-version" in seen.headers)
    assert run.cost_micros == provider.bill + 2 * spent


@sqlite_only
async def test_a_goal_s_fallback_serves_its_coordinator_its_team_and_its_reviewer(impatient, remit, provider):
    provider.trouble = on_first(DOWN)
    provider.script = teams.crew(coordinator=[teams.propose(teams.task("a")), say("Done.")], review=teams.verdict(True))
    goal = await remit.delegate("Do it", criteria="It is done", fallback_models=[SECOND], auto_approve=True)

    assert (goal.status, goal.verified) == ("completed", True)
    assert sum("anthropic-version" not in seen.headers for seen in provider.requests) == 1


@sqlite_only
async def test_a_run_waits_for_whichever_of_its_models_is_back_first(remit, provider, db):
    provider.trouble = lambda seen: on_first(AN_HOUR)(seen) or DOWN
    working = asyncio.create_task(remit.run(spender, "Go", fallback_models=[SECOND]))
    (run,) = await until(lambda: waiting(db))
    provider.trouble = on_first(AN_HOUR)

    assert MODEL in run.reason and SECOND in run.reason
    assert (await working).steps[-1].model == SECOND


@sqlite_only
async def test_a_fallback_that_was_taken_away_is_not_used(impatient, remit, provider):
    provider.trouble = on_first(AN_HOUR)
    queued = await remit.run(Agent("a", fallback_models=[SECOND]), "Go", detach=True)
    await remit.write(agents.edit, "a", {"fallback_models": []})

    assert (await remit.resume(queued)).waiting_for == "provider"


@sqlite_only
async def test_a_plan_cannot_give_itself_a_fallback(remit, provider):
    greedy = teams.propose(teams.task("a"), agents=[teams.agent("ann", fallback_models=[SECOND])])
    provider.script = teams.crew(coordinator=[greedy, say("No.")])
    await remit.delegate("Do it", auto_approve=True)

    assert f"models {SECOND} not granted" in provider.requests[-1].results[0]


@sqlite_only
@pytest.mark.parametrize(
    ("name", "problem"),
    [("openai:unheard-of", "no known price"), ("opnai:x", "Unknown model"), ("google:gemini-2.5-pro", "needs a key")],
)
async def test_a_fallback_that_could_not_work_is_refused_at_the_start(remit, provider, name, problem):
    with pytest.raises(Invalid, match=problem):
        await remit.run(spender, "Go", fallback_models=[name], budget=1)
    with pytest.raises(Invalid, match=problem):
        await remit.delegate("Go", fallback_models=[name], budget=1)
    assert provider.requests == []


@sqlite_only
async def test_a_program_s_call_stays_open_through_an_outage(remit, provider, db):
    provider.trouble = lambda seen: DOWN
    working = asyncio.create_task(as_task(remit, fake("print(ask('Hi'))")))
    (run,) = await until(lambda: waiting(db))
    provider.trouble = lambda seen: None

    assert run.status == "running" and "is not answering" in run.reason
    (task,) = (await working).tasks
    assert (task.status, task.attempts, len(provider.requests)) == ("done", 1, 2)


@sqlite_only
@pytest.mark.parametrize(("harness", "attempts"), [("command", 2), ("codex", 1)])
async def test_a_program_is_started_again_after_a_long_outage(impatient, remit, provider, db, harness, attempts):
    code = (
        "said = ask('Hi'); emit('item.completed', item={'type': 'agent_message', 'text': said}); emit('turn.completed')"
    )
    provider.trouble = lambda seen: NoCredit()
    goal = await as_task(remit, fake(code, harness), {"max_attempts": 1})

    assert [run.status for run in waiting(db)] == ["waiting"]
    provider.trouble = lambda seen: None
    (task,) = (await remit.resume(goal)).tasks
    assert (task.status, task.attempts) == ("done", attempts)


@sqlite_only
async def test_a_caller_tries_once_more_before_it_runs_out_of_patience(remit, provider, monkeypatch):
    monkeypatch.setattr(remit.settings, "retry_base_seconds", 100)
    monkeypatch.setattr(remit.settings, "outage_patience_seconds", 0.2)
    provider.trouble = lambda seen: DOWN if len(provider.probes) < 2 else None
    run = await remit.run(spender, "Go")

    assert (run.waiting_for, len(provider.probes)) == ("provider", 1)
    assert (await remit.resume(run)).status == "succeeded"


async def test_a_request_that_alone_stays_rate_limited_lets_others_by_and_ends(remit, provider, monkeypatch):
    monkeypatch.setattr(remit.settings, "retry_base_seconds", 0.001)
    provider.script = lambda seen: Refuse(429, "Not you.") if seen.prompt == "Bad" else say("Done.")
    bad = asyncio.create_task(remit.run(spender, "Bad"))
    await until(lambda: len(provider.requests) >= MAX_LIMITED_ALONE)  # with no other call, it is just a limit
    good = await remit.run(spender, "Good")

    assert (good.status, (await bad).status) == ("succeeded", "failed") and "Not you." in (await bad).error


@sqlite_only
async def test_a_lack_of_credit_that_probes_slip_under_is_announced_once(impatient, remit, provider, db):
    provider.script = lambda seen: NoCredit()
    run = await remit.run(spender, "Go")
    for _ in range(2):
        assert (await remit.resume(run)).waiting_for == "provider"

    assert (len(provider.probes), len(events(db, "provider.blocked"))) == (2, 1)


@sqlite_only
async def test_a_run_soon_takes_over_from_a_prober_that_has_gone(impatient, remit, provider, db):
    provider.trouble = lambda seen: DOWN
    await remit.cancel(await remit.run(spender, "One"))
    await remit.run(spender, "Two")

    (route,), (run,) = await remit.list_providers(), waiting(db)
    assert run.wake_at - route.retry_at.timestamp() < 10


def test_probes_back_off_even_from_a_base_of_zero():
    assert backoff(0, 20) >= 30


@sqlite_only
async def test_a_caller_that_finds_work_waiting_is_told_why_once(remit, provider, monkeypatch, caplog):
    monkeypatch.setattr(remit.settings, "outage_patience_seconds", 0.3)
    provider.trouble = lambda seen: Refuse(429, "Slow\x1b[2J down.", {"Retry-After": "3600"})
    found = await remit.evaluate([{"prompt": "Go", "expect_tools": []}], spender, trials=3)

    assert found.waiting_for == "provider"
    (said,) = caplog.messages
    assert "is rate-limited" in said and "UTC" in said and "\x1b" not in said


@sqlite_only
async def test_resuming_an_eval_tries_its_provider_at_once(impatient, remit, provider):
    provider.trouble = lambda seen: NoCredit()
    found = await remit.evaluate([{"prompt": "Go", "expect_tools": []}], spender)
    provider.trouble = lambda seen: None

    assert (await remit.resume_eval(found)).finished_at


@sqlite_only
async def test_a_probe_that_lacks_a_program_s_own_header_still_ends_the_wait(remit, provider):
    faults = [Refuse(400, "This key needs the anthropic-workspace-id header."), DOWN]
    provider.trouble = lambda seen: faults[0] if seen in provider.probes else faults.pop() if faults[1:] else None
    (task,) = (await asyncio.wait_for(as_task(remit, fake("print(ask('Hi'))")), 60)).tasks

    assert (task.status, task.attempts, len(provider.probes)) == ("done", 1, 1)
