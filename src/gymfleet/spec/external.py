"""`spec.env.external`"""

from typing import Annotated

from pydantic import Field

from gymfleet.spec.base import FreeForm, Model, Rule
from gymfleet.spec.health import Seconds


class External(Model):
    """The gateway to which simulators call in."""

    observation_space: FreeForm | None = None
    """Such as `{box: {shape: [4], low: -1, high: 1}}`. Without it, the spaces are those of `env.id` or
    `env.factory`."""
    action_space: FreeForm | None = None
    """Such as `{discrete: 2}`."""
    idle_seconds: Seconds = 300
    """An episode that gets no call for this long is dropped."""
    action_timeout_seconds: Seconds = 30
    """How long `get_action` waits for a sampler's policy."""
    max_open_episodes: int = Field(default=1000, ge=1, le=100_000)
    """In each worker."""
    max_body_bytes: int = Field(default=4 * 2**20, ge=1024, le=32 * 2**20)
    """Of one call."""
    local_port: Annotated[int, Field(ge=1, le=65_535)] | None = None
    """The port of the API in a local run, on 127.0.0.1. By default, any free one."""

    rules = (
        Rule(
            "set both observationSpace and actionSpace, or neither",
            "has(self.observationSpace) == has(self.actionSpace)",
            lambda it: (it.observation_space is None) == (it.action_space is None),
        ),
    )
