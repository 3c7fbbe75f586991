"""A command verifier. It is a run like any other, so it has a lease, survives a crash and leaves steps."""

import time
from functools import partial
from typing import TYPE_CHECKING

from remit.domain import clock
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext, RunReleased
from remit.runtime.core.tool import on_thread
from remit.runtime.harnesses import command_approval
from remit.runtime.tools import check, consent
from remit.services.core import protected_files
from remit.services.core.steps import Step, result_of
from remit.services.execution import verdicts
from remit.store import tables as t
from remit.store.transaction import Tx

if TYPE_CHECKING:
    from remit.workspaces.copies import Copy

_VERDICT_CHARS = 4000


async def reject_tampering(context: RunContext) -> None:
    """In place, before a command or a peer spends anything on work that changed a protected file."""
    verifier = context.run.config.get("verifier")
    compare = partial(protected_files.tampering, context.run.workdir, verifier)
    if verifier and verifier["protect"] and (reason := await on_thread(context, compare)):
        await context.call(verdicts.give, False, reason)
        raise RunReleased


async def run(context: RunContext) -> None:
    verifier = context.run.config["verifier"]
    if refusal := command_approval.refusal(context, "verify"):  # a person gives the verdict, or asks for a recheck
        await context.fail(f"Its command was not run. {refusal}", for_good=True)
    async with consent.running(context):
        call = await command_approval.stored_call(context, "verify", verifier["cmd"])
        terms = {"model_written": verifier["model_written"], "asks": False}
        await command_approval.allowed(context, "verify", verifier["cmd"], **terms)
        await _judge(context, call)


async def _judge(context: RunContext, call: Step) -> None:
    if context.run.workspace:
        from remit.runtime.harnesses import change_check  # its libraries are slow to import

        await change_check.run(context, call)
    else:
        await give_verdict(context, await judged(context, call, None))


async def judged(context: RunContext, call: Step, copy: "Copy | None") -> sandbox.Finished:
    """Run the verifier's command. If the result says nothing of the work, the run fails, and a person is asked."""
    verifier = context.run.config["verifier"]
    done = await execute(context, call, verifier, copy)
    if why := check.broken(context, verifier, done):
        await context.fail(f"{why} {ending(done)}".strip())
    return done


def ending(done: sandbox.Finished) -> str:
    return done.output[-_VERDICT_CHARS:].strip()


async def give_verdict(context: RunContext, done: sandbox.Finished, hint: str = "", **more: dict[str, object]) -> None:
    """`hint` is added to a rejection."""
    reason, config = ending(done) or f"exit {done.exit_code}", context.run.config
    if key := config.get("of_task"):
        outcome = "no longer passes" if done.exit_code else "still passes"
        reason = f"The check of task {key} ({config['verifier']['cmd']}) {outcome} on the whole change.\n{reason}"
    if done.exit_code:
        reason = "\n".join(filter(None, [reason, check.suspicion(context, done), hint]))
    await context.call(verdicts.give, done.exit_code == 0, context.masker.text(reason), **more)


async def execute(
    context: RunContext, call: Step | None, verifier: check.Check, copy: "Copy | None"
) -> sandbox.Finished:
    """With the network only if the goal has it. The outcome is the result of `call`."""
    goal = await context.runtime.storage.read(Tx.get, t.goals, context.run.goal_id)
    network = context.owner_is_admin and sandbox.NETWORK in goal.grant_json["tools"]
    started_at, began = clock.now(), time.perf_counter()
    done = await check.execute(context, verifier, network=network, copy=copy)
    timing = {"started_at": started_at, "latency_ms": round((time.perf_counter() - began) * 1000)}
    if call:
        context.add(result_of(call, done.output, is_error=done.exit_code != 0, **timing))
    return done
