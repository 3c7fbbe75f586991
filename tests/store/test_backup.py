"""Backing up, restoring, and moving from one kind of database to the other."""

import contextlib
import sqlite3
import stat

import pytest

from remit import RemitError
from remit.domain.specs import GoalSpec
from remit.services.operations import goals
from remit.services.operations.users import first_user
from remit.settings import Settings
from remit.store import backup, schema
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Tx
from tests.support import formats
from tests.support.books import findings, rows, spend
from tests.support.formats import contents, fill
from tests.support.shell import sqlite_only
from tests.support.waiting import wait_for


def sqlite_at(path):
    return Database(Settings.load(database_url=f"sqlite:///{path}"))


def test_an_installation_moves_to_either_database_and_its_work_goes_on(db, cli, provider, tmp_path):
    old, provider.script = formats.load(schema.HEAD, tmp_path / "old.db"), formats.script

    saved = cli("backup", "moving.db", env={"REMIT_DATABASE_URL": f"sqlite:///{old}"})
    restored = cli("restore", "moving.db")

    assert ("1 secrets to moving.db" in saved.stdout, "secrets.key" in saved.stderr) == (True, True)
    assert (restored.stdout.startswith("Restored 2 goals"), restored.stderr) == (True, "")
    with sqlite_at(old) as source:
        assert contents(db) == contents(source)
    assert cli.json("goals", "resume", 2, "--budget", 1)["status"] == "completed"
    assert findings(db) == []


def test_a_backup_is_one_private_file_that_restores_every_row(db, folder, tmp_path):
    before = fill(db)

    backup.save(db, path := folder / "saved.db")

    assert (list(folder.iterdir()), stat.S_IMODE(path.stat().st_mode)) == ([path], 0o600)
    with sqlite_at(tmp_path / "new.db") as new:
        backup.restore(new, path)
        assert contents(new) == before


def test_each_backup_made_while_workers_write_is_of_one_moment(db, fleet, provider, tmp_path):
    provider.script = spend(10**6, tokens=20, name="lookup", argument="line")
    fleet.queue_goal([{"key": f"t{n}"} for n in range(8)], budget="none", max_steps=10_000)
    for _ in range(2):
        fleet.worker("--concurrency", 4)

    saved = 0
    for n in range(3):
        stored = wait_for(lambda saved=saved: (steps := db.read(Tx.count, t.steps)) > saved + 20 and steps)
        saved = backup.save(db, tmp_path / f"{n}.db")["steps"]

        assert saved >= stored
        with sqlite_at(tmp_path / f"{n}.db") as copy:
            assert [problem for problem in findings(copy) if "lost its worker" not in problem] == []


def test_an_id_is_not_used_again_after_a_restore(db, provider, tmp_path):
    with sqlite_at(formats.load(schema.HEAD, tmp_path / "old.db")) as source:
        source.write(Tx.execute, t.goals.delete().where(t.goals.c.id == 2))
        backup.save(source, tmp_path / "first.db")
    backup.restore(db, tmp_path / "first.db")
    backup.save(db, tmp_path / "second.db")

    with sqlite_at(tmp_path / "new.db") as new:
        backup.restore(new, tmp_path / "second.db")
        assert [each.write(goals.create, first_user(each), GoalSpec(title="Next")).id for each in (db, new)] == [3, 3]


def test_neither_command_replaces_anything(db, tmp_path):
    before = fill(db)
    backup.save(db, path := tmp_path / "saved.db")

    with pytest.raises(RemitError, match="already exists"):
        backup.save(db, path)
    with pytest.raises(RemitError, match="is in use"):
        backup.restore(db, path)

    assert contents(db) == before


def test_a_backup_of_the_wrong_place_is_not_reported_as_saved(cli, folder):
    refused = cli("backup", "nightly.db", env={"REMIT_DATABASE_URL": "sqlite:///mistyped.db"}, code=2)

    assert "nothing to back up" in refused.stderr and not (folder / "nightly.db").exists()


def cut_short(path):
    whole = formats.load(schema.HEAD, path).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])


def with_sql(statement):
    def write(path):
        with contextlib.closing(sqlite3.connect(formats.load(schema.HEAD, path))) as file:
            file.executescript(statement)

    return write


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: path.write_text("My notes.\n" * 100), "not a database"),
        (lambda path: path.touch(), "is not a backup of Remit"),
        (cut_short, "malformed"),
        (with_sql("UPDATE alembic_version SET version_num = '9999'"), "Install the newer Remit"),
        (with_sql("DELETE FROM agents"), "is damaged"),
    ],
    ids=["text", "empty", "cut-short", "newer", "orphans"],
)
def test_a_bad_backup_is_refused_by_name_and_nothing_is_loaded(db, tmp_path, write, cause):
    write(path := tmp_path / "bad.db")

    with pytest.raises(RemitError, match=cause) as refusal:
        backup.restore(db, path)

    assert (str(path) in refusal.value.message, rows(db, t.users)) == (True, [])


@sqlite_only
def test_a_restore_without_the_secrets_key_says_so(db, cli, home, tmp_path):
    old = formats.load(schema.HEAD, tmp_path / "old.db")
    (home / "secrets.key").unlink()

    assert "their key is missing" in cli("restore", old).stderr
    assert not (home / "secrets.key").exists()
