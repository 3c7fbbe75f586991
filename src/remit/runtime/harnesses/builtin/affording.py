"""Getting a hold for a turn. Bytes overstate tokens several times, so a refusal isn't taken as the last word."""

from dataclasses import replace

from remit.domain.ledger import ROOMY_TOKENS, Ask, Refusal
from remit.runtime.core.context import RunContext, RunReleased
from remit.runtime.harnesses.builtin.caller import Caller
from remit.runtime.harnesses.builtin.request import RequestBuilder
from remit.services.execution import out_of_budget
from remit.services.execution.turns import Write
from remit.services.money.holds import Hold

_WORTH_COUNTING = 2048  # bytes that no provider has measured


async def hold(context: RunContext, write: Write, ask: Ask, request: RequestBuilder, caller: Caller) -> Hold | None:
    """Commit `write` with a hold. None if the run must decide again. Raises `RunReleased` if it must wait."""
    # An overstated input could also squeeze the cap until the reply is cut off, so that is a reason to count too.
    is_loose = request.unmeasured_bytes > _WORTH_COUNTING
    first = replace(ask, min_output=max(ask.min_output, ROOMY_TOKENS)) if is_loose else ask
    found = await _try(context, write, first)
    if not isinstance(found, Refusal):
        return found
    counted = None if found.why == "unpriced" else await caller.count(request)
    if counted and counted < ask.input_tokens:
        ask = replace(ask, input_tokens=counted)
    if ask != first and not isinstance(found := await _try(context, context.next_write(), ask), Refusal):
        return found
    if not counted and found.why != "unpriced" and _show_less(context, request, ask, found):
        return None
    if await context.call(out_of_budget.run_out, ask):
        raise RunReleased
    return None


async def _try(context: RunContext, write: Write, ask: Ask) -> Hold | Refusal | None:
    runtime = context.runtime
    outcome = await runtime.meter.hold(write, context.run.limit_keys, ask, lambda: runtime.stopping)
    return outcome.hold or outcome.refusal if await context.handle_outcome(outcome) else None


def _show_less(context: RunContext, request: RequestBuilder, ask: Ask, refusal: Refusal) -> bool:
    """Cut the newest tool results to what fits beside a fair reply, or failing that beside the shortest."""
    unit, room = refusal.unit, refusal.room
    fair = min(ROOMY_TOKENS, replace(ask, input_tokens=0).output_within(unit, room // 4))
    for output in (max(fair, ask.floor), ask.floor):
        if note := request.show_less(context.transcript.steps, ask.input_over(unit, room, output)):
            context.add(note)
            return True
    return False
