"""Agents, placed under those that spawned them."""

from collections import defaultdict
from collections.abc import Iterator

import sqlalchemy as sa

from remit.services.core import access, views
from remit.services.core.actors import Actor
from remit.services.operations import agents
from remit.store import tables as t
from remit.store.transaction import Tx

SHOWN = 100


class Placed(views.Agent):
    level: int


def page(tx: Tx, actor: Actor, cursor: str | None = None) -> views.Page[Placed]:
    """The newest agents. One whose parent is on another page stands at the top level."""
    found = agents.page(tx, actor, cursor, SHOWN)
    ids = {agent.id for agent in found.items}
    spawned: dict[int | None, list[views.Agent]] = defaultdict(list)
    for agent in reversed(found.items):
        spawned[agent.parent_agent_id if agent.parent_agent_id in ids else None].append(agent)

    def walk(parent_id: int | None, level: int) -> Iterator[Placed]:
        for agent in spawned[parent_id]:
            yield Placed.of(dict(agent), level=level)
            yield from walk(agent.id, level + 1)

    return views.Page(items=list(walk(None, 0)), next=found.next)


def children(tx: Tx, actor: Actor, name: str) -> list[str]:
    """The names of the latest agents that it spawned."""
    query = sa.select(t.agents.c.name).where(t.agents.c.parent_agent_id == access.agent(tx, actor, name).id)
    return tx.column(query.order_by(t.agents.c.id.desc()).limit(SHOWN))
