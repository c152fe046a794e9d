"""Resolves the `module:attribute` names that recipes and policies travel as."""

import difflib
import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

# Holds the manifest's folder, in a local run whose source is a ConfigMap.
EXTRA_PATH_VARIABLE = "GYMFLEET_EXTRA_PATH"


class NameNotFound(Exception):
    """A name in the manifest refers to nothing. The message gives the nearest one that exists."""


def source_path() -> list[str]:
    """The folders that hold a job's own code."""
    extra = os.environ.get(EXTRA_PATH_VARIABLE)
    return [os.getcwd(), extra] if extra else [os.getcwd()]


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of an error's message that names the nearest choice, or an empty text."""
    by_folded = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_folded, n=1, cutoff=0.75)
    return f"; did you mean {by_folded[matches[0]]}?" if matches else ""


def import_module(name: str) -> ModuleType:
    """Imports a module. Raises NameNotFound if the module, or one that it imports, is missing."""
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
    """Imports the callable that `module:attribute` names. Raises NameNotFound."""
    owner, _, path = reference.partition(":")
    found: Any = import_module(owner)
    for name in path.split("."):
        if not hasattr(found, name):
            raise NameNotFound(f"{owner} has no attribute {name}{suggestion(name, dir(found))}")
        found = getattr(found, name)
        owner = f"{owner}.{name}"
    if not callable(found):
        raise NameNotFound(f"{reference} is a {type(found).__name__}, which cannot be called")
    return found  # type: ignore[no-any-return]
