"""Verdicts, changed checks and dropped work, as the command shows them."""

import json

from tests.support.provider import call, say
from tests.support.teams import FAILS, GIVE_UP, PASSES, agent, crew, plan, propose, task
from tests.support.terminal import Terminal

QUESTION = "Type pass, reject, recheck or later: "


def test_a_verdict_takes_its_own_words(cli, provider, folder):
    (folder / "goal.json").write_text(json.dumps(plan(task("a", verifier={"kind": "peer"}, agent="ann"))))

    with Terminal("delegate", "--file", "goal.json", "--yes") as terminal:
        for answer in ("y", "yes", "p", "recheck"):
            assert "Approval 2" not in terminal.until(QUESTION)
            terminal.type(answer)
        assert "Approval 2" in terminal.until(QUESTION)
        terminal.type("pass")
        assert terminal.exit_code() == 0

    assert [(each["kind"], each["passed"]) for each in cli.json("tasks", "show", 2)["verdicts"]][-1] == ("person", True)


def test_a_plans_question_ends_with_the_check_that_it_changes(cli, provider):
    plans = [propose(task("a", verifier=FAILS, max_attempts=1)), propose(task("a", verifier=PASSES)), say("Done.")]
    provider.script = crew(coordinator=plans)

    with Terminal("delegate", "Do the job", "--tool", "shell") as terminal:
        terminal.until("[l]ater")
        terminal.type("y")
        change = terminal.until("[l]ater").partition("This plan changes the check of task a")[2]

    was, becomes = change.split("becomes")
    assert FAILS["cmd"] in was and "cmd: true" in becomes


def test_a_drop_that_nobody_chose_or_checked_exits_1(cli, provider):
    plans = [propose(task("a", verifier=PASSES)), propose(task("b", verifier=PASSES)), say("Done.")]
    provider.script = crew(coordinator=plans, a=GIVE_UP)

    done = cli("delegate", "Do the job", "--tool", "shell", "--require-verified", "--yes", code=1)

    shown = " ".join(done.stdout.split())
    assert "1 of 2 done, 1 dropped" in shown and "dropped a without asking a person" in shown


def test_a_verdict_on_a_changed_check_shows_the_diff(cli, provider, folder):
    (folder / "Makefile").write_text("check:\n\tsh verify.sh\n")
    (folder / "verify.sh").write_text("exit 1\n")
    edit = call("edit_file", path="verify.sh", old="exit 1", new="exit 0")
    provider.script = crew(a=[edit, say("Fixed.")])
    written = plan(task("a", verifier={"cmd": "make check"}), agents=[agent("ann", "edit_file")])
    (folder / "goal.json").write_text(json.dumps(written))

    with Terminal("delegate", "--file", "goal.json", "--yes") as terminal:
        asked = terminal.until("Type pass, reject or later: ")
        terminal.type("later")
        assert terminal.exit_code() == 3

    for shown in (asked, cli("approvals", "show", 1).stdout):
        assert "-exit 1" in shown and "+exit 0" in shown and "entries" not in shown
    assert cli.json("delegate", "--file", "goal.json", "--yes", "--editable", "verify.sh")["verified"]
