"""What a suite holds: cases, and what each expects."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

import orjson
from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, JsonValue, model_validator

from remit.domain.specs import Budgeted, ContextData, Label, Name, Prose, Spec, Steps, Words
from remit.domain.text import one_line, slugify

MAX_RUNS = 100_000
MAX_TRIALS = 100
_MAX_CHARS, _MAX_FILES = 500_000_000, 500_000
_NAME_CHARS = 60


class ExpectedCall(Spec):
    """A tool, and the arguments that a call of it must include."""

    name: Label
    arguments: dict[str, JsonValue] | None = None


def _calls(value: Any) -> Any:
    """Names may stand alone. Text, as in a spreadsheet's cell, is a JSON list or names with separators."""
    if isinstance(value, str) and re.match(r'\s*\[\s*["{]', value):
        try:
            value = orjson.loads(value)
        except orjson.JSONDecodeError as error:
            raise ValueError(f"This is not a JSON list: {error.msg}.") from None
    elif isinstance(value, str):
        value = re.findall(r"[^\s,;|\[\]']+", value)
    return [{"name": each} if isinstance(each, str) else each for each in value] if isinstance(value, list) else value


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or len(name.encode()) > 255:
        raise ValueError("A file's name is a short path inside the trial's folder, such as data/bill.txt.")
    return str(path)


class Expected(Spec):
    expect_tools: Annotated[Annotated[list[ExpectedCall], Field(max_length=200)] | None, BeforeValidator(_calls)] = None
    expect_answer: Words | None = None
    optimal_steps: Steps | None = None


class Case(Expected):
    """`files` are put in each trial's folder first. `verify` runs there afterwards, with the answer as its input."""

    prompt: Words
    name: Label | None = Field(None, validation_alias=AliasChoices("name", "case", "id"))
    verify: Words | None = None
    files: dict[Annotated[Label, AfterValidator(_inside)], Prose] = {}
    notes: Prose = ""

    @model_validator(mode="after")
    def _no_file_is_a_folder(self) -> Self:
        folders = {str(parent) for name in self.files for parent in PurePosixPath(name).parents}
        if clash := folders.intersection(self.files):
            raise ValueError(f"files: {min(clash)} is both a file and a folder. Rename one.")
        return self


def misspelt_tools(cases: Sequence[Case], tools: Collection[str]) -> Iterator[str]:
    """A case may expect a tool that the agent lacks. One that differs only in case or punctuation is a slip."""
    known = {slugify(name, name): name for name in tools}
    for name, case in zip(names_of(cases), cases, strict=True):
        for call in case.expect_tools or ():
            if call.name not in tools and (meant := known.get(slugify(call.name, call.name))):
                yield f"Case {name!r}: expect_tools: There is no tool {call.name!r}. Did you mean {meant}?"


def names_of(cases: Sequence[Case]) -> list[str]:
    """A case without a name goes by its prompt, so that evals pair up however the suite is ordered."""
    seen: Counter[str] = Counter()
    names = []
    for case in cases:
        name = case.name or one_line(case.prompt, _NAME_CHARS)
        if not case.name and name != case.prompt.strip():
            name += f" #{hashlib.sha256(case.prompt.encode()).hexdigest()[:8]}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


class EvalSpec(Budgeted):
    """Every case, `trials` times, under one budget."""

    cases: Annotated[list[Case], Field(min_length=1)]
    name: Label = "eval"
    agent: Name | None = None
    model: Label | None = None
    tools: list[Label] | None = None
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] = 1
    max_steps: Steps | None = None
    context: ContextData = None
    auto_approve: bool = False

    @model_validator(mode="after")
    def _within_the_limit(self) -> Self:
        if len(self.cases) * self.trials > MAX_RUNS:
            raise ValueError(f"An eval has at most {MAX_RUNS:,} runs. Use fewer cases or trials.")
        size = sum(len(text) for case in self.cases for text in (case.prompt, *case.files.values()))
        files = sum(len(case.files) for case in self.cases)
        if size * self.trials > _MAX_CHARS or files * self.trials > _MAX_FILES:
            most = f"{_MAX_CHARS // 10**6} MB of prompts and files, in {_MAX_FILES:,} files"
            raise ValueError(f"An eval's trials hold at most {most}. Use fewer cases or trials.")
        return self
