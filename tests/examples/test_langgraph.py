"""The LangGraph example, on the real LangGraph, under `remit exec`."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.provider import KEY, Reply, call, say, turns

EXAMPLE = Path(__file__).parents[2] / "examples/langgraph"
pytestmark = [
    pytest.mark.real,
    pytest.mark.timeout(400),
    pytest.mark.parametrize("model", ["openai:scripted", "anthropic:scripted"]),
    pytest.mark.parametrize("streaming", [{}, {"STREAM": "1"}], ids=["whole", "streamed"]),
]


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    venv = tmp_path_factory.mktemp("langgraph")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", "--no-compile", "-r", EXAMPLE / "requirements.txt"], check=True)
    return "--", venv / "bin/python", EXAMPLE / "agent.py"


def test_it_answers_and_leaves_a_trace(agent, cli, provider, model, streaming):
    provider.script = turns(call("look_up", part="bolts"), say("240 are left."))

    done = cli("exec", "--budget", "0.50", "--json", *agent, env={"MODEL": model, **streaming})

    run = json.loads(done.stderr.splitlines()[-1])
    assert (done.stdout, run["final_answer"], run["cost_micros"]) == ("240 are left.\n", "240 are left.", provider.bill)
    assert [step["content"] or step["tool_output"] or step["tool_input"] for step in run["steps"]] == [
        *("How many bolts are left?", {"part": "bolts"}, "240 in stock, at $0.12 each.", "240 are left."),
    ]
    assert {bool(seen.body.get("stream")) for seen in provider.requests} == {bool(streaming)}


def test_twenty_endless_conversations_stop_at_the_budget(agent, cli, provider, model, streaming):
    in_flight, most = set(), set()

    async def script(seen):
        in_flight.add(seen.prompt)
        most.add(len(in_flight))
        while 20 not in most:  # the first calls all wait for each other
            await asyncio.sleep(0.01)
        in_flight.remove(seen.prompt)
        return Reply(calls=[("look_up", {"part": "bolt"})], tokens=3000 + len(seen.prompt) * 100)

    provider.script = script
    arguments = [str(part) for part in ("exec", "--budget", 4, *agent, *("?" * n for n in range(1, 21)))]

    process = cli.start(*arguments, env={"MODEL": model, **streaming})

    assert process.wait(180) == 3
    assert 3_600_000 <= provider.bill <= 4_000_000
    assert "402" in process.log.read_text() and KEY not in process.log.read_text()
