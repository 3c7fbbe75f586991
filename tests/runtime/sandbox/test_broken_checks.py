"""When a check's failure is no verdict on the work, and when the sandbox only may be its cause."""

import asyncio
import venv

import pytest

from remit.runtime import sandbox
from remit.runtime.tools import check
from tests.support.files import commit, make
from tests.support.shell import sqlite_only

pytestmark = sqlite_only


def verifier(cmd, cwd=None):
    return {"cmd": cmd, "cwd": cwd, "timeout_sec": 60}


def judged(attempt, cmd, **options):
    """Why it is broken, and what is suspected."""
    done = asyncio.run(sandbox.run_shell(sandbox.Site.of(attempt.context), cmd, 60, **options))
    return check.broken(attempt.context, verifier(cmd), done), check.suspicion(attempt.context, done)


def showing(attempt, path):
    attempt.context.settings = attempt.context.settings.model_copy(update={"sandbox_paths": [path]})


@pytest.mark.parametrize("sandboxed", [True, False])
def test_a_check_that_is_killed_is_broken_but_a_crash_is_the_codes_own(attempt_in, folder, sandboxed):
    attempt = attempt_in(folder)
    attempt.context.copy, attempt.context.settings = (
        None,
        attempt.context.settings.model_copy(update={"sandbox": sandboxed}),
    )

    assert "killed (SIGKILL)" in judged(attempt, "kill -9 $$")[0]
    assert "killed (SIGTERM)" in judged(attempt, "sh -c 'kill $$' && true")[0]
    assert judged(attempt, "ulimit -c 0; kill -ABRT $$") == judged(attempt, "echo 1 failed; false") == (None, "")


@pytest.mark.parametrize(
    "cmd", ["sh run.sh", "test -f ../common/data", "python -c \"open('{}/common/data')\"", "cat ./../common/data"]
)
def test_a_hidden_path_is_named_with_its_setting(attempt_in, folder, tmp_path, cmd):
    make(tmp_path, {"common/data": "rows", "folder/run.sh": f"cat {tmp_path}/common/data"})
    attempt, cmd = attempt_in(folder), cmd.format(tmp_path)

    why = judged(attempt, cmd)[0]
    assert f"{tmp_path}/common/data" in why and "sandbox_paths" in why
    attempt.context.owner_is_admin = False
    assert judged(attempt, cmd)[0] is None
    showing(attempt, tmp_path / "common")
    assert judged(attempt, cmd) == (None, "")


def test_a_hidden_path_that_a_check_only_writes_is_no_excuse(attempt_in, folder, tmp_path):
    make(tmp_path, {"log": "from the user's own run"})
    attempt = attempt_in(folder)

    assert (
        judged(attempt, f"false > {tmp_path}/log")
        == judged(attempt, f"echo failed --log={tmp_path}/log; false")
        == (None, "")
    )


@pytest.mark.parametrize(
    "cmd",
    [
        "python -c \"import os; assert os.environ.get('PORT', 'missing') == '80', 'PORT is missing'\"",
        "python -c \"{}['PORT']\"",
        "echo 'warning: getaddrinfo EAI_AGAIN'; python -c 'assert 1 == 2'",
        "echo 'GET /var/log 404 Not Found'; false",
        "echo \"Error: Cannot find module '../utils'\"; false",
        "grep -q .env .gitignore",
        "grep -q /var/log .gitignore 2>/dev/null",
        "python -c 'import signal; signal.raise_signal(signal.SIGALRM)'",
    ],
)
def test_an_ordinary_failure_is_a_verdict(attempt_in, folder, tmp_path, cmd):
    make(tmp_path, {"utils/index.js": "", "folder/.env": "PORT=80\n", "folder/.gitignore": ""})

    assert judged(attempt_in(folder), cmd)[0] is None


def test_a_check_is_killed_if_what_make_ran_was(attempt_in, folder):
    make(folder, {"Makefile": "killed:\n\t@kill -9 $$$$\nfailed:\n\t@echo Killed; false\n"})
    attempt = attempt_in(folder)

    assert "killed (SIGKILL)" in judged(attempt, "make killed")[0]
    assert judged(attempt, "make failed")[0] is None


def test_a_path_that_is_missing_everywhere_is_only_suspected(attempt_in, folder, home):
    make(folder, {"a.py": ""})
    attempt = attempt_in(folder)

    for cmd in ("cat /srv/no-such-file", f"rm a.py; cat {folder}/a.py", f"cat {home}/config.toml", "cd /tmp; cat x"):
        why, suspected = judged(attempt, cmd)
        assert (why, suspected.startswith("The sandbox may be the cause")) == (None, True)


def test_the_network_is_blamed_only_if_the_check_had_none(attempt_in, folder, provider):
    attempt, unresolved = attempt_in(folder), "echo 'curl: (6) Could not resolve host: example.com'; exit 6"

    assert "`network`" in judged(attempt, unresolved)[0]
    assert judged(attempt, unresolved, network=True) == (None, "")
    why, suspected = judged(attempt, f"exec 3<>/dev/tcp/{provider.url.removeprefix('http://').replace(':', '/')}")
    assert (why, "network" in suspected) == (None, True)


def test_a_hidden_env_file_is_blamed_for_its_own_variables(attempt_in, folder):
    make(folder, {".env": "export SHOP_URL=private-words\n"})
    attempt, needs = attempt_in(folder), "set -a; . ./.env; python -c 'import os; os.environ[\"{}\"]'"

    why = judged(attempt, needs.format("SHOP_URL"))[0]
    assert f"{folder}/.env" in why and "sandbox_paths" in why and "private-words" not in why
    assert ".env" in judged(attempt, "test -s .env")[0]
    assert judged(attempt, needs.format("OTHER"))[0] is None
    showing(attempt, folder / ".env")
    assert attempt.run(f"{needs.format('SHOP_URL')}; echo > .env").endswith("Read-only file system")
    assert judged(attempt, needs.format("SHOP_URL")) == (None, "")


def test_a_project_that_begins_above_the_folder_is_named(attempt_in, folder):
    commit(folder, {"app/a": "", "package.json": '{"scripts": {"test": "true"}}'})
    attempt = attempt_in(folder / "app")

    why = judged(attempt, "npm test")[0]
    assert f"the project {folder}," in why and "sandbox_paths" in why
    showing(attempt, folder)
    assert judged(attempt, "npm test") == (None, "")


def test_a_workspaces_other_package_is_named(attempt_in, folder):
    commit(folder, {"app/a.js": "require('common')", "common/index.js": "", ".gitignore": "node_modules"})
    (folder / "node_modules").mkdir()
    (folder / "node_modules/common").symlink_to("../common")
    attempt = attempt_in(folder / "app")

    assert f"It needs {folder}/common," in judged(attempt, "node a.js")[0]
    assert judged(attempt, "node -e \"require('absent')\"")[0] is None
    showing(attempt, folder / "common")
    assert judged(attempt, "node a.js") == (None, "")


@pytest.mark.parametrize("name", [".venv", "venv"])
@pytest.mark.parametrize("in_a_copy", [True, False])
def test_the_folders_own_programs_need_no_activation(attempt_in, folder, name, in_a_copy):
    venv.create(folder / name, symlinks=True)
    for place in (f"{name}/bin/runner", "node_modules/.bin/lint", "web/node_modules/.bin/lint"):
        make(folder, {place: f"#!/bin/sh\necho {place}"})
        (folder / place).chmod(0o755)
    attempt = attempt_in(folder)
    attempt.context.copy = attempt.copy if in_a_copy else None

    def missing(cmd, cwd=None):
        return asyncio.run(check.missing_program(attempt.context, verifier(cmd, cwd)))

    assert attempt.run("runner; lint") == f"{name}/bin/runner\nnode_modules/.bin/lint"
    assert attempt.run("lint; echo $VIRTUAL_ENV", cwd="web") == f"web/node_modules/.bin/lint\n{folder}/{name}"
    assert [missing(cmd) for cmd in ("absent -q | tail", "CI=1 absent", "cd web && absent")] == ["absent"] * 3
    fine = ("runner -q", "./absent.sh", "bin/absent", "absent || true", "f() { :; }; f", "if true; then :; fi", "A=b")
    assert [*map(missing, fine), missing("cd later && absent"), missing("absent", "later")] == [None] * 9
