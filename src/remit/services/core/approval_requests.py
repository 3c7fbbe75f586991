"""Putting a question in a person's inbox."""

from typing import Any

from remit.domain.states import ApprovalKind
from remit.domain.text import one_line
from remit.services.core import messages
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def ask(
    tx: Tx,
    kind: ApprovalKind,
    title: str,
    payload: dict[str, Any],
    *,
    goal: Row | None,
    run: Row | None = None,
    needs_person: bool = False,
    **about: Any,
) -> Row:
    """`about` may give `step_id` (the call that will wait), `task_id`, `agent_id` and the `rule` that covers it."""
    source = goal or run
    assert source is not None
    owner_id = goal.owner_user_id if goal else source.user_id
    origin = {"run_id": run.id, "task_id": run.task_id, "agent_id": run.agent_id} if run else {}
    approval = tx.insert(
        t.approvals,
        owner_user_id=owner_id,
        kind=kind.value,
        status="pending",
        title=one_line(title, 200),
        payload=payload,
        needs_person=needs_person,
        goal_id=goal and goal.id,
        **origin | about,
    )
    if needs_person or not (source.auto_approve or approval.rule):
        text = f"Approval {approval.id} waits: {approval.title}"
        where = {"task_id": approval.task_id, "run_id": approval.run_id}
        messages.post(tx, owner_id, goal.channel_id if goal else None, "approval.pending", text, **where)
        messages.notify(tx, owner_id, "approval.pending", text, approval_id=approval.id, goal_id=approval.goal_id)
    return approval
