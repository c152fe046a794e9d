"""`$episode`, which in `resetOptions` and `resetAttributes` stands for an episode's number in its task."""

from collections.abc import Iterator
from typing import Any

PLACEHOLDER = "$episode"


def with_number(value: Any, number: int) -> Any:
    """Copies a value with the number for `$episode`, or inside longer text, with the number's digits."""
    if isinstance(value, str):
        return number if value == PLACEHOLDER else value.replace(PLACEHOLDER, str(number))
    if isinstance(value, dict):
        return {key: with_number(item, number) for key, item in value.items()}
    return [with_number(item, number) for item in value] if isinstance(value, list) else value


def uses_number(value: Any) -> bool:
    """Whether the value holds `$episode`, and so differs from one episode to the next."""
    return any(PLACEHOLDER in text for text in texts_in(value))


def texts_in(value: Any) -> Iterator[str]:
    """All the strings among a manifest's values."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
