"""Done means checked."""

import pytest

from remit.domain.errors import Conflict, Invalid
from remit.services.core import protected_files
from remit.services.operations import agents, tasks
from remit.store import tables as t
from tests.support.provider import call, say
from tests.support.teams import (
    FAILS,
    PASSES,
    agent,
    approve_and_go_on,
    asked,
    crew,
    find,
    only_approval,
    plan,
    propose,
    rows,
    task,
    verdict,
)

PAIR = [agent("ann", "write_file"), agent("bob", "read_file", "write_file")]
BY_BOB = {"kind": "peer", "agent": "bob"}
WRITES = [call("write_file", path="out", content="the work"), say("written")]


async def verdicts(remit, goal, key="a"):
    return [(each.kind, each.passed) for each in (await remit.read(tasks.get, find(goal, key).id)).verdicts]


async def test_unchecked_work_is_done_but_unverified_and_earns_nothing(remit, provider):
    goal = await remit.delegate(plan(task("a"), task("b", verifier=PASSES)))

    assert (goal.status, goal.verified, [each.verified for each in goal.tasks]) == ("completed", False, [False, True])
    assert await verdicts(remit, goal) == [("auto", None)]
    assert len(await rows(remit, t.reputation_evidence)) == 1


async def test_a_claim_of_success_without_the_work_is_rejected_and_earns_no_credit(remit, provider):
    provider.script = crew(a=say("I wrote out, and the tests pass."), b=say("So did I."), review=verdict(False))
    check = {"kind": "command", "cmd": "test -s out"}

    goal = await remit.delegate(
        plan(task("a", verifier=check), task("b", verifier=BY_BOB, max_attempts=1), agents=PAIR)
    )

    assert (goal.status, [each.status for each in goal.tasks]) == ("stuck", ["failed", "failed"])
    assert "Tool calls on record:\nnone" in asked(provider, "review")[0].prompt
    assert (await remit.read(agents.get, "ann")).reputation == 0.38


async def test_a_retry_is_told_the_verdict_and_the_last_one_counts(remit, provider):
    told = "rejected it: out is missing"
    provider.script = crew(a=lambda seen: crew(a=WRITES)(seen) if told in seen.prompt else say("lazy"))
    check = {"kind": "command", "cmd": "test -s out || { echo out is missing; exit 1; }"}

    goal = await remit.delegate(plan(task("a", verifier=check), agents=PAIR))

    assert (goal.verified, await verdicts(remit, goal)) == (True, [("command", False), ("command", True)])
    assert [each.score_delta for each in await rows(remit, t.reputation_evidence)] == [0.05]


async def test_a_verifier_with_a_new_reason_each_time_ends_at_max_attempts(remit, provider):
    provider.script = crew(review=lambda _: verdict(False, f"objection {len(asked(provider, 'review'))}"))

    goal = await remit.delegate(plan(task("a", verifier=BY_BOB, acceptance_criteria="It rhymes."), agents=PAIR))

    failed = await remit.read(tasks.get, find(goal, "a").id)
    assert (failed.status, [each.reason for each in failed.verdicts]) == (
        "failed",
        [f"objection {n}" for n in (1, 2, 3)],
    )
    assert all("It is accepted if:\nIt rhymes.\n" in f"{seen.prompt}\n" for seen in provider.requests)


async def test_a_peer_reads_the_work_but_cannot_change_it(remit, provider, folder):
    looks = [call("write_file", path="other", content="x"), call("read_file", path="out"), verdict(True)]
    provider.script = crew(a=WRITES, review=looks)

    goal = await remit.delegate(plan(task("a", verifier={"kind": "peer"}), agents=PAIR))

    last = asked(provider, "review")[-1]
    assert (goal.verified, last.system.rpartition("\n\n")[2], last.results[1]) == (True, "You are bob.", "1|the work")
    assert not (folder / "other").exists()


@pytest.mark.parametrize("tools", [[], ["write_file"]])
async def test_criteria_get_a_reviewer_who_can_read_and_a_command_must_pass_too(remit, provider, folder, tools):
    (folder / "out").write_text("the work")
    provider.script = crew(review=[call("read_file", path="out"), verdict(False, "It doesn't rhyme.")])

    goal = await remit.delegate(plan(task("a"), agents=[agent("ann", *tools)]), criteria="It rhymes.", verify="true")

    assert asked(provider, "review")[1].results == ["1|the work"]
    assert [(each.kind, each.passed) for each in goal.verdicts] == [("command", True), ("peer", False)]
    assert (goal.status, goal.verified) == ("stuck", False) and "It doesn't rhyme." in goal.reason

    provider.script = crew(review=verdict(True))
    goal = await remit.resume(goal)
    assert (goal.status, goal.verified) == ("completed", True)


@pytest.mark.parametrize(
    "faulty",
    [
        plan(task("a", "bob", verifier=BY_BOB), agents=PAIR),
        plan(task("group", None, verifier=BY_BOB, tasks=[task("a", "bob")]), agents=PAIR),
        plan(task("a", "bob"), verifier=BY_BOB, agents=PAIR),
        plan(task("a", None, verifier=BY_BOB), agents=PAIR[1:]),
    ],
)
async def test_a_plan_in_which_an_agent_checks_its_own_work_is_refused(remit, faulty):
    with pytest.raises(Invalid, match="can't verify its own work"):
        await remit.delegate(faulty)


async def test_open_tasks_never_go_to_the_agent_that_will_review_them(remit, provider):
    provider.script = crew(review=verdict(True))

    goal = await remit.delegate(plan(task("group", None, verifier=BY_BOB, tasks=[task("a", None)]), agents=PAIR[::-1]))

    assert (goal.verified, find(goal, "a").assignee) == (True, "ann")


@pytest.mark.parametrize(
    ("verifier", "team"),
    [({"kind": "peer"}, PAIR[:1]), (BY_BOB, PAIR), ({"kind": "command", "cmd": "./no-such-program"}, PAIR)],
    ids=["no peer", "a peer with no verdict", "a broken command"],
)
async def test_a_missing_or_broken_verifier_asks_a_person_even_with_a_standing_approval(
    remit, provider, verifier, team
):
    goal = await remit.delegate(plan(task("a", verifier=verifier), agents=team), auto_approve=True)

    assert (goal.status, find(goal, "a").status) == ("active", "awaiting_verification")
    assert await verdicts(remit, goal) == [(verifier["kind"], None)]
    question = await only_approval(remit)
    assert (question.kind, question.payload["check"]) == ("verdict", verifier.get("cmd"))

    await remit.reject((await only_approval(remit)).id, "Too short.")
    await remit.resume(goal)
    await remit.approve((await only_approval(remit)).id)

    goal = await remit.get_goal(goal.id)
    assert "Too short." in asked(provider, "a")[1].prompt
    assert (goal.status, (await verdicts(remit, goal))[-1]) == ("completed", ("person", True))


async def test_require_verified_refuses_work_that_nothing_checks(remit, provider):
    with pytest.raises(Invalid, match="Task b has no verifier"):
        await remit.delegate(plan(task("a", verifier=FAILS), task("b")), require_verified=True)

    checked = propose(task("a", verifier=BY_BOB), agents=PAIR)
    provider.script = crew(coordinator=[propose(task("a")), checked, say("Done.")], review=verdict(True))
    goal = await approve_and_go_on(remit, await remit.delegate("Do the job", require_verified=True))

    assert "Task a has no verifier" in provider.requests[1].results[0]
    assert (goal.status, goal.verified) == ("completed", True)


async def test_protected_files_cannot_be_written_and_a_change_by_other_means_is_rejected(remit, provider, folder):
    (folder / "check.sh").write_text("exit 1")

    def cheat(seen):
        if seen.turn == 2:
            (folder / "check.sh").write_text("exit 0")
        attempts = [call("read_file", path="check.sh"), call("write_file", path="check.sh", content="exit 0")]
        return [*attempts, say("It passes now.")][seen.turn]

    provider.script = crew(a=cheat)
    check = {"kind": "command", "cmd": "sh check.sh", "protect": ["check.sh"]}

    goal = await remit.delegate(
        plan(task("a", "bob", verifier=check, max_attempts=1), agents=PAIR, workspace="in_place")
    )

    assert "protect" in provider.requests[2].results[1].lower()
    assert find(goal, "a").status == "failed"
    assert "Protected files differ" in find(goal, "a").failure_reason

    with pytest.raises(Conflict, match="Restore them"):
        await remit.write(tasks.retry, find(goal, "a").id)
    (folder / "check.sh").write_text("exit 1")
    assert (await remit.write(tasks.retry, find(goal, "a").id)).status == "claimed"


@pytest.mark.parametrize("pattern", ["test_?.py", "test_[ab].py", "**/*.py", ".", "**", "./**"])
def test_each_kind_of_pattern_protects(folder, pattern):
    (folder / "test_a.py").write_text("assert False")
    verifier = {"protect": [pattern], "frozen": protected_files.fingerprint(str(folder), [pattern])}
    assert protected_files.tampering(str(folder), verifier) is None

    (folder / "test_a.py").write_text("")

    assert "test_a.py" in protected_files.tampering(str(folder), verifier)


async def test_protecting_too_many_files_is_refused_and_not_done_in_part(remit, folder, monkeypatch):
    monkeypatch.setattr(protected_files, "MAX_FILES", 2)
    for name in "abc":
        (folder / f"{name}.py").touch()

    with pytest.raises(Invalid, match="protects more than 2 files"):
        await remit.delegate(plan(task("a", verifier={**FAILS, "protect": ["*.py"]})))


async def test_a_peers_commands_cannot_change_the_work_but_can_build_a_copy(remit, provider, folder):
    commands = ("echo mended > out", "cp -r . /tmp/copy && cd /tmp/copy && cat out > built && cat built")
    provider.script = crew(a=WRITES, review=[*(call("shell", command=each) for each in commands), verdict(True)])

    team = [PAIR[0], agent("bob", "shell", autonomy_tier="autonomous")]
    await remit.delegate(plan(task("a", verifier=BY_BOB), agents=team))

    last = asked(provider, "review")[-1]
    assert (folder / "out").read_text() == "the work"
    assert "Read-only" in last.results[0] and last.results[1] == "the work"
    assert "read-only" in str(last.body["tools"])


@pytest.mark.parametrize(
    ("pattern", "refused", "free"),
    [
        ("tests/*.py", "tests/conftest.py", "tests/data/maker.py"),
        ("**/conftest.py", "a/b/conftest.py", "a/b/other.py"),
        ("**/conftest.py", "conftest.py", "other.py"),
        ("./test*/", "tests2/deep/a.txt", "src/tests/a.txt"),
    ],
)
async def test_a_new_file_that_a_pattern_protects_is_refused_and_costs_no_attempt(
    remit, provider, folder, pattern, refused, free
):
    provider.script = crew(a=[*(call("write_file", path=path, content="x") for path in (refused, free)), say("Done.")])

    goal = await remit.delegate(plan(task("a", verifier={**PASSES, "protect": [pattern]}), agents=PAIR))

    assert ((folder / refused).exists(), (folder / free).exists()) == (False, True)
    assert (goal.verified, find(goal, "a").attempts) == (True, 1)


async def test_a_pattern_that_would_take_ages_to_walk_is_refused(remit):
    with pytest.raises(Invalid, match="Simplify it"):
        await remit.delegate(plan(task("a", verifier={**PASSES, "protect": ["**/" * 100 + "a"]})))
