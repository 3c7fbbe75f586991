"""Operations on the inbox of approvals."""

from collections.abc import Collection

import sqlalchemy as sa

from remit.domain import allow_rules, consent
from remit.domain.errors import Invalid
from remit.domain.states import ApprovalKind
from remit.services.core import access, paging, vault, views
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope
from remit.services.execution import decisions
from remit.services.team import secrets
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
    return views.Approval.of(row, decided_by=row.email, offered_rule=_offered_rule(row))


def _offered_rule(approval: Row) -> str | None:
    call = approval.payload
    if approval.status == "pending" and "consent" in call:
        return consent.RULE
    if approval.status == "pending" and decisions.rules_apply(call):
        return allow_rules.offered_for(call["tool"], call["arguments"])
    return None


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


def next_waiting(tx: Tx, actor: Actor, scope: Scope, skipping: Collection[int]) -> views.Approval | None:
    """The oldest question of the scope's goals, or else of its runs."""
    asked_by = _A.goal_id.in_(scope.goal_ids) if scope.goal_ids else _A.run_id.in_(scope.run_ids)
    mine = (_A.owner_user_id == actor.user_id, _A.status == "pending", asked_by, _A.id.not_in(skipping))
    row = tx.first(_SELECT.where(*mine).order_by(_A.id).limit(1))
    return _view(row) if row else None


def approve(
    tx: Tx,
    actor: Actor,
    ref: int | str,
    value: str | None = None,
    scope: str | None = None,
    *,
    always: bool = False,
    allow: str | None = None,
) -> views.Approval:
    """A request for a secret takes its `value`, kept for the task unless `scope` says otherwise.

    `always` also makes the offered rule, and `allow` another. Only the owner can: a rule would outlast a share.
    """
    makes_rule = always or allow is not None
    approval = decisions.lock_pending(tx, access.approval(tx, actor, ref, "own" if makes_rule else "approve"))
    if approval.kind == ApprovalKind.RESOURCE:
        access.approval(tx, actor, ref, "own")  # the secrets are the owner's to give
        if value is not None:
            secrets.store(tx, actor, approval.payload["name"], value, scope or f"task:{approval.task_id}")
    elif value is not None:
        raise Invalid(f"Approval {approval.id} doesn't ask for a secret. Approve it without a value.")
    if "consent" in approval.payload and allow is None:
        decisions.give_consent(tx, approval, actor.user_id, lasts=always)
    elif makes_rule:
        decisions.approve_always(tx, approval, _rule_for(approval, allow))
    else:
        decisions.decide(tx, approval, actor.user_id, approved=True)
    return view(tx, approval.id)


def _rule_for(approval: Row, written: str | None) -> str:
    if not decisions.rules_apply(approval.payload):
        remedy = "Approve it once, or with --always." if "consent" in approval.payload else "Approve it once."
        why = "needs your own decision" if approval.needs_person else "is not for a tool's call"
        raise Invalid(f"Approval {approval.id} {why}, so no rule can cover it. {remedy}")
    if rule := _offered_rule(approval) if written is None else allow_rules.checked(written):
        return rule
    raise Invalid(
        f"No pattern stands for exactly the command of approval {approval.id}, which chains, pipes, redirects or "
        "expands something. Approve it once, or write the rule with --allow."
    )


def reject(tx: Tx, actor: Actor, ref: int | str, reason: str | None = None) -> views.Approval:
    """The agent that asked is told the reason."""
    approval = decisions.lock_pending(tx, access.approval(tx, actor, ref, "approve"))
    decisions.decide(
        tx,
        approval,
        actor.user_id,
        approved=False,
        reason=reason and vault.masker(tx, approval.owner_user_id).text(reason),
    )
    return view(tx, approval.id)
