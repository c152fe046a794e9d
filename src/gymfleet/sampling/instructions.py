"""Finds an episode's instruction, once its env has been reset."""

from collections.abc import Mapping
from typing import Any

from gymfleet.episodes.recording import Recording
from gymfleet.errors import EnvError
from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.simulator.lookup import suggestion
from gymfleet.wire.attributes import ERROR, METHOD
from gymfleet.wire.lease_messages import AccessAttribute

_FIELD = "spec.env.instruction"


def instruction_of(
    episode: Recording, instructions: Mapping[str | None, Any], simulator: LeasedSimulator
) -> str | None:
    """Returns the episode's instruction, as the job's `instructions` give it for its task."""
    given = instructions.get(episode.task)
    if not isinstance(given, dict):
        return given
    [(source, name)] = given.items()
    of_task = f" in the task {episode.task}" if episode.task else ""
    if source == "info":
        info = episode.infos[0]
        if name not in info:
            hint = suggestion(name, map(str, info)) or f"; its keys are {list(info)!s:.200}"
            raise EnvError(f"the info of reset has no key {name}{of_task}{hint}", _FIELD)
        found = info[name]
    else:
        [[kind, found, _]] = simulator.run(AccessAttribute([episode.slot], "get", [name]))
        if kind in (ERROR, METHOD):
            cause = found[1] if kind == ERROR else "it is a method"
            raise EnvError(f"the env's attribute {name} cannot be read{of_task}: {cause}", _FIELD)
    if not isinstance(found, str):
        raise EnvError(f"the {source} {name}{of_task} must be text, not {found!r:.60}", _FIELD)
    return str(found)
