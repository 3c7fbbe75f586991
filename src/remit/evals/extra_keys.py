"""Keys of a case that Remit has no use for, such as a spreadsheet's `category`. They are kept in its notes."""

import difflib
import functools
import json
import re
from collections.abc import Collection
from typing import Any

from remit.domain.parsing import suggest
from remit.evals.cases import Case

NAME_KEYS = ("name", "case", "id")
_CHECKS = ("expect_answer", "expect_tools")
# Other tools' words for a key. As notes, they would leave a case passing with nothing checked.
_OTHER_WORDS = {
    "expect_answer": r"(correct|gold|reference|ideal|target)?(answer|output|response)s?|ideal|target|groundtruth",
    "expect_tools": r"tools?|toolcalls",
    "optimal_steps": r"steps",
    "verify": r"verifier|check|assert(ions?|s)?",
}
_OF_THE_EVAL = ("budget", "budget_tokens", "max_steps", "trials")


def problem_with(key: str, beside: Collection[str]) -> str | None:
    """Why an unknown key can't be a note, given the keys beside it."""
    return _problem(key, frozenset(field for field in Case.model_fields if field in beside))


@functools.lru_cache(maxsize=1000)  # a suite repeats its keys in every case
def _problem(key: str, beside: frozenset[str]) -> str | None:
    if key in Case.model_fields or key in NAME_KEYS:
        return None
    remedy = "If it is only a note, start its name with notes_."
    if key in _OF_THE_EVAL:
        return f"This is set for the whole eval, with --{key.replace('_', '-')}. {remedy}"
    word = _letters(key)
    for field in Case.model_fields:
        if field != "notes" and (field not in beside or word == _letters(field)) and _resembles(word, field):
            return f"Unknown key. Did you mean {field}? {remedy}"
    if word.startswith("expect"):
        return f"Unknown key.{suggest(key, _CHECKS) or ' Did you mean expect_answer?'} {remedy}"
    return None


def _letters(key: str) -> str:
    return re.sub(r"[\W_]+", "", key[:100].lower())


def _resembles(word: str, field: str) -> bool:
    meant = _letters(field)
    if word.startswith("note"):
        return False
    if field in _OTHER_WORDS and re.fullmatch(_OTHER_WORDS[field], word):
        return True
    is_close = difflib.SequenceMatcher(None, word, meant).ratio() >= 0.8 and abs(len(word) - len(meant)) <= 2
    return is_close or sorted(word) == sorted(meant)


def as_notes(case: dict[str, Any]) -> dict[str, Any]:
    """The case, with a line in its notes for each key that it doesn't use."""
    name = next((key for key in NAME_KEYS if key in case), None)
    kept = {key: value for key, value in case.items() if key in Case.model_fields or key == name}
    lines = [
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)}"
        for key, value in case.items()
        if key not in kept and value is not None
    ]
    return (
        kept | {"notes": "\n".join([*([str(kept["notes"])] if kept.get("notes") else []), *lines])} if lines else kept
    )
