"""Where runners' time goes, and which setting would help."""

from dataclasses import dataclass, fields

from gymfleet.spec.status import TimeSpent

# A batch counts as full from this share of maxBatch.
_FULL = 0.9
# A smaller share of waiting is not worth a change.
_MUCH_WAITING = 0.2
_MORE_SIMULATORS = "raise replicas or simulatorsPerReplica, with more CPUs"


@dataclass
class Timing:
    """Sums over runners. All but `rows` and `calls` are seconds."""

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
    rows: int = 0
    # Calls of the policy. A call that is shared with other runners counts in part.
    calls: float = 0

    def note_answer(self, rows: int, calls: float, seconds: float, queued: float) -> None:
        self.rows += rows
        self.calls += calls
        self.policy += seconds - queued
        self.queued += queued

    def add(self, other: "Timing") -> None:
        for field in fields(self):
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))

    def spent(self, max_batch: int | None, served: bool) -> TimeSpent | None:
        """The shares of the time, or None until anything has run. `max_batch` is a shared policy's."""
        total = self.simulators + self.policy + self.queued + self.idle + self.outage
        if not (total and self.rows):
            return None
        batch = self.rows / self.calls if self.calls else None
        return TimeSpent(
            simulators=round(self.simulators / total, 3),
            policy=round(self.policy / total, 3),
            waiting=round((self.queued + self.idle + self.outage) / total, 3),
            mean_batch_size=batch and round(batch, 2),
            advice=self._advice(total - self.outage, batch or 0, max_batch, served),
        )

    def _advice(self, total: float, batch: float, max_batch: int | None, served: bool) -> str:
        if self.idle > total / 2:
            return "Episodes are made faster than they are taken, so a larger fleet would not help."
        if self.simulators >= self.policy + self.queued:
            return f"Simulators take the most time: {_MORE_SIMULATORS}."
        if served:
            return "The server takes the most time: run more replicas of it, or raise chunk."
        if not max_batch:
            return "The policy takes the most time: raise envsPerSimulator for larger batches, or set shared."
        if batch >= _FULL * max_batch:
            return "Batches are full: raise shared.maxBatch if the model has room, or else shared.replicas."
        if self.queued > _MUCH_WAITING * total:
            return "Simulators queue for the policy: raise shared.replicas or chunk."
        return "Batches have room for more rows: raise replicas, simulatorsPerReplica or envsPerSimulator."
