"""Attempts work in private copies, and only what passed reaches the folder."""

import asyncio

import pytest

from remit import Agent, RemitError, tool
from remit.services.operations import forks, tasks
from remit.store import tables as t
from tests.support import teams
from tests.support.books import findings, rows
from tests.support.changes import changed, check, coder, contents, does, job, sh, tries, when
from tests.support.files import delete, edit, git, make, read, write
from tests.support.provider import call, say
from tests.support.shell import sqlite_only
from tests.support.teams import asked, crew, find, task
from tests.support.waiting import until

LINES = "".join(f"line {n}\n" for n in range(1, 21))


def is_done(db, key):
    return lambda: bool(rows(db, t.tasks, t.tasks.c.key == key, t.tasks.c.status == "done"))


async def test_rejected_work_and_a_cancelled_goal_leave_uncommitted_work_alone(remit, provider, folder, db):
    make(folder, {"app.py": "committed\n"})
    git(folder, "init"), git(folder, "add", "."), git(folder, "commit", "-m", "Start")
    make(folder, before := {"app.py": "my own work\n", "notes/untracked.txt": "mine\n"})
    provider.script = crew(wreck=does(read("app.py"), write("app.py", "gone"), sh("rm -rf notes")))

    goal = await remit.delegate(job(task("wreck", verifier=check("false"), max_attempts=1)))
    await remit.cancel(goal)

    assert (goal.status, goal.workspace, goal.changes) == ("stuck", "copy", [])
    assert "my own work" in asked(provider, "wreck")[1].results[0]
    assert changed(find(goal, "wreck")) == {"app.py": "modified", "notes/untracked.txt": "deleted"}
    assert (contents(folder), findings(db)) == (before, [])


async def test_a_half_finished_edit_fails_nobody_elses_check(remit, provider, folder, db):
    make(folder, {"lib.txt": "old\n", "use.txt": "old\n"})
    rename = does(sh("echo new > lib.txt"), sh("echo new > use.txt"))
    provider.script = crew(
        rename=when(is_done(db, "other"), rename, turn=1),
        other=when(lambda: len(asked(provider, "rename")) == 2, does(write("other.txt"))),
    )

    plan = job(task("rename"), task("other", verifier=check("cmp lib.txt use.txt")))
    goal = await remit.delegate(plan)

    assert (goal.status, find(goal, "other").attempts) == ("completed", 1)
    assert contents(folder) == {"lib.txt": "new\n", "use.txt": "new\n", "other.txt": "new"}


async def test_two_agents_change_different_parts_of_one_file(remit, provider, folder):
    make(folder, {"a.txt": LINES})
    provider.script = crew(top=does(edit("a.txt", "line 2\n", "two\n")), end=does(edit("a.txt", "line 19", "last")))

    goal = await remit.delegate(job(task("top"), task("end")))

    assert contents(folder) == {"a.txt": LINES.replace("line 2\n", "two\n").replace("line 19", "last")}
    assert [(each.attempts, each.changes[0].added) for each in goal.tasks] == [(1, 1), (1, 1)]
    assert (goal.applied, goal.changes[0].added) == (True, 2)


async def test_a_conflict_goes_back_to_the_agent_and_costs_it_nothing(remit, provider, folder, db):
    make(folder, {"a.txt": LINES})
    first = when(is_done(db, "early"), does(edit("a.txt", "line 5", "line 5 late"), write("extra.txt")), turn=2)
    provider.script = crew(
        early=when(lambda: asked(provider, "late"), does(edit("a.txt", "line 5", "line 5 early"))),
        late=tries(first, does(edit("a.txt", "line 5 early", "line 5 early late"))),
    )
    early = task("early", description="Say what comes early.")

    goal = await remit.delegate(job(early, task("late", verifier=check("grep late a.txt"), max_attempts=1)))

    assert contents(folder) == {"a.txt": LINES.replace("line 5", "line 5 early late"), "extra.txt": "new"}
    told = asked(provider, "late")[-1].prompt
    assert "Say what comes early." in told and "line 5 late" in told
    assert (goal.status, find(goal, "late").attempts) == ("completed", 2)
    assert [row.score_delta > 0 for row in rows(db, t.reputation_evidence)] == [True]


@sqlite_only
async def test_a_retry_starts_from_the_rejected_files_brought_up_to_the_head(remit, provider, folder, db):
    first = when(is_done(db, "other"), does(write("draft.txt", "half\n")), turn=1)
    provider.script = crew(
        other=when(lambda: asked(provider, "draft"), does(write("other.txt", "there\n"))),
        draft=tries(first, does(sh("cat other.txt >> draft.txt"))),
    )

    await remit.delegate(job(task("other"), task("draft", verifier=check("grep there draft.txt || ! echo lacking"))))

    assert contents(folder)["draft.txt"] == "half\nthere\n"
    told = asked(provider, "draft")[-1].prompt
    assert "+half" in told and "rejected it: lacking" in told


@sqlite_only
async def test_what_a_check_writes_is_discarded(remit, provider, folder):
    provider.script = crew(one=does(write("a.txt"), ("run_check", {}), sh("ls")), two=does(sh("ls")))
    messy = check("touch litter; rm -f a.txt")

    goal = await remit.delegate(job(task("one", verifier=messy), task("two", after=["one"]), verifier=messy))

    assert [asked(provider, key)[-1].results[-1] for key in ("one", "two")] == ["a.txt", "a.txt"]
    assert (goal.verified, contents(folder)) == (True, {"a.txt": "new"})


@sqlite_only
async def test_a_peer_and_a_replanning_coordinator_see_the_work(remit, provider, folder):
    team = [teams.agent("ann", "write_file", autonomy_tier="assisted"), teams.agent("judge", "read_file")]
    proposal = teams.propose(task("draft", verifier={"kind": "peer", "agent": "judge"}), agents=team)
    provider.script = crew(
        coordinator=[proposal, call("read_file", path="a.txt"), say("Done.")],
        draft=does(write("a.txt", "the draft")),
        review=[call("read_file", path="a.txt"), teams.verdict(True)],
    )

    goal = await remit.delegate("Write it", auto_approve=True, apply=False)

    assert [asked(provider, part)[-1].results[-1] for part in ("review", "coordinator")] == ["1|the draft"] * 2
    assert (goal.status, goal.applied, contents(folder)) == ("completed", False, {})


async def test_subtasks_branch_from_their_parents_files_and_merge_back(remit, provider, folder):
    parts = [{"key": key, "title": key, "agent": "bob"} for key in ("good", "bad")]
    provider.script = crew(
        whole=does(write("parent.txt", "p\n"), ("create_subtasks", {"tasks": parts}), sh("cat child.txt; ls")),
        good=does(sh("cp parent.txt child.txt")),
        bad=[call("write_file", path="bad.txt", content="x"), teams.GIVE_UP],
    )

    await remit.delegate(job(task("whole"), agents=[coder(subagents=["bob"]), coder("bob")]))

    assert asked(provider, "whole")[-1].results[-1].split() == ["p", "child.txt", "parent.txt"]
    assert contents(folder) == {"parent.txt": "p\n", "child.txt": "p\n"}


@sqlite_only
async def test_an_attempt_keeps_its_files_and_scratch_while_it_waits_for_a_person(remit, provider, folder):
    make(folder, {".gitignore": "build/\n"})
    provider.script = crew(one=does(sh("mkdir build; echo s > build/x; echo a > a.txt"), sh("cat build/x a.txt")))
    careful = teams.agent("ann", "shell", autonomy_tier="assisted")

    goal = await remit.delegate(job(task("one"), agents=[careful]))
    goal = await teams.approve_and_go_on(remit, goal)
    assert contents(folder) == {".gitignore": "build/\n"}
    await teams.approve_and_go_on(remit, goal)

    assert asked(provider, "one")[-1].results[-1] == "s\na"
    assert contents(folder) == {".gitignore": "build/\n", "a.txt": "a\n"}


@sqlite_only
@pytest.mark.parametrize("keep", [[], ["dist"]])
async def test_scratch_is_inherited_but_lands_only_if_it_is_kept(keep, remit, provider, folder):
    make(folder, {".gitignore": "dist/\n"})
    provider.script = crew(build=does(sh("mkdir dist; echo made > dist/x")), use=does(sh("cp dist/x copy.txt")))
    steps = task("build", verifier=check("test -s dist/x")), task("between", after=["build"])

    goal = await remit.delegate(job(*steps, task("use", after=["between"]), keep=keep))

    assert changed(find(goal, "use")) == {"copy.txt": "added"}
    if keep:
        assert (goal.verified, contents(folder)["dist/x"]) == (False, "made\n")
    else:
        assert (goal.status, list(contents(folder))) == ("stuck", [".gitignore"])
        assert "ignored paths: dist" in goal.reason and "`keep`" in goal.reason


@sqlite_only
@pytest.mark.parametrize("workspace", ["copy", "in_place"])
async def test_undo_restores_ignored_files_that_a_file_tool_changed(workspace, remit, provider, folder):
    before = {".gitignore": "out/\n*.local\n", "out/a.txt": "one\n", "b.local": "two\n", "c.local": "three\n"}
    make(folder, before)
    calls = edit("out/a.txt", "missing", "x"), edit("out/a.txt", "one", "1"), edit("b.local", "two", "2")
    provider.script = crew(one=does(*calls, delete("c.local"), write("d.local")))

    goal = await remit.delegate(job(task("one"), workspace=workspace))
    assert changed(goal) == {"out/a.txt": "modified", "b.local": "modified", "c.local": "deleted", "d.local": "added"}
    assert contents(folder)["out/a.txt"] == "1\n"
    await remit.undo(goal)

    assert contents(folder) == before


@sqlite_only
async def test_a_protected_file_that_a_command_adds_is_rejected_and_not_carried(remit, provider, folder):
    provider.script = crew(one=tries(does(sh("touch x.lock a.txt")), does()))

    goal = await remit.delegate(job(task("one", verifier=check("true", protect=["*.lock"]))))

    assert "protected files, which are put back: x.lock" in asked(provider, "one")[-1].prompt
    assert (goal.verified, contents(folder)) == (True, {"a.txt": ""})


@sqlite_only
async def test_a_cancelled_attempts_diff_can_still_be_read(remit, provider, folder, db):
    provider.script = crew(one=when(lambda: False, does(sh("echo x > a.txt")), turn=1))
    working = asyncio.create_task(remit.delegate(job(task("one"))))
    await until(lambda: len(asked(provider, "one")) == 2)

    await remit.cancel(1)

    attempt = await remit.read(tasks.get, (await working).tasks[0].id)
    assert (changed(attempt), contents(folder)) == ({"a.txt": "added"}, {})


@sqlite_only
async def test_a_fork_starts_from_the_files_at_its_step_and_leaves_the_folder_alone(remit, provider, folder):
    provider.script = does(sh("echo 1 > a.txt"), sh("echo 2 >> a.txt"))
    source = await remit.run(Agent("ann", tools=["shell"]), "Count", auto_approve=True)
    provider.script = does(None, sh("echo fork >> a.txt; cat a.txt"))

    fork = await remit.write(forks.create, source.id, forks.ForkSpec(at=2, auto_approve=True))
    fork = await remit.resume(fork)

    assert provider.requests[-1].results[-1] == "1\nfork"
    assert (changed(fork), contents(folder)) == ({"a.txt": "added"}, {"a.txt": "1\n2\n"})


@sqlite_only
async def test_a_follow_up_builds_on_a_change_that_is_not_applied(remit, provider, folder):
    proposal = teams.propose(task("more"), agents=[])
    provider.script = crew(
        one=does(write("a.txt", "1\n")), coordinator=[proposal, say("Done.")], more=does(sh("echo 2 >> a.txt"))
    )
    first = await remit.delegate(job(task("one"), apply=False))

    await remit.apply(await remit.continue_goal(first, "More", auto_approve=True))

    assert contents(folder) == {"a.txt": "1\n2\n"}


@sqlite_only
async def test_a_stuck_goal_that_has_changed_nothing_sees_what_its_owner_put_right(remit, provider, folder):
    goal = await remit.delegate(job(task("one"), verifier=check("test -e fixed")))
    make(folder, {"fixed": ""})

    assert (goal.status, (await remit.resume(goal)).status) == ("stuck", "completed")


@sqlite_only
async def test_a_goal_that_cannot_write_takes_no_snapshot(remit, provider, db):
    goal = await remit.delegate(
        teams.plan(task("one", verifier=teams.PASSES), agents=[teams.agent("ann", "read_file")])
    )

    assert (goal.verified, rows(db, t.workspaces), db.settings.workspaces_dir.exists()) == (True, [], False)


@tool
def save() -> str:
    """Write somewhere."""
    return "saved"


@tool(read_only=True)
def look() -> str:
    """Only look."""
    return "seen"


@sqlite_only
@pytest.mark.parametrize(
    ("more", "why"),
    [
        ({"agents": [Agent("bob", tools=[look])]}, None),
        ({"agents": [Agent("bob", tools=[save])]}, "the Python tool save"),
        ({"agents": [Agent("bob", harness="external")]}, "external agents"),
        ({"tasks": [task("one", heartbeat={"interval_sec": 60})]}, "timer"),
        ({"workspace": "in_place"}, "its owner asked"),
    ],
)
async def test_work_that_a_copy_cannot_confine_is_done_in_place_and_says_why(more, why, remit, db):
    goal = await remit.delegate(job(task("one")), detach=True, **more)

    said = [event.body for event in await teams.events(remit, goal) if event.kind == "workspace.in_place"]
    assert (goal.workspace, [why in body for body in said]) == (("in_place", [True]) if why else ("copy", []))
    for promise in ({"apply": False}, {"workspace": "copy"}) if why and "workspace" not in more else ():
        with pytest.raises(RemitError, match=why):
            await remit.delegate(job(task("one")), **more, **promise)


@sqlite_only
async def test_an_ignored_file_that_another_task_edits_is_still_there_for_a_check(remit, provider, folder, db):
    make(folder, {".gitignore": "local.cfg\n", "local.cfg": "old\n"})
    provider.script = crew(
        one=when(lambda: asked(provider, "two"), does(edit("local.cfg", "old", "new"))),
        two=when(is_done(db, "one"), does(write("b"), ("run_check", {}))),
    )

    goal = await remit.delegate(job(task("one"), task("two", verifier=check("cat local.cfg"), max_attempts=1)))

    assert (goal.status, asked(provider, "two")[-1].results[-1]) == ("completed", "The check passed.\nold")


@sqlite_only
async def test_many_tasks_that_change_one_line_take_turns_and_all_land(remit, provider, folder):
    make(folder, {"log": "start\n"})
    provider.script = lambda seen: does(edit("log", "start", f"start {seen.task}"))(seen)

    goal = await remit.delegate(job(*(task(key) for key in "abcdef")))

    assert sorted(contents(folder)["log"].split()) == [*"abcdef", "start"]
    assert max(each.attempts for each in goal.tasks) <= 4


@sqlite_only
async def test_after_a_conflict_the_agent_is_shown_all_that_it_did_to_the_file(remit, provider, folder, db):
    make(folder, {"x": "top\n" + "\n" * 20 + "bottom\n"})
    provider.script = crew(
        one=when(lambda: asked(provider, "two"), does(edit("x", "top", "ours"))),
        two=tries(when(is_done(db, "one"), does(edit("x", "top", "theirs"), edit("x", "bottom", "far away"))), does()),
    )

    await remit.delegate(job(task("one"), task("two")))

    assert "+far away" in asked(provider, "two")[-1].prompt
