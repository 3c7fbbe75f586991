"""The templates, for the dashboard and for a report that stands alone."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from remit.domain import reputation, states, text
from remit.domain.money import dollars
from remit.insight.pages import boards
from remit.interfaces.dashboard import charts, formats, timeline

STATIC = Path(__file__).with_name("static")


def _shown(value: Any) -> Any:
    """Control characters are spelled out, so that text can't hide or reorder what a person is asked to approve."""
    return "" if value is None else text.printable(value) if type(value) is str else value


@cache
def _environment(report: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    helpers = {helper.__name__: helper for helper in (*formats.ALL, dollars, text.clip, text.one_line)}
    environment.filters.update(helpers)
    environment.globals.update(
        helpers,
        report=report,
        charts=charts,
        timeline=timeline,
        states=states,
        reputation=reputation,
        STAGES=boards.STAGES,
    )
    return environment


def render(template: str, /, *, report: bool = False, **values: Any) -> str:
    return _environment(report).get_template(template).render(values)
