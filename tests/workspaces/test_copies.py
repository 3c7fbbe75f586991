import itertools
import os
import random
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from remit.settings import Settings
from remit.workspaces import copies, disk, slots, snapshots, stamps, upkeep
from remit.workspaces.copies import Copy, CopyLost
from remit.workspaces.store import FILE, Entry, Store
from tests.support.folders import Link, Script, in_tree, on_disk, plain, random_files, tree_of, write
from tests.support.waiting import wait_for

SOURCE = {
    ".gitignore": "build\nout\n*.so\n*.log\n",
    "src/a.c": "a",
    "src/b.c": "b",
    "run": Script("x"),
    "l": Link("run"),
}
SHOWN = SOURCE | {"src/lib.so": "built"}
USERS = SHOWN | {"build/a.o": "o", "node_modules/p/i.js": "", ".env": "KEY=1", "src/__pycache__/x.pyc": ""}
LONG_AGO = 1_000_000_000


class Goal:
    def __init__(self, store, files=USERS):
        write(store.folder, files)
        for name in files:
            os.utime(store.folder / name, (LONG_AGO, LONG_AGO), follow_symlinks=False)
        wait_for(lambda: stamps.is_settled((store.folder / name).lstat(), stamps.now()))
        self.store = store
        self.manifest, self.base = snapshots.first(store)

    def take(self, name="task", tree=None, fence=0, **options):
        return Copy.take(self.store, self.manifest, tree or self.base, name, fence, base=self.base, **options)

    def leave(self, name, files, **options):
        copy = self.take(name, **options)
        write(copy.path, files)
        return copy.release(keep_scratch=True)


@pytest.fixture
def goal(store):
    return Goal(store)


def everything(folder):
    return {str(path.relative_to(folder)): path.lstat().st_mode for path in (folder, *folder.rglob("*"))}


def looks_new(copy):
    return sorted(name for name in ("src/a.c", "src/b.c") if (copy.path / name).stat().st_mtime > LONG_AGO)


def shown_in(copy, path):
    layer = next(layer for layer in copy.layers if layer.path == path)
    return {name: data for each in (*layer.lowers, layer.upper) for name, (_, data) in on_disk(each).items()}


def test_a_copy_holds_the_tree_and_small_ignored_files_and_shows_the_rest_as_layers(folder):
    (folder / "empty").mkdir()
    goal = Goal(Store(Settings.load(snapshot_file_mb=0.001), "someone", folder), USERS | {"src/large": "x" * 1001})

    copy = goal.take()
    (copy.path / "src/large").touch()  # as mounting it does

    assert on_disk(copy.path) == plain(SHOWN | {"src/large": ""})
    assert (copy.path / "empty").is_dir()
    assert [(layer.path, layer.lowers, layer.is_dependency) for layer in copy.layers] == [
        ("build", [folder / "build"], False),
        ("node_modules", [folder / "node_modules"], True),
        ("src/large", [folder / "src/large"], False),
    ]
    assert copy.snapshot() == goal.base
    assert copy.release(keep_scratch=True) == []
    assert copies.size_of(goal.store, goal.manifest) == sum(map(len, SHOWN.values()))


@pytest.mark.parametrize(("name", "count"), [("{}.png", 501), ("{}/a.png", 21)])
def test_a_folder_crowded_with_ignored_paths_is_one_layer(store, name, count):
    files = {".gitignore": "data/*\n!.gitkeep", "data/.gitkeep": ""}
    goal = Goal(store, files | {f"data/{name.format(number)}": "" for number in range(count)})

    for _ in range(2):
        copy = goal.take()
        assert on_disk(copy.path) == plain(files)
        assert len(shown_in(copy, "data")) == count + 1
        assert copy.snapshot() == goal.base
        assert copy.release(keep_scratch=True, scanned=True) == []


def test_a_kept_file_is_found_in_a_layer_but_no_wildcard_reaches_into_dependencies(store, folder):
    write(folder, USERS | {"build/deep/a.o": "", "node_modules/p/manual.pdf": ""})
    manifest, base = snapshots.first(store, keep=["**/*.pdf"])
    copy = Copy.take(store, manifest, base, "task", base=base)
    write(copy.path, {"build/deep/report.pdf": "", "build/deep/b.o": "", "node_modules/q/manual.pdf": ""})

    assert [layer.path for layer in copy.layers] == ["build", "node_modules"]
    assert in_tree(store, copy.snapshot()) == plain(SOURCE | {"build/deep/report.pdf": ""})
    assert copy.release(keep_scratch=False) == ["build", "node_modules"]
    assert on_disk(Copy.take(store, manifest, base, "next", base=base).path) == plain(SHOWN)


def test_a_pooled_copy_follows_random_trees_and_edits(goal, store):
    rng, files, inodes = random.Random(7), {}, set()
    for number in range(30):
        files = random_files(rng, files)
        copy = goal.take(f"task {number}", tree_of(store, SOURCE | files))
        inodes.add(copy.path.stat().st_ino)
        assert on_disk(copy.path) == plain(SHOWN | files)
        edited = random_files(rng, files)
        with disk.Folder(copy.path) as folder:
            for name in files:
                folder.remove(name)
            for name, (mode, data) in plain(edited).items():
                folder.write(name, mode, data)
        ending = rng.choice(["unsaved", "scanned", "named", "moved"])
        if ending == "moved":
            copy.move_to(tree_of(store, SOURCE | files))
            assert on_disk(copy.path) == plain(SHOWN | files)
        elif ending != "unsaved":
            assert in_tree(store, copy.snapshot({*files, *edited} if ending == "named" else None)) == plain(
                SOURCE | edited
            )
        copy.release(keep_scratch=False, scanned=ending != "unsaved")
    assert len(inodes) == 1
    assert everything(goal.take("pooled").path) == everything(goal.take("new").path)


@pytest.mark.parametrize("scanned", [False, True])
@pytest.mark.parametrize("keep_scratch", [False, True])
def test_a_released_copy_leaks_nothing_and_no_planted_link_is_followed(unprivileged_store, scanned, keep_scratch):
    goal = Goal(unprivileged_store, USERS | {"docs/deep/x": "x", "locked/y": "y"})
    write(outside := goal.store.folder.parent / "outside", {"deep/x": "mine", "p/i.js": "mine"})
    before, copy = everything(outside), goal.take()
    clean, contents, inode = everything(copy.path), on_disk(copy.path), copy.path.stat().st_ino
    shutil.rmtree(copy.path / "docs")
    (copy.path / "node_modules").rmdir()
    write(copy.path, {"docs": Link(outside), "node_modules": Link(outside), "src/lib.so": "theirs", "src/new": "n"})
    write(copy.path, dict.fromkeys([".git/hooks/x", "src/.git", ".env", "out/a/b", "x.log", "v/pyvenv.cfg"], "left"))
    write(copy.path, dict.fromkeys(["src/__pycache__/x.pyc", "build/n.o", "only/ignored.log"], "left"))
    (copy.path / "empty/inner").mkdir(parents=True)
    os.mkfifo(copy.path / "pipe")
    os.link(copy.path / "src/a.c", copy.path / "twin")
    assert [layer.path for layer in copy.layers] == ["build"]
    for name in ("src/b.c", "locked", "out/a", "out", ".git/hooks", "build", "."):
        (copy.path / name).chmod(0)
    if scanned:
        assert "locked/y" in goal.store.paths(copy.snapshot())

    left = copy.release(keep_scratch=keep_scratch, scanned=scanned)

    assert left == ["build", "node_modules", "only/ignored.log", "out", "src/lib.so", "v", "x.log"]
    copy = goal.take("next")
    assert (everything(copy.path), on_disk(copy.path), copy.path.stat().st_ino) == (clean, contents, inode)
    assert (copy.path / "src/a.c").stat().st_nlink == 1
    assert everything(outside) == before
    assert (outside / "deep/x").read_text() == "mine"


def test_folders_nested_without_end_are_cleared_away(goal):
    copy = goal.take()
    clean = everything(copy.path)
    for top in ("deep", "out"):
        with disk.Folder(copy.path) as folder:
            folder.at("/".join([top] * 400), make=True)

    assert copy.snapshot() == goal.base
    copy.release(keep_scratch=False)
    assert everything(goal.take().path) == clean


def test_a_copy_that_outgrows_the_limits_can_still_be_released(folder):
    goal = Goal(Store(Settings.load(snapshot_max_files=10, snapshot_file_mb=0.001), "someone", folder))
    copy = goal.take()
    write(copy.path, {"src/a.c": "x" * 1001})
    assert (copy.snapshot(), copy.too_large) == (goal.base, ["src/a.c"])
    copy.release(keep_scratch=True, scanned=True)
    copy = goal.take()
    assert on_disk(copy.path) == plain(SHOWN)

    write(copy.path, {f"many/{number}": "" for number in range(10)})
    copy.release(keep_scratch=True)
    assert on_disk(goal.take().path) == plain(SHOWN)


def test_small_ignored_files_follow_the_users(goal, folder):
    goal.take().release(keep_scratch=False)
    write(folder, {"src/lib.so": "rebuilt"})
    copy = goal.take()
    assert (copy.path / "src/lib.so").read_text() == "rebuilt"
    copy.release(keep_scratch=False)
    (folder / "src/lib.so").unlink()
    assert on_disk(goal.take().path) == plain(SOURCE)


def test_an_ignored_file_that_the_tree_deleted_stays_deleted(goal, store):
    goal.base = store.edited(before := goal.base, snapshots.entries_at(store, ["build/a.o", "src/lib.so"]))

    copy = goal.take(tree=before)

    assert on_disk(copy.path) == plain(SOURCE)
    assert sys.platform != "linux" or stat.S_ISCHR((copy.path / "build/a.o").lstat().st_mode)
    assert copy.snapshot() == before
    assert copy.release(keep_scratch=True) == []
    assert on_disk(goal.take().path) == plain(SHOWN | {"build/a.o": "o"})


def test_scratch_comes_back_to_its_name_alone_around_the_trees_files(goal, store):
    scratch = {"build/n.o": "n", "out/x": "x", "src/lib.so": "rebuilt"}
    copy = goal.take()
    write(copy.path, scratch | {"build/by_tool": "old", "node_modules/__pycache__/c": "", ".pytest_cache/v": ""})
    (copy.path / "made").mkdir()
    copy.snapshot(["build/by_tool"])
    assert copy.release(keep_scratch=True) == ["build", "out", "src/lib.so"]

    assert on_disk(goal.take("other").path) == plain(SHOWN)
    copy = goal.take(tree=store.edited(goal.base, {"out/tracked": Entry(FILE, store.write(b"t"))}))
    assert on_disk(copy.path) == plain(SOURCE | scratch | {"out/tracked": "t"})
    assert (copy.path / "made").is_dir()
    assert copy.release(keep_scratch=False, scanned=True) == ["build", "out", "src/lib.so"]
    assert on_disk(goal.take().path) == plain(SHOWN)


def test_scratch_is_inherited_through_a_long_chain_in_few_layers(goal):
    for number in range(12):
        goal.leave(f"task {number}", {f"build/{number}": "", "build/last": str(number)}, inherit=[f"task {number - 1}"])
    goal.leave("idle", {}, inherit=["task 11"])

    copy = goal.take("heir", inherit=["idle", "unknown"])

    assert shown_in(copy, "build") == {"a.o": b"o", "last": b"11"} | {str(number): b"" for number in range(12)}
    assert len(copy.layers[0].lowers) <= 6
    assert copy.release(keep_scratch=True) == []


def test_an_inherited_virtualenv_stays_scratch_and_outlasts_its_owners_return(goal):
    goal.leave("first", {"tools/pyvenv.cfg": "", "a.log": "1"})
    heir = goal.take("heir", inherit=["first"])
    owner = goal.take("first")
    write(heir.path, {"tools/lib/new.py": ""})

    assert shown_in(heir, "tools").keys() == {"pyvenv.cfg", "lib/new.py"}
    assert heir.layers[-1].is_dependency
    assert (heir.path / "a.log").read_text() == (owner.path / "a.log").read_text() == "1"
    assert heir.snapshot() == goal.base


def test_a_check_sees_a_live_copys_scratch_and_leaves_it_alone(goal):
    goal.leave("before", {"build/inherited": ""})
    live = goal.take(inherit=["before"])
    write(live.path, {"build/n.o": "", "out/x": "", "a.log": "1"})

    check = goal.take("check", live.snapshot(), inherit=[live])

    assert shown_in(check, "build").keys() == {"a.o", "inherited", "n.o"}
    assert shown_in(check, "out").keys() == {"x"}
    write(check.path, {"a.log": "2"})
    check.release(keep_scratch=False)
    assert (live.path / "a.log").read_text() == "1"
    assert live.release(keep_scratch=True) == ["a.log", "build", "out"]


def test_only_files_that_differ_from_what_was_built_look_new(goal, store, folder):
    edited = store.edited(goal.base, {"src/a.c": Entry(FILE, store.write(b"edited"))})
    copy = goal.take(tree=edited)
    assert looks_new(copy) == ["src/a.c"]
    copy.release(keep_scratch=False)
    copy = goal.take()
    assert looks_new(copy) == []
    copy.release(keep_scratch=False)

    write(folder, {"src/b.c": "the user's edit", "build/a.o": "built from it"})
    assert looks_new(goal.take("pooled")) == looks_new(goal.take("new")) == ["src/b.c"]


def test_a_file_that_the_user_changed_built_and_changed_back_looks_new(goal, folder, store):
    goal.take().release(keep_scratch=False)
    write(folder, {"build/a.o": "built from another a.c", "src/a.c": "a"})
    wait_for(lambda: stamps.is_settled((folder / "src/a.c").stat(), stamps.now()))
    goal.manifest, goal.base = snapshots.first(store)

    assert looks_new(goal.take()) == ["src/a.c"]


def test_a_file_that_scratch_was_built_from_and_that_was_put_back_looks_new(goal):
    goal.leave("first", {"src/a.c": "a", "build/a.o": "built from an edit"})
    copies.trim(goal.store, keep=0)

    assert looks_new(goal.take("heir", inherit=["first"])) == looks_new(goal.take("first")) == ["src/a.c"]


def test_a_copy_is_taken_over_as_it_is_and_its_old_holder_is_fenced_out(goal, store):
    old = goal.take(fence=1)
    write(old.path, {"unsaved": "work", "build/n.o": ""})

    new = goal.take(fence=2)
    write(old.path, {"late": "write"})

    assert new.taken_over
    for stale in (old.snapshot, lambda: old.move_to(goal.base), lambda: goal.take(fence=1)):
        with pytest.raises(CopyLost):
            stale()
    assert old.release(keep_scratch=False) == []
    assert on_disk(new.path) == plain(SHOWN | {"unsaved": "work", "build/n.o": ""})
    assert new.release(keep_scratch=False, scanned=True) == ["build"]
    assert on_disk(goal.take(fence=3).path) == plain(SHOWN)


def test_no_copy_from_before_a_reboot_is_trusted(goal, monkeypatch):
    held, pooled = goal.take(), goal.take("other")
    pooled.release(keep_scratch=False)
    for torn in goal.store.root.glob("copies/*/files/src/a.c"):
        torn.write_bytes(b"")
    monkeypatch.setattr(slots, "_boot_id", lambda: "another")

    copy = goal.take()

    assert not copy.taken_over
    assert on_disk(copy.path) == plain(SHOWN)
    assert not held.path.exists()


def test_attempts_at_once_get_a_copy_each_and_trim_leaves_two(goal, store):
    def attempt(number):
        copy = goal.take(f"task {number}")
        write(copy.path, {"own": str(number), f"own{number}": ""})
        assert in_tree(store, copy.snapshot()) == plain(SOURCE | {"own": str(number), f"own{number}": ""})
        return copy

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda copy: copy.release(keep_scratch=True), list(pool.map(attempt, range(4)))))
        list(pool.map(lambda number: attempt(number).release(keep_scratch=True), range(16)))
    copies.trim(store)

    assert len(list(store.root.glob("copies/*"))) == 2


def dies_at(step, work):
    """Runs the work in a process that is killed just before that change to the disk. False if it finished first."""
    if (child := os.fork()) == 0:
        changes, steps = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.chmod"}, itertools.count()
        sys.addaudithook(lambda event, _: event in changes and next(steps) == step and os.kill(os.getpid(), 9))
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -9)
    return code == -9


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_step_loses_no_scratch_and_spoils_no_copy(goal, store):
    other = tree_of(store, SOURCE | {"src/a.c": "moved", "new/file": ""})
    scratch = {"build/n.o": "n", "out/x": "x", "a.log": "1"}
    goal.leave("task", scratch)

    def work():
        copy = goal.take()
        copy.snapshot()
        copy.move_to(other)
        copy.release(keep_scratch=True, scanned=True)
        upkeep.collect(store, [goal.manifest, goal.base, other], grace_seconds=0)

    for step in itertools.count():
        was_killed = dies_at(step, work)
        copy = goal.take()
        assert copy.snapshot() in (goal.base, other), step
        copy.move_to(goal.base)
        assert on_disk(copy.path) == plain(SHOWN | scratch), step
        copy.release(keep_scratch=True)
        copy = goal.take("next")
        assert on_disk(copy.path) == plain(SHOWN), step
        copy.release(keep_scratch=False)
        if not was_killed:
            break
    assert step > 20
