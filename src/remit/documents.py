"""Reading the YAML and JSON files that people write."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from remit import inputs
from remit.domain.errors import Invalid, TooLarge
from remit.domain.parsing import slip_in

MAX_FILE_BYTES = 32_000_000
MAX_VALUES = 500_000
MAX_DEPTH = 120
_TOO_DEEP = f"it nests more than {MAX_DEPTH} deep. Flatten it."
_TOO_MANY = f"it holds more than {MAX_VALUES:,} values, the most that Remit reads. Split it."
_BLANK = ("", "~", "null", "Null", "NULL")
_PASTED_SPACE = re.compile(r"^-?\xa0|^\w+:\xa0")  # as indentation, or after a key
_NUMBER_SIGN = re.compile(r"[ \t]+#\d")


def read_text(path: Path) -> str:
    return inputs.read_text(path, MAX_FILE_BYTES, "Split it.")


def read_document(path: Path, parse: Callable[[str, object], Any] | None = None) -> Any:
    """By default, its suffix says whether it is JSON or YAML."""
    if not (text := read_text(path)).strip():
        raise Invalid(f"{path} is empty. Check that it was saved.")
    return (parse or (parse_json if path.suffix.lower() == ".json" else parse_yaml))(text, path)


def parse_json(text: str, source: object) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise Invalid(f"{source}: the key {twice[:60]} is given twice in one place. Remove one.")
        return found

    if sum(map(text.count, ",[{")) > 2 * MAX_VALUES:  # twice, since strings hold commas too
        raise TooLarge(f"{source}: {_TOO_MANY}")
    try:
        return json.loads(text, object_pairs_hook=mapping)
    except RecursionError:
        raise TooLarge(f"{source}: {_TOO_DEEP}") from None
    except json.JSONDecodeError as error:
        near = text[error.pos : error.pos + 200].partition("\n")[0]
        remedy = slip_in(near) or "JSON allows no comments, single quotes, or comma before a } or ]."
        raise Invalid(f"{source} is not valid JSON: {error}. {remedy}") from None
    except ValueError:
        raise Invalid(f"{source} holds a number with thousands of digits. Put quotes around it.") from None


def parse_yaml(text: str, source: object) -> Any:
    """Every scalar stays text, or None if it is blank, and the schema gives it its type.

    So `no`, `1.10`, `010` and `2027-01-04` mean what they say, which under YAML's own typing they wouldn't.
    """
    if text.count("\n") > 4 * MAX_VALUES:
        raise TooLarge(f"{source} has more than {4 * MAX_VALUES:,} lines, the most that Remit reads. Split it.")
    builder = _Builder(text, source)
    try:
        documents = [each for each in builder.documents() if each is not None]
    except yaml.MarkedYAMLError as error:
        # A key without its colon is noticed only on the next line.
        mark = error.context_mark if "simple key" in str(error.context) else error.problem_mark
        index = mark.line if mark else 0
        raise Invalid(f"{source}, line {index + 1}: {_explained(str(error.problem), builder.line(index))}") from None
    except yaml.YAMLError:
        raise Invalid(f"{source} holds control characters. Save it as plain UTF-8 text.") from None
    if len(documents) > 1:
        raise Invalid(f"{source} holds {len(documents)} documents, separated by ---. Put each in a file of its own.")
    return documents[0] if documents else None


def _explained(problem: str, line: str) -> str:
    if "nesting depth" in problem:  # libyaml's look-ahead met its own limit first
        return _TOO_DEEP
    if re.match(r"[ -]*\t", line):
        return "YAML can't be indented with tabs. Use spaces."
    remedy = "Check the indentation, and put quotes around text that holds a colon or starts with a symbol."
    return f"{problem}. {slip_in(line) or remedy}"


class _Builder:
    """Makes values from the parser's events. An alias counts in full, so a small file can't expand into a huge one."""

    def __init__(self, text: str, source: object) -> None:
        self._source, self._lines = source, text.split("\n")
        self._events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._characters = 0

    def line(self, index: int) -> str:
        return self._lines[min(index, len(self._lines) - 1)]

    def documents(self) -> Iterator[Any]:
        return (self._value(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent))

    def _refuse(self, event: Any, problem: str, kind: type[Invalid] = Invalid) -> Invalid:
        return kind(f"{self._source}, line {event.start_mark.line + 1}: {problem}")

    def _count(self, event: Any, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_FILE_BYTES:
            raise self._refuse(event, f"with any aliases written out, {_TOO_MANY}", TooLarge)

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refuse(event, f"*{event.anchor} names no anchor. If it is text, put it in quotes.")
            value, values, characters = self._anchors[event.anchor]
            self._count(event, values, characters)
            return value
        if event.tag:  # such as the shell's `! grep`, which would silently lose its `!`
            raise self._refuse(event, "a value that starts with ! needs quotes around it.")
        if depth > MAX_DEPTH:
            raise self._refuse(event, _TOO_DEEP, TooLarge)
        values, characters = self._values, self._characters
        self._count(event, 1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each, depth + 1) for each in self._inside()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values, self._characters - characters
        return value

    def _inside(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _scalar(self, event: Any) -> str | None:
        if event.style:
            return str(event.value)
        if _PASTED_SPACE.search(event.value):
            raise self._refuse(
                event, "a no-break space stands for a space here, as in text from a web page. Retype it."
            )
        if _NUMBER_SIGN.match(self.line(event.end_mark.line), event.end_mark.column):
            raise self._refuse(event, "# would cut this text short. Put quotes around it, or a space after the #.")
        return None if event.value in _BLANK else str(event.value)

    def _mapping(self, depth: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for event in self._inside():
            if not isinstance(key := self._value(event, depth), str):
                raise self._refuse(event, "a key must be plain text. Put quotes around a value that starts with {.")
            if key in found:
                raise self._refuse(event, f"the key {key[:60]} is given twice. Remove one, or start a new item with -.")
            found[key] = self._value(next(self._events), depth)
        defaults = found.get("<<")
        defaults = defaults if isinstance(defaults, list) else [defaults]
        if all(isinstance(each, dict) for each in defaults):
            del found["<<"]
            return {key: value for each in (*reversed(defaults), found) for key, value in each.items()}
        return found
