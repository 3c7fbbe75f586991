"""`remit stats`."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from remit.domain.errors import Invalid
from remit.domain.money import dollars, total
from remit.insight import stats as statistics
from remit.insight import stats_csv
from remit.insight.views import Bucket, By, Percentiles, Stats, Usage
from remit.interfaces.cli.common import Json, read, show
from remit.interfaces.cli.render.terminal import out, text

_BAR = 30
_SPREAD = "p50/95/99"
_TITLES = {
    "latency_ms": "Latency of a model call, ms",
    "tokens": "Tokens in a model call",
    "run_duration_ms": "Length of a run, ms",
}


def stats(
    by: Annotated[By, typer.Option(help="What to group model calls by.")] = "model",
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="Only this far back, such as 7d.")] = None,
    goal: Annotated[str | None, typer.Option(metavar="ID", help="Only this goal's runs.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a row for each group.")] = False,
    as_json: Json = False,
) -> None:
    """Show cost, tokens, latency and errors. The total is the same under every grouping."""
    if as_csv and as_json:
        raise Invalid("Pass --csv or --json, but not both.")
    found = read(statistics.stats, by, since, goal)
    if as_csv:
        sys.stdout.write(stats_csv.stats_csv(found))
    else:
        show(found, as_json, _render)


def spread(found: Percentiles | None) -> str:
    return f"{found.p50:,.0f} / {found.p95:,.0f} / {found.p99:,.0f}" if found else ""


def _figures(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """In a narrow terminal it is the name that folds, never a figure."""
    grid = Table(box=None, pad_edge=False, header_style="dim")
    grid.add_column(headings[0].upper(), overflow="fold")
    for heading in headings[1:]:
        grid.add_column(heading.upper(), justify="right", no_wrap=True)
    for row in rows:
        grid.add_row(*row)
    return grid


def _render(found: Stats) -> None:
    if not (found.groups or found.runs.count):
        out.print("No runs in that time." if found.since else "No runs. Start one with `remit run`.")
        return
    by = found.by.replace("_", " ")
    named = [(text(group.key) if group.key is not None else text("(none)", "dim"), group) for group in found.groups]
    rows: list[tuple[Text, Usage]] = [*named, (text("total", "bold"), found.total)]
    spend = (
        (
            name,
            f"{each.calls:,}",
            f"{each.error_rate:.1%}",
            f"{each.input_tokens:,}",
            f"{each.output_tokens:,}",
            _cost(each),
        )
        for name, each in rows
    )
    out.print(_figures((by, "calls", "errors", "tokens in", "tokens out", "cost"), spend))
    if found.total.unpriced_calls:
        out.print(f"* {found.total.unpriced_calls:,} calls had no price, and aren't in the cost.", style="yellow")
    per_call = ((name, spread(each.latency_ms), spread(each.tokens)) for name, each in rows)
    out.print("", _figures(("per call", f"ms {_SPREAD}", f"tokens {_SPREAD}"), per_call))
    if tools := [(name, group.tool) for name, group in named if group.tool]:
        uses = ((name, f"{use.calls:,}", f"{use.error_rate:.1%}", spread(use.latency_ms)) for name, use in tools)
        out.print("", _figures(("the tool itself", "calls", "errors", f"ms {_SPREAD}"), uses))
    statuses = ", ".join(f"{count:,} {status}" for status, count in found.runs.by_status.items())
    out.print(f"\nRuns: {statuses or 'none'}")
    if found.runs.duration_ms:
        out.print(f"Their length, ms {_SPREAD}: {spread(found.runs.duration_ms)}")
    for name, buckets in found.histograms.items():
        if buckets:
            out.print(text(f"\n{_TITLES[name]}", "bold"), _histogram(buckets))


def _cost(usage: Usage) -> str:
    if usage.unpriced_calls and not usage.cost_micros:
        return f"{dollars(None)}*"
    return total(usage.cost_micros, usage.estimated_micros) + "*" * bool(usage.unpriced_calls)


def _histogram(buckets: Sequence[Bucket]) -> Table:
    grid, most = Table.grid(padding=(0, 1)), max(bucket.count for bucket in buckets)
    grid.add_column(justify="right", style="dim")
    for bucket in buckets:
        bar = "█" * -(-bucket.count * _BAR // most)
        grid.add_row(f"{bucket.low:,} to {bucket.high:,}", Text.assemble((bar, "cyan"), f" {bucket.count:,}"))
    return grid
