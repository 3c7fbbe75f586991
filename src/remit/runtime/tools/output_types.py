"""The Python types that an agent's output may have. A run keeps its type as it keeps its Python tools."""

import json
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import pydantic

from remit.domain import output_schemas
from remit.domain.errors import Invalid
from remit.domain.python_tools import Need
from remit.domain.states import StepType
from remit.domain.text import clip
from remit.runtime.core import functions
from remit.runtime.core.tool import Tool
from remit.runtime.tools import captured, final_output
from remit.services.core import views

_REMEDY = "Give a pydantic model, a dataclass, a TypedDict, a type such as list[Ticket], or a JSON Schema."
# The kinds of pydantic's own schemas that a JSON Schema checks just as well.
_PLAIN = {
    *("model", "model-fields", "model-field", "dataclass", "dataclass-args", "dataclass-field", "typed-dict"),
    *("typed-dict-field", "definitions", "definition-ref", "default", "nullable", "union", "literal", "enum"),
    *("list", "dict", "str", "int", "float", "bool", "none", "any"),
}


@dataclass(frozen=True, kw_only=True)
class TypedTool(Tool):
    """`final_output`, checked by a Python type."""

    adapter: pydantic.TypeAdapter[Any]

    def typed(self, run: views.Run) -> views.Run:
        """The run, with an instance as its output.

        Validators have changed what is stored, and must not do so twice, so what the model gave is tried first.
        But only what is stored has the defaults that were drawn, such as an id or the time.
        """
        calls = (step for step in run.steps if step.step_type == StepType.TOOL_CALL and step.tool_name == self.name)
        given = [step.tool_input for step in calls if step.tool_input is not None][-1:]
        if output_schemas.is_wrapped(self.adapter.json_schema()):
            given = [each.get(output_schemas.WRAPPER) for each in given]  # type: ignore[misc]
        loaded, problems = [], []
        for value in (*given, run.output):
            try:
                loaded.append(self.adapter.validate_json(json.dumps(value)))
            except pydantic.ValidationError as error:
                problems = final_output.problems_in(error)
                continue
            if final_output.dumped(self.adapter, loaded[-1]) == run.output:
                return run.model_copy(update={"output": loaded[-1]})
        if not loaded:
            raise Invalid(
                f"Run {run.id} succeeded, but its output doesn't fit the agent's type as that is now "
                f"({clip('; '.join(problems), 1000)}). get_run gives it as JSON.",
                code="invalid_output",
            )
        return run.model_copy(update={"output": loaded[0]})


class OutputType:
    """What `Agent(output=...)` was given: a JSON Schema, or any type that pydantic can read from JSON."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self._tool: TypedTool | None = None
        if isinstance(given, Mapping):
            self.schema = output_schemas.checked(dict(given))
            return
        self._name = clip(getattr(given, "__qualname__", None) or repr(given), 100)
        if not (isinstance(given, type) or type(given).__module__ in ("types", "typing", "typing_extensions")):
            raise Invalid(f"output={self._name} is not a type. {_REMEDY}")
        try:
            adapter = pydantic.TypeAdapter(given)
            self.schema = output_schemas.checked(adapter.json_schema())
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation, Invalid) as error:
            cause = error.message.partition("\n")[0]
            raise Invalid(f"output={self._name} can't be described to a model: {cause} {_REMEDY}") from None
        tool = final_output.tool_for(self.schema, adapter)
        self._tool = TypedTool(**{each.name: getattr(tool, each.name) for each in fields(tool)}, adapter=adapter)
        self._instance, self._nodes = secrets.token_hex(8), list(_nodes(adapter.core_schema))
        functions.register(self._instance, self._tool)

    def needs(self, agent: str) -> dict[str, Need]:
        if self._tool is None:
            return {}
        validators = (node["function"] for node in self._nodes if callable(node.get("function")))
        own = (each for each in validators if not (getattr(each, "__module__", None) or "").startswith("pydantic"))
        need = Need(agent=agent, origin=self._name, instance=self._instance, read_only=True, requires_approval=False)
        need["captured"] = {name: digest for each in own for name, digest in captured.digests(each).items()}
        need["optional"] = all(map(_is_plain, self._nodes))
        return {output_schemas.TOOL: need}


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    for each in schema if isinstance(schema, list | tuple) else ():
        yield from _nodes(each)


def _is_plain(node: dict[str, Any]) -> bool:
    """Whether a worker that has only the schema would skip no check and no code of the type's author."""
    runs_code = (
        node.get("post_init") or node.get("custom_init") or node.get("default_factory") not in (None, list, dict)
    )
    return not isinstance(node.get("type"), str) or (node["type"] in _PLAIN and not runs_code)
