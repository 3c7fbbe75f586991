"""Reading a streamed reply while it passes through."""

import re
from abc import ABC, abstractmethod
from typing import Any

import orjson

from remit.providers import lenient_json

BOM = b"\xef\xbb\xbf"
_EVENT_END = re.compile(rb"\r?\n\r?\n|\r\r")
_LONGEST_END = 3  # bytes of an event's end that may lie in the chunk before
_EVENT_NAME = re.compile(rb"(?:^|[\r\n])event: ?([^\r\n]*)")


class Stream(ABC):
    """Gathers server-sent events into the body that the same reply would have had unstreamed."""

    def __init__(self) -> None:
        self.opened = False  # an event with data has come
        self.started = False  # the model has given output, so the call can have cost its whole hold
        self.complete = False  # the reply is whole
        self.ended = False  # nothing more will come
        self.error: Any = None  # what the provider sent, if it gave up
        self.garbled = False  # an event was not valid JSON, so part of the reply is missing
        self._said: list[str] = []
        self._unfinished = bytearray()
        self._has_surrogates = False

    def feed(self, chunk: bytes) -> bytes:
        """Take in bytes, cut anywhere, and return the whole events that the client should get."""
        buffer = self._unfinished
        if not buffer and chunk.endswith(b"\n\n") and b"\r" not in chunk:  # the usual case, and a quicker way
            passed = [event for event in chunk[:-2].split(b"\n\n") if self._read(event)]
            return b"\n\n".join([*passed, b""])
        start, passed = 0, []
        searched = max(0, len(buffer) - _LONGEST_END)
        buffer += chunk
        for end in [found.end() for found in _EVENT_END.finditer(buffer, searched)]:
            event, start = bytes(buffer[start:end]), end
            if self._read(event):
                passed.append(event)
        del buffer[:start]
        return b"".join(passed)

    def flush(self) -> bytes:
        """A last event that lacks its blank line."""
        return self.feed(b"\n\n") if self._unfinished.rstrip().endswith((b"}", b"[DONE]")) else b""

    @property
    def has_final_usage(self) -> bool:
        """Whether the usage in `body`, if there is any, covers the whole call."""
        return self.complete or self.body().get("status") == "failed"

    def new_text(self) -> str:
        """What the model has said since this was last asked."""
        text, self._said = "".join(self._said), []
        if not self._has_surrogates:
            return text
        if "\ud800" <= text[-1:] <= "\udbff":  # the next event may hold the other half
            text, self._said = text[:-1], [text[-1]]
        return str(lenient_json.mended(text))

    def say(self, text: object) -> None:
        if isinstance(text, str):
            self._said.append(text)

    def _read(self, event: bytes) -> bool:
        if event.startswith(b"data: ") and b"\n" not in event and b"\r" not in event:
            data = event[6:].strip()
        else:
            lines = event.removeprefix(BOM).splitlines()
            data = b"\n".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()
        if not data:
            return True
        self.opened = True
        if data == b"[DONE]":
            self.complete |= self.started and self.error is None  # some servers give no finish reason
            self.ended = True
            return True
        try:
            value = orjson.loads(data)
        except orjson.JSONDecodeError:
            value = self._leniently(data)
        # An event that can't be read is the client's to judge. At worst the call ends up without usage.
        if not isinstance(value, dict):
            if _name(event) == "error":
                self.fail(data.decode(errors="replace"))
            return True
        if "type" not in value and not event.startswith(b"data:"):
            value["type"] = _name(event)
        if value.get("error") or value.get("type") == "error" or value.get("object") == "error":
            self.fail(value.get("error") or value)
        try:
            return self.take(value) is not False
        except (ValueError, LookupError, TypeError, AttributeError):
            return True

    def _leniently(self, data: bytes) -> Any:
        try:
            value = lenient_json.with_surrogates(data)
            lenient_json.mended(value)  # so that `body` can't fail on it later
        except ValueError:
            self.garbled |= data.startswith(b"{")
            return None
        self._has_surrogates = True
        return value

    def fail(self, error: Any) -> None:
        self.error, self.ended = self.error or lenient_json.mended(error) or "It gave no reason.", True

    def body(self) -> dict[str, Any]:
        """The reply so far."""
        return dict(lenient_json.mended(self.gathered())) if self._has_surrogates else self.gathered()

    @abstractmethod
    def take(self, event: dict[str, Any]) -> bool | None:
        """False keeps the event from the client."""

    @abstractmethod
    def gathered(self) -> dict[str, Any]:
        """The events so far, in the form of a plain reply."""


def _name(event: bytes) -> str:
    found = _EVENT_NAME.search(event.removeprefix(BOM))
    return found[1].decode(errors="replace") if found else ""


def append(target: dict[str, Any], key: str, more: object) -> None:
    if isinstance(more, str):
        target[key] = (target.pop(key, None) or "") + more  # popped, so that the text can grow in place
