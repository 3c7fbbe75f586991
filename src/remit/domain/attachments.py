"""Files that a model is shown: what people and tools give, what is kept of each, and the limits."""

import base64
import binascii
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema

from remit.domain.errors import TooLarge

PDF = "application/pdf"
KEY = "attachments"
# For one message, and for one request. Every provider takes this much.
MAX_FILES, MAX_BYTES, MAX_PAGES = 20, 20_000_000, 100


def _decoded(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        encoded = value.partition(",")[2] if value.startswith("data:") else value
        return base64.b64decode("".join(encoded.split()), validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("Give the file's bytes, or as text, their base64.") from None


Data = Annotated[
    bytes,
    BeforeValidator(_decoded),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]


class File(BaseModel):
    """An image, a PDF or a text file. Its content decides what it is, whatever its name and `type` say."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    data: Data = Field(repr=False)
    type: Annotated[str, Field(max_length=200)] | None = None
    name: Annotated[str, Field(max_length=500)] | None = None

    def __init__(self, /, data: Any = None, type: str | None = None, name: str | None = None, **more: Any) -> None:
        super().__init__(data=data, type=type, name=name, **more)

    def __hash__(self) -> int:
        return hash((len(self.data), self.name))


class Attachment(BaseModel):
    """A stored image or PDF, as a prompt or a step refers to it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    sha256: str
    name: str
    type: str
    size: int
    width: int | None = None
    height: int | None = None
    pages: int | None = None
    text_bytes: int | None = None  # of a PDF's text

    @property
    def is_pdf(self) -> bool:
        return self.type == PDF

    def __str__(self) -> str:
        if self.is_pdf:
            return f"PDF {self.name}, {self.pages} page{'' if self.pages == 1 else 's'}"
        return f"image {self.name}, {self.width}×{self.height}"


def listed_in(holder: dict[str, Any] | None) -> tuple[Attachment, ...]:
    """The files of a run's `config`, or of a step's `extra`."""
    return tuple(Attachment(**each) for each in holder[KEY]) if holder and KEY in holder else ()


def listing(files: Sequence[Attachment]) -> dict[str, Any]:
    """What `listed_in` reads."""
    return {KEY: [file.model_dump(exclude_none=True) for file in files]} if files else {}


def excess(count: int, size: int, pages: int = 0) -> str | None:
    """Which limit these totals pass, if any."""
    if count > MAX_FILES:
        return f"{MAX_FILES} files"
    if size > MAX_BYTES:
        return f"{MAX_BYTES // 10**6} MB"
    return f"{MAX_PAGES} pages" if pages > MAX_PAGES else None


def require_within_limits(what: str, count: int, size: int, pages: int = 0) -> None:
    if limit := excess(count, size, pages):
        raise TooLarge(f"{what}: more than {limit}, the most that a model is shown at once. Send a part at a time.")
