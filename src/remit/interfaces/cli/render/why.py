"""Explanations and comparisons of runs, as a person reads them at a terminal."""

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from remit.domain.states import Role
from remit.domain.text import clip, one_line
from remit.insight.views import RunComparison, Why
from remit.interfaces.cli.render.approvals import how
from remit.interfaces.cli.render.terminal import fields, out, spend, status, text, when
from remit.interfaces.cli.render.work import step_label, step_text
from remit.services.core import views

_MARKS = {"same": ("=", "dim"), "changed": ("≠", "yellow"), "only_source": ("-", "red"), "only_fork": ("+", "green")}
_CHARS = 600


def _section(title: str, *parts: RenderableType) -> None:
    if parts:
        out.print(text(title, "bold"), *(Padding(part, (0, 0, 0, 2), expand=False) for part in parts), "")


def why(found: Why, *, full: bool) -> None:
    def cut(value: str | None) -> str:
        return (value or "").strip() if full else clip((value or "").strip(), _CHARS)

    def steps(*given: views.Step | None) -> list[RenderableType]:
        grid = Table.grid()
        grid.add_column(no_wrap=True)
        grid.add_column(overflow="fold")
        for step in filter(None, given):
            grid.add_row(step_label(step), text(cut(step_text(step))))
        return [grid] if grid.rows else []

    run, config, goal = found.run, found.config, found.goal
    _section("The step", *steps(found.step, found.result))
    _section("Its approval", *([text(_approval(found.approval))] if found.approval else []))
    _section("Its reasoning", *steps(*found.reasoning))
    _section("What the model had just read", *steps(*found.saw))
    is_fork = run.forked_from_run_id and not run.continued_from_run_id
    about = fields(
        status=status(run.status),
        reason=run.error or run.reason,
        owner=found.owner,
        thread=run.thread,
        continues=run.continued_from_run_id,
        forked_from=f"{run.forked_from_run_id} at step {run.forked_at_step}" if is_fork else None,
        prompt=cut(run.prompt) if full or not found.tasks else None,
        follow_up=cut(run.follow_up),
    )
    _section(f"In run {run.id}", about)
    for message in found.earlier:
        said = fields(prompt=cut(message.prompt), answer=cut(message.final_answer))
        _section(f"After the thread's message {message.id}", said)
    for task in found.tasks:
        details = fields(
            status=status(task.status),
            what=cut(task.description) if task.description != task.title else None,
            accepted_if=cut(task.acceptance_criteria),
            checked_by=", ".join(f"{name}: {value}" for name, value in (task.verifier or {}).items() if value),
            written_by=task.created_by,
        )
        _section(f"For task {task.id}: {task.title}", details)
    _section("Verdicts", *(text(_verdict(verdict)) for verdict in found.verdicts))
    if goal:
        what = cut(goal.description) if goal.description != goal.title else None
        details = fields(status=status(goal.status), what=what, accepted_if=cut(goal.acceptance_criteria))
        _section(f"For goal {goal.id}: {goal.title}", details)
    setting = fields(
        model=config.model,
        harness=config.harness if config.harness != "builtin" else None,
        tier=config.autonomy_tier,
        tools=config.tools,
        config_hash=config.config_hash,
        system_prompt=cut(config.system_prompt),
        brief=config.brief and cut(f"{config.brief['project']}\n\n{config.brief['state']}".strip()),
        lineage=" ← ".join(each.name for each in found.lineage) if len(found.lineage) > 1 else None,
        proposed_because="\n".join(f"{each.name}: {cut(each.reason)}" for each in found.lineage if each.reason),
    )
    if run.role not in (Role.MERGE, Role.APPLY):  # Remit does these itself
        _section(f"By agent {run.agent}" if run.agent else "By an unnamed agent", setting)
    _section("Approvals", *(text(_approval(approval)) for approval in found.approvals))
    written_off = (f"{each.amount}, by {each.decided_by}, {when(each.created_at)}" for each in found.write_offs)
    _section("Written off", *map(text, written_off))


def _verdict(verdict: views.Verdict) -> str:
    if verdict.kind == "auto":
        return f"Attempt {verdict.attempt}, unverified: {verdict.reason}"
    outcome = {True: "passed", False: "rejected", None: "undecided"}[verdict.passed]
    return f"Attempt {verdict.attempt}, {outcome} ({verdict.kind}): {one_line(verdict.reason, 300)}"


def _approval(approval: views.Approval) -> str:
    by = f" by {approval.decided_by}{how(approval)}{',' * bool(how(approval))} on {when(approval.decided_at)}"
    reason = f" ({one_line(approval.reason, 200)})" if approval.reason else ""
    return f"{approval.id}. {approval.title}: {approval.status}{by if approval.decided_by else ''}{reason}"


def _side(step: views.Step | None) -> Text:
    return Text.assemble(step_label(step), "\n", text(one_line(step_text(step), 160))) if step else text("")


def comparison(found: RunComparison) -> None:
    pair = (found.source, found.fork)
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    for _ in pair:
        grid.add_column(overflow="fold")
    grid.add_row("status", *(status(run.status) for run in pair))
    grid.add_row(
        "spent", *(spend(run.cost_micros, run.input_tokens + run.output_tokens, run.estimated_micros) for run in pair)
    )
    for name, values in found.changes.items():
        grid.add_row(name.replace("_", " "), *(text(one_line(value, 300)) for value in values))
    grid.add_row()
    if reused := sum(step.change == "reused" for step in found.steps):
        grid.add_row("", "", text(f"Reuses {reused:,} step{'s' * (reused > 1)}, at no cost.", "dim"))
    for step in found.steps[reused:]:
        grid.add_row(text(*_MARKS[step.change]), _side(step.source), _side(step.fork))
    out.print(fields(left=found.source.id, right=found.fork.id), "", grid)
