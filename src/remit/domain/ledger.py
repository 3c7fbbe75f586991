"""The arithmetic of limits, holds and earmarks.

A limit counts everything below it. `earmarked` is what its child tasks were given and haven't used,
so that nobody else can spend it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from remit.domain.money import Caps

ALERT_SHARE = 0.8
FLOOR_TOKENS = 256  # a reply capped below this is rarely of use
ROOMY_TOKENS = 4096  # with this much to hand, a call goes now instead of waiting for its full cap


@dataclass(slots=True)
class Account:
    """One unit, dollars or tokens, of one limit."""

    cap: int | None
    spent: int = 0
    held: int = 0
    earmarked: int = 0


@dataclass(slots=True)
class Limit:
    key: str
    parent_key: str | None  # the limit that this one's budget came out of, while its task lives
    micros: Account
    tokens: Account
    is_default: bool = False
    alerted: bool = False

    @property
    def accounts(self) -> tuple[Account, Account]:
        return self.micros, self.tokens

    @property
    def caps(self) -> Caps:
        return Caps(self.micros.cap, self.tokens.cap, self.is_default)

    @property
    def alert_due(self) -> bool:
        return not self.alerted and any(a.cap and a.spent >= a.cap * ALERT_SHARE for a in self.accounts)


def reserved(account: Account) -> int:
    """What a child's account keeps back from its parent."""
    unused = 0 if account.cap is None else account.cap - account.spent - account.held
    return max(unused, account.earmarked)


def _own_earmark(chain: Sequence[Limit], key: str, unit: int) -> int:
    """The part of a limit's earmarks that a call under `chain` may use."""
    for below in chain:
        if below.parent_key == key:
            account = below.accounts[unit]
            # Without a cap of its own, it only passes on the earmarks of all its children.
            return _own_earmark(chain, below.key, unit) if account.cap is None else reserved(account)
    return 0


@dataclass(frozen=True, slots=True)
class Ask:
    """The worst case of a model call. Rates are micro-dollars per token, and None for an unpriced model."""

    model: str
    input_tokens: int
    max_output: int
    input_rate: float | None
    output_rate: float | None
    choices: int = 1
    min_output: int = FLOOR_TOKENS
    fee_micros: int = 0

    def worst(self, output: int) -> tuple[int | None, int]:
        written = output * self.choices
        if self.input_rate is None or self.output_rate is None:
            return None, self.input_tokens + written
        cost = self.input_tokens * self.input_rate + written * self.output_rate
        return math.ceil(cost) + self.fee_micros, self.input_tokens + written

    def output_within(self, unit: int, room: int) -> int:
        """The largest output cap whose worst case fits `room`, or -1 if the input alone doesn't."""
        base = self.worst(0)[unit]
        if base is None:
            return self.max_output
        if base > room:
            return -1
        rate = self.choices * (1 if unit else self.output_rate or 0)
        output = min(self.max_output, int((room - base) / rate)) if rate else self.max_output
        return output - 1 if (self.worst(output)[unit] or 0) > room else output  # floats round both ways


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a call can't be held now.

    `busy`: only other calls' holds are in the way. `earmarked`: the money belongs to other tasks.
    `spent`: it is gone. `unpriced`: a dollar limit can't hold a model that has no price.
    """

    key: str
    why: str
    caps: Caps


@dataclass
class Ledger:
    """Limits that the caller has locked. `changed` names those to write back."""

    limits: dict[str, Limit]
    changed: set[str] = field(default_factory=set)

    def chain(self, keys: Iterable[str]) -> list[Limit]:
        return [self.limits[key] for key in keys if key in self.limits]

    def add(self, limit: Limit, unit: int, *, spent: int = 0, held: int = 0, earmarked: int = 0) -> None:
        account = limit.accounts[unit]
        before = reserved(account)
        account.spent += spent
        account.held += held
        account.earmarked += earmarked
        self.changed.add(limit.key)
        if limit.parent_key and (change := reserved(account) - before):
            self.add(self.limits[limit.parent_key], unit, earmarked=change)

    def book(self, keys: Iterable[str], *, spent: Sequence[int] = (0, 0), held: Sequence[int] = (0, 0)) -> None:
        """Add (micros, tokens) to every limit in `keys`."""
        for limit in self.chain(keys):
            self.add(limit, 0, spent=spent[0], held=held[0])
            self.add(limit, 1, spent=spent[1], held=held[1])

    def admit(self, keys: Sequence[str], ask: Ask) -> int | Refusal:
        """Hold the call against every limit in `keys` and return its output cap, or say what is in the way."""
        chain = self.chain(keys)
        floor = min(ask.min_output, ask.max_output)
        now = possible = ask.max_output
        tightest = None
        for limit in chain:
            if ask.input_rate is None and limit.caps.needs_price:
                return Refusal(limit.key, "unpriced", limit.caps)
            for unit, account in enumerate(limit.accounts):
                if account.cap is None:
                    continue
                others = account.earmarked - _own_earmark(chain, limit.key, unit)
                fit = ask.output_within(unit, account.cap - account.spent - account.held - others)
                if fit == ask.max_output:
                    continue
                later = ask.output_within(unit, account.cap - account.spent - others)
                if later < floor:
                    gone = ask.output_within(unit, account.cap - account.spent) < floor
                    return Refusal(limit.key, "spent" if gone else "earmarked", limit.caps)
                possible = min(possible, later)
                if fit < now:
                    now, tightest = fit, limit
        if tightest and now < max(floor, min(possible, ROOMY_TOKENS)):
            return Refusal(tightest.key, "busy", tightest.caps)
        micros, tokens = ask.worst(now)
        self.book(keys, held=(micros or 0, tokens))
        return now

    def free(self, key: str, unit: int) -> int | None:
        """What a limit can still hand to a new child, or None if nothing above it is capped."""
        limit = self.limits[key]
        account = limit.accounts[unit]
        if account.cap is not None:
            return account.cap - account.spent - account.held - account.earmarked
        return self.free(limit.parent_key, unit) if limit.parent_key else None

    def attach(self, limit: Limit, parent_key: str) -> None:
        """Take the limit's unused budget out of its parent's."""
        limit.parent_key = parent_key
        self.changed.add(limit.key)
        for unit, account in enumerate(limit.accounts):
            self.add(self.limits[parent_key], unit, earmarked=reserved(account))

    def detach(self, limit: Limit) -> None:
        """Return the unused budget. Holds in flight still count against the parent until they settle."""
        if limit.parent_key:
            for unit, account in enumerate(limit.accounts):
                self.add(self.limits[limit.parent_key], unit, earmarked=-reserved(account))
            limit.parent_key = None
            self.changed.add(limit.key)
