"""Step rows: making them, and appending them outside a turn."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa

from remit.domain import clock
from remit.domain.ids import new_id
from remit.domain.states import StepType
from remit.store import tables as t
from remit.store.transaction import Row, Tx

# A row of `steps`, with every column. Whoever stores it fills in `run_id` and `step_index`.
Step: TypeAlias = dict[str, Any]
_COLUMNS = [str(column.name) for column in t.steps.c]  # plain strings, which orjson takes as keys
_BLANK: Step = dict.fromkeys(_COLUMNS) | {"is_error": False}
_NEVER_RUN = "The run ended before this call was made."
_CUT_SHORT = "The run ended during this call, so it may or may not have taken effect."
_FROM_INDEX = (
    sa.select(t.steps)
    .where(t.steps.c.run_id == sa.bindparam("run_id"), t.steps.c.step_index >= sa.bindparam("start"))
    .order_by(t.steps.c.step_index)
)


def new_step(step_type: StepType, **values: Any) -> Step:
    return {**_BLANK, "id": new_id(), "step_type": step_type.value, "created_at": clock.now(), **values}


def result_of(call: Step, output: str, *, is_error: bool = False, **values: Any) -> Step:
    return new_step(
        StepType.TOOL_RESULT,
        tool_name=call["tool_name"],
        call_step_id=call["id"],
        tool_output=output,
        is_error=is_error,
        **values,
    )


def missing_results(steps: Sequence[Step], started_step_id: str | None) -> list[Step]:
    """Answers for the calls that a run ended without finishing, so that whatever follows it doesn't make them."""
    answered = {step["call_step_id"] for step in steps}
    return [
        result_of(call, _CUT_SHORT if call["id"] == started_step_id else _NEVER_RUN, is_error=True)
        for call in steps
        if call["step_type"] == StepType.TOOL_CALL and call["id"] not in answered
    ]


def new_note(text: str, **extra: Any) -> Step:
    """Remit's own words to the model."""
    return new_step(StepType.MESSAGE, content=text, extra={"sender": "remit", **extra})


def spend_of(steps: Sequence[Step]) -> tuple[int | None, int, int]:
    """Micros (None if a call had no price), input tokens and output tokens."""
    micros: int | None = 0
    read = written = 0
    for each in steps:
        if each["metering"]:
            micros = add_cost(micros, each["cost_micros"])
            read += each["input_tokens"]
            written += each["output_tokens"]
    return micros, read, written


def add_cost(total: int | None, more: int | None) -> int | None:
    return None if total is None or more is None else total + more


def read_steps(tx: Tx, run_id: str, start: int = 0) -> list[Step]:
    return [dict(zip(_COLUMNS, row, strict=True)) for row in tx.all(_FROM_INDEX, {"run_id": run_id, "start": start})]


def append_steps(tx: Tx, run_id: str, steps: Sequence[Step]) -> Row:
    """Add steps to a run that the caller has locked, and return the run. Spend is the caller's to book."""
    first = tx.get(t.runs, run_id).step_count
    for offset, each in enumerate(steps):
        each.update(run_id=run_id, step_index=first + offset)
    tx.insert_many(t.steps, steps)
    return tx.update(t.runs, run_id, step_count=first + len(steps))
