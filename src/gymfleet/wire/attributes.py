"""An env's attributes, and what its methods return, as data."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from gymfleet.wire.spaces import describe_space, restore_space
from gymfleet.wire.values import WireError, copied

METHOD, ERROR = "method", "error"


def pack_attribute(value: Any) -> list[Any]:
    if isinstance(value, gymnasium.Space):
        return ["space", describe_space(value)]
    if isinstance(value, np.random.Generator):
        return ["generator", value.bit_generator.state]
    if isinstance(value, EnvSpec):
        try:
            return ["spec", value.to_json()]
        except (TypeError, ValueError) as error:
            raise WireError(f"this env's spec is not plain data: {error}") from None
    if callable(value):
        return [METHOD, None]
    return ["data", copied(value)]


def unpack_attribute(packed: list[Any]) -> Any:
    kind, content = packed
    if kind == "space":
        return restore_space(content)
    if kind == "generator":
        return restore_generator(content)
    return EnvSpec.from_json(content) if kind == "spec" else content


def restore_generator(state: dict[str, Any]) -> np.random.Generator:
    kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
    bits = kinds[state["bit_generator"]]()
    bits.state = state
    return np.random.Generator(bits)
