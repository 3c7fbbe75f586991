"""`remit exec`."""

import asyncio
import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from remit.domain.errors import Invalid, LeaseLost
from remit.domain.ids import new_id
from remit.domain.parsing import parse
from remit.domain.specs import RunSpec
from remit.interfaces.cli.common import FAILED, WAITING, Budget, BudgetTokens, MaxSteps, Workdir, opened
from remit.interfaces.cli.render.terminal import run_ref, say, spend, status
from remit.providers import catalog
from remit.runtime import gateway
from remit.runtime.core.context import RunContext, Runtime
from remit.runtime.worker import trace_export, webhook_sender
from remit.runtime.worker.lease_keeper import LeaseKeeper
from remit.services.execution import leased_runs
from remit.services.execution.leased_runs import RunSnapshot
from remit.services.operations import runs
from remit.services.operations.foreground import start_program
from remit.settings import Settings
from remit.store.database import Database

_KILL_AFTER_SECONDS = 5
_CANNOT_RUN = 126  # as a shell says it
_OTHER_CREDENTIALS = ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY")


def execute(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments, after --.")],
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER:NAME", help="Use this model, whichever the program asks for.")
    ] = None,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    max_steps: MaxSteps = None,
    workdir: Workdir = None,
    as_json: Annotated[bool, typer.Option("--json", help="Report the run as JSON, on standard error.")] = False,
) -> None:
    """Run any program on the OpenAI or Anthropic API under a budget, with a trace. By default, for up to $5."""
    limits = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps}
    spec = parse(RunSpec, {"prompt": "exec", "model": model, "workdir": str(workdir or "."), **limits})
    program, folder = command[0], Path(workdir or ".").absolute()
    if folder.is_dir() and not shutil.which(folder / program if "/" in program else program):
        raise Invalid(f"{program!r} is not a program that can be run. Check its name, its permissions and your PATH.")
    with opened() as (db, actor), trace_export.exporting(db) as export, webhook_sender.sending(db):
        snapshot = db.write(start_program, actor, command, spec, f"exec:{os.getpid()}:{new_id()[-8:]}")
        code, session = asyncio.run(_execute(db, snapshot, command, quiet=as_json))
        export(snapshot.run.id)
        run = db.read(runs.get if as_json else runs.summary, actor, snapshot.run.id)
    if as_json:
        print(run.model_dump_json(), file=sys.stderr)
    else:
        if session.reason:
            priced = session.ask and session.ask.input_rate is not None  # else the reason has its own remedy
            say(session.reason, " Start it again with a larger budget." if priced else "")
        elif not session.heard:
            say("Remit saw no model calls. Its budget covers only those sent to OPENAI_BASE_URL or ANTHROPIC_BASE_URL.")
        cost = spend(run.cost_micros, run.input_tokens + run.output_tokens, run.estimated_micros)
        say("Run ", status(run.status), f": {cost}. See how with:  remit runs show {run_ref(run.id)}")
    raise typer.Exit(WAITING if session.ask else code if run.status == "succeeded" else code or FAILED)


async def _execute(
    db: Database, snapshot: RunSnapshot, command: list[str], *, quiet: bool
) -> tuple[int, gateway.Session]:
    """No worker is involved, since one that stops hands its runs back to the queue."""
    loop, lost = asyncio.get_running_loop(), asyncio.Event()
    async with contextlib.aclosing(Runtime(db)) as runtime:
        context = RunContext(runtime, snapshot)
        keeper = LeaseKeeper(
            db, snapshot.run.worker, lambda: [context.lease], lambda _: loop.call_soon_threadsafe(lost.set)
        )
        keeper.start()
        try:
            async with gateway.serving(gateway.app(runtime)) as origin, gateway.attached(context) as session:
                env = _environment(db.settings) | gateway.environment(origin, session.token)
                code = await _run(command, snapshot.run.workdir, env | {"REMIT_RUN_ID": snapshot.run.id}, lost)
                await _see_calls_out(session, lost, quiet=quiet)
            with contextlib.suppress(LeaseLost):
                if code or session.reason:
                    await context.call(leased_runs.fail, session.reason or f"The program exited with code {code}.")
                else:
                    await context.finish(session.last_text or "")
        finally:
            keeper.stop()
    return code, session


async def _see_calls_out(session: gateway.Session, lost: asyncio.Event, *, quiet: bool) -> None:
    """A call that outlives its program costs less if its answer is seen than if it is booked at its hold."""
    closing = asyncio.create_task(session.close(0 if lost.is_set() else None))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, closing.cancel)
    cancelled = asyncio.create_task(lost.wait())
    cancelled.add_done_callback(lambda _: closing.cancel())
    await asyncio.wait([closing], timeout=0.5)
    if not (closing.done() or quiet):
        say("Waiting for the calls in flight, to learn what they cost. Ctrl-C abandons them, as estimates.")
    await asyncio.wait([closing])
    cancelled.cancel()


def _environment(settings: Settings) -> dict[str, str]:
    """The person's own, without Remit's settings or the way to any provider."""
    providers = catalog.providers(settings).values()
    hidden = {name for each in providers for name in (*each.key_envs, each.base_url_env, each.headers_env)}
    hidden.update(_OTHER_CREDENTIALS)
    keys = {key for _, key in catalog.keys(settings) if len(key) >= 8}
    env = {
        name: value
        for name, value in os.environ.items()
        if not (name in hidden or name.startswith("REMIT_") or any(key in value for key in keys))
    }
    if any(name.lower() in ("http_proxy", "all_proxy") for name in env):  # a proxy can't reach this machine's loopback
        direct = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"]))
        env |= {"no_proxy": direct, "NO_PROXY": direct}
    return env


async def _run(command: list[str], workdir: str, env: dict[str, str], lost: asyncio.Event) -> int:
    """The program shares this process's terminal and group, so it can prompt, and Ctrl-C is its own to handle."""
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # under nohup, the program must go on ignoring it
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    try:
        process = await asyncio.create_subprocess_exec(*command, cwd=workdir, env=env)
    except OSError as error:
        say(f"{command[0]} could not be started: {error.strerror}.")
        return _CANNOT_RUN

    async def pass_on() -> None:
        while number := await signals.get():
            if process.returncode is None and not (number in (signal.SIGINT, signal.SIGQUIT) and _has_terminal()):
                process.send_signal(number)

    async def end_if_lost() -> None:
        await lost.wait()
        process.terminate()
        await asyncio.sleep(_KILL_AFTER_SECONDS)
        process.kill()

    watchers = [asyncio.create_task(watch()) for watch in (pass_on, end_if_lost)]
    code = await process.wait()
    for watcher in watchers:
        watcher.cancel()
    return code if code >= 0 else 128 - code


def _has_terminal() -> bool:
    """Whether the terminal sends its keys' signals to this group, and so to the program too."""
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
