"""Whatever people ordinarily give as a tool, or return from one."""

from __future__ import annotations

import enum
import itertools
import json
import sqlite3
from collections import deque, namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pytest
from pydantic import BaseModel, Field

from remit import Agent, Context, RemitError, tool
from remit.runtime.tools import results
from tests.support.tools import outputs, use

if TYPE_CHECKING:
    from fractions import Fraction

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Shop:
    """A shop."""

    def __init__(self, name):
        self.name, self.calls = name, 0

    @tool(read_only=True)
    def stock(self, item: str) -> Fraction:
        return f"{self.name} has {item}"

    def price(self, item: str):
        self.calls += 1
        return f"{self.name} prices {item}"

    @tool
    @classmethod
    def kind(cls):
        return cls.__name__

    @staticmethod
    @tool
    def hours():
        return "9 to 5"

    async def __call__(self, item: str):
        return f"{self.name} sells {item}"


def orders(customer: str, status: str, db: sqlite3.Connection = None):  # noqa: RUF013
    """List orders."""
    return f"{status} orders of {customer}"


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@on_sqlite
async def test_every_kind_of_callable_works(remit, provider):
    class Room(BaseModel):
        seats: int

    @logged
    async def wrapped(room: Room, /, context: Context | None = None):
        return room.seats, context.data

    @cache
    def cached(n: int):
        return n + 1

    def generator(n: int):
        yield from range(n)

    async def later():
        yield "a"
        yield "b"

    def count(n: int = Field(3, le=10), tags: list[str] = Field(default_factory=list)):  # noqa: B008
        return n, tags

    shop, tea = Shop("Ann"), {"item": "tea"}
    cases = [
        (shop.stock, "stock", tea, "Ann has tea"),
        (shop.price, "price", tea, "Ann prices tea"),
        (shop, "shop", tea, "Ann sells tea"),
        (Shop.kind, "kind", {}, "Shop"),
        (shop.hours, "hours", {}, "9 to 5"),
        (partial(orders, customer="Ann", db=None), "orders", {"status": "open"}, "open orders of Ann"),
        (tool(lambda n: n * 2, name="double"), "double", {"n": 4}, "8"),
        (wrapped, "wrapped", {"room": {"seats": 4}}, "[4,{}]"),
        (cached, "cached", {"n": 1}, "2"),
        (generator, "generator", {"n": 3}, "[0,1,2]"),
        (later, "later", {}, '["a","b"]'),
        (count, "count", {}, "[3,[]]"),
    ]
    refused = [("count", {"n": 500}), ("orders", {"status": "open", "customer": "Bob"})]

    steps = await use(remit, provider, *(case[1:3] for case in cases), *refused, tools=[case[0] for case in cases])

    assert outputs(steps) == [
        *(case[3] for case in cases),
        "!n: Input should be less than or equal to 10",
        "!customer: Unknown key.",
    ]
    described = {
        each["function"]["name"]: each["function"]["description"] for each in provider.requests[0].body["tools"]
    }
    assert (described["orders"], described["shop"]) == ("List orders.", "A shop.")


def test_a_partial_or_a_decorator_keeps_a_tools_need_for_approval():
    @tool(requires_approval=True)
    def pay(account: str, cents: int):
        """Pay."""

    for wrapped in (partial(pay, account="1"), logged(pay), tool(partial(pay, "1"), name="send")):
        (found,) = Agent("payer", tools=[wrapped]).tools
        assert (found.tool.requires_approval, found.tool.description) == (True, "Pay.")
    assert list(found.tool.schema.parameters["properties"]) == ["cents"]


@pytest.mark.parametrize(
    "listed",
    [
        "Args:\n    city: Where.\n    days: Not this.",
        ":param city: Where.\n:param days: Not this.",
        "Parameters\n----------\ncity : str\n    Where.\ndays : int\n    Not this.",
    ],
)
def test_parameters_are_described_by_the_docstring_or_their_annotation(listed):
    def forecast(
        city: str, days: Annotated[int, Field(description="How long.", ge=1)], unit: Annotated[str, "C or F."]
    ): ...

    forecast.__doc__ = f"Tell the weather.\n\n{listed}"
    schema = tool(forecast).tool.schema

    assert schema.description == "Tell the weather."
    assert [each["description"] for each in schema.parameters["properties"].values()] == [
        "Where.",
        "How long.",
        "C or F.",
    ]
    assert schema.parameters["properties"]["days"]["minimum"] == 1


def test_what_cannot_work_is_refused_in_words():
    def hidden(share: Fraction): ...
    def connected(context: Context[sqlite3.Connection]): ...

    for tools, cause in (
        ([orders], "takes db: .* can't write as JSON"),
        ([hidden], "type of share can't be found"),
        ([connected], "context is stored as JSON"),
        ([Shop.stock], "method with no object"),
        ([lambda: 1], "give it a name"),
        ([42], "not of type int"),
        ([Shop("a").stock, Shop("b").stock], "two tools named stock"),
        ("read_file", "tools is a list"),
    ):
        with pytest.raises(RemitError, match=cause):
            Agent("any", tools=tools)


@dataclass
class Reading:
    day: date
    values: np.ndarray


class Plain:
    def __init__(self):
        self.name, self._hidden = "Ann", "not this"


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        (np.arange(2000), list(range(2000))),
        (Reading(date(2027, 1, 4), np.float32([[0.5]])), {"day": "2027-01-04", "values": [[0.5]]}),
        ({np.int64(1): np.bool_(True), (1, 2): {Decimal("1.10")}}, {"1": True, "[1,2]": ["1.10"]}),
        (np.array(["2027-01-04"], dtype="datetime64[ns]"), ["2027-01-04T00:00:00.000000000"]),
        ([b"text", b"\xff\x00"], ["text", "(2 bytes, in base64) /wA="]),
        (
            [namedtuple("Point", "x y")(1, 2), deque([3]), range(2), {"a": 1}.keys()],
            [{"x": 1, "y": 2}, [3], [0, 1], ["a"]],
        ),
        ([Plain(), Path("a"), enum.Enum("Size", {"BIG": "big"}).BIG, None], [{"name": "Ann"}, "a", "big", None]),
        ([object()], ["(A value of type object, which has nothing that can be shown.)"]),
    ],
)
def test_results_reach_the_model_whole(result, shown):
    assert json.loads(results.as_text(result)) == shown


def test_a_data_frame_reaches_the_model_whole():
    import pandas as pd

    frame = pd.DataFrame({"n": range(2000), "day": pd.Timestamp("2027-01-04"), "gap": None}).set_index("n")

    shown = json.loads(results.as_text(frame))

    assert (shown["columns"], len(shown["data"])) == (["n", "day", "gap"], 2000)
    assert shown["data"][1000] == [1000, "2027-01-04T00:00:00.000", None]
    assert json.loads(results.as_text(pd.Series({"a": 1.5})))["index"] == ["a"]


def test_the_model_is_told_what_is_left_out():
    circle = []
    circle.append(circle)

    assert results.as_text(itertools.count()).endswith('99999,"(Items after the first 100000 are left out.)"]')
    assert results.as_text(circle).startswith("The tool ran, but")
