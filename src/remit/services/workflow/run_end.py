"""The end of a locked run, and what it means for its task and goal."""

from collections import defaultdict
from collections.abc import Sequence

from remit.domain.states import GoalStatus, Role, RunStatus, StepType, TaskStatus
from remit.domain.text import clip
from remit.services.core import messages
from remit.services.core.steps import append_steps, new_step
from remit.services.queue.transitions import Move, begin_tasks, move_goal, move_run, move_runs
from remit.services.workflow import apply_end, completion, dispatch, task_end, verification
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def succeed(tx: Tx, answers: Sequence[tuple[Row, str]]) -> None:
    """Attempts that end together share their statements, and one dispatch for each goal."""
    attempts: defaultdict[int, list[Move]] = defaultdict(list)
    # Coordinators end first. News of the others then starts a new one, and isn't mailed to one that is ending.
    for run, answer in sorted(answers, key=lambda each: each[0].role != Role.PLAN):
        if run.role == Role.WORK:
            attempts[run.goal_id].append(Move(run, {"final_answer": answer}))
            continue
        move_run(tx, run, RunStatus.SUCCEEDED, final_answer=answer)
        if run.goal_id:
            _helper_ended(tx, run, answer, f"It ended without a verdict, saying: {clip(answer, 1000)}")
    for goal_id, moves in sorted(attempts.items()):
        goal, runs = tx.get(t.goals, goal_id), move_runs(tx, RunStatus.SUCCEEDED, moves)
        tasks = begin_tasks(tx, goal, [run.task_id for run in runs])
        verification.submit(tx, goal, [Move(tasks[run.task_id], {"result": run.final_answer}) for run in runs])


def fail(tx: Tx, run: Row, error: str, *, for_good: bool = False, counts: bool = True) -> None:
    """With `for_good` the task fails too. Otherwise it is tried again, and `counts` says if this used an attempt."""
    if run.role == Role.APPLY:
        apply_end.not_written(tx, run, error)
        return
    move_run(tx, run, RunStatus.FAILED, error=error)
    append_steps(tx, run.id, [new_step(StepType.ERROR, content=error, is_error=True)])
    if run.role == Role.WORK:
        goal, task = _goal_and_task(tx, run)
        if for_good:
            task_end.fail(tx, goal, task, error)
        else:
            task_end.attempt_failed(tx, goal, task, error, counts=counts)
    elif run.goal_id:
        _helper_ended(tx, run, None, error)


def cancel(tx: Tx, run: Row, reason: str) -> None:
    if run.role == Role.APPLY:
        apply_end.cancel(tx, run, reason)
        return
    move_run(tx, run, RunStatus.CANCELLED, "it was cancelled", reason=reason)
    if run.role == Role.WORK:
        task_end.cancel(tx, *_goal_and_task(tx, run), reason)
    elif run.goal_id:
        _helper_ended(tx, run, None, reason)


def give_verdict(tx: Tx, run: Row, passed: bool, reason: str) -> None:
    """End a verifier's run with its verdict."""
    move_run(tx, run, RunStatus.SUCCEEDED, final_answer=f"{'Passed' if passed else 'Rejected'}: {reason}")
    goal, task = _goal_and_task(tx, run)
    verification.decide(tx, goal, task, _kind(run), passed, reason, run_id=run.id, agent_id=run.agent_id)


def _kind(run: Row) -> str:
    return "command" if run.role == Role.CHECK else "peer"


def _goal_and_task(tx: Tx, run: Row) -> tuple[Row, Row]:
    return tx.get(t.goals, run.goal_id), tx.get(t.tasks, run.task_id)


def _helper_ended(tx: Tx, run: Row, answer: str | None, problem: str) -> None:
    """A coordinator has had its say, or a verifier or a merge has stopped without its result."""
    goal, task = _goal_and_task(tx, run)
    if run.role == Role.MERGE:
        task_end.fail(tx, goal, task, f"Its work passed, but could not be merged. {problem}")
        return
    if run.role != Role.PLAN:
        verification.escalate(tx, goal, task, _kind(run), problem, run_id=run.id, agent_id=run.agent_id)
        return
    messages.event(tx, goal, "coordinator", answer or f"The coordinator stopped: {problem}", run_id=run.id)
    if task.status == TaskStatus.DONE:
        completion.complete(tx, goal, answer)
    elif task.status == TaskStatus.PROPOSED:
        reason = f"It said: {clip(answer, 2000)}" if answer else problem
        move_goal(tx, dispatch.reopen(tx, goal), GoalStatus.STUCK, f"The coordinator made no plan. {reason}")
    else:
        dispatch.advance(tx, goal.id, answer)
