"""`--write-off`, on the commands that resume work."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from remit.domain.specs import Budgeted
from remit.interfaces.cli.common import DONE, show
from remit.interfaces.cli.render.terminal import say
from remit.services.core.actors import Actor
from remit.services.operations.write_offs import Released, and_resume
from remit.store.database import Database
from remit.store.transaction import Tx

R = TypeVar("R")
WriteOff = Annotated[
    bool, typer.Option("--write-off", help="First release its estimates, once you have seen the provider's bill.")
]


def resumed(
    db: Database,
    actor: Actor,
    write_off: Callable[[Tx, Actor, str], Released] | None,
    resume: Callable[[Tx, Actor, str, Budgeted], R],
    ref: str,
    budget: Budgeted,
    as_json: bool,
) -> R:
    """What `resume` returns. The command ends here if an admin has written off another user's work."""
    if write_off is None:
        return db.write(resume, actor, ref, budget)
    released, work = db.write(and_resume, actor, write_off, resume, ref, budget)
    say(f"Wrote off {released.amount}." if released.calls else "It has no estimates to write off.")
    if work is None:
        note = f"It belongs to {released.owner}. What waited for their month goes on; if it is paused, they resume it."
        show(released, as_json, lambda _: say(note))
        raise typer.Exit(DONE)
    return work
