"""Starting evals that this very process will execute, and reading their files, for the CLI and Python."""

from collections.abc import Sequence
from pathlib import Path

from remit import documents
from remit.domain.python_tools import PythonTools
from remit.domain.specs import Budgeted
from remit.evals import suite_files, trials
from remit.evals.cases import Case, EvalSpec
from remit.evals.recordings import ImportSpec
from remit.evals.views import Eval
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope
from remit.services.operations.foreground import take_on
from remit.store.transaction import Tx


def suite_text(path: Path) -> str:
    text = documents.read_text(path)
    if path.suffix.lower() in suite_files.YAML:
        documents.parse_yaml(text, path)  # for its limits, and its messages about slips
    return text


def read_suite(path: Path) -> list[Case]:
    return suite_files.read_cases(suite_text(path), str(path))


def read_import(path: Path) -> ImportSpec:
    return ImportSpec.model_construct(
        recordings=suite_files.read_recordings(documents.read_text(path), str(path)), name=path.stem
    )


def start_eval(tx: Tx, actor: Actor, spec: EvalSpec, run_ids: Sequence[str], python_tools: PythonTools) -> Eval:
    started = trials.start(tx, actor, spec, run_ids, python_tools)
    take_on(tx, Scope(run_ids=set(run_ids)))
    return started


def resume_eval(tx: Tx, actor: Actor, ref: int | str, budget: Budgeted) -> Eval:
    resumed = trials.resume(tx, actor, ref, budget)
    take_on(tx, Scope(run_ids=set(trials.unscored_runs(tx, resumed.id))))
    return resumed
