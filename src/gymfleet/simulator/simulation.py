"""What a simulator's process serves: Gymnasium envs, a Unity scene, or a gateway."""

from typing import Any

from gymfleet.wire.lease_messages import AccessAttribute, Reset, Step
from gymfleet.wire.messages import Built, Failure, Fresh, Message, Recipe, Tried
from gymfleet.wire.progress import CLOSED, IDLE, PROBE, Progress


class Simulation:
    """What the server calls. Each kind of simulation overrides its part."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.env_nanoseconds = 0
        """The time inside calls of envs. The server sets it to 0 when it has taken it."""

    def build(self, recipe: Recipe) -> Built | Tried | Fresh:
        """Builds the envs: at the start, and again after each lease that has used them."""
        raise NotImplementedError

    def run(self, request: Reset | Step) -> list[list[Any]]:
        raise NotImplementedError

    def step(self, slot: int, action: Any) -> list[Any]:
        """Runs a Step of one slot. Its row must be sent at once, or else be `detached`."""
        return self.run(Step([slot], [action]))[0]

    def detached(self, row: list[Any]) -> list[Any]:
        """The row with an info of plain data."""
        return row

    def access_attributes(self, request: AccessAttribute) -> list[list[Any]]:
        raise NotImplementedError

    def answer(self, request: Message) -> Message:
        """Hook for the requests that only some simulations know."""
        return Failure(f"this simulator does not answer {type(request).__name__}")

    def warnings(self) -> dict[str, str]:
        """The warnings so far, by topic."""
        return {}

    def with_generators(self, request: Reset) -> Reset:
        """The request with the generators' states, so that a reset without a seed can be repeated."""
        return request

    def end_episode(self, slot: int) -> None:
        """Called once the last step has been sent: until then a fault still belongs to the episode."""

    def check(self) -> None:
        """Raises if the engine has gone. Runs between steps, and must change nothing."""

    def probe(self) -> None:
        self._progress.enter(PROBE)
        self.check()
        self._progress.enter(IDLE)

    def close(self) -> None:
        self._progress.enter(CLOSED)
