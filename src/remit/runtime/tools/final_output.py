"""The tool by which an agent gives typed output."""

import json
import re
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

_ERROR_CHARS = 4000
_CONTROL = re.compile("[\x7f-\x9f]")  # JSON allows these as they are, but a terminal would be shown them spelt out


def dumped(adapter: pydantic.TypeAdapter[Any], instance: Any) -> Any:
    return json.loads(adapter.dump_json(instance, by_alias=True))


def problems_in(error: pydantic.ValidationError) -> list[str]:
    found = ((".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")) for each in error.errors())
    return [f"{place}: {message}" if place else message for place, message in found]


def _validated(schema: Schema, adapter: pydantic.TypeAdapter[Any] | None, arguments: dict[str, Any]) -> Any:
    value = output_schemas.value_of(schema, arguments)
    if adapter is None:
        if problems := output_schemas.problems(schema, value):
            raise refuse(problems, "The output")
        return value
    try:
        return dumped(adapter, adapter.validate_json(json.dumps(value)))
    except pydantic.ValidationError as error:
        raise refuse(problems_in(error), "The output") from None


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
        escaped = _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        return Output("The output is valid.", extra={"output": escaped})

    async def run(context: RunContext, arguments: dict[str, Any]) -> Output:
        return await on_thread(context, partial(accept, context, arguments))

    parameters = partial(output_schemas.parameters, schema)
    return Tool(
        TOOL, output_schemas.DESCRIPTION, parameters, dict, run, read_only=True, idempotent=True, granted=always
    )
