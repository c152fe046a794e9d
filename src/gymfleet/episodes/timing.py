"""What runners measure of their own time."""

from dataclasses import dataclass, fields


@dataclass
class Timing:
    """Sums over runners. The fields before `rows` are seconds."""

    # All of a runner's working time that is not the policy's. What is not `env` is gymfleet's own cost.
    simulators: float = 0
    policy: float = 0
    # Waiting for a policy that worked on other runners' rows.
    queued: float = 0
    # Waiting for an order, since the episodes were not being taken.
    idle: float = 0
    # Waiting for a policy that was being replaced. No setting helps with that.
    outage: float = 0
    # The part of `simulators` inside calls of envs.
    env: float = 0
    # The part of `env` that went into drawing.
    drawing: float = 0
    # Waiting for a simulator that was being replaced. Not part of `simulators`.
    replacing: float = 0
    rows: int = 0
    # The steps that have been handed over. With chunks, there are several for each row.
    steps: int = 0
    # Calls of the policy. A call that is shared with other runners counts in part.
    calls: float = 0
    # Orders in which the policy had `reset()`, and so got one row at a time.
    remembering: int = 0
    # Orders whose sink kept no observations, so that a chunk's frames could be skipped.
    skipping: int = 0

    def note_answer(self, rows: int, calls: float, seconds: float, queued: float) -> None:
        self.rows += rows
        self.calls += calls
        self.policy += seconds - queued
        self.queued += queued

    def add(self, other: "Timing") -> None:
        for field in fields(self):
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))
