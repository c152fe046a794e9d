"""What the simulators of each env type can do. General code asks this, and never for the type."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capabilities:
    """The defaults are those of a Gymnasium env."""

    # An episode follows from its seed, so it can run again and be replayed.
    seeds_episodes: bool = True
    # An env whose episode has ended waits to be reset. Otherwise it begins its next one at once.
    resets_one_env: bool = True
    renders: bool = True
    # The envs run elsewhere, step themselves, and call a gateway for their actions.
    calls_in: bool = False
    # What a simulator's process runs.
    module: str = "gymfleet.simulator"


_BY_TYPE = {
    "unity": Capabilities(seeds_episodes=False, resets_one_env=False, renders=False),
    "external": Capabilities(
        seeds_episodes=False, resets_one_env=False, renders=False, calls_in=True, module="gymfleet.external"
    ),
}


def capabilities_of(env_type: str) -> Capabilities:
    """What envs of that `env.type` can do."""
    return _BY_TYPE.get(env_type, Capabilities())
