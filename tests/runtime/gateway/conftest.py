import asyncio
import contextlib
from dataclasses import dataclass

import aiohttp
import pytest

from remit.domain.specs import RunSpec
from remit.runtime import gateway
from remit.runtime.core.context import RunContext, Runtime
from remit.services.core.steps import read_steps
from remit.services.operations.foreground import start_program
from remit.store import tables as t
from tests.support.waiting import until


@dataclass
class Program:
    """A run behind a gateway, as its program sees it."""

    db: object
    context: RunContext
    session: gateway.Session
    origin: str
    http: aiohttp.ClientSession
    stack: contextlib.AsyncExitStack

    def client(self, kind, origin=None, **options):
        client = kind(origin or self.origin, self.session.token, **options)
        self.stack.push_async_callback(client.sdk.close)
        return client

    def post(self, path, body, **options):
        return self.http.post(f"{self.origin}/gateway/{path}", json=body, **options)

    async def send(self, path, body):
        """The status, and the whole answer as text."""
        async with self.post(path, body) as response:
            return response.status, await response.text()

    async def steps(self):
        await until(lambda: not self.session.in_flight)
        return self.db.read(read_steps, self.session.lease.run_id)

    async def run(self):
        await until(lambda: not self.session.in_flight)
        return self.db.read(lambda tx: tx.get(t.runs, self.session.lease.run_id))


@pytest.fixture(autouse=True)
def _long_leases(monkeypatch, home):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "600")


@pytest.fixture
async def program(provider, db, owner):
    """`await program(budget=...)` starts a run and serves its gateway."""
    async with contextlib.AsyncExitStack() as stack:
        runtime = await stack.enter_async_context(contextlib.aclosing(Runtime(db)))
        origin = await stack.enter_async_context(gateway.serving(gateway.app(runtime)))

        async def start(**limits):
            spec = RunSpec(prompt="exec", **limits)
            standing = await asyncio.to_thread(db.write, start_program, owner, ["agent"], spec, "tests")
            context = RunContext(runtime, standing)
            session = await stack.enter_async_context(gateway.attached(context))
            http = aiohttp.ClientSession(headers={"authorization": f"Bearer {session.token}"})
            return Program(db, context, session, origin, await stack.enter_async_context(http), stack)

        yield start
