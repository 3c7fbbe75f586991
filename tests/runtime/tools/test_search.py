import random
import re
import shutil
from types import SimpleNamespace

import pytest

from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import disk, lines, prefilter, project
from remit.runtime.tools import search as searching
from remit.runtime.tools.globs import Selection
from tests.support.files import commit, git, listing, make, search
from tests.support.provider import KEY

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture(params=["with git", "without git"])
def any_machine(request, monkeypatch):
    if request.param == "without git":
        monkeypatch.setattr("remit.runtime.sandbox.git.find", lambda workdir: None)


async def test_globs(do, folder):
    make(folder, dict.fromkeys(["src/main.ts", "src/App.tsx", "src/util/a.ts", "app/[id]/page.js", "top.ts"], ""))
    expected = [
        ({"glob": "src/**/*.ts"}, "src/main.ts src/util/a.ts"),
        ({"glob": "**/*.{ts,tsx}"}, "src/App.tsx src/main.ts src/util/a.ts top.ts"),
        ({"glob": "./src/*.tsx"}, "src/App.tsx"),
        ({"glob": "./*.ts"}, "top.ts"),
        ({"glob": "util/*.ts", "path": "src"}, "src/util/a.ts"),
        ({"glob": "src/*.ts", "path": "src"}, "src/main.ts"),
        ({"glob": f"{folder}/src/*.ts"}, "src/main.ts"),
        ({"glob": "*.ts", "path": "src"}, "src/main.ts src/util/a.ts"),
        ({"glob": "!*.ts"}, "app/[id]/page.js src/App.tsx"),
        ({"glob": "app/[id]/*.js"}, "app/[id]/page.js"),
        ({"glob": "src/util/"}, "src/util/a.ts"),
        ({"glob": "*.rs"}, "No files."),
    ]
    unclear = ["*.{ts,tsx", "*.ts,*.tsx", "*.ts|*.js", r".*\.ts$", "src/**.ts", "../*", "*.env", "{1..9999}"]

    results = await do(*(listing(**each) for each, _ in expected), *(listing(glob=glob) for glob in unclear[:4]))
    results += await do(*(listing(glob=glob) for glob in unclear[4:]))

    assert [result.replace("\n", " ") for result in results[: len(expected)]] == [found for _, found in expected]
    assert all(result.startswith("!") for result in results[len(expected) :])


async def test_a_glob_that_matches_only_folders_says_how_to_get_their_files(do, folder):
    make(folder, {"app/tests/unit/a.py": "needle"})

    *refused, found = await do(
        listing(glob="tests"),
        search("needle", glob="**/tests"),
        listing(path="app", glob="te*"),
        search("needle", glob="app/tests/**"),
    )

    assert all(each.startswith("!") and each.endswith("use app/tests/**") for each in refused)
    assert found == "app/tests/unit/a.py:1: needle"


async def test_folders_that_there_was_no_time_for_are_named(do, folder, monkeypatch):
    monkeypatch.setattr(project.walk, "__defaults__", (0,))
    make(folder, {"top": "", "deep/a": "needle"})

    assert await do(listing(), search("needle")) == [
        "top\n[Not listed: deep/ (out of time)]",
        "No matches in the files that were searched.\n[Not searched: deep/ (out of time)]",
    ]


@pytest.mark.parametrize("kind", ["repository", "subfolder", "plain"])
async def test_ignored_paths_are_left_out_unless_named(do, folder, kind):
    make(folder, dict.fromkeys(["src/a.js", "src/a.log", ".next/x/b.js", "node_modules/c.js"], "needle"))
    make(folder, {".next/only.js": "rare", "../.gitignore" if kind == "subfolder" else ".gitignore": ".next\n*.log"})
    if kind != "plain":
        git(folder.parent if kind == "subfolder" else folder, "init")

    found, below, none, named, by_glob, by_name = await do(
        search("needle"),
        listing(path="src"),
        search("rare"),
        search("needle", path=".next"),
        listing(glob=".next/**/b.js"),
        listing(glob="a.log"),
    )

    assert (found, below) == ("src/a.js:1: needle", "src/a.js")
    assert none == "No matches.\n[Ignored, unless given as the path: .next/, node_modules/, src/a.log]"
    assert (named, by_glob, by_name) == (".next/x/b.js:1: needle", ".next/x/b.js", "src/a.log")


async def test_tracked_files_and_nested_repositories_are_searched(do, folder):
    make(folder, dict.fromkeys(["kept.log", "lost.log", "inner/a.log", "inner/a.tmp"], "needle"))
    make(folder, {".gitignore": "*.log", "inner/.gitignore": "*.tmp"})
    git(folder, "init")
    git(folder / "inner", "init")
    git(folder, "add", "-f", "kept.log")

    assert await do(search("needle")) == ["inner/a.log:1: needle\nkept.log:1: needle"]


async def test_a_search_names_what_it_could_not_search(do, folder, any_machine):
    make(folder, {"wide": "café".encode("utf-16"), "legacy": "café".encode("latin-1"), "image": b"\0caf"})
    make(folder, {".gitattributes": "* diff", "huge": b"x" * (disk.MAX_FILE_BYTES + 1)})

    accented, plain = await do(search("café"), search("caf"))

    assert accented == (
        "No matches in the files that were searched.\n"
        "[Not searched: huge (over 20 MB), legacy (not UTF-8), wide (UTF-16), image (binary)]"
    )
    assert plain == "legacy:1: caf\ufffd\n[Not searched: huge (over 20 MB), wide (UTF-16)]"


async def test_regexes_and_context(do, folder, any_machine):
    make(folder, {"a.py": "\ufeffone\r\ndef total():\r\n  pass\r\n\r\n\r\nx = 12\r\n", "b": "Zürich", "k": KEY})
    make(folder, {"c": "y" * 900 + "far" + "y" * 900, "d": "\ufeffQ7", "e": "x\r\nR8\r\n"})
    expected = {
        r"def (total|sum)\(\):$": "a.py:2: def total():",
        r"^one$": "a.py:1: one",
        r"\A\w = \d{,3}\Z": "a.py:6: x = 12",
        r"^Z\w{5}$": "b:1: Zürich",
        r"(?i)ZÜR|nothing": "b:1: Zürich",
        r"^[QR]\d$": "d:1: Q7\ne:2: R8",
        r"pass(?!\s)": "a.py:3:   pass",
        r"(absent)?total": "a.py:2: def total():",
        f"^{KEY[:8]}": "No matches.",
    }

    *found, around, far, plain, broken, bomb = await do(
        *(search(query, regex=True) for query in expected),
        search("total|12", regex=True, context=1, glob="*.py"),
        search("far"),
        search("def .*total"),
        search("total(", regex=True),
        search("((a{999}){999}){999}", regex=True),
    )

    assert found == list(expected.values())
    assert around == "a.py-1- one\na.py:2: def total():\na.py-3-   pass\n--\na.py-5- \na.py:6: x = 12"
    assert "yfary" in far and len(far) < 320
    assert "set `regex`" in plain and broken.startswith("!The regex isn't valid") and "repeats too much" in bomb


def test_git_never_rules_out_a_file_that_matches(workspace_in, folder):
    chance, letters = random.Random(1), ["a", "B", "é", "語", "7", " ", "-", "\n", "\r\n"]
    texts = {str(n): "".join(chance.choices(letters, k=5)) for n in range(100)}
    make(folder, texts)
    atoms = ["a", "é", ".", r"\w", r"\W", r"\s", r"\d", "[^a]", r"[^\W7]", "[a-z-]", "(a|B.)", "(?:7|)"]
    workspace, ruled_out = workspace_in(folder), 0
    for _ in range(60):
        body = "".join(chance.choice(atoms) + chance.choice(["", "", "+", "?", "{2}"]) for _ in range(3))
        query = chance.choice(["", "^", r"\b", "(?i)"]) + body + chance.choice(["", "$", r"\b", "(?!a)"])
        matching = {name for name, text in texts.items() if any(re.search(query, line) for line in lines.split(text))}

        found = prefilter.ruled_out(workspace, Selection(workspace, "", ""), query, regex=True)

        assert matching.isdisjoint(found), query
        ruled_out += len(found)
    assert ruled_out > len(texts) * 20


async def test_a_regex_that_never_ends_is_stopped(do, folder, monkeypatch):
    monkeypatch.setattr(searching, "SECONDS", 0.2)
    make(folder, {"a": "a" * 80 + "!"})

    (result,) = await do(search(r"^(a|aa)+\1$", regex=True))

    assert result.startswith("!The search ran out of time")


async def test_caps_are_stated(do, folder):
    make(folder, {f"{n}": "x" for n in range(1001)})

    listed, found = await do(listing(), search("x"))

    assert "first 1,000 of 1,001" in listed and "first 200 matches" in found and found.count(":1: x") == 200


@pytest.fixture
def workspace_in(db):
    def workspace_in(root):
        run, grant = SimpleNamespace(workdir=str(root)), SimpleNamespace(skills=())
        parts = {"settings": db.settings, "runtime": SimpleNamespace(db=db), "protected": [], "copy": None}
        return Workspace(SimpleNamespace(workdir=lambda: root, run=run, grant=grant, **parts))

    return workspace_in


def test_the_status_covers_only_the_folder_and_writes_nothing(workspace_in, folder):
    assert project.git_status(workspace_in(folder)) is None
    commit(folder, {"top": "", "app/a": "", "app/gone": "", "app/prod.env": "", ".gitignore": "out"})
    git(folder, "rm", "app/gone")
    git(folder, "worktree", "add", "../linked")
    make(folder, dict.fromkeys(["top", "app/a", "app/prod.env", "app/new", "out/b"], "changed"))
    before = {path: path.stat().st_mtime_ns for path in (folder / ".git").rglob("*")}

    assert project.git_status(workspace_in(folder / "app")) == "## main\n M a\nD  gone\n?? new"
    assert project.glance(workspace_in(folder / "app")).files == ["a", "new"]
    assert project.git_status(workspace_in(folder.parent / "linked")) == "## linked"
    assert (project.git_status(workspace_in(folder / "out")), project.glance(workspace_in(folder / "out")).files) == (
        None,
        ["b"],
    )
    assert {path: path.stat().st_mtime_ns for path in (folder / ".git").rglob("*")} == before


async def test_no_program_that_the_repository_names_is_run(do, workspace_in, folder, tmp_path):
    commit(folder, {"a": "old", ".gitattributes": "* filter=x diff=x"})
    for key in ("core.fsmonitor", "core.pager", "filter.x.clean", "diff.x.textconv"):
        git(folder, "config", key, f"touch {tmp_path}/ran; cat")
    make(folder, {"a": "new"})

    assert await do(search("new")) == ["a:1: new"]
    assert project.git_status(workspace_in(folder)) == "## main\n M a"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("way", ["file", "link", "parts", "alternates"])
def test_another_repositorys_names_are_not_shown(workspace_in, folder, tmp_path, way):
    commit(tmp_path / "other", {"merger-plan": ""})
    ours, theirs = folder / ".git", tmp_path / "other/.git"
    if way == "file":
        ours.write_text(f"gitdir: {theirs}")
    elif way == "link":
        ours.symlink_to(theirs)
    else:
        git(folder, "init")
        shutil.copy(theirs / "refs/heads/main", ours / "refs/heads")
        if way == "alternates":
            (ours / "objects/info/alternates").write_text(str(theirs / "objects"))
        else:
            (ours / "index").symlink_to(theirs / "index")
            for part in (theirs / "objects").glob("??"):
                (ours / "objects" / part.name).symlink_to(part)

    assert project.git_status(workspace_in(folder)) in (None, "## main")
    assert project.glance(workspace_in(folder)).files == []
