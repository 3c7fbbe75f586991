"""The reputation ledger: scores, the evidence behind them, and quarantine."""

import heapq
from collections.abc import Iterator
from datetime import datetime

import sqlalchemy as sa

from remit.domain import reputation as rules
from remit.services.core import messages, views
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_E = t.reputation_evidence.c
_OF_CONFIG = sa.select(t.reputation_evidence).where(
    _E.owner_user_id == sa.bindparam("owner"), _E.config_hash == sa.bindparam("hash")
)
_DOMAIN = sa.bindparam("domain", type_=_E.task_domain.type)
# A range, since with `=` PostgreSQL may walk back along the primary key, through every other agent's rows.
_IN_DOMAIN = _OF_CONFIG.where(_E.task_domain.between(_DOMAIN, _DOMAIN))
_NEWEST = _IN_DOMAIN.order_by(_E.task_domain.desc(), _E.id.desc()).limit(sa.bindparam("rows"))
_AMOUNTS = _IN_DOMAIN.with_only_columns(_E.score_delta * _E.weight, _E.created_at)
_NEXT_DOMAIN = (
    _OF_CONFIG.with_only_columns(_E.task_domain).where(_E.task_domain > _DOMAIN).order_by(_E.task_domain).limit(1)
)
_SHOWN = 200
# Running sums under a half-life other than the one they were stored with. Rows never change, so none goes stale.
_resummed: dict[tuple[Row, float], float] = {}


def _worth(tx: Tx, amount: float, earned_at: datetime) -> float:
    return amount * rules.fade((tx.now - earned_at).total_seconds(), tx.settings.reputation_half_life_days)


def _sum(tx: Tx, owner_id: str, config_hash: str, domain: str) -> float:
    subject = {"owner": owner_id, "hash": config_hash, "domain": domain}
    if (latest := tx.first(_NEWEST, {**subject, "rows": 1})) is None:
        return 0.0
    if latest.half_life_days == (half_life := tx.settings.reputation_half_life_days):
        return _worth(tx, latest.running_sum, latest.created_at)
    if (latest, half_life) not in _resummed:
        _resummed[latest, half_life] = sum(
            amount * rules.fade((latest.created_at - earned_at).total_seconds(), half_life)
            for amount, earned_at in tx.all(_AMOUNTS.where(_E.id <= latest.id), subject)
        )
    return _worth(tx, _resummed[latest, half_life], latest.created_at)


def _domains(tx: Tx, owner_id: str, config_hash: str) -> Iterator[str]:
    """One index seek for each, where DISTINCT would read every row."""
    domain = ""
    while domain := tx.scalar(_NEXT_DOMAIN, {"owner": owner_id, "hash": config_hash, "domain": domain}):
        yield domain


def score(tx: Tx, owner_id: str, config_hash: str, domain: str | None = None) -> float:
    return rules.score(_sum(tx, owner_id, config_hash, domain or rules.DEFAULT_DOMAIN))


def scores(tx: Tx, owner_id: str, config_hash: str) -> dict[str, float]:
    """The score in each domain that has evidence."""
    return {domain: score(tx, owner_id, config_hash, domain) for domain in sorted(_domains(tx, owner_id, config_hash))}


def evidence(tx: Tx, agent: Row) -> list[views.Evidence]:
    """The latest rows, newest first."""
    subject = {"owner": agent.owner_user_id, "hash": agent.config_hash, "rows": _SHOWN}
    domains = _domains(tx, agent.owner_user_id, agent.config_hash)
    rows = (row for domain in domains for row in tx.all(_NEWEST, {**subject, "domain": domain}))
    return [
        views.Evidence.of(
            row,
            worth_now=round(_worth(tx, row.score_delta * row.weight, row.created_at), 4),
            score_after=None if row.running_sum is None else rules.score(row.running_sum),
        )
        for row in heapq.nlargest(_SHOWN, rows, key=lambda row: row.id)
    ]


def _append(tx: Tx, owner_id: str, config_hash: str, domain: str, before: float, delta: float, ref: str) -> None:
    tx.insert(
        t.reputation_evidence,
        owner_user_id=owner_id,
        config_hash=config_hash,
        task_domain=domain,
        score_delta=delta,
        evidence_ref=ref,
        running_sum=before + delta,
        half_life_days=tx.settings.reputation_half_life_days,
    )


def inherit(tx: Tx, owner_id: str, config_hash: str, source: Row) -> None:
    """Start a spawned or edited config no higher than `source`, so that a change can't launder a record."""
    tx.lock(t.users, [owner_id])
    own = scores(tx, owner_id, config_hash)
    for domain, inherited in scores(tx, owner_id, source.config_hash).items():
        if inherited < rules.NEUTRAL and domain not in own:
            ref = f"inherited from agent:{source.id} config:{source.config_hash[:12]}"
            _append(tx, owner_id, config_hash, domain, 0, inherited - rules.NEUTRAL, ref)


def record(tx: Tx, goal: Row, task: Row) -> None:
    """Give each agent that worked on an ended task one row, for the last verdict on its work."""
    runs, verdicts = t.runs.c, t.verdicts.c
    judged = tx.all(
        sa.select(runs.agent_id, runs.config_hash, verdicts.passed, verdicts.kind, verdicts.id)
        .join_from(t.verdicts, t.runs, sa.and_(runs.task_id == verdicts.task_id, runs.attempt == verdicts.attempt))
        .where(verdicts.task_id == task.id, verdicts.passed.is_not(None), runs.role == "work")
        .order_by(verdicts.id)
    )
    owner_id, domain = goal.owner_user_id, task.billing_code or rules.DEFAULT_DOMAIN
    for last in {row.agent_id: row for row in judged}.values():
        if not last.passed and task.failed_before and last.kind == "command":
            continue  # the check judged its siblings' work too
        if last.passed and last.agent_id == task.created_by_agent_id:
            continue  # it set itself the task and chose the verifier, so it could earn trust at will
        tx.lock(t.users, [owner_id])  # each row builds on the one before
        before = _sum(tx, owner_id, last.config_hash, domain)
        delta = rules.delta(rules.NEUTRAL + before, last.passed)
        ref = f"task:{task.id} {'passed' if last.passed else 'rejected'} by {last.kind} verdict:{last.id}"
        _append(tx, owner_id, last.config_hash, domain, before, delta, ref)
        if not last.passed and (now := rules.score(before + delta)) < rules.QUARANTINE_BELOW:
            _quarantine(tx, goal, last.agent_id, f"Its score in {domain} fell to {now:.2f} after task {task.id}.")


def _quarantine(tx: Tx, goal: Row, agent_id: int, reason: str) -> None:
    if tx.get(t.agents, agent_id, lock=True).quarantined_at is None:
        agent = tx.update(t.agents, agent_id, quarantined_at=tx.now, quarantine_reason=reason)
        text = f"Agent {agent.name} is quarantined. {reason}"
        messages.event(tx, goal, "agent.quarantined", text)
        messages.notify(tx, goal.owner_user_id, "agent.quarantined", text, goal_id=goal.id, agent=agent.name)
