"""Reading a file or standard input up to a limit. Either may be a pipe or a device that never ends."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

from remit.domain.errors import Invalid, TooLarge

CHUNK_BYTES = 2**16
MAX_AGENT_FILE_BYTES = 20_000_000  # the largest file that an agent reads


def require_within(size: int, limit: int, name: object, remedy: str) -> None:
    if size > limit:
        most = f"{limit // 10**6} MB" if limit >= 10**6 else f"{limit // 1024} KB"
        raise TooLarge(f"{name} is over {most}, the most that Remit reads. {remedy}")


def join(chunks: Iterable[bytes], limit: int, name: object, remedy: str) -> bytes:
    """All of the chunks. It takes none after the one that passes the limit."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        require_within(len(data), limit, name, remedy)
    return bytes(data)


def read_bytes(path: Path, limit: int, remedy: str) -> bytes:
    """An `OSError` is left to the caller, which knows what the file was for."""
    with path.open("rb") as file:
        require_within(os.fstat(file.fileno()).st_size, limit, path, remedy)
        return join(iter(lambda: file.read(CHUNK_BYTES), b""), limit, path, remedy)


def read_text(path: Path, limit: int, remedy: str) -> str:
    """UTF-8, with or without a byte order mark, and with any line endings."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit, remedy)), "utf-8-sig").read()
    except OSError as error:
        raise Invalid(f"{path} can't be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
