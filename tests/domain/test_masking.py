import base64
import json
import textwrap
from urllib.parse import quote

import pytest

from remit.domain.errors import Invalid
from remit.domain.masking import Masker, _encodings, secret_name

VALUE = 'marker/Ünï+"Code"&0123456789-abcdefghijklmnopqrstuvwxyz-ABCDEFGHIJKLMNOP'
MASKER = Masker([("TOKEN", VALUE)])
RAW = VALUE.encode()


@pytest.mark.parametrize(
    "form",
    [
        VALUE,
        VALUE[::-1],
        VALUE.upper(),
        quote(VALUE),
        json.dumps(VALUE)[1:-1],
        json.dumps(VALUE, ensure_ascii=False)[1:-1],
        RAW.hex(),
        textwrap.fill(RAW.hex(), 60),
        base64.b64encode(RAW).decode(),
        base64.encodebytes(RAW).decode().strip().replace("\n", "\r\n"),
    ],
)
def test_a_value_is_masked_in_each_common_form(form):
    assert MASKER.text(f"before\n{form}\nafter") == "before\n[secret:TOKEN]\nafter"


@pytest.mark.parametrize("before", range(60))
def test_it_is_masked_anywhere_in_wrapped_base64(before):
    masked = MASKER.text(base64.encodebytes(b"x" * before + RAW + b"y" * 9).decode())

    assert len(masked.replace("[secret:TOKEN]", "").replace("\n", "")) <= (before + 9) * 4 / 3 + 6


def test_each_line_of_a_value_is_masked():
    masker = Masker([("KEY", "line-one-of-key\n  line-two-of-key\n")])

    assert masker.text("2: line-two-of-key") == "2: [secret:KEY]"


def test_a_value_that_contains_another_is_masked_whole():
    assert Masker([("A", "inner"), ("B", "the-inner-part")]).text("the-inner-part inner") == "[secret:B] [secret:A]"


def test_keys_and_nested_values_are_masked():
    assert MASKER.value({VALUE: [1, {"a": VALUE}]}) == {"[secret:TOKEN]": [1, {"a": "[secret:TOKEN]"}]}


def test_names_are_cleaned_up_or_refused():
    assert secret_name(" github-token ") == "GITHUB_TOKEN"
    with pytest.raises(Invalid, match="not a secret's name"):
        secret_name("--")


def test_a_value_that_was_cut_short_is_masked_unless_only_its_ordinary_half_is_left():
    value = "https://example.com/hooks/Qz7Xv9Kw3Jy5Pq8Rs2Tu4Vw6"
    masker = Masker([("HOOK", value)])

    for part in (value[:-1], value[:30], value[20:]):
        assert masker.text(f"a {part}… {part} z") == "a [secret:HOOK]… [secret:HOOK] z"
    assert masker.text("See https://example.com/help.") == "See https://example.com/help."


def in_pieces(masker, pieces):
    """What is let through, piece by piece, and then the end that had to wait."""
    shown, held = "", ""
    for piece in pieces:
        safe, held = masker.split(held + piece)
        shown += safe
    return shown + masker.text(held)


@pytest.mark.parametrize(
    "form", [*_encodings(VALUE), textwrap.fill(RAW.hex(), 7), VALUE, VALUE[:50], VALUE[-50:], VALUE + VALUE, "abcab"]
)
def test_text_in_pieces_is_masked_as_it_is_whole_wherever_it_is_split(form):
    masker, text = MASKER.also("SHORT", "abca").also("NEXT", "OP and more"), f"ma {form} and m"

    assert in_pieces(masker, text) == masker.text(text) != text
    assert {in_pieces(masker, [text[:at], text[at:]]) for at in range(len(text))} == {masker.text(text)}


def test_only_what_could_begin_a_secret_waits():
    assert MASKER.split("It is long. ") == ("It is long. ", "")
    assert MASKER.split("It is marker/\nÜ") == ("It is ", "marker/\nÜ")
