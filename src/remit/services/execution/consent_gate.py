"""Asking for consent to run a command without a sandbox, and using it. Only a person's own decision gives it."""

from typing import Any

from remit.domain.consent import RULE, Request
from remit.domain.errors import Forbidden
from remit.domain.states import ApprovalKind
from remit.services.core import approval_requests, consents
from remit.services.core.actors import Lease
from remit.services.core.leases import leased
from remit.services.core.steps import Step
from remit.services.execution import decisions
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def gate(tx: Tx, lease: Lease, call: Step, request: Request, *, can_wait: bool = True) -> bool:
    """Whether a run's call may go ahead. If not, the run now waits."""
    run = leased(tx, lease)
    if use(tx, run, call, request):
        return True
    if not can_wait:
        raise Forbidden("With no sandbox, that needs a person's consent, and this program can't wait for it.")
    decisions.wait_for(tx, run, ask(tx, run, call, request))
    return False


def use(tx: Tx, run: Row, call: Step, request: Request) -> bool:
    """Whether a consent covers the command. If so, the folder's present state needs no other."""
    if given := consents.given_once(tx, run, call["id"], request):
        tx.update(t.approvals, given.id, used_at=given.used_at or tx.now)
        return True
    if given := consents.lasting(tx, run, request.command if request.model_written else None):
        decision = {"status": "approved", "standing": True, "rule": RULE, "decided_by": given.decided_by}
        about = {"goal_id": run.goal_id, "task_id": run.task_id, "run_id": run.id, "step_id": call["id"]}
        tx.insert(
            t.approvals,
            owner_user_id=run.user_id,
            kind=ApprovalKind.TOOL.value,
            title=_title(call, request),
            payload=_payload(run, call, request),
            needs_person=True,
            reason=f"Approval {given.id} covers it.",
            decided_at=tx.now,
            used_at=tx.now,
            **decision | about,
        )
    return given is not None


def ask(tx: Tx, run: Row, call: Step, request: Request) -> Row:
    about = {"goal": tx.find(t.goals, run.goal_id), "run": run, "step_id": call["id"]}
    payload = _payload(run, call, request)
    return approval_requests.ask(tx, ApprovalKind.TOOL, _title(call, request), payload, needs_person=True, **about)


def _title(call: Step, request: Request) -> str:
    where = " on files that agents changed" * bool(request.change)
    return f"Run {'the program' if call['tool_name'] == 'start' else 'the check'} without a sandbox{where}"


def _payload(run: Row, call: Step, request: Request) -> dict[str, Any]:
    return {
        "tool": call["tool_name"],
        "arguments": call["tool_input"],
        "workdir": run.workdir,
        # `run_check` has no arguments, so the person wouldn't otherwise see what it runs.
        "warning": request.warning + ("" if call["tool_input"] else f" The command is: {request.command}"),
        "consent": consents.terms(run, request),
        **request.change.shown(),
    }
