"""Making text safe to store and to show."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)


def storable(text: str) -> str:
    """Spell out NUL and lone surrogates, which PostgreSQL and UTF-8 can't hold."""
    if not text.isascii():
        text = text.encode("utf-8", "backslashreplace").decode()
    return text.replace("\x00", "\\x00")


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with `change` applied to every string, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def printable(text: str) -> str:
    """Spell out control characters, so that a model's words can't drive a terminal or hide a command."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def file_name(path: str) -> str:
    """A line break in a name mustn't pass for another file."""
    return path.replace("\n", "\\n").replace("\t", "\\t")


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def clip_middle(text: str, limit: int) -> str:
    """Keeps the start and the end, since a verdict or an error usually comes last."""
    if len(text) <= limit:
        return text
    half = max(limit - 50, 0) // 2  # leaves room for the note
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[len(text) - half :]}"


def split_thought(text: str) -> tuple[str, str]:
    """What a reply thinks in leading <think> tags, closed or not, and what it then says."""
    thoughts, start = [], 0
    while found := _THOUGHT.match(text, start):
        thoughts.append(found[1].strip())
        start = found.end()
    return "\n\n".join(filter(None, thoughts)), text[start:]


class ThoughtFilter:
    """`split_thought` for a reply that comes in pieces: it lets through only what the model says."""

    def __init__(self) -> None:
        self._held, self._speaking = "", False

    def feed(self, piece: str) -> str:
        if self._speaking:
            return piece
        self._held += piece
        said = split_thought(self._held)[1]
        self._speaking = not "<think>".startswith(said.lstrip())
        if not said and self._held.rfind("<think>") > self._held.rfind("</think>"):
            self._held = "<think>" + self._held[-len("</think") :]  # a long thought isn't read again for each piece
        return said if self._speaking else ""


def one_line(text: str, limit: int = 80) -> str:
    return clip(" ".join(text[: limit * 8].split()), limit)


def slugify(text: str, fallback: str) -> str:
    plain = unicodedata.normalize("NFKD", text[:200]).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall(r"[a-z0-9]+", plain))[:48].strip("-") or fallback
