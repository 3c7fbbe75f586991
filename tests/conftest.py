"""Every test gets a clean environment, a home and a folder of its own. One that uses a database runs on both."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest

from remit import Remit
from remit.services.operations.users import first_user
from remit.settings import Settings
from remit.store.database import Database
from tests.support import postgres
from tests.support.command import Command
from tests.support.fleet import fleet  # noqa: F401
from tests.support.provider import INPUT_RATE, KEY, MODEL, OUTPUT_RATE, Provider
from tests.support.sandboxes import each_sandbox, srt_folder, with_srt  # noqa: F401
from tests.support.server import api, server  # noqa: F401

_KEPT = (
    "PATH",
    "HOME",
    "LANG",
    "LC_",
    "TMPDIR",
    "PYTEST_",
    "HF_",
    "SSL_CERT_",
    "REQUESTS_CA_",
    "NODE_EXTRA_CA_",
    "PIP_",
)
_names = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that would be skipped.")


def pytest_terminal_summary(terminalreporter):
    if not postgres.programs():
        terminalreporter.write_line("PostgreSQL's server programs aren't installed, so only SQLite was tested.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped, which --no-skips forbids: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Remit's home. No key, URL or setting of the machine reaches a test."""
    for name in list(os.environ):
        if not name.startswith(_KEPT):
            monkeypatch.delenv(name)
    path = tmp_path / "home"
    path.mkdir()
    rates = f"input = {INPUT_RATE}\noutput = {OUTPUT_RATE}\n"
    (path / "config.toml").write_text(f'[prices."{MODEL}"]\n{rates}[prices."anthropic:scripted"]\n{rates}')
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("REMIT_HOME", str(path))
    monkeypatch.setenv("REMIT_MODEL", MODEL)
    monkeypatch.setenv("REMIT_RETRY_BASE_SECONDS", "0.01")
    return path


@pytest.fixture
def configure(home):
    """Add tables to config.toml. Set plain keys through REMIT_ variables. Do both before `db` or `remit` opens."""

    def add(text):
        with (home / "config.toml").open("a") as file:
            file.write(f"\n{text}\n")

    return add


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, which agents work in."""
    path = tmp_path / "folder"
    path.mkdir()
    monkeypatch.chdir(path)
    return path


@pytest.fixture
def provider(monkeypatch):
    provider = Provider()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    yield provider
    provider.close()
    assert provider.violations == []


@pytest.fixture(scope="session")
def cluster():
    if not postgres.programs():
        pytest.skip("PostgreSQL's server programs aren't installed")
    with postgres.Cluster(fsync="off") as cluster:  # tests that crash a server start their own
        cluster.sql("CREATE DATABASE migrated")
        Database(Settings.model_construct(database_url=cluster.url("migrated"))).close()
        yield cluster


@pytest.fixture(scope="session")
def migrated_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("migrated") / "remit.db"
    Database(Settings.model_construct(database_url=f"sqlite:///{path}")).close()
    return path


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, home, monkeypatch):
    """An empty, migrated database of each kind. `pytest.mark.parametrize(..., indirect=True)` picks one."""
    if request.param == "sqlite":
        url = f"sqlite:///{shutil.copy(request.getfixturevalue('migrated_file'), home / 'remit.db')}"
        monkeypatch.setenv("REMIT_DATABASE_URL", url)
        yield url
        return
    cluster, name = request.getfixturevalue("cluster"), f"test_{next(_names)}"
    cluster.sql(f"CREATE DATABASE {name} TEMPLATE migrated STRATEGY FILE_COPY")
    monkeypatch.setenv("REMIT_DATABASE_URL", cluster.url(name))
    yield cluster.url(name)
    cluster.sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def db(database_url):
    with Database(Settings.load()) as db:
        yield db


@pytest.fixture
def owner(db):
    return first_user(db)


@pytest.fixture
async def remit(database_url, provider):
    async with Remit() as remit:
        yield remit


@pytest.fixture
def cli(folder, tmp_path):
    """The installed command. It uses the home's own SQLite file unless the test also asks for a database."""
    command = Command(folder, tmp_path)
    yield command
    command.close()
