"""Operations on runs."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from remit.domain import allow_rules
from remit.domain.attachments import listed_in, listing
from remit.domain.errors import Conflict, Invalid
from remit.domain.grants import READ_TOOLS, Grant
from remit.domain.ids import new_id
from remit.domain.money import Caps
from remit.domain.parsing import refuse
from remit.domain.python_tools import NO_PYTHON_TOOLS, PythonTools
from remit.domain.specs import AgentSpec, Budgeted, RunSpec, chosen_tools
from remit.domain.states import LIVE_RUN, GoalStatus, Role, RunStatus, Wait, WorkspaceMode
from remit.providers import catalog, vision
from remit.services.core import access, attachments, file_contents, messages, paging, views, workspaces
from remit.services.core.actors import Actor
from remit.services.money import limits
from remit.services.operations import agents, goals
from remit.services.queue import provider_health, threads
from remit.services.queue.mail import mail_run
from remit.services.queue.runs import add_runs, new_run
from remit.services.queue.waiting import unpause, wake_all
from remit.services.team import authority, roster
from remit.services.workflow import prompts, run_end
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx, Values

_R = t.runs.c
_LISTED_CHARS = 1000
_LONG = ("prompt", "follow_up", "final_answer", "error")
_SUMMARY = sa.select(
    *(_R[name] for name in views.RunSummary.model_fields if name not in (*_LONG, "agent")),
    *(sa.func.substr(_R[name], 1, _LISTED_CHARS).label(name) for name in _LONG),
    t.agents.c.name.label("agent"),
).outerjoin(t.agents, t.agents.c.id == _R.agent_id)
_STEP_FIELDS = list(views.Step.model_fields)
_STEP_FIELDS.remove("attachments")
_STEPS = (
    sa.select(*(t.steps.c[name] for name in _STEP_FIELDS))
    .add_columns(sa.case((t.steps.c.turn.is_(None), t.steps.c.extra)))  # a reply's is large, and names no files
    .where(among(t.steps.c.run_id, "runs"))
    .order_by(t.steps.c.run_id, t.steps.c.step_index)
)
_SETUP_OPTIONS = attrgetter("model", "fallback_models", "max_steps", "output_schema", "tools", "allow")
_OWN = sa.select(t.runs).where(among(_R.id, "ids"), _R.user_id == sa.bindparam("user"))


class Start(NamedTuple):
    """A run, with what the program that starts it brings: functions, and perhaps its agent's definition."""

    spec: RunSpec
    python_tools: PythonTools = NO_PYTHON_TOOLS
    definition: AgentSpec | None = None


class _Setup(NamedTuple):
    """What runs that start together mostly have in common."""

    agent: Row | None
    definition: AgentSpec
    grant: Grant
    model: catalog.Model | None


def create(tx: Tx, actor: Actor, spec: RunSpec, python_tools: PythonTools = NO_PYTHON_TOOLS) -> views.Run:
    return view(tx, start(tx, actor, spec, python_tools))


def start(tx: Tx, actor: Actor, spec: RunSpec, python_tools: PythonTools = NO_PYTHON_TOOLS, **values: Any) -> Row:
    """Queue a run outside any goal. `values` are further columns of the run, and win."""
    return start_all(tx, actor, [Start(spec, python_tools)], **values)[0]


def start_all(tx: Tx, actor: Actor, starts: Sequence[Start], **values: Any) -> list[Row]:
    actor.require_person("start a run")
    new, agent, defined, last_inputs = [], None, None, None
    for spec, python_tools, definition in starts:
        if definition is None:
            agent = tx.once(access.agent, actor, spec.agent) if spec.agent else None
        elif definition != defined:
            agent = agents.store(tx, actor, definition, python_tools)
        defined = definition
        if (inputs := (agent, python_tools, _SETUP_OPTIONS(spec))) != last_inputs:
            setup, last_inputs = _setup(tx, actor, spec, agent, python_tools), inputs
        new.append(_described(tx, actor, spec, setup, values))
    if "limit_keys" not in values:
        limits.create_all(tx, actor.user_id, {run["limit_keys"][0]: caps for run, caps in new})
    added = add_runs(tx, [run for run, _ in new])
    for run, (spec, *_) in zip(added, starts, strict=True):
        if spec.files:
            attachments.store(tx, run, attachments.inspected(tx, spec.files))
    return added


def _setup(tx: Tx, actor: Actor, spec: RunSpec, agent: Row | None, python_tools: PythonTools) -> _Setup:
    """Of `spec`, this reads only `_SETUP_OPTIONS`."""
    if agent and (why := _cannot_run(agent)):
        raise Conflict(f"The run can't start: {why}.", code="agent_unavailable")
    base = authority.spec_of(agent) if agent else _plain_agent()
    named = spec.model or base.model
    model = authority.choose_model(tx, actor, named) if named or base.harness == "builtin" else None
    config = base.model_copy(update={"model": model, "max_steps": spec.max_steps or base.max_steps})
    config.output_schema = spec.output_schema or base.output_schema
    grant = authority.acting(tx, agent, None) if agent else authority.asked_by(config)
    if spec.tools is not None:  # the person's word, for this run alone
        config.tools = chosen_tools(spec.tools, (name for name in base.tools if name in grant.tools))
        grant = replace(grant, tools=authority.asked_by(config).tools)
    if spec.fallback_models is not None:
        config.fallback_models = authority.choose_fallbacks(tx, actor, config, spec.fallback_models)
        grant = replace(grant, models=grant.models.union(config.fallback_models))
    unknown = authority.name_problems(tx, actor.user_id, chosen_tools(spec.tools or (), ()), (), python_tools)
    if problems := [*unknown, *allow_rules.grant_problems(spec.allow, grant)]:
        raise refuse(problems)
    return _Setup(agent, python_tools.equip(config), grant, catalog.resolve(model, tx.settings) if model else None)


def _described(tx: Tx, actor: Actor, spec: RunSpec, setup: _Setup, values: Values) -> tuple[Values, Caps]:
    agent, config, grant, model = setup
    if config.harness != "builtin" and (spec.thread or config.output_schema):
        raise Invalid(f"Agent {config.name} is a program, and only Remit's own loop has threads and typed output.")
    caps = Caps.or_default(spec.budget, spec.budget_tokens)
    contents = attachments.inspected(tx, spec.files)
    if (files := attachments.of(contents)) and config.harness != "builtin":
        raise Invalid(
            f"Agent {config.name} is a program. Put images and PDFs in its folder, and name them in the prompt."
        )
    if model:
        model.require_price(caps)
        authority.require_prices(tx, config.fallback_models, caps)
        vision.require_taken(model, files)
    run_id = new_id()
    folder = threads.folder_name(actor.user_id, spec.thread) if spec.thread else run_id
    columns: dict[str, Any] = {
        "id": run_id,
        "workdir": authority.choose_workdir(tx, actor, spec.workdir, folder),
        **({"thread": spec.thread} if spec.thread else {}),
        **({"workspace": WorkspaceMode.IN_PLACE.value} if grant.can_write else {}),
        "auto_approve": spec.auto_approve,
        **({"context_json": spec.context} if spec.context else {}),
        "allow_json": spec.allow or None,
        "deadline_at": None if spec.timeout is None else tx.db_time() + spec.timeout,
        "limit_keys": [f"run:{run_id}"],
        "config": {"own_tools": spec.tools is not None, **listing(files)},
    }
    prompt = file_contents.with_texts(spec.prompt, contents)
    return new_run(tx, actor.user_id, config, grant, prompt, agent=agent, **{**columns, **values}), caps


def _plain_agent() -> AgentSpec:
    return AgentSpec(name="agent", system_prompt=prompts.SOLO, tools=list(READ_TOOLS), autonomy_tier="assisted")


def _cannot_run(agent: Row) -> str | None:
    if agent.harness == "external" or agent.is_coordinator:
        return f"agent {agent.name} works only inside a goal"
    return roster.unavailable(agent)


def get(tx: Tx, actor: Actor, run_id: str) -> views.Run:
    return view(tx, access.run(tx, actor, run_id))


def view(tx: Tx, run: Row) -> views.Run:
    """For a caller that has already checked access."""
    return _view_all(tx, [run])[0]


def get_all(tx: Tx, actor: Actor, run_ids: Sequence[str]) -> list[views.Run]:
    """A person's own runs that end together take as few statements as one."""
    own = {run.id: run for run in tx.all(_OWN, {"ids": run_ids, "user": actor.user_id})} if actor.is_person else {}
    return _view_all(tx, [own.get(run_id) or access.run(tx, actor, run_id) for run_id in run_ids])


def _view_all(tx: Tx, runs: Sequence[Row]) -> list[views.Run]:
    rows = groupby(tx.execute(_STEPS, {"runs": [run.id for run in runs]}), attrgetter("run_id"))
    steps = {run_id: [_step(row) for row in own] for run_id, own in rows}
    nearest = limits.view_all(tx, [run.limit_keys[0] for run in runs])
    return [_view(tx, run, steps.get(run.id, []), limit) for run, limit in zip(runs, nearest, strict=True)]


def _step(row: Row) -> views.Step:
    return views.Step.model_validate(dict(zip(_STEP_FIELDS, row, strict=False), attachments=listed_in(row[-1])))


def _view(tx: Tx, run: Row, steps: list[views.Step], limit: views.Limit | None) -> views.Run:
    is_typed = "output_schema" in run.config and run.final_answer is not None
    output = json.loads(run.final_answer) if is_typed else None
    more = {"agent": run.config["agent"], "allow": run.allow_json or [], **files_of(tx, run)}
    return views.Run.of(run, output=output, limit=limit, attachments=listed_in(run.config), steps=steps, **more)


def files_of(tx: Tx, run: Row) -> dict[str, Any]:
    """A goal's run has changes of its own, but it is the goal that is applied."""
    if run.role == Role.SOLO:
        return views.files_of(workspaces.of_run(tx, run))
    return {"changes": run.changes_json or [], "workspace": run.workspace or WorkspaceMode.IN_PLACE}


def summary(tx: Tx, actor: Actor, run_id: str) -> views.RunSummary:
    """The run without its steps."""
    run = access.run(tx, actor, run_id)
    return views.RunSummary.of(run, agent=run.config["agent"])


def ahead_of(tx: Tx, actor: Actor, run_id: str) -> views.RunSummary:
    """The message whose turn it is in the run's thread, or else the run itself."""
    run = access.run(tx, actor, run_id)
    first = threads.first_live(tx, run.user_id, run.thread) if run.waiting_for == Wait.THREAD else None
    return summary(tx, actor, (first or run).id)


def steps(
    tx: Tx, actor: Actor, run_id: str, cursor: str | None = None, limit: int = paging.MAX_LIMIT
) -> views.Page[views.Step]:
    """Oldest first. The cursor is a step index."""
    query = sa.select(t.steps).where(t.steps.c.run_id == access.run(tx, actor, run_id).id)
    rows, after = paging.fetch(tx, query, t.steps.c.step_index, cursor, limit, oldest_first=True)
    return views.Page(items=[views.Step.of(row) for row in rows], next=after)


def page(
    tx: Tx,
    actor: Actor,
    *,
    status: RunStatus | None = None,
    goal: int | str | None = None,
    agent: str | None = None,
    search: str | None = None,
    thread: str | None = None,
    cursor: str | None = None,
    limit: int = paging.DEFAULT_LIMIT,
) -> views.Page[views.RunSummary]:
    actor.require_person("list runs")
    filters = paging.matching(
        t.runs,
        status=status,
        goal_id=None if goal is None else access.goal(tx, actor, goal).id,
        agent_id=None if agent is None else access.agent(tx, actor, agent).id,
    )
    if thread is not None:
        filters += [_R.user_id == actor.user_id, _R.thread == str(thread)]
    if search:  # SQLite's LIKE ignores case as it is, without copying each prompt
        finders = (column.icontains if tx.postgres else column.contains for column in (_R.prompt, _R.follow_up))
        filters.append(sa.or_(*(find(search, autoescape=True) for find in finders)))
    if goal is None:  # a goal has been checked already, and this would lead away from its index
        filters.append(access.visible(tx, actor, _R.user_id, _R.goal_id))
    rows, after = paging.fetch(tx, _SUMMARY.where(*filters), _R.id, cursor, limit)
    return views.Page(items=[views.RunSummary.of(row) for row in rows], next=after)


def of_task(tx: Tx, task_id: int) -> list[views.RunSummary]:
    return [views.RunSummary.of(row) for row in tx.all(_SUMMARY.where(_R.task_id == task_id).order_by(_R.id))]


def _live(tx: Tx, actor: Actor, run_id: str, action: str) -> Row:
    run = access.run(tx, actor, run_id, "own", lock=True)
    if run.status not in LIVE_RUN:
        raise Conflict(f"Run {run.id} is {run.status}, which is final: you can't {action} it.", code="wrong_state")
    return run


def cancel(tx: Tx, actor: Actor, run_id: str) -> views.Run:
    """Cancelling a task's attempt cancels the task, and all below it."""
    run = _live(tx, actor, run_id, "cancel")
    run_end.cancel(tx, run, "Cancelled by its owner.")
    return view(tx, tx.get(t.runs, run.id))


def resume(tx: Tx, actor: Actor, run_id: str, budget: Budgeted | None = None) -> views.Run:
    """Go on from the same step. A budget is the new total of the limit that the run waits on, or else its nearest."""
    run = _live(tx, actor, run_id, "resume")
    raised = budget is not None and (budget.budget is not None or budget.budget_tokens is not None)
    key = run.waiting_on if run.waiting_for == Wait.BUDGET else run.limit_keys[0]
    if raised and "@" in key:
        raise Invalid(
            "This run waits on a monthly limit. Raise it with `users edit` or `agents edit`, --monthly-budget."
        )
    on_goal = key.startswith("goal:")
    if budget and raised and not on_goal:
        _raise_limit(tx, actor, run, key, budget)
    if run.goal_id and (on_goal or tx.get(t.goals, run.goal_id).status == GoalStatus.PAUSED):
        goals.resume(tx, actor, run.goal_id, budget if on_goal else None)
    unpause(tx, _R.id == run.id)
    waits = _R.waiting_for.in_((Wait.BUDGET.value, Wait.RESUME.value))
    wake_all(tx, waits, theirs := _R.goal_id == run.goal_id if run.goal_id else _R.id == run.id)
    provider_health.try_now(tx, theirs)
    return view(tx, tx.get(t.runs, run.id))


def _raise_limit(tx: Tx, actor: Actor, run: Row, key: str, budget: Budgeted) -> None:
    caps = limits.set_caps(tx, run.limit_keys[run.limit_keys.index(key) :], budget)
    if key.startswith("task:"):
        tx.update(t.tasks, int(key.removeprefix("task:")), budget_micros=caps.micros, budget_tokens=caps.tokens)
    body = f"The budget of {limits.describe(key)} is now {caps}."
    messages.post(
        tx, run.user_id, messages.channel_of(tx, run.goal_id), "budget.changed", body, run_id=run.id, sender=actor
    )


def say(tx: Tx, actor: Actor, run_id: str, text: str) -> views.Message:
    """The run reads the message before its next model call."""
    run = _live(tx, actor, run_id, "write to")
    if not text.strip():
        raise Invalid("The message is empty. Write what the agent should know.")
    if run.role == "plan":
        return goals.say(tx, actor, run.goal_id, text)
    if run.role in (Role.CHECK, Role.MERGE, Role.APPLY) or run.harness not in (
        "builtin",
        "external",
        "claude-code",
        "codex",
    ):
        raise Conflict("This run is a program, which has no way to read a message. Cancel it if it is going wrong.")
    return views.Message.of(mail_run(tx, run, text, actor), sender=tx.get(t.users, actor.user_id).email)
