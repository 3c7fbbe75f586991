"""A goal that follows up on a finished one: the same folder, team, grant and check, and what happened so far."""

from dataclasses import replace

import sqlalchemy as sa

from remit.domain.errors import Conflict, Invalid
from remit.domain.grants import Grant
from remit.domain.ids import new_id
from remit.domain.money import Caps
from remit.domain.parsing import parse, refuse
from remit.domain.specs import FollowUp, GoalSpec, VerifierSpec
from remit.domain.states import LIVE_GOAL
from remit.domain.text import clip, one_line
from remit.services.core import messages
from remit.services.core.actors import Actor
from remit.services.planning import new_goal, workspace_mode
from remit.services.team import authority, roster
from remit.services.workflow import coordinator
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_T = t.tasks.c
_KEPT = ("max_spawn_depth", "max_steps", "max_parallel", "require_verified")
# Every agent of the follow-up reads these, so each part is short.
_ASKED_CHARS, _SUMMARY_CHARS, _RESULTS_CHARS, _MAX_TASKS = 4000, 2000, 4000, 30


def create(tx: Tx, actor: Actor, source: Row, wanted: FollowUp) -> Row:
    """A coordinator plans it, even if the source's plan was its owner's."""
    if source.status in LIVE_GOAL:
        raise Conflict(
            f"Goal {source.id} is {source.status}, and only a finished goal can be continued. Write to it with "
            f"`remit goals say {source.id} TEXT`, go on with `remit goals resume {source.id}`, or cancel it first.",
            code="wrong_state",
        )
    if wanted.files:
        raise Invalid("A goal takes no files. Put them in its folder, where its agents can read them.")
    root, team = tx.get(t.tasks, source.root_task_id), roster.members(tx, source.id)
    check = root.verifier_config_json or {}
    reviewer = next((agent for agent in team if agent.id == check.get("agent_id")), None)
    verifier = {key: check[key] for key in VerifierSpec.model_fields if key in check}
    terms = {
        **{name: getattr(source, name) for name in _KEPT},
        "fallback_models": source.fallback_models_json,
        **wanted.model_dump(exclude={"text", "files"}, exclude_none=True),
        "title": one_line(wanted.text.strip().partition("\n\n")[0], 100),
        "description": f"{wanted.text.strip()}\n\n{_background(tx, source)}",
        "context": source.context_json,
        "acceptance_criteria": root.acceptance_criteria,
        "verifier": {**verifier, "agent": reviewer and reviewer.name} if verifier else None,
    }
    spec = parse(GoalSpec, terms)
    model = authority.choose_model(tx, actor, spec.model) if spec.model or not source.model else source.model
    grant, caps = Grant.load(source.grant_json), Caps.or_default(spec.budget, spec.budget_tokens)
    models = [model, *authority.choose_fallbacks(tx, actor, None, spec.fallback_models)]
    grant = replace(grant, models=grant.models.union(models))
    authority.require_prices(tx, models, caps)
    if problems := list(new_goal.rule_problems(spec, grant, map(authority.spec_of, team))):
        raise refuse(problems)

    workdir = same_folder(tx, actor, source.workdir)
    origin = {"model": model, "trace_id": new_id(), "continued_from_goal_id": source.id}
    goal = new_goal.insert(tx, actor, spec, grant, caps, workdir, **origin)
    goal = workspace_mode.add(tx, goal, workspace_mode.following(tx, source, spec, grant))
    for agent in team:
        if agent is reviewer or not agent.retired_at:
            roster.enlist(tx, goal, agent)
    goal = tx.update(
        t.goals,
        goal.id,
        root_task_id=new_goal.insert_root(tx, goal, spec, {agent.name: agent.id for agent in team}).id,
        coordinator_agent_id=coordinator.agent_for(tx, actor.user_id, model).id,
        protected_json=source.protected_json,
    )
    messages.event(tx, goal, "goal.continued", f"It continues goal {source.id}.", sender=actor)
    coordinator.start(tx, goal)
    return goal


def same_folder(tx: Tx, actor: Actor, workdir: str) -> str:
    """A folder that an admin named must still exist, and its user must still be an admin."""
    is_servers = workdir.startswith(f"{tx.settings.workspaces_dir}/")
    return workdir if is_servers else authority.choose_workdir(tx, actor, workdir, "")


def _background(tx: Tx, source: Row) -> str:
    planned = (_T.goal_id == source.id, _T.id != source.root_task_id, ~_T.superseded, ~_T.is_group)
    tasks = tx.all(sa.select(t.tasks).where(*planned, _T.approved_at.is_not(None)).order_by(_T.id).limit(_MAX_TASKS))
    share = _RESULTS_CHARS // max(len(tasks), 1)
    results = [f"- {one_line(task.title)} ({task.status}): {one_line(_outcome(task), share)}" for task in tasks]
    if len(tasks) == _MAX_TASKS:
        results.append(f"(At most {_MAX_TASKS} tasks are listed.)")
    asked = source.description if source.title.rstrip("…") in one_line(source.description, 200) else None
    sections = {
        "Earlier, the owner asked": clip(asked or f"{source.title}\n{source.description}", _ASKED_CHARS),
        "Its agents reported": "\n".join(results),
        "It ended with": clip(source.summary or source.reason or "", _SUMMARY_CHARS),
    }
    opening = f"The rest is background: this follows earlier work in the same folder, which was {source.status}."
    return "\n\n".join([opening, *(f"{heading}:\n{text}" for heading, text in sections.items() if text)])


def _outcome(task: Row) -> str:
    return (task.result if task.status == "done" else task.failure_reason) or ""
