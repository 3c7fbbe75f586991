"""`remit users`."""

import sys
from typing import Annotated

import typer

from remit.domain.money import Caps
from remit.interfaces.cli.common import Cursor, Json, Limit, MonthlyBudget, MonthlyTokens, budgeted, read, show, write
from remit.interfaces.cli.render.terminal import listing, out, say, spend, when
from remit.services.operations import logins, users

app = typer.Typer()
Email = Annotated[str, typer.Argument(help="The user, by address.")]
DisplayName = Annotated[str | None, typer.Option("--name", help="The name to show.")]


def _status(user: users.User) -> str:
    return "disabled" if user.disabled_at else "an admin" if user.is_admin else "a member"


def _month(user: users.User) -> str:
    if (limit := user.monthly) is None:
        return "no limit"
    spent = spend(limit.spent_micros, limit.spent_tokens, limit.estimated_micros)
    return f"{Caps(limit.cap_micros, limit.cap_tokens)} (spent: {spent})"


def _row(user: users.User) -> tuple[object, ...]:
    return user.email, user.display_name, _status(user).split()[-1], when(user.created_at), _month(user)


def _state(user: users.User) -> None:
    out.print(f"{user.email} is {_status(user)}. Monthly budget: {_month(user)}.")


@app.command()
def add(
    email: Email,
    admin: Annotated[bool, typer.Option("--admin", help="They can manage users, and use the server's files.")] = False,
    name: DisplayName = None,
    as_json: Json = False,
) -> None:
    """Add a user."""
    user = write(users.add, email, admin, name)
    show(user, as_json, _state)
    say(f"Let them in with:  remit users login-link {user.email}  or  remit keys create --user {user.email}")


@app.command("list")
def list_users(limit: Limit = 50, cursor: Cursor = None, as_json: Json = False) -> None:
    """List users, oldest first."""
    show(read(users.page, cursor, limit), as_json, listing(("email", "name", "role", "added", "month"), _row, "None."))


@app.command()
def edit(
    email: Email,
    new_email: Annotated[str | None, typer.Option("--email", help="A new address.")] = None,
    name: DisplayName = None,
    admin: Annotated[bool | None, typer.Option("--admin/--no-admin", help="Make them an admin, or not.")] = None,
    monthly_budget: MonthlyBudget = None,
    monthly_tokens: MonthlyTokens = None,
    as_json: Json = False,
) -> None:
    """Change a user's address, name, role or monthly budget."""
    monthly = budgeted(monthly_budget, monthly_tokens)
    show(
        write(users.edit, email, new_email=new_email, display_name=name, admin=admin, monthly=monthly), as_json, _state
    )


@app.command()
def disable(email: Email, as_json: Json = False) -> None:
    """Refuse a user's keys and sessions, and stop their runs before the next call. Nothing is lost."""
    show(write(users.disable, email), as_json, _state)


@app.command()
def enable(email: Email, as_json: Json = False) -> None:
    """Undo `disable`. Their runs go on."""
    show(write(users.edit, email, disabled=False), as_json, _state)


@app.command()
def delete(email: Email, as_json: Json = False) -> None:
    """Delete a user for good, with their goals, runs, agents, secrets and keys. At a terminal, it asks first."""
    if sys.stdin.isatty():
        user = read(users.get, email)
        typer.confirm(f"Delete {user.email} and all their work? `disable` would keep it", abort=True, err=True)
    show(write(users.delete, email), as_json, lambda user: out.print(f"{user.email} is deleted."))


@app.command("login-link")
def login_link(
    email: Annotated[str | None, typer.Argument(help="By default, the first user.")] = None, as_json: Json = False
) -> None:
    """Print a link that signs a browser in. It works once, within an hour."""
    show(write(logins.link, email), as_json, lambda link: print(link.url))
