"""`remit approvals`."""

from typing import Annotated

import typer

from remit.interfaces.cli.common import Cursor, Json, Limit, opened, read, read_secret, show, write
from remit.interfaces.cli.render import approvals as render
from remit.interfaces.cli.render.terminal import brief, fields, listing, out, run_ref, say, status, text, when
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
    if approval.rule:
        out.print(text(f"For this {render.holder(approval)}, the rule is made:  {approval.rule}"), soft_wrap=True)
    if _is_wanted_here(approval):
        from remit.interfaces.cli import foreground

        with opened() as (db, actor):
            foreground.go_on(db, actor, approval)
    work = f"goals resume {approval.goal_id}" if approval.goal_id else f"runs resume {run_ref(str(approval.run_id))}"
    if render.holder(approval) == "eval":
        work = f"evals resume {approval.payload['consent']['work'].removeprefix('eval:')}"
    say(f"Unless a worker is running, go on with:  remit {work}")


def _is_wanted_here(approval: views.Approval) -> bool:
    from remit.interfaces.cli.questions import can_ask
    from remit.services.operations.foreground import is_unattended

    try:
        return (
            can_ask() and read(is_unattended, approval) and typer.confirm("Go on with the work here?", True, err=True)
        )
    except typer.Abort:
        say("")
        return False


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
def show_approval(
    approval_id: ApprovalId,
    full: Annotated[bool, typer.Option("--full", help="Show all of a long diff, and a file's whole new text.")] = False,
    as_json: Json = False,
) -> None:
    """Show all that approving would grant."""

    def whole(approval: views.Approval) -> None:
        by = approval.decided_by and f"{approval.decided_by}{render.how(approval)}, {when(approval.decided_at)}"
        state = fields(
            status=status(approval.status), by=by, reason=approval.reason, offered_rule=approval.offered_rule
        )
        out.print(render.approval(approval, full=full), "", state)

    show(read(approvals.get, approval_id), as_json, whole)


@app.command()
def approve(
    approval_id: ApprovalId,
    scope: Annotated[
        str | None, typer.Option(help="For a secret: user, agent:NAME or task:ID. By default, its task.")
    ] = None,
    always: Annotated[
        bool, typer.Option("--always", help="Also make the rule that `show` offers, for the call's goal or run.")
    ] = False,
    allow: Annotated[str | None, typer.Option(metavar="RULE", help="Like --always, with a rule of your own.")] = None,
    as_json: Json = False,
) -> None:
    """Approve, and at a terminal offer to go on. A secret's value is read from a prompt or standard input."""
    with opened() as (db, actor):
        approval = db.read(approvals.get, actor, approval_id)
        asks = approval.kind == "resource" and approval.status == "pending"
        value = (read_secret(approval.payload["name"]) or None) if asks else None
        decided = db.write(approvals.approve, actor, approval_id, value, scope, always=always, allow=allow)
    show(decided, as_json, _decided)


@app.command()
def reject(
    approval_id: ApprovalId,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="The agent is told this.")] = None,
    as_json: Json = False,
) -> None:
    """Refuse what was asked. The agent is told, and may try another way."""
    show(write(approvals.reject, approval_id, reason), as_json, _decided)
