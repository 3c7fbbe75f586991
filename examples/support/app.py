"""A support desk. Customers write in, an agent looks up their orders, and staff approve its refunds.

    STAFF_KEY=secret uvicorn --factory app:create_app
    curl localhost:8000/messages -H "X-Customer: 42" -F text="My teapot is broken." -F photo=@teapot.png
    curl localhost:8000/staff/approvals -H "X-Staff-Key: secret"
    curl localhost:8000/staff/approvals/1 -H "X-Staff-Key: secret" -X POST

The headers stand in for your own login. `pytest` runs the tests in this folder, with no network or key.
"""

import asyncio
import contextlib
import json
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Form, Header, HTTPException, Request, UploadFile
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field
from shop import Shop

from remit import Agent, Context, File, Remit, RemitError, Run, idempotency_key, tool

CustomerId = Annotated[int, Header(alias="X-Customer")]


class Customer(BaseModel):
    id: int


class Reply(BaseModel):
    message: str = Field(description="What to tell the customer.")
    resolved: bool


class Message(BaseModel):
    """A run, as a customer sees it. It has no reply while a refund waits for staff."""

    id: str
    status: str
    reply: Reply | None

    @classmethod
    def of(cls, run: Run) -> "Message":
        return cls(id=run.id, status=run.status, reply=run.output)


def agent_for(shop: Shop, customer: int) -> Agent[Reply]:
    """Made for each request. A tool can learn whom it serves from the run's context, or from a closure."""

    @tool(read_only=True)
    def my_orders(context: Context[Customer]) -> list[dict[str, str]]:
        """List this customer's orders."""
        return shop.orders(context.data.id)

    @tool(requires_approval=True, idempotent=True)
    def refund(cents: int = Field(gt=0, le=10_000)) -> str:
        """Give this customer money back."""
        shop.refund(customer, cents, idempotency_key())
        return f"Refunded {cents} cents to customer {customer}."

    prompt = f"You answer customer {customer} for a teapot shop. Look at their orders before you refund anything."
    return Agent("support", system_prompt=prompt, tools=[my_orders, refund], output=Reply)


async def sent(customer: CustomerId, text: Annotated[str, Form()], photo: UploadFile | None = None) -> dict[str, Any]:
    """The options of the run that answers a customer's message."""
    files = [File(await photo.read(), name=photo.filename)] if photo else []
    thread = f"customer-{customer}"
    return {"prompt": text, "files": files, "context": Customer(id=customer), "thread": thread, "budget": "0.25"}


def require_staff(key: Annotated[str, Header(alias="X-Staff-Key")]) -> None:
    if not secrets.compare_digest(key.encode(), os.environ["STAFF_KEY"].encode()):
        raise HTTPException(403, "That is not the staff key.")


def create_app(remit: Remit | None = None, shop: Shop | None = None) -> FastAPI:
    remit, shop = remit or Remit(), shop or Shop(Path("shop.db"))

    async def resume(run_id: str) -> Run:
        """After a restart the closures are gone, and the stored context says whose to make again."""
        customer = Customer(**await remit.get_context(run_id))
        run: Run = await remit.resume(run_id, agents=[agent_for(shop, customer.id)])
        return run

    async def unfinished() -> AsyncIterator[str]:
        for status in ("running", "pending"):
            cursor = None
            while True:
                page = await remit.list_runs(status=status, cursor=cursor)
                for run in page.items:
                    if run.agent == "support":
                        yield run.id
                if not (cursor := page.next):
                    break

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with remit:
            # What the last process left. At a shutdown, leaving `remit` hands the rest back to the queue.
            recovering = [asyncio.create_task(resume(run_id)) async for run_id in unfinished()]
            yield
        await asyncio.gather(*recovering, return_exceptions=True)

    app = FastAPI(lifespan=lifespan)
    staff = APIRouter(prefix="/staff", dependencies=[Depends(require_staff)])

    @app.exception_handler(RemitError)
    def refuse(_: Request, error: RemitError) -> JSONResponse:
        return JSONResponse({"detail": error.message}, 503 if error.code == "unavailable" else 400)

    @app.post("/messages")
    async def write(customer: CustomerId, options: Annotated[dict[str, Any], Depends(sent)]) -> Message:
        return Message.of(await remit.run(agent_for(shop, customer), **options))

    @app.post("/messages/stream")
    async def stream(customer: CustomerId, options: Annotated[dict[str, Any], Depends(sent)]) -> StreamingResponse:
        """A line of JSON for each event. If the customer disconnects, the run stops spending."""

        async def lines() -> AsyncIterator[str]:
            async for event in remit.stream(agent_for(shop, customer), **options):
                if event.type == "text":
                    yield json.dumps({"text": event.text}) + "\n"
                elif event.type == "discard":
                    yield json.dumps({"discard": event.discarded}) + "\n"
                elif event.type == "end":
                    yield Message.of(event.run).model_dump_json() + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    @app.get("/messages")
    async def history(customer: CustomerId) -> list[Message]:
        """The latest, newest first."""
        page = await remit.list_runs(thread=f"customer-{customer}", limit=20)
        return [Message.of(await remit.get_run(run.id)) for run in page.items]

    @staff.get("/approvals")
    async def approvals() -> list[dict[str, Any]]:
        return [
            {"id": each.id, "customer": await remit.get_context(each.run_id), "asks": each.payload}
            for each in await remit.approvals()
            if each.agent == "support" and each.run_id
        ]

    @staff.post("/approvals/{approval_id}")
    async def decide(approval_id: int, approve: bool = True) -> Message:
        decided = await (remit.approve(approval_id) if approve else remit.reject(approval_id, "Staff said no."))
        run = await resume(str(decided.run_id))
        # What the customer wrote meanwhile has waited its turn.
        while behind := (await remit.list_runs(thread=run.thread, status="pending")).items:
            if (await resume(behind[0].id)).status == "pending":
                break
        return Message.of(run)

    app.include_router(staff)
    return app
