"""What routes share: who is calling, and how an operation is run for them."""

from collections.abc import Callable
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from fastapi import Depends, Query, Request

from remit.domain.python_tools import NO_PYTHON_TOOLS, PythonTools
from remit.services.core import idempotency, paging
from remit.services.core.actors import Actor
from remit.store.async_database import Storage
from remit.store.transaction import Tx

P = ParamSpec("P")
R = TypeVar("R")


class Caller:
    """The actor that the guard let in."""

    def __init__(self, request: Request, idempotency_key: str | None = None) -> None:
        self.request, self.idempotency_key = request, idempotency_key
        self.actor: Actor = request.state.actor
        self.storage: Storage = request.state.storage

    @property
    def python_tools(self) -> PythonTools:
        """The tools of `--app` run inside the server, unsandboxed, so only an admin hands them out."""
        return self.request.app.state.tools if self.actor.is_admin else NO_PYTHON_TOOLS

    async def read(self, operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self.storage.read(operation, self.actor, *args, **kwargs)

    async def write(self, operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        if not (key := self.idempotency_key):
            return await self.storage.write(operation, self.actor, *args, **kwargs)
        request = self.request
        asked = f"{request.method} {request.url.path}?{request.url.query}\n".encode() + await request.body()
        return await self.storage.write(
            lambda tx: idempotency.once(tx, self.actor, key, asked, lambda: operation(tx, self.actor, *args, **kwargs))
        )


async def _caller(request: Request) -> Caller:
    return Caller(request, request.headers.get("idempotency-key"))


Who = Annotated[Caller, Depends(_caller)]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=paging.MAX_LIMIT)]
