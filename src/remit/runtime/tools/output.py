"""Paging through a long tool result."""

from pydantic import Field

from remit.domain.errors import Invalid
from remit.domain.specs import Spec
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, always, builtin
from remit.runtime.core.transcript import page, shown_ends
from remit.services.execution import thread_history


class Page(Spec):
    step: int = Field(ge=0)
    offset: int = Field(0, ge=0)


@builtin(read_only=True, idempotent=True, incidental=True, granted=always)
async def read_output(context: RunContext, wanted: Page) -> Output:
    """Read more of an earlier tool result that was cut short."""
    steps, index = context.transcript.steps, wanted.step - (context.run.thread_offset or 0)
    if index < 0:
        output = await context.runtime.storage.read(thread_history.tool_output, context.run, wanted.step)
    else:
        output = steps[index]["tool_output"] if index < len(steps) else None
    if output is None:
        raise Invalid(f"Step {wanted.step} is not a tool result.")
    if wanted.offset and wanted.offset >= len(output):
        raise Invalid(f"The result of step {wanted.step} has only {len(output):,} characters.")
    chars = context.transcript.page_chars
    if (
        index >= max(context.transcript.keep_from, 0)
        and (shown := context.transcript.chars_shown(steps[index])) < chars
    ):
        head, tail = shown_ends(output, shown)
        if wanted.offset == head < tail <= head + chars:  # money is short, so the end isn't sent a second time
            extra = {"page_of": index, "characters": [head, tail]}
            return Output(f"{output[head:tail]}\n[You have been shown what follows this.]", extra=extra)
    extra = {"page_of": index, "characters": [wanted.offset, wanted.offset + chars]}
    return Output(page(output, wanted.step, wanted.offset, chars), extra=extra)
