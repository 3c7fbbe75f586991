"""The Python API's explanations, statistics, forks, traces and evals."""

import asyncio
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from remit.domain.money import Amount
from remit.domain.parsing import parse
from remit.domain.specs import Budgeted
from remit.evals import grading, results, trials
from remit.evals.cases import Case, EvalSpec
from remit.evals.foreground import read_import, read_suite, resume_eval, start_eval
from remit.evals.recordings import ImportSpec
from remit.evals.views import Eval, EvalComparison, Trial
from remit.insight import run_comparison, spans, stats, tool_calls, why
from remit.insight.views import By, RunComparison, Stats, Why
from remit.interfaces.python_agents import Agent
from remit.interfaces.sdk.local import Connection, blocking
from remit.runtime.worker import trace_export
from remit.services.core import views
from remit.services.operations import forks, write_offs
from remit.services.operations.agents import defining
from remit.services.operations.foreground import start_fork

File = str | PathLike[str]


def _id(given: Any) -> Any:
    return getattr(given, "id", given)


class Insight(Connection):
    """Wherever a method takes a run, a step or an eval, its id will do."""

    async def why(self, run: views.RunSummary | views.Step | str, step: int | None = None) -> Why:
        """Explain a step, or else the run's last decision, from rows alone."""
        return await self.read(why.why, _id(run), step)

    async def stats(self, by: By = "model", *, since: str | None = None, goal: int | str | None = None) -> Stats:
        """Cost, tokens, latency and errors. `since` is a duration, such as "7d"."""
        return await self.read(stats.stats, by, since, goal)

    async def find_steps(
        self, tool: str | None = None, inputs: Sequence[str] = (), *, cursor: str | None = None, limit: int = 50
    ) -> views.Page[views.Step]:
        """Tool calls, newest first. Each of `inputs` is "KEY=VALUE"."""
        listed = [inputs] if isinstance(inputs, str) else inputs
        return await self.read(tool_calls.page, tool=tool, inputs=listed, cursor=cursor, limit=limit)

    async def fork(
        self,
        /,
        run: views.RunSummary | str,
        at: int,
        *,
        agents: Sequence[Agent] = (),
        workdir: File | None = None,
        **changes: Any,
    ) -> views.Run:
        """Reuse the steps before `at`, and go on from there until the fork ends or waits.

        `changes` are `model`, `system_prompt`, `message`, `max_steps`, `budget`, `budget_tokens`, `auto_approve`
        and `allow`. In a new process, pass the `agents` whose Python tools it needs.
        """
        spec = parse(forks.ForkSpec, {"at": at, "workdir": workdir and fspath(workdir), **changes})
        async with self._working(agents) as work:
            return await work.finish_run(await work.begin(start_fork, _id(run), spec))

    async def compare_runs(
        self, run: views.RunSummary | str, source: views.RunSummary | str | None = None
    ) -> RunComparison:
        """A fork with its source, or any run with another, step by step."""
        return await self.read(run_comparison.compare, _id(run), _id(source))

    async def export(
        self, run: views.RunSummary | str, *, endpoint: str | None = None, content: bool = False
    ) -> dict[str, Any]:
        """The run's trace as OTLP JSON. It is also sent to `endpoint`, if you give one."""
        found = await self.read(spans.of, _id(run), content)
        if endpoint:
            await asyncio.to_thread(trace_export.Exporter(endpoint).send, found)
        return spans.as_otlp(found)

    async def evaluate(
        self,
        /,
        suite: File | Sequence[Case | Mapping[str, Any]],
        agent: Agent | str | None = None,
        *,
        trials: int = 1,
        **options: Any,
    ) -> Eval:
        """Run every case of a file or a list `trials` times, and score them, until all have ended or wait.

        `options` are `name`, `model`, `tools`, `max_steps`, `budget`, `budget_tokens`, `context` and `auto_approve`.
        """
        given: dict[str, Any] = {"cases": suite}
        if isinstance(suite, str | PathLike):
            given = {"cases": await asyncio.to_thread(read_suite, Path(suite)), "name": Path(suite).stem}
        name = agent.name if isinstance(agent, Agent) else agent
        spec = parse(EvalSpec, {**given, "agent": name, "trials": trials, **options})
        definition = agent.spec() if isinstance(agent, Agent) else None
        async with self._working([agent] if isinstance(agent, Agent) else []) as work:
            work.check_context(spec.context)
            offered = self._kept.with_remembered(work.offered)
            async with grading.Folders(self.settings, spec) as run_ids:
                started = await work.begin(defining(definition, start_eval), spec, run_ids, offered)
            return await work.finish_eval(started.id)

    async def resume_eval(
        self,
        evaluation: Eval | int,
        *,
        agents: Sequence[Agent] = (),
        budget: Amount | None = None,
        budget_tokens: int | str | None = None,
        write_off: bool = False,
    ) -> Eval:
        """Go on with the trials that have no score. A budget is the new total, and `write_off` is as for `resume`."""
        resume = write_offs.preceding(resume_eval, trials.write_off, write_off)
        change = parse(Budgeted, {"budget": budget, "budget_tokens": budget_tokens})
        async with self._working(agents) as work:
            return await work.finish_eval((await work.begin(resume, _id(evaluation), change)).id)

    async def import_recordings(self, recordings: File | Sequence[Mapping[str, Any]]) -> Eval:
        """Store and score conversations that were recorded elsewhere, from a file or a list."""
        if isinstance(recordings, str | PathLike):
            spec = await asyncio.to_thread(read_import, Path(recordings))
        else:
            spec = parse(ImportSpec, {"recordings": recordings})
        return await self.write(trials.import_recordings, spec)

    async def get_eval(self, eval_id: int) -> Eval:
        return await self.read(results.get, eval_id)

    async def eval_trials(self, evaluation: Eval | int) -> list[Trial]:
        return await self.read(results.all_trials, _id(evaluation))

    async def compare_evals(self, before: Eval | int, after: Eval | int) -> EvalComparison:
        return await self.read(results.compare, _id(before), _id(after))

    async def case_from(self, run: views.RunSummary | str, *, arguments: bool = False) -> Case:
        """A case that expects what the run did, with the tools' `arguments` if you ask."""
        return await self.read(trials.case_from, _id(run), arguments=arguments)

    why_sync = blocking(why)
    stats_sync = blocking(stats)
    fork_sync = blocking(fork)
    evaluate_sync = blocking(evaluate)
    import_recordings_sync = blocking(import_recordings)
    compare_evals_sync = blocking(compare_evals)
