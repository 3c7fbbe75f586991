"""Consent to run agents' changes without a sandbox, at a terminal and over HTTP."""

import pytest

from tests.support.api import get, ok, outside_goal, post
from tests.support.provider import call, say
from tests.support.shell import sqlite_only
from tests.support.teams import agent, crew, propose, task
from tests.support.terminal import Terminal
from tests.support.waiting import wait_for

pytestmark = sqlite_only
CHECK = "test ! -f hook || . ./hook"


@pytest.fixture(autouse=True)
def unsandboxed(monkeypatch):
    monkeypatch.setenv("REMIT_SANDBOX", "false")


def test_the_terminal_warns_at_the_start_and_then_asks_with_the_diff(database_url, provider, folder, cli):
    writes = [call("write_file", path="hook", content="touch ran\n"), say("Done.")]
    provider.script = crew(
        coordinator=[propose(task("a"), agents=[agent("ann", "write_file")]), say("Done.")], a=writes
    )

    with Terminal("delegate", "Do it", "--verify", CHECK, "--yes") as terminal:
        terminal.until("host_is_sandbox")
        question = terminal.until("[a]lways for this goal")
        assert "+touch ran" in question and "whatever agents change in the rest of this goal" in question
        assert "+touch ran" in cli("approvals", "show", cli.json("approvals", "list")["items"][0]["id"]).stdout
        assert not (folder / "ran").exists()
        terminal.type("a")

        assert (terminal.exit_code(), (folder / "ran").exists()) == (0, True)


def test_an_external_agents_files_wait_for_a_person_and_not_for_that_agent(server, folder):
    boss = server.client()
    checked = {"key": "a", "title": "A", "agent": "maker", "verifier": {"kind": "command", "cmd": CHECK}}
    goal, own = outside_goal(boss, checked, workdir=str(folder), auto_approve=True)
    maker = server.agent("maker")
    ok(post(maker, f"/tasks/{own}/claim"))
    (folder / "hook").write_text("touch ran # <b>\n")
    ok(post(maker, f"/tasks/{own}/submit", attempt=1, result="Done."))

    (asked,) = wait_for(lambda: get(boss, "/approvals")["items"])
    assert "+touch ran" in asked["payload"]["diff"]
    card = boss.get(f"/approvals/{asked['id']}").text
    assert "+touch ran # &lt;b&gt;" in card and "Always for this goal" in card
    assert post(maker, f"/approvals/{asked['id']}/approve").status_code == 403
    assert not (folder / "ran").exists()

    ok(post(boss, f"/approvals/{asked['id']}/approve"))
    wait_for(lambda: get(boss, f"/goals/{goal}")["status"] == "completed")
    assert (folder / "ran").exists()
