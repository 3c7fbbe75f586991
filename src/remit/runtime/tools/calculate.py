"""Exact arithmetic, from a syntax tree: nothing is ever executed."""

import ast
import decimal
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pydantic import Field

from remit.domain.errors import Invalid
from remit.domain.specs import Spec
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import builtin

MAX_CHARS = 2000
_PRECISION = 50
_CONTEXT = decimal.Context(prec=_PRECISION, Emax=999, Emin=-999, rounding=decimal.ROUND_HALF_UP)
_HELP = (
    "Write numbers without units or commas, and a space after a comma between them. "
    "Use + - * / // % **, brackets, abs, min, max, round, sqrt or sum."
)
_UNREADABLE = f"That is not an expression that I can read. {_HELP}"


def _floor_divide(left: Decimal, right: Decimal) -> Decimal:
    whole, rest = divmod(left, right)  # exact, or it raises; but it rounds towards zero
    return whole - 1 if rest and (rest < 0) != (right < 0) else whole


def _round(value: Decimal, places: Decimal = Decimal(0)) -> Decimal:
    return value.quantize(Decimal(1).scaleb(-places))


_OPERATORS: dict[type, Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: _floor_divide,
    ast.Mod: lambda left, right: left - right * _floor_divide(left, right),
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "sum": lambda *values: sum(values, Decimal(0)),
    "sqrt": Decimal.sqrt,
    "round": _round,
}


def evaluate(expression: str) -> str:
    if len(expression) > MAX_CHARS:
        raise Invalid(f"An expression can be at most {MAX_CHARS} characters. Work it out in parts.")
    source = " ".join(expression.split()).replace("^", "**").replace("×", "*").replace("÷", "/")
    # Python would read 1,200 as two numbers, and drop all that follows a #.
    if re.search(r"\d,\d{3}(?!\d)|#", source):
        raise Invalid(f"That could be read in two ways. {_HELP}")
    if re.search(r"""['"]|[\d.](?![eE][-+]?\d)[A-Za-z]""", source):  # the parser would warn of these on standard error
        raise Invalid(_UNREADABLE)
    source = re.sub(r"(?<![\w.])0+(?=\d)", "", source)  # Python refuses leading zeros
    try:
        with decimal.localcontext(_CONTEXT):
            result = +_value(ast.parse(source, mode="eval").body, source)
    except ZeroDivisionError:
        raise Invalid("That divides by zero.") from None
    except decimal.DecimalException:
        raise Invalid("That has no result within range.") from None
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, MemoryError):
        raise Invalid(_UNREADABLE) from None
    if not result.is_finite():
        raise Invalid("That has no result within range.")
    return format(result, "f" if abs(result.adjusted()) < _PRECISION else "e")


def _value(node: ast.expr, source: str) -> Decimal:
    match node:
        case ast.Constant(value=int() | float()) if not isinstance(node.value, bool):
            return Decimal(ast.get_source_segment(source, node) or "")  # as written: 0.1 is not a float here
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_value(left, source), _value(right, source))
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand, source))
        case ast.Call(ast.Name(name), [ast.List(items)] | items, []):
            return Decimal(_FUNCTIONS[name](*(_value(item, source) for item in items)))
    raise ValueError


class Calculation(Spec):
    expression: str = Field(description="Such as (12.50 + 7.25) * 3")


@builtin(read_only=True, idempotent=True)
async def calculate(_: RunContext, calculation: Calculation) -> str:
    """Work out an arithmetic expression exactly."""
    return evaluate(calculation.expression)
