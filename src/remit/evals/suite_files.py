"""Suites and recordings as text: YAML, JSON Lines and CSV. A problem names its file, line and field."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any, TypeVar

import orjson
import yaml
from pydantic import BaseModel, ValidationError

from remit.domain.errors import Invalid
from remit.domain.parsing import describe, refuse
from remit.domain.specs import MAX_TEXT
from remit.evals import extra_keys
from remit.evals.cases import MAX_RUNS, Case
from remit.evals.recordings import Recording
from remit.insight.stats_csv import as_text

M = TypeVar("M", bound=BaseModel)
# Where an entry starts, and what it holds. A YAML case also says on which line each of its keys is.
_Entry = tuple[str, Any, dict[str, str]]
_MAX_PROBLEMS = 100
_HEADER_WITHIN = 20
YAML, _LINES, _TABLE = (".yaml", ".yml"), (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Unreadable(str):
    """In place of an entry: why it couldn't be read."""


def read_cases(text: str, file: str) -> list[Case]:
    reader = _reader(file)
    entries = list(reader(text) if reader is _csv_entries else map(_with_notes, reader(text)))
    cases = _validated(Case, entries, file, "cases")
    first: dict[str, str] = {}
    repeats = [
        f"{place}: name: {case.name!r} is already the name of the case at {earlier}. Rename one."
        for (place, *_), case in zip(entries, cases, strict=True)
        if case.name and (earlier := first.setdefault(case.name, place)) is not place
    ]
    if repeats:
        raise refuse(repeats, file)
    return cases


def _with_notes(entry: _Entry) -> _Entry:
    place, data, places = entry
    if not isinstance(data, dict):
        return entry
    for key in data:
        if problem := extra_keys.problem_with(key, data):
            return places.get(key, place), _Unreadable(f"{key[:60]}: {problem}"), {}
    return place, extra_keys.as_notes(data), places


def read_recordings(text: str, file: str) -> list[Recording]:
    found = _validated(Recording, _json_entries(text), file, "conversations")
    if len(found) > MAX_RUNS:
        raise Invalid(f"{file} holds over {MAX_RUNS:,} conversations, the most for one eval. Split it.")
    return found


def _reader(file: str) -> Callable[[str], Iterator[_Entry]]:
    for suffixes, reader in ((YAML, _yaml_entries), (_LINES, _json_entries), (_TABLE, _csv_entries)):
        if PurePath(file).suffix.lower() in suffixes:
            return reader
    raise Invalid(f"{file} is not a suite. Save it as YAML (.yaml), JSON Lines (.jsonl) or CSV (.csv).")


def _validated(model: type[M], entries: Iterable[_Entry], file: str, noun: str) -> list[M]:
    found, problems = [], []
    for place, data, places in entries:
        if isinstance(data, _Unreadable):
            problems.append(f"{place}: {data}")
        else:
            try:
                found.append(model.model_validate(data))
            except ValidationError as error:
                problems += [f"{places.get(re.split(r'[:.[]', p)[0], place)}: {p}" for p in describe(error, model)]
        if len(problems) >= _MAX_PROBLEMS:
            break
    if problems or not found:
        raise refuse(problems or [f"It holds no {noun}."], file)
    return found


def _json_entries(text: str) -> Iterator[_Entry]:
    if text.lstrip().startswith("["):
        try:
            yield from ((f"item {number}", each, {}) for number, each in enumerate(orjson.loads(text), 1))
        except orjson.JSONDecodeError as error:
            yield f"line {error.lineno}", _Unreadable(f"This is not JSON: {error.msg}."), {}
        return
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if line.strip():
                yield f"line {number}", orjson.loads(line), {}
        except orjson.JSONDecodeError as error:
            problem = f"This is not JSON: {error.msg} at column {error.colno}. Write one whole object on each line."
            yield f"line {number}", _Unreadable(problem), {}


class _CaseLoader(_Loader):  # type: ignore[misc]
    yaml_constructors = {**_Loader.yaml_constructors, "tag:yaml.org,2002:timestamp": _Loader.construct_yaml_str}


def _line(node: Any) -> str:
    return f"line {node.start_mark.line + 1}"


def _yaml_entries(text: str) -> Iterator[_Entry]:
    loader = _CaseLoader(text)
    try:
        root = loader.get_single_node()
        if isinstance(root, yaml.MappingNode) and [key.value for key, _ in root.value] == ["cases"]:
            root = root.value[0][1]
        if isinstance(root, yaml.SequenceNode):
            yield from (_yaml_case(loader, node) for node in root.value)
        elif root is not None:
            yield _line(root), _Unreadable("A suite is a list of cases, each starting with `- prompt:`."), {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        yield f"line {mark.line + 1 if mark else 1}", _Unreadable(f"This is not YAML: {problem}."), {}


def _yaml_case(loader: Any, node: Any) -> _Entry:
    if not isinstance(node, yaml.MappingNode):
        return _line(node), None, {}
    loader.flatten_mapping(node)
    places = {str(key.value): _line(key) for key, _ in node.value}
    return _line(node), {str(key.value): _as_written(loader, value, key.value) for key, value in node.value}, places


def _as_written(loader: Any, node: Any, key: object) -> Any:
    """Text stays as it was typed: YAML would make 1.5 of 1.50, 8 of 010 and false of no."""
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") and (key != "expect_answer" or not node.value) else node.value
    if key == "files" and isinstance(node, yaml.MappingNode):
        loader.flatten_mapping(node)
        return {str(name.value): _as_written(loader, content, None) or "" for name, content in node.value}
    return loader.construct_object(node, deep=True)


def _column(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def _table(text: str) -> tuple[Any, list[str]] | None:
    """A reader that is past the header, and the columns. The header's own row shows what separates them."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT))
    for delimiter in ",;\t|":
        # Not strict yet: under the wrong delimiter, quotes seem misplaced.
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for skipped, row in zip(range(_HEADER_WITHIN), rows, strict=False):
            if "prompt" in (columns := [_column(cell) for cell in row]):
                lines = io.StringIO(text, newline="")
                reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
                for _ in range(skipped + 1):
                    next(reader)
                return reader, columns
    return None


def _csv_entries(text: str) -> Iterator[_Entry]:
    place = "line 1"
    try:
        if (table := _table(text)) is None:
            yield place, _Unreadable("prompt: No header row names this column. Add one."), {}
            return
        reader, columns = table
        header = f"line {reader.line_num}"
        if twice := [name for name in columns if name and columns.count(name) > 1]:
            yield header, _Unreadable(f"{twice[0]}: Two columns have this name. Remove one."), {}
            return
        for name in filter(None, columns):
            if problem := extra_keys.problem_with(name, columns):
                yield header, _Unreadable(f"{name[:60]}: {problem}"), {}
                return
        while True:
            place = f"line {reader.line_num + 1}"
            if (row := next(reader, None)) is None:
                return
            if "".join(row).strip() not in ("", "```"):  # a table pasted from a chat ends with its fence
                yield place, _csv_case(columns, row), {}
    except csv.Error as error:
        yield place, _Unreadable(f"This is not CSV: {error}. Check its quotes."), {}


def _csv_case(columns: list[str], row: list[str]) -> Any:
    cells = {at: cell.replace("\r\n", "\n").strip() for at, cell in enumerate(row) if cell.strip()}
    if stray := [at for at in cells if at >= len(columns) or not columns[at]]:
        return _Unreadable(f"Column {stray[0] + 1} has no heading. Add one, or quote text that holds the separator.")
    return extra_keys.as_notes({columns[at]: cell for at, cell in cells.items()})


def addition(case: Case, text: str, file: str) -> str:
    """What to append to the suite `text`, so that it also holds `case` and is otherwise untouched."""
    given = case.model_dump(exclude_defaults=True)
    if "expect_tools" in given:
        given["expect_tools"] = [call if "arguments" in call else call["name"] for call in given["expect_tools"]]
    reader = _reader(file)
    before = read_cases(text, file) if next(reader(text), None) and text.strip() else []
    if reader is _yaml_entries:
        new = yaml.safe_dump([given], sort_keys=False, allow_unicode=True, width=120)
    else:
        new = orjson.dumps(given).decode() + "\n" if reader is _json_entries else _csv_row(given, text, file)
    new = "\n" * bool(text and not text.endswith("\n")) + new
    if case.name and case.name in (each.name for each in before):
        raise Invalid(f"{file} already has a case named {case.name}. Pass another --name.")
    try:
        read_cases(text + new, file)
    except Invalid:
        raise Invalid(
            f"{file} isn't laid out so that a case can be appended. Leave it out, and paste the case."
        ) from None
    return new


def _csv_row(given: dict[str, Any], text: str, file: str) -> str:
    table = _table(text)
    columns = table[1] if table else ["name", "prompt", "expect_tools", "expect_answer", "optimal_steps", "verify"]
    name = next((key for key in extra_keys.NAME_KEYS if key in columns), None)
    columns = ["name" if column == name else column for column in columns]
    if missing := given.keys() - columns:
        raise Invalid(f"{file} has no column for {min(missing)}. Add one, or save the case in a YAML suite.")
    given["expect_tools"] = orjson.dumps(given["expect_tools"]).decode()
    if formulas := [name for name, value in given.items() if as_text(str(value)) != str(value)]:
        raise Invalid(f"A spreadsheet would run this case's {formulas[0]} as a formula. Save it in a YAML suite.")
    out = io.StringIO()
    writer = csv.writer(out, delimiter=table[0].dialect.delimiter if table else ",", lineterminator="\n")
    writer.writerows([*([] if table else [columns]), [given.get(column, "") for column in columns]])
    return out.getvalue()
