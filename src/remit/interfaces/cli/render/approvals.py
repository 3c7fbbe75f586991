"""Approvals, as a person reads them at a terminal."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from remit.domain.money import Caps
from remit.interfaces.cli.render.terminal import fields, heading, labelled, text
from remit.services.core import views

_TIERS = {
    "supervised": "asks before anything but reading",
    "assisted": "asks only before shell, network and tools that need approval",
    "autonomous": "never asks",
}
_SHARED = "a share of the goal's"
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_CHANGE_LINES = 1000
_IN_THE_DIFF = ("content", "old", "new")


def holder(approval: views.Approval) -> str:
    """What a rule would be made for."""
    if consent := approval.payload.get("consent"):
        return str(consent["work"].partition(":")[0])
    return "goal" if approval.goal_id else "run"


def always(approval: views.Approval) -> str:
    """What approving it always would do, as the rest of a sentence."""
    if "consent" in approval.payload:
        return f"agree to whatever agents change in the rest of this {holder(approval)}."
    return f"make the rule:  {approval.offered_rule}"


def how(approval: views.Approval) -> str:
    """What to add to the name of whoever decided."""
    if approval.rule:
        return f", {'by' if approval.standing else 'making'} the rule {approval.rule}"
    return ", in advance" * approval.standing


def approval(approval: views.Approval, *, full: bool = False) -> RenderableType:
    """All that approving would grant. Only a long diff is cut short, and it says so."""
    payload = approval.payload
    parts: list[RenderableType] = [heading(f"Approval {approval.id}: {approval.title}", "bold")]
    if approval.kind in ("plan", "agent"):
        parts += _proposal(payload)
    elif approval.kind == "tool":
        parts += _call(approval, full)
    elif approval.kind == "verdict":
        parts += _verdict(payload)
    else:
        parts.append(fields(**payload))
    return Group(*parts)


def _call(approval: views.Approval, full: bool) -> Iterator[RenderableType]:
    call = approval.payload
    yield fields(tool=call["tool"], folder=call["workdir"], warning=call["warning"])
    hidden = _IN_THE_DIFF if "diff" in call and not full else ()
    if shown := [(name, _argument(value)) for name, value in call["arguments"].items() if name not in hidden]:
        yield from _section("Arguments", labelled(shown))
    if "files" in call:
        yield from _unsandboxed_change(approval, full)
        return
    if "diff" in call:
        yield from _section("Changes", _diff(call["diff"]))
    if call.get("diff_is_cut") and not full:
        yield text(
            f"The diff is cut short. See the whole call with:  remit approvals show {approval.id} --full", "yellow"
        )


def _unsandboxed_change(approval: views.Approval, full: bool) -> Iterator[RenderableType]:
    call = approval.payload
    yield from _section("Files that agents changed", text("\n".join(call["files"])))
    lines = call["diff"].split("\n")
    yield from _section("Changes", _diff("\n".join(lines if full else lines[:_CHANGE_LINES])))
    if len(lines) > _CHANGE_LINES and not full:
        more = f"{len(lines) - _CHANGE_LINES:,} more lines are not shown."
        yield text(f"{more} Read them with:  remit approvals show {approval.id} --full", "yellow")
    if call["diff_is_cut"]:
        yield text("The change is too large to show whole. Read the rest in the files themselves.", "yellow")


def is_broken_check(approval: views.Approval) -> bool:
    """Whether a person is asked because the check gave no verdict, so that running it again may settle it."""
    return approval.kind == "verdict" and not approval.payload.get("files")


def _verdict(asked: dict[str, Any]) -> Iterator[RenderableType]:
    shown = ("task", "attempt", "criteria", "check", "result", "problem", "files")
    yield fields(**{name: asked.get(name) for name in shown})
    if asked.get("diff"):
        yield from _section("Changes to the check's own files", _diff(asked["diff"].rstrip("\n")))


def _diff(diff: str) -> Text:
    return Text("\n", overflow="fold").join(text(line, _DIFF_STYLES.get(line[:1], "")) for line in diff.split("\n"))


def _terms(terms: dict[str, Any]) -> str:
    return "\n".join(f"{key}: {_argument(value)}" for key, value in terms.items())


def _argument(value: object) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _section(title: str, details: RenderableType, indent: int = 0, style: str = "cyan") -> Iterator[RenderableType]:
    yield ""
    yield Padding.indent(heading(title, style), indent)
    yield Padding.indent(details, indent + 2)


def _proposal(payload: dict[str, Any]) -> Iterator[RenderableType]:
    budget = Caps(payload["budget_micros"], payload["budget_tokens"])
    yield fields(why=payload.get("reason"), budget=budget, folder=payload["workdir"], drops=payload.get("drops"))
    for agent in payload["agents"]:
        details = fields(
            model=agent["model"],
            fallback_models=agent.get("fallback_models"),
            tools=agent["tools"] or "none",
            tier=f"{agent['autonomy_tier']}: {_TIERS[agent['autonomy_tier']]}",
            budget=_budget_of(agent["name"], payload["tasks"]),
            **{name: agent[name] for name in ("secrets", "mcp_servers", "skills", "subagents", "max_steps")},
            harness=(agent["harness"] != "builtin" and f"{agent['harness']} {shlex.join(agent['command'])}") or None,
            prompt=agent["system_prompt"],
        )
        yield from _section(
            f"{'Existing' if agent['name'] in payload['existing'] else 'New'} agent {agent['name']}", details
        )
    yield from _tasks(payload["tasks"], 0)
    for key, change in payload.get("changed_checks", {}).items():  # last, so that it stands beside the question
        details = fields(was=_terms(change["before"]), becomes=_terms(change["after"]) or "no check")
        yield from _section(f"This plan changes the check of task {key}", details, style="bold yellow")


def _own_budget(task: dict[str, Any]) -> Caps | None:
    caps = Caps.parse(task.get("budget"), task.get("budget_tokens"))
    return caps if caps.limited else None


def _budget_of(agent: str, tasks: list[dict[str, Any]]) -> str:
    """An agent spends from the budgets of its tasks."""

    def sources(tasks: list[dict[str, Any]], above: str) -> Iterator[str]:
        for task in tasks:
            source = f"{caps} for {task['key']}" if (caps := _own_budget(task)) else above
            if task.get("tasks"):
                yield from sources(task["tasks"], source)
            elif task.get("agent", agent) == agent:
                yield source

    return "; ".join(dict.fromkeys(sources(tasks, _SHARED))) or _SHARED


def _tasks(tasks: list[dict[str, Any]], indent: int) -> Iterator[RenderableType]:
    for task in tasks:
        details = fields(
            what=task.get("description"),
            agent=task.get("agent", None if task.get("tasks") else "any"),
            after=task.get("after"),
            accepted_if=task.get("acceptance_criteria"),
            budget=_own_budget(task),
            **{name: task.get(name) for name in ("max_attempts", "billing_code")},
            **{name: _terms(task.get(name, {})) for name in ("verifier", "heartbeat")},
        )
        yield from _section(f"Task {task['key']}: {task['title']}", details, indent)
        yield from _tasks(task.get("tasks", []), indent + 4)
