"""Making evals: queuing a suite's trials, scoring those that have ended, and importing recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from remit.domain.attachments import listed_in
from remit.domain.consent import Request
from remit.domain.errors import Conflict, Invalid
from remit.domain.grants import Grant
from remit.domain.ids import new_id
from remit.domain.masking import Masker
from remit.domain.money import Caps
from remit.domain.parsing import refuse
from remit.domain.python_tools import NO_PYTHON_TOOLS, PythonTools
from remit.domain.specs import Budgeted, RunSpec
from remit.domain.states import LIVE_RUN, RECORDED, Role, RunStatus, StepType, Wait
from remit.evals import recordings, results, scoring
from remit.evals.cases import Case, EvalSpec, Expected, ExpectedCall, misspelt_tools, names_of
from remit.evals.recordings import ImportSpec, Recording
from remit.evals.scoring import Score
from remit.evals.views import Eval
from remit.services.core import access, vault
from remit.services.core.actors import Actor
from remit.services.core.steps import Step, read_steps
from remit.services.execution import consent_gate, program_runs
from remit.services.money import limits
from remit.services.operations import runs, write_offs
from remit.services.queue import provider_health
from remit.services.queue.runs import live_runs
from remit.services.queue.transitions import withdraw_approvals
from remit.services.queue.waiting import unpause, wake_all
from remit.services.workflow import run_end
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_T, _R, _A = t.eval_trials.c, t.runs.c, t.approvals.c
_BATCH = 500
_SHORT_ANSWER = 200


@dataclass(frozen=True, slots=True)
class Ended:
    """A trial whose run has ended, scored but for its `verify` command."""

    id: int
    score: Score
    verify: str | None
    workdir: str
    answer: str
    has_verdict: bool = True


def start(
    tx: Tx, actor: Actor, spec: EvalSpec, run_ids: Sequence[str], python_tools: PythonTools = NO_PYTHON_TOOLS
) -> Eval:
    """Queue a run for each of `run_ids`: every trial of the first case, then of the next."""
    actor.require_person("run an eval")
    row = tx.insert(t.evals, owner_user_id=actor.user_id, name=spec.name, agent=spec.agent)
    key, masker = results.limit_key(row.id), vault.masker(tx, actor.user_id)
    limits.create(tx, actor.user_id, key, Caps.or_default(spec.budget, spec.budget_tokens))
    planned = [
        (name, case, n + 1)
        for name, case in zip(names_of(spec.cases), spec.cases, strict=True)
        for n in range(spec.trials)
    ]
    own = [
        {"id": run_id, "workdir": str(tx.settings.workspaces_dir / run_id), "prompt": masker.text(case.prompt)}
        for run_id, (_, case, _) in zip(run_ids, planned, strict=True)
    ]
    # With no fallback models, since the scores are put down to one.
    shared = RunSpec(
        prompt=spec.cases[0].prompt, fallback_models=[], **spec.model_dump(exclude={"cases", "name", "trials"})
    )
    # The first run is checked and frozen like any other. The rest differ from it only in their `own` columns.
    columns = {"id": run_ids[0], "workdir": own[0]["workdir"], "limit_keys": [key], "workspace": None, "is_trial": True}
    first = runs.start(tx, actor, shared, python_tools, **columns)
    if slips := list(misspelt_tools(spec.cases, first.config["tools"])):
        raise refuse(slips, spec.name)
    frozen = {str(name): value for name, value in first._asdict().items() if value is not None}
    tx.insert_many(t.runs, [frozen | each for each in own[1:]])
    rows = [
        _trial_row(row.id, run_id, name, number, case, masker)
        for run_id, (name, case, number) in zip(run_ids, planned, strict=True)
    ]
    tx.insert_many(t.eval_trials, rows)
    tx.update(t.evals, row.id, model=first.model or None)
    return results.get(tx, actor, row.id)


def _trial_row(eval_id: int, run_id: str, name: str, number: int, case: Expected, masker: Masker) -> dict[str, Any]:
    expected = masker.value(case.model_dump(include={*Expected.model_fields, "verify"}, exclude_none=True))
    return {"eval_id": eval_id, "run_id": run_id, "case_name": masker.text(name), "trial": number, "expected": expected}


def unscored_runs(tx: Tx, eval_id: int) -> list[str]:
    return tx.column(sa.select(_T.run_id).where(_T.eval_id == eval_id, _T.score.is_(None)))


def is_open(tx: Tx, eval_id: int) -> bool:
    return tx.exists(t.evals.c.id == eval_id, t.evals.c.finished_at.is_(None))


def ended(tx: Tx, eval_id: int) -> list[Ended]:
    """The next batch to score."""
    query = (
        sa.select(_T.id, _T.expected, _T.run_id, _R.status, _R.error, _R.reason, _R.final_answer, _R.workdir)
        .join(t.runs)
        .where(_T.eval_id == eval_id, _T.score.is_(None), _R.status.not_in(LIVE_RUN), ~results.AWAITS_CONSENT)
    )
    return [_scored(tx, row) for row in tx.all(query.order_by(_T.id).limit(_BATCH))]


def _scored(tx: Tx, row: Row) -> Ended:
    given = dict(row.expected)
    verify, expected = given.pop("verify", None), Expected.model_validate(given)
    score = scoring.score(expected, read_steps(tx, row.run_id))
    if row.status != RunStatus.SUCCEEDED:
        score["reason"] = f"The run {'failed' if row.error else 'was cancelled'}: {row.error or row.reason}"
    elif expected.expect_answer is not None or not verify:
        score["reason"] = scoring.miss(expected, row.final_answer, score)
    return Ended(row.id, score, None if score["reason"] else verify, row.workdir, row.final_answer or "")


def ask_consent(tx: Tx, trial_id: int, request: Request) -> bool | None:
    """Whether a person lets the trial's `verify` run without a sandbox. None until they have decided."""
    run = tx.get(t.runs, tx.get(t.eval_trials, trial_id).run_id, lock=True)
    given = {"command": request.command} | ({} if request.answer is None else {"answer": request.answer})
    call = {"id": None, "tool_name": "verify", "tool_input": given}
    asked = tx.column(sa.select(_A.status).where(_A.run_id == run.id, _A.step_id.is_(None)))
    if "rejected" in asked:
        return False
    if consent_gate.use(tx, run, call, request):
        return True
    if "pending" not in asked:
        consent_gate.ask(tx, run, call, request)
    return None


def refused(trial: Ended) -> Ended:
    """It counts as neither a pass nor a failure."""
    trial.score["reason"] = "verify was not run, since a person refused to run it without a sandbox."
    return replace(trial, has_verdict=False)


def record(tx: Tx, actor: Actor, eval_id: int, trials: Sequence[Ended]) -> int:
    """Store scores, and finish the eval with its last. Returns how many trials are left. A first score stands."""
    row = results.find(tx, actor, eval_id, lock=True)
    unscored = (_T.eval_id == row.id, _T.score.is_(None))
    fresh = set(tx.column(sa.select(_T.id).where(among(_T.id, "ids"), *unscored), {"ids": [e.id for e in trials]}))
    verdicts = ((e, e.score["reason"] is None if e.has_verdict else None) for e in trials if e.id in fresh)
    scores = [{"_id": e.id, "score": e.score, "passed": passed} for e, passed in verdicts]
    tx.update_many(t.eval_trials, scores)
    if not (left := tx.count(t.eval_trials, *unscored)) and not row.finished_at:
        _finish(tx, row.id)
    return left


def _finish(tx: Tx, eval_id: int) -> None:
    tx.update(t.evals, eval_id, finished_at=tx.now, metrics=scoring.summarise(results.scores(tx, eval_id)).model_dump())


def _of_eval(eval_id: int) -> sa.ColumnElement[bool]:
    return _R.id.in_(sa.select(_T.run_id).where(_T.eval_id == eval_id))


def resume(tx: Tx, actor: Actor, ref: int | str, budget: Budgeted | None = None) -> Eval:
    """A budget is the eval's new total."""
    row = results.find(tx, actor, ref)
    if not row.finished_at:
        unpause(tx, _of_eval(row.id))
        wake_all(tx, _of_eval(row.id), _R.waiting_for.in_((Wait.BUDGET.value, Wait.RESUME.value)))
        limits.set_caps(tx, [results.limit_key(row.id)], budget or Budgeted())
        provider_health.try_now(tx, _of_eval(row.id))
    return results.get(tx, actor, row.id)


def write_off(tx: Tx, actor: Actor, ref: int | str) -> write_offs.Released:
    row = results.find(tx, actor, ref)
    # By its limit, which also covers the trials that a cancel dropped.
    under = sa.cast(_R.limit_keys, sa.Text).contains(f'"{results.limit_key(row.id)}"')
    return write_offs.of_runs(tx, actor, row.owner_user_id, (_R.user_id == row.owner_user_id) & under)


def cancel(tx: Tx, actor: Actor, ref: int | str) -> Eval:
    """Trials without a score are dropped, so that they count as neither passes nor failures. Their runs stay."""
    row = results.find(tx, actor, ref, lock=True)
    if row.finished_at:
        raise Conflict(f"Eval {row.id} has finished, so there is nothing to cancel.", code="wrong_state")
    for run in live_runs(tx, _of_eval(row.id)):
        run_end.cancel(tx, run, "Its eval was cancelled.")
    withdraw_approvals(tx, _A.run_id.in_(sa.select(_T.run_id).where(_T.eval_id == row.id)))
    tx.execute(t.eval_trials.delete().where(_T.eval_id == row.id, _T.score.is_(None)))
    _finish(tx, row.id)
    return results.get(tx, actor, row.id)


def import_recordings(tx: Tx, actor: Actor, spec: ImportSpec) -> Eval:
    """Store each conversation as a run, and score it. They count against no budget."""
    actor.require_person("import recordings")
    masker, models = vault.masker(tx, actor.user_id), {each.model for each in spec.recordings}
    model = next(iter(models)) if len(models) == 1 else None
    row = tx.insert(t.evals, owner_user_id=actor.user_id, name=spec.name, imported=True, model=model)
    common = {
        **dict.fromkeys(("credential", "config_hash", "workdir"), ""),
        **dict.fromkeys(("created_at", "finished_at"), tx.now),
        "user_id": actor.user_id,
        "role": Role.SOLO.value,
        "status": RunStatus.SUCCEEDED.value,
        "harness": RECORDED,
        "is_trial": True,
        "limit_keys": [results.limit_key(row.id)],
        "config": {"agent": None, "tools": [], "grant": Grant().dump()},
    }
    numbers: dict[str, int] = {}
    for offset in range(0, len(spec.recordings), _BATCH):
        new_runs, new_steps, new_trials = [], [], []
        for each in spec.recordings[offset : offset + _BATCH]:
            run_id = new_id()
            number = numbers[each.case] = numbers.get(each.case, 0) + 1
            columns, steps = recordings.as_run(each, masker)
            for index, step in enumerate(steps):
                step.update(run_id=run_id, step_index=index)
            new_steps += [{name: step[name] for name in recordings.STEP_COLUMNS} for step in steps]
            new_runs.append({"id": run_id, "model": each.model or "", **common, **columns})
            judged = _judged(each, columns["final_answer"], steps, masker)
            new_trials.append(_trial_row(row.id, run_id, each.case, number, each, masker) | judged)
        for table, rows in ((t.runs, new_runs), (t.steps, new_steps), (t.eval_trials, new_trials)):
            tx.insert_many(table, rows)
    _finish(tx, row.id)
    return results.get(tx, actor, row.id)


def _judged(recording: Recording, answer: str | None, steps: Sequence[Step], masker: Masker) -> dict[str, Any]:
    score, passed = scoring.score(recording, steps), recording.passed
    if passed is not None:
        score["reason"] = None if passed else "It was recorded as failed."
    elif recording.expect_answer is not None or recording.expect_tools is not None:
        score["reason"] = scoring.miss(recording, answer, score)
        passed = score["reason"] is None
    return {"passed": passed, "score": masker.value(score)}


def case_from(tx: Tx, actor: Actor, run_id: str, *, arguments: bool = False) -> Case:
    """A case that expects what the run did: its tools, its number of model calls and, if it is short, its answer."""
    run = access.run(tx, actor, run_id)
    steps, prompt = read_steps(tx, run.id), run.prompt
    if run.harness == program_runs.EXEC:  # its own prompt is a command line
        prompt = next((step["content"] or "" for step in steps if step["step_type"] == StepType.MESSAGE), "")
    if run.status != RunStatus.SUCCEEDED or run.pruned_at or not prompt.strip():
        state = "was pruned" if run.pruned_at else f"is {run.status}" if prompt.strip() else "has no prompt"
        raise Invalid(f"Run {run.id} {state}, so it is no model for a case. Pick one that succeeded.")
    if listed_in(run.config):
        raise Invalid(f"Run {run.id} was given images or PDFs, which a case's prompt can't hold. Pick another run.")
    did = scoring.score(Expected(), steps)
    calls = [ExpectedCall(name=name) for name in did["tools"]]
    if arguments:
        made = (step for step in steps if step["tool_name"] in did["tools"] and step["tool_input"] is not None)
        calls = [ExpectedCall(name=step["tool_name"], arguments=step["tool_input"]) for step in made]
    answer = (run.final_answer or "").strip()
    return Case(
        prompt=prompt,
        expect_tools=calls[:200],
        expect_answer=answer if 0 < len(answer) <= _SHORT_ANSWER else None,
        optimal_steps=did["model_calls"] or None,
    )
