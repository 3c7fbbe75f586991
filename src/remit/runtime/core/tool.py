"""What a tool is."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

from pydantic import BaseModel

from remit.domain import tool_schemas
from remit.domain.attachments import File
from remit.domain.errors import Invalid
from remit.domain.grants import Grant
from remit.domain.parsing import parse
from remit.domain.person_only import SchemaForModels
from remit.providers.types import ToolSchema
from remit.services.execution.leased_runs import Operation

if TYPE_CHECKING:
    from remit.runtime.core.context import RunContext

R = TypeVar("R")
current_call: contextvars.ContextVar[str] = contextvars.ContextVar("current_call")


def idempotency_key() -> str:
    """Inside a tool: a key for this one call, which is the same if the call runs again after a crash."""
    try:
        return current_call.get()
    except LookupError:
        raise Invalid("idempotency_key() only works inside a tool that Remit is running.") from None


@dataclass(frozen=True, slots=True)
class Output:
    text: str
    is_error: bool = False
    extra: dict[str, Any] | None = None  # kept on the result's step, and not shown to the model
    files: Sequence[File] = ()  # images and PDFs


@dataclass(frozen=True)
class Tool:
    """It has `run`, or else an `operation`, whose effect and result commit together."""

    name: str
    description: str
    parameters: Callable[[], dict[str, Any]]  # the JSON Schema, made on first use
    parse: Callable[[dict[str, Any]], Any]  # raises `Invalid`
    run: "Callable[[RunContext, Any], Awaitable[str | Output]] | None" = None
    operation: Operation | None = None
    read_only: bool = False  # runs without asking, even when supervised
    idempotent: bool = False  # runs again after a crash
    requires_approval: bool = False  # asks, unless the agent is autonomous
    incidental: bool = False
    runs_check: bool = False  # which needs a person's consent where there is no sandbox
    granted: Callable[[Grant], bool] | None = None  # by default, its name must be in the grant
    warning: "Callable[[RunContext], str | None] | None" = None  # a reason why only a person may approve a call

    @cached_property
    def schema(self) -> ToolSchema:
        return ToolSchema(self.name, self.description, tool_schemas.portable(self.parameters()), self.incidental)

    @cached_property
    def _own_names(self) -> dict[str, str]:
        return tool_schemas.own_names(self.parameters())

    def read(self, arguments: dict[str, Any]) -> Any:
        """Parse what a model wrote for `schema`, in which a parameter may have had to take another name."""
        return self.parse({self._own_names.get(name, name): value for name, value in arguments.items()})

    def is_granted(self, grant: Grant) -> bool:
        return self.granted(grant) if self.granted else self.name in grant.tools

    def as_incidental(self) -> "Tool":
        return replace(self, incidental=True)


def always(_: Grant) -> bool:
    return True


def described(function: Callable[..., Any], model: type[BaseModel] | None = None, **parts: Any) -> Tool:
    """A tool named and described by a function, whose last parameter is the model of its arguments."""
    arguments = model or get_type_hints(function)[list(inspect.signature(function).parameters)[-1]]
    about: dict[str, Any] = {"name": function.__name__, "description": inspect.getdoc(function) or ""}
    return Tool(parameters=partial(_own_schema, arguments), parse=partial(parse, arguments), **about | parts)


def _own_schema(model: type[BaseModel]) -> dict[str, Any]:
    return tool_schemas.common_subset(schema_of(model))


def builtin(**flags: Any) -> Callable[[Callable[["RunContext", Any], Any]], Tool]:
    """Decorates `function(context, arguments)`. A plain function runs on a thread."""

    def decorate(function: Callable[["RunContext", Any], Any]) -> Tool:
        async def threaded(context: "RunContext", arguments: Any) -> Any:
            wait = on_thread if flags.get("read_only") else unbroken
            return await wait(context, partial(function, context, arguments))

        return described(function, run=function if inspect.iscoroutinefunction(function) else threaded, **flags)

    return decorate


async def on_thread(context: "RunContext", work: Callable[[], R]) -> R:
    return await asyncio.get_running_loop().run_in_executor(
        context.runtime.tool_threads, contextvars.copy_context().run, work
    )


async def unbroken(context: "RunContext", work: Callable[[], R]) -> R:
    """On a thread. A run that is stopped meanwhile waits for it, since it would otherwise go on beside the clean-up."""
    future = asyncio.ensure_future(on_thread(context, work))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """Without what only costs tokens: titles, empty defaults and nullable wrappers."""
    schema: dict[str, Any] = _trim(model.model_json_schema(schema_generator=SchemaForModels))
    schema.pop("description", None)
    return schema


def _trim(node: Any) -> Any:
    if isinstance(node, list):
        return [_trim(item) for item in node]
    if not isinstance(node, dict):
        return node
    trimmed: dict[str, Any] = {}
    for key, value in node.items():
        if key in ("properties", "$defs"):
            trimmed[key] = {name: _trim(each) for name, each in value.items()}
        elif key not in ("title", "maxLength") and not (key == "default" and value in (None, "", [])):
            trimmed[key] = _trim(value)
    options = trimmed.get("anyOf", [])
    if len(options) == 2 and {"type": "null"} in options:
        trimmed |= next(option for option in trimmed.pop("anyOf") if option != {"type": "null"})
    return trimmed
