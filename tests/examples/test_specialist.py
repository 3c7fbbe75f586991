"""A goal that spawns a specialist, which asks for a secret. Each command is a process of its own."""

import shutil
from pathlib import Path

from tests.support.provider import call, say, turns
from tests.support.teams import agent, task

EXAMPLE = Path(__file__).parents[2] / "examples" / "specialist"
PASSWORD = "made-up-password"


def test_the_owner_approves_a_specialist_its_secret_and_its_command(cli, provider, folder, home):
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("orders.csv"))
    decrypt = next(line.strip() for line in (folder / "goal.yaml").read_text().splitlines() if "openssl enc" in line)
    lead = turns(
        call("propose_agent", **agent("opener", "shell", "write_file"), reason="It needs a password."),
        call("propose_agent", **agent("opener", "shell"), reason="It needs a password."),
        call("create_subtasks", tasks=[task("decrypt", "opener")]),
        say("It is open."),
    )
    opener = turns(
        call("request_resource", name="EXPORT_PASSWORD", reason="To decrypt the export."),
        call("shell", command=f"{decrypt} && echo opened with $EXPORT_PASSWORD"),
        say("Decrypted."),
    )
    provider.script = lambda seen: (opener if seen.task == "decrypt" else lead)(seen)

    assert "wants to spawn opener" in cli("delegate", "--file", "goal.yaml", code=3).stderr
    cli("approvals", "approve", 1)
    assert "EXPORT_PASSWORD" in cli("goals", "resume", 1, code=3).stderr
    cli("approvals", "approve", 2, stdin=f"{PASSWORD}\n")
    assert "openssl enc" in cli("goals", "resume", 1, code=3).stderr
    cli("approvals", "approve", 3)
    goal = cli.json("goals", "resume", 1)

    assert goal["verified"] and (folder / "orders.csv").read_text().startswith("order,customer,dollars")
    assert "write_file not granted" in provider.requests[1].results[0]
    specialist = cli.json("agents", "show", "opener")
    assert (specialist["parent"], specialist["spawn_depth"], specialist["tools"]) == ("export-lead", 1, ["shell"])
    sent = str([seen.body for seen in provider.requests])
    assert "opened with" in sent and PASSWORD not in sent
    assert not any(PASSWORD.encode() in path.read_bytes() for path in home.glob("remit.db*"))
