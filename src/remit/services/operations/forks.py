"""Forking and continuing a run: a new run that starts from a copy of another's steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import Field

from remit.domain import allow_rules, python_tools
from remit.domain.attachments import listed_in, listing
from remit.domain.errors import Conflict, Invalid
from remit.domain.grants import Grant
from remit.domain.ids import new_id, short_id
from remit.domain.money import Caps
from remit.domain.parsing import refuse
from remit.domain.specs import AgentSpec, Budgeted, Fallbacks, FollowUp, Label, Prose, Rules, Steps, Words
from remit.domain.states import LIVE_GOAL, LIVE_RUN, Role, StepType, WorkspaceMode
from remit.providers import catalog, vision
from remit.services.core import access, attachments, file_contents, vault, views, workspaces
from remit.services.core.actors import Actor
from remit.services.core.steps import Step, append_steps, missing_results, new_step, read_steps
from remit.services.execution.program_runs import EXEC
from remit.services.money import limits
from remit.services.operations import contexts, runs
from remit.services.planning.follow_up import same_folder
from remit.services.queue.runs import add_run
from remit.services.team import authority, roster
from remit.store import tables as t
from remit.store.transaction import Row, Tx
from remit.workspaces import host

# The source paid for these and spent the time. On a copy they would be counted twice.
_UNBILLED = dict.fromkeys(
    ("model", "input_tokens", "output_tokens", "cost_micros", "metering", "usage")
) | dict.fromkeys(("first_tool", "latency_ms", "started_at"))
_INHERITED = {"own_tools": False, "edit_count": 0, "model_written": False}


class ForkSpec(Budgeted):
    """The steps before `at` are reused. What isn't given is as in the source, except the budget."""

    at: Annotated[int, Field(ge=0)]
    model: Label | None = None
    fallback_models: Fallbacks | None = None
    system_prompt: Prose | None = None
    message: Words | None = None
    max_steps: Steps | None = None
    workdir: Label | None = None
    auto_approve: bool = False
    allow: Rules = []


def create(tx: Tx, actor: Actor, run_id: str, spec: ForkSpec) -> views.Run:
    """Queue the fork. It stands outside any goal, on a budget of its own, with no more authority than its source."""
    actor.require_person("fork a run")
    source = access.run(tx, actor, run_id, "own")
    agent = tx.find(t.agents, source.agent_id)
    _require_forkable(tx, source, agent, spec)
    kept = _reused(read_steps(tx, source.id), spec)
    if (turns := _turns(kept)) >= (spec.max_steps or source.max_steps):
        raise Invalid(f"The reused steps already hold {turns} model calls. Pass a --max-steps above that.")
    same_tools = source.role == Role.SOLO  # the tools that come with a task stay behind
    same_brief = same_tools and not spec.workdir
    frozen: dict[str, Any] = {
        "tool_schemas": source.tool_schemas if same_tools else None,
        "brief": source.brief if same_brief else None,
    }
    same_prompt = spec.system_prompt in (None, source.system_prompt) and frozen["brief"] == source.brief
    workdir = authority.choose_workdir(tx, actor, spec.workdir, "") if spec.workdir else source.workdir
    steps = _copies(kept, signatures_hold=same_tools and same_prompt)
    files = None if spec.workdir else _files_at(tx, source, kept)
    return _queue(tx, actor, source, spec, steps, files, workdir=workdir, **frozen)


def _files_at(tx: Tx, source: Row, kept: Sequence[Step]) -> dict[str, Any] | None:
    """The workspace of a fork: a private copy of its source's files at that step. None if it must work in place."""
    grant = Grant.load(source.config["grant"])
    if not grant.can_write or (grant.runs_commands and host.copy_problem(tx.settings)):
        return None
    workspace = workspaces.of_run(tx, source)
    if not (workspace and workspace.manifest and source.base_tree) or workspace.pruned_at:
        return {}  # it starts from the folder as it is now
    trees = (step["extra"]["tree"] for step in reversed(kept) if "tree" in (step["extra"] or ()))
    return {"manifest": workspace.manifest, "base_tree": source.base_tree, "head_tree": next(trees, source.base_tree)}


def continue_run(tx: Tx, actor: Actor, run_id: str, spec: FollowUp) -> views.Run:
    """Queue a fork from the very end of a finished lone run, with as many model calls again as that was allowed.

    A message of a thread is followed by the thread's next message instead.
    """
    actor.require_person("continue a run")
    source = access.run(tx, actor, run_id, "own")
    _require_continuable(tx, source)
    kept = [] if source.thread else read_steps(tx, source.id)  # a thread has its history already
    kept += missing_results(kept, source.started_step_id)
    allowance = spec.max_steps or source.config.get("allowance", source.max_steps)
    contents = attachments.inspected(tx, spec.files)
    text = file_contents.with_texts(spec.text, contents)
    changes: dict[str, Any] = {"at": len(kept), "message": text, "max_steps": _turns(kept) + allowance}
    fork = ForkSpec.model_construct(**spec.model_dump(exclude={"text", "files", "timeout"}) | changes)
    return _queue(
        tx,
        actor,
        source,
        fork,
        _copies(kept, signatures_hold=False),  # it is told of its folder and its tools afresh
        workspaces.unapplied(workspaces.of_run(tx, source)) or None,
        {"allowance": allowance},
        contents,
        workdir=same_folder(tx, actor, source.workdir),
        deadline_at=None if spec.timeout is None else tx.db_time() + spec.timeout,
        continued_from_run_id=source.id,
        follow_up=vault.masker(tx, actor.user_id).text(text),
    )


def latest_in(tx: Tx, actor: Actor, workdir: str) -> str:
    """The id of the actor's newest lone run in a folder. A program under `remit exec` is no conversation."""
    run, folder = t.runs.c, authority.choose_workdir(tx, actor, workdir, "")
    here = (run.user_id == actor.user_id, run.role == Role.SOLO.value, run.workdir == folder, run.harness != EXEC)
    if found := tx.scalar(sa.select(run.id).where(*here).order_by(run.id.desc()).limit(1)):
        return str(found)
    raise Invalid(
        f"There is no run in {folder} to continue. Leave out --continue to start one, "
        "or use `remit runs continue ID TEXT` or `remit goals continue ID TEXT`."
    )


def _turns(steps: Sequence[Step]) -> int:
    return max((step["turn"] or 0 for step in steps), default=0)


def _queue(
    tx: Tx,
    actor: Actor,
    source: Row,
    spec: ForkSpec,
    steps: list[Step],
    files: dict[str, Any] | None,
    more_config: dict[str, Any] | None = None,
    contents: Sequence[file_contents.Content] = (),
    **columns: Any,
) -> views.Run:
    """With `files`, the columns of a workspace, the run works in a private copy."""
    agent, grant = tx.find(t.agents, source.agent_id), Grant.load(source.config["grant"])
    if problems := list(allow_rules.grant_problems(spec.allow, grant)):
        raise refuse(problems)
    config, caps = _config(tx, actor, source, agent, spec), Caps.or_default(spec.budget, spec.budget_tokens)
    model = catalog.resolve(str(config.model), tx.settings)
    authority.require_prices(tx, [model.spec, *config.fallback_models], caps)
    grant = replace(grant, models=grant.models.union(spec.fallback_models or ()))
    fork_id, prompt, prompt_files, added = new_id(), source.prompt, listed_in(source.config), attachments.of(contents)
    vision.require_taken(model, added if "follow_up" in columns else prompt_files)
    if source.thread and "follow_up" in columns:
        prompt, spec = columns["follow_up"], spec.model_copy(update={"message": None})
        columns |= {"thread": source.thread, "follow_up": None}
        prompt_files = tuple(added)
    else:
        columns |= {"forked_from_run_id": source.id, "forked_at_step": len(steps)}
        if source.thread_offset is not None:  # it is shown what its source was shown of a thread
            columns |= {"thread_offset": source.thread_offset, "history_start": source.history_start}
            more_config = {**(more_config or {}), "history": source.config["history"]}
    limits.create(tx, actor.user_id, f"run:{fork_id}", caps)
    mode = WorkspaceMode.IN_PLACE if files is None else WorkspaceMode.COPY
    run = add_run(
        tx,
        actor.user_id,
        config,
        grant,
        prompt,
        agent=agent,
        config={key: source.config.get(key, default) for key, default in _INHERITED.items()}
        | listing(prompt_files)
        | (more_config or {}),
        id=fork_id,
        limit_keys=[f"run:{fork_id}"],
        auto_approve=spec.auto_approve,
        allow_json=spec.allow or None,
        context_json=contexts.stored_with(tx, source),
        model_calls=_turns(steps),
        workspace=mode.value if grant.can_write else None,
        **columns,
    )
    if files is not None:
        workspaces.add(tx, workspaces.key_of(run), run.user_id, run.workdir, mode, run_id=run.id, **files)
    if spec.message:
        text, sender = vault.masker(tx, actor.user_id).text(spec.message), tx.get(t.users, actor.user_id).email
        steps = [*steps, new_step(StepType.MESSAGE, content=text, extra={"sender": sender, **listing(added)})]
    fork = append_steps(tx, fork_id, steps)
    attachments.store(
        tx, fork, contents, [*prompt_files, *(file for step in steps for file in listed_in(step["extra"]))]
    )
    return runs.view(tx, fork)


def _require_continuable(tx: Tx, source: Row) -> None:
    name, agent = short_id(source.id), tx.find(t.agents, source.agent_id)
    if source.goal_id:
        why = (
            f"it is part of goal {source.goal_id}. Follow up on that with `remit goals continue {source.goal_id} TEXT`"
        )
    elif source.harness != "builtin":
        why = "it was a program, whose conversation Remit can't take up. Start a new run with `remit run`"
    elif source.status in LIVE_RUN:
        why = (
            f"it is still {source.status}. Write to it with `remit runs say {name} TEXT`, "
            f"go on with `remit runs resume {name}`, or cancel it first"
        )
    elif source.pruned_at and source.thread:
        why = "its system prompt and context were pruned. Send the thread's next message with `remit run --thread`"
    elif source.pruned_at:
        why = "its steps were pruned. Start a new run with `remit run`"
    elif not (why := (agent and roster.unavailable(agent)) or ""):
        return
    raise Conflict(f"Run {name} can't be continued: {why}.", code="not_continuable")


def _require_forkable(tx: Tx, source: Row, agent: Row | None, spec: ForkSpec) -> None:
    goal = tx.find(t.goals, source.goal_id)
    if source.harness != "builtin" or source.role not in (Role.SOLO, Role.WORK):
        why = "only a prompt or a task that Remit's own loop worked on can be. Start a new run instead"
    elif source.pruned_at:
        why = "its steps were pruned. Start a new run instead"
    elif goal and goal.status in LIVE_GOAL and goal.protected_json and not spec.workdir:
        why = "its goal is still at work, and protects files in the same folder. Pass another --workdir"
    elif not (why := (agent and roster.unavailable(agent)) or ""):
        return
    raise Conflict(f"Run {source.id} can't be forked: {why}.", code="not_forkable")


def _config(tx: Tx, actor: Actor, source: Row, agent: Row | None, spec: ForkSpec) -> AgentSpec:
    fallbacks = spec.fallback_models and authority.choose_fallbacks(tx, actor, None, spec.fallback_models)
    changes: dict[str, Any] = {
        "fallback_models": source.config.get("fallback_models", []) if fallbacks is None else fallbacks,
        "model": authority.choose_model(tx, actor, spec.model) if spec.model else source.model,
        "system_prompt": source.system_prompt if spec.system_prompt is None else spec.system_prompt,
        "max_steps": spec.max_steps or source.max_steps,
        "tools": source.config["tools"],
        "harness": source.harness,
        "output_schema": source.config.get("output_schema"),
        **{key: source.config.get(key, []) for key in ("subagents", "command")},
        **{key: source.config["grant"][key] for key in ("skills", "mcp_servers")},
    }
    own = AgentSpec.model_construct(name=agent.name if agent else "agent", **changes)
    return python_tools.with_needs(own, python_tools.load(source.needs))


def _reused(steps: list[Step], spec: ForkSpec) -> list[Step]:
    """A reply is redone whole, and a reused call keeps its result, so that it never runs again."""
    if spec.at > len(steps):
        raise Invalid(f"The run has {len(steps)} steps, so --at is from 0 to {len(steps)}, not {spec.at}.")
    end = spec.at
    if end < len(steps) and (turn := steps[end]["turn"]):
        end = next(step["step_index"] for step in steps if step["turn"] == turn)
    results = {step["call_step_id"]: step["step_index"] for step in steps}
    for step in steps:
        if step["step_index"] < end and step["step_type"] == StepType.TOOL_CALL:
            if step["id"] not in results:
                index = step["step_index"]
                raise Invalid(f"The call at step {index} has no result to reuse. Fork with --at {index} or earlier.")
            end = max(end, results[step["id"]] + 1)
    if end and steps[end - 1]["step_type"] == StepType.FINAL_ANSWER and not spec.message:
        raise Invalid("The reused steps end with the answer. Fork at an earlier step, or add a --message.")
    return steps[:end]


def _copies(steps: Sequence[Step], *, signatures_hold: bool) -> list[Step]:
    """Signed reasoning is void once the system prompt or the tools have changed."""
    ids = {step["id"]: new_id() for step in steps}
    dropped = ("retryable",) if signatures_hold else ("retryable", "opaque", "issuer")

    def copy(step: Step) -> Step:
        extra: dict[str, Any] = {name: value for name, value in (step["extra"] or {}).items() if name not in dropped}
        links = {"id": ids[step["id"]], "call_step_id": ids.get(step["call_step_id"])}
        return {**step, **_UNBILLED, **links, "extra": {**extra, "reused_from": step["id"]}}

    return [copy(step) for step in steps]
