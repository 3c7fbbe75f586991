import json
import socket
import subprocess

import pytest

from tests.support.command import REMIT
from tests.support.provider import say
from tests.support.teams import agent, crew, plan, task
from tests.support.waiting import PATIENCE


@pytest.fixture(autouse=True)
def answering(provider):
    provider.script = lambda _: say("Done.")


def bash(script):
    return subprocess.run(
        ["bash", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE
    )


def test_piped_input_joins_a_prompt_a_follow_up_and_a_goal(cli, provider):
    cli("run", "Review this", stdin="\ufeff+ café\n")
    cli("run", "--continue", stdin="And now?")
    goal = cli.json("delegate", "Fix this", "--detach", stdin="3 failed")

    first, follow_up = provider.requests[-1].said
    assert "Review this\n\n<stdin>\n+ café\n</stdin>" in first and follow_up == "And now?"
    assert goal["title"] == "Fix this" and "3 failed" in goal["description"]


def test_a_slow_producer_is_waited_for(provider):
    # It writes only once Remit has said that it waits.
    bash("(until grep -qs Waiting log; do sleep 0.1; done; echo late) | remit run Review 2> log")

    assert "late" in provider.requests[0].prompt


def test_a_pipe_that_was_only_left_open_does_not_hang(provider):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([REMIT, "run", "Hello"], text=True, **pipes) as process:
        assert process.wait(PATIENCE) == 0
        assert "Nothing came on standard input" in process.stderr.read()


def test_a_socket_that_is_both_input_and_output_does_not_hang():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        subprocess.run([REMIT, "run", "Hello", "--detach"], stdin=theirs, stdout=theirs, timeout=PATIENCE, check=True)


def test_a_loop_over_a_file_keeps_its_lines(cli, folder):
    (folder / "list").write_text("one\ntwo\n")

    bash('while read line; do remit run "$line" --detach; done < list; echo x | remit run three --detach --no-stdin')

    assert [run["prompt"] for run in cli.json("runs", "list")["items"]] == ["three", "two", "one"]


@pytest.mark.parametrize(("producer", "cause"), [("yes", "over 1 MB"), (r"printf 'a\0b\377'", "binary")])
def test_endless_or_binary_input_is_refused(provider, producer, cause):
    done = bash(f"{producer} | remit run Review")

    assert (done.returncode, provider.requests) == (2, []) and cause in done.stderr


def test_a_goal_file_may_be_piped_but_may_hold_no_rule(cli, provider):
    provider.script = crew()
    written = plan(task("one"), agents=[agent("ann", "calculate")], tools="calculate")
    options = ("delegate", "--file", "/dev/stdin", "--tool", "+shell", "--allow", "shell:ls *", "--allow", "calculate")

    assert cli.json(*options, stdin=json.dumps(written))["description"] == "The job"
    assert "Remove allow" in cli(*options, stdin=json.dumps({**written, "allow": ["shell"]}), code=2).stderr
