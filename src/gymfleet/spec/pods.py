"""The settings that every role's pods take."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import Field, PlainValidator, WithJsonSchema

from gymfleet.spec import patterns
from gymfleet.spec.base import FreeForm, Model

Image = Annotated[str, Field(pattern=patterns.IMAGE, max_length=512)]
Argument = Annotated[str, Field(pattern=patterns.ARGUMENT)]
TextsOrNull = Annotated[
    dict[str, str | None],
    WithJsonSchema({"type": "object", "additionalProperties": {"type": "string", "nullable": True}}),
]
_DECIMAL_SUFFIXES = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


def amount(quantity: str) -> Decimal:
    """The number that a valid quantity stands for."""
    if quantity.endswith("i"):
        return Decimal(quantity[:-2]) * Decimal(1024) ** ("KMGTPE".index(quantity[-2]) + 1)
    if quantity[-1] in _DECIMAL_SUFFIXES:
        return Decimal(quantity[:-1]).scaleb(_DECIMAL_SUFFIXES[quantity[-1]])
    return Decimal(quantity)


def _quantity(value: object) -> str:
    if type(value) not in (str, int, float) or not re.fullmatch(patterns.QUANTITY, str(value)):
        raise ValueError(f"must be {patterns.MEANING[patterns.QUANTITY]}, not {value!r:.40}")
    return str(value)


# Kubernetes' int-or-string refuses `cpu: 0.5`, and a CRD has no other union. So the type is left
# open, and booleans, lists and maps are shut out by bounds that none of them can meet.
_QUANTITY_SCHEMA = {
    "x-kubernetes-preserve-unknown-fields": True,
    "pattern": patterns.QUANTITY,
    "minimum": 0,
    "not": {"enum": [True, False]},
    "minItems": 1,
    "maxItems": 0,
    "minProperties": 1,
    "maxProperties": 0,
}
Quantity = Annotated[str, PlainValidator(_quantity), WithJsonSchema(_QUANTITY_SCHEMA)]


class Resources(Model):
    """A container's requests and limits."""

    requests: dict[str, Quantity] = Field(default_factory=dict)
    """What the container reserves, such as `cpu: 500m` or `memory: 2Gi`."""
    limits: dict[str, Quantity] = Field(default_factory=dict)
    """What the container may use at most."""


class PodMetadata(Model):
    """Extra labels and annotations."""

    labels: TextsOrNull = Field(default_factory=dict)
    """Extra labels. Those that gymfleet sets cannot be changed."""
    annotations: TextsOrNull = Field(default_factory=dict)
    """Extra annotations."""


class PodTemplate(Model):
    """What is merged into the generated pod."""

    metadata: PodMetadata = PodMetadata()
    """Labels and annotations of the pod."""
    spec: FreeForm = Field(default_factory=dict)
    """Any part of a PodSpec. Containers, volumes and env merge by name, and `null` removes a default."""


class PodSettings(Model):
    """The settings that every role's pods take."""

    resources: Resources = Resources()
    """Requests and limits of the main container. On a cluster only."""
    pod_template: PodTemplate = PodTemplate()
    """Merged over the generated pod. On a cluster only."""


class JobDefaults(Model):
    """The chart's `jobDefaults`. A job's own settings are merged over them."""

    worker: PodSettings = PodSettings()
    head: PodSettings = PodSettings()
    driver: PodSettings = PodSettings()
    policy: PodSettings = PodSettings()

    def of(self, role: str) -> PodSettings:
        settings: PodSettings = getattr(
            self, {"watcher": "head", "source": "head", "server": "policy"}.get(role, role)
        )
        return settings
