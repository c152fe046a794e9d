"""Generates the CustomResourceDefinition from the model: `python -m gymfleet.spec.crd`."""

import json
from typing import Any

import yaml
from pydantic import BaseModel

from gymfleet.spec import names, patterns
from gymfleet.spec.benchmarks import BENCHMARKS
from gymfleet.spec.model import MAX_NAME_LENGTH, RolloutJob, Spec
from gymfleet.spec.status import Status

Schema = dict[str, Any]

_COLUMNS = (
    ("Env", "string", ".status.env"),
    ("Rendering", "string", ".status.rendering"),
    ("Ready", "string", ".status.ready"),
    ("Phase", "string", ".status.phase"),
    ("Age", "date", ".metadata.creationTimestamp"),
    ("Result", "string", ".status.evaluate.headline"),
)
_WIDE_COLUMNS = (
    ("Episodes", "integer", ".status.collect.episodes"),
    ("Reason", "string", '.status.conditions[?(@.type=="Ready")].reason'),
)


def structural_schema(model: type[BaseModel], *, defaults: bool) -> Schema:
    """The model's JSON schema in the subset that a CRD allows: no references, unions or titles."""
    root = model.model_json_schema()
    definitions = root.pop("$defs", {})

    def convert(schema: Schema) -> Schema:
        schema = dict(schema)
        if options := schema.pop("anyOf", None):
            [present] = [option for option in options if option.get("type") != "null"]
            schema = present | schema
        if reference := schema.pop("$ref", None):
            schema = definitions[reference.rpartition("/")[2]] | schema
        schema.pop("title", None)
        # The API server reads OpenAPI 3.0, which spells these otherwise.
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
            if exclusive in schema:
                schema |= {bound: schema[exclusive], exclusive: True}
        if "description" in schema:
            schema["description"] = " ".join(schema["description"].split())
        if "properties" in schema:
            schema["properties"] = {name: convert(field) for name, field in schema["properties"].items()}
            schema.pop("additionalProperties", None)
        for key in ("items", "additionalProperties"):
            if key in schema:
                schema[key] = convert(schema[key])
        default = schema.pop("default", None)
        if isinstance(default, dict):
            # The API server fills in nested defaults only inside an object that is there.
            default = {} if any("default" in field for field in schema["properties"].values()) else None
        if defaults and default is not None:
            schema["default"] = default
        return schema

    return convert(root)


def _spec_schema() -> Schema:
    """A field that a benchmark sets has no default, which would pass for what the user has written."""
    schema = structural_schema(Spec, defaults=True)
    for benchmark in BENCHMARKS.values():
        for section, preset in benchmark.spec.items():
            for key in preset:
                schema["properties"][section]["properties"][key].pop("default", None)
    return schema


def definition() -> Schema:
    """The CustomResourceDefinition as data."""
    name_rule = {
        "rule": f"size(self.metadata.name) <= {MAX_NAME_LENGTH} "
        f"&& self.metadata.name.matches('{patterns.JOB_NAME}')",
        "message": f"the name must be at most {MAX_NAME_LENGTH} {patterns.MEANING[patterns.JOB_NAME]}",
    }
    schema = {
        "type": "object",
        "description": RolloutJob.__doc__,
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": {"description": "What to run."} | _spec_schema(),
            "status": {"description": "What is running."} | structural_schema(Status, defaults=False),
        },
        "x-kubernetes-validations": [name_rule],
    }
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    columns = [
        {"name": name, "type": kind, "jsonPath": path, "priority": priority}
        for priority, group in enumerate((_COLUMNS, _WIDE_COLUMNS))
        for name, kind, path in group
    ]
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.PLURAL}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": names.KIND,
                "plural": names.PLURAL,
                "singular": names.KIND.lower(),
                "shortNames": ["rj"],
            },
            "versions": [version],
        },
    }


def render() -> str:
    """The text of crds/rolloutjobs.yaml."""
    # Through JSON, since YAML would write a part that occurs twice as an alias.
    body = yaml.safe_dump(json.loads(json.dumps(definition())), sort_keys=False, width=110)
    return f"# Generated from src/gymfleet/spec by `make generate`.\n{body}"


if __name__ == "__main__":
    print(render(), end="")
