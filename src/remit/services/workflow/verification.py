"""From a submitted result to a verdict. The caller has locked the goal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import sqlalchemy as sa

from remit.domain.grants import SPAWN_TOOLS, WRITE_TOOLS, Grant
from remit.domain.specs import AgentSpec
from remit.domain.states import ApprovalKind, Role, TaskStatus
from remit.domain.text import clip, one_line
from remit.services.core import approval_requests, messages, protected_files, vault
from remit.services.queue import heartbeats
from remit.services.queue.runs import add_run, task_columns
from remit.services.queue.transitions import Move, move_tasks
from remit.services.team import authority, roster
from remit.services.workflow import prompts, task_end, task_graph
from remit.store import tables as t
from remit.store.transaction import Row, Tx

# A reviewer that could change the work would be its author.
_NOT_FOR_REVIEW = {*WRITE_TOOLS, *SPAWN_TOOLS}


def submit(tx: Tx, goal: Row, results: Sequence[Move]) -> None:
    """Each move sets its task's `result`."""
    tasks = move_tasks(tx, goal, TaskStatus.AWAITING_VERIFICATION, results)
    if unchecked := [task for task in tasks if task.verifier_config_json is None]:
        _store(tx, unchecked, "auto", None, "No verifier checked this.")
        task_end.done(tx, goal, unchecked, verified=False)
    for task in tasks:
        # Rejecting one task can cancel another.
        if task.verifier_config_json and tx.get(t.tasks, task.id).status == TaskStatus.AWAITING_VERIFICATION:
            start(tx, goal, task)


def start(tx: Tx, goal: Row, task: Row) -> None:
    verifier = task.verifier_config_json
    if reason := protected_files.tampering(goal.workdir, verifier):
        decide(tx, goal, task, verifier["kind"], False, reason)
    elif verifier["kind"] == "command":
        spec = AgentSpec.model_construct(name="verifier")
        values = task_columns(goal, task, Role.CHECK)
        prompt = f"Check {task.title} with: {verifier['cmd']}"
        add_run(tx, goal.owner_user_id, spec, Grant(), prompt, config={"verifier": verifier}, **values)
    else:
        _start_review(tx, goal, task)


def decide(tx: Tx, goal: Row, task: Row, kind: str, passed: bool, reason: str, **by: object) -> None:
    """Record a verdict on the current attempt. `by` may give `run_id`, `agent_id` and `user_id`."""
    verifier = task.verifier_config_json or {}
    if passed and (tampered := protected_files.tampering(goal.workdir, verifier)):
        passed, reason = False, tampered
    _store(tx, [task], kind, passed, reason, **by)
    if not passed:
        task_end.attempt_failed(tx, goal, task, f"The {kind} verifier rejected it: {reason}")
    elif kind == "command" and verifier.get("agent_id"):
        _start_review(tx, goal, task)  # a goal with both a command and criteria must pass both
    else:
        task_end.done(tx, goal, [task], verified=True)


def escalate(tx: Tx, goal: Row, task: Row, kind: str, reason: str, **by: object) -> None:
    """A verifier that is missing or broke has neither passed nor rejected anything, so a person decides."""
    _store(tx, [task], kind, None, reason, **by)
    payload = {
        "task": task.title,
        "attempt": task.attempts,
        "criteria": task.acceptance_criteria,
        "check": vault.masker(tx, goal.owner_user_id).value(
            task.verifier_config_json["cmd"] if kind == "command" else None
        ),
        "result": clip(task.result or "", 20_000),
        "problem": reason,
    }
    title = f"Did “{one_line(task.title, 150)}” pass? Its verifier gave no verdict"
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
    return impartial(tx, task, [tx.get(t.agents, named)] if named else roster.members(tx, goal.id))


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
        grant &= authority.acting(tx, tx.get(t.agents, task.created_by_agent_id), goal, task.billing_code)
    add_run(
        tx,
        goal.owner_user_id,
        authority.spec_in(goal, agent),
        replace(grant, tools=grant.tools - _NOT_FOR_REVIEW),
        prompts.review(tx, goal, task),
        agent=agent,
        **task_columns(goal, task, Role.REVIEW) | heartbeats.first_wake(tx, goal, task, Role.REVIEW),
    )
