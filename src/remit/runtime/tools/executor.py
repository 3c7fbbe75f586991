"""Running the tool calls of a reply: checking, asking, marking as started, and recording."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

from remit.domain import allow_rules, clock
from remit.domain.errors import Forbidden, Invalid, LeaseLost, RemitError
from remit.domain.grants import WRITE_TOOLS, needs_approval
from remit.domain.text import clip, clip_middle
from remit.runtime.core.context import RunContext, RunReleased
from remit.runtime.core.reply_steps import CUT_OFF
from remit.runtime.core.tool import Output, Tool, current_call, on_thread
from remit.runtime.tools import consent, previews, result_files
from remit.services.core.steps import Step, result_of
from remit.services.execution import consent_gate, decisions, leased_runs

MAX_OUTPUT_CHARS = 1_000_000
_ERROR_CHARS = 4000
UNKNOWN_OUTCOME = (
    "The worker stopped while this call was running, so its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)


@dataclass(slots=True)
class _Ready:
    call: Step
    tool: Tool
    arguments: Any
    gated: bool
    warning: str | None
    on_host: bool = False  # it starts a command that no sandbox confines

    @property
    def can_just_run(self) -> bool:
        return not (self.gated or self.on_host or self.tool.operation)


class ToolExecutor:
    def __init__(self, context: RunContext, tools: Mapping[str, Tool]) -> None:
        self._context, self._tools = context, tools
        self._interrupted = context.run.started_step_id  # started under an earlier lease
        self.marked: str | None = None  # marked as started under this one, and not yet run

    def to_mark(self) -> str | None:
        """The next call, if the commit that stores it can also mark it as started."""
        call = next(iter(self._context.transcript.pending.values()), None)
        if call is None or ((tool := self._tools.get(call["tool_name"])) and tool.idempotent):
            return None
        ready = self._prepare(call)
        return call["id"] if isinstance(ready, _Ready) and ready.can_just_run else None

    async def run_next(self) -> None:
        """Run the next pending call, or several at once if they are all safe to repeat."""
        context = self._context
        prepared = map(self._prepare, list(context.transcript.pending.values()))
        first = next(prepared)
        if not isinstance(first, _Ready):
            context.add(first)
        elif first.tool.idempotent and first.can_just_run:
            await context.flush()  # or a crash in these would make the last call's outcome unknown
            more = list(takewhile(lambda r: isinstance(r, _Ready) and r.tool.idempotent and r.can_just_run, prepared))
            together = [self._execute(ready) for ready in (first, *more) if isinstance(ready, _Ready)]
            context.add(*(await asyncio.gather(*together) if more else [await together[0]]))
        elif first.on_host:
            async with consent.running(context):
                if await self._may_start(first) and await self._has_consent(first):
                    context.add(await self._execute(first))
        elif await self._may_start(first):
            await self._operate(first) if first.tool.operation else context.add(await self._execute(first))

    def _prepare(self, call: Step) -> _Ready | Step:
        """The call ready to run, or the error to answer it with."""
        context, name = self._context, call["tool_name"]
        tool = self._tools.get(name)
        if call["id"] == self._interrupted and not (tool and (tool.idempotent or tool.operation)):
            return result_of(call, UNKNOWN_OUTCOME, is_error=True, extra={"unknown_outcome": True})
        try:
            if tool is None:
                raise Invalid(f"There is no tool named {name}. Your tools are: {', '.join(self._tools) or 'none'}.")
            if not tool.is_granted(context.grant):
                raise Invalid(f"{name} is no longer granted to you.")
            if call["tool_input"] is None:
                raise Invalid(CUT_OFF if call["content"] == CUT_OFF else "The arguments must be one JSON object.")
            arguments = tool.read(call["tool_input"])
            warning = tool.warning(context) if tool.warning else None
            asks = needs_approval(context.grant.tier, read_only=tool.read_only, marked=tool.requires_approval)
            if asks and context.run.harness == "command":
                self._require_allowed(call)
        except Exception as error:  # a tool's own validators may raise anything
            text = clip(context.masker.text(_told(error)), _ERROR_CHARS)
            return result_of(call, text, is_error=True, extra={"malformed": True})
        on_host = warning is not None or (tool.runs_check and consent.applies(context))
        return _Ready(call, tool, arguments, asks or warning is not None, warning, on_host)

    def _require_allowed(self, call: Step) -> None:
        """A plain program can't be started again after a wait, so a call that would wait is refused instead."""
        run, name = self._context.run, call["tool_name"]
        if not (run.auto_approve or allow_rules.covering(run.allow_json, name, call["tool_input"])):
            raise Invalid(f"No rule allows this call of {name}, and this program can't wait for an approval.")

    async def _may_start(self, ready: _Ready) -> bool:
        context, call_id = self._context, ready.call["id"]
        if self.marked == call_id:
            return True
        await context.yield_if_stopping()
        # This commit also tells the run of a pause, or of a grant that narrowed while the last tool ran.
        write = context.next_write(started=call_id if ready.can_just_run else None)
        if not await context.handle_outcome(await context.runtime.writer.submit(write)):
            return False
        if ready.gated and not await context.call(decisions.gate, ready.call, ready.warning, await self._shown(ready)):
            raise RunReleased
        return True

    async def _has_consent(self, ready: _Ready) -> bool:
        """Any other command than the check has just been approved by a person, who was shown the same changes."""
        context = self._context
        if not ready.tool.runs_check:
            return True
        check, can_wait = context.run.config["check"], context.run.harness != "command"
        request = await consent.request(context, check["cmd"], model_written=check["model_written"])
        try:
            if request and not await context.call(consent_gate.gate, ready.call, request, can_wait=can_wait):
                raise RunReleased
        except Forbidden as error:
            context.add(result_of(ready.call, error.message, is_error=True))
            return False
        return True

    async def _shown(self, ready: _Ready) -> dict[str, Any]:
        """What a person needs to see beside the call's arguments."""
        context, name = self._context, ready.tool.name
        if ready.on_host:
            return await consent.shown_with_call(context)
        if name not in previews.TOOLS or name in context.python_tools or context.run.auto_approve:
            return {}
        return await on_thread(context, partial(previews.preview, context, name, ready.arguments))

    async def _operate(self, ready: _Ready) -> None:
        assert ready.tool.operation
        if self._context.files:
            await self._context.files.save()  # subtasks start from them
        try:
            result = await self._context.call(leased_runs.operate, ready.tool.operation, ready.call, ready.arguments)
        except LeaseLost:
            raise
        except RemitError as error:
            text = clip(self._context.masker.text(error.message), _ERROR_CHARS)
            self._context.add(result_of(ready.call, text, is_error=True, latency_ms=0))
            return
        if result is None:
            raise RunReleased
        self._context.transcript.add(result)

    async def _run(self, ready: _Ready) -> Output:
        """A call that may write is followed by a snapshot, which its result names for forks."""
        tool, files = ready.tool, None if ready.tool.read_only else self._context.files
        assert tool.run
        if files:
            await files.before_write(tool.name, ready.arguments)
        try:
            output = await tool.run(self._context, ready.arguments)
        except Exception:
            if files:
                await files.after_write(tool.name, failed=True)
            raise
        output = Output(output) if isinstance(output, str) else output
        if files and (tree := await files.after_write(tool.name, failed=output.is_error)):
            return replace(output, extra={**(output.extra or {}), "tree": tree})
        return output

    async def _execute(self, ready: _Ready) -> Step:
        started_at, began = clock.now(), time.perf_counter()
        current_call.set(ready.call["id"])
        try:
            if self._context.files and ready.tool.name in WRITE_TOOLS:
                async with consent.writing(self._context):
                    output = await self._run(ready)
            else:
                output = await self._run(ready)
        except (RunReleased, LeaseLost):
            raise
        except Exception as error:  # a tool's fault is the model's to work around
            output = Output(_told(error), is_error=True)
        if output.files:
            output = await result_files.stored(self._context, output)
        # Masked before it is cut, so that the cut can't leave half a secret.
        text = clip_middle(self._context.masker.text(output.text), MAX_OUTPUT_CHARS)
        timing = {"started_at": started_at, "latency_ms": round((time.perf_counter() - began) * 1000)}
        return result_of(ready.call, text, is_error=output.is_error, extra=output.extra, **timing)


def _told(error: Exception) -> str:
    return error.message if isinstance(error, RemitError) else f"{type(error).__name__}: {error}"
