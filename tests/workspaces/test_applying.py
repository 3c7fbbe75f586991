"""Applying a change to the user's folder, and undoing it."""

import errno
import itertools
import os
import shutil
import signal
import struct
import sys

import pytest

from remit.domain.errors import Conflict
from remit.workspaces import applying, objects
from remit.workspaces.store import FILE
from remit.workspaces.user_files import UserFiles
from tests.support.applying import LINES, Change, Link, Script, held
from tests.support.files import make

BEFORE = {"a.txt": LINES, "gone/deep/b.txt": "b", "becomes": "a file", "was/c": "c", "private": "p", "kept/d": "d"}
EVERY_KIND = {
    "a.txt": LINES.replace("line 2\n", "two\r\n"),
    "gone/deep/b.txt": None,
    "becomes": None,
    "becomes/inner": b"\0\xff",
    "was/c": None,
    "was": Link("a.txt"),
    "private": None,
    "new dir/é\udcff.sh": Script("true"),
    "empty/new": "n",
}


@pytest.fixture
def change(folder):
    make(folder, BEFORE)
    (folder / "empty").mkdir()
    (folder / "private").chmod(0o600)
    return Change.of(folder, EVERY_KIND)


def test_only_the_files_of_the_change_are_touched_and_undo_brings_all_back(folder, change):
    before, untouched = held(folder), (folder / "kept/d").stat()

    result = change.apply()

    assert (result.conflicts, result.moved) == ({}, [])
    assert {path: content for path, (content, _) in held(folder).items()} == {
        **dict.fromkeys(["becomes", "new dir", "empty", "kept"]),
        **{"a.txt": EVERY_KIND["a.txt"].encode(), "becomes/inner": b"\0\xff", "was": "a.txt", "empty/new": b"n"},
        **{"new dir/é\udcff.sh": b"true", "kept/d": b"d"},
    }
    assert os.access(folder / "new dir/é\udcff.sh", os.X_OK)
    assert not change.undo().conflicts
    assert held(folder) == before
    assert (folder / "kept/d").stat().st_ctime_ns == untouched.st_ctime_ns


def test_the_users_edits_survive_in_the_same_file_and_are_reported(folder):
    make(folder, {"a.txt": LINES, "old.txt": LINES * 2})
    change = Change.of(folder, {"a.txt": LINES.replace("line 2\n", "two\n"), "old.txt": None, "new.txt": LINES * 2})
    make(folder, {"a.txt": f"{LINES}mine\n", "old.txt": f"{LINES * 2}mine too\n", "notes": "n"})

    assert change.apply().moved == ["a.txt", "notes", "old.txt"]

    assert (folder / "a.txt").read_text() == LINES.replace("line 2\n", "two\n") + "mine\n"
    assert (folder / "new.txt").read_text() == f"{LINES * 2}mine too\n"
    change.undo()
    assert (folder / "a.txt").read_text() == f"{LINES}mine\n"
    assert (folder / "old.txt").read_text() == f"{LINES * 2}mine too\n"


def swap_for_link(folder):
    shutil.move(folder / "sub", folder.parent / "outside")
    (folder / "sub").symlink_to(folder.parent / "outside")


@pytest.mark.parametrize(
    ("files", "meanwhile", "why"),
    [
        ({"sub/a": "theirs"}, lambda folder: make(folder, {"sub/a": "mine"}), "edited"),
        ({"sub/a": None}, lambda folder: make(folder, {"sub/a": "mine"}), "edited"),
        ({"sub/a": "theirs"}, lambda folder: (folder / "sub/a").unlink(), "gone"),
        ({"new": "theirs"}, lambda folder: make(folder, {"new": ""}), "another file"),
        ({"x.log": "theirs"}, lambda folder: make(folder, {"x.log": "ignored, and mine"}), "another file"),
        ({"big": "theirs"}, lambda folder: make(folder, {"big": "x" * 1_000_001}), "very large"),
        ({"new": "theirs"}, lambda folder: make(folder, {"new/x.log": "mine"}), "holds new/x.log"),
        ({"new": "theirs"}, lambda folder: os.mkfifo(folder / "new"), "pipe"),
        ({"new/a": "theirs"}, lambda folder: make(folder, {"new": "mine"}), "new is a file"),
        ({"sub/new": "theirs"}, swap_for_link, "sub is a link"),
        ({"sub/a": "theirs"}, swap_for_link, "sub is a link"),
        ({"sub/prod.env": "theirs"}, lambda _: None, "never writes"),
    ],
)
def test_on_a_conflict_nothing_is_written_and_the_file_is_named(folder, monkeypatch, files, meanwhile, why):
    monkeypatch.setenv("REMIT_SNAPSHOT_FILE_MB", "1")
    make(folder, {".gitignore": "*.log", "sub/a": "a", "first": "1"})
    change = Change.of(folder, {"first": "2", **files})
    meanwhile(folder)
    before = held(folder), held(folder.parent / "outside")

    conflicts = change.apply().conflicts

    assert conflicts.keys() == files.keys() and why in str(conflicts)
    assert (held(folder), held(folder.parent / "outside")) == before


@pytest.mark.parametrize("name", [".git", ".GiT"])
def test_no_tree_can_write_into_git(folder, name):
    change = Change.of(folder, {"hooks/pre-commit": Script("true")})
    with change.store.batch() as batch:
        head = batch.add(b"40000 %s\0%s" % (name.encode(), bytes.fromhex(change.head)), objects.TREE)

    assert list(change._replace(head=head).apply().conflicts) == [f"{name}/hooks/pre-commit"]
    assert list(folder.iterdir()) == []


def test_a_replaced_file_keeps_its_owner_and_permissions_and_its_hard_links_stay(folder):
    make(folder, {"a": "a", "b": "b", "c": "c"})
    for name, permissions in {"a": 0o640, "b": 0o440, "c": 0o750}.items():
        (folder / name).chmod(permissions)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(folder / "a", *owner)
    os.link(folder / "b", folder.parent / "twin")

    result = Change.of(folder, {"a": Script("a"), "b": "new", "c": "new"}).apply()

    assert held(folder) == {"a": (b"a", 0o750), "b": (b"new", 0o440), "c": (b"new", 0o640)}
    assert ((folder / "a").stat().st_uid, (folder / "a").stat().st_gid) == owner
    assert (result.unlinked, (folder.parent / "twin").read_text()) == (["b"], "b")


def test_what_only_its_owner_could_read_is_restored_so(folder):
    make(folder, {"key": "k", "vault/deep/a": "a", "open/b": "b"})
    (folder / "key").chmod(0o400)
    (folder / "vault").chmod(0o700)
    before, change = held(folder), Change.of(folder, {"key": None, "vault/deep/a": None, "open/b": None})
    shutil.rmtree(folder)
    folder.mkdir()

    change.undo()

    assert held(folder) == before


def test_a_replaced_file_keeps_its_extended_attributes_and_gains_no_acl_from_its_folder(folder):
    make(folder, {"a": "a"})
    entries = [(1, 7, -1), (2, 7, 1234), (4, 5, -1), (16, 7, -1), (32, 5, -1)]  # user 1234 may write
    try:
        os.setxattr(folder / "a", "user.note", b"kept")
        os.setxattr(
            folder, "system.posix_acl_default", b"\2\0\0\0" + b"".join(struct.pack("<HHi", *e) for e in entries)
        )
    except (OSError, AttributeError):
        pytest.skip("This file system has no ACLs")

    Change.of(folder, {"a": "new"}).apply()

    assert {key: os.getxattr(folder / "a", key) for key in os.listxattr(folder / "a")} == {"user.note": b"kept"}


def test_the_folder_is_locked(change):
    with applying.locked(change.store), pytest.raises(applying.Busy):
        change.undo()


def before_writing(monkeypatch, wanted, action):
    replace = UserFiles.replace

    def interrupted(files, path, old, new, *more):
        if path == wanted and new and new.mode == FILE and not done:
            done.append(path)
            action()
        replace(files, path, old, new, *more)

    done = []
    monkeypatch.setattr(UserFiles, "replace", interrupted)


def test_a_file_that_changes_at_the_last_moment_rolls_the_others_back(folder, change, monkeypatch):
    before = held(folder)
    before_writing(monkeypatch, "empty/new", lambda: make(folder, {"empty/new": "mine"}))

    assert list(change.apply().conflicts) == ["empty/new"]
    assert held(folder) == {**before, "empty/new": (b"mine", held(folder)["empty/new"][1])}


def test_a_failed_write_rolls_the_others_back(folder, change, monkeypatch):
    def fill_disk():
        raise OSError(errno.ENOSPC, "No space left on device")

    before = held(folder)
    before_writing(monkeypatch, "empty/new", fill_disk)

    with pytest.raises(Conflict, match=r"Nothing was written .*No space left"):
        change.apply()
    assert held(folder) == before


def killed_at(point, change):
    """Apply in a process that dies just before its nth change to any folder. False if it got through."""
    if (pid := os.fork()) == 0:
        count = itertools.count()

        def maybe_die(event, arguments):
            writes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "os.chmod")
            in_store = ".snapshots" in str(arguments) and "applying.json" not in str(arguments)
            if writes and not in_store and next(count) == point:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(maybe_die)
        try:
            change.apply()
        finally:
            os._exit(0)
    return os.waitpid(pid, 0)[1] != 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("user_edits", [False, True])
def test_after_a_kill_at_any_point_the_next_comer_finds_none_of_it_or_all(folder, change, user_edits):
    shutil.copytree(folder, pristine := folder.parent / "pristine", symlinks=True)
    before, _, after = held(folder), change.apply("unbroken"), held(folder)
    for each in (before, after) if user_edits else ():
        each["a.txt"] = each["a.txt"][0] + b"mine\n", each["a.txt"][1]
    for point in itertools.count():
        shutil.rmtree(folder)
        shutil.copytree(pristine, folder, symlinks=True)
        if not killed_at(point, change):
            break
        with (folder / "a.txt").open("a") as file:
            file.write("mine\n" * user_edits)
        with applying.locked(change.store) as locked:
            locked.recover()
            assert (locked.receipt("apply"), held(folder)) == (None, before), point
        assert not change.apply("again").conflicts and held(folder) == after, point
    with applying.locked(change.store) as locked:
        assert locked.receipt("apply").target == change.head
    assert point > 15


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_apply_is_finished_if_the_user_has_built_on_what_it_wrote_before_the_kill(folder, change):
    shutil.copytree(folder, pristine := folder.parent / "pristine", symlinks=True)
    before, _, after = held(folder), change.apply("unbroken"), held(folder)
    outcomes = set()
    for point in itertools.count():
        shutil.rmtree(folder)
        shutil.copytree(pristine, folder, symlinks=True)
        if not killed_at(point, change):
            break
        written = b"two" in (text := (folder / "a.txt").read_bytes())
        (folder / "a.txt").write_bytes(mine := text.replace(b"two", b"two, mine").replace(b"line 2\n", b"mine\n"))

        conflicts = change.apply(f"again-{point}").conflicts

        assert list(conflicts) == ([] if written else ["a.txt"]), point
        assert held(folder) == (after if written else before) | {"a.txt": (mine, before["a.txt"][1])}, point
        outcomes.add(written)
    assert outcomes == {True, False}
