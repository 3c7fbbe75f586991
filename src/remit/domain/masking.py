"""Replacing secret values in text, as written and in common encodings."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from remit.domain.errors import Invalid
from remit.domain.text import map_strings, storable

MIN_SECRET_LENGTH = 4
_MIN_ENCODED_LENGTH = 8  # a shorter encoded form would match ordinary text


def secret_name(name: str) -> str:
    cleaned = re.sub(r"[^A-Z0-9_]+", "_", name.strip().upper()).strip("_")
    if not cleaned or len(cleaned) > 100:
        raise Invalid(f"{name[:40]!r} is not a secret's name. Use up to 100 letters, digits and underscores.")
    return cleaned


def _encodings(value: str) -> Iterator[str]:
    raw = value.encode()
    yield from (quote(value), quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1], repr(value)[1:-1])
    yield from (raw.hex(), raw.hex().upper(), *value.splitlines())
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw).decode()
        # Inside a longer text the value can start at any of three offsets; its edge characters vary.
        for offset in range(3):
            yield encode(b"\0" * offset + raw).decode()[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6]


class Masker:
    """Makes outside text fit to keep: secrets are replaced by their names, and the rest is storable."""

    def __init__(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        self._secrets = list(secrets)
        forms: dict[str, str] = {}
        for name, value in self._secrets:
            encoded = (form for form in _encodings(value) if len(form) >= _MIN_ENCODED_LENGTH)
            forms.update(dict.fromkeys([value, *encoded], f"[secret:{name}]"))
        self._forms = sorted(forms.items(), key=lambda item: -len(item[0]))

    @property
    def longest(self) -> int:
        """The length of the longest form: whoever cuts a stream must mask this far past the cut."""
        return len(self._forms[0][0]) if self._forms else 0

    def also(self, name: str, value: str) -> "Masker":
        return Masker([*self._secrets, (name, value)])

    def text(self, text: str) -> str:
        for form, label in self._forms:
            text = text.replace(form, label)
        return storable(text)

    def value(self, value: Any) -> Any:
        return map_strings(value, self.text)
