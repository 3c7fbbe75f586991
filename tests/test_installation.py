"""The wheel, installed with no extras in a new environment, far from the checkout."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from remit import __version__
from tests.support.command import Command
from tests.support.provider import call, say
from tests.support.server import client_of, serve
from tests.support.teams import agent, crew, propose, task

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    venv = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "wheel", "-q", "--no-deps", "-w", venv / "dist", ROOT], check=True)
    (wheel,) = (venv / "dist").iterdir()
    subprocess.run([venv / "bin/pip", "install", "-q", "-c", ROOT / "constraints.txt", wheel], check=True)
    return venv


@pytest.fixture
def cli(venv, folder, tmp_path):
    with contextlib.closing(Command(folder, tmp_path, venv / "bin/remit")) as command:
        yield command


def test_it_runs_a_goal_and_serves_its_page(cli, provider):
    proposal = propose(task("write"), agents=[agent("ann", "write_file")])
    writing = [call("write_file", path="NOTES.md", content="notes"), say("Written.")]
    provider.script = crew(coordinator=[proposal, say("The notes are there.")], write=writing)

    goal = cli.json("delegate", "Write the notes", "--verify", "test -s NOTES.md", "--yes")

    assert (goal["status"], goal["verified"], goal["spent_micros"]) == ("completed", True, provider.bill)
    with client_of(serve(cli), cli("keys", "create").stdout.strip()) as client:
        page = client.get(f"/goals/{goal['id']}").text
        assert "The notes are there." in page
        assert [client.get(path).status_code for path in re.findall(r'"(/static/.*?)"', page)] == [200] * 3
    cli("doctor")


def test_it_is_typed_and_completes_commands(cli, venv):
    # Completion loads every command, so this also fails on an import that only an extra provides.
    asked = {"_REMIT_COMPLETE": "complete_bash", "COMP_WORDS": "remit runs f", "COMP_CWORD": "2"}

    assert cli(env=asked).stdout == "fork\n"
    assert cli("--version").stdout == f"remit {__version__}\n"
    assert list(venv.glob("lib/*/site-packages/remit/py.typed"))


def test_what_needs_an_extra_names_it(cli, provider, folder, monkeypatch):
    run = cli.json("run", "Hello")
    assert "`otel` extra" in cli("runs", "export", run["id"], "--endpoint", provider.url, code=2).stderr
    on_postgres = {"REMIT_DATABASE_URL": f"postgresql:///remit?host={folder}"}
    assert "`postgres` extra" in cli("runs", "list", env=on_postgres, code=2).stderr
    monkeypatch.delenv("REMIT_MODEL")
    assert "`local` extra" in cli("run", "Hello", code=2).stderr
    assert "`local` extra" in cli("doctor", code=None).stdout
