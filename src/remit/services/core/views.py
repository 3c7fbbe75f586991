"""What operations return. The CLI's `--json`, the HTTP API and the Python API all show these."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Generic, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypeVar

from remit.domain.attachments import Attachment, listed_in
from remit.domain.money import dollars
from remit.domain.states import (
    ApprovalKind,
    ChangeState,
    GoalStatus,
    Role,
    RunStatus,
    StepType,
    TaskStatus,
    Wait,
    WorkspaceMode,
)
from remit.store.transaction import Row

T = TypeVar("T")
OutputT = TypeVar("OutputT", default=Any)


class View(BaseModel):
    model_config = ConfigDict(defer_build=True, use_enum_values=True)

    @classmethod
    def of(cls, row: Row | Mapping[str, Any], **more: Any) -> Self:
        """From a row's columns of the same names, and `more`."""
        values = row if isinstance(row, Mapping) else dict(zip(row._fields, row, strict=True))
        return cls.model_validate({**values, **more})


class Page(View, Generic[T]):
    items: list[T]
    next: str | None = None


class Limit(View):
    """A budget, and how much of it is used. A null cap is no limit. What is estimated is part of what is spent."""

    cap_micros: int | None
    spent_micros: int
    estimated_micros: int
    held_micros: int
    earmarked_micros: int
    cap_tokens: int | None
    spent_tokens: int
    estimated_tokens: int
    held_tokens: int
    earmarked_tokens: int


class WriteOff(View):
    """Estimates that a person released."""

    calls: int
    micros: int
    tokens: int
    decided_by: str
    created_at: datetime

    @property
    def amount(self) -> str:
        calls = "1 estimated call" if self.calls == 1 else f"{self.calls:,} estimated calls"
        return f"{dollars(self.micros)} and {self.tokens:,} tokens, for {calls}"


class Change(View):
    """One changed file. `added` and `removed` count lines."""

    path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    added: int
    removed: int
    old_path: str | None = Field(default=None, exclude_if=lambda path: path is None)


class Files(View):
    """How the change of a goal or a lone run stands in its folder."""

    state: ChangeState
    reason: str | None  # why it works in place
    auto_apply: bool
    note: str | None  # what the latest apply or undo has to tell
    no_undo: str | None  # why the folder has no snapshot
    scratch: list[str]  # ignored paths that commands wrote, which are no part of the change
    pruned_at: datetime | None

    def standing(self, applied: bool) -> str:
        words = {"unapplied": "not applied", "applying": "being applied", "undoing": "being undone", "undone": "undone"}
        return words.get(self.state, "applied" if applied else "applied in part")

    @property
    def warnings(self) -> list[str]:
        scratch = ", ".join(self.scratch[:20]) + ", …" * (len(self.scratch) > 20)
        found = [
            self.note,
            self.no_undo and f"It has no diff and no undo. {self.no_undo}",
            scratch
            and f"Commands left these ignored paths behind, which `keep` would make part of the change: {scratch}",
            self.pruned_at
            and f"Its snapshots were pruned on {self.pruned_at:%Y-%m-%d}, so it has no diff and no undo.",
        ]
        return [each for each in found if isinstance(each, str) and each]


class WithFiles(View):
    """`applied` says that the folder holds the whole change. `files` is null where nothing can change files."""

    changes: list[Change] = []
    workspace: WorkspaceMode = WorkspaceMode.IN_PLACE
    applied: bool = False
    files: Files | None = None

    @property
    def held_back(self) -> bool:
        """Whether it was meant to be applied, and a conflict or the like stood in the way."""
        files = self.files
        return bool(
            files and files.auto_apply and files.note and not self.applied and files.state != ChangeState.UNDONE
        )


def files_of(workspace: Row | None) -> dict[str, Any]:
    """The fields of `WithFiles`."""
    if workspace is None:
        return {"workspace": WorkspaceMode.IN_PLACE}
    whole = workspace.state == ChangeState.APPLIED and workspace.applied_tree == workspace.head_tree
    return {
        "changes": workspace.changes_json,
        "workspace": workspace.mode,
        "applied": whole or bool(workspace.no_undo),
        "files": Files.of(workspace, scratch=[] if workspace.pruned_at else workspace.scratch_json),
    }


class Step(View):
    id: str
    run_id: str
    step_index: int
    step_type: StepType
    content: str | None
    tool_name: str | None
    tool_input: dict[str, Any] | None
    tool_output: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_micros: int | None
    latency_ms: int | None
    created_at: datetime
    started_at: datetime | None
    turn: int | None
    call_step_id: str | None
    is_error: bool
    model: str | None
    metering: str | None
    attachments: tuple[Attachment, ...] = ()  # a list for each step would be work for the garbage collector

    @property
    def booked_as(self) -> str | None:
        """How its cost is known, in words, unless the provider reported it."""
        if self.metering == "estimated" and not (self.input_tokens or self.output_tokens):
            return "written off"
        return self.metering.replace("_", "-") if self.metering and self.metering != "measured" else None

    @classmethod
    def of(cls, row: Row | Mapping[str, Any], **more: Any) -> Self:
        extra = row.get("extra") if isinstance(row, Mapping) else getattr(row, "extra", None)
        return super().of(row, attachments=listed_in(extra), **more)


class RunSummary(View):
    """In lists, long texts are cut."""

    id: str
    status: RunStatus
    prompt: str
    final_answer: str | None
    error: str | None
    max_steps: int | None
    task_id: int | None
    input_tokens: int
    output_tokens: int
    cost_micros: int | None
    estimated_micros: int  # the part of the cost that no provider has reported
    created_at: datetime
    finished_at: datetime | None
    started_at: datetime | None
    goal_id: int | None
    agent_id: int | None
    agent: str | None
    role: Role
    attempt: int | None
    model: str
    harness: str
    model_calls: int
    step_count: int
    waiting_for: Wait | None
    waiting_on: str | None
    reason: str | None
    forked_from_run_id: str | None
    forked_at_step: int | None
    continued_from_run_id: str | None
    follow_up: str | None  # what it was asked, if it continues a run; `prompt` then began the conversation
    thread: str | None


class Run(WithFiles, RunSummary, Generic[OutputT]):
    output: OutputT  # null unless it has typed output, and has succeeded
    pruned_at: datetime | None
    limit: Limit | None
    allow: list[str]
    attachments: list[Attachment]  # those of its prompt
    steps: list[Step]


class Verdict(View):
    attempt: int
    kind: str
    passed: bool | None
    reason: str
    run_id: str | None
    created_at: datetime


class Task(View):
    id: int
    key: str
    parent_task_id: int | None
    title: str
    status: TaskStatus
    assignee: str | None
    attempts: int
    result: str | None
    failure_reason: str | None
    goal_id: int
    agent: str | None
    after: list[int]
    verifier: str
    verified: bool
    reason: str | None
    is_group: bool
    superseded: bool
    dropped_by: str | None
    retry_of_task_id: int | None
    changes: list[Change]
    billing_code: str | None
    budget_micros: int | None
    budget_tokens: int | None
    spent_micros: int
    estimated_micros: int
    spent_tokens: int
    started_at: datetime | None
    completed_at: datetime | None


class Rollup(View):
    spent_micros: int
    estimated_micros: int
    spent_tokens: int
    task_count: int


class TaskDetail(Task):
    description: str
    acceptance_criteria: str
    ancestry: list[dict[str, Any]]
    max_attempts: int
    subtree: Rollup
    verdicts: list[Verdict]
    runs: list[RunSummary]


class Counts(View):
    """The plan's tasks. One that was tried again counts once, and one that failed and was left out is `dropped`."""

    done: int = 0
    failed: int = 0
    dropped: int = 0
    cancelled: int = 0
    total: int = 0


def progress(stages: Mapping[str, int]) -> dict[str, Any]:
    return {"stages": stages, "counts": Counts.of(stages, total=sum(stages.values()))}


class GoalSummary(View):
    id: int
    slug: str
    title: str
    status: GoalStatus
    reason: str | None
    summary: str | None
    verified: bool
    counts: Counts
    stages: dict[str, int] = Field({}, exclude=True)  # for progress bars, which also show what is under way
    spent_tokens: int
    spent_micros: int
    estimated_tokens: int
    estimated_micros: int
    held_tokens: int
    held_micros: int
    budget_micros: int | None
    budget_tokens: int | None
    model: str
    root_task_id: int
    continued_from_goal_id: int | None
    created_at: datetime
    completed_at: datetime | None


class Goal(WithFiles, GoalSummary):
    """`tasks` is the plan. The root task, which holds planning and the goal's own verifier, isn't in it."""

    description: str
    workdir: str
    allow: list[str]
    tasks: list[Task]
    unchecked_drops: list[str]  # keys of tasks that no person chose to drop, and that no check of the goal covers
    verdicts: list[Verdict]
    by_billing_code: dict[str, Rollup]
    unpriced: bool  # a call had no price, so `spent_micros` is short


class Agent(View):
    id: int
    name: str
    config_hash: str
    autonomy_tier: str
    spawn_depth: int
    reputation: float
    quarantined_at: datetime | None
    quarantine_reason: str | None
    parent_agent_id: int | None
    is_coordinator: bool
    model: str
    harness: str
    tools: list[str]
    created_at: datetime
    retired_at: datetime | None


class Evidence(View):
    task_domain: str
    score_delta: float
    worth_now: float
    score_after: float | None
    evidence_ref: str
    created_at: datetime


class AgentDetail(Agent):
    parent: str | None
    system_prompt: str
    fallback_models: list[str]
    skills: list[str]
    mcp_servers: list[str]
    subagents: list[str]
    secrets: list[str]
    command: list[str]
    output_schema: dict[str, Any] | None
    max_steps: int | None
    monthly: Limit | None
    scores: dict[str, float]
    evidence: list[Evidence]


class Approval(View):
    id: int
    kind: ApprovalKind
    status: str
    title: str
    payload: dict[str, Any]
    needs_person: bool
    goal_id: int | None
    task_id: int | None
    run_id: str | None
    agent: str | None
    decided_by: str | None
    standing: bool
    rule: str | None  # the rule that allowed it in advance, or that was made with it
    offered_rule: str | None  # the rule that approving it with `always` would make
    reason: str | None
    created_at: datetime
    decided_at: datetime | None


class Message(View):
    id: int
    kind: str
    body: str
    task_id: int | None
    run_id: str | None
    sender: str | None
    created_at: datetime


class Secret(View):
    id: int
    name: str
    scope: str
    created_at: datetime
    last_used_at: datetime | None
    revoked_at: datetime | None
