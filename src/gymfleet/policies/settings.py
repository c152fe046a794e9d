"""Reads `shared` and `server`, as a manifest or a Python call gives them."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from gymfleet.errors import UsageError
from gymfleet.policies.packing import Endpoint, PackedPolicy, pack_named, pack_server
from gymfleet.spec import names
from gymfleet.spec.base import Model
from gymfleet.spec.model import Spec
from gymfleet.spec.policy import PolicyFields, Server, Shared
from gymfleet.spec.problems import explain

_M = TypeVar("_M", bound=Model)


def shared_argument(given: object) -> Shared | None:
    """Validates the argument `shared` of `Fleet.sampler`."""
    if given is None or isinstance(given, bool):
        return Shared.model_validate({}) if given else None
    return validated(Shared, "shared", fields_of("shared", given, "True or a dict"))


def server_argument(given: object) -> tuple[Server, str | Callable[..., Any] | None, str | None]:
    """Validates the argument `server` of `Fleet.sampler`. Returns the settings, the adapter and any key."""
    fields = fields_of("server", given, "a dict")
    key = fields.pop("key", None)
    if not (key is None or isinstance(key, str)):
        raise TypeError("server's key must be text")
    adapter = fields.pop("adapter") if callable(fields.get("adapter")) else None
    if isinstance(fields.get("command"), list | tuple):
        fields["command"] = [os.fspath(a) if isinstance(a, os.PathLike) else a for a in fields["command"]]
    server = validated(Server, "server", fields)
    return server, adapter or server.adapter, key


def endpoint_of(
    server: Server, host: str, key: str | None = None, variable: str = names.SERVER_KEY_VARIABLE
) -> Endpoint:
    """How to reach a server. `host` is where gymfleet runs it, and `variable` holds its Secret's key."""
    if key is None and server.key_secret:
        key = os.environ.get(variable, "")
        if not key.strip():
            raise UsageError(
                f"the server needs the key in the Secret {server.key_secret}; outside the job's own driver, "
                f"put it in the variable {variable}"
            )
    key = key and key.strip()  # a Secret made from a file ends with a newline
    if key and not (key.isascii() and key.isprintable()):
        raise UsageError("the server's key must be one line of ASCII")
    url = server.url or server.url_at(host)
    alone = server.one_episode_at_a_time
    # Only vla-eval's protocol has episodes, which can show a memory.
    if server.protocol != "vla-eval":
        alone = bool(alone)
    return Endpoint(server.protocol, url, server.timeout_seconds, server.start_seconds, key, alone)


def pack_from_manifest(spec: Spec, policy: PolicyFields, host: str) -> PackedPolicy:
    """Packs one of `spec.policies`. `host` is where its server is, if gymfleet runs one."""
    server = policy.server
    if not server:
        return pack_named(policy.policy, policy.sorted_kwargs, policy.chunk)
    variable = spec.key_variables.get(server.key_secret or "", "")
    return pack_server(endpoint_of(server, host, variable=variable), server.adapter, policy.chunk)


def fields_of(name: str, given: object, expected: str) -> dict[str, Any]:
    """Returns a dict argument with its keys in a manifest's camelCase, whichever style was given."""
    if not isinstance(given, Mapping):
        raise TypeError(f"{name} must be {expected}, not a {type(given).__name__}")
    return {to_camel(str(key)): value for key, value in given.items()}


def validated(model: type[_M], name: str, fields: dict[str, Any]) -> _M:
    """Builds the model from the fields, or raises a UsageError that names the argument."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problem = explain(error, model)[0]
        raise UsageError(f"{name}{'.' if problem.path else ': '}{problem}") from None
