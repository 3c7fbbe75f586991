import json
import re

import pytest

from tests.support.provider import call, say, turns
from tests.support.teams import GIVE_UP, crew, plan, task
from tests.support.terminal import Terminal

PLAN = {
    "agents": [
        {"name": "writer", "system_prompt": "Write.", "tools": ["write_file"], "autonomy_tier": "assisted"},
    ],
    "tasks": [
        {"key": "draft", "title": "Draft it", "agent": "writer"},
        {"key": "write", "title": "Write it", "agent": "writer", "after": ["draft"]},
    ],
}


def team(seen):
    if "propose_plan" in seen.tools:
        return turns(call("propose_plan", **PLAN), say("The notes are written."))(seen)
    if seen.task == "Draft it":
        return say("a draft")
    return turns(call("write_file", path="NOTES.md", content=seen.prompt), say("written"))(seen)


def test_run_answers_from_a_file_and_show_explains_how(cli, provider, folder, database_url):
    (folder / "pin.txt").write_text("The number is 4711.")
    provider.script = lambda seen: say(seen.results[0]) if seen.results else call("read_file", path="pin.txt")

    run = cli.json("run", "What is the number?")

    assert (run["status"], run["final_answer"]) == ("succeeded", "1|The number is 4711.")
    assert [step["step_type"] for step in run["steps"]] == ["tool_call", "tool_result", "final_answer"]
    assert run["cost_micros"] == provider.bill
    assert 'read_file {"path": "pin.txt"}' in cli("runs", "show", run["id"]).stdout
    assert run["id"] in cli("runs", "list").stdout


def test_delegate_waits_for_approval_then_works_and_verifies(cli, provider, folder, database_url):
    provider.script = team

    waiting = cli("delegate", "Write the notes", "--verify", "grep 'a draft' NOTES.md", "--budget", "1", code=3)
    assert "New agent writer" in waiting.stderr
    assert "remit approvals approve 1" in waiting.stderr
    assert len(provider.requests) == 1

    cli("approvals", "approve", 1)
    goal = cli.json("goals", "resume", 1)

    assert (goal["status"], goal["verified"], goal["summary"]) == ("completed", True, "The notes are written.")
    assert [(task["key"], task["status"], task["assignee"]) for task in goal["tasks"]] == [
        ("draft", "done", "writer"),
        ("write", "done", "writer"),
    ]
    assert goal["spent_micros"] == provider.bill
    assert "Write it" in cli("goals", "show", 1).stdout
    assert "Draft it" in cli("tasks", "list").stdout
    assert "assisted" in cli("agents", "show", "writer").stdout


def test_a_goal_whose_verifier_never_passes_is_not_reported_done(cli, provider, folder):
    (folder / "goal.yaml").write_text(
        "title: Notes\nagents: [{name: writer}]\ntasks:\n"
        "  - {key: a, title: Write, agent: writer, verifier: {kind: command, cmd: 'echo no file; exit 1'}}\n"
    )

    goal = cli.json("delegate", "--file", "goal.yaml", code=1)

    assert (goal["status"], goal["verified"]) == ("stuck", False)
    assert (goal["tasks"][0]["status"], goal["tasks"][0]["attempts"]) == ("failed", 3)
    assert ["rejected it: no file" in seen.prompt for seen in provider.requests] == [False, True, True]


@pytest.mark.parametrize(
    ("options", "env", "remedy"),
    [
        (["--budget", "-1"], {}, "such as 2.50"),
        (["--budget", "lots"], {}, "such as 2.50"),
        (["--model", "opnai:gpt"], {}, "Did you mean openai?"),
        (["--model", "openai-chat:unheard-of", "--budget", "1"], {}, "--budget-tokens"),
        ([], {"OPENAI_API_KEY": ""}, "Set OPENAI_API_KEY"),
        ([], {"REMIT_DATABASE_URL": "sqlite:////dev/null/remit.db"}, "REMIT_HOME"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, provider, options, env, remedy):
    refused = cli("run", "Hello", *options, env=env, code=2)

    assert remedy in refused.stderr
    assert len(refused.stderr.splitlines()) == 1
    assert provider.requests == []
    assert cli.json("runs", "list")["items"] == []


def test_piped_lines_are_not_padded_to_the_longest(cli, provider):
    run = cli.json("run", "Read this long prompt. " * 12)

    lines = cli("runs", "show", run["id"]).stdout.splitlines()

    assert "status   succeeded" in lines
    assert [line for line in lines if line.endswith(" ")] == []


def test_help_names_arguments_and_gives_flags_no_value(cli):
    shown = cli("run", "-h").stdout

    assert "PROMPT" in shown and "--yes" in shown and "<bool>" not in shown


def test_a_list_of_runs_names_their_tasks_in_80_columns(cli, provider, folder):
    title = "Reconcile the quarter's invoices"
    (folder / "goal.json").write_text(json.dumps(plan(task("only", title=title))))
    cli("delegate", "--file", "goal.json")

    with Terminal("runs", "list", columns=80) as terminal:
        assert terminal.exit_code() == 0
    assert f"work #2: {title}" in terminal.text


@pytest.mark.parametrize("cause", ["a task", "the goal's check"])
def test_the_commands_that_a_stuck_goal_prints_free_it(cli, provider, folder, cause):
    provider.script = crew(only=GIVE_UP) if cause == "a task" else crew()
    (folder / "goal.json").write_text(json.dumps(plan(task("only"))))
    stuck = cli("delegate", "--file", "goal.json", "--verify", "test -e fixed", code=1)
    provider.script = crew()
    (folder / "fixed").touch()

    commands = re.findall(r"with:  remit (\w+ \w+ \w+)", stuck.stderr)
    for command in commands:
        cli(*command.split())

    assert len(commands) == (2 if cause == "a task" else 1)
    assert cli.json("goals", "show", 1)["status"] == "completed"


def test_a_goals_verdict_is_the_last_line_of_its_command(cli, provider, folder):
    (folder / "goal.json").write_text(json.dumps(plan(task("only"))))

    done = cli("delegate", "--file", "goal.json", "--verify", "seq 200; echo 3 passed")

    assert "verified (command: 3 passed)" in done.stdout
