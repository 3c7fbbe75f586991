"""Forking a run: a new run that starts from a copy of another's first steps."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from remit.domain.errors import Conflict, Invalid
from remit.domain.grants import Grant
from remit.domain.ids import new_id
from remit.domain.money import Caps
from remit.domain.specs import AgentSpec, Budgeted, Label, Prose, Steps, Words
from remit.domain.states import LIVE_GOAL, Role, StepType
from remit.providers import catalog
from remit.services.core import access, vault, views
from remit.services.core.actors import Actor
from remit.services.core.steps import Step, append_steps, new_step, read_steps
from remit.services.money import limits
from remit.services.operations import runs
from remit.services.queue.runs import add_run
from remit.services.team import authority, roster
from remit.store import tables as t
from remit.store.transaction import Row, Tx

# The source paid for these and spent the time. On a copy they would be counted twice.
_UNBILLED = dict.fromkeys(
    ("model", "input_tokens", "output_tokens", "cost_micros", "metering", "usage")
) | dict.fromkeys(("first_tool", "latency_ms", "started_at"))


class ForkSpec(Budgeted):
    """The steps before `at` are reused. What isn't given is as in the source, except the budget."""

    at: Annotated[int, Field(ge=0)]
    model: Label | None = None
    system_prompt: Prose | None = None
    message: Words | None = None
    max_steps: Steps | None = None
    workdir: Label | None = None
    auto_approve: bool = False


def create(tx: Tx, actor: Actor, run_id: str, spec: ForkSpec) -> views.Run:
    """Queue the fork. It stands outside any goal, on a budget of its own, with no more authority than its source."""
    actor.require_person("fork a run")
    source = access.run(tx, actor, run_id, "own")
    agent = tx.find(t.agents, source.agent_id)
    _require_forkable(tx, source, agent, spec)
    kept = _reused(read_steps(tx, source.id), spec)
    turns = max((step["turn"] or 0 for step in kept), default=0)
    config = _config(tx, actor, source, agent, spec)
    if turns >= (spec.max_steps or source.max_steps):
        raise Invalid(f"The reused steps already hold {turns} model calls. Pass a --max-steps above that.")
    caps = Caps.or_default(spec.budget, spec.budget_tokens)
    catalog.resolve(str(config.model), tx.settings).require_price(caps)
    fork_id = new_id()
    limits.create(tx, actor.user_id, f"run:{fork_id}", caps)
    same_tools = source.role == Role.SOLO  # the tools that come with a task stay behind
    add_run(
        tx,
        actor.user_id,
        config,
        Grant.load(source.config["grant"]),
        source.prompt,
        agent=agent,
        config={"own_tools": source.config.get("own_tools", False)},
        id=fork_id,
        limit_keys=[f"run:{fork_id}"],
        workdir=authority.choose_workdir(tx, actor, spec.workdir, fork_id) if spec.workdir else source.workdir,
        auto_approve=spec.auto_approve,
        tool_schemas=source.tool_schemas if same_tools else None,
        model_calls=turns,
        forked_from_run_id=source.id,
        forked_at_step=len(kept),
    )
    steps = _copies(kept, signatures_hold=same_tools and config.system_prompt == source.system_prompt)
    if spec.message:
        sender = {"sender": tx.get(t.users, actor.user_id).email}
        steps.append(
            new_step(StepType.MESSAGE, content=vault.masker(tx, actor.user_id).text(spec.message), extra=sender)
        )
    return runs.view(tx, append_steps(tx, fork_id, steps))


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
    changes = {
        "model": authority.choose_model(tx, actor, spec.model) if spec.model else source.model,
        "system_prompt": source.system_prompt if spec.system_prompt is None else spec.system_prompt,
        "max_steps": spec.max_steps or source.max_steps,
        "tools": source.config["tools"],
        "harness": source.harness,
    }
    return (authority.spec_of(agent) if agent else AgentSpec(name="agent")).model_copy(update=changes)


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
