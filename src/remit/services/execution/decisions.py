"""Waiting for an approval, and what follows from a decision on it. Both commit together."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from remit.domain import allow_rules, consent
from remit.domain.errors import Conflict, Invalid
from remit.domain.states import ApprovalKind, RunStatus, Wait
from remit.services.core import approval_requests, consents, messages, workspaces
from remit.services.core.actors import Actor, Lease
from remit.services.core.leases import leased, lock_run
from remit.services.core.steps import Step
from remit.services.planning import proposals
from remit.services.queue.transitions import close_proposals, mark
from remit.services.queue.waiting import answer_call, park, wake
from remit.services.team import secrets
from remit.services.workflow import verification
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


def gate(tx: Tx, lease: Lease, call: Step, warning: str | None = None, shown: Mapping[str, Any] | None = None) -> bool:
    """Whether a call that needs approval may run now. If so its approval is used up; if not, the run now waits.

    With a `warning`, only a person's own decision will do. `shown` is more for the question's payload.
    """
    run = leased(tx, lease)
    asked = (_A.run_id == run.id, _A.step_id == call["id"], _A.status == "approved")
    approval = tx.first(
        sa.select(t.approvals).where(*asked, *([~_A.standing] if warning else [])).order_by(_A.id.desc())
    )
    if approval is None or _is_outdated(approval, shown or {}):
        goal = tx.get(t.goals, run.goal_id) if run.goal_id else None
        payload = {
            "tool": call["tool_name"],
            "arguments": call["tool_input"],
            "workdir": run.workdir,
            "warning": warning,
            **(shown or {}),
        }
        rule = _covering((goal or run).allow_json, payload)
        title = f"{run.config['agent'] or 'The run'} wants to call {call['tool_name']}"
        if approval:
            title += f" on {'files that have' if warning else 'a file that has'} changed since approval {approval.id}"
        about = {"step_id": call["id"], "needs_person": bool(warning), "rule": rule}
        approval = approval_requests.ask(tx, ApprovalKind.TOOL, title, payload, goal=goal, run=run, **about)
        if warning or not (rule or run.auto_approve):
            wait_for(tx, run, approval)
            return False
        _record(tx, approval, run.user_id, approved=True, standing=True)
    tx.update(t.approvals, approval.id, used_at=approval.used_at or tx.now)
    tx.update(t.runs, run.id, started_step_id=call["id"])
    return True


def _is_outdated(approval: Row, shown: Mapping[str, Any]) -> bool:
    """Whether the call would now change, or might run, other lines than those that the person saw."""
    if approval.needs_person and "files" not in shown:  # no change in the folder is left that lacks consent
        return False
    then, now = approval.payload.get("change_sha256"), shown.get("change_sha256")
    return bool(then and now and then != now)


def rules_apply(payload: Mapping[str, Any]) -> bool:
    """Rules are for tools' calls, and never for one that needs a person's own decision."""
    return "tool" in payload and not (payload["warning"] or payload.get("starts_run"))


def _covering(rules: list[str] | None, payload: Mapping[str, Any]) -> str | None:
    return allow_rules.covering(rules, payload["tool"], payload["arguments"]) if rules_apply(payload) else None


def approve_always(tx: Tx, approval: Row, rule: str) -> None:
    """Make the owner's rule for the goal or lone run of a locked approval, and approve each waiting call it covers."""
    if not _covering([rule], approval.payload):
        raise Invalid(f"The rule {rule} doesn't cover the call of approval {approval.id}. Write one that does.")
    owner = approval.owner_user_id
    table, key = (t.goals, approval.goal_id) if approval.goal_id else (t.runs, approval.run_id)
    tx.update(table, key, allow_json=list(dict.fromkeys([*(tx.get(table, key).allow_json or ()), rule])))
    text = f"Calls that match {rule} are allowed from now on."
    where = {"task_id": approval.task_id, "run_id": approval.run_id, "sender": Actor(owner)}
    messages.post(tx, owner, messages.channel_of(tx, approval.goal_id), "approval.rule", text, **where)
    same_work = _A.goal_id == key if approval.goal_id else _A.run_id == key
    waiting = sa.select(t.approvals).where(same_work, _A.status == "pending", _A.kind == ApprovalKind.TOOL.value)
    for each in tx.all(waiting.order_by(_A.id)):
        if _covering([rule], each.payload):
            ruled = tx.update(t.approvals, lock_pending(tx, each).id, rule=rule)
            decide(tx, ruled, owner, approved=True, standing=each.id != approval.id)


def give_consent(tx: Tx, approval: Row, user_id: str, *, lasts: bool) -> None:
    """Approve a locked request to run a command without a sandbox, and the waiting ones that this answers too."""
    rule = consent.RULE if lasts else None
    decide(tx, tx.update(t.approvals, approval.id, rule=rule), user_id, approved=True)
    for each in consents.also_answered(tx, approval, lasts=lasts):
        covered = tx.update(t.approvals, lock_pending(tx, each).id, rule=rule)
        decide(tx, covered, user_id, approved=True, standing=True, reason=f"Approval {approval.id} covers it.")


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
    how = "" if not standing else f" by the rule {approval.rule}" if approval.rule else " in advance"
    body = f"Approval {approval.id} is {status}{how}: {approval.title}"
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
        if approved:
            workspaces.accept_files(tx, goal.id, approval.payload.get("entries", {}))
        verification.decide(tx, goal, task, "person", approved, said, user_id=user_id)
    elif not approved:
        close_proposals(tx, [approval.id], "rejected", reason)
        _reply(tx, approval, f"The owner rejected this{f': {reason}' if reason else '.'}", is_error=True)
    elif goal and approval.kind == ApprovalKind.PLAN:
        proposals.accept_plan(tx, goal, approval, standing=standing)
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
        mark(tx, goal.id)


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
