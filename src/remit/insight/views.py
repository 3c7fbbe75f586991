"""What the operations of this package return."""

from datetime import datetime
from typing import Any, Literal

from remit.services.core.views import Approval, RunSummary, Step, Verdict, View, WriteOff

By = Literal["model", "agent", "tool", "billing_code", "day"]


class Percentiles(View):
    """Interpolated linearly between ranks, as numpy does."""

    p50: float
    p95: float
    p99: float


class Bucket(View):
    """Values from `low` up to, but not including, `high`."""

    low: int
    high: int
    count: int


class ToolUse(View):
    calls: int
    errors: int
    error_rate: float
    latency_ms: Percentiles | None


class Usage(View):
    """Model calls. `cost_micros` leaves out the `unpriced_calls`; `latency_ms` and `tokens` are per call."""

    calls: int
    errors: int
    error_rate: float
    input_tokens: int
    output_tokens: int
    cost_micros: int
    estimated_micros: int  # the part of the cost that no provider has reported
    unpriced_calls: int
    latency_ms: Percentiles | None
    tokens: Percentiles | None


class Group(Usage):
    """A null `key` gathers the calls with no agent, tool or billing code. `tool` is set when grouping by tool."""

    key: str | None
    tool: ToolUse | None = None


class RunStats(View):
    count: int
    by_status: dict[str, int]
    duration_ms: Percentiles | None


class Stats(View):
    """`histograms` has `latency_ms` and `tokens` (per model call), and `run_duration_ms`."""

    by: By
    since: datetime | None
    total: Usage
    groups: list[Group]
    runs: RunStats
    histograms: dict[str, list[Bucket]]


class WhyTask(View):
    id: int
    key: str
    title: str
    description: str
    acceptance_criteria: str
    status: str
    verifier: dict[str, Any] | None
    created_by: str


class WhyGoal(View):
    id: int
    slug: str
    title: str
    description: str
    acceptance_criteria: str
    status: str
    owner: str


class RunConfig(View):
    """What was frozen when the run was made."""

    config_hash: str
    model: str
    harness: str
    autonomy_tier: str
    tools: list[str]
    system_prompt: str
    brief: dict[str, str] | None  # `project` went before the system prompt, and `state` after the prompt


class Ancestor(View):
    id: int
    name: str
    config_hash: str
    spawn_depth: int
    is_coordinator: bool
    reason: str | None  # why it was proposed


class EarlierMessage(View):
    id: str
    prompt: str
    final_answer: str | None


class Why(View):
    """`saw` is what was new to the model before it decided. `tasks` and `lineage` start with the run's own."""

    run: RunSummary
    owner: str
    step: Step | None
    reasoning: list[Step]
    saw: list[Step]
    result: Step | None
    earlier: list[EarlierMessage]  # the latest of those that it was shown of a thread, oldest first
    tasks: list[WhyTask]
    verdicts: list[Verdict]
    goal: WhyGoal | None
    config: RunConfig
    lineage: list[Ancestor]
    approval: Approval | None  # the one that decided this step's call
    approvals: list[Approval]
    write_offs: list[WriteOff]


class StepPair(View):
    change: Literal["reused", "same", "changed", "only_source", "only_fork"]
    source: Step | None
    fork: Step | None


class RunComparison(View):
    """`changes` maps each setting that differs to its two values."""

    source: RunSummary
    fork: RunSummary
    changes: dict[str, list[str]]
    steps: list[StepPair]
