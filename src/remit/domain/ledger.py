"""The arithmetic of limits, holds and earmarks.

A limit counts everything below it. `earmarked` is what its child tasks were given and haven't used,
so that nobody else can spend it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from remit.domain.money import Caps

UNPRICED = 2  # a limit's accounts are dollars, tokens, and the tokens of calls that count no dollars
ALERT_SHARE = 0.8
FLOOR_TOKENS = 256  # a reply capped below this is rarely of use
ROOMY_TOKENS = 4096  # with this much to hand, a call goes now instead of waiting for its full cap
# A hold for more than the usual output takes at most one part in so many of what is free: alone, and beside others.
_PARTS_ALONE, _PARTS_SHARED = 4, 10

Amounts = tuple[int | None, int]  # micro-dollars, or None without a price, and tokens


def negated(micros: int | None, tokens: int) -> Amounts:
    return micros and -micros, -tokens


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
    unpriced: Account | None = None  # only the default limit has it

    @property
    def accounts(self) -> tuple[Account, ...]:
        return (self.micros, self.tokens, self.unpriced) if self.unpriced else (self.micros, self.tokens)

    @property
    def caps(self) -> Caps:
        return Caps(self.micros.cap, self.tokens.cap, self.is_default, self.unpriced.cap if self.unpriced else None)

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
    usual_output: int | None = None  # if less than `max_output`, the rest is only held out of money to spare

    @property
    def is_billed(self) -> bool:
        return bool(self.input_rate or self.output_rate or self.fee_micros)

    @property
    def floor(self) -> int:
        return min(self.min_output, self.max_output)

    @property
    def roomy(self) -> int:
        usual = self.usual_output
        return ROOMY_TOKENS if usual is None else min(usual, max(ROOMY_TOKENS, usual // 2))

    def worst(self, output: int) -> Amounts:
        written = output * self.choices
        if self.input_rate is None or self.output_rate is None:
            return None, self.input_tokens + written
        cost = self.input_tokens * self.input_rate + written * self.output_rate
        return math.ceil(cost) + self.fee_micros, self.input_tokens + written

    def _worst_in(self, unit: int, output: int) -> int | None:
        return self.input_tokens + output * self.choices if unit else self.worst(output)[0]

    def output_within(self, unit: int, room: int) -> int:
        """The largest output cap whose worst case fits `room`, or -1 if the input alone doesn't."""
        base = self._worst_in(unit, 0)
        if base is None:
            return self.max_output
        if base > room:
            return -1
        rate = self.choices * (1 if unit else self.output_rate or 0)
        output = min(self.max_output, int((room - base) / rate)) if rate else self.max_output
        return output - 1 if (self._worst_in(unit, output) or 0) > room else output  # floats round both ways

    def output_beside_others(self, unit: int, room: int, *, alone: bool) -> int:
        """Like `output_within`, but a high cap mustn't hold up other calls, or use up the budget if it is lost."""
        fit = self.output_within(unit, room)
        if self.usual_output is None or fit <= self.usual_output:
            return fit
        spare = self.output_within(unit, room // (_PARTS_ALONE if alone else _PARTS_SHARED))
        return min(fit, max(self.usual_output, self.floor, spare))

    def input_over(self, unit: int, room: int, output: int) -> int:
        """How many input tokens must go for the call to fit `room` with this output cap."""
        excess, rate = (self._worst_in(unit, output) or 0) - room, 1 if unit else self.input_rate
        return math.ceil(excess / rate) + 1 if rate else self.input_tokens


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a call can't be held now.

    `busy`: only other calls' holds are in the way. `earmarked`: the money belongs to other tasks.
    `spent`: it is gone. `unpriced`: a dollar limit can't hold a model that has no price.
    """

    key: str
    why: str
    caps: Caps
    unit: int = 0
    room: int = 0  # what the call could have in that unit, if it is spent or earmarked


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

    def book(self, keys: Iterable[str], *, spent: Amounts = (0, 0), held: Amounts = (0, 0)) -> None:
        """Add to every limit in `keys`."""
        for limit in self.chain(keys):
            self.add(limit, 0, spent=spent[0] or 0, held=held[0] or 0)
            self.add(limit, 1, spent=spent[1], held=held[1])
            if limit.unpriced:
                limit.unpriced.spent += 0 if spent[0] else spent[1]
                limit.unpriced.held += 0 if held[0] else held[1]

    def admit(self, keys: Sequence[str], ask: Ask) -> int | Refusal:
        """Hold the call against every limit in `keys` and return its output cap, or say what is in the way."""
        chain = self.chain(keys)
        floor = ask.floor
        now = possible = ask.max_output
        tightest = None
        for limit in chain:
            if ask.input_rate is None and limit.caps.needs_price:
                return Refusal(limit.key, "unpriced", limit.caps)
            for unit, account in enumerate(limit.accounts):
                if account.cap is None or (unit == UNPRICED and ask.is_billed):
                    continue
                others = account.earmarked and account.earmarked - _own_earmark(chain, limit.key, unit)
                room = account.cap - account.spent - others
                fit = ask.output_beside_others(unit, room - account.held, alone=not account.held)
                if fit == ask.max_output:
                    continue
                later = ask.output_within(unit, room)
                if later < floor:
                    gone = ask.output_within(unit, account.cap - account.spent) < floor
                    return Refusal(limit.key, "spent" if gone else "earmarked", limit.caps, unit, room)
                possible = min(possible, later)
                if fit < now:
                    now, tightest = fit, limit
        if tightest and now < max(floor, min(possible, ask.roomy)):
            return Refusal(tightest.key, "busy", tightest.caps)
        self.book(keys, held=ask.worst(now))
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
