"""What a project's checks need from around its folder: package caches, its tools, and its repository."""

import subprocess
import venv

import pytest

from remit.workspaces.jails.bubblewrap import Bubblewrap
from tests.support.files import commit, make
from tests.support.shell import sqlite_only

pytestmark = sqlite_only
PRIVATE = "private-words"


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    (path := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(path))
    return path


@pytest.fixture(params=["overlays", "read-only", "srt"])
def attempt(request, attempt_in, folder, monkeypatch):
    """In place, with each way of showing a cache."""
    if request.param == "read-only":
        monkeypatch.setattr(Bubblewrap, "lends", lambda folder: False)
    if request.param == "srt":
        request.getfixturevalue("with_srt")

    def in_folder(path=folder):
        found = attempt_in(path)
        sandbox = "srt" if request.param == "srt" else "bubblewrap"
        found.context.copy, found.context.settings = (
            None,
            found.context.settings.model_copy(update={"sandbox": sandbox}),
        )
        return found

    return in_folder


def test_caches_are_shown_without_their_credentials_and_never_changed(attempt, user_home, tmp_path, monkeypatch):
    places = [".npm/_cacache", ".m2/repository", "go/pkg/mod", ".cache/uv/archive-v0", "Library/Caches/pip"]
    make(user_home, {f"{place}/package": "cached\n" for place in places})
    mirror = f"<mirror><id>ours</id><url>https://me:{PRIVATE}@example.com</url></mirror>"
    logins = {
        ".npmrc": f"registry=https://me:{PRIVATE}@example.com/\n//example.com/:_authToken={PRIVATE}\n",
        ".m2/settings.xml": f"<settings xmlns='m'><servers>{PRIVATE}</servers><mirrors>{mirror}</mirrors></settings>",
        ".config/go/env": f"GOPROXY=https://me:a/{PRIVATE}@example.com,https://example.com:8/?key={PRIVATE}\n",
        "go/pkg/mod/cache/vcs/1/config": f"[remote 'origin']\nurl = https://me:{PRIVATE}@example.com/go\n",
        "../cargo/git/db/a-1/config": f"[remote 'origin']\nurl = https://{PRIVATE}@example.com/rust\n",
        ".gradle/gradle.properties": PRIVATE,
        ".cache/huggingface/token": PRIVATE,
        "../cargo/credentials.toml": PRIVATE,
        "../cargo/config.toml": f"[registries.ours]\nindex = 'https://example.com'\ntoken = '{PRIVATE}'",
    }
    make(user_home, {**logins, "../cargo/registry/package": "cached\n"})
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
    found = attempt()
    packages = " ".join([*(f"~/{place}/package" for place in places), "$CARGO_HOME/registry/package"])

    read = found.run(f"touch $CARGO_HOME/.lock ~/.cache/uv/.lock && cat {packages}; echo x | tee {packages} &> ~/log")
    rest = found.run(f"cat ~/.npmrc ~/.m2/settings.xml $CARGO_HOME/config.toml; cd {user_home}; cat {' '.join(logins)}")

    assert read.split() == found.run(f"cat {packages}").split() == ["cached"] * 6
    assert PRIVATE not in rest
    assert all(each in rest for each in ("registry=https://example.com/", "<id>ours</id>", '"ours"."index"'))
    found.context.owner_is_admin = False
    assert "cached" not in found.run(f"cat {packages}")


def test_a_variable_that_names_the_home_shows_none_of_it(attempt_in, folder, user_home, monkeypatch):
    make(user_home, {"diary": PRIVATE})
    monkeypatch.setenv("PIP_CACHE_DIR", str(user_home))

    assert "No such file" in attempt_in(folder).run("cat ~/diary")


def test_npm_installs_from_its_cache(attempt, user_home, folder, tmp_path):
    make(tmp_path, {"pad/package.json": '{"name": "pad", "version": "1.0.0"}', "pad/index.js": "console.log('padded')"})
    make(folder, {"package.json": "{}"})
    for command in ("npm pack ../pad", "npm install ./pad-1.0.0.tgz"):
        subprocess.run([*command.split(), "--offline", "--no-audit"], check=True, capture_output=True)
    (folder / "pad-1.0.0.tgz").unlink()

    assert attempt().run("npm ci --silent && node -r pad -e ''") == "padded"


def test_git_works_in_a_subfolder_without_showing_the_rest(attempt, folder):
    files = {".gitignore": "*.log\n/web/dist\n/app.js\n", "other/plans": PRIVATE, "web/prod.env": "a", "web/a": "1\n"}
    commit(folder, files)
    found = attempt(folder / "web")

    seen = found.run(
        "echo 2 > a; touch a.log dist app.js; git status -s; git diff | tail -1; git log --oneline | wc -l"
    )
    rest = found.run("git cat-file --batch-all-objects --batch; cat ../other/plans; git commit -qam a || echo refused")
    own = found.run('cd "$(mktemp -d)" && git init -q && git status -s && echo clean')

    assert (seen, own) == (" M a\n?? app.js\n+2\n1", "clean")
    assert PRIVATE not in rest and rest.endswith("refused")


def test_the_tools_above_a_subfolder_are_found_and_read_only(attempt, folder):
    commit(folder, {"app/a": ""})
    venv.create(folder / ".venv", symlinks=True)
    make(folder, {"node_modules/.bin/lint": "#!/bin/sh\necho tidy"})
    (folder / "node_modules/.bin/lint").chmod(0o755)

    seen = attempt(folder / "app").run("lint; python -c 'import sys; print(sys.prefix)'; touch ../.venv/bin/a 2>&-")

    assert seen == f"tidy\n{folder}/.venv" and not (folder / ".venv/bin/a").exists()


@pytest.mark.parametrize(("made", "used"), [("folder/api/.venv", "api/.venv"), ("elsewhere", ".venv")])
def test_a_virtualenv_brings_its_python(attempt_in, folder, tmp_path, monkeypatch, made, used):
    venv.create(tmp_path / made, symlinks=True)
    if not (folder / used).exists():
        (folder / used).symlink_to(tmp_path / made)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")

    assert attempt_in(folder).run(f"{used}/bin/python -c 'import json; print(1)'") == "1"
