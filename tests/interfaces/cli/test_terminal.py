import asyncio
import json
import signal
import threading

import pytest

from tests.support.provider import call, say, turns
from tests.support.server import serve
from tests.support.teams import agent, plan, task
from tests.support.terminal import Terminal
from tests.support.waiting import wait_for

QUESTION = "Approve? [y]es, [n]o, [l]ater"
PLAN = {
    "agents": [
        {"name": "scout", "system_prompt": "Look around.", "tools": ["read_file"]},
        {"name": "writer", "system_prompt": "Write.", "tools": ["write_file"], "autonomy_tier": "assisted"},
    ],
    "tasks": [
        {"key": "look", "title": "Look at it", "agent": "scout", "budget": "0.25"},
        {"key": "write", "title": "Write it", "agent": "writer", "after": ["look"]},
    ],
}
# A window title, a screen wipe, Rich's markup and an emoji code.
ODD = "\x1b]0;title\x07\x1b[2J[bold]loud[/nothing]:smile:"
SPELT = r"\x1b]0;title\x07\x1b[2J[bold]loud[/nothing]:smile:"


@pytest.fixture
def gate():
    """Holds a model's reply back until it is set."""
    gate = threading.Event()
    yield gate
    gate.set()


def held(gate, reply):
    async def script(_):
        await asyncio.to_thread(gate.wait)
        return reply

    return script


def planning(plan, worker=lambda seen: say("Done.")):
    def script(seen):
        if "propose_plan" not in seen.tools:
            return worker(seen)
        return say("All done.") if "work is done" in "".join(seen.results[-1:]) else call("propose_plan", **plan)

    return script


def words(text):
    return " ".join(text.split())


def test_a_plan_is_shown_whole_then_followed_as_a_live_tree(provider, gate):
    provider.script = planning(PLAN, held(gate, say("Done.")))

    with Terminal("delegate", "Write the notes", "--budget", "2", "--verify", "true") as terminal:
        shown = words(terminal.until(QUESTION))
        terminal.type("no")
        terminal.until("Why?")
        terminal.type("Think again")
        terminal.until(QUESTION)
        terminal.type("yesterday")
        terminal.until(QUESTION)
        terminal.type("y")
        terminal.until("● Look at it")
        live = terminal.until("of $2.00")
        gate.set()
        assert terminal.exit_code() == 0

    scout, writer = shown.split("New agent ")[1:]
    assert "tools read_file tier supervised" in scout and "budget $0.25 for look" in scout
    assert "tools write_file tier assisted" in writer and "budget a share of the goal's" in writer
    assert "budget $2.00" in shown and "Task write: Write it agent writer after look" in shown
    assert "Think again" in provider.requests[1].results[0]
    assert "○ Write it" in live and "░" in live
    assert "✓ Write it" in terminal.text and "verdict verified" in words(terminal.text)


def test_what_was_typed_before_a_question_does_not_answer_it(provider, gate, folder, cli):
    provider.script = held(gate, call("write_file", path="a.txt", content="new"))
    cli("agents", "add", "careful", "--tool", "write_file", "--tier", "supervised")

    with Terminal("run", "Write", "--agent", "careful") as terminal:
        terminal.type("y")
        gate.set()
        terminal.until(QUESTION)
        terminal.type("later")
        assert terminal.exit_code() == 3

    assert not (folder / "a.txt").exists()
    assert "remit approvals approve 1" in terminal.text


def test_a_models_words_never_drive_the_terminal(provider, cli):
    agent = {"name": "w", "system_prompt": ODD, "tools": ["write_file"]}
    task = {"key": "a", "title": f"{ODD}\nNew agent fake", "description": ODD, "agent": "w"}
    worker = turns(call("write_file", **{ODD: ODD}), call("write_file", path="a.txt", content=ODD), say(ODD))
    provider.script = planning({"agents": [agent], "tasks": [task]}, worker)

    with Terminal("delegate", "Write") as terminal:
        for _ in ("the plan", "the write"):
            assert SPELT in terminal.until(QUESTION)
            terminal.type("y")
        assert terminal.exit_code() == 0
    run = next(run for run in cli.json("runs", "list")["items"] if run["role"] == "work")
    with Terminal("runs", "show", run["id"]) as trace:
        assert trace.exit_code() == 0

    for each in (terminal, trace):
        assert SPELT in each.text and b"\x1b]" not in each.raw and b"\x1b[2J" not in each.raw
    assert "\nNew agent fake" not in terminal.text


def test_without_a_terminal_progress_is_plain_lines_on_standard_error(provider, cli):
    provider.script = turns(call("calculate", expression=ODD), say(ODD))

    done = cli("run", "Add")

    assert done.stdout == f"{SPELT}\n"
    assert "tool_call" in done.stderr and "remit runs show" in done.stderr and "\x1b" not in done.stderr


def test_ctrl_c_keeps_the_reply_in_flight_and_says_how_to_go_on(provider, gate, cli):
    provider.script = held(gate, call("calculate", expression="1 + 1"))

    with Terminal("run", "Add") as terminal:
        wait_for(lambda: provider.requests)
        terminal.process.send_signal(signal.SIGINT)
        terminal.until("Stopping")
        gate.set()
        assert terminal.exit_code() == 130
    provider.script = lambda seen: say(seen.results[0])

    resume = terminal.text.rpartition("on with:  remit ")[2].split()
    assert cli(*resume).stdout == "2\n"
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("options", "code", "advice"),
    [(["--max-steps", "1"], 1, "Raise --max-steps"), (["--budget", "0"], 3, "--budget DOLLARS")],
)
def test_a_run_that_stops_says_why_and_exits_to_match(provider, cli, options, code, advice):
    provider.script = turns(call("calculate", expression="1 + 1"))

    done = cli("run", "Add", *options, code=code)

    assert advice in done.stderr and done.stdout == ""


@pytest.mark.parametrize(("start", "noun"), [("run", "runs"), ("delegate", "goals")])
def test_resuming_after_a_kill_says_what_it_waits_for(provider, gate, cli, monkeypatch, start, noun):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "2")
    provider.script = held(gate, say("Done."))
    killed = cli.start(start, "Think")
    wait_for(lambda: provider.requests)
    killed.kill()
    gate.set()

    resumed = cli(noun, "resume", cli.json(noun, "list")["items"][0]["id"], code=None)

    assert "takes over within 2 s" in resumed.stderr and "takes over" not in killed.log.read_text()
    assert len(provider.requests) > 1


def test_work_approved_at_the_terminal_stays_there_beside_a_server(cli, provider, folder, monkeypatch):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "120")
    provider.script = lambda seen: say("Done.") if seen.turn else call("write_file", path=seen.task, content="x")
    asking = agent("ann", "write_file", autonomy_tier="supervised")
    (folder / "goal.json").write_text(json.dumps(plan(task("one"), task("two"), agents=[asking])))
    server = serve(cli)

    with Terminal("delegate", "--file", "goal.json") as terminal:
        terminal.until(QUESTION)
        terminal.type("y")
        terminal.until(QUESTION)
        later = cli("run", "Hello", "--detach").stdout.strip()
        wait_for(lambda: later in server.log.read_text())  # so the server has looked at the queue since
        terminal.type("y")
        assert terminal.exit_code() == 0

    assert "goal_id" not in server.log.read_text()


def test_text_is_shown_as_it_arrives_and_a_pipe_gets_only_the_answer(provider, gate, folder):
    answer = f"{ODD} arrives first. {'and then ' * 8}the rest."
    provider.script = turns(say(answer, after="first", halfway=lambda: asyncio.to_thread(gate.wait)))
    with Terminal("-c", "remit run Speak > answer.txt", program="sh") as terminal:
        terminal.until(SPELT)
        assert "the rest" not in terminal.text
        gate.set()

        assert terminal.exit_code() == 0
    assert b"\x1b]0;" not in terminal.raw
    assert (folder / "answer.txt").read_text() == answer.replace(ODD, SPELT) + "\n"
