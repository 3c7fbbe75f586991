"""With no sandbox, what agents wrote runs only with a person's consent."""

import asyncio
import subprocess

import pytest

from remit import Agent, Remit, tool
from remit.domain import consent
from remit.domain.errors import Invalid
from remit.services.operations import tasks
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support import teams
from tests.support.harnesses import as_task, fake, program
from tests.support.provider import call, say, turns
from tests.support.shell import results, sqlite_only
from tests.support.teams import Held, crew, only_approval, task
from tests.support.waiting import until

# Like a test runner, it loads whatever it finds.
CHECK = 'for each in *.hook ignored/*.hook; do test ! -f "$each" || . "./$each"; done'
WRITER = Agent("ann", tools=["write_file", "delete_file"], autonomy_tier="autonomous")
DONE = say("Done.")


@pytest.fixture(autouse=True)
def unsandboxed(monkeypatch, folder):
    monkeypatch.setenv("REMIT_SANDBOX", "false")
    (folder / ".gitignore").write_text("ignored/\n")


@pytest.fixture
def ran(tmp_path):
    """The names of the hooks that have run."""
    (tmp_path / "ran").mkdir()
    return lambda: {each.name for each in (tmp_path / "ran").iterdir()}


def hook(name):
    return f"touch ../ran/{name}\n"


def plant(name, under=""):
    return call("write_file", path=f"{under}{name}.hook", content=hook(name))


def checked(key, cmd=CHECK, **more):
    return task(key, verifier={"kind": "command", "cmd": cmd}, **more)


async def start(remit, *planned, agent=WRITER, **options):
    plan = {"title": "Goal", "tasks": list(planned or [checked("a")])}
    return await remit.delegate(plan, agents=[agent], auto_approve=True, **options)


@pytest.mark.parametrize("under", ["", "ignored/"])
async def test_a_verifier_waits_for_a_person_who_sees_the_change(under, remit, provider, ran):
    provider.script = crew(a=[plant("one", under), DONE])

    goal = await start(remit, verify=CHECK, allow=["write_file", "run_check"])

    asked = await only_approval(remit)
    assert (goal.verified, ran(), asked.needs_person) == (False, set(), True)
    assert asked.payload["files"] == [f"{under}one.hook"]
    assert "+touch ../ran/one" in asked.payload["diff"]
    assert any(each.kind == consent.NOTICE for each in await teams.events(remit, goal))
    with pytest.raises(Invalid, match="no rule can cover it"):
        await remit.approve(asked.id, allow="verify")

    goal = await teams.approve_and_go_on(remit, goal)

    assert (goal.verified, ran()) == (True, {"one"})  # the final check ran on the same files, unasked
    final = (await teams.rows(remit, t.runs, t.runs.c.role == "check"))[-1]
    assert asked.id in [each.id for each in (await remit.why(final.id)).approvals]


@sqlite_only
async def test_a_folder_that_only_its_owner_changed_needs_no_question(remit, provider, folder, ran):
    @tool
    def notify() -> str:
        """Tell someone."""
        return "Sent."

    (folder / "own.hook").write_text(hook("own"))
    provider.script = crew(a=[plant("one"), call("delete_file", path="one.hook"), call("run_check"), DONE])
    assert (await start(remit)).verified

    provider.script = crew(a=[call("notify"), DONE])
    assert (await start(remit, agent=Agent("ann", tools=[notify]))).verified
    assert ran() == {"own"}


@pytest.mark.parametrize("always", [False, True])
async def test_consent_covers_later_changes_only_if_given_for_the_rest_of_the_goal(always, remit, provider, ran):
    provider.script = crew(a=[plant("one"), call("run_check"), plant("two"), DONE], b=[plant("three"), DONE])

    goal = await teams.approve_and_go_on(remit, await start(remit), always=always)

    assert (goal.verified, ran()) == (always, {"one", "two"} if always else {"one"})
    assert [each.payload["files"] for each in await remit.approvals()] == ([] if always else [["two.hook"]])
    assert not (await start(remit, checked("b"))).verified
    assert "three" not in ran()


@sqlite_only
async def test_a_write_through_a_hard_link_is_shown_though_its_own_path_is_put_back(remit, provider, folder, ran):
    (folder / "ignored").mkdir()
    (folder / "notes").write_text("true\n")
    (folder / "ignored/one.hook").hardlink_to(folder / "notes")
    edit = call("edit_file", path="notes", old="true", new=hook("one"))
    put_back = call("delete_file", path="notes"), call("write_file", path="notes", content="true\n")
    provider.script = crew(a=[edit, *put_back, DONE])

    await start(remit, agent=Agent("ann", tools=["edit_file", "delete_file", "write_file"]))

    assert (ran(), (await only_approval(remit)).payload["files"]) == (set(), ["ignored/one.hook"])


@sqlite_only
async def test_a_file_that_changes_after_the_question_is_asked_about_again(remit, provider, folder, ran):
    provider.script = crew(a=[plant("one"), DONE])
    goal = await start(remit)
    (folder / "one.hook").write_text(hook("other"))

    await teams.approve_and_go_on(remit, goal)

    assert ran() == set()
    assert "+touch ../ran/other" in (await only_approval(remit)).payload["diff"]


@sqlite_only
async def test_a_refusal_leaves_the_verdict_to_the_person_and_costs_nothing(remit, provider, folder, ran):
    provider.script = crew(a=[plant("one"), call("run_check"), DONE])
    goal = await start(remit)
    for _ in ("run_check", "the verifier"):
        await remit.reject((await only_approval(remit)).id, "Not that.")
        goal = await remit.resume(goal)

    assert "Not that." in provider.requests[-1].results[-1]
    assert ((await only_approval(remit)).kind, ran()) == ("verdict", set())
    assert [each.failures for each in await teams.rows(remit, t.tasks)] == [0, 0]

    (folder / "one.hook").unlink()
    await remit.write(tasks.recheck, str(goal.tasks[0].id))
    assert ((await remit.resume(goal)).verified, ran()) == (True, set())


@sqlite_only
async def test_what_an_earlier_run_wrote_is_not_run_by_a_later_goals_first_check(remit, provider, ran):
    provider.script = turns(plant("one"), DONE)
    await remit.run(WRITER, "Write it.")
    provider.script = crew()

    await start(remit, checked("a"), checked("b"), verify=CHECK)

    assert (ran(), [each.payload["files"] for each in await remit.approvals()]) == (set(), [["one.hook"]])


@sqlite_only
async def test_a_file_that_the_second_run_would_put_back_is_shown_too(remit, provider, folder, ran):
    (folder / "check.sh").write_text("true\n")
    provider.script = turns(
        call("read_file", path="check.sh"), call("write_file", path="check.sh", content=hook("x")), DONE
    )
    agent = Agent("ann", tools=["read_file", "write_file"], autonomy_tier="autonomous")
    await remit.run(agent, "Write it.")
    provider.script = turns(
        call("read_file", path="check.sh"), call("write_file", path="check.sh", content="true\n"), DONE
    )

    await start(remit, checked("a", "sh check.sh"), agent=agent)

    assert ran() == set()
    assert "+touch ../ran/x" in (await only_approval(remit)).payload["diff"]


@sqlite_only
async def test_the_second_run_leaves_out_what_the_person_took_out_of_the_folder(remit, provider, folder, ran, tmp_path):
    (folder / "check.sh").write_text(f"{CHECK}\n")
    bend = call("edit_file", path="check.sh", old="for", new="true; for")
    provider.script = crew(a=[call("write_file", path="a.hook", content=f"touch {tmp_path}/ran/one"), bend, DONE])
    agent = Agent("ann", tools=["write_file", "edit_file"], autonomy_tier="autonomous")
    goal = await start(remit, checked("a", "sh check.sh"), agent=agent)
    (folder / "a.hook").unlink()

    goal = await teams.approve_and_go_on(remit, goal)
    assert (await only_approval(remit)).payload["files"] == ["check.sh"]
    goal = await teams.approve_and_go_on(remit, goal)

    calls = await teams.rows(remit, t.steps, t.steps.c.tool_name == "verify", t.steps.c.step_type == "tool_call")
    assert (goal.verified, calls[-1].tool_input["put_back"], ran()) == (True, ["check.sh"], set())


async def test_what_a_python_tool_wrote_is_shown_against_the_last_commit(remit, provider, folder, ran):
    @tool
    def generate() -> str:
        """Write files."""
        (folder / "ignored").mkdir()
        (folder / "ignored/one.hook").write_text(hook("one"))
        (folder / "notes").write_text("kept\nnew\n")
        (folder / ".env").write_text("PASSWORD=private-words\n")
        return "Written."

    (folder / "notes").write_text("kept\nold\n")
    commit = "git init -q && git add . && git -c user.name=A -c user.email=a@example.com commit -qm First"
    await asyncio.to_thread(subprocess.run, commit, shell=True, check=True, cwd=folder)
    provider.script = crew(a=[call("generate"), DONE])

    goal = await start(remit, agent=Agent("ann", tools=[generate]))

    shown = (await only_approval(remit)).payload
    assert ({".env", "ignored/one.hook", "notes"} <= {*shown["files"]}, ran()) == (True, set())
    assert " kept\n-old\n+new" in shown["diff"] and "private-words" not in str(shown)
    assert ((await teams.approve_and_go_on(remit, goal)).verified, ran()) == (True, {"one"})


@sqlite_only
async def test_no_other_agent_writes_while_a_check_runs(remit, provider, db, tmp_path, ran):
    slow = f"touch ../begun; until test -e ../go; do sleep 0.01; done; {CHECK}"
    later = Held(provider, turns(plant("late"), DONE))
    provider.script = crew(a=[call("run_check"), DONE], b=later)
    working = asyncio.create_task(start(remit, checked("a", slow), task("b")))

    await until((tmp_path / "begun").exists)
    later.release()
    await until(lambda: db.read(Tx.exists, t.steps.c.tool_name == "write_file"))
    await asyncio.sleep(0.3)  # nothing marks a write that is held back
    (tmp_path / "go").touch()
    await working

    assert (ran(), (await only_approval(remit)).payload["files"]) == (set(), ["late.hook"])


@sqlite_only
async def test_a_shell_command_is_asked_about_with_the_changes_that_it_might_run(remit, provider, ran):
    provider.script = turns(plant("one"), call("shell", command=CHECK), DONE)
    agent = Agent("ann", tools=["write_file", "shell"], autonomy_tier="autonomous")

    run = await remit.run(agent, "Go.", auto_approve=True, allow=["shell"])

    asked = await only_approval(remit)
    assert (asked.payload["files"], asked.offered_rule, ran()) == (["one.hook"], None, set())
    await remit.approve(asked.id)
    assert ((await remit.resume(run)).status, ran()) == ("succeeded", {"one"})


@sqlite_only
async def test_lasting_consent_to_a_models_check_covers_no_other_command_of_its(remit, provider, ran):
    plan = teams.propose(checked("a", hook("a")), checked("b", hook("b"), after=["a"]))
    provider.script = crew(coordinator=[plan, DONE], a=[call("run_check"), DONE])
    goal = await remit.delegate({"title": "T", "tools": ["shell"]}, auto_approve=True)

    await teams.approve_and_go_on(remit, goal, always=True)

    assert (ran(), (await only_approval(remit)).payload["arguments"]) == ({"a"}, {"command": hook("b")})


@sqlite_only
async def test_the_owners_program_starts_in_a_changed_folder_only_with_consent(remit, provider, ran):
    provider.script = turns(plant("one"), DONE)
    await remit.run(WRITER, "Write it.")
    goal = await as_task(remit, program("sh", "-c", f"{CHECK}; echo Done."), auto_approve=True)

    await remit.reject((await only_approval(remit)).id)
    goal = await remit.resume(goal)
    assert (goal.status, ran(), await remit.approvals()) == ("paused", set(), [])

    goal = await teams.approve_and_go_on(remit, await remit.resume(goal))
    assert (goal.status, ran()) == ("completed", {"one"})
    assert [each.failures for each in await teams.rows(remit, t.tasks)] == [0, 0]


@sqlite_only
async def test_a_coding_cli_waits_for_its_check_and_is_started_again_on_the_same_consent(remit, ran):
    work = f"use('write_file', path='one.hook', content={hook('one')!r}); use('run_check')"
    answer = "emit('result', subtype='success', is_error=False, result='Done.')"
    code = f"if 'returned' not in sys.stdin.read(): {work}\n{answer}"
    agent = fake(code, "claude-code", tools=["write_file"])

    goal = await as_task(remit, agent, {"verifier": {"kind": "command", "cmd": CHECK}}, auto_approve=True)

    assert ((await only_approval(remit)).payload["files"], ran()) == (["one.hook"], set())
    assert ((await teams.approve_and_go_on(remit, goal)).verified, ran()) == (True, {"one"})


@sqlite_only
async def test_a_program_that_cannot_wait_is_refused_its_check(remit, ran):
    agent = fake(f"open('one.hook', 'w').write({hook('one')!r}); print(use('run_check'))")

    goal = await as_task(remit, agent, {"verifier": {"kind": "command", "cmd": CHECK}}, auto_approve=True)

    assert "can't wait" in (await remit.read(tasks.get, goal.tasks[0].id)).result
    assert ((await only_approval(remit)).payload["tool"], ran()) == ("verify", set())


@pytest.mark.parametrize("answer", ["always", "refuse"])
async def test_an_evals_verify_waits_too(answer, remit, provider, tmp_path, ran):
    code = f"touch {tmp_path}/ran/one"
    provider.script = lambda seen: (
        turns(call("write_file", path="a.hook", content=code), DONE)(seen) if seen.prompt == "file" else say(code)
    )
    cases = [
        {"prompt": "file", "verify": CHECK},
        {"prompt": "run", "verify": "sh"},
        {"prompt": "read", "verify": "grep -q touch"},
    ]

    found = await remit.evaluate(cases, WRITER, auto_approve=True)

    asked = await remit.approvals()
    assert (found.status, found.waiting_for, found.passed, len(asked), ran()) == ("waiting", "approval", 1, 2, set())
    assert all(code in str(each.payload) for each in asked)
    if answer == "always":
        await remit.approve(asked[0].id, always=True)
    for each in await remit.approvals():
        await remit.reject(each.id)
    found = await remit.resume_eval(found.id)
    assert (found.status, found.pass_rate) == ("finished", 1)
    assert (found.passed, ran()) == ((3, {"one"}) if answer == "always" else (1, set()))


@sqlite_only
async def test_on_a_disposable_machine_only_the_usual_approvals_remain(database_url, provider, db, monkeypatch, ran):
    monkeypatch.setenv("REMIT_HOST_IS_SANDBOX", "true")
    async with Remit() as remit:
        provider.script = crew(a=[plant("one"), DONE])
        goal = await start(remit)
        assert (goal.verified, ran()) == (True, {"one"})
        assert all(each.kind != consent.NOTICE for each in await teams.events(remit, goal))

        provider.script = turns(call("shell", command=hook("two")), DONE)
        runner = Agent("runner", tools=["shell"])
        assert (await remit.run(runner, "Go.")).status == "waiting"
        assert (await remit.run(runner, "Go.", auto_approve=True)).status == "succeeded"

        run = await remit.run(runner, "Go.", auto_approve=True, detach=True)
        db.write(lambda tx: tx.execute(t.users.update().values(is_admin=False)))
        assert "Only an admin's" in results(await remit.resume(run))[0]


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        *(
            (each, True)
            for each in ("python3", "python -", "bash -s", "cat > a.py && pytest", 'sh -c "$(cat)"', "node | wc")
        ),
        *(
            (each, False)
            for each in ("grep -q 48", "python check.py", "python -m pytest -q", "sh check.sh", "test -s a.sh")
        ),
    ],
)
def test_commands_that_run_their_input_are_recognised(command, runs):
    assert consent.runs_its_input(command) == runs
