"""Seeds the global generators of Python, numpy and torch for a policy, and notices when it draws."""

import hashlib
import operator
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
_INDEX = operator.attrgetter("index")


class SeededCalls:
    """Gives each call of one policy generators that depend only on the episode and its step.

    No generator's state is saved. So episodes may take turns, run again, or move to another replica.
    """

    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}
        self._episodes: Sequence[Recording] = ()

    def before(self, episodes: Sequence[Recording]) -> None:
        first = episodes[0]
        seed, step = first.turn or (first.seed, first.start + len(first.actions))
        # The agents of one episode always come together, so they count as one row.
        is_mixed = len(episodes) > 1 and len(set(map(_INDEX, episodes))) > 1
        is_known_to_draw = self.warnings if is_mixed else first.has_drawn
        if is_known_to_draw:
            self._episodes = ()
            _GENERATORS.seed(seed, step)
            return
        self._episodes = episodes if is_mixed else episodes[:1]
        if is_mixed:
            _GENERATORS.watch_all(seed, step)
        else:
            _GENERATORS.move_to(seed, step)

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
        self._pairs: Any = (random, np.random), (self._python_twin, self._numpy_twin)
        # The episode's seed and the stretch that need no new seeding, from this step of it on.
        self._stretch: tuple[int, int] | None = None
        self._offset = 0
        self._torch: Any = None
        self._awaits_torch = False
        self._torch_seed = self._stretch_torch_seed = 0
        self._torch_states: list[bytes] = []

    def seed(self, seed: int, step: int) -> None:
        """Seeds Python's, numpy's and torch's generators for this step alone."""
        for_python, for_numpy, for_torch = _seeds(b"step", seed, step)
        random.seed(for_python)
        np.random.seed(for_numpy)
        self._stretch = None
        self._seed_torch(for_torch)

    def move_to(self, seed: int, step: int) -> None:
        """A cheaper `seed` for an episode that has not drawn yet, which seeds once in a stretch of steps."""
        stretch, offset = divmod(step, _STRETCH_STEPS)
        if self._stretch != (seed, stretch) or offset < self._offset or self.twins_differ():
            for_python, for_numpy, self._stretch_torch_seed = _seeds(b"stretch", seed, stretch)
            for python, numpy in self._pairs:
                python.seed(for_python)
                numpy.seed(for_numpy)
            self._skip(2 * offset + 1)  # as many numbers as the steps before would have taken
        elif offset > self._offset:
            self._skip(2 * (offset - self._offset))
        self._stretch, self._offset = (seed, stretch), offset + 1
        self._seed_torch(self._stretch_torch_seed + offset)

    def watch_all(self, seed: int, step: int) -> None:
        """Makes `twins_differ` and `torch_has_moved` tell of the draws from now on."""
        self._stretch = None
        if self.twins_differ():
            self.move_to(seed, step)
            self._stretch = None
        self._torch_states = self._read_torch_states()

    def twins_differ(self) -> bool:
        has_python_moved = self._python_twin.random() != random.random()
        return self._numpy_twin.random_sample() != np.random.random_sample() or has_python_moved

    def torch_has_moved(self) -> bool:
        # A GPU's generator appears only when the GPU is first used.
        return self._read_torch_states()[: len(self._torch_states)] != self._torch_states

    def _skip(self, numbers: int) -> None:
        for python, numpy in self._pairs:
            python.getrandbits(64 * numbers)
            numpy.random(numbers)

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
