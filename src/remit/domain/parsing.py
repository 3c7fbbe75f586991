"""Checking outside data against a schema, with errors that name the place and a likely fix."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from remit.domain.errors import Invalid

M = TypeVar("M", bound=BaseModel)
_SHOWN = 20
_PLAIN_WORDS = {
    "missing": "This key is required.",
    "model_type": "Expected keys and values here.",
    "list_type": "Expected a list here, such as [a, b].",
    "string_type": "Expected text here. Put it in quotes if it starts with [ or {, or holds a colon.",
    "string_pattern_mismatch": "Start with a letter or digit, and use only those, spaces, dots, dashes and _.",
    # Pydantic's name for this depends on its version.
    **dict.fromkeys(("recursion_loop", "recursion_depth_exceeded"), "This nests too deep. Flatten it."),
}

_SLIPS = {
    r"^\s*```": "That line is a Markdown fence. Remove it, and the one that closes it.",
    r"\xa0": "That line holds a no-break space, as text copied from a web page can. Type it again.",
    r"[“”]": "That line holds curly quotes. Use straight ones.",
}


def slip_in(line: str) -> str | None:
    """What pasting may have left in a line that a parser refused."""
    return next((cause for pattern, cause in _SLIPS.items() if re.search(pattern, line)), None)


def suggest(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word[:100], list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def refuse(problems: Sequence[str], source: str = "", code: str | None = None) -> Invalid:
    """One error for all of `problems`, so that they can be fixed in one go."""
    if len(problems) == 1:
        return Invalid(f"{source}: {problems[0]}" if source else problems[0], code=code)
    lines = [f"  - {problem}" for problem in problems[:_SHOWN]]
    lines += [f"  - and {len(problems) - _SHOWN} more"] if len(problems) > _SHOWN else []
    return Invalid("\n".join([f"{source or 'The input'} has {len(problems)} problems:", *lines]), code=code)


def parse(model: type[M], data: Any, source: str = "") -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise refuse(describe(error, model), source) from None


def describe(error: ValidationError, model: type[BaseModel] | None = None) -> list[str]:
    problems: list[str] = []
    for found in error.errors(include_url=False, include_context=False, include_input=False):
        message = _PLAIN_WORDS.get(found["type"]) or found["msg"].removeprefix("Value error, ")
        if found["type"] == "extra_forbidden" and len(problems) < _SHOWN:
            message = "Unknown key." + suggest(str(found["loc"][-1]), _keys_at(model, found["loc"][:-1]))
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in found["loc"][:40])
        problems.append(f"{place.removeprefix('.')}: {message}" if place else message)
    return problems


def _keys_at(model: type[BaseModel] | None, path: Sequence[int | str]) -> Iterable[str]:
    for part in path:
        if model and part in model.model_fields:
            model = _model_in(model.model_fields[str(part)].annotation)
    return model.model_fields if model else ()


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
