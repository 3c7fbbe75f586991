"""The keys that loosen a check, decide what reaches the folder or tell tools whom they serve. No model sets them."""

from collections.abc import Iterator

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from remit.domain.errors import Invalid
from remit.domain.parsing import parse
from remit.domain.specs import GoalSpec, PlanSpec, Spec, VerifierSpec

_KEYS = {VerifierSpec: ("editable", "recheck"), GoalSpec: ("keep", "apply", "workspace", "context")}


def _keys_of(model: type) -> list[str]:
    return [key for kind, keys in _KEYS.items() if issubclass(model, kind) for key in keys]


class SchemaForModels(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        generated = super().model_schema(schema)
        for key in _keys_of(schema["cls"]):
            del generated["properties"][key]
        return generated


def problems(plan: PlanSpec) -> Iterator[str]:
    """For a plan or a goal that a model wrote."""
    parts: list[tuple[str, Spec | None]] = [(f"Task {task.key}", task.verifier) for task, _, _ in plan.walk()]
    if isinstance(plan, GoalSpec):
        parts += [("The goal", plan), ("The goal", plan.verifier)]
    for place, part in parts:
        for key in _keys_of(type(part)):
            if part and getattr(part, key) != type(part).model_fields[key].default:
                yield f"{place}: only a person sets `{key}`. Leave it out."


def with_paths(goal: GoalSpec, protect: object, editable: object) -> GoalSpec:
    """The goal with these paths added to each verifier that can use them. What a goal protects, no task can write."""
    if not (protect or editable):
        return goal
    added = parse(VerifierSpec, {"cmd": "true", "protect": protect, "editable": editable})
    goal = goal.model_copy(deep=True)
    if goal.verifier is None or goal.verifier.kind == "auto":
        whole = goal.verifier or VerifierSpec()
        goal.verifier = whole.model_copy(update={"kind": "peer" if goal.acceptance_criteria else "auto"})
    own = (task.verifier for task, _, _ in goal.walk())
    verifiers = [goal.verifier, *(verifier for verifier in own if verifier and verifier.kind != "auto")]
    if added.editable and not any(verifier.cmd for verifier in verifiers):
        raise Invalid(
            "editable names files of a command's check that agents may change, and this goal has no such check. "
            "Add --verify CMD, or leave it out."
        )
    for verifier in verifiers:
        verifier.protect = list(dict.fromkeys([*verifier.protect, *added.protect]))
        if verifier.cmd:
            verifier.editable = list(dict.fromkeys([*verifier.editable, *added.editable]))
    return goal
