"""What the command line has chosen. `python -m benchmarks` sets it before any benchmark starts."""

from dataclasses import dataclass, field


@dataclass
class Options:
    pairs: int = 3
    # A factor on the length of each measurement.
    scale: float = 1.0
    envs: list[str] = field(default_factory=list)
    sides: list[str] = field(default_factory=list)

    def wants_env(self, name: str) -> bool:
        return _matches(name, self.envs)

    def wants_side(self, name: str) -> bool:
        return _matches(name, self.sides)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


def _matches(name: str, words: list[str]) -> bool:
    return not words or any(word.lower() in name.lower() for word in words)


OPTIONS = Options()
