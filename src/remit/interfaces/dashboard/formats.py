"""How amounts, moments and models' text read on a page."""

from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import orjson
from markdown_it import MarkdownIt
from markupsafe import Markup

from remit.domain import clock
from remit.domain.money import dollars
from remit.domain.text import one_line, printable

_MARKDOWN_CHARS = 20_000
# No raw HTML, and no images: fetching one would tell its host what the model put in the address.
_markdown = (
    MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
)
_markdown.validateLink = lambda url: url.lower().startswith(("https://", "http://", "mailto:"))  # type: ignore[method-assign]
_markdown.add_render_rule("th_open", lambda *_: "<th>")  # a cell's alignment would be an inline style
_markdown.add_render_rule("td_open", lambda *_: "<td>")
_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def markdown(text: str | None) -> Markup:
    text = printable(text or "")
    return Markup("<pre>{}</pre>").format(text) if len(text) > _MARKDOWN_CHARS else _rendered(text)


@lru_cache(maxsize=1024)  # a live page asks for the same texts again and again
def _rendered(text: str) -> Markup:
    return Markup(_markdown.render(text))


def gist(text: str) -> str:
    """The start of a model's text, on one line and without its Markdown."""
    return one_line(markdown(text[:400]).striptags(), 160)


def money(micros: float | None) -> str:
    """Cents from a dollar up and four places below, so that columns line up. A call never looks free."""
    if micros is None:
        return dollars(None)
    if 0 < micros < 50:
        return "<$0.0001"
    return f"${micros / 1e6:,.{2 if micros >= 1e6 or micros % 10_000 == 0 else 4}f}"


def total(micros: int | None, estimated: int) -> str:
    """`money`, with the part of it that is an estimate."""
    return f"{money(micros)} ({money(estimated)} estimated)" if estimated else money(micros)


def number(value: float | None) -> str:
    return "–" if value is None else f"{round(value):,}"


def compact(value: float) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return number(value)


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share * 100:.1f}".removesuffix(".0") + "%"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    (size, unit), (smaller, subunit) = next(pair for pair in pairwise(_UNITS) if seconds >= pair[0][0])
    return f"{seconds // size:.0f}{unit} {seconds % size // smaller:.0f}{subunit}"


def milliseconds(count: float | None) -> str:
    return duration(None if count is None else count / 1000)


def took(start: datetime | None, end: datetime | None) -> str:
    """Until now, if it hasn't ended."""
    return duration(((end or clock.now()) - start).total_seconds() if start else None)


def ago(moment: datetime) -> str:
    seconds = (clock.now() - moment).total_seconds()
    if not 0 <= seconds < 7 * 86400:
        return f"{moment.day} {moment:%b %Y}"
    return next((f"{seconds // size:.0f}{unit} ago" for size, unit in _UNITS[:-1] if seconds >= size), "just now")


def exact(value: Any) -> str:
    """An argument as it will be passed: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()


def segment(name: object) -> str:
    return quote(str(name), safe="")


ALL = (
    markdown,
    gist,
    money,
    total,
    number,
    compact,
    percent,
    plural,
    duration,
    milliseconds,
    took,
    ago,
    exact,
    segment,
)
