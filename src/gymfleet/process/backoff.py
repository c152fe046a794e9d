"""Pauses that double while something keeps failing."""


def backoff(failures: int, first: float = 0.5, longest: float = 30.0) -> float:
    """The seconds to pause after that many failures in a row."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) if failures > 0 else 0
