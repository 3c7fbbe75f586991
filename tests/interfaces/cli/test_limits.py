"""Budgets, pauses and timeouts, as a person meets them at the command line."""

from tests.support.books import Gate, spend
from tests.support.provider import say
from tests.support.waiting import wait_for

SUMS = spend(6, name="calculate", argument="expression")
GOAL = "title: Sums\nagents: [{name: ann, tools: [calculate]}]\ntasks: [{key: a, title: Add, agent: ann}]\n"


def test_a_run_stops_at_its_budget_and_the_printed_command_takes_it_on(cli, provider, database_url):
    provider.script = SUMS

    stopped = cli("run", "Add", "--budget", "$0.04", code=3).stderr

    assert 30_000 < provider.bill <= 40_000
    command = stopped.partition("go on with:  remit ")[2].partition(" DOLLARS")[0].split()
    assert "such as 2.50" in cli(*command, "-1", code=2).stderr
    assert cli.json(*command, "1")["cost_micros"] == provider.bill
    assert [seen.turn for seen in provider.requests] == list(range(7))


def test_a_goal_is_paused_by_a_person_and_by_its_budget_and_goes_on(cli, provider, folder, database_url):
    (folder / "goal.yaml").write_text(GOAL)
    provider.script = gate = Gate(SUMS)
    foreground = cli.start("delegate", "--file", "goal.yaml", "--budget", "0.04")
    wait_for(lambda: gate.waiting)

    cli("goals", "pause", 1)
    gate.open()
    assert (foreground.wait(), len(provider.requests)) == (3, 1)

    assert "remit goals resume 1 --budget" in cli("goals", "resume", 1, code=3).stderr
    assert 30_000 < provider.bill <= 40_000
    assert cli.json("goals", "resume", 1, "--budget", "1")["spent_micros"] == provider.bill
    assert [seen.turn for seen in provider.requests] == list(range(7))


def test_a_timeout_ends_a_run_that_gets_no_answer(cli, provider):
    provider.script = Gate(lambda seen: say("Too late."))

    run = cli.json("run", "Hello", "--timeout", "1s", code=1)

    assert (run["status"], run["error"]) == ("failed", "It timed out. Give it a longer --timeout.")
