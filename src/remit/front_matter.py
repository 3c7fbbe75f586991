"""The keys at the top of a Markdown file, as agents and skills have them.

Much of what people publish isn't valid YAML, since the tools that it is written for are lenient. So each key is read
by itself, and a value that isn't YAML stays text.
"""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

from remit import documents
from remit.domain.errors import Invalid, TooLarge

_MAX_CHARS = 100_000
_OPENING = re.compile(r"\s*(?:<!--(?:(?!-->).)*-->\s*)?---[ \t]*\n", re.DOTALL)
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?(\w[\w-]*)["']?[ \t]*:(?!//)[ \t]*""", re.MULTILINE)
_QUOTED = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')[ \t]*$""", re.DOTALL | re.MULTILINE)
# What looks like a key, but is a line of a description's examples.
_PROSE = re.compile(r"user|assistant|context|examples?|note|\d+|(?!Tools|Permission|Readonly)[A-Z][a-z]*\d*")


def split(text: str, source: object) -> tuple[dict[str, Any], str]:
    """The keys and the body. Without front matter, all of it is the body."""
    text = text.replace("\r\n", "\n")
    if not (opening := _OPENING.match(text)):
        return {}, text.strip()
    closing = _CLOSING.search(text, opening.end())
    block = text[opening.end() : closing.start() if closing else None].replace("\xa0", " ")
    block = textwrap.dedent(re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), block))
    first = next((line for line in block.split("\n") if line.strip() and not line.startswith("#")), "")
    if first and not _KEY.match(first):  # a horizontal rule
        return {}, text.strip()
    if not closing:
        raise Invalid(f"{source}: its front matter never ends. Put a line with only --- after its last key.")
    if len(block) > _MAX_CHARS:
        raise TooLarge(f"{source}: its front matter is over {_MAX_CHARS:,} characters. Move the rest to the body.")
    keys: dict[str, Any] = {}
    starts = list(_keys(block))
    for key, following in zip(starts, [*starts[1:], None], strict=False):
        if key[1] in keys:
            line = opening[0].count("\n") + block.count("\n", 0, key.start()) + 1
            raise Invalid(f"{source}, line {line}: the key {key[1][:60]} is given twice. Remove one.")
        keys[key[1]] = _value(block[key.end() : following.start() if following else None])
    return keys, text[closing.end() :].strip()


def _keys(block: str) -> Iterator[re.Match[str]]:
    at, describing = 0, False
    while key := _KEY.search(block, at):
        at = key.end()
        if describing and (_PROSE.fullmatch(key[1]) or _in_example(block, key.start())):
            continue
        describing = key[1] == "description"
        if quoted := _QUOTED.match(block, at):
            at = quoted.end()
        yield key


def _in_example(block: str, at: int) -> bool:
    return block.rfind("<example>", 0, at) > block.rfind("</example>", 0, at) and block.find("</example>", at) > 0


def _value(written: str) -> Any:
    try:
        found = documents.parse_yaml(f"value: {written}", "")
    except Invalid:
        return written.strip()
    return found["value"] if len(found) == 1 else written.strip()
