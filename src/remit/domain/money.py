"""Money is integer micro-dollars. People write dollars."""

import re
from dataclasses import dataclass
from decimal import Decimal

from remit.domain.errors import Invalid

Amount = Decimal | float | int | str
NO_LIMIT = "none"
MAX_DOLLARS = 10**9
MAX_TOKENS = 10**15

# A comma counts only as a thousands separator with a decimal point or a second comma to prove it.
_DOLLARS = re.compile(r"\d+\.?\d*|\.\d+|\d{1,3}(,\d{3})+\.\d*|\d{1,3}(,\d{3}){2,}", re.ASCII)
_TOKENS = re.compile(r"\d{1,18}|\d{1,3}([,_]\d{3}){1,5}", re.ASCII)


def parse_dollars(amount: Amount) -> int | None:
    """Micro-dollars, rounded down so that a limit is never larger than written. `none` gives None."""
    text = format(Decimal(str(amount)), "f") if isinstance(amount, float) else str(amount)
    text = text.strip().lower().removeprefix("$").strip()
    if text == NO_LIMIT:
        return None
    if not _DOLLARS.fullmatch(text) or (dollars := Decimal(text.replace(",", ""))) > MAX_DOLLARS:
        raise Invalid(
            f"{str(amount)[:40]!r} is not a budget. Write dollars from 0 to a billion with a decimal point, "
            "such as 2.50, or none."
        )
    return int(dollars * 1_000_000)


def parse_tokens(amount: int | str) -> int | None:
    text = str(amount).strip().lower()
    if text == NO_LIMIT:
        return None
    if not _TOKENS.fullmatch(text) or (tokens := int(text.replace(",", ""))) > MAX_TOKENS:
        raise Invalid(f"{text[:40]!r} is not a token budget. Write a whole number from 0 up, such as 200000, or none.")
    return tokens


def dollars(micros: int | None) -> str:
    """Cents where they are exact, and otherwise as many places as the amount has."""
    if micros is None:
        return "unpriced"
    whole, part = divmod(abs(micros), 1_000_000)
    return f"{'-' * (micros < 0)}${whole:,}.{f'{part:06d}'.rstrip('0').ljust(2, '0')}"


def total(micros: int | None, estimated: int) -> str:
    """An amount that was spent, with the part of it that is an estimate."""
    return f"{dollars(micros)} ({dollars(estimated)} estimated)" if estimated else dollars(micros)


@dataclass(frozen=True)
class Caps:
    """A limit in each unit; None means no limit in that unit."""

    micros: int | None = None
    tokens: int | None = None
    is_default: bool = False
    unpriced_tokens: int | None = None  # counts only the calls that dollars can't: those of free and unpriced models

    @classmethod
    def parse(cls, budget: Amount | None, budget_tokens: int | str | None) -> "Caps":
        return cls(
            None if budget is None else parse_dollars(budget),
            None if budget_tokens is None else parse_tokens(budget_tokens),
        )

    @classmethod
    def or_default(cls, budget: Amount | None, budget_tokens: int | str | None) -> "Caps":
        return DEFAULT_CAPS if budget is None and budget_tokens is None else cls.parse(budget, budget_tokens)

    @property
    def limited(self) -> bool:
        return self.micros is not None or self.tokens is not None

    @property
    def needs_price(self) -> bool:
        """A dollar limit that somebody chose can't be kept for a model without a price."""
        return self.micros is not None and not self.is_default

    def __str__(self) -> str:
        parts = [dollars(self.micros)] if self.micros is not None else []
        parts += [f"{self.tokens:,} tokens"] if self.tokens is not None else []
        if self.unpriced_tokens is not None:
            parts.append(f"{self.unpriced_tokens:,} tokens for free or unpriced models")
        return " and ".join(parts) or "no limit"


DEFAULT_CAPS = Caps(5_000_000, is_default=True, unpriced_tokens=2_000_000)
