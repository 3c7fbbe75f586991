"""A command verifier. It is a run like any other, so it has a lease, survives a crash and leaves steps."""

import time

from remit.domain import clock
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext
from remit.runtime.harnesses.command_approval import approved
from remit.services.core.steps import result_of
from remit.services.execution import leased_runs
from remit.store import tables as t
from remit.store.transaction import Tx

_VERDICT_CHARS = 4000


async def run(context: RunContext) -> None:
    verifier = context.run.config["verifier"]
    warning = sandbox.warning(context) if verifier["model_written"] else None
    call = await approved(context, "verify", verifier["cmd"], warning, asks=False)
    # Only the owner's own command has what the goal was granted. A model's might have more than its author.
    goal = await context.runtime.storage.read(Tx.get, t.goals, context.run.goal_id)
    network = context.owner_is_admin and not verifier["model_written"] and sandbox.NETWORK in goal.grant_json["tools"]
    started_at, began = clock.now(), time.perf_counter()
    done = await sandbox.run_shell(
        sandbox.Site.of(context), verifier["cmd"], verifier["timeout_sec"], network=network, cwd=verifier["cwd"] or ""
    )
    timing = {"started_at": started_at, "latency_ms": round((time.perf_counter() - began) * 1000)}
    context.add(result_of(call, done.output, is_error=done.exit_code != 0, **timing))
    ending = done.output[-_VERDICT_CHARS:].strip()
    if done.exit_code is None:
        await context.fail(f"The verifier ran past its {verifier['timeout_sec']} s (timeout_sec). {ending}".strip())
    if done.exit_code in sandbox.CANNOT_RUN:
        await context.fail(f"The verifier could not be run (exit {done.exit_code}).{sandbox.hint(context)} {ending}")
    await context.call(leased_runs.give_verdict, done.exit_code == 0, ending or f"exit {done.exit_code}")
