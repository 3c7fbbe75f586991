import random

import pytest

from remit.workspaces import diffs
from remit.workspaces.merging import merge
from tests.support.folders import Link, Script, git, in_tree, on_disk, plain, random_files, tree_of, write

TEXT = "".join(f"line {number}\n" for number in range(20))
TOP, END, BOTH = f"top\n{TEXT}", f"{TEXT}end\n", f"top\n{TEXT}end\n"


def crlf(text):
    return text.replace("\n", "\r\n").replace("line", "caf\xe9").encode("latin-1")


CLEAN = {
    "parts of one file": ({"a": TEXT}, {"a": TOP}, {"a": END}, {"a": BOTH}),
    "CRLF and Latin-1": ({"a": crlf(TEXT)}, {"a": crlf(TOP)}, {"a": crlf(END)}, {"a": crlf(BOTH)}),
    "rename and edit": ({"a": TEXT}, {"d/b": TOP}, {"a": END}, {"d/b": BOTH}),
    "the same rename": ({"a": TEXT}, {"b": TOP}, {"b": END}, {"b": BOTH}),
    "mode and edit": ({"a": TEXT}, {"a": Script(TEXT)}, {"a": END}, {"a": Script(END)}),
    "mode and binary": ({"a": "\0"}, {"a": Script("\0")}, {"a": "\0\1"}, {"a": Script("\0\1")}),
    "the same change": (
        {"a": "1", "b": "2"},
        {"c": "3", "d": "4"},
        {"c": "3", "e": "5"},
        {"c": "3", "d": "4", "e": "5"},
    ),
    "a file for a folder": ({"d/a": "1"}, {"d": "2"}, {"d/a": "1", "b": "3"}, {"d": "2", "b": "3"}),
    "attributes": (
        {"a": TEXT},
        {"a": TOP, ".gitattributes": "* -merge"},
        {"a": END},
        {"a": BOTH, ".gitattributes": "* -merge"},
    ),
}
CONFLICTS = {
    "the same lines": ({"a": TEXT}, {"a": TOP}, {"a": f"other\n{TEXT}"}),
    "added it": ({}, {"a": "1"}, {"a": "2"}),
    "binary": ({"a": f"{TEXT}\0"}, {"a": f"{TOP}\0"}, {"a": f"{TEXT}\0\0"}),
    "symbolic link": ({"a": Link("1")}, {"a": Link("2")}, {"a": Link("3")}),
    "deleted it, and the other changed": ({"a": TEXT}, {}, {"a": TOP}),
    "deleted it, and the other renamed": ({"a": TEXT}, {}, {"b": TEXT}),
    "renamed to both": ({"a": TEXT}, {"b": TEXT}, {"c": TEXT}),
    "where the other added": ({"a": TEXT}, {"b": TEXT}, {"a": TOP, "b": "new"}),
    "a folder on the other": ({}, {"d": "1"}, {"d/e/a": "2"}),
}


@pytest.mark.parametrize("case", CLEAN)
def test_changes_that_fit_together_merge_in_either_order(store, case):
    ancestor, one, other, expected = (tree_of(store, files) for files in CLEAN[case])

    assert merge(store, ancestor, one, other) == merge(store, ancestor, other, one) == (expected, {})


@pytest.mark.parametrize("words", CONFLICTS)
def test_a_conflict_is_explained_and_keeps_ours_while_the_rest_merges(store, words):
    ancestor, one, other = CONFLICTS[words]
    for ours, theirs in ((one, other), (other, one)):
        merged = merge(store, tree_of(store, ancestor), tree_of(store, ours), tree_of(store, theirs | {"rest": "new"}))

        assert words in "".join(merged.conflicts.values())
        assert in_tree(store, merged.tree) == plain(ours | {"rest": "new"})


def test_an_edit_does_not_follow_one_empty_file_to_another(store):
    trees = ({"__init__.py": ""}, {"__init__.py": TEXT}, {".gitkeep": ""})

    assert list(merge(store, *(tree_of(store, files) for files in trees)).conflicts) == ["__init__.py"]


def test_a_conflict_shows_both_sides_briefly(store):
    ancestor, ours, theirs = (tree_of(store, {"a": start * 900 + TEXT}) for start in ("", "mine\n", "yours\n"))
    short = merge(store, ancestor, tree_of(store, {"a": TOP}), tree_of(store, {"a": f"other\n{TEXT}"}))

    assert short.conflicts["a"].endswith("<<<<<<< ours\ntop\n=======\nother\n>>>>>>> theirs")
    assert len(merge(store, ancestor, ours, theirs).conflicts["a"]) < 2100


def test_no_random_merge_loses_a_change_in_silence(store):
    rng = random.Random(5)
    for _ in range(80):
        files = random_files(rng, random_files(rng))
        ancestor, ours, theirs = (tree_of(store, each) for each in (files, *(random_files(rng, files) for _ in "12")))

        merged, mirrored = merge(store, ancestor, ours, theirs), merge(store, ancestor, theirs, ours)

        assert bool(merged.conflicts) == bool(mirrored.conflicts)
        assert merged.conflicts or merged.tree == mirrored.tree
        result, old = in_tree(store, merged.tree), in_tree(store, ancestor)
        lines = {line for _, data in result.values() for line in data.split(b"\n")}
        for side in [ours] if merged.conflicts else [ours, theirs]:
            for path, (_, data) in in_tree(store, side).items() - old.items():
                new = set(data.split(b"\n")) - {line for _, each in old.values() for line in each.split(b"\n")}
                assert new <= lines, path
        assert all(store.entry(merged.tree, path) == store.entry(ours, path) for path in merged.conflicts)


def test_git_applies_every_patch_forwards_and_backwards(store, folder):
    rng, files = random.Random(6), {}
    for _ in range(60):
        before, after = tree_of(store, files), tree_of(store, files := random_files(rng, files))
        if patch := diffs.patch(store, before, after):
            git(folder, "apply", input=patch)
        assert on_disk(folder) == plain(files), patch
    write(folder, {"binary": "\0\1"})
    patch = diffs.patch(store, tree_of(store, {"binary": "\0"}), tree_of(store, {"binary": "\0\1"}))
    git(folder, "apply", "--reverse", input=patch)
    assert (folder / "binary").read_bytes() == b"\0"


def test_changes_have_a_status_and_counts_and_any_name_fits_json(store):
    before = tree_of(store, {"edit": TEXT, "gone": "x\ny", "old": "a\nb\nc\n", "image": "\0"})
    after = tree_of(store, {"edit": BOTH[11:], "d/new": "a\nb\nc\nd\n", "caf\udce9": "z", "image": "\0\n"})

    assert diffs.changes(store, before, after) == [
        {"path": "caf\\xe9", "status": "added", "added": 1, "removed": 0},
        {"path": "d/new", "status": "renamed", "added": 1, "removed": 0, "old_path": "old"},
        {"path": "edit", "status": "modified", "added": 1, "removed": 1},
        {"path": "gone", "status": "deleted", "added": 0, "removed": 2},
        {"path": "image", "status": "modified", "added": 0, "removed": 0},
    ]


def test_many_files_that_move_and_change_are_each_paired(store):
    texts = [f"import os\n\ndef function{number}():\n    return {number}\n" for number in range(300)]
    before = tree_of(store, {f"old/{number}.py": text for number, text in enumerate(texts)})
    after = tree_of(store, {f"new/_{number}.py": f"{text}# moved\n" for number, text in enumerate(texts)})

    pairs = {change["old_path"]: change["path"] for change in diffs.changes(store, before, after)}

    assert pairs == {f"old/{number}.py": f"new/_{number}.py" for number in range(300)}
