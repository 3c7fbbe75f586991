"""What a worker asks of the database between a run's turns. Every call proves its lease first."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from remit.domain import python_tools
from remit.domain.grants import Grant
from remit.domain.masking import Masker
from remit.domain.states import GoalStatus, Role, RunStatus, StepType, Wait
from remit.services.core import messages, vault
from remit.services.core.actors import Lease
from remit.services.core.leases import all_leased, leased
from remit.services.core.steps import Step, append_steps, read_steps, result_of
from remit.services.queue import folder_turns, provider_health
from remit.services.queue.mail import deliver_mail
from remit.services.queue.runs import PAUSED
from remit.services.queue.transitions import INTERRUPTED, begin_tasks, move_run
from remit.services.queue.waiting import park
from remit.services.team import authority
from remit.services.workflow import applies, run_end
from remit.store import tables as t
from remit.store.transaction import Row, Tx

# The result of a tool that is an operation, or None if it left the run waiting or ended it.
Operation = Callable[[Tx, Row, Step, Any], str | None]


@dataclass(frozen=True, slots=True)
class RunSnapshot:
    """All that a worker needs to continue a run."""

    run: Row
    steps: list[Step]  # those that the worker doesn't have yet
    grant: Grant
    masker: Masker
    protected: list[str]
    owner_is_admin: bool
    app_data: dict[str, Any] | None  # the context that its Python tools are given
    earlier_files: dict[str, str]  # what earlier attempts at its task wrote, which it may replace unread
    troubled: frozenset[str]  # the routes to providers that are in trouble


def snapshot(tx: Tx, run: Row, known_steps: int = 0) -> RunSnapshot:
    goal = tx.once(Tx.get, t.goals, run.goal_id) if run.goal_id else None
    grant = Grant.load(run.config["grant"])
    if run.agent_id:
        agent = tx.once(authority.in_goal, run.goal_id, run.agent_id)
        # Only a spawned agent's tier depends on its record in the task's domain.
        domain = tx.get(t.tasks, run.task_id).billing_code if run.task_id and agent.parent_agent_id else None
        if goal:
            now = authority.acting(tx, agent, goal, domain)
        else:
            now = authority.left_to_run(tx, agent, grant, run.config.get("edit_count", 0))
        grant &= replace(now, tools=grant.tools) if run.config.get("own_tools") else now
    return RunSnapshot(
        run,
        read_steps(tx, run.id, known_steps) if run.step_count > known_steps else [],
        grant,
        tx.once(vault.masker, run.user_id),
        goal.protected_json if goal else [],
        tx.once(Tx.get, t.users, run.user_id).is_admin,
        (goal or run).context_json,
        _written_before(tx, run) if run.role == Role.WORK and run.attempt > 1 and not known_steps else {},
        tx.once(provider_health.troubled),
    )


def _written_before(tx: Tx, run: Row) -> dict[str, str]:
    earlier = (t.runs.c.task_id == run.task_id, t.runs.c.role == Role.WORK.value, t.runs.c.id != run.id)
    writes = (
        t.steps.c.tool_name.in_(["write_file", "edit_file"]),
        t.steps.c.step_type == StepType.TOOL_RESULT.value,
        ~t.steps.c.is_error,
    )
    query = (
        sa.select(t.steps.c.tool_name, t.steps.c.extra)
        .join(t.runs)
        .where(*earlier, *writes)
        .order_by(t.runs.c.attempt, t.steps.c.step_index)
    )
    written: dict[str, str] = {}
    for tool, extra in tx.all(query):
        # An edit counts only in a file that was all the task's own.
        if extra and (tool == "write_file" or extra.get("before", "") == written.get(extra["file"])):
            written[extra["file"]] = extra["sha256"]
    return written


def check_in(tx: Tx, lease: Lease, known_steps: int = 0) -> RunSnapshot | None:
    """Take in whatever changed: mail, the grant, secrets. Returns None if the run must stop for now."""
    return check_in_all(tx, [lease], known_steps)[0]


def check_in_all(tx: Tx, leases: Sequence[Lease], known_steps: int = 0) -> list[RunSnapshot | None]:
    """For runs that were claimed together."""
    runs = all_leased(tx, leases)
    at_work: defaultdict[int, list[int]] = defaultdict(list)
    for run in runs:
        if run.role == Role.WORK and not _is_paused(tx, run):
            at_work[run.goal_id].append(run.task_id)
    for goal_id, task_ids in at_work.items():
        begin_tasks(tx, tx.once(Tx.get, t.goals, goal_id), task_ids)
    return [_take_in(tx, run, known_steps) for run in runs]


def _is_paused(tx: Tx, run: Row) -> bool:
    return bool(run.goal_id and tx.once(Tx.get, t.goals, run.goal_id).status == GoalStatus.PAUSED)


def _take_in(tx: Tx, run: Row, known_steps: int) -> RunSnapshot | None:
    if run.paused or (_is_paused(tx, run) and not applies.outlasts_a_pause(tx, run)):
        park(tx, run, Wait.RESUME, INTERRUPTED if run.paused else PAUSED)
        return None
    if applies.hold_back(tx, run) or not folder_turns.take(tx, run):
        return None
    if run.attention:
        if tx.get(t.users, run.user_id).disabled_at:
            move_run(tx, run, RunStatus.PENDING, reason="Its owner is disabled.")
            return None
        deliver_mail(tx, run)
        run = tx.update(t.runs, run.id, attention=False)
    return snapshot(tx, run, known_steps)


def finish_all(tx: Tx, answers: Sequence[tuple[Lease, str]]) -> list[bool]:
    """End each run with its answer, unless mail came while it was writing that.

    A goal's tasks queue on its lock, so those that end together share one commit and one dispatch.
    """
    runs = all_leased(tx, [lease for lease, _ in answers])
    ended = [
        not (run.attention and run.harness == "builtin" and messages.unread(tx, messages.address(run))) for run in runs
    ]
    run_end.succeed(tx, [(run, answer) for run, (_, answer), ends in zip(runs, answers, ended, strict=True) if ends])
    return ended


def fail(tx: Tx, lease: Lease, error: str, *, for_good: bool = False, counts: bool = True) -> None:
    run_end.fail(tx, leased(tx, lease), error, for_good=for_good, counts=counts)


def release(tx: Tx, lease: Lease) -> None:
    """Hand the run back to the queue. This costs it no attempt."""
    if (run := leased(tx, lease)).paused:
        park(tx, run, Wait.RESUME, INTERRUPTED)
    else:
        move_run(tx, run, RunStatus.PENDING, "its worker stopped")


def require_approval(tx: Tx, lease: Lease, tools: Sequence[str]) -> None:
    """Of tools that the run only named, so that no later worker's namesakes can do without it."""
    needs = python_tools.load(leased(tx, lease).needs)
    for name in tools:
        needs[name]["requires_approval"] = True
    tx.update(t.runs, lease.run_id, needs=python_tools.dump(needs))


def park_misconfigured(tx: Tx, lease: Lease, problem: str) -> None:
    """Keep a run that this worker isn't set up for, until a person has put that right."""
    run = leased(tx, lease)
    host, pid, _ = run.worker.rsplit(":", 2)
    reason = f"The worker that took it, process {pid} on {host}, isn't set up for it: {problem} Then resume it."
    park(tx, run, Wait.RESUME, reason)


def operate(tx: Tx, lease: Lease, operation: Operation, call: Step, arguments: Any) -> Step | None:
    """Run a tool that is an operation. Its effect and its result commit together, so it happens exactly once."""
    run = leased(tx, lease)
    mine = (t.steps.c.run_id == run.id, t.steps.c.step_index > call["step_index"], t.steps.c.call_step_id == call["id"])
    if stored := tx.first(sa.select(t.steps).where(*mine)):  # a commit that was never acknowledged
        return stored._asdict()
    if (output := operation(tx, run, call, arguments)) is None:
        return None
    result = result_of(call, output, latency_ms=0)
    append_steps(tx, run.id, [result])
    return result
