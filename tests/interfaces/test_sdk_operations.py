import pytest

from remit import Agent, Remit, RemitError
from tests.support.provider import call, say, turns

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
PLAN = {"title": "Work", "agents": [{"name": "maker"}], "tasks": [{"key": "one", "title": "One", "agent": "maker"}]}


async def test_a_goal_is_paused_written_to_listed_and_its_failed_task_retried(remit, provider):
    provider.script = turns(call("fail_task", reason="No ink."))
    goal = await remit.delegate(PLAN, detach=True)

    assert (await remit.pause(goal)).status == "paused"
    await remit.say(goal, "Use blue.")
    await remit.resume(goal)
    [failed] = (await remit.list_tasks(goal, status="failed")).items
    provider.script = turns(say("Done."))
    successor = await remit.retry(failed)
    await remit.resume(goal)

    assert provider.requests[0].said[-1] == "Use blue."
    assert (await remit.get_task(successor.id)).status == "done"
    assert [each.id for each in (await remit.list_goals(status="completed")).items] == [goal.id]
    first = await remit.list_runs(goal=goal, agent="maker", limit=1)
    second = await remit.list_runs(goal=goal, agent="maker", limit=1, cursor=first.next)
    assert ([run.status for run in (*first.items, *second.items)], second.next) == (["succeeded", "failed"], None)
    assert "maker" in [agent.name for agent in (await remit.list_agents()).items]
    with pytest.raises(RemitError, match="is not a status"):
        await remit.list_runs(status="done")


def test_a_script_keeps_secrets_and_writes_to_a_run(database_url, provider):
    remit = Remit()
    remit.set_secret_sync("my token", "hunter2-hunter2")
    run = remit.run_sync(Agent("a"), "Hello", detach=True)

    remit.say_sync(run, "It is hunter2-hunter2.")
    remit.resume_sync(run)

    assert provider.requests[0].said == ["Hello", "It is [secret:MY_TOKEN]."]
    assert [secret.name for secret in remit.list_secrets_sync().items] == ["MY_TOKEN"]
    assert (len(remit.revoke_secret_sync("MY_TOKEN")), remit.list_secrets_sync().items) == (1, [])
    with pytest.raises(RemitError, match="Only a goal can be paused"):
        remit.pause_sync(run)
