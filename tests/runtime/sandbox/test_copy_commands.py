"""Commands see a private copy at the folder's own path."""

import os
import shutil
import venv

import pytest

from remit.domain.errors import RemitError
from remit.runtime.sandbox import mounts
from remit.workspaces import host
from remit.workspaces.jails import bubblewrap
from tests.support.files import commit, contents_of, git, make
from tests.support.shell import sqlite_only

pytestmark = sqlite_only
PRIVATE = "private-words"
PROJECT = {
    ".gitignore": "build/\n*.log\n.env\n",
    "a.txt": "one\n",
    "build/old": "old\n",
    "node_modules/x/index.js": "x\n",
    "web/app.js": "app\n",
    "web/build/page": "page\n",
}


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setenv("REMIT_SNAPSHOT_FILE_MB", "1")


@pytest.fixture(params=[True, False], ids=["overlays", "no overlays"])
def overlays(request, monkeypatch):
    if request.param and not host.has_overlays():
        pytest.skip("This bubblewrap has no overlays.")
    monkeypatch.setattr(host, "has_overlays", lambda storage: request.param)
    return request.param


@pytest.fixture
def project(folder):
    make(folder, {".git/info/exclude": "node_modules"})
    commit(folder, PROJECT)
    return folder


def test_writes_stay_in_the_copy_from_one_command_to_the_next(attempt_in, project, overlays):
    before, attempt = contents_of(project), attempt_in(project)

    wrote = attempt.run("pwd; echo two > a.txt; echo new > build/new; rm -f build/old; echo y > node_modules/y")
    seen = attempt.run("cat a.txt; ls build web/build node_modules | xargs; git status --short")

    assert (wrote.split("\n")[0], "Read-only" in wrote) == (str(project), not overlays)
    listed = "build: new node_modules: x y web/build: page" if overlays else "build: new node_modules: x web/build:"
    assert seen == f"two\n{listed}\n M a.txt"
    assert (attempt.changed(), contents_of(project)) == (["a.txt"], before)


def test_a_reviewer_sees_all_of_it_and_changes_nothing(attempt_in, project, overlays):
    make(project, {".env": PRIVATE})
    attempt = attempt_in(project)
    assert attempt.run("cat .env; git log --format=%s", writable=False) == "Start"
    attempt.run("echo new > build/new; rm -f build/old")

    seen = attempt.run("ls build; touch a.txt build/a node_modules/a", writable=False)

    assert (seen.split("\n")[0], seen.count("Read-only"), "old" in seen) == ("new", 3, False)


def test_env_files_are_hidden_and_never_a_change(attempt_in, project, overlays):
    commit(project, {"prod.env": PRIVATE, "api/.env.local": PRIVATE, "api/main.py": "", "settings": PRIVATE})
    (project / ".envrc").symlink_to("settings")
    make(project, {".env": PRIVATE, "build/.env": PRIVATE, "node_modules/x/.env": PRIVATE})
    attempt = attempt_in(project)
    search = f"grep -rl {PRIVATE} . --exclude-dir=.git; git status --short; git diff"

    assert attempt.run(search) == ""
    make(project, {"build/later/.env": PRIVATE})
    assert PRIVATE not in attempt.run("cp -r api copied; mv node_modules/x node_modules/y; cat build/later/.env")
    assert attempt.run(search) == "?? copied/"
    assert attempt.changed() == ["copied/main.py"]


def test_a_very_large_file_is_read_only_and_leaves_no_empty_twin(attempt_in, project, overlays):
    make(project, {"data/big": b"x" * 1_000_001})
    attempt = attempt_in(project)

    seen = attempt.run("wc -c < data/big; echo > data/big; mv data moved")

    assert seen.startswith("1000001\n") and "Read-only" in seen
    assert attempt.changed() == attempt.copy.release(keep_scratch=True) == []


@pytest.mark.parametrize("target", ["{folder}/web", "/oldroot{folder}/web", "../../../../../../folder/web"])
def test_a_link_at_a_mount_point_never_opens_the_users_folder(attempt_in, project, overlays, target):
    commit(project / "web/vendor", {"lib.js": "", "prod.env": PRIVATE})
    before, attempt = contents_of(project), attempt_in(project)

    attempt.run(f"mv web gone; ln -s {target.format(folder=project)} web")
    seen = attempt.run("touch web/a web/build/a web/vendor/a gone/build/a; cat {web,gone}/vendor/prod.env; echo ran")

    assert seen.endswith("ran") and PRIVATE not in seen
    assert contents_of(project) == before


def test_a_program_that_runs_beside_others_cannot_move_a_layers_way(attempt_in, project):
    assert "busy" in attempt_in(project).run("mv web gone", overlaps=True)


def test_protected_paths_are_read_only(attempt_in, project, overlays):
    attempt = attempt_in(project, protected=["web", "*.txt", "build"])

    seen = attempt.run("touch web/app.js web/new web/build/new a.txt build/new; echo ok > free; cat free")

    assert (seen.count("Read-only"), attempt.changed()) == (5, ["free"])


def test_an_editable_install_imports_the_copys_source(attempt_in, folder, overlays, monkeypatch):
    make(folder, {"src/shop.py": "price = 1", "tools/hello": "#!/bin/sh\necho user's"})
    (folder / "tools/hello").chmod(0o755)
    venv.create(folder / ".venv", symlinks=True)
    next(folder.glob(".venv/lib/*/site-packages")).joinpath("shop.pth").write_text(f"{folder}/src")
    monkeypatch.setenv("PATH", f"{folder}/tools:/usr/bin:/bin")
    attempt = attempt_in(folder)
    attempt.run("echo 'price = 22' > src/shop.py; echo 'echo copy' > tools/hello")

    seen = attempt.run("cd /; python -c 'import shop, sys; print(shop.price, shop.__file__, sys.prefix)'; hello")

    assert seen == f"22 {folder}/src/shop.py {folder}/.venv\ncopy"


def test_scratch_is_inherited_and_never_written_back(attempt_in, project, overlays):
    attempt = attempt_in(project)
    attempt.run("mkdir build/deep; echo built > build/deep/app")
    heir = attempt.another("heir", attempt.copy.snapshot(), inherit=[attempt.copy])

    assert attempt.run("echo again >> build/deep/app; cat build/deep/app", heir) == "built\nagain"
    assert (attempt.run("cat build/deep/app"), "old" in attempt.run("ls build", heir)) == ("built", overlays)


def test_a_check_can_remove_a_small_build_folder(attempt_in, project):
    attempt = attempt_in(project)
    attempt.run("echo new > build/new; rm build/old")
    own = attempt.another("check", attempt.copy.snapshot(), inherit=[attempt.copy])

    assert attempt.run("ls build && rm -r build web/build && echo gone", own, disposable=True) == "new\ngone"
    assert attempt.run("ls build web/build | xargs") == "build: new web/build: page"


def test_a_build_that_the_user_makes_meanwhile_never_passes_for_the_copys(attempt_in, project):
    commit(project, {"Makefile": "build/out: a.txt\n\t@cp a.txt build/out\n"})
    attempt = attempt_in(project)
    make(project, {"a.txt": "theirs\n", "build/out": "theirs\n"})

    assert attempt.run("make; cat build/out") == "one"
    assert "up to date" in attempt.run("make")


def test_git_ignores_what_it_does_for_the_user_and_all_that_is_hidden(attempt_in, project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    make(tmp_path, {"config/git/ignore": "*.swp"})
    make(project, {"web/a.swp": "", "web/[ci] é.env": PRIVATE, "web/new": ""})

    assert [attempt_in(top).run("git status -s") for top in (project, project / "web")] == ["?? web/new", "?? new"]


def test_git_shows_the_attempts_changes_after_the_user_has_committed(attempt_in, project):
    git(project, "config", "http.extraheader", PRIVATE)
    attempt = attempt_in(project)
    commit(project, {"theirs": "", "web/app.js": "changed"})

    seen = attempt.run("echo two > a.txt; git status --short; git log --oneline | wc -l; git config -l; git add a.txt")

    assert seen.startswith(" M a.txt\n1\n") and PRIVATE not in seen and "Read-only" in seen


def test_git_works_in_a_worktree_with_a_submodule_and_in_the_submodule(attempt_in, project, tmp_path):
    commit(tmp_path / "lib", {"lib.c": "one\n", "ci.env": PRIVATE})
    local = ("-c", "protocol.file.allow=always", "submodule")
    git(project, *local, "add", "../lib", "vendor/lib")
    git(project, "commit", "-m", "Add lib")
    git(project / "vendor/lib", "config", "http.extraheader", PRIVATE)
    git(project, "worktree", "add", "../linked")
    git(tmp_path / "linked", *local, "update", "--init")
    script = "git status -s; echo two > {0}/lib.c; git -C {0} status -s; git -C {0} config -l | grep extra"

    for top, lib in ((project, "vendor/lib"), (tmp_path / "linked", "vendor/lib"), (project / "vendor/lib", ".")):
        assert attempt_in(top).run(script.format(lib)) == " M lib.c"


def test_git_works_in_a_subfolder_without_showing_the_rest(attempt_in, project):
    commit(project, {"other/plans": PRIVATE, "web/prod.env": "hidden", "web/edited": "old\n"})
    make(project, {"web/edited": "new\n"})
    attempt = attempt_in(project / "web")

    seen = attempt.run(
        "echo two > app.js; touch a.log; git status -s; git diff app.js | tail -1; git log --oneline | wc -l"
    )
    rest = attempt.run("ls ..; git cat-file --batch-all-objects --batch")

    assert seen == " M app.js\n M edited\n+two\n1"
    assert rest.startswith("node_modules\nweb\n") and PRIVATE not in rest and "other" not in rest


def test_remits_home_in_an_ignored_folder_stays_hidden(attempt_in, db, project, home):
    db.settings = db.settings.model_copy(update={"home": shutil.copytree(home, project / "build/home")})

    assert attempt_in(project).run("find build -name '*.toml' -o -name '*.db'", disposable=True) == ""


def test_a_later_command_lists_no_folder_again(attempt_in, project, monkeypatch):
    monkeypatch.setattr(mounts, "_SETTLED_SECONDS", 0)
    attempt, listed, scandir = attempt_in(project), [], os.scandir
    attempt.run("true")
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))

    attempt.run("true")

    assert not [path for path in listed if path.endswith(("web", "node_modules", "files", "folder"))]


def test_too_many_mounts_are_refused_with_the_remedy(attempt_in, project, monkeypatch):
    monkeypatch.setattr(bubblewrap, "_MAX_ARGUMENTS", 20)

    with pytest.raises(RemitError, match="--in-place"):
        attempt_in(project).run("true")


def test_without_a_sandbox_nothing_runs(attempt_in, db, project):
    db.settings = db.settings.model_copy(update={"sandbox": False})

    with pytest.raises(RemitError, match="need the sandbox") as raised:
        attempt_in(project).run("touch made")

    assert (raised.value.code, (project / "made").exists()) == ("no_sandbox", False)
