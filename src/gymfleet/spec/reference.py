"""Generates the field reference from the model: `python -m gymfleet.spec.reference`."""

from collections.abc import Iterator

from gymfleet.spec import names, patterns
from gymfleet.spec.crd import Schema, structural_schema
from gymfleet.spec.model import MAX_NAME_LENGTH, Spec
from gymfleet.spec.status import Status

_HEADER = f"""\
<!-- Generated from src/gymfleet/spec by `make generate`. -->
# RolloutJob fields

`apiVersion: {names.API_VERSION}`, `kind: {names.KIND}`, short name `rj`. A job's name is at most
{MAX_NAME_LENGTH} {patterns.MEANING[patterns.JOB_NAME]}.
[Manifests](manifests.md) says how files are read; [Kubernetes](kubernetes.md) covers `resources` and
`podTemplate`.
"""


def _fields(schema: Schema, prefix: str = "") -> Iterator[tuple[str, Schema, bool]]:
    for name, field in schema.get("properties", {}).items():
        yield prefix + name, field, name in schema.get("required", ())
        if prefix and name in ("resources", "podTemplate"):
            continue  # the same as the workers', which are spelt out
        inner, step = (field["items"], "[].") if "items" in field else (field, ".")
        yield from _fields(inner, prefix + name + step)


def _kind(field: Schema) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "x-kubernetes-int-or-string" in field:
        return "number or text"
    if "type" not in field:
        return "text or map"
    if "maximum" in field:
        return f"{field['minimum']:,} to {field['maximum']:,}"
    if "maxItems" in field:
        return f"list of up to {field['maxItems']}"
    return {"array": "list", "object": "map"}.get(field["type"], str(field["type"]))


def _default(field: Schema, required: bool) -> str:
    if required:
        return "required"
    return "" if field.get("default", {}) == {} else f"`{field['default']}`"


def render() -> str:
    """The text of docs/reference.md."""
    spec = structural_schema(Spec, defaults=True)
    lines = [_HEADER, "## spec", "", "| Field | Type | Default | Meaning |", "|---|---|---|---|"]
    lines += [
        f"| `{path}` | {_kind(field)} | {_default(field, required)} | {field['description']} |"
        for path, field, required in _fields(spec)
    ]
    lines += ["", "## Rules", ""]
    lines += [
        f"- `{path}`: {rule['message']}."
        for path, field, _ in [("spec", spec, True), *_fields(spec, "spec.")]
        for rule in field.get("x-kubernetes-validations", ())
        if "minimum" not in field  # the table has those
    ]
    lines += ["", "## status", "", "| Field | Type | Meaning |", "|---|---|---|"]
    lines += [
        f"| `{path}` | {_kind(field)} | {field['description']} |"
        for path, field, _ in _fields(structural_schema(Status, defaults=False))
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(render(), end="")
