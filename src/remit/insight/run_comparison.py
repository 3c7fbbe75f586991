"""Two runs side by side, step by step."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

import orjson

from remit.domain.errors import Invalid
from remit.insight.views import RunComparison, StepPair
from remit.services.core import access, views
from remit.services.core.actors import Actor
from remit.services.operations import runs
from remit.store.transaction import Tx


def compare(tx: Tx, actor: Actor, run_id: str, source_id: str | None = None) -> RunComparison:
    """A fork with its source, or any run with another."""
    tx.snapshot()
    fork = access.run(tx, actor, run_id)
    if not (source_id := source_id or fork.forked_from_run_id):
        raise Invalid(f"Run {fork.id} is not a fork. Name the run to compare it with.")
    source = access.run(tx, actor, source_id)
    before, after = runs.view(tx, source).steps, runs.view(tx, fork).steps
    reused = fork.forked_at_step if fork.forked_from_run_id == source.id else 0
    shared = [StepPair(change="reused", source=a, fork=b) for a, b in zip(before[:reused], after, strict=False)]
    settings = {name: [getattr(run, name) for run in (source, fork)] for name in ("model", "system_prompt", "prompt")}
    return RunComparison(
        source=runs.summary(tx, actor, source.id),
        fork=runs.summary(tx, actor, fork.id),
        changes={name: pair for name, pair in settings.items() if pair[0] != pair[1]},
        steps=[*shared, *_aligned(before[reused:], after[reused:])],
    )


def _aligned(before: Sequence[views.Step], after: Sequence[views.Step]) -> Iterator[StepPair]:
    """Matched by type and tool, so that one extra step doesn't put all later ones out of line."""
    ours, theirs = ([(step.step_type, step.tool_name) for step in steps] for steps in (before, after))
    for _, start, end, other_start, other_end in SequenceMatcher(None, ours, theirs).get_opcodes():
        for a, b in zip_longest(before[start:end], after[other_start:other_end]):
            if a is None or b is None:
                yield StepPair(change="only_source" if a else "only_fork", source=a, fork=b)
            else:
                yield StepPair(change="same" if _substance(a) == _substance(b) else "changed", source=a, fork=b)


def _substance(step: views.Step) -> tuple[object, ...]:
    arguments = orjson.dumps(step.tool_input, option=orjson.OPT_SORT_KEYS)
    return step.step_type, step.tool_name, arguments, step.content, step.tool_output
