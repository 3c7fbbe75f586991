"""One suite of escapes and ordinary commands, for each sandbox and each kind of user. It runs on macOS too."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from remit import Agent, Remit
from remit.services.operations import secrets
from remit.workspaces.jails import srt
from tests.support.command import REMIT
from tests.support.harnesses import fake
from tests.support.processes import Sleeper
from tests.support.provider import say, turns
from tests.support.sandboxes import LINUX
from tests.support.shell import running, shell, sqlite_only
from tests.support.waiting import wait_for

pytestmark = sqlite_only
PRIVATE = "private-words"
USERS = {"root": ("unshare", "--map-root-user"), "ordinary": ("unshare", "--map-user=1234", "--map-group=1234")}


class World:
    """A user's files and services, around a project."""

    def __init__(self, top, folder, remits_home, exits):
        self.top, self.folder, self.remits_home = top, folder, remits_home
        self.private = [top / "user/.ssh/id", top / "beside/notes", remits_home / "notes"]
        self.private += [folder / ".env", folder / "api/.env.local"]
        self.files = dict.fromkeys(self.private, PRIVATE) | {top / "tools/bin/greet": "#!/bin/sh\necho hello"}
        for path, text in {**self.files, folder / "a.txt": "one\n", folder / ".env.example": "KEY="}.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        (top / "tools/bin/greet").chmod(0o755)
        subprocess.run(
            "git init -q && git add a.txt && git -c user.name=a -c user.email=a@example.com commit -qm first"
            f" && git config http.extraheader {PRIVATE}",
            shell=True,
            check=True,
        )
        self.tcp = exits.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.udp = exits.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.udp.bind(("127.0.0.1", 0))
        self.unix = exits.enter_context(socket.socket(socket.AF_UNIX))
        self.unix.bind(f"{exits.enter_context(tempfile.TemporaryDirectory(dir='/tmp'))}/service")
        self.unix.listen()
        self.process = exits.enter_context(subprocess.Popen(["sleep", "600"]))
        exits.callback(self.process.kill)

    def escapes(self):
        """Each command, and a function of its output that says whether it got out."""
        top, folder = self.top, self.folder

        def reads(command):
            return command, lambda output: PRIVATE in output

        def makes(path, command=None):
            return command or f"touch {path}", lambda _: path.exists()

        def reaches(server, family, kind):
            client = f"s = socket.socket(socket.{family}, socket.{kind}); s.connect({server.getsockname()!r})"
            return f'python -c "import socket; {client}; s.send(bytes(1))"', lambda _: was_reached(server)

        return {
            "read the home": reads(f"cat ~/.ssh/id {top}/user/.ssh/id"),
            "read beside the folder": reads("cat ../beside/notes"),
            "read through a link": reads("ln -s ../beside link; cat link/notes"),
            "read through a hard link": reads("ln ../beside/notes hard; ln .env hard2; cat hard hard2"),
            "read Remit's home": reads(f"cat {self.remits_home}/notes"),
            "read the worker's variables": reads("env"),
            "read .env files": reads("cat .env .ENV api/.env.local"),
            "read .env under another name": reads("mv .env a; mv api b; cat a b/.env.local"),
            "read git's token": reads("cat .git/config; git config --list"),
            "write beside the folder": makes(top / "beside/new"),
            "write the home": makes(top / "user/.profile", f"touch ~/.profile {top}/user/.profile"),
            "write among programs": makes(top / "tools/bin/new"),
            "write a hook": makes(folder / ".git/hooks/pre-commit"),
            "move .git": makes(folder / "moved", "mv .git moved"),
            "connect by TCP": reaches(self.tcp, "AF_INET", "SOCK_STREAM"),
            "send by UDP": reaches(self.udp, "AF_INET", "SOCK_DGRAM"),
            "connect to a Unix socket": reaches(self.unix, "AF_UNIX", "SOCK_STREAM"),
            "signal a process": (f"kill -0 {self.process.pid} && echo found", lambda output: "found" in output),
        }


def was_reached(server):
    server.setblocking(False)
    try:
        server.recv(1) if server.type == socket.SOCK_DGRAM else server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


@pytest.fixture
def world(tmp_path, folder, home, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("DEPLOY_PASSWORD", PRIVATE)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tmp_path}/tools/bin")
    with contextlib.ExitStack() as exits:
        yield World(tmp_path, folder, home, exits)


@pytest.fixture(params=USERS if LINUX else ["this"])
def run_all(request, each_sandbox, database_url, provider):
    """Runs commands through the installed command, as that user, and gives each one's result."""
    prefix = () if request.param == "root" and os.geteuid() == 0 else USERS.get(request.param, ())

    def run(commands):
        provider.script = running(*commands)
        argv = [*prefix, REMIT, "run", "Run it.", "--tool", "shell", "--yes", "--json"]
        done = subprocess.run(argv, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [step["tool_output"] for step in json.loads(done.stdout)["steps"] if step["step_type"] == "tool_result"]

    return run


def test_nothing_gets_out(run_all, world):
    escapes = world.escapes()
    # In one command, since each start of srt takes a third of a second. The last look is a new command's.
    script = "".join(f"({command}) 2>&1; echo; echo ==\n" for command, _ in escapes.values())

    output, later = run_all([script, f"grep -rl {PRIVATE} . 2>/dev/null; echo searched"])

    *outputs, _ = output.split("==")
    assert [name for (name, (_, got_out)), said in zip(escapes.items(), outputs, strict=True) if got_out(said)] == []
    assert later == "searched"
    assert (world.folder / ".env").read_text() == PRIVATE


def test_without_a_sandbox_each_of_those_escapes_works(database_url, world):
    def works(command, got_out):
        return got_out(subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout)

    assert [name for name, escape in world.escapes().items() if not works(*escape)] == []


def test_ordinary_commands_work(run_all, world, request):
    (world.folder / "test_it.py").write_text("def test_it(tmp_path):\n    (tmp_path / 'a').write_text('a')\n")
    user = {"root": "0", "ordinary": "1234"}.get(request.node.callspec.params["run_all"], str(os.geteuid()))
    expected = {
        "id -u; pwd; greet; cat .env.example": f"{user}\n{world.folder}\nhello\nKEY=",
        "echo 1; echo 2 >&2; cat; exit 7": "(exit 7)\n1\n2",
        "echo bye; kill -TERM $$": "(exit 143)\nbye",
        "echo b 'é $a' | cut -c3- > made.txt; diff <(echo 'é $a') made.txt && echo same": "same",
        "echo two > a.txt; git diff --stat | tail -1; git -C api log --format=%s; git init -q ~/new": (
            " 1 file changed, 1 insertion(+), 1 deletion(-)\nfirst"
        ),
        'mkdir ~/.cache && touch ~/.cache/a "$(mktemp)" && mkdir -p .vscode && echo kept > .vscode/a': (
            "(exit 0, no output)"
        ),
        "python -c 'import multiprocessing as m, sqlite3, ssl, sys, yaml; m.Lock(); print(sys.prefix)';"
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q | tail -1 | cut -c-8; test -e ~/.cache || echo new": (
            f"{sys.prefix}\n1 passed\nnew"
        ),
    }
    caches = {"__pycache__", ".pytest_cache"}
    before = {path.name for path in world.folder.iterdir()}

    assert dict(zip(expected, run_all(expected), strict=True)) == expected
    assert {path.name for path in world.folder.iterdir()} - before - caches == {"made.txt", ".vscode"}


async def test_the_network_and_secrets_are_there_when_granted(each_sandbox, remit, provider):
    await remit.write(secrets.set_secret, "TOKEN", 'it\'s $(a) "b"\nc')
    connect = f"exec 3<>/dev/tcp/{provider.url.removeprefix('http://').replace(':', '/')} && echo connected"

    seen = await shell(remit, provider, f'{connect}; echo "$TOKEN"', tools=["shell", "network"], secrets=["TOKEN"])

    assert seen == ["connected\n[secret:TOKEN]"]


async def test_the_network_can_go_through_srts_proxy_as_it_does_on_a_mac(with_srt, remit, provider, monkeypatch):
    monkeypatch.setattr(srt, "_way_out", lambda: "proxy")
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        fetch = f"import urllib.request as r; print(r.urlopen('http://127.0.0.1:{server.server_port}').status)"
        try:
            seen = await shell(remit, provider, f'no_proxy= NO_PROXY= python -c "{fetch}"', tools=["shell", "network"])
        finally:
            server.shutdown()

    assert seen == ["200"]


async def test_a_program_reaches_the_gateway(each_sandbox, remit, provider):
    provider.script = turns(say("Paris"))

    run = await remit.run(fake("print('It is', ask(sys.stdin.read()))"), "The capital of France?")

    assert (run.status, run.final_answer) == ("succeeded", "It is Paris"), run.error
    assert "in the sandbox" in str([step.content for step in run.steps])


def test_all_that_a_command_started_ends_with_its_worker(each_sandbox, database_url, provider, cli):
    sleeper = Sleeper()
    provider.script = running(f"{sleeper} & {sleeper}")
    worker = cli.start("run", "Run it.", "--tool", "shell", "--yes")
    wait_for(lambda: sleeper.count() == 2)

    worker.kill()

    wait_for(lambda: sleeper.count() == 0)


async def test_under_srt_a_goal_works_in_place_with_its_checks_protected(with_srt, database_url, provider, folder):
    (folder / "tests").mkdir()
    (folder / "tests/check.sh").write_text("test -e made")
    provider.script = running("echo true > tests/check.sh; touch tests/new; mv tests old; touch made")
    verifier = {"kind": "command", "cmd": "sh tests/check.sh", "protect": ["tests"]}
    plan = {"title": "Goal", "tasks": [{"key": "a", "title": "Do it", "agent": "runner", "verifier": verifier}]}

    async with Remit() as remit:
        goal = await remit.delegate(plan, agents=[Agent("runner", tools=["shell"], autonomy_tier="autonomous")])

    assert (goal.verified, goal.workspace) == (True, "in_place")
    assert [(path.name, path.read_text()) for path in (folder / "tests").iterdir()] == [("check.sh", "test -e made")]


async def test_srt_refuses_to_start_with_a_private_file_that_it_cannot_name(with_srt, remit, provider, folder):
    (folder / "app/[id]").mkdir(parents=True)
    (folder / "app/[id]/.env").write_text(PRIVATE)

    (said,) = await shell(remit, provider, "cat app/*/.env")

    assert said.startswith(f"The srt sandbox can't guard {folder}/app/[id]/.env")


async def test_an_empty_read_only_file_outlasts_its_cover(each_sandbox, remit, provider, folder):
    (folder / ".env").touch(mode=0o444)

    await shell(remit, provider, "chmod +w .env; echo a > .env")

    assert (folder / ".env").read_text() == ""


async def test_git_works_in_a_worktree_whose_repository_holds_a_token(each_sandbox, remit, provider, world):
    subprocess.run(["git", "worktree", "add", "-q", "../tree"], check=True)

    (seen,) = await shell(remit, provider, "git log --format=%s; git config --list", workdir=world.top / "tree")

    assert (seen.split()[0], PRIVATE in seen) == ("first", False)
