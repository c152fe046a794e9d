"""Turns validation errors into short messages that name the field and the nearest valid word."""

import difflib
import json
import re
import textwrap
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gymfleet.spec import patterns

FieldPath = tuple[str | int, ...]

MAX_EXPLAINED = 100
_EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "a map of keys to values",
    "model_type": "a map of keys to values",
}


class ManifestError(ValueError):
    """A manifest cannot be used. The message names the file, and the line or field."""


@dataclass
class Problem(ValueError):
    """What is wrong with one field."""

    path: FieldPath
    message: str

    def __str__(self) -> str:
        return f"{dotted(self.path)}: {self.message}" if self.path else self.message


def dotted(path: FieldPath) -> str:
    """A field's path as users write it, such as `spec.env.imports[0]`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part:.80}" for part in path)
    return "".join(parts).removeprefix(".")


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of, if any."""
    by_folded = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:80].lower(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def did_you_mean(word: str, choices: Collection[str]) -> str:
    """The end of an error's message: the nearest choice, or else the choices."""
    guess = nearest(word, choices)
    return f"did you mean {guess}?" if guess else f"there are {textwrap.shorten(', '.join(choices), 200)}"


def explain(
    error: ValidationError, root: type[BaseModel], line_of: Callable[[FieldPath], int] = lambda _: 0
) -> list[Problem]:
    """The first MAX_EXPLAINED problems, by line. Finding the nearest word for thousands would be slow."""
    details = sorted(error.errors(include_url=False), key=lambda d: line_of(d["loc"]))[:MAX_EXPLAINED]
    # A misspelt required field is one mistake, though it shows as both unknown and missing.
    meant = {(*d["loc"][:-1], _meant_field(d, root)) for d in details if d["type"] == "extra_forbidden"}
    return [
        Problem(d["loc"], _message(d, root))
        for d in details
        if not (d["type"] == "missing" and d["loc"] in meant)
    ]


def _message(detail: ErrorDetails, root: type[BaseModel]) -> str:
    kind, value, context = detail["type"], detail["input"], detail.get("ctx", {})
    if kind == "extra_forbidden":
        return _unknown_field(detail, root)
    if kind == "missing":
        return "is required"
    if kind == "literal_error":
        choices = get_args(_fields_at(detail["loc"][:-1], root)[str(detail["loc"][-1])])
        guess = nearest(str(value), choices)
        hint = f"; did you mean {guess}?" if guess else ""
        return f"must be {context['expected']}, not {_shown(value)}{hint}"
    if kind == "string_pattern_mismatch":
        return f"must be {patterns.MEANING[context['pattern']]}, not {_shown(value)}"
    if kind in _EXPECTED:
        return f"must be {_EXPECTED[kind]}, not {_shown(value)}{_quoting_hint(kind, value)}"
    if kind == "greater_than_equal":
        return f"must be at least {context['ge']:,.16g}, not {_shown(value)}"
    if kind == "less_than_equal":
        return f"must be at most {context['le']:,.16g}, not {_shown(value)}"
    if kind in ("string_too_short", "too_short"):
        return "must not be empty"
    if kind in ("string_too_long", "too_long"):
        unit = "characters" if isinstance(value, str) else "items"
        return f"has {len(value):,} {unit}, and the limit is {context['max_length']:,}"
    return str(context.get("error", detail["msg"]))


def _unknown_field(detail: ErrorDetails, root: type[BaseModel]) -> str:
    *parent, name = detail["loc"]
    guess = _meant_field(detail, root)
    if guess:
        return f"unknown field; did you mean {guess}?"
    elsewhere = [dotted(path) for path in _paths_to(str(name), root)]
    if elsewhere:
        return f"unknown field here; did you mean {min(elsewhere, key=len)}?"
    return f"unknown field; the fields here are {', '.join(_fields_at(parent, root))}"


def _meant_field(detail: ErrorDetails, root: type[BaseModel]) -> str | None:
    return nearest(str(detail["loc"][-1]), _fields_at(detail["loc"][:-1], root))


def _paths_to(name: str, model: type[BaseModel], path: FieldPath = ()) -> Iterable[FieldPath]:
    for field, annotation in _fields_at((), model).items():
        if field == name:
            yield (*path, field)
        inner = _model_in(annotation)
        if inner:
            yield from _paths_to(name, inner, (*path, field))


def _fields_at(path: Iterable[str | int], model: type[BaseModel]) -> dict[str, Any]:
    for part in path:
        # Any other part is a list's index or a map's key.
        if (fields := _fields_at((), model)).keys() >= {part}:
            model = _model_in(fields[str(part)]) or model
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _quoting_hint(kind: str, value: Any) -> str:
    if kind == "string_type" and isinstance(value, int | float):
        return "; put it in quotes"
    if kind in ("int_type", "float_type") and isinstance(value, str) and value.isdigit():
        return "; remove the quotes"
    if kind in ("int_type", "float_type") and isinstance(value, str) and re.fullmatch(r"\d+(,\d+)+", value):
        return "; write numbers without commas, and with a decimal point"
    return ""
