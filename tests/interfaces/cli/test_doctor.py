import pytest

from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support import postgres
from tests.support.formats import fill
from tests.support.shell import sqlite_only


def problems(cli, **options):
    report = cli.json("doctor", code=1, **options)
    assert not report["ok"]
    return {check["name"]: " ".join(check["problems"]) for check in report["checks"] if check["problems"]}


def test_sound_books_pass_and_wrong_ones_fail(cli, provider, db):
    fill(db)
    assert "FAIL" not in cli("doctor").stdout

    db.write(Tx.update, t.tasks, 2, spent_micros=1)

    assert "FAIL  balances  Task 2 has spent_micros = 1, but its rows add up to" in cli("doctor", code=1).stdout
    assert provider.requests == []


@sqlite_only
def test_every_problem_is_reported_at_once(cli, db, home):
    fill(db)
    (home / "secrets.key").write_text("11" * 32)
    (home / "secrets.key").chmod(0o644)

    found = problems(cli)

    assert found.keys() == {"model", "secrets"}
    assert "Set OPENAI_API_KEY" in found["model"]
    assert ("is not the one" in found["secrets"], "chmod 600" in found["secrets"]) == (True, True)


def test_unreadable_settings_are_a_finding(cli, configure):
    configure("[prices")

    assert "config.toml is not valid TOML" in problems(cli)["settings"]


def test_a_file_that_is_no_database_is_a_finding(cli, provider, home):
    (home / "remit.db").write_text("My notes.\n" * 100)

    assert "not a database" in problems(cli)["database"]


@pytest.mark.parametrize("command", [["doctor"], ["run", "Hello"], ["worker"], ["backup", "saved.db"]], ids=str)
def test_an_unreachable_database_gets_its_remedy_and_keeps_its_password(cli, provider, command):
    with postgres.closed_port() as port:
        url = f"postgresql://remit:hunter2@127.0.0.1:{port}/remit"
        done = cli(*command, env={"REMIT_DATABASE_URL": url}, code=1 if command == ["doctor"] else 2)

    [line] = done.stderr.splitlines() or [line for line in done.stdout.splitlines() if line.startswith("FAIL")]
    assert ("Check that it is running" in line, "hunter2" in line, provider.requests) == (True, False, [])
