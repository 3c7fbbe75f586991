"""`remit keys`."""

from typing import Annotated

import typer

from remit.domain import clock
from remit.interfaces.cli.common import Cursor, Json, Limit, read, show, write
from remit.interfaces.cli.render.terminal import listing, out, when
from remit.services.operations import api_keys

app = typer.Typer()


def _row(key: api_keys.Key) -> tuple[object, ...]:
    state = "revoked" if key.revoked_at else f"until {when(key.expires_at)}" if key.expires_at else "active"
    return key.id, f"{key.prefix}…", key.user, key.agent, when(key.last_used_at), state


@app.command()
def create(
    user: Annotated[str | None, typer.Option(metavar="EMAIL", help="By default, the first user.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Act as this agent of the user's.")] = None,
    expires_in: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 90d. By default, never.")] = None,
    as_json: Json = False,
) -> None:
    """Print a new key. Only its hash is kept, so it can't be shown again."""
    seconds = None if expires_in is None else clock.parse_duration(expires_in)
    show(write(api_keys.create, user, agent, seconds), as_json, lambda made: print(made.key))


@app.command("list")
def list_keys(limit: Limit = 50, cursor: Cursor = None, as_json: Json = False) -> None:
    """List keys, newest first."""
    headings = ("id", "key", "user", "agent", "last used", "state")
    show(
        read(api_keys.page, cursor, limit),
        as_json,
        listing(headings, _row, "No keys. Make one with `remit keys create`."),
    )


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="An id from `remit keys list`.")], as_json: Json = False
) -> None:
    """Refuse a key from the next request on."""
    show(write(api_keys.revoke, key_id), as_json, lambda key: out.print(f"Key {key.id} is revoked."))
