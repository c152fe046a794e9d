"""Checks the policy that a user gave, and makes it ready to travel."""

import functools
import os
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ray import cloudpickle

from gymfleet.errors import PolicyError
from gymfleet.policies.checkpoints.fetching import read_files
from gymfleet.policies.checkpoints.pattern import Checkpoint
from gymfleet.policies.saved.lerobot_source import is_checkpoint
from gymfleet.policies.saved.sb3_observations import statistics_beside
from gymfleet.policies.saved.zoo import final_model_in, settings_beside
from gymfleet.process.pickling import ByValue
from gymfleet.process.user_files import is_visible, user_files
from gymfleet.simulator.arguments import ManifestArguments
from gymfleet.spec import patterns
from gymfleet.spec.patterns import is_saved_model
from gymfleet.storage.disk import Disk
from gymfleet.worker.file_digests import weights_beside

Policy = str | os.PathLike[str] | Callable[..., Any]
# Stands for the policy in a runner whose sampler shares it.
SHARED = "shared"
_TELLING_LENGTH = 5
# Each runner holds a copy of what travels, so workers read a larger checkpoint where it is.
_MOST_SENT_BYTES = 10**9


class PolicyPickler(ByValue, cloudpickle.Pickler):  # type: ignore[misc]
    """Ray's own pickler, which also knows actors and references."""

    library = cloudpickle


@dataclass
class Endpoint:
    """A policy server, as runners are to call it."""

    protocol: str
    url: str
    timeout_seconds: float
    start_seconds: float
    key: str | None = field(default=None, repr=False)
    # Whether it has one memory for all connections. None until the first call has found that out.
    one_at_a_time: bool | None = False
    # A digest of each field of its latest greeting.
    greeting: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @property
    def name(self) -> str:
        return f"the {self.protocol} server at {self.url}"

    def without_key(self, text: str) -> str:
        """Hides the key in what a server or an adapter says, also where only one end of it is left."""
        if not (key := self.key):
            return text
        ends = (end for size in range(len(key), _TELLING_LENGTH - 1, -1) for end in (key[:size], key[-size:]))
        return re.sub("|".join(map(re.escape, (key, *ends))), "[the key]", text)

    @property
    def call_seconds(self) -> float:
        """The longest that one call can take: to connect, be greeted, send and receive."""
        return 4 * self.timeout_seconds


class Membership(NamedTuple):
    """A policy's place in a team, which has one for each pattern of agents."""

    pattern: str
    # Those of the whole team, which together decide whom each plays.
    patterns: tuple[str, ...]
    # The team's version at which this policy joined.
    version: int


@dataclass(frozen=True)
class PackedPolicy:
    """A name, a path or a pickle. With `kwargs`, pickled too, that is a factory of the policy."""

    policy: str | bytes
    kwargs: bytes | None = None
    chunk: int | None = None
    # A saved model's files, by their names, if they were read where it was packed.
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    # With this, `policy` is the adapter, or empty.
    server: Endpoint | None = None
    # Equal for policies that differ only in their weights or arguments, and so may follow in one process.
    code: object = None
    # A match of `checkpoints`, which `policy` names or, as a factory, gets.
    checkpoint: Checkpoint | None = None
    # A team has only its members, by pattern.
    agents: Mapping[str, "PackedPolicy"] = field(default_factory=dict)
    membership: Membership | None = None
    # A variation's, which replace those in `kwargs`.
    varied_kwargs: dict[str, Any] = field(default_factory=dict)


def pack(policy: Policy, kwargs: Mapping[str, Any] | None = None, chunk: int | None = None) -> PackedPolicy:
    """A policy that was given in Python. A saved model that is on this machine travels with it."""
    policy = os.path.expanduser(policy) if isinstance(policy, str | os.PathLike) else policy
    if isinstance(policy, str) and policy not in patterns.BUILT_IN_POLICIES and os.path.isdir(policy):
        policy = os.path.join(policy, "")
    is_built_in = isinstance(policy, str) and policy in patterns.BUILT_IN_POLICIES
    is_name = isinstance(policy, str) and ":" in policy
    if not (is_built_in or is_name or callable(policy) or is_saved_model(policy)):
        names = ", ".join(f'"{name}"' for name in patterns.BUILT_IN_POLICIES)
        raise PolicyError(
            f'a policy is a callable, {names} or "module:attribute", the path of a .zip or .onnx file or '
            f"of a model's folder, or a Hub id, not {policy!r:.60}"
        )
    if kwargs is not None and (not isinstance(kwargs, Mapping) or is_built_in):
        raise PolicyError("policy_kwargs must be a dict, and the policy a factory that takes them")
    if _is_sb3_predict(policy):
        raise PolicyError(
            "Stable-Baselines3's predict returns (actions, state), and a policy returns actions; with "
            "net = model.policy, pass lambda observations: net.predict(observations, deterministic=True)[0]"
        )
    if isinstance(policy, str) and is_saved_model(policy) and is_checkpoint(Path(policy)):
        files = _read_checkpoint(Path(policy))
        policy = policy if files else os.path.join(os.path.abspath(policy), "")
    else:
        files = _read(str(policy), kwargs or {}) if is_saved_model(policy) else {}
    edition = secrets.token_hex(8)
    source = policy if isinstance(policy, str) else _pickled(policy, edition)
    arguments = None if kwargs is None else _pickled(dict(kwargs), edition)
    return PackedPolicy(source, arguments, chunk, files, code=_code_of(policy))


def pack_named(policy: str, kwargs: dict[str, Any] | None, chunk: int | None) -> PackedPolicy:
    """A manifest's policy. Its paths are in the job's source."""
    arguments = None if kwargs is None else _pickled(ManifestArguments(kwargs))
    return PackedPolicy(policy, arguments, chunk, code=_code_of(policy))


def with_checkpoint(entry: PackedPolicy, checkpoint: Checkpoint, sends: bool = False) -> PackedPolicy:
    """One checkpoint of a policy that has `checkpoints`. `sends` if the workers lack this machine's disk."""
    sends &= isinstance(checkpoint.pattern.store, Disk) and checkpoint.size <= _MOST_SENT_BYTES
    packed = replace(entry, checkpoint=checkpoint, files=read_files(checkpoint) if sends else {})
    if checkpoint.pattern.has_factory:
        return packed
    name = checkpoint.label + "/" * checkpoint.is_folder
    return replace(packed, policy=name, code=name.endswith(".onnx"))


def pack_server(
    server: Endpoint, adapter: str | Callable[..., Any] | None, chunk: int | None
) -> PackedPolicy:
    """A policy that is behind that server."""
    return PackedPolicy(_pickled(adapter) if callable(adapter) else adapter or "", chunk=chunk, server=server)


def _code_of(policy: Any) -> object:
    if isinstance(policy, str):
        return policy.endswith(".onnx") if is_saved_model(policy) else policy
    while isinstance(policy, functools.partial):
        policy = policy.func
    named = policy if hasattr(policy, "__qualname__") else type(policy)
    return getattr(named, "__module__", None), named.__qualname__


def _pickled(value: object, edition: str = "") -> bytes:
    try:
        return PolicyPickler.dumps(value, edition)
    except Exception as error:
        raise PolicyError(f"the policy cannot be pickled, so it cannot reach the workers: {error}") from error


def _read(name: str, options: Mapping[str, Any]) -> dict[str, bytes]:
    """The files that the name and the options point to, and those beside them that belong to the model."""
    is_run = os.path.exists(name) and not name.endswith((".zip", ".onnx"))
    model = final_model_in(Path(name)) if is_run else Path(name)
    values = [model, *options.values()]
    paths = [
        Path(value) for value in values if isinstance(value, str | os.PathLike) and os.path.isfile(value)
    ]
    paths += [data for path in paths for data in weights_beside(path)]
    try:
        files = {path.name: path.read_bytes() for path in paths}
        if model.suffix == ".zip" and model.is_file():
            files |= {str(it.relative_to(model.parent)): it.read_bytes() for it in settings_beside(model)}
            if "vec_normalize" not in options and (statistics := statistics_beside(model)):
                files[statistics.name] = b""  # only its being there counts
        return files
    except OSError as error:
        raise PolicyError(f"cannot read {error.filename}: {error.strerror}") from None


def _read_checkpoint(folder: Path) -> dict[str, bytes]:
    """The files of a LeRobot checkpoint, or none if they are too large to travel."""
    try:
        paths = [path for path in user_files(folder, is_visible, follow_links=True) if path.is_file()]
        if sum(path.stat().st_size for path in paths) > _MOST_SENT_BYTES:
            return {}
        return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    except OSError as error:
        raise PolicyError(f"cannot read {error.filename}: {error.strerror}") from None


def _is_sb3_predict(policy: Any) -> bool:
    return getattr(policy, "__name__", "") == "predict" and str(getattr(policy, "__module__", "")).startswith(
        ("stable_baselines3.", "sb3_contrib.")
    )
