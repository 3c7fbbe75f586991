"""Formats and upgrades. The next release is played by this one, with one more migration."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from remit import Remit, RemitError
from remit.settings import Settings
from remit.store import backup, schema
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Tx
from tests.support import formats
from tests.support.books import findings, rows
from tests.support.fleet import Processes, command
from tests.support.formats import contents, fill
from tests.support.waiting import wait_for

NEXT = f"{int(schema.HEAD) + 1:04}"
CHANGE = """
    with op.batch_alter_table("agents") as agents:  # on SQLite, this replaces a table that others refer to
        agents.add_column(sa.Column("novelty", sa.Text))
        agents.alter_column("quarantine_reason", type_=sa.String(1000))
"""
STALL = """
    pathlib.Path("halfway").touch()
    time.sleep(600)
"""


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Write the next release's migrations, and install them in this process unless told not to."""

    def write(body, install=True):
        folder = shutil.copytree(schema.MIGRATIONS, tmp_path / f"migrations-{len(body)}")
        head = "import pathlib, time\nimport sqlalchemy as sa\nfrom alembic import op\n"
        versions = f"revision, down_revision = {NEXT!r}, {schema.HEAD!r}\n"
        (folder / "versions/next.py").write_text(f"{head}{versions}def upgrade():{body}")
        if install:
            monkeypatch.setattr(schema, "MIGRATIONS", folder)
            monkeypatch.setattr(schema, "HEAD", NEXT)
        return folder

    return write


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path / "processes.log") as processes:
        yield processes


def upgrade_with(migrations):
    schema.MIGRATIONS, schema.HEAD = migrations, NEXT
    command("db", "upgrade")


def version(db):
    return db.read(lambda tx: schema.version(tx.connection))


def drift(db):
    """How the database differs from the tables that the code declares."""

    def made_here(item, *_):
        return db.postgres or getattr(item, "name", None) != "ix_steps_tool_input"

    with db.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"include_object": made_here})
        return compare_metadata(context, t.metadata)


def test_the_migrations_make_the_declared_tables(db):
    assert drift(db) == []


@pytest.mark.parametrize("released", sorted(path.stem for path in formats.FOLDER.glob("*.sql")))
async def test_a_database_of_each_format_opens_whole_and_its_work_goes_on(released, provider, home):
    with contextlib.closing(sqlite3.connect(formats.load(released, home / "remit.db"))) as file:
        names = {name for (name,) in file.execute("SELECT name FROM sqlite_master")} & t.metadata.tables.keys()
        counts = {name: file.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in names}
    provider.script = formats.script

    with Database(Settings.load()) as db:
        assert drift(db) == [], "Add a migration or, before a release, run: python -m tests.support.formats"
        assert counts.items() <= {name: len(found) for name, found in contents(db).items()}.items()
        async with Remit() as remit:
            [asked] = await remit.approvals()
            await remit.approve(asked.id)
            run, goal = await remit.resume(asked.run_id), await remit.resume(2, budget=1)

        assert (run.final_answer.strip(), goal.status) == (str(len(formats.SECRET.encode())), "completed")
        assert ([seen.turn for seen in provider.requests], findings(db)) == ([1, 0, 1], [])


async def test_work_of_the_first_release_that_could_write_does_not_claim_an_empty_diff(home):
    formats.load("0001", home / "remit.db")

    async with Remit() as remit:
        [asked] = await remit.approvals()
        assert (await remit.diff(2)).changes == []  # it could only calculate
        for work in (asked.run_id, 1):
            with pytest.raises(RemitError, match="No snapshot"):
                await remit.diff(work)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_sqlite_is_backed_up_and_upgraded_when_it_is_opened(db, release, home, caplog):
    before, earlier = fill(db), schema.HEAD
    release(CHANGE)

    with Database(Settings.load()) as upgraded:
        assert (version(upgraded), contents(upgraded)) == (NEXT, before)

    kept = home / f"remit.db.{earlier}.bak"
    assert str(kept) in caplog.text
    with Database(Settings.load(database_url=f"sqlite:///{kept}"), check_schema=False) as old:
        assert (version(old), contents(old)) == (earlier, before)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_postgres_waits_for_a_person_to_upgrade_it(db, release, processes):
    before, migrations = fill(db), release(CHANGE)
    with pytest.raises(RemitError, match="run `remit db upgrade`"):
        Database(Settings.load())

    processes.fork(upgrade_with, migrations).join()

    with Database(Settings.load()) as upgraded:
        assert (version(upgraded), contents(upgraded)) == (NEXT, before)


def test_a_kill_halfway_changes_nothing_and_the_upgrade_can_be_done_again(db, release, processes):
    before = fill(db)
    doomed = processes.fork(upgrade_with, release(CHANGE + STALL, install=False))
    wait_for(Path("halfway").exists)

    doomed.kill()
    doomed.join()

    with Database(Settings.load()) as reopened:
        assert (version(reopened), drift(reopened), contents(reopened)) == (schema.HEAD, [], before)
    release(CHANGE)
    assert schema.upgrade(db.engine).after == version(db) == NEXT


def test_an_upgrade_that_loses_rows_is_undone(db, release):
    before, earlier = fill(db), schema.HEAD
    release(CHANGE + '    op.execute("DELETE FROM verdicts")')

    with pytest.raises(RemitError, match="would lose or orphan rows of verdicts"):
        schema.upgrade(db.engine)

    assert (version(db), drift(db), contents(db)) == (earlier, [], before)


def test_older_code_refuses_a_newer_schema_in_one_line(db, cli):
    db.write(Tx.execute, sa.text(f"UPDATE alembic_version SET version_num = '{NEXT}'"))

    for arguments in (["run", "Hello", "--detach"], ["db", "upgrade"]):
        [line] = cli(*arguments, code=2).stderr.splitlines()
        assert f"has schema {NEXT}, but this Remit knows only up to {schema.HEAD}. Install the newer Remit" in line
    assert rows(db, t.users) == []


def test_an_older_backup_is_upgraded_as_it_is_restored(db, release, tmp_path):
    old = formats.load(schema.HEAD, tmp_path / "old.db")
    untouched = old.read_bytes()
    release(CHANGE)
    schema.upgrade(db.engine)

    assert backup.restore(db, old)["secrets"] == 1
    assert (findings(db), old.read_bytes()) == ([], untouched)


def test_another_program_s_database_is_left_alone(home):
    with contextlib.closing(sqlite3.connect(home / "remit.db")) as file:
        file.execute("CREATE TABLE users (name)")
    untouched = (home / "remit.db").read_bytes()

    with pytest.raises(RemitError, match="belongs to another program"):
        Database(Settings.load())

    assert (home / "remit.db").read_bytes() == untouched


def test_processes_that_start_together_make_the_tables_once(db, processes, home, monkeypatch):
    if db.postgres:
        db.write(Tx.execute, sa.text("DROP SCHEMA public CASCADE; CREATE SCHEMA public"))
    else:
        monkeypatch.setenv("REMIT_DATABASE_URL", f"sqlite:///{home / 'new.db'}")

    workers = [processes.worker("--until-idle") for _ in range(4)]

    assert [worker.join() or worker.exitcode for worker in workers] == [0] * 4
    with Database(Settings.load()) as new:
        assert (len(rows(new, t.users)), drift(new)) == (1, [])
