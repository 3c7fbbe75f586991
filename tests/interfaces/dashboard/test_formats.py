from datetime import UTC, datetime, timedelta

import pytest

from remit.interfaces.dashboard import formats
from remit.interfaces.dashboard.timeline import Axis


@pytest.mark.parametrize(
    ("micros", "shown"),
    [
        (None, "unpriced"),
        (0, "$0.00"),
        (1, "<$0.0001"),
        (9_000, "$0.0090"),
        (500_000, "$0.50"),
        (1_234_567_000, "$1,234.57"),
    ],
)
def test_money_lines_up_and_never_looks_free(micros, shown):
    assert formats.money(micros) == shown


@pytest.mark.parametrize(("seconds", "shown"), [(0.004, "4 ms"), (12.34, "12.3 s"), (61, "1m 1s"), (90_000, "1d 1h")])
def test_durations(seconds, shown):
    assert formats.duration(seconds) == shown


def test_markdown_has_no_html_images_or_script_links():
    shown = formats.markdown("**a** <b>b</b> ![c](https://example.com/c.png) [d](javascript:d()) [e](/api/v1/keys)")
    assert "<strong>a</strong> &lt;b&gt;" in shown and "<img" not in shown
    assert shown.count("href") == 1 and 'href="https://example.com/c.png"' in shown


def test_a_long_wait_is_folded_so_that_the_work_fills_the_axis():
    start, second = datetime(2027, 1, 1, tzinfo=UTC), timedelta(seconds=1)
    before, after = (start, start + second), (start + 3600 * second, start + 3601 * second)
    axis = Axis([before, after])
    assert (axis.bar(before), axis.bar(after)) == ((0, 47.17), (52.83, 47.17))
    assert (len(axis.waits), axis.seconds) == (1, 3601)
