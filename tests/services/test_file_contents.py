"""Files as people really save them."""

import io
import os

import pytest
from PIL import Image

from remit import File, RemitError
from remit.services.core.file_contents import read_all
from tests.support.pictures import pdf, picture, png


def only(given):
    [content] = read_all([given])
    return content


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_an_image_is_known_by_its_content_and_kept_as_it_is(kind):
    content = only(File(data := picture(kind), "application/pdf", "scan.txt"))

    assert (content.data, content.type) == (data, f"image/{kind.lower()}")
    assert str(content.attachment) == "image scan.txt, 40×30"


def on_its_side():
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture("JPEG", exif=exif)


@pytest.mark.parametrize(
    ("make", "kind", "size"),
    [
        (on_its_side, "JPEG", (30, 40)),
        (lambda: picture("BMP"), "PNG", (40, 30)),
        (lambda: picture("TIFF"), "PNG", (40, 30)),
        (lambda: picture("GIF", save_all=True, append_images=[Image.new("RGB", (40, 30))]), "PNG", (40, 30)),
        (lambda: picture("PNG", (10_304, 40)), "PNG", (2576, 10)),
        (lambda: picture("PNG", (1600, 1600), noisy=True, compress_level=0), "JPEG", (1600, 1600)),
    ],
)
def test_an_image_that_a_provider_would_refuse_or_misread_is_converted(make, kind, size):
    content = only(make())

    image = Image.open(io.BytesIO(content.data))
    assert (image.format, image.size) == (kind, size) == (kind, (content.attachment.width, content.attachment.height))
    assert content.attachment.size == len(content.data) < 7_000_000


def test_a_pdf_is_measured_by_its_text_and_not_by_its_size():
    found = only(pdf(10, [f"{n} {'word ' * 40}" for n in range(100)])).attachment

    assert found.pages == 10
    assert found.text_bytes > 200_000 > 20 * found.size


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_read_however_it_was_saved(encoding):
    assert only(("café".encode(encoding), "text/csv")).text == "café"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("missing.png", "missing.png can't be attached: No such file"),
        (".", "Is a directory"),
        ("https://example.com/a.png", "Download it first"),
        (42, "not int"),
        (b"", "is empty"),
        (picture("PNG", noisy=True)[:-200], "damaged or incomplete image"),
        (picture("JPEG", (400, 400), noisy=True)[:-2000], "damaged or incomplete image"),
        (b"%PDF-1.7\nand no more", "damaged or incomplete PDF"),
        (File(b"<html>Not found</html>", name="photo.JPG"), "photo.JPG is not an image or PDF"),
        (File(b"PK\x03\x04\0\0", name="report.docx"), "report.docx is not an image, a PDF or UTF-8 text"),
        (pdf(101), "more than 100 pages"),
        (b"x" * 1_000_001, "over 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_shown_is_refused_with_its_cause(given, words):
    with pytest.raises(RemitError, match=words):
        only(given)


def test_the_limits_cover_all_the_files_of_a_message(folder):
    (folder / "huge.png").write_bytes(png())
    os.truncate(folder / "huge.png", 3 * 10**9)
    Image.new("1", (9000, 9000)).save(folder / "vast.png")

    for given, limit in ([png()] * 21, "20 files"), ([pdf(60)] * 2, "100 pages"):
        with pytest.raises(RemitError, match=f"more than {limit}"):
            read_all(given)
    with pytest.raises(RemitError, match=r"huge\.png is over 20 MB"):
        read_all("huge.png")
    with pytest.raises(RemitError, match="80 million pixels"):
        read_all("vast.png")
