"""Testing agents with no network, server or key. Only the model is replaced: the loop and the database are real."""

import contextlib
import inspect
import itertools
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import orjson
import pydantic_core

from remit.domain import output_schemas
from remit.domain.attachments import File
from remit.domain.errors import Invalid
from remit.domain.ids import new_id
from remit.domain.money import Amount
from remit.domain.parsing import parse
from remit.domain.text import one_line
from remit.interfaces.sdk import Remit
from remit.providers import prices, scripted
from remit.providers.dialects.base import parts, text_of
from remit.providers.dialects.chat import FROM_TOOLS
from remit.providers.types import ProviderError
from remit.runtime.tools.python import name_of
from remit.settings import PriceConfig, Settings

__all__ = ["Call", "Message", "Request", "ScriptedModel", "call", "output", "temporary_remit"]


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict[str, Any] = field(default_factory=dict)


def call(tool: str | Callable[..., Any], /, **arguments: Any) -> Call:
    """A reply that calls a tool, which is given as its name or its function."""
    return Call(tool if isinstance(tool, str) else name_of(tool), arguments)


@dataclass(frozen=True)
class _Output:
    value: Any


def output(value: Any) -> _Output:
    """A reply that gives an agent's typed output, as an instance of its type or as plain data."""
    return _Output(pydantic_core.to_jsonable_python(value, by_alias=True, round_trip=True))


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str
    calls: tuple[Call, ...] = ()
    files: tuple[File, ...] = ()  # images and PDFs


@dataclass(frozen=True)
class Request:
    """What the model was sent."""

    system: str
    messages: list[Message]
    tools: dict[str, dict[str, Any]]  # the JSON Schema of each tool's parameters, by its name

    @property
    def prompt(self) -> str:
        """The latest message from the user, or from Remit."""
        return next(each.text for each in reversed(self.messages) if each.role == "user")

    @property
    def results(self) -> list[str]:
        """What tools have returned since then."""
        since = itertools.takewhile(lambda each: each.role != "user", reversed(self.messages))
        return [each.text for each in since if each.role == "tool"][::-1]


_Part: TypeAlias = str | Call | _Output | Mapping[str, Any]
Reply: TypeAlias = _Part | Sequence[_Part]
Responder: TypeAlias = Callable[[Request], Reply | Awaitable[Reply]]
_numbers = itertools.count(1)


class ScriptedModel(str):
    """A model that gives the replies that you wrote. It is its own name, so it goes wherever a model's name does.

    Give it replies, which it uses once each and in order, or one function that answers every `Request`.
    A reply is text, `call(...)`, `output(...)`, or a list of these for one turn.
    Prices are dollars per million tokens, and a token is four bytes.
    """

    requests: list[Request]

    def __new__(cls, *_: Any, name: str | None = None, **__: Any) -> Self:
        return super().__new__(cls, f"{scripted.PROVIDER}:{name or next(_numbers)}")

    def __init__(
        self,
        *replies: Reply | Responder | Sequence[Reply | Responder],
        name: str | None = None,
        input_price: Amount = 1,
        output_price: Amount = 5,
        context_window: int = 128_000,
    ) -> None:
        only = replies[0] if len(replies) == 1 else None
        listed: Sequence[Any] = only if isinstance(only, list | tuple) else replies
        self._replies = [each if callable(each) else _parts(each) for each in listed]
        self._repeats = callable(only)
        self._lock = threading.Lock()
        self.requests = []
        price = prices.configured(parse(PriceConfig, {"input": input_price, "output": output_price}, "ScriptedModel"))
        scripted.scripts[self.partition(":")[2]] = scripted.Script(self._answer, price, context_window)

    @property
    def remaining(self) -> int:
        """How many replies it has not given yet."""
        return 0 if self._repeats else max(len(self._replies) - len(self.requests), 0)

    def __deepcopy__(self, _: object = None) -> Self:
        return self

    __copy__ = __deepcopy__

    async def _answer(self, body: dict[str, Any]) -> dict[str, Any]:
        request = _request(body)
        with self._lock:  # blocking calls on several threads may share it
            number = 0 if self._repeats else len(self.requests)
            self.requests.append(request)
        if number >= len(self._replies):
            last = request.messages[-1]
            raise ProviderError(
                "refused",
                f"The ScriptedModel ran out of replies: it has {len(self._replies)}, and this is request {number + 1}. "
                f"Add one that answers the {last.role}'s message: {one_line(last.text, 500)}",
            )
        try:
            reply: Any = self._replies[number]
            if callable(reply):
                reply = reply(request)
                reply = _parts(await reply if inspect.isawaitable(reply) else reply)
            return _message(reply, request)
        except Exception as error:
            problem = f"The ScriptedModel's script failed ({type(error).__name__}: {error})."
            raise ProviderError("refused", problem) from error


def _parts(reply: Any) -> list[str | Call | _Output]:
    return [_part(each) for each in (reply if isinstance(reply, list | tuple) else [reply])]


def _part(given: Any) -> str | Call | _Output:
    if isinstance(given, str | Call | _Output):
        return given
    if isinstance(given, Mapping) and (keys := given.keys() - {"arguments"}) in ({"tool"}, {"name"}):
        return call(given[keys.pop()], **given.get("arguments", {}))
    raise Invalid(
        f"{one_line(repr(given), 200)} is not a reply. Give text, call(tool, **arguments), output(value), "
        'or {"tool": name, "arguments": {...}}.'
    )


def _message(parts: list[str | Call | _Output], request: Request) -> dict[str, Any]:
    calls = [_as_call(each, request) for each in parts if not isinstance(each, str)]
    functions = [{"name": each.tool, "arguments": pydantic_core.to_json(each.arguments).decode()} for each in calls]
    return {
        "content": "".join(each for each in parts if isinstance(each, str)),
        "tool_calls": [{"id": f"call_{new_id()}", "type": "function", "function": each} for each in functions],
    }


def _as_call(part: Call | _Output, request: Request) -> Call:
    if isinstance(part, Call):
        return part
    if output_schemas.TOOL not in request.tools:
        raise Invalid("output(...) answers an agent that has typed output, and this one has none")
    wanted = request.tools[output_schemas.TOOL].get("properties", {}).keys()
    is_whole = isinstance(part.value, dict) and (wanted != {output_schemas.WRAPPER} or part.value.keys() == wanted)
    return Call(output_schemas.TOOL, part.value if is_whole else {output_schemas.WRAPPER: part.value})


def _request(body: dict[str, Any]) -> Request:
    system, messages = "", list[Message]()
    for each in body["messages"]:
        functions = (made["function"] for made in each.get("tool_calls", ()))
        calls = tuple(Call(function["name"], orjson.loads(function["arguments"])) for function in functions)
        if each["role"] == "system":
            system = each["content"]
            continue
        content = parts(each["content"])
        text, files = text_of([part for part in content if "text" in part]), tuple(filter(None, map(_file, content)))
        if text.endswith(FROM_TOOLS):  # the wire has no room for them in a result
            messages[-1] = replace(messages[-1], files=files)
        else:
            messages.append(Message(each["role"], text, calls, files))
    tools = {each["function"]["name"]: each["function"]["parameters"] for each in body.get("tools", ())}
    return Request(system, messages, tools)


def _file(part: dict[str, Any]) -> File | None:
    url = part.get("image_url", {}).get("url") or part.get("file", {}).get("file_data")
    return File(url, url[len("data:") : url.index(";")]) if url else None


@contextlib.contextmanager
def temporary_remit(model: str | None = None) -> Iterator[Remit]:
    """A `Remit` on an empty database that is deleted afterwards. It reads no config file and no REMIT_ variable.

    `model` is for agents and goals that name none.
    """

    def unnamed(_: Request) -> Reply:
        raise Invalid("no model was named. Pass one to the agent, the call or temporary_remit()")

    with tempfile.TemporaryDirectory(prefix="remit-test-") as folder:
        default = model or ScriptedModel(unnamed, name="unnamed")  # or the embedded one would be downloaded
        yield Remit(settings=Settings.model_construct(home=Path(folder).resolve() / "home", model=str(default)))
