import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from remit import Agent, Remit
from tests.support import mcp_server
from tests.support.postgres import free_port
from tests.support.provider import KEY, call, say, turns
from tests.support.tools import outputs, use
from tests.support.waiting import until, wait_for

SERVER = [sys.executable, mcp_server.__file__]
ADD = "notes__sums_add_"  # and a digest, since its own name has a dot


@pytest.fixture
def notes(configure):
    configure(f'[mcp_servers.notes]\ncommand = {json.dumps(SERVER)}\nenv = {{MODE = "quiet"}}')


@pytest.fixture
async def remit(provider):
    """Opened on first use, so that a test can configure its servers first."""
    opened = []

    async def start():
        opened.append(await Remit().__aenter__())
        return opened[0]

    yield start
    await opened[0].__aexit__(None, None, None)


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def adding(provider, **arguments):
    return lambda: (next(name for name in provider.requests[0].tools if name.startswith(ADD)), arguments)


async def test_a_stdio_servers_tools_are_called_and_checked(remit, provider, notes):
    calls = [
        ("notes__about", {}),
        adding(provider, a=2, b=3),
        adding(provider, a="two", b=3),
        ("notes__break_down", {}),
    ]

    about, added, mistyped, broken = await use(await remit(), provider, *calls, mcp_servers=["notes"])

    assert "'MODE': 'quiet'" in about.tool_output
    assert "OPENAI_API_KEY" not in about.tool_output and KEY not in about.tool_output
    assert outputs([added, mistyped]) == ["5", "!a: 'two' is not of type 'integer'."]
    assert broken.is_error and "unknown" not in broken.tool_output


async def test_a_server_that_exits_mid_call_gives_an_unknown_outcome_and_is_restarted(remit, provider, notes, folder):
    def after_it_died_while_idle():
        os.kill(pid := int(provider.requests[-1].results[-1].split()[0]), signal.SIGKILL)
        wait_for(lambda: is_gone(pid))
        return adding(provider, a=1, b=1)()

    calls = [("notes__note_and_exit", {"path": str(folder / "log")}), ("notes__about", {}), after_it_died_while_idle]

    exited, about, added = await use(await remit(), provider, *calls, mcp_servers=["notes"])

    assert exited.is_error and "outcome is unknown" in exited.tool_output
    assert (folder / "log").read_text() == "noted\n"
    assert not about.is_error
    assert outputs([added]) == ["2"]


async def test_only_read_only_tools_run_unasked_for_a_supervised_agent(remit, provider, notes):
    provider.script = turns(call("notes__about"), call("notes__break_down"), say("Done."))
    opened = await remit()

    run = await opened.run(Agent("careful", mcp_servers=["notes"], autonomy_tier="supervised"), "Go.")

    assert run.status == "waiting"
    assert [step.step_type for step in run.steps] == ["tool_call", "tool_result", "tool_call"]
    other = await use(opened, provider, ("notes__about", {}), tools=["calculate"])
    assert "no tool named notes__about" in other[0].tool_output


async def test_the_server_ends_with_the_runtime(provider, notes):
    async with Remit() as remit:
        (about,) = await use(remit, provider, ("notes__about", {}), mcp_servers=["notes"])

    await until(lambda: is_gone(int(about.tool_output.split()[0])))


@contextlib.contextmanager
def serving(port):
    process = subprocess.Popen([*SERVER, str(port)])

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def url():
    with serving(free_port()) as url:
        yield url


async def test_an_http_server_that_was_restarted_is_reached_again(remit, provider, configure, monkeypatch):
    monkeypatch.setenv("NOTES_TOKEN", mcp_server.TOKEN)
    port = free_port()
    with serving(port) as url:
        configure(f'[mcp_servers.notes]\nurl = "{url}"\nbearer_token_env = "NOTES_TOKEN"')
        opened = await remit()
        (before,) = await use(opened, provider, ("notes__about", {}), mcp_servers=["notes"])
    with serving(port):
        (after,) = await use(opened, provider, ("notes__about", {}), mcp_servers=["notes"])

    assert not (before.is_error or after.is_error)
    assert before.tool_output.split()[0] != after.tool_output.split()[0]


async def test_an_http_server_gets_its_token_and_a_call_has_a_deadline(remit, provider, configure, url, monkeypatch):
    configure(f'[mcp_servers.notes]\nurl = "{url}"\nbearer_token_env = "NOTES_TOKEN"\ntimeout_sec = 5')
    monkeypatch.setenv("NOTES_TOKEN", mcp_server.TOKEN)

    hung, added = await use(
        await remit(), provider, ("notes__hang", {}), adding(provider, a=2, b=2), mcp_servers=["notes"]
    )

    assert "no answer within 5 s" in hung.tool_output and "outcome is unknown" in hung.tool_output
    assert outputs([added]) == ["4"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('command = ["no-such-program"]', "no-such-program"),
        ('command = ["sh", "-c", "echo missing licence >&2"]', "missing licence"),
        ('url = "{url}"\nbearer_token_env = "NOTES_TOKEN"', "NOTES_TOKEN is not set"),
        ('url = "{url}"', "401"),
        ("", "either a command or a url"),
    ],
)
async def test_a_server_that_cannot_be_reached_fails_the_run_before_it_spends(
    remit, provider, configure, url, config, cause
):
    configure(f"[mcp_servers.notes]\n{config.format(url=url)}")

    run = await (await remit()).run(Agent("user", mcp_servers=["notes"]), "Go.")

    assert run.status == "failed"
    assert cause in run.error and "[mcp_servers.notes]" in run.error
    assert provider.requests == []


@pytest.mark.real
async def test_the_official_filesystem_server(remit, provider, configure, folder, tmp_path):
    package = "@modelcontextprotocol/server-filesystem@2026.8.31"
    subprocess.run([shutil.which("npm"), "install", "--prefix", tmp_path / "npm", "--no-audit", package], check=True)
    command = [str(tmp_path / "npm/node_modules/.bin/mcp-server-filesystem"), str(folder)]
    configure(f"[mcp_servers.fs]\ncommand = {json.dumps(command)}")
    (tmp_path / "outside.txt").write_text("private")

    written, read, outside = await use(
        await remit(),
        provider,
        ("fs__write_file", {"path": str(folder / "a.txt"), "content": "héllo"}),
        ("fs__read_text_file", {"path": str(folder / "a.txt")}),
        ("fs__read_text_file", {"path": str(tmp_path / "outside.txt")}),
        mcp_servers=["fs"],
    )

    assert not written.is_error and (folder / "a.txt").read_text() == "héllo"
    assert read.tool_output == "héllo"
    assert outside.is_error and "private" not in outside.tool_output
