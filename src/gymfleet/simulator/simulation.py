"""What a simulator's process serves: Gymnasium envs, a Unity scene, or a gateway."""

from typing import Any

from gymfleet.wire.messages import AccessAttribute, Built, Failure, Fresh, Message, Recipe, Reset, Step, Tried
from gymfleet.wire.progress import CLOSED, IDLE, PROBE, Progress


class Simulation:
    """The base of each kind, with what the server calls."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def build(self, recipe: Recipe) -> Built | Tried | Fresh:
        """Runs again after each lease that has used it."""
        raise NotImplementedError

    def run(self, request: Reset | Step) -> list[list[Any]]:
        raise NotImplementedError

    def access_attributes(self, request: AccessAttribute) -> list[list[Any]]:
        raise NotImplementedError

    def answer(self, request: Message) -> Message:
        """For the requests that only some simulations know."""
        return Failure(f"this simulator does not answer {type(request).__name__}")

    def warnings(self) -> dict[str, str]:
        """By topic."""
        return {}

    def with_generators(self, request: Reset) -> Reset:
        """The request as it must be kept, if resets without a seed are to be repeated."""
        return request

    def end_episode(self, slot: int) -> None:
        """Only once its last step is sent: until then a fault is still the episode's."""

    def check(self) -> None:
        """Raises unless the engine is there. It runs between steps, and changes nothing."""

    def probe(self) -> None:
        self._progress.enter(PROBE)
        self.check()
        self._progress.enter(IDLE)

    def close(self) -> None:
        self._progress.enter(CLOSED)
