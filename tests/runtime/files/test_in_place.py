"""Work in the folder itself still gets snapshots, and takes turns with its checks."""

import pytest

from remit import Agent, Remit
from remit.store import tables as t
from tests.support import teams
from tests.support.books import findings, rows
from tests.support.changes import changed, check, coder, contents, does, job, sh, when
from tests.support.files import edit, make, write
from tests.support.shell import sqlite_only
from tests.support.teams import asked, crew, find, task
from tests.support.waiting import until

CODER = Agent("ann", tools=["shell", "edit_file", "write_file"])


async def test_undo_brings_back_what_a_lone_run_removed(remit, provider, folder):
    make(folder, before := {"a.txt": "a\n", "deep/b.txt": "b\n"})
    provider.script = does(sh("rm -rf a.txt deep; echo c > c.txt"))

    run = await remit.run(CODER, "Clean up", auto_approve=True)
    assert changed(run) == {"a.txt": "deleted", "deep/b.txt": "deleted", "c.txt": "added"}
    assert contents(folder) == {"c.txt": "c\n"}
    await remit.undo(run)

    assert contents(folder) == before


@sqlite_only
async def test_what_the_owner_edits_between_an_agents_writes_is_no_part_of_its_change(remit, provider, folder):
    make(folder, {"a.txt": "a\n", "b.txt": "b\n"})
    script = does(edit("a.txt", "a", "A"), sh("rm b.txt"))

    def meddle(seen):
        if seen.turn == 1:
            make(folder, {"b.txt": "my later work\n", "mine.txt": "mine\n"})
        return script(seen)

    provider.script = meddle
    run = await remit.run(CODER, "Go", auto_approve=True)
    await remit.undo(run)

    assert changed(run) == {"a.txt": "modified", "b.txt": "deleted"}
    assert contents(folder) == {"a.txt": "a\n", "b.txt": "my later work\n", "mine.txt": "mine\n"}


@sqlite_only
async def test_a_run_that_never_writes_takes_no_snapshot(remit, provider, db):
    provider.script = does()

    run = await remit.run(CODER, "Just answer")

    assert (run.status, rows(db, t.workspaces)) == ("succeeded", [])


async def test_a_check_waits_for_another_agents_edit_to_be_finished(remit, provider, folder, db):
    make(folder, {"lib.txt": "old\n", "use.txt": "old\n"})
    check_waits = lambda: rows(db, t.runs, t.runs.c.role == "check", t.runs.c.waiting_for == "turn")  # noqa: E731
    provider.script = crew(
        rename=when(check_waits, does(sh("echo new > lib.txt"), sh("echo new > use.txt")), turn=1),
        other=when(lambda: len(asked(provider, "rename")) == 2, does(write("other.txt"))),
    )

    plan = job(task("rename"), task("other", verifier=check("cmp lib.txt use.txt")), workspace="in_place")
    goal = await remit.delegate(plan)

    assert (goal.status, find(goal, "other").attempts, findings(db)) == ("completed", 1, [])
    assert (goal.applied, changed(find(goal, "other"))) == (True, {"other.txt": "added"})
    await remit.undo(goal)
    assert contents(folder) == {"lib.txt": "old\n", "use.txt": "old\n"}


@sqlite_only
async def test_an_attempt_that_waits_for_a_person_gives_up_its_turn(remit, provider):
    provider.script = crew(asks=does(sh("true")))
    careful = teams.agent("ann", "shell", autonomy_tier="assisted")

    plan = job(task("asks"), task("other", verifier=teams.PASSES), agents=[careful], workspace="in_place")
    goal = await remit.delegate(plan)

    assert teams.statuses(goal) == {"asks": "in_progress", "other": "done"}


@sqlite_only
async def test_an_attempt_waits_while_a_check_runs(remit, provider, folder, db):
    slow = check("touch began; until test -e go; do sleep 0.02; done", recheck=False)

    def release(seen):
        make(folder, {"go": ""})
        return does()(seen)

    waits = lambda: rows(db, t.runs, t.runs.c.role == "work", t.runs.c.waiting_for == "turn")  # noqa: E731
    provider.script = crew(gate=when((folder / "began").exists, does()), watcher=when(waits, release))
    readers = [task("gate", "bob"), task("watcher", "bob")]
    plan = job(task("one", verifier=slow), *readers, task("writer", after=["gate"]), workspace="in_place")
    plan["agents"].append(teams.agent("bob"))

    assert (await remit.delegate(plan)).status == "completed"


@sqlite_only
@pytest.mark.parametrize("workspace", ["copy", "in_place"])
async def test_past_the_size_limit_a_copy_is_refused_and_work_in_place_goes_on(
    workspace, database_url, provider, folder, monkeypatch
):
    monkeypatch.setenv("REMIT_SNAPSHOT_MAX_FILES", "2")
    make(folder, dict.fromkeys("abc", ""))
    provider.script = crew(one=does(write("d")))

    goal = await Remit().delegate(job(task("one", verifier=check("test -e d")), workspace=workspace))

    if workspace == "copy":
        assert (goal.status, provider.requests, "--in-place" in goal.reason) == ("paused", [], True)
    else:
        assert (goal.verified, goal.changes, "d" in contents(folder)) == (True, [], True)


@sqlite_only
async def test_undo_keeps_what_the_owner_wrote_while_several_agents_were_thinking(remit, provider, folder):
    def meddle(seen):
        if seen.turn == 1:
            make(folder, {"mine.txt": "mine\n"})
        return does(sh("touch a"), sh("touch b"))(seen)

    provider.script = crew(
        one=when(lambda: len(asked(provider, "two")) == 2, meddle),
        two=when(lambda: len(asked(provider, "one")) == 3, does(sh("touch c")), turn=1),
    )

    goal = await remit.delegate(job(task("one"), task("two"), workspace="in_place"))
    await remit.undo(goal)

    assert (sorted(changed(goal)), contents(folder)) == (["a", "b", "c"], {"mine.txt": "mine\n"})


@sqlite_only
async def test_undo_keeps_what_the_owner_wrote_after_a_crash_between_writes(cli, db, provider, folder, monkeypatch):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "1")
    provider.script = when((folder / "mine.txt").exists, does(write("a")), turn=1)
    process = cli.start("run", "Go", "--tool", "write_file", "--yes")
    await until(lambda: len(provider.requests) == 2)
    process.kill()
    process.wait()
    make(folder, {"mine.txt": "mine\n"})

    async with Remit() as remit:
        await remit.undo(await remit.resume(rows(db, t.runs)[0].id))

    assert contents(folder) == {"mine.txt": "mine\n"}


@sqlite_only
async def test_undo_brings_back_what_a_reviewer_removed_with_no_sandbox(database_url, provider, folder, monkeypatch):
    monkeypatch.setenv("REMIT_SANDBOX", "false")
    make(folder, {"notes.txt": "mine\n"})
    provider.script = crew(one=does(write("a")), review=does(sh("rm notes.txt"), ("verify_task", {"passed": True})))
    plan = job(task("one", verifier={"agent": "bob"}), agents=[coder(), coder("bob")])

    async with Remit() as remit:
        goal = await remit.delegate(plan)
        goal = await teams.approve_and_go_on(remit, goal) if await remit.approvals() else goal
        assert (changed(goal), changed(goal.tasks[0])) == ({"a": "added", "notes.txt": "deleted"}, {"a": "added"})
        await remit.undo(goal)

    assert contents(folder) == {"notes.txt": "mine\n"}


@sqlite_only
async def test_work_goes_on_when_it_takes_the_folder_past_the_size_limit(database_url, provider, folder, monkeypatch):
    monkeypatch.setenv("REMIT_SNAPSHOT_MAX_FILES", "3")
    make(folder, before := {".gitignore": "local\n", "local": "mine\n"})
    provider.script = does(sh("touch a b c d"), edit("local", "mine", "new"), sh("rm b c d"))

    async with Remit() as remit:
        run = await remit.run(CODER, "Go", auto_approve=True)
        await remit.undo(run)

    assert (changed(run), contents(folder)) == ({"a": "added", "local": "modified"}, before)
