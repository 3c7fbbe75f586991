"""A run's own Remit tools, over MCP, for the program that executes it. Each call goes the way that the loop's does."""

import asyncio
import hmac
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from remit.domain.errors import LeaseLost
from remit.domain.states import StepType
from remit.providers.types import AssistantMessage, Reply, ToolCall
from remit.runtime.core.context import RunContext, RunReleased
from remit.runtime.core.reply_steps import steps_of
from remit.runtime.core.tool import Tool
from remit.runtime.core.transcript import excerpt
from remit.runtime.gateway import Session
from remit.runtime.tools.executor import ToolExecutor
from remit.services.core.actors import Lease
from remit.services.core.leases import leased
from remit.services.core.steps import Step
from remit.services.execution import program_runs
from remit.services.queue.mail import deliver_mail
from remit.store.transaction import Tx

_SERVED = {"served": True}  # tells these calls from those that the gateway saw the program make to its own tools


class ToolServer:
    """An ASGI app."""

    def __init__(self, context: RunContext, session: Session, tools: Mapping[str, Tool]) -> None:
        self._context, self._session, self._tools = context, session, tools
        self._calls = ToolExecutor(context, tools)
        self._synced = 0
        self._one_at_a_time = asyncio.Lock()
        self.stopped = False  # a call ended the run, or left it waiting
        self._running: set[asyncio.Task[tuple[list[str], bool]]] = set()
        self._closed = False

    async def aclose(self) -> None:
        """End the calls that are still running, once the process has ended."""
        self._closed = True
        for task in self._running:
            task.cancel()
        if self._running:
            await asyncio.wait(self._running)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("authorization", "").encode()
        if not hmac.compare_digest(given, f"Bearer {self._session.token}".encode()):
            await Response(status_code=401)(scope, receive, send)
        elif scope["method"] != "POST":  # it has nothing to say unasked, so it keeps no stream open
            await Response(status_code=405)(scope, receive, send)
        else:
            endpoint = await asyncio.to_thread(import_module, "remit.runtime.harnesses.program.mcp_endpoint")
            await endpoint.answer(self._tools.values(), self._call, scope, receive, send)

    async def catch_up(self) -> str:
        """Finish any call that an earlier process made, and say what the program hasn't heard of."""
        await self._sync()
        for call in [each for each in self._context.transcript.pending.values() if each["extra"] == _SERVED]:
            await self._execute(call)
        steps = self._context.transcript.steps
        last_reply = max((step["step_index"] for step in steps if step["turn"]), default=-1)
        served = {step["id"] for step in steps if step["extra"] == _SERVED}
        results = [
            f"Your call to {step['tool_name']} returned: {self._shown(step)}"
            for step in steps[last_reply + 1 :]
            if step["call_step_id"] in served
        ]
        return "\n\n".join([*results, *_mail(steps[last_reply + 1 :])])

    async def has_mail(self) -> bool:
        """Whether any came that the program was not handed."""
        known = self._synced
        await self._sync()
        return bool(_mail(self._context.transcript.steps[known:]))

    async def _call(self, name: str, arguments: dict[str, Any]) -> tuple[list[str], bool]:
        """In a task of its own, so that a client which gives up can't leave a call half recorded."""
        if not self._closed:
            self._running.add(task := asyncio.create_task(self._record_and_run(name, arguments)))
            task.add_done_callback(self._running.discard)
            await asyncio.wait([task])
            if not task.cancelled():
                return task.result()
        return ["The run has stopped."], True

    async def _record_and_run(self, name: str, arguments: dict[str, Any]) -> tuple[list[str], bool]:
        asked = Reply(AssistantMessage("", (ToolCall("", name, arguments),)))
        (call,) = steps_of(asked, 0, {}, self._session.masker, ())
        call.update(turn=None, extra=_SERVED)
        async with self._one_at_a_time:
            known = self._synced
            try:
                self._context.add(call)
                await self._sync()
                await self._execute(call)
            except (RunReleased, LeaseLost):
                self.stopped = True
                await asyncio.Future()  # the process is ended before it can take silence for an answer
            new = self._context.transcript.steps[known:]
        result = next(step for step in new if step["call_step_id"] == call["id"])
        return [self._shown(result), *_mail(new)], result["is_error"]

    async def _execute(self, call: Step) -> None:
        transcript = self._context.transcript
        while call["id"] in transcript.pending:
            transcript.pending = {call["id"]: transcript.pending[call["id"]]}
            await self._calls.run_next()
        await self._sync()

    async def _sync(self) -> None:
        """The gateway stores steps of this run too, so only the database knows their order."""
        context, session = self._context, self._session
        await context.call(_deliver_mail)
        del context.transcript.steps[self._synced :]
        await context.check_in()
        self._synced = len(context.transcript.steps)
        # Checking in took the notice of any new secret or grant, which the gateway needs as well.
        session.take(await context.runtime.storage.read(program_runs.snapshot_for, session.token, session.known_steps))

    def _shown(self, result: Step) -> str:
        return excerpt(result["tool_output"], result["step_index"], self._context.transcript.page_chars)


def _deliver_mail(tx: Tx, lease: Lease) -> None:
    """Checking in does this only on notice, which the gateway may have taken."""
    deliver_mail(tx, leased(tx, lease))


def _mail(steps: Sequence[Step]) -> list[str]:
    letters = [step for step in steps if step["step_type"] == StepType.MESSAGE and "from_agent" in step["extra"]]
    return [f"A message from {step['extra']['sender']}: {step['content']}" for step in letters]
