"""A command verifier. It is a run like any other, so it has a lease, survives a crash and leaves steps."""

import time

from remit.domain import clock
from remit.domain.errors import Conflict, Forbidden, Invalid
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext
from remit.runtime.harnesses.command_approval import approved
from remit.runtime.tools import check
from remit.services.core.steps import Step, result_of
from remit.services.execution import leased_runs
from remit.store import tables as t
from remit.store.transaction import Tx

_VERDICT_CHARS = 4000


async def run(context: RunContext) -> None:
    verifier = context.run.config["verifier"]
    call = await approved(context, "verify", verifier["cmd"], check.warning(context, verifier), asks=False)
    done = await _execute(context, call, verifier)
    ending = done.output[-_VERDICT_CHARS:].strip()
    if done.exit_code is None:
        await context.fail(f"The verifier ran past its {verifier['timeout_sec']} s (timeout_sec). {ending}".strip())
    if done.exit_code in sandbox.CANNOT_RUN:
        await context.fail(f"The verifier could not be run (exit {done.exit_code}).{sandbox.hint(context)} {ending}")
    await context.call(leased_runs.give_verdict, done.exit_code == 0, ending or f"exit {done.exit_code}")


async def before_planning(context: RunContext) -> str:
    """Run the goal's check as the first steps of its coordinator's run, and say how it went. It gives no verdict."""
    verifier = context.run.config["check"]
    call = await approved(context, check.run_check.name, verifier["cmd"], None, asks=False)
    try:
        return check.report(context, verifier, await _execute(context, call, verifier))
    except (Conflict, Forbidden, Invalid) as error:  # its folder may be one that the agents are to make
        problem = f"The check could not be run. {error.message}"
        context.add(result_of(call, problem, is_error=True, started_at=clock.now()))
        return problem


async def _execute(context: RunContext, call: Step, verifier: check.Check) -> sandbox.Finished:
    goal = await context.runtime.storage.read(Tx.get, t.goals, context.run.goal_id)
    network = context.owner_is_admin and sandbox.NETWORK in goal.grant_json["tools"]
    started_at, began = clock.now(), time.perf_counter()
    done = await check.execute(context, verifier, network=network)
    timing = {"started_at": started_at, "latency_ms": round((time.perf_counter() - began) * 1000)}
    context.add(result_of(call, done.output, is_error=done.exit_code != 0, **timing))
    return done
