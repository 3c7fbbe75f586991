"""What people and models write: runs, agents, tasks and goals."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from remit.domain import allow_rules, clock, money, output_schemas, run_context
from remit.domain.attachments import File
from remit.domain.errors import Invalid
from remit.domain.grants import Harness, Tier
from remit.domain.masking import secret_name
from remit.domain.text import storable

DEFAULT_MAX_STEPS = 50
MAX_TEXT = 2_000_000
MAX_TREE_DEPTH = 50


def _as_value_error(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def validate(value: Any) -> Any:
        try:
            return parse(value)
        except Invalid as error:
            raise ValueError(error.message) from None

    return validate


def _dollars(value: Any) -> str:
    micros = money.parse_dollars(value)
    return money.NO_LIMIT if micros is None else money.dollars(micros)[1:].replace(",", "")


def _tokens(value: Any) -> int | str:
    tokens = money.parse_tokens(value)
    return money.NO_LIMIT if tokens is None else tokens


def _clean(value: Any) -> Any:
    return storable(value) if isinstance(value, str) else value


def _comma_separated(value: Any) -> Any:
    return [each.strip() for each in value.split(",")] if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("This can't be empty.")
    return text


Dollars = Annotated[
    str,
    BeforeValidator(_as_value_error(_dollars)),
    WithJsonSchema({"type": ["number", "string"], "description": "Dollars, such as 0.50."}),
]
Tokens = Annotated[int | Literal["none"], BeforeValidator(_as_value_error(_tokens))]
Duration = Annotated[
    float,
    BeforeValidator(_as_value_error(clock.parse_duration)),
    WithJsonSchema({"type": ["number", "string"], "description": "Seconds, or a duration such as 10m."}),
]
Prose = Annotated[str, Field(max_length=MAX_TEXT), BeforeValidator(_clean)]
Words = Annotated[Prose, AfterValidator(_not_blank)]
Label = Annotated[str, Field(max_length=500), BeforeValidator(_clean), AfterValidator(_not_blank)]
Name = Annotated[str, Field(max_length=64, pattern=r"^\w[\w .-]*$"), BeforeValidator(_trimmed)]
SecretName = Annotated[str, AfterValidator(_as_value_error(secret_name))]
Labels = Annotated[list[Label], BeforeValidator(_comma_separated)]
Names = Annotated[list[Name], BeforeValidator(_comma_separated)]
SecretNames = Annotated[list[SecretName], BeforeValidator(_comma_separated)]
Fallbacks = Annotated[list[Label], Field(max_length=10), BeforeValidator(_comma_separated)]
Steps = Annotated[int, Field(ge=1, le=1_000_000)]
ContextData = Annotated[dict[str, Any] | None, BeforeValidator(_as_value_error(run_context.checked))]
Rule = Annotated[str, BeforeValidator(_clean), AfterValidator(_as_value_error(allow_rules.checked))]
Rules = Annotated[list[Rule], Field(max_length=200), BeforeValidator(_listed)]  # a pattern may hold commas
OutputSchema = Annotated[dict[str, Any], BeforeValidator(_as_value_error(output_schemas.checked))]


def chosen_tools(given: Sequence[str], defaults: Iterable[str]) -> list[str]:
    """Plain names replace the default tools. Names that all start with + add to them."""
    kept = defaults if given and all(name.startswith("+") for name in given) else ()
    return list(dict.fromkeys([*kept, *(name.removeprefix("+") for name in given)]))


def more_tools(written: Any, given: Sequence[str]) -> list[str]:
    """A command's tools laid over those of a goal file, which take the place of the defaults."""
    listed = _comma_separated(written)
    if not isinstance(listed, list) or not all(name.startswith("+") for name in given):
        return list(given)
    return [*listed, *given] if listed else chosen_tools(given, ())


class Spec(BaseModel):
    # Schemas are built on first use, which keeps commands that need none of them quick to start.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True, allow_inf_nan=False)


class PlanPart(Spec):
    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, data: Any) -> Any:
        """People leave a key blank, and models send null, to mean the default."""
        if isinstance(data, dict) and None in data.values():
            return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        return data


class Budgeted(Spec):
    budget: Dollars | None = None
    budget_tokens: Tokens | None = None

    @property
    def caps(self) -> money.Caps:
        return money.Caps.parse(self.budget, self.budget_tokens)


class RunSpec(Budgeted):
    """One agent on one prompt."""

    prompt: Words
    files: list[File] = []
    agent: Name | None = None
    model: Label | None = None
    fallback_models: Fallbacks | None = None
    tools: list[Label] | None = None
    thread: Label | None = None
    output_schema: OutputSchema | None = None
    max_steps: Steps | None = None
    context: ContextData = None
    workdir: Label | None = None
    timeout: Duration | None = None
    auto_approve: bool = False
    allow: Rules = []


class FollowUp(Budgeted):
    """More to do after a run or a goal has ended. It has a budget and approvals of its own."""

    text: Words
    files: list[File] = []  # for a run
    model: Label | None = None
    fallback_models: Fallbacks | None = None
    max_steps: Steps | None = None
    timeout: Duration | None = None
    auto_approve: bool = False
    allow: Rules = []


class AgentSpec(PlanPart):
    """A specialist. List only the tools that its tasks need."""

    name: Name
    system_prompt: Prose = ""
    tools: Labels = []
    model: Label | None = None
    autonomy_tier: Tier | None = None
    max_steps: Steps | None = None
    secrets: SecretNames = []
    skills: Labels = []
    mcp_servers: Labels = []
    subagents: Names = []
    harness: Harness = "builtin"
    command: list[Prose] = []
    # These are not offered to a model that writes a plan.
    output_schema: SkipJsonSchema[OutputSchema | None] = None
    fallback_models: SkipJsonSchema[Fallbacks] = []

    @model_validator(mode="after")
    def _command_matches_harness(self) -> Self:
        if self.harness == "command" and not self.command:
            raise ValueError("harness: command needs command: [program, args...].")
        if self.command and self.harness in ("builtin", "external"):
            raise ValueError(f"harness: {self.harness} runs no command. Set harness: command, or remove the command.")
        if self.output_schema and self.harness != "builtin":
            raise ValueError(f"harness: {self.harness} can't give typed output. Remove one of the two.")
        if self.fallback_models and self.harness != "builtin":
            raise ValueError(f"harness: {self.harness} calls models itself, so it has no fallback_models. Remove them.")
        return self


class VerifierSpec(PlanPart):
    """How a task is checked: by a shell command that exits 0, by another agent, or not at all (auto)."""

    kind: Literal["auto", "command", "peer"] = "auto"
    cmd: Words | None = None
    cwd: Label | None = None
    timeout_sec: Annotated[int, Field(ge=1, le=86400)] = 300
    protect: Labels = []
    editable: Labels = []
    recheck: bool = True
    agent: Name | None = None

    @model_validator(mode="after")
    def _fields_match_kind(self) -> Self:
        if "kind" not in self.model_fields_set and (self.cmd or self.agent):
            self.kind = "command" if self.cmd else "peer"
        if (self.kind == "command") != (self.cmd is not None):
            raise ValueError("kind: command and cmd go together. Give both or neither.")
        if self.agent is not None and self.kind != "peer":
            raise ValueError("Only kind: peer takes an agent.")
        if self.editable and self.kind != "command":
            raise ValueError("editable needs kind: command.")
        return self


class HeartbeatSpec(PlanPart):
    source: Literal["task_assignment", "task_timer", "verification_requested"] = "task_timer"
    interval_sec: Annotated[float, Field(ge=1, le=366 * 86400)] | None = None
    max_budget: Dollars | None = None

    @model_validator(mode="after")
    def _timer_has_interval(self) -> Self:
        if self.source == "task_timer" and self.interval_sec is None:
            raise ValueError("A task_timer heartbeat needs interval_sec.")
        return self


class TaskSpec(PlanPart, Budgeted):
    """A piece of work. It starts once the tasks in `after` are done, and is given their results."""

    key: Name
    title: Label
    description: Prose = ""
    acceptance_criteria: Prose = ""
    agent: Name | None = None
    after: Names = []
    verifier: VerifierSpec | None = None
    billing_code: Label | None = None
    max_attempts: Annotated[int, Field(ge=1, le=100)] = 3
    heartbeat: HeartbeatSpec | None = None
    tasks: list["TaskSpec"] = []

    @field_validator("verifier")
    @classmethod
    def _protects_for_a_check(cls, verifier: VerifierSpec | None) -> VerifierSpec | None:
        if verifier and verifier.protect and verifier.kind == "auto":
            raise ValueError("protect needs kind: command or kind: peer.")
        return verifier


class PlanSpec(PlanPart):
    """A task tree, and the agents that it needs."""

    agents: list[AgentSpec] = []
    tasks: list[TaskSpec] = []

    def walk(self) -> Iterator[tuple[TaskSpec, TaskSpec | None, int]]:
        """Each task with its parent and depth, parents first."""
        stack: list[tuple[TaskSpec, TaskSpec | None, int]] = [(task, None, 1) for task in reversed(self.tasks)]
        while stack:
            task, _, depth = found = stack.pop()
            yield found
            stack.extend((child, task, depth + 1) for child in reversed(task.tasks))


class GoalSpec(PlanSpec, Budgeted):
    """A goal. With tasks it is its owner's plan; without, a coordinator proposes one."""

    title: Label
    description: Prose = ""
    acceptance_criteria: Prose = ""
    model: Label | None = None
    fallback_models: Fallbacks = []  # for its agents that list none
    max_spawn_depth: Annotated[int, Field(ge=0, le=20)] = 3
    verifier: VerifierSpec | None = None
    # What the goal may hand out, beside what its agents list.
    tools: Labels | None = None
    models: Labels = []
    mcp_servers: Labels = []
    secrets: SecretNames = []
    harnesses: Annotated[list[Harness], BeforeValidator(_comma_separated)] = []
    autonomy_tier: Tier | None = None
    max_steps: Steps | None = None
    max_parallel: Annotated[int, Field(ge=1, le=100_000)] | None = None
    require_verified: bool = False
    workspace: Literal["copy", "in_place"] | None = None
    apply: bool = True
    keep: Labels = []
    context: ContextData = None
    workdir: Label | None = None
    timeout: Duration | None = None
    auto_approve: bool = False
    allow: Rules = []

    @property
    def has_commands(self) -> bool:
        """Whether a command verifies the goal, or any of its tasks."""
        return any(each and each.cmd for each in (self.verifier, *(task.verifier for task, _, _ in self.walk())))


class Monthly(Spec):
    monthly_budget: Dollars | None = None
    monthly_budget_tokens: Tokens | None = None

    def monthly(self) -> Budgeted | None:
        if self.monthly_budget is None and self.monthly_budget_tokens is None:
            return None
        return Budgeted(budget=self.monthly_budget, budget_tokens=self.monthly_budget_tokens)


class AgentChanges(Monthly):
    """What is left out stays as it is."""

    system_prompt: Prose | None = None
    tools: list[Label] | None = None
    model: Label | None = None
    fallback_models: Fallbacks | None = None
    autonomy_tier: Tier | None = None
    max_steps: Steps | None = None
    secrets: list[SecretName] | None = None
    skills: list[Label] | None = None
    mcp_servers: list[Label] | None = None
    subagents: list[Name] | None = None
    harness: Harness | None = None
    command: list[Prose] | None = None


class Consent(Spec):
    """A request for a secret takes its `value`, kept for the task unless `scope` says otherwise.

    For a tool call, `always` also makes the approval's `offered_rule`, and `allow` makes a rule of your own instead.
    """

    value: str | None = None
    scope: Label | None = None
    always: bool = False
    allow: Rule | None = None


class Refusal(Spec):
    reason: Prose | None = None


class NewSecret(Spec):
    name: SecretName
    value: str
    scope: Label | None = None


class Said(Spec):
    text: Words


class NewAgent(AgentSpec):
    reason: Prose = Field("", description="Why you need it, for the owner.")


class Subtasks(Spec):
    tasks: list[TaskSpec]


class Resource(Spec):
    name: Label = Field(description="Its environment variable, such as GITHUB_TOKEN.")
    type: Label = "secret"
    reason: Words


class Note(Spec):
    text: Words
    to: Label | None = Field(None, description="An agent's name or a task's key. Leave it out to post to the channel.")


class Failure(Spec):
    reason: Words


class Judgement(Spec):
    reason: Words = Field(description="What you checked and found. If you reject, say what must change.")
    passed: bool
