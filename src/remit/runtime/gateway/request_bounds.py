"""A request before it leaves: secrets taken out, and the earlier request that bounds its input."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from remit.domain.masking import Masker
from remit.providers.dialects.base import Json
from remit.runtime.core.input_bound import Measured

# The protocol's own words, and signed or binary data, where a short secret could only match by chance.
_NOT_PROSE = frozenset(("type", "role", "model", "id", "call_id", "tool_call_id", "tool_use_id"))
_SEALED = frozenset(("signature", "thought_signature", "encrypted_content", "file_data"))
# They add nothing to the input, and the gateway may set them itself.
_FREE = frozenset(
    ("max_tokens", "max_completion_tokens", "max_output_tokens", "stream", "stream_options", "service_tier")
)


def mask(body: Json, masker: Masker) -> None:
    """A program can read its secrets, and its model must not."""
    places: list[tuple[Any, Any]] = []
    todo: list[Any] = [body]
    while todo:
        holder = todo.pop()
        for key, value in holder.items() if type(holder) is dict else enumerate(holder):
            if type(value) is str:
                if not (key in _NOT_PROSE or key in _SEALED or _is_binary(holder, key, value)):
                    places.append((holder, key))
            elif type(value) is dict or type(value) is list:
                todo.append(value)
    prose = "\t".join([holder[key] for holder, key in places])
    if masker.text(prose) != prose:  # one look at all of it, since there is rarely anything to find
        for holder, key in places:
            holder[key] = masker.text(holder[key])


def _is_binary(holder: Any, key: object, value: str) -> bool:
    if key == "data":
        return holder.get("type") in ("base64", "redacted_thinking", "reasoning.encrypted")
    return key in ("url", "image_url") and value.startswith("data:")


@dataclass(frozen=True, slots=True, eq=False)
class Answered:
    body: Json
    measured: Measured


def extended(body: Json, history: str, answered: deque[Answered]) -> Measured | None:
    """The answered request that this one only adds messages to, if there is one."""
    now = body.get(history)
    for earlier in reversed(answered):
        before = earlier.body.get(history)
        extends = type(now) is list and type(before) is list and now[: len(before)] == before
        if extends and all(body.get(k) == earlier.body.get(k) for k in {*body, *earlier.body} - _FREE - {history}):
            if len(now) > len(before):  # type: ignore[arg-type]
                answered.remove(earlier)  # this one will stand for its conversation
            return earlier.measured
    return None
