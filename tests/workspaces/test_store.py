import random
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from remit.domain.errors import Invalid
from remit.settings import Settings
from remit.workspaces import snapshots, upkeep
from remit.workspaces.copies import Copy
from remit.workspaces.store import EMPTY_TREE, FILE, CannotStore, Entry, SnapshotMissing, Store
from tests.support.folders import git, in_tree, on_disk, plain, random_files, tree_of, write

MANY = {f"src/{number % 7}/{number}": f"{number}\n" * number for number in range(200)}


def test_trees_have_gits_own_ids_and_git_finds_the_store_sound(store, folder):
    files = MANY | random_files(random.Random(1)) | {"src.txt": "sorts before the folder", "src0": "and after"}
    write(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "-A")

    _, tree = snapshots.first(store)
    edited = store.edited(tree, {"src/new": Entry(FILE, store.write(b"loose"))})

    assert tree == git(folder, "write-tree")
    assert len(list(store.root.glob("objects/pack/*.pack"))) == 1
    git(store.root, "fsck", "--strict", edited)
    assert stat.S_IMODE(store.root.stat().st_mode) == 0o700


def test_differences_and_edits_are_inverses(store):
    rng, files = random.Random(2), {}
    for _ in range(40):
        before, after = tree_of(store, files), tree_of(store, files := random_files(rng, files))
        assert store.edited(before, {path: new for path, (_, new) in store.differences(before, after).items()}) == after
        assert in_tree(store, after) == plain(files)


@pytest.mark.parametrize("path", ["../up", "/top", "a//b", ".git/hooks/x", "a/.GIT/config", "", "nul\0"])
def test_a_tree_refuses_paths_that_lead_elsewhere(store, path):
    with pytest.raises(Invalid, match="can't hold the path"):
        store.edited(EMPTY_TREE, {path: Entry(FILE, store.write(b"x"))})


def test_threads_can_make_and_share_one_store(store):
    with ThreadPoolExecutor(6) as pool:
        trees = list(pool.map(lambda number: tree_of(store, MANY | {"own": str(number)}), range(6)))

    assert [store.read(store.entry(tree, "own").blob) for tree in trees] == [b"%d" % number for number in range(6)]
    assert upkeep.is_whole(store, trees)


def test_a_missing_snapshot_and_an_unusable_folder_are_explained(store, folder, tmp_path):
    assert not store.has("1" * 40)
    with pytest.raises(SnapshotMissing, match="pruned or deleted"):
        store.read("1" * 40)
    (tmp_path / "file").touch()
    with pytest.raises(CannotStore, match="REMIT_WORKSPACES"):
        Store(Settings.load(workspaces=tmp_path / "file/below"), "someone", folder).write(b"x")


def test_exported_snapshots_are_whole_in_another_store(store, folder, tmp_path):
    write(folder, MANY)
    roots = snapshots.first(store)
    other = Store(Settings.load(workspaces=tmp_path / "elsewhere"), "someone", folder)
    assert not upkeep.is_whole(other, roots)

    upkeep.restore(other, upkeep.export(store, roots))

    assert on_disk(Copy.take(other, *roots, "task", base=roots[1]).path) == plain(MANY)


def test_collecting_frees_only_what_no_root_copy_or_recent_id_reaches(store, folder):
    write(folder, MANY | {"old": "x" * 50_000})
    _, old = snapshots.first(store)
    (folder / "old").unlink()
    manifest, kept = snapshots.first(store)
    copy = Copy.take(store, manifest, kept, "task", base=kept)
    write(copy.path, {"held": "only a copy has this"})
    held = copy.snapshot()

    assert upkeep.collect(store, [kept]) == 0
    assert upkeep.is_whole(store, [old])
    assert upkeep.collect(store, [kept], grace_seconds=0) > 50_000
    assert not store.has(old)
    assert upkeep.is_whole(store, [manifest, kept, held])
    assert in_tree(store, kept) == plain(MANY)
    git(store.root, "fsck", kept, held)


def test_a_snapshot_after_everything_was_freed_is_whole(store, folder):
    write(folder, MANY)
    before = snapshots.first(store)
    upkeep.collect(store, [], grace_seconds=0)
    assert not list(store.root.glob("objects/*/*"))

    assert snapshots.first(store) == before
    assert upkeep.is_whole(store, before)


def test_collecting_beside_live_work_loses_nothing(store, folder):
    write(folder, MANY)

    def work():
        for number in range(15):
            write(folder, {"changing": str(number % 3)})
            assert in_tree(store, snapshots.first(store)[1]) == on_disk(folder)

    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        while not working.done():
            with store.batch() as batch:  # garbage, so that there is something to free
                for number in range(70):
                    batch.add(b"%d" % number)
            upkeep.collect(store, [])
        working.result()


def test_orphans_go_but_scratch_that_a_wanted_name_inherits_stays(store, folder):
    write(folder, {".gitignore": "out\n"})
    manifest, base = snapshots.first(store)
    for name, inherit in {"first": [], "second": ["first"], "orphan": []}.items():
        copy = Copy.take(store, manifest, base, name, base=base, inherit=inherit)
        write(copy.path, {f"out/{name}": ""})
        copy.release(keep_scratch=True)
    crashed = Copy.take(store, manifest, base, "crashed", base=base)

    upkeep.drop_orphans(store, ["second"])
    assert crashed.path.exists()
    upkeep.drop_orphans(store, ["second"], grace_seconds=0)

    assert not list(store.root.glob("copies/*"))
    assert sorted(path.name for path in store.root.glob("scratch/*/files/out/*")) == ["first", "second"]
    assert [(user, each.root) for user, each in upkeep.stores(store.settings)] == [("someone", store.root)]
