"""What a fleet raises. Each message is meant to be shown as it is."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gymfleet.spec.faults import Fault


class FleetError(Exception):
    """A fleet could not do what was asked.

    `field` is the manifest's field to change, such as `spec.env.id`, when one is to blame.
    `details` is the traceback or output behind the message, when there is one.
    """

    def __init__(self, message: str, field: str | None = None, details: str = "") -> None:
        super().__init__(message, field, details)
        self.message = message
        self.field = field
        self.details = details

    def __str__(self) -> str:
        return f"{self.headline}\n{self.details}" if self.details else self.headline

    @property
    def headline(self) -> str:
        """The field and the message, without the details."""
        return f"{self.field}: {self.message}" if self.field else self.message


class UsageError(FleetError):
    """The request itself is wrong, and nothing was started."""


class EnvError(FleetError):
    """The env cannot start, faults too often or never ends an episode. `fault` is its report, if any."""

    fault: Fault | None = None

    @classmethod
    def of(cls, fault: Fault, context: str = "") -> EnvError:
        error = cls(context + fault.account, fault.field, fault.details)
        error.fault = fault
        return error


class PolicyError(FleetError):
    """The policy cannot be loaded, raised, or returned something that is not a batch of actions."""


class RayUnreachable(FleetError):
    """This process could not join the job's Ray cluster."""


class JobGone(FleetError):
    """The job does not exist, or has ended."""


class FolderBusy(UsageError):
    """Another run is writing to the output."""


class StoreUnreachable(FleetError):
    """The server of a bucket does not answer."""


class FleetTimeout(FleetError):
    """No simulator became available within `wait_timeout`."""


class RecipeChanged(FleetError):
    """The job now runs another env than the one this Fleet first saw."""
