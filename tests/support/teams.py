"""Short ways to write plans, and to script a whole team."""

import asyncio

import sqlalchemy as sa

from remit.services.operations import goals
from remit.services.workflow import prompts
from tests.support.provider import Reply, call, say, turns

PASSES = {"kind": "command", "cmd": "true"}
FAILS = {"kind": "command", "cmd": "echo not good; exit 1"}
SPAWNS = ["propose_agent", "create_subtasks"]
GIVE_UP = call("fail_task", reason="it can't be done")


def agent(name, *tools, **more):
    return {"name": name, "system_prompt": f"You are {name}.", "tools": list(tools), **more}


def task(key, agent="ann", **more):
    return {"key": key, "title": key, **({"agent": agent} if agent else {}), **more}


def plan(*tasks, agents=None, **more):
    return {"title": "The job", "agents": [agent("ann")] if agents is None else agents, "tasks": list(tasks), **more}


def propose(*tasks, agents=None):
    return call("propose_plan", agents=[agent("ann")] if agents is None else agents, tasks=list(tasks))


def verdict(passed, reason="I looked."):
    return call("verify_task", passed=passed, reason=reason)


def part(seen):
    """Who is asking: the coordinator, a reviewer, or the task with this title."""
    return (
        "coordinator" if prompts.COORDINATOR in seen.system else "review" if "verify_task" in seen.tools else seen.task
    )


def crew(**scripts):
    """A script for each `part`: a reply, a list of them by turn, or a function. Other parts just answer."""

    def script(seen):
        own = scripts.get(part(seen), say(f"{part(seen)} is done"))
        return own if isinstance(own, Reply) else turns(*own)(seen) if isinstance(own, list) else own(seen)

    return script


def asked(provider, name):
    return [seen for seen in provider.requests if part(seen) == name]


class Held:
    """A script whose reply is kept back until `release`."""

    def __init__(self, provider, script):
        self._loop, self._script, self._released, self.waiting = provider.loop, script, asyncio.Event(), 0

    async def __call__(self, seen):
        self.waiting += 1
        await self._released.wait()
        return self._script(seen)

    def release(self):
        self._loop.call_soon_threadsafe(self._released.set)


def statuses(goal):
    return {each.key: each.status for each in goal.tasks if not each.superseded}


def find(goal, key):
    """The latest task with the key."""
    return [each for each in goal.tasks if each.key == key][-1]


async def rows(remit, table, *where):
    return await remit.read(lambda tx, _: tx.all(sa.select(table).where(*where).order_by(table.c.id)))


async def events(remit, goal):
    return (await remit.read(goals.channel, goal.id, limit=1000)).items


async def only_approval(remit):
    (approval,) = await remit.approvals()
    return approval


async def approve_and_go_on(remit, goal, **more):
    await remit.approve((await only_approval(remit)).id, **more)
    return await remit.resume(goal)
