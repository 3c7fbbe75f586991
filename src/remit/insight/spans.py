"""Runs and goals as spans, under OpenTelemetry's GenAI conventions. Ids come from rows, so they never change."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.metadata import version
from typing import Any

import orjson
import sqlalchemy as sa

from remit.domain.states import GoalStatus, RunStatus, StepType
from remit.services.core import access
from remit.services.core.actors import Actor
from remit.services.core.steps import Step, read_steps
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_PROVIDERS = {"openai-chat": "openai", "google": "gcp.gemini"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_R = t.runs.c


@dataclass(frozen=True, slots=True)
class Span:
    """Ids are in hex, and times in nanoseconds since 1970."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    is_client: bool
    start: int
    end: int
    attributes: dict[str, str | int]
    error: str | None  # None if it didn't fail


@cache
def resource() -> dict[str, str]:
    return {"service.name": "remit", "service.version": version("remit")}


def of(tx: Tx, actor: Actor, ref: str, content: bool = False) -> list[Span]:
    """The whole trace that a run is part of: itself or, in a goal, the goal with all its runs."""
    tx.snapshot()
    actor.require_person("export a trace")
    run = access.run(tx, actor, ref)
    if not run.goal_id:
        return list(_run_spans(tx, run, None, content))
    goal = tx.get(t.goals, run.goal_id)
    runs = tx.all(sa.select(t.runs).where(_R.goal_id == goal.id).order_by(_R.id))
    return [_goal_span(tx, goal, content), *(span for each in runs for span in _run_spans(tx, each, goal, content))]


def of_ended(tx: Tx, run_ids: Collection[str], content: bool) -> list[Span]:
    """Those of the runs that have ended, and of their goals that have."""
    runs = tx.all(sa.select(t.runs).where(among(_R.id, "ids"), _R.finished_at.is_not(None)), {"ids": list(run_ids)})
    goals = {key: tx.get(t.goals, key) for key in {run.goal_id for run in runs} if key}
    spans = [span for run in runs for span in _run_spans(tx, run, goals.get(run.goal_id), content)]
    return spans + [_goal_span(tx, goal, content) for goal in goals.values() if goal.completed_at]


def _span_id(name: str) -> str:
    return hashlib.blake2b(name.encode(), digest_size=8).hexdigest()


def _span(
    trace_id: str,
    key: str,
    parent: str | None,
    title: tuple[str, str | None],
    times: tuple[datetime, datetime],
    attributes: dict[str, Any],
    error: str | None = None,
) -> Span:
    start, end = ((moment - _EPOCH) // timedelta(microseconds=1) * 1000 for moment in times)
    attributes = {"gen_ai.operation.name": title[0], **attributes, "error.type": None if error is None else "_OTHER"}
    return Span(
        trace_id.replace("-", ""),
        _span_id(key),
        parent and _span_id(parent),
        " ".join(filter(None, title)),
        title[0] == "chat",
        start,
        max(start, end),
        {name: value for name, value in attributes.items() if value is not None},
        error,
    )


def _goal_span(tx: Tx, goal: Row, content: bool) -> Span:
    name = goal.slug if content else f"goal-{goal.id}"  # a slug is made of the owner's words
    attributes = {"gen_ai.workflow.name": name, "remit.goal.id": goal.id, "remit.status": goal.status}
    times = (goal.created_at, goal.completed_at or tx.now)
    error = goal.status if goal.status in (GoalStatus.STUCK, GoalStatus.CANCELLED) else None
    return _span(goal.trace_id, f"goal:{goal.trace_id}", None, ("invoke_workflow", name), times, attributes, error)


def _run_spans(tx: Tx, run: Row, goal: Row | None, content: bool) -> Iterator[Span]:
    trace_id, steps = goal.trace_id if goal else run.id, read_steps(tx, run.id)
    # Usage is on the chat spans alone: back ends add it up over a trace.
    attributes = {
        "gen_ai.conversation.id": run.id,
        "gen_ai.agent.name": run.config["agent"],
        "gen_ai.agent.id": run.agent_id and str(run.agent_id),
        **_model(run.model),
        "remit.status": run.status,
        "remit.role": run.role,
        "remit.task.id": run.task_id,
        "remit.config_hash": run.config_hash or None,
        "remit.forked_from": run.forked_from_run_id,
    }
    if content:
        attributes["gen_ai.system_instructions"] = _json([_text(run.system_prompt)])
        attributes["gen_ai.input.messages"] = _json([_said("user", run.prompt)])
        attributes["gen_ai.output.messages"] = run.final_answer and _output([_text(run.final_answer)], "stop")
    error = ((content and run.error) or "failed") if run.status == RunStatus.FAILED else None
    times = (run.started_at or run.created_at, run.finished_at or tx.now)
    parent = f"goal:{goal.trace_id}" if goal else None
    yield _span(trace_id, run.id, parent, ("invoke_agent", run.config["agent"]), times, attributes, error)
    yield from _step_spans(trace_id, run, steps, content)


def _step_spans(trace_id: str, run: Row, steps: Sequence[Step], content: bool) -> Iterator[Span]:
    calls = {step["id"]: step for step in steps if step["step_type"] == StepType.TOOL_CALL}
    unread = [_said("user", run.prompt)]  # what the next model call is the first to see
    for index, step in enumerate(steps):
        call, attributes = calls.get(step["call_step_id"]), {}
        if step["metering"]:
            title, attributes = ("chat", _model(step["model"]).get("gen_ai.request.model")), _usage(step)
            if content:
                attributes |= {"gen_ai.input.messages": _json(unread), "gen_ai.output.messages": _reply(steps, index)}
        elif call and index >= (run.forked_at_step or 0):
            title = ("execute_tool", step["tool_name"])
            attributes = {"gen_ai.tool.name": step["tool_name"], "gen_ai.tool.call.id": call["id"]}
            if content:
                attributes["gen_ai.tool.call.arguments"] = _json(call["tool_input"])
                attributes["gen_ai.tool.call.result"] = step["tool_output"]
        if step["turn"]:
            unread = []
        elif call:
            result = {"type": "tool_call_response", "id": call["id"], "response": step["tool_output"]}
            unread.append({"role": "tool", "parts": [result]})
        elif step["step_type"] == StepType.MESSAGE:
            unread.append(_said("user", step["content"]))
        if attributes:
            attributes |= {"gen_ai.conversation.id": run.id, "remit.step.index": index}
            error = ((content and (step["content"] or step["tool_output"])) or "failed") if step["is_error"] else None
            times = (step["started_at"] or step["created_at"], step["created_at"])
            yield _span(trace_id, step["id"], run.id, title, times, attributes, error)


def _model(spec: str | None) -> dict[str, Any]:
    """A model that was reported from outside may have no provider, or no name at all."""
    provider, _, name = (spec or "").partition(":")
    if not name:
        return {"gen_ai.request.model": spec or None}
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name}


def _usage(step: Step) -> dict[str, Any]:
    return {
        **_model(step["model"]),
        "gen_ai.usage.input_tokens": step["input_tokens"],
        "gen_ai.usage.output_tokens": step["output_tokens"],
        **_cached(step["usage"] or {}),
        "remit.cost_micros": step["cost_micros"],
        "remit.metering": step["metering"],
    }


def _cached(usage: dict[str, Any]) -> dict[str, Any]:
    """The parts of the input that have prices of their own, from a provider's figures in any dialect."""
    details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details")
    figures = usage | details if isinstance(details, dict) else usage
    counts = {
        "cache_read": figures.get("cache_read_input_tokens") or figures.get("cached_tokens"),
        "cache_creation": figures.get("cache_creation_input_tokens") or figures.get("cache_write_tokens"),
    }
    return {f"gen_ai.usage.{name}.input_tokens": n for name, n in counts.items() if type(n) is int and 0 < n < 2**31}


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()


def _text(text: str | None, kind: str = "text") -> dict[str, Any]:
    return {"type": kind, "content": text or ""}


def _said(role: str, text: str | None) -> dict[str, Any]:
    return {"role": role, "parts": [_text(text)]}


def _output(parts: list[dict[str, Any]], finish_reason: str) -> str:
    return _json([{"role": "assistant", "parts": parts, "finish_reason": finish_reason}])


def _reply(steps: Sequence[Step], first: int) -> str | None:
    """The reply whose steps start at `first`."""
    parts, turn = [], steps[first]["turn"]
    for step in (steps[index] for index in range(first, len(steps))):
        if not turn or step["turn"] != turn:
            break
        if step["step_type"] == StepType.TOOL_CALL:
            call = {"id": step["id"], "name": step["tool_name"], "arguments": step["tool_input"]}
            parts.append({"type": "tool_call", **call})
        else:
            parts.append(_text(step["content"], "reasoning" if (step["extra"] or {}).get("reasoning") else "text"))
    return _output(parts, "tool_call" if parts[-1]["type"] == "tool_call" else "stop") if parts else None


def as_otlp(spans: Sequence[Span]) -> dict[str, Any]:
    """An export request in OTLP's JSON encoding."""

    def listed(attributes: dict[str, Any]) -> list[dict[str, Any]]:
        kinds = {str: "stringValue", int: "intValue"}
        return [{"key": key, "value": {kinds[type(value)]: str(value)}} for key, value in attributes.items()]

    encoded = [
        {
            "traceId": span.trace_id,
            "spanId": span.span_id,
            "parentSpanId": span.parent_id or "",
            "name": span.name,
            "kind": 3 if span.is_client else 1,
            "startTimeUnixNano": str(span.start),
            "endTimeUnixNano": str(span.end),
            "attributes": listed(span.attributes),
            "status": {} if span.error is None else {"code": 2, "message": span.error},
        }
        for span in spans
    ]
    scope = {"scope": {"name": "remit", "version": resource()["service.version"]}, "spans": encoded}
    return {"resourceSpans": [{"resource": {"attributes": listed(resource())}, "scopeSpans": [scope]}]}
