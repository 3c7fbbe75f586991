"""Conversations across runs."""

import asyncio
import re
from datetime import timedelta
from itertools import pairwise

import pytest
import sqlalchemy as sa

from remit import Agent, Remit, RemitError, tool
from remit.domain import clock
from remit.domain.specs import RunSpec
from remit.services.execution import thread_history
from remit.services.operations import pruning, runs
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support import effects
from tests.support.api import get, ok, post
from tests.support.books import Gate, findings, rows
from tests.support.fleet import command
from tests.support.provider import MODEL, MODELS, Refuse, Reply, say
from tests.support.waiting import wait_for

one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@tool(read_only=True)
def look(key: str) -> str:
    """Look a key up."""
    return f"value of {key} " + "x" * 3000 * key.startswith("long")


@tool(requires_approval=True)
def pay() -> str:
    """Pay."""
    return "paid"


CLERK = Agent("clerk", tools=[look, pay])
TALKER = Agent("talker")


def history(seen):
    return seen.body.get("messages") or seen.body["input"]


def obey(seen):
    """Makes the call that a message spells, such as `look key=a`, and then answers it."""
    asked = [text for text in seen.said if not text.startswith("The history was shortened")][-1]
    name, *pairs = asked.split()
    if name in seen.tools and asked in str(history(seen)[-1]):
        return Reply(calls=[(name, dict(pair.split("=") for pair in pairs))], reasoning="Hm.")
    return say(f"Re: {asked[:20]}")


@pytest.fixture(autouse=True)
def obedient(provider):
    provider.script = obey


@one_database
@pytest.mark.parametrize("model", MODELS)
async def test_each_request_extends_the_last_and_each_message_has_its_own_steps_and_bill(remit, provider, model):
    sent = [await remit.run(CLERK, f"look key={key}", thread="t", model=model, max_steps=2) for key in "abc"]

    assert [(run.status, run.thread, run.model_calls) for run in sent] == [("succeeded", "t", 2)] * 3
    assert len({run.step_count for run in sent}) == 1
    assert sum(run.cost_micros for run in sent) == provider.bill
    assert provider.requests[-1].results == ["value of a ", "value of b ", "value of c "]
    for before, after in pairwise(provider.requests):
        assert history(after)[: len(history(before))] == history(before)
    assert provider.requests[-1].signed == 3


@one_database
async def test_another_agent_or_dialect_goes_on_with_the_thread(remit, provider):
    for model in (*MODELS, MODELS[2], MODELS[0]):
        assert (await remit.run(CLERK, "look key=a", thread="t", model=model)).status == "succeeded"
    assert len(provider.requests[-1].results) == 5

    run = await remit.run(TALKER, "Sum up", thread="t", model=MODELS[2])

    last = provider.requests[-1]
    assert (run.status, last.tools, last.results, last.signed) == ("succeeded", [], [], 0)
    assert str(last.body).count("value of a") == 5


@one_database
async def test_call_ids_that_a_provider_repeats_stay_apart(remit, provider):
    provider.script = lambda seen: (
        say("Done.") if len(seen.results) == len(seen.said) else Reply(calls=[("look", {"key": "a"})], call_id="same")
    )

    for _ in range(2):
        assert (await remit.run(CLERK, "Go", thread="t", model=MODELS[2])).status == "succeeded"


async def test_messages_sent_at_once_take_turns_in_order_and_threads_stay_apart(remit, provider):
    names = [(thread, f"{thread}{n}") for n in range(6) for thread in "ab"]

    sent = await asyncio.gather(*(remit.run(TALKER, text, thread=thread) for thread, text in names))

    assert [run.final_answer for run in sent] == [f"Re: {text}" for _, text in names]
    for thread in "ab":
        seen = [each.said for each in provider.requests if each.prompt[0] == thread]
        assert seen == [[f"{thread}{n}" for n in range(count)] for count in range(1, 7)]
    assert len((await remit.list_runs(thread="a")).items) == 6


def test_processes_that_write_at_once_take_turns(fleet, provider, db):
    senders = [fleet.fork(command, "run", f"m{n}", "--thread", "t", "--no-stdin") for n in range(4)]
    for sender in senders:
        sender.join()

    assert [sender.exitcode for sender in senders] == [0] * 4
    order = [run.prompt for run in sorted(rows(db, t.runs), key=lambda run: run.thread_position)]
    assert [[text[:2] for text in seen.said] for seen in provider.requests] == [order[:n] for n in range(1, 5)]


async def test_a_message_waits_behind_an_approval_and_one_that_is_withdrawn_is_never_seen(remit, provider):
    first = await remit.run(CLERK, "pay", thread="t")
    second, third = [await remit.run(CLERK, text, thread="t") for text in ("Never mind", "And then?")]
    assert [run.waiting_for for run in (first, second, third)] == ["approval", "thread", "thread"]

    await remit.cancel(second)
    assert (await remit.resume(third, agents=[CLERK])).waiting_for == "thread"
    await remit.approve((await remit.approvals())[0].id)
    third = await remit.resume(third, agents=[CLERK])

    assert (third.status, (await remit.get_run(first.id)).status) == ("succeeded", "succeeded")
    assert (provider.requests[-1].said, provider.requests[-1].results) == (["pay", "And then?"], ["paid"])


async def test_messages_whose_callers_went_away_give_way_to_the_next(remit, provider, db):
    provider.script = gate = Gate(obey, lambda seen: len(seen.said) == 1)
    abandoned = [asyncio.create_task(remit.run(CLERK, text, thread="t")) for text in ("look key=a", "Hello?")]
    await asyncio.to_thread(wait_for, lambda: gate.waiting and len(rows(db, t.runs)) == 2)
    for task in abandoned:
        task.cancel()
    await asyncio.wait(abandoned)

    later = asyncio.create_task(remit.run(CLERK, "Next", thread="t"))
    await asyncio.to_thread(wait_for, lambda: len(rows(db, t.runs)) == 3)
    gate.open()

    assert ((await later).status, provider.requests[-1].said) == ("succeeded", ["look key=a", "Next"])
    assert [run.status for run in rows(db, t.runs)] == ["cancelled", "cancelled", "succeeded"]
    assert sum(run.cost_micros for run in rows(db, t.runs)) == provider.bill


@one_database
async def test_a_call_that_a_cancelled_message_left_open_is_answered_and_not_made(remit, provider):
    await remit.cancel(await remit.run(CLERK, "pay", thread="t"))

    run = await remit.run(CLERK, "Next", thread="t")

    assert (run.status, provider.requests[-1].results) == ("succeeded", ["The run ended before this call was made."])


@one_database
async def test_a_message_that_the_provider_refuses_does_the_thread_no_harm(remit, provider):
    provider.window = 1000
    await remit.run(TALKER, "I am Bob", thread="t")

    huge = await remit.run(TALKER, "x" * 10_000, thread="t")
    await remit.run(TALKER, "Who am I?", thread="t")

    assert (huge.status, provider.requests[-1].said) == ("failed", ["I am Bob", "Who am I?"])


@one_database
async def test_a_message_that_fails_after_an_effect_stays_in_the_history(remit, provider):
    provider.script = lambda seen: Refuse(400) if seen.results and len(seen.said) == 1 else obey(seen)

    sent = [await remit.run(CLERK, text, thread="t") for text in ("look key=a", "Next")]

    assert ([run.status for run in sent], provider.requests[-1].results) == (["failed", "succeeded"], ["value of a "])


def stored_bytes(db):
    return sum(len(repr(row)) for table in (t.runs, t.steps) for row in rows(db, table))


@pytest.mark.parametrize("model", [MODELS[0], MODELS[2]])
async def test_a_long_thread_fits_the_window_and_neither_stores_nor_reads_more_as_it_grows(
    db, provider, configure, model
):
    configure(f'[models."{model}"]\ncontext_window = 5000\nmax_output_tokens = 200')
    provider.window, sizes = 4800, []
    async with Remit() as remit:
        for n in range(30):
            run = await remit.run(CLERK, f"look key=long{n}", thread="t", model=model)
            assert run.status == "succeeded"
            sizes += [stored_bytes(db)] * (n % 10 == 9)
        [*_, last] = rows(db, t.runs)
        shown = db.read(thread_history.read, last, "").messages
        sent = list(provider.requests)
        first = next(
            step.step_index for step in (await remit.get_run(rows(db, t.runs)[0].id)).steps if step.tool_output
        )
        again = await remit.run(CLERK, f"read_output step={first}", thread="t", model=model)

    assert sizes[2] - sizes[1] < sizes[0] * 1.15
    assert 1 <= len(shown) <= 6
    assert len(sent) == 60 and max(seen.input_tokens for seen in sent) <= 4800
    extended = [history(b)[: len(history(a))] == history(a) for a, b in pairwise(sent)]
    assert extended.count(False) <= 15  # only where it was shortened
    assert next(step.tool_output for step in again.steps if step.tool_output).startswith("value of long0 ")
    assert findings(db) == []


@one_database
async def test_the_step_that_a_cut_result_names_can_be_read_in_that_message_and_in_later_ones(
    database_url, provider, configure
):
    configure(f'[models."{MODEL}"]\ncontext_window = 4000\nmax_output_tokens = 100')
    async with Remit() as remit:
        for text in ("Hello", "look key=long"):
            await remit.run(CLERK, text, thread="t")
        step = re.search(r"read_output\(step=(\d+)", provider.requests[-1].results[0])[1]

        run = await remit.run(CLERK, f"read_output step={step}", thread="t")

    assert run.steps[-2].tool_output.startswith("value of long ")
    assert f"read_output(step={step}, offset=2000)" in run.steps[-2].tool_output


@one_database
async def test_a_follow_up_is_the_next_message_and_a_fork_leaves_the_thread(remit, provider):
    await remit.run(TALKER, "One", thread="t")
    two = await remit.run(TALKER, "Two", thread="t")

    three = await remit.continue_run(two, "Three")
    fork = await remit.fork(two, 1, message="Aside")
    assert provider.requests[-1].said == ["One", "Two", "Aside"]
    await remit.continue_run(fork, "Further")
    assert provider.requests[-1].said == ["One", "Two", "Aside", "Further"]
    await remit.run(TALKER, "Four", thread="t")

    assert (three.thread, three.prompt, three.step_count, fork.thread) == ("t", "Three", 1, None)
    assert provider.requests[-1].said == ["One", "Two", "Three", "Four"]


async def test_prune_keeps_a_thread_in_use_and_an_idle_one_keeps_its_words(remit, provider, db, owner):
    idle, _ = [await remit.run(CLERK, "look key=a", thread=thread) for thread in ("idle", "busy")]
    db.write(Tx.execute, sa.update(t.runs).values(finished_at=clock.now() - timedelta(days=9)))
    await remit.run(CLERK, "Still here", thread="busy")

    assert db.write(pruning.prune, owner, clock.now() - timedelta(days=1)).runs == 1

    await remit.run(CLERK, "More", thread="busy")
    assert provider.requests[-1].results == ["value of a "]
    run = await remit.run(CLERK, "read_output step=2", thread="idle")
    assert [each["content"] for each in history(provider.requests[-2])][:2] == ["look key=a", "Re: look key=a"]
    assert "was pruned" in run.steps[-2].tool_output
    with pytest.raises(RemitError, match="system prompt and context were pruned"):
        await remit.continue_run(idle, "More")


async def test_a_message_that_is_paused_in_line_can_be_found_and_resumed(remit, provider, db):
    provider.script = gate = Gate(obey, lambda seen: len(seen.said) == 1)
    first, second = (asyncio.create_task(remit.run(TALKER, text, thread="t")) for text in ("One", "Two"))
    await asyncio.to_thread(wait_for, lambda: gate.waiting and len(rows(db, t.runs)) == 2)
    second.cancel()
    await asyncio.wait([second])
    gate.open()
    await first

    (paused,) = (await remit.list_runs(status="waiting")).items

    assert (paused.waiting_for, (await remit.resume(paused.id)).final_answer) == ("resume", "Re: Two")


@one_database
def test_why_shows_the_earlier_messages(api, cli, provider):
    remit = Remit()
    *_, last = [remit.run_sync(TALKER, text, thread=name) for name, text in ("tA", "uB", "tC", "tD")]

    assert [each.prompt for each in remit.why_sync(last).earlier] == ["A", "C"]
    assert "Re: C" in cli("runs", "why", last.id).stdout
    assert api.client().get(f"/runs/{last.id}").text.count("Its thread had") == 2


@one_database
def test_a_thread_belongs_to_its_owner_and_its_messages_share_a_folder(api):
    mine, theirs = api.client(), api.user("other@example.com")

    sent = [ok(post(client, "/runs", prompt="Hello", thread="t")) for client in (mine, theirs, mine)]

    assert [(run["thread"], run["waiting_for"]) for run in sent] == [("t", None), ("t", None), ("t", "thread")]
    assert [run["id"] for run in get(theirs, "/runs?thread=t")["items"]] == [sent[1]["id"]]
    first, other, second = (run.workdir for run in rows(api.db, t.runs))
    assert first == second != other
    assert 'href="/runs?thread=t"' in mine.get(f"/runs/{sent[0]['id']}").text
    assert [run["id"] in mine.get("/runs?thread=t").text for run in sent] == [True, False, True]


def test_the_command_names_the_message_that_is_ahead_and_what_it_waits_for(cli, provider):
    first = Remit().run_sync(CLERK, "pay", thread="t")

    told = cli("run", "Next", "--thread", "t", code=3).stderr

    assert f"remit runs cancel {first.id}" in told and "remit approvals approve 1" in told


@one_database
async def test_a_blank_name_and_a_program_are_refused(remit):
    with pytest.raises(RemitError, match="thread: This can't be empty"):
        await remit.run(TALKER, "Hello", thread=" ")
    with pytest.raises(RemitError, match="is a program"):
        await remit.run(Agent("script", harness="command", command=["true"]), "Hello", thread="t")


@pytest.mark.parametrize("sender", ["command", "python"])
def test_after_a_kill_the_next_message_finishes_the_one_that_was_cut_off(fleet, provider, db, monkeypatch, sender):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "1.5")
    options = ("--thread", "t", "--agent", "scribe", "--app", effects.__file__, "--no-stdin")
    doomed = fleet.fork(command, "run", "append line=a wait_for=never", *options)
    wait_for(effects.lines)

    doomed.kill()
    doomed.join()
    if sender == "python":
        Remit().run_sync(effects.scribe, "append line=b", thread="t")
    else:
        fleet.fork(command, "run", "append line=b", *options).join()

    assert [run.status for run in rows(db, t.runs)] == ["succeeded"] * 2
    first, second = provider.requests[-1].results
    assert ("outcome is unknown" in first, second, effects.lines(), findings(db)) == (True, "added b", ["a", "b"], [])


def test_a_message_that_is_killed_in_its_model_call_is_sent_again_with_the_same_history(
    fleet, provider, db, owner, monkeypatch
):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "1.5")
    provider.script = gate = Gate(obey, lambda seen: len(seen.said) == 2)
    *_, last = [db.write(runs.create, owner, RunSpec(prompt=text, thread="t", tools=[])) for text in "abc"]
    doomed = fleet.worker()
    wait_for(lambda: gate.waiting)

    doomed.kill()
    doomed.join()
    gate.open()
    fleet.worker()

    assert fleet.ended(last.id).status == "succeeded"
    assert [seen.said for seen in provider.requests] == [["a"], ["a", "b"], ["a", "b"], ["a", "b", "c"]]
