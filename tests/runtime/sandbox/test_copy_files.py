"""File tools and the brief work on a private copy, and speak only of the folder's own path."""

import os
from types import SimpleNamespace

import pytest

from remit.runtime.harnesses.brief import instructions
from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import edits, previews, project
from remit.workspaces import layer_marks
from tests.support.files import commit, contents_of, delete, edit, listing, make, move, read, search, write
from tests.support.shell import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def attempt(attempt_in, folder):
    commit(folder, {".gitignore": "build/\n*.log\n", "src/a.txt": "one\n", "gone": ""})
    make(
        folder, {"build/a": "old a\n", "build/deep/b": "old b\n", "build/.env": "old", "node_modules/x/index.js": "old"}
    )
    (folder / "link").symlink_to(folder / "src/a.txt")
    before, attempt = contents_of(folder), attempt_in(folder)
    yield attempt
    assert contents_of(folder) == before


def test_absolute_paths_and_links_lead_into_the_copy(attempt, folder):
    outputs = attempt.do(
        edit(f"{folder}/src/a.txt", "one", "two"),
        read("link"),
        search("two"),
        listing(glob=f"{folder}/src/*.txt"),
        read("src/a.tx"),
        read(f"{attempt.copy.path}/src/a.txt"),
    )

    assert outputs[:4] == ["Edited src/a.txt.\n1|two", "1|two", "link:1: two\nsrc/a.txt:1: two", "src/a.txt"]
    assert "Did you mean src/a.txt" in outputs[4] and "outside the working folder" in outputs[5]
    assert attempt.changed() == ["src/a.txt"]


def test_ignored_paths_read_as_commands_left_them(attempt):
    attempt.run(
        "echo new a > build/a; rm -r build/deep; mkdir build/deep; echo new c > build/deep/c; echo new > run.log"
    )
    attempt.run("rm node_modules/x/index.js .gitignore; touch node_modules/x/other.js")

    assert attempt.do(listing(), listing(path="build"), listing(glob="node_modules/**/*.js"), read("run.log")) == [
        "gone\nlink\nsrc/a.txt",
        "build/a\nbuild/deep/c",
        "node_modules/x/other.js",
        "1|new",
    ]
    assert attempt.do(search("new", path="build"), search("old", path="build")) == [
        "build/a:1: new a\nbuild/deep/c:1: new c",
        "No matches.",
    ]
    assert all("no file" in each for each in attempt.do(read("build/deep/b"), read("node_modules/x/index.js")))


def test_an_ignored_file_is_written_in_the_copy(attempt):
    workspace = Workspace(attempt.context)
    assert [workspace.name(workspace.resolve(name)) for name in ("build/a", "build/new")] == ["build/a", "build/new"]
    assert (
        "+new a"
        in previews.preview(attempt.context, "edit_file", edits.Edit(path="build/a", old="old", new="new"))["diff"]
    )

    outputs = attempt.do(
        edit("build/a", "old", "new"),
        move("build/a", "build/moved/a"),
        delete("build/deep/b"),
        delete("build/deep"),
        write("build/deep/c"),
        write("build/a", "again"),
    )

    assert not [each for each in outputs if each.startswith("!")]
    assert attempt.run("grep -r . build | sort") == "build/a:again\nbuild/deep/c:new\nbuild/moved/a:new a"


def test_ignored_files_are_deleted_without_linuxs_own_calls(attempt, monkeypatch):
    monkeypatch.setattr(layer_marks, "sys", SimpleNamespace(platform="darwin"))
    for name in ("mknod", "setxattr", "getxattr"):
        monkeypatch.delattr(os, name)

    *done, top, deep = attempt.do(
        *(delete(name) for name in ("build/a", "build/deep/b", "build/deep")),
        write("build/deep/c"),
        read("build/a"),
        listing(path="build/deep"),
    )

    assert not [each for each in done if each.startswith("!")]
    assert (top[0], "build/deep/c" in deep, "deep/b" in deep, "opaque" in deep) == ("!", True, False, False)


def test_what_the_copy_only_shows_is_not_moved(attempt):
    assert all("only shows" in each for each in attempt.do(move("build", "out"), move("build/deep", "deep")))


@pytest.mark.parametrize("in_a_copy", [True, False])
def test_dependency_folders_cannot_be_written(attempt_in, folder, monkeypatch, in_a_copy):
    make(folder, {"env/pyvenv.cfg": "", "env/lib/a.py": "a", "web/node_modules/a.js": "a", "bin/a": "a", "a": "a"})
    (folder / "programs").symlink_to("bin")
    monkeypatch.setenv("PATH", f"{folder}/programs:{folder}:{os.environ['PATH']}")
    attempt = attempt_in(folder)
    attempt.context.copy = attempt.copy if in_a_copy else None
    refused = (
        *(edit("env/lib/a.py", "a", "b"), delete("web/node_modules/a.js"), write("bin/pytest"), move("a", "bin/b")),
        *(write("node_modules/.bin/jest"), write(".venv/bin/pytest"), write("venv/pyvenv.cfg"), move("bin", "old")),
    )

    assert ["File tools can't change those" in each for each in attempt.do(*refused)] == [True] * len(refused)
    assert attempt.do(write("binary/a"), read("env/lib/a.py")) == ["Wrote 3 bytes to binary/a.", "1|a"]


@pytest.mark.parametrize("inner", ["", "app"])
def test_the_brief_describes_the_copy(attempt_in, folder, inner):
    top = folder / inner
    make(top, {"AGENTS.md": "See @docs/style.md", "docs/style.md": "Tabs.", "mine": "", "gone": "", "prod.env": "A=1"})
    commit(folder, {})
    make(top, {"mine": "edited", "notes/new": ""})
    attempt = attempt_in(top)
    make(top, {"AGENTS.md": "Later.", "later": ""})
    attempt.do(edit("docs/style.md", "Tabs", "Spaces"), delete("gone"), write("added"))
    attempt.changed()
    workspace = Workspace(attempt.context)

    assert project.git_status(workspace) == "## main\n?? added\n M docs/style.md\n D gone\n M mine\n?? notes/"
    assert project.glance(workspace).files == ["AGENTS.md", "added", "docs/style.md", "mine", "notes/new"]
    assert '"docs/style.md">\nSpaces.' in instructions.read(workspace, 1000)
