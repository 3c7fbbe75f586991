"""Turning what a Python tool returned into what the model is shown: all of it, or a word on what is left out."""

import base64
import dataclasses
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any

import orjson
import pydantic
import pydantic_core

from remit.domain.attachments import File
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, on_thread
from remit.services.core.file_contents import is_image_or_pdf

MAX_ITEMS = 100_000  # from an iterator, which may never end
_files: ContextVar[list[File]] = ContextVar("files")  # those found in the result that is being read
_SCALARS = (str, int, float, type(None))


async def as_output(context: RunContext, result: Any) -> str | Output:
    if isinstance(result, AsyncIterator):
        items = []
        async for item in result:
            items.append(item)
            if len(items) > MAX_ITEMS:
                break
        result = iter(items)
    if isinstance(result, str):
        return result
    if isinstance(result, _SCALARS):
        return as_text(result)
    return await on_thread(context, partial(_with_files, result))  # a generator's body may block


class _FileName(str):
    """Stands for a file in a result. The model is shown the file beside the text."""


def _with_files(result: Any) -> Output:
    _files.set(files := list[File]())
    return Output(as_text(result), files=files)


def _file_name(file: File) -> _FileName:
    _files.get().append(file)
    return _FileName(f"({file.name or 'a file'})")


def as_text(result: Any) -> str:
    try:
        plain = _plain(result)
    except RecursionError:  # the call has had its effect, so this must not read as its failure
        return f"The tool ran, but its {type(result).__name__} refers to itself or nests too deep to be shown."
    parts = plain if isinstance(plain, list) else [plain]
    if any(isinstance(part, _FileName) for part in parts) and all(isinstance(part, str) for part in parts):
        return "\n".join(part for part in parts if not isinstance(part, _FileName))
    return plain if isinstance(plain, str) else _json(plain)


def _json(value: Any) -> str:
    return pydantic_core.to_json(value, serialize_unknown=True).decode()


def _plain(value: Any) -> Any:
    """The value in terms that pydantic writes whole. Libraries are known by their methods, and never imported."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
        return _file_name(File(data)) if is_image_or_pdf(data) else _from_bytes(data)
    if isinstance(value, File):
        return _file_name(value)
    if type(value).__module__.startswith("PIL.") and hasattr(value, "_repr_png_"):
        return _plain(value._repr_png_())
    if isinstance(value, Mapping):
        return {_key(key): _plain(each) for key, each in value.items()}
    if isinstance(value, pydantic.BaseModel):
        return _plain(value.model_dump(by_alias=True))
    if isinstance(value, type):
        return value.__name__
    if (unpacked := _unpacked(value)) is not value:
        return _plain(unpacked)
    if isinstance(value, Iterator):
        items = [_plain(each) for each in islice(value, MAX_ITEMS + 1)]
        return items if len(items) <= MAX_ITEMS else [*items[:-1], f"(Items after the first {MAX_ITEMS} are left out.)"]
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    try:
        return pydantic_core.to_jsonable_python(value, fallback=_other)
    except (pydantic_core.PydanticSerializationError, TypeError, ValueError):
        return str(value)


def _unpacked(value: Any) -> Any:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "to_json") and hasattr(kind, "reset_index"):  # pandas
        table = value.reset_index(allow_duplicates=True) if any(value.index.names) else value
        return orjson.loads(table.to_json(orient="split", date_format="iso", double_precision=15, default_handler=str))
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):  # numpy would give bare nanoseconds
        return value.astype(str).tolist()
    for method in ("_asdict", "to_dicts", "to_pylist", "tolist", "to_list"):  # named tuples, polars, Arrow, numpy
        if hasattr(kind, method):
            return getattr(value, method)()
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # a database's row
        return dict(value)
    return list(value) if isinstance(value, set | frozenset) else value


def _other(value: Any) -> Any:
    """An object that says nothing about itself is shown by its public attributes."""
    kind: Any = type(value)
    if isinstance(value, Iterable):
        return _plain(iter(value))
    if kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__:
        return str(value)
    names = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
    public = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    return _plain(public) if public else f"(A value of type {kind.__name__}, which has nothing that can be shown.)"


def _key(key: Any) -> str:
    plain = _plain(key)
    return plain if isinstance(plain, str) else _json(plain)


def _from_bytes(data: bytes) -> str:
    try:
        if b"\0" not in data:
            return data.decode()
    except UnicodeDecodeError:
        pass
    return f"({len(data)} bytes, in base64) {base64.b64encode(data).decode()}"
