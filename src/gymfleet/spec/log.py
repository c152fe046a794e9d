"""`spec.evaluate.log`"""

from typing import Annotated

from pydantic import Field

from gymfleet.spec import patterns
from gymfleet.spec.base import Model, ObjectName

_Name = Annotated[str, Field(pattern=patterns.LINE, max_length=128)]


class Wandb(Model):
    """One run in Weights & Biases. The package `wandb` must be installed where the evaluation runs."""

    project: _Name
    """The project that gets the run."""
    entity: _Name | None = None
    """The project's team. By default, that of the key."""
    name: _Name | None = None
    """What W&B calls the run. By default, the job's name."""
    key_secret: ObjectName | None = None
    """A Secret whose key `api_key` holds the API key. A local run reads `$WANDB_API_KEY`, or your login."""
    url: Annotated[str, Field(pattern=patterns.HTTP_URL, max_length=512)] | None = None
    """A W&B server of your own."""
    offline: bool = False
    """Send nothing, and keep the run in the output's folder `wandb`, for `wandb sync`."""


class Log(Model):
    """Where each policy's figures and videos go as soon as it is scored."""

    tensorboard: bool = False
    """Write TensorBoard's files into the output's folder `tensorboard`."""
    wandb: Wandb | None = None
    """Log to Weights & Biases."""

    @property
    def needs_output(self) -> bool:
        return self.tensorboard or bool(self.wandb and self.wandb.offline)
