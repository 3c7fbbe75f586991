"""Every input of every command is refused at its limit, by a process that has too little memory to hold it."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from remit import Agent
from tests.support.provider import say, turns
from tests.support.shell import sqlite_only
from tests.support.waiting import PATIENCE

pytestmark = sqlite_only
HUGE = 3 * 10**9
# One process runs all the commands, since starting one for each would take most of the time.
RUNNER = """
import contextlib, io, json, os, resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
from remit.interfaces.cli.main import main
for arguments, stdin in json.loads(sys.argv[1]):
    os.dup2(source := os.open(stdin, os.O_RDONLY), 0)
    os.close(source)
    sys.argv, code = ["remit", *arguments], 0
    try:
        main()
    except SystemExit as ending:
        code = ending.code
    print(f"<exit {code}>", file=sys.stderr, flush=True)
"""
FILES = {
    "delegate -f {}.yaml": "32 MB",
    "delegate Go --context @{}.json": "32 MB",
    "run Go --context @{}.json": "32 MB",
    "run Go --output-schema {}.json": "32 MB",
    "run Go --attach {}.png": "20 MB",
    "runs continue last Go --attach {}.png": "20 MB",
    "agents add bob --prompt-file {}.md": "32 MB",
    "agents import {}.md": "32 MB",
    "agents import {}.json": "32 MB",
    "agents import {}.toml": "32 MB",
    "agents import /dev/zero": "32 MB",
    "evals run {}.yaml": "32 MB",
    "evals run {}.csv": "32 MB",
    "evals run {}.jsonl": "32 MB",
    "evals import {}.jsonl": "32 MB",
    "evals save last {}.yaml": "32 MB",
}
STANDARD_INPUTS = {
    "secrets set TOKEN": "64 KB",
    "run Go --stdin": "1 MB",
    "delegate Go --stdin": "1 MB",
    "runs continue last Go --stdin": "1 MB",
    "goals continue 1 Go --stdin": "1 MB",
    "delegate -f /dev/stdin": "32 MB",
}


@pytest.fixture(params=["sparse file", "device", "pipe"])
def endless(request):
    """Makes a path that holds more than there is memory for."""
    with contextlib.ExitStack() as exits:

        def make(path):
            path.unlink(missing_ok=True)
            if request.param == "device":
                path.symlink_to("/dev/zero")
            elif request.param == "pipe":
                os.mkfifo(path)
                exits.callback(os.close, writer := os.open(path, os.O_RDWR))
                exits.callback(exits.enter_context(subprocess.Popen(["yes"], stdout=writer)).kill)
            else:
                path.touch()
                os.truncate(path, HUGE)
            return path

        yield make


def refusals(*commands):
    """What each (command, standard input) said as it failed."""
    given = json.dumps([(command.split(), str(stdin)) for command, stdin in commands])
    done = subprocess.run([sys.executable, "-c", RUNNER, given], capture_output=True, text=True, timeout=PATIENCE)
    *said, rest = done.stderr.split("<exit 2>\n")
    assert (len(said), rest) == (len(commands), ""), done.stderr
    return [" ".join(each.split()) for each in said]


async def test_files_and_standard_inputs(remit, provider, tmp_path, endless):
    provider.script = turns(say("Done."))
    await remit.run(Agent("ann"), "Go")
    for suffix in ("yaml", "json", "jsonl", "csv", "md", "toml", "png"):
        path = endless(tmp_path / f"big.{suffix}")
    commands = [(each.format(tmp_path / "big"), os.devnull) for each in FILES]

    said = refusals(*commands, *((each, path) for each in STANDARD_INPUTS))

    for (command, limit), words in zip((FILES | STANDARD_INPUTS).items(), said, strict=True):
        is_unread = command.startswith("agents import {}") and "is a link to /dev/zero" in words
        assert is_unread or f"is over {limit}" in words, command


@pytest.mark.parametrize(("name", "limit"), [("config.toml", "1 MB"), ("secrets.key", "64 KB")])
def test_files_of_the_home(database_url, home, tmp_path, endless, name, limit):
    endless(home / name)
    (tmp_path / "value").write_text("a-value")

    assert f"{name} is over {limit}" in refusals(("secrets set TOKEN", tmp_path / "value"))[0]


def test_a_backup(database_url, tmp_path, endless):
    assert "that `remit backup` wrote" in refusals((f"restore {endless(tmp_path / 'big.db')}", os.devnull))[0]


def test_an_app_and_the_files_that_an_agent_names(database_url, provider, cli, folder):
    (folder / "skill").mkdir()
    for name in ("app.py", "CLAUDE.md", "skill/SKILL.md"):
        (folder / name).touch()
        os.truncate(folder / name, HUGE)

    app, project = refusals(("run Go --app app.py", os.devnull), ("agents import .", os.devnull))

    assert "app.py is over 32 MB" in app and "CLAUDE.md is over 32 MB" in project
    assert "SKILL.md is over 20 MB" in cli("agents", "add", "ann", "--skill", "skill", code=2).stderr
    os.truncate(folder / "skill/SKILL.md", 10)
    cli("agents", "add", "ann", "--skill", "skill")
    os.truncate(folder / "skill/SKILL.md", 20_000_001)
    assert "SKILL.md is over 20 MB" in cli("run", "Go", "--agent", "ann", code=1).stderr


def test_a_secret_at_its_limit_is_taken(database_url, cli):
    cli("secrets", "set", "TOKEN", stdin="x" * 2**16 + "\r\n")

    assert "64 KB" in cli("secrets", "set", "TOKEN", stdin="x" * (2**16 + 1), code=2).stderr
