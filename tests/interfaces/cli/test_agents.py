import json

from tests.support.teams import FAILS, plan, task


def test_an_agent_is_added_edited_and_retired(cli, folder):
    added = cli.json("agents", "add", "ann", "--system-prompt", "Be brief.", "--secret", "token", "--monthly-budget", 5)
    assert (added["autonomy_tier"], added["secrets"], added["monthly"]["cap_micros"]) == (
        "assisted",
        ["TOKEN"],
        5 * 10**6,
    )
    assert "already have an agent" in cli("agents", "add", "ann", code=None).stderr

    edited = cli.json("agents", "edit", "ann", "--tool", "shell", "--clear", "secrets", "--monthly-budget", "$0.50")
    assert (edited["tools"], edited["secrets"], edited["system_prompt"]) == (["shell"], [], "Be brief.")
    assert edited["monthly"]["cap_micros"] == 500_000 and edited["config_hash"] != added["config_hash"]
    assert "Did you mean shell?" in cli("agents", "edit", "ann", "--tool", "shel", code=2).stderr

    assert cli.json("agents", "retire", "ann")["retired_at"]


def test_importing_again_changes_only_what_the_file_changed(cli, folder):
    (folder / "CLAUDE.md").write_text("Be brief.")
    first = cli.json("agents", "import", ".", "--name", "ann")
    assert cli.json("agents", "import", ".", "--name", "ann") == first

    cli("agents", "edit", "ann", "--tool", "shell")
    (folder / "CLAUDE.md").write_text("Be kind.")
    again = cli.json("agents", "import", ".", "--name", "ann")

    assert (again["id"], again["system_prompt"], again["tools"]) == (first["id"], "Be kind.", ["shell"])
    (folder / "ann.md").touch()
    assert cli.json("agents", "import", "ann.md") == again


def test_show_explains_a_quarantine_and_release_and_retry_free_the_goal(cli, provider, folder):
    work = (task(f"t{n}", verifier=FAILS, max_attempts=1) for n in range(4))
    (folder / "goal.json").write_text(json.dumps(plan(*work)))
    failed = cli.json("delegate", "--file", "goal.json", code=1)["tasks"][0]["id"]

    shown = cli("agents", "show", "ann").stdout
    assert "quarantined" in shown and "Score in default: 0.26" in shown
    assert shown.count("-0.060") == 8 and f"task:{failed} rejected by command" in shown

    assert "is active" in cli("agents", "release", "ann").stdout
    assert f"retries task {failed}" in cli("tasks", "retry", failed).stdout
    assert "not good" in cli("tasks", "show", failed).stdout
