"""`remit agents`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from remit.domain import reputation
from remit.domain.errors import Invalid
from remit.domain.grants import READ_TOOLS, Harness, Tier
from remit.domain.money import Caps
from remit.domain.parsing import parse
from remit.domain.specs import AgentSpec
from remit.interfaces.cli.common import (
    Cursor,
    FallbackModels,
    Json,
    Limit,
    MaxSteps,
    Model,
    MonthlyBudget,
    MonthlyTokens,
    budgeted,
    read,
    show,
    write,
)
from remit.interfaces.cli.render.terminal import fields, listing, out, say, spend, status, table, when
from remit.services.core import views
from remit.services.operations import agents

app = typer.Typer()
Name = Annotated[str, typer.Argument(help="The agent, by name.")]
_CLEARABLE = ("tools", "secrets", "skills", "mcp_servers", "subagents", "command", "max_steps", "fallback_models")
_EVIDENCE_SHOWN = 20


def _state(agent: views.Agent) -> str:
    return "retired" if agent.retired_at else "quarantined" if agent.quarantined_at else "active"


def _row(agent: views.Agent) -> tuple[object, ...]:
    return (
        agent.name,
        status(_state(agent)),
        agent.autonomy_tier,
        f"{agent.reputation:.2f}",
        agent.spawn_depth,
        agent.model,
    )


def _render(agent: views.AgentDetail) -> None:
    month = agent.monthly
    out.print(
        fields(
            agent=agent.name,
            status=status(_state(agent)),
            reason=agent.quarantine_reason,
            spawned=f"by {agent.parent}, at depth {agent.spawn_depth}" if agent.spawn_depth else None,
            model=agent.model,
            fallback_models=agent.fallback_models,
            tier=agent.autonomy_tier,
            tools=agent.tools or "none",
            **agent.model_dump(include={"secrets", "skills", "mcp_servers", "subagents", "max_steps"}),
            harness=None if agent.harness == "builtin" else f"{agent.harness} {shlex.join(agent.command)}",
            this_month=month
            and f"{spend(month.spent_micros, month.spent_tokens, month.estimated_micros)} "
            f"of {Caps(month.cap_micros, month.cap_tokens)}",
            config_hash=agent.config_hash,
            reputation=f"{agent.reputation:.2f}" + ("" if agent.evidence else " (no verdicts yet)"),
            prompt=agent.system_prompt,
        )
    )


def _explain(agent: views.AgentDetail) -> None:
    _render(agent)
    for domain, score in agent.scores.items():
        shown = [each for each in agent.evidence if each.task_domain == domain][:_EVIDENCE_SHOWN]
        rows: list[tuple[object, ...]] = [
            (when(each.created_at), f"{each.score_delta:+.3f}", f"{each.worth_now:+.3f}", each.evidence_ref)
            for each in shown
        ]
        if abs(rest := score - reputation.NEUTRAL - sum(each.worth_now for each in shown)) >= 0.005:
            rows.append(("earlier", "", f"{rest:+.3f}", "all the older evidence"))
        out.print(f"\nScore in {domain}: {score:.2f}, which is {reputation.NEUTRAL} plus what this is worth now:")
        out.print(table(("when", "change", "worth now", "evidence"), rows))


@app.command("list")
def list_agents(limit: Limit = 50, cursor: Cursor = None, as_json: Json = False) -> None:
    """List agents, newest first."""
    headings = ("name", "status", "tier", "score", "depth", "model")
    show(
        read(agents.page, cursor, limit),
        as_json,
        listing(headings, _row, "No agents. Add one with `remit agents add`."),
    )


@app.command("show")
def show_agent(name: Name, as_json: Json = False) -> None:
    """Show an agent's config, and the evidence behind its score."""
    show(read(agents.get, name), as_json, _explain)


def _each(flag: str, metavar: str, about: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{about} Repeat it for more.")


@app.command("edit", help="Change an agent. A list that you give replaces the old one, and the rest stays.")
@app.command("add", help="Add an agent. By default it is assisted, and can read files and calculate.")
def add_or_edit(
    context: typer.Context,
    name: Name,
    prompt: Annotated[
        str | None, typer.Option("--system-prompt", "--prompt", metavar="TEXT", help="Its instructions.")
    ] = None,
    prompt_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Read the prompt from a file.")] = None,
    model: Model = None,
    fallback_models: FallbackModels = None,
    tools: Annotated[list[str] | None, _each("--tool", "NAME", "Grant a tool.")] = None,
    tier: Annotated[Tier | None, typer.Option("--tier", "--autonomy-tier", help="Which calls ask you first.")] = None,
    secrets: Annotated[list[str] | None, _each("--secret", "NAME", "Grant a secret.")] = None,
    skills: Annotated[list[str] | None, _each("--skill", "DIR", "A folder with a SKILL.md.")] = None,
    mcp_servers: Annotated[list[str] | None, _each("--mcp-server", "NAME", "A server from config.toml.")] = None,
    subagents: Annotated[list[str] | None, _each("--subagent", "NAME", "An agent it may hand subtasks to.")] = None,
    harness: Annotated[Harness | None, typer.Option(help="What runs it. By default, Remit's own loop.")] = None,
    command: Annotated[str | None, typer.Option(metavar="CMD", help="The program that is the agent.")] = None,
    max_steps: MaxSteps = None,
    monthly_budget: MonthlyBudget = None,
    monthly_tokens: MonthlyTokens = None,
    clear: Annotated[list[str] | None, _each("--clear", "KEY", f"Empty one of {', '.join(_CLEARABLE)}.")] = None,
    as_json: Json = False,
) -> None:
    from remit import documents

    if prompt is not None and prompt_file:
        raise Invalid("Give --system-prompt or --prompt-file, but not both.")
    if unknown := set(clear or ()).difference(_CLEARABLE):
        raise Invalid(f"--clear can't empty {unknown.pop()}. It takes {', '.join(_CLEARABLE)}.")
    options = {
        "system_prompt": documents.read_text(prompt_file).strip() if prompt_file else prompt,
        **{"model": model, "fallback_models": fallback_models, "autonomy_tier": tier, "max_steps": max_steps},
        **{"tools": tools, "secrets": secrets, "skills": skills, "mcp_servers": mcp_servers, "subagents": subagents},
        **{"harness": harness, "command": command and _words(command)},
    }
    changes = dict.fromkeys(clear or ()) | {key: value for key, value in options.items() if value is not None}
    monthly = budgeted(monthly_budget, monthly_tokens) if monthly_budget or monthly_tokens else None
    if context.info_name == "add":
        defaults = {"name": name, "tools": READ_TOOLS, "harness": "command" if command else "builtin"}
        show(write(agents.add, parse(AgentSpec, defaults | changes), monthly), as_json, _render)
    elif changes or monthly:
        show(write(agents.edit, name, changes, monthly), as_json, _render)
    else:
        raise Invalid("There is nothing to change. See the options with `remit agents edit --help`.")


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise Invalid(f"--command can't be split into words: {error}. Check its quotes.") from None


@app.command("import")
def import_agent(
    path: Annotated[Path, typer.Argument(help="A project's folder, or an agent in Markdown, TOML, JSON or YAML.")],
    name: Annotated[str | None, typer.Option(help="By default the file's own, or that of the file or folder.")] = None,
    as_json: Json = False,
) -> None:
    """Add an agent that was written for another tool, or bring it up to date. Safe to repeat."""
    from remit.interfaces.cli import agent_import
    from remit.settings import Settings

    spec, left_out, included = agent_import.read(path, Settings.load(), name)
    show(write(agents.import_, spec), as_json, _render)
    for file in included:
        say(f"Included in the prompt: {file}")
    for each in left_out:
        say(f"Not imported: {each}")


@app.command()
def release(name: Name, as_json: Json = False) -> None:
    """Let a quarantined agent work again. Its score stays."""
    show(write(agents.release, name), as_json, lambda agent: out.print(f"Agent {agent.name} is {_state(agent)}."))


@app.command()
def retire(name: Name, as_json: Json = False) -> None:
    """Give an agent no more work, for good. Its runs and its record stay."""
    show(write(agents.retire, name), as_json, lambda agent: out.print(f"Agent {agent.name} is retired."))
