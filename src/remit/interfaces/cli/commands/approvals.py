"""`remit approvals`."""

from typing import Annotated

import typer

from remit.interfaces.cli.common import Cursor, Json, Limit, opened, read, read_secret, show, write
from remit.interfaces.cli.render import work as render
from remit.interfaces.cli.render.terminal import brief, fields, listing, out, say, status, when
from remit.services.core import views
from remit.services.operations import approvals

app = typer.Typer()
ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="An id from `remit approvals list`.")]


def _row(approval: views.Approval) -> tuple[object, ...]:
    return (
        approval.id,
        approval.kind,
        status(approval.status),
        approval.goal_id,
        when(approval.created_at),
        brief(approval.title, 80),
    )


def _decided(approval: views.Approval) -> None:
    out.print(f"Approval {approval.id} is {approval.status}.")
    resume = f"goals resume {approval.goal_id}" if approval.goal_id else f"runs resume {approval.run_id}"
    say(f"Unless a worker is running, go on with:  remit {resume}")


@app.command("list")
def list_approvals(
    everything: Annotated[bool, typer.Option("--all", help="Decided ones too.")] = False,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: Json = False,
) -> None:
    """List the plans, agents, tool calls, secrets and verdicts that wait for you."""
    page = read(approvals.page, status=None if everything else "pending", cursor=cursor, limit=limit)
    show(page, as_json, listing(("id", "kind", "status", "goal", "asked", "what"), _row, "Nothing waits for you."))


@app.command("show")
def show_approval(approval_id: ApprovalId, as_json: Json = False) -> None:
    """Show all that approving would grant."""

    def whole(approval: views.Approval) -> None:
        by = (
            approval.decided_by
            and f"{approval.decided_by}{', in advance' * approval.standing}, {when(approval.decided_at)}"
        )
        out.print(render.approval(approval), "", fields(status=status(approval.status), by=by, reason=approval.reason))

    show(read(approvals.get, approval_id), as_json, whole)


@app.command()
def approve(
    approval_id: ApprovalId,
    scope: Annotated[
        str | None, typer.Option(help="For a secret: user, agent:NAME or task:ID. By default, its task.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Approve. A request for a secret reads the value from a prompt or standard input."""
    with opened() as (db, actor):
        approval = db.read(approvals.get, actor, approval_id)
        asks = approval.kind == "resource" and approval.status == "pending"
        value = (read_secret(approval.payload["name"]) or None) if asks else None
        show(db.write(approvals.approve, actor, approval_id, value, scope), as_json, _decided)


@app.command()
def reject(
    approval_id: ApprovalId,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="The agent is told this.")] = None,
    as_json: Json = False,
) -> None:
    """Refuse what was asked. The agent is told, and may try another way."""
    show(write(approvals.reject, approval_id, reason), as_json, _decided)
