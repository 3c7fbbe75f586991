"""A command verifier. It is a run like any other, so it has a lease, survives a crash and leaves steps."""

import time

from remit.domain import clock
from remit.domain.states import StepType
from remit.runtime import processes
from remit.runtime.context import RunContext
from remit.services import lifecycle, trace

_CANNOT_RUN = (126, 127)  # the shell's codes for a command that isn't there or can't be executed
_VERDICT_CHARS = 4000


async def run(context: RunContext) -> None:
    verifier = context.run.config["verifier"]
    if not context.transcript.pending:
        context.add(trace.step(StepType.TOOL_CALL, tool_name="verify", tool_input={"command": verifier["cmd"]}))
    await context.flush()
    call = next(iter(context.transcript.pending.values()))
    started_at, began = clock.now(), time.perf_counter()
    result = await processes.run_shell(
        verifier["cmd"], context.workdir() / (verifier["cwd"] or ""), verifier["timeout_sec"]
    )
    output = context.masker.text(result.output).strip()
    timing = {"started_at": started_at, "latency_ms": round((time.perf_counter() - began) * 1000)}
    context.add(trace.result_of(call, output, is_error=result.exit_code != 0, **timing))
    ending = output[-_VERDICT_CHARS:]
    if result.exit_code is None:
        await context.fail(
            f"The verifier ran past its {verifier['timeout_sec']} s. Raise timeout_sec. {ending}".strip()
        )
    if result.exit_code in _CANNOT_RUN:
        await context.fail(f"The verifier could not be run (exit {result.exit_code}): {ending}")
    await context.call(lifecycle.give_verdict, result.exit_code == 0, ending or f"exit {result.exit_code}")
