"""`env.instruction`: text, or where in the env to find it."""

import re
from typing import Annotated

from pydantic import PlainValidator, WithJsonSchema

from gymfleet.spec import patterns

MAX_LENGTH, _MAX_NAME = 2000, 253
_SOURCES = {
    "info": "A key of the info that `reset` returns.",
    "attribute": "An attribute of the env or of a wrapper, which is read after each `reset`.",
}


def _instruction(value: object) -> str | dict[str, str]:
    if isinstance(value, str) and len(value) > MAX_LENGTH:
        raise ValueError(f"has {len(value):,} characters, and the limit is {MAX_LENGTH:,}")
    if isinstance(value, str) and value and re.fullmatch(patterns.ARGUMENT, value):
        return value
    if isinstance(value, dict) and len(value) == 1:
        [(source, name)] = value.items()
        if source in _SOURCES and isinstance(name, str) and 0 < len(name) <= _MAX_NAME:
            return value
    raise ValueError(f"must be text, {{info: KEY}} or {{attribute: NAME}}, not {value!r:.60}")


# A CRD has no union of text and map. As for a quantity, bounds that they cannot meet shut other types out.
TEXT_OR_MAP = {
    "x-kubernetes-preserve-unknown-fields": True,
    "minLength": 1,
    "minProperties": 1,
    "minimum": 1,
    "maximum": 0,
    "not": {"enum": [True, False]},
    "minItems": 1,
    "maxItems": 0,
}
_SCHEMA = TEXT_OR_MAP | {
    "maxLength": MAX_LENGTH,
    "properties": {
        source: {"type": "string", "minLength": 1, "maxLength": _MAX_NAME, "description": description}
        for source, description in _SOURCES.items()
    },
    "maxProperties": 1,
}
Instruction = Annotated[str | dict[str, str], PlainValidator(_instruction), WithJsonSchema(_SCHEMA)]
