"""From a submitted result to a verdict. The caller has locked the goal."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from remit.domain.grants import SPAWN_TOOLS, WRITE_TOOLS, Grant
from remit.domain.specs import AgentSpec
from remit.domain.states import ApprovalKind, Role, TaskStatus, WorkspaceMode
from remit.domain.text import clip, one_line
from remit.services.core import approval_requests, messages, protected_files, vault
from remit.services.queue import heartbeats
from remit.services.queue.runs import add_run, task_columns
from remit.services.queue.transitions import Move, move_tasks
from remit.services.team import authority, roster
from remit.services.workflow import final_check, merging, prompts, siblings, task_end, task_graph
from remit.store import tables as t
from remit.store.transaction import Row, Tx

# A reviewer that could change the work would be its author.
_NOT_FOR_REVIEW = {*WRITE_TOOLS, *SPAWN_TOOLS}


class Stage(NamedTuple):
    """One thing that a result must pass: a command or, with none, a peer."""

    command: dict[str, Any] | None = None
    of_task: str | None = None  # in the final check, the key of the task whose command it is


def submit(tx: Tx, goal: Row, results: Sequence[Move]) -> None:
    """Each move sets its task's `result`."""
    tasks = move_tasks(tx, goal, TaskStatus.AWAITING_VERIFICATION, results)
    checked = {task.id for task in tasks if _stages(tx, goal, task) or _protected_change(goal, task)}
    if unchecked := [task for task in tasks if task.id not in checked]:
        _store(tx, unchecked, "auto", None, "No verifier checked this.")
        merging.accept(tx, goal, unchecked, verified=False)
    for task in tasks:
        # Rejecting one task can cancel another.
        if task.id in checked and tx.get(t.tasks, task.id).status == TaskStatus.AWAITING_VERIFICATION:
            start(tx, goal, task)


def _stages(tx: Tx, goal: Row, task: Row) -> list[Stage]:
    """In order. A goal with both a command and criteria must pass both."""
    verifier = task.verifier_config_json or {}
    stages = [Stage(verifier)] if verifier.get("kind") == "command" else []
    if task.parent_task_id is None:
        stages += [Stage(*each) for each in final_check.rechecks(tx, goal, task)]
    return [*stages, Stage()] if verifier.get("kind") == "peer" or verifier.get("agent_id") else stages


def next_stage(tx: Tx, goal: Row, task: Row) -> Stage | None:
    """What the task's current attempt has yet to pass. A person's verdict passes only the stage in question."""
    verdicts = t.verdicts.c
    passed = tx.count(t.verdicts, verdicts.task_id == task.id, verdicts.attempt == task.attempts, verdicts.passed)
    return next(iter(_stages(tx, goal, task)[passed:]), None)


def _protected_change(goal: Row, task: Row) -> str | None:
    """In a copy the change itself tells. In place it may hold the owner's own edits, so digests are compared."""
    if goal.workspace != WorkspaceMode.COPY:
        return None
    names = protected_files.among(goal.protected_json, task.changes_json or ())
    return f"It changed protected files, which are put back: {', '.join(names[:10])}." if names else None


def start(tx: Tx, goal: Row, task: Row) -> None:
    """Start the next stage of a submitted task's verification, or that stage again if it broke."""
    if reason := _protected_change(goal, task):
        _conclude(tx, goal, [task], (task.verifier_config_json or {}).get("kind", "auto"), False, reason)
    elif siblings.is_held(task):
        text = f"Task {task.key} is judged together with the tasks that share its check."
        messages.event(tx, goal, "verification_requested", text, task_id=task.id)
        tx.defer(judge_siblings, goal.id)
    elif (stage := next_stage(tx, goal, task)) is None:
        merging.accept(tx, goal, [task], verified=task.verifier_config_json is not None)
    elif stage.command:
        _start_check(tx, goal, [task], stage)
    else:
        _start_review(tx, goal, task)


def judge_siblings(tx: Tx, goal_id: int, *, wait_for_all: bool = True) -> None:
    """Start each shared check that is due."""
    for tasks in list(siblings.due(tx, goal_id, wait_for_all=wait_for_all)):
        _start_check(tx, tx.get(t.goals, goal_id), tasks, Stage(siblings.check_of(tasks)))


def _start_check(tx: Tx, goal: Row, tasks: Sequence[Row], stage: Stage) -> None:
    assert stage.command
    spec = AgentSpec.model_construct(name="verifier")
    prompt = f"Check {', '.join(task.title for task in tasks)} with: {stage.command['cmd']}"
    config = {"verifier": stage.command, "of_task": stage.of_task, "tasks": siblings.roll(tasks)}
    add_run(tx, goal.owner_user_id, spec, Grant(), prompt, config=config, **task_columns(goal, tasks[0], Role.CHECK))


def decide(tx: Tx, goal: Row, task: Row, kind: str, passed: bool, reason: str, **by: object) -> None:
    """Record a verdict on the task, and those judged with it. `by` may give `run_id`, `agent_id` and `user_id`."""
    tasks = siblings.judged_with(tx, task)
    verifiers = [each.verifier_config_json for each in tasks if passed]
    if tampered := next(filter(None, protected_files.tampering_outside(tx, goal.workdir, verifiers)), None):
        passed, reason = False, tampered
    _conclude(tx, goal, tasks, kind, passed, reason, **by)


def _conclude(tx: Tx, goal: Row, tasks: Sequence[Row], kind: str, passed: bool, reason: str, **by: object) -> None:
    _store(tx, tasks, kind, passed, reason, **by)
    if not passed:
        keys = ", ".join(task.key for task in tasks)
        together = f"It was judged with the merged work of {keys}, so the fault may not be yours. " * (len(tasks) > 1)
        for task in tasks:
            if (task := tx.get(t.tasks, task.id)).status == TaskStatus.AWAITING_VERIFICATION:
                task_end.attempt_failed(tx, goal, task, f"{together}The {kind} verifier rejected it: {reason}")
    elif tasks and siblings.is_held(tasks[0]):
        merging.accept(tx, goal, tasks, verified=True)
    elif tasks:
        start(tx, goal, tasks[0])


def escalate(
    tx: Tx, goal: Row, task: Row, kind: str, reason: str, shown: Mapping[str, Any] | None = None, **by: object
) -> None:
    """The verifier has neither passed nor rejected the work, so a person decides. `shown` is the change at issue."""
    _store(tx, [task], kind, None, reason, **by)
    stage = next_stage(tx, goal, task)
    command = (stage.command if stage else task.verifier_config_json) or {}
    payload = {
        "task": task.title,
        "attempt": task.attempts,
        "criteria": task.acceptance_criteria,
        "check": vault.masker(tx, goal.owner_user_id).value(command.get("cmd")),
        "result": clip(task.result or "", 20_000),
        "problem": reason,
        **(shown or {}),
    }
    why = "It changed its own check" if shown else "Its verifier gave no verdict"
    title = f"Did “{one_line(task.title, 150)}” pass? {why}"
    approval_requests.ask(tx, ApprovalKind.VERDICT, title, payload, goal=goal, task_id=task.id, needs_person=True)


def _store(tx: Tx, tasks: Sequence[Row], kind: str, passed: bool | None, reason: str, **by: object) -> None:
    verdict = {"kind": kind, "passed": passed, "reason": reason, "created_at": tx.now, **by}
    tx.insert_many(t.verdicts, [{"task_id": task.id, "attempt": task.attempts, **verdict} for task in tasks])


def impartial(tx: Tx, task: Row, candidates: Iterable[Row]) -> list[Row]:
    """Those who did none of the work, and weren't spawned by anyone who did."""
    worked = sa.select(t.runs.c.agent_id).where(
        t.runs.c.task_id.in_(task_graph.subtree(task.id)), t.runs.c.role == "work"
    )
    authors = set(tx.column(worked.distinct()))
    return [
        agent
        for agent in candidates
        if not roster.unavailable(agent) and authors.isdisjoint(each.id for each in authority.lineage(tx, agent))
    ]


def reviewers(tx: Tx, goal: Row, task: Row) -> list[Row]:
    named = task.verifier_config_json.get("agent_id")
    return impartial(tx, task, [authority.in_goal(tx, goal.id, named)] if named else roster.members(tx, goal.id))


def _start_review(tx: Tx, goal: Row, task: Row) -> None:
    eligible = reviewers(tx, goal, task)
    agent = next((each for each in eligible if each.harness == "builtin"), None)
    if agent is None:
        if any(each.harness == "external" for each in eligible):
            messages.event(tx, goal, "verification_requested", f"Task {task.key} needs a verdict.", task_id=task.id)
        else:
            escalate(tx, goal, task, "peer", "No agent can review it: none is free of the work and available.")
        return
    grant = authority.acting(tx, agent, goal)
    if task.created_by_agent_id and not task.verifier_config_json["agent_id"]:
        # Whoever set the task wrote the reviewer's brief, and mustn't gain the use of its tools by that.
        grant &= authority.acting(tx, authority.in_goal(tx, goal.id, task.created_by_agent_id), goal, task.billing_code)
    columns = heartbeats.first_wake(tx, goal, task, Role.REVIEW)
    columns["config"] = {**columns.get("config", {}), "verifier": task.verifier_config_json}
    add_run(
        tx,
        goal.owner_user_id,
        authority.spec_in(goal, agent),
        replace(grant, tools=grant.tools - _NOT_FOR_REVIEW),
        prompts.review(tx, goal, task),
        agent=agent,
        **task_columns(goal, task, Role.REVIEW) | columns,
    )
