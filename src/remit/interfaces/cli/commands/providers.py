"""`remit providers`."""

from typing import Annotated

import typer

from remit.interfaces.cli.common import Json, read, show, write
from remit.interfaces.cli.render.terminal import out, text
from remit.services.core.views import Page
from remit.services.operations import providers

app = typer.Typer()


def _list(page: Page[providers.ProviderRoute]) -> None:
    for route in page.items:
        out.print(text(route.summary), soft_wrap=True)
        for detail in (route.error, f"Route {route.id}{f', at {route.endpoint}' if route.endpoint else ''}"):
            if detail:
                out.print(text(f"  {detail}", "dim"), soft_wrap=True)
    if not page.items:
        out.print("No provider is known to be in trouble.")


def _reset(page: Page[providers.ProviderRoute]) -> None:
    for route in page.items:
        out.print(text(f"{route.model} is reset."))
    if any(route.waiting_runs for route in page.items):
        out.print("Its runs are queued again. If no worker is running, resume them.")
    if not page.items:
        out.print("It isn't known to be in trouble, so there is nothing to reset.")


@app.command("list")
def list_providers(as_json: Json = False) -> None:
    """Show each model that is down, rate-limited, out of credit or refused, and what waits for it."""
    show(read(providers.page), as_json, _list)


@app.command()
def reset(
    name: Annotated[str, typer.Argument(help="A provider such as openai, one of its models, or a route's id.")],
    as_json: Json = False,
) -> None:
    """Forget a provider's trouble, so that its runs call it again at once."""
    show(write(providers.reset, name), as_json, _reset)
