"""Evals and their comparisons, as a person reads them at a terminal."""

from collections.abc import Sequence

from remit.domain.money import dollars, total
from remit.evals.views import CaseChange, Eval, EvalComparison, EvalSummary, Trial
from remit.interfaces.cli.commands.stats import spread
from remit.interfaces.cli.render.terminal import brief, fields, out, status, table, text
from remit.services.core.views import Page

FAILURES_SHOWN = 10
_CHANGES_SHOWN = 20
_SHOWN_K = ("1", "2", "3", "4", "5", "8", "10", "20", "50", "100")
_VERDICTS = {"better": "green", "worse": "red", "unclear": "yellow"}
HEADINGS = ("id", "name", "status", "runs", "pass rate", "cost", "model")


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def _cost(micros: int | None, estimated: int = 0) -> str | None:
    return None if micros is None else total(micros, estimated)


def row(each: EvalSummary) -> tuple[object, ...]:
    figures = (f"{each.runs:,}", percent(each.pass_rate), _cost(each.cost_micros, each.estimated_micros))
    return each.id, brief(each.name, 20), status(each.status), *figures, (each.model or "").rpartition("/")[2]


def _reliability(found: EvalSummary) -> list[str]:
    last = str(len(found.pass_hat_k))
    chances = [f"k={k} {percent(chance)}" for k, chance in found.pass_hat_k.items() if k in (*_SHOWN_K, last)]
    return chances if len(chances) > 1 else []


def summary(found: Eval, failed: Page[Trial]) -> None:
    rates = {"precision": found.tool_precision, "recall": found.tool_recall}
    tools = [f"{name} {percent(rate)}" for name, rate in rates.items() if rate is not None]
    per_pass = f", {dollars(found.cost_per_pass_micros)} a pass" if found.cost_per_pass_micros else ""
    out.print(
        fields(
            eval=f"{found.id} ({found.name})",
            status=status(found.status) if found.status != "finished" else None,
            agent=found.agent,
            model=found.model,
            runs=f"{found.runs:,}, of {found.cases:,} cases"
            + f"; {found.scored:,} scored" * (found.scored < found.runs),
            pass_rate=None if found.pass_rate is None else f"{percent(found.pass_rate)} ({found.passed:,} passed)",
            **{"pass^k": _reliability(found)},
            tool_selection=[*filter(None, [percent(found.tool_selection_accuracy)]), *tools],
            arguments=percent(found.argument_accuracy),
            step_efficiency=percent(found.step_efficiency),
            cost=None if found.cost_micros is None else total(found.cost_micros, found.estimated_micros) + per_pass,
            latency=found.latency_ms and f"{spread(found.latency_ms)} ms (p50/95/99)",
        )
    )
    for trial in failed.items:
        _case(trial.case + f" [{trial.trial}]" * (found.runs > found.cases), trial.reason, trial.run_id)
    if failed.next:
        out.print(f"\nMore failed. See them all with:  remit evals trials {found.id} --failed")


def _case(title: str, reason: str | None, run_id: str) -> None:
    out.print(
        text(f"\n{title}", "red"), text("  ") + brief(reason, 300), text(f"  remit runs show {run_id}", "dim"), sep="\n"
    )


def trial_row(trial: Trial) -> tuple[object, ...]:
    verdict = {True: text("passed", "green"), False: status("failed"), None: text("no verdict", "dim")}[trial.passed]
    return trial.run_id, verdict, brief(f"{trial.case} [{trial.trial}] {trial.reason or ''}", 300)


def _regressed(changes: Sequence[CaseChange]) -> None:
    if changes:
        out.print(text(f"\nRegressed: {len(changes):,}", "bold"))
    for change in changes[:_CHANGES_SHOWN]:
        _case(f"{change.case}: {change.before:.0%} → {change.after:.0%}", change.reason, change.run_id)
    if len(changes) > _CHANGES_SHOWN:
        out.print(f"\nand {len(changes) - _CHANGES_SHOWN:,} more, which --json lists.")


def comparison(found: EvalComparison) -> None:
    pair = (found.before, found.after)
    rates = ("pass_rate", "tool_selection_accuracy", "argument_accuracy", "step_efficiency")
    rows: dict[str, list[str | None]] = {
        "name": [each.name for each in pair],
        "agent": [each.agent for each in pair],
        "model": [each.model for each in pair],
        **{name.replace("_", " "): [percent(getattr(each, name)) for each in pair] for name in rates},
        "cost per pass": [_cost(each.cost_per_pass_micros) for each in pair],
    }
    headings = ("", f"before ({found.before.id})", f"after ({found.after.id})")
    grid = table(headings, ((name, *values) for name, values in rows.items() if any(values)))
    for column in grid.columns[1:]:  # models' names may differ only at the end
        column.no_wrap, column.overflow = False, "fold"
    out.print(grid)
    low, high = (f"{100 * end:+.1f}" for end in found.interval)
    out.print(
        text(f"\n{found.verdict.capitalize()}", _VERDICTS[found.verdict])
        + text(
            f": {100 * found.difference:+.1f} points over {found.paired_cases:,} cases (95% interval {low} to {high})."
        )
    )
    if found.unpaired_cases:
        out.print(f"Left out: {found.unpaired_cases:,} that only one of them scored.")
    _regressed(found.regressed)
    if found.improved:
        out.print(text(f"\nImproved: {len(found.improved):,}", "bold"))
        out.print(brief(", ".join(change.case for change in found.improved), 600))
