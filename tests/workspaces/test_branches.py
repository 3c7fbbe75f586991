"""Committing a change to a new branch, and when an automatic apply is held back."""

import subprocess
from datetime import UTC, datetime

import pytest

from remit.domain.errors import Invalid
from remit.workspaces import branches
from tests.support.applying import Change, Link, Script, edited, held
from tests.support.files import git, make

WHEN = datetime(2027, 1, 2, tzinfo=UTC)


def says(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True).stdout.decode()


def committed(folder, files):
    make(folder, files)
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(folder, *words)


def branch(change, name="fix", **tasks):
    steps, tree = [], change.base
    for title, files in tasks.items():
        steps.append(branches.Step(title, tree, tree := edited(change.store, tree, files), WHEN))
    whole = branches.Step("The job", change.base, change.head, WHEN)
    return branches.create(change.store, change.manifest, name, whole, steps, WHEN)


def test_the_branch_has_the_users_edits_to_those_paths_and_then_a_commit_for_each_task(folder):
    committed(folder, {"a": "1\n", "other": "1\n", "old/b": "b", "c": "c"})
    git(folder, "config", "user.name", "The Owner")
    git(folder, "config", "user.email", "owner@example.com")
    make(folder, {"a": "mine\n", "other": "mine\n", ".git/hooks/reference-transaction": "#!/bin/sh\ntouch ran"})
    (folder / ".git/hooks/reference-transaction").chmod(0o755)
    one, two = {"a": "mine\n2\n", "old/b": None, "old": Link("a")}, {"c": None, "c/é.sh": Script("true")}
    change = Change.of(folder, one | two)
    before = held(folder), held(folder / ".git")

    made = branch(change, One=one, Idle={}, Two=two)

    assert says(folder, "log", "--reverse", "--format=%s, by %an", "--name-status", "-z", "main..fix").split("\0") == [
        *("Uncommitted edits that the work started from, by The Owner", "\nM", "a"),
        *("One, by The Owner", "\nM", "a", "A", "old", "D", "old/b"),
        *("Two, by The Owner", "\nD", "c", "A", "c/é.sh", ""),
    ]
    assert says(folder, "show", "fix:other") == "1\n"
    assert "100755" in says(folder, "ls-tree", "fix", "c/")
    assert held(folder) == before[0] and before[1].items() <= held(folder / ".git").items()
    assert {path for path in held(folder / ".git").keys() - before[1].keys() if "objects" not in path} == {
        "refs/heads/fix",
        "logs/refs/heads/fix",
    }
    git(folder, "fsck", "--strict")
    assert branch(change, One=one, Two=two) == made._replace(is_new=False)


def test_the_branch_starts_at_the_bases_commit_also_from_a_subfolder(folder):
    committed(folder, {"app/a": "1", "top": "1"})
    first, change = says(folder, "rev-parse", "HEAD"), Change.of(folder / "app", {"a": "2"})
    git(folder, "commit", "--allow-empty", "-m", "Later")

    branch(change)

    assert says(folder, "rev-parse", "fix^") == first
    assert says(folder, "diff", "--name-only", "fix^", "fix") == "app/a\n"


def test_a_repository_with_no_commit_and_no_identity_gets_a_root_commit_by_remit(folder):
    git(folder, "init")
    git(folder, "config", "user.name", "")
    change = Change.of(folder, {"a": "1"})

    with pytest.raises(Invalid, match="the branch that the folder is on"):
        branch(change, "main")
    branch(change)

    assert says(folder, "log", "--format=%s, by %an", "fix") == "The job, by Remit\n"


@pytest.mark.parametrize(
    ("attributes", "autocrlf", "committed_as"),
    [("", "false", "\r\n"), ("", "true", "\n"), ("", "input", "\n"), ("* -text", "true", "\r\n")]
    + [(rule, "false", "\n") for rule in ("* text=auto", "*.bat eol=crlf", "* text")],
)
def test_line_endings_follow_the_repository(folder, attributes, autocrlf, committed_as):
    git(folder, "init")
    git(folder, "config", "core.autocrlf", autocrlf)
    committed(folder, {".gitattributes": attributes, "a.bat": "1\r\n"})

    assert branch(Change.of(folder, {"a.bat": "1\r\n2\r\n"})).commits == 1
    assert says(folder, "show", "fix:a.bat") == f"1{committed_as}2{committed_as}"


def test_an_id_that_git_filled_in_is_not_committed(folder):
    committed(folder, {".gitattributes": "a ident", "a": "$Id$\n"})
    (folder / "a").unlink()
    git(folder, "checkout", "a")

    assert branch(Change.of(folder, {"a": (folder / "a").read_text() + "2\n"})).commits == 1
    assert says(folder, "show", "fix:a") == "$Id$\n2\n"


def test_filtered_paths_and_submodules_are_refused_by_name(folder):
    (folder / "lib").mkdir()
    committed(folder / "lib", {"inner": "1"})
    committed(folder, {".gitattributes": "*.psd filter=lfs", "a": "1"})
    before = held(folder / ".git")

    with pytest.raises(Invalid, match=r"art.psd has the attribute filter=lfs.*lib/inner lies in the submodule.*UTF-8"):
        branch(Change.of(folder, {"a": "2", "art.psd": "2", "lib/inner": "2", "z\udcff": "2"}))
    assert held(folder / ".git") == before


def test_a_name_must_be_new_and_one_that_git_takes(folder):
    committed(folder, {"a": "1"})
    git(folder, "branch", "team/taken")
    change = Change.of(folder, {"a": "2"})

    for name in ("team/taken", "team", "team/taken/more", "main", "HEAD", "-x", "a b", "a..b", "", "a\0", "a.lock"):
        with pytest.raises(Invalid, match=r"Choose another name|not a name"):
            branch(change, name)
    assert says(folder, "branch", "--format=%(refname:short) %(subject)") == "main First\nteam/taken First\n"


def test_a_folder_that_is_no_repository_has_no_branches_and_holds_nothing_back(folder):
    change = Change.of(folder, {"a": "1"})

    assert branches.reason_to_hold(change.store, change.manifest) is None
    with pytest.raises(Invalid, match="not in a git repository"):
        branch(change)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["commit", "--allow-empty", "-m", "More"], None),
        (["switch", "side"], "the repository has gone from main to side"),
        (["switch", "--detach"], "the repository has gone from main to commit"),
        (["merge", "--no-ff", "--no-commit", "side"], "a merge is under way"),
        (["-c", "sequence.editor=echo break >", "rebase", "-i", "side"], "a rebase is under way"),
        (["bisect", "start"], "a bisection is under way"),
    ],
)
def test_an_automatic_apply_is_held_back_once_the_user_has_turned_to_other_work(folder, words, why):
    committed(folder, {"a": "1"})
    for step in (["switch", "-c", "side"], ["commit", "--allow-empty", "-m", "Side"], ["switch", "main"]):
        git(folder, *step)
    change = Change.of(folder, {"a": "2"})

    git(folder, *words)

    reason = branches.reason_to_hold(change.store, change.manifest)
    assert reason is None if why is None else reason.startswith(why)
