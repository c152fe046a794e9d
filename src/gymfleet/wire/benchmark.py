"""What describes a benchmark. It is plain data, so the operator can read it without any simulator."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """A preset of a manifest's fields, and the env that it is for."""

    summary: str
    """One line for `gymfleet benchmarks`."""
    factory: str
    """`module:class` of its BenchmarkEnv."""
    extra: str
    """The pip extra that installs it."""
    packages: list[str]
    """The distributions whose versions decide its scores, where they are installed. Its own comes first."""
    protocol: list[str]
    """What a report says about how episodes are played, in sentences."""
    spec: dict[str, dict[str, Any]]
    """Fields of `env`, `rendering`, `health` and `evaluate`, as a manifest has them."""
    starts: int | None = None
    """How many stored starts each task has, which the reset option `start` picks from."""
    memory_mib: int = 0
    """What one env holds, if that is more than a few hundred MiB. A worker's pod gets that much more."""
    has_tight_bounds: bool = False
    """Whether good actions lie outside the action space, so that clipping them would lower the score."""
