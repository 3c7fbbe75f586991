"""Starting forks and evals that this very process will carry, and reading their files, for the CLI and Python."""

from collections.abc import Collection, Sequence
from pathlib import Path

from remit.domain.specs import Budgeted
from remit.insight import suites, trials
from remit.insight.cases import Case, EvalSpec
from remit.insight.recordings import ImportSpec
from remit.insight.views import Eval
from remit.interfaces import files, launching
from remit.services import forks
from remit.services.actors import Actor
from remit.services.queue import Scope
from remit.store.transaction import Tx


def suite_text(path: Path) -> str:
    text = files.read_text(path)
    if path.suffix.lower() in suites.YAML:
        files.parse_yaml(text, path)  # for its limits, and its messages about slips
    return text


def read_suite(path: Path) -> list[Case]:
    return suites.read_cases(suite_text(path), str(path))


def read_import(path: Path) -> ImportSpec:
    return ImportSpec.model_construct(
        recordings=suites.read_recordings(files.read_text(path), str(path)), name=path.stem
    )


def start_fork(tx: Tx, actor: Actor, run_id: str, spec: forks.ForkSpec) -> str:
    """Resuming checks this process's keys, so a missing one leaves nothing behind."""
    return launching.resume_run(tx, actor, forks.create(tx, actor, run_id, spec).id, Budgeted()).id


def start_eval(tx: Tx, actor: Actor, spec: EvalSpec, run_ids: Sequence[str], python_tools: Collection[str]) -> Eval:
    started = trials.start(tx, actor, spec, run_ids, python_tools)
    launching.take_on(tx, Scope(run_ids=set(run_ids)))
    return started


def resume_eval(tx: Tx, actor: Actor, ref: int | str, budget: Budgeted) -> Eval:
    resumed = trials.resume(tx, actor, ref, budget)
    launching.take_on(tx, Scope(run_ids=set(trials.unscored_runs(tx, resumed.id))))
    return resumed
