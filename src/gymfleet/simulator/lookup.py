"""Resolves the `module:attribute` names that recipes and policies travel as."""

import difflib
import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

# In a local run whose source is a ConfigMap, the manifest's folder.
EXTRA_PATH_VARIABLE = "GYMFLEET_EXTRA_PATH"


class NameNotFound(Exception):
    """A name in the manifest refers to nothing. The message gives the nearest one that exists."""


def source_path() -> list[str]:
    """Where a job's own code is."""
    extra = os.environ.get(EXTRA_PATH_VARIABLE)
    return [os.getcwd(), extra] if extra else [os.getcwd()]


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of an error's message that names the nearest choice, or an empty text."""
    by_folded = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_folded, n=1, cutoff=0.75)
    return f"; did you mean {by_folded[matches[0]]}?" if matches else ""


def import_module(name: str) -> ModuleType:
    """Raises NameNotFound if it, or a module that it needs, is missing."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        missing = error.name or name
        if not f"{name}.".startswith(f"{missing}."):
            raise NameNotFound(f"{name} imports {missing}, which is not installed") from None
        parent = missing.rpartition(".")[0]
        places = getattr(sys.modules.get(parent), "__path__", []) if parent else None
        siblings = (module.name for module in pkgutil.iter_modules(places, f"{parent}." if parent else ""))
        hint = suggestion(missing, siblings) or "; install it (on a cluster, in the job's image or source)"
        raise NameNotFound(f"no module named {missing}{hint}") from None


def import_callable(reference: str) -> Callable[..., Any]:
    """What `module:attribute` names. Raises NameNotFound."""
    owner, _, path = reference.partition(":")
    found: Any = import_module(owner)
    for name in path.split("."):
        if not hasattr(found, name):
            raise NameNotFound(f"{owner} has no attribute {name}{suggestion(name, dir(found))}")
        found, owner = getattr(found, name), f"{owner}.{name}"
    if not callable(found):
        raise NameNotFound(f"{reference} is a {type(found).__name__}, which cannot be called")
    return found  # type: ignore[no-any-return]
