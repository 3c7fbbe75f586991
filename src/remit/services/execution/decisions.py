"""Waiting for an approval, and what follows from a decision on it. Both commit together."""

import sqlalchemy as sa

from remit.domain.errors import Conflict, Invalid
from remit.domain.states import ApprovalKind, RunStatus, Wait
from remit.services.core import approval_requests, messages
from remit.services.core.actors import Actor, Lease
from remit.services.core.leases import leased, lock_run
from remit.services.core.steps import Step
from remit.services.planning import proposals
from remit.services.queue.transitions import close_proposals
from remit.services.queue.waiting import answer_call, park, wake
from remit.services.team import secrets
from remit.services.workflow import dispatch, verification
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_A, _Q = t.approvals.c, t.resource_requests.c


def wait_for(tx: Tx, run: Row, approval: Row) -> None:
    """Leave a locked run waiting on the call that asked, and apply its owner's standing approval if that covers it."""
    park(tx, run, Wait.APPROVAL, f"It waits for approval {approval.id}: {approval.title}", on=approval.step_id)
    apply_standing(tx, approval, run.auto_approve)


def apply_standing(tx: Tx, approval: Row, auto_approve: bool) -> None:
    if auto_approve and not approval.needs_person:
        decide(tx, approval, approval.owner_user_id, approved=True, standing=True)


def gate(tx: Tx, lease: Lease, call: Step, warning: str | None = None) -> bool:
    """Whether a call that needs approval may run now. If so its approval is used up; if not, the run now waits.

    With a `warning`, only a person's own decision will do.
    """
    run = leased(tx, lease)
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
        approval = approval_requests.ask(
            tx, ApprovalKind.TOOL, title, payload, goal=goal, run=run, step_id=call["id"], needs_person=bool(warning)
        )
        if warning or not run.auto_approve:
            wait_for(tx, run, approval)
            return False
        _record(tx, approval, run.user_id, approved=True, standing=True)
    tx.update(t.approvals, approval.id, used_at=approval.used_at or tx.now)
    tx.update(t.runs, run.id, started_step_id=call["id"])
    return True


def lock_pending(tx: Tx, approval: Row) -> Row:
    """Lock the approval, after its goal and run."""
    tx.lock(t.goals, [approval.goal_id])
    if approval.run_id:
        lock_run(tx, approval.run_id, approval.task_id, approval.goal_id)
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
    messages.post(
        tx,
        approval.owner_user_id,
        messages.channel_of(tx, approval.goal_id),
        f"approval.{status}",
        f"{body} ({reason})" if reason else body,
        task_id=approval.task_id,
        run_id=approval.run_id,
        sender=Actor(user_id),
    )


def decide(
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
        wake(tx, run)  # it makes the call itself
    if goal:
        dispatch.advance(tx, goal.id)


def _asker(tx: Tx, approval: Row) -> Row | None:
    """The run whose call waits on this approval."""
    run = tx.find(t.runs, approval.run_id, lock=True) if approval.step_id else None
    return run if run and run.status == RunStatus.WAITING and run.waiting_on == approval.step_id else None


def _reply(tx: Tx, approval: Row, text: str, *, is_error: bool = False) -> None:
    if run := _asker(tx, approval):
        answer_call(tx, run, text, is_error=is_error)


def _await_plan(tx: Tx, approval: Row) -> None:
    if run := _asker(tx, approval):
        if messages.unread(tx, messages.address(run)):
            answer_call(tx, run, "The plan is approved, and its tasks have started.")
        else:
            park(tx, run, Wait.TASKS, "It waits for its plan's tasks.", on=approval.step_id)


def supplied_secret(tx: Tx, approval: Row) -> Row | None:
    return secrets.in_scope(tx, approval.owner_user_id, approval.agent_id, approval.task_id).get(
        approval.payload["name"]
    )


def _fulfil(tx: Tx, approval: Row) -> None:
    name = approval.payload["name"]
    if (secret := supplied_secret(tx, approval)) is None:
        raise Invalid(
            f"Approval {approval.id} asks for {name}, which isn't set for its task. "
            f"Supply the value as you approve, or with `remit secrets set {name}`.",
            code="value_required",
        )
    request = t.resource_requests.update().where(_Q.approval_id == approval.id)
    tx.execute(request.values(status="fulfilled", fulfilled_at=tx.now, secret_id=secret.id))
    _reply(tx, approval, f"{name} is now an environment variable of your commands. Its value is never shown to you.")
