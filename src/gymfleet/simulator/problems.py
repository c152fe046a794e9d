"""How a simulator explains what went wrong."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from gymfleet.wire.lookup import NameNotFound
from gymfleet.wire.messages import Failure


class RecipeError(Exception):
    """A field of the manifest must change. No traceback would help."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except NameNotFound as error:
        raise RecipeError(field, str(error)) from None


def as_failure(error: Exception, doing: str, slot: int | None = None) -> Failure:
    if isinstance(error, RecipeError):
        return Failure(str(error), error.field, slot=slot)
    details = "".join(traceback.format_exception(error, limit=-20))
    return Failure(f"{doing} raised {type(error).__name__}: {error!s:.500}", None, details[-8000:], slot)
