"""The tool by which an agent gives typed output, and the Python types that such output may have."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pydantic

from remit.domain import output_schemas
from remit.domain.errors import Invalid
from remit.domain.output_schemas import TOOL, Schema
from remit.domain.parsing import refuse
from remit.domain.text import clip
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, Tool, always, on_thread

_DESCRIPTION = "Give your final answer, which ends the run. Answer in no other way: plain text is not accepted."
_ERROR_CHARS = 4000


class OutputType:
    """What `Agent(output=...)` was given: a JSON Schema, or any type that pydantic can read from JSON."""

    def __init__(self, given: Any) -> None:
        self.adapter: pydantic.TypeAdapter[Any] | None = None
        if isinstance(given, Mapping):
            self.schema = output_schemas.checked(dict(given))
            return
        name = clip(getattr(given, "__name__", None) or repr(given), 100)
        remedy = "Give a pydantic model, a dataclass, a TypedDict, a type such as list[Ticket], or a JSON Schema."
        if not (isinstance(given, type) or type(given).__module__ in ("types", "typing", "typing_extensions")):
            raise Invalid(f"output={name} is not a type. {remedy}")
        try:
            self.adapter = pydantic.TypeAdapter(given)
            self.schema = output_schemas.checked(self.adapter.json_schema())
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation, Invalid) as error:
            cause = error.message.partition("\n")[0]
            raise Invalid(f"output={name} can't be described to a model: {cause} {remedy}") from None

    @property
    def has_validators(self) -> bool:
        """Whether it runs code of its author's, which a worker that has only the schema would skip."""
        return self.adapter is not None and any(_own_checks(self.adapter.core_schema))

    def load(self, stored: Any, given: Any) -> Any:
        """An instance, from a run's stored output and from what its model gave.

        Validators have already changed what is stored, and must not do so twice. But only that has the defaults that
        were drawn, such as an id or the time.
        """
        if self.adapter is None:
            return stored
        loaded = []
        for value in (given, stored):
            try:
                loaded.append(self.adapter.validate_json(json.dumps(value)))
            except pydantic.ValidationError as error:
                problem = "; ".join(_problems(error))
                continue
            if _dumped(self.adapter, loaded[-1]) == stored:
                return loaded[-1]
        if not loaded:
            raise Invalid(f"its output is not valid for this agent's type ({problem})", code="invalid_output")
        return loaded[0]


def _own_checks(node: Any) -> Iterator[bool]:
    if isinstance(node, dict):
        function = node.get("function")
        module = getattr(function, "__module__", None) or ""
        yield node.get("post_init") in (True, "model_post_init") or node.get("custom_init") is True
        yield callable(function) and not module.startswith("pydantic")
        node = list(node.values())
    for each in node if isinstance(node, list | tuple) else ():
        yield from _own_checks(each)


def _dumped(adapter: pydantic.TypeAdapter[Any], instance: Any) -> Any:
    return json.loads(adapter.dump_json(instance, by_alias=True))


def _problems(error: pydantic.ValidationError) -> list[str]:
    found = ((".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")) for each in error.errors())
    return [f"{place}: {message}" if place else message for place, message in found]


def _validated(schema: Schema, adapter: pydantic.TypeAdapter[Any] | None, arguments: dict[str, Any]) -> Any:
    value = output_schemas.value_of(schema, arguments)
    if adapter is None:
        if problems := output_schemas.problems(schema, value):
            raise refuse(problems, "The output")
        return value
    try:
        return _dumped(adapter, adapter.validate_json(json.dumps(value)))
    except pydantic.ValidationError as error:
        raise refuse(_problems(error), "The output") from None


def tool_for(schema: Schema, adapter: pydantic.TypeAdapter[Any] | None = None) -> Tool:
    """A call that it accepts leaves the output on its result, as JSON text."""

    def accept(context: RunContext, arguments: dict[str, Any]) -> Output:
        try:
            text = json.dumps(context.masker.value(_validated(schema, adapter, arguments)), ensure_ascii=False)
            if context.masker.text(text) != text:  # a number can't be masked, and stay one
                raise Invalid("The output holds a secret.")
        except Invalid as error:
            told = f"{clip(error.message, _ERROR_CHARS)}\nCorrect it, and call {TOOL} again."
            return Output(told, is_error=True)
        return Output("The output is valid.", extra={"output": text})

    async def run(context: RunContext, arguments: dict[str, Any]) -> Output:
        return await on_thread(context, partial(accept, context, arguments))

    parameters = partial(output_schemas.parameters, schema)
    return Tool(TOOL, _DESCRIPTION, parameters, dict, run, read_only=True, idempotent=True, granted=always)
