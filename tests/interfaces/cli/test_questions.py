"""Approvals at a terminal while other work goes on, and what the live view says of that work."""

import json
import signal

import pytest

from tests.support.provider import call, say, turns
from tests.support.teams import Held, agent, asked, crew, plan, propose, task
from tests.support.terminal import Terminal
from tests.support.waiting import wait_for

QUESTION = "Approve? [y]es, [n]o, [l]ater"
CAREFUL = agent("ann", "write_file", autonomy_tier="supervised")


def write(path):
    return call("write_file", path=path, content="fresh\n")


def delegating(folder, *tasks, agents=(CAREFUL,)):
    (folder / "goal.json").write_text(json.dumps(plan(*tasks, agents=list(agents))))
    return "delegate", "--file", "goal.json"


def test_it_asks_while_a_sibling_sleeps_and_ctrl_c_leaves_the_question(cli, provider, folder):
    provider.script = crew(one=[write("a"), write("b"), say("ok")], sleeper=call("wait"))
    sleeper = task("sleeper", heartbeat={"interval_sec": 3600})

    with Terminal(*delegating(folder, task("one"), sleeper)) as terminal:
        assert "+++ b/a" in (shown := terminal.until(QUESTION)) and "+fresh" in shown
        terminal.type("y")
        terminal.until(QUESTION)
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.exit_code() == 130

    assert (folder / "a").exists()
    assert [each["payload"]["arguments"]["path"] for each in cli.json("approvals", "list")["items"]] == ["b"]


def test_work_goes_on_behind_a_question_which_goes_when_it_is_decided_elsewhere(cli, provider, folder):
    held = Held(provider, turns(write("other"), say("ok")))
    provider.script = crew(one=[write("a"), write("b"), write("c"), say("ok")], two=held)
    team = CAREFUL, agent("bob", "write_file")

    with Terminal(*delegating(folder, task("one"), task("two", "bob"), agents=team), "--in-place") as terminal:
        terminal.until("[a]lways for this goal: ")
        drawn = terminal.raw
        held.release()
        wait_for((folder / "other").exists)
        assert terminal.raw == drawn
        cli("approvals", "approve", 1)
        terminal.until("Approval 1 was approved elsewhere.")
        assert "Answer always to make the rule:  write_file" in terminal.until(QUESTION)
        terminal.type("a")
        assert terminal.exit_code() == 0

    assert terminal.text.count(QUESTION) == 2 and (folder / "c").exists()


@pytest.mark.parametrize(("producer", "told"), [("echo y", "Added 2 characters"), ("true", "Standard input is empty")])
def test_the_terminal_answers_after_piped_input(provider, folder, producer, told):
    provider.script = turns(call("shell", command="touch a"), say("ok"))

    with Terminal("-c", f"{producer} | remit run Go --tool +shell", program="bash") as terminal:
        assert told in terminal.until(QUESTION) and not (folder / "a").exists()
        terminal.type("y")
        assert terminal.exit_code() == 0

    assert (folder / "a").exists()


def test_a_check_outside_the_sandbox_shows_its_command_once(cli, provider, monkeypatch):
    monkeypatch.setenv("REMIT_SANDBOX", "false")
    provider.script = crew(coordinator=propose(task("one", verifier={"cmd": "echo fine"})), one=call("run_check"))

    progress = cli("delegate", "Go", "--tool", "+shell", "--yes", code=3).stderr
    (approval,) = cli.json("approvals", "list")["items"]

    assert "ann: running echo fine" in progress
    assert " ".join(cli("approvals", "show", approval["id"]).stdout.split()).count("echo fine") == 1


def test_a_follow_up_runs_the_check_before_it_is_planned(cli, provider, folder):
    provider.script = crew(coordinator=[propose(task("two"), agents=[]), say("ok")])
    (folder / "state").write_text("before")
    cli(*delegating(folder, task("one")), "--verify", "cat state")
    (folder / "state").write_text("changed since")

    done = cli("goals", "continue", 1, "More", "--yes", "--timeout", "5m", "--json", stdin="a log")

    assert "coordinator: running cat state" in done.stderr and json.loads(done.stdout)["title"] == "More"
    assert all(words in asked(provider, "coordinator")[0].prompt for words in ("changed since", "a log"))


def test_a_secret_is_typed_unseen(provider, folder):
    provider.script = crew(one=[call("request_resource", name="TOKEN", reason="To sign in."), say("ok")])

    with Terminal(*delegating(folder, task("one"))) as terminal:
        terminal.until(QUESTION)
        terminal.type("y")
        terminal.until("Value of TOKEN: ")
        terminal.type("made-up-value")
        assert terminal.exit_code() == 0

    assert "made-up-value" not in terminal.text


def test_approving_at_a_terminal_offers_to_go_on(cli, provider):
    provider.script = turns(*[call("shell", command="echo hi")] * 2, say("All done."))
    assert "--always to make the rule:  shell:echo hi" in cli("run", "Go", "--tool", "+shell", code=3).stderr

    with Terminal("approvals", "approve", 1, "--always") as terminal:
        assert "the rule is made:  shell:echo hi" in terminal.until("Go on with the work here?")
        terminal.type("")
        assert terminal.exit_code() == 0

    short = terminal.text.rpartition("remit runs show ")[2].strip()
    assert len(short) == 8 and "All done." in terminal.text
    assert "by the rule shell:echo hi" in cli("runs", "why", short, "--step", 2).stdout


def test_progress_says_which_command_and_which_file(cli, provider, folder):
    command = "until test -e go; do sleep 0.05; done"
    provider.script = crew(one=[call("shell", command=command), write("notes.md"), say("ok")])
    arguments = delegating(folder, task("one"), agents=[agent("ann", "shell", "write_file")])

    with Terminal(*arguments, "--yes", "--in-place") as terminal:  # so that the command sees `go`
        terminal.until(f"ann: running {command}")
        (folder / "go").touch()
        assert terminal.exit_code() == 0

    assert cli(*arguments, "--yes").stderr.count("ann: writing notes.md") == 1
