"""What the loader of each kind of file gets and gives."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymfleet.errors import PolicyError
from gymfleet.simulator.lookup import source_path
from gymfleet.wire.spaces import Space


@dataclass(frozen=True)
class Surroundings:
    """Where a model is loaded."""

    # The folder of the files that came with the policy. Other files are in the job's source.
    sent: Path
    # The job's `spec.env`, as plain data.
    env: Mapping[str, Any]

    def locate(self, name: Any) -> Path:
        if (sent := self.sent / Path(name).name).is_file():
            return sent
        found = next(
            filter(Path.exists, (Path(folder, os.path.expanduser(name)) for folder in source_path())), None
        )
        if not found:
            problem = f"there is no file {name} where the policy loads, in {os.getcwd()}"
            hint = "; to evaluate each match of a pattern, give it as checkpoints" if "*" in str(name) else ""
            raise PolicyError(problem + hint, "policy")
        return found


class SavedModel:
    """A loaded file. A subclass takes the file's path, its `Surroundings`, and then its options."""

    warnings: Mapping[str, str] = {}

    def policy_for(self, observation_space: Space, action_space: Space) -> Callable[..., Any]:
        """Returns the policy as a function. Raises PolicyError if the model was made for other spaces."""
        raise NotImplementedError

    def chunk_for(self, asked: int | None) -> int | None:
        """How many actions of each answer are played. `asked` is the policy's `chunk`."""
        return asked


def require_choice(option: str, value: object, choices: tuple[object, ...]) -> None:
    """Raises PolicyError unless the option is one of the choices, or None for the default."""
    if value is not None and value not in choices:
        listed = " or ".join(str(choice).lower() for choice in choices)
        raise PolicyError(f"{option} must be {listed}, not {value!r:.60}", "policyKwargs")
