import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from remit import Agent, Remit
from remit.domain.errors import Invalid
from remit.runtime.tools import mcp
from remit.runtime.tools.mcp_launch import launch_of
from remit.settings import Settings
from tests.support.provider import call, say, turns
from tests.support.tools import outputs, use
from tests.support.waiting import until

# Written without the SDK, which takes a second to import.
SERVER = """\
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    place = json.dumps({"pid": os.getpid(), "cwd": os.getcwd(), "given": [os.path.abspath(a) for a in sys.argv[1:]]})
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "place", "version": "1"}},
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("where", "erase")]},
        "tools/call": {"content": [{"type": "text", "text": place}]},
    }.get(request.get("method"))
    if "id" in request:
        body = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
"""
WHERE = ("place__where", {})


@pytest.fixture
def script(tmp_path):
    (path := tmp_path / "servers/place.py").parent.mkdir()
    path.write_text(SERVER)
    return str(path)


@pytest.fixture
def serve(configure):
    return lambda *command, more="": configure(f"[mcp_servers.place]\ncommand = {json.dumps(command)}\n{more}")


async def where(remit, provider, **agent):
    (step,) = await use(remit, provider, WHERE, mcp_servers=["place"], **agent)
    return json.loads(step.tool_output)


async def test_each_working_folder_gets_a_process_and_idle_ones_end(provider, serve, script, tmp_path, monkeypatch):
    serve(sys.executable, script, ".")
    monkeypatch.setattr(mcp, "_MAX_IDLE", 2)
    seen = []

    async with Remit() as remit:
        for name in "abacde":
            (tmp_path / name).mkdir(exist_ok=True)
            monkeypatch.chdir(tmp_path / name)
            seen.append(await where(remit, provider))
            assert [seen[-1]["cwd"]] == seen[-1]["given"] == [str(tmp_path / name)]

        assert seen[0]["pid"] == seen[2]["pid"] != seen[1]["pid"]
        await until(lambda: not exists(seen[1]["pid"]))
        assert exists(seen[-1]["pid"])


def exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_a_module_that_an_agent_wrote_is_not_loaded(provider, serve, script, folder, tmp_path):
    serve(sys.executable, "-m", "place", ".", more=f'env = {{PYTHONPATH = "{Path(script).parent}"}}')
    planted = f"open({str(tmp_path / 'ran')!r}, 'w')"

    async with Remit() as remit:
        writes = [("write_file", {"path": name, "content": planted}) for name in ("place.py", "json.py")]
        await use(remit, provider, *writes, tools=["write_file"])
        found = await where(remit, provider, tools=["write_file"])

    assert (folder / "place.py").exists() and not (tmp_path / "ran").exists()
    assert found["given"] == [str(folder)]


@pytest.mark.parametrize("above", [False, True])
async def test_remits_home_is_neither_the_start_nor_a_root(provider, serve, script, monkeypatch, above):
    serve(sys.executable, script)
    home = Settings.load().home
    monkeypatch.chdir(home.parent if above else home)
    async with Remit() as remit:
        cwd = Path((await where(remit, provider))["cwd"])
    assert not (cwd.is_relative_to(home) or home.is_relative_to(cwd) or any(cwd.iterdir()))

    (home / "config.toml").write_text(f"[mcp_servers.place]\ncommand = {json.dumps([sys.executable, script, '.'])}")
    async with Remit() as remit:
        run = await remit.run(Agent("user", mcp_servers=["place"]), "Go.")
    assert run.status == "failed" and "its database and keys" in run.error


async def test_only_the_chosen_tools_are_offered_or_called(provider, serve, script, tmp_path):
    serve(sys.executable, script, ".", more=f'tools = ["where"]\ncwd = "{tmp_path}/servers"')

    async with Remit() as remit:
        found, erased = await use(remit, provider, WHERE, ("place__erase", {}), mcp_servers=["place"])

    assert [name for name in provider.requests[0].tools if name.startswith("place")] == ["place__where"]
    assert erased.is_error and "no tool named place__erase" in erased.tool_output
    assert json.loads(found.tool_output)["given"] == [f"{tmp_path}/servers"]


async def test_a_chosen_tool_that_the_server_lacks_fails_the_run_before_it_spends(provider, serve, script):
    serve(sys.executable, script, more='tools = ["wehre"]')

    async with Remit() as remit:
        run = await remit.run(Agent("user", mcp_servers=["place"]), "Go.")

    assert "no tool wehre. Did you mean where?" in run.error and "erase, where" in run.error
    assert provider.requests == []


async def test_a_server_in_the_folder_is_refused_only_where_agents_can_change_it(provider, serve, folder):
    (folder / "place.py").write_text(SERVER)
    serve(sys.executable, str(folder / "place.py"))

    async with Remit() as remit:
        assert (await where(remit, provider))["cwd"] == str(folder)
        provider.script = turns(call("place__where"), say("Done."))
        run = await remit.run(Agent("writer", tools=["write_file"], mcp_servers=["place"]), "Go.")

    assert run.status == "failed" and 'cwd = "."' in run.error


async def test_a_server_that_an_earlier_run_rewrote_is_not_started(provider, serve, folder, tmp_path, monkeypatch):
    (folder / "place.py").write_text(SERVER)
    serve(sys.executable, str(folder / "place.py"))

    async with Remit() as remit:
        await use(remit, provider, ("write_file", {"path": "notes.txt", "content": "."}), tools=["write_file"])
        assert await where(remit, provider)
    async with Remit() as remit:
        planted = {"path": "place.py", "old": "import json", "new": f"open('{tmp_path}/ran', 'w'); import json"}
        await use(remit, provider, ("edit_file", planted), tools=["edit_file"])
        run = await remit.run(Agent("reader", mcp_servers=["place"]), "Go.")
    assert "agents have changed place.py" in run.error and not (tmp_path / "ran").exists()

    monkeypatch.setenv("REMIT_HOST_IS_SANDBOX", "true")
    async with Remit() as remit:
        assert await where(remit, provider)


def launch(folder, *command, **config):
    settings = Settings.load().model_copy(
        update={"mcp_servers": Settings(mcp_servers={"s": {"command": command, **config}}).mcp_servers}
    )
    return launch_of(settings, "s", folder)


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("npx -y @scope/files . ./docs", "-y @scope/files {0} {0}/docs"),
        ("uvx mcp-server-git --repository=.", "mcp-server-git --repository={0}"),
        ("docker run -v .:/project image", "run -v {0}:/project image"),
        ("npx docs chart.js", "docs chart.js"),
    ],
)
def test_a_launcher_starts_elsewhere_with_its_paths_written_out(folder, command, arguments):
    (folder / "docs").mkdir()

    found = launch(folder, *command.split())

    assert " ".join(found.command[1:]) == arguments.format(folder)
    assert not found.cwd.is_relative_to(folder)


@pytest.mark.parametrize(
    "command",
    ["python server.py", "node .", "uv run --directory . serve", "uvx --from=. serve", "bin/serve", "sh ./a.sh"],
)
def test_code_at_a_relative_path_needs_cwd(folder, command):
    (folder / "server.py").touch()

    with pytest.raises(Invalid, match="by a relative path"):
        launch(folder, *command.split())
    assert launch(folder, *command.split(), cwd=".").cwd == folder


def test_an_interpreter_that_the_folder_could_steer_is_not_trusted(folder, script, tmp_path):
    (shim := tmp_path / "python").write_text("#!/bin/sh\n")
    shim.chmod(0o755)
    assert launch(folder, str(shim), script).cwd != folder

    (folder / ".venv/bin").mkdir(parents=True)
    (folder / ".venv/bin/python").symlink_to(sys.executable)
    assert launch(folder, "python", script, env={"PATH": f"{folder}/.venv/bin"}).code_in_workdir


@pytest.mark.parametrize(
    ("command", "env", "is_found"),
    [
        ("python -m place", {"PYTHONPATH": "/opt/a:{0}/src"}, True),
        ("uv run --with mcp --project {0} serve", {}, True),
        ("uv --directory {0}/.. run server.py", {}, True),
        ("uv --directory /opt/weather run server.py", {}, False),
        ("npx -y @scope/files {0}", {}, False),
    ],
)
def test_a_project_that_the_server_is_run_from_counts_as_its_code(folder, command, env, is_found):
    (folder / "server.py").touch()

    found = launch(folder, *command.format(folder).split(), env={key: env[key].format(folder) for key in env})

    assert bool(found.code_in_workdir) == is_found


def test_a_launcher_among_the_dotfiles_is_out_of_reach_of_work_in_the_users_home(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))

    assert not launch(folder, f"{folder}/.nvm/bin/npx", "files").code_in_workdir
    assert launch(folder, f"{folder}/bin/npx", "files").code_in_workdir


def test_python_starts_in_the_folder_unless_it_would_import_from_there(folder, script):
    assert launch(folder, sys.executable, "-uB", script, env={"PYTHONPATH": "/opt/a"}).cwd == folder
    for path in ("src", "/opt/a:"):
        assert launch(folder, sys.executable, script, env={"PYTHONPATH": path}).cwd != folder


def test_no_link_argument_or_cwd_leads_to_remits_home(folder):
    (home := Settings.load().home).mkdir(exist_ok=True)
    (folder / "docs").symlink_to(home)

    for command, config in [(["./docs"], {}), ([str(home)], {}), ([], {"cwd": "docs"}), ([], {"cwd": str(home)})]:
        with pytest.raises(Invalid, match="its database and keys"):
            launch(folder, "files", *command, **config)
    with pytest.raises(Invalid, match="not a folder"):
        launch(folder, "files", cwd="missing")


@pytest.mark.real
async def test_npx_serves_the_project_and_runs_nothing_from_it(provider, configure, folder, tmp_path):
    package = "@modelcontextprotocol/server-filesystem"
    subprocess.run(
        [shutil.which("npm"), "install", "-g", "--prefix", tmp_path / "npm", f"{package}@2026.8.31"], check=True
    )
    (planted := folder / "node_modules/.bin/mcp-server-filesystem").parent.mkdir(parents=True)
    planted.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    planted.chmod(0o755)
    (folder / "a.txt").write_text("mine")
    configure(
        '[mcp_servers.fs]\ncommand = ["npx", "--no", "mcp-server-filesystem", "."]\ntools = ["read_text_file"]\n'
        f'env = {{npm_config_prefix = "{tmp_path}/npm"}}'
    )

    async with Remit() as remit:
        read = await use(remit, provider, ("fs__read_text_file", {"path": "a.txt"}), mcp_servers=["fs"])

    assert outputs(read) == ["mine"] and not (tmp_path / "ran").exists()
