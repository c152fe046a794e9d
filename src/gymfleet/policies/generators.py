"""Seeds the global generators of Python, numpy and torch for a policy, and notices when it draws."""

import hashlib
import random
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from gymfleet.episodes.recording import Recording
from gymfleet.simulator.backends.backend import when_imported

UNREPEATABLE = "policy draws"
_WARNING = (
    "the policy draws from a global generator of Python, numpy or torch in calls that hold several "
    "episodes, so this result will not repeat; draw from context.rng, or give each call one episode with "
    "envsPerSimulator: 1, or for a shared policy with shared.maxBatch: 1"
)
_WORDS = struct.Struct("<3I")
_STRETCH_STEPS = 64


class SeededCalls:
    """Gives each call of one policy generators that depend only on the episode and its step.

    No generator's state is saved. So episodes may take turns, run again, or move to another replica.
    """

    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}
        self._episodes: Sequence[Recording] = ()

    def before(self, episodes: Sequence[Recording]) -> None:
        first = episodes[0]
        step = first.start + len(first.actions)
        # The agents of one episode always come together, so they count as one row.
        is_mixed = len(episodes) > 1 and any(other.index != first.index for other in episodes)
        is_known_to_draw = self.warnings if is_mixed else first.has_drawn
        if is_known_to_draw:
            self._episodes = ()
            _GENERATORS.seed(first.seed, step)
            return
        self._episodes = episodes if is_mixed else episodes[:1]
        if is_mixed:
            _GENERATORS.watch_all(first.seed, step)
        else:
            _GENERATORS.move_to(first.seed, step)

    def after(self) -> None:
        if len(self._episodes) == 1:
            self._episodes[0].has_drawn = _GENERATORS.twins_differ()
        elif self._episodes and (_GENERATORS.twins_differ() or _GENERATORS.torch_has_moved()):
            self.warnings[UNREPEATABLE] = _WARNING
        self._episodes = ()


class _Generators:
    """Seeds the global generators, and detects draws from them.

    Python's and numpy's generators are slow to seed and to read, and quick to draw from. So each has a twin.
    One number is drawn from both before a call and one after it, and a difference shows that somebody else
    has drawn.
    """

    def __init__(self) -> None:
        self._python_twin, self._numpy_twin = random.Random(), np.random.RandomState()
        # The episode's seed and the step that need no new seeding.
        self._next: tuple[int, int] | None = None
        self._torch: Any = None
        self._awaits_torch = False
        self._torch_seed = self._stretch_torch_seed = 0
        self._torch_states: list[bytes] = []

    def seed(self, seed: int, step: int) -> None:
        """Seeds Python's, numpy's and torch's generators for this step alone."""
        for_python, for_numpy, for_torch = _seeds(b"step", seed, step)
        random.seed(for_python)
        np.random.seed(for_numpy)
        self._next = None
        self._seed_torch(for_torch)

    def move_to(self, seed: int, step: int) -> None:
        """A cheaper `seed` for an episode that has not drawn yet, which seeds once in a stretch of steps."""
        stretch, offset = divmod(step, _STRETCH_STEPS)
        if self._next != (seed, step) or not offset or self.twins_differ():
            for_python, for_numpy, self._stretch_torch_seed = _seeds(b"stretch", seed, stretch)
            compared = 2 * offset + 1  # as many numbers as the steps before would have taken
            for python, numpy in ((random, np.random), (self._python_twin, self._numpy_twin)):
                python.seed(for_python)
                python.getrandbits(64 * compared)
                numpy.seed(for_numpy)
                numpy.random(compared)
        self._next = seed, step + 1
        self._seed_torch(self._stretch_torch_seed + offset)

    def watch_all(self, seed: int, step: int) -> None:
        """Makes `twins_differ` and `torch_has_moved` tell of the draws from now on."""
        self._next = None
        if self.twins_differ():
            self.move_to(seed, step)
            self._next = None
        self._torch_states = self._read_torch_states()

    def twins_differ(self) -> bool:
        has_python_moved = self._python_twin.random() != random.random()
        return self._numpy_twin.random_sample() != np.random.random_sample() or has_python_moved

    def torch_has_moved(self) -> bool:
        # A GPU's generator appears only when the GPU is first used.
        return self._read_torch_states()[: len(self._torch_states)] != self._torch_states

    def _seed_torch(self, seed: int) -> None:
        self._torch_seed = seed
        if not self._awaits_torch:
            self._awaits_torch = True
            when_imported("torch", self._adopt)  # a policy may import it in the middle of a call
        if self._torch:
            for generator in self._torch_generators():
                generator.manual_seed(seed)

    def _adopt(self, torch: Any) -> None:
        self._torch = torch
        # This also reaches a GPU that is not in use yet, but is too slow for every call.
        torch.manual_seed(self._torch_seed)
        self._torch_states = self._read_torch_states()

    def _torch_generators(self) -> tuple[Any, ...]:
        return (self._torch.default_generator, *self._torch.cuda.default_generators) if self._torch else ()

    def _read_torch_states(self) -> list[bytes]:
        return [generator.get_state().numpy().tobytes() for generator in self._torch_generators()]


def _seeds(purpose: bytes, seed: int, number: int) -> tuple[int, ...]:
    """Seeds for Python, numpy and torch. All three are Mersenne Twisters, so equal seeds would agree."""
    return _WORDS.unpack_from(hashlib.blake2s(b"%s %d %d" % (purpose, seed, number)).digest())


_GENERATORS = _Generators()
