"""`remit steps`."""

from typing import Annotated

import typer

from remit.insight import tool_calls
from remit.interfaces.cli.common import Cursor, Json, Limit, read, show
from remit.interfaces.cli.render.terminal import brief, listing, out, run_ref
from remit.interfaces.cli.render.work import step_text
from remit.services.core import views

app = typer.Typer()


def _row(step: views.Step) -> tuple[object, ...]:
    return run_ref(step.run_id, out), step.step_index, brief(step_text(step), 200)


@app.command("list")
def list_steps(
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only calls of this tool.")] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="KEY=VALUE", help="Only calls with this argument. Dots in KEY reach into objects."
        ),
    ] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: Json = False,
) -> None:
    """List tool calls across runs, newest first. `remit runs why ID --step N` explains one."""
    page = read(tool_calls.page, tool=tool, inputs=inputs or (), cursor=cursor, limit=limit)
    show(page, as_json, listing(("run", "step", "call"), _row, "No tool call matches."))
