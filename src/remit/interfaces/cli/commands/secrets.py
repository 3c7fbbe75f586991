"""`remit secrets`."""

from typing import Annotated

import typer

from remit.interfaces.cli.common import Cursor, Json, Limit, opened, read, read_secret, show, write
from remit.interfaces.cli.render.terminal import listing, out, say, when
from remit.services.core import vault, views
from remit.services.operations import secrets

app = typer.Typer()
Name = Annotated[str, typer.Argument(metavar="NAME", help="Its environment variable, such as GITHUB_TOKEN.")]


def _row(secret: views.Secret) -> tuple[object, ...]:
    return secret.name, secret.scope, when(secret.created_at), when(secret.last_used_at) or "never"


@app.command("set")
def set_secret(
    name: Name,
    scope: Annotated[
        str | None, typer.Option(help="agent:NAME or task:ID. By default, your agents that list it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Store or replace a secret. The value is read from a prompt or standard input."""

    def stored(secret: views.Secret) -> None:
        out.print(f"{secret.name} is set ({secret.scope}).")
        if secret.scope == "user":
            say(f"It reaches the agents that list it:  secrets: [{secret.name}]")

    show(write(secrets.set_secret, name, read_secret(name), scope), as_json, stored)


@app.command("list")
def list_secrets(limit: Limit = 50, cursor: Cursor = None, as_json: Json = False) -> None:
    """List the secrets' names and last use. Nothing ever shows a value."""
    page = read(secrets.page, cursor, limit)
    show(page, as_json, listing(("name", "scope", "set", "last used"), _row, "No secrets are set."))


@app.command()
def revoke(
    name: Name,
    scope: Annotated[str | None, typer.Option(help="user, agent:NAME or task:ID. By default, every scope.")] = None,
    as_json: Json = False,
) -> None:
    """Give a secret to no further process. Its value stays masked."""

    def revoked(page: views.Page[views.Secret]) -> None:
        out.print(f"{page.items[0].name} is revoked ({', '.join(secret.scope for secret in page.items)}).")

    show(write(secrets.revoke, name, scope), as_json, revoked)


@app.command("rotate-key")
def rotate_key() -> None:
    """Seal every secret with a new master key. With REMIT_SECRETS_KEY, first set that to NEW,OLD on every host."""
    with opened() as (db, actor):
        actor.require_admin("rotate the secrets key")
        if db.settings.secrets_key:
            count = db.write(vault.reseal)
            out.print(f"Sealed {count} with the first key in REMIT_SECRETS_KEY. Any keys after it can be removed.")
            return
        db.write(vault.add_key)
        count = db.write(vault.reseal)
        retired = db.write(vault.retire_keys)
        out.print(f"Sealed {count} with a new key. Only earlier backups need the old one, now in {retired}.")
