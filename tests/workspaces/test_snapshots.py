import os
import random
import shutil
import socket

import pytest

from remit.domain.errors import Invalid, TooLarge
from remit.settings import Settings
from remit.workspaces import disk, snapshots, stamps
from remit.workspaces.snapshots import Manifest
from remit.workspaces.store import Store
from tests.support.folders import Link, Script, commit_all, git, in_tree, on_disk, plain, random_files, write
from tests.support.waiting import wait_for


def paths(store, **options):
    return sorted(store.paths(snapshots.first(store, **options)[1]))


def store_at(folder, **settings):
    return Store(Settings.load(**settings), "someone", folder)


def test_it_holds_exact_bytes_and_runs_and_writes_nothing_in_the_repository(store, folder):
    files = {"crlf.txt": "a\r\nb\r\n", "id.txt": "$Id$", "run": Script("#!/bin/sh"), "link": Link("/etc/passwd")}
    write(folder, files)
    commit_all(folder)
    git(folder, "config", "filter.x.clean", "touch ran")
    git(folder, "config", "core.fsmonitor", "touch ran")
    git(folder, "config", "core.autocrlf", "true")
    files |= {".gitattributes": "* text ident filter=x\n", "crlf.txt": "uncommitted\r\n"}
    write(folder, {name: files[name] for name in (".gitattributes", "crlf.txt")})
    before = {path: path.stat().st_mtime_ns for path in folder.glob(".git/**/*")}

    manifest_id, tree = snapshots.first(store)

    assert in_tree(store, tree) == plain(files) == on_disk(folder)
    assert before == {path: path.stat().st_mtime_ns for path in folder.glob(".git/**/*")}
    manifest = Manifest.load(store, manifest_id)
    assert (manifest.commit, manifest.branch) == (git(folder, "rev-parse", "HEAD"), "main")


def test_ignore_rules_agree_with_git(tmp_path):
    rng = random.Random(3)
    names = ["a", "b", "ab", "a.o", "B", "a b", "#a", "!a", "a ", "[a]", "é", "1"]
    globs = ["a", "b", "*", "**", "*.o", "a*", "?", "[ab]", "[!a]", "[a-c]b", r"\#a", r"\!a", r"a\ ", "a  ", "*b*"]
    globs += [r"\[a]", "[a", "[[:digit:]]", "é", "a**", "[]a]", "a\\", "#a"]
    for number in range(40):
        top = tmp_path / f"case{number}"
        files = {"/".join(rng.choices(names[:3], k=rng.randint(0, 3))) + f"/{rng.choice(names[2:])}" for _ in range(40)}
        write(top, {name[1:] if name[0] == "/" else name: "" for name in files if not name.endswith("/ab")})
        for where in ("", "a/", "a/b/"):
            lines = [
                rng.choice(["", "", "!"])
                + rng.choice(["", "", "/"])
                + "/".join(rng.choices(globs[: rng.choice([4, len(globs)])], k=rng.choice([1, 1, 2, 3])))
                + rng.choice(["", "", "/"])
                for _ in range(rng.randint(0, 6))
            ]
            write(top, {f"{where}.gitignore": rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines)})
        git(top, "init", "-q")
        expected = set(git(top, "ls-files", "-z", "--others", "--exclude-standard").split("\0")) - {""}

        manifest_id, tree = snapshots.first(store := store_at(top))

        manifest = Manifest.load(store, manifest_id)
        assert set(store.paths(tree)) == expected, manifest.ignore_files
        assert {path for path in on_disk(top) if not manifest.is_ignored(path)} == expected


@pytest.mark.parametrize(
    ("init", "change"),
    [([], []), ([], ["--index-version", "4"]), ([], ["--split-index"]), (["--object-format=sha256"], [])],
)
def test_tracked_files_count_though_ignored(store, folder, init, change):
    tracked = ["build/deep/kept", f"build/{'long' * 50}", "node_modules/patched.js", "x.log"]
    write(
        folder,
        dict.fromkeys([*tracked, "build/out", "build/obj/a", "y.log", "new"], "") | {".gitignore": "build\n*.log"},
    )
    git(folder, "init", "-q", *init)
    git(folder, "add", "-f", *tracked[:-1])
    git(folder, "add", "-f", "--intent-to-add", tracked[-1])
    git(folder, "update-index", *change)

    manifest_id, tree = snapshots.first(store)

    assert sorted(store.paths(tree)) == sorted([".gitignore", "new", *tracked])
    manifest = Manifest.load(store, manifest_id)
    assert manifest.ignored == ["build/obj", "build/out", "y.log"]
    assert not any(map(manifest.is_ignored, tracked))
    assert manifest.is_ignored("build/deep/other")


def test_the_users_own_ignore_files_count(store, folder, user_home):
    write(folder, dict.fromkeys(["a.swp", "mine", "kept"], ""))
    git(folder, "init", "-q")
    write(folder, {".git/info/exclude": "mine"})
    write(
        user_home, {".gitconfig": "[include]\npath = more", "more": "[core]\nexcludesFile = ~/rules", "rules": "*.swp"}
    )

    assert paths(store) == ["kept"]


def test_nested_repositories_and_submodules_are_plain_files_under_their_own_rules(store, folder, tmp_path):
    write(tmp_path / "library", {"lib.log": "tracked", ".gitignore": "*.tmp"})
    commit_all(tmp_path / "library")
    write(folder, {".gitignore": "*.log\nvendor/"})
    commit_all(folder)
    git(folder, "submodule", "add", "-f", tmp_path / "library", "vendor/sub")
    write(
        folder, dict.fromkeys(["vendor/sub/x.tmp", "vendor/sub/new.log", "vendor/other", "nested/a.log", "b.tmp"], "")
    )
    git(folder / "nested", "init", "-q")

    manifest_id, tree = snapshots.first(store)

    inner = ["vendor/sub/.gitignore", "vendor/sub/lib.log", "vendor/sub/new.log"]
    assert sorted(store.paths(tree)) == [".gitignore", ".gitmodules", "b.tmp", "nested/a.log", *inner]
    manifest = Manifest.load(store, manifest_id)
    assert manifest.nested["vendor/sub"].git_dir == folder / ".git/modules/vendor/sub"
    assert manifest.private == [".git", "nested/.git", "vendor/sub/.git"]
    assert snapshots.again(store, manifest_id, tree) == tree
    assert not manifest.is_ignored("vendor/sub/later.log")


def test_a_subfolder_has_the_rules_from_above_unless_they_ignore_it(folder):
    write(folder, {".gitignore": "*.log\n/apps/web/dist\n/src\nscratch/", "apps/.gitignore": "web/*.tmp"})
    for top in ("apps/web", "scratch/try"):
        write(folder / top, dict.fromkeys(["a.log", "b.tmp", "dist/x", "src/y"], ""))
    commit_all(folder)

    assert paths(store_at(folder / "apps/web")) == ["src/y"]
    ignored = store_at(folder / "scratch/try")
    assert paths(ignored) == ["a.log", "b.tmp", "dist/x", "src/y"]
    assert Manifest.load(ignored, snapshots.first(ignored)[0]).repository is None


def test_a_linked_worktree_has_its_own_index_and_branch(folder, tmp_path):
    write(folder, {".gitignore": "*.log"})
    commit_all(folder)
    git(folder, "worktree", "add", "-q", "-b", "topic/x", linked := tmp_path / "linked")
    git(folder, "pack-refs", "--all")
    write(linked, {"a.log": "", "b.log": ""})
    git(linked, "add", "-f", "a.log")

    store = store_at(linked)
    assert paths(store) == [".gitignore", "a.log"]
    manifest = Manifest.load(store, snapshots.first(store)[0])
    assert (manifest.commit, manifest.branch) == (git(folder, "rev-parse", "HEAD"), "topic/x")


def test_with_no_repository_dependencies_caches_and_gitignore_still_count(store, folder):
    left_out = [
        "node_modules/x",
        "tools/pyvenv.cfg",
        ".env/pyvenv.cfg",
        "target/CACHEDIR.TAG",
        "s/__pycache__/a",
        "a.o",
    ]
    write(folder, dict.fromkeys([*left_out, "s/a.py"], "") | {".gitignore": "*.o"})

    manifest_id, tree = snapshots.first(store)

    assert sorted(store.paths(tree)) == [".gitignore", "s/a.py"]
    manifest = Manifest.load(store, manifest_id)
    assert manifest.ignored == [".env", "a.o", "node_modules", "target", "tools"]
    assert manifest.dependencies == [".env", "node_modules", "tools"]
    assert all(map(manifest.is_ignored, left_out))


def test_kept_paths_count_even_before_they_exist(store, folder):
    write(folder, {".gitignore": "dist\nout\n*.pdf", "out/a/keep.txt": "", "out/a/other": ""})
    manifest, base = snapshots.first(store, keep=["./dist/", "out/a/keep.txt", "docs/**/*.pdf", ".env"])
    write(folder, dict.fromkeys(["dist/x/y", "dist/__pycache__/z", "docs/a/b.pdf", "c.pdf", ".env"], ""))

    found = sorted(store.paths(snapshots.again(store, manifest, base)))

    assert found == [".gitignore", "dist/x/y", "docs/a/b.pdf", "out/a/keep.txt"]


def test_private_files_are_never_in_it_even_if_tracked_or_named(folder, monkeypatch):
    private = ["prod.env", "a/.env.local", ".ssh/id", "data/home/key", "data/remit.db", "data/remit.db-wal"]
    write(folder, dict.fromkeys([*private, "a/.env.example", "data/mine"], "x"))
    commit_all(folder)
    os.mkfifo(folder / "pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    monkeypatch.setenv("HOME", str(folder))
    store = store_at(folder, home=folder / "data/home", database_url=f"sqlite:///{folder}/data/remit.db")

    manifest, tree = snapshots.first(store)

    assert sorted(store.paths(tree)) == ["a/.env.example", "data/mine"]
    assert snapshots.again(store, manifest, tree) == snapshots.again(store, manifest, tree, [*private, "data"]) == tree
    assert snapshots.entries_at(store, [*private, ".git", "pipe", "socket"]) == {}
    assert paths(store_at(folder / "data/home", home=folder / "data/home")) == []


def test_an_ignored_folder_that_holds_remits_data_is_not_shown_whole(folder):
    write(folder, {".gitignore": "var", "var/home/key": "", "var/logs/a": ""})
    store = store_at(folder, home=folder / "var/home")

    assert Manifest.load(store, snapshots.first(store)[0]).ignored == ["var/logs"]


def test_the_bases_rules_hold_but_the_next_base_has_the_new_ones(store, folder):
    write(folder, {".gitignore": "old*", "new/a": "", "old1": ""})
    manifest, base = snapshots.first(store)
    write(folder, {".gitignore": "new*", "new2": ""})

    assert sorted(store.paths(snapshots.again(store, manifest, base))) == [".gitignore", "new/a", "new2"]
    assert paths(store) == [".gitignore", "old1"]


def test_named_paths_are_read_though_ignored_and_then_stay_tracked(store, folder, tmp_path):
    write(folder, {".gitignore": "out", "out/a": "1", "out/b": "", "other": "1", "gone/x": "", "dir/y": ""})
    manifest, base = snapshots.first(store)
    write(tmp_path, {"outside/y": "secret"})
    shutil.rmtree(folder / "gone")
    shutil.rmtree(folder / "dir")
    write(folder, {"other": "2", "dir": Link(tmp_path / "outside")})

    tree = snapshots.again(store, manifest, base, ["out/a", "gone", "dir/y", "never/was"])
    assert in_tree(store, tree) == plain({".gitignore": "out", "out/a": "1", "other": "1"})
    write(folder, {"out/a": "2"})
    assert store.read(store.entry(snapshots.again(store, manifest, tree), "out/a").blob) == b"2"
    assert sorted(snapshots.entries_at(store, ["out"])) == ["out/a", "out/b"]
    with pytest.raises(Invalid, match="not a path inside"):
        snapshots.entries_at(store, ["../outside/y"])


def test_it_follows_random_edits(store, folder):
    rng, files = random.Random(4), {}
    manifest, tree = snapshots.first(store)
    for _ in range(40):
        before, files = files, random_files(rng, files)
        with disk.Folder(folder) as opened:
            for name in before.keys() - files.keys():
                opened.remove(name)
            for name, (mode, data) in plain(files).items() - plain(before).items():
                opened.write(name, mode, data)
        named = snapshots.again(store, manifest, tree, {*before, *files})
        tree = snapshots.again(store, manifest, tree)
        assert in_tree(store, tree) == plain(files)
        assert named == tree == snapshots.first(store)[1]


@pytest.mark.parametrize("is_settled", [False, True])
def test_an_edit_of_the_same_size_and_time_is_seen(store, folder, is_settled):
    write(folder, {"a": "1"})
    status = (folder / "a").stat()
    wait_for(lambda: not is_settled or stamps.is_settled(status, stamps.now()))
    manifest, base = snapshots.first(store)
    write(folder, {"a": "2"})
    os.utime(folder / "a", ns=(status.st_atime_ns, status.st_mtime_ns))

    assert in_tree(store, snapshots.again(store, manifest, base)) == plain({"a": "2"})


def test_unchanged_files_are_not_read_again_and_one_that_vanishes_is_deleted(store, folder, monkeypatch):
    write(folder, {"same": "", "vanishes": "1"})
    wait_for(lambda: stamps.is_settled((folder / "vanishes").stat(), stamps.now()))
    manifest, base = snapshots.first(store)
    write(folder, {"vanishes": "2"})
    read = disk.Folder.read
    monkeypatch.setattr(
        disk.Folder, "read", lambda self, path, limit: (folder / path).unlink() or read(self, path, limit)
    )

    assert list(store.paths(snapshots.again(store, manifest, base))) == ["same"]


def test_a_very_large_file_is_left_out_and_never_looks_added_or_deleted(folder):
    store = store_at(folder, snapshot_file_mb=0.001)
    write(folder, {"large": "x" * 1001, "grows": "small"})
    manifest, base = snapshots.first(store)
    write(folder, {"large": "shrunk", "grows": "x" * 1001})

    assert list(store.paths(base)) == ["grows"]
    assert Manifest.load(store, manifest).large == ["large"]
    assert snapshots.again(store, manifest, base) == snapshots.again(store, manifest, base, ["grows"]) == base
    assert paths(store) == ["large"]


def test_what_cannot_be_read_never_looks_added_or_deleted(unprivileged_store):
    store, folder = unprivileged_store, unprivileged_store.folder
    write(folder, dict.fromkeys(["early", "early_folder/a", "late", "late_folder/a", "listable/a"], "x"))
    for name in ("early", "early_folder"):
        (folder / name).chmod(0)
    manifest, base = snapshots.first(store)
    for name, mode in {"early": 0o644, "early_folder": 0o755, "late": 0, "late_folder": 0, "listable": 0o444}.items():
        (folder / name).chmod(mode)

    assert sorted(store.paths(base)) == ["late", "late_folder/a", "listable/a"]
    assert snapshots.again(store, manifest, base) == snapshots.again(store, manifest, base, ["late_folder/a"]) == base
    assert paths(store) == ["early", "early_folder/a"]


@pytest.mark.parametrize(("setting", "limit"), [("snapshot_max_files", 9), ("snapshot_max_mb", 1)])
def test_past_a_limit_it_refuses_before_reading(folder, monkeypatch, setting, limit):
    write(folder, {f"{number}/file": "x" * 110_000 for number in range(10)})
    monkeypatch.delattr(disk.Folder, "read")

    with pytest.raises(TooLarge, match=setting):
        snapshots.first(store_at(folder, **{setting: limit}))


def test_a_folder_that_is_gone_is_an_error_and_no_empty_tree(store, folder):
    manifest, base = snapshots.first(store)
    folder.rmdir()

    with pytest.raises(Invalid, match="can't be read"):
        snapshots.again(store, manifest, base)
