"""Which seed an episode gets. Datasets depend on it, so it must never change."""

import functools
import hashlib
import struct

EPISODE_LIMIT = 2**31
_MASK = EPISODE_LIMIT - 1


def episode_seed(job_seed: int, index: int, task: str | None = None) -> int:
    """The seed with which the episode `index` of a job with `spec.seed` equal to `job_seed` is reset.

    Seeds are 31-bit numbers, and no two episodes of a job share one. In an evaluation with tasks, each
    task has seeds of its own: give its name, and as `index` the episode's number in that task.
    """
    if not 0 <= index < EPISODE_LIMIT:
        raise ValueError(f"an episode's index must be from 0 to {_MASK:,}, not {index:,}")
    value = int(index)
    # Each line can be undone modulo 2**31, so the whole is one-to-one.
    for key in _round_keys(job_seed, task):
        value = (value + key) & _MASK
        value = (value * 0x2C1B3C6D) & _MASK
        value ^= value >> 15
    return value


def agent_seed(seed: int, agent: str) -> int:
    """The seed of an agent's own generators, in the episode with that seed."""
    text = f"gymfleet:{seed}:agent:{agent}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.sha256(text).digest()[:4]) & _MASK


@functools.cache
def _round_keys(job_seed: int, task: str | None) -> tuple[int, ...]:
    text = f"gymfleet:{job_seed}" if task is None else f"gymfleet:{job_seed}:{task}"
    return struct.unpack_from("!4I", hashlib.sha256(text.encode()).digest())
