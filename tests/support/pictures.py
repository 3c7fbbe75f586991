"""Real images and PDFs, made to order."""

import io
import random
import zlib

from PIL import Image


def picture(kind, size=(40, 30), colour="red", *, noisy=False, **options):
    noise = noisy and random.Random(0).randbytes(size[0] * size[1] * 3)
    image = Image.frombytes("RGB", size, noise) if noisy else Image.new("RGB", size, colour)
    image.save(saved := io.BytesIO(), kind, **options)
    return saved.getvalue()


def png(shade=0):
    return picture("PNG", colour=(shade, 0, 0))


def pdf(pages=1, lines=("Total: 42",)):
    """Every page shows the same compressed text, so a small file can hold a great deal of it."""
    shown = " ".join(f"({line}) '" for line in lines)
    text = zlib.compress(f"BT /F 4 Tf 5 TL 10 780 Td {shown} ET".encode())
    page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 3 0 R/Resources<</Font<</F 4 0 R>>>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%b]>>" % (pages, b" ".join(b"%d 0 R" % (5 + n) for n in range(pages))),
        b"<</Length %d/Filter/FlateDecode>>stream\n%b\nendstream" % (len(text), text),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        *[page] * pages,
    ]
    body, index = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, each in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%b\nendobj\n" % (number, each)
    return body + index + b"trailer<</Root 1 0 R/Size %d>>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, len(body))
