"""Finding tool calls across runs."""

import contextlib
from collections.abc import Sequence
from functools import reduce
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from remit.domain.errors import Invalid
from remit.domain.states import StepType
from remit.domain.text import storable
from remit.services.core import access, paging, views
from remit.services.core.actors import Actor
from remit.store import tables as t
from remit.store.transaction import Tx

_S, _R = t.steps.c, t.runs.c
_MAX_CONDITIONS = _MAX_DEPTH = 20


def page(
    tx: Tx,
    actor: Actor,
    *,
    tool: str | None = None,
    inputs: Sequence[str] = (),
    cursor: str | None = None,
    limit: int = paging.DEFAULT_LIMIT,
) -> views.Page[views.Step]:
    """Tool calls, newest first. Each of `inputs` is KEY=VALUE, where dots in KEY reach into nested objects."""
    actor.require_person("search steps")
    if len(inputs) > _MAX_CONDITIONS:
        raise Invalid(f"A search takes at most {_MAX_CONDITIONS} inputs. Leave some out.")
    if tx.postgres:  # which index is right depends on how rare the values are, so no plan suits all
        tx.execute(sa.text("SET LOCAL plan_cache_mode = force_custom_plan"))
    # As a subquery of each step, so that the search starts from the steps and not from all of the actor's runs.
    visible = sa.select(access.visible(tx, actor, _R.user_id, _R.goal_id)).where(_R.id == _S.run_id).scalar_subquery()
    query = sa.select(*(_S[name] for name in views.Step.model_fields if name in _S)).where(
        of_type(StepType.TOOL_CALL),
        *paging.matching(t.steps, tool_name=tool),
        *(_has_input(tx, each) for each in inputs),
        visible,
    )
    rows, after = paging.fetch(tx, query, _S.id, cursor, limit)
    return views.Page(items=[views.Step.of(row) for row in rows], next=after)


def of_type(step_type: StepType) -> sa.ColumnElement[bool]:
    """Spelled out in the statement, so that the planner sees that a partial index applies."""
    return _S.step_type == sa.literal(step_type.value, literal_execute=True)


def _has_input(tx: Tx, condition: str) -> sa.ColumnElement[bool]:
    key, equals, text = storable(condition).partition("=")
    path = key.split(".")
    if not (equals and all(path)) or len(path) > _MAX_DEPTH or any(c in '"\\' or c < " " for c in key):
        raise Invalid(f"{condition[:60]!r} is not KEY=VALUE. Write one such as path=README.md or options.depth=2.")
    match = _contains if tx.postgres else _equals
    return sa.or_(*(match(path, value) for value in _readings(text)))


def _readings(text: str) -> list[Any]:
    """`5` finds both the number and the text, since models send either."""
    with contextlib.suppress(orjson.JSONDecodeError):
        value = orjson.loads(text)
        if value is None or (isinstance(value, int | float) and abs(value) < 2**63):
            return [text, value]
    return [text]


def _contains(path: list[str], value: Any) -> sa.ColumnElement[bool]:
    """Containment is what the GIN index answers."""
    return _S.tool_input.op("@>", is_comparison=True)(
        sa.literal(reduce(lambda inner, name: {name: inner}, reversed(path), value), JSONB)
    )


def _equals(path: list[str], value: Any) -> sa.ColumnElement[bool]:
    place = "$" + "".join(f'."{name}"' for name in path)
    kind = sa.func.json_type(_S.tool_input, place)
    if value is None or isinstance(value, bool):
        return kind == orjson.dumps(value).decode()
    kinds = ("text",) if isinstance(value, str) else ("integer", "real")
    return sa.and_(sa.func.json_extract(_S.tool_input, place) == value, kind.in_(kinds))
