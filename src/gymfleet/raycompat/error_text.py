"""Reads why Ray would not let a process join. Its own words run to many lines, and advise other settings."""

import re

Versions = tuple[str, str]  # Ray's and Python's


def versions_in(said: str) -> tuple[Versions, Versions] | None:
    """The head's versions and this process's, if Ray's message says that they do not match."""
    found = re.findall(r"Ray: (\S+)\s+Python: (\S+)", said) if "Version mismatch" in said else []
    return (found[-2], found[-1]) if len(found) > 1 else None


def is_about_the_token(said: str) -> bool:
    """Whether Ray's message is of a missing or refused token."""
    return bool(re.search(r"authenticat|auth token", said, re.IGNORECASE))


def version_mismatch(they: str, theirs: Versions, we: str, ours: Versions) -> str:
    """The message for two sides that cannot work together."""
    return (
        f"version mismatch: {they} has Ray {theirs[0]} on Python {theirs[1]}, and {we} "
        f"Ray {ours[0]} on Python {ours[1]}; Ray and Python's minor version must be the same"
    )
