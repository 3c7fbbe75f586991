"""The inbox. A decision and all that follows from it commit together."""

import sqlalchemy as sa

from remit.domain.errors import Conflict, Invalid
from remit.domain.states import ApprovalKind, RunStatus, Wait
from remit.services import (
    access,
    asking,
    channel,
    paging,
    progress,
    proposals,
    queue,
    secrets,
    trace,
    vault,
    verification,
    views,
)
from remit.services.actors import Actor, Lease
from remit.services.transitions import close_proposals
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_A, _Q = t.approvals.c, t.resource_requests.c
_SELECT = (
    sa.select(t.approvals, t.agents.c.name.label("agent"), t.users.c.email)
    .outerjoin(t.agents, t.agents.c.id == _A.agent_id)
    .outerjoin(t.users, t.users.c.id == _A.decided_by)
)


def view(tx: Tx, approval_id: int) -> views.Approval:
    """For a caller that has already checked access."""
    return _view(tx.execute(_SELECT.where(_A.id == approval_id)).one())


def _view(row: Row) -> views.Approval:
    return views.Approval.of(row, decided_by=row.email)


def get(tx: Tx, actor: Actor, ref: int | str) -> views.Approval:
    return view(tx, access.approval(tx, actor, ref).id)


def page(
    tx: Tx,
    actor: Actor,
    *,
    status: str | None = "pending",
    goal_id: int | None = None,
    run_id: str | None = None,
    cursor: str | None = None,
    limit: int = paging.DEFAULT_LIMIT,
) -> views.Page[views.Approval]:
    actor.require_person("see or decide approvals")
    filters = paging.matching(t.approvals, status=status, goal_id=goal_id, run_id=run_id)
    query = _SELECT.where(access.visible(tx, actor, _A.owner_user_id, _A.goal_id), *filters)
    rows, after = paging.fetch(tx, query, _A.id, cursor, limit)
    return views.Page(items=[_view(row) for row in rows], next=after)


def approve(tx: Tx, actor: Actor, ref: int | str, value: str | None = None, scope: str | None = None) -> views.Approval:
    """A request for a secret takes its `value`, kept for the task unless `scope` says otherwise."""
    approval = _pending(tx, access.approval(tx, actor, ref, "approve"))
    if approval.kind == ApprovalKind.RESOURCE:
        access.approval(tx, actor, ref, "own")  # the secrets are the owner's to give
        if value is not None:
            secrets.store(tx, actor, approval.payload["name"], value, scope or f"task:{approval.task_id}")
    elif value is not None:
        raise Invalid(f"Approval {approval.id} doesn't ask for a secret. Approve it without a value.")
    _decide(tx, approval, actor.user_id, approved=True)
    return view(tx, approval.id)


def reject(tx: Tx, actor: Actor, ref: int | str, reason: str | None = None) -> views.Approval:
    """The agent that asked is told the reason."""
    approval = _pending(tx, access.approval(tx, actor, ref, "approve"))
    _decide(
        tx,
        approval,
        actor.user_id,
        approved=False,
        reason=reason and vault.masker(tx, approval.owner_user_id).text(reason),
    )
    return view(tx, approval.id)


def set_secret(tx: Tx, actor: Actor, name: str, value: str, scope: str | None = None) -> views.Secret:
    """Store a secret, which also answers the requests that were waiting for it."""
    secret = secrets.store(tx, actor, name, value, scope)
    waiting = (_A.owner_user_id == actor.user_id, _A.status == "pending", _A.kind == ApprovalKind.RESOURCE.value)
    for approval in tx.all(sa.select(t.approvals).where(*waiting).order_by(_A.goal_id)):
        if approval.payload["name"] == secret.name and _supplied(tx, approval):
            _decide(tx, _pending(tx, approval), actor.user_id, approved=True)
    return secrets.view(tx, secret)


def wait_for(tx: Tx, run: Row, approval: Row) -> None:
    """Leave a locked run waiting on the call that asked, and apply its owner's standing approval if that covers it."""
    queue.park(tx, run, Wait.APPROVAL, f"It waits for approval {approval.id}: {approval.title}", on=approval.step_id)
    apply_standing(tx, approval, run.auto_approve)


def apply_standing(tx: Tx, approval: Row, auto_approve: bool) -> None:
    if auto_approve and not approval.needs_person:
        _decide(tx, approval, approval.owner_user_id, approved=True, standing=True)


def gate(tx: Tx, lease: Lease, call: trace.Step, warning: str | None = None) -> bool:
    """Whether a call that needs approval may run now. If so its approval is used up; if not, the run now waits.

    With a `warning`, only a person's own decision will do.
    """
    run = access.leased(tx, lease)
    asked = (_A.run_id == run.id, _A.step_id == call["id"], _A.status == "approved")
    approval = tx.first(sa.select(t.approvals).where(*asked, *([~_A.standing] if warning else [])))
    if approval is None:
        goal = tx.get(t.goals, run.goal_id) if run.goal_id else None
        payload = {
            "tool": call["tool_name"],
            "arguments": call["tool_input"],
            "workdir": run.workdir,
            "warning": warning,
        }
        title = f"{run.config['agent'] or 'The run'} wants to call {call['tool_name']}"
        approval = asking.ask(
            tx, ApprovalKind.TOOL, title, payload, goal=goal, run=run, step_id=call["id"], needs_person=bool(warning)
        )
        if warning or not run.auto_approve:
            wait_for(tx, run, approval)
            return False
        _record(tx, approval, run.user_id, approved=True, standing=True)
    tx.update(t.approvals, approval.id, used_at=approval.used_at or tx.now)
    tx.update(t.runs, run.id, started_step_id=call["id"])
    return True


def _pending(tx: Tx, approval: Row) -> Row:
    """Lock the approval, after its goal and run."""
    tx.lock(t.goals, [approval.goal_id])
    if approval.run_id:
        access.lock_run(tx, approval.run_id, approval.task_id, approval.goal_id)
    approval = tx.get(t.approvals, approval.id, lock=True)
    if approval.status != "pending":
        raise Conflict(f"Approval {approval.id} is already {approval.status}.", code="already_decided")
    return approval


def _record(
    tx: Tx, approval: Row, user_id: str, *, approved: bool, standing: bool = False, reason: str | None = None
) -> None:
    status = "approved" if approved else "rejected"
    tx.update(
        t.approvals, approval.id, status=status, decided_by=user_id, decided_at=tx.now, standing=standing, reason=reason
    )
    body = f"Approval {approval.id} is {status}{' in advance' if standing else ''}: {approval.title}"
    channel.post(
        tx,
        approval.owner_user_id,
        channel.channel_of(tx, approval.goal_id),
        f"approval.{status}",
        f"{body} ({reason})" if reason else body,
        task_id=approval.task_id,
        run_id=approval.run_id,
        sender=Actor(user_id),
    )


def _decide(
    tx: Tx, approval: Row, user_id: str, *, approved: bool, standing: bool = False, reason: str | None = None
) -> None:
    _record(tx, approval, user_id, approved=approved, standing=standing, reason=reason)
    goal = tx.find(t.goals, approval.goal_id)
    if goal and approval.kind == ApprovalKind.VERDICT:
        said = reason or f"{'Passed' if approved else 'Rejected'} by {tx.get(t.users, user_id).email}."
        task = tx.get(t.tasks, approval.task_id, lock=True)
        verification.decide(tx, goal, task, "person", approved, said, user_id=user_id)
    elif not approved:
        close_proposals(tx, [approval.id], "rejected", reason)
        _reply(tx, approval, f"The owner rejected this{f': {reason}' if reason else '.'}", is_error=True)
    elif goal and approval.kind == ApprovalKind.PLAN:
        proposals.accept_plan(tx, goal, approval)
        _await_plan(tx, approval)
    elif goal and approval.kind == ApprovalKind.AGENT:
        _reply(
            tx, approval, f"Approved. Hand work to {proposals.accept_agent(tx, goal, approval)} with create_subtasks."
        )
    elif approval.kind == ApprovalKind.RESOURCE:
        _fulfil(tx, approval)
    elif run := _asker(tx, approval):
        queue.wake(tx, run)  # it makes the call itself
    if goal:
        progress.advance(tx, goal.id)


def _asker(tx: Tx, approval: Row) -> Row | None:
    """The run whose call waits on this approval."""
    run = tx.find(t.runs, approval.run_id, lock=True) if approval.step_id else None
    return run if run and run.status == RunStatus.WAITING and run.waiting_on == approval.step_id else None


def _reply(tx: Tx, approval: Row, text: str, *, is_error: bool = False) -> None:
    if run := _asker(tx, approval):
        queue.answer(tx, run, text, is_error=is_error)


def _await_plan(tx: Tx, approval: Row) -> None:
    if run := _asker(tx, approval):
        if channel.unread(tx, channel.address(run)):
            queue.answer(tx, run, "The plan is approved, and its tasks have started.")
        else:
            queue.park(tx, run, Wait.TASKS, "It waits for its plan's tasks.", on=approval.step_id)


def _supplied(tx: Tx, approval: Row) -> Row | None:
    return secrets.in_scope(tx, approval.owner_user_id, approval.agent_id, approval.task_id).get(
        approval.payload["name"]
    )


def _fulfil(tx: Tx, approval: Row) -> None:
    name = approval.payload["name"]
    if (secret := _supplied(tx, approval)) is None:
        raise Invalid(
            f"Approval {approval.id} asks for {name}, which isn't set for its task. "
            f"Supply the value as you approve, or with `remit secrets set {name}`.",
            code="value_required",
        )
    request = t.resource_requests.update().where(_Q.approval_id == approval.id)
    tx.execute(request.values(status="fulfilled", fulfilled_at=tx.now, secret_id=secret.id))
    _reply(tx, approval, f"{name} is now an environment variable of your commands. Its value is never shown to you.")
