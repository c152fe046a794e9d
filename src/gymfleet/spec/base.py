"""What every part of the model shares: strict camelCase fields, and rules that hold in both places."""

import ast
import inspect
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel, to_snake

from gymfleet.spec import patterns

MAX_INT32 = 2**31 - 1

FreeForm = Annotated[
    dict[str, Any], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
]
ObjectName = Annotated[str, Field(pattern=patterns.OBJECT_NAME, max_length=253)]
RelativePath = Annotated[str, Field(pattern=patterns.RELATIVE_PATH, max_length=253)]


@dataclass(frozen=True)
class Rule:
    """A constraint across fields: `cel` for the API server, `holds` for Python.

    A rule about changes has no `holds`, since a local run has no earlier version. Nor has one that a
    command's options can satisfy.
    """

    message: str
    cel: str
    holds: Callable[[Any], bool] | None = None


def _given(model: Any, *fields: str) -> int:
    return sum(getattr(model, to_snake(field)) is not None for field in fields)


def needs(field: str, *others: str, more: str = "") -> Rule:
    """The rule that a field is given only with one of the others. `more` ends the message."""
    listed = " or ".join(", ".join(others).rsplit(", ", 1))
    cel = " || ".join([f"!has(self.{field})", *(f"has(self.{other})" for other in others)])
    return Rule(f"{field} needs {listed}{more}", cel, lambda it: _given(it, field) <= _given(it, *others))


def exactly_one(a: str, b: str) -> Rule:
    """The rule that one of two fields is given, and not both."""
    cel = f"has(self.{a}) != has(self.{b})"
    return Rule(f"set exactly one of {a} and {b}", cel, lambda it: _given(it, a, b) == 1)


def at_most_one(a: str, b: str) -> Rule:
    """The rule that two fields are not both given."""
    cel = f"!(has(self.{a}) && has(self.{b}))"
    return Rule(f"set at most one of {a} and {b}", cel, lambda it: _given(it, a, b) <= 1)


def require_small(subject: str, value: Any, limit: int) -> Any:
    """Returns the value, or raises ValueError if its JSON has more than `limit` bytes."""
    if (size := len(json.dumps(value))) > limit:
        fix = "put large values in a file that your code reads"
        raise ValueError(f"{subject} is {size:,} bytes as JSON, and the limit is {limit:,}; {fix}")
    return value


def at_most_bytes(limit: int) -> AfterValidator:
    """The annotation that limits the size of a field's JSON."""
    return AfterValidator(lambda value: require_small("the value", value, limit))


def _docstrings(model: type) -> dict[str, str]:
    """The docstrings of the fields that the class itself declares."""
    [definition] = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[to_camel(name)] = inspect.cleandoc(text)
    return found


def _add_rules(schema: dict[str, Any], model: type["Model"]) -> None:
    if model.rules:
        schema["x-kubernetes-validations"] = [{"rule": r.cel, "message": r.message} for r in model.rules]


class Model(BaseModel):
    """The base of every part of a RolloutJob."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        strict=True,
        frozen=True,
        json_schema_extra=_add_rules,
    )
    rules: ClassVar[tuple[Rule, ...]] = ()

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        for rule in self.rules:
            if rule.holds and not rule.holds(self):
                raise ValueError(rule.message)
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Describes fields by their docstrings. pydantic would read them on import, in every process."""
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema)["properties"]
        for base in reversed(cls.__mro__[: cls.__mro__.index(Model)]):
            for name, text in _docstrings(base).items():
                properties[name]["description"] = text
        return schema

    def plain(self) -> dict[str, Any]:
        """The fields as a manifest has them. Defaults are left out, so a new field changes no hash."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
