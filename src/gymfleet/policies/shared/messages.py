"""What a runner and a replica send each other. These are pickled, so each side first proves who it is."""

from dataclasses import dataclass, field

from gymfleet.episodes.recording import Choice, Recording
from gymfleet.errors import FleetError

# A replica's secret has two halves of this length. The runner sends the first, and the replica the second.
HALF_SECRET_BYTES = 32


@dataclass
class Request:
    """Each row has only its episode's latest observation and info."""

    version: int
    rows: list[Recording]
    # Whether states are to come back as they are, and not as a PickledState.
    plain_states: bool


@dataclass
class Reply:
    """With neither an error nor anything planned, the replica does not have that version."""

    planned: list[list[Choice]] = field(default_factory=list)
    has_drawn: list[bool] = field(default_factory=list)
    error: FleetError | None = None
    # How long the calls took that had its rows, and its share of those calls.
    seconds: float = 0
    calls: float = 0
    warnings: dict[str, str] = field(default_factory=dict)
