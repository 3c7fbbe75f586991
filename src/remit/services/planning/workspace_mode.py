"""Whether a goal works in private copies or in its folder. It is settled at creation, so no model can change it."""

from collections.abc import Sequence
from typing import Any

from remit.domain import consent
from remit.domain.errors import Invalid
from remit.domain.grants import BUILTIN_TOOLS, Grant
from remit.domain.specs import GoalSpec
from remit.domain.states import WorkspaceMode
from remit.services.core import messages, workspaces
from remit.store import tables as t
from remit.store.transaction import Row, Tx
from remit.workspaces import host


def columns(tx: Tx, spec: GoalSpec, grant: Grant, writers: Sequence[str], *, planned_outside: bool) -> dict[str, Any]:
    """Those of the goal's workspace. Empty if nothing in the goal can change files.

    `writers` are its Python tools that aren't read-only.
    """
    if not grant.can_write:
        return {}
    obstacle = _obstacle(tx, spec, grant, writers, planned_outside=planned_outside)
    if obstacle and spec.workspace == "copy":
        raise Invalid(f"The goal can't have `workspace: copy`, since {obstacle}. Remove that cause, or the key.")
    reason = "its owner asked for that" if spec.workspace == "in_place" else obstacle
    if reason and not spec.apply:
        raise Invalid(
            f"The goal works in place, since {reason}, so its change can't be held back. "
            "Remove that cause, or leave out --no-apply and use `remit goals undo`."
        )
    mode = WorkspaceMode.IN_PLACE if reason else WorkspaceMode.COPY
    return {"mode": mode.value, "reason": reason, "auto_apply": spec.apply, "keep_json": spec.keep}


def _obstacle(tx: Tx, spec: GoalSpec, grant: Grant, writers: Sequence[str], *, planned_outside: bool) -> str | None:
    if "external" in grant.harnesses or planned_outside:
        return "external agents work in the folder itself"
    if writers:
        return f"the Python tool {writers[0]} isn't read-only"
    if servers := sorted(name for name in grant.mcp_servers if not tx.settings.mcp_servers[name].read_only):
        return f"the MCP server {servers[0]} isn't set to read_only"
    if any(task.heartbeat and task.heartbeat.interval_sec for task, _, _ in spec.walk()):
        return "a task on a timer watches the folder itself"
    if (spec.has_commands or grant.runs_commands) and (problem := host.copy_problem(tx.settings)):
        return f"its commands can't be shown a copy: {problem}"
    return None


def following(tx: Tx, source: Row, spec: GoalSpec, grant: Grant) -> dict[str, Any]:
    """The `columns` of a follow-up. It works as its source did, and starts from a change that is yet to be applied."""
    earlier = workspaces.of_goal(tx, source.id)
    if earlier is None:
        return columns(tx, spec, grant, sorted(grant.tools.difference(BUILTIN_TOOLS)), planned_outside=False)
    kept = {name: getattr(earlier, name) for name in ("mode", "reason", "auto_apply", "keep_json")}
    return kept | workspaces.unapplied(earlier)


def add(tx: Tx, goal: Row, values: dict[str, Any]) -> Row:
    """Give a new goal the workspace that `columns` described."""
    _announce_questions(tx, goal)
    if not values:
        return goal
    workspaces.add(tx, workspaces.goal_key(goal.id), goal.owner_user_id, goal.workdir, goal_id=goal.id, **values)
    if values["reason"]:
        messages.event(tx, goal, "workspace.in_place", f"It works in the folder itself, since {values['reason']}.")
    return tx.update(t.goals, goal.id, workspace=values["mode"])


def _announce_questions(tx: Tx, goal: Row) -> None:
    """Its owner may be about to leave it unattended."""
    grant = Grant.load(goal.grant_json)
    runs_their_code = grant.runs_commands or (goal.awaits_baseline and (grant.can_write or grant.acts_outside))
    if not runs_their_code or tx.settings.host_is_sandbox or not tx.get(t.users, goal.owner_user_id).is_admin:
        return
    if problem := host.sandbox_problem(tx.settings):
        text = (
            f"There is no sandbox, since {problem}. So it will wait for your consent before a command runs what agents "
            f"wrote, even with --yes. {consent.WAYS_OUT}"
        )
        messages.event(tx, goal, consent.NOTICE, text)
