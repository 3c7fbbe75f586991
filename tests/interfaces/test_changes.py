"""Diff, apply and undo at the command line and over HTTP."""

import json
import subprocess

import pytest

from remit import RemitError
from tests.support.api import V1, get, ok, post, refused
from tests.support.changes import changed, check, contents, does, job, sh, tries, when
from tests.support.command import REMIT
from tests.support.files import edit, git, make, write
from tests.support.shell import sqlite_only
from tests.support.teams import crew, task
from tests.support.terminal import Terminal

pytestmark = sqlite_only
SECRET = "hunter2-hunter2-hunter2"


def delegate(cli, plan, *options, **more):
    return cli("delegate", "-f", "/dev/stdin", *options, stdin=json.dumps(plan), **more)


def test_a_conflict_exits_3_and_offers_a_branch(cli, provider, folder, db):
    make(folder, {"a": "old\n"})
    git(folder, "init"), git(folder, "add", "."), git(folder, "commit", "-m", "Start")
    mine = when(lambda: make(folder, {"a": "mine\n"}) or True, does(edit("a", "old", "new")), turn=1)
    provider.script = crew(one=mine, two=does(write("b")))

    said = delegate(cli, job(task("one"), task("two", after=["one"])), code=3).stdout

    for words in (
        "Changed files, not applied:",
        "modified a  +1 -1",
        "a (it was edited",
        "goals apply 1 --branch NAME",
    ):
        assert words in said
    assert cli.json("goals", "apply", 1, code=3)["conflicts"] == ["a"]
    assert "now holds the change, in 2 commits" in cli("goals", "apply", 1, "--branch", "fix").stdout
    assert subprocess.check_output(["git", "log", "--format=%s", "fix"], text=True) == "two\none\nStart\n"
    assert contents(folder) == {"a": "mine\n"}


def test_a_diff_is_exact_in_a_pipe_and_harmless_at_a_terminal(cli, provider, folder, db):
    provider.script = crew(one=does(sh(r"printf 'caf\351\r\n\033[2J' > odd; printf '\0\1' > binary")))
    assert "Apply it with:  remit goals apply 1" in delegate(cli, job(task("one")), "--no-apply").stdout

    with Terminal("goals", "diff", 1) as terminal:
        assert terminal.exit_code() == 0
    assert r"+caf\xe9\r" in terminal.text and b"\x1b[2J" not in terminal.raw
    subprocess.run(["git", "apply"], input=subprocess.check_output([REMIT, "goals", "diff", "1"]), check=True)
    assert [(folder / name).read_bytes() for name in ("odd", "binary")] == [b"caf\xe9\r\n\x1b[2J", b"\0\1"]


def test_work_in_place_says_so_and_how_to_undo_it(cli, provider, folder, db):
    provider.script = crew(one=does(write("a")))
    assert "works in the folder itself, since its owner asked" in delegate(cli, job(task("one")), "--in-place").stderr
    provider.script = does(write("b"))

    done = cli("run", "Go", "--tool", "write_file", "--yes")

    assert done.stdout == "Done.\n" and "added    b" in done.stderr and "Undo it with:  remit runs undo" in done.stderr
    assert "deleted  b" in cli("runs", "undo", "last").stdout
    assert contents(folder) == {"a": "new"}


async def test_git_takes_the_patch_of_a_subfolder(remit, provider, folder):
    git(folder, "init")
    (inner := folder / "packages/app").mkdir(parents=True)
    provider.script = crew(one=does(write("a")))
    diff = await remit.diff(await remit.delegate(job(task("one"), apply=False), workdir=inner))

    subprocess.run(["git", "apply"], input=diff.data, cwd=inner, check=True)

    assert (changed(diff), contents(folder)) == ({"a": "added"}, {"packages/app/a": "new"})


async def test_a_rejected_attempt_can_be_read(remit, provider):
    provider.script = crew(one=tries(does(write("wrong")), does(sh("mv wrong right"))))
    (one,) = (await remit.delegate(job(task("one", verifier=check("test -e right"))))).tasks

    assert changed(await remit.diff(task=one.id, attempt=1)) == {"wrong": "added"}
    assert changed(await remit.diff(one)) == {"right": "added"}
    with pytest.raises(RemitError, match=r"no attempt 3\. Its attempts are 1 to 2"):
        await remit.diff(one, attempt=3)


async def test_secrets_are_masked_in_a_diff_and_applied_as_they_are(remit, provider, api, cli, folder):
    make(folder, {"key": f"{SECRET}\n"})
    provider.script = crew(one=does(sh(r"cp key text; (printf '\0'; cat key) > binary")))
    await remit.delegate(job(task("one")))
    ok(post(api.client(), "/secrets", name="KEY", value=SECRET))

    raw, printed = api.client().get(f"{V1}/goals/1/diff.patch"), cli("goals", "diff", 1)

    assert "+[secret:KEY]" in raw.text and "binary" not in raw.text and raw.headers["remit-masked"] == "true"
    assert printed.stdout == raw.text and "Secrets in this patch are masked" in printed.stderr
    assert (folder / "text").read_text() == f"{SECRET}\n"


async def test_a_viewer_reads_and_only_the_owner_applies_with_no_worker(remit, provider, api, folder):
    provider.script = crew(one=does(write("a")))
    await remit.delegate(job(task("one"), apply=False))
    owner, viewer = api.client(), api.user("viewer@example.com")
    ok(post(owner, "/goals/1/shares", email="viewer@example.com", role="viewer"))

    def apply_once():
        return ok(owner.post(f"{V1}/goals/1/apply", headers={"Idempotency-Key": "once"}))

    assert get(viewer, "/goals/1/diff")["changes"] == [{"path": "a", "status": "added", "added": 1, "removed": 0}]
    assert "Patch</a>" in viewer.get("/goals/1").text and "/goals/1/apply" not in viewer.get("/goals/1").text
    refused(post(viewer, "/goals/1/apply"), 403, "owner_only")
    first = apply_once()
    assert (first["status"], contents(folder)) == ("done", {"a": "new"})
    make(folder, {"a": "mine"})
    assert "a (it was edited" in refused(post(owner, "/goals/1/undo"), 409, "files_conflict")
    assert apply_once() == first
    for page in (f"/runs/{first['run_id']}", "/runs", "/tasks/1", "/tasks/2", "/goals/1/report", "/insights"):
        assert owner.get(page).status_code == 200, page
