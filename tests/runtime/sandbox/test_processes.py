import pytest

from remit.domain.masking import Masker
from remit.runtime.sandbox.processes import Capture, Lines

VALUE = "QZJX-é-VKWY-0987"
MASKER = Masker([("TOKEN", VALUE)])


def fed(sink, data, size):
    for start in range(0, len(data), size):
        sink.feed(data[start : start + size])
    return sink


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_secret_is_masked_across_chunks(size):
    assert fed(Capture(20), f"a {VALUE}".encode(), size).text(MASKER) == "a [secret:TOKEN]"


def test_no_cut_leaves_a_part_of_a_secret():
    for place in range(600):
        text = fed(Capture(400), f"{'.' * place}{VALUE}{'.' * (600 - place)}".encode(), 64).text(MASKER)
        assert "left out" in text
        assert not set(text.replace("[secret:TOKEN]", "")) & set("QZJXVWY")


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_lines_come_whole_and_long_ones_are_dropped(size):
    lines = []

    fed(Lines(lines.append, 5), b"one\n\ntoo long\nfive!\nlast", size).end()

    assert lines == [b"one", b"five!", b"last"]
