"""Statistics as CSV."""

import csv
import io

from remit.insight.views import Percentiles, Stats

_COUNTS = ("calls", "errors", "error_rate", "input_tokens", "output_tokens", "cost_micros", "unpriced_calls")
_FORMULA_STARTS = tuple("=+-@\t\r\n")


def as_text(value: str) -> str:
    """With a leading apostrophe where a spreadsheet would take the cell for a formula."""
    return f"'{value}" if value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS) else value


def _names(measure: str) -> list[str]:
    return [f"{measure}_{name}" for name in Percentiles.model_fields]


def _cells(spread: Percentiles | None) -> list[float | None]:
    return [getattr(spread, name, None) for name in Percentiles.model_fields]


def stats_csv(stats: Stats) -> str:
    """A row for each group, and none for the total, so that a column adds up."""
    text = io.StringIO()
    # Text is always quoted, or a spreadsheet that splits on semicolons could find a formula inside a cell.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    of_tools = ["tool_calls", "tool_errors", "tool_error_rate", *_names("tool_latency_ms")] * (stats.by == "tool")
    writer.writerow([stats.by, *_COUNTS, *_names("latency_ms"), *_names("tokens"), *of_tools, "estimated_micros"])
    for group in stats.groups:
        row = [as_text(group.key or ""), *(getattr(group, name) for name in _COUNTS)]
        row += [*_cells(group.latency_ms), *_cells(group.tokens)]
        if tool := group.tool:
            row += [tool.calls, tool.errors, tool.error_rate, *_cells(tool.latency_ms)]
        else:
            row += [None] * len(of_tools)
        writer.writerow([*row, group.estimated_micros])
    return text.getvalue()
