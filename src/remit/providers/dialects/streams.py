"""Reading a streamed reply while it passes through."""

import contextlib
import re
from abc import ABC, abstractmethod
from typing import Any

import orjson

_EVENT_END = re.compile(rb"\r?\n\r?\n")
_LONGEST_END = 3  # bytes of an event's end that may lie in the chunk before


class Stream(ABC):
    """Gathers server-sent events into the body that the same reply would have had unstreamed."""

    def __init__(self) -> None:
        self.started = False  # the model has begun, so the call costs something
        self.complete = False  # the reply is whole
        self.ended = False  # nothing more will come
        self.error: str | None = None  # what the provider said, if it gave up
        self.error_code = ""
        self.garbled = False  # an event was not valid JSON, so part of the reply is missing
        self._said: list[str] = []
        self._unfinished = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Take in bytes, cut anywhere, and return the whole events that the client should get."""
        buffer, start, passed = self._unfinished, 0, []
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
        said, self._said = self._said, []
        return "".join(said)

    def say(self, text: object) -> None:
        if isinstance(text, str):
            self._said.append(text)

    def _read(self, event: bytes) -> bool:
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
        if data == b"[DONE]":
            self.complete |= self.started and self.error is None  # some servers give no finish reason
            self.ended = True
            return True
        # An event that can't be read is the client's to judge. At worst the call ends up without usage.
        try:
            value = orjson.loads(data)
        except orjson.JSONDecodeError:
            self.garbled |= data.startswith(b"{")
            return True
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            if value.get("error") or value.get("type") == "error":
                self.fail(value.get("error") or value)
            return self.take(value) is not False
        return True

    def fail(self, error: Any) -> None:
        self.error, self.ended = str(error.get("message") if isinstance(error, dict) else error), True
        self.error_code = f"{error.get('type')} {error.get('code')}" if isinstance(error, dict) else ""

    @abstractmethod
    def take(self, event: dict[str, Any]) -> bool | None:
        """False keeps the event from the client."""

    @abstractmethod
    def body(self) -> dict[str, Any]:
        """The reply so far."""


def append(target: dict[str, Any], key: str, more: object) -> None:
    if isinstance(more, str):
        target[key] = (target.pop(key, None) or "") + more  # popped, so that the text can grow in place
