"""Reading Remit's books in tests, and agents that spend."""

import asyncio
import inspect

import sqlalchemy as sa

from remit import Agent, tool
from remit.insight import audit
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support.provider import Reply, say


@tool(idempotent=True)
async def echo(text: str) -> str:
    """Say it back."""
    return text


spender = Agent("spender", tools=[echo])


def spend(turns, tokens=1000, name="echo", argument="text"):
    """A script of `turns` different calls of about ten micro-dollars a token, and then an answer."""

    def script(seen):
        if seen.turn >= turns:
            return say("Done.")
        return Reply(calls=[(name, {argument: str(seen.turn)})], tokens=tokens)

    return script


class Gate:
    """A script that keeps each request in flight until `open()`, and then follows `script`."""

    def __init__(self, script, holds_up=lambda seen: True):
        self.script, self.holds_up, self.waiting, self.is_open = script, holds_up, 0, False

    async def __call__(self, seen):
        if self.holds_up(seen):
            self.waiting += 1
            while not self.is_open:
                await asyncio.sleep(0.02)
        reply = self.script(seen)
        return await reply if inspect.isawaitable(reply) else reply

    def open(self):
        self.is_open = True


def rows(db, table, *where):
    return db.read(Tx.all, sa.select(table).where(*where).order_by(*table.primary_key))


def steps(db, run_id):
    return db.read(Tx.all, sa.select(t.steps).where(t.steps.c.run_id == run_id).order_by(t.steps.c.step_index))


def events(db, kind):
    return [message.body for message in rows(db, t.messages, t.messages.c.kind == kind)]


def booked(db):
    return int(db.read(Tx.scalar, sa.select(sa.func.sum(t.steps.c.cost_micros))) or 0)


def findings(db):
    """What `remit doctor` would say is wrong with the books."""
    return [problem for check in db.read(audit.audit) for problem in check.problems]
