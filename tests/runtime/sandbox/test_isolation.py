"""What a sandboxed command can and can't reach."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from remit import Remit
from tests.support.shell import running, shell, sqlite_only

pytestmark = sqlite_only
PRIVATE = "private-words"


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    path = tmp_path / "user"
    for name in (".ssh/id", ".netrc", ".cargo/credentials.toml", ".local/share/keyring", "diary.txt"):
        write(path / name)
    monkeypatch.setenv("HOME", str(path))
    return path


def write(path, text=PRIVATE, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


async def test_it_sees_neither_remits_home_nor_the_workers_environment(remit, provider, home, monkeypatch):
    monkeypatch.setenv("DEPLOY_PASSWORD", PRIVATE)

    listing, env, processes = await shell(
        remit, provider, f"ls {home}", "env; cat /proc/*/environ", "cat /proc/[0-9]*/comm"
    )

    assert "No such file" in listing
    assert "PATH=" in env
    assert not [word for word in (PRIVATE, "REMIT_", "OPENAI", "[secret:") if word in env]
    assert set(processes.split()) <= {"bwrap", "bash", "cat"}


async def test_a_folder_that_contains_remits_data_still_hides_it(database_url, provider, home, tmp_path, monkeypatch):
    monkeypatch.setenv("REMIT_DATABASE_URL", f"sqlite:///{shutil.copy(home / 'remit.db', tmp_path / 'apart.db')}")
    write(tmp_path / "home-workspaces/theirs/notes")

    async with Remit() as remit:
        (seen,) = await shell(
            remit, provider, "find home home-workspaces -type f; cat apart.db* | wc -c", workdir=tmp_path
        )

    assert seen == "0"


async def test_the_users_files_are_hidden_but_the_programs_among_them_run(remit, provider, user_home, monkeypatch):
    write(user_home / ".cargo/bin/built", "#!/bin/sh\necho built", 0o755)
    write(user_home / ".local/share/pipx/tool/bin/linked", '#!/bin/sh\ncat "$(dirname $(realpath $0))/../lib/a"', 0o755)
    write(user_home / ".local/share/pipx/tool/lib/a", "linked")
    (user_home / ".local/bin").mkdir()
    (user_home / ".local/bin/linked").symlink_to("../share/pipx/tool/bin/linked")
    monkeypatch.setenv("PATH", f"{user_home}/.cargo/bin:{user_home}/.local/bin:{user_home}:{os.environ['PATH']}")
    commands = ("built; linked", f"grep -rls {PRIVATE} ~ || true", "touch ~/.cargo/bin/planted")

    for workdir, visible in ((".", "(exit 0, no output)"), (user_home, f"{user_home}/diary.txt")):
        ran, found, planted = await shell(remit, provider, *commands, workdir=workdir)
        assert (ran, found) == ("built\nlinked", visible)
        assert "Read-only" in planted


async def test_ordinary_commands_just_work(remit, provider, folder):
    write(folder / "test_it.py", "def test_it(tmp_path):\n    (tmp_path / 'a').write_text('a')\n")

    python, tests, tools = await shell(
        remit,
        provider,
        "python -c 'import sqlite3, ssl, sys, yaml; print(sys.prefix)'",
        "pytest -q",
        "echo b a | awk '{print $2}' > made.txt; diff <(echo a) made.txt && whoami",
    )

    assert python == sys.prefix
    assert "1 passed" in tests
    assert tools == subprocess.getoutput("whoami")
    assert (folder / "made.txt").read_text() == "a\n"


async def test_the_folders_own_virtualenv_works_without_being_on_the_path(remit, provider, folder, monkeypatch):
    venv.create(folder / ".venv", symlinks=True)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")

    assert await shell(remit, provider, ".venv/bin/python -c 'import sys; print(sys.prefix)'") == [f"{folder}/.venv"]


async def test_links_that_a_command_makes_bring_nothing_into_view(remit, provider, folder, user_home, monkeypatch):
    (user_home / ".ssh/id").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}/.venv/bin:{folder}/tools:{os.environ['PATH']}")
    plant = (
        "mkdir -p .venv/bin; ln -s ~/.ssh/id .venv/bin/python; for n in tools .venv/lib .git; do ln -s ~/.ssh $n; done"
    )

    _, seen = await shell(remit, provider, plant, "cat ~/.ssh/id .venv/bin/python tools/id .venv/lib/id .git/id")

    assert seen.count("No such file") == 5


async def test_env_files_stay_hidden_wherever_they_are_moved(remit, provider, folder):
    for name in (".env", "api/.env.local", "prod.env", "real-settings"):
        write(folder / name)
    (folder / ".envrc").symlink_to("real-settings")
    write(folder / ".env.example", "KEY=")
    search = f"grep -rl {PRIVATE} .; cat .env.example"

    first, _, second = await shell(remit, provider, search, "echo x > .env; mv .env a; mv api node_modules", search)

    assert first == second == "KEY="
    assert (folder / ".env").read_text() == (folder / "node_modules/.env.local").read_text() == PRIVATE


async def test_git_can_be_read_but_not_changed_and_its_token_is_hidden(remit, provider, folder):
    write(folder / "a.txt", "one\n")
    subprocess.run(
        "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first"
        f" && git config http.extraheader {PRIVATE} && git remote add origin https://x:{PRIVATE}@example.com/a",
        shell=True,
        check=True,
    )

    diff, config, hook = await shell(
        remit, provider, "echo two > a.txt; git diff", "git config --list", "touch .git/hooks/pre-commit"
    )

    assert "+two" in diff
    assert "https://example.com/a" in config
    assert PRIVATE not in config
    assert "Read-only" in hook


async def test_git_works_in_a_worktree_but_not_in_a_folder_that_claims_to_be_one(remit, provider, folder, tmp_path):
    write(tmp_path / "main/untracked")
    subprocess.run(
        "git init -q && git -c user.name=a -c user.email=a@example.com commit -qm first --allow-empty"
        f" && git config http.extraheader {PRIVATE} && git worktree add -q ../tree",
        shell=True,
        check=True,
        cwd=tmp_path / "main",
    )
    shutil.copy(tmp_path / "tree/.git", folder)
    commands = ("git log --format=%s", f"grep -rs {PRIVATE} ../main; touch ../main/.git/hooks/pre-commit")

    log, refusal = await shell(remit, provider, *commands, workdir=tmp_path / "tree")

    assert (log, "Read-only" in refusal, PRIVATE in refusal) == ("first", True, False)
    assert "not a git repository" in (await shell(remit, provider, "git log"))[0]


async def test_a_version_managers_programs_run_for_a_user_who_is_not_root(database_url, provider, cli, user_home):
    pyenv, nvm = user_home / ".pyenv", user_home / ".nvm/versions/node/v20"
    write(pyenv / "shims/snake", '#!/bin/sh\nexec ~/.pyenv/versions/"$(cat ~/.pyenv/version)"/bin/snake', 0o755)
    write(pyenv / "version", "3.12")
    write(pyenv / "versions/3.12/bin/snake", "#!/bin/sh\nid -u", 0o755)
    write(nvm / "lib/node_modules/lint/cli", '#!/bin/sh\ncat "$(dirname "$(realpath "$0")")/../rules"', 0o755)
    write(nvm / "lib/node_modules/rules", "tidy")
    (nvm / "bin").mkdir()
    (nvm / "bin/lint").symlink_to("../lib/node_modules/lint/cli")
    provider.script = running("snake; lint")
    env = {"PATH": f"{pyenv}/shims:{nvm}/bin:/usr/bin:/bin"}

    user = ("unshare", "--map-user=1234", "--map-group=1234")
    process = cli.start("run", "Run it.", "--tool", "shell", "--yes", env=env, prefix=user)

    assert process.wait() == 0, process.log.read_text()
    assert provider.requests[-1].results == ["1234\ntidy"]


async def test_the_network_is_there_only_when_granted(remit, provider):
    connect = f"exec 3<>/dev/tcp/{provider.url.removeprefix('http://').replace(':', '/')} && echo connected"

    assert "refused" in (await shell(remit, provider, connect))[0]
    assert await shell(remit, provider, connect, tools=["shell", "network"]) == ["connected"]


async def test_nothing_outside_the_folder_can_be_changed(remit, provider, tmp_path):
    planted = Path(sys.prefix, "planted")

    await shell(remit, provider, f"touch {planted} {tmp_path}/beside; echo a > /tmp/{tmp_path.name}")

    assert not [path for path in (planted, tmp_path / "beside", Path("/tmp", tmp_path.name)) if path.exists()]


async def test_the_operator_can_show_more(database_url, provider, tmp_path, monkeypatch):
    write(tmp_path / "data/table", "rows")
    monkeypatch.setenv("REMIT_SANDBOX_PATHS", f'["{tmp_path}/data"]')

    async with Remit() as remit:
        assert await shell(remit, provider, f"cat {tmp_path}/data/table") == ["rows"]


async def test_remits_data_cannot_be_uncovered_by_renaming_a_folder_above_it(
    database_url, provider, home, folder, monkeypatch
):
    monkeypatch.setenv("REMIT_HOME", str(shutil.copytree(home, folder / "var/data/remit")))
    write(folder / "var/data/remit/note")
    commands = (
        "mv var/data var/moved; mv var moved",
        f"grep -rl {PRIVATE} . ; echo ok > var/data/new; cat var/data/new",
    )

    async with Remit() as remit:
        _, seen = await shell(remit, provider, *commands)

    assert seen == "ok"
