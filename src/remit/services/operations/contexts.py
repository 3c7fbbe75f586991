"""Reading a context. It is in no other view, since those also reach models and the people a goal is shared with."""

from typing import Any

from remit.services.core import access, views
from remit.services.core.actors import Actor
from remit.store import tables as t
from remit.store.transaction import Row, Tx


class StoredContext(views.View):
    context: dict[str, Any]


def of_run(tx: Tx, actor: Actor, run_id: str) -> StoredContext:
    actor.require_person("read a context")
    return StoredContext(context=stored_with(tx, access.run(tx, actor, run_id, "own")) or {})


def of_goal(tx: Tx, actor: Actor, ref: int | str) -> StoredContext:
    actor.require_person("read a context")
    return StoredContext(context=access.goal(tx, actor, ref, "own").context_json or {})


def stored_with(tx: Tx, run: Row) -> dict[str, Any] | None:
    """A goal's runs share the goal's."""
    found: dict[str, Any] | None = (tx.get(t.goals, run.goal_id) if run.goal_id else run).context_json
    return found
