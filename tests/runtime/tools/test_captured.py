"""Which function may stand in for one that a run lost with its process."""

import enum
import hashlib
import logging
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
from pydantic import BaseModel
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from remit import Agent, tool
from remit.domain import python_tools
from remit.interfaces.python_agents import tools_of

Plan = enum.Enum("Plan", "FREE PAID")


@dataclass
class Customer:
    id: int


class Account(BaseModel):
    email: str


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)


class Shop:
    def __init__(self, name, served=0):
        self.name, self.served = name, served

    def serve(self):
        self.served += 1

    def __call__(self):
        return self.name, self.served


def orders(customer, password=""):
    return customer


def over(value):
    return lambda: print(value)


def calling(first, second=print):
    return lambda: (first(), second())


def need(function):
    return Agent("a", tools=[tool(function, name="t")]).needs()["t"]


def stands_in(own, offered):
    """Whether it does when it is passed to `resume`, and when a worker's app has it."""
    app = tools_of([Agent("a", tools=[tool(offered, name="t")])])
    return [app.objection("t", need(own), chosen=chosen) is None for chosen in (True, False)]


FOR_A_CUSTOMER = {
    "number": over,
    "default": lambda who: lambda who=who: who,
    "helper": lambda who: calling(over(who)),
    "two helpers": lambda who: calling(over(who), over("the same")),
    "two methods": lambda who: calling(Shop(who).__call__, Shop("the same").__call__),
    "cache": lambda who: cache(over(who)),
    "another tool": lambda who: calling(tool(over(who), name="inner")),
    "built-in method": lambda who: calling({"customer": who}.copy),
    "partial": lambda who: partial(orders, who),
    "object": Shop,
    "dataclass": lambda who: over(Customer(who)),
    "model": lambda who: over(Account(email=f"{who}@example.com")),
    "dict": lambda who: over({"customer": who, "other": object()}),
    "key": lambda who: partial(lambda row: row["order_id"], {"order_id": who}),
    "plain object": lambda who: over(SimpleNamespace(user=SimpleNamespace(id=who))),
    "ORM row": lambda who: over(User(id=who)),
    "enum": lambda who: over(Plan(who)),
    "tuple": lambda who: over(("shop", who)),
}


@pytest.mark.parametrize("make", FOR_A_CUSTOMER.values(), ids=FOR_A_CUSTOMER)
def test_a_function_for_another_customer_never_does(make):
    assert (stands_in(make(1), make(1)), stands_in(make(1), make(2))) == ([True, True], [False, False])
    assert not python_tools.is_for_anyone({"t": need(make(1))})


def test_counters_times_and_connections_may_differ():
    def make(n, connection):
        customer, shop, log = "ann", Shop("Ann", served=n), logging.getLogger("shop")
        count, started_at, request_id, tmpdir, stats, seen = n, 1_800_000_000 + n, uuid4(), f"/tmp/{n}", {"n": n}, [n]
        total = n

        def look():
            nonlocal total
            total += 1
            return customer, shop.served, log, count, started_at, request_id, tmpdir, stats["n"], seen, connection

        return look

    with closing(sqlite3.connect(":memory:")) as first, closing(sqlite3.connect(":memory:")) as second:
        assert stands_in(make(1, first), make(2, second)) == [True, True]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: over(Path(f"release-{n}")),
        lambda n: over(f"/srv/release-{n}/data"),
        lambda n: over(f"postgresql://shop:{n}@db/shop"),
        lambda n: partial(orders, "ann", f"hunter{n}"),
    ],
)
def test_a_path_or_a_credential_may_differ_only_if_the_program_chose_the_function(make):
    assert stands_in(make(1), make(2)) == [True, False]


def test_what_is_stored_cannot_confirm_a_guess_at_a_password():
    stored = python_tools.dump({"t": need(partial(orders, "ann", password="hunter2"))})

    assert hashlib.sha256(repr("hunter2").encode()).hexdigest()[:5] not in stored


def test_a_function_that_calls_itself_can_be_read():
    def make(customer):
        def walk(n):
            return walk(n - 1) if n else customer

        return walk

    assert stands_in(make(1), make(2)) == [False, False]
