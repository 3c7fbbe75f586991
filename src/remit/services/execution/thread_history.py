"""What a message is shown of its thread: the earlier runs' own rows, which are never copied.

A thread numbers its steps throughout, and each prompt takes the number before its run's first step. So a number that
a model was once told stays good. In the history of one run, the earlier steps count back from its own: they are
negative.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from remit.domain.attachments import KEY, Attachment, listed_in
from remit.domain.errors import Invalid
from remit.domain.states import RunStatus, StepType
from remit.services.core.actors import Lease
from remit.services.core.leases import leased
from remit.services.core.steps import Step, missing_results, new_step
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_R, _S = t.runs.c, t.steps.c
# A message that failed before any reply is left out. If it was itself the cause, it would fail all that follow.
_COUNTED = (
    _R.user_id == sa.bindparam("user"),
    _R.thread == sa.bindparam("name"),
    _R.thread_offset.is_not(None),
    (_R.status != RunStatus.FAILED.value) | (_R.model_calls > 0),
)
_LATEST = sa.select(t.runs).where(*_COUNTED).order_by(_R.thread_offset.desc()).limit(1)
_HOLDING = _LATEST.where(_R.thread_offset <= sa.bindparam("step") + 1)
_SHOWN = (*_COUNTED, _R.thread_offset >= sa.bindparam("first"), _R.thread_offset < sa.bindparam("own"))
_RUNS = (
    sa.select(_R.id, _R.thread_offset, _R.step_count, _R.started_step_id, _R.pruned_at, _R.prompt)
    .add_columns(_R.brief["state"].as_string().label("state"))
    .add_columns(sa.case((_R.pruned_at.is_(None), _R.config[KEY])).label("files"))
    .add_columns(sa.case((_R.pruned_at.is_not(None), _R.final_answer)).label("kept_answer"))
    .where(*_SHOWN)
    .order_by(_R.thread_offset)
)
_UNUSED = ("cost_micros", "first_tool", "latency_ms", "started_at", "created_at", "usage")
_COLUMNS = [str(column.name) for column in t.steps.c if column.name not in _UNUSED]
_STEPS = (
    sa.select(*(_S[name] for name in _COLUMNS))
    .join(t.runs)
    .where(*_SHOWN, _R.pruned_at.is_(None))
    .order_by(_R.thread_offset, _S.step_index)
)
_NOTES = (
    sa.select(_S.step_index, _S.extra)
    .where(_S.run_id == sa.bindparam("run"), _S.step_type == StepType.MESSAGE.value)
    .order_by(_S.step_index.desc())
)


@dataclass(frozen=True, slots=True)
class Earlier:
    """One earlier message, and the steps that answered it."""

    start: int  # its prompt's number
    end: int  # the next message's
    prompt: str
    state: str  # what its brief added to the prompt
    steps: list[Step]
    files: Sequence[Attachment]  # its prompt's


@dataclass(frozen=True, slots=True)
class History:
    offset: int  # the thread's number for this run's step 0
    keep_from: int  # what came before has been dropped
    unchanged_from: int  # replies from here on were made from the very request that this run extends
    messages: list[Earlier]


def _thread(run: Row) -> dict[str, Any]:
    """A fork is in no thread, but is shown what its source was."""
    return {"user": run.user_id, "name": run.thread or run.config["history"]["thread"]}


def begin(tx: Tx, lease: Lease, setup: str) -> Row:
    """Fix where a message stands, now that those before it have ended. `setup` is a digest of its model and tools."""
    run = leased(tx, lease)
    if run.thread_offset is not None:
        return run
    offset, start, unchanged_from = 0, -1, -1
    if before := tx.first(_LATEST, _thread(run)):
        offset, start = before.thread_offset + before.step_count + 1, before.history_start
        unchanged_from = before.config["history"]["unchanged_from"]
        notes = tx.all(_NOTES, {"run": before.id})
        if note := next((each for each in notes if "keep_from" in (each.extra or ())), None):
            start = before.thread_offset + note.extra["keep_from"]
            # A cut within its own turns may have cut their results too, and those are now shown whole again.
            unchanged_from = before.thread_offset + note.step_index if note.extra["keep_from"] < 0 else offset
        if before.config["history"]["setup"] != setup or before.pruned_at:
            unchanged_from = offset
    config = run.config | {"history": {"thread": run.thread, "setup": setup, "unchanged_from": unchanged_from}}
    return tx.update(t.runs, run.id, thread_offset=offset, history_start=start, config=config)


def read(tx: Tx, run: Row, setup: str) -> History:
    """Only the messages that shortening has left."""
    tx.snapshot()
    offset, about = run.thread_offset, run.config["history"]
    first = tx.first(_HOLDING, {**_thread(run), "step": run.history_start})
    params = {**_thread(run), "first": first.thread_offset if first else offset, "own": offset}
    steps: defaultdict[str, list[Step]] = defaultdict(list)
    for row in tx.all(_STEPS, params):
        step = dict(zip(_COLUMNS, row, strict=True))
        steps[step["run_id"]].append(step)
    earlier = tx.all(_RUNS, params)
    is_same = about["setup"] == setup and not any(
        each.pruned_at for each in earlier if each.thread_offset >= about["unchanged_from"]
    )
    messages = [_earlier(each, steps[each.id], each.thread_offset - offset) for each in earlier]
    return History(offset, run.history_start - offset, about["unchanged_from"] - offset if is_same else 0, messages)


def latest_shown(tx: Tx, run: Row, limit: int) -> list[Row]:
    """The last few of the messages that a run began with, oldest first."""
    if run.thread_offset is None:
        return []
    shown = (_R.thread_offset < run.thread_offset, _R.thread_offset + _R.step_count > run.history_start)
    return list(tx.all(_LATEST.where(*shown).limit(limit), _thread(run)))[::-1]


def _earlier(run: Row, steps: list[Step], shift: int) -> Earlier:
    if run.kept_answer is not None:
        steps = [new_step(StepType.FINAL_ANSWER, content=run.kept_answer, turn=1, step_index=run.step_count - 1)]
    steps += [step | {"step_index": run.step_count - 1} for step in missing_results(steps, run.started_step_id)]
    for step in steps:
        step["step_index"] += shift
    files = listed_in({KEY: run.files or ()})
    return Earlier(shift - 1, shift + run.step_count, run.prompt, run.state or "", steps, files)


def tool_output(tx: Tx, run: Row, number: int) -> str | None:
    """The result that has this number in the thread, even if shortening has dropped it."""
    if (holder := tx.first(_HOLDING, {**_thread(run), "step": number})) is None:
        return None
    if holder.pruned_at:
        raise Invalid(f"Step {number} was pruned, so its result is gone. Make the call again if you need it.")
    found = sa.select(_S.tool_output).where(_S.run_id == holder.id, _S.step_index == number - holder.thread_offset)
    output: str | None = tx.scalar(found)
    return output
