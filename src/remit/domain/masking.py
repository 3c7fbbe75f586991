"""Replacing secret values in text, as written and in common encodings."""

import base64
import html
import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from typing import Any
from urllib.parse import quote, quote_plus

from remit.domain.errors import Invalid
from remit.domain.text import map_strings, storable

MIN_SECRET_LENGTH = 4
_MIN_ENCODED_LENGTH = 8  # a shorter encoded form would match ordinary text
_MIN_PART_LENGTH = 16


def secret_name(name: str) -> str:
    cleaned = re.sub(r"[^A-Z0-9_]+", "_", name.strip().upper()).strip("_")
    if not cleaned or len(cleaned) > 100:
        raise Invalid(f"{name[:40]!r} is not a secret's name. Use up to 100 letters, digits and underscores.")
    return cleaned


def _encodings(value: str) -> Iterator[str]:
    raw = value.encode()
    yield from (quote(value), quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1], repr(value)[1:-1])
    yield from (raw.hex(), raw.hex().upper(), html.escape(value), value[::-1], value.upper(), value.lower())
    yield from (json.dumps(value, ensure_ascii=False)[1:-1], *(line.strip() for line in value.splitlines()))
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw).decode()
        # Inside a longer text the value can start at any of three offsets; its edge characters vary.
        for offset in range(3):
            yield encode(b"\0" * offset + raw).decode()[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6]


def _unwrapped(text: str) -> str:
    return text.replace("\n", "").replace("\r", "")


def _without_starts(text: str, value: str, label: str) -> str:
    """Programs cut output short. Up to half of a value is left alone: that may be ordinary text, as in a URL."""
    stem = value[: max(_MIN_PART_LENGTH, len(value) // 2 + 1)]
    first, *others = text.split(stem)
    rest = value[len(stem) :]
    return label.join([first, *(other[_common_start(rest, other) :] for other in others)])


def _common_start(one: str, other: str) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, one, other)))


class Masker:
    """Makes outside text fit to keep: secrets are replaced by their names, and the rest is storable."""

    def __init__(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        self._secrets = list(secrets)
        forms: dict[str, str] = {}
        for name, value in self._secrets:
            encoded = (form for form in _encodings(value) if len(form) >= _MIN_ENCODED_LENGTH)
            forms.update(dict.fromkeys([value.strip(), *encoded], f"[secret:{name}]"))
        self._forms = [(form, _unwrapped(form), forms[form]) for form in sorted(forms, key=len, reverse=True)]
        self._long = [(value, f"[secret:{name}]") for name, value in self._secrets if len(value) > _MIN_PART_LENGTH]

    @property
    def longest(self) -> int:
        """How much text one secret can cover, in its longest form and with line breaks in it."""
        return len(self._forms[0][0]) * 9 // 8 + 2 if self._forms else 0

    def also(self, name: str, value: str) -> "Masker":
        return Masker([*self._secrets, (name, value)])

    def text(self, text: str) -> str:
        return storable(self._masked(text) if self._forms else text)

    def data(self, data: bytes) -> bytes:
        """Every byte that is no part of a secret stays as it is."""
        return self._masked(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _masked(self, text: str) -> str:
        unwrapped = _unwrapped(text)
        for form, bare, label in self._forms:
            if bare in unwrapped:
                text = text.replace(form, label)
                # base64, xxd and terminals break long lines wherever they fill up.
                if len(bare) >= _MIN_ENCODED_LENGTH and bare in _unwrapped(text):
                    text = re.sub(r"[\r\n]*".join(map(re.escape, bare)), label, text)
        for value, label in self._long:
            if value[:_MIN_PART_LENGTH] in text:
                text = _without_starts(text, value, label)
            if value[-_MIN_PART_LENGTH:] in text:
                text = _without_starts(text[::-1], value[::-1], label[::-1])[::-1]
        return text

    def split(self, text: str) -> tuple[str, str]:
        """For text that goes on: its start, masked, and the end that must wait because a secret may begin in it."""
        bare = _unwrapped(text)
        waiting = next((n for n in range(min(len(bare), self.longest), 0, -1) if self._may_begin(bare[-n:])), 0)
        cut = len(text)
        while waiting:
            cut -= 1
            waiting -= text[cut] not in "\r\n"
        start, end = self.text(text[:cut]), text[cut:]
        # One secret's last characters may look like the first of another.
        return (start, end) if not end or start + self.text(end) == self.text(text) else ("", text)

    def _may_begin(self, end: str) -> bool:
        at = bisect_left(self._sorted_forms, end)
        if any(form.startswith(end) for form in self._sorted_forms[at : at + 1]):
            return True
        return any(end in _unwrapped(value) for value, _ in self._long)  # whose last part is masked on its own

    @cached_property
    def _sorted_forms(self) -> list[str]:
        return sorted(bare for _, bare, _ in self._forms)

    def value(self, value: Any) -> Any:
        return map_strings(value, self.text)
