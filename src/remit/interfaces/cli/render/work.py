"""Runs and goals, as a person reads them at a terminal."""

import json

from rich.padding import Padding
from rich.text import Text
from rich.tree import Tree

from remit.domain.money import Caps, dollars, total
from remit.domain.states import LIVE_TASK
from remit.domain.text import clip, one_line
from remit.interfaces.cli.render import changes
from remit.interfaces.cli.render.terminal import brief, fields, heading, out, run_ref, spend, status, text, when
from remit.services.core import views

_MARKS = {"done": "✓", "failed": "✗", "cancelled": "–", "approved": "○", "proposed": "?"}
_STEP_STYLES = {"thought": "dim", "tool_call": "cyan", "final_answer": "green", "error": "red", "message": "yellow"}


def step_text(step: views.Step) -> str:
    if step.step_type == "tool_call":
        arguments = step.content if step.tool_input is None else json.dumps(step.tool_input, ensure_ascii=False)
        return f"{step.tool_name} {arguments or ''}"
    return step.tool_output or "\n".join([step.content or "", *(f"[{file}]" for file in step.attachments)])


def step_label(step: views.Step) -> Text:
    return text(
        f"{step.step_index:>3} {step.step_type:<12} ", "red" if step.is_error else _STEP_STYLES.get(step.step_type, "")
    )


def _step_cost(step: views.Step, usual_model: str) -> str:
    parts = (
        [f"{step.input_tokens:,} in", f"{step.output_tokens:,} out", dollars(step.cost_micros)] if step.metering else []
    )
    parts += [step.booked_as] if step.booked_as else []
    parts += [f"on {step.model}"] if step.model and step.model != usual_model else []
    return ", ".join([*parts, *([f"{step.latency_ms:,} ms"] if step.latency_ms is not None else [])])


def run(run: views.Run, *, full: bool = False) -> None:
    limit = run.limit and Caps(run.limit.cap_micros, run.limit.cap_tokens)
    out.print(
        fields(
            run=run.id,
            status=status(run.status),
            reason=run.reason,
            agent=run.agent,
            model=run.model,
            task=run.task_id and f"{run.task_id} of goal {run.goal_id} ({run.role})",
            thread=run.thread,
            continues=run.continued_from_run_id,
            allowed="\n".join(run.allow),
            created=when(run.created_at),
            pruned=run.pruned_at and f"{when(run.pruned_at)}: its steps kept only their figures",
            spent=spend(run.cost_micros, run.input_tokens + run.output_tokens, run.estimated_micros)
            + (f" (limit: {limit})" if limit else ""),
            prompt=run.prompt if full else clip(run.prompt, 2000),
            attached="\n".join(map(str, run.attachments)),
            follow_up=run.follow_up if full else clip(run.follow_up or "", 2000),
        )
    )
    for step in run.steps:
        body = step_text(step).strip()
        out.print(Text.assemble("\n", step_label(step), text(_step_cost(step, run.model), "dim")))
        out.print(
            Padding(
                text(body if full or step.step_type == "final_answer" else clip(body, 600)), (0, 0, 0, 4), expand=False
            )
        )
    for line in changes.outcome(run, "remit runs", run_ref(run.id, out)):
        out.print(line, soft_wrap=True)


def verdict_word(verified: bool) -> Text:
    return status("verified" if verified else "unverified")


def task_line(task: views.Task, *, checked_above: bool = False) -> Text:
    style = status(task.status).style
    line = Text.assemble(
        text(_MARKS.get(task.status, "●"), str(style)), " ", brief(task.title, 70), "  ", status(task.status)
    )
    if task.status == "done" and (task.verified or not checked_above):
        line.append_text(Text.assemble(", ", verdict_word(task.verified)))
    notes = [f"#{task.id}", task.assignee or task.agent, f"attempt {task.attempts}" if task.attempts > 1 else None]
    notes.append(spend(task.spent_micros, task.spent_tokens, task.estimated_micros) if task.spent_tokens else None)
    line.append_text(text("  " + " · ".join(filter(None, notes)), "dim"))
    if why := task.reason or (task.failure_reason if task.status != "done" else None):
        line.append_text(text(f"\n  {one_line(why, 300)}", "yellow" if task.status in LIVE_TASK else "red"))
    return line


def goal_tree(goal: views.Goal, most: int | None = None) -> Tree:
    """With `most`, a large tree shows the tasks at work first."""
    tree = Tree(Text.assemble(heading(goal.title, "bold"), "  ", status(goal.status)), guide_style="dim")
    shown = goal.tasks
    if most is not None and len(shown) > most:
        shown = sorted(sorted(shown, key=lambda task: task.status in _MARKS)[:most], key=lambda task: task.id)
    nodes: dict[int | None, Tree] = {}
    for task in shown:
        nodes[task.id] = nodes.get(task.parent_task_id, tree).add(task_line(task, checked_above=goal.verified))
    if len(shown) < len(goal.tasks):
        tree.add(text(f"and {len(goal.tasks) - len(shown):,} more; {tally(goal.counts)}", "dim"))
    return tree


def tally(counts: views.Counts) -> str:
    lost = counts.model_dump(include={"failed", "dropped", "cancelled"}, exclude_defaults=True)
    return ", ".join([f"{counts.done:,} of {counts.total:,} done", *(f"{n:,} {stage}" for stage, n in lost.items())])


def _why_unverified(goal: views.Goal) -> str:
    if goal.unchecked_drops:
        return (
            f"the coordinator dropped {one_line(', '.join(goal.unchecked_drops), 200)} without asking a person, and "
            "the goal has no check of its own: --verify or --criteria would be one"
        )
    if goal.counts.dropped or goal.counts.cancelled:
        return "some work was left out, and the goal has no check of its own"
    return "nothing checked some of the work: --verify or --criteria would"


def meter(goal: views.GoalSummary, width: int = 24) -> Text:
    """Spent and held, against whichever limit is nearer."""
    units = (
        (goal.spent_micros, goal.held_micros, goal.budget_micros),
        (goal.spent_tokens, goal.held_tokens, goal.budget_tokens),
    )
    spent, held = max(((spent / cap, held / cap) for spent, held, cap in units if cap), default=(0, 0))
    filled = min(width, round(spent * width))
    reserved = min(width - filled, round(held * width))
    return Text.assemble(
        ("█" * filled, "green" if spent < 0.8 else "red"),
        ("▒" * reserved, "yellow"),
        ("░" * (width - filled - reserved), "dim"),
        f" {dollars(goal.spent_micros)}",
        "" if goal.budget_micros is None else f" of {dollars(goal.budget_micros)}",
        f" ({dollars(goal.estimated_micros)} estimated)" if goal.estimated_micros else "",
        f", {goal.spent_tokens:,}",
        " tokens" if goal.budget_tokens is None else f" of {goal.budget_tokens:,} tokens",
    )


def _gist(verdict: views.Verdict) -> str:
    """A command, such as a test runner, sums up on its last line."""
    return one_line(verdict.reason.strip().rpartition("\n")[2] if verdict.kind == "command" else verdict.reason, 200)


def goal(goal: views.Goal) -> None:
    out.print(goal_tree(goal))
    last = goal.verdicts[-1] if goal.verdicts and goal.verdicts[-1].kind != "auto" else None
    why = f" ({last.kind}: {_gist(last)})" if last else ""
    if not (why or goal.verified):
        why = f" ({_why_unverified(goal)})"
    verdict = Text.assemble(verdict_word(goal.verified), text(why))
    codes = [f"{code} {total(its.spent_micros, its.estimated_micros)}" for code, its in goal.by_billing_code.items()]
    out.print()
    out.print(
        fields(
            goal=f"{goal.id} ({goal.slug})",
            continues=goal.continued_from_goal_id and f"goal {goal.continued_from_goal_id}",
            allowed="\n".join(goal.allow),
            tasks=tally(goal.counts) if goal.counts.total else None,
            verdict=verdict if goal.status == "completed" else None,
            reason=goal.reason,
            summary=goal.summary,
            spent=Text.assemble(meter(goal), " (some calls had no price)" if goal.unpriced else ""),
            by_billing_code=codes if len(codes) > 1 else None,
        )
    )
    for line in changes.outcome(goal, "remit goals", goal.id):
        out.print(line, soft_wrap=True)
