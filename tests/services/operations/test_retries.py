"""Retrying many tasks at once."""

import pytest
import sqlalchemy as sa

from remit.domain.errors import Conflict, Invalid, NotFound
from remit.services.operations import retries, tasks
from remit.store import tables as t
from tests.support.api import ok, post
from tests.support.books import findings, rows
from tests.support.teams import GIVE_UP, asked, crew, find, plan, statuses, task

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
async def stuck(remit, provider, db):
    provider.script = crew(a=GIVE_UP, b=GIVE_UP)
    goal = await remit.delegate(plan(task("a", budget=1), task("b"), task("c"), task("d", after=["a", "b", "c"])))
    assert goal.status == "stuck"
    provider.script = crew()
    yield goal
    assert findings(db) == []


async def test_a_whole_goal_is_retried_and_goes_on_with_one_resume(remit, provider, stuck):
    retried = await remit.retry_all(goal=stuck)

    assert [each.retry_of_task_id for each in retried.items] == [find(stuck, key).id for key in "ab"]
    assert (retried.skipped, retried.stuck, retried.items[0].budget_micros) == ({}, {}, 1_000_000)
    assert (await remit.retry_all(goal=stuck)).items == []
    goal = await remit.resume(stuck)
    assert (goal.status, statuses(goal)) == ("completed", dict.fromkeys("abcd", "done"))
    assert "a is done" in asked(provider, "d")[0].prompt
    with pytest.raises(Conflict, match="is final"):
        await remit.retry_all(goal=goal)


@sqlite_only
async def test_one_bad_id_retries_nothing_and_each_is_named(remit, db, stuck):
    a, b, c, d = (find(stuck, key).id for key in "abcd")
    before = rows(db, t.tasks)

    with pytest.raises(Conflict, match=f"Nothing was retried.\nTask {c} is done.*\nTask {d} is approved"):
        await remit.retry_all([a, c, d])
    with pytest.raises(NotFound, match="no task 998, x"):
        await remit.retry_all([a, 998, "x"])
    with pytest.raises(Invalid, match="not both"):
        await remit.retry_all([a], goal=stuck)

    assert rows(db, t.tasks) == before
    assert len((await remit.retry_all([b, a, a])).items) == 2


async def test_a_successor_waits_for_the_successor_of_what_it_needed(remit, provider, db):
    provider.script = crew(a=GIVE_UP)
    goal = await remit.delegate(plan(task("a"), task("b", after=["a"]), task("c", after=["b"])))
    await remit.write(tasks.cancel, find(goal, "b").id)
    provider.script = crew()

    first, second = (await remit.retry_all([find(goal, "b"), find(goal, "a")])).items

    assert (first.key, second.after) == ("a", [first.id])
    assert ((await remit.resume(goal)).status, findings(db)) == ("completed", [])


@sqlite_only
async def test_a_goals_retry_leaves_what_a_person_cancelled(remit, provider):
    provider.script = crew(a=GIVE_UP)
    goal = await remit.delegate(plan(task("a"), task("b", after=["a"]), task("c", after=["b"])))
    await remit.write(tasks.cancel, find(goal, "b").id)

    retried = await remit.retry_all(goal=goal)

    assert ([each.key for each in retried.items], list(retried.skipped)) == (["a"], [find(goal, "b").id])


@sqlite_only
async def test_the_number_of_statements_does_not_grow_with_the_tasks(remit, db, owner):
    def statements_to_retry(goal):
        db.write(
            lambda tx: tx.execute(
                t.tasks.update().where(t.tasks.c.goal_id == goal.id, t.tasks.c.depth > 0).values(status="failed")
            )
        )
        seen = []

        def note(*_):
            seen.append(1)

        sa.event.listen(db.engine, "before_cursor_execute", note)
        retried = db.write(retries.retry, owner, retries.Retry(goal=goal.id))
        sa.event.remove(db.engine, "before_cursor_execute", note)
        assert len(retried.items) == len(goal.tasks)
        return len(seen)

    outside = [{"name": "ann", "harness": "external"}]
    few, many = [
        await remit.delegate(plan(*(task(f"t{n}") for n in range(count)), agents=outside), detach=True)
        for count in (2, 60)
    ]

    assert statements_to_retry(few) == statements_to_retry(many)


@sqlite_only
async def test_over_http_only_the_owner_retries(stuck, api):
    ids = [find(stuck, key).id for key in "ab"]
    stranger = api.user("other@example.com", admin=True)

    assert post(stranger, "/tasks/retry", ids=ids).status_code == 404
    assert post(stranger, "/tasks/retry", goal=stuck.id).status_code == 404
    ok(post(api.client(), f"/goals/{stuck.id}/shares", email="other@example.com", role="approver"))
    assert post(stranger, "/tasks/retry", ids=ids).status_code == 403
    assert [each["retry_of_task_id"] for each in ok(post(api.client(), "/tasks/retry", ids=ids))["items"]] == ids


@sqlite_only
async def test_the_command_takes_a_goal(stuck, cli):
    said = cli("tasks", "retry", "--goal", stuck.id).stdout

    assert said.count("retries task") == 2
    assert f"remit goals resume {stuck.id}" in said
