"""A policy under a variation, which a run plays as one more named policy."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from pydantic.alias_generators import to_camel

from gymfleet.leasing.workers import Workers
from gymfleet.policies.packing import PackedPolicy
from gymfleet.runs.policy import RunPolicy
from gymfleet.spec.vary import MAX_VALUES
from gymfleet.wire.variation import CHUNK, POLICY_KWARGS, Variation


def vary_argument(given: object) -> dict[str, Any]:
    """`Fleet.evaluate`'s `vary` as a manifest has it: with kinds in camelCase, and with plain lists."""
    if not isinstance(given, Mapping):
        raise TypeError(f"vary must be a dict of settings and their values, not a {type(given).__name__}")
    vary = {}
    for setting, values in given.items():
        kind, dot, name = str(setting).partition(".")
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        vary[to_camel(kind) + dot + name] = _plain([*islice(values, MAX_VALUES + 1)]) if is_list else values
    return vary


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def varied_name(policy: str, variation: Variation) -> str:
    """What the ledger, episodes.csv and `gymfleet film` call the policy under the variation."""
    return f"{policy}+{variation}"


def varied(policy: RunPolicy, variation: Variation) -> RunPolicy:
    """The policy as it is loaded under the variation. A plan tells simulators of the other kinds."""
    chunk = variation.value if variation.kind == CHUNK else policy.options.chunk

    def pack(workers: Workers) -> PackedPolicy:
        packed = policy.pack(workers)
        if variation.kind == POLICY_KWARGS:
            return replace(packed, varied_kwargs={variation.name: variation.value})
        return replace(packed, chunk=chunk) if variation.kind == CHUNK else packed

    definition = policy.definition | {"variation": str(variation)}
    return replace(policy, definition=definition, options=replace(policy.options, chunk=chunk), pack=pack)
