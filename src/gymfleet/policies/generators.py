"""Seeds the global generators of Python, numpy and torch for a policy, and notices when it draws."""

import hashlib
import random
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from gymfleet.episodes.recording import Recording
from gymfleet.policies.torch_import import when_torch_is_there

UNREPEATABLE = "policy draws"
_WARNING = (
    "the policy draws from a global generator of Python, numpy or torch in calls that hold several "
    "episodes, so this result will not repeat; draw from context.rng, or give each call one episode with "
    "envsPerSimulator: 1, or for a shared policy with shared.maxBatch: 1"
)
_WORDS = struct.Struct("<3I")


class SeededCalls:
    """Gives each call of one policy generators that depend only on the episode's seed and step.

    No generator's state is kept from one call to the next. So episodes may take turns, run again, or move to
    another replica.
    """

    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}
        self._is_watching = False

    def before(self, episodes: Sequence[Recording]) -> None:
        self._is_watching = len(episodes) > 1 and not self.warnings
        if self._is_watching:
            _GENERATORS.watch(episodes[0])
        else:
            _GENERATORS.seed(episodes[0])

    def after(self) -> None:
        if self._is_watching and _GENERATORS.have_moved():
            self.warnings[UNREPEATABLE] = _WARNING


class _Generators:
    """Reading numpy's or Python's state is slow, so each is watched through a twin that draws in step."""

    def __init__(self) -> None:
        self._python_twin, self._numpy_twin = random.Random(), np.random.RandomState()
        self._torch: Any = None
        self._torch_seed = 0
        self._torch_states: list[bytes] = []

    def seed(self, episode: Recording) -> tuple[int, int]:
        """Returns Python's seed and numpy's."""
        text = b"%d %d" % (episode.seed, episode.start + len(episode.actions))
        # All three are Mersenne Twisters, which equal seeds would make agree.
        for_python, for_numpy, self._torch_seed = _WORDS.unpack_from(hashlib.blake2s(text).digest())
        random.seed(for_python)
        np.random.seed(for_numpy)
        if self._torch:
            for generator in self._torch_generators():
                generator.manual_seed(self._torch_seed)
        else:
            when_torch_is_there(self._adopt)
        return for_python, for_numpy

    def watch(self, episode: Recording) -> None:
        """Makes `have_moved` tell of the draws from now on."""
        if self._twins_differ():
            for_python, for_numpy = self.seed(episode)
            self._python_twin.seed(for_python)
            self._numpy_twin.seed(for_numpy)
        self._torch_states = self._read_torch_states()

    def have_moved(self) -> bool:
        before = self._torch_states
        # A GPU's generator appears only when the GPU is first used.
        return self._twins_differ() or self._read_torch_states()[: len(before)] != before

    def _twins_differ(self) -> bool:
        ours = self._python_twin.random(), self._numpy_twin.random()
        return ours != (random.random(), np.random.random())

    def _adopt(self, torch: Any) -> None:
        self._torch = torch
        # This also reaches a GPU that is not in use yet, but is too slow for every call.
        torch.manual_seed(self._torch_seed)
        self._torch_states = self._read_torch_states()

    def _torch_generators(self) -> tuple[Any, ...]:
        return (self._torch.default_generator, *self._torch.cuda.default_generators) if self._torch else ()

    def _read_torch_states(self) -> list[bytes]:
        return [generator.get_state().numpy().tobytes() for generator in self._torch_generators()]


_GENERATORS = _Generators()
