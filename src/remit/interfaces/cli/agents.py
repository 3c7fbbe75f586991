"""`remit agents`."""

import typer

from remit.interfaces.cli.common import Cursor, Json, Limit, read, show
from remit.interfaces.cli.terminal import fields, listing, out, status
from remit.services import agents, views

app = typer.Typer()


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
    out.print(
        fields(
            agent=agent.name,
            status=status(_state(agent)),
            model=agent.model,
            tier=agent.autonomy_tier,
            tools=agent.tools,
            config_hash=agent.config_hash,
            reputation=f"{agent.reputation:.2f}",
            prompt=agent.system_prompt,
        )
    )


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
def show_agent(name: str, as_json: Json = False) -> None:
    """Show an agent's config, and the evidence behind its score."""
    show(read(agents.get, name), as_json, _render)
