"""The state machines of runs, tasks and goals, and the other closed vocabularies."""

from collections.abc import Mapping
from enum import StrEnum

from remit.domain.errors import Conflict


class RunStatus(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class TaskStatus(StrEnum):
    PROPOSED = "proposed"
    APPROVED = "approved"
    CLAIMED = "claimed"
    IN_PROGRESS = "in_progress"
    AWAITING_VERIFICATION = "awaiting_verification"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class GoalStatus(StrEnum):
    DRAFT = "draft"
    ACTIVE = "active"
    PAUSED = "paused"
    STUCK = "stuck"
    COMPLETED = "completed"
    CANCELLED = "cancelled"


class StepType(StrEnum):
    THOUGHT = "thought"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    FINAL_ANSWER = "final_answer"
    ERROR = "error"
    MESSAGE = "message"


class Role(StrEnum):
    """What a run is for."""

    SOLO = "solo"  # a prompt of its own, outside any goal
    WORK = "work"  # one attempt at a task
    PLAN = "plan"  # a goal's coordinator
    REVIEW = "review"  # a peer verifier
    CHECK = "check"  # a command verifier
    MERGE = "merge"  # joins a result that passed to the work of others
    APPLY = "apply"  # writes a change into the user's folder, or takes it out again


class Wait(StrEnum):
    """What a waiting run waits for."""

    BUDGET = "budget"
    APPROVAL = "approval"
    RESUME = "resume"  # its goal is paused
    TASKS = "tasks"  # a coordinator's plan, or an agent's subtasks
    HEARTBEAT = "heartbeat"  # the next tick, or a message
    THREAD = "thread"  # an earlier message of its thread has not ended
    TURN = "turn"  # in place, attempts and checks take turns with the folder
    PROVIDER = "provider"  # each of its models is down, rate-limited, out of credit or refused


class Health(StrEnum):
    """How an endpoint, key and model last answered."""

    UP = "up"
    OUTAGE = "outage"
    RATE_LIMIT = "rate_limit"
    NO_CREDIT = "no_credit"
    DENIED = "denied"


class WorkspaceMode(StrEnum):
    COPY = "copy"
    IN_PLACE = "in_place"


class ChangeState(StrEnum):
    """How a change stands in the user's folder."""

    UNAPPLIED = "unapplied"
    APPLYING = "applying"
    APPLIED = "applied"
    UNDOING = "undoing"
    UNDONE = "undone"


class ApprovalKind(StrEnum):
    PLAN = "plan"
    AGENT = "agent"
    TOOL = "tool"
    RESOURCE = "resource"
    VERDICT = "verdict"  # no verifier could decide, so a person does


Machine = Mapping[str, frozenset[str]]


def _machine(**edges: str) -> Machine:
    return {state: frozenset(targets.split()) for state, targets in edges.items()}


RUN = _machine(
    pending="running waiting failed cancelled",
    running="pending waiting succeeded failed cancelled",
    waiting="pending succeeded failed cancelled",
)
TASK = _machine(
    proposed="approved cancelled",
    # A group has no work of its own, so it goes straight to its verifier.
    approved="claimed awaiting_verification failed cancelled",
    claimed="in_progress approved failed cancelled",
    in_progress="awaiting_verification approved failed cancelled",
    awaiting_verification="done approved failed cancelled",
)
GOAL = _machine(
    draft="active paused stuck cancelled",
    active="paused stuck completed cancelled",
    paused="draft active completed cancelled",
    stuck="draft active cancelled",
)

# A state with no way out is final.
LIVE_RUN, LIVE_TASK, LIVE_GOAL = tuple(RUN), tuple(TASK), tuple(GOAL)


def check_move(machine: Machine, what: str, current: str, target: str) -> None:
    if target not in machine.get(current, ()):
        final = "" if current in machine else ", which is final"
        raise Conflict(f"{what} is {current}{final}: it can't become {target}.", code="wrong_state")


RECORDED = "recorded"  # the harness of a run that happened elsewhere
ENDED_BADLY = (TaskStatus.FAILED, TaskStatus.CANCELLED)
