"""What the gateway keeps for one run: who it is, what it has sent, and why it was stopped."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence

from remit.domain.errors import Unavailable
from remit.domain.ledger import Ask
from remit.providers.catalog import Model
from remit.runtime.core.context import RunContext, RunReleased, Runtime
from remit.runtime.gateway.recorder import Traffic
from remit.runtime.gateway.request_bounds import Answered
from remit.services.core.leases import lease_of
from remit.services.core.steps import Step
from remit.services.execution import out_of_budget, program_runs
from remit.services.execution.leased_runs import RunSnapshot
from remit.services.execution.turns import Write
from remit.services.money.holds import Hold
from remit.services.queue import run_tokens

GRACE_SECONDS = 10  # for calls that outlive their program: an answer costs less than an estimate
_REMEMBERED_REQUESTS = 32
_VISITORS = 64


class Session:
    def __init__(self, token: str, snapshot: RunSnapshot, *, tells: bool = True) -> None:
        self.token, self.lease = token, lease_of(snapshot.run)
        self.traffic = Traffic(snapshot.run.prompt)
        self.answered: deque[Answered] = deque(maxlen=_REMEMBERED_REQUESTS)
        self.heard = False  # whether the program ever asked for a model call
        self.unanswered = 0  # model calls on their way, which count towards max_steps
        self.stopped = asyncio.Event()  # a call got a 402
        self.reason = ""
        self.ask: Ask | None = None  # the call that didn't fit, if it was a budget that stopped it
        self.retry_ask: Ask | None = None  # what doing its last reply again would take, if money cut that one off
        self.out_of_steps = False
        self.stalled_on: Model | None = None  # if its latest call failed for its provider's trouble
        self.broken_streams: list[Step] = []  # since its last whole reply
        self.tells = tells  # whether it has yet to post `budget.exhausted`. A harness does so in `halt`.
        self.known_steps = 0
        self._requests: set[asyncio.Task[object]] = set()
        self.take(snapshot)

    @property
    def last_text(self) -> str | None:
        """The last reply that made no call. It is already stored, as a final answer."""
        return self.traffic.last_text

    @property
    def in_flight(self) -> int:
        return len(self._requests)

    def write(self, steps: Sequence[Step], settle: Hold | None = None) -> Write:
        return Write(self.lease, steps, settle)

    def take(self, snapshot: RunSnapshot) -> None:
        self.run, self.grant, self.troubled = snapshot.run, snapshot.grant, snapshot.troubled
        self.masker = snapshot.masker.also("RUN_TOKEN", self.token)
        self.traffic.add(snapshot.steps)
        if snapshot.steps:
            self.known_steps = snapshot.steps[-1]["step_index"] + 1

    def stop(self, reason: str) -> None:
        self.reason = reason
        self.stopped.set()

    def request(self) -> contextlib.AbstractContextManager[None]:
        return _tracked(self._requests)

    async def close(self, grace: float | None) -> None:
        await _see_out(self._requests, grace)


@contextlib.contextmanager
def _tracked(requests: set[asyncio.Task[object]]) -> Iterator[None]:
    task = asyncio.current_task()
    assert task
    requests.add(task)
    try:
        yield
    finally:
        requests.discard(task)


async def _see_out(requests: set[asyncio.Task[object]], grace: float | None) -> None:
    """Wait for `grace` seconds, or with None however long it takes. What is left is cancelled, which books it."""
    try:
        if requests and grace != 0:
            await asyncio.wait(requests, timeout=grace)
    finally:
        for task in requests:
            task.cancel()
        if requests:
            await asyncio.wait(requests)


class Sessions:
    """Those of one runtime, by token."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.attached: dict[str, Session] = {}
        self._visitors: dict[str, Session] = {}
        self._calls: set[asyncio.Task[object]] = set()  # the visitors' that are in flight

    @staticmethod
    @contextlib.asynccontextmanager
    async def open(runtime: Runtime) -> AsyncIterator["Sessions"]:
        yield Sessions(runtime)

    @contextlib.asynccontextmanager
    async def calling(self, session: Session) -> AsyncIterator[None]:
        """Around a model call. None starts once the process is stopping, or a program could keep it up for ever."""
        if self.attached.get(session.token) is session:
            if self._runtime.stopping:
                await asyncio.Future()  # until its worker ends the program, which would take an error for a failure
            yield
            return
        if self._runtime.stopping:
            raise Unavailable("This server is stopping. Send the call again, to another or once it is back.")
        with _tracked(self._calls):
            yield

    async def see_visitors_out(self) -> None:
        """Wait for the calls in flight of runs that execute elsewhere, which no worker here waits for."""
        await _see_out(self._calls, 0 if self._runtime.abandoning else None)

    async def find(self, token: str) -> Session:
        """Raises `Unauthenticated`. A run that executes elsewhere may use other gateways too, so it is read anew."""
        if session := self.attached.get(token):
            return session
        session = self._visitors.get(token)
        snapshot = await self._runtime.storage.read(
            program_runs.snapshot_for, token, session.known_steps if session else 0
        )
        session = self._visitors.pop(token, session) or Session(token, snapshot)
        session.take(snapshot)
        self._visitors[token] = session
        if len(self._visitors) > _VISITORS:
            del self._visitors[next(iter(self._visitors))]
        return session


@contextlib.asynccontextmanager
async def attached(context: RunContext) -> AsyncIterator[Session]:
    """Let a run's process use the gateway. On the way out, its calls in flight are answered or booked as estimates."""
    runtime, token = context.runtime, await context.call(run_tokens.issue)
    sessions = await runtime.shared(Sessions.open)
    snapshot = await runtime.storage.read(program_runs.snapshot_for, token, 0)
    session = sessions.attached[token] = Session(token, snapshot, tells=context.run.harness == program_runs.EXEC)
    grace: float | None = 0
    try:
        yield session
        grace = None if runtime.stopping else GRACE_SECONDS
    finally:
        del sessions.attached[token]
        await session.close(grace)


async def halt(context: RunContext, session: Session) -> None:
    """Give a harness's run the fate of the loop's at the same point, once its process has ended.

    Raises `RunReleased`, or returns if the way is clear again, so that the program can be started once more.
    """
    if session.out_of_steps:
        await context.fail(session.reason)
    reason = await context.call(out_of_budget.run_out, session.ask) if session.ask else None
    if reason:
        raise RunReleased
    await context.check_in()
