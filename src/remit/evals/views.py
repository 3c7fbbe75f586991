"""What the operations on evals return."""

from datetime import datetime
from typing import Literal

from remit.insight.views import Percentiles
from remit.services.core.views import Limit, View


class Metrics(View):
    """A metric is null where no case gives what it needs."""

    cases: int
    runs: int
    scored: int
    passed: int
    pass_rate: float | None
    pass_hat_k: dict[str, float]
    tool_selection_accuracy: float | None
    tool_precision: float | None
    tool_recall: float | None
    argument_accuracy: float | None
    step_efficiency: float | None
    cost_micros: int | None
    cost_per_pass_micros: int | None
    latency_ms: Percentiles | None


class EvalSummary(Metrics):
    estimated_micros: int  # the part of the cost that no provider has reported
    id: int
    name: str
    status: Literal["running", "waiting", "finished"]
    imported: bool
    agent: str | None
    model: str | None
    created_at: datetime
    finished_at: datetime | None


class Eval(EvalSummary):
    """`waiting_for` and `reason` are those of a waiting eval's first trial."""

    waiting_for: str | None
    reason: str | None
    limit: Limit | None


class Trial(View):
    """`reason` says why it failed. What it did is null until its run has ended."""

    id: int
    case: str
    trial: int
    run_id: str
    passed: bool | None
    reason: str | None = None
    tools: list[str] | None = None
    model_calls: int | None = None
    cost_micros: int | None = None
    estimated_micros: int = 0
    latency_ms: int | None = None


class CaseChange(View):
    """A case's pass rate in each eval, with a trial that failed in the worse one."""

    case: str
    before: float
    after: float
    run_id: str
    reason: str | None


class EvalComparison(View):
    """`difference` is the mean change in pass rate over the cases that both scored, with its 95% `interval`."""

    before: EvalSummary
    after: EvalSummary
    paired_cases: int
    unpaired_cases: int
    difference: float
    interval: list[float]
    verdict: Literal["better", "worse", "unclear"]
    regressed: list[CaseChange]
    improved: list[CaseChange]
