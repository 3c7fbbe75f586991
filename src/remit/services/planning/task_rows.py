"""Writing a checked plan's tasks: first as proposed rows, then live."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from remit.domain.masking import Masker
from remit.domain.plan_checks import Earlier, ancestry_below, prerequisites
from remit.domain.specs import PlanSpec, TaskSpec, VerifierSpec
from remit.domain.states import ENDED_BADLY, LIVE_TASK, TaskStatus, WorkspaceMode
from remit.services.core import messages, protected_files, vault
from remit.services.money import limits
from remit.services.planning import rules
from remit.services.queue.transitions import mark
from remit.services.workflow import task_graph
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_T = t.tasks.c
Digests = dict[tuple[str, ...], dict[str, str]]  # by the patterns that name the files


def insert_proposed(tx: Tx, goal: Row, parent: Row, plan: PlanSpec, **origin: Any) -> dict[str, int]:
    """Insert the tasks below `parent`, and return their ids by key. `origin` names their creator."""
    masker = vault.masker(tx, goal.owner_user_id)
    message_id = messages.event(tx, goal, "task.proposed", f"Tasks are planned: {sum(1 for _ in plan.walk())}.")
    top = parent.id, ancestry_below(parent.ancestry_json, parent.id, parent.title, parent.acceptance_criteria)
    groups: dict[str, tuple[int, list[dict[str, object]]]] = {}
    ids: dict[str, int] = {}
    shared = {"goal_id": goal.id, "status": "proposed", "origin_message_id": message_id, "created_at": tx.now, **origin}
    for depth, level in groupby(sorted(plan.walk(), key=lambda found: found[2]), key=lambda found: found[2]):
        specs, rows = {}, {}
        for task, group, _ in level:
            parent_id, ancestry = groups[group.key] if group else top
            place = {"parent_task_id": parent_id, "ancestry_json": ancestry, "depth": parent.depth + depth}
            specs[task.key], rows[task.key] = task, {**shared, **place, **_columns(task, masker)}
        for key, task_id in ((row.key, row.id) for row in tx.insert_all(t.tasks, list(rows.values()))):
            ids[key], row = task_id, rows[key]
            if specs[key].tasks:
                groups[key] = (
                    task_id,
                    ancestry_below(row["ancestry_json"], task_id, row["title"], row["acceptance_criteria"]),
                )
    return ids


def _columns(task: TaskSpec, masker: Masker) -> dict[str, Any]:
    return {
        "key": task.key,
        "title": masker.text(task.title),
        "description": masker.text(task.description or task.title),
        "acceptance_criteria": masker.text(task.acceptance_criteria),
        "is_group": bool(task.tasks),
        "max_attempts": task.max_attempts,
        "billing_code": task.billing_code,
        "budget_micros": task.caps.micros,
        "budget_tokens": task.caps.tokens,
        "limit_keys": ["none"],
        "heartbeat_config_json": task.heartbeat and task.heartbeat.model_dump(),
    }


def approve_tasks(
    tx: Tx,
    goal: Row,
    parent: Row,
    plan: PlanSpec,
    ids: Mapping[str, int],
    agents: Mapping[str, int],
    *,
    model_written: bool,
    earlier: Mapping[str, Row] | None = None,
) -> None:
    """Approve proposed tasks: earmark their budgets, freeze their verifiers and link them. `earlier` is by key."""
    earlier = earlier or {}
    above: dict[str | None, tuple[list[str], str | None]] = {None: (parent.limit_keys, parent.billing_code)}
    root = tx.get(t.tasks, goal.root_task_id) if model_written else None
    rows, budgets, edges = [], [], []
    protect: set[str] = set()
    frozen = digests(tx, goal.workdir, goal.workspace, (task.verifier for task, _, _ in plan.walk()))
    for task, group, _ in plan.walk():
        task_id = ids[task.key]
        keys, billing_code = above[group.key if group else None]
        if task.caps.limited:
            keys = [f"task:{task_id}", *keys]
            budgets.append((keys, task.caps))
        above[task.key] = keys, task.billing_code or billing_code
        protect.update(task.verifier.protect if task.verifier else ())
        owners = rules.as_owners_check(root, task.verifier) if root else None
        verifier = freeze(owners or task.verifier, agents, model_written and not owners, frozen)
        rows.append(
            {
                "_id": task_id,
                "status": TaskStatus.APPROVED.value,
                "approved_at": tx.now,
                "limit_keys": keys,
                "billing_code": above[task.key][1],
                "required_agent_id": task.agent and agents[task.agent],
                "retry_of_task_id": earlier[task.key].id if task.key in earlier else None,
                "verifier_config_json": verifier,
            }
        )
        if group or parent.is_group:
            edges.append((ids[group.key] if group else parent.id, task_id))
    known = {key: task.id for key, task in earlier.items()} | dict(ids)
    edges += [(ids[key], known[after]) for key, waits in prerequisites(plan).items() for after in waits]
    tx.update_many(t.tasks, rows)
    task_graph.connect(tx, edges, done={task.id for task in earlier.values() if task.status == TaskStatus.DONE})
    mark(tx, goal.id)
    limits.earmark(tx, goal.owner_user_id, budgets)
    if not protect.issubset(goal.protected_json):
        tx.update(t.goals, goal.id, protected_json=sorted(protect.union(goal.protected_json)))
    messages.events(tx, goal, "task.approved", [(task_id, f"Task {key} is approved.") for key, task_id in ids.items()])


def digests(tx: Tx, workdir: str, mode: str | None, verifiers: Iterable[VerifierSpec | None]) -> Digests | None:
    """Of the files that each verifier protects. In copies the change itself tells what was touched, so None."""
    if mode == WorkspaceMode.COPY:
        return None
    patterns = frozenset(tuple(each.protect) for each in verifiers if each and each.protect)
    # A folder of the server's own isn't made yet, and has another name at each try of the transaction.
    return tx.outside(protected_files.fingerprints, workdir, patterns) if patterns and Path(workdir).is_dir() else {}


def freeze(
    verifier: VerifierSpec | None, agents: Mapping[str, int], model_written: bool, protected: Digests | None
) -> dict[str, Any] | None:
    """A verifier as it is stored."""
    if verifier is None or verifier.kind == "auto":
        return None
    return verifier.model_dump(exclude={"agent"}) | {
        "agent_id": verifier.agent and agents[verifier.agent],
        "model_written": model_written,
        "frozen": None if protected is None else protected.get(tuple(verifier.protect), {}),
    }


def planned(tx: Tx, goal: Row) -> dict[str, Row]:
    """The goal's current plan by key, without the root or agents' own subtasks."""
    groups = sa.select(_T.id).where(_T.goal_id == goal.id, _T.is_group).correlate(None)
    current = (_T.goal_id == goal.id, _T.parent_task_id.in_(groups), _T.approved_at.is_not(None), ~_T.superseded)
    return {task.key: task for task in tx.all(sa.select(t.tasks).where(*current))}


def outline(tx: Tx, goal: Row, tasks: Mapping[str, Row]) -> dict[str, Earlier]:
    """How the `planned` tasks wait for each other."""
    by_id = {task.id: task for task in tasks.values()}
    rejection, found = task_graph.latest_rejection(tx, goal.id), {}
    for key, task in tasks.items():
        doubted = bool(rejection and task.status == TaskStatus.DONE and task.completed_at <= rejection.created_at)
        found[key] = Earlier(task.status in ENDED_BADLY, [], [], doubted)
    live = [task.id for task in tasks.values() if task.status in LIVE_TASK]
    for task_id, after_id in tx.all(sa.select(t.task_deps).where(t.task_deps.c.task_id.in_(live))):
        if other := by_id.get(after_id):
            waiting = found[by_id[task_id].key]
            (waiting.children if other.parent_task_id == task_id else waiting.after).append(other.key)
    return found
