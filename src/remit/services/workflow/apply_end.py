"""The end of an apply run: what the folder now holds, and the goal that waited for it."""

from collections.abc import Sequence
from typing import Any

from remit.domain.states import ChangeState, RunStatus, StepType
from remit.services.core import messages
from remit.services.core.steps import append_steps, new_step
from remit.services.queue.transitions import move_run
from remit.services.workflow import applies, completion, task_end
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def written(tx: Tx, run: Row, target: str, summary: str, note: str | None, **values: Any) -> None:
    """The folder now holds `target`. `values` are further columns of the run."""
    undone = run.config["action"] == "undo"
    state = ChangeState.UNDONE if undone else ChangeState.APPLIED
    answer = f"{summary} {note or ''}".strip()
    move_run(tx, run, RunStatus.SUCCEEDED, final_answer=answer, **values)
    append_steps(tx, run.id, [new_step(StepType.FINAL_ANSWER, content=answer)])
    held = None if undone else target
    workspace = tx.update(t.workspaces, run.config["workspace"], state=state.value, applied_tree=held, note=note)
    applies.let_go(tx, workspace)
    _tell_goal(tx, run, f"change.{state}", answer)


def not_written(tx: Tx, run: Row, why: str, conflicts: Sequence[str] = ()) -> None:
    move_run(tx, run, RunStatus.FAILED, error=why)
    append_steps(tx, run.id, [new_step(StepType.ERROR, content=why, is_error=True, extra={"conflicts": conflicts})])
    workspace = tx.get(t.workspaces, run.config["workspace"], lock=True)
    state = run.config["was"] if applies.has_begun(workspace) else workspace.state
    applies.let_go(tx, tx.update(t.workspaces, workspace.id, state=state, note=why))
    _tell_goal(tx, run, "change.unapplied" if run.config["action"] == "apply" else "change.kept", why)


def cancel(tx: Tx, run: Row, reason: str) -> None:
    workspace = tx.get(t.workspaces, run.config["workspace"], lock=True)
    applies.refuse_to_stop(workspace)
    move_run(tx, run, RunStatus.CANCELLED, reason=reason)
    note = f"Nothing was written, since the {run.config['action']} was cancelled."
    tx.update(t.workspaces, workspace.id, note=note)
    _tell_goal(tx, run, "change.unapplied", note)


def _tell_goal(tx: Tx, run: Row, kind: str, news: str) -> None:
    if not run.goal_id:
        return
    goal = tx.get(t.goals, run.goal_id)
    messages.event(tx, goal, kind, news, run_id=run.id)
    if run.config["completes"]:
        # In this very commit, or a cancel could come between and leave a cancelled goal applied.
        task_end.cancel_runs(tx, "Its goal is completed.", t.runs.c.goal_id == goal.id)
        completion.complete(tx, goal, None, may_apply=False)
