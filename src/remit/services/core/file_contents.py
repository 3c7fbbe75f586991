"""Recognising a file by its content, and making it fit for any provider. None of this belongs in a transaction."""

import contextlib
import hashlib
import io
import os
import re
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from remit import inputs
from remit.domain.attachments import MAX_BYTES, PDF, Attachment, File, require_within_limits
from remit.domain.errors import Invalid, TooLarge
from remit.domain.text import one_line, printable, storable

if TYPE_CHECKING:
    from PIL import Image

Given: TypeAlias = str | os.PathLike[str] | bytes | tuple[bytes, str] | File
MAX_TEXT_BYTES = 1_000_000
MAX_PIXELS = 80_000_000
# Anthropic's limits are the lowest: 10 MB as base64, and 8,000 pixels a side. It looks at no more than 2,576.
_MAX_IMAGE_BYTES, _MAX_SIDE, _SHRUNK_SIDE = 7_000_000, 8000, 2576
_IMAGE = re.compile(
    rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}|....ftypavif", re.S
)
_PDF = re.compile(rb"(\xef\xbb\xbf)?\s{0,100}%PDF-")
_SENT_AS_IS = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
_READ = (*_SENT_AS_IS, "TIFF", "BMP", "AVIF")
_ORIENTATION = 0x0112  # an EXIF tag
_pdfium = threading.Lock()  # it is not safe in two threads at once


class Content(File):
    """A file that has been checked: an image or PDF with its `attachment`, or else `text`."""

    attachment: Attachment | None = None
    text: str = ""


def is_image_or_pdf(data: bytes) -> bool:
    return bool(_IMAGE.match(data) or _PDF.match(data))


def read_all(given: Given | Iterable[Given]) -> list[Content]:
    """The files of one message or result, from paths or bytes. The limits are checked before the slow work."""
    match given:  # these are iterable too
        case str() | bytes() | bytearray() | File() | io.IOBase() | tuple((bytes(), str())):
            each: list[Any] = [given]
        case _:
            each = list(given) if isinstance(given, Iterable) else [given]
    require_within_limits("The files", len(each), 0)
    files: list[File] = []
    for one in each:
        files.append(_file(one))
        require_within_limits("The files", len(files), sum(len(file.data) for file in files))
    return inspect_all(files)


def inspect_all(files: Sequence[File]) -> list[Content]:
    require_within_limits("The files", len(files), sum(len(file.data) for file in files))
    contents: list[Content] = []
    for file in files:
        contents.append(file if isinstance(file, Content) else _inspect(file))
        kept = [each.attachment for each in contents if each.attachment]
        require_within_limits("The files", 0, sum(each.size for each in kept), sum(each.pages or 0 for each in kept))
    return contents


def _file(given: Any) -> File:
    match given:
        case File():
            return given
        case bytes() | bytearray() | memoryview():
            return File(bytes(given))
        case (bytes() as data, str() as kind):
            return File(data, kind)
        case str() | os.PathLike():
            return _read(Path(given))
        case io.IOBase():
            raise Invalid("An open file can't be attached. Give its path, or its bytes as in File(file.read()).")
    raise Invalid(f"A file is a path, bytes, (bytes, type) or remit.File, not {type(given).__name__}.")


def _read(path: Path) -> File:
    try:
        data = inputs.read_bytes(path.expanduser(), MAX_BYTES, "Send a part at a time.")
    except (OSError, ValueError, RuntimeError) as error:
        is_address = str(path).startswith(("http:", "https:"))
        cause, remedy = getattr(error, "strerror", error), "Download it first" if is_address else "Check the path"
        raise Invalid(f"{str(path)[:300]} can't be attached: {cause}. {remedy}.") from None
    return File(data, name=storable(path.name)[:500])


def _inspect(file: File) -> Content:
    data, name = file.data, one_line(printable(storable(file.name or "")), 200)
    facts: dict[str, Any]
    if _PDF.match(data):
        name = name or "document.pdf"
        facts = _of_pdf(data, name)
    elif _IMAGE.match(data):
        data, facts = _of_image(data, name or "The image")
        name = name or facts["type"].replace("/", ".")
    else:
        return Content(data=data, name=name or None, text=_text(file, name or "The file"))
    attachment = Attachment(sha256=hashlib.sha256(data).hexdigest(), name=name, size=len(data), **facts)
    return Content(data=data, type=attachment.type, name=name, attachment=attachment)


def _text(file: File, name: str) -> str:
    if not file.data:
        raise Invalid(f"{name} is empty. Check that it was saved.")
    claims = f"{file.type} {file.name}".lower()
    if re.search(r"^image/(?!svg)|^application/pdf|\.(png|jpe?g|gif|webp|hei[cf]|pdf)$", claims):
        raise Invalid(f"{name} is not an image or PDF that Remit can read. Save it as PNG, JPEG or PDF.")
    is_utf16 = file.data.startswith((b"\xff\xfe", b"\xfe\xff"))
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in (text := file.data.decode("utf-16" if is_utf16 else "utf-8-sig")):
            if len(file.data) > MAX_TEXT_BYTES:
                raise TooLarge(
                    f"{name} is over {MAX_TEXT_BYTES // 10**6} MB, the most text that a prompt takes. "
                    "Save it in the working folder, and name it in the prompt."
                )
            return text
    raise Invalid(f"{name} is not an image, a PDF or UTF-8 text. Save it as one of those.")


def _of_image(data: bytes, name: str) -> tuple[bytes, dict[str, Any]]:
    from PIL import Image

    too_large = TooLarge(f"{name} has over {MAX_PIXELS // 10**6} million pixels. Scale it down.")
    try:
        with Image.open(io.BytesIO(data), formats=_READ) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
                raise Invalid(f"{name} is a TIFF of several pages. Save it as a PDF.")
            kind, size = _SENT_AS_IS.get("JPEG" if image.format == "MPO" else str(image.format)), image.size
            is_animated = image.format != "MPO" and getattr(image, "is_animated", False)
            is_large = len(data) > _MAX_IMAGE_BYTES or max(size) > _MAX_SIDE
            # Providers ignore the tag that says which way up a photo is.
            if not kind or is_animated or is_large or image.getexif().get(_ORIENTATION, 1) != 1:
                data, kind, size = _converted(image)
            else:
                image.draft(None, (1, 1))  # a JPEG can be checked without decoding it at full size
                image.load()
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise Invalid(f"{name} is a damaged or incomplete image. Save it again.") from None
    return data, {"type": kind, "width": size[0], "height": size[1]}


def _converted(image: "Image.Image") -> tuple[bytes, str, tuple[int, int]]:
    """Its first frame, upright and no larger than a model looks at. Only a photo or a huge picture loses detail."""
    from PIL import Image, ImageOps

    is_photo = image.format in ("JPEG", "MPO")
    image.draft(None, (_SHRUNK_SIDE, _SHRUNK_SIDE))
    upright = ImageOps.exif_transpose(image).convert("RGBA" if image.has_transparency_data else "RGB")
    upright.thumbnail((_SHRUNK_SIDE, _SHRUNK_SIDE))
    if not is_photo:
        upright.save(png := io.BytesIO(), "PNG", compress_level=3)
        if png.tell() <= _MAX_IMAGE_BYTES:
            return png.getvalue(), "image/png", upright.size
    on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
    on_white.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=88)
    return jpeg.getvalue(), "image/jpeg", upright.size


def _of_pdf(data: bytes, name: str) -> dict[str, Any]:
    """A PDF is compressed, so only its text shows how many tokens it can be."""
    import pypdfium2

    with _pdfium:
        try:
            with contextlib.closing(pypdfium2.PdfDocument(data)) as document:
                require_within_limits(name, 1, 0, len(document))
                text_bytes = 0
                for page in document:
                    with contextlib.closing(page), contextlib.closing(page.get_textpage()) as text:
                        text_bytes += len(text.get_text_range().encode(errors="replace"))
                return {"type": PDF, "pages": len(document), "text_bytes": text_bytes}
        except pypdfium2.PdfiumError as error:
            if "password" in str(error).lower():
                raise Invalid(f"{name} needs a password. Save a copy without one.") from None
            raise Invalid(f"{name} is a damaged or incomplete PDF. Save it again.") from None


def with_texts(words: str, contents: Iterable[Content]) -> str:
    """Text files become part of the message, where secrets in them are masked like any others."""
    for content in contents:
        if not content.attachment:
            name = f' name="{content.name}"' if content.name else ""
            words += f"\n\n<file{name}>\n{content.text.rstrip()}\n</file>"
    return words
