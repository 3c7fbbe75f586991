"""Reading evals, and comparing two."""

from statistics import fmean
from typing import Any

import sqlalchemy as sa

from remit.domain.errors import Invalid, NotFound
from remit.domain.ids import as_serial
from remit.domain.states import RunStatus, Wait
from remit.evals import scoring
from remit.evals.scoring import Scored
from remit.evals.views import CaseChange, Eval, EvalComparison, EvalSummary, Trial
from remit.services.core import paging
from remit.services.core.actors import Actor
from remit.services.core.views import Page
from remit.services.money import limits
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_A, _E, _T, _R = t.approvals.c, t.evals.c, t.eval_trials.c, t.runs.c
_TRIALS = sa.select(_T.id, _T.case_name, _T.trial, _T.run_id, _T.passed, _T.score)
_TRIALS = _TRIALS.add_columns(_R.cost_micros, _R.estimated_micros).join_from(t.eval_trials, t.runs)


def find(tx: Tx, actor: Actor, ref: int | str, *, lock: bool = False) -> Row:
    """Only its owner sees an eval."""
    actor.require_person("use evals")
    found = tx.find(t.evals, as_serial(ref), lock=lock)
    if found is None or found.owner_user_id != actor.user_id:
        raise NotFound("eval", ref)
    return found


# A trial whose run has ended, and whose `verify` a person is asked about.
AWAITS_CONSENT = sa.exists().where(_A.run_id == _T.run_id, _A.step_id.is_(None), _A.status == "pending")
NO_CONSENT = "With no sandbox, its verify command needs a person's consent to run what the agent wrote."


def limit_key(eval_id: int) -> str:
    return f"eval:{eval_id}"


def scores(tx: Tx, eval_id: int) -> list[Scored]:
    return [Scored(*row) for row in tx.all(sa.select(_T.case_name, _T.passed, _T.score).where(_T.eval_id == eval_id))]


def _waits_for(tx: Tx, row: Row) -> Row | None:
    """Why nothing of an unfinished eval can move, if that is so."""
    why = (
        sa.func.coalesce(_R.waiting_for, Wait.APPROVAL.value).label("waiting_for"),
        sa.func.coalesce(_R.reason, NO_CONSENT).label("reason"),
    )
    unscored = sa.select(*why).select_from(t.runs).join(t.eval_trials).where(_T.eval_id == row.id, _T.score.is_(None))
    waiting = (_R.status == RunStatus.WAITING.value) | AWAITS_CONSENT
    if row.finished_at or tx.first(unscored.where(~waiting).limit(1)):
        return None
    return tx.first(unscored.where(waiting).order_by(_T.id).limit(1))


def _metrics(tx: Tx, row: Row) -> dict[str, Any]:
    """The cost is read from the runs, since a write-off or late usage can change it after they are scored."""
    metrics = row.metrics or scoring.summarise(scores(tx, row.id)).model_dump()
    sums = sa.select(sa.func.sum(_R.cost_micros), sa.func.sum(_R.estimated_micros)).join_from(t.runs, t.eval_trials)
    scored = sums.where(_T.eval_id == row.id, _T.score.is_not(None))
    cost, estimated = (int(each or 0) for each in tx.execute(scored).one())
    if metrics["cost_micros"] is not None:
        per_pass = round(cost / metrics["passed"]) if metrics["passed"] else None
        metrics = metrics | {"cost_micros": cost, "cost_per_pass_micros": per_pass}
    return metrics | {"estimated_micros": estimated}


def _view(tx: Tx, row: Row) -> Eval:
    wait = _waits_for(tx, row)
    return Eval.of(
        row,
        **_metrics(tx, row),
        status="finished" if row.finished_at else "waiting" if wait else "running",
        waiting_for=wait and wait.waiting_for,
        reason=wait and wait.reason,
        limit=limits.view(tx, limit_key(row.id)),
    )


def get(tx: Tx, actor: Actor, ref: int | str) -> Eval:
    """Until it has finished, the metrics cover the trials that are scored."""
    return _view(tx, find(tx, actor, ref))


def page(tx: Tx, actor: Actor, cursor: str | None = None, limit: int = paging.DEFAULT_LIMIT) -> Page[EvalSummary]:
    actor.require_person("use evals")
    rows, after = paging.fetch(tx, sa.select(t.evals).where(_E.owner_user_id == actor.user_id), _E.id, cursor, limit)
    return Page(items=[EvalSummary.of(dict(_view(tx, row))) for row in rows], next=after)


def _trial(row: Row) -> Trial:
    score = row.score or {}
    cost = None if score.get("cost_micros") is None else row.cost_micros
    return Trial.of(row, case=row.case_name, **score | {"cost_micros": cost})


def trials(
    tx: Tx,
    actor: Actor,
    ref: int | str,
    passed: bool | None = None,
    cursor: str | None = None,
    limit: int = paging.DEFAULT_LIMIT,
) -> Page[Trial]:
    """In the order of the suite."""
    query = _TRIALS.where(*paging.matching(t.eval_trials, eval_id=find(tx, actor, ref).id, passed=passed))
    rows, after = paging.fetch(tx, query, _T.id, cursor, limit, oldest_first=True)
    return Page(items=[_trial(row) for row in rows], next=after)


def all_trials(tx: Tx, actor: Actor, ref: int | str) -> list[Trial]:
    return [_trial(row) for row in tx.all(_TRIALS.where(_T.eval_id == find(tx, actor, ref).id).order_by(_T.id))]


def compare(tx: Tx, actor: Actor, before_id: int | str, after_id: int | str) -> EvalComparison:
    """Case by case, since the same case is as hard for both: pairing takes that out of the noise."""
    tx.snapshot()
    before, after = get(tx, actor, before_id), get(tx, actor, after_id)
    old, new = ({case: c / n for case, (c, n) in scoring.tally(scores(tx, e.id)).items()} for e in (before, after))
    differences = {case: new[case] - old[case] for case in sorted(old.keys() & new.keys())}
    if not differences:
        raise Invalid(f"Evals {before.id} and {after.id} have no scored case in common. Run both on the same suite.")

    def changes(worse: Eval, sign: int) -> list[CaseChange]:
        failed = _TRIALS.where(_T.eval_id == worse.id, ~_T.passed).order_by(_T.id.desc())
        first = {row.case_name: row for row in tx.all(failed)}
        moved = sorted(
            (case for case in differences if sign * differences[case] > 0), key=lambda c: -abs(differences[c])
        )
        return [
            CaseChange.of(first[case], case=case, before=old[case], after=new[case], reason=first[case].score["reason"])
            for case in moved
        ]

    low, high = scoring.paired_interval(list(differences.values()))
    return EvalComparison(
        before=EvalSummary.of(dict(before)),
        after=EvalSummary.of(dict(after)),
        paired_cases=len(differences),
        unpaired_cases=len(old.keys() ^ new.keys()),
        difference=fmean(differences.values()),
        interval=[low, high],
        verdict="better" if low > 0 else "worse" if high < 0 else "unclear",
        regressed=changes(after, -1),
        improved=changes(before, 1),
    )
