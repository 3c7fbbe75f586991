"""Posting to a goal's channel, mail for runs and tasks, and the webhook's outbox."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from remit.domain.text import clip
from remit.services.core.actors import Actor
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_EVENT_CHARS = 2000
_WITH_MAIL = sa.select(t.messages.c.recipient).where(
    among(t.messages.c.recipient, "recipients"), t.messages.c.delivered_at.is_(None)
)


def post(
    tx: Tx,
    owner_id: str,
    channel_id: int | None,
    kind: str,
    body: str,
    *,
    task_id: int | None = None,
    run_id: str | None = None,
    sender: Actor | None = None,
    recipient: str | None = None,
) -> Row:
    tx.announce()
    return tx.insert(
        t.messages,
        owner_user_id=owner_id,
        channel_id=channel_id,
        kind=kind,
        body=body,
        task_id=task_id,
        run_id=run_id,
        sender_user_id=sender.user_id if sender and sender.is_person else None,
        sender_agent_id=sender and sender.agent_id,
        recipient=recipient,
    )


def event(tx: Tx, goal: Row, kind: str, body: str, **about: Any) -> int:
    """Post to a goal that the caller has locked, which keeps its ids in commit order."""
    return int(post(tx, goal.owner_user_id, goal.channel_id, kind, clip(body, _EVENT_CHARS), **about).id)


def events(tx: Tx, goal: Row, kind: str, bodies: Sequence[tuple[int, str]], **values: Any) -> list[int]:
    """One event for each (task id, body). Returns their ids."""
    tx.announce()
    shared = {"owner_user_id": goal.owner_user_id, "channel_id": goal.channel_id, "kind": kind, **values}
    rows = [{**shared, "task_id": task_id, "body": clip(body, _EVENT_CHARS)} for task_id, body in bodies]
    return [row.id for row in tx.insert_all(t.messages, rows)]


def channel_of(tx: Tx, goal_id: int | None) -> int | None:
    return tx.get(t.goals, goal_id).channel_id if goal_id else None


def address(run: Row) -> str:
    """Mail for a task's run goes to the task, so that it reaches the next attempt if this one ends first."""
    return f"task:{run.task_id}" if run.role in ("work", "plan") else f"run:{run.id}"


def unread(tx: Tx, recipient: str) -> Sequence[Row]:
    return tx.all(_UNREAD, {"recipient": recipient})


def with_mail(tx: Tx, recipients: Sequence[str]) -> set[str]:
    return set(tx.column(_WITH_MAIL, {"recipients": recipients}))


def with_senders() -> sa.Select[*tuple[Any, ...]]:
    sender = sa.func.coalesce(t.agents.c.name, t.users.c.email).label("sender")
    return (
        sa.select(t.messages, sender)
        .outerjoin(t.users, t.users.c.id == t.messages.c.sender_user_id)
        .outerjoin(t.agents, t.agents.c.id == t.messages.c.sender_agent_id)
    )


_UNREAD = (
    with_senders()
    .where(t.messages.c.recipient == sa.bindparam("recipient"), t.messages.c.delivered_at.is_(None))
    .order_by(t.messages.c.id)
)


def notify(tx: Tx, owner_id: str, name: str, text: str, **about: object) -> None:
    """Queue a webhook call, if one is configured. It is sent only if this transaction commits."""
    if tx.settings.webhook_url:
        payload = {"event": name, "text": clip(text, _EVENT_CHARS), **about}
        tx.insert(t.notifications, owner_user_id=owner_id, event=name, payload=payload, due_at=0)
        tx.announce()
