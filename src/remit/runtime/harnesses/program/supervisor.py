"""A run that someone else's program executes: start it, watch it, and judge how it ended."""

import asyncio
import contextlib
import os
import shlex
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from remit.domain import clock
from remit.domain.errors import Invalid
from remit.domain.states import StepType
from remit.providers import catalog
from remit.providers.catalog import Model
from remit.runtime import gateway, sandbox
from remit.runtime.core import availability
from remit.runtime.core.context import RunContext, RunReleased, Runtime
from remit.runtime.harnesses import command_approval
from remit.runtime.harnesses.program import endpoint, homes
from remit.runtime.harnesses.program.base import TOKEN_VARIABLE, Plain, Program
from remit.runtime.harnesses.program.claude_code import ClaudeCode
from remit.runtime.harnesses.program.codex import Codex
from remit.runtime.harnesses.program.tool_server import ToolServer
from remit.runtime.sandbox import toolchains
from remit.runtime.sandbox.processes import Capture, Child
from remit.runtime.tools import blame
from remit.runtime.tools.for_run import tools_for_run
from remit.services.core.steps import new_note, new_step, result_of
from remit.services.execution import leased_runs, provider_waits, run_files

EXIT_GRACE_SECONDS = 3
_PROGRAMS: dict[str, type[Program]] = {"command": Plain, "claude-code": ClaudeCode, "codex": Codex}
_TICK_SECONDS = 0.1
_LOG_BYTES, _ERROR_CHARS = 256 * 1024, 2000
_RESTARTED = "You were stopped, and have been started again. Check what was already done, and finish the task."


async def run(context: RunContext) -> None:
    try:
        home = homes.make(context.settings, context.run.id)
        try:
            program = _PROGRAMS[context.run.harness](context, home, await tools_for_run(context))
        except Invalid as error:
            if error.code in ("missing_key", "unknown_model"):  # this worker's lack, which the run can wait out
                raise
            await context.fail(error.message, for_good=True)  # another attempt would be set up the same way
        place = await context.runtime.shared(_places) if program.resumable else contextlib.nullcontext()
        async with place, sandbox.slot(context.settings, "program"):  # before it is marked as started, or timed
            await _Attempt(context, program).run()
    finally:
        await asyncio.shield(asyncio.to_thread(homes.sweep, context.runtime.db))


@contextlib.asynccontextmanager
async def _places(runtime: Runtime) -> AsyncIterator[asyncio.Semaphore]:
    """A coding CLI takes hundreds of megabytes, so a worker can't start one for each of its runs."""
    yield asyncio.Semaphore(runtime.settings.preset_concurrency)


class _Attempt:
    def __init__(self, context: RunContext, program: Program) -> None:
        self.context, self.program, self.settings = context, program, context.settings
        self.restarted = any((step["extra"] or {}).get("started") for step in context.transcript.steps)
        self.log = Capture(_LOG_BYTES)
        self.overdue: str | None = None
        self.grant = context.grant  # the one that it is started with

    async def run(self) -> None:
        context, program = self.context, self.program
        if self.restarted and not program.resumable:
            await context.fail("The program was interrupted, and can't go on from there: outcome unknown.")
        await context.yield_if_stopping()
        if context.troubled and context.run.model:
            await self._wait_for(catalog.resolve(context.run.model, self.settings))
        await program.prepare()
        await self._mark_started()
        async with gateway.attached(context) as session:
            tools = ToolServer(context, session, program.served)
            exit_code = await self._execute(session, tools)
        context.masker = session.masker  # which knows the token too
        if context.files:
            await context.files.save()
        answer = program.result()
        if tools.stopped:
            raise RunReleased
        has_failed = not answer or program.error or not (exit_code == 0 or (exit_code is None and program.concluded))
        if session.stalled_on and program.resumable and (has_failed or session.stopped.is_set()):
            await context.check_in()
            await self._wait_for(session.stalled_on)
            await context.call(leased_runs.release)
        elif session.stopped.is_set():  # whatever it printed after a refusal is no result
            await self._halt(session)
        elif self._regranted(session):
            await context.call(leased_runs.release)
        elif has_failed and program.resumable and session.retry_ask:  # Codex gives up at a reply that was cut off
            session.ask = session.retry_ask
            await self._halt(session)
        elif has_failed and session.stalled_on:
            cause = f"{session.stalled_on.spec} was in trouble, and {self._cause(exit_code, answer)}"
            await context.fail(cause, counts=await context.call(provider_waits.has_restarted_too_often))
        elif has_failed:
            await context.fail(self._cause(exit_code, answer), for_good=exit_code in sandbox.CANNOT_RUN)
        elif program.resumable and await tools.has_mail():
            await context.call(leased_runs.release)  # it is started again, to read that
        else:
            if answer != (session.last_text or "").strip():
                context.add(new_step(StepType.FINAL_ANSWER, content=answer))
            await context.finish(answer)

    async def _wait_for(self, model: Model) -> None:
        if availability.is_in_doubt(self.context, model):
            await availability.ready(self.context, [model])

    def _regranted(self, session: gateway.Session) -> bool:
        """A process keeps the tools, mounts and secrets that it started with, so a new grant needs a new one."""
        return self.program.resumable and session.grant != self.grant

    async def _halt(self, session: gateway.Session) -> None:
        context = self.context
        if not (self.program.resumable or context.run.task_id):  # nothing could go on after a wait
            await context.fail(f"{self.program.argv[0]} was stopped, and can't go on from there. {session.reason}")
        await gateway.halt(context, session)
        await context.call(leased_runs.release)

    async def _mark_started(self) -> None:
        context, config, line = self.context, self.context.run.config, shlex.join(self.program.argv)
        model_written = bool(config["model_written"] and config["command"])
        # A preset's tier applies to each of its tools. Any other program is one action.
        asks = context.grant.tier == "supervised" and not self.program.resumable
        if refusal := command_approval.refusal(context, "start"):
            await self._not_started(line, refusal, for_good=model_written or asks)
        if call := await command_approval.allowed(context, "start", line, model_written=model_written, asks=asks):
            context.add(result_of(call, "Approved.", started_at=clock.now()))
        where = "without a sandbox" if sandbox.problem(self.settings) else "in the sandbox"
        context.add(new_note(context.masker.text(f"Starting {line} {where}."), started=True))

    async def _not_started(self, line: str, refusal: str, *, for_good: bool) -> None:
        """If it was the folder's changes that the person refused, the work waits for them to put the folder right."""
        context = self.context
        if for_good:
            await context.fail(f"Its command was not run. {refusal}", for_good=True)
        await command_approval.stored_call(context, "start", line)  # which is asked about on resuming
        remedy = "Remove or undo what shouldn't run, and resume."
        await context.call(run_files.halt, f"{self.program.argv[0]} was not started. {refusal} {remedy}")
        raise RunReleased

    async def _execute(self, session: gateway.Session, tools: ToolServer) -> int | None:
        context, program = self.context, self.program
        news = await tools.catch_up()
        if self._regranted(session):  # while it waited for a place
            return None
        parts = (program.opening(), _RESTARTED if self.restarted else "", news)
        secrets, network = await sandbox.granted_secrets(context), sandbox.has_network(context)
        listener = endpoint.Endpoint(gateway.app(context.runtime), tools)
        isolated = not network and sandbox.problem(self.settings) is None
        async with endpoint.opened(listener, program.home, isolated=isolated) as address, contextlib.aclosing(tools):
            launch = program.launch(address.origin)
            # A coding CLI's own shell finds the folder's programs too, but none of them stands in for the CLI.
            has_shell = program.resumable and sandbox.problem(self.settings) is None
            name, *arguments = launch.argv
            command = sandbox.Command(
                [*address.prefix, (has_shell and "/" not in name and shutil.which(name)) or name, *arguments],
                env=secrets | self._environment(address.origin, session.token) | launch.env,
                stdin="\n\n".join(filter(None, parts)).encode(),
                network=network,
                port=address.port,
                writable=program.writes,
                readable=[*toolchains.for_program(endpoint.PYTHON), *self._named_files()],
                scratch=program.home,
                overlaps=True,
                folder_programs=has_shell,
            )
            output = listener.hearing(program.feed), listener.hearing(self.log.feed)
            async with sandbox.started(sandbox.Site.of(context), command, *output) as child:
                await self._watch(child, listener, session, tools)
        self.overdue = child.exceeded or self.overdue
        return None if child.exceeded else child.exit_code

    async def _watch(
        self, child: Child, listener: endpoint.Endpoint, session: gateway.Session, tools: ToolServer
    ) -> None:
        idle, total = self.settings.harness_idle_seconds, self.settings.harness_total_seconds
        deadline = time.monotonic() + total
        while not (child.exited.is_set() or session.stopped.is_set() or tools.stopped or self.overdue):
            await child.wait(_TICK_SECONDS)
            if self.program.concluded:
                await child.wait(EXIT_GRACE_SECONDS)
                return
            if self._regranted(session):
                return
            if time.monotonic() > deadline:
                self.overdue = f"ran past its {total:g} s. Raise harness_total_seconds."
            elif listener.silent_seconds > idle:
                self.overdue = f"was silent for {idle:g} s. If it needs that long, raise harness_idle_seconds."

    def _environment(self, origin: str, token: str) -> dict[str, str]:
        run = self.context.run
        trace_id = run.id.replace("-", "")
        about = {
            TOKEN_VARIABLE: token,
            "REMIT_MCP_URL": f"{origin}/mcp",
            "REMIT_RUN_ID": run.id,
            "REMIT_RUN_MODEL": run.model.partition(":")[2],
            "REMIT_GOAL_ID": run.goal_id,
            "REMIT_TASK_ID": run.task_id,
            "TRACEPARENT": f"00-{trace_id}-{trace_id[16:]}-01",
        }
        return gateway.environment(origin, token) | {name: str(value) for name, value in about.items() if value}

    def _named_files(self) -> Iterator[Path]:
        """The sandbox shows the files that an admin's own command names in full, such as its script."""
        context = self.context
        if context.owner_is_admin and not context.run.config["model_written"]:
            for path in (Path(word) for word in self.program.argv if word.startswith("/") and os.access(word, os.R_OK)):
                if path.is_file() and not toolchains.leads_into(path, context.workdir()):
                    yield from (path, *toolchains.for_program(path))

    def _cause(self, exit_code: int | None, answer: str) -> str:
        context, name = self.context, self.program.argv[0]
        said = (self.log.text(context.masker).strip() or answer)[-_ERROR_CHARS:]
        ending = f" Its last output: {said}" if said else ""
        if self.program.error:
            return f"{name} failed: {context.masker.text(self.program.error)[:_ERROR_CHARS]}"
        if exit_code is None and self.overdue:
            return f"{name} {self.overdue}{ending}"
        if exit_code in sandbox.CANNOT_RUN:
            return f"{name} could not be started. Install it, or correct the command.{sandbox.hint(context)}{ending}"
        if exit_code == sandbox.KILLED:
            return f"{name} was killed, perhaps for want of memory.{ending}"
        how = f"exited with code {exit_code}" if exit_code else "ended without a result"
        return f"{name} {how}. {blame.no_space(self.settings, said)}".rstrip() + ending
